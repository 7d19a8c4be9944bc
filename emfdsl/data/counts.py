"""The count of rows through each data step, and what a prepared DataFrame remembers of them and of its columns."""

import json
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

from emfdsl.data.columns import Column
from emfdsl.errors import counted

_COUNTS, _COLUMNS = "row_counts", "emfdsl_columns"  # keys of a DataFrame's `attrs`


@dataclass(frozen=True)
class RowCount:
    """The rows that went into a step, and those that came out."""

    step: str  # as it prints
    before: int
    after: int
    remarks: tuple[str, ...] = ()  # clauses that each count something: "7 rows had no match"
    table: str = ""  # the joined or appended table whose step it is; empty for the table's own

    @property
    def outcome(self) -> str:
        if self.after > self.before or self.step.startswith(("collapse", "reshape")):
            change = f"made {counted(self.after, 'row')} from {self.before:,}"
        elif self.after < self.before:
            change = f"dropped {self.before - self.after:,} of {counted(self.before, 'row')}, leaving {self.after:,}"
        else:
            change = f"kept all {counted(self.after, 'row')}"
        return "; ".join([change, *self.remarks])

    def __str__(self) -> str:
        where = f"In `{self.table}`, " if self.table else ""
        return f"{where}`{self.step}` {self.outcome}."


def as_records(counts: Iterable[RowCount]) -> list[dict[str, Any]]:
    return [vars(count) | {"remarks": list(count.remarks)} for count in counts]


def from_records(records: Iterable[dict[str, Any]]) -> tuple[RowCount, ...]:
    return tuple(replace(RowCount(**each), remarks=tuple(each["remarks"])) for each in records)


def as_attrs(counts: Sequence[RowCount], columns: Mapping[str, Column]) -> dict[str, Any]:
    """Plain values, which `to_parquet` can store. The columns' are one text, as pandas copies `attrs` at every turn."""
    decided = {
        name: decision_on(column)
        for name, column in columns.items()
        # Doubtful numbers are judged again, as the user may have corrected them.
        if not column.fault or column.values.dtype.kind == "O"
    }
    return {_COUNTS: as_records(counts), _COLUMNS: json.dumps(decided, default=float)}


def counts_in(attrs: Mapping[Any, Any], table: Sized) -> tuple[RowCount, ...]:
    """pandas hands `attrs` on to a frame of other rows, so any difference is counted as one more step."""
    counts = from_records(attrs.get(_COUNTS, ()))
    if counts and counts[-1].after != (rows := len(table)):
        return (*counts, RowCount("(outside emfdsl)", counts[-1].after, rows))
    return counts


def decisions_in(attrs: Mapping[Any, Any]) -> dict[str, list[Any]]:
    return json.loads(attrs.get(_COLUMNS, "{}"))


def decision_on(column: Column) -> list[Any]:
    return [column.notes, list(column.value_labels.items()), column.fault, column.uses_codes]


def as_decided(column: Column, decision: list[Any]) -> Column:
    """A prepared frame's column, with what was learnt when its source was read."""
    notes, labels, fault, uses_codes = decision
    notes = tuple(dict.fromkeys([*notes, *column.notes]))
    fault = fault if column.values.dtype.kind == "O" else ""  # the user has since converted the text
    return replace(column, notes=notes, value_labels=dict(labels), fault=column.fault or fault, uses_codes=uses_codes)
