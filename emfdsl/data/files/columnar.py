"""Parquet files and folders, and Feather (Arrow IPC) files."""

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
from emfdsl.data.files.typed import to_series
from emfdsl.data.memory import refuse_too_large
from emfdsl.data.scheduler import require_dask
from emfdsl.data.source import Column
from emfdsl.errors import DataError


class _ArrowDataset(FileSource):
    format: ClassVar[str]

    def _read_header(self) -> Sequence[str]:
        parts = self._dataset(schema=None)
        # A column that is empty or whole in one part may be wider in another.
        schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
        self._schema = pa.unify_schemas(schemas, promote_options="permissive")
        # pandas stores an index of consecutive integers, such as years, as a range in the metadata.
        indexes = (self._schema.pandas_metadata or {}).get("index_columns", []) if len(parts.files) == 1 else []
        self._ranges = [index for index in indexes if isinstance(index, dict) and index["name"]]
        return [*map(_name_of, self._schema), *(str(index["name"]) for index in self._ranges)]

    def _read_columns(self, positions: list[int]) -> list[Column]:
        stored = self._schema.names
        table = self._dataset(self._schema).to_table([stored[at] for at in positions if at < len(stored)])
        return [
            Column(to_series(table[stored[at]], self.names[at]) if at < len(stored) else self._range(at - len(stored)))
            for at in positions
        ]

    def _range(self, which: int) -> pd.Series:
        index = self._ranges[which]
        return pd.Series(np.arange(index["start"], index["stop"], index["step"], dtype=np.int64))

    def _dataset(self, schema: pa.Schema | None) -> dataset.FileSystemDataset:
        return dataset.dataset(
            [str(file) for file in self._files()],
            schema,
            format=self.format,
            partitioning="hive" if self.path.is_dir() else None,
            partition_base_dir=str(self.path),
        )


class FeatherFile(_ArrowDataset):
    kind, format = "a Feather file", "ipc"


class ParquetFile(_ArrowDataset):
    kind, format = "Parquet", "parquet"

    index_name = None

    def __init__(self, path: Path) -> None:
        self.is_partitioned = path.is_dir()
        if self.is_partitioned:
            require_dask("A folder of Parquet files")
        super().__init__(path)

    def whole(self) -> dataset.FileSystemDataset:
        with self.explaining_failures():
            self._require_unchanged()
            return self._dataset(self._schema)

    def stored_names(self, names: Sequence[str]) -> dict[str, str]:
        """Each of these by its name in the files."""
        return {self._schema.names[self._positions[name]]: name for name in names}

    def _read_columns(self, positions: list[int]) -> list[Column]:
        if self.is_partitioned:
            refuse_too_large([self.names[at] for at in positions], self.whole().count_rows(), 0)
        return super()._read_columns(positions)

    def _files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        parts = [
            file
            for file in self.path.rglob("*")
            if file.suffix.lower() in (".parquet", ".pq")
            and not any(name.startswith((".", "_")) for name in file.relative_to(self.path).parts)
            and file.is_file()
        ]
        if not parts:
            raise DataError(f"{self.path} is a folder with no Parquet files.", mend="Give the path of one data file.")
        # part.2 comes before part.10
        return sorted(parts, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _name_of(field: pa.Field) -> str:
    if not re.fullmatch(r"__index_level_\d+__", field.name):
        return field.name
    return "date" if pa.types.is_temporal(field.type) or "period" in str(field.type) else "index"
