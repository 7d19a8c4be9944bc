"""A folder of Parquet files: which files belong to it, their one schema, and the keys in its subfolders' names."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import dataset

from emfdsl.data.files.lakes import logged_files
from emfdsl.errors import DataError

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


def parquet_files(folder: Path) -> list[Path]:
    files = [
        file
        for file in folder.rglob("*")
        if not any(name.startswith((".", "_")) for name in file.relative_to(folder).parts) and file.is_file()
    ]
    if (parts := logged_files(folder, files)) is None:
        parts = [file for file in files if _is_part(file)]
    if not parts:
        raise DataError(f"{folder} is a folder with no Parquet files.", hint="Give the path of one data file.")
    # part.2 comes before part.10
    return sorted(parts, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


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


def unified(schemas: Sequence[pa.Schema]) -> tuple[pa.Schema, dict[str, list[pa.DataType]]]:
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


def hive_keys(files: Sequence[Path], stored: pa.Schema) -> dataset.Partitioning | None:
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
    # 01 and 1 are two keys, though 1.0 and 1 are one.
    are_distinct = len({text.removesuffix(".0") for text in texts}) == len(set(map(Decimal, texts)))
    return kind if are_distinct else pa.string()
