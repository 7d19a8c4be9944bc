"""Finding the likelihood's maximum, and proving that it is one."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.estimators.arima.correlations import ljung_box, usual_lags
from emfdsl.estimators.arima.likelihood import Likelihood, slopes, too_short
from emfdsl.estimators.arima.points import coefficients_at, invertible
from emfdsl.estimators.arima.starts import Regressions, other_starts
from emfdsl.numerics.jit import Floats, Matrix

_EDGE = 8.0  # of an autoregression's point: a partial autocorrelation within 3e-7 of one
_SLOPE_STEP, _CURVATURE_STEP = 1e-7, 1e-4
_MOST_ITERATIONS, _MOST_ROUNDS = 500, 25
_OVERWHELMED = 1e3  # a loss above any that a model can have
_NEGLIGIBLE = 1e-4  # in the log likelihood
_SAME_TRAIL = 0.2  # in every coordinate; from 0.3 on, climbs that were cut short begin to hide higher maxima
_SHARP = 0.08  # a standard error below which the data leave no room for a rival maximum
_MANY_TERMS = 20  # beyond this, climbing from every start would take minutes

_Watch = Callable[[Any], None]


class Climb(NamedTuple):
    loss: float
    point: Floats


def climb(likelihood: Likelihood, start: Floats, tolerance: float = 1e-4, watch: _Watch | None = None) -> Climb:
    """By L-BFGS-B, to a gradient of about `tolerance` standard errors, or until `watch` raises StopIteration."""
    from scipy.optimize import Bounds, minimize

    steps = np.eye(len(start) + 1, len(start), -1) * _SLOPE_STEP

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        losses = likelihood.evaluate(point + steps)[0]
        if not math.isfinite(losses.sum()):  # rounding has overwhelmed the filter, next to several unit roots
            return _OVERWHELMED, np.zeros(len(point))
        return losses[0], (losses[1:] - losses[0]) / _SLOPE_STEP

    if not len(start):
        return Climb(loss_and_gradient(start)[0], start)
    reach = _reach(likelihood)
    gradient = tolerance / math.sqrt(likelihood.regression.count)
    options = {"gtol": gradient, "ftol": gradient**2 / 100, "maxiter": _MOST_ITERATIONS, "maxcor": 20}
    bounds = Bounds(-reach, reach)
    found = minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options, callback=watch
    )
    return Climb(float(found.fun), invertible(likelihood.orders, found.x))


def _reach(likelihood: Likelihood) -> Floats:
    """A moving average may stray past invertibility, so that the unit circle is no wall to stick to."""
    return np.array(
        [
            _EDGE if each.is_autoregressive else 2.0 * math.comb(each.degree, lag + 1)
            for each in likelihood.orders.polynomials
            for lag in range(each.degree)
        ]
    )


@dataclass(frozen=True, eq=False)
class Summit:
    """The likelihood about a point, by central differences."""

    likelihood: Likelihood
    point: Floats
    loss: float
    gradient: Floats  # of the negative log likelihood
    curvatures: Floats  # the eigenvalues of the observed information
    directions: Matrix
    roots: Matrix  # at the point, a step up in each coordinate, and a step down

    @classmethod
    def at(cls, likelihood: Likelihood, point: Floats) -> "Summit":
        size, count, step = len(point), likelihood.regression.count, _CURVATURE_STEP
        axes, (rows, columns) = np.eye(size), np.tril_indices(size, -1)
        pairs = axes[rows] + axes[columns]
        losses, roots = likelihood.evaluate(point + step * np.vstack([np.zeros(size), axes, -axes, pairs, -pairs]))
        rises = count * np.nan_to_num(losses[1:] - losses[0], nan=1.0)
        up, down, both_up, both_down = np.split(rises, [size, 2 * size, 2 * size + len(pairs)])
        information = np.diag(own := up + down)
        information[rows, columns] = (both_up + both_down - own[rows] - own[columns]) / 2
        curvatures, directions = np.linalg.eigh(information / step**2)
        return cls(
            likelihood, point, losses[0], (up - down) / (2 * step), curvatures, directions, roots[: 2 * size + 1]
        )

    @property
    def is_curved(self) -> bool:
        """Whether the likelihood falls in every direction, by more than the differences' rounding error."""
        return bool((self.curvatures > 1e-7 * self.likelihood.regression.count).all())

    @property
    def runs_off(self) -> bool:
        """Whether the likelihood has no bound, as where the past predicts the series exactly."""
        return bool((np.abs(self.gradient[np.abs(self.point) > _EDGE - 1]) > 0.5).any())

    def improved(self) -> Climb:
        """The best of some steps: Newton's, and either way along each direction that does not curve down."""
        along = self.gradient @ self.directions / np.maximum(np.abs(self.curvatures), 1e-3)
        flat = self.directions.T[self.curvatures < 1e-3]
        moves, lengths = np.vstack([-self.directions @ along, flat, -flat]), 4.0 ** -np.arange(5)
        reach = _reach(self.likelihood)
        points = np.clip(np.vstack([self.point + length * moves for length in lengths]), -reach, reach)
        losses = np.nan_to_num(self.likelihood.evaluate(points)[0], nan=np.inf)
        return Climb(losses.min(), invertible(self.likelihood.orders, points[losses.argmin()]))

    def coefficients(self) -> Floats:
        """The ARMA terms, and then the regressors'."""
        return self._coefficients(self.point[None], self.roots[:1])[0]

    def covariance(self) -> Matrix:
        """The inverse observed information: that of the ARMA terms, carried to the regressors, plus their own."""
        size, regression = len(self.point), self.likelihood.regression
        steps = _CURVATURE_STEP * np.vstack([np.eye(size), -np.eye(size)])
        up, down = np.split(self._coefficients(self.point + steps, self.roots[1:]), 2)
        carried = self.directions.T @ (up - down) / (2 * _CURVATURE_STEP)
        covariance = carried.T / self.curvatures @ carried if self.is_curved else np.zeros((up.shape[1],) * 2)
        own = np.linalg.solve(self.roots[0, :-1, :-1], regression.basis.T) * (self.sigma / regression.scale)
        covariance[size:, size:] += own.T @ own
        if not self.is_curved:
            covariance[:size], covariance[:, :size] = np.nan, np.nan
        return covariance

    @property
    def sigma(self) -> float:
        regression = self.likelihood.regression
        return float(self.roots[0, -1, -1]) * regression.scale / math.sqrt(regression.count)

    def _coefficients(self, points: Matrix, roots: Matrix) -> Matrix:
        regression = self.likelihood.regression
        terms = np.reshape([coefficients_at(self.likelihood.orders, point) for point in points], points.shape)
        return np.hstack([terms, regression.least_squares + slopes(roots) @ regression.basis.T])


def maximise(likelihood: Likelihood, regressions: Regressions) -> Summit:
    """From the regressions' start; and from many more, unless that gives a sharp and adequate model."""
    orders, regression = likelihood.orders, likelihood.regression
    if regression.count <= sum(orders.degrees) + len(regression.kept) + 1:
        raise too_short(orders, regression.count, len(regression.kept))
    first = climb(likelihood, regressions.start(orders))
    summit = _converged(likelihood, first)
    if summit is None or not _is_beyond_doubt(summit):
        starts = other_starts(orders, regressions, first.point)
        rivals = _rivals(likelihood, first, islice(starts, 1) if len(first.point) > _MANY_TERMS else starts)
        rival = min([first, *rivals], key=lambda each: each.loss)
        if summit is None or rival.loss < summit.loss - _NEGLIGIBLE / regression.count:
            summit = _converged(likelihood, climb(likelihood, rival.point))
    if summit is None:
        cause = f"The likelihood of {orders} did not converge to a maximum among stationary models."
        hint = "Difference a series that trends, or use lower orders. One that its past predicts exactly has no fit."
        raise EstimationError(cause, hint=hint)
    return summit


def _rivals(likelihood: Likelihood, first: Climb, starts: Iterable[Floats]) -> Iterator[Climb]:
    """A climb that comes upon an earlier one's trail, at a place no higher, would only follow it, and so stops."""
    steps = [np.append(first.loss, first.point)]

    def watch(intermediate_result: Any) -> None:  # SciPy knows it by this name
        steps.append(step := np.append(intermediate_result.fun, intermediate_result.x))
        if ((np.abs(trails - step)[:, 1:].max(axis=1) < _SAME_TRAIL) & (trails[:, 0] <= step[0])).any():
            raise StopIteration

    for start in starts:
        trails = np.array(steps)
        yield climb(likelihood, start, 1e-2, watch)


def _converged(likelihood: Likelihood, found: Climb) -> Summit | None:
    """The optimiser's word is not taken: no step that the derivatives suggest may gain anything."""
    for _ in range(_MOST_ROUNDS):
        summit = Summit.at(likelihood, found.point)
        if not math.isfinite(summit.loss):
            return None
        better = summit.improved()
        if (summit.loss - better.loss) * likelihood.regression.count < _NEGLIGIBLE:
            return None if summit.runs_off else summit
        found = climb(likelihood, better.point)
    return None


def _is_beyond_doubt(summit: Summit) -> bool:
    orders, terms = summit.likelihood.orders, len(summit.point)
    if not summit.is_curved or not (orders.ordinary.ma or orders.seasonal.ma):
        return summit.is_curved
    if summit.curvatures[0] < _SHARP**-2:
        return False
    lags = usual_lags(summit.likelihood.regression.count, orders.period, terms)
    return ljung_box(summit.likelihood.shocks(summit.point), lags, terms).pvalue > 1e-3
