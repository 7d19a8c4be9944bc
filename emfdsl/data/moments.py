"""Dates, moments and spans of time beside each other, whatever their zones and frequencies."""

import re

import numpy as np
import pandas as pd

from emfdsl.data.clock import as_dates
from emfdsl.data.labels import Labels, in_one_zone
from emfdsl.numerics.jit import Array


def span_named(text: str) -> pd.Period | None:
    """The year, quarter, month, day or moment that the text names, if it starts with a year."""
    spelt = re.sub(r"^(\d{4})(?:[mM](\d\d?)|(\d\d))$", r"\1-\2\3", text)  # Stata's 2001m12, and 200112
    try:
        return pd.Period(re.sub(r"^(\d{4})([1-4])$", r"\1Q\2", spelt)) if text[:4].isdigit() else None
    except ValueError:
        return None


def sides_of(times: pd.Index, text: str) -> Array | None:
    """-1, 0 or 1 for the times before, within or after the whole span that the text names."""
    if (span := span_named(text)) is None:
        return None
    if isinstance(times, pd.PeriodIndex) and str(span) == text and span.freqstr[0] == times.freqstr[0]:
        return np.sign(times.asi8 - pd.Period(text, times.freq).ordinal)  # a fiscal 2005Q1 is not the calendar's
    if getattr(times, "tz", None) and re.search(r":\d\d(\.\d+)? ?(Z|[-+]\d\d:?\d\d)$", text):
        times = times.tz_convert(pd.Timestamp(text).tz)
    dates = as_dates(times, "a date")
    assert dates is not None
    periods = dates.to_period(span.freq)
    return np.sign(periods.asi8 - span.ordinal)


def as_periods(levels: pd.Index, name: str) -> pd.PeriodIndex | None:
    """The levels as spans, if they say how long they are: periods, and yyyyq numbers."""
    if isinstance(levels, pd.PeriodIndex):
        return levels
    are_quarters = levels.dtype.kind in "iuf" and len(levels) and 10_000 <= levels.min() <= levels.max() < 100_000
    return dates.to_period("Q") if are_quarters and (dates := as_dates(levels, name)) is not None else None


def in_longer_periods(first: pd.Index, second: pd.Index, names: tuple[str, str]) -> tuple[pd.Index, pd.Index] | None:
    """Both as the periods of one, if it has some, and they are the longer."""
    spans = [each for each in map(as_periods, (first, second), names) if each is not None and len(each)]
    dates = list(map(as_dates, (first, second), names)) if spans else [None]
    if dates[0] is None or dates[1] is None:
        return None
    longest = max(spans, key=lambda each: each[0].end_time - each[0].start_time)
    return dates[0].to_period(longest.freq), dates[1].to_period(longest.freq)


def days_between(first: Labels, second: Labels, within_periods: bool = False) -> Array:
    """The first less the second, by row. With `within_periods`, a date is level with a period that holds it."""
    levels = in_one_zone(first.levels, second.levels)
    levels = (within_periods and in_longer_periods(*levels, ("a date", "a date"))) or levels
    are_moments = all(getattr(each, "tz", None) for each in levels) and not all(each.is_normalized for each in levels)
    dates = [each.tz_convert(None) if are_moments else as_dates(each, "a date") for each in levels]
    # Whole seconds apart from their fractions, as nanoseconds reach only three centuries.
    seconds = [np.asarray(each).astype("datetime64[s]") for each in dates]
    fractions = [
        (np.asarray(each) - whole) / np.timedelta64(1, "s") for each, whole in zip(dates, seconds, strict=True)
    ]
    whole = first.by_row(seconds[0].astype(float)) - second.by_row(seconds[1].astype(float))
    return (whole + (first.by_row(fractions[0]) - second.by_row(fractions[1]))) / 86_400
