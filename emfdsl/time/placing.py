"""Between other times, such as the dates of reforms, and the periods of a clock."""

import numpy as np
import pandas as pd

from emfdsl.numerics.jit import Array
from emfdsl.time.clock import Clock
from emfdsl.time.columns import times_of
from emfdsl.time.values import (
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
    wanted, known = on_one_clock(times, own)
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
