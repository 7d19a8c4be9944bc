"""The panel's clock: what one step in time is, read from the distinct times themselves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.data.labels import Labels, level_text
from emfdsl.errors import DataError
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array

# Coarsest first: a step, and how few and how many days it can take (holidays move period ends).
_CALENDARS = (("year", 330, 400), ("quarter", 80, 100), ("month", 20, 40), ("week", 4, 10))
_PLAUSIBLE_YEARS = (1500, 2300)


@dataclass(frozen=True)
class Clock:
    ticks: Array  # for each level of the time column, steps since the first
    step: str


@dataclass(frozen=True, eq=False)
class Calendar:
    """A clock that was read from more times than a table has, as one partition's is."""

    times: pd.Index
    ticks: Array
    step: str

    def clock(self, time: Labels) -> Clock:
        return Clock(self.ticks[self.times.get_indexer(time.levels)], self.step)


def read_clock(time: Labels, entities: Codes | None, name: str) -> Clock | None:
    """None where the times have no order that can be known, as with `wave_a` and `wave_b`."""
    if not len(time.levels):
        raise DataError(f"The time column `{name}` has no values.")
    dates = as_dates(time.levels, name)
    if dates is not None:
        ticks, step = _calendar(dates, time.codes, entities)
    elif time.levels.dtype.kind in "iuf":
        ticks, step = _counted(time.levels.to_numpy(), name)
    elif time.ordered:
        ticks, step = np.arange(len(time.levels)), "level"
    else:
        return None
    return Clock(ticks - ticks.min(), step)


def as_dates(levels: pd.Index, name: str) -> pd.DatetimeIndex | None:
    """The dates that the levels are or spell, as text or as yyyymmdd, yyyymm or yyyyq numbers."""
    if isinstance(levels, pd.DatetimeIndex | pd.PeriodIndex):
        dates = levels.to_timestamp() if isinstance(levels, pd.PeriodIndex) else levels
        if (np.abs(dates.to_numpy().astype("datetime64[Y]").astype(np.int64)) > 8000).any():
            raise DataError(f"`{name}` holds dates that are thousands of years away.", mend="Check their unit.")
        return dates
    if levels.dtype.kind in "iuf":
        return _numbered_dates(levels, name)
    if pd.api.types.infer_dtype(levels) != "string":
        return None
    if levels.str.fullmatch(r"\d{4,8}").all():
        digits = levels.astype("int64")
        return _numbered_dates(digits * 100 + 1 if _are_years(digits.to_numpy()) else digits, name)
    from emfdsl.data.dates import parse_dates

    return parse_dates(levels, name)


def _numbered_dates(levels: pd.Index, name: str) -> pd.DatetimeIndex | None:
    numbers = levels.to_numpy(float)
    if (numbers % 1).any() or not len(numbers):
        return None
    if _are_years(numbers // 10) and np.isin(numbers % 10, [1, 2, 3, 4]).all():
        numbers = numbers // 10 * 100 + numbers % 10 * 3
    if _are_years(numbers // 100):
        numbers = numbers * 100 + 1
    if not _are_years(numbers // 10_000):
        return None
    month, day = numbers // 100 % 100, numbers % 100
    months = ((numbers // 10_000 - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype(np.int64)
    valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    if valid.mean() > 0.8 and not valid.all() and len(valid) > 12:
        mend = "Mend or drop those rows. If these are not dates, number the periods 1, 2, 3."
        raise DataError(f"`{name}` holds dates, but {level_text(levels[~valid][0])} is not one.", mend=mend)
    return pd.DatetimeIndex(days.astype("datetime64[s]")) if valid.all() else None


def _are_years(numbers: Array) -> bool:
    return bool(((numbers >= _PLAUSIBLE_YEARS[0]) & (numbers <= _PLAUSIBLE_YEARS[1])).all())


def _counted(numbers: Array, name: str) -> tuple[Array, str]:
    if not (numbers % 1).any():
        return numbers.astype(np.int64), "year" if _are_years(numbers) else "unit"
    for parts, step in ((4, "quarter"), (12, "month")):  # years with a fraction, as R's time series have them
        steps = (numbers - numbers.min()) * parts
        if np.abs(steps - steps.round()).max() < 0.02 and len(np.unique(steps.round())) == len(steps):
            return steps.round().astype(np.int64), step
    raise DataError(f"The times in `{name}` are not whole steps apart.", mend="Use dates, or number the periods.")


def _calendar(dates: pd.DatetimeIndex, times: Codes, entities: Codes | None) -> tuple[Array, str]:
    days = dates.to_numpy().astype("datetime64[D]").astype(np.int64)
    months = _months(days)
    # A fiscal year of 52 or 53 weeks may end a few days into the next month.
    fiscal = _months(days - 7) if np.mean(dates.day >= 24) >= 0.5 else months
    periods = {"year": fiscal // 12, "quarter": fiscal // 3, "month": months, "week": (days + 3) // 7}
    is_intraday = len(np.unique(days)) < len(days) / 2
    shared_gaps, own_gaps = np.diff(np.sort(days)), _own_gaps(days, times, entities)
    for step, fewest, most in () if is_intraday else _CALENDARS:
        all_keep_to_it = len(np.unique(periods[step])) == len(days) and shared_gaps.min(initial=most) >= fewest
        # Entities may date a period differently, and a stray row must not change everyone's clock.
        too_close, regular = np.sum(own_gaps < fewest), np.sum((own_gaps >= fewest) & (own_gaps <= most))
        if all_keep_to_it or (regular > 0.5 * len(own_gaps) and too_close <= 0.15 * len(own_gaps)):
            return periods[step], step
    if len(np.unique(days)) < len(days):
        return np.unique(dates.to_numpy(), return_inverse=True)[1], "observed time"
    if np.mean((days + 3) % 7 >= 5) > 0.22:  # nearly two days in seven are weekends
        return days, "day"
    return _trading_days(days, months), "trading day"


def _months(days: Array) -> Array:
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _own_gaps(days: Array, times: Codes, entities: Codes | None) -> Array:
    """The days between each row and the same entity's next, for enough entities to show what is usual."""
    if entities is None:
        return np.diff(np.sort(days))
    every = 1 << int(min(len(entities.values) // 20_000, entities.count // 64) // 2).bit_length()
    rows = np.flatnonzero(entities.values & (every - 1) == 0)
    rows = rows[(times.values[rows] >= 0) & (entities.values[rows] >= 0)]
    stride = 2 * (int(np.ptp(days)) + 1)
    gaps = np.diff(np.unique(entities.values[rows].astype(np.int64) * stride + days[times.values[rows]]))
    return gaps[gaps < stride // 2]


def _trading_days(days: Array, months: Array) -> Array:
    """One step from each day that appears to the next, unless a whole month lies between them."""
    order = np.argsort(days)
    ordered = days[order].astype("datetime64[D]")
    steps = np.where(np.diff(months[order]) > 1, np.busday_count(ordered[:-1], ordered[1:]), 1)
    ticks = np.empty(len(days), np.int64)
    ticks[order] = np.concatenate([[0], np.cumsum(steps)])
    return ticks
