"""Tables in files. Each reader, with the libraries it needs, is imported only when a file calls for it."""

import os
import re
from importlib import import_module
from pathlib import Path

from emfdsl.data.files.options import ReadOptions
from emfdsl.data.source import Source
from emfdsl.errors import DataError, listed, suggestion

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_READERS = {
    "delimited.DelimitedFile": (*TEXT_SUFFIXES, ".gz", ".bz2", ".xz", ".zip", ".zst"),
    "columnar.ParquetFile": (".parquet", ".pq"),
    "columnar.FeatherFile": (".feather", ".arrow", ".ipc"),
    "stata.StataFile": (".dta",),
    "sas.SasFile": (".sas7bdat", ".xpt"),
    "excel.Workbook": _WORKBOOKS,
}
_READER_OF = {suffix: reader for reader, suffixes in _READERS.items() for suffix in suffixes}
SUFFIXES = tuple(_READER_OF)
_VALUE_OPTIONS = ("missing", "text", "dates", "pivot")  # these apply to every format
_FORM_OPTIONS = {
    "delimited.DelimitedFile": ("header", "table", "encoding", "separator", "decimal"),
    "excel.Workbook": ("header", "table", "decimal"),
    "stata.StataFile": ("encoding",),
}
_NO_OPTIONS = ReadOptions()

__all__ = ["SUFFIXES", "ReadOptions", "file_and_sheet", "open_file"]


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
        is_parquet = path.is_dir() or re.search(
            r"\.(parquet|pq)\.(gzip|gz|snappy|zstd?|br(otli)?|lz4)$", path.name, re.I
        )
        suffix = ".parquet" if is_parquet else path.suffix.lower()
    except (OSError, RuntimeError) as error:
        raise DataError(f"{path} cannot be opened: {error}.", hint="Check the path and its permissions.") from error
    if suffix not in _READER_OF:
        raise DataError(
            f"The name {path.name} does not tell which kind of table the file holds.",
            hint=f"The known endings are {listed(SUFFIXES, most=len(SUFFIXES))}.",
        )
    reader = _READER_OF[suffix]
    allowed = (*_FORM_OPTIONS.get(reader, ()), *_VALUE_OPTIONS)
    if idle := [f"`{name}`" for name in options.given if name not in allowed]:
        raise DataError(
            f"A file of the format of {path.name} does not take {listed(idle)}.",
            hint=f"Its read options are {listed(allowed)}.",
        )
    arguments: list[object] = [path]
    if reader in _FORM_OPTIONS:
        arguments.append(options)
    if sheet:
        arguments.append(sheet)
    module, name = reader.split(".")
    source = getattr(import_module(f"{__name__}.{module}"), name)(*arguments)
    if any(name in _VALUE_OPTIONS for name in options.given):
        from emfdsl.data.files.overrides import Overridden

        return Overridden(source, path, options)
    return source


def _where_to_look(missing: Path) -> str:
    if not missing.parent.is_dir():
        return f"The folder {missing.parent} does not exist either."
    tables = sorted(path.name for path in missing.parent.iterdir() if path.suffix.lower() in SUFFIXES)
    return suggestion(missing.name, tables, "data files in its folder")
