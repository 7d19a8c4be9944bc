"""A table whose columns are other tables' columns, at chosen rows.

Steps move only the row numbers. A column is gathered when it is first read, and in one move however many steps lie
between it and its origin.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.data.columns import EXACT_DIGITS, Column, Labels
from emfdsl.data.table import Table
from emfdsl.numerics.codes import at_rows, is_gathered_fast
from emfdsl.numerics.jit import Array, Ints


class Origin(NamedTuple):
    table: Table
    name: str
    rows: Ints | None = None  # -1 gives a missing value, and None is every row in order
    notes: tuple[str, ...] = ()  # beside the column's own


class Gathered:
    def __init__(self, origins: Mapping[str, Origin]) -> None:
        self.origins, self.names = dict(origins), list(origins)

    @property
    def row_count(self) -> int:
        if not (origin := next(iter(self.origins.values()), None)):
            return 0
        return len(origin.table if origin.rows is None else origin.rows)

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        origins = {name: self.origins[name] for name in names}
        for table in dict.fromkeys(origin.table for origin in origins.values()):
            table.load(origin.name for origin in origins.values() if origin.table is table)
        return {name: _gathered(origin) for name, origin in origins.items()}

    def labels(self, name: str) -> Labels | None:
        """From the origin's, unless that has more rows to group."""
        table, own_name, rows, _ = self.origins[name]
        if rows is None:
            return table.labels(own_name)
        return table.labels(own_name).take(rows) if len(table) <= len(rows) else None


class _Made:
    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns, self.names = columns, list(columns)

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: self._columns[name] for name in names}


def table_of(columns: Mapping[str, Column]) -> Table:
    """Of columns that are already made."""
    return Table(_Made(columns))


def origins_of(table: Table, rows: Array | None = None) -> dict[str, Origin]:
    """Each of the table's columns, at these of its rows."""
    earlier: Mapping[str, Origin] = getattr(table.source, "origins", {})
    origins = {
        name: earlier.get(name) or Origin(table, name) for name in (*table.index_names, *table.names) if name in table
    }
    if rows is None:  # a column that has been gathered is not gathered again
        moved = [name for name, origin in origins.items() if origin.rows is not None and table.is_read(name)]
        return origins | {name: Origin(table_of({name: table.column(name)}), name) for name in moved}
    composed = {id(None): (rows := rows.astype(np.int32, copy=False))}
    for origin in origins.values():
        if origin.rows is not None and id(origin.rows) not in composed:
            composed[id(origin.rows)] = at_rows(origin.rows, rows, -1)
    return {name: origin._replace(rows=composed[id(origin.rows)]) for name, origin in origins.items()}


def _gathered(origin: Origin) -> Column:
    column = origin.table.column(origin.name)
    if origin.rows is None and not origin.notes:
        return column
    values = column.values if origin.rows is None else taken(column.values, origin.rows)
    return replace(column, values=values, notes=tuple(dict.fromkeys((*column.notes, *origin.notes))))


def taken(values: pd.Series, rows: Array) -> pd.Series:
    """-1 gives a missing value."""
    if values.dtype.kind in "biu" and rows.min(initial=0) < 0:
        if values.dtype.kind == "b":  # a missing value would turn them into objects
            values = values.astype("boolean")
        elif (values.abs() > EXACT_DIGITS).any():  # or cost long identifiers their digits
            values = values.convert_dtypes()
        elif isinstance(values.dtype, np.dtype):
            values = values.astype(float)
    if is_gathered_fast(values.dtype):
        return pd.Series(at_rows(values.to_numpy(), rows, 0 if values.dtype.kind == "i" else None), copy=False)
    return pd.Series(values.array.take(rows, allow_fill=True), copy=False)
