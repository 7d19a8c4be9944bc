"""Figures of the data itself: histograms, and lines over time."""

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from emfdsl.api.fitting import PanelKeys
from emfdsl.api.selection import Texts, Variables, read_expressions
from emfdsl.data.columns import Labels
from emfdsl.data.panel import looks_like_time
from emfdsl.errors import DataError, SpecError, suggestion
from emfdsl.expressions.records import Functions
from emfdsl.language.nodes import Name, Node, label
from emfdsl.language.spec import Definitions
from emfdsl.numerics.jit import Floats, Rows
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.report.names import Labeller
from emfdsl.report.plots import figure_of
from emfdsl.report.tables import read_labels
from emfdsl.steps.script import NamedTables
from emfdsl.time.columns import times_of

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure

CUMULATIONS = ("sum", "compound")
_MOST_SERIES, _MOST_BINS, _MOST_UNASKED_BINS = 12, 1000, 60


def histogram(
    data: object,
    columns: Texts,
    *,
    where: str | None = None,
    by: Texts = None,
    bins: int | None = None,
    labels: Mapping[str, str] | None = None,
    title: str | None = None,
    tables: NamedTables | None = None,
    panel: PanelKeys = None,
    define: Definitions | None = None,
    functions: Functions | None = None,
) -> "Figure":
    """A histogram of each variable. The groups of `by` are laid over each other, each in shares of its own rows."""
    if bins is not None and (
        isinstance(bins, bool) or not isinstance(bins, numbers.Integral) or not 1 < bins <= _MOST_BINS
    ):
        raise SpecError(f"`bins` is a whole number from 2 to {_MOST_BINS:,}, not {bins!r}.", hint="Write bins=40.")
    variables = Variables.of(data, columns, where, by, tables, panel, define, functions)
    labeller, charts = Labeller(read_labels(labels)), []
    groups = _groups(variables, labeller)
    for node in variables.asked:
        parts = [values[np.isfinite(values)] for values in (variables.scope.numbers(node)[rows] for _, rows in groups)]
        if not len(values := np.concatenate(parts)):
            raise DataError(f"`{node}` has no value to draw.", node.span)
        edges = _edges(values, bins)
        shares = (100 * np.histogram(part, edges)[0] / max(len(part), 1) for part in parts)
        series = [
            Series("bars", (edges[:-1] + edges[1:]) / 2, each, label=name, colour=place)
            for place, ((name, _), each) in enumerate(zip(groups, shares, strict=True))
        ]
        charts.append(Chart("", labeller(label(node)), "Percent", series))
    return figure_of(charts, title)


def _edges(values: Floats, bins: int | None) -> Floats:
    """A few whole numbers get a bar each. Otherwise Rice's rule, which an outlier cannot make ask for millions."""
    if bins is None and np.ptp(values) < _MOST_UNASKED_BINS and not (values % 1).any():
        return np.arange(values.min() - 0.5, values.max() + 1)
    return np.histogram_bin_edges(values, bins or min(int(2 * np.cbrt(len(values))) + 1, _MOST_UNASKED_BINS))


def lines(
    data: object,
    columns: Texts,
    *,
    over: str | None = None,
    where: str | None = None,
    by: Texts = None,
    cumulate: Literal["sum", "compound"] | None = None,
    labels: Mapping[str, str] | None = None,
    title: str | None = None,
    tables: NamedTables | None = None,
    panel: PanelKeys = None,
    define: Definitions | None = None,
    functions: Functions | None = None,
) -> "Figure":
    """Each variable's mean in each period, as a line; one for each group of `by`.

    `over` is by default the panel's time. `cumulate` gives the running "sum", or the "compound" value of 1.
    """
    if cumulate is not None and cumulate not in CUMULATIONS:
        raise SpecError(f"`cumulate` cannot be {cumulate!r}.", hint=suggestion(str(cumulate), CUMULATIONS, "choices"))
    variables = Variables.of(data, columns, where, by, tables, panel, define, functions)
    labeller = Labeller(read_labels(labels))
    time, periods = _periods(variables, over, define)
    groups, x = _groups(variables, labeller), _on_axis(periods.levels, label(time))
    order, drawn = np.argsort(x), {}
    for node in variables.asked:
        values = variables.scope.numbers(node)
        for name, rows in groups:
            rows = rows[np.isfinite(values[rows]) & (periods.codes.values[rows] >= 0)]
            sums, counts = (
                np.bincount(periods.codes.values[rows], each, len(x))[order] for each in (values[rows], None)
            )
            means = _cumulated(
                node, pd.Series(sums / np.where(counts > 0, counts, np.nan), x[order]).dropna(), cumulate
            )
            drawn[labeller(label(node)), name] = means
    measure = {None: "", "sum": "Cumulative sum", "compound": "Value of 1"}[cumulate]
    charts: dict[str, list[Series]] = {}
    for (variable, group), means in drawn.items():  # groups share a chart, or else variables do
        series = charts.setdefault(variable if variables.by or len(drawn) == 1 else "", [])
        series.append(
            Series("line", means.index, means, label=(group or variable) if len(drawn) > 1 else "", colour=len(series))
        )
    x_label = "" if x.dtype.kind == "M" else labeller(label(time))
    return figure_of(
        [Chart("", x_label, ": ".join(filter(None, [name, measure])), each) for name, each in charts.items()], title
    )


def _groups(variables: Variables, labeller: Labeller) -> list[tuple[str, Rows]]:
    if not variables.asked:
        raise SpecError("Name a column to draw.")
    groups = variables.groups()
    if max(len(groups), len(variables.asked)) > _MOST_SERIES:
        raise DataError(f"A figure shows up to {_MOST_SERIES} variables or groups.", hint="Choose fewer.")
    return [(variables.heading(name, labeller), rows) for name, rows in groups]


def _periods(variables: Variables, over: str | None, define: Definitions | None) -> tuple[Node, Labels]:
    scope, table = variables.scope, variables.scope.table
    if over is not None:
        if len(nodes := read_expressions("over", over, table, define)) != 1:
            raise SpecError(f"`over` is one column or expression, not {over!r}.", hint='Write over="year(date)".')
        return nodes[0], scope.labels(nodes[0])
    if scope.declared_panel_keys:
        return scope.panel_keys[-1], scope.panel("`lines`").periods
    if len(times := [Name(name) for name in table.names if looks_like_time(table, name)]) != 1:
        raise SpecError("The lines need a time to run along.", hint='Name it: over="date".')
    return times[0], scope.labels(times[0])


def _on_axis(levels: pd.Index, name: str) -> pd.Index:
    """Times as dates, however they are spelt."""
    times = times_of(levels, name)
    return levels if times is None or (times.unit == "year" and levels.dtype.kind in "iuf") else times.dates


def _cumulated(node: Node, means: pd.Series, cumulate: str | None) -> pd.Series:
    if not len(means):
        raise DataError(f"`{node}` has no value to draw.", node.span)
    if cumulate == "compound" and means.min() < -1:
        raise DataError(
            f"`{node}` is as low as {means.min():.3g}.", node.span, f"If it is in percent, draw `{node} / 100`."
        )
    return means if cumulate is None else means.cumsum() if cumulate == "sum" else (1 + means).cumprod()
