"""The likelihood of the ARMA terms, with the regressors and the variance concentrated out, and its maximum.

Quasi-Newton searches from one start or many come near the maximum. Newton's method then proves that it is one.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from emfdsl.errors import DataError, EstimationError, counted
from emfdsl.estimators.arima.orders import Orders, Polynomial, coefficients_at, inverse_roots, invertible, point_near
from emfdsl.estimators.arima.series import lagged_products, ljung_box, usual_lags
from emfdsl.numerics import newton
from emfdsl.numerics.jit import UNWEIGHTED, Floats, Matrix
from emfdsl.numerics.least_squares import measure, solve

# Polynomials with their roots on the unit circle.
_REAL_ROOTS = np.array([[1.0, -1.0], [1.0, 1.0]])
_PAIRS_OF_ROOTS = np.array([[1, 0, -1], *([1, -2 * np.cos(angle), 1] for angle in np.linspace(0.04, 0.96, 12) * np.pi)])
_LOOSE, _TIGHT = (0.85, 0.92), (0.97, 0.995)  # the radii of a start's AR and MA roots
_EDGE = 8.0  # of an autoregression's point: a partial autocorrelation within 3e-7 of one
_GRADIENT_STEP, _HESSIAN_STEP = 1e-7, 1e-4
_MOST_ITERATIONS, _MOST_ROUNDS = 500, 25
_OVERWHELMED = 1e3  # an objective above any that a model can have
_NEGLIGIBLE = 1e-4  # in the log likelihood
_SAME_PATH = 0.2  # in every coordinate; from 0.3 on, searches that were cut short begin to hide higher maxima
_SHARP = 0.08  # a standard error below which the data leave no room for a rival maximum
_FLAT = 1e-3  # a curvature that says nothing of how far to step
_MANY_TERMS = 20  # beyond this, searching from every start would take minutes
_Watch = Callable[[Any], None]


class Filtered(NamedTuple):
    predictions: Matrix  # of each column, from the periods before
    variances: Floats  # in units of the shocks'; infinite in the periods that differencing uses up


def filtered(orders: Orders, point: Floats, columns: Matrix) -> Filtered:
    """The last column is NaN at the gaps."""
    from emfdsl.numerics import kalman

    found = Filtered(np.empty(columns.shape), np.empty(columns.shape[1]))
    kalman.predict(point, orders.shape, orders.differencing, np.ascontiguousarray(columns), *found)
    return found


@dataclass(frozen=True, eq=False)
class Regression:
    """The outcome and regressors in standard form, so that neither their units nor their origins matter.

    Once differenced, the regressors are orthonormal, and the outcome is their least-squares residual, of variance one.
    """

    columns: Matrix  # the regressors and then the outcome, by period
    count: int  # the observations that differencing leaves
    kept: list[int]  # the regressors that are no combination of earlier ones
    scale: float  # of the outcome
    least_squares: Floats
    basis: Matrix  # carries coefficients in standard form to what they add to `least_squares`

    @classmethod
    def of(cls, orders: Orders, outcome: Floats, regressors: Matrix, has_intercept: bool) -> "Regression":
        """Only the orders' differences matter. An intercept is the first regressor."""
        columns, is_seen = np.vstack([regressors, outcome]), ~np.isnan(outcome)
        extent = measure(list(columns.compress(is_seen, axis=1)), UNWEIGHTED, centre=False)
        origins = extent.mean.copy() if has_intercept or orders.differences else np.zeros(len(columns))
        if has_intercept:
            origins[0] = 0
        columns -= origins[:, None]
        *whitened, target = _differenced(orders, columns, is_seen)
        negligible = np.maximum(1e-18 * extent.spread, 1e-28 * extent.size)
        solution = solve(whitened, target, UNWEIGHTED, np.maximum(negligible[:-1], [1e-14 * (x @ x) for x in whitened]))
        kept, squares = solution.kept, float(solution.residuals @ solution.residuals)
        if len(target) <= len(kept):
            raise too_short(orders, len(target), len(kept))
        if squares <= negligible[-1]:
            after = " once it is differenced" if orders.differences else ""
            beyond = " beyond what its regressors explain" if len(kept) > int(has_intercept) else ""
            raise EstimationError(f"The outcome does not vary{beyond}{after}, so it has no errors to model.")
        scale, uncentring = math.sqrt(squares / len(target)), np.eye(len(kept))
        residuals = (columns[-1] - solution.coefficients @ columns[kept]) / scale
        standard = np.ascontiguousarray(np.vstack([solution.root.T @ columns[kept], residuals]))
        coefficients = solution.coefficients.copy()
        if has_intercept:
            uncentring[0] -= origins[kept]
            coefficients[0] = uncentring[0] @ solution.coefficients + origins[-1]
        return cls(standard, len(target), kept, scale, coefficients, scale * uncentring @ solution.root)


def _differenced(orders: Orders, columns: Matrix, is_seen: Floats) -> Sequence[Floats]:
    """Across gaps too: the standardised innovations of the model with no ARMA terms."""
    predictions, variances = filtered(orders.with_degrees(0, 0, 0, 0), np.empty(0), columns)
    counts = is_seen & np.isfinite(variances)
    if not counts.any():
        raise too_short(orders, 0, len(columns) - 1)
    if is_seen.sum() - counts.sum() < sum(orders.difference_lags):
        cause = f"Some of the {orders.period} seasons are observed too seldom to take seasonal differences."
        raise DataError(cause, hint="Check the period, or do without the seasonal difference.")
    return list((columns - predictions).compress(counts, axis=1) / np.sqrt(variances[counts]))


def too_short(orders: Orders, count: int, regressors: int) -> EstimationError:
    has = counted(count, "observation") + (" after differencing" if orders.differences else "")
    needs = counted(sum(orders.degrees) + regressors, "coefficient")
    cause = f"The series is too short for {orders}: it has {has}, for {needs} and the variance."
    return EstimationError(cause, hint="Use lower orders, fewer regressors or a longer series.")


class Likelihood:
    """Its points are those of `numerics.kalman`."""

    def __init__(self, orders: Orders, regression: Regression) -> None:
        from emfdsl.numerics.kalman import likelihoods

        self.orders, self.regression = orders, regression
        self._kernel, self._arguments = likelihoods, (orders.shape, orders.differencing, regression.columns)

    def evaluate(self, points: Matrix) -> tuple[Floats, Matrix]:
        """At each point, the objective, and the Cholesky root from which generalised least squares follows.

        The objective is minus the log-likelihood of an average observation, less a constant.
        """
        width = len(self.regression.columns)
        roots, objectives = np.zeros((len(points), width, width)), np.empty(len(points))
        self._kernel(points, *self._arguments, roots, objectives)
        return objectives, roots

    def loglik(self, objective: float) -> float:
        return -self.regression.count * (
            objective + math.log(self.regression.scale) + math.log(2 * math.pi * math.e) / 2
        )

    def shocks(self, point: Floats) -> Floats:
        """The outcome's standardised innovations by period, the regressors' coefficients being re-estimated."""
        columns = self.regression.columns
        errors = columns[-1] - _slopes(self.evaluate(point[None])[1])[0] @ columns[:-1]
        (predictions,), variances = filtered(self.orders, point, errors[None])
        return np.where(np.isfinite(variances), (errors - predictions) / np.sqrt(variances), np.nan)


def _slopes(roots: Matrix) -> Matrix:
    """The regressors' coefficients in standard form, at each point."""
    return np.linalg.solve(roots[:, :-1, :-1].transpose(0, 2, 1), roots[:, -1, :-1, None])[..., 0]


class Starts:
    """Hannan and Rissanen (1982): regress the series on its lags, and on those of a long autoregression's shocks."""

    def __init__(self, orders: Orders, regression: Regression) -> None:
        from scipy.linalg import solve_toeplitz

        self._values = values = np.nan_to_num(orders.differenced(regression.columns[-1]))
        lags = min(len(values) // 3, max(3 * orders.period, int(np.log(len(values) + 1) ** 1.5)))
        products = lagged_products(values, lags)
        phi = solve_toeplitz(products[:-1], products[1:]) if lags and products[0] else []
        self._shocks = np.convolve(values, np.append(1, np.negative(phi)))[: len(values)]

    def first(self, orders: Orders) -> Floats:
        lagged = np.zeros((sum(orders.degrees), len(self._values)))
        for each in orders.polynomials:
            source = self._values if each.is_autoregressive else self._shocks
            for order, row in enumerate(lagged[each.places], 1):
                row[order * each.spacing :] = source[: -order * each.spacing]
        coefficients = np.linalg.lstsq(lagged @ lagged.T, lagged @ self._values, rcond=1e-6)[0]
        return point_near(orders, coefficients, 0.97)


def _other_starts(orders: Orders, starts: Starts, found: Floats) -> Iterator[Floats]:
    """Near the places where rival maxima lie: at unit roots, and where AR and MA roots all but cancel."""
    yield np.zeros(sum(orders.degrees))
    ar, ma, seasonal_ar, seasonal_ma = orders.polynomials
    for pair in ((ar, ma), (seasonal_ar, seasonal_ma)):
        yield from _pushed_to_circle(pair[1], found)
        shared = min(each.degree for each in pair)
        choices: list[tuple[tuple[Polynomial, ...], Floats, tuple[float, float]]] = []
        choices += [((each,), factor, _LOOSE) for each in pair if each.degree for factor in _REAL_ROOTS]
        choices += [(pair, factor, radii) for factor in _REAL_ROOTS if shared for radii in (_LOOSE, _TIGHT)]
        choices += [(pair, factor, _LOOSE) for factor in _PAIRS_OF_ROOTS if shared > 1]
        yield from (_with_factor(orders, starts, *choice) for choice in choices)


def _pushed_to_circle(average: Polynomial, point: Floats) -> Iterator[Floats]:
    """The point with each real root of the moving average in turn, or each pair, next to the unit circle."""
    roots = inverse_roots(average, point)
    if average.degree < 2:
        return
    for root in roots[(roots.imag >= 0) & (roots != 0)]:
        is_moved, start = (roots == root) | (roots == root.conjugate()), point.copy()
        start[average.places] = np.poly(np.where(is_moved, roots * _TIGHT[1] / abs(root), roots))[1:].real
        yield start


def _with_factor(
    orders: Orders, starts: Starts, chosen: tuple[Polynomial, ...], factor: Floats, radii: tuple[float, float]
) -> Floats:
    """A smaller model's start, with the chosen polynomials multiplied by the factor, its roots drawn in."""
    extra = len(factor) - 1
    smaller = orders.with_degrees(*(each.degree - (extra if each in chosen else 0) for each in orders.polynomials))
    base, parts = coefficients_at(smaller, starts.first(smaller)), []
    for each, small in zip(orders.polynomials, smaller.polynomials, strict=True):
        sign, radius = (-1, radii[0]) if each.is_autoregressive else (1, radii[1])
        damped = factor * radius ** np.arange(len(factor)) if each in chosen else np.ones(1)
        parts.append(sign * np.convolve(np.append(1, sign * base[small.places]), damped)[1:])
    return point_near(orders, np.concatenate(parts), 0.995)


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
        return np.hstack([terms, regression.least_squares + _slopes(roots) @ regression.basis.T])


def maximise(likelihood: Likelihood, starts: Starts) -> Optimum:
    """From the first start; and from many more, unless that gives a sharp and adequate model."""
    orders, regression = likelihood.orders, likelihood.regression
    if regression.count <= sum(orders.degrees) + len(regression.kept) + 1:
        raise too_short(orders, regression.count, len(regression.kept))
    first = quasi_newton(likelihood, starts.first(orders))
    optimum = _converged(likelihood, first)
    if optimum is None or not _is_beyond_doubt(optimum):
        others = _other_starts(orders, starts, first.point)
        rivals = _rivals(likelihood, first, islice(others, 1) if len(first.point) > _MANY_TERMS else others)
        rival = min([first, *rivals], key=lambda each: each.objective)
        if optimum is None or rival.objective < optimum.objective - _NEGLIGIBLE / regression.count:
            optimum = _converged(likelihood, quasi_newton(likelihood, rival.point))
    if optimum is None:
        cause = f"The likelihood of {orders} did not converge to a maximum among stationary models."
        hint = "Difference a series that trends, or use lower orders. One that its past predicts exactly has no fit."
        raise EstimationError(cause, hint=hint)
    return optimum


class Trial(NamedTuple):
    """Where a quasi-Newton search ended."""

    objective: float
    point: Floats


def quasi_newton(likelihood: Likelihood, start: Floats, tolerance: float = 1e-4, watch: _Watch | None = None) -> Trial:
    """By L-BFGS-B, to a gradient of about `tolerance` standard errors, or until `watch` raises StopIteration."""
    from scipy.optimize import Bounds, minimize

    steps = np.eye(len(start) + 1, len(start), -1) * _GRADIENT_STEP

    def objective_and_gradient(point: Floats) -> tuple[float, Floats]:
        objectives = likelihood.evaluate(point + steps)[0]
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
        objectives = np.nan_to_num(self.likelihood.evaluate(targets)[0], nan=np.inf)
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
