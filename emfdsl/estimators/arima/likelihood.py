"""The likelihood of the ARMA terms, with the regressors and the variance concentrated out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfdsl.errors import DataError, EstimationError, counted
from emfdsl.estimators.arima.orders import (
    Orders,
    coefficients_at,
)
from emfdsl.numerics.jit import UNWEIGHTED, Floats, Matrix
from emfdsl.numerics.least_squares import measure, solve

_BANDS = 300  # of frequencies, for each period of the season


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

    def objectives(self, points: Matrix) -> Floats:
        return self.evaluate(points)[0]

    def loglik(self, objective: float) -> float:
        return -self.regression.count * (
            objective + math.log(self.regression.scale) + math.log(2 * math.pi * math.e) / 2
        )

    def shocks(self, point: Floats) -> Floats:
        """The outcome's standardised innovations by period, the regressors' coefficients being re-estimated."""
        columns = self.regression.columns
        errors = columns[-1] - slopes_at(self.evaluate(point[None])[1])[0] @ columns[:-1]
        (predictions,), variances = filtered(self.orders, point, errors[None])
        return np.where(np.isfinite(variances), (errors - predictions) / np.sqrt(variances), np.nan)


class Spectral(Likelihood):
    """Whittle's (1953) approximation, on the periodogram's means in bands. It costs the same however long the series.

    It only finds the places from which the exact likelihood is climbed.
    """

    def __init__(self, exact: Likelihood) -> None:
        from scipy.fft import next_fast_len, rfft

        super().__init__(exact.orders, exact.regression)
        values = np.nan_to_num(self.orders.differenced(self.regression.columns[-1]))
        length = next_fast_len(len(values), real=True)
        powers = np.abs(rfft(values, length)[1:]) ** 2
        # The bands narrow towards either end, where a root near 1 or -1 has its peak.
        near_end = np.geomspace(1, len(powers) / 8, _BANDS // 3)
        even = np.linspace(0, len(powers), _BANDS * self.orders.period)
        edges = np.unique(np.concatenate([even, near_end, len(powers) - near_end]).round().astype(int))
        self._shares, self._powers = np.diff(edges) / len(powers), np.add.reduceat(powers, edges[:-1]) / powers.sum()
        angles = np.pi * (edges[:-1] + edges[1:] + 1) / length
        lags = (each.spacing * np.arange(1, each.degree + 1) for each in self.orders.polynomials)
        self._waves = [np.exp(-1j * np.outer(each, angles)) for each in lags]

    def objectives(self, points: Matrix) -> Floats:
        coefficients = np.array([coefficients_at(self.orders, point) for point in points])
        inverse = np.ones((len(points), len(self._shares)))  # of the spectrum
        for each, waves in zip(self.orders.polynomials, self._waves, strict=True):
            if each.degree:
                factors = 1 + (-1) ** each.is_autoregressive * coefficients[:, each.places] @ waves
                gains = factors.real**2 + factors.imag**2 + 1e-30
                inverse = inverse * gains if each.is_autoregressive else inverse / gains
        return (np.log(inverse @ self._powers) - np.log(inverse) @ self._shares) / 2


def slopes_at(roots: Matrix) -> Matrix:
    """The regressors' coefficients in standard form, at each point."""
    return np.linalg.solve(roots[:, :-1, :-1].transpose(0, 2, 1), roots[:, -1, :-1, None])[..., 0]
