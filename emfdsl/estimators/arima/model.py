"""A series with its regressors, and a model fitted to it: its predictions of the past, its forecasts and its plots."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill, has_fitted_level, lay_out
from emfdsl.compiler.derived import new_rows
from emfdsl.compiler.design import Design
from emfdsl.data.columns import level_text
from emfdsl.data.table import Table, as_table
from emfdsl.errors import DataError, EmfError, SpecError, counted, listed
from emfdsl.estimators.arima.likelihood import Filtered, Likelihood, Regression, Starts, filtered
from emfdsl.estimators.arima.orders import Orders
from emfdsl.estimators.arima.series import TimeSeries, autocorrelations, count_seen, partial_autocorrelations
from emfdsl.inference.tests import critical_value, information_criteria
from emfdsl.language.nodes import Name, Node
from emfdsl.numerics.jit import Floats, Matrix, Rows
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.scenarios import whole_number
from emfdsl.results.result import Result, own_method
from emfdsl.time.columns import on_axis
from emfdsl.time.placing import places_among
from emfdsl.time.values import in_zone

_FURTHEST = 10_000
_HORIZONS_OF_HISTORY = 8


class Candidate(NamedTuple):
    orders: Orders
    drift: bool

    def __str__(self) -> str:
        return f"{self.orders} with drift" if self.drift else str(self.orders)


@dataclass(frozen=True, eq=False)
class Problem:
    """Ready to be fitted under any orders."""

    series: TimeSeries
    outcome: Floats  # by period
    written: list[Column]
    values: Matrix  # of those columns
    notes: list[str]
    _prepared: dict[Candidate, tuple[Regression, Starts]] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design) -> "Problem":
        series = TimeSeries.of(design)
        columns, notes = lay_out(design.equation.terms, series.sample)
        outcome = series.spread(series.sample.numbers(design.equation.outcome))
        return cls(series, outcome, columns, series.spread(fill(columns, series.sample)), notes + series.notes())

    @property
    def has_intercept(self) -> bool:
        return INTERCEPT in self.written

    def columns(self, candidate: Candidate) -> list[Column | None]:
        """Its regressors, None being the drift. Differencing removes the intercept."""
        columns: list[Column | None] = [column for column in self.written if column != INTERCEPT]
        if self.has_intercept and not candidate.orders.differences:
            columns.insert(0, INTERCEPT)
        if candidate.drift:
            columns.append(None)
        return columns

    def regressors(self, columns: list[Column | None]) -> Matrix:
        trend = np.arange(1.0, len(self.series) + 1)
        rows = [self.values[self.written.index(column)] if column else trend for column in columns]
        return np.reshape(rows, (len(rows), len(trend)))

    def regression(self, candidate: Candidate) -> Regression:
        columns = self.columns(candidate)
        return Regression.of(candidate.orders, self.outcome, self.regressors(columns), INTERCEPT in columns)

    def prepared(self, candidate: Candidate) -> tuple[Likelihood, Starts]:
        """Candidates that differ only in their ARMA terms share the work."""
        key = candidate._replace(orders=candidate.orders.with_degrees(0, 0, 0, 0))
        if key not in self._prepared:
            regression = self.regression(candidate)
            self._prepared[key] = regression, Starts(key.orders, regression)
        regression, starts = self._prepared[key]
        return Likelihood(candidate.orders, regression), starts


def criteria(likelihood: Likelihood, objective: float) -> dict[str, float]:
    """The variance counts as a parameter."""
    count, loglik = likelihood.regression.count, likelihood.loglik(objective)
    parameters = sum(likelihood.orders.degrees) + len(likelihood.regression.kept) + 1
    usual, spare = information_criteria(loglik, parameters, count), count - parameters - 1
    aicc = usual["aic"] + 2 * parameters * (parameters + 1) / spare if spare > 0 else math.inf
    return {"loglik": loglik, "aic": usual["aic"], "aicc": aicc, "bic": usual["bic"]}


@dataclass(frozen=True, eq=False)
class Model:
    problem: Problem
    orders: Orders
    point: Floats
    columns: list[Column | None]  # None is the drift
    slopes: Floats
    sigma: float

    @functools.cached_property
    def errors(self) -> Floats:
        """What the regressors leave of the outcome, by period."""
        return self.problem.outcome - self.slopes @ self.problem.regressors(self.columns)

    @functools.cached_property
    def surprises(self) -> Floats:
        """The errors of the one-step-ahead predictions; NaN in the periods that have none."""
        return np.where(np.isfinite(self._past.variances), self.errors - self._past.predictions[0], np.nan)

    @property
    def shocks(self) -> Floats:
        """Those errors at one variance. Unscaled, they are larger at the start and after a gap."""
        return self.surprises / np.sqrt(self._past.variances)

    def is_within(self, other: "Model") -> bool:
        """Whether the other has all its ARMA terms, its mean and its drift."""
        own, others = self.orders, other.orders
        return (
            all(mine <= theirs for mine, theirs in zip(own.degrees, others.degrees, strict=True))
            and (own.period == others.period or not any(own.seasonal))
            and all(column in other.columns for column in (INTERCEPT, None) if column in self.columns)
        )

    def ahead(self, regressors: Matrix) -> tuple[Floats, Floats]:
        """The forecasts for as many periods as there are regressors, and their standard errors."""
        steps = regressors.shape[1]
        (errors,), variances = filtered(self.orders, self.point, np.append(self.errors, np.full(steps, np.nan))[None])
        return self.slopes @ regressors + errors[-steps:], self.sigma * np.sqrt(variances[-steps:])

    def fitted(self) -> pd.Series:
        return self._by_row(self.problem.outcome - self.surprises, "fitted")

    def residuals(self) -> pd.Series:
        return self._by_row(self.surprises, "resid")

    def effects(self) -> dict[str, pd.Series]:
        raise EmfError("This model absorbs no effects.", hint="Write them as terms, such as `C(month(date))`.")

    @functools.cached_property
    def _past(self) -> Filtered:
        return filtered(self.orders, self.point, self.errors[None])

    def _by_row(self, by_period: Floats, name: str) -> pd.Series:
        series = self.problem.series
        return series.sample.series(by_period[series.places], name).dropna()


@own_method("`arima(y ~ 1, order=[1, 1, 1])`")
def forecast(result: Result, steps: int, new: object = None, level: float | None = None) -> pd.DataFrame:
    """The next `steps` periods' fit, se, lower and upper, by date. `new` holds the regressors' future values."""
    model: Model = result.estimation.details
    series, reach = model.problem.series, critical_value(result.level_of(level), np.inf)
    places = len(series) + np.arange(whole_number(steps, "The number of steps", 1, _FURTHEST))
    times, terms = series.times(places), [column for column in model.columns if column and column.parts]
    if steps > 1:
        _refuse_own_lags(result.design.equation.outcome, terms)
    values = dict(zip(terms, _future_values(series, terms, times, new), strict=True))
    regressors = [values.get(column, np.ones(steps)) if column else places + 1.0 for column in model.columns]
    fit, se = model.ahead(np.reshape(regressors, (-1, steps)))
    return pd.DataFrame({"fit": fit, "se": se, "lower": fit - reach * se, "upper": fit + reach * se}, times)


def _refuse_own_lags(outcome: Node, terms: Sequence[Column]) -> None:
    for term in terms:
        if any(node == outcome for part in term.parts for node in part.node.walk()):
            cause = f"`{term.name}` depends on the outcome, so forecasts beyond one step would rest on each other."
            raise SpecError(cause, hint="Leave the outcome's own past to the AR terms of `order`.")


def _future_values(series: TimeSeries, terms: Sequence[Column], times: pd.Index, new: object) -> Matrix:
    if not terms:
        return np.empty((0, len(times)))
    scope = series.sample.scope
    nodes = list(dict.fromkeys(part.node for term in terms for part in term.parts))
    rows = new_rows(scope, _future_table(series, nodes, times, None if new is None else as_table(new)), nodes)
    values = fill(terms, rows)
    for j, term in enumerate(terms):
        for part in term.parts:
            if part.is_categorical:
                values[j, ~has_fitted_level(series.sample, rows, part.node)] = np.nan
        if (unknown := ~np.isfinite(values[j])).any():
            written, when = listed(f"`{part.node}`" for part in term.parts), level_text(times[unknown.argmax()])
            hint = f"Pass the regressors' future values: `forecast({len(times)}, new=table)`, a row for each step."
            raise DataError(f"The forecast for {times.name} {when} needs a usable value of {written}.", hint=hint)
    return values


def _future_table(series: TimeSeries, nodes: Sequence[Node], times: pd.Index, new: Table | None) -> Table:
    """Each column that the terms use: from `new`, or else from the fitted table's own rows for those periods."""
    scope = series.sample.scope
    keys = scope.panel_keys if series.panel else ()
    names = dict.fromkeys(part.name for node in (*nodes, *keys) for part in node.walk() if isinstance(part, Name))
    own, given = series.rows_at(len(series) + np.arange(len(times))), _given_rows(series, times, new)
    columns = {}
    for name in (name for name in names if name in scope.table):
        if Name(name) in keys[-1:]:
            columns[name] = _like_the_column(times, series, name, own)
        elif Name(name) in keys:
            columns[name] = _taken(scope.table, name, np.full(len(times), series.sample.positions[0]))
        else:
            columns[name] = _taken(new, name, given) if new and name in new else _taken(scope.table, name, own)
    return as_table(pd.DataFrame(columns, range(len(times))))


def _given_rows(series: TimeSeries, times: pd.Index, new: Table | None) -> Rows:
    """The row of `new` for each step: by its entity and time if it has them, and otherwise in order."""
    if new is None:
        return np.empty(0, np.int64)
    rows, panel = np.arange(len(new)), series.panel
    if panel and panel.entity and panel.entity_name in new:
        labels, own = new.labels(panel.entity_name), panel.entity.codes.values[series.sample.positions[0]]
        rows = rows[labels.by_row(panel.entity.codes_of(labels.levels) == own, False)]
    if panel and panel.time_name in new:
        labels = new.labels(panel.time_name)
        places = labels.by_row(places_among(times, labels.levels, panel.time_name, panel.clock), -1)[rows]
        counts = np.bincount(places + 1, minlength=len(times) + 1)[1:]
        if (faults := np.flatnonzero(counts != 1)).size:
            has, when = counted(counts[faults[0]], "row"), level_text(times[faults[0]])
            raise DataError(f"The new data has {has} for {times.name} {when}.", hint="Give it one for each step.")
        return rows[np.argsort(places)[-len(times) :]]
    if len(rows) != len(times):
        cause = f"The new data has {counted(len(rows), 'row')}, for {counted(len(times), 'step')}."
        raise DataError(cause, hint="Give it one for each step, in order.")
    return rows


def _taken(table: Table, name: str, rows: Rows) -> pd.Series:
    """Missing where the row is -1."""
    return table.column(name).values.reset_index(drop=True).reindex(rows).reset_index(drop=True)


def _like_the_column(times: pd.Index, series: TimeSeries, name: str, own: Rows) -> pd.Series:
    """The times as the table holds them, so that lags can reach back into it."""
    scope = series.sample.scope
    dtype, values = scope.table.column(name).values.dtype, pd.Series(times)
    if isinstance(dtype, pd.DatetimeTZDtype):
        values = pd.Series(in_zone(pd.DatetimeIndex(times), dtype.tz))
    elif series.panel and series.panel.clock.step == "level":
        levels = list(scope.labels(Name(name)).levels)
        return values.astype(pd.CategoricalDtype(list(dict.fromkeys([*levels, *times])), ordered=True))
    elif isinstance(times, pd.DatetimeIndex) and not scope.labels(Name(name)).holds_dates:
        levels = scope.labels(Name(name)).levels
        values = values.dt.strftime("%Y%m%d").str[: len(levels[0])] if levels[0].isdigit() else values.astype(str)
    return values.where(own < 0, _taken(scope.table, name, own)) if (own >= 0).any() else values


def forecast_plot(result: Result) -> list[Chart]:
    """The recent past and what follows it. Where future regressors are unknown, the fit to the past."""
    model: Model = result.estimation.details
    series, asked = model.problem.series, result.design.settings.own["horizon"]
    steps = asked or max(1, min(max(12, 2 * model.orders.period), len(series) // 3))
    try:
        ahead = result.forecast(steps)
    except (DataError, SpecError):
        if asked:
            raise
        return one_step(result)
    places = np.arange(max(0, len(series) - _HORIZONS_OF_HISTORY * steps), len(series) + steps)
    times, past = _on_axis(series.times(places)), model.problem.outcome[places[:-steps]]
    # The fan opens from the last observation.
    fit, lower, upper = (np.append(past[-1], ahead[name]) for name in ("fit", "lower", "upper"))
    label = f"Forecast, with its {100 * result.overview.level:g}% interval"
    lines = [
        Series("line", times[:-steps], past, label="Observed"),
        Series("line", times[-steps - 1 :], fit, lower, upper, label=label, colour=1),
    ]
    return [Chart(result.overview.title, series.time_name, result.overview.outcome, lines)]


def one_step(result: Result) -> list[Chart]:
    model: Model = result.estimation.details
    series, outcome = model.problem.series, model.problem.outcome
    times = _on_axis(series.times(np.arange(len(series))))
    lines = [
        Series("line", times, outcome, label="Observed"),
        Series("line", times, outcome - model.surprises, label="Predicted one period before", colour=1),
    ]
    return [Chart(result.overview.title, series.time_name, result.overview.outcome, lines)]


def correlograms(result: Result) -> list[Chart]:
    """Of what the ARMA terms must explain, and of what they leave."""
    model: Model = result.estimation.details
    modelled = "errors" if any(column and column.parts for column in model.columns) else "series"
    if model.orders.differences:
        modelled = f"differenced {modelled}"
    subjects = {modelled: model.orders.differenced(model.errors), "residuals": model.shocks}
    return [
        chart
        for subject, values in subjects.items()
        if count_seen(values) > 1
        for chart in _correlogram(subject, values, model.orders.period, result.overview.level)
    ]


def _correlogram(subject: str, values: Floats, period: int, level: float) -> list[Chart]:
    count = count_seen(values)
    lags = np.arange(1, min(count - 1, max(int(10 * math.log10(count)), 2 * period + 2)) + 1)
    correlations, bound = autocorrelations(values, len(lags)), critical_value(level, math.inf) / math.sqrt(count)
    band = Series("line", [0, len(lags) + 1], [np.nan] * 2, [-bound] * 2, [bound] * 2, colour=-1)
    kinds = {"ACF": correlations, "PACF": partial_autocorrelations(correlations)}
    return [
        Chart(f"{kind} of the {subject}", "Lag", "Correlation", [Series("stems", lags, each), band], y_rules=[0])
        for kind, each in kinds.items()
    ]


def _on_axis(times: pd.Index) -> pd.Index:
    places = on_axis(times)
    return places if places.dtype.kind in "iufM" else pd.RangeIndex(len(times))
