"""The normal equations of the smaller effects, once the largest is eliminated, and how they are solved.

With A the largest effect's columns and B the others', they are S = B'WB - B'WA (A'WA)⁻¹ A'WB.
A'WA is diagonal, so S is a sum of one outer product for each row and one for each of A's groups.

S is singular. Conjugate gradients are quick on well-connected effects and hopeless on chains; a
factorisation is the reverse. So iterate while that promises to finish sooner than the next step up
would: first on the rows, then on the formed matrix, and last by its factor. Costs are estimated from
sizes alone, so a fit always takes the same path. Right-hand sides are the rows of a matrix.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.errors import EstimationError
from emfdsl.numerics.by_group import Direction, run_blocks
from emfdsl.numerics.jit import (
    Array,
    Floats,
    FloatsOut,
    IntMatrix,
    Ints,
    IntsOut,
    Matrix,
    MatrixOut,
    Rows,
    RowsOut,
    at,
    kernel,
)
from emfdsl.numerics.sums import product
from emfdsl.numerics.threads import BLOCK_ROWS, parallel_map

Operator = Callable[[Matrix], Matrix]

_DENSE_LEVELS = 6000  # 290 MB
_ALWAYS_DENSE_LEVELS = 700
_RIDGE = 1e-11  # makes redundant levels harmless; refinement removes its bias
_MOST_ITERATIONS = 50_000
_FEW_ITERATIONS = 6  # no iteration finishes in fewer, short of a balanced panel
_LARGEST_FACTOR = 3e8  # entries
_NANOSECONDS_PER_DENSE_FLOP, _NANOSECONDS_PER_SPARSE_FLOP = 0.03, 0.5


class Schur:
    def __init__(self, starts: Rows, main: Sequence[Direction], rest: Sequence[Direction], weights: Floats) -> None:
        self._starts, self._main, self._rest, self._weights = starts, main, rest, weights
        self.diagonal: Array = np.concatenate([direction.squares for direction in rest])  # of B'WB
        self.size = len(self.diagonal)
        entries = np.minimum(np.diff(starts) * len(rest), self.size).astype(float)
        self._pairs = len(main) * float(np.square(entries).sum()) / 2  # at most
        self._is_dense = self.size <= _ALWAYS_DENSE_LEVELS or self.size**2 <= min(4 * self._pairs, _DENSE_LEVELS**2)

    def nanoseconds_to_form(self) -> float:
        return 0.4 * self._pairs + 3.0 * self.size**2 if self._is_dense else 12.0 * self._pairs

    def form(self) -> "Array | scipy.sparse.csr_array":
        """S, as a sparse matrix where it is large and mostly zero."""
        offsets = np.cumsum([0] + [direction.codes.count for direction in self._rest], dtype=np.int32)
        levels = np.empty((len(self._rest), self._starts[-1]), np.int32)
        for out, direction, offset in zip(levels, self._rest, offsets, strict=False):
            np.add(direction.codes.values, offset, out=out)
        # Each part is a set of runs, a multiplier for each row, and one for each run's outer product.
        parts = [
            (self._starts, product(self._weights, main.loading), -main.inverse_squares()[self._main_codes()])
            for main in self._main
        ]
        half = functools.reduce(operator.iadd, (self._half_sum(levels, *part) for part in parts))
        for (first, start), (second, other) in itertools.combinations(zip(self._rest, offsets, strict=False), 2):
            if first.codes is not second.codes:  # one effect's own directions are orthogonal
                block = self._cross_tabulated(first, second)
                cross = scipy.sparse.coo_array((block.data, (start + block.row, other + block.col)), half.shape)
                half += cross.toarray() if self._is_dense else cross.tocsr()
        return _completed(half, self.diagonal)

    def _cross_tabulated(self, first: Direction, second: Direction) -> "scipy.sparse.coo_array":
        """A block of B'WB."""
        rows, shape = len(first.codes.values), (first.codes.count, second.codes.count)
        values = product(self._weights, first.loading, second.loading)
        block = scipy.sparse.coo_array(
            (values if len(values) else np.ones(rows), (first.codes.values, second.codes.values)), shape
        )
        return scipy.sparse.coo_array(block.toarray()) if math.prod(shape) < rows else block

    def _main_codes(self) -> Ints:
        return self._main[0].codes.values[self._starts[:-1]]

    def _half_sum(self, levels: IntMatrix, starts: Rows, by_row: Floats, by_run: Floats) -> Any:
        """H such that H + H' is the sum over runs of c c' times `by_run`, where c adds up the run's rows of B."""
        loadings = [product(by_row, direction.loading) for direction in self._rest]
        values = np.empty((len(loadings), levels.shape[1] if any(map(len, loadings)) else 0))
        for out, loading in zip(values, loadings, strict=True):
            out[:] = loading if len(loading) else 1.0

        def of_block(block: slice) -> Any:
            bounds = starts[block]
            room = (bounds[-1] - bounds[0]) * len(levels)
            ends, columns, entries = np.zeros(len(bounds), np.int64), np.empty(room, np.int32), np.empty(room)
            _merge_runs(bounds, levels, values, np.full(self.size, -1), ends, columns, entries)
            multipliers = by_run[block.start : block.stop - 1]
            if self._is_dense:
                half = np.zeros((self.size, self.size))
                _add_outer_products(ends, columns, entries, multipliers, np.zeros(self.size), half)
                return half
            runs = scipy.sparse.csr_array((entries[: ends[-1]], columns[: ends[-1]], ends), (len(ends) - 1, self.size))
            return runs.T.tocsr() @ (scipy.sparse.diags_array(multipliers / 2) @ runs)

        summary_size = self.size**2 if self._is_dense else levels.shape[1] // 2
        halves = parallel_map(of_block, run_blocks(starts, max(BLOCK_ROWS, summary_size)), levels.size)
        return functools.reduce(operator.iadd, halves)


@dataclass(frozen=True)
class FormedSchur:
    """The matrix itself. Those of blocks of rows that hold whole runs add up."""

    matrix: Any
    diagonal: Array

    @classmethod
    def of(cls, schur: Schur) -> "FormedSchur":
        return cls(schur.form(), schur.diagonal)

    def __add__(self, other: "FormedSchur") -> "FormedSchur":
        return FormedSchur(self.matrix + other.matrix, self.diagonal + other.diagonal)

    def nanoseconds_to_form(self) -> float:
        return 0.0

    def form(self) -> Any:
        return self.matrix

    def multiply(self, vectors: Matrix) -> Matrix:
        return (self.matrix @ vectors.T).T


def _completed(half: Any, diagonal: Array) -> "Array | scipy.sparse.csr_array":
    if isinstance(half, np.ndarray):
        filled = half != 0
        if len(half) <= _ALWAYS_DENSE_LEVELS or np.count_nonzero(filled) > half.size / 20:
            return half + half.T + np.diag(diagonal)
        places = np.flatnonzero(filled)
        half = scipy.sparse.csr_array((half.ravel()[places], np.divmod(places, len(half))), half.shape)
    return scipy.sparse.csr_array(half + half.T + scipy.sparse.diags_array(diagonal))


@kernel
def _merge_runs(
    starts: Rows, levels: IntMatrix, values: Matrix, place: RowsOut, ends: RowsOut, columns: IntsOut, entries: FloatsOut
) -> None:
    """Add up each run's entries by level, into compressed sparse rows."""
    filled = 0
    for run in range(len(starts) - 1):
        run_start = filled
        for way in range(levels.shape[0]):
            for row in range(at(starts[run]), at(starts[run + 1])):
                level, value = at(levels[way, row]), values[way, row] if values.shape[1] else 1.0
                if place[level] < run_start:
                    place[level], columns[at(filled)], entries[at(filled)] = filled, level, value
                    filled += 1
                else:
                    entries[at(place[level])] += value
        ends[run + 1] = filled


@kernel
def _add_outer_products(
    ends: Rows, columns: Ints, entries: Floats, multipliers: Floats, spread: FloatsOut, half: MatrixOut
) -> None:
    for run in range(len(ends) - 1):
        first, last = at(ends[run]), at(ends[run + 1])
        low, high = columns[first], columns[first]
        for a in range(first, last):
            low, high = min(low, columns[a]), max(high, columns[a])
            spread[at(columns[a])] = entries[a]
        is_compact = high - low < 4 * (ends[run + 1] - ends[run])  # then a loop over the whole span vectorises
        for a in range(first, last):
            level, scaled = at(columns[a]), multipliers[run] * entries[a]
            half[level, level] += 0.5 * scaled * entries[a]
            if is_compact:
                for other in range(at(low), level):
                    half[level, other] += scaled * spread[other]
            else:
                for b in range(first, a):
                    half[level, at(columns[b])] += scaled * entries[b]
        for a in range(first, last):
            spread[at(columns[a])] = 0.0


def not_converged() -> EstimationError:
    return EstimationError(
        "The absorbed effects could not be solved to full accuracy.",
        hint="They are barely connected, or the weights span too many orders of magnitude. Absorb fewer effects.",
    )


class Solver:
    def __init__(self, schur: Schur | FormedSchur, on_rows: Operator, nanoseconds_on_rows: float) -> None:
        self._schur = schur
        self._multiply, self._nanoseconds = on_rows, nanoseconds_on_rows  # for each right-hand side
        self._scale = np.where(schur.diagonal > 0, schur.diagonal, 1.0)
        self._diagonal = self._scale
        self._plan: tuple[float, Callable[[], Operator]] | None = None  # the cost of factoring, and how
        self._inverse: Operator | None = None

    def error(self, right: Matrix) -> Array:
        """About the sum of squares that solving for `right` would still remove."""
        if self._inverse is None:
            return _dots(right, 100 * right / self._diagonal)
        # Not right'step: the ridge magnifies the sums' rounding error along redundant levels, where it removes nothing.
        step = self._inverse(right)
        return _dots(step, self._multiply(step))

    def solve(self, right: Matrix, tolerable: Array) -> Matrix:
        solution = np.zeros_like(right)
        while self._inverse is None:
            next_step = self._plan[0] if self._plan else self._schur.nanoseconds_to_form()
            patience = next_step / (self._nanoseconds * len(right))
            if patience > _FEW_ITERATIONS:
                step, right, converged = _iterate(self._multiply, self._diagonal, right, tolerable / 1e4, patience)
                solution += step
                if converged:
                    return solution
            self._step_up()
        step = self._inverse(right)
        return solution + step + self._inverse(right - self._multiply(step))

    def inverse_root(self) -> Matrix:
        """L such that L'L is a generalised inverse of the matrix."""
        matrix = self._schur.form()
        scale = 1 / np.sqrt(self._scale)
        dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        eigenvalues, vectors = np.linalg.eigh(dense * scale * scale[:, None])
        real = eigenvalues > _RIDGE
        return np.ascontiguousarray((vectors[:, real] / np.sqrt(eigenvalues[real])).T * scale)

    def _step_up(self) -> None:
        if self._plan:
            if math.isinf(self._plan[0]):
                raise not_converged()
            self._inverse = self._plan[1]()
            return
        matrix = self._schur.form()
        ridge = _RIDGE * self._scale
        self._multiply = lambda vectors: (matrix @ vectors.T).T
        self._diagonal = np.maximum(matrix.diagonal(), 1e-6 * self._scale)
        if isinstance(matrix, np.ndarray):
            self._nanoseconds = 0.1 * matrix.size
            self._plan = (_NANOSECONDS_PER_DENSE_FLOP * len(matrix) ** 3 / 3, lambda: _dense_inverse(matrix, ridge))
        else:
            self._nanoseconds = 0.7 * matrix.nnz + 10.0 * len(ridge)
            self._plan = _plan_sparse_inverse(matrix, ridge)


def _dots(first: Matrix, second: Matrix) -> Array:
    return np.einsum("ij,ij->i", first, second)


def _iterate(
    multiply: Operator, diagonal: Array, right: Matrix, tolerable: Array, patience: float
) -> tuple[Matrix, Matrix, bool]:
    """Preconditioned conjugate gradients: the solution so far, its residual, and whether it is good enough.

    It gives up once the iterations spent, or those that its recent pace foretells, exceed `patience`.
    """
    solution, residual = np.zeros_like(right), right.copy()
    direction = residual / diagonal
    error = _dots(residual, direction)
    distances: list[float] = []
    for iteration in range(_MOST_ITERATIONS):
        if not len(active := np.flatnonzero(error > tolerable)):
            return solution, residual, True
        distances.append(float(np.log(error[active] / tolerable[active]).max()))
        if iteration >= 3:
            span = max(2, iteration // 2)
            pace = max((distances[-1 - span] - distances[-1]) / span, 1e-3)
            if max(iteration, distances[-1] / pace) > patience:
                break
        heading = direction[active]
        image = multiply(heading)
        if not ((curvature := _dots(heading, image)) > 0).all():
            break
        length = (error[active] / curvature)[:, None]
        solution[active] += length * heading
        residual[active] -= length * image
        preconditioned = residual[active] / diagonal
        new_error = _dots(residual[active], preconditioned)
        direction[active] = preconditioned + (new_error / error[active])[:, None] * heading
        error[active] = new_error
    return solution, residual, False


def _dense_inverse(matrix: Matrix, ridge: Array) -> Operator:
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix + np.diag(ridge), overwrite_a=True, clean=False)
    if failed:  # rounding error outweighed the ridge
        return _dense_inverse(matrix, 100 * ridge)
    return lambda right: lapack.dpotrs(factor, right.T)[0].T


def _plan_sparse_inverse(matrix: Any, ridge: Array) -> tuple[float, Callable[[], Operator]]:
    """Order the levels into a narrow band, which bounds the factor's size and cost before it is made."""
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import splu

    matrix = sparse.csr_array(matrix + sparse.diags_array(ridge))
    degrees = np.diff(matrix.indptr)
    is_hub = degrees > max(100, 10 * np.median(degrees))  # such as years: linked to all, they would widen the band
    ordinary = np.flatnonzero(~is_hub)
    band = reverse_cuthill_mckee(sparse.csr_matrix(matrix[ordinary][:, ordinary]), symmetric_mode=True)
    order = np.concatenate([ordinary[band], np.flatnonzero(is_hub)])
    position = np.argsort(order)
    first_entries = np.minimum.reduceat(position[matrix.indices], matrix.indptr[:-1])
    heights = np.cumsum(np.bincount(first_entries, minlength=len(order)) - 1).astype(float)

    def factored() -> Operator:
        ordered = sparse.csc_array(matrix[order][:, order])
        factor = splu(ordered, permc_spec="NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return lambda right: factor.solve(right[:, order].T).T[:, position]

    cost = _NANOSECONDS_PER_SPARSE_FLOP * float(np.square(heights).sum())
    return (cost if heights.sum() < _LARGEST_FACTOR else math.inf), factored
