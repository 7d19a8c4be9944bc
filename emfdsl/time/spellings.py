"""Dates written as text, in the spellings that data vendors, Stata, SAS and spreadsheets use."""

import datetime
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emfdsl.errors import DataError, SpecError, listed
from emfdsl.time.values import FREQUENCIES, Times

# Spelt out because the `calendar` module follows the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, len(name))}

_YEAR = r"(?P<year>[12]\d{3}|9999)"
_ANY_YEAR = r"(?P<year>[12]\d{3}|9999|\d\d)"
_MONTH = r"(?P<month>\d\d?)"
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_QUARTER = r"(?P<quarter>[1-4])"
_OFFSET = r"(?:(?P<zone>z|utc|gmt|[+-])(?:(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>\d\d))?)?)"
_TIME = (
    r"(?:(?:[t:]|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    rf" ?(?P<noon>[ap]m)? ?{_OFFSET}?)?"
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
    rf"{_YEAR}[-: ]?q{_QUARTER}",
    rf"q{_QUARTER}[-/ ]?{_YEAR}",
    rf"{_YEAR}[-: ]?[hs](?P<half>[12])",
    rf"h(?P<half>[12])[-/ ]?{_YEAR}",
)
# Any layout, without its group names, which `re` allows only once.
DATE_PATTERN = "(?i)^(?:" + re.sub(r"\?P<\w+>", "?:", "|".join(_LAYOUTS)) + ")$"

# What a user's own pattern may hold.
_CODES = {
    "%Y": r"(?P<year>\d{4})",
    "%y": r"(?P<year>\d\d)",
    "%q": _QUARTER,
    "%m": _MONTH,
    "%b": _NAME,
    "%B": _NAME,
    "%d": _DAY,
    "%H": r"(?P<hour>\d\d?)",
    "%I": r"(?P<hour>\d\d?)",
    "%M": r"(?P<minute>\d\d)",
    "%S": r"(?P<second>\d\d(?:\.\d+)?)",
    "%p": r"(?P<noon>[ap]m)",
    "%z": _OFFSET,
}
_PARTS = tuple(dict.fromkeys(re.findall(r"\?P<(\w+)>", "".join(_LAYOUTS))))
_WORDS = {"name": _MONTHS, "noon": {"am": 0, "pm": 12}, "zone": {"z": 0, "utc": 0, "gmt": 0, "+": 1, "-": -1}}
_EARLIEST_GUESS = 1950  # for a year of two digits

# Each part of each date as a number, NaN where its layout has no such part.
_Parts = dict[str, np.ndarray]


def parse_dates(texts: pd.Index, column: str, pattern: str = "", pivot: int | None = None) -> pd.Index | None:
    """The values of a column whose distinct texts these are, or None if they are not dates.

    Months and quarters become periods. pandas has no type for half-years, nor for several offsets from UTC in one
    column, so those stay text, in a spelling that reads the same again.
    """
    if (times := times_in_text(texts, column, pattern, pivot)) is None:
        return None
    if times.unit == "half-year":
        return pd.Index([f"{date.year}H{date.quarter // 2 + 1}" for date in times.dates])
    if times.utc is None:
        return times.dates if times.unit in ("day", "moment") else times.dates.to_period(FREQUENCIES[times.unit])
    offsets = pd.TimedeltaIndex(times.starts - times.utc)
    zones = {offset: datetime.timezone(offset) for offset in offsets.unique()}
    if len(zones) == 1:
        return times.dates.tz_localize(zones[offsets[0]])
    written = {offset: zone.tzname(None).removeprefix("UTC") or "Z" for offset, zone in zones.items()}
    return times.dates.astype(str) + offsets.map(written)


def times_in_text(texts: pd.Index, column: str, pattern: str = "", pivot: int | None = None) -> Times | None:
    """The times that distinct, non-missing `texts` spell, or None if any is not a date.

    Raises DataError where they could be read in two ways, or a few of them are not in the calendar.
    """
    strings = pa.array(texts.to_numpy(dtype=object), pa.string())
    # Most text is not dates, and its first value shows it.
    if not len(strings) or not (pattern or spelt_as_dates(strings[:1]).all()):
        return None
    parts = _split(_with_october(strings, pattern), [_layout_of(pattern)] if pattern else _LAYOUTS)
    if (unread := np.isnan(parts["year"])).any():
        if pattern:
            cause = f'`{column}` holds {_shown(texts[unread])}, which "{pattern}" does not describe.'
            raise DataError(cause, hint="Correct the pattern, or name missing codes with `missing(...)`.")
        return None
    _refuse_year_first(parts, texts, column)
    parts["year"] = _with_centuries(parts["year"], pivot, texts, column)
    if (local := _settled(parts, texts, column, is_stated=bool(pattern))) is None:
        return None
    unit = _unit_of(parts)
    return Times.of_timestamps(local, _in_utc(local, parts, texts, column)) if unit == "day" else Times.of(unit, local)


def spelt_as_dates(texts: pa.Array) -> np.ndarray:
    """Which of `texts` have the form of a date, whether or not the calendar has that day."""
    return pc.match_substring_regex(pc.utf8_trim_whitespace(texts), DATE_PATTERN).to_numpy(zero_copy_only=False)


def _layout_of(pattern: str) -> str:
    pieces = re.findall(r"%.?|[^%]+", pattern.replace("%S.%f", "%S"))
    layout = "".join(_CODES.get(piece) or re.escape(piece.lower()) for piece in pieces)
    parts = re.findall(r"\?P<(\w+)>", layout)
    is_known = all(piece in _CODES for piece in pieces if piece.startswith("%"))
    if not is_known or "year" not in parts or len(set(parts)) < len(parts):
        hint = f"It needs a year, and may hold each of {listed(_CODES, len(_CODES))} once."
        raise SpecError(f'"{pattern}" is not a pattern of dates.', hint=hint)
    return layout + _TIME if "day" in parts and not set(parts) & set(re.findall(r"\?P<(\w+)>", _TIME)) else layout


def _with_october(texts: pa.Array, pattern: str) -> pa.Array:
    """As a number, 1871.10 loses its zero. Only where February is 1871.2 is 1871.1 January."""
    if pattern != "%Y.%m" or pc.any(pc.match_substring_regex(texts, r"\.[2-9]$")).as_py():
        return texts
    return pc.replace_substring_regex(texts, r"\.1$", ".10")


def _split(texts: pa.Array, layouts: Sequence[str]) -> _Parts:
    parts = {part: np.full(len(texts), np.nan) for part in _PARTS}
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
    for layout in layouts:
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


def _refuse_year_first(parts: _Parts, texts: pd.Index, column: str) -> None:
    """15/01/02 is taken to end with its year, unless only the other reading gives months or trading days."""
    if len(texts) < 12 or not (parts["year"] < 100).all() or np.isnan(parts["left"]).any():
        return
    dates = pd.DatetimeIndex(calendar_days(2000 + parts["left"], parts["right"], parts["year"]))
    usual = pd.DatetimeIndex(calendar_days(2000 + parts["year"], parts["right"], parts["left"]))
    if not dates.hasnans and _are_regular(dates) and not _are_regular(usual.dropna()):
        mark = "/" if "/" in texts[0] else "-"
        raise DataError(
            f"The year seems to come first in `{column}`: {_shown(texts)}.",
            hint=f"After the file's name, write {_offer(column, mark, 'ymd')}, or else {_offer(column, mark, 'dmy')}.",
        )


def _are_regular(dates: pd.DatetimeIndex) -> bool:
    are_monthly = dates.is_month_end.all() or dates.is_month_start.all()
    return bool(len(dates) and (are_monthly or (len(dates) > 30 and (dates.day_of_week < 5).all())))


def _offer(column: str, mark: str, order: str) -> str:
    name = column if column.isidentifier() else f"`{column}`"
    pattern = mark.join(f"%{code}" for code in order)
    return f'`dates({name}="{pattern}")`'


def _with_centuries(years: np.ndarray, pivot: int | None, texts: pd.Index, column: str) -> np.ndarray:
    """Two-digit years end by the pivot. With none, they are the shortest span that ends by this year.

    A fixed pivot would tear a sample such as 1963 to 2020 in two.
    """
    is_short = years < 100
    if not is_short.any():
        return years
    short, this_year = np.unique(years[is_short]), datetime.date.today().year
    last = short[np.diff(short, append=short[0] + 100).argmax()]
    end = pivot or int(this_year - (this_year - last) % 100)
    full = np.where(is_short, end - (end - years) % 100, years)
    if pivot is None and (start := int(full[is_short].min())) < _EARLIEST_GUESS:
        raise DataError(
            f"The century is unknown in `{column}` ({_shown(texts[is_short])}): its years could be "
            f"{start} to {end}, or {start + 100} to {end + 100}.",
            hint=f"After the file's name, write the last year that they can mean: `pivot({end})` or "
            f"`pivot({end + 100})`. Or write the years in full.",
        )
    return full


def _settled(parts: _Parts, texts: pd.Index, column: str, is_stated: bool) -> np.ndarray | None:
    """The timestamps, under the one order of day and month that the column allows."""
    day_first = _assemble(parts, day=parts["left"], month=parts["right"])
    month_first = _assemble(parts, day=parts["right"], month=parts["left"])
    readings = [dates for dates in (day_first, month_first) if not dates.hasnans]
    if not readings:
        impossible = min(day_first.isna(), month_first.isna(), key=np.sum)
        # A few impossible days are slips. Many, or the fiscal year 2012-13, are labels of another kind.
        if is_stated or (impossible.mean() < 0.1 and texts[impossible].str.len().min() > len("2012-13")):
            cause = f"`{column}` holds dates, but the calendar has no {_shown(texts[impossible])}."
            raise DataError(cause, hint="Correct or empty those cells.")
        return None
    if len(readings) == 1 or day_first.equals(month_first):
        return readings[0].to_numpy()
    for dates in readings:
        if _are_regular_month_starts(dates):
            return dates.to_numpy()
    doubtful = texts[day_first != month_first]
    mark = "/" if "/" in doubtful[0] else "-"
    year = "Y" if re.match(r"\s*\d+.\d+.\d{4}", doubtful[0]) else "y"
    options = (_offer(column, mark, order + year) for order in ("dm", "md"))
    raise DataError(
        f"Day and month cannot be told apart in `{column}`: {_shown(doubtful)} could be read either way.",
        hint=f"After the file's name, write {' or '.join(options)}. Or write the dates year first, as in 2001-01-31.",
    )


def _assemble(parts: _Parts, day: np.ndarray, month: np.ndarray) -> pd.DatetimeIndex:
    """The dates, NaT where there is no such day or time. `day` and `month` serve where the layout left them open."""
    month = _first_known(month, parts["month"], parts["name"], 3 * parts["quarter"] - 2, 6 * parts["half"] - 5, 1)
    day = _first_known(day, parts["day"], 1)
    hour = _first_known(parts["hour"] % 12 + parts["noon"], parts["hour"], 0)
    minute, second = _first_known(parts["minute"], 0), _first_known(parts["second"], 0)
    days = calendar_days(parts["year"], month, day)
    microseconds = np.rint((hour * 3600 + minute * 60 + second) * 1e6).astype(np.int64)
    exists = (hour < 24) & (minute < 60) & (second < 61)
    return pd.DatetimeIndex(days + microseconds.astype("timedelta64[us]")).where(exists)


def calendar_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """NaT where the calendar has no such day."""
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days = months + (day - 1).astype(np.int64).astype("timedelta64[D]")
    exists = (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
    return np.where(exists, days, np.array("NaT", days.dtype)).astype("datetime64[s]")


def _unit_of(parts: _Parts) -> str:
    """The shortest that any of the dates states."""
    stating = {"day": ("day", "left"), "month": ("month", "name"), "quarter": ("quarter",), "half-year": ("half",)}
    for unit, names in stating.items():
        if not all(np.isnan(parts[name]).all() for name in names):
            return unit
    return "year"


def _in_utc(local: np.ndarray, parts: _Parts, texts: pd.Index, column: str) -> np.ndarray | None:
    has_offset = ~np.isnan(parts["zone"])
    if not has_offset.any():
        return None
    if not has_offset.all() and not pd.DatetimeIndex(local).is_normalized:
        cause = f"Some times in `{column}` have an offset from UTC, and {_shown(texts[~has_offset])} has none."
        raise DataError(cause, hint="Write an offset with all of them, or with none.")
    minutes = np.nan_to_num(parts["zone"]) * (
        60 * np.nan_to_num(parts["zone_hours"]) + np.nan_to_num(parts["zone_minutes"])
    )
    if (impossible := np.abs(minutes) >= 24 * 60).any():
        raise DataError(f"In `{column}`, {_shown(texts[impossible])} is a day or more from UTC.", hint="Correct it.")
    return local - minutes.astype(np.int64).astype("timedelta64[m]")


def _first_known(values: np.ndarray, *fallbacks: np.ndarray | int) -> np.ndarray:
    for fallback in fallbacks:
        values = np.where(np.isnan(values), fallback, values)
    return values


def _are_regular_month_starts(dates: pd.DatetimeIndex) -> bool:
    """Evenly spaced firsts of the month over more than a year; read the other way, they are a few days each January."""
    months = np.unique(dates.year * 12 + dates.month)
    return bool((dates.day == 1).all() and np.ptp(months) > 12 and len(np.unique(np.diff(months))) == 1)


def _shown(texts: pd.Index) -> str:
    return listed((f"`{text}`" for text in texts), most=3)
