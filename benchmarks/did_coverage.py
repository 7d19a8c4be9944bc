"""Bias and coverage of `did` on unbalanced panels, where no other package gives values: did_coverage.py [DRAWS].

Firms enter, leave and miss years. Effects differ by firm, cohort and time, and errors are serially correlated.
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

import emfdsl as emf

FIRMS, YEARS, FIRSTS, SHARES = 1000, np.arange(1, 9), np.array([0, 4, 5, 7]), [0.4, 0.2, 0.2, 0.2]
COVERAGE = (0.93, 0.97)
Rng = np.random.Generator


def observed(rng: Rng, effect: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    """Firms are all alive in years 3 to 5, but each misses one year in seven."""
    shocks = rng.normal(size=effect.shape)
    for year in range(1, len(YEARS)):
        shocks[:, year] += 0.5 * shocks[:, year - 1]
    y = rng.normal(size=(FIRMS, 1)) + np.sin(YEARS) + effect + shocks
    entry, departure = rng.integers(-2, 4, (FIRMS, 1)), rng.integers(5, 13, (FIRMS, 1))
    firm, year = np.nonzero((entry <= YEARS) & (departure >= YEARS) & (rng.random(y.shape) > 1 / 7))
    values = {name: np.broadcast_to(each, y.shape)[firm, year] for name, each in {"y": y, **columns}.items()}
    return pd.DataFrame({"firm": firm, "year": YEARS[year], **values})


def cell(first: np.ndarray, year: np.ndarray) -> np.ndarray:
    return np.where((first > 0) & (year >= first), 0.3 * (year - first + 1) + 0.1 * first, 0)


def staggered(rng: Rng, slope: float) -> pd.DataFrame:
    """With a `slope`, trends depend on `x`, which is larger among the treated."""
    first = rng.choice(FIRSTS, (FIRMS, 1), p=SHARES)
    x = rng.normal(0.5 * (first > 0))
    return observed(rng, cell(first, YEARS) * rng.normal(1, 0.5, (FIRMS, 1)) + slope * x * YEARS, first=first, x=x)


def cohort_sizes() -> np.ndarray:
    """A cohort counts by its firms that are seen before treatment."""
    entry, departure = np.meshgrid(np.arange(-2, 4).clip(1), np.arange(5, 13))
    seen = [np.mean(1 - (1 / 7) ** (departure.clip(max=first - 1) + 1 - entry)) for first in FIRSTS[1:]]
    return np.multiply(seen, SHARES[1:])


def staggered_truth() -> float:
    means = [cell(first, YEARS[first <= YEARS]).mean() for first in FIRSTS[1:]]
    return float(np.average(means, weights=cohort_sizes()))


def switching(rng: Rng) -> pd.DataFrame:
    """Firms that switch often gain more. The mean effect among switches is then 0.5 + 2·E[p²]/E[p]."""
    rate = rng.uniform(0, 0.3, (FIRMS, 1))
    on = ((rng.random((FIRMS, len(YEARS))) < rate).cumsum(axis=1) + rng.integers(2, size=(FIRMS, 1))) % 2
    return observed(rng, on * (0.5 + 2 * rate), on=on)


DESIGNS: dict[str, tuple[Callable[[Rng], pd.DataFrame], float]] = {
    "did(y ~ cohort(first))": (lambda rng: staggered(rng, 0), staggered_truth()),
    "did(y ~ cohort(first) + x)": (lambda rng: staggered(rng, 0.3), staggered_truth()),
    "did(y ~ cohort(first) + x, control=notyet)": (lambda rng: staggered(rng, 0.3), staggered_truth()),
    "did(y ~ on, method=dcdh)": (switching, 0.9),
}


def simulate(spec: str, draws: int) -> bool:
    (table, truth), rng, rows = DESIGNS[spec], np.random.default_rng(1), []
    for _ in range(draws):
        result = emf.fit(spec, table(rng), panel=("firm", "year"))
        att, bands = result.tidy().loc["ATT"], result.bands()
        events = np.array([int(name[2:-1]) for name in bands.index])
        effects = np.array([true_event(spec, event, truth) for event in events])
        covers = bands["lower"].le(effects).all() and bands["upper"].ge(effects).all()
        rejects = result.tests()["pretrend"].pvalue < 0.05
        rows.append([att["estimate"] - truth, att["lower"] <= truth <= att["upper"], covers, rejects])
    (bias, coverage, together, size), error = np.mean(rows, axis=0), np.std(rows, axis=0)[0] / draws**0.5
    print(
        f"{spec:44} truth {truth:.3f}, bias {bias:+.4f} ± {error:.4f}, interval {coverage:.1%}, "
        f"band {together:.1%}, pre-trend test rejects {size:.1%}"
    )
    return abs(bias) < 3 * error and COVERAGE[0] <= coverage <= COVERAGE[1]


def true_event(spec: str, event: int, overall: float) -> float:
    if event < 0 or "dcdh" in spec:
        return overall * (event == 0)
    reached = FIRSTS[1:] + event <= YEARS[-1]
    return float(np.average(cell(FIRSTS[1:], FIRSTS[1:] + event), weights=cohort_sizes() * reached))


if __name__ == "__main__":
    held = [simulate(spec, int(sys.argv[1]) if sys.argv[1:] else 1000) for spec in DESIGNS]
    sys.exit(not all(held))
