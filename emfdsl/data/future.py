"""Names for periods that a table lacks, in the manner of its own times."""

import numpy as np
import pandas as pd

from emfdsl.data.clock import FREQUENCIES, MONTHS_IN, as_dates
from emfdsl.data.labels import level_text
from emfdsl.data.panel import Panel
from emfdsl.numerics.jit import Array, Rows

_PARTS_OF_A_YEAR = {"quarter": 4, "month": 12}


def times_at(panel: Panel, rows: Rows, ticks: Rows) -> pd.Index:
    """The times at these ticks, for the series that has these rows in order of time. Text becomes dates."""
    levels, clock = panel.time.levels, panel.clock
    own = panel.time.codes.values[rows]
    ahead = ticks - clock.ticks[own[-1]]
    if clock.step == "level":
        return pd.Index(
            [levels[tick] if tick < len(levels) else f"{levels[-1]} + {tick - len(levels) + 1}" for tick in ticks]
        )
    if (dates := as_dates(levels, panel.time_name)) is None:
        parts = _PARTS_OF_A_YEAR.get(clock.step)
        return pd.Index(levels[own[-1]] + (ahead / parts if parts else ahead))
    if clock.step in MONTHS_IN:
        found = _months_ahead(dates[own], ahead * MONTHS_IN[clock.step])
    elif clock.step == "week":
        weekday = _commonest(dates[own].day_of_week) - dates[own[-1]].day_of_week
        found = dates[own[-1]] + pd.to_timedelta(7 * ahead + weekday, "D")
    else:
        found = _steps_ahead(dates, ticks - clock.ticks.max(), clock.step)
    # A period that the series has, or on a clock of days any that the table has, keeps its own date.
    known = own if clock.step in (*MONTHS_IN, "week") else np.unique(clock.ticks, return_index=True)[1]
    place = pd.Index(clock.ticks[known]).get_indexer(pd.Index(ticks))
    found = pd.DatetimeIndex(np.where(place < 0, found, dates[known][place])).as_unit(dates.unit)
    return _written_like(levels, found)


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
    last = (months + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D")
    weekdays = np.busday_offset(last, 0, "backward"), np.busday_offset(first, 0, "forward")
    return np.array([last, np.minimum(first + np.timedelta64(int(day) - 1, "D"), last), *weekdays])


def _steps_ahead(dates: pd.DatetimeIndex, steps: Rows, step: str) -> pd.DatetimeIndex:
    last = dates.max()
    if step == "observed time":
        return pd.DatetimeIndex(last.to_datetime64() + steps * _commonest(np.diff(np.sort(dates))))
    if step == "trading day":
        day = np.datetime64(last.date())
        steps = (np.busday_offset(day, steps, "backward") - day).astype(np.int64)
    return last + pd.to_timedelta(steps, "D")


def _written_like(levels: pd.Index, dates: pd.DatetimeIndex) -> pd.Index:
    if isinstance(levels, pd.PeriodIndex):
        return dates.to_period(levels.freqstr)
    if levels.dtype.kind not in "iuf":
        return dates
    year, month = dates.year.astype(np.int64), dates.month
    by_digits = {5: year * 10 + dates.quarter, 6: year * 100 + month, 8: year * 10_000 + month * 100 + dates.day}
    return by_digits[len(str(int(levels[0])))]


def places_among(times: pd.Index, others: pd.Index, panel: Panel) -> Array:
    """For each of the others, which of the times is in the same period, or -1."""
    own, theirs = (as_dates(each, panel.time_name) for each in (times, others))
    if own is None or theirs is None:
        texts = ([level_text(round(x, 2) if isinstance(x, float) else x) for x in each] for each in (times, others))
        return pd.Index(next(texts)).get_indexer(pd.Index(next(texts)))
    frequency = (FREQUENCIES | {"trading day": "D"}).get(panel.clock.step, "ns")
    return own.to_period(frequency).get_indexer(theirs.to_period(frequency))
