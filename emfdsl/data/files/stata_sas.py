"""Stata's .dta files, and SAS's data sets (.sas7bdat) and transport files (.xpt).

ReadStat reads them, but for Stata's values: pandas knows Stata's calendars.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat
from pandas.io.stata import StataReader

from emfdsl.data.columns import Column
from emfdsl.data.files.base import FileSource, to_series
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.files.text import encoding_of
from emfdsl.errors import DataError

_BYTES = "ISO-8859-1"  # in which a reader hands on every byte as a character
_CHUNK_CELLS = 10_000_000  # pandas unpacks every column of the rows it reads
_PERIODS = {"%tm": "M", "%tq": "Q"}
# The months that began after a leap second, which %tC counts and %tc does not.
_LEAPS = np.array(
    [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
    + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)],
    "datetime64[s]",
)
# SAS stores times as numbers, and only a column's format tells what they count. ReadStat mistakes some and lacks many.
_MONTHS = r"(DT)?MONYY|(YYMM|MMYY)[CDNPS]?|YYMON|EURDFMY|NLDAT[EM]YM[LMNS]?"
_QUARTERS = r"YYQR?[CDNPSZ]?|DTYYQC|NLDAT[EM]YQ[LMS]?"
_SECONDS = r"DATETIME|DT[A-Z]+|DATEAMPM|MDYAMPM|(B|E|IS)8601(D[NTXZ]|LX)|NLDATM[A-Z]*|EURDFDT"
_DAYS = (
    r"DATE|(YYMMDD|MMDDYY|DDMMYY)[BCDNPS]?|(WORD|WEEK)DAT[EX]|(B|E|IS)8601DA|NLDATE[A-Z]*|EURDF[A-Z]+|JULIAN|JULDAY"
    rf"|YEAR|QTRR?|MONTH|MONNAME|WEEK[UVW]|WEEKDAY|DOWNAME|DAY|NENGO|MINGUO|{_MONTHS}|{_QUARTERS}"
)
_TIMES_OF_DAY = r"TIME|TIMEAMPM|HHMM|TOD|(B|E|IS)8601TM"
_EPOCH, _DAY = np.datetime64("1960-01-01", "us"), 86_400


class _BytesReader(StataReader):  # type: ignore[misc]  # pandas has no types here
    """The file's version does not tell its encoding: a later Stata saves an earlier one's bytes as they are."""

    def _set_encoding(self) -> None:
        self._encoding = _BYTES

    def _get_fmtlist(self) -> list[str]:
        """pandas leaves as numbers the times that are aligned to the left, and those with leap seconds."""
        return [_calendar(shown_as).replace("%tC", "%tc") for shown_as in super()._get_fmtlist()]


def _calendar(shown_as: str) -> str:
    return shown_as.replace("%-", "%")[:3]


def _without_leap_seconds(times: pd.Series) -> pd.Series:
    counted_at = np.sort(_LEAPS) + np.arange(len(_LEAPS))
    return times - np.searchsorted(counted_at, times.to_numpy(), "right").astype("timedelta64[s]")


class _UndecodedFile(FileSource):
    """A file that names no encoding. All its text settles one, the first time that any of it is not ASCII."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._encoding = options.encoding
        super().__init__(path)

    @abstractmethod
    def _all_text(self) -> Iterator[Iterable[str]]: ...

    def _decoded(self, texts: Iterable[str]) -> list[str]:
        pieces = [text.encode(_BYTES) for text in texts]
        if not self._encoding and not all(piece.isascii() for piece in pieces):
            lines = (f"{text}\n".encode(_BYTES) for part in self._all_text() for text in part)
            self._encoding = encoding_of(lines, self.path)
        return [piece.decode(self._encoding or "ascii") for piece in pieces]

    def _decoded_column(self, column: pd.Series) -> pa.ChunkedArray | pa.Array:
        values = pa.array(column)
        is_text = values.type in (pa.string(), pa.large_string())
        if not is_text or pc.all(pc.string_is_ascii(values), min_count=0).as_py():
            return values
        distinct = pc.unique(values).drop_null()
        return pa.array(self._decoded(distinct.to_pylist()), pa.string()).take(pc.index_in(values, distinct))


class StataFile(_UndecodedFile):
    kind = "a Stata file"

    def _read_header(self) -> Sequence[str]:
        _, header = pyreadstat.read_dta(str(self.path), metadataonly=True, encoding=_BYTES)
        if header.number_rows == 0:
            raise DataError(f"{self.path.name} has a header but no rows.", hint="Export or download it again.")
        self._formats, self._labels = header.original_variable_types, header.variable_value_labels
        self._text_columns = [name for name, kind in header.readstat_variable_types.items() if kind == "string"]
        return self._decoded(header.column_names)

    def _all_text(self) -> Iterator[Iterable[str]]:
        yield self._formats
        yield from (labels.values() for labels in self._labels.values())
        if self._text_columns:
            yield from (chunk[name].unique() for chunk in self._chunks(self._text_columns) for name in chunk)

    def _chunks(self, stored: list[str]) -> Iterator[pd.DataFrame]:
        rows = _CHUNK_CELLS // len(self._formats)
        with _BytesReader(self.path, columns=stored, convert_categoricals=False, chunksize=rows) as chunks:
            yield from chunks

    def _read_columns(self, positions: list[int]) -> list[Column]:
        every_name = list(self._formats)
        stored = [every_name[position] for position in positions]
        table = pd.concat(self._chunks(stored), ignore_index=True)
        return [self._column(table[name], name, self.names[at]) for name, at in zip(stored, positions, strict=True)]

    def _column(self, values: pd.Series, stored: str, name: str) -> Column:
        calendar = _calendar(self._formats[stored] or "")
        if calendar in _PERIODS:
            return Column(values.dt.to_period(_PERIODS[calendar]))
        if calendar == "%tC":
            values = _without_leap_seconds(values)
        if calendar == "%ty":  # Stata stores the year itself, to be compared as a number
            values = values.dt.year
        # The labels of .a to .z come with text keys; those values are missing.
        labels = {float(code): text for code, text in self._labels.get(stored, {}).items() if not isinstance(code, str)}
        value_labels = dict(zip(labels, self._decoded(labels.values()), strict=True))
        return Column(to_series(self._decoded_column(values), name), value_labels=value_labels)


class SasFile(_UndecodedFile):
    kind = "a SAS file"

    def _read_header(self) -> Sequence[str]:
        return self._parse(metadataonly=True)[1].column_names

    def _read_columns(self, positions: list[int]) -> list[Column]:
        names = [self.names[position] for position in positions]
        table, header = self._parse(usecols=names, disable_datetime_conversion=True)
        return [Column(self._series(table[name], name, header.original_variable_types[name] or "")) for name in names]

    def _all_text(self) -> Iterator[Iterable[str]]:
        kinds = self._parse(metadataonly=True)[1].readstat_variable_types
        table, _ = self._parse(usecols=[name for name, kind in kinds.items() if kind == "string"])
        return (table[name].unique() for name in table)

    @property
    def _is_transport(self) -> bool:
        return self.path.suffix.lower() == ".xpt"

    def _parse(self, **options: Any) -> Any:
        if self._is_transport:  # a data set names its encoding
            return pyreadstat.read_xport(str(self.path), encoding=_BYTES, **options)
        return pyreadstat.read_sas7bdat(str(self.path), **options)

    def _series(self, values: pd.Series, name: str, shown_as: str) -> pd.Series:
        if values.dtype.kind != "f":
            return to_series(self._decoded_column(values) if self._is_transport else pa.array(values), name)
        if _is_among(shown_as, _SECONDS):
            return _as_periods(_timestamps(values), shown_as)
        if _is_among(shown_as, _DAYS):
            return _as_periods(_timestamps(np.floor(values) * _DAY), shown_as)
        if _is_among(shown_as, _TIMES_OF_DAY):
            return to_series(pa.array(_timestamps(values)).cast(pa.time64("us")), name)
        return values


def _is_among(shown_as: str, formats: str) -> bool:
    """Whatever its width and decimals."""
    return bool(re.fullmatch(rf"({formats})\d*(\.\d*)?", shown_as, re.IGNORECASE))


def _timestamps(seconds: pd.Series) -> pd.Series:
    return pd.Series(_EPOCH + np.rint(seconds.to_numpy() * 1e6).astype("timedelta64[us]"))


def _as_periods(timestamps: pd.Series, shown_as: str) -> pd.Series:
    """Months or quarters, if the format shows those and hides no later day."""
    for formats, step in ((_MONTHS, "M"), (_QUARTERS, "Q")):
        if _is_among(shown_as, formats):
            periods = timestamps.dt.to_period(step)
            if ((periods.dt.to_timestamp() == timestamps) | timestamps.isna()).all():
                return periods
    return timestamps
