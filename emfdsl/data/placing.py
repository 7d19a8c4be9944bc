"""Between moments, such as the dates of reforms, and the periods of a panel's clock."""

import numpy as np
import pandas as pd

from emfdsl.data.clock import FREQUENCIES, MONTHS_IN, as_dates, day_numbers, period_numbers
from emfdsl.data.labels import Labels, in_zone_of, level_text
from emfdsl.data.moments import as_periods
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError, listed
from emfdsl.numerics.jit import Array


def place(moments: pd.Index, panel: Panel, name: str) -> Array:
    """The tick of the period that holds each moment, though no row be in that period.

    A clock that counts only what it sees, such as trading days, gives the next tick, or ∓inf beyond its ends.
    """
    known = panel.time.codes_of(moments)
    ticks = panel.clock.ticks[known].astype(float)
    if (known < 0).any():
        others = moments[known < 0]
        if (placed := _unseen(others, panel, name)) is None:
            cause = (
                f"`{name}` holds {listed(map(level_text, others), 3)}, which the clock of `{panel.time_name}` lacks."
            )
            like = level_text(panel.time.levels[0])
            raise DataError(cause, mend=f"Write each like {like}, and 0 or nothing for never.")
        ticks[known < 0] = placed
    return ticks


def _unseen(moments: pd.Index, panel: Panel, name: str) -> Array | None:
    clock, times = panel.clock, panel.time.levels
    spans = as_periods(moments, name)  # each counts from its beginning
    own = as_dates(times, panel.time_name)
    dates = as_dates(in_zone_of(times, moments) if spans is None else spans, name)
    if own is not None:
        if dates is None and moments.dtype.kind in "iuf" and clock.step == "year":
            return moments.to_numpy(float) // 1 - 1970 - _origin(panel)
        return None if dates is None else _on_calendar(dates, own, panel)
    if clock.step == "level":
        return None
    if dates is not None and clock.step != "unit":
        numbers = np.asarray(dates.year + (dates.month - 1) / 12)
    elif moments.dtype.kind in "iuf":
        numbers = moments.to_numpy(float)
    else:
        return None
    steps = (numbers - float(times.min())) * (12 / MONTHS_IN.get(clock.step, 12))
    return np.floor(steps + 0.02)  # fractions of a year are written rounded


def _on_calendar(dates: pd.DatetimeIndex, own: pd.DatetimeIndex, panel: Panel) -> Array:
    ticks, step = panel.clock.ticks, panel.clock.step
    if step not in FREQUENCIES:
        order = own.argsort()
        following = np.append(ticks[order], np.inf)[np.searchsorted(own.to_numpy()[order], dates.to_numpy())]
        return np.where(dates < own.min(), -np.inf, following)
    unit, size = ("month", MONTHS_IN[step]) if step in MONTHS_IN else ("day", 7 if step == "week" else 1)
    phases = period_numbers(day_numbers(own), unit) - ticks * size
    phase = np.floor(np.median(phases))
    if np.mean(np.abs(phases - phase) <= 1) < 0.9:  # each entity has its own, so the calendar's periods count
        return period_numbers(day_numbers(dates), step) - _origin(panel)
    steps = (period_numbers(day_numbers(dates), unit) - phase) / size
    return np.floor(steps) if _are_beginnings(own, panel) else np.ceil(steps)


def _are_beginnings(own: pd.DatetimeIndex, panel: Panel) -> bool:
    """Whether the times begin their periods. Otherwise they end them: a year to June holds the September before."""
    times, step = panel.time.levels, panel.clock.step
    if isinstance(times, pd.PeriodIndex) and FREQUENCIES[step] == times.freqstr[0]:
        return True
    if step == "week":
        return bool(np.median(own.day_of_week) == 0)
    size = MONTHS_IN.get(step, 1)
    if (own.month % size == 1).all():
        return bool((own.day == 1).all())
    names_a_month = times.dtype.kind in "iuf" or isinstance(times, pd.PeriodIndex) or (own.month % size == 0).all()
    return bool((own.day == 1).all()) and not names_a_month


def _origin(panel: Panel) -> int:
    """The calendar's number of the first period. The median, as a fiscal period may end a few days into the next."""
    whole = panel.whole
    is_in_periods = isinstance(whole.times, pd.PeriodIndex)  # a fiscal year is known by its end
    dates = as_dates(whole.times.to_timestamp(how="end") if is_in_periods else whole.times, panel.time_name)
    assert dates is not None
    return int(np.floor(np.median(period_numbers(day_numbers(dates), whole.step) - whole.ticks)))


def calendar_periods(panel: Panel) -> Labels:
    """Each row's period, under a name that does not depend on the other rows: 2001, 2001Q1, 2001-01."""
    step = panel.clock.step
    if step not in FREQUENCIES or as_dates(panel.time.levels, panel.time_name) is None:
        return panel.periods
    ordinals = panel.period_ticks + _origin(panel) + (step == "week")  # pandas counts weeks from one
    return Labels(panel.periods.codes, pd.PeriodIndex.from_ordinals(ordinals, freq=FREQUENCIES[step]))
