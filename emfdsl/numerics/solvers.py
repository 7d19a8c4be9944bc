"""Solving the effects' singular normal equations, by whichever method the costs favour.

Conjugate gradients are quick on well-connected effects and hopeless on chains; a factorisation is
the reverse. So iterate while that promises to finish sooner than the next step up would: first on
the rows, then on the formed matrix, and last by its factor. Costs are estimated from sizes alone,
so a fit always takes the same path. Right-hand sides are the rows of a matrix.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.schur import FormedSchur, Schur

Operator = Callable[[Matrix], Matrix]

_RIDGE = 1e-11  # makes redundant levels harmless; refinement removes its bias
_MOST_ITERATIONS = 50_000
_FEW_ITERATIONS = 6  # no iteration finishes in fewer, short of a balanced panel
_LARGEST_FACTOR = 3e8  # entries
_NANOSECONDS_PER_DENSE_FLOP, _NANOSECONDS_PER_SPARSE_FLOP = 0.03, 0.5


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
