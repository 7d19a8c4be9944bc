"""The panel's clock: what one step in time is, read from the distinct times themselves."""

from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import pandas as pd

from emfdsl.data.labels import Labels, level_text, places_in
from emfdsl.errors import DataError
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array

# Coarsest first: a step, and how few and how many days it can take (holidays move period ends).
_CALENDARS = {"year": (330, 400), "quarter": (80, 100), "month": (20, 40), "week": (4, 10)}
_PLAUSIBLE_YEARS = (1500, 2300)
MONTHS_IN = {"year": 12, "quarter": 3, "month": 1}
FREQUENCIES = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D"}  # as pandas names them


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
        return Clock(self.ticks[places_in(self.times, time.levels)], self.step)


def read_clock(time: Labels, entities: Codes | None, name: str) -> Clock | None:
    """None where the times have no order that can be known, as with `wave_a` and `wave_b`."""
    if not len(time.levels):
        raise DataError(f"The time column `{name}` has no values.")
    dates = as_dates(time.levels, name)
    if dates is not None:
        ticks, step = _calendar(dates, time.codes, entities)
        if step == "observed time" and time.holds_dates:  # in which an hour that the clock repeats comes twice
            ticks = time.levels.argsort().argsort()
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
        dates = levels.to_timestamp() if isinstance(levels, pd.PeriodIndex) else levels.tz_localize(None)
        # Databases write "no end" as 9999-12-31, which must pass.
        if (np.abs(dates.to_numpy().astype("datetime64[Y]").astype(np.int64) + 1970) > 9999).any():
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


def in_zone(dates: pd.DatetimeIndex, zone: tzinfo | None) -> pd.DatetimeIndex:
    """The moments at which the zone's clocks show these dates: the first, where they show one twice."""
    return dates.tz_localize(zone, ambiguous=np.ones(len(dates), bool), nonexistent="shift_forward")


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


def day_numbers(dates: pd.DatetimeIndex) -> Array:
    return dates.to_numpy().astype("datetime64[D]").astype(np.int64)


def period_numbers(days: Array, step: str) -> Array:
    """The year, quarter, month, week or day that holds each day, counted from 1970. A week begins on Monday."""
    if step in MONTHS_IN:
        return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) // MONTHS_IN[step]
    return (days + 3) // 7 if step == "week" else days


def _calendar(dates: pd.DatetimeIndex, times: Codes, entities: Codes | None) -> tuple[Array, str]:
    days = day_numbers(dates)
    distinct = len(np.unique(days))
    is_intraday = distinct < len(days) / 2
    if not is_intraday:
        # A fiscal year of 52 or 53 weeks may end a few days into the next month.
        spill = 7 * int(np.mean(dates.day >= 24) >= 0.5)
        spacing = _Spacing(days, *_successive_days(days, times, entities), spill)
        if step := spacing.regular_step() or spacing.sparse_step():
            return spacing.periods(days, step), step
    if distinct < len(days):
        return np.unique(dates.to_numpy(), return_inverse=True)[1], "observed time"
    if np.mean((days + 3) % 7 >= 5) > 0.22:  # nearly two days in seven are weekends
        return days, "day"
    return _trading_days(days), "trading day"


@dataclass(frozen=True, eq=False)
class _Spacing:
    """How a table's days are spread over the calendar."""

    days: Array  # of each level of the time column
    own: Array  # of a sample of entities, each one's in order
    follows: Array  # for each of those but the first, whether it is the same entity's as the one before
    spill: int  # the days by which a year or quarter may end late

    def periods(self, days: Array, step: str) -> Array:
        return period_numbers(days - self.spill * (step in ("year", "quarter")), step)

    def regular_step(self) -> str | None:
        """The coarsest period that all the dates keep to, or most of the entities' own."""
        shared, gaps = np.diff(np.sort(self.days)), np.diff(self.own)[self.follows]
        for step, (fewest, most) in _CALENDARS.items():
            if shared.min(initial=most) >= fewest and len(np.unique(self.periods(self.days, step))) == len(self.days):
                return step
            # Entities may date a period differently, and a stray row must not change everyone's clock.
            too_close, regular = np.sum(gaps < fewest), np.sum((gaps >= fewest) & (gaps <= most))
            if regular > 0.5 * len(gaps) and too_close <= 0.15 * len(gaps):
                return step
        return None

    def sparse_step(self) -> str | None:
        """For half-years, or a survey's waves, dated by entity: the period in which hardly any is seen twice."""
        gaps = np.diff(self.own)[self.follows]
        if 3 * len(gaps) <= len(self.own):  # most entities are seen once
            return None
        for step in ("year", "quarter"):
            repeats = np.diff(self.periods(self.own, step))[self.follows] == 0
            if np.median(gaps) >= _CALENDARS[step][0] and repeats.mean() <= 0.01:
                return step
        return None


def _successive_days(days: Array, times: Codes, entities: Codes | None) -> tuple[Array, Array]:
    """`_Spacing.own` and `follows`, for enough entities to show what is usual."""
    if entities is None:
        return np.sort(days), np.ones(len(days) - 1, bool)
    every = 1 << int(min(len(entities.values) // 20_000, entities.count // 64) // 2).bit_length()
    rows = np.flatnonzero(entities.values & (every - 1) == 0)
    rows = rows[(times.values[rows] >= 0) & (entities.values[rows] >= 0)]
    first, span = days.min(), int(np.ptp(days)) + 1
    keys = entities.values[rows].astype(np.int64) * span + (days - first)[times.values[rows]]
    owners, offsets = np.divmod(np.unique(keys), span)
    return first + offsets, np.diff(owners) == 0


def _trading_days(days: Array) -> Array:
    """One step from each day that appears to the next, unless a whole month lies between them."""
    order = np.argsort(days)
    ordered = days[order].astype("datetime64[D]")
    skips_a_month = np.diff(period_numbers(days[order], "month")) > 1
    steps = np.where(skips_a_month, np.busday_count(ordered[:-1], ordered[1:]), 1)
    ticks = np.empty(len(days), np.int64)
    ticks[order] = np.concatenate([[0], np.cumsum(steps)])
    return ticks
