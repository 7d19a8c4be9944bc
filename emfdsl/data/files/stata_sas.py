"""Stata's .dta files. pandas reads the values, as it knows Stata's calendars; ReadStat reads the header alone.

SAS data sets (.sas7bdat) and transport files (.xpt)."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
from pandas.io.stata import StataReader

from emfdsl.data.columns import Column
from emfdsl.data.files.base import BYTES, FileSource, decoded, decoded_column, to_series
from emfdsl.data.files.options import ReadOptions

_CHUNK_CELLS = 10_000_000  # pandas unpacks every column of the rows it reads
_PERIODS = {"%tm": "M", "%tq": "Q"}


class _BytesReader(StataReader):  # type: ignore[misc]  # pandas has no types here
    """The file's version does not tell its encoding: a later Stata saves an earlier one's bytes as they are."""

    def _set_encoding(self) -> None:
        self._encoding = BYTES


class StataFile(FileSource):
    kind = "a Stata file"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._encoding = options.encoding
        super().__init__(path)

    def _read_header(self) -> Sequence[str]:
        _, header = pyreadstat.read_dta(str(self.path), metadataonly=True, encoding=BYTES)
        self._formats, self._labels = header.original_variable_types, header.variable_value_labels
        return decoded(header.column_names, self.path, self._encoding)

    def _read_columns(self, positions: list[int]) -> list[Column]:
        every_name, rows = list(self._formats), _CHUNK_CELLS // len(self.names)
        stored = [every_name[position] for position in positions]
        with _BytesReader(self.path, columns=stored, convert_categoricals=False, chunksize=rows) as chunks:
            table = pd.concat(chunks, ignore_index=True)
        return [self._column(table[name], name, self.names[at]) for name, at in zip(stored, positions, strict=True)]

    def _column(self, values: pd.Series, stored: str, name: str) -> Column:
        calendar = (self._formats[stored] or "")[:3]
        if calendar in _PERIODS:
            return Column(values.dt.to_period(_PERIODS[calendar]))
        if calendar == "%ty":  # Stata stores the year itself, to be compared as a number
            values = values.dt.year
        # The labels of .a to .z come with text keys; those values are missing.
        labels = {float(code): text for code, text in self._labels.get(stored, {}).items() if not isinstance(code, str)}
        return Column(
            to_series(decoded_column(pa.array(values), self.path, self._encoding), name),
            value_labels=dict(zip(labels, decoded(list(labels.values()), self.path, self._encoding), strict=True)),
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


class SasFile(FileSource):
    kind = "a SAS file"

    def _read_header(self) -> Sequence[str]:
        return self._parse(metadataonly=True)[1].column_names

    def _read_columns(self, positions: list[int]) -> list[Column]:
        names = [self.names[position] for position in positions]
        table, header = self._parse(usecols=names, disable_datetime_conversion=True)
        return [Column(self._series(table[name], name, header.original_variable_types[name] or "")) for name in names]

    @property
    def _is_transport(self) -> bool:
        return self.path.suffix.lower() == ".xpt"

    def _parse(self, **options: Any) -> Any:
        if self._is_transport:  # it names no encoding
            return pyreadstat.read_xport(str(self.path), encoding=BYTES, **options)
        return pyreadstat.read_sas7bdat(str(self.path), **options)

    def _series(self, values: pd.Series, name: str, shown_as: str) -> pd.Series:
        if values.dtype.kind != "f":
            texts = pa.array(values)
            return to_series(decoded_column(texts, self.path) if self._is_transport else texts, name)
        if _is_among(shown_as, _SECONDS):
            return _as_periods(_moments(values), shown_as)
        if _is_among(shown_as, _DAYS):
            return _as_periods(_moments(np.floor(values) * _DAY), shown_as)
        if _is_among(shown_as, _TIMES_OF_DAY):
            return to_series(pa.array(_moments(values)).cast(pa.time64("us")), name)
        return values


def _is_among(shown_as: str, formats: str) -> bool:
    """Whatever its width and decimals."""
    return bool(re.fullmatch(rf"({formats})\d*(\.\d*)?", shown_as, re.IGNORECASE))


def _moments(seconds: pd.Series) -> pd.Series:
    return pd.Series(_EPOCH + np.rint(seconds.to_numpy() * 1e6).astype("timedelta64[us]"))


def _as_periods(moments: pd.Series, shown_as: str) -> pd.Series:
    """Months or quarters, if the format shows those and hides no later day."""
    for formats, step in ((_MONTHS, "M"), (_QUARTERS, "Q")):
        if _is_among(shown_as, formats):
            periods = moments.dt.to_period(step)
            if ((periods.dt.to_timestamp() == moments) | moments.isna()).all():
                return periods
    return moments
