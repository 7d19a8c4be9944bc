"""A fitted model's volatility, forecasts and value at risk, its tests, and their plots."""

import contextlib
import functools
import math
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.columns import Column
from emfdsl.errors import DataError, SpecError
from emfdsl.estimators.garch.likelihood import Likelihood, Process
from emfdsl.estimators.series.correlations import count_seen, lagged, ljung_box, usual_lags
from emfdsl.estimators.series.forecasts import (
    fan_chart,
    future_regressors,
    lag_of,
    not_known_before,
    steps_to_plot,
    times_ahead,
    with_intervals,
)
from emfdsl.estimators.series.time_series import TimeSeries
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import Node
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats
from emfdsl.numerics.least_squares import solve
from emfdsl.numerics.volatility import MEAN_SIZE
from emfdsl.postestimation.charts import Chart, Series, ranks_with_tails
from emfdsl.postestimation.scenarios import whole_number
from emfdsl.results.result import Result, own_method

_GARCH = "`garch(ret ~ 1)`"
_ARCH_LAGS, _MOST_ARCH_LAGS = 5, 500


@dataclass(frozen=True, eq=False)
class Model:
    series: TimeSeries
    outcome: Node
    columns: list[Column]
    coefficients: dict[str, float]
    likelihood: Likelihood
    point: Floats
    unit: float  # of the likelihood's returns

    @property
    def process(self) -> Process:
        return self.likelihood.process

    @property
    def likelihood_kind(self) -> tuple[str, bool]:
        return "garch", self.process.is_log

    def is_within(self, other: "Model") -> bool:
        return set(self.process.names) <= set(other.process.names)

    @functools.cached_property
    def _past(self) -> tuple[Floats, Floats]:
        return self.likelihood.variances(self.point)

    @property
    def volatility(self) -> Floats:
        """By period, as are the next three."""
        return self.unit * np.sqrt(self._past[0])

    @property
    def errors(self) -> Floats:
        return self.unit * self._past[1]

    @property
    def shocks(self) -> Floats:
        return self.errors / self.volatility

    @property
    def observed(self) -> Floats:
        return self.series.by_period(self.outcome)

    def quantile(self, share: float) -> float:
        """Of a shock."""
        if not self.process.has_t_errors:
            return float(scipy.special.ndtri(share))
        nu = self.coefficients["nu"]
        return float(scipy.special.stdtrit(nu, share)) * math.sqrt(1 - 2 / nu)

    def mean_below(self, share: float) -> float:
        """Of the shocks beneath that quantile."""
        cut = self.quantile(share)
        if not self.process.has_t_errors:
            return -math.exp(-(cut**2) / 2) / math.sqrt(2 * math.pi) / share
        nu = self.coefficients["nu"]
        peak = 1 / (scipy.special.beta(nu / 2, 0.5) * math.sqrt(nu - 2))
        return -peak * (nu - 2) / (nu - 1) * (1 + cut**2 / (nu - 2)) ** ((1 - nu) / 2) / share

    def forecast(self, steps: int, new: object, level: float) -> pd.DataFrame:
        times, slopes = times_ahead(self.series, steps), np.array(list(self.coefficients.values()))[: len(self.columns)]
        lags = np.array([lag_of(self.outcome, column) // self.series.stride for column in self.columns], int)
        others, hint = list(compress(self.columns, lags == 0)), f"Write its past as `lag({self.outcome}, 1:2)`."
        pushes = slopes[lags == 0] @ future_regressors(self.series, [self.outcome], others, times, new, hint)
        polynomial = np.append(1, -np.bincount(lags, slopes, 1)[1:])
        recent = [self._lag_at_end(lag) for lag in range(len(polynomial) - 1)]
        state = scipy.signal.lfiltic([1], polynomial, recent)
        fit = scipy.signal.lfilter([1], polynomial, pushes, zi=state)[0] if recent else pushes
        if not np.isfinite(fit).all():
            raise DataError(f"The forecast needs `{self.outcome}` in each of the last {len(recent)} periods.")
        variances = self.unit**2 * self.likelihood.variances(self.point, steps)[0][-steps:] * self._convexity(steps)
        responses = scipy.signal.lfilter([1], polynomial, np.eye(1, steps)[0])
        se = np.sqrt(np.convolve(responses**2, variances)[:steps])
        return with_intervals(times, fit, se, self.quantile((1 + level) / 2)).assign(volatility=np.sqrt(variances))

    def _lag_at_end(self, lag: int) -> float:
        (row,) = self.series.rows_at(np.array([len(self.series) - 1 - lag]))
        return self.series.sample.scope.numbers(self.outcome)[row] if row >= 0 else math.nan

    def _convexity(self, steps: int) -> Array | float:
        """EGARCH's expected variance over the exponential of its expected logarithm, under normal shocks."""
        if not self.process.is_log:
            return 1.0
        alphas, gammas, betas = (self._lags_of(name) for name in ("alpha", "gamma", "beta"))
        size, sign = (scipy.signal.lfilter([0, *x], [1, *-betas], np.eye(1, steps)[0]) for x in (alphas, gammas))
        sides = [slope**2 / 2 + scipy.special.log_ndtr(slope) for slope in (size + sign, size - sign)]
        return np.exp(np.cumsum(np.logaddexp(*sides) - size * MEAN_SIZE))

    def _lags_of(self, prefix: str) -> Floats:
        return np.array([self.coefficients[name] for name in self.process.names if name.startswith(prefix)])

    def statistics(self) -> dict[str, float]:
        """How much of the variance's departure from its long-run level lasts a period, and what follows from that."""
        alphas, gammas, persistence = (float(self._lags_of(name).sum()) for name in ("alpha", "gamma", "beta"))
        persistence += 0 if self.process.is_log else alphas + gammas / 2
        found = {"persistence": persistence}
        if 0 < persistence < 1:
            found["half_life"] = math.log(0.5) / math.log(persistence)
        if persistence < 1 and not self.process.is_log:
            found["long_run_volatility"] = math.sqrt(self.coefficients["omega"] / (1 - persistence))
        return found


@own_method(_GARCH)
def volatility(result: Result) -> pd.Series:
    """Each row's standard deviation, as the periods before it predict it."""
    model: Model = result.estimation.details
    return model.series.by_row(model.volatility, "volatility")


@own_method(_GARCH)
def value_at_risk(result: Result, tail: float = 0.01, new: object = None) -> pd.DataFrame:
    """The loss that each period exceeds with this chance, and the mean loss beyond it; last, the next period's."""
    model: Model = result.estimation.details
    if not isinstance(tail, float) or not 0 < tail < 0.5:
        raise SpecError(f"`tail` is the chance of a greater loss, such as 0.01 for the 99% level, not {tail}.")
    if current := not_known_before(model.series, model.columns):
        name = current[0].name
        cause = f"`{name}` is of the return's own period, and a value at risk must be known before it."
        raise SpecError(cause, hint=f"Fit the model without it, or with its lag. If it was known, write `I({name})`.")
    places = model.series.places
    past = {"fit": model.observed - model.errors, "volatility": model.volatility, "observed": model.observed}
    table = pd.DataFrame({name: values[places] for name, values in past.items()}, model.series.times(places))
    with contextlib.suppress(*([DataError] if new is None else [])):  # the next period's regressors may be unknown
        table = pd.concat([table, result.forecast(1, new)[["fit", "volatility"]]])
    loss, beyond = (-table["fit"] - x * table["volatility"] for x in (model.quantile(tail), model.mean_below(tail)))
    breached = (-table["observed"] > loss).astype(float).where(table["observed"].notna())
    return pd.DataFrame({"value_at_risk": loss, "expected_shortfall": beyond, "breached": breached})


@own_method(_GARCH)
def arch_test(result: Result, lags: int = _ARCH_LAGS) -> Test:
    """Engle's test that the standardised residuals have no ARCH left, up to `lags`."""
    lags = whole_number(lags, "The number of lags", 1, min(_MOST_ARCH_LAGS, result.nobs // 3))
    squares = result.estimation.details.shocks**2
    table = np.array([lagged(squares, lag) for lag in range(lags + 1)])
    table, statistic = table.compress(~np.isnan(table).any(axis=0), axis=1), math.nan
    if table.shape[1] > 2 * lags + 1:
        y, *x = table - table.mean(axis=1, keepdims=True)
        residuals = solve(x, y, UNWEIGHTED, np.zeros(lags)).residuals
        statistic = len(y) * float(1 - residuals @ residuals / (y @ y))
    return Test(f"No ARCH is left to lag {lags} (Engle)", statistic, lags)


def tests(result: Result) -> dict[str, Test]:
    shocks = result.estimation.details.shocks
    return {"arch": arch_test(result), "ljung_box": ljung_box(shocks, usual_lags(count_seen(shocks), 1, 0), 0)}


def volatility_chart(result: Result) -> list[Chart]:
    model: Model = result.estimation.details
    times = model.series.axis()
    lines = [
        Series("line", times, np.abs(model.errors), label="Size of the residual", colour=-1),
        Series("line", times, model.volatility, label="Volatility"),
    ]
    return [Chart(result.overview.title, model.series.time_name, "Standard deviation", lines)]


def shock_charts(result: Result) -> list[Chart]:
    model: Model = result.estimation.details
    shocks, name = np.sort(model.shocks[model.series.places]), "Residual over its volatility"
    ranks = ranks_with_tails(len(shocks))
    expected = np.array([model.quantile((rank + 0.5) / len(shocks)) for rank in ranks])
    against = [
        Series("dashes", expected[[0, -1]], expected[[0, -1]], colour=-1),
        Series("cloud", expected, shocks[ranks]),
    ]
    return [
        Chart("Over time", model.series.time_name, name, [Series("line", model.series.axis(), model.shocks)]),
        Chart("Quantiles", "Quantile of the fitted distribution", name, against),
    ]


def forecast_charts(result: Result) -> list[Chart]:
    model: Model = result.estimation.details
    series, overview = model.series, result.overview
    ahead = result.forecast(steps_to_plot(result, series, 20))
    path = pd.DataFrame({"fit": ahead["volatility"], "lower": np.nan, "upper": np.nan})
    return [
        fan_chart(overview.title, overview.outcome, series, model.observed, ahead, overview.level),
        fan_chart("Volatility", "Standard deviation", series, model.volatility, path, None),
    ]


def risk_chart(result: Result) -> list[Chart]:
    model: Model = result.estimation.details
    series, table = model.series, value_at_risk(result).dropna()
    times, observed, bound = series.axis(), model.observed, -series.spread(table["value_at_risk"].to_numpy())
    is_breach, share = observed < bound, table["breached"].mean()
    lines = [
        Series("line", times, observed, colour=-1),
        Series("line", times, bound, label="1% value at risk"),
        Series("dots", times[is_breach], observed[is_breach], label=f"Breached: {share:.1%}", colour=1),
    ]
    return [Chart(result.overview.title, series.time_name, result.overview.outcome, lines)]
