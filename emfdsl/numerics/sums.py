"""Summaries that add up over blocks of rows: cross-products and sums by group.

Data is held as columns, each a contiguous array, so that models can share them without copying.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import (
    FEW_COLUMNS,
    UNWEIGHTED,
    Array,
    CubeOut,
    FewColumns,
    Floats,
    FloatsOut,
    Ints,
    Matrix,
    MatrixOut,
    Rows,
    at,
    inlined,
    kernel,
    padded,
)
from emfdsl.numerics.threads import BLOCK_ROWS, parallel_map, row_blocks, threads_for

Columns = Sequence[Floats] | Array

_TILE = 512  # rows, of which a few columns stay in the fastest cache
_MANY_COLUMNS, _MOSTLY = 80, 0.93  # beyond both, a sparse product beats BLAS


def product(*factors: Floats) -> Floats:
    """The element-wise product, where an empty array stands for ones."""
    present = [factor for factor in factors if len(factor)]
    return functools.reduce(np.multiply, present) if present else UNWEIGHTED


def scaled_tiles(columns: Columns, scale: Floats, rows: slice) -> Iterator[Matrix]:
    """The rows' values times `scale`, columns first, in pieces that fit in cache. Each overwrites the last."""
    tiles = row_blocks(rows.stop - rows.start, max(1024, 4 * len(columns), BLOCK_ROWS // len(columns)), rows.start)
    buffer = np.empty(len(columns) * max(tile.stop - tile.start for tile in tiles))
    for tile in tiles:
        values = buffer[: len(columns) * (tile.stop - tile.start)].reshape(len(columns), -1)
        for column, out in zip(columns, values, strict=True):
            np.multiply(column[tile], scale[tile] if len(scale) else 1.0, out=out)
        yield values


def coarse_blocks(columns: Columns) -> list[slice]:
    """Blocks of rows that are worth a thread, and whose cross-products are small beside them."""
    return row_blocks(len(columns[0]), max(16 * BLOCK_ROWS // len(columns), 32 * len(columns)))


def cross_products(columns: Columns, scale: Floats = UNWEIGHTED) -> Matrix:
    """X'X for the columns, each multiplied by `scale`."""
    if not len(columns):
        return np.empty((0, 0))
    if len(columns) >= _MANY_COLUMNS and (usual := _usual_values(columns)) is not None:
        return _sparse_cross_products(columns, scale, usual)

    def of_block(block: slice) -> Matrix:
        if len(columns) > FEW_COLUMNS:  # up to there, plain loops beat BLAS, by five times on a typical regression
            return functools.reduce(np.add, (tile @ tile.T for tile in scaled_tiles(columns, scale, block)))
        gram = np.zeros((len(columns), len(columns)))
        _add_products(padded(columns), scale, block.start, block.stop, gram)
        return gram

    return functools.reduce(np.add, parallel_map(of_block, coarse_blocks(columns), len(columns[0]) * len(columns)))


def tile_products(tile: Matrix, weights: Floats = UNWEIGHTED) -> Matrix:
    """X'WX for rows that fit in cache. The weights may be negative."""
    if len(tile) > FEW_COLUMNS:
        return (tile * weights if len(weights) else tile) @ tile.T
    gram = np.zeros((1, len(tile), len(tile)))
    add_cross_products(np.array([0, tile.shape[1]]), tile, weights, gram)
    return gram[0]


def _usual_values(columns: Columns) -> Array | None:
    """Each column's, if nearly all entries have them, as dummies do even once they are centred."""
    rows = np.linspace(0, len(columns[0]) - 1, 101).astype(np.int64)
    example = np.array([column[rows] for column in columns])
    usual = np.median(example, axis=1)
    is_usual = example == usual[:, None]
    return np.where(is_usual.mean(axis=1) > 0.5, usual, 0.0) if is_usual.mean() > _MOSTLY else None


def _sparse_cross_products(columns: Columns, scale: Floats, usual: Array) -> Matrix:
    """Each column is its usual value plus a few departures."""
    from scipy import sparse

    def departures(j: int) -> tuple[Rows, Floats]:
        rows = np.flatnonzero(columns[j] != usual[j])
        return rows, (columns[j][rows] - usual[j]) * scale[rows]

    scale = scale if len(scale) else np.ones(len(columns[0]))
    rows, values = zip(*parallel_map(departures, range(len(columns)), len(scale) * len(columns)), strict=True)
    starts = np.cumsum([0, *map(len, rows)])
    matrix = sparse.csr_array((np.concatenate(values), np.concatenate(rows), starts), (len(columns), len(scale)))
    mixed = np.outer(matrix @ scale, usual)
    return (matrix @ matrix.T).toarray() + (mixed + mixed.T) + (scale @ scale) * np.outer(usual, usual)


def group_sums(columns: Columns, codes: Codes, scale: Floats = UNWEIGHTED) -> Matrix:
    """Columns by groups: the sum of each column times `scale`."""
    sums, size = (
        np.zeros((len(columns), codes.count)),
        -(-len(columns) // threads_for(len(codes.values) * len(columns))),
    )

    def add(own: slice) -> None:
        _add_all_by_group(codes.values, padded(columns[own]), scale, sums[own])

    parallel_map(add, _in_fews(len(columns), size), len(codes.values) * len(columns))
    return sums


def combination(columns: Columns, coefficients: Array, rows: int) -> Floats:
    """The sum of each column times its coefficient."""
    total, coefficients = np.zeros(rows), np.asarray(coefficients, float)
    fews = [(padded(columns[own]), coefficients[own].copy()) for own in _in_fews(len(columns))]

    def add(block: slice) -> None:
        for few in fews:
            _add_multiples(*few, block.start, block.stop, total)

    parallel_map(add, row_blocks(rows, 4 * BLOCK_ROWS), rows * len(columns))
    return total


def _in_fews(count: int, size: int = FEW_COLUMNS) -> list[slice]:
    size = max(1, min(size, FEW_COLUMNS))
    return [slice(first, first + size) for first in range(0, count, size)]


@kernel
def _add_products(columns: FewColumns, scale: Floats, first: int, end: int, gram: MatrixOut) -> None:
    for start in range(first, end, _TILE):
        stop = min(start + _TILE, end)
        factors = scale[start:stop]
        for a in range(len(gram)):
            for b in range(a + 1):
                left, right, total = columns[a][start:stop], columns[b][start:stop], 0.0
                for row in range(len(left)):
                    factor = factors[row] if len(factors) else 1.0
                    total += (left[row] * factor) * (right[row] * factor)
                gram[a, b] += total
                gram[b, a] = gram[a, b]


@kernel
def _add_multiples(columns: FewColumns, coefficients: Floats, first: int, end: int, total: FloatsOut) -> None:
    for start in range(first, end, _TILE):
        own = total[start : min(start + _TILE, end)]
        for j, coefficient in enumerate(coefficients):
            values = columns[j][start:]
            for row in range(len(own)):
                own[row] += coefficient * values[row]


@kernel
def _add_all_by_group(codes: Ints, columns: FewColumns, scale: Floats, sums: MatrixOut) -> None:
    for start in range(0, len(codes), 4 * _TILE):
        own = slice(start, start + 4 * _TILE)
        for j in range(len(sums)):
            _add_runs(codes[own], columns[j][own], scale[own], sums[j])


@kernel
def add_by_group(codes: Ints, values: Floats, scale: Floats, sums: FloatsOut) -> None:
    _add_runs(codes, values, scale, sums)


@inlined
def _add_runs(codes: Ints, values: Floats, scale: Floats, sums: FloatsOut) -> None:
    # Adding up a run in a register spares sorted data a chain of dependent stores.
    current, run = codes[0], 0.0
    for row in range(len(codes)):
        if codes[row] != current:
            sums[at(current)] += run
            current, run = codes[row], 0.0
        run += values[row] * scale[row] if len(scale) else values[row]
    sums[at(current)] += run


@kernel
def subtract_by_group(codes: Ints, amounts: Floats, scale: Floats, values: FloatsOut) -> None:
    for row in range(len(codes)):
        amount = amounts[at(codes[row])]
        values[row] -= amount * scale[row] if len(scale) else amount


@kernel
def moments(values: Floats, weights: Floats) -> tuple[float, float]:
    """The weighted sum, and the weighted sum of squares."""
    total, squares = 0.0, 0.0
    for row in range(len(values)):
        weighted = values[row] * weights[row] if len(weights) else values[row]
        total += weighted
        squares += weighted * values[row]
    return total, squares


@kernel
def add_cross_products(starts: Rows, columns: Matrix, weights: Floats, grams: CubeOut) -> None:
    """X'WX for each run of rows."""
    for run in range(len(starts) - 1):
        for tile in range(starts[run], starts[run + 1], 512):  # so that the columns stay in cache
            first, last = at(tile), at(min(tile + 512, starts[run + 1]))
            for a in range(len(columns)):
                for b in range(a + 1):
                    total = 0.0
                    for row in range(first, last):
                        cross = columns[a, row] * columns[b, row]
                        total += cross * weights[row] if len(weights) else cross
                    grams[run, a, b] += total
                    grams[run, b, a] = grams[run, a, b]


@kernel
def gather(values: Floats, rows: Rows, out: FloatsOut) -> None:
    """Twice as fast as NumPy's `take`, as it checks no bounds."""
    for place in range(len(rows)):
        out[place] = values[at(rows[place])]
