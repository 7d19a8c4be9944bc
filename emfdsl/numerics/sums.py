"""Summaries that add up over blocks of rows: cross-products and sums by group.

Data is held as columns, each a contiguous array, so that models can share them without copying.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED, Array, CubeOut, Floats, FloatsOut, Ints, Matrix, Rows, at, kernel
from emfdsl.numerics.threads import BLOCK_ROWS, parallel_map, row_blocks

Columns = Sequence[Floats] | Array

_FEW_COLUMNS = 12  # up to here, plain loops beat BLAS, by five times on a typical regression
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
        return functools.reduce(np.add, map(tile_products, scaled_tiles(columns, scale, block)))

    return functools.reduce(np.add, parallel_map(of_block, coarse_blocks(columns), len(columns[0]) * len(columns)))


def tile_products(tile: Matrix, weights: Floats = UNWEIGHTED) -> Matrix:
    """X'WX for rows that fit in cache. The weights may be negative."""
    if len(tile) > _FEW_COLUMNS:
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
    sums = np.zeros((len(columns), codes.count))
    parallel_map(
        lambda j: add_by_group(codes.values, columns[j], scale, sums[j]),
        range(len(columns)),
        len(codes.values) * len(columns),
    )
    return sums


def combination(columns: Columns, coefficients: Array, rows: int) -> Floats:
    """The sum of each column times its coefficient."""
    total = np.zeros(rows)

    def add(block: slice) -> None:
        for column, coefficient in zip(columns, coefficients, strict=True):
            _add_multiple(column[block], coefficient, total[block])

    parallel_map(add, row_blocks(rows), rows * len(columns))
    return total


@kernel
def _add_multiple(values: Floats, coefficient: float, total: FloatsOut) -> None:
    for row in range(len(values)):
        total[row] += coefficient * values[row]


@kernel
def add_by_group(codes: Ints, values: Floats, scale: Floats, sums: FloatsOut) -> None:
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
