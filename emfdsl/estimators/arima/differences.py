"""The differences that a series needs, by Hyndman and Khandakar's (2008) rules. Its values are NaN at the gaps."""

import math

import numpy as np

from emfdsl.estimators.series.correlations import kpss
from emfdsl.numerics.jit import Floats

_KPSS_AT_5_PERCENT = 0.463
_STRONG_SEASON = 0.64
_SEASONS_SMOOTHED = 11


def ordinary_differences(values: Floats) -> int:
    """Up to two, until the KPSS test no longer rejects a stationary level."""
    count = 0
    while count < 2 and _kpss(values[~np.isnan(values)]) > _KPSS_AT_5_PERCENT:
        values, count = np.diff(values), count + 1
    return count


def _kpss(values: Floats) -> float:

    if len(values) < 3 or np.ptp(values) <= 1e-10 * np.abs(values).max():
        return 0.0
    return kpss(values - values.mean(), int(3 * math.sqrt(len(values)) / 13))


def seasonal_differences(values: Floats, period: int) -> int:
    return int(len(values) > 2 * period and _seasonal_strength(values, period) > _STRONG_SEASON)


def _seasonal_strength(values: Floats, period: int) -> float:
    """The share of the detrended variance that is seasonal (Wang, Smith and Hyndman, 2006).

    The parts are those of STL (Cleveland, Cleveland, McRae and Terpenning, 1990).
    """
    values, trend = _filled(values, period), np.zeros(len(values))
    for _ in range(2):
        season = _season(values - trend, period)
        trend = _loess(values - season, math.ceil(1.5 * period / (1 - 1.5 / _SEASONS_SMOOTHED)) | 1)
    return float(1 - np.var(values - trend - season) / (np.var(values - trend) or np.inf))


def _filled(values: Floats, period: int) -> Floats:
    """A gap takes its season's mean, and the line between its neighbours' departures from theirs."""
    times, seen = np.arange(len(values)), np.flatnonzero(~np.isnan(values))
    counts = np.bincount(seen % period, minlength=period)
    means = (np.bincount(seen % period, values[seen], period) / np.maximum(counts, 1))[times % period]
    return means + np.interp(times, seen, (values - means)[seen])


def _season(detrended: Floats, period: int) -> Floats:
    cycles = np.empty(len(detrended) + 2 * period)
    for phase in range(period):
        cycles[phase::period] = _loess(detrended[phase::period], _SEASONS_SMOOTHED, is_linear=False, beyond=1)
    slow = cycles
    for width in (period, period, 3):
        slow = np.convolve(slow, np.ones(width) / width, "valid")
    return cycles[period:-period] - _loess(slow, period | 1)


def _loess(values: Floats, span: int, is_linear: bool = True, beyond: int = 0) -> Floats:
    """Tricube-weighted lines or means of the nearest values, at each time and `beyond` either end."""
    times, width = np.arange(-beyond, len(values) + beyond)[:, None], min(span, len(values))
    nearest = np.clip(times - width // 2, 0, len(values) - width) + np.arange(width)
    offsets = nearest - times
    reach = np.abs(offsets).max(axis=1, keepdims=True) + (span - width) // 2
    weights = (1 - np.abs(offsets / reach) ** 3) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    if is_linear:
        centre = (weights * offsets).sum(axis=1, keepdims=True)
        spread = (weights * (offsets - centre) ** 2).sum(axis=1, keepdims=True)
        weights *= 1 - centre * (offsets - centre) / np.where(spread > 0, spread, np.inf)
    return (weights * values[nearest]).sum(axis=1)
