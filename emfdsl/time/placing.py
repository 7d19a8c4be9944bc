"""Between other times and the periods of a clock: the tick that holds a date, and the date of a future tick."""

import numpy as np
import pandas as pd

from emfdsl.numerics.jit import Array, Rows
from emfdsl.time.clock import Clock
from emfdsl.time.columns import as_written, times_of
from emfdsl.time.values import (
    DAY,
    DAYS_IN,
    FREQUENCIES,
    MONTHS_IN,
    Times,
    in_zone_of,
    is_longer,
    on_one_clock,
    period_numbers,
    periods_numbered,
)


def ticks_holding(others: pd.Index, name: str, clock: Clock) -> Array | None:
    """The tick of the period that holds each, though no row be in it; None if they cannot be set against the clock.

    A period counts from its beginning. A clock that counts only what it sees, such as trading days, gives the next
    tick, or ∓inf beyond its ends.
    """
    own = clock.times
    is_alike = own is not None and others.dtype.kind in "iuf" and clock.levels.dtype.kind in "iuf"
    times = times_of(in_zone_of(clock.levels, others), name, own.unit if own and is_alike else "")
    if own is None:
        return None if clock.step in ("level", "observed time") else _among_numbers(others, times, clock)
    if times is None:
        is_fraction = others.dtype.kind == "f" and clock.step == "year"
        return others.to_numpy(float) // 1 - 1970 - _origin(clock) if is_fraction else None
    if times.unit == clock.step == "year":  # a fiscal year has the number of the year in which it ends
        return (period_numbers(times.last_days, "year") - _origin(clock)).astype(float)
    if clock.step not in MONTHS_IN | DAYS_IN:
        return _following(times, own, clock.ticks)
    unit, size = ("month", MONTHS_IN[clock.step]) if clock.step in MONTHS_IN else ("day", DAYS_IN[clock.step])
    phases = period_numbers(own.days, unit) - clock.ticks * size
    phase = np.floor(np.median(phases))
    if np.mean(np.abs(phases - phase) <= 1) < 0.9:  # each entity has its own, so the calendar's periods count
        return (period_numbers(times.days, clock.step) - _origin(clock)).astype(float)
    steps = (period_numbers(times.days, unit) - phase) / size
    return np.floor(steps) if _are_beginnings(own, clock.step) else np.ceil(steps)


def _among_numbers(others: pd.Index, times: Times | None, clock: Clock) -> Array | None:
    """On a clock of plain numbers, or of years with fractions."""
    if times is not None and clock.step != "unit":
        numbers = np.asarray(times.dates.year + (times.dates.month - 1) / 12)
    elif others.dtype.kind in "iuf":
        numbers = others.to_numpy(float)
    else:
        return None
    steps = (numbers - float(clock.levels.min())) * (12 / MONTHS_IN.get(clock.step, 12))
    return np.floor(steps + 0.06)  # fractions of a year are written rounded


def _following(times: Times, own: Times, ticks: Array) -> Array:
    # A day holds all its hours.
    wanted, known = (times.days, own.days) if own.unit == "day" else on_one_clock(times, own)
    order = np.argsort(known)
    following = np.append(ticks[order], np.inf)[np.searchsorted(known[order], wanted)]
    return np.where(wanted < known.min(), -np.inf, following)


def _are_beginnings(own: Times, step: str) -> bool:
    """Whether the times begin their periods. Otherwise they end them: a year to June holds the September before."""
    if own.unit == step:
        return True
    dates = own.dates
    if step == "week":
        return bool(np.median(dates.day_of_week) == 0)
    size = MONTHS_IN.get(step, 1)
    if (dates.month % size == 1).all():
        return bool((dates.day == 1).all())
    names_a_month = is_longer(own.unit, "week") or (dates.month % size == 0).all()
    return bool((dates.day == 1).all()) and not names_a_month


def _origin(clock: Clock) -> int:
    """The calendar's number of the first period. The median, as a fiscal period may end a few days into the next."""
    assert clock.times is not None
    return int(np.floor(np.median(period_numbers(clock.times.last_days, clock.step) - clock.ticks)))


def period_names(ticks: Array, clock: Clock) -> pd.Index:
    """Under names that do not depend on which rows there are: 2001, 2001Q1, 2001-01. Else each period's last time."""
    if clock.times is not None and clock.step in FREQUENCIES:
        return periods_numbered(ticks + _origin(clock), clock.step)
    if clock.times is not None and clock.step == "half-year":
        return pd.Index([f"{1970 + half // 2}H{half % 2 + 1}" for half in ticks + _origin(clock)])
    order = np.argsort(clock.ticks, kind="stable")
    return clock.levels[order[np.searchsorted(clock.ticks[order], ticks, "right") - 1]]


def times_at(clock: Clock, own: Array, ticks: Rows) -> pd.Index:
    """The times at these ticks, for the series that has the levels `own`, in order. Text becomes dates."""
    levels, ahead = clock.levels, ticks - clock.ticks[own[-1]]
    if clock.step == "level":
        return pd.Index(
            [levels[tick] if tick < len(levels) else f"{levels[-1]} + {tick - len(levels) + 1}" for tick in ticks]
        )
    if clock.times is None:
        return pd.Index(levels[own[-1]] + (ahead * MONTHS_IN[clock.step] / 12 if clock.step in MONTHS_IN else ahead))
    dates = clock.times.dates
    is_periodic = clock.step in (*MONTHS_IN, "week") or clock.spacing > 0
    if clock.step in MONTHS_IN:
        found = _months_ahead(dates[own], ahead * MONTHS_IN[clock.step])
    elif clock.step == "week":
        weekday = _commonest(dates[own].day_of_week) - dates[own[-1]].day_of_week
        found = dates[own[-1]] + pd.to_timedelta(7 * ahead + weekday, "D")
    elif clock.spacing:
        found = _intervals_ahead(dates[own], clock.ticks[own], ticks, clock.spacing)
    else:
        found = _steps_ahead(dates, ticks - clock.ticks.max(), clock.step)
    # A period that the series has, or on a clock of days any that the table has, keeps its own date.
    known = own if is_periodic else np.unique(clock.ticks, return_index=True)[1]
    place = pd.Index(clock.ticks[known]).get_indexer(pd.Index(ticks))
    found = pd.DatetimeIndex(np.where(place < 0, found, dates[known][place])).as_unit(dates.unit)
    return as_written(Times.of(clock.times.unit, found.to_numpy()), levels)


def _commonest(values: pd.Index | Array) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()]


def _months_ahead(dates: pd.DatetimeIndex, months: Rows) -> pd.DatetimeIndex:
    """On the day of the month that most of the dates keep to."""
    days, usual = dates.to_numpy().astype("datetime64[D]"), int(_commonest(dates.day))
    # A fiscal period may end a few days into the next month.
    own = (days - 7 * (np.median(dates.day) >= 24)).astype("datetime64[M]")
    rule = int(np.argmax((_days_in(own, usual) == days).sum(axis=1)))
    return pd.DatetimeIndex(_days_in(own[-1] + months, usual)[rule]) + (dates[-1] - dates[-1].normalize())


def _days_in(months: Array, day: int) -> Array:
    """Each month's last day, its given day, and its last and first weekdays."""
    first = months.astype("datetime64[D]")
    last = (months + np.timedelta64(1, "M")).astype("datetime64[D]") - DAY
    weekdays = np.busday_offset(last, 0, "backward"), np.busday_offset(first, 0, "forward")
    return np.array([last, np.minimum(first + (int(day) - 1) * DAY, last), *weekdays])


def _intervals_ahead(dates: pd.DatetimeIndex, own: Array, ticks: Rows, spacing: float) -> pd.DatetimeIndex:
    """Dates that recur in the calendar, as the 15th and the last of a month do, recur. Others keep their pace."""
    found = (dates[-1] + pd.to_timedelta(np.round((ticks - own[-1]) * spacing), "D")).to_numpy(copy=True)
    in_a_year = round(365.25 / spacing)
    if spacing % 1 and abs(in_a_year * spacing - 365.25) < 2:
        for phase in np.intersect1d(own % in_a_year, ticks % in_a_year):
            known, wanted = own % in_a_year == phase, ticks % in_a_year == phase
            found[wanted] = _months_ahead(dates[known], 12 * (ticks[wanted] - own[known][-1]) // in_a_year)
    return pd.DatetimeIndex(found)


def _steps_ahead(dates: pd.DatetimeIndex, steps: Rows, step: str) -> pd.DatetimeIndex:
    last = dates.max()
    if step == "observed time":
        return pd.DatetimeIndex(last.to_datetime64() + steps * _commonest(np.diff(np.sort(dates))))
    if step == "trading day":
        day = np.datetime64(last.date())
        steps = (np.busday_offset(day, steps, "backward") - day).astype(np.int64)
    return last + pd.to_timedelta(steps, "D")


def places_among(times: pd.Index, others: pd.Index, name: str, clock: Clock) -> Array:
    """For each of the others, which of the times is in the same period, or -1."""
    own, theirs = (times_of(each, name, clock.times.unit) if clock.times else None for each in (times, others))
    if own is None or theirs is None:
        times, others = (np.round(each, 2) if each.dtype.kind == "f" else each for each in (times, others))
        return times.get_indexer(others)
    if clock.spacing:
        return pd.Index(own.days).get_indexer(pd.Index(theirs.days), "nearest", tolerance=int(clock.spacing / 3))
    if clock.step == "observed time":
        return own.dates.get_indexer(theirs.dates)
    own_periods, their_periods = (pd.Index(period_numbers(each.last_days, clock.step)) for each in (own, theirs))
    return own_periods.get_indexer(their_periods)
