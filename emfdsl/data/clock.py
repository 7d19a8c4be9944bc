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
        return levels.to_timestamp() if isinstance(levels, pd.PeriodIndex) else levels
    if levels.dtype.kind not in "iuf":
        if pd.api.types.infer_dtype(levels) != "string":
            return None
        if levels.str.fullmatch(r"\d{4,8}").all():
            digits = levels.astype("int64")
            return as_dates(digits * 100 + 1 if _are_years(digits.to_numpy()) else digits, name)
        from emfdsl.data.dates import parse_dates

        return parse_dates(levels, name)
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
    months = dates.to_numpy().astype("datetime64[M]").astype(np.int64)
    periods = {"year": months // 12, "quarter": months // 3, "month": months, "week": (days + 3) // 7}
    shared = np.sort(days)
    for step, fewest, most in _CALENDARS:
        distinct = np.unique(periods[step])
        if len(distinct) == len(days) and np.diff(shared).min(initial=most) >= fewest:
            return periods[step], step
        # Entities may date one period differently, as firms do their fiscal year ends.
        if entities and entities.sizes.max(initial=0) <= len(distinct):
            gaps = _own_gaps(days, times, entities)
            if len(gaps) and gaps.min() > 0 and np.mean(gaps < fewest) < 0.05 and np.median(gaps) <= most:
                return periods[step], step
    if len(np.unique(days)) < len(days):
        return np.unique(dates.to_numpy(), return_inverse=True)[1], "observed time"
    if np.mean((days + 3) % 7 >= 5) > 0.22:  # nearly two days in seven are weekends
        return days, "day"
    return _trading_days(days, months), "trading day"


def _own_gaps(days: Array, times: Codes, entities: Codes) -> Array:
    """The days between each row and the same entity's next."""
    placed = (times.values >= 0) & (entities.values >= 0)
    stride = 2 * (int(np.ptp(days)) + 1)
    gaps = np.diff(np.sort(entities.values[placed].astype(np.int64) * stride + days[times.values[placed]]))
    return gaps[gaps < stride // 2]


def _trading_days(days: Array, months: Array) -> Array:
    """One step from each day that appears to the next, unless a whole month lies between them."""
    order = np.argsort(days)
    ordered = days[order].astype("datetime64[D]")
    steps = np.where(np.diff(months[order]) > 1, np.busday_count(ordered[:-1], ordered[1:]), 1)
    ticks = np.empty(len(days), np.int64)
    ticks[order] = np.concatenate([[0], np.cumsum(steps)])
    return ticks
