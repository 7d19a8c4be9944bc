"""Estimates with instruments. tests/reference/iv holds 2SLS to R; here are the other peers and the identities."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

REFERENCE = Path(__file__).parent.parent / "reference" / "iv"
FITS = json.loads((REFERENCE / "peers.json").read_text(encoding="utf-8"))["fits"]
DEMAND = "sales ~ income | price ~ cost + tax"
ESTIMATORS = ["ols", "liml", "gmm"]


@pytest.fixture
def markets():
    table = pd.read_csv(REFERENCE / "markets.csv").sort_values(["market", "year"])
    return table.assign(row=range(len(table)))


@pytest.mark.parametrize("spec", FITS)
def test_liml_and_gmm_agree_with_linearmodels(markets, spec):
    result, expected = emf.fit(spec, markets), FITS[spec]
    assert result.coef().to_dict() == pytest.approx(expected["coef"], rel=1e-9)
    assert result.se().to_dict() == pytest.approx(expected["se"], rel=1e-9)
    assert result.glance()[list(expected["glance"])].to_dict() == pytest.approx(expected["glance"], rel=1e-9)


@pytest.mark.parametrize("name", ["liml", "gmm", "pooled"])
def test_just_identified_estimators_coincide(markets, assert_same, name):
    formula = "sales ~ income | price ~ cost"
    assert_same(emf.fit(f"{name}({formula}), robust", markets), emf.fit(f"{formula}, robust", markets))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_absorbed_effects_are_dummies(markets, name):
    absorbed = emf.fit(f"{name}(sales ~ income | market | price ~ cost + tax), weights(w), robust", markets)
    dummies = emf.fit(f"{name}(sales ~ income + C(market) | price ~ cost + tax), weights(w), robust", markets)
    np.testing.assert_allclose(absorbed.coef(), dummies.coef()[["price", "income"]], rtol=1e-9)
    if name != "gmm":  # which would reweight the dummies too, and so change the residuals
        np.testing.assert_allclose(absorbed.se(), dummies.se()[["price", "income"]], rtol=1e-9)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_units_and_origins_do_not_matter(markets, name):
    spec = f"{name}(sales ~ income | price ~ cost + tax + rain), cluster(market)"
    moved = markets.assign(price=markets.price * 1e9, cost=markets.cost * 1e-9, tax=markets.tax + 1e6)
    plain, other = emf.fit(spec, markets), emf.fit(spec, moved.assign(income=markets.income - 1e6))
    np.testing.assert_allclose(other.tidy().loc["price", "estimate"] * 1e9, plain.coef()["price"], rtol=1e-8)
    np.testing.assert_allclose(other.tstat()[1:], plain.tstat()[1:], rtol=1e-8)
    np.testing.assert_allclose(other.glance(), plain.glance(), rtol=1e-6)


def test_nearly_collinear_columns_match_exact_arithmetic():
    def solved(left, right):
        table = np.column_stack([left, right])
        for j in range(len(table)):
            table[j] /= table[j, j]
            table -= np.outer(table[:, j], table[j]) * (1 - np.eye(len(table), dtype=int))[:, [j]]
        return table[:, len(table) :]

    data = emf.datasets.load("longley").assign(one=1)
    exact = data.map(Fraction)
    x = exact[["one", "gnp", "year", "population"]].to_numpy()
    z = exact[["one", "deflator", "armed", "year", "population"]].to_numpy()
    fitted = z @ solved(z.T @ z, z.T @ x)
    expected = solved(fitted.T @ x, fitted.T @ exact["employed"].to_numpy()).astype(float).ravel()
    result = emf.fit("employed ~ year + population | gnp ~ deflator + armed", data)
    np.testing.assert_allclose(result.coef(), expected, rtol=1e-9)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_ill_conditioned_instruments_give_what_their_span_gives(markets, assert_same, name):
    markets["near"] = markets.cost + 1e-5 * markets.tax
    spec = f"{name}(sales ~ income | price ~ cost + {{}}), cluster(market)"
    near, plain = emf.fit(spec.format("near"), markets), emf.fit(spec.format("tax"), markets)
    assert_same(near, plain)
    np.testing.assert_allclose(near.glance(), plain.glance(), rtol=1e-6)


def test_rows_are_of_the_structural_equation(markets):
    result = emf.fit("sales ~ income | market | price ~ cost + tax, offset(ads)", markets)
    slopes, effects = result.coef(), result.fixef()["market"]
    fitted = markets[slopes.index] @ slopes + markets.ads + markets.market.map(effects)
    np.testing.assert_allclose(result.fitted(), fitted, atol=1e-9)
    np.testing.assert_allclose(result.resid(), markets.sales - fitted, atol=1e-9)
    np.testing.assert_allclose(result.predict(markets.drop(columns=["cost", "tax"])), fitted, atol=1e-9)
    assert not {"loglik", "aic", "bic"} & set(result.glance().index)


def test_an_instrumented_factor_is_coded_against_the_controls(markets, assert_same):
    spec = "sales ~ {} | regime ~ price + cost + tax"
    assert list(emf.fit(spec.format("0 + region"), markets).coef().index[:2]) == ["regime[loose]", "regime[tight]"]
    dummies = markets.assign(loose=markets.regime == "loose", tight=markets.regime == "tight")
    by_hand = emf.fit("sales ~ income | loose + tight ~ price + cost + tax", dummies)
    result = emf.fit(spec.format("income"), markets)
    assert_same(result, by_hand)
    assert_same(result.first_stage("regime[tight]"), by_hand.first_stage("tight"))


@pytest.mark.parametrize(
    ("spec", "note"),
    [
        ("sales ~ income | price ~ cost + tax + I(cost - tax)", "`I(cost - tax)` dropped: collinear"),
        ("sales ~ income | price ~ cost + income + tax", "`income` is a regressor"),
        ("sales ~ income + I(2*income) | price ~ cost + tax", "`I(2 * income)` dropped: collinear"),
        ("sales ~ income | price + I(price + income) ~ cost + tax", "`I(price + income)` dropped: collinear"),
    ],
)
def test_redundant_columns_are_noted_and_change_nothing(markets, assert_same, spec, note):
    result, plain = emf.fit(spec, markets), emf.fit(DEMAND, markets)
    assert_same(result, plain)
    pd.testing.assert_series_equal(result.glance(), plain.glance())
    assert note.replace(" ", "") in "".join(result.notes).replace(" ", "")


@pytest.mark.parametrize("term", ["price:income", "I(price^2)"])
def test_a_control_made_from_an_endogenous_regressor_is_noted(markets, term):
    assert "is taken as exogenous" in emf.fit(f"sales ~ {term} | price ~ cost", markets).notes[0]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_regressors_whose_sum_is_an_instrument(markets, name):
    """As schooling and experience add up to age."""
    markets["rest"] = markets.wage - markets.price
    result = emf.fit(f"{name}(sales ~ 1 | price + rest ~ wage + cost + tax), robust", markets)
    same = emf.fit(f"{name}(sales ~ wage | price ~ cost + tax), robust", markets)
    assert result.coef()["rest"] == pytest.approx(same.coef()["wage"])
    assert result.tests()["wu_hausman"].df == 1
    assert result.glance()["wu_hausman"] == pytest.approx(same.glance()["wu_hausman"])


def test_gmm_is_robust_unless_told_otherwise(markets, assert_same):
    result = emf.fit(f"gmm({DEMAND})", markets)
    assert_same(result, emf.fit(f"gmm({DEMAND}), robust", markets))
    assert_same(result, result.with_errors("level(0.9)"))
    assert "robust" in emf.explain(f"gmm({DEMAND})").splitlines()[-1]


def test_other_errors_leave_gmm_its_weights(markets):
    result, refitted = emf.fit(f"gmm({DEMAND})", markets), emf.fit(f"gmm({DEMAND}), cluster(market)", markets)
    clustered = result.with_errors("cluster(market)")
    assert clustered.coef().equals(result.coef())
    assert clustered.coef()["price"] != pytest.approx(refitted.coef()["price"], rel=1e-4)
    assert clustered.glance()["hansen_j"] == pytest.approx(refitted.glance()["hansen_j"])
    assert "keep the weight matrix" in "".join(clustered.notes)
    assert "keep the weight matrix" not in "".join(result.notes + refitted.notes)


def test_explain_shows_the_roles(markets):
    spec = "sales ~ income | market | price ~ cost + regime"
    assert "sales = β1·price + β2·income + α[market] + ε" in emf.explain(spec)
    assert "cost, regime[loose] and regime[tight]" in emf.explain(spec, markets)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("sales ~ income | price + ads ~ cost", ["needs 2 instruments", "`cost`", "is given"]),
        ("sales ~ income | price ~ income", ["`price`", "`income` is a regressor"]),
        ("sales ~ income | market | price ~ region", ["region[north]", "absorbed"]),
        ("sales ~ income | market | I(2*market) ~ cost", ["No instrumented regressor", "absorbed"]),
        ("sales ~ income | price ~ unrelated", ["do not move `price`"]),
        ("sales ~ price | price ~ cost", ["both exogenous and instrumented"]),
        ("sales ~ income | price ~ price + cost", ["its own instrument"]),
        ("sales ~ income | price ~ sales", ["outcome", "an instrument"]),
        ("sales ~ income | price ~ 0 + cost", ["intercept"]),
        ("sales ~ income | 1 ~ cost", ["No regressor is instrumented"]),
        ("sales ~ income | price ~ 1", ["`price`", "none"]),
        ("sales ~ 1 | price ~ C(row)", ["first stage"]),
        ("liml(sales ~ price)", ["needs instruments"]),
        (f"liml({DEMAND}, fuller=-1)", ["negative"]),
        (f"liml({DEMAND}), robust(hc3)", ["leverage"]),
        (f"gmm({DEMAND}), iid", ["`iid`"]),
        (f"gmm({DEMAND} + wage + rain), cluster(region)", ["singular", "more clusters"]),
        (f"{DEMAND}, wild(market)", ["not for instruments"]),
    ],
)
def test_refusals(markets, assert_refused, spec, words):
    markets["unrelated"] = emf.fit("rain ~ income + price", markets).resid()
    assert_refused(spec, markets, *words)
