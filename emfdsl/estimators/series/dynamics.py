"""What a fitted VAR implies: responses to impulses with their bands, variance decompositions, forecasts and plots."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column
from emfdsl.errors import EstimationError, SpecError
from emfdsl.estimators.series.forecasts import (
    FURTHEST,
    fan_chart,
    future_regressors,
    steps_to_plot,
    times_ahead,
    with_intervals,
)
from emfdsl.estimators.series.time_series import TimeSeries
from emfdsl.inference.tests import critical_value
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.autoregression import autoregress, continued, responses, roots
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import parallel_map, serial_blas
from emfdsl.postestimation.charts import Chart, Series, response_chart
from emfdsl.postestimation.scenarios import whole_number
from emfdsl.results.result import Result, own_method

VAR = "`var(c(y, z) ~ 1, lags=2)`, with no term that is made from the series' past"
_FOR_BIAS = 200  # draws
_MOST_PLOTTED, _MOST_DRAWN = 6, 200_000_000  # series; responses over all the bootstrap's draws


@dataclass(frozen=True, eq=False)
class Dynamics:
    series: TimeSeries
    outcomes: tuple[Node, ...]
    others: list[Column]  # the regressors that are no lags
    regressors: Matrix  # their values
    coefficients: Matrix  # a row for each equation: the others' and then the lags'
    values: Matrix  # periods by series, from as many periods before the first row as there are lags
    errors: Matrix  # rows by series

    @property
    def names(self) -> list[str]:
        return list(map(label, self.outcomes))

    @property
    def slopes(self) -> Matrix:
        return np.ascontiguousarray(self.coefficients[:, len(self.others) :])

    @property
    def lags(self) -> int:
        return len(self.values) - len(self.series)

    def impacts(self, errors: Matrix) -> Matrix:
        """Cholesky's: an impulse moves at once only its own series and those written after it."""
        return np.linalg.cholesky(errors.T @ errors / (len(errors) - self.coefficients.shape[1]))

    def responses(self, horizon: int) -> Array:
        return responses(self.slopes, self.impacts(self.errors), horizon)

    def forecast(self, steps: int, new: object, level: float) -> pd.DataFrame:
        times, hint = times_ahead(self.series, steps), "Leave the outcomes' own past to `lags`."
        regressors = future_regressors(self.series, self.outcomes, self.others, times, new, hint)
        fit = continued(
            self.slopes, self.values[-self.lags :], (self.coefficients[:, : len(self.others)] @ regressors).T
        )
        se = np.sqrt((self.responses(steps - 1) ** 2).sum(axis=2).cumsum(axis=0))
        table = with_intervals(times.repeat(fit.shape[1]), fit.ravel(), se.ravel(), critical_value(level, math.inf))
        table.insert(0, "response", self.names * steps)
        return table

    def with_slopes(self, slopes: Matrix) -> "Dynamics":
        """And the others' coefficients that fit best beside them."""
        y, x = np.split(self._lagged(self.values), [len(slopes)], axis=1)
        others = np.linalg.lstsq(self.regressors.T, y - x @ slopes.T)[0]
        return replace(self, coefficients=np.hstack([others.T, slopes]))

    def refitted(self, block: int, seed: np.random.SeedSequence) -> tuple[Matrix, Matrix]:
        """The slopes and impacts of series that are run again on residuals drawn in blocks. Gaps keep their values."""
        rows, width = self.errors.shape
        starts, values = np.random.default_rng(seed).integers(rows, size=(-(-rows // block), 1)), self.values.copy()
        drawn = (starts + np.arange(block)).ravel()[:rows] % rows
        autoregress(self.slopes, self.lags + self.series.places, self._pushes + self._shocks[drawn], values)
        table = self._lagged(values)
        y, x = np.split(table - self._basis @ (self._basis.T @ table), [width], axis=1)
        slopes = np.linalg.solve(x.T @ x, x.T @ y)
        return slopes.T, self.impacts(y - x @ slopes)

    def _lagged(self, values: Matrix) -> Matrix:
        """Rows by the series and then their lags."""
        return values[self.lags + self.series.places[:, None] - np.arange(self.lags + 1)].reshape(len(self.errors), -1)

    @functools.cached_property
    def _shocks(self) -> Matrix:
        """The residuals, at the variance that their degrees of freedom imply."""
        rows = len(self.errors)
        return (self.errors - self.errors.mean(axis=0)) * math.sqrt(rows / (rows - self.coefficients.shape[1]))

    @functools.cached_property
    def _pushes(self) -> Matrix:
        return np.ascontiguousarray((self.coefficients[:, : len(self.others)] @ self.regressors).T)

    @functools.cached_property
    def _basis(self) -> Matrix:
        return np.linalg.qr(self.regressors.T)[0]

    @property
    def likelihood_kind(self) -> str:
        return "var"

    def is_within(self, other: "Dynamics") -> bool:
        return self.lags <= other.lags

    def long(self, first: int, **columns: Array) -> pd.DataFrame:
        """Arrays of horizons by responses by impulses, as a row for each."""
        horizons = range(first, first + len(columns["estimate"]))
        index = pd.MultiIndex.from_product([horizons, self.names, self.names], names=["horizon", "impulse", "response"])
        return pd.DataFrame({name: each.swapaxes(1, 2).ravel() for name, each in columns.items()}, index).reset_index()


@own_method(VAR)
def irf(
    result: Result,
    horizon: int = 10,
    cumulative: bool = False,
    level: float | None = None,
    reps: int = 499,
    seed: int = 1,
) -> pd.DataFrame:
    """Each series' response to an impulse of one standard deviation, with bootstrap bands unless `reps` is 0."""
    model: Dynamics = result.estimation.details
    horizon, reps = whole_number(horizon, "The horizon", 0, FURTHEST), whole_number(reps, "`reps`", 0, 100_000)
    paths, tail = model.responses(horizon)[None], (1 - result.level_of(level)) / 2
    if 0 < reps < 1 / tail - 1 or reps * paths.size > _MOST_DRAWN:
        cause = f"These bands take {math.ceil(1 / tail - 1):,} to {_MOST_DRAWN // paths.size:,} draws, not {reps:,}."
        raise SpecError(cause, hint="With `reps=0` there are no bands.")
    # Blocks keep the residuals' volatility clustered (Brüggemann, Jentsch and Trenkler, 2016).
    block = 1 if result.design.errors.kind == "iid" else math.ceil(2 * result.nobs ** (1 / 3))
    seeds = np.random.SeedSequence(whole_number(seed, "`seed`", 0, 2**32)).spawn(reps)
    with serial_blas(), np.errstate(all="ignore"):
        try:
            paths = np.array([*paths, *(_drawn_responses(model, horizon, block, seeds) if reps else ())])
        except np.linalg.LinAlgError:
            cause = "Some of the bootstrap's series cannot be fitted, as the VAR is explosive or the sample short."
            raise EstimationError(cause, hint="Use fewer lags, or `reps=0` for no bands.") from None
    estimate, *draws = paths.cumsum(axis=1) if cumulative else paths
    bands = dict(zip(("lower", "upper"), np.quantile(draws, [tail, 1 - tail], axis=0), strict=True)) if reps else {}
    return model.long(0, estimate=estimate, **bands)


def _drawn_responses(model: Dynamics, horizon: int, block: int, seeds: list[np.random.SeedSequence]) -> list[Array]:
    """Kilian's (1998) bootstrap after a bootstrap: the first measures how far least squares understates persistence."""
    work = 20 * model.errors.size * model.lags
    first = parallel_map(functools.partial(model.refitted, block), seeds[0].spawn(_FOR_BIAS), work)
    bias = np.mean([slopes for slopes, _ in first], axis=0) - model.slopes
    second = parallel_map(functools.partial(model.with_slopes(_less(model.slopes, bias)).refitted, block), seeds, work)
    return [responses(_less(slopes, bias), impacts, horizon) for slopes, impacts in second]


def _less(slopes: Matrix, bias: Matrix) -> Matrix:
    """As much of the bias as leaves them stable."""
    corrected = (slopes - share * bias for share in np.linspace(1, 0.1, 10))
    return next((each for each in corrected if np.abs(roots(each)).max() < 1), slopes)


@own_method(VAR)
def fevd(result: Result, horizon: int = 10) -> pd.DataFrame:
    """The share of each series' forecast error variance that each impulse makes, from one period ahead."""
    model: Dynamics = result.estimation.details
    parts = (model.responses(whole_number(horizon, "The horizon", 1, FURTHEST) - 1) ** 2).cumsum(axis=0)
    return model.long(1, estimate=parts / parts.sum(axis=2, keepdims=True))


def response_charts(result: Result) -> list[Chart]:
    """A row for each response, and a column for each impulse."""
    model: Dynamics = result.estimation.details
    paths = irf(result, steps_to_plot(result, model.series)).groupby(["impulse", "response"])
    names = model.names[:_MOST_PLOTTED]
    return [
        response_chart(impulse, response, {"": paths.get_group((impulse, response)).set_index("horizon")})
        for response in names
        for impulse in names
    ]


def variance_charts(result: Result) -> list[Chart]:
    model: Dynamics = result.estimation.details
    shares, charts = fevd(result, steps_to_plot(result, model.series)).groupby(["impulse", "response"]), []
    for response in model.names[:_MOST_PLOTTED]:
        paths = (shares.get_group((impulse, response)) for impulse in model.names)
        lines = [
            Series("line", x["horizon"], x["estimate"], label=model.names[j], colour=j) for j, x in enumerate(paths)
        ]
        charts.append(Chart(response, "Horizon", "Share of the forecast's variance", lines))
    return charts


def forecast_charts(result: Result) -> list[Chart]:
    model: Dynamics = result.estimation.details
    ahead, level = result.forecast(steps_to_plot(result, model.series)), result.overview.level
    return [
        fan_chart(name, "", model.series, past, ahead[ahead["response"] == name], level)
        for name, past in zip(model.names[:_MOST_PLOTTED], model.values[model.lags :].T, strict=False)
    ]
