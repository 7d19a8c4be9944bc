"""Looking at a table, as Stata's `describe`, `correlate`, `list` and `tabulate` do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.api.describing import expanded, read_expressions
from emfdsl.compiler.derived import Definition, defined, read_expression
from emfdsl.data.labels import Labels, level_text
from emfdsl.data.table import Table
from emfdsl.errors import DataError, SpecError, counted
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.fragments import Definitions
from emfdsl.language.nodes import Name, Node, label
from emfdsl.numerics.jit import Rows

_MOST_CELLS = 10_000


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
        condition = None if where is None else read_expression(where, define)
        return cls(Scope(table, Plan(functions=functions)), nodes, not written, condition)

    def rows(self) -> Rows:
        return rows_meeting(self.scope.table, self.condition, self.scope.plan.functions)

    def values(self, node: Node) -> pd.Series:
        return defined(self.scope.table, Definition("value", node), self.scope.plan.functions).column("value").values


def rows_meeting(table: Table, condition: Node | None, functions: Functions) -> Rows:
    passes = Scope(table, Plan(condition, functions=functions)).passes_where
    rows = np.arange(len(table)) if passes is None else np.flatnonzero(passes)
    if not len(rows):
        raise DataError(f"No row meets `{condition}`." if condition else "The table has no rows.")
    return rows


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


def correlate(selection: Selection) -> pd.DataFrame:
    scope, rows = selection.scope, selection.rows()
    nodes = [node for node in selection.nodes if not selection.is_everything or scope.table.is_numeric(label(node))]
    values = pd.DataFrame({label(node): scope.numbers(node)[rows] for node in nodes})
    if len(values.columns) < 2:
        raise SpecError("`correlate` takes two or more numeric columns.", hint="Write `correlate ret log(size)`.")
    complete = values[np.isfinite(values).all(axis=1)]
    if len(complete) < 2:
        raise DataError("Fewer than two rows have every value.", hint="Name fewer columns; `describe` counts the gaps.")
    frame = complete.corr()
    frame.attrs["caption"] = f"On {len(complete):,} of {counted(len(rows), 'row')}."
    return frame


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
    groups = [_groups(selection.scope.labels(node), rows, label(node)) for node in selection.nodes]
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


def _groups(labels: Labels, rows: Rows, name: str) -> tuple[pd.Index, Rows]:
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
