"""The steps that choose rows: `keep if`, `drop if` and `distinct`."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from emfdsl.data.columns import encode, level_text
from emfdsl.data.counts import RowCount
from emfdsl.data.gathered import Gathered, origins_of
from emfdsl.data.join import lexical
from emfdsl.data.keys import ranks_of
from emfdsl.data.table import Table
from emfdsl.errors import DataError, counted
from emfdsl.expressions.comparisons import equalities, unmatched_texts
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.nodes import Node, joined, label
from emfdsl.language.steps import Distinct, Filter
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.intervals import best_in_groups
from emfdsl.numerics.jit import Ints, Rows
from emfdsl.steps.names import without_patterns

_SHOWN_ROWS, _SHOWN_COLUMNS = 5, 8


def rows_meeting(table: Table, condition: Node | None, functions: Functions) -> Rows:
    passes = Scope(table, Plan(condition, functions=functions)).passes_where
    rows = np.arange(len(table)) if passes is None else np.flatnonzero(passes)
    if not len(rows):
        raise DataError(f"No row meets `{condition}`." if condition else "The table has no rows.")
    return rows


def filter_rows(step: Filter, table: Table, functions: Functions) -> Table:
    table.load(step.condition.names())
    scope = Scope(table, Plan(functions=functions))
    rows, undecided = rows_left_by(step, scope)
    notes = unmatched_texts(scope, equalities([step.condition])).values()
    return _at_rows(table, rows, filter_count(step, len(table), len(rows), undecided, notes))


def rows_left_by(step: Filter, scope: Scope) -> tuple[Rows, int]:
    """Also on how many rows the condition is missing."""
    truth = np.broadcast_to(scope.truth(step.condition), len(scope.table))
    return np.flatnonzero(truth == 1 if step.command == "keep" else truth != 1), int(np.count_nonzero(np.isnan(truth)))


def filter_count(step: Filter, before: int, after: int, undecided: int, notes: Iterable[str]) -> RowCount:
    remarks = [note[0].lower() + note[1:].removesuffix(".") for note in notes]
    if undecided:
        fate = "dropped" if step.command == "keep" else "kept"
        remarks.insert(0, f"the condition was missing on {counted(undecided, 'row')} ({fate})")
    return RowCount(str(step), before, after, tuple(remarks))


def distinct(step: Distinct, table: Table, functions: Functions) -> Table:
    """As in Stata and dplyr, a missing key is a key like any other."""
    if not step.keys:
        table.load(table.names)
        columns = pd.DataFrame({name: table.column(name).values.array for name in table.names}, copy=False)
        rows = np.flatnonzero(~columns.duplicated().to_numpy())
        return _at_rows(table, rows, RowCount(str(step), len(table), len(rows)))
    scope, keys = Scope(table, Plan(functions=functions)), without_patterns(step.keys, table)
    table.load(name for node in (*keys, *step.prefer) for name in node.names())
    codes = [scope.labels(key).codes for key in keys]
    groups = functools.reduce(Codes.crossed, (compacted(each.values + 1, each.count + 1)[0] for each in codes))
    is_kept = (groups.sizes == 1)[groups.values]
    rivals = np.flatnonzero(~is_kept)  # as a rule few, and only they need be ranked
    groups = groups.take(rivals)
    ranks = lexical([_ranks(scope, node, rivals) for node in step.prefer], len(rivals))
    best = best_in_groups(groups.values, groups.count, ranks)
    if (is_tied := best < -1).any():
        own = np.flatnonzero(groups.values == is_tied.argmax())
        tied = rivals[own[ranks[own] == ranks[own].max()]]
        cause = f"{counted(int(is_tied.sum()), 'key has', 'keys have')} several rows"
        cause += f" that tie on `{joined(step.prefer)}`" if step.prefer else ""
        raise DataError(
            f"{cause}, such as these:\n{shown_rows(table, tied, [*keys, *step.prefer])}",
            hint="Add a key, or a column to `prefer(...)`, whose greatest value wins. `distinct` alone drops copies.",
        )
    lacking = int(np.any([each.values < 0 for each in codes], axis=0).sum())
    remarks = (f"{counted(lacking, 'row')} had a missing key",) if lacking else ()
    is_kept[rivals[best]] = True
    rows = np.flatnonzero(is_kept)
    return _at_rows(table, rows, RowCount(str(step), len(table), len(rows), remarks))


def _ranks(scope: Scope, node: Node, rows: Rows) -> Ints:
    """Text may be dates, whose spelling only the whole column shows."""
    if isinstance(value := scope.value(node), np.ndarray) and value.ndim:
        return encode(value[rows]).codes.values
    return ranks_of(scope.labels(node), label(node))[rows]


def shown_rows(table: Table, rows: Rows, first: Sequence[Node]) -> str:
    """For an error. The columns of these expressions come first."""
    named = [name for node in first for name in node.names() if name in table]
    names = list(dict.fromkeys([*named, *table.names]))[: max(_SHOWN_COLUMNS, len(named))]
    table.load(names)
    cells = {name: table.column(name).values.iloc[rows[:_SHOWN_ROWS]] for name in names}
    texts = {name: ["" if pd.isna(each) else level_text(each) for each in values] for name, values in cells.items()}
    return "\n".join(f"    {line}" for line in pd.DataFrame(texts).to_string(index=False).splitlines())


def _at_rows(table: Table, rows: Rows, count: RowCount) -> Table:
    return Table(Gathered(origins_of(table, rows if len(rows) < len(table) else None))).following(table, count)
