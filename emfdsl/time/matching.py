"""Two tables' times as keys of a join: equal where they are the same time, or where one holds the other."""

from typing import NamedTuple

import numpy as np

from emfdsl.errors import DataError
from emfdsl.numerics.jit import Array
from emfdsl.time.values import MONTHS_IN, Times, is_longer, on_one_clock, period_numbers


class Match(NamedTuple):
    left: Array  # a key for each of that side's times
    right: Array
    unit: str  # that they were matched by, if that took a decision


def match_times(left: Times, right: Times, names: tuple[str, str]) -> Match:
    """The right's rows are added to the left's, so it is the right's dates that may stand for whole periods."""
    own, theirs = _period_of(left), _period_of(right)
    if is_longer(theirs, right.unit) and is_longer(theirs, left.unit):
        # A year's end says nothing of the months before it, unless the left names the same years.
        is_whole = right.begin_months or (own == theirs and left.begin_months)
        if is_whole or not is_longer(left.unit, "week"):
            return _by_period(left, right, theirs if is_whole else "month")
    if is_longer(left.unit, "day") or is_longer(right.unit, "day"):
        return _mirrored(_within(right, left)) if is_longer(left.unit, right.unit) else _within(left, right)
    if _are_monthly(left) and _are_monthly(right):
        return _by_period(left, right, "month")
    if is_longer(own, "day"):
        _refuse_lost_periods(left, right, own, names)
    if left.unit != right.unit:
        return _by_period(left, right, "day")
    return Match(*on_one_clock(left, right), "")


def _period_of(times: Times) -> str:
    """The period that a series of dates stands for, where it has one after another's first day, or last."""
    if times.unit != "day" or len(times) < 3 or not _are_monthly(times):
        return times.unit
    months = np.unique(period_numbers(times.days, "month"))
    phase = 0 if times.begin_months else 1
    for unit, size in MONTHS_IN.items():
        if not ((months + phase) % size).any() and np.mean(np.diff(months) == size) > 0.5:
            return unit
    return times.unit


def _end_months(times: Times) -> bool:
    return times.end_months and times.in_periods("month").is_unique


def _are_monthly(times: Times) -> bool:
    return times.begin_months or _end_months(times)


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
            mend=f"Put the file of days first, so that each day gets its {unit}'s row, or join files of one frequency.",
        )
