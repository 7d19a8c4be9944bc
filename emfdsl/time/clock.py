"""The panel's clock: what one step in time is, read from the times themselves.

It never merges two dates that one entity keeps apart as a rule, and never invents gaps.
"""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.errors import DataError
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import Array
from emfdsl.time.columns import UnclearTimeError, are_years, stand_ins, times_of
from emfdsl.time.values import DAYS_IN, MONTHS_IN, Times, is_longer, period_numbers, weekdays

# Longest first: a period, and how few and how many days it can take (holidays move period ends).
_CALENDARS = {"year": (330, 400), "half-year": (165, 200), "quarter": (80, 100), "month": (20, 40), "week": (4, 10)}
_DAYS_IN_A_MONTH = 365.2425 / 12
_SPILL = 7  # the days by which a fiscal period of whole weeks may run into the next month
_MISCOUNTED = 0.02  # the share of regular gaps that a period may count as no step, or two, as fiscal years change
_LONGEST_CLOSURE = 14  # days from one trading day to the next, across the longest holidays
_SATURDAY, _WHOLE_WEEK = 5, 0b1111111


@dataclass(frozen=True, eq=False)
class Clock:
    levels: pd.Index  # the time column's distinct values
    ticks: Array  # for each, the steps since the first
    step: str  # a unit, or "trading day", "observed time", "level", "unit", or one such as "28-day period"
    times: Times | None = None  # the levels, where they are dates
    spacing: float = 0.0  # the days in a step that is no calendar period
    weeks_differ: bool = False  # whether some entities trade on days of the week on which others never do

    @property
    def joins_dates(self) -> bool:
        """Whether some period holds several, as where fiscal years end in different months."""
        return len(np.unique(self.ticks)) < len(self.ticks)

    @property
    def stride(self) -> int:
        """The steps of which every two periods are a multiple apart: 5 for a census in every fifth year."""
        return int(np.gcd.reduce(self.ticks)) or 1


def read_clock(
    levels: pd.Index, name: str, time: Codes, entities: Codes | None, step: str = "", like: Clock | None = None
) -> Clock:
    """`time` gives each row's level, and `step` is the user's own, if any. New rows keep the step of `like`."""
    if not len(time.values):
        raise DataError("The table has no rows, and so no periods.", hint="See which step dropped the last of them.")
    if not len(levels):
        raise DataError(f"The time column `{name}` has no values.")
    unit = "half-year" if step == "half" else step
    times = times_of(levels, name, like.times.unit if like and like.times else unit)
    if times is None and levels.dtype.kind not in "iuf":
        stray = next((each for each in levels[:500] if times_of(pd.Index([each]), name) is None), levels[0])
        raise UnclearTimeError(
            f"The order of `{name}` in time is unknown: `{stray}` is no date or number.",
            hint="Use dates, numbers or an ordered categorical. In `panel(...)` the entity comes first.",
        )
    if step == "observed" or (like and like.step == "observed time"):
        return Clock(
            levels, _in_order(levels.to_numpy() if times is None else _instants(times)), "observed time", times
        )
    if times is None:
        ticks, step = _counted(levels, name, unit or (like.step if like else ""))
        return Clock(levels, ticks - ticks.min(), step)
    if unit or times.unit == "year":
        ticks = _declared(times, name, unit or "year")
        return Clock(levels, ticks - ticks.min(), unit or "year", times)
    dates = _Dates.of(times, time, entities)
    if dates.stamps_in_a_day > 2 and not like:
        return Clock(levels, _in_order(_instants(times)), "observed time", times)
    ticks, step, spacing = dates.stepping_like(like) if like else dates.read(name)
    if step.endswith("day") and dates.stamps_in_a_day > 1 and not like:
        return Clock(levels, _in_order(_instants(times)), "observed time", times)
    return Clock(levels, ticks - ticks.min(), step, times, spacing, step.endswith("day") and dates.weeks_differ())


def season(clock: Clock) -> int:
    """The steps in a year, or for daily data in a week; 1 if there is no whole number of them."""
    if clock.spacing:
        in_a_year = 12 * _DAYS_IN_A_MONTH / clock.spacing
        return round(in_a_year) if abs(in_a_year / max(round(in_a_year), 1) - 1) < 0.01 else 1
    return {"half-year": 2, "quarter": 4, "month": 12, "week": 52, "day": 7, "trading day": 5}.get(clock.step, 1)


def own_ticks(clock: Clock, time: Codes, entities: Codes) -> Array:
    """For each row, the tick on its entity's own clock: that of the entities which rest on the same days as it."""
    assert clock.times is not None
    ticks, rows = np.full(len(time.values), -1), np.flatnonzero((time.values >= 0) & (entities.values >= 0))
    levels, owners = time.values[rows], entities.values[rows]
    days = clock.times.days
    weeks = _working_weeks(days[levels], owners, entities.count)
    for week in np.unique(weeks):
        members = weeks[owners] == week
        mask = [bool(week >> day & 1) for day in range(7)]
        own = np.flatnonzero(np.bincount(levels[members], minlength=len(days)))
        by_level = clock.ticks.copy()
        if week != _WHOLE_WEEK and len(own):
            by_level[own] = _working_days(days[own], mask)
        ticks[rows[members]] = by_level[levels[members]]
    return ticks


def _working_weeks(days: Array, owners: Array, count: int) -> Array:
    """For each entity, a bit for each day of the week on which it trades. Weekends run from Friday to Sunday."""
    trades = np.zeros((count, 7), bool)
    trades[owners, weekdays(days)] = True
    trades[:, :4] = True
    trades[:, 4] |= ~trades[:, 6]  # only a market that opens on Sunday rests on Friday
    weeks = trades @ (1 << np.arange(7))
    first, last = np.full(count, days.max()), np.full(count, days.min())
    np.minimum.at(first, owners, days)
    np.maximum.at(last, owners, days)
    # A few rows may miss a day by chance, so some entity must keep to each kind of week for a while.
    is_shown = last - first >= np.where(trades.sum(axis=1) < 6, 14, 56)
    return np.where(np.isin(weeks, weeks[is_shown]), weeks, _WHOLE_WEEK)


def _working_days(days: Array, week: list[bool]) -> Array:
    """Trading days, unless too many are absent to be holidays."""
    counts = np.busday_count(np.datetime64(int(days.min()), "D"), days.astype("datetime64[D]"), weekmask=week)
    return _trading_days(days) if np.mean(np.append(np.diff(np.sort(counts)), 1) == 1) > 0.8 else counts


def _instants(times: Times) -> Array:
    return times.starts if times.utc is None else times.utc  # in which an hour that the clock repeats comes twice


def _in_order(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _counted(levels: pd.Index, name: str, unit: str) -> tuple[Array, str]:
    """Numbers that are not dates: each whole one is a step, and years may have fractions, as R's time series do."""
    numbers = levels.to_numpy()
    if not (numbers % 1).any():
        if not unit:
            _refuse_unread_dates(levels, name)
        return numbers.astype(np.int64), "unit"
    for step in (unit,) if unit in MONTHS_IN else ("half-year", "quarter", "month"):
        steps = (numbers - numbers.min()) * 12 / MONTHS_IN[step]
        if np.abs(steps - steps.round()).max() < 0.06 and len(np.unique(steps.round())) == len(steps):
            return steps.round().astype(np.int64), step
    hint = "Use dates, number the periods, or add `step=observed` to `panel(...)`."
    if are_years(numbers):
        hint += f' If 2001.1 is a quarter, write `dates({name}="%Y.%q")` after the file\'s name.'
    raise DataError(f"The times in `{name}` are not whole steps apart.", hint=hint)


def _refuse_unread_dates(levels: pd.Index, name: str) -> None:
    """Counted as plain numbers, they would have a gap at the end of each month or year."""
    numbers, strays = levels.to_numpy(), stand_ins(levels)
    if len(strays) and numbers.max() > 10_000:
        cause = f"`{name}` holds dates as numbers, but also {strays[0]:.0f}, which is no date."
        raise UnclearTimeError(
            cause, hint=f"Make it missing, as with `missing({strays[0]:.0f})` after the file's name."
        )
    last_two = numbers % 100
    if len(numbers) > 12 and 0 < last_two.min() <= 4 < last_two.max() <= 53 and np.ptp(numbers // 100):
        raise UnclearTimeError(
            f"`{name}` looks like dates of an unknown spelling: its last two digits never pass {last_two.max():.0f}.",
            hint=f'Give the spelling after the file\'s name, as in `dates({name}="%y%m%d")`. Or add `step=observed` to '
            "`panel(...)` to take the times in order, or `step=day` to count each whole number as a step.",
        )


def _declared(times: Times, name: str, unit: str) -> Array:
    if is_longer(times.unit, unit):
        raise DataError(f"`{name}` holds {times.unit}s, so its step cannot be one {unit}.", hint="Remove `step=`.")
    spill = _likely_spill(times.last_days) if times.unit == "day" and is_longer(unit, "month") else 0
    return period_numbers(times.last_days - spill, unit)


def _likely_spill(days: Array) -> int:
    return _SPILL if np.mean(_days_into_month(days) >= 23) >= 0.5 else 0


def _days_into_month(days: Array) -> Array:
    return days - days.astype("datetime64[D]").astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


_Reading = tuple[Array, str, float]  # each level's tick, the step, and its days if it is no calendar period


@dataclass(frozen=True, eq=False)
class _Dates:
    """How a table's dates are spread over the calendar. Each method is one reading of them, or None."""

    days: Array  # of each level of the time column
    own: Array  # of a sample of entities, each one's in order
    owners: Array  # whose each of those is
    stamps_in_a_day: float  # that an entity has, on average

    @classmethod
    def of(cls, times: Times, time: Codes, entities: Codes | None) -> "_Dates":
        """With enough entities to show what is usual."""
        days = times.last_days
        if entities is None:
            own = np.unique(days)
            return cls(days, own, np.zeros(len(own), np.int64), len(days) / len(own))
        every = 1 << int(min(len(entities.values) // 20_000, entities.count // 64) // 2).bit_length()
        rows = np.flatnonzero(entities.values & (every - 1) == 0)
        rows = rows[(time.values[rows] >= 0) & (entities.values[rows] >= 0)]
        owners, levels = entities.values[rows].astype(np.int64), time.values[rows]
        first, span = days.min(), int(np.ptp(days)) + 1
        keys = _distinct(owners * span + (days - first)[levels])
        stamps = len(_distinct(owners * len(days) + levels)) if times.unit == "moment" else len(keys)
        return cls(days, first + keys % span, keys // span, stamps / max(len(keys), 1))

    def steps(self, values: Array) -> Array:
        """From each of `own` to the same entity's next."""
        return np.diff(values)[self._is_same_owner]

    @functools.cached_property
    def _gaps(self) -> Array:
        return self.steps(self.own)

    @functools.cached_property
    def _is_same_owner(self) -> Array:
        return np.diff(self.owners) == 0

    def read(self, name: str) -> _Reading:
        """The strictest reading that fits. Entities' own dates come before those that they make up together."""
        if shared := self.by_calendar():
            is_own = not len(steps := self._own_steps(shared)) or np.median(steps) == 1
            return shared if is_own else self.by_majority(_MISCOUNTED) or shared
        calendar, even = self.by_majority(0.0), self.evenly_spaced()
        if calendar and even and not np.array_equal(self._own_steps(calendar) == 1, self._own_steps(even) == 1):
            return even  # the calendar fits only by closing a gap
        return calendar or even or self.by_majority(_MISCOUNTED) or self.daily(name)

    def _own_steps(self, reading: _Reading) -> Array:
        order = np.argsort(self.days)
        return self.steps(reading[0][order][np.searchsorted(self.days[order], self.own)])

    def stepping_like(self, fitted: Clock) -> _Reading:
        """A few new rows may be spaced in any way, which says nothing of the step."""
        assert fitted.times is not None
        if fitted.step == "trading day":
            closures = np.diff(np.sort(fitted.times.days))
            return _trading_days(self.days, closures[closures <= _LONGEST_CLOSURE].max(initial=4)), fitted.step, 0.0
        if fitted.spacing:
            waves = np.argsort(self.days)
            ticks = np.empty(len(waves), np.int64)
            ticks[waves] = np.append(0, np.cumsum(np.round(np.diff(self.days[waves]) / fitted.spacing)))
            return ticks, fitted.step, fitted.spacing
        # The shift of the calendar under which the fitted dates have the ticks that they had.
        days, shifts = fitted.times.last_days, (0,) if fitted.step in DAYS_IN else (0, _SPILL)
        shift = min(shifts, key=lambda shift: np.std(period_numbers(days - shift, fitted.step) - fitted.ticks))
        return period_numbers(self.days - shift, fitted.step), fitted.step, 0.0

    def by_calendar(self) -> _Reading | None:
        """Dates that keep their place in the month, such as its end or its third Friday, with one in a month."""
        days = np.sort(self.days)
        if len(days) == 1:
            return np.zeros(1, np.int64), "day", 0.0
        lengths = np.diff(days)
        if lengths.min() < _CALENDARS["month"][0] or (len(days) > 3 and 0 < np.ptp(days) == 28 * (len(days) - 1)):
            return None
        offsets = (days - days[0]) / _DAYS_IN_A_MONTH
        if np.ptp(offsets - offsets.round()) * _DAYS_IN_A_MONTH > 10:
            return None
        months = np.round((self.days - days[0]) / _DAYS_IN_A_MONTH).astype(np.int64)
        size = int(np.gcd.reduce(months))
        size = 12 if size % 12 == 0 else size  # a census in every fifth year counts years, as its numbers would
        step = {count: unit for unit, count in MONTHS_IN.items()}.get(size)
        return months // size, step or f"{size}-month period", 0.0 if step else size * _DAYS_IN_A_MONTH

    def evenly_spaced(self) -> _Reading | None:
        """Waves of dates at about equal intervals, such as every fourth week, or twice a month."""
        if not 0 < (spacing := self._usual_spacing()) <= _CALENDARS["year"][1]:
            return None
        days = np.unique(self.days)
        starts = days[np.append(True, np.diff(days) >= 0.4 * spacing)]
        waves = np.searchsorted(starts, self.days, "right") - 1
        if (self.days - starts[waves]).max() >= 0.6 * spacing or len(starts) < 2:
            return None
        steps = np.round(np.diff(starts) / spacing).astype(np.int64)
        ticks = np.append(0, np.cumsum(steps))[waves]
        if not steps.all() or not self.steps(np.searchsorted(starts, self.own, "right")).all():
            return None
        return ticks, f"{spacing:.0f}-day period", spacing

    def by_majority(self, miscounted: float) -> _Reading | None:
        """Entities date a period differently, or a row strays: the period that most of their own dates keep to."""
        gaps = self._gaps
        if not len(gaps) or np.mean(gaps < _CALENDARS["week"][0]) > 0.5:
            return None
        if len(gaps) > 2 and (gaps == 28).all():  # a year of those may still fit the months
            return None
        first = self.own.min()
        codes, offsets = compacted(self.own - first, int(self.own.max() - first) + 1)
        for unit, (fewest, most) in _CALENDARS.items():
            is_regular = (gaps >= fewest) & (gaps <= most)
            for spill in self._spills(unit):
                steps = self.steps(period_numbers(first + offsets - spill, unit)[codes.values])
                is_miscounted = np.sum(is_regular & (steps != 1)) > miscounted * len(gaps)
                is_usual = is_regular.mean() > 0.5 and np.mean(gaps < fewest) <= 0.15
                # A survey's waves, or dates anywhere in their periods, of which an entity hardly ever has two.
                is_seen_once = np.mean(steps == 0) <= 0.01 and 3 * len(gaps) > len(self.own)
                is_sparse = np.mean(steps == 1) > 0.75 or (unit == "year" and np.median(gaps) >= fewest)
                is_own_period = unit != "week" and is_seen_once and is_sparse
                if not is_miscounted and (is_usual or is_own_period):
                    return period_numbers(self.days - spill, unit), unit, 0.0
        return None

    def daily(self, name: str) -> _Reading:
        days = np.unique(self.days)
        if spacing := self._usual_spacing():
            raise UnclearTimeError(
                f"An entity's dates in `{name}` are about {spacing:.0f} days apart, but they keep to no calendar "
                "period, and entities do not share them.",
                hint="Number each entity's periods, or add a step to `panel(...)`: `step=day`, `week`, `month`, "
                "`quarter`, `half`, `year`, or `observed` for all the dates in order.",
            )
        own_steps = self.steps(np.searchsorted(days, self.own))
        if np.median(np.diff(days)) > _CALENDARS["week"][0] and (not len(own_steps) or np.median(own_steps) == 1):
            return _in_order(self.days), "observed time", 0.0
        if np.mean(weekdays(days) >= _SATURDAY) > 0.22:  # nearly two days in seven
            return self.days, "day", 0.0
        return _trading_days(self.days), "trading day", 0.0

    def weeks_differ(self) -> bool:
        """Whether an entity of daily rows passes over a day on which others trade, and on which it never does."""
        days = np.unique(self.days)
        if (weekdays(days) < _SATURDAY).all() or not len(gaps := self._gaps) or np.median(gaps) > 1:
            return False
        weeks = _working_weeks(self.own, self.owners, int(self.owners.max()) + 1)[self.owners]
        for day in range(4, 7):
            passed = self.steps(np.searchsorted(days[weekdays(days) == day], self.own))
            if passed[(weeks[1:] >> day & 1 == 0)[self._is_same_owner]].any():
                return True
        return False

    def _usual_spacing(self) -> float:
        """The days between an entity's dates, if they are several, and nearly all its gaps are multiples of them."""
        gaps = self._gaps
        if not len(gaps):
            return 0.0
        for guess in (np.median(gaps), gaps.min()):
            near = gaps[np.abs(gaps / guess - 1) < 0.45]
            if len(near) < 2 or (spacing := float(near.mean())) < _CALENDARS["week"][0]:
                continue
            multiples = gaps / spacing
            tolerance = 0.3 if len(near) > 0.75 * len(gaps) else 0.1
            if np.mean(np.abs(multiples - np.maximum(multiples.round(), 1)) <= tolerance) >= 0.95:
                return spacing
        return 0.0

    def _spills(self, unit: str) -> tuple[int, ...]:
        """The likelier first."""
        if unit == "week":
            return (0,)
        return (_SPILL, 0) if unit != "month" and _likely_spill(self.days) else (0, _SPILL)


def _distinct(keys: Array) -> Array:
    """In order. Where nearly all differ, sorting is many times faster than the hashing of `np.unique`."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def _trading_days(days: Array, closure: int = _LONGEST_CLOSURE) -> Array:
    """One step from each day that appears to the next, unless more lie between them than a holiday would."""
    distinct, places = np.unique(days, return_inverse=True)
    dates = distinct.astype("datetime64[D]")
    steps = np.where(np.diff(distinct) > closure, np.busday_count(dates[:-1], dates[1:]), 1)
    return np.append(0, np.cumsum(steps))[places]
