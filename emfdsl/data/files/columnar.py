"""Parquet files and folders, and Feather (Arrow IPC) files."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # until this is imported, stored periods read as integers
import pyarrow as pa
from pyarrow import dataset

from emfdsl.data.files.base import FileSource
from emfdsl.data.files.folders import hive_keys, is_narrow, parquet_files, unified
from emfdsl.data.files.typed import to_series
from emfdsl.data.frames import as_column
from emfdsl.data.memory import refuse_too_large
from emfdsl.data.missing_codes import Findings
from emfdsl.data.scheduler import require_dask
from emfdsl.data.source import Column
from emfdsl.errors import DataError, listed
from emfdsl.numerics.decimals import as_typed


class _ArrowDataset(FileSource):
    format: ClassVar[dataset.FileFormat]

    def _read_header(self) -> Sequence[str]:
        files = self._files()
        parts = dataset.dataset(list(map(str, files)), format=self.format).get_fragments()
        schemas = [part.physical_schema for part in parts]
        stored, self._clashes = unified(schemas)
        self._hive = hive_keys([file.relative_to(self.path) for file in files], stored) if self.path.is_dir() else None
        self._schema = pa.schema([*stored, *(self._hive.schema if self._hive else ())], schemas[0].metadata)
        # pandas stores an index of consecutive integers, such as years, as a range in the metadata.
        indexes = (self._schema.pandas_metadata or {}).get("index_columns", [])
        self._ranges = [index for index in indexes if isinstance(index, dict) and index["name"] and len(files) == 1]
        self.index_names = [_name_of(field) for field in self._schema if field.name in indexes]
        self.index_names += [str(index["name"]) for index in self._ranges]
        return [*map(_name_of, self._schema), *(str(index["name"]) for index in self._ranges)]

    def _read_columns(self, positions: list[int]) -> list[Column]:
        stored = self._schema.names
        wanted = self._readable([stored[at] for at in positions if at < len(stored)])
        table = pa.concat_tables(self.table_of(part, wanted) for part in self._dataset().get_fragments())
        columns = (
            to_series(table[stored[at]], self.names[at]) if at < len(stored) else self._range(at - len(stored))
            for at in positions
        )
        return [as_column(values, self.names[at]) for values, at in zip(columns, positions, strict=True)]

    def table_of(self, part: dataset.Fragment, stored: list[str], use_threads: bool = True) -> pa.Table:
        """A file or a row group. Its numbers are widened before other files' types could hide their precision."""
        table, own = part.to_table(self._schema, stored, use_threads=use_threads), part.physical_schema
        for at, name in enumerate(stored):
            if name in own.names and is_narrow(kind := own.field(name).type):
                table = table.set_column(at, name, pa.array(as_typed(table[name].cast(kind).to_numpy())))
        return table

    def _range(self, which: int) -> pd.Series:
        index = self._ranges[which]
        return pd.Series(np.arange(index["start"], index["stop"], index["step"], dtype=np.int64))

    def _readable(self, stored: list[str]) -> list[str]:
        for name in stored:
            if kinds := self._clashes.get(name):
                cause = f"`{name}` is stored as {listed(map(str, kinds))} in different files of {self.path.name}."
                raise DataError(cause, hint="Write it with one type in all of them.")
        return stored

    def _dataset(self) -> dataset.FileSystemDataset:
        files = list(map(str, self._files()))
        return dataset.dataset(
            files, self._schema, self.format, partitioning=self._hive, partition_base_dir=str(self.path)
        )


class FeatherFile(_ArrowDataset):
    kind, format = "a Feather file", dataset.IpcFileFormat()


class ParquetFile(_ArrowDataset):
    kind = "Parquet"
    # In nanoseconds, the INT96 times of Spark and Hive would wrap around after 2262, and an open end is 9999.
    format = dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")

    empty_index = pd.Index([], np.int64)  # rows are known by their numbers

    def __init__(self, path: Path) -> None:
        self.is_partitioned = path.is_dir()
        if self.is_partitioned:
            require_dask("A folder of Parquet files")
        super().__init__(path)

    @functools.cached_property
    def findings(self) -> dict[str, Findings]:
        """On the columns that have been read in partitions."""
        return {}

    def whole(self) -> dataset.FileSystemDataset:
        with self.explaining_failures():
            self._require_unchanged()
            return self._dataset()

    def stored_names(self, names: Sequence[str]) -> dict[str, str]:
        """Each of these by its name in the files."""
        stored = self._readable([self._schema.names[self._positions[name]] for name in names])
        return dict(zip(stored, names, strict=True))

    def _read_columns(self, positions: list[int]) -> list[Column]:
        if self.is_partitioned:
            refuse_too_large([self.names[at] for at in positions], self.whole().count_rows(), 0)
        return super()._read_columns(positions)

    def _files(self) -> list[Path]:
        return parquet_files(self.path) if self.path.is_dir() else [self.path]


def _name_of(field: pa.Field) -> str:
    if not re.fullmatch(r"__index_level_\d+__|__null_dask_index__", field.name):
        return field.name
    return "date" if pa.types.is_temporal(field.type) or "period" in str(field.type) else "index"
