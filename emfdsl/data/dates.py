"""Dates written as text, in the spellings that data vendors, Stata, SAS and spreadsheets use."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emfdsl.errors import DataError, listed

# Spelt out because the `calendar` module follows the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, len(name))}

_YEAR = r"(?P<year>[12]\d{3}|9999)"
_ANY_YEAR = r"(?P<year>[12]\d{3}|9999|\d\d)"
_MONTH = r"(?P<month>\d\d?)"
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
# A UTC offset is matched and ignored: the local date is the trading day.
_TIME = (
    r"(?:(?:[t:]|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|[+-]\d\d(?::?\d\d)?)?)?"
)
_LAYOUTS = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_TIME}",
    rf"(?P<left>\d\d?)[-/](?P<right>\d\d?)[-/]{_ANY_YEAR}{_TIME}",
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}{_TIME}",
    rf"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d){_TIME}",
    rf"{_DAY}\.?[-/ ]?{_NAME}[-/, ]*{_ANY_YEAR}{_TIME}",
    rf"{_NAME}[-/ ]{_DAY}[-/, ]+{_ANY_YEAR}{_TIME}",
    rf"{_YEAR}[-/ ]?{_NAME}(?:[-/ ]?{_DAY})?",
    rf"{_NAME}[-/, ]*{_ANY_YEAR}",
    rf"{_YEAR}(?:[-/]|[- ]?m){_MONTH}",
    rf"{_MONTH}[-/]{_YEAR}",
    rf"{_YEAR}[-: ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[-/ ]?{_YEAR}",
)
# Any layout, without its group names, which `re` allows only once.
DATE_PATTERN = "(?i)^(?:" + re.sub(r"\?P<\w+>", "?:", "|".join(_LAYOUTS)) + ")$"
_PARTS = ("year", "month", "name", "quarter", "day", "left", "right", "hour", "minute", "second", "half")
_WORDS = {"name": _MONTHS, "half": {"am": 0, "pm": 12}}

# Each part of each date as a number, NaN where its layout has no such part.
_Parts = dict[str, np.ndarray]


def parse_dates(texts: pd.Index, column: str) -> pd.DatetimeIndex | None:
    """The dates that distinct, non-missing `texts` spell, or None if any is not a date.

    A month or quarter is its first day. Raises DataError if day and month cannot be told apart, or if a few of the
    dates are not in the calendar.
    """
    strings = pa.array(texts.to_numpy(dtype=object), pa.string())
    # Most text is not dates, and its first value shows it.
    if not len(strings) or not spelt_as_dates(strings[:1]).all():
        return None
    parts = _split(strings)
    if np.isnan(parts["year"]).any():
        return None
    parts["year"] = _with_centuries(parts["year"])
    day_first = _assemble(parts, day=parts["left"], month=parts["right"])
    month_first = _assemble(parts, day=parts["right"], month=parts["left"])
    readings = [dates for dates in (day_first, month_first) if not dates.hasnans]
    if not readings:
        _refuse_strays(texts, min(day_first.isna(), month_first.isna(), key=np.sum), column)
    if len(readings) < 2 or day_first.equals(month_first):
        return readings[0] if readings else None
    for dates in readings:
        if _are_regular_month_starts(dates):
            return dates
    doubtful = (f"`{text}`" for text in texts[day_first != month_first])
    raise DataError(
        f"Day and month cannot be told apart in `{column}`: {listed(doubtful, most=3)} could be read either way.",
        mend="Write the dates year first, as in 2001-01-31.",
    )


def _refuse_strays(texts: pd.Index, impossible: np.ndarray, column: str) -> None:
    """A few impossible days are slips. Many, or the fiscal year 2012-13, are labels of another kind."""
    if impossible.mean() < 0.1 and texts[impossible].str.len().min() > len("2012-13"):
        strays = listed((f"`{text}`" for text in texts[impossible]), most=3)
        raise DataError(
            f"`{column}` holds dates, but the calendar has no {strays}.", mend="Correct or empty those cells."
        )


def spelt_as_dates(texts: pa.Array) -> np.ndarray:
    """Which of `texts` have the form of a date, whether or not the calendar has that day."""
    return pc.match_substring_regex(pc.utf8_trim_whitespace(texts), DATE_PATTERN).to_numpy(zero_copy_only=False)


def _split(texts: pa.Array) -> _Parts:
    parts = {part: np.full(len(texts), np.nan) for part in _PARTS}
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
    for layout in _LAYOUTS:
        unread = np.flatnonzero(np.isnan(parts["year"]))
        if not len(unread):
            break
        found = pc.extract_regex(texts.take(unread), f"^{layout}$")
        for field, written in zip(found.type, found.flatten(), strict=True):
            parts[field.name][unread] = _as_numbers(written, field.name)
    return parts


def _as_numbers(written: pa.Array, part: str) -> np.ndarray:
    if words := _WORDS.get(part):
        numbers = pa.array(words.values()).take(pc.index_in(written, pa.array(words.keys())))
    else:
        numbers = pc.if_else(pc.equal(written, ""), None, written)
    return numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _with_centuries(years: np.ndarray) -> np.ndarray:
    """Reads two-digit years as the shortest span that ends between 1950 and 2049.

    A fixed pivot would tear a sample such as 1963 to 2020 in two.
    """
    short = np.unique(years[years < 100])
    if not len(short):
        return years
    last = short[np.diff(short, append=short[0] + 100).argmax()]
    end = last + (2000 if last < 50 else 1900)
    return np.where(years < 100, end - (last - years) % 100, years)


def _assemble(parts: _Parts, day: np.ndarray, month: np.ndarray) -> pd.DatetimeIndex:
    """The dates, NaT where there is no such day or time. `day` and `month` serve where the layout left them open."""
    month = _first_known(month, parts["month"], parts["name"], 3 * parts["quarter"] - 2)
    day = _first_known(day, parts["day"], 1)
    hour = _first_known(parts["hour"] % 12 + parts["half"], parts["hour"], 0)
    minute, second = _first_known(parts["minute"], 0), _first_known(parts["second"], 0)
    months = ((parts["year"] - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days = months + (day - 1).astype(np.int64).astype("timedelta64[D]")
    microseconds = np.rint((hour * 3600 + minute * 60 + second) * 1e6).astype(np.int64)
    exists = (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
    exists &= (hour < 24) & (minute < 60) & (second < 61)
    return pd.DatetimeIndex(days + microseconds.astype("timedelta64[us]")).where(exists)


def _first_known(values: np.ndarray, *fallbacks: np.ndarray | int) -> np.ndarray:
    for fallback in fallbacks:
        values = np.where(np.isnan(values), fallback, values)
    return values


def _are_regular_month_starts(dates: pd.DatetimeIndex) -> bool:
    """Evenly spaced firsts of the month over more than a year; read the other way, they are a few days each January."""
    months = np.unique(dates.year * 12 + dates.month)
    return bool((dates.day == 1).all() and np.ptp(months) > 12 and len(np.unique(np.diff(months))) == 1)
