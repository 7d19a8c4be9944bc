"""Parquet and Feather (Arrow IPC) files, and folders of Parquet files.

A folder may have a log of which files are current: Delta is read by its log, and the other kinds are refused.
"""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # until this is imported, stored periods read as integers
import pyarrow as pa
from pyarrow import dataset, parquet

from emfdsl.data.columns import LINEAGE, Column
from emfdsl.data.files.base import FileSource, to_series
from emfdsl.data.frames import as_column
from emfdsl.data.missing_codes import Decision
from emfdsl.data.resources import refuse_too_large, require_dask
from emfdsl.errors import DataError, listed
from emfdsl.numerics.decimals import as_typed

_MARKS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie", "Spark": "_spark_metadata"}
# Those that change nothing in how files are read, or whose use shows in the log and is refused there.
_READER_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "deletionVectors", "columnMapping"}
_ENDINGS = (".parquet", ".parq", ".pq")
_CODECS = (".gzip", ".gz", ".snappy", ".zstd", ".zst", ".brotli", ".br", ".lz4", ".bz2", ".xz", ".zip")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DUCKDB_NULL = "NULL"
_KEY_TYPES = {
    r"-?\d{1,18}": pa.int64(),
    r"-?\d{1,15}(\.\d+)?": pa.float64(),
    r"true|false|True|False": pa.bool_(),
    r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?)?": pa.timestamp("us"),
}


class _ArrowDataset(FileSource):
    format: ClassVar[dataset.FileFormat]

    def _read_header(self) -> Sequence[str]:
        files = self._files()
        parts = dataset.dataset(list(map(str, files)), format=self.format).get_fragments()
        schemas = [part.physical_schema for part in parts]
        stored, self._clashes = _unified(schemas)
        self._hive = _hive_keys([file.relative_to(self.path) for file in files], stored) if self.path.is_dir() else None
        self._schema = pa.schema([*stored, *(self._hive.schema if self._hive else ())], schemas[0].metadata)
        self.lineage = json.loads((self._schema.metadata or {}).get(LINEAGE.encode(), "{}"))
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
    has_fixed_blocks = True

    def __init__(self, path: Path) -> None:
        self.is_partitioned = path.is_dir()
        if self.is_partitioned:
            require_dask("A folder of Parquet files")
        self.decisions: dict[str, Decision] = {}  # on the columns that have been read in partitions
        super().__init__(path)

    def whole(self) -> dataset.FileSystemDataset:
        with self.explaining_failures():
            self._require_unchanged()
            return self._dataset()

    @property
    def row_count(self) -> int:
        return self.whole().count_rows()

    def stored_names(self, names: Sequence[str]) -> dict[str, str]:
        """Each of these by its name in the files."""
        stored = self._readable([self._schema.names[self._positions[name]] for name in names])
        return dict(zip(stored, names, strict=True))

    def _read_columns(self, positions: list[int]) -> list[Column]:
        if self.is_partitioned:
            refuse_too_large([self.names[at] for at in positions], self.row_count, 0)
        return super()._read_columns(positions)

    def _files(self) -> list[Path]:
        return _parquet_files(self.path) if self.path.is_dir() else [self.path]


def _name_of(field: pa.Field) -> str:
    if not re.fullmatch(r"__index_level_\d+__|__null_dask_index__", field.name):
        return field.name
    return "date" if pa.types.is_temporal(field.type) or "period" in str(field.type) else "index"


def _parquet_files(folder: Path) -> list[Path]:
    files = [file for file in folder.rglob("*") if not _is_hidden(file.relative_to(folder)) and file.is_file()]
    if (parts := _logged_files(folder, files)) is None:
        parts = [file for file in files if _is_part(file)]
    if not parts:
        raise DataError(f"{folder} is a folder with no Parquet files.", hint="Give the path of one data file.")
    # part.2 comes before part.10
    return sorted(parts, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _is_hidden(file: Path) -> bool:
    """As `_temporary` is, but not the partition `_year=2000`."""
    return file.name.startswith((".", "_")) or any(re.match(r"\.|_[^=]*$", name) for name in file.parent.parts)


def _is_part(file: Path) -> bool:
    """A Parquet file is never passed over in silence. Hive and Athena give theirs no ending."""
    ending = file.suffix.lower()
    if ending in _ENDINGS:
        return True
    with file.open("rb") as opened:
        is_parquet = opened.read(4) == b"PAR1"
    if is_parquet and ending and ending not in _CODECS:
        raise DataError(
            f"{file.name} in {file.parent.name} is a Parquet file, but its ending suggests a backup or a partial copy.",
            hint="To read it, end its name in `.parquet`. To leave it out, start its name with `_`, or move it.",
        )
    if not is_parquet and ending in _CODECS and Path(file.stem).suffix.lower() in _ENDINGS:
        raise DataError(f"{file.name} in {file.parent.name} is packed as a whole, or damaged.", hint="Unpack it.")
    return is_parquet


def _unified(schemas: Sequence[pa.Schema]) -> tuple[pa.Schema, dict[str, list[pa.DataType]]]:
    """A column that is empty or whole in one file may be wider in another. Also those whose types clash."""
    kinds: dict[str, dict[pa.DataType, None]] = {}
    for schema in schemas:
        if len(set(schema.names)) < len(schema):
            raise pa.ArrowInvalid("several columns have the same name")
        for name, kind in zip(schema.names, schema.types, strict=True):
            kinds.setdefault(name, {})[pa.float64() if is_narrow(kind) else kind] = None
    fields, clashes = [], {}
    for name, own in kinds.items():
        try:
            fields.append(pa.field(name, _widest(list(own))))
        except pa.ArrowException:
            fields.append(pa.field(name, next(iter(own))))
            clashes[name] = list(own)
    return pa.schema(fields), clashes


def is_narrow(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) and kind.bit_width < 64


def _widest(kinds: list[pa.DataType]) -> pa.DataType:
    if len(kinds) == 1:
        return kinds[0]
    plain = [kind.value_type if pa.types.is_dictionary(kind) and not kind.ordered else kind for kind in kinds]
    return pa.unify_schemas([pa.schema({"": kind}) for kind in plain], promote_options="permissive").types[0]


def _hive_keys(files: Sequence[Path], stored: pa.Schema) -> dataset.Partitioning | None:
    """From paths such as `year=2020/part.parquet`. A key has the type that its values spell."""
    values: dict[str, set[str]] = {}
    for name, sign, value in (part.partition("=") for file in files for part in file.parent.parts):
        if sign:
            values.setdefault(unquote(name), set()).add(unquote(value))
    null = _HIVE_NULL if any(_HIVE_NULL in each for each in values.values()) else _DUCKDB_NULL
    # Where the files hold a key themselves, their own values are read.
    fields = {name: _spelt_type(own - {null}) for name, own in values.items() if name not in stored.names}
    return dataset.HivePartitioning(pa.schema(fields), null_fallback=null) if fields else None


def _spelt_type(texts: set[str]) -> pa.DataType:
    spelt = (kind for pattern, kind in _KEY_TYPES.items() if all(re.fullmatch(pattern, text) for text in texts))
    kind = next(spelt, pa.string())
    if kind not in (pa.int64(), pa.float64()):
        return kind
    if any(re.fullmatch(r"0\d\d+", text) for text in texts):  # an identifier, unlike the month 01
        return pa.string()
    # 01 and 1 are two keys, though 1.0 and 1 are one.
    are_distinct = len({text.removesuffix(".0") for text in texts}) == len(set(map(Decimal, texts)))
    return kind if are_distinct else pa.string()


def _logged_files(folder: Path, files: list[Path]) -> list[Path] | None:
    """The current files of the table that the folder is, or is a part of. None if it has no log.

    `files` are all that lie in it, the stale ones too.
    """
    root = folder.resolve()
    while "=" in root.name and not _kind_of(root):
        root = root.parent
    if root.name == "data" and _kind_of(root.parent) == "Iceberg":
        root = root.parent
    if (kind := _kind_of(root)) == "Delta":
        part = folder.resolve().relative_to(root)
        return [folder / file.relative_to(part) for file in _delta_files(root) if file.is_relative_to(part)]
    if kind:
        raise _refusal(root, kind, "whose log is not read, so stale files could not be told from current ones")
    for inner in sorted({parent for file in files for parent in file.parents if folder in parent.parents}):
        if kind := _kind_of(inner):
            raise DataError(
                f"{folder} has the {kind} table {inner.name} within it.", hint="Give the path of one table."
            )
    return None


def _kind_of(folder: Path) -> str:
    return next((kind for kind, mark in _MARKS.items() if any(folder.glob(mark))), "")


def _refusal(root: Path, kind: str, reason: str) -> DataError:
    return DataError(
        f"{root.name} is a table in {kind}'s format, {reason}.",
        hint=f'Give it as `polars.scan_{kind.lower()}("{root.name}")`, or export it as plain Parquet files.'
        if kind in ("Delta", "Iceberg")
        else "Export it as plain Parquet files.",
    )


def _delta_files(root: Path) -> list[Path]:
    """Relative to the root."""
    current: dict[str, dict[str, Any]] = {}
    latest: dict[str, Any] = {"protocol": {}, "metaData": {}}
    for actions in _commits(root):
        for action in actions:  # a commit may remove a file and add it again, in either order
            if removed := action.get("remove"):
                current.pop(unquote(removed["path"]), None)
        for action in actions:
            if added := action.get("add"):
                current[unquote(added["path"])] = added
            latest |= {key: action[key] for key in latest if action.get(key)}
    if obstacle := _obstacle(root, current, latest["protocol"], latest["metaData"]):
        raise _refusal(root, "Delta", f"and {obstacle}")
    return list(map(Path, current))


def _commits(root: Path) -> Iterator[list[dict[str, Any]]]:
    """The actions of the last whole checkpoint, and then of each later version."""
    versions: dict[int, Path] = {}
    checkpoints: dict[tuple[int, int], list[Path]] = {}  # by their version and their number of parts
    for file in (root / "_delta_log").iterdir():
        if re.fullmatch(r"\d{20}\.json", file.name):
            versions[int(file.stem)] = file
        elif found := re.fullmatch(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet", file.name):
            checkpoints.setdefault((int(found[1]), int(found[2] or 1)), []).append(file)
    first = 0
    if whole := [key for key, parts in checkpoints.items() if len(parts) == key[1]]:
        first = max(whole)[0] + 1
        for part in checkpoints[max(whole)]:
            with parquet.ParquetFile(part) as opened:
                yield opened.read(["add", "protocol", "metaData"]).to_pylist()
    for version in range(first, max(versions, default=0) + 1):
        if version not in versions:
            raise _refusal(root, "Delta", f"and its log lacks version {version}")
        yield [json.loads(line) for line in versions[version].read_bytes().splitlines() if line.strip()]


def _obstacle(root: Path, files: dict[str, dict[str, Any]], protocol: dict[str, Any], metadata: dict[str, Any]) -> str:
    """Why the current files, read as plain Parquet, would not be the table."""
    if unknown := set(protocol.get("readerFeatures") or ()) - _READER_FEATURES:
        return f"it uses the feature `{min(unknown)}`, which is not read"
    if dict(metadata.get("configuration") or {}).get("delta.columnMapping.mode", "none") != "none":
        return "its files have other names for its columns"
    for path, added in files.items():
        keys = {unquote(part.partition("=")[0]) for part in Path(path).parent.parts}
        if added.get("deletionVector"):
            return f"rows of {path} are marked as deleted"
        if Path(path).is_absolute() or ".." in Path(path).parts or not (root / path).is_file():
            return f"its file {path} is not in its folder"
        if not keys >= set(metadata.get("partitionColumns") or ()):
            return "its subfolders' names do not give its partitions' keys"
    return ""
