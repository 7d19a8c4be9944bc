"""The one kind of value that every spelling of time becomes, and how two of them compare and subtract."""

from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import pandas as pd

from emfdsl.errors import DataError
from emfdsl.numerics.jit import Array

UNITS = ("moment", "day", "week", "month", "quarter", "half-year", "year")  # shortest first
MONTHS_IN = {"year": 12, "half-year": 6, "quarter": 3, "month": 1}
DAYS_IN = {"week": 7, "day": 1}
FREQUENCIES = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D"}  # as pandas names them
DAY = np.timedelta64(1, "D")
_MOST_STEPS = 1_000_000
_DAYS_OF_NANOSECONDS = 106_000  # they reach this far from 1970


@dataclass(frozen=True, eq=False)
class Times:
    """Spans of one unit, such as months or days, or else moments. The arrays are datetime64, with NaT for missing."""

    unit: str
    starts: Array  # by the local clock, as written
    ends: Array  # the first instant after each; a moment's is itself
    utc: Array | None = None  # the starts in universal time, where a zone or an offset gives that

    @classmethod
    def of(cls, unit: str, starts: Array, utc: Array | None = None) -> "Times":
        if unit in MONTHS_IN:
            ends = starts.astype("datetime64[M]") + np.timedelta64(MONTHS_IN[unit], "M")
            return cls(unit, starts.astype("datetime64[s]"), ends.astype("datetime64[s]"))
        return cls(unit, starts, starts + DAYS_IN.get(unit, 0) * DAY, utc)

    @classmethod
    def of_timestamps(cls, local: Array, utc: Array | None = None) -> "Times":
        """Timestamps that are all at midnight are days, which are the same in any zone."""
        if (local == local.astype("datetime64[D]")).all():
            return cls.of("day", local)
        return cls.of("moment", local, utc)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def dates(self) -> pd.DatetimeIndex:
        """The starts, for their calendar's fields."""
        return pd.DatetimeIndex(self.starts)

    @property
    def days(self) -> Array:
        """The day on which each starts, counted from 1970."""
        return self.starts.astype("datetime64[D]").astype(np.int64)

    @property
    def last_days(self) -> Array:
        """A period is known by its end, as a fiscal year is."""
        return self.days if self.unit == "moment" else self.ends.astype("datetime64[D]").astype(np.int64) - 1

    @property
    def begin_months(self) -> bool:
        return self.unit == "day" and bool((self.dates.day == 1).all())

    @property
    def end_months(self) -> bool:
        """Whether all are days in a month's last week, as last trading days are."""
        dates = self.dates
        return self.unit == "day" and bool((dates.days_in_month - dates.day < 7).all())

    def take(self, positions: Array) -> "Times":
        """-1 gives a missing value."""

        def taken(values: Array) -> Array:
            return np.append(values, np.array("NaT", values.dtype))[positions]

        return Times(self.unit, taken(self.starts), taken(self.ends), None if self.utc is None else taken(self.utc))

    def in_periods(self, unit: str) -> pd.PeriodIndex:
        """The calendar's periods in which they end."""
        return periods_numbered(period_numbers(self.last_days, unit), unit)


def period_numbers(days: Array, unit: str) -> Array:
    """The calendar's period that holds each day, counted from 1970. A week begins on Monday."""
    if unit in MONTHS_IN:
        return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) // MONTHS_IN[unit]
    return (days + 3) // 7 if unit == "week" else days


def periods_numbered(numbers: Array, unit: str) -> pd.PeriodIndex:
    first = 1 if unit == "week" else 0  # pandas counts weeks from one
    return pd.PeriodIndex.from_ordinals(numbers + first, freq=FREQUENCIES[unit])


def ticks_in_a_day(timestamps: np.dtype) -> int:
    return max(1, int(DAY // np.timedelta64(1, np.datetime_data(timestamps)[0])))  # type: ignore[call-overload]


def moved(times: pd.Index, steps: Array, name: str) -> pd.Index:
    """Each period so many periods on, or each date so many days, by its own clock."""
    is_period = isinstance(times, pd.PeriodIndex)
    if is_period and (steps % 1).any():
        cause = f"`{name}` holds periods, which move only by whole numbers."
        raise DataError(cause, hint="Round the number, as with `floor`.")
    if np.abs(steps).max(initial=0) > _MOST_STEPS:
        cause = f"`{name}` would move by {np.abs(steps).max():,.0f} {'periods' if is_period else 'days'}."
        raise DataError(cause, hint="Check the number's unit, and make any missing codes missing.")
    if is_period:
        return times + steps.astype(np.int64)
    local = times.tz_localize(None).to_numpy()
    is_near = np.abs(local.astype("datetime64[D]").astype(np.int64) + steps).max(initial=0) < _DAYS_OF_NANOSECONDS
    if not is_near or (steps % 1).any():
        local = local.astype("datetime64[us]")
    days, fraction = np.divmod(steps, 1)
    ticks = ticks_in_a_day(local.dtype)
    offsets = days.astype(np.int64) * ticks + np.round(fraction * ticks).astype(np.int64)
    return in_zone(pd.DatetimeIndex((local.view(np.int64) + offsets).view(local.dtype)), times.tz)


def in_one_resolution(columns: list[pd.Index]) -> list[pd.Index]:
    """Microseconds where they differ, as nanoseconds do not reach the year 9999."""
    return columns if len({each.dtype for each in columns}) == 1 else [each.as_unit("us") for each in columns]


def weekdays(days: Array) -> Array:
    """0 is Monday."""
    return (days + 3) % 7


def is_longer(unit: str, other: str) -> bool:
    return UNITS.index(unit) > UNITS.index(other)


def sides(first: Times, second: Times) -> Array:
    """-1, 0 or 1 where the first is before the second, level with it or after it.

    A time is level with a longer one that holds it: June with its year, and any hour with its day.
    """
    if is_longer(first.unit, second.unit):
        return -sides(second, first)
    if first.unit == second.unit != "moment":
        return np.sign(difference(first, second))
    own, start = on_one_clock(first, second)
    if first.unit != "moment":
        own = first.ends - DAY  # its last day decides, as a week may lie in two months
    is_after = (own > start) & (own - start >= second.ends - second.starts)
    return np.where(np.isnat(own) | np.isnat(start), np.nan, is_after.astype(float) - (own < start))


def can_be_subtracted(first: Times, second: Times) -> bool:
    return first.unit == second.unit or {first.unit, second.unit} == {"day", "moment"}


def difference(first: Times, second: Times) -> Array:
    """The first less the second: periods in their own unit, and dates and moments in days."""
    if first.unit in ("day", "moment"):
        own, other = on_one_clock(first, second)
        return (own - other) / DAY
    own, other = (
        np.where(np.isnat(each.starts), np.nan, period_numbers(each.last_days, each.unit)) for each in (first, second)
    )
    return own - other


def on_one_clock(first: Times, second: Times) -> tuple[Array, Array]:
    """Their starts: in universal time where both have it, and otherwise as written."""
    own, other = first.starts, second.starts
    if first.utc is not None and second.utc is not None:
        own, other = first.utc, second.utc
    if own.dtype == other.dtype:
        return own, other
    return own.astype("datetime64[us]"), other.astype("datetime64[us]")  # nanoseconds reach only three centuries


def in_zone(dates: pd.DatetimeIndex, zone: tzinfo | None) -> pd.DatetimeIndex:
    """The moments at which the zone's clocks show these dates: the first, where they show one twice."""
    return dates.tz_localize(zone, ambiguous=np.ones(len(dates), bool), nonexistent="shift_forward")


def in_one_zone(first: pd.Index, second: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Moments from two time zones, in one. Where both are all at midnight they are dates, the same in any zone."""
    if not (getattr(first, "tz", None) and getattr(second, "tz", None)):
        return first, second
    are_dates = [bool(each.tz_localize(None).dropna().is_normalized) for each in (first, second)]
    if all(are_dates):
        return first, second
    return (first.tz_convert(second.tz), second) if are_dates[1] else (first, second.tz_convert(first.tz))


def in_zone_of(like: pd.Index, moments: pd.Index) -> pd.Index:
    """The moments in the zone of `like`, wherever `in_one_zone` would move either."""
    own, moved = in_one_zone(like, moments)
    return moved if own is like else moments.tz_convert(like.tz)
