"""The checks on instruments, against ivmodels, their definitions, and the regressions that they stand for."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import emfdsl as emf
from emfdsl.report.tables import as_text

REFERENCE = Path(__file__).parent.parent / "reference" / "iv"
SETS = json.loads((REFERENCE / "peers.json").read_text(encoding="utf-8"))["sets"]
DEMAND = "sales ~ income | market | price ~ cost + tax"
ERRORS = ["iid", "robust", "robust(hc3)", "cluster(market)", "cluster(market, year)", "nw(2)", "dk(1)"]


@pytest.fixture
def markets():
    table = pd.read_csv(REFERENCE / "markets.csv")
    table.attrs["panel"] = ("market", "year")
    return table


def partialled(table, *names):
    return np.column_stack([emf.fit(f"{name} ~ income", table).resid() for name in names])


def clustered_meat(table, scores, parameters):
    sums = pd.DataFrame(scores).groupby(table.market).sum().to_numpy()
    return sums.T @ sums * len(sums) / (len(sums) - 1) * (len(table) - 1) / (len(table) - parameters)


@pytest.mark.parametrize("spec", SETS)
def test_anderson_rubin_agrees_with_ivmodels(markets, spec):
    result, expected = emf.fit(spec, markets), SETS[spec]
    ends = [float(end) for end in re.findall(r"-?(?:inf|[\d.]+)", expected["set"])]
    assert list(result.anderson_rubin(expected["level"]).to_numpy().ravel()) == pytest.approx(ends, rel=1e-9)
    assert result.glance()["anderson_rubin"] == pytest.approx(expected["statistic"])


@pytest.mark.parametrize("errors", ERRORS)
def test_anderson_rubin_ends_where_the_test_just_rejects(markets, errors):
    ((lower, upper),) = emf.fit(f"{DEMAND}, weights(w), {errors}", markets).anderson_rubin(0.995).to_numpy()
    for end in (lower, upper):
        under_null = emf.fit(f"I(sales - {end}*price) ~ cost + tax + income | market, weights(w), {errors}", markets)
        assert under_null.test("cost = 0, tax = 0").pvalue == pytest.approx(0.005)


@pytest.mark.parametrize("errors", ERRORS)
def test_the_tests_are_those_of_their_regressions(markets, assert_same, errors):
    options = f"weights(w), {errors}"
    result = emf.fit(f"{DEMAND}, weights(w)", markets).with_errors(errors)
    first = emf.fit(f"price ~ cost + tax + income | market, {options}", markets)
    reduced = emf.fit(f"sales ~ cost + tax + income | market, {options}", markets)
    control = emf.fit(f"sales ~ price + income + v | market, {options}", markets.assign(v=first.resid()))
    assert_same(result.first_stage(), first)
    assert_same(result.reduced_form(), reduced)
    tests = {"first_stage_f": first.test("cost, tax"), "anderson_rubin": reduced.test("cost, tax")}
    for name, test in (tests | {"wu_hausman": control.test("v")}).items():
        assert result.tests()[name].statistic == pytest.approx(test.statistic)
        assert result.tests()[name].distribution == test.distribution


@pytest.mark.parametrize(
    "spec",
    [
        "gmm(sales ~ 0 + income | price ~ cost + regime), offset(ads), where(year > 2002)",
        "fe(sales ~ income | year | price:w ~ cost*tax), dk",
        "liml(sales ~ 1 | region^year | price ~ cost + tax, fuller=1), cluster(market)",
    ],
)
def test_a_stage_has_a_spec_that_fits_it_again(markets, assert_same, spec):
    result = emf.fit(spec, markets)
    for stage in (result.first_stage(), result.reduced_form()):
        again = emf.fit(str(stage.spec), markets)
        pd.testing.assert_frame_equal(stage.tidy().loc[again.coef().index], again.tidy())
        np.testing.assert_allclose(stage.resid(), again.resid(), atol=1e-9)


def test_effective_f_by_its_definition(markets):
    """Montiel Olea and Pflueger (2013): π'Z'Zπ over the trace of var(π) Z'Z."""
    z, first = partialled(markets, "cost", "tax"), emf.fit("price ~ cost + tax + income, cluster(market)", markets)
    slopes, spread = first.coef().to_numpy()[1:3], first.vcov().to_numpy()[1:3, 1:3]
    found = emf.fit("sales ~ income | price ~ cost + tax, cluster(market)", markets).glance()
    assert found["effective_f"] == pytest.approx(slopes @ z.T @ z @ slopes / np.trace(spread @ z.T @ z))
    assert found["effective_f"] != pytest.approx(found["first_stage_f"], rel=0.01)


def test_kleibergen_paap_by_its_definition(markets):
    """The rk statistic of Kleibergen and Paap (2006), for rank one against two."""
    z, d = partialled(markets, "cost", "tax", "wage"), partialled(markets, "price", "ads")
    z = z @ linalg.inv(linalg.sqrtm(z.T @ z))
    v = d - z @ z.T @ d
    scale = linalg.inv(linalg.sqrtm(v.T @ v))
    theta = z.T @ d @ scale
    left, _, right = linalg.svd(theta)
    spread = clustered_meat(markets, np.hstack([z * each[:, None] for each in (v @ scale).T]), 5)
    smallest = np.kron(right[1:], left[:, 1:].T)
    values = smallest @ theta.ravel(order="F")
    expected = values @ linalg.solve(smallest @ spread @ smallest.T, values) / 3
    result = emf.fit("sales ~ income | price + ads ~ cost + tax + wage, cluster(market)", markets)
    assert result.glance()["kleibergen_paap"] == pytest.approx(expected)


def test_over_identification_keeps_its_size_in_a_short_panel():
    """Under the null J averages its degrees of freedom, though the effects take half of the rows'."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(8000, 8)), columns=[*"abcdefuv"]).assign(firm=np.arange(8000) // 2)
    table = table.assign(x=table.a + table.b + table.u + table.v, draw=table.firm // 100).eval("y = x + u")
    results = emf.fit("y ~ 1 | firm | x ~ a + b + c + d + e + f, by(draw)", table)
    for errors in ("robust", "cluster(firm)"):
        assert np.mean([each.with_errors(errors).glance()["hansen_j"] for each in results]) == pytest.approx(5, abs=1)
    assert "rejects too often" in "".join(results[0].notes)


def test_the_summary_shows_the_checks(markets):
    result = emf.fit(f"{DEMAND}, cluster(market)", markets)
    shown = ["First stage: price", "Reduced form: sales", "(first stage); F(2, 39)", "Hansen's J", "Wu-Hausman"]
    assert [each for each in [*shown, "Effective F", "Anderson-Rubin 95% set"] if each not in result.summary()] == []
    assert "weak" not in result.summary()
    assert "Sargan" in result.with_errors("iid").summary()
    assert "First-stage F" in str(emf.table(result))


def test_weak_instruments_are_called_weak(markets):
    summary = emf.fit("sales ~ income | price ~ wage", markets).summary()
    assert "The instruments are weak" in summary
    assert "(-∞, -1.5374] ∪ [2.4908, ∞)" in summary
    assert "Kleibergen-Paap F is" in emf.fit("sales ~ 1 | price + ads ~ cost + rain", markets).summary()


def test_too_few_clusters_leave_the_checks_undefined(markets):
    result = emf.fit("sales ~ income | price ~ cost + tax + wage + rain, cluster(region)", markets)
    assert result.glance()[["first_stage_f", "hansen_j", "anderson_rubin"]].isna().all()
    assert "no more clusters than instruments" in "".join(result.notes)
    with pytest.raises(emf.EmfError, match="more clusters"):
        result.anderson_rubin()


@pytest.mark.parametrize("name", ["ols", "liml", "gmm"])
def test_exact_fits_still_print(markets, name):
    markets = markets.assign(exact=markets.cost + markets.tax, total=markets.price + markets.income)
    assert "First stage" in emf.fit(f"{name}(sales ~ income | exact ~ cost + tax), robust", markets).summary()
    assert "perfect" in emf.fit(f"{name}(total ~ income | price ~ cost), robust", markets).summary()


def test_the_checklist(markets):
    formula, options = "sales ~ income | market | price ~ rain + tax + cost", "weights(w), cluster(market)"
    result = emf.fit(f"gmm({formula}), {options}", markets)
    specs = {
        "OLS": "sales ~ price + income | market",
        "2SLS": formula,
        "LIML": f"liml({formula})",
        "GMM": f"gmm({formula})",
        "Just identified (cost)": "sales ~ income | market | price ~ cost",
    }
    checks = result.iv_checks()
    assert list(checks) == list(specs)
    for name, spec in specs.items():
        alone = emf.fit(f"{spec}, {options}", markets)
        expected = [*alone.tidy().loc["price", ["estimate", "se"]], alone.glance().get("first_stage_f", np.nan)]
        np.testing.assert_allclose(checks.loc[["estimate", "se", "first_stage_f"], name], expected)
    assert checks.loc["relative_bias", "2SLS"] == pytest.approx(1 / (result.glance()["first_stage_f"] + 1))


def test_several_regressors_must_be_named(markets):
    result = emf.fit("sales ~ income | price + ads ~ cost + tax + wage", markets)
    assert result.iv_checks("ads").loc["estimate", "2SLS"] == pytest.approx(result.coef()["ads"])
    for ask, words in [
        (result.first_stage, "Name one"),
        (lambda: result.first_stage("prise"), "Did you mean `price`"),
        (result.anderson_rubin, "one instrumented regressor"),
        (lambda: emf.fit("sales ~ price", markets).iv_checks(), "has no `iv_checks"),
    ]:
        with pytest.raises(emf.EmfError, match=words):
            ask()


def test_an_empty_set_says_so(markets):
    found = emf.fit("sales ~ income | price ~ cost + ads", markets).anderson_rubin()
    assert found.empty and "set is empty" in str(found) == as_text(found)


def test_sargans_statistic_is_also_given_net_of_the_effects(markets):
    dummies = pd.get_dummies(markets.market).to_numpy(float)
    result = emf.fit(f"{DEMAND}, iid", markets)
    residuals, exogenous = result.resid().to_numpy(), np.column_stack([markets[["income", "cost", "tax"]], dummies])
    explained = exogenous @ np.linalg.lstsq(exogenous, residuals, rcond=None)[0]
    expected = (len(markets) - dummies.shape[1]) * (explained @ explained) / (residuals @ residuals)
    noted = re.search(r"With n net of the effects.*?= ([\d.]+\d)", " ".join(result.notes))
    assert float(noted[1]) == pytest.approx(expected, abs=0.005)


def test_the_anderson_rubin_hypothesis_names_a_lone_regressor(markets):
    assert emf.fit(DEMAND, markets).tests()["anderson_rubin"].hypothesis.startswith("price has no effect")
