"""A Dask DataFrame as a source. Reading a column here collects it; `partitioned` fits models without that."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from emfdsl.data.columns import Column
from emfdsl.data.frames import PandasSource, matching_rows
from emfdsl.data.missing_codes import Findings
from emfdsl.data.resources import refuse_too_large, require_dask
from emfdsl.errors import DataError


class DaskSource:
    is_partitioned = True
    _earlier: pd.DataFrame | None = None

    def __init__(self, frame: Any) -> None:
        require_dask("A Dask DataFrame")
        self._frame, empty = frame.copy(), PandasSource(frame._meta)  # assigning a column changes a frame in place
        self.names, self.index_names, self.empty_index = empty.names, empty.index_names, empty.index
        self._index: pd.Index | None = None
        self.findings: dict[str, Findings] = {}  # on the columns that have been read in partitions

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {
            "_frame": None,
            "_earlier": None,
        }  # a graph may hold a cluster's futures, or the whole table

    def __copy__(self) -> "DaskSource":
        return DaskSource(self._frame)  # which a pickle leaves out

    @property
    def index(self) -> pd.Index:
        if self._index is None:
            self._index = self.selected([]).index.compute()
        return self._index

    def selected(self, names: Sequence[str]) -> Any:
        if self._frame is None:
            raise DataError("A stored result does not hold its Dask DataFrame.", hint="Fit the model again.")
        return self._frame[[name for name in self._frame.columns if str(name) in names]]

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        """Each run has all the columns read so far, by which its rows are put in the first run's order."""
        earlier = pd.DataFrame() if self._earlier is None else self._earlier
        wanted = list(dict.fromkeys([*earlier.columns, *names]))
        frame = self.selected(wanted)
        sizes = frame.map_partitions(_size, meta={"rows": int, "bytes": int}).sum().compute()
        refuse_too_large(names, int(sizes["rows"]), sizes["bytes"])
        collected = PandasSource(frame.compute())
        again = pd.DataFrame({name: collected.series(name).array for name in wanted}, collected.index, copy=True)
        self._earlier = again.iloc[matching_rows(earlier, again, "Dask DataFrame", ".persist()")]
        self._index = self._earlier.index
        return PandasSource(self._earlier).read(names)


def _size(part: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"rows": [len(part)], "bytes": [part.memory_usage(deep=True).sum()]})
