"""`form` and `hold` in `sorts`, against portfolios followed one by one."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import emfdsl as emf

KEYS = ("firm", "t")


@pytest.fixture(scope="module")
def stocks():
    """Firms miss months, and some returns and signals."""
    rng = np.random.default_rng(3)
    firm, t = np.divmod(np.arange(60 * 48), 48)
    mkt = rng.normal(0.005, 0.04, 48)[t]
    table = pd.DataFrame({"firm": firm, "t": t, "mkt": mkt, "ret": mkt + rng.normal(0, 0.08, len(t))})
    table = table.assign(a=rng.normal(size=len(t)), b=rng.normal(size=len(t)), w=rng.lognormal(size=len(t)))
    for name in ("ret", "a"):
        table.loc[rng.random(len(t)) < 0.05, name] = np.nan
    return table[rng.random(len(t)) < 0.93].sample(frac=1, random_state=1)


def followed(table, forms, hold, weights=None, eligible=None):
    """Terciles of `a`: each period's mean over the cohorts that are alive."""
    table, found = table.assign(weight=1.0 if weights is None else table[weights]), []
    for start in forms:
        formed = (table if eligible is None else table.query(eligible)).query(f"t == {start}").dropna(subset="a")
        members = pd.Series(np.searchsorted(formed["a"].quantile([1 / 3, 2 / 3]), formed["a"]), formed["firm"])
        held = table.query(f"{start} <= t < {start + hold}").dropna(subset="ret")
        held = held.assign(portfolio=held["firm"].map(members), earned=held["ret"] * held["weight"])
        sums = held.groupby(["t", "portfolio"])[["earned", "weight"]].sum()
        found.append(sums["earned"] / sums["weight"])
    return pd.concat(found).groupby(level=[0, 1]).mean().unstack()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("form=t % 12 == 6, hold=12)", {"forms": range(6, 48, 12), "hold": 12}),
        ("hold=6)", {"forms": range(48), "hold": 6}),
        ("form=t % 4 == 0, hold=6), weights(w)", {"forms": range(0, 48, 4), "hold": 6, "weights": "w"}),
        ("form=t % 12 == 0, hold=3)", {"forms": range(0, 48, 12), "hold": 3}),
        ("form=t % 2 == 0)", {"forms": range(0, 48, 2), "hold": 1}),
        ("hold=4), where(b > -1)", {"forms": range(48), "hold": 4, "eligible": "b > -1"}),
    ],
)
def test_returns_are_those_of_the_cohorts(stocks, options, expected):
    options = options.replace("t % 12", "t - 12*floor(t/12)").replace("t % 4", "t - 4*floor(t/4)")
    result = emf.fit("sorts(ret ~ a, n=3, " + options.replace("t % 2", "t - 2*floor(t/2)"), stocks, panel=KEYS)
    series, wanted = result.portfolios(), followed(stocks, **expected)
    assert list(series.index) == list(wanted.index)
    np.testing.assert_allclose(series[["P1", "P2", "P3"]], wanted, rtol=1e-10)
    spread = wanted[2] - wanted[0]
    np.testing.assert_allclose(result.tidy().loc["P3-P1", ["estimate", "se"]], [spread.mean(), spread.sem()])


def test_grs_is_the_textbook_statistic(stocks):
    result = emf.fit("sorts(ret ~ a, n=3, hold=3, alpha=mkt)", stocks, panel=KEYS)
    returns, mkt = result.portfolios().iloc[:, :3].to_numpy(), stocks.groupby("t")["mkt"].first().to_numpy()
    (periods, count), regressors = returns.shape, np.column_stack([np.ones(len(mkt)), mkt])
    coefficients = np.linalg.lstsq(regressors, returns)[0]
    spread = np.cov((returns - regressors @ coefficients).T, ddof=0)
    quadratic = coefficients[0] @ np.linalg.solve(spread, coefficients[0]) / (1 + mkt.mean() ** 2 / mkt.var())
    statistic = (periods - count - 1) / count * quadratic
    assert result.glance()["grs"] == pytest.approx(statistic)
    assert result.glance()["grs_pvalue"] == pytest.approx(scipy.stats.f.sf(statistic, count, periods - count - 1))


def test_characteristics_are_of_the_periods_of_formation(stocks):
    found = emf.fit("sorts(ret ~ a, n=2, form=t in [0, 24], hold=24)", stocks, panel=KEYS).characteristics("a + b")
    formed = stocks.query("t in [0, 24]").dropna(subset="a")
    cells = formed.groupby(["t", formed["a"] > formed.groupby("t")["a"].transform("median")])
    np.testing.assert_allclose(found[["a", "b"]], cells[["a", "b"]].mean().groupby(level=1).mean())
    np.testing.assert_allclose(found["assets"], cells.size().groupby(level=1).mean())


def test_performance_goes_by_the_calendar(stocks):
    dated = stocks.assign(t=pd.period_range("2001-01", periods=48, freq="M")[stocks["t"]])
    result = emf.fit("sorts(ret ~ a, n=3)", dated, panel=KEYS)
    series, found = result.portfolios(), result.performance()
    np.testing.assert_allclose(found["mean"], 12 * series.mean())
    np.testing.assert_allclose(found["sharpe"], 12**0.5 * series.mean() / series.std())
    with pytest.raises(emf.EmfError, match="per_year"):
        emf.fit("sorts(ret ~ a, n=3)", stocks, panel=KEYS).performance()


def test_portfolios_are_a_later_steps_table(stocks):
    result = emf.fit("sorts(ret ~ a, n=3, hold=2)", stocks, panel=KEYS)
    joined = emf.prepare("join factors, on(t)", stocks, tables={"factors": result.portfolios()})
    np.testing.assert_allclose(joined["P3-P1"], result.portfolios()["P3-P1"].reindex(joined["t"]))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("sorts(ret ~ a, form=t < 0, hold=3)", "form"),
        ("sorts(ret ~ a, form=t < 0)", "form"),
        ("sorts(ret ~ a, hold=0)", "hold"),
        ("sorts(ret ~ sw(a, b), hold=3), common", "`common` cannot hold"),
    ],
)
def test_refusals(stocks, assert_refused, spec, words):
    assert_refused(spec, stocks, words, panel=KEYS)
