"""Two tables' times as keys of a join: equal where they are the same time, or where one holds the other."""

from typing import NamedTuple

import numpy as np

from emfdsl.errors import DataError
from emfdsl.numerics.jit import Array
from emfdsl.time.values import DAYS_IN, MONTHS_IN, Times, is_longer, on_one_clock, period_numbers, ticks_in_a_day


class Match(NamedTuple):
    left: Array  # a key for each of that side's times
    right: Array
    unit: str  # that they were matched by, if that took a decision


class TimeKey(NamedTuple):
    """One table's distinct times, and the rows that have each."""

    times: Times
    rows: Array
    name: str

    def _mostly(self, share: float, marks: Array) -> bool:
        return self.times.unit == "day" and bool(self.rows[marks].sum() >= share * self.rows.sum())

    @property
    def is_monthly(self) -> bool:
        """Whether nearly all its rows are dated early in a month, or nearly all late."""
        dates = self.times.dates
        return self._mostly(0.9, dates.day <= 4) or self._mostly(0.9, dates.days_in_month - dates.day < 7)

    @property
    def begins_periods(self) -> bool:
        return self._mostly(0.8, _is_at_edge(self.times.days, 1))

    @property
    def period(self) -> str:
        """What its dates stand for, where they are one period's first day after another's, or last."""
        days = self.times.days
        if not (self.is_monthly and (self.begins_periods or self._mostly(0.8, _is_at_edge(days, -1)))):
            return self.times.unit
        months = np.unique(period_numbers(days, "month"))
        phase = 0 if self.begins_periods else 1
        for unit, size in MONTHS_IN.items():
            if len(months) > 2 and not ((months + phase) % size).any() and np.mean(np.diff(months) == size) > 0.5:
                return unit
        return self.times.unit


def _is_at_edge(days: Array, direction: int) -> Array:
    """Whether no weekday of its month comes before it; or with -1, after it."""
    dates = days.astype("datetime64[D]")
    neighbours = np.busday_offset(dates, -direction, "forward" if direction > 0 else "backward")
    return neighbours.astype("datetime64[M]") != dates.astype("datetime64[M]")


def match_times(own: TimeKey, other: TimeKey) -> Match:
    """The right's rows are added to the left's, so it is the right's dates that may stand for whole periods."""
    left, right = own.times, other.times
    if left.unit == right.unit == "day" and np.array_equal(np.sort(left.days), np.sort(right.days)):
        return _by_period(left, right, "day")
    if is_longer(other.period, right.unit) and is_longer(other.period, left.unit):
        # A year's end says nothing of the months before it, unless the left names the same years.
        is_whole = other.begins_periods or (own.period == other.period and own.begins_periods)
        if is_whole or not is_longer(left.unit, "week"):
            return _by_period(left, right, other.period if is_whole else "month")
    if is_longer(left.unit, "day") or is_longer(right.unit, "day"):
        return _mirrored(_within(right, left)) if is_longer(left.unit, right.unit) else _within(left, right)
    are_one_a_month = all(each.in_periods("month").is_unique for each in (left, right))
    if own.is_monthly and other.is_monthly and (own.period != "day" or are_one_a_month):
        return _by_period(left, right, "month")
    if is_longer(own.period, "day"):
        _refuse_lost_periods(left, right, own.period, (own.name, other.name))
    if left.unit != right.unit:
        return _by_period(left, right, "day")
    return Match(*on_one_clock(left, right), "")


def on_one_scale(first: Times, second: Times) -> tuple[Array, Array, int]:
    """Both as whole numbers that compare as they do, and how many of those make a day or a period.

    A time is level with a longer one that holds it, so both count the longer's periods, which may be fiscal.
    """
    longer = first if is_longer(first.unit, second.unit) else second
    if longer.unit == "moment":
        own, other = on_one_clock(first, second)
        return own.view(np.int64), other.view(np.int64), ticks_in_a_day(own.dtype)
    if first.unit == second.unit or longer.unit == "day":
        return period_numbers(first.last_days, longer.unit), period_numbers(second.last_days, longer.unit), 1
    unit, size = ("day", DAYS_IN["week"]) if longer.unit == "week" else ("month", MONTHS_IN[longer.unit])
    origin = period_numbers(longer.days[:1], unit)
    own, other = ((period_numbers(each.last_days, unit) - origin) // size for each in (first, second))
    return own, other, 1


def _by_period(left: Times, right: Times, unit: str) -> Match:
    own, theirs = (period_numbers(each.last_days, unit) for each in (left, right))
    is_as_written = left.unit == right.unit and np.isin(own, theirs).sum() == np.isin(left.days, right.days).sum()
    return Match(own, theirs, "" if is_as_written else unit)


def _within(shorter: Times, longer: Times) -> Match:
    """By the longer's own periods, which may be fiscal. A time that none of them holds matches nothing."""
    if shorter.unit == longer.unit:
        return Match(period_numbers(shorter.last_days, longer.unit), period_numbers(longer.last_days, longer.unit), "")
    ends, firsts = np.unique(longer.last_days, return_index=True)
    places = np.searchsorted(ends, shorter.last_days).clip(max=len(ends) - 1)
    is_held = (longer.days[firsts][places] <= shorter.last_days) & (shorter.last_days <= ends[places])
    unmatched = -1 - np.arange(len(shorter))
    return Match(np.where(is_held, places, unmatched), np.searchsorted(ends, longer.last_days), longer.unit)


def _mirrored(match: Match) -> Match:
    return Match(match.right, match.left, match.unit)


def _refuse_lost_periods(periods: Times, days: Times, unit: str, names: tuple[str, str]) -> None:
    """A month's end finds that day's row, unless markets were shut. Then the month would be lost unseen."""
    is_covered = periods.in_periods("month").isin(days.in_periods("month"))
    is_covered &= (days.days.min() <= periods.days) & (periods.days <= days.days.max())
    is_lost = is_covered & ~np.isin(periods.days, days.days)
    if is_lost.any() and len(days) > 2 * is_covered.sum():
        raise DataError(
            f"The keys cannot be matched: {names[0]} holds {unit}s, but {names[1]} holds days, and lacks "
            f"{periods.dates[is_lost][0].date()}.",
            hint=f"Put the file of days first, so that each day gets its {unit}'s row, or join files of one frequency.",
        )
