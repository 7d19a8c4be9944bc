"""Dask and lazy Polars frames as sources. Each run of a query may give its rows in another order.

Reading a Dask column here collects it; `partitioned` fits models without that.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.columns import Column
from emfdsl.data.counts import decisions_in
from emfdsl.data.frames import PandasSource, PolarsFrame
from emfdsl.data.missing_codes import Decision
from emfdsl.data.resources import refuse_too_large, require_dask
from emfdsl.errors import DataError
from emfdsl.numerics.jit import Array

_COLLECTED_CELLS = 1 << 24


class DaskSource:
    is_partitioned = True
    has_fixed_blocks = False  # Dask may part the rows otherwise when it is asked for other columns

    def __init__(self, frame: Any) -> None:
        require_dask("A Dask DataFrame")
        self._frame, empty = frame.copy(), PandasSource(frame._meta)  # assigning a column changes a frame in place
        self.names, self.index_names, self.empty_index = empty.names, empty.index_names, empty.index
        self.prepared = decisions_in(frame._meta.attrs)
        self.decisions: dict[str, Decision] = {}  # on the columns that have been read in partitions
        self._collected = Collected("Dask DataFrame", ".persist()")

    def __getstate__(self) -> dict[str, object]:
        # A graph may hold a cluster's futures, or the whole table.
        return vars(self) | {"_frame": None, "_collected": Collected("Dask DataFrame", ".persist()")}

    def __copy__(self) -> "DaskSource":
        return DaskSource(self._frame)  # which a pickle leaves out

    @functools.cached_property
    def row_count(self) -> int:
        return len(self._collected.rows) if self._collected.names else len(self.selected([]))

    @property
    def index(self) -> pd.Index:
        return self._collected.rows.index if self._collected.names else self.selected([]).index.compute()

    def selected(self, names: Sequence[str]) -> Any:
        if self._frame is None:
            raise DataError("A stored result does not hold its Dask DataFrame.", hint="Fit the model again.")
        return self._frame[[name for name in self._frame.columns if str(name) in names]]

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        frame = self.selected(wanted := self._collected.along_with(names))
        sizes = frame.map_partitions(_size, meta={"rows": int, "bytes": int}).sum().compute()
        refuse_too_large(names, int(sizes["rows"]), sizes["bytes"])
        run = PandasSource(frame.compute())
        self._collected.add({name: run.series(name) for name in wanted}, run.index)
        return PandasSource(self._collected.rows).read(names)


def _size(part: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"rows": [len(part)], "bytes": [part.memory_usage(deep=True).sum()]})


class Collected:
    """A query's columns so far. Each run has them all, by which its rows are put in the first run's order."""

    def __init__(self, query: str, remedy: str) -> None:
        self.rows, self._query, self._remedy = pd.DataFrame(), query, remedy

    @property
    def names(self) -> list[str]:
        return list(self.rows.columns)

    def along_with(self, names: Sequence[str]) -> list[str]:
        """What the next run must have."""
        return list(dict.fromkeys([*self.names, *names]))

    def add(self, run: Mapping[str, pd.Series], index: pd.Index | None = None) -> None:
        again = pd.DataFrame({name: values.array for name, values in run.items()}, index, copy=True)
        again = again.iloc[_matching_rows(self.rows, again, self._query, self._remedy)]
        self.rows = again.reset_index(drop=True) if index is None else again

    def columns(self, run: Mapping[str, Column], names: Sequence[str]) -> dict[str, Column]:
        """Those of these names, from a run that has no index."""
        self.add({name: column.values for name, column in run.items()})
        return {name: replace(run[name], values=self.rows[name]) for name in names}


class PolarsSource:
    """A lazy frame, of which only the columns that are used are collected."""

    def __init__(self, query: Any) -> None:
        self._query, self._collected = query, Collected("lazy Polars frame", ".collect()")
        with _explaining_failures():
            self.names: list[str] = query.collect_schema().names()

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        import polars

        wanted = self._collected.along_with(names)
        positions = [self.names.index(name) for name in wanted]  # as a name may read as a pattern
        with _explaining_failures():
            columns = PolarsFrame(self._query.select(polars.nth(positions)).collect()).read(wanted)
        return self._collected.columns(columns, names)


def collected_if_small(query: Any) -> Any:
    """All of a lazy Polars frame, from one run. None if it is large, or has a column that cannot be computed."""
    import polars

    try:
        most = _COLLECTED_CELLS // max(len(query.collect_schema()), 1)
        frame = query.head(most + 1).collect()
    except polars.exceptions.PolarsError:
        return None
    return frame if frame.height <= most else None


@contextlib.contextmanager
def _explaining_failures() -> Iterator[None]:
    import polars

    try:
        yield
    except polars.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0].rstrip(".")  # the rest is the query's plan
        hint = "Correct the query until `.collect()` runs."
        raise DataError(f"The lazy Polars frame cannot be computed: {reason}.", hint=hint) from error


def _matching_rows(earlier: pd.DataFrame, again: pd.DataFrame, query: str, remedy: str) -> Array | slice:
    """For each row of a query's earlier run, its row in a later run that also has those columns.

    After a join or a shuffle each run may have its own order. Rows that the earlier columns cannot tell apart are
    interchangeable in all that was computed from those, so any matching among them will do.
    """
    if not len(earlier.columns):
        return slice(None)
    before, now = (
        pd.util.hash_pandas_object(each[earlier.columns], index=False).to_numpy() for each in (earlier, again)
    )
    if np.array_equal(before, now):
        return slice(None)
    places, rows = np.argsort(before, kind="stable"), np.argsort(now, kind="stable")
    if not np.array_equal(before[places], now[rows]):
        raise DataError(
            f"The rows of the {query} have changed since it was first computed, and not only in their order.",
            hint=f"Call `{remedy}` on it first.",
        )
    return rows[np.argsort(places)]
