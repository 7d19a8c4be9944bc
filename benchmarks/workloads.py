"""The timed jobs: a seeded table, the emfdsl spec, and the lead wanted over the fastest peer.

To add one, list it in `WORKLOADS`, and give it peers under the same name in peers.py, peers.R or both.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.signal import lfilter

Rng = np.random.Generator
Codes = NDArray[np.int64]
X = "x1 + x2 + x3 + x4 + x5"
EQUATIONS = {f"y{j + 1}": " + ".join(f"x{5 * j + k + 1}" for k in range(5)) for j in range(5)}
SYSTEM = ", ".join(f"{outcome} ~ {terms}" for outcome, terms in EQUATIONS.items())
CAREER_YEARS = 10
AIRLINE = "arima(y ~ 1, order=[0, 1, 1], seasonal=[0, 1, 1, {}]), time(t)"


def variables(rng: Rng, *groups: Codes, regressors: int = 5) -> pd.DataFrame:
    """Regressors and two outcomes that all load on each group's effect, so that absorbing it matters."""
    rows = len(groups[0])
    effect = sum(rng.normal(size=group.max() + 1)[group] for group in groups)
    df = pd.DataFrame({f"x{j + 1}": rng.normal(size=rows) + 0.3 * effect for j in range(regressors)})
    return df.assign(
        y=0.5 * df.x1 - 0.3 * df.x2 + effect + rng.normal(size=rows),
        y2=0.2 * df.x1 + effect + rng.normal(size=rows),
    )


def spells(rng: Rng, lives: Codes, periods: int) -> tuple[Codes, Codes]:
    """The entity and period of each row, where each entity lives for one spell that starts at random."""
    entity = np.repeat(np.arange(len(lives)), lives)
    age = np.arange(len(entity)) - (lives.cumsum() - lives)[entity]
    return entity, rng.integers(0, periods - lives + 1)[entity] + age


def firms(rng: Rng, rows: int, periods: int = 60) -> pd.DataFrame:
    """An unbalanced yearly panel of firms in 48 industries."""
    shortest, longest = periods // 12, periods * 2 // 3
    lives = rng.integers(shortest, longest, size=max(8, 2 * rows // (shortest + longest - 1)))
    firm, period = spells(rng, lives, periods)
    industry = rng.integers(0, 48, len(lives))[firm]
    return variables(rng, firm, period).assign(firm=10001 + firm, year=1960 + period, industry=industry)


def monthly(rng: Rng, rows: int) -> pd.DataFrame:
    """Stocks over 600 month-end dates, with text identifiers."""
    df = firms(rng, rows, periods=600)
    months = pd.date_range("1970-01-31", periods=600, freq="ME")
    return df.assign(ticker="T" + df.firm.astype(str), month=months[df.year - 1960])


def daily(rng: Rng, rows: int) -> pd.DataFrame:
    """As many stocks as trading days, each alive for 20% to 100% of them: two large, densely linked effects."""
    days = round(math.sqrt(rows / 0.6))
    stock, day = spells(rng, rng.integers(days // 5, days + 1, size=days), days)
    calendar = pd.bdate_range("2000-01-03", periods=days)
    return variables(rng, stock, day, regressors=3).assign(stock=10001 + stock, day=calendar[day])


def careers(rng: Rng, rows: int, move_rate: float, reach: int | None) -> pd.DataFrame:
    """Workers who in any year may move to one of the `reach` firms on either side, or (None) to any firm."""
    workers = rows // CAREER_YEARS
    employers = max(4, workers // 10)
    reach = reach or employers // 2
    moves = rng.random((workers, CAREER_YEARS)) < move_rate
    steps = moves * rng.integers(-reach, reach + 1, moves.shape)
    firm = ((rng.integers(0, employers, (workers, 1)) + steps.cumsum(axis=1)) % employers).ravel()
    worker, year = np.divmod(np.arange(len(firm)), CAREER_YEARS)
    return variables(rng, worker, firm, year).assign(worker=worker, firm=firm, year=year)


def movers(rng: Rng, rows: int) -> pd.DataFrame:
    """Rare moves to nearby firms: a poorly connected graph, on which iteration crawls."""
    return careers(rng, rows, move_rate=0.05, reach=20)


def random_matches(rng: Rng, rows: int) -> pd.DataFrame:
    """A new firm at random each year: a well connected graph, on which a sparse factor fills in."""
    return careers(rng, rows, move_rate=1, reach=None)


def instrumented(rng: Rng, rows: int) -> pd.DataFrame:
    """The panel of firms, with a regressor `d` that shares a shock with the outcome, and two instruments for it."""
    df = firms(rng, rows)
    z1, z2, shock, noise = rng.normal(size=(4, len(df)))
    d = 0.5 * z1 + 0.3 * z2 + 0.5 * shock + noise
    return df.assign(z1=z1, z2=z2, d=d, y=df.y + 0.2 * d + shock)


def events(rng: Rng, rows: int) -> pd.DataFrame:
    """The panel of firms, with a count and a binary event that load on the regressors and the effects."""
    df = firms(rng, rows)
    return df.assign(count=rng.poisson(np.exp(0.4 * df.y)), event=(0.5 * df.y + rng.logistic(size=len(df)) > 0) * 1)


def untidy(rng: Rng, rows: int) -> pd.DataFrame:
    """The panel of firms, shuffled, with categorical identifiers, weights, and a tenth of each regressor missing."""
    df = firms(rng, rows).sample(frac=1, random_state=rng, ignore_index=True)
    regressors = {name: df[name].mask(rng.random(len(df)) < 0.1) for name in X.split(" + ")}
    return df.assign(**regressors, firm=("F" + df.firm.astype(str)).astype("category"), w=rng.uniform(0.5, 2, len(df)))


def wide(rng: Rng, rows: int) -> pd.DataFrame:
    firm, year = np.divmod(np.arange(rows), 20)
    return variables(rng, firm, year, regressors=200).assign(firm=firm, year=year)


def grouped(levels: int, rng: Rng, rows: int) -> pd.DataFrame:
    group = rng.integers(0, levels, rows)
    return variables(rng, group).assign(group=group)


def system(rng: Rng, rows: int) -> pd.DataFrame:
    """An outcome for each of `EQUATIONS`, with five regressors of its own and a shock that all share."""
    df = pd.DataFrame({f"x{j + 1}": rng.normal(size=rows) for j in range(5 * len(EQUATIONS))})
    shock = rng.normal(size=rows)
    for j, outcome in enumerate(EQUATIONS):
        df[outcome] = 0.5 * df[f"x{5 * j + 1}"] + shock + rng.normal(size=rows)
    return df


def integrated(rng: Rng, rows: int) -> pd.DataFrame:
    """One ARIMA(2,1,1) series."""
    shock, change = rng.normal(size=rows), np.zeros(rows)
    for t in range(2, rows):
        change[t] = 0.6 * change[t - 1] - 0.3 * change[t - 2] + shock[t] + 0.4 * shock[t - 1]
    return pd.DataFrame({"t": np.arange(rows), "y": change.cumsum()})


def airline(period: int, rng: Rng, rows: int) -> pd.DataFrame:
    """Box and Jenkins's airline model, ARIMA(0,1,1)(0,1,1)."""
    change = np.convolve(rng.normal(size=rows), np.convolve([1, -0.4], [1, *[0] * (period - 1), -0.6]))[:rows]
    t = np.arange(rows)
    return pd.DataFrame({"t": t, "y": pd.Series(change).groupby(t % period).cumsum().cumsum()})


def scores(rng: Rng, rows: int) -> pd.DataFrame:
    """A curved outcome that jumps where the score `x1` reaches zero."""
    x = rng.uniform(-1, 1, rows)
    return pd.DataFrame({"x1": x, "y": np.sin(2 * x) + x**2 + 0.4 * (x >= 0) + rng.normal(size=rows)})


def adopters(rng: Rng, rows: int) -> pd.DataFrame:
    """Twelve years of staggered adoption, with trends that depend on `x1`. A `first` of 0 means never."""
    count = rows // 12
    firm, age = np.divmod(np.arange(count * 12), 12)
    first = rng.choice([0, 0, 2003, 2005, 2006, 2008, 2010], count)[firm]
    x1 = rng.normal(size=count)[firm] + 0.2 * (first > 0)
    y = rng.normal(size=count)[firm] + 0.1 * age * x1 + ((first > 0) & (2000 + age >= first))
    return pd.DataFrame({"firm": firm + 1, "year": 2000 + age, "first": first, "x1": x1, "y": rng.normal(y)})


def households(rng: Rng, rows: int) -> pd.DataFrame:
    """A cross-section with fat tails, a treatment that depends on the regressors, and an outcome of each kind."""
    df = variables(rng, np.arange(rows))
    index = (0.5 * df.x1 - 0.3 * df.x2).to_numpy()
    return df.assign(
        treated=1 * (index + rng.logistic(size=rows) > 1),
        y=index + rng.standard_t(4, rows),
        spent=(index + rng.normal(size=rows)).clip(0),
        grade=np.digitize(index + rng.logistic(size=rows), [-1.5, -0.5, 0.5, 1.5]),
        brand=np.argmax(np.outer(index, [0, 1, -1, 0.5]) + rng.gumbel(size=(rows, 4)), axis=1),
    )


def overdispersed(rng: Rng, rows: int) -> pd.DataFrame:
    df = firms(rng, rows)
    return df.assign(count=rng.negative_binomial(3, 1 / (1 + np.exp(0.4 * df.y))))


def persistent(rng: Rng, rows: int) -> pd.DataFrame:
    """Ten years of an outcome that keeps half of its past."""
    x = rng.normal(size=(rows // 10, 30))
    y = lfilter([1], [1, -0.5], 0.3 * x + rng.normal(size=(len(x), 1)) + rng.normal(size=x.shape))
    firm, year = np.divmod(np.arange(10 * len(x)), 10)
    return pd.DataFrame({"firm": firm, "year": 2001 + year, "x1": x[:, -10:].ravel(), "y": y[:, -10:].ravel()})


def volatile(rng: Rng, rows: int) -> pd.DataFrame:
    """One GARCH(1,1) series."""
    y, variance = rng.normal(size=rows), 1.0
    for t in range(rows):
        y[t] *= math.sqrt(variance)
        variance = 0.03 + 0.07 * y[t] ** 2 + 0.9 * variance
    return pd.DataFrame({"t": np.arange(rows), "y": y})


@dataclass(frozen=True)
class Workload:
    table: Callable[[Rng, int], pd.DataFrame]
    rows: int
    spec: str
    lead: float
    coefficient: str = "x1"  # contestants that agree on it did the same work
    tolerance: float = 1e-5  # relative; wider where the peers' optimisers stop sooner


WORKLOADS = {
    "twoway": Workload(firms, 2_000_000, f"y ~ {X} | firm + year, cluster(firm, year)", 5),
    "text_ids": Workload(monthly, 2_000_000, f"y ~ {X} | ticker + month, cluster(ticker, month)", 5),
    "interacted": Workload(firms, 2_000_000, f"y ~ {X} | firm + industry^year, cluster(firm)", 3),
    "movers": Workload(movers, 1_000_000, f"y ~ {X} | worker + firm + year, cluster(firm)", 3),
    "random_matches": Workload(random_matches, 1_000_000, f"y ~ {X} | worker + firm + year, cluster(firm)", 2),
    "daily": Workload(daily, 15_000_000, "y ~ x1 + x2 + x3 | stock + day, cluster(stock, day)", 2),  # 5,000 by 5,000
    "plain": Workload(firms, 2_000_000, f"y ~ {X}, robust", 3),
    "small": Workload(firms, 2_000, f"y ~ {X} | firm + year, cluster(firm)", 2),
    "sweep": Workload(firms, 1_000_000, "c(y, y2) ~ csw(x1, x2, x3, x4, x5) | firm + year, cluster(firm)", 4),
    "untidy": Workload(untidy, 2_000_000, f"y ~ {X} | firm + year, weights(w), cluster(firm)", 3),
    "wide": Workload(wide, 200_000, 'y ~ cols("x*") | firm + year, cluster(firm)', 3),
    "dummies": Workload(partial(grouped, 500), 50_000, f"y ~ {X} + C(group), robust", 3),
    "by": Workload(partial(grouped, 5_000), 1_000_000, f"y ~ {X}, by(group)", 2),
    "iv": Workload(instrumented, 2_000_000, "y ~ x1 + x2 | firm + year | d ~ z1 + z2, cluster(firm)", 4),
    "poisson": Workload(events, 1_000_000, f"poisson(count ~ {X} | firm + year), cluster(firm)", 3),
    "logit": Workload(events, 1_000_000, f"logit(event ~ {X}), robust", 3),
    "fm": Workload(monthly, 2_000_000, f"fm(y ~ {X}), nw(6), panel(firm, month)", 3),
    "re": Workload(firms, 1_000_000, f"re(y ~ {X}), panel(firm, year)", 10),
    "arima": Workload(integrated, 5_000, "arima(y ~ 1, order=[2, 1, 1]), time(t)", 2, "ar1", 1e-3),
    "arima_monthly": Workload(partial(airline, 12), 600, AIRLINE.format(12), 1, "ma1", 1e-3),
    "arima_weekly": Workload(partial(airline, 52), 520, AIRLINE.format(52), 1, "ma1", 1e-3),
    "arima_auto": Workload(integrated, 1_000, "arima(y ~ 1, order=auto), time(t)", 1, "ar1", 1e-3),
    "rd": Workload(scores, 500_000, "rd(y ~ x1)", 3, coefficient="conventional"),
    "did": Workload(adopters, 1_000_000, "did(y ~ cohort(first) + x1), panel(firm, year)", 3, coefficient="ATT"),
    "sur": Workload(system, 200_000, f"sur({SYSTEM})", 3, coefficient="y1::x1"),
    "imputation": Workload(
        adopters, 1_000_000, "did(y ~ cohort(first), method=imputation), panel(firm, year)", 4, "ATT"
    ),
    "abond": Workload(persistent, 50_000, "abond(y ~ lag(y) + x1 | year, gmm=lag(y, 2:inf)), panel(firm, year)", 10),
    "qreg": Workload(households, 500_000, f"qreg(y ~ {X})", 2),
    "tobit": Workload(households, 300_000, f"tobit(spent ~ {X}, lower=0)", 4),
    "ologit": Workload(households, 500_000, f"ologit(grade ~ {X})", 4),
    "mlogit": Workload(households, 300_000, f"mlogit(brand ~ {X})", 3, "1::x1"),
    "negbin": Workload(overdispersed, 150_000, f"negbin(count ~ {X} | firm + year), cluster(firm)", 5, tolerance=1e-4),
    "entropy": Workload(households, 1_000_000, f"match(y ~ treated + {X})", 2, "ATT"),
    "garch": Workload(volatile, 25_000, "garch(y ~ 0), time(t)", 2, "beta1", 1e-3),
}
