"""SAS data sets (.sas7bdat) and transport files (.xpt)."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat

from emfdsl.data.files.base import FileSource
from emfdsl.data.files.typed import BYTES, decoded_column, to_series
from emfdsl.data.source import Column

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
