"""What every forecast needs: the regressors' future values, a table with intervals, and a fan chart."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, fill, has_fitted_level
from emfdsl.compiler.derived import new_rows
from emfdsl.compiler.design import Design
from emfdsl.data.columns import level_text
from emfdsl.data.table import Table, as_table
from emfdsl.errors import DataError, SpecError, counted, listed
from emfdsl.estimators.series.time_series import TimeSeries
from emfdsl.expressions.reach import Use, uses_of
from emfdsl.language import options
from emfdsl.language.arguments import constant
from emfdsl.language.nodes import Name, Node, is_call
from emfdsl.numerics.jit import Array, Floats, Matrix, Rows
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.scenarios import whole_number
from emfdsl.results.result import Result, own_method
from emfdsl.time.placing import places_among
from emfdsl.time.values import in_zone

FURTHEST = 10_000
_HORIZONS_OF_HISTORY = 8
HORIZON = options.whole_number("horizon", 24, 1, "how many periods the plots look ahead", most=FURTHEST)


@own_method("`arima`, `garch` and `var`")
def forecast(result: Result, steps: int, new: object = None, level: float | None = None) -> pd.DataFrame:
    """The next `steps` periods' fit, se, lower and upper, by date. `new` holds the regressors' future values."""
    return result.estimation.details.forecast(steps, new, result.level_of(level))


def times_ahead(series: TimeSeries, steps: int) -> pd.Index:
    return series.times(len(series) + np.arange(whole_number(steps, "The number of steps", 1, FURTHEST)))


def with_intervals(times: pd.Index, fit: Floats, se: Floats, multiple: float) -> pd.DataFrame:
    return pd.DataFrame({"fit": fit, "se": se, "lower": fit - multiple * se, "upper": fit + multiple * se}, times)


def lag_of(outcome: Node, column: Column) -> int:
    """Which of the outcome's lags the column is; zero if it is none."""
    node = column.parts[0].node if len(column.parts) == 1 else outcome
    is_lag = is_call(node, "lag") and len(node.children) == 2 and node.children[0] == outcome
    return max(0, int(lag)) if is_lag and isinstance(lag := constant(node.children[1]), float) else 0


def made_from_past(series: TimeSeries, outcomes: Sequence[Node], columns: Sequence[Column]) -> list[Column]:
    """The columns that hold an outcome, or that read earlier values of what one is made of."""
    lineage = series.sample.scope.table.lineage
    sources = {use.column for node in outcomes for use in uses_of(node, lineage) if use.is_value}

    def depends(column: Column) -> bool:
        holds_outcome = any(node in outcomes for part in column.parts for node in part.node.walk())
        return holds_outcome or any(use.column in sources and use.first < 0 for use in _uses(series, column))

    return list(filter(depends, columns))


def not_known_before(series: TimeSeries, columns: Sequence[Column]) -> list[Column]:
    """The columns that read their own period, other than its time. `I()` says that one was known."""
    return [x for x in columns if any(use.last >= 0 and not use.is_given for use in _uses(series, x))]


def _uses(series: TimeSeries, column: Column) -> list[Use]:
    """Of all but the time and the entity, which are always known."""
    scope = series.sample.scope
    keys = {name for key in (scope.panel_keys if series.panel else ()) for name in key.names()}
    return [use for part in column.parts for use in uses_of(part.node, scope.table.lineage) if use.column not in keys]


def future_regressors(
    series: TimeSeries, outcomes: Sequence[Node], columns: Sequence[Column], times: pd.Index, new: object, hint: str
) -> Matrix:
    """`hint` says how this model takes the outcomes' own past."""
    if len(times) > 1 and (own := made_from_past(series, outcomes, columns)):
        cause = f"`{own[0].name}` depends on the outcome, so forecasts beyond one step would rest on each other."
        raise SpecError(cause, hint=hint)
    values, is_term = np.ones((len(columns), len(times))), [bool(column.parts) for column in columns]
    values[is_term] = _future_values(series, list(itertools.compress(columns, is_term)), times, new)
    return values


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


def looks_ahead(design: Design, series: TimeSeries, columns: Sequence[Column]) -> bool:
    """Whether a forecast plot is on offer: its regressors depend only on time, or `horizon` is written."""
    return bool(design.settings.own["horizon"]) or not any(_uses(series, each) for each in columns)


def steps_to_plot(result: Result, series: TimeSeries, usual: int = 12) -> int:
    return result.design.settings.own["horizon"] or max(1, min(usual, len(series) // 3))


def fan_chart(
    title: str, name: str, series: TimeSeries, observed: Array, ahead: pd.DataFrame, level: float | None
) -> Chart:
    """The recent past, which is by period, and what follows it."""
    steps = len(ahead)
    places = np.arange(max(0, len(series) - _HORIZONS_OF_HISTORY * steps), len(series) + steps)
    times, past = series.axis(places), observed[places[:-steps]]
    # The fan opens from the last observation.
    fit, lower, upper = (np.append(past[-1], ahead[part]) for part in ("fit", "lower", "upper"))
    label = f"Forecast, with its {100 * level:g}% interval" if level else "Forecast"
    lines = [
        Series("line", times[:-steps], past, label="Observed" if level else "Estimated"),
        Series("line", times[-steps - 1 :], fit, lower, upper, label=label, colour=1),
    ]
    return Chart(title, series.time_name, name, lines)
