"""The likelihood's maximum.

Quasi-Newton searches from one start or many come near it. Newton's method then proves that it is one.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.estimators.arima.likelihood import Likelihood, Spectral, slopes_at, too_short
from emfdsl.estimators.arima.orders import (
    coefficients_at,
    invertible,
    largest_roots,
)
from emfdsl.estimators.arima.starts import Starts, other_starts
from emfdsl.estimators.series.correlations import ljung_box, usual_lags
from emfdsl.numerics import newton
from emfdsl.numerics.jit import Floats, Matrix

_LONG = 10_000  # observations for each period of the season, from which the search is on the spectrum
_EDGE = 8.0  # of an autoregression's point: a partial autocorrelation within 3e-7 of one
_GRADIENT_STEP, _HESSIAN_STEP = 1e-7, 1e-4
_MOST_ITERATIONS, _MOST_ROUNDS = 500, 25
_OVERWHELMED = 1e3  # an objective above any that a model can have
_NEGLIGIBLE = 1e-4  # in the log likelihood
_SAME_PATH = 0.2  # in every coordinate; from 0.3 on, searches that were cut short begin to hide higher maxima
_SHARP = 0.08  # a standard error below which the data leave no room for a rival maximum
_FLAT = 1e-3  # a curvature that says nothing of how far to step
_MANY_TERMS = 20  # beyond this, searching from every start would take minutes
_APPROXIMATION, _NEAR_CIRCLE = 3.0, 50  # in the log likelihood, where a root is so many n-ths from the unit circle
_Watch = Callable[[Any], None]
_objective = attrgetter("objective")


@dataclass(frozen=True, eq=False)
class Optimum:
    """A point at or near the maximum, with the likelihood's derivatives there."""

    likelihood: Likelihood
    point: Floats
    objective: float
    gradient: Floats  # of the log-likelihood
    curvature: newton.Curvature
    roots: Matrix  # at the point, a step up in each coordinate, and a step down

    @classmethod
    def at(cls, likelihood: Likelihood, point: Floats) -> "Optimum":
        size = len(point)
        objectives, roots = likelihood.evaluate(point + _HESSIAN_STEP * newton.stencil(size))
        gains = -likelihood.regression.count * np.nan_to_num(objectives[1:] - objectives[0], nan=1.0)
        gradient, hessian = newton.central_differences(np.append(0, gains), size, _HESSIAN_STEP)
        return cls(likelihood, point, objectives[0], gradient, newton.Curvature.of(-hessian), roots[: 2 * size + 1])

    @property
    def loglik(self) -> float:
        return self.likelihood.loglik(self.objective)

    @property
    def is_curved(self) -> bool:
        """Whether the likelihood falls in every direction, by more than the differences' rounding error."""
        return bool((self.curvature.values > 1e-7 * self.likelihood.regression.count).all())

    @property
    def runs_off(self) -> bool:
        """Whether the likelihood has no bound, as where the past predicts the series exactly."""
        return bool((np.abs(self.gradient[np.abs(self.point) > _EDGE - 1]) > 0.5).any())

    def coefficients(self) -> Floats:
        """The ARMA terms, and then the regressors'."""
        return self._coefficients(self.point[None], self.roots[:1])[0]

    def covariance(self) -> Matrix:
        """The inverse observed information: that of the ARMA terms, carried to the regressors, plus their own."""
        size, regression = len(self.point), self.likelihood.regression
        steps = _HESSIAN_STEP * np.vstack([np.eye(size), -np.eye(size)])
        up, down = np.split(self._coefficients(self.point + steps, self.roots[1:]), 2)
        carried = self.curvature.directions.T @ (up - down) / (2 * _HESSIAN_STEP)
        covariance = np.zeros((up.shape[1], up.shape[1]))
        if self.is_curved:
            covariance += carried.T / self.curvature.values @ carried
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
        return np.hstack([terms, regression.least_squares + slopes_at(roots) @ regression.basis.T])


def maximise(likelihood: Likelihood, starts: Starts) -> Optimum:
    """From the first start; and from many more, unless that gives a sharp and adequate model."""
    orders, regression = likelihood.orders, likelihood.regression
    if regression.count <= sum(orders.degrees) + len(regression.kept) + 1:
        raise too_short(orders, regression.count, len(regression.kept))
    is_long = regression.count > max(_LONG * orders.period, 0.98 * regression.columns.shape[1])
    optimum = _searched(likelihood, Spectral(likelihood), starts) if is_long and any(orders.degrees) else None
    if optimum is None or _is_near_circle(likelihood, optimum.point):
        optimum = _searched(likelihood, likelihood, starts)
    if optimum is None:
        cause = f"The likelihood of {orders} did not converge to a maximum among stationary models."
        hint = "Difference a series that trends, or use lower orders. One that its past predicts exactly has no fit."
        raise EstimationError(cause, hint=hint)
    return optimum


class Trial(NamedTuple):
    """Where a quasi-Newton search ended."""

    objective: float
    point: Floats


def _searched(likelihood: Likelihood, rough: Likelihood, starts: Starts) -> Optimum | None:
    """The searches climb `rough`, which is the likelihood or an approximation of it."""
    orders, first = likelihood.orders, quasi_newton(rough, starts.first(likelihood.orders))
    optimum = _converged(likelihood, first if rough is likelihood else _climbed(likelihood, first.point))
    if optimum is not None and _is_beyond_doubt(optimum):
        return optimum
    others = other_starts(orders, starts, first.point)
    rivals = [first, *_rivals(rough, first, islice(others, 1) if len(first.point) > _MANY_TERMS else others)]
    rival = min(rivals, key=_objective) if rough is likelihood else _best_exactly(likelihood, rivals)
    if optimum is None or rival.objective < optimum.objective - _NEGLIGIBLE / likelihood.regression.count:
        return _converged(likelihood, quasi_newton(likelihood, rival.point))
    return optimum


def _is_near_circle(likelihood: Likelihood, point: Floats) -> bool:
    """Whether a moving average has a root so near to one that the spectral approximation fails."""
    roots = largest_roots(likelihood.orders, point).items()
    return any(
        root > 1 - _NEAR_CIRCLE / likelihood.regression.count for each, root in roots if not each.is_autoregressive
    )


def quasi_newton(likelihood: Likelihood, start: Floats, tolerance: float = 1e-4, watch: _Watch | None = None) -> Trial:
    """By L-BFGS-B, to a gradient of about `tolerance` standard errors, or until `watch` raises StopIteration."""
    from scipy.optimize import Bounds, minimize

    steps = np.eye(len(start) + 1, len(start), -1) * _GRADIENT_STEP

    def objective_and_gradient(point: Floats) -> tuple[float, Floats]:
        objectives = likelihood.objectives(point + steps)
        if not math.isfinite(objectives.sum()):  # rounding has overwhelmed the filter, next to several unit roots
            return _OVERWHELMED, np.zeros(len(point))
        return objectives[0], (objectives[1:] - objectives[0]) / _GRADIENT_STEP

    if not len(start):
        return Trial(objective_and_gradient(start)[0], start)
    reach = _reach(likelihood)
    gradient = tolerance / math.sqrt(likelihood.regression.count)
    options = {"gtol": gradient, "ftol": gradient**2 / 100, "maxiter": _MOST_ITERATIONS, "maxcor": 20}
    bounds = Bounds(-reach, reach)
    found = minimize(
        objective_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options, callback=watch
    )
    return Trial(float(found.fun), invertible(likelihood.orders, found.x))


def _reach(likelihood: Likelihood) -> Floats:
    """A moving average may stray past invertibility, so that the unit circle is no wall to stick to."""
    return np.array(
        [
            _EDGE if each.is_autoregressive else 2.0 * math.comb(each.degree, lag + 1)
            for each in likelihood.orders.polynomials
            for lag in range(each.degree)
        ]
    )


def _rivals(likelihood: Likelihood, first: Trial, starts: Iterable[Floats]) -> Iterator[Trial]:
    """A search that comes upon an earlier one's path, at a place no higher, would only follow it, and so stops."""
    steps = [np.append(first.objective, first.point)]

    def watch(intermediate_result: Any) -> None:  # SciPy knows it by this name
        steps.append(step := np.append(intermediate_result.fun, intermediate_result.x))
        if ((np.abs(paths - step)[:, 1:].max(axis=1) < _SAME_PATH) & (paths[:, 0] <= step[0])).any():
            raise StopIteration

    for start in starts:
        paths = np.array(steps)
        yield quasi_newton(likelihood, start, 1e-2, watch)


def _best_exactly(likelihood: Likelihood, found: list[Trial]) -> Trial:
    """Of an approximation's peaks. It errs most at a moving average's unit root, so from there the climb is exact."""
    objectives = np.nan_to_num(likelihood.objectives(np.array([each.point for each in found])), nan=np.inf)
    trials, count = list(map(Trial, objectives, (each.point for each in found))), likelihood.regression.count
    best, climbed = min(trials, key=_objective), [found[0].point]
    for objective, point in sorted(trials, key=_objective):
        is_new = all(np.abs(point - each).max() > _SAME_PATH for each in climbed)
        if is_new and (objective - best.objective) * count < (
            _APPROXIMATION if _is_near_circle(likelihood, point) else 0.05
        ):
            best = min(best, _climbed(likelihood, point), key=_objective)
            climbed.append(point)
    return best


def _climbed(likelihood: Likelihood, start: Floats) -> Trial:
    """From near a peak, where one of Newton's steps does the work of many."""
    near = Optimum.at(likelihood, start)
    if near.is_curved:
        target = invertible(likelihood.orders, start + near.curvature.uphill(near.gradient, _FLAT))
        if (objective := likelihood.objectives(target[None])[0]) <= near.objective:
            return Trial(objective, target)
    return quasi_newton(likelihood, start, 1e-2)


class _Step(NamedTuple):
    target: Floats
    has_converged: bool
    slack: float = _NEGLIGIBLE


class _Newton(NamedTuple):
    """Its derivatives are dear, so a quasi-Newton search follows each step."""

    likelihood: Likelihood

    def step(self, near: Optimum) -> _Step:
        """The best of several: Newton's, and either way along each direction that does not curve down."""
        flat = near.curvature.directions.T[near.curvature.values < _FLAT]
        moves = np.vstack([near.curvature.uphill(near.gradient, _FLAT), flat, -flat])
        reach = _reach(self.likelihood)
        targets = np.clip(np.vstack([near.point + moves / 4**k for k in range(5)]), -reach, reach)
        objectives = np.nan_to_num(self.likelihood.objectives(targets), nan=np.inf)
        gain = (near.objective - objectives.min()) * self.likelihood.regression.count
        return _Step(targets[objectives.argmin()], gain < _NEGLIGIBLE)

    def moved(self, near: Optimum, step: _Step, share: float) -> Optimum:
        start = invertible(self.likelihood.orders, share * step.target + (1 - share) * near.point)
        return Optimum.at(self.likelihood, quasi_newton(self.likelihood, start).point)


def _converged(likelihood: Likelihood, found: Trial) -> Optimum | None:
    """L-BFGS-B's word is not taken: no step that the derivatives suggest may gain anything."""
    start = Optimum.at(likelihood, found.point)
    if not math.isfinite(start.objective):
        return None
    optimum, step = newton.maximise(_Newton(likelihood), start, _MOST_ROUNDS)
    return optimum if step.has_converged and not optimum.runs_off else None


def _is_beyond_doubt(optimum: Optimum) -> bool:
    orders, terms = optimum.likelihood.orders, len(optimum.point)
    if not optimum.is_curved or not (orders.ordinary.ma or orders.seasonal.ma):
        return optimum.is_curved
    if optimum.curvature.values[0] < _SHARP**-2:
        return False
    lags = usual_lags(optimum.likelihood.regression.count, orders.period, terms)
    return ljung_box(optimum.likelihood.shocks(optimum.point), lags, terms).pvalue > 1e-3
