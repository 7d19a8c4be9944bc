"""The coefficients, errors and tests are held to plm in tests/reference/models."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

SPEC = "abond(leverage ~ lag(leverage) + profit{} | year, gmm=lag(leverage, 2:4){})"


@pytest.fixture(scope="module")
def firms():
    table = emf.datasets.load("issuers").query("firm <= 200")
    return table.assign(industry=table.firm % 25, last=table.groupby("firm").leverage.shift())


def test_with_one_instrument_it_is_anderson_and_hsiao_even_across_gaps(firms):
    broken = firms[(firms.firm + firms.year) % 11 > 0]
    result = emf.fit("abond(leverage ~ lag(leverage), gmm=lag(leverage, 2), collapse=true, steps=1)", broken)
    simple = emf.fit("diff(leverage) ~ 0 | lag(diff(leverage)) ~ lag(leverage, 2)", broken)
    assert (result.nobs, result.coef().iloc[0]) == (simple.nobs, pytest.approx(simple.coef().iloc[0]))


def test_the_tests_follow_the_errors(firms):
    spec = SPEC.format("", ", steps=1")
    later = emf.fit(spec, firms).with_errors("cluster(industry)")
    pd.testing.assert_series_equal(later.glance(), emf.fit(f"{spec}, cluster(industry)", firms).glance())


def test_a_coefficient_that_rests_on_one_entity_has_no_error(firms):
    result = emf.fit(SPEC.format(" + I(firm == 7 and year > 2014)", ""), firms)
    assert list(result.se().isna()) == [False, False, True]
    assert "one cluster of `firm`" in str(result.notes)


def test_the_summary_names_every_instrument_and_says_if_they_are_too_many(firms):
    text = str(emf.fit("abond(leverage ~ lag(leverage) + profit, gmm=lag(leverage, 2:inf)), where(firm <= 12)", firms))
    assert "Other instruments  profit" in text
    assert "instruments outnumber" in text


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("abond(leverage ~ last, gmm=lag(leverage, 2:4))", "is the outcome's lag"),
        ("abond(log(leverage) ~ lag(log(leverage)), gmm=lag(leverage, 1:4))", "lag(leverage, 2:4)"),
        ("abond(leverage ~ lag(leverage), gmm=lag(profit, 1:2))", "its own instrument"),
        ("abond(leverage ~ lag(leverage), gmm=lag(leverage, 4:2))", "no range of lags"),
        ("abond(leverage ~ lag(leverage))", "needs the lags"),
        (SPEC.format("", ", steps=1") + ", cluster(I(0*firm))", "single cluster"),
        (SPEC.format("", "") + ", cluster(firm, year)", "one way"),
    ],
)
def test_refusals(firms, assert_refused, spec, words):
    assert_refused(spec, firms, words)


@pytest.mark.parametrize("estimator", ["fd", "re"])
def test_instruments_in_panels_can_be_resampled(firms, estimator):
    spec, table = f"{estimator}(spread ~ profit | big_auditor ~ size)", firms[firms.firm <= 25]
    result = emf.fit(f"{spec}, jackknife(firm)", table)
    changes = np.array([emf.fit(spec, table[table.firm != firm]).coef() - result.coef() for firm in range(1, 26)])
    np.testing.assert_allclose(result.vcov(), 24 / 25 * changes.T @ changes, rtol=1e-6)
    assert "bootstrap" in str(emf.fit(f"{spec}, bootstrap(reps=20)", table))
