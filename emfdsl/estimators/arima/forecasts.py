"""Forecasts, and the future regressors that they need."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, fill
from emfdsl.compiler.derived import new_rows
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import level_text
from emfdsl.data.table import Table, as_table
from emfdsl.errors import DataError, SpecError, counted, listed
from emfdsl.estimators.arima.model import Model
from emfdsl.estimators.arima.series import TimeSeries
from emfdsl.inference.tests import critical_value
from emfdsl.language.nodes import Name, Node
from emfdsl.numerics.jit import Matrix, Rows
from emfdsl.results.after.arguments import whole_number
from emfdsl.results.result import Result
from emfdsl.time.placing import places_among
from emfdsl.time.values import in_zone

_FURTHEST = 10_000


def forecast(result: Result, steps: int, new: object, level: float | None) -> pd.DataFrame:
    model: Model = result.estimation.details
    series, reach = model.problem.series, critical_value(result.level_of(level), np.inf)
    places = len(series) + np.arange(whole_number(steps, "The number of steps", 1, _FURTHEST))
    times, terms = series.times(places), [column for column in model.columns if column and column.parts]
    _refuse_own_lags(result.design.equation.outcome, terms, steps)
    values = dict(zip(terms, _future_values(series, terms, times, new), strict=True))
    regressors = [values.get(column, np.ones(steps)) if column else places + 1.0 for column in model.columns]
    fit, se = model.ahead(np.reshape(regressors, (-1, steps)))
    return pd.DataFrame({"fit": fit, "se": se, "lower": fit - reach * se, "upper": fit + reach * se}, times)


def _refuse_own_lags(outcome: Node, terms: Sequence[Column], steps: int) -> None:
    for term in terms if steps > 1 else ():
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
            if isinstance(part.choice, str):
                values[j, ~_has_fitted_level(series.sample, rows, part.node)] = np.nan
        if (unknown := ~np.isfinite(values[j])).any():
            written, when = listed(f"`{part.node}`" for part in term.parts), level_text(times[unknown.argmax()])
            hint = f"Pass the regressors' future values: `forecast({len(times)}, new=table)`, a row for each step."
            raise DataError(f"The forecast for {times.name} {when} needs a usable value of {written}.", hint=hint)
    return values


def _has_fitted_level(fitted: Sample, rows: Sample, node: Node) -> Rows:
    labels = rows.scope.labels(node)
    return rows.take(labels.by_row(fitted.labels(fitted.scope.labels(node)).codes_of(labels.levels) >= 0, False))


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
