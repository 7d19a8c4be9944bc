"""Placing moments, such as the dates of reforms, on a panel's clock."""

import numpy as np
import pandas as pd

from emfdsl.data.clock import MONTHS_IN, as_dates, day_numbers, period_numbers
from emfdsl.data.labels import level_text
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
    own, dates = as_dates(times, panel.time_name), as_dates(moments, name)
    if own is not None:
        if dates is None and moments.dtype.kind in "iuf" and clock.step == "year":
            dates = as_dates(moments * 100 + 1, name)
        return None if dates is None else _on_calendar(dates, own, clock.ticks, clock.step)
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


def _on_calendar(dates: pd.DatetimeIndex, own: pd.DatetimeIndex, ticks: Array, step: str) -> Array:
    if step in (*MONTHS_IN, "week", "day"):
        # The median, as a fiscal period may end a few days into the next.
        start = np.floor(np.median(ticks - period_numbers(day_numbers(own), step)))
        return period_numbers(day_numbers(dates), step) + start
    order = own.argsort()
    following = np.append(ticks[order], np.inf)[np.searchsorted(own.to_numpy()[order], dates.to_numpy())]
    return np.where(dates < own.min(), -np.inf, following)
