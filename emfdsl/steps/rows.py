"""The steps that choose rows."""

import numpy as np

from emfdsl.data.counts import RowCount
from emfdsl.data.gathered import Gathered, origins_of
from emfdsl.data.table import Table
from emfdsl.errors import DataError, counted
from emfdsl.expressions.comparisons import equalities, unmatched_texts
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.nodes import Node
from emfdsl.language.steps import Filter, Step
from emfdsl.numerics.jit import Rows


def rows_meeting(table: Table, condition: Node | None, functions: Functions) -> Rows:
    passes = Scope(table, Plan(condition, functions=functions)).passes_where
    rows = np.arange(len(table)) if passes is None else np.flatnonzero(passes)
    if not len(rows):
        raise DataError(f"No row meets `{condition}`." if condition else "The table has no rows.")
    return rows


def filter_rows(step: Filter, table: Table, functions: Functions) -> Table:
    table.load(step.condition.names())
    scope = Scope(table, Plan(functions=functions))
    truth = np.broadcast_to(scope.truth(step.condition), len(table))
    remarks = []
    if undecided := np.count_nonzero(np.isnan(truth)):
        fate = "dropped" if step.command == "keep" else "kept"
        remarks.append(f"the condition was missing on {counted(int(undecided), 'row')} ({fate})")
    for note in unmatched_texts(scope, equalities([step.condition])).values():
        remarks.append(note[0].lower() + note[1:].removesuffix("."))
    return _at_rows(step, table, np.flatnonzero(truth == 1 if step.command == "keep" else truth != 1), remarks)


def _at_rows(step: Step, table: Table, rows: Rows, remarks: list[str]) -> Table:
    count = RowCount(str(step), len(table), len(rows), tuple(remarks))
    return Table(Gathered(origins_of(table, rows if len(rows) < len(table) else None))).following(table, count)
