import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.api import VAR

import emfdsl as emf

NAMES = ["growth", "inflation", "unemployment"]
SPEC = "var(c(growth, inflation, unemployment) ~ 1, lags=2)"


@pytest.fixture(scope="module")
def macro():
    table = emf.datasets.load("macro")
    return table.assign(growth=400 * np.log(table.gdp).diff())[1:].reset_index(drop=True)


@pytest.fixture(scope="module")
def ours(macro):
    return emf.fit(SPEC, macro[::-1], panel="quarter")


@pytest.fixture(scope="module")
def theirs(macro):
    return VAR(macro[NAMES].to_numpy()).fit(2)


def test_coefficients_and_errors(ours, theirs):
    np.testing.assert_allclose([ours.coef(), ours.se()], [theirs.params.T.ravel(), theirs.stderr.T.ravel()], rtol=1e-8)
    assert ours.glance()["loglik"] == pytest.approx(theirs.llf)
    np.testing.assert_allclose(ours.roots()["modulus"], np.sort(1 / np.abs(theirs.roots))[::-1])


def test_each_equation_has_the_robust_errors_of_its_regression(macro, ours):
    alone = emf.fit("growth ~ " + " + ".join(f"lag({x}, {j})" for j in (1, 2) for x in NAMES) + ", robust", macro)
    np.testing.assert_allclose(ours.with_errors("robust").se()[:7], alone.se())


def test_responses_and_variance_shares(ours, theirs):
    paths = theirs.irf(6)
    np.testing.assert_allclose(ours.irf(6, reps=0)["estimate"], paths.orth_irfs.swapaxes(1, 2).ravel(), atol=1e-12)
    sums = ours.irf(6, cumulative=True, reps=0)["estimate"]
    np.testing.assert_allclose(sums, paths.orth_cum_effects.swapaxes(1, 2).ravel(), atol=1e-12)
    np.testing.assert_allclose(ours.fevd(6)["estimate"], theirs.fevd(6).decomp.transpose(1, 2, 0).ravel(), atol=1e-12)


def test_bands_are_seeded_and_about_as_wide_as_the_delta_methods(ours, theirs):
    bands, errors = ours.irf(4), theirs.irf(4).stderr(orth=True).swapaxes(1, 2).ravel()
    pd.testing.assert_frame_equal(bands, ours.irf(4))
    later = bands["horizon"] > 0
    np.testing.assert_allclose(((bands["upper"] - bands["lower"]) / 3.92)[later], errors[later], rtol=0.25)


def test_forecasts(macro, ours, theirs):
    fit, lower, _ = theirs.forecast_interval(macro[NAMES].to_numpy()[-2:], 4)
    ahead = ours.forecast(4)
    np.testing.assert_allclose(ahead[["fit", "lower"]].T, [fit.ravel(), lower.ravel()])
    assert (ahead.index[0], list(ahead["response"][:3])) == (pd.Timestamp("2009-12-31"), NAMES)


def test_granger_and_portmanteau_tests(macro, ours, theirs):
    found, expected = ours.granger("inflation"), theirs.test_causality([0, 2], 1)
    assert (found.statistic, found.pvalue) == pytest.approx((expected.test_statistic, expected.pvalue))
    alone = ours.test("`growth::lag(unemployment, 1)` = 0, `growth::lag(unemployment, 2)` = 0")
    assert ours.granger("unemployment", "growth").pvalue == pytest.approx(alone.pvalue)
    assert ours.tests()["portmanteau"].pvalue == pytest.approx(theirs.test_whiteness(16, adjusted=True).pvalue)
    with pytest.raises(emf.EmfError, match="Did you mean `growth`"):
        ours.granger("growht")


def test_lags_are_chosen_on_one_sample_and_refitted_on_all(macro):
    chosen = emf.fit(SPEC.replace("2", "auto"), macro, panel="quarter")
    candidates = chosen.candidates().sort_index()
    expected = VAR(macro[NAMES].to_numpy()).select_order(len(candidates))
    np.testing.assert_allclose(candidates["bic"], expected.ics["bic"][1:])
    assert (chosen.glance()["lags"], chosen.nobs) == (expected.bic, len(macro) - expected.bic)


def test_no_lag_reaches_across_a_gap(macro):
    broken = macro.drop(50).assign(inflation=macro.inflation.mask(macro.index == 120))
    result = emf.fit(SPEC, broken, panel="quarter")
    assert result.nobs == len(macro) - 2 - 2 * 3
    assert np.isfinite(result.irf(3, reps=39)[["lower", "upper"]]).all(axis=None)


def test_units_change_no_t_statistic(macro, ours):
    scaled = emf.fit(SPEC, macro.assign(growth=1e6 * macro.growth), panel="quarter")
    np.testing.assert_allclose(scaled.tstat(), ours.tstat(), rtol=1e-7)
    np.testing.assert_allclose(scaled.fevd(3)["estimate"], ours.fevd(3)["estimate"], atol=1e-9)


def test_an_explosive_var_is_noted(macro):
    result = emf.fit(
        "var(c(y, inflation) ~ 1, lags=1)", macro.assign(y=1.03**macro.index + macro.growth), panel="quarter"
    )
    assert "not stable" in str(result.notes)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("var(c(growth, inflation, growth + inflation) ~ 1, lags=1)", "collinear"),
        ("var(c(growth, 1e200*inflation) ~ 1)", "too large"),
        ("var(c(growth, 0*inflation) ~ 1)", "does not vary"),
        ("var(c(growth, inflation) ~ 1, lags=80)", "too short"),
        ("var(c(growth, inflation) ~ lag(growth), lags=1)", "in the VAR already"),
    ],
)
def test_refusals(macro, assert_refused, spec, words):
    assert_refused(spec, macro, words, panel="quarter")


def test_local_projections_plot_as_a_response(macro):
    paths = emf.fit("lead(unemployment, 0:4) - lag(unemployment) ~ growth + lag(growth)", macro, panel="quarter")
    (axes,) = paths.plot().axes
    np.testing.assert_allclose(axes.lines[0].get_xydata().T, [range(5), paths.coef()["growth"]])
    assert axes.get_title("left") == "growth → unemployment - lag(unemployment, 1)"


def test_one_lag_forecasts_many_steps(macro):
    result = emf.fit("var(c(growth, inflation) ~ 1, lags=1)", macro, panel="quarter")
    values = macro[NAMES[:2]].to_numpy()
    np.testing.assert_allclose(result.forecast(3)["fit"], VAR(values).fit(1).forecast(values[-1:], 3).ravel())


def test_a_term_from_the_series_past_leaves_no_responses_and_no_peeking_forecast(macro):
    result = emf.fit("var(c(growth, diff(inflation)) ~ lag(inflation), lags=1), where(year(quarter) < 2000)", macro)
    assert not hasattr(result, "irf")
    assert "largest_root" not in result.glance()
    with pytest.raises(emf.EmfError, match="depends on the outcome"):
        result.forecast(2)


def test_every_fifth_year_is_one_period(macro, ours):
    result = emf.fit(f"{SPEC}, time(t)", macro.assign(t=5 * macro.index))
    np.testing.assert_allclose(result.forecast(2)["fit"], ours.forecast(2)["fit"])


def test_the_number_of_lags_has_a_likelihood_ratio(macro, ours):
    short = emf.fit(SPEC.replace("2", "1") + ', where(quarter > "1959-10-01")', macro, panel="quarter")
    assert emf.lrtest(short, ours).df == 9
