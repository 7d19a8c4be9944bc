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
