"""Quantile regression by an interior-point method, with preprocessing (Portnoy and Koenker, 1997).

Columns come first in `x`, and are orthonormal to within a constant. The outcome has a spread of about one.
"""

import math

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.least_squares import independent_columns

_MOST_ITERATIONS = 200
_GAP = 1e-11  # between the two objectives, as a share of them
_SHORT_OF_THE_EDGE = 0.9995


class QuantileProblem:
    def __init__(self, x: Matrix, y: Floats) -> None:
        self._x, self._y = x, y
        self._reach = np.sqrt(np.einsum("ji,ji->i", x, x)) + 1e-300  # how far each row's fit moves with the estimate

    def solve(self, quantile: float, near: Array | None = None) -> Array:
        """Most rows lie clearly above the fit or below it. Each such group counts only through its sum."""
        (count, rows), x, y = self._x.shape, self._x, self._y
        size = int((count * rows) ** (2 / 3) / 2) + 20 * count
        while 4 * size < rows:
            if near is None:
                drawn = np.union1d(
                    np.arange(0, rows, rows // size), np.flatnonzero(self._reach > 8 * self._reach.mean())
                )
                near = _solved(x[:, drawn], y[drawn], quantile, is_rough=True)
            sides = self._sides(near, quantile, size)
            for _ in range(4):
                middle = np.flatnonzero(~(sides[0] | sides[1]))
                sums = np.array([[*x @ side, y @ side] for side in sides if side.any()]).reshape(-1, count + 1).T
                near = _solved(np.hstack([x[:, middle], sums[:-1]]), np.append(y[middle], sums[-1]), quantile)
                fit = near @ x
                is_wrong = (sides[0] & (y > fit)) | (sides[1] & (y < fit))
                if not (wrong := np.count_nonzero(is_wrong)):
                    return near
                if wrong > size:
                    break
                sides &= ~is_wrong
            size, near = 2 * size, None
        return _solved(x, y, quantile)

    def _sides(self, near: Array, quantile: float, size: int) -> Array:
        """The rows that lie below a band of about `size` rows around the fit, and those above it."""
        distances, rows = (self._y - near @ self._x) / self._reach, len(self._y)
        ends = np.clip(quantile + np.array([-0.5, 0.5]) * size / rows, 0, 1)
        low, high = np.quantile(distances[:: max(1, rows // (10 * size))], ends)
        return np.array([distances < low, distances > high])


def _solved(x: Matrix, y: Floats, quantile: float, is_rough: bool = False) -> Array:
    """Mehrotra's predictor and corrector on the dual: the greatest y'a with Xa = (1 − q)X1, for a between 0 and 1."""
    a, spare = np.full(len(y), 1 - quantile), np.full(len(y), quantile)
    sizes = np.sqrt(np.einsum("ji,ji->i", x, x))
    weighted = x / np.maximum(sizes / np.median(sizes[sizes > 0]), 1) ** 2  # so that no group of rows decides the start
    coefficients = np.linalg.lstsq(weighted @ x.T, weighted @ y)[0]
    residuals = y - coefficients @ x
    slack = 0.1 * np.median(np.abs(residuals)) + 1e-9
    above, below = np.maximum(residuals, 0) + slack, np.maximum(-residuals, 0) + slack
    for _ in range(_MOST_ITERATIONS):
        gap = a @ below + spare @ above
        if gap < (1e-5 if is_rough else _GAP) * (np.abs(residuals) @ np.minimum(1, 1 / (sizes + 1e-300)) + 1e-6):
            return coefficients if is_rough else _at_vertex(x, y, quantile, coefficients)
        of_below, of_above = below / a, above / spare
        scaled = x * (scale := 1 / (of_below + of_above))
        inverse = np.linalg.pinv(scaled @ x.T, 1e-15, hermitian=True)
        pushes: tuple[Array | float, Array | float] = 0.0, 0.0
        for is_predictor in (True, False):
            target = residuals + pushes[0] - pushes[1]
            step = inverse @ (scaled @ target)
            change = scale * (target - step @ x)
            change_below, change_above = pushes[0] - below - of_below * change, pushes[1] - above + of_above * change
            primal = _SHORT_OF_THE_EDGE / max(-(change / a).min(), (change / spare).max(), _SHORT_OF_THE_EDGE)
            dual = _SHORT_OF_THE_EDGE / -min(
                (change_below / below).min(), (change_above / above).min(), -_SHORT_OF_THE_EDGE
            )
            moved = (
                a + primal * change,
                spare - primal * change,
                below + dual * change_below,
                above + dual * change_above,
            )
            if is_predictor:
                centre = ((moved[0] @ moved[2] + moved[1] @ moved[3]) / gap) ** 3 * gap / (2 * len(y))
                pushes = (centre - change * change_below) / a, (centre + change * change_above) / spare
        (a, spare, below, above), coefficients = moved, coefficients + dual * step
        residuals = above - below
        if not math.isfinite(gap):
            break
    raise EstimationError("The quantile regression did not converge.", hint="Look for wild outliers.")


def _at_vertex(x: Matrix, y: Floats, quantile: float, coefficients: Array) -> Array:
    """A solution passes through as many rows as it has coefficients. Where several are best, the middle one stands."""
    residuals = y - coefficients @ x
    close = np.flatnonzero(np.abs(residuals) < 1e-6)
    close = close[np.argsort(np.abs(residuals[close]))][: 50 * len(x)]
    rows = close[independent_columns(x[:, close], np.full(len(close), 1e-12))]
    if len(rows) != len(x):
        return coefficients
    exact = np.linalg.solve(x[:, rows].T, y[rows])
    found, before = (each @ (quantile - (each < 0)) for each in (y - exact @ x, residuals))
    return exact if found <= before * (1 + 1e-13) + 1e-13 else coefficients
