"""A Dask DataFrame as a source. Reading a column here collects it; `partitioned` fits models without that."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from emfdsl.data.frames import PandasSource
from emfdsl.data.memory import refuse_too_large
from emfdsl.data.scheduler import require_dask
from emfdsl.data.source import Column
from emfdsl.errors import DataError


class DaskSource:
    is_partitioned = True

    def __init__(self, frame: Any) -> None:
        require_dask("A Dask DataFrame")
        self._frame, empty = frame, PandasSource(frame._meta)
        self.names, self.index_names, self.empty_index = empty.names, empty.index_names, empty.index
        self._index: pd.Index | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_frame": None}  # a graph may hold a cluster's futures, or the whole table

    @property
    def index(self) -> pd.Index:
        if self._index is None:
            self._index = self.selected([]).index.compute()
        return self._index

    def selected(self, names: Sequence[str]) -> Any:
        if self._frame is None:
            raise DataError("A stored result does not hold its Dask DataFrame.", mend="Fit the model again.")
        return self._frame[[name for name in self._frame.columns if str(name) in names]]

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        frame = self.selected(names)
        sizes = frame.map_partitions(_size, meta={"rows": int, "bytes": int}).sum().compute()
        refuse_too_large(names, int(sizes["rows"]), sizes["bytes"])
        collected = frame.compute()
        if self._index is not None and not self._index.equals(collected.index):
            cause = "The Dask DataFrame gives its rows in another order each time it is computed."
            raise DataError(cause, mend="Call `.persist()` on it first.")
        self._index = collected.index
        return PandasSource(collected).read(names)


def _size(part: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"rows": [len(part)], "bytes": [part.memory_usage(deep=True).sum()]})
