import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa import stattools
from statsmodels.tsa.vector_ar.vecm import VECM, coint_johansen

import emfdsl as emf

FIGURES = ["statistic", "pvalue", "lags"]


@pytest.fixture(scope="module")
def logs():
    table = emf.datasets.load("macro")
    return np.log(table[["gdp", "consumption", "investment"]]).assign(quarter=table.quarter)


def fit(spec, table):
    return emf.fit(spec, table[::-1], panel="quarter")


@pytest.mark.parametrize(("written", "terms"), [("0", "n"), ("1", "c"), ("1, trend", "ct")])
def test_dickey_fuller(logs, written, terms):
    expected = stattools.adfuller(logs.investment, regression=terms, result_object=True)
    found = fit(f"unitroot(investment ~ {written})", logs).glance()
    assert list(found[FIGURES]) == pytest.approx([expected.statistic, expected.pvalue, expected.lags])
    assert found["critical_5"] == pytest.approx(expected.critical_values["5%"])


def test_kpss(logs):
    expected = stattools.kpss(logs.gdp, "ct", result_object=True)
    found = fit("unitroot(gdp ~ 1, test=kpss, trend)", logs).glance()
    assert list(found[FIGURES]) == pytest.approx([expected.statistic, expected.pvalue, expected.lags])
    beyond = fit("unitroot(gdp ~ 1, test=kpss)", logs)
    assert beyond.glance()["pvalue"] < 0.01
    assert "less than 0.01" in str(beyond.notes)


def test_phillips_perron(logs):
    """The value is that of the arch package; with no lags there is no correction."""
    assert fit("unitroot(gdp ~ 1, test=pp, trend)", logs).glance()["statistic"] == pytest.approx(-1.661559653)
    plain, corrected = (fit(f"unitroot(gdp ~ 1, test={test}, lags=0)", logs) for test in ("adf", "pp"))
    assert corrected.glance()["statistic"] == pytest.approx(plain.glance()["statistic"])


def test_no_change_reaches_across_a_gap(logs):
    broken = logs.drop([60, 61, 140])
    regression = fit("diff(gdp) ~ lag(gdp) + lag(diff(gdp), 1:2)", broken)
    result = fit("unitroot(gdp ~ 1, lags=2)", broken)
    assert (result.nobs, result.glance()["statistic"]) == pytest.approx((regression.nobs, regression.tstat().iloc[1]))


@pytest.mark.parametrize(("written", "terms"), [("", "c"), (", trend", "ct")])
def test_engle_granger(logs, written, terms):
    statistic, pvalue, _ = stattools.coint(logs.consumption, logs[["gdp", "investment"]], terms)
    result = fit(f"coint(consumption ~ gdp + investment{written})", logs)
    assert list(result.glance()[FIGURES[:2]]) == pytest.approx([statistic, pvalue])
    long_run = fit(f"consumption ~ {'t + ' * bool(written)}gdp + investment", logs.assign(t=logs.index + 1))
    np.testing.assert_allclose(result.coef(), long_run.coef())
    pd.testing.assert_series_equal(result.resid(), long_run.resid())


def test_johansen(logs):
    result, values = fit("coint(c(gdp, consumption, investment) ~ 1, lags=3)", logs), logs.iloc[:, :3].to_numpy()
    expected, ranks = coint_johansen(values, 0, 2), result.tidy()
    np.testing.assert_allclose(
        ranks.T, [expected.eig, expected.lr1, expected.cvt[:, 1], expected.lr2, expected.cvm[:, 1]]
    )
    corrections = VECM(values, k_ar_diff=2, deterministic="co").fit()
    np.testing.assert_allclose(result.relations().xs(1), np.hstack([corrections.beta, corrections.alpha]), rtol=1e-6)
    assert result.glance()["rank"] == np.argmin([*(expected.lr1 > expected.cvt[:, 1]), False])


@pytest.mark.parametrize("spec", ["unitroot(gdp ~ 1)", "coint(gdp ~ consumption)", "coint(c(gdp, consumption) ~ 1)"])
def test_units_and_origin_change_nothing(logs, spec):
    moved = fit(spec, logs.assign(gdp=1e6 * (logs.gdp + 1e4)))
    assert moved.glance()["statistic"] == pytest.approx(fit(spec, logs).glance()["statistic"])


def test_a_table_of_tests_has_their_p_values(logs):
    text = str(emf.table(fit("unitroot(c(gdp, diff(gdp)) ~ 1, lags=1)", logs)))
    assert "***" in text
    assert "Tests show their statistics" in text


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("unitroot(0*gdp + 3 ~ 1)", "constant"),
        ("unitroot(gdp ~ 1), where(year(quarter) < 1960)", "too short"),
        ("unitroot(gdp ~ consumption)", "no regressors"),
        ("unitroot(gdp ~ 1, test=pp, lags=300)", "no lag 300"),
        ("coint(gdp ~ I(2*gdp))", "exact combination"),
        ("coint(c(gdp, investment, gdp - investment) ~ 1)", "exact combination"),
        ("coint(gdp ~ 1)", "1 to 5 regressors"),
        ("coint(c(gdp, investment) ~ 1, lags=0)", "VAR in levels"),
    ],
)
def test_refusals(logs, assert_refused, spec, words):
    assert_refused(spec, logs, words, panel="quarter")
