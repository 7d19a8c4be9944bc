"""The part of a table that a result's pickle holds: the columns that were used, and nothing of where they came from."""

import contextlib
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.columns import Column
from emfdsl.data.counts import as_records, from_records
from emfdsl.data.frames import ArrowSource, PandasSource, PolarsFrame, Snapshot
from emfdsl.data.panel import looks_like_time, names_a_time, panel_of_index
from emfdsl.data.table import Table, as_table
from emfdsl.errors import DataError, listed

PICKLE_VERSION = 1
# It stands for columns that were left out and may have held the time. Without it, a search for the panel would find
# no time, and take the rows in their order.
_OTHERS = "…"
# While a pickle is written, its models get the same objects, so that it holds each column once.
_SHARED: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def reduced(kind: str, content: Mapping[str, Any]) -> tuple[Any, ...]:
    """For `__reduce__`. The pickle names one function of the package and no class, so the classes are free to move."""
    package = import_module("emfdsl")  # late, as it imports this module
    return package._unpickle, (kind, PICKLE_VERSION, package.__version__, content)


class Excerpt(Table):
    """`content` is of plain and pandas values. Its `blank` columns are those that a spec names only to remove them."""

    def __init__(self, content: Mapping[str, Any]) -> None:
        self.content = content
        self.designs: dict[Hashable, Any] = {}  # of each spec's groups, which are compiled together
        index = content["index"]
        if index is None:  # not plain numbers, which pandas would align with other rows of the caller's table
            index = "row " + pd.RangeIndex(content["rows"]).astype(str)
        super().__init__(_Kept(content), content["panel"], like=as_table(pd.DataFrame(index=index)))
        self.declared_step, self.counts = content.get("step", ""), from_records(content.get("counts", ()))
        self.lineage = content.get("lineage", {})

    @classmethod
    def of(cls, table: Table, used: Collection[str], named: Collection[str], has_panel: bool) -> "Excerpt":
        kept = {*used, *table.declared_panel, *(table.inferred_panel or ()), *_levels_in_time(table)}
        names = tuple(name for name in table.names if name in kept)
        blank = tuple(name for name in table.names if name in named and name not in kept)
        others = [name for name in table.names if name not in kept and name not in named]
        lacks_time = not (has_panel or table.inferred_panel) and _may_hold_time(table, others)
        return _shared((table, names, blank, lacks_time), lambda: cls(_content(table, names, blank, lacks_time)))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("table", self.content)

    def hint_for(self, cause: str) -> str:
        """What to add to an error that a column which was left out may have caused."""
        if "no column" not in cause and not any(f"`{name}`" in cause for name in self.content["blank"]):
            return ""
        kept = listed(self.content["columns"], most=30)
        return f"A pickle holds only the columns that its model used ({kept}). For others, fit the model again."


class _Kept:
    def __init__(self, content: Mapping[str, Any]) -> None:
        self._content, self.index_names = content, list(content["index_names"])
        self.names = [*content["columns"], *content["blank"]]
        if content["lacks_time"]:
            self.names.append(_OTHERS)

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        if _OTHERS in names:
            raise DataError(
                "This needs each row's time, and the pickle holds only the columns that its model used.",
                hint="Fit the model again. With `panel(entity, time)` or `time(date)`, its pickle holds those too.",
            )
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> Column:
        if name in self._content["blank"]:
            return Column(pd.Series(np.full(self._content["rows"], np.nan)))
        return Column(**self._content["columns"][name])


def _shared(key: Hashable, make: Callable[[], Any]) -> Any:
    if (found := _SHARED.get(key)) is None:
        found = _SHARED[key] = make()
    return found


def _levels_in_time(table: Table) -> list[str]:
    """The index's times, with their entities if it is a panel's."""
    times = [name for name in table.index_names if name in table and looks_like_time(table, name)]
    return table.index_names if times and len(table.index_names) == 2 else times


def _may_hold_time(table: Table, names: Sequence[str]) -> bool:
    """No file is read and no query is run to find out."""
    in_memory = isinstance(table.source, PandasSource | ArrowSource | PolarsFrame | Snapshot)
    if any(names_a_time(name) or not (in_memory or table.is_read(name)) for name in names):
        return True
    if set(panel_of_index(table)).intersection(names):
        return True
    unkept = Table(table.source)  # so that the result does not go on holding what is read here
    for name in names:
        with contextlib.suppress(DataError):
            if looks_like_time(table if table.is_read(name) else unkept, name):
                return True
    return False


def _content(table: Table, names: Sequence[str], blank: Sequence[str], lacks_time: bool) -> dict[str, Any]:
    table.load(names)
    levels = [name for name in table.index_names if name in names]
    if len(levels) == 2 and len(table.index_names) > 2:
        levels.append("")  # two levels alone would declare a panel
    return {
        "columns": {name: _column(table, name) for name in names},
        "blank": blank,
        "lacks_time": lacks_time,
        "rows": len(table),
        "index": _index(table.index, levels),
        "index_names": levels,
        "panel": table.declared_panel,
        "step": table.declared_step,
        "counts": as_records(table.counts),
        "lineage": {name: list(map(tuple, table.lineage[name])) for name in names if name in table.lineage},
    }


def _column(table: Table, name: str) -> dict[str, Any]:
    column = table.column(name)
    return vars(column) | {"values": _shared((table, name), lambda: _bare(column.values))}


def _bare(series: pd.Series) -> pd.Series:
    """Without the table's index and `attrs`, and the categories of rows that it no longer has."""
    if isinstance(series.dtype, pd.CategoricalDtype) and not series.cat.ordered:
        series = series.cat.remove_unused_categories()
    return pd.Series(series.array, dtype=series.dtype, copy=False)


def _index(index: pd.Index, used: Collection[str]) -> pd.Index | None:
    """A level with a name is a column like any other. None if no level is left."""
    places = [place for place, name in enumerate(index.names) if name is None or str(name) in used]
    if index.nlevels == 1 and places and not isinstance(index, pd.CategoricalIndex | pd.MultiIndex):
        return index
    levels = [pd.Index(_bare(pd.Series(index.get_level_values(place))), name=index.names[place]) for place in places]
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels)
    return levels[0] if levels else None
