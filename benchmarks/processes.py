"""Simulated tables whose true coefficients are known, for `interval_coverage.py`. A slope is 0.5 unless said."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

Rng = np.random.Generator
SLOPE = 0.5
FIRMS, YEARS, FIRSTS, SHARES = 500, np.arange(1, 9), np.array([0, 4, 5, 7]), [0.4, 0.2, 0.2, 0.2]


def _long(**columns: np.ndarray) -> pd.DataFrame:
    """Arrays of firms by years, as a panel."""
    firm, year = np.indices(np.broadcast_shapes(*(each.shape for each in columns.values())))
    wide = {"firm": firm, "year": year + 1, **columns}
    return pd.DataFrame({name: np.broadcast_to(each, firm.shape).ravel() for name, each in wide.items()})


def _persistent(rng: Rng, *shape: int) -> np.ndarray:
    """Stationary along the last axis, with an autocorrelation of 0.5."""
    shocks = rng.normal(size=shape)
    shocks[..., 0] /= np.sqrt(1 - 0.5**2)
    return lfilter([1], [1, -0.5], shocks)


def independent(rng: Rng) -> pd.DataFrame:
    """200 independent rows"""
    x, z, noise, other, latent = rng.normal(size=(5, 200))
    outcomes = {
        "y": 1 + SLOPE * x + noise,
        "y2": z + 0.6 * noise + other,
        "default": rng.random(200) < expit(SLOPE * x),
        "merger": SLOPE * x + latent > 0,
        "patents": rng.poisson(np.exp(SLOPE * x)),
    }
    return pd.DataFrame({"x": x, "z": z, **outcomes})


def limited(rng: Rng) -> pd.DataFrame:
    """500 independent rows"""
    x, z, noise, other = rng.normal(size=(4, 500))
    chosen, treated = z + 0.5 * noise + np.sqrt(0.75) * other > -0.3, rng.random(500) < expit(0.7 * x - 0.5)
    outcomes = {
        "y": SLOPE * x + noise,
        "chosen": chosen,
        "grade": np.searchsorted([-1, 0, 1], SLOPE * x + noise),
        "rating": np.searchsorted([-1, 0, 1], SLOPE * x + rng.logistic(size=500)),
        "choice": np.argmax(np.outer(x, [0, SLOPE, -SLOPE]) + rng.gumbel(size=(500, 3)), axis=1),
        "patents": rng.poisson(np.exp(1 + SLOPE * x) * rng.gamma(2, 0.5, 500)),
        "treated": treated,
        "gain": SLOPE * treated + x + z + noise,
    }
    return pd.DataFrame({"x": x, "z": z, **outcomes})


def dynamic(rng: Rng) -> pd.DataFrame:
    """500 firms, 6 years, firm effects"""
    effect, x = rng.normal(size=(500, 1)), rng.normal(size=(500, 26))
    y = lfilter([1], [1, -SLOPE], 0.5 * effect + x + rng.normal(size=x.shape))
    return _long(x=x[:, -6:], y=y[:, -6:])


def groups(rng: Rng) -> pd.DataFrame:
    """groups of 10 and 20 rows"""
    is_first, noise = np.arange(30) < 10, rng.normal(size=30)
    mean = SLOPE * is_first
    return pd.DataFrame({"g": np.where(is_first, "a", "b"), "y": mean + noise, "uneven": mean + noise * (1 + is_first)})


def endogenous(rng: Rng) -> pd.DataFrame:
    """300 rows, two strong instruments"""
    z1, z2, shared, noise = rng.normal(size=(4, 300))
    x = 0.6 * (z1 + z2) + shared
    return pd.DataFrame({"x": x, "z1": z1, "z2": z2, "y": SLOPE * x + 0.6 * shared + noise})


def entities(rng: Rng) -> pd.DataFrame:
    """100 firms, 6 years, firm effects"""
    effect, (x, noise) = rng.normal(size=(100, 1)), rng.normal(size=(2, 100, 6))
    related = x + effect
    return _long(
        x=x,
        related=related,
        plain=SLOPE * x + noise,
        y=SLOPE * x + effect + noise,
        y_related=SLOPE * related + effect + noise,
        walk=SLOPE * related + effect + noise.cumsum(axis=1),
        default=rng.random(x.shape) < expit(SLOPE * x + effect),
        default_related=rng.random(x.shape) < expit(SLOPE * related + effect),
    )


def exchangeable(rng: Rng) -> pd.DataFrame:
    """100 firms, 6 years, outcomes correlated 0.2"""
    x, correlation = rng.uniform(-1.5, 1.5, (100, 6)), 0.2
    mean = expit(SLOPE * x)
    spread, default, surprises = np.sqrt(mean * (1 - mean)), np.zeros_like(x), np.zeros(len(x))
    for t in range(x.shape[1]):  # Qaqish's (2003) conditional linear family has exactly these means and correlations
        pull = correlation / (1 + (t - 1) * correlation) * spread[:, t] * surprises
        default[:, t] = rng.random(len(x)) < mean[:, t] + pull
        surprises += (default[:, t] - mean[:, t]) / spread[:, t]
    return _long(x=x, default=default)


def returns(rng: Rng) -> pd.DataFrame:
    """25 assets, 120 periods"""
    market, beta = rng.normal(SLOPE, 4, 120), np.linspace(0.5, 1.5, 25)[:, None]
    x, noise = rng.random((25, 120)), rng.normal(size=(25, 120))
    return _long(mkt=market, ret=beta * market + noise, x=x, y=rng.normal(SLOPE, 1, 120) * x + market + noise)


def announcements(rng: Rng) -> pd.DataFrame:
    """50 firms, 150 periods, an event each"""
    market, is_event = rng.normal(size=150), np.arange(150) == rng.integers(100, 149, (50, 1))
    return _long(mkt=market, news=is_event, ret=market + rng.normal(size=(50, 150)) + SLOPE * is_event)


def levels(rng: Rng) -> pd.DataFrame:
    """200 rows, a regressor with four values"""
    x, z, noise = np.arange(200) % 4, *rng.normal(size=(2, 200))
    return pd.DataFrame({"x": x, "z": z, "y": SLOPE * x + z - z.mean() + noise})


TOP_LESS_BOTTOM = SLOPE * (23 - 3) / 26  # the k-th of 25 uniform signals has mean k/26


def series(rng: Rng) -> pd.DataFrame:
    """300 periods, autocorrelated"""
    x, noise = _persistent(rng, 2, 1, 300)
    return _long(x=x, y=SLOPE * x + noise).drop(columns="firm")


def volatile(rng: Rng) -> pd.DataFrame:
    """2,000 periods, GARCH errors"""
    (x, errors), variance = rng.normal(size=(2, 2000)), 1.0
    for t in range(len(errors)):
        errors[t] *= np.sqrt(variance)
        variance = 0.1 + 0.15 * errors[t] ** 2 + 0.75 * variance
    return pd.DataFrame({"x": x, "y": SLOPE * x + errors})


def cutoff(rng: Rng) -> pd.DataFrame:
    """1,000 rows, a curved outcome"""
    x, shared = rng.uniform(-1, 1, 1000), rng.normal(size=1000)
    smooth = np.sin(2 * x) + 0.5 * x * np.abs(x) + 0.2 * shared + rng.normal(0, 0.2, 1000)
    taken = shared + 2.5 * (x >= 0) > 1.25
    jump, fuzzy, kink = (smooth + SLOPE * treatment for treatment in (x >= 0, taken, x.clip(0)))
    return pd.DataFrame({"x": x, "taken": taken, "jump": jump, "fuzzy": fuzzy, "kink": kink})


def heteroskedastic(rng: Rng) -> pd.DataFrame:
    """200 rows, variance rising with x²"""
    x, noise = rng.normal(size=(2, 200))
    return pd.DataFrame({"x": x, "y": SLOPE * x + noise * np.sqrt(1 + x**2)})


def overdispersed(rng: Rng) -> pd.DataFrame:
    """500 overdispersed counts"""
    x = rng.uniform(-1.5, 1.5, 500)
    return pd.DataFrame({"x": x, "y": rng.poisson(np.exp(1 + SLOPE * x) * rng.gamma(2, 0.5, 500))})


def _sharing(rng: Rng, firms: int, years: int, common: np.ndarray) -> pd.DataFrame:
    """`common` is what the rows of the regressor, and then of the error, share."""
    x, noise = common + rng.normal(size=(2, firms, years))
    return _long(x=x, y=SLOPE * x + noise)


def firm_shocks(rng: Rng) -> pd.DataFrame:
    """100 firms, 6 years, firm shocks"""
    return _sharing(rng, 100, 6, rng.normal(size=(2, 100, 1)))


def unequal_states(rng: Rng) -> pd.DataFrame:
    """10 states of 5 to 150 rows, state shocks"""
    firm = np.repeat(np.arange(10), [5, 8, 12, 18, 25, 35, 50, 75, 100, 150])
    x, noise = rng.normal(size=(2, len(firm))) + rng.normal(size=(2, 10))[:, firm]
    return pd.DataFrame({"state": firm, "x": x, "y": SLOPE * x + noise})


def plants(rng: Rng) -> pd.DataFrame:
    """2,000 places, shocks that reach 100 km"""
    (lat, lon), grid = rng.uniform(-15, 15, (2, 2000)), rng.normal(size=(2, 60, 60))
    x, noise = grid[:, (2 * lat + 30).astype(int), (2 * lon + 30).astype(int)] + 0.3 * rng.normal(size=(2, 2000))
    return pd.DataFrame({"lat": lat, "lon": lon, "x": x, "y": SLOPE * x + noise})


def few_firms(rng: Rng) -> pd.DataFrame:
    """10 firms, 20 years, firm shocks"""
    return _sharing(rng, 10, 20, rng.normal(size=(2, 10, 1)))


def two_way_shocks(rng: Rng) -> pd.DataFrame:
    """50 firms, 50 years, shocks to both"""
    return _sharing(rng, 50, 50, rng.normal(size=(2, 50, 1)) + rng.normal(size=(2, 1, 50)))


def lasting_firm_shocks(rng: Rng) -> pd.DataFrame:
    """10 firms, 100 years, autocorrelated"""
    return _sharing(rng, 10, 100, _persistent(rng, 2, 10, 100))


def lasting_common_shocks(rng: Rng) -> pd.DataFrame:
    """10 firms, 200 years, autocorrelated common shocks"""
    return _sharing(rng, 10, 200, _persistent(rng, 2, 1, 200))


def lasting_slopes(rng: Rng) -> pd.DataFrame:
    """10 firms, 200 years, autocorrelated slopes"""
    x, noise = rng.normal(size=(2, 10, 200))
    return _long(x=x, y=(SLOPE + _persistent(rng, 200)) * x + noise)


def _observed(rng: Rng, effect: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    """Errors are autocorrelated. Firms are all alive in years 3 to 5, but each misses one year in seven."""
    y = rng.normal(size=(FIRMS, 1)) + np.sin(YEARS) + effect + _persistent(rng, *effect.shape)
    entry, departure = rng.integers(-2, 4, (FIRMS, 1)), rng.integers(5, 13, (FIRMS, 1))
    is_seen = (entry <= YEARS) & (departure >= YEARS) & (rng.random(y.shape) > 1 / 7)
    return _long(y=y, **columns)[is_seen.ravel()]


def _cell(first: np.ndarray, year: np.ndarray) -> np.ndarray:
    return np.where((first > 0) & (year >= first), 0.3 * (year - first + 1) + 0.1 * first, 0)


def staggered(rng: Rng, trend: float = 0) -> pd.DataFrame:
    """500 firms, effects that vary"""
    first = rng.choice(FIRSTS, (FIRMS, 1), p=SHARES)
    x = rng.normal(0.5 * (first > 0))
    return _observed(rng, _cell(first, YEARS) * rng.normal(1, 0.5, (FIRMS, 1)) + trend * x * YEARS, first=first, x=x)


def confounded(rng: Rng) -> pd.DataFrame:
    """500 firms, trends that depend on x"""
    return staggered(rng, trend=0.3)


def constant_effect(rng: Rng) -> pd.DataFrame:
    """500 firms, one effect"""
    first = rng.choice(FIRSTS, (FIRMS, 1), p=SHARES)
    return _observed(rng, SLOPE * (_cell(first, YEARS) > 0), first=first)


def switching(rng: Rng) -> pd.DataFrame:
    """500 firms, frequent switchers gain more"""
    rate = rng.uniform(0, 0.3, (FIRMS, 1))
    on = ((rng.random((FIRMS, len(YEARS))) < rate).cumsum(axis=1) + rng.integers(2, size=(FIRMS, 1))) % 2
    return _observed(rng, on * (SLOPE + 2 * rate), on=on)


SWITCHERS_EFFECT = 0.9  # 0.5 + 2·E[rate²]/E[rate]


def _cohort_sizes() -> np.ndarray:
    """A cohort counts by its firms that are seen before treatment."""
    entry, departure = np.meshgrid(np.arange(-2, 4).clip(1), np.arange(5, 13))
    seen = [np.mean(1 - (1 / 7) ** (departure.clip(max=first - 1) + 1 - entry)) for first in FIRSTS[1:]]
    return np.multiply(seen, SHARES[1:])


def staggered_effect() -> float:
    means = [_cell(first, YEARS[first <= YEARS]).mean() for first in FIRSTS[1:]]
    return float(np.average(means, weights=_cohort_sizes()))


def staggered_event(event: int) -> float:
    reached = FIRSTS[1:] + event <= YEARS[-1]
    return float(np.average(_cell(FIRSTS[1:], FIRSTS[1:] + event), weights=_cohort_sizes() * reached))
