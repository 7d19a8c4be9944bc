"""The caller's data behind one interface, whether a frame, a file or a name such as `h15.csv, header(6)`.

Each column is read and converted at most once.
"""

import copy
import functools
import json
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from emfdsl import datasets
from emfdsl.data.columns import EXACT_DIGITS, LINEAGE, Column, Labels, Source, encode, level_text
from emfdsl.data.counts import RowCount, as_attrs, as_decided, counts_in, decisions_in
from emfdsl.data.files import ReadOptions, open_file
from emfdsl.data.frames import ArrowSource, Frame, PandasSource, PolarsFrame, Snapshot, unshared
from emfdsl.data.lazy import DaskSource, PolarsSource, collected_if_small
from emfdsl.data.missing_codes import without_codes
from emfdsl.data.resources import protect_frame
from emfdsl.errors import DataError, listed, suggestion
from emfdsl.language.statements import Statement, unquoted
from emfdsl.numerics.jit import Floats
from emfdsl.time.columns import times_of
from emfdsl.time.values import in_zone, in_zone_of

_TRUTHS = {"true": "1", "false": "0"}


# For each derived column, the columns and periods that it was made from: each a `Use` of expressions/reach.py.
Lineage = Mapping[str, Sequence[Sequence[Any]]]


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
        if is_original and not hasattr(source, "path"):
            protect_frame(source.names)
        self.declared_step = ""
        self.came_in_partitions: bool = getattr(source, "is_partitioned", False)  # though a step may have collected it
        self.counts: tuple[RowCount, ...] = ()  # of the steps that made it
        self.lineage: Lineage = getattr(source, "lineage", {})
        self._decisions: Mapping[str, list[Any]] = {}  # on a prepared frame's columns, which are not judged again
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
        # By the identity of the values, so that a column is grouped once for all the tables that have it.
        self._labels: dict[int, tuple[pd.Series, Labels]] = like._labels if like else {}
        self._long: dict[str, bool] = {}
        self.inferred_panel: tuple[str, ...] | None = None  # kept once it is found, as that reads every column

    def __contains__(self, name: str) -> bool:
        return name in self._spellings

    def __bool__(self) -> bool:
        return True  # its length may need a file to be read

    def __len__(self) -> int:
        if isinstance(self._indexed, PandasSource):
            return len(self._indexed.index)
        if not self._columns and (rows := getattr(self.source, "row_count", None)) is not None:
            return rows
        return len(self.column(next(iter(self._columns or self.names))).values) if self.names else 0

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(len(self)) if self._indexed is None else self._indexed.index

    def with_panel(self, panel: Sequence[str], step: str = "") -> "Table":
        """The same columns, read or not, under another declared panel."""
        table = copy.copy(self)
        table.declared_panel, table.declared_step = tuple(panel), step
        return table

    def following(self, earlier: "Table", *counts: RowCount) -> "Table":
        """As a step made it: with the earlier table's panel, if it has the keys, and its counts and then these."""
        keeps_panel = all(key in self for key in earlier.declared_panel)
        table = self.with_panel(earlier.declared_panel, earlier.declared_step) if keeps_panel else self.with_panel(())
        table.counts, table.came_in_partitions = (*earlier.counts, *counts), earlier.came_in_partitions
        table.lineage = {name: uses for name, uses in earlier.lineage.items() if name in self}
        return table

    def with_lineage(self, lineage: Lineage) -> "Table":
        table = copy.copy(self)
        table.lineage = lineage
        return table

    def read_like(self, fitted: "Table") -> "Table":
        """As new rows of the fitted table, whose columns have decided what is a missing code."""
        if not self._is_original:
            return self
        table = Table(self.source, self.declared_panel, like=self, is_original=True)
        table._fitted, table._decisions = fitted, self._decisions
        return table.with_panel(self.declared_panel, self.declared_step)

    def load(self, names: Iterable[str]) -> None:
        """Read these columns in one pass. Unknown names are left for their users to report."""
        if wanted := [name for name in dict.fromkeys(names) if name in self and name not in self._columns]:
            read = self.source.read([self._spellings[name] for name in wanted])
            for name in wanted:
                column = read[self._spellings[name]]
                self._columns[name] = self._without_codes(column, name) if self._is_original else column

    def _without_codes(self, column: Column, name: str) -> Column:
        if name in self._decisions:
            return as_decided(column, self._decisions[name])
        labels = functools.cache(functools.partial(encode, column.values))
        decided = self._fitted.column(name).uses_codes if self._fitted and name in self._fitted else None
        found = without_codes(column, name, decided, labels)
        if found.values is column.values and labels.cache_info().currsize:  # text is grouped only once
            self._labels[id(column.values)] = column.values, labels()
        return found

    def hint_on(self, name: str) -> str:
        """How the file could be read to have this column, which it lacks."""
        return getattr(self.source, "other_names", {}).get(name, "")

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
        values = self.column(name).values
        if id(values) not in self._labels:
            known = self.source.labels(self._spellings[name]) if hasattr(self.source, "labels") else None
            self._labels[id(values)] = values, known or encode(values)
        return self._labels[id(values)][1]

    def to_frame(self) -> pd.DataFrame:
        """All its columns, with its panel and counts in `attrs`. No edit of it reaches the source, or the reverse."""
        self.load(self.names)
        columns = {name: self.column(name) for name in dict.fromkeys([*self.index_names, *self.names])}
        index = pd.RangeIndex(len(self)) if self.index_names else self.index
        frame = pd.DataFrame(
            {name: unshared(each.values).set_axis(index) for name, each in columns.items()}, copy=False
        )
        frame.attrs = self.attrs(columns)
        return frame

    def attrs(self, columns: Mapping[str, Column]) -> dict[str, Any]:
        """What a frame of these columns remembers."""
        attrs = as_attrs(self.counts, columns)
        if self.declared_panel:
            attrs["panel"] = self.declared_panel
        if self.declared_step:
            attrs["panel_step"] = self.declared_step
        if self.lineage:
            attrs[LINEAGE] = json.dumps(self.lineage)
        return attrs


def as_table(data: object) -> Table:
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        return _with_attrs(_of_frame(PandasSource(data)), data)
    if isinstance(data, str):
        return as_table(data_named(data))
    if isinstance(data, os.PathLike):
        return Table(open_file(Path(data)), is_original=True)
    if isinstance(data, pd.Series | Mapping):
        try:
            return as_table(pd.DataFrame(data))
        except ValueError as error:
            raise DataError(f"These columns do not form a table: {error}") from error
    if type(data).__module__.startswith("dask") and hasattr(data, "columns"):
        return _with_attrs(Table(DaskSource(data), is_original=True), data._meta)  # type: ignore[attr-defined]
    if type(data).__module__.startswith("polars.") and hasattr(data, "lazy"):
        frame = collected_if_small(data) if hasattr(data, "collect") else data
        return Table(PolarsSource(data), is_original=True) if frame is None else _of_frame(PolarsFrame(frame))
    if hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        return _of_frame(ArrowSource(pa.table(data)))
    hint = "Give a pandas, Polars, Arrow or Dask table, or the path of a file."
    raise DataError("No data was given." if data is None else f"A {type(data).__name__} is not a table.", hint=hint)


def _with_attrs(table: Table, frame: pd.DataFrame) -> Table:
    declared = frame.attrs.get("panel", ())
    table.counts, table._decisions = counts_in(frame.attrs, table), decisions_in(frame.attrs)
    table.lineage = json.loads(frame.attrs.get(LINEAGE, "{}"))
    if isinstance(declared, tuple | list) and declared and all(name in frame.columns for name in declared):
        return table.with_panel(declared, frame.attrs.get("panel_step", ""))
    return table


def _of_frame(frame: Frame) -> Table:
    if borrowed := frame.borrowed():
        return Table(Snapshot(frame, borrowed), like=Table(frame), is_original=True)
    return Table(frame, is_original=True)


def data_named(text: str, folder: Path = Path()) -> object:
    """A file, relative to `folder` and with any read options after a comma, or else the example table of that name."""
    name, written = name_and_options(text, folder)
    path, options = _path_of(name, folder), ReadOptions.parse(written)
    if name in datasets.NAMES and not path.is_file():
        if options.given:
            raise DataError(f"`{name}` is an example table, and only a file takes read options.", hint="Remove them.")
        return datasets.load(name)
    if name.isidentifier() and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
        files = sorted(each.name for each in folder.glob(f"{name}.*"))
        hint = f"Did you mean {listed(files)}?" if files else suggestion(name, datasets.NAMES, "example tables")
        raise DataError(f"`{name}` is neither a file nor an example table.", hint=hint)
    return Table(open_file(path, options), is_original=True) if options.given else path


def name_and_options(text: str, folder: Path = Path()) -> tuple[str, str]:
    """The name of a file, which may itself hold commas, and the text of its read options."""
    commas = [at for at, character in enumerate(text) if character == ","]
    splits = [(unquoted(text[:at].strip()), text[at + 1 :].strip()) for at in commas]
    for name, options in [(text, ""), *splits[::-1]]:
        if name and os.path.lexists(_path_of(name, folder)):
            return name, options
    # A sheet, an example or a file that is missing: the options are known by their form.
    for name, options in splits:
        if options.endswith(")") and (first := Statement.of(options)).word and first.rest.startswith("("):
            return name, options
    return text, ""


def _path_of(name: str, folder: Path) -> Path:
    return folder / Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)


class Conformed:
    """New data in the fitted table's types, so that equal values are found equal. What cannot convert stays."""

    def __init__(self, new: Table, fitted: Table) -> None:
        self._new, self._fitted, self.names = new, fitted, new.names

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> Column:
        column = self._new.column(name)
        if name not in self._fitted:
            return column
        old, new = self._fitted.column(name).values, column.values
        if _is_same_type(old, new) or extends_order(new, old):
            return column
        labels = encode(new)
        if (levels := _converted(_plain(labels.levels), _plain(self._fitted.labels(name).levels), name)) is None:
            return column
        values = pd.Series(levels.array.take(labels.codes.values, allow_fill=True))
        if _is_ordered(old) and levels.isin(old.cat.categories).all():
            values = values.astype(old.dtype)
        return replace(column, values=values, fault="")


def extends_order(new: pd.Series, old: pd.Series) -> bool:
    """Whether both are ordered, and the new levels hold the old values in their order, as a clock's future does."""
    if not (_is_ordered(new) and _is_ordered(old)):
        return False
    used, levels = old.cat.remove_unused_categories().cat.categories, new.cat.categories
    return list(levels[levels.isin(used)]) == list(used)


def _is_same_type(old: pd.Series, new: pd.Series) -> bool:
    are_numbers = old.dtype.kind in "iuf" and new.dtype.kind in "iuf"
    return are_numbers or old.dtype == new.dtype


def _is_ordered(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype) and bool(values.cat.ordered)


def _plain(levels: pd.Index) -> pd.Index:
    return levels.astype(levels.categories.dtype) if isinstance(levels, pd.CategoricalIndex) else levels


def _converted(levels: pd.Index, like: pd.Index, name: str) -> pd.Index | None:
    if _is_text(like):
        return levels if _is_text(levels) else _as_spelt(levels, like, name)
    if isinstance(like, pd.DatetimeIndex | pd.PeriodIndex):
        return _as_times(levels, like, name)
    if (numbers := _as_numbers(levels)) is not None and like.dtype.kind == "b" and numbers.isin([0, 1]).all():
        return numbers.astype(bool).astype("boolean")
    return numbers


def _is_text(levels: pd.Index) -> bool:
    return pd.api.types.infer_dtype(levels) == "string"


def _as_numbers(levels: pd.Index) -> pd.Index | None:
    if _is_text(levels):
        levels = pd.Index(pd.to_numeric([_TRUTHS.get(text.lower(), text) for text in levels], errors="coerce"))
    if levels.dtype.kind not in "biuf" or levels.hasnans:
        return None
    return levels.astype("Int64") if levels.dtype.kind in "bi" else levels


def _as_times(levels: pd.Index, like: pd.Index, name: str) -> pd.Index | None:
    if isinstance(levels, pd.PeriodIndex) and levels.dtype != like.dtype:
        cause = f"`{name}` holds periods ({levels.freqstr}) in the new data, but not those in the fitted data."
        raise DataError(cause, hint=f"Write them as there, such as {level_text(like[0])}.")
    if (times := times_of(levels, name)) is None:
        return None
    if isinstance(like, pd.PeriodIndex):
        return times.dates.to_period(like.freq)
    if like.tz and times.utc is not None:
        return pd.DatetimeIndex(times.utc, tz="UTC").tz_convert(like.tz)
    moved = in_zone_of(like, levels)
    return moved if like.tz and str(getattr(moved, "tz", None)) == str(like.tz) else in_zone(times.dates, like.tz)


def _as_spelt(levels: pd.Index, texts: pd.Index, name: str) -> pd.Index | None:
    """Numbers or dates, as the fitted text spells them: 7 is "007"."""
    meanings = _converted(texts, levels, name) if len(levels) else None
    if meanings is None or not meanings.is_unique:
        return None
    spellings = dict(zip(meanings, texts, strict=True))
    return pd.Index([spellings.get(level, level_text(level)) for level in levels])
