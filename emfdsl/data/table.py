"""The caller's data behind one interface. Each column is read and converted at most once."""

import copy
import functools
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from emfdsl.data.dask_frames import DaskSource
from emfdsl.data.frames import ArrowSource, PandasSource, PolarsFrame, PolarsSource, collected_if_small
from emfdsl.data.labels import EXACT_DIGITS, Labels, encode
from emfdsl.data.missing_codes import without_codes
from emfdsl.data.snapshots import Frame, Snapshot
from emfdsl.data.source import Column, Source
from emfdsl.errors import DataError
from emfdsl.numerics.jit import Floats


class Table:
    _is_original = False
    _fitted: "Table | None" = None

    def __init__(
        self, source: Source, panel: Sequence[str] = (), like: "Table | None" = None, is_original: bool = False
    ) -> None:
        """`like` is a table with the same rows, whose index this one shares.

        Missing codes are looked for only in an original: the caller's frame or file, and not one made from it.
        """
        self.source, self.declared_panel, self._is_original = source, tuple(panel), is_original
        self.declared_step = ""
        self._indexed: PandasSource | DaskSource | None = (
            source if isinstance(source, PandasSource | DaskSource) else like._indexed if like else None
        )
        # The index levels, which can be used as columns.
        self.index_names: list[str] = getattr(source, "index_names", like.index_names if like else [])
        # Specs are normalised too, so an accent matches however the keyboard or the file composed it.
        self._spellings = {unicodedata.normalize("NFC", name): name for name in source.names}
        self.names = list(self._spellings)
        self._columns: dict[str, Column] = {}
        self._numbers: dict[str, Floats] = {}
        self._labels: dict[str, Labels] = {}
        self._long: dict[str, bool] = {}
        self.inferred_panel: tuple[str, ...] | None = None  # kept once it is found, as that reads every column

    def __contains__(self, name: str) -> bool:
        return name in self._spellings

    def __bool__(self) -> bool:
        return True  # its length may need a file to be read

    def __len__(self) -> int:
        if self._indexed is not None:
            return len(self._indexed.index)
        return len(self.column(next(iter(self._columns or self.names))).values) if self.names else 0

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(len(self)) if self._indexed is None else self._indexed.index

    def with_panel(self, panel: Sequence[str], step: str = "") -> "Table":
        """The same columns, read or not, under another declared panel."""
        table = copy.copy(self)
        table.declared_panel, table.declared_step = tuple(panel), step
        return table

    def read_like(self, fitted: "Table") -> "Table":
        """As new rows of the fitted table, whose columns have decided what is a missing code."""
        if not self._is_original:
            return self
        table = Table(self.source, self.declared_panel, like=self, is_original=True)
        table._fitted = fitted
        return table

    def load(self, names: Iterable[str]) -> None:
        """Read these columns in one pass. Unknown names are left for their users to report."""
        if wanted := [name for name in dict.fromkeys(names) if name in self and name not in self._columns]:
            read = self.source.read([self._spellings[name] for name in wanted])
            for name in wanted:
                column = read[self._spellings[name]]
                self._columns[name] = self._without_codes(column, name) if self._is_original else column

    def _without_codes(self, column: Column, name: str) -> Column:
        labels = functools.cache(functools.partial(encode, column.values))
        decided = self._fitted.column(name).uses_codes if self._fitted and name in self._fitted else None
        found = without_codes(column, name, decided, labels)
        if found.values is column.values and labels.cache_info().currsize:  # text is grouped only once
            self._labels[name] = labels()
        return found

    def is_read(self, name: str) -> bool:
        return name in self._columns

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self.load([name])
        return self._columns[name]

    def is_numeric(self, name: str) -> bool:
        return self.column(name).values.dtype.kind in "biuf" and not self._are_long_identifiers(name)

    def _are_long_identifiers(self, name: str) -> bool:
        """Whole numbers that arithmetic could not tell apart."""
        if name not in self._long:
            values = self.column(name).values
            is_wide = values.dtype.kind in "iu" and values.dtype.itemsize == 8 and values.count()
            is_long = bool(is_wide) and max(int(values.max()), -int(values.min())) >= EXACT_DIGITS
            self._long[name] = is_long and not self.labels(name).levels.astype(float).is_unique
        return self._long[name]

    def numbers(self, name: str) -> Floats:
        if name not in self._numbers:
            series = self.column(name).values
            plain = isinstance(series.dtype, np.dtype)
            values = series.to_numpy() if plain else series.to_numpy(float, na_value=np.nan)
            self._numbers[name] = np.require(values, float, ["C", "A"])
        return self._numbers[name]

    def labels(self, name: str) -> Labels:
        if name not in self._labels:
            self._labels[name] = encode(self.column(name).values)
        return self._labels[name]


def as_table(data: object) -> Table:
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        declared = data.attrs.get("panel", ())
        still_there = isinstance(declared, tuple | list) and all(name in data.columns for name in declared)
        return _of_frame(PandasSource(data), declared if still_there else ())
    if isinstance(data, str | os.PathLike):
        from emfdsl.data.files import open_file

        return Table(open_file(Path(data)), is_original=True)
    if isinstance(data, pd.Series | Mapping):
        try:
            return as_table(pd.DataFrame(data))
        except ValueError as error:
            raise DataError(f"These columns do not form a table: {error}") from error
    if type(data).__module__.startswith("dask") and hasattr(data, "columns"):
        return Table(DaskSource(data), is_original=True)
    if type(data).__module__.startswith("polars.") and hasattr(data, "lazy"):
        frame = collected_if_small(data) if hasattr(data, "collect") else data
        return Table(PolarsSource(data), is_original=True) if frame is None else _of_frame(PolarsFrame(frame))
    if hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        return _of_frame(ArrowSource(pa.table(data)))
    hint = "Give a pandas, Polars, Arrow or Dask table, or the path of a file."
    raise DataError("No data was given." if data is None else f"A {type(data).__name__} is not a table.", hint=hint)


def _of_frame(frame: Frame, panel: Sequence[str] = ()) -> Table:
    if borrowed := frame.borrowed():
        return Table(Snapshot(frame, borrowed), panel, like=Table(frame), is_original=True)
    return Table(frame, panel, is_original=True)
