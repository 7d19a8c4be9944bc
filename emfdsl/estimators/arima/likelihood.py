"""The likelihood as a function of the ARMA terms alone: the regressors and the variance are concentrated out.

Where to start looking for the likelihood's maximum.

Finding the likelihood's maximum, and proving that it is one."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from emfdsl.errors import DataError, EstimationError, counted
from emfdsl.estimators.arima.orders import Orders, Polynomial, coefficients_at, inverse_roots, invertible, point_near
from emfdsl.estimators.arima.series import lagged_products, ljung_box, usual_lags
from emfdsl.numerics.jit import ONES, Floats, Matrix
from emfdsl.numerics.least_squares import measure, solve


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
        extent = measure(list(columns.compress(is_seen, axis=1)), ONES, centre=False)
        origins = extent.mean * (has_intercept or orders.differences > 0)
        origins[: int(has_intercept)] = 0
        columns -= origins[:, None]
        *whitened, target = _differenced(orders, columns, is_seen)
        negligible = np.maximum(1e-18 * extent.spread, 1e-28 * extent.size)
        solution = solve(whitened, target, ONES, np.maximum(negligible[:-1], [1e-14 * (x @ x) for x in whitened]))
        kept, squares = solution.kept, float(solution.residuals @ solution.residuals)
        if len(target) <= len(kept):
            raise too_short(orders, len(target), len(kept))
        if squares <= negligible[-1]:
            after = " once it is differenced" * bool(orders.differences)
            beyond = " beyond what its regressors explain" * (len(kept) > has_intercept)
            raise EstimationError(f"The outcome does not vary{beyond}{after}, so it has no errors to model.")
        scale, uncentring = math.sqrt(squares / len(target)), np.eye(len(kept))
        residuals = (columns[-1] - solution.coefficients @ columns[kept]) / scale
        standard = np.ascontiguousarray(np.vstack([solution.root.T @ columns[kept], residuals]))
        uncentring[: int(has_intercept)] -= origins[kept]
        coefficients = uncentring @ solution.coefficients
        coefficients[: int(has_intercept)] += origins[-1]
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
    has = counted(count, "observation") + " after differencing" * bool(orders.differences)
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
        """At each point, the loss, and the Cholesky root from which generalised least squares follows."""
        width = len(self.regression.columns)
        roots, losses = np.zeros((len(points), width, width)), np.empty(len(points))
        self._kernel(points, *self._arguments, roots, losses)
        return losses, roots

    def loglik(self, loss: float) -> float:
        return -self.regression.count * (loss + math.log(self.regression.scale) + math.log(2 * math.pi * math.e) / 2)

    def shocks(self, point: Floats) -> Floats:
        """The outcome's standardised innovations by period, the regressors' coefficients being re-estimated."""
        columns = self.regression.columns
        errors = columns[-1] - slopes(self.evaluate(point[None])[1])[0] @ columns[:-1]
        (predictions,), variances = filtered(self.orders, point, errors[None])
        return np.where(np.isfinite(variances), (errors - predictions) / np.sqrt(variances), np.nan)


def slopes(roots: Matrix) -> Matrix:
    """The regressors' coefficients in standard form, at each point."""
    return np.linalg.solve(roots[:, :-1, :-1].transpose(0, 2, 1), roots[:, -1, :-1, None])[..., 0]


# Polynomials with their roots on the unit circle.
_REAL_ROOTS = np.array([[1.0, -1.0], [1.0, 1.0]])
_PAIRS_OF_ROOTS = np.array([[1, 0, -1], *([1, -2 * np.cos(angle), 1] for angle in np.linspace(0.04, 0.96, 12) * np.pi)])
_LOOSE, _TIGHT = (0.85, 0.92), (0.97, 0.995)  # the radii of a start's AR and MA roots


class Regressions:
    """Hannan and Rissanen (1982): regress the series on its lags, and on those of a long autoregression's shocks."""

    def __init__(self, orders: Orders, regression: Regression) -> None:
        from scipy.linalg import solve_toeplitz

        self._values = values = np.nan_to_num(orders.differenced(regression.columns[-1]))
        lags = min(len(values) // 3, max(3 * orders.period, int(np.log(len(values) + 1) ** 1.5)))
        products = lagged_products(values, lags)
        phi = solve_toeplitz(products[:-1], products[1:]) if lags and products[0] else []
        self._shocks = np.convolve(values, np.append(1, np.negative(phi)))[: len(values)]

    def start(self, orders: Orders) -> Floats:
        lagged = np.zeros((sum(orders.degrees), len(self._values)))
        for each in orders.polynomials:
            source = self._values if each.is_autoregressive else self._shocks
            for order, row in enumerate(lagged[each.places], 1):
                row[order * each.spacing :] = source[: -order * each.spacing]
        coefficients = np.linalg.lstsq(lagged @ lagged.T, lagged @ self._values, rcond=1e-6)[0]
        return point_near(orders, coefficients, 0.97)


def other_starts(orders: Orders, regressions: Regressions, found: Floats) -> Iterator[Floats]:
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
        yield from (_with_factor(orders, regressions, *choice) for choice in choices)


def _pushed_to_circle(average: Polynomial, point: Floats) -> Iterator[Floats]:
    """The point with each real root of the moving average in turn, or each pair, next to the unit circle."""
    roots = inverse_roots(average, point)
    for root in roots[(roots.imag >= 0) & (roots != 0)] if average.degree > 1 else ():
        is_moved, start = (roots == root) | (roots == root.conjugate()), point.copy()
        start[average.places] = np.poly(np.where(is_moved, roots * _TIGHT[1] / abs(root), roots))[1:].real
        yield start


def _with_factor(
    orders: Orders, regressions: Regressions, chosen: tuple[Polynomial, ...], factor: Floats, radii: tuple[float, float]
) -> Floats:
    """A smaller model's start, with the chosen polynomials multiplied by the factor, its roots drawn in."""
    extra = len(factor) - 1
    smaller = orders.with_degrees(*(each.degree - extra * (each in chosen) for each in orders.polynomials))
    base, parts = coefficients_at(smaller, regressions.start(smaller)), []
    for each, small in zip(orders.polynomials, smaller.polynomials, strict=True):
        sign, radius = (-1, radii[0]) if each.is_autoregressive else (1, radii[1])
        damped = factor * radius ** np.arange(len(factor)) if each in chosen else np.ones(1)
        parts.append(sign * np.convolve(np.append(1, sign * base[small.places]), damped)[1:])
    return point_near(orders, np.concatenate(parts), 0.995)


def resized(point: Floats, source: Orders, target: Orders) -> Floats:
    """Another model's point, with terms cut off or added as zeros."""
    start = np.zeros(sum(target.degrees))
    for old, new in zip(source.polynomials, target.polynomials, strict=True):
        kept = min(old.degree, new.degree)
        start[new.places][:kept] = point[old.places][:kept]
    return start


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
