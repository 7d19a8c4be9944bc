"""Folders with a log of which Parquet files are current: Delta is read by its log, and Iceberg and Hudi are refused."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyarrow import parquet

from emfdsl.errors import DataError

_MARKS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}
# Those that change nothing in how files are read, or whose use shows in the log and is refused there.
_READER_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "deletionVectors", "columnMapping"}


def logged_files(folder: Path, files: list[Path]) -> list[Path] | None:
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
        if kind != "Hudi"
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
