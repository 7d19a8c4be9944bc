"""Describing a table: summary statistics, and Stata's `describe`, `list` and `tabulate`."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.api.fitting import PanelKeys
from emfdsl.api.selection import Texts, Variables, expanded, read_expressions
from emfdsl.compiler.derived import Definition, defined
from emfdsl.data.columns import Labels, level_text
from emfdsl.data.table import Table
from emfdsl.errors import DataError, SpecError, counted, listed, nearest
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.records import Functions, uses_clock
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.values import Factor
from emfdsl.language.nodes import Name, Node, label
from emfdsl.language.spec import Definitions, parse_expanded
from emfdsl.numerics.jit import Floats, Rows
from emfdsl.report.descriptive import Described, descriptive_table
from emfdsl.report.names import Labeller
from emfdsl.report.tables import (
    PublicationTable,
    read_digits,
    read_labels,
    read_names,
    read_title,
)
from emfdsl.steps.rows import rows_meeting
from emfdsl.steps.script import NamedTables

_USUAL = ("n", "mean", "sd", "min", "p25", "median", "p75", "max")
_PERCENTILES = {"min": 0.0, "median": 50.0, "max": 100.0}
_MOST_LEVELS_UNASKED = 20
_MOST_CELLS = 10_000


def _standardised_moment(values: Floats, order: int) -> float:
    return np.mean(((values - values.mean()) / values.std()) ** order) if np.ptp(values) else math.nan


_MOMENTS: dict[str, Callable[[Floats], float]] = {
    "mean": np.mean,
    "sd": lambda values: values.std(ddof=1) if len(values) > 1 else math.nan,
    "sum": np.sum,
    "skewness": lambda values: _standardised_moment(values, 3),
    "kurtosis": lambda values: _standardised_moment(values, 4),
}


def summarize(
    data: object,
    columns: Texts = None,
    *,
    where: str | None = None,
    by: Texts = None,
    labels: Mapping[str, str] | None = None,
    statistics: Texts = None,
    digits: int | None = None,
    title: str | None = None,
    notes: Texts = None,
    tables: NamedTables | None = None,
    panel: PanelKeys = None,
    define: Definitions | None = None,
    functions: Functions | None = None,
) -> PublicationTable:
    """Summary statistics of columns or expressions, each on the rows where it has a value.

    `statistics` are among n, missing, mean, sd, sum, skewness, kurtosis, min, median, max, and percentiles such as
    p1 or p99.5. Text gets the share of each level. `.to_frame()` on the table gives the unrounded numbers.
    """
    wanted, labeller = _read_statistics(statistics), Labeller(read_labels(labels))
    digits, title = read_digits(digits), read_title(title)
    chosen = Variables.of(data, columns, where, by, tables, panel, define, functions)
    scope, grouping, groups = chosen.scope, chosen.by, chosen.groups()
    variables, remarks = (
        _by_default(scope, grouping.keys if grouping else ()) if columns is None else (chosen.asked, [])
    )
    if not variables:
        raise DataError("There is no column to summarize.", hint='Name some: summarize(data, ["ret", "log(size)"]).')
    described = [
        Described(group, name, values)
        for group, rows in groups
        for node in variables
        for name, values in _describe(scope, node, rows, wanted)
    ]
    remarks += _remarks(scope, variables, np.concatenate([rows for _, rows in groups]))
    remarks += chosen.notes(variables, notes)
    return descriptive_table(described, wanted, str(grouping or ""), labeller, digits, title, remarks)


def _read_statistics(statistics: Texts) -> list[str]:
    given = _USUAL if statistics is None else read_names("statistics", statistics)
    wanted = list(dict.fromkeys(name.lower() for name in given))
    known = ["n", "missing", *_MOMENTS, *_PERCENTILES]
    choices = f"Choose among {', '.join(known)}, and percentiles from p0 to p100."
    if not wanted:
        raise SpecError("`statistics` is empty.", hint=choices)
    for name in wanted:
        if name not in known and _percentile(name) is None:
            match = nearest(name, known)
            raise SpecError(f"There is no statistic `{name}`.", hint=f"Did you mean `{match}`?" if match else choices)
    return wanted


def _percentile(name: str) -> float | None:
    is_percentile = re.fullmatch(r"p\d+(\.\d+)?", name) and float(name[1:]) <= 100
    return float(name[1:]) if is_percentile else _PERCENTILES.get(name)


def _by_default(scope: Scope, keys: Sequence[Node]) -> tuple[list[Node], list[str]]:
    """Every column but the keys, dates and long lists of names, and a note on those two."""
    table = scope.table
    panel = scope.plan.panel or tuple(map(Name, table.declared_panel))

    def is_informative(name: str) -> bool:
        if table.column(name).fault or table.is_numeric(name):
            return not table.column(name).fault
        return not table.labels(name).holds_dates and 0 < len(table.labels(name).levels) <= _MOST_LEVELS_UNASKED

    names = [name for name in table.names if Name(name) not in (*keys, *panel)]
    left_out = [name for name in names if not is_informative(name)]
    notes = [f"Not shown, being neither numbers nor a few categories: {listed(left_out)}."] if left_out else []
    return [Name(name) for name in names if name not in left_out], notes


def _categories(scope: Scope, node: Node) -> Labels | None:
    value = scope.value(node)
    if isinstance(value, Factor):
        return value.labels
    return value if isinstance(value, Labels) and not value.holds_dates else None


def _describe(scope: Scope, node: Node, rows: Rows, wanted: list[str]) -> Iterator[tuple[str, dict[str, float]]]:
    categories = _categories(scope, node)
    if categories is None:
        values = scope.numbers(node)[rows]
        values = values[np.isfinite(values)]
        yield label(node), {"n": len(values), "missing": len(rows) - len(values), **_measures(values, wanted)}
        return
    codes = categories.codes.values[rows]
    counts = np.bincount(codes[codes >= 0], minlength=len(categories.levels))
    sizes = {"n": counts.sum(), "missing": len(rows) - counts.sum()}
    if not counts.any():
        yield label(node), sizes
    value = scope.value(node)
    name = value.name if isinstance(value, Factor) else label(node)
    for code in np.flatnonzero(counts):
        share = {"mean": counts[code] / counts.sum(), "sum": counts[code]}
        yield f"{name}[{level_text(categories.levels[code])}]", sizes | share


def _measures(values: Floats, wanted: list[str]) -> dict[str, float]:
    if not len(values):
        return {}
    percents = {name: percent for name in wanted if (percent := _percentile(name)) is not None}
    quantiles = dict(zip(percents, np.percentile(values, list(percents.values())), strict=True))
    return quantiles | {name: _MOMENTS[name](values) for name in wanted if name in _MOMENTS}


def _remarks(scope: Scope, variables: Sequence[Node], rows: Rows) -> list[str]:
    numeric = [node for node in variables if _categories(scope, node) is None]
    notes = ["The mean of a category is its share."] if len(numeric) < len(variables) else []
    for node in numeric:
        if infinite := int(np.isinf(scope.numbers(node)[rows]).sum()):
            notes.append(f"{counted(infinite, 'infinite value')} of {label(node)} left out.")
    eligible = len(scope.table) if scope.passes_where is None else int(scope.passes_where.sum())
    if eligible > len(rows):
        notes.append(f"{counted(eligible - len(rows), 'row')} with no group left out.")
    if not scope.declared_panel_keys and any(map(uses_clock, filter(None, [*variables, scope.plan.where]))):
        notes.append(f"The panel was inferred from the data: {listed(map(label, scope.panel_keys))}.")
    return notes


# Looking at the columns and rows


@dataclass(frozen=True)
class Selection:
    """Some of a table's columns, or expressions of them, and a condition on its rows."""

    scope: Scope
    nodes: list[Node]
    is_everything: bool  # whether no columns were named
    condition: Node | None

    @classmethod
    def of(
        cls, table: Table, columns: Sequence[str] | None, where: str | None, define: Definitions, functions: Functions
    ) -> "Selection":
        """The columns are read in one pass."""
        written = read_expressions("columns", columns, table, define)
        nodes = [node for each in written for node in expanded(each, table.names)] or list(map(Name, table.names))
        table.load(name for node in nodes for name in node.names())
        condition = None if where is None else parse_expanded(where, define)
        return cls(Scope(table, Plan(functions=functions)), nodes, not written, condition)

    def rows(self) -> Rows:
        return rows_meeting(self.scope.table, self.condition, self.scope.plan.functions)

    def values(self, node: Node) -> pd.Series:
        return defined(self.scope.table, Definition("value", node), self.scope.plan.functions).column("value").values


def count_missing(table: Table, name: str) -> int:
    is_missing = ~np.isfinite(table.numbers(name)) if table.is_numeric(name) else table.labels(name).codes.values < 0
    return int(is_missing.sum())


def describe(selection: Selection, labels: Mapping[str, str]) -> pd.DataFrame:
    scope = selection.scope
    table, names = scope.table, [scope.existing(Name(label(node))) for node in selection.nodes]
    rows = [[*_kind_and_range(table, name), count_missing(table, name), labels.get(name, "")] for name in names]
    frame = pd.DataFrame(rows, names, ["kind", "from", "to", "missing", "label"])
    notes = [*notes_on(scope, map(Name, names)), *filter(None, (table.column(name).fault for name in names))]
    size = f"{counted(len(table), 'row')}, {counted(len(table.names), 'column')}."
    frame = frame if frame["label"].any() else frame.drop(columns="label")
    frame.attrs["caption"] = "\n".join([size, *notes])
    return frame


def _kind_and_range(table: Table, name: str) -> tuple[str, object, object]:
    if table.is_numeric(name):
        values = table.numbers(name)[np.isfinite(table.numbers(name))]
        return ("number", values.min(), values.max()) if len(values) else ("number", "", "")
    labels = table.labels(name)
    first, last = map(level_text, labels.levels[[0, -1]]) if len(labels.levels) else ("", "")
    return f"{'date' if labels.holds_dates else 'text'}, {counted(len(labels.levels), 'value')}", first, last


def head(selection: Selection, rows: int = 10) -> pd.DataFrame:
    eligible = selection.rows()
    shown = eligible[:rows]
    frame = pd.DataFrame({label(node): selection.values(node).iloc[shown].array for node in selection.nodes}, shown + 1)
    frame.attrs["caption"] = f"{len(frame):,} of {counted(len(eligible), 'row')}."
    return frame


def tabulate(selection: Selection) -> pd.DataFrame:
    if selection.is_everything or len(selection.nodes) > 2:
        raise SpecError("`tabulate` takes one or two columns.", hint="Write `tabulate industry year`.")
    rows = selection.rows()
    groups = [_tabulated_groups(selection.scope.labels(node), rows, label(node)) for node in selection.nodes]
    if (cells := np.prod([len(names) for names, _ in groups])) > _MOST_CELLS:
        raise DataError(f"That table would have {cells:,} cells.", hint="Group the values first, or use `summarize`.")
    (names, codes), *across = groups
    if not across:
        counts = np.bincount(codes)
        frame = pd.DataFrame({"count": counts, "percent": (100 * counts / len(rows)).round(2)}, names)
        total = pd.DataFrame({"count": len(rows), "percent": 100.0}, ["Total"])
    else:
        columns, others = across[0]
        counts = np.bincount(codes * len(columns) + others, minlength=cells).reshape(len(names), -1)
        frame = pd.DataFrame(np.c_[counts, counts.sum(axis=1)], names, pd.Index([*columns, "Total"], name=columns.name))
        total = frame.sum().to_frame("Total").T
    return pd.concat([frame, total]).rename_axis(names.name)


def _tabulated_groups(labels: Labels, rows: Rows, name: str) -> tuple[pd.Index, Rows]:
    """The groups among these rows, missing values last, and each row's place among them."""
    codes = labels.codes.values[rows]
    present, places = np.unique(np.where(codes < 0, len(labels.levels), codes), return_inverse=True)
    names = [
        level_text(labels.levels[code]) if code < len(labels.levels) else "(missing)"
        for code in present[: _MOST_CELLS + 1]
    ]
    if len(present) > _MOST_CELLS:
        raise DataError(f"`{name}` has {len(present):,} values.", hint="Group them first, or use `summarize`.")
    return pd.Index(names, name=name), places
