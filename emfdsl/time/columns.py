"""The times that a column holds, whether as pandas' types, as text or as numbers such as 200112."""

import contextlib
import re

import numpy as np
import pandas as pd

from emfdsl.errors import DataError, listed
from emfdsl.numerics.jit import Array
from emfdsl.time.spellings import calendar_days, parse_dates, times_in_text
from emfdsl.time.values import DAY, FREQUENCIES, MONTHS_IN, UNITS, Times, can_be_subtracted, in_one_zone, in_zone

_PLAUSIBLE_YEARS = (1500, 2300)
_NO_END = 9999  # the year that databases write for "not yet ended"
# By what follows the year in a whole number: yyyy, yyyyq, yyyymm and yyyymmdd.
_UNIT_OF_SCALE = {1: "year", 10: "quarter", 100: "month", 10_000: "day"}
_DRAWS = np.arange(64) * 0.6180339887 % 1
_NAMES_OF_UNITS = {"half-year": r"half|semes|^yh$", "quarter": r"q(ua?r?te?r|tr|$)", "month": r"mon|mth|mm|^ym$"}


class UnclearTimeError(DataError):
    """Rows can be grouped by the column, but how far apart its times are is unknown."""


def times_of(levels: pd.Index, name: str, unit: str = "") -> Times | None:
    """The times that a column's distinct values are or spell; None if any is not one.

    `unit` is what the user, or a column beside this one, suggests for numbers that could be of several.
    """
    if isinstance(levels, pd.PeriodIndex):
        return _in_range(_of_periods(levels), name)
    if isinstance(levels, pd.DatetimeIndex):
        utc = levels.tz_convert(None).to_numpy() if levels.tz else None
        return _in_range(Times.of_timestamps(levels.tz_localize(None).to_numpy(), utc), name)
    if (numbers := _numbers_in(levels)) is not None:
        return _of_numbers(numbers, name, unit)
    return times_in_text(levels, name) if pd.api.types.infer_dtype(levels) == "string" else None


def times_of_both(first: pd.Index, second: pd.Index, names: tuple[str, str]) -> tuple[Times, Times] | None:
    """Two columns that meet in a comparison, a difference or a join, if both hold times."""
    first, second = in_one_zone(first, second)
    (own, doubt), (other, other_doubt) = _tried(first, names[0]), _tried(second, names[1])
    if _scale_of(first) == _scale_of(second) != 0:  # 200103 is a quarter beside other numbers that surely are
        unit = max((each.unit for each in (own, other) if each), key=UNITS.index, default="")
        if unit != _UNIT_OF_SCALE[_scale_of(first)] and unit:
            own, other = times_of(first, names[0], unit), times_of(second, names[1], unit)
    if own and other:
        return own, other
    if error := (doubt if other or other_doubt else None) or (other_doubt if own else None):
        raise error
    return None


def as_dates(levels: pd.Index, name: str) -> pd.Index | None:
    """Dates or periods, if the levels are such or are text that spells them."""
    if pd.api.types.infer_dtype(levels) == "string":
        levels = parse_dates(levels, name)
    return levels if isinstance(levels, pd.DatetimeIndex | pd.PeriodIndex) else None


def as_dates_like(levels: pd.Index, like: pd.Index, names: tuple[str, str]) -> pd.Index:
    """Times in any spelling, as dates or periods that can stand in one column with `like`."""
    if levels.dtype == like.dtype or not len(levels):
        return levels if len(levels) else like[:0]
    own, other = times_of_both(levels, like, names) or (None, None)
    if not (own and other):
        cause = f"`{names[1]}` holds dates, and `{names[0]}` does not."
        raise DataError(cause, hint='Write a date in quotes, as in "2001-12-31".')
    if not can_be_subtracted(own, other):
        cause = f"`{names[1]}` holds {other.unit}s and `{names[0]}` {own.unit}s, which cannot stand in one column."
        raise DataError(cause, hint="Write both in one unit, as with `yearmonth(date)`.")
    if isinstance(like, pd.PeriodIndex):
        return own.dates.to_period(like.freq)
    if like.tz and own.utc is not None and own.unit == "moment":
        return pd.DatetimeIndex(own.utc, tz="UTC").tz_convert(like.tz)
    return in_zone(own.dates, like.tz)


def _tried(levels: pd.Index, name: str) -> tuple[Times | None, DataError | None]:
    """A doubt about one column matters only if the other holds times."""
    try:
        return times_of(levels, name), None
    except DataError as error:
        return None, error


def could_be_quarters(levels: pd.Index) -> bool:
    """Whether they are numbers such as 201004."""
    return _scale_of(levels) == 100 and int((levels.astype("int64") % 100).max()) <= 4


def time_named(text: str, like: pd.Index | None = None) -> Times | None:
    """The whole span that a date in quotes names, such as "2001-12", beside a column of `like`."""
    spelt = re.sub(r"^(\d{4})(?:[mM](\d\d?)|(\d\d))$", r"\1-\2\3", text)  # Stata's 2001m12, and 200112
    spelt = re.sub(r"^(\d{4})([1-4])$", r"\1Q\2", spelt)
    written = _tried(pd.Index([text]), text)[0] if not text.isdigit() else None
    if not text[:4].isdigit() or (written and written.unit == "half-year"):
        return written
    try:
        span = pd.Period(spelt)
    except ValueError:
        return written
    if isinstance(like, pd.PeriodIndex) and str(span) == text and span.freqstr[0] == like.freqstr[0]:
        span = pd.Period(text, like.freq)  # a fiscal 2005Q1 is not the calendar's
    times = _of_periods(pd.PeriodIndex([span]))
    if times.unit != "moment":
        return times
    moment = pd.DatetimeIndex([pd.Timestamp(spelt)])
    ends = pd.PeriodIndex([span + 1]).to_timestamp().to_numpy()
    return Times("moment", times.starts, ends, moment.tz_convert(None).to_numpy() if moment.tz else None)


def may_be_dates(numbers: Array) -> bool:
    """A quick look at a few rows, which spares most columns any more. Years alone are plain numbers."""
    few = _a_few(numbers)
    return not (few % 1).any() and (not len(few) or bool((_scales(few) > 1).any()))


def are_spelt_alike(first: Array, second: Array) -> bool:
    """Whether the numbers have as many digits, and agree in whether they could be quarters such as 201004."""
    own, other = (each[each > 0] for each in (_a_few(first), _a_few(second)))
    if not (len(own) and len(other)):
        own, other = (each[each > 0] for each in (first, second))
    digits = {len(f"{each.min():.0f}") if len(each) else 0 for each in (own, other)}
    if digits != {6}:
        return len(digits) == 1
    ends = [np.max(each % 100) <= 4 for each in (own, other)]
    return ends[0] == ends[1] or len(first if ends[0] else second) == 1  # a lone 201003 is a month beside months


def _a_few(numbers: Array) -> Array:
    """Drawn at uneven steps, since even ones through a panel may meet the same period every time."""
    few = numbers if len(numbers) <= len(_DRAWS) else numbers[(_DRAWS * len(numbers)).astype(np.int64)]
    return few[np.isfinite(few)]


def are_a_few_amounts(*columns: pd.Index) -> bool:
    """A few numbers can all be valid dates by chance, but those are then centuries apart."""
    if not all(each.dtype.kind in "iuf" and 0 < len(each) <= 12 for each in columns):
        return False
    for levels in columns:
        years = {int(f"{number:.0f}"[:4]) for number in levels if number >= 1000} - {_NO_END}
        if years and max(years) - min(years) > 150:
            return True
    return False


def stand_ins(levels: pd.Index) -> Array:
    """The one or two numbers, such as 0 and 999999, that alone keep a column from being dates."""
    if levels.dtype.kind not in "iuf":
        return np.empty(0)
    numbers = levels.to_numpy(float)
    if np.count_nonzero(_scales(numbers[:3]) == 0) > 2 or (numbers % 1).any():  # a count shows in its first three
        return np.empty(0)
    is_outside = _scales(numbers) == 0
    is_outside |= np.isin(numbers, [999_999, 99_999_999])
    is_rest_dated = 0 < is_outside.sum() <= 2 and any(_tried(levels[~is_outside], ""))
    return numbers[is_outside] if is_rest_dated else np.empty(0)


def are_years(numbers: Array) -> bool:
    return bool(((numbers >= _PLAUSIBLE_YEARS[0]) & (numbers <= _PLAUSIBLE_YEARS[1])).all())


def on_axis(levels: pd.Index, unit: str = "") -> pd.Index:
    """Where times stand along a chart. As numbers, 200012 and 200101 would lie far apart."""
    with contextlib.suppress(UnclearTimeError):
        if (times := times_of(levels, str(levels.name), unit)) and _scale_of(levels) != 1:
            return times.dates
    return levels


def as_written(times: Times, like: pd.Index) -> pd.Index:
    """The times as periods or numbers, if `like` holds such, and otherwise as timestamps."""
    dates = times.dates
    if isinstance(like, pd.PeriodIndex):
        return dates.to_period(like.freqstr)
    if like.dtype.kind not in "iuf":
        return dates
    year, month = dates.year.astype(np.int64), dates.month
    if not (scale := _scale_of(like)):
        return (year * 100 + month) / 100
    if times.unit == "day":
        return year * scale + month * 100 + dates.day
    return year if times.unit == "year" else year * scale + (month - 1) // MONTHS_IN[times.unit] + 1


def _of_periods(levels: pd.PeriodIndex) -> Times:
    letter = "Y" if levels.freqstr[0] == "A" else levels.freqstr[0]
    unit = {frequency: unit for unit, frequency in FREQUENCIES.items()}.get(letter)
    if unit is None:
        return Times.of_timestamps(levels.to_timestamp().to_numpy())
    first_days = levels.asfreq("D", "start").asi8  # by ordinals, as timestamps reach only three centuries
    return Times.of(unit, (np.datetime64(0, "s") + first_days * DAY))


def _in_range(times: Times, name: str) -> Times:
    if (np.abs(times.starts.astype("datetime64[Y]").astype(np.int64) + 1970) > _NO_END).any():
        raise DataError(f"`{name}` holds dates that are thousands of years away.", hint="Check their unit.")
    return times


def _numbers_in(levels: pd.Index) -> Array | None:
    if levels.dtype.kind in "iuf":
        return levels.to_numpy(float)
    is_text = len(levels) > 0 and isinstance(levels[0], str) and levels[0].isdigit()
    if is_text and levels.astype(str).str.fullmatch(r"[1-9][0-9]{3,7}").all():
        return levels.astype("int64").to_numpy(float)
    return None


def _scales(numbers: Array) -> Array:
    """For each, the power of ten that leaves a plausible year; 0 if none does."""
    scales = np.zeros(len(numbers), np.int64)
    for scale in _UNIT_OF_SCALE:
        years = numbers // scale
        is_open_end = (years == _NO_END) & (scale != 10)
        scales[((years >= _PLAUSIBLE_YEARS[0]) & (years <= _PLAUSIBLE_YEARS[1])) | is_open_end] = scale
    return scales


def _scale_of(levels: pd.Index) -> int:
    """That of all the levels, if they are whole numbers that agree in it."""
    if (numbers := _numbers_in(levels)) is None or not len(numbers):
        return 0
    scale = int(_scales(numbers[:1])[0])  # most identifiers show in the first that they are no dates
    return scale if scale and not (numbers % 1).any() and (_scales(numbers) == scale).all() else 0


def _of_numbers(numbers: Array, name: str, unit: str) -> Times | None:
    if not len(numbers):
        return None
    if (numbers != np.floor(numbers)).any():
        return _of_months_after_the_point(numbers, name, unit)
    if not (scale := _scale_of(pd.Index(numbers))):
        return None
    years, rest = np.divmod(numbers, scale)
    unit = _unit_of_numbers(years, rest, scale, name, unit)
    if unit == "day":
        starts = calendar_days(years, rest // 100, rest % 100)
    else:
        months = np.ones(len(years)) if unit == "year" else (rest - 1) * MONTHS_IN[unit] + 1
        starts = calendar_days(years, months, np.ones(len(years)))
    is_invalid = np.isnat(starts)
    if 0 < is_invalid.mean() < 0.2 and len(numbers) > 12:
        strays = listed((f"{number:.0f}" for number in numbers[is_invalid]), most=3)
        hint = "Correct or drop those rows. If these are not dates, number the periods 1, 2, 3."
        raise DataError(f"`{name}` holds dates, but the calendar has no {strays}.", hint=hint)
    return None if is_invalid.any() else Times.of(unit, starts)


def _of_months_after_the_point(numbers: Array, name: str, unit: str) -> Times | None:
    """1871.01 is January, and 1871.1 October."""
    hundredths = np.round(numbers * 100)
    years, months = np.divmod(hundredths, 100)
    is_such = np.abs(numbers * 100 - hundredths).max() < 1e-6 and ((months >= 1) & (months <= 12)).all()
    is_such = is_such and are_years(years) and (len(np.unique(months)) > 2 or unit in MONTHS_IN)
    return _of_numbers(hundredths, name, unit) if is_such else None


def _unit_of_numbers(years: Array, rest: Array, scale: int, name: str, suggested: str) -> str:
    """201004 may be April or the fourth quarter, and 20102 the second quarter or the second half."""
    usual = _UNIT_OF_SCALE[scale]
    if usual not in ("month", "quarter"):
        return usual
    longer = [unit for unit in ("half-year", "quarter") if unit != usual and rest.max() <= 12 / MONTHS_IN[unit]]
    if suggested in longer:
        return suggested
    filled = [unit for unit in longer if len(np.unique(rest)) == 12 / MONTHS_IN[unit]]
    if suggested == usual or not filled or np.ptp(years) < 1 or rest.min() < 1:
        return usual
    for unit in (filled[0], usual):
        if re.search(_NAMES_OF_UNITS[unit], name.lower()):
            return unit
    last = int(years.min() * scale + rest.max())
    steps = " or ".join(f"`step={unit.removesuffix('-year')}`" for unit in (filled[0], usual))
    hint = f"Add {steps} to `panel(...)`."
    if filled[0] == "quarter":
        hint += (
            f" Elsewhere write `yearquarter({name})` or `yearmonth({name})`; or after the file's name, "
            f'`dates({name}="%Y0%q")` or `dates({name}="%Y%m")`.'
        )
    raise UnclearTimeError(
        f"`{name}` counts from 1 to {rest.max():.0f} in each year, so {last} could be a {filled[0]} or a {usual}.",
        hint=hint,
    )
