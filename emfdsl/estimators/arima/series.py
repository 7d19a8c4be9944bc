"""The sample as one series, on an unbroken run of periods; its autocorrelations; and the differences that it needs.

Values by period are NaN at the gaps. The differences follow Hyndman and Khandakar's (2008) rules.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import missing_group
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import places_in
from emfdsl.data.panel import NoClockError, Panel
from emfdsl.errors import DataError, SpecError, counted
from emfdsl.inference.tests import Test
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Rows
from emfdsl.time.clock import season
from emfdsl.time.placing import times_at

_SPARSEST = 50  # periods for each observation
_KPSS_AT_5_PERCENT = 0.463
_STRONG_SEASON = 0.64
_SEASONS_SMOOTHED = 11


@dataclass(frozen=True, eq=False)
class TimeSeries:
    sample: Sample  # in order of time
    ticks: Rows  # of each row, on the panel's clock; with no clock, its place among the rows
    stride: int  # the ticks in one period
    panel: Panel | None
    members: Array  # which of the table's rows belong to it, whether or not they were fitted

    @classmethod
    def of(cls, design: Design) -> "TimeSeries":
        by = design.settings.by
        in_group = _sharing(design.sample, design.scope.codes(by) if by else None)
        try:
            keys = design.scope.find_panel_keys("`arima`")
        except NoClockError:
            passes = design.scope.passes_where
            members = in_group if passes is None else in_group & passes
            return cls(design.sample, np.cumsum(members)[design.sample.positions] - 1, 1, None, members)
        sample = design.sample
        for cause, lost in (each for key in keys for each in missing_group(design.scope, key)):
            sample = sample.without((cause, sample.take(lost)))
        _refuse_several(sample, design.scope.panel("`arima`"))
        panel = sample.panel("`arima`")
        ticks = sample.take(panel.entity_ticks)
        order = np.argsort(ticks)
        stride = int(np.gcd.reduce(ticks - ticks[0])) or 1
        series = cls(
            sample.selected(order), ticks[order], stride, panel, in_group & _sharing(sample, panel.entity_codes)
        )
        if len(series) > _SPARSEST * len(sample):
            cause = f"`{panel.time_name}` spans {len(series):,} steps, and only {len(sample):,} of them have a value."
            raise DataError(cause, hint="Use dates, or number the periods 1, 2, 3. Look too for a mistyped time.")
        return series

    def __len__(self) -> int:
        """The periods from the first observation to the last."""
        return int(self.ticks[-1] - self.ticks[0]) // self.stride + 1

    @property
    def places(self) -> Rows:
        return (self.ticks - self.ticks[0]) // self.stride

    @property
    def time_name(self) -> str:
        return self.panel.time_name if self.panel else "row"

    def spread(self, values: Array) -> Array:
        """The rows' values by period, with NaN in the gaps."""
        by_period = np.full((*values.shape[:-1], len(self)), np.nan)
        by_period[..., self.places] = values
        return by_period

    def ticks_at(self, places: Rows) -> Rows:
        return self.ticks[0] + self.stride * places

    def rows_at(self, places: Rows) -> Rows:
        """The table's row for each of these periods; -1 where it has none, or several."""
        rows = np.flatnonzero(self.members)
        ticks = pd.Index(self.panel.entity_ticks[rows] if self.panel else range(len(rows)))
        is_alone = ~ticks.duplicated(keep=False)
        return np.append(rows[is_alone], -1)[ticks[is_alone].get_indexer(pd.Index(self.ticks_at(places)))]

    def times(self, places: Rows) -> pd.Index:
        """The names of these periods, which may be gaps or lie in the future."""
        ticks = self.ticks_at(places)
        if not self.panel:
            return pd.Index(ticks, name=self.time_name)
        clock = self.panel.clock_of(self.sample.positions[0])
        own = places_in(clock.levels, self.panel.time.levels[self.sample.take(self.panel.time.codes.values)])
        return times_at(clock, own, ticks).rename(self.time_name)

    def season(self) -> int:
        """The periods in a year, or for daily data in a week."""
        steps = season(self.panel.clock_of(self.sample.positions[0])) if self.panel else 1
        if steps % self.stride or steps == self.stride:
            hint = "Write it last, as in `seasonal=[0, 1, 1, 12]` or `seasonal=[auto, 12]`."
            raise SpecError("The series' times do not show how long a season is.", hint=hint)
        return steps // self.stride

    def notes(self) -> list[str]:
        notes = []
        if not self.panel:
            notes.append("No time was declared, so the rows are taken as one series, in their order.")
        elif self.stride > 1:
            apart = counted(self.stride, self.panel.clock.step)
            notes.append(f"The observations are multiples of {apart} apart, which is taken as one period.")
        if gaps := len(self) - len(self.sample):
            notes.append(f"The series has {counted(gaps, 'period')} with no observation; the likelihood allows for it.")
        return notes


def _refuse_several(sample: Sample, panel: Panel) -> None:
    if panel.entity and (count := sample.labels(panel.entity).codes.count) > 1:
        name = panel.entity_name
        hint = f"Add `by({name})` for a model of each, or choose one with `where({name} == ...)`."
        raise DataError(f"`arima` fits one series, and the sample has {count:,}: one for each `{name}`.", hint=hint)


def _sharing(sample: Sample, groups: Codes | None) -> Array:
    """Which of the table's rows are in the same group as the sample's."""
    return groups.values == groups.values[sample.positions[0]] if groups else np.ones(len(sample.scope.table), bool)


def count_seen(values: Floats) -> int:
    return int(np.count_nonzero(~np.isnan(values)))


def lagged_products(values: Floats, lags: int) -> Floats:
    """The sums of x[t]·x[t + k], for k from 0 to `lags`."""
    return np.correlate(np.append(values, np.zeros(lags)), values)


def autocorrelations(values: Floats, lags: int) -> Floats:
    """From lag one, over the pairs that are both observed, as R's `acf` takes them."""
    is_seen = ~np.isnan(values)
    centred = np.where(is_seen, values - values[is_seen].mean(), 0.0)
    covariances = lagged_products(centred, lags) / (lagged_products(is_seen.astype(float), lags) + np.arange(lags + 1))
    return np.clip(covariances[1:] / (covariances[0] or np.nan), -1, 1)


def partial_autocorrelations(correlations: Floats) -> Floats:
    """By Durbin and Levinson's recursion."""
    phi, partials = np.empty(0), []
    for k, correlation in enumerate(correlations):
        partial = (correlation - phi[::-1] @ correlations[:k]) / (1 - phi @ correlations[:k])
        phi = np.append(phi - partial * phi[::-1], partial)
        partials.append(partial)
    return np.array(partials)


def usual_lags(count: int, period: int, terms: int) -> int:
    """Hyndman and Athanasopoulos's: ten or two seasons, at most a fifth of the series, and three beyond the terms."""
    return max(min(10 if period == 1 else 2 * period, round(count / 5)), terms + 3)


def ljung_box(shocks: Floats, lags: int, terms: int) -> Test:
    """Ljung and Box (1978). Each ARMA term costs a degree of freedom."""
    count, hypothesis = count_seen(shocks), f"No residual autocorrelation to lag {lags} (Ljung-Box)"
    if lags >= count:
        return Test(hypothesis, np.nan, lags - terms)
    weighted = autocorrelations(shocks, lags) ** 2 / (count - np.arange(1, lags + 1))
    return Test(hypothesis, count * (count + 2) * float(weighted.sum()), lags - terms)


def ordinary_differences(values: Floats) -> int:
    """Up to two, until the KPSS test no longer rejects a stationary level."""
    count = 0
    while count < 2 and _kpss(values[~np.isnan(values)]) > _KPSS_AT_5_PERCENT:
        values, count = np.diff(values), count + 1
    return count


def _kpss(values: Floats) -> float:
    """Kwiatkowski, Phillips, Schmidt and Shin (1992), with 3√n/13 lags."""
    if len(values) < 3 or np.ptp(values) <= 1e-10 * np.abs(values).max():
        return 0.0
    centred, lags = values - values.mean(), int(3 * math.sqrt(len(values)) / 13)
    products = lagged_products(centred, lags)
    long_run = 2 * products @ (1 - np.arange(lags + 1) / (lags + 1)) - products[0]
    return float(np.square(centred.cumsum()).mean() / long_run)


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
