"""The `export` step: a table as a file that other programs read."""

import contextlib
import functools
import json
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emfdsl.compiler.derived import is_partitioned
from emfdsl.data.columns import EXACT_DIGITS, LINEAGE
from emfdsl.data.files import open_file
from emfdsl.data.resources import protected_file, release
from emfdsl.data.table import Table
from emfdsl.errors import DataError, EmfError, SpecError, listed
from emfdsl.report.excel import refuse_oversized
from emfdsl.report.saving import input_at, write_atomically

Parts = Callable[[], Iterator[pd.DataFrame]]  # a table's rows in order, as often as they are asked for

_STATA_PERIODS = {"M": "tm", "Q-DEC": "tq", "Y-DEC": "ty"}


def export(table: Table, path: Path, inputs: Iterable[Path], frames: Sequence[Table] = ()) -> None:
    """`inputs` are the files that the steps read, and `frames` the tables that they were given in memory."""
    check_export(path, inputs)
    suffix, is_source = path.suffix.lower(), _may_be_source(path, table, frames)
    if is_partitioned(table) and suffix in _WRITERS_OF_PARTS:
        from emfdsl.partitioned.prepared import PreparedSource  # which imports Dask

        parts = functools.partial(PreparedSource.of(table.source).whole.frames, f"Writing {path.name}")
        write_atomically(path, functools.partial(_WRITERS_OF_PARTS[suffix], parts, table), spares_frames=is_source)
        return
    frame = table.to_frame()
    frame.attrs = {}
    if suffix in _WRITERS_OF_PARTS:
        write = functools.partial(_WRITERS_OF_PARTS[suffix], lambda: iter([frame]), table)
    else:
        write = functools.partial(_WRITERS[suffix], frame, table)
    if not ((is_source or protected_file(path)) and _holds_already(path, write)):
        write_atomically(path, write, spares_frames=is_source)


def _may_be_source(path: Path, table: Table, frames: Sequence[Table]) -> bool:
    """Whether a frame may have been read from the file. An earlier export has a column that the steps made, or lacks
    some of the frame's rows."""
    with contextlib.suppress(DataError), _opened(path) as stored:
        for frame in frames:
            shared = [name for name in stored.names if name in frame]
            made = [name for name in stored.names if name in table and name not in frame]
            if shared and not made and len(stored) >= len(frame):
                return True
    return False


def _holds_already(path: Path, write: Callable[[Path], None]) -> bool:
    """By values, as Stata's and Excel's files record when they were written."""
    with contextlib.suppress(DataError, OSError), tempfile.TemporaryDirectory() as folder:
        write(trial := Path(folder, path.name))
        with _opened(path) as old, _opened(trial) as new:
            return old.to_frame().equals(new.to_frame())
    return False


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Table]:
    """Without making it an input."""
    is_input = protected_file(path)
    try:
        yield Table(open_file(path))
    finally:
        if not is_input:
            release(path)


def check_export(path: Path, inputs: Iterable[Path]) -> None:
    if path.suffix.lower() not in (endings := [*_WRITERS_OF_PARTS, *_WRITERS]):
        raise SpecError(f"A table cannot be exported as {path.name}.", hint=f"The endings are {listed(endings)}.")
    if source := input_at(path, inputs):
        raise EmfError(f"{path.name} would be written over the input {source.name}.", hint="Choose another name.")


def _parquet(parts: Parts, table: Table, path: Path) -> None:
    import pyarrow.parquet

    frames = parts()
    first = _in_arrow(next(frames))
    if table.lineage:  # so that a window is still known for one
        first = first.replace_schema_metadata({**first.schema.metadata, LINEAGE: json.dumps(table.lineage)})
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for frame in filter(len, frames):
            writer.write_table(_in_arrow(frame).cast(first.schema))


def _in_arrow(frame: pd.DataFrame) -> Any:
    """Text that one part lacks altogether is still text."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    fields = (each.with_type(pa.large_string()) if pa.types.is_null(each.type) else each for each in table.schema)
    return table.cast(pa.schema(fields, table.schema.metadata))


def _csv(parts: Parts, table: Table, path: Path) -> None:
    import pyarrow.csv

    days = _columns_of_days(parts())
    with path.open("wb") as file:
        for number, frame in enumerate(parts()):
            columns = {name: pa.array(_spans_as_text(frame[name])) for name in frame}
            columns |= {name: columns[name].cast(pa.date32()) for name in days}
            pyarrow.csv.write_csv(pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=not number))


def _columns_of_days(frames: Iterator[pd.DataFrame]) -> list[str]:
    first = next(frames)
    names = [name for name in first if _are_days(first[name])]
    for frame in frames if names else ():
        names = [name for name in names if _are_days(frame[name])]
    return names


def _excel(frame: pd.DataFrame, table: Table, path: Path) -> None:
    refuse_oversized(len(frame) + 1, frame.shape[1])
    columns = {name: _for_doubles(_spans_as_text(frame[name])) for name in frame}
    columns = {name: values.dt.date if _are_days(values) else values for name, values in columns.items()}
    as_written = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
    with path.open("wb") as file, pd.ExcelWriter(file, "xlsxwriter", engine_kwargs=as_written) as book:
        pd.DataFrame(columns).to_excel(book, index=False)


def _stata(frame: pd.DataFrame, table: Table, path: Path) -> None:
    columns, dates, labels = {}, {}, {}
    for name in frame:
        values = _for_doubles(frame[name])
        if isinstance(values.dtype, pd.PeriodDtype):
            dates[name], values = _STATA_PERIODS.get(values.array.freqstr, "td"), values.dt.to_timestamp()
        elif values.dtype.kind == "M":
            dates[name] = "td" if _are_days(values) else "tc"
        elif values.dtype.kind not in "biuf":
            values = values.astype(object).fillna("").astype(str)
        elif values.dtype.kind == "f" or values.hasnans or (values.astype(float).abs() >= 2**31 - 28).any():
            values = values.astype(float).replace([np.inf, -np.inf], np.nan)
        if named := table.column(name).value_labels:
            labels[name] = {int(code): text for code, text in named.items() if code == int(code)}
        columns[name] = values
    with warnings.catch_warnings(action="error", category=pd.errors.InvalidColumnName):
        try:
            written = pd.DataFrame(columns)
            written.to_stata(path, write_index=False, version=118, convert_dates=dates, value_labels=labels)
        except pd.errors.InvalidColumnName as warning:  # pandas would change the names
            bad = [f"`{line.partition('->')[0].strip()}`" for line in str(warning).splitlines() if "->" in line]
            hint = "Its names have up to 32 letters, digits and underscores, and are not its own words. Use `rename`."
            raise DataError(f"Stata cannot have a column called {listed(bad)}.", hint=hint) from None


def _spans_as_text(values: pd.Series) -> pd.Series:
    """Periods, and the intervals of `pandas.cut`."""
    dtype = values.dtype.categories.dtype if isinstance(values.dtype, pd.CategoricalDtype) else values.dtype
    return values.astype(str).where(values.notna()) if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype) else values


def _are_days(values: pd.Series) -> bool:
    is_local = isinstance(values.dtype, np.dtype) and values.dtype.kind == "M"
    return is_local and values.dt.normalize().equals(values)


def _for_doubles(values: pd.Series) -> pd.Series:
    """For a format with no categories, no zones and no long whole numbers."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = pd.Series(values.cat.categories.array.take(values.cat.codes.to_numpy(), allow_fill=True), values.index)
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        return values.dt.tz_localize(None)
    if values.dtype.kind in "iu" and (values.abs() >= EXACT_DIGITS).any():
        return values.astype("string")
    return values


_WRITERS_OF_PARTS: dict[str, Callable[[Parts, Table, Path], None]] = {".csv": _csv, ".parquet": _parquet}
_WRITERS: dict[str, Callable[[pd.DataFrame, Table, Path], None]] = {".dta": _stata, ".xlsx": _excel}
