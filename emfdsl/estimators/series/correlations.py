"""A series' correlations with its own past. Its values are by period, and NaN at the gaps."""

import math

import numpy as np

from emfdsl.inference.tests import Test
from emfdsl.numerics.jit import Array, Floats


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


def long_run_variance(centred: Floats, lags: int) -> float:
    """Newey and West's (1987), with Bartlett's weights."""
    products = lagged_products(np.nan_to_num(centred), lags)
    return float(2 * products @ (1 - np.arange(lags + 1) / (lags + 1)) - products[0]) / count_seen(centred)


def kpss(centred: Floats, lags: int) -> float:
    """The statistic of Kwiatkowski, Phillips, Schmidt and Shin (1992), which is large unless it is stationary."""
    sums = centred[~np.isnan(centred)].cumsum()
    return float(sums @ sums) / len(sums) ** 2 / long_run_variance(centred, lags)


def lagged(values: Array, lag: int) -> Array:
    """Along the last axis."""
    found, kept = np.full(values.shape, np.nan), max(0, values.shape[-1] - lag)
    found[..., lag:] = values[..., :kept]
    return found


def usual_reach(count: int) -> int:
    """Schwert's (1989) rule for the most lags worth trying."""
    return math.ceil(12 * (count / 100) ** 0.25)
