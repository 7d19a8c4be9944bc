"""Tables in files. Each reader, with the libraries it needs, is imported only when a file calls for it."""

import os
import re
from pathlib import Path

from emfdsl.data.columns import Source
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.files.text import TEXT_SUFFIXES
from emfdsl.data.resources import protected_file, protected_frames, release
from emfdsl.errors import DataError, EmfError, listed, suggestion

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FORMATS = {
    "text": (*TEXT_SUFFIXES, ".gz", ".bz2", ".xz", ".zip", ".zst"),
    "parquet": (".parquet", ".pq"),
    "feather": (".feather", ".arrow", ".ipc"),
    "stata": (".dta",),
    "sas": (".sas7bdat", ".xpt"),
    "workbook": _WORKBOOKS,
}
_FORMAT_OF = {suffix: format for format, suffixes in _FORMATS.items() for suffix in suffixes}
SUFFIXES = tuple(_FORMAT_OF)
_PACKED_PARQUET = r"(?i)\.(parquet|pq)\.(gzip|gz|snappy|zstd?|br(otli)?|lz4)$"
_VALUE_OPTIONS = ("missing", "text", "dates", "pivot")  # these apply to every format
_FORM_OPTIONS = {
    "text": ("header", "table", "encoding", "separator", "decimal"),
    "workbook": ("header", "table", "decimal"),
    "stata": ("encoding",),
}
_NO_OPTIONS = ReadOptions()

__all__ = ["SUFFIXES", "ReadOptions", "file_and_sheet", "open_file", "refuse_overwriting"]


def file_and_sheet(path: Path) -> tuple[Path, str]:
    """`book.xlsx#Returns` names a sheet; any other path has none."""
    found = re.fullmatch(f"(.+?(?:{'|'.join(map(re.escape, _WORKBOOKS))}))#(.*)", path.name, re.IGNORECASE)
    return (path.with_name(found[1]), found[2]) if found and not os.path.lexists(path) else (path, "")


def open_file(path: Path, options: ReadOptions = _NO_OPTIONS) -> Source:
    """The table in a file, or in a folder of Parquet files. Its columns are parsed when they are asked for."""
    try:
        # Absolute, as the working folder may change before the columns are read.
        path, sheet = file_and_sheet(path.expanduser().absolute())
        if not path.exists():
            raise DataError(f"There is no file {path}.", hint=_where_to_look(path))
        suffix = ".parquet" if path.is_dir() or re.search(_PACKED_PARQUET, path.name) else path.suffix.lower()
    except (OSError, RuntimeError) as error:
        raise DataError(f"{path} cannot be opened: {error}.", hint="Check the path and its permissions.") from error
    if suffix not in _FORMAT_OF:
        raise DataError(
            f"The name {path.name} does not tell which kind of table the file holds.",
            hint=f"The known endings are {listed(SUFFIXES, most=len(SUFFIXES))}.",
        )
    allowed = (*_FORM_OPTIONS.get(_FORMAT_OF[suffix], ()), *_VALUE_OPTIONS)
    if idle := [f"`{name}`" for name in options.given if name not in allowed]:
        raise DataError(
            f"A file of the format of {path.name} does not take {listed(idle)}.",
            hint=f"Its read options are {listed(allowed)}.",
        )
    source = _open(_FORMAT_OF[suffix], path, options, sheet)
    if any(name in _VALUE_OPTIONS for name in options.given):
        from emfdsl.data.files.cells import Overridden

        return Overridden(source, path, options)
    return source


def refuse_overwriting(path: Path, spares_frames: bool) -> None:
    """A file that was read as data, or from which a frame that was given seems to come."""
    if source := protected_file(path):
        cause = f"{source.name} holds data that you loaded"
    elif spares_frames and (shared := _columns_of_a_frame(path)):
        cause = f"{path.name} has columns of the data that you gave ({listed(f'`{name}`' for name in shared)})"
    else:
        return
    hint = f"Choose another name than {path.name}. If you mean to replace it, delete it first."
    raise EmfError(f"{cause}, so it is not overwritten.", hint=hint)


def _columns_of_a_frame(path: Path) -> list[str]:
    """Two or more. A saved table may have variables in its heading too, but it starts with a column of labels."""
    if not (frames := protected_frames()) or not os.path.isfile(path):  # noqa: PTH113 (Path raises on a long name)
        return []
    try:
        source = open_file(path)
        first = source.names[0]
        shared = max(([name for name in source.names if name in frame] for frame in frames), key=len)
        if len(shared) < 2:
            return []
        has_labels = first not in shared and source.read([first])[first].values.dtype == "category"
        return [] if has_labels else shared
    except DataError:
        return []
    finally:
        release(path)  # opening it made it an input


def _open(format: str, path: Path, options: ReadOptions, sheet: str) -> Source:
    if format == "text":
        from emfdsl.data.files.delimited import DelimitedFile

        return DelimitedFile(path, options)
    if format == "workbook":
        from emfdsl.data.files.excel import Workbook

        return Workbook(path, options, sheet)
    if format in ("stata", "sas"):
        from emfdsl.data.files.stata_sas import SasFile, StataFile

        return StataFile(path, options) if format == "stata" else SasFile(path, options)
    from emfdsl.data.files.columnar import FeatherFile, ParquetFile

    return ParquetFile(path) if format == "parquet" else FeatherFile(path)


def _where_to_look(missing: Path) -> str:
    if not missing.parent.is_dir():
        return f"The folder {missing.parent} does not exist either."
    tables = sorted(path.name for path in missing.parent.iterdir() if path.suffix.lower() in SUFFIXES)
    return suggestion(missing.name, tables, "data files in its folder")
