"""What follows a fit keeps its digits, and reports only what the data identify."""

import numpy as np
import pytest

import emfdsl as emf

RAW, CENTRED = "year + I(year^2) + I(year^3)", "I(year - 2005) + I((year - 2005)^2) + I((year - 2005)^3)"


@pytest.mark.parametrize("errors", ["iid", "robust", "cluster(firm)", "dk(2)"])
@pytest.mark.parametrize("model", ["y ~ x + {}", "logit(I(y > 1) ~ x + {})", "y ~ {} | x ~ z + w"])
def test_powers_of_years_cost_no_digits(panel, model, errors):
    raw, centred = (
        emf.fit(f"{model.format(each)}, {errors}", panel, panel=("firm", "year")) for each in (RAW, CENTRED)
    )
    for ask in (
        lambda result: result.predict(panel[:12], interval="confidence"),
        lambda result: result.means(at="year=2003").se(),
        lambda result: result.test(list(result.coef().index)).statistic,
    ):
        np.testing.assert_allclose(ask(raw), ask(centred), rtol=1e-4)


def test_a_prediction_has_no_error_where_the_scores_cancel(panel):
    found = emf.fit("y ~ industry, cluster(industry)", panel).predict(panel[:1], interval="confidence")
    assert found.fit.notna().all() and found.se.isna().all()


def test_redundant_restrictions_on_a_derived_result_are_passed_over(panel):
    result = emf.fit("y ~ x + industry", panel)
    assert result.estimate("a = x, b = 2*x").test("a, b").statistic == pytest.approx(result.tstat()["x"] ** 2)
    pairs = result.pairwise("industry")
    assert pairs.test(list(pairs.coef().index)).statistic == pytest.approx(result.test("industry").statistic)


@pytest.mark.parametrize("spec", ["y ~ big + x + C(firm)", "y ~ x + x:big | firm"])
def test_an_effect_that_the_firms_hold_is_not_reported(panel, spec):
    result = emf.fit(spec, panel.assign(big=(panel.firm <= 10) * 1))
    assert list(result.margins().coef().index) == ["x"]
    assert len(result.margins("x", at="big=[0, 1]").coef()) == 2
    for ask in (lambda: result.margins("big"), lambda: result.means(at="big=1")):
        with pytest.raises(emf.EmfError, match="`big` is not known"):
            ask()


@pytest.mark.parametrize(
    "spec", ["log(v) ~ lag(log(w))", "I(log(v)) ~ log(w)", "winsor(log(v)) ~ log(w)", "diff(log10(v)) ~ diff(log10(w))"]
)
def test_a_log_log_slope_is_its_own_elasticity_however_it_is_written(panel, spec):
    result = emf.fit(spec, panel.assign(v=np.exp(panel.y)), panel=("firm", "year"))
    np.testing.assert_allclose(result.elasticities().tidy().iloc[0], result.tidy().iloc[1])


def test_rounding_error_is_not_passed_off_as_inference(panel, assert_refused):
    table = panel.assign(five=5, exact=2 * panel.x + panel.year)
    for spec in ("poisson(five ~ x), robust", "fm(exact ~ x), panel(firm, year)"):
        assert any("fit is perfect" in note for note in emf.fit(spec, table).notes)
    assert_refused("fm(I(year^2) ~ x), panel(firm, year)", table, "does not vary within any period")


def test_a_mean_is_given_at_levels_that_have_every_cell(panel):
    table = panel.assign(odd=panel.firm % 2).query("year < 2011 or odd == 0")
    result = emf.fit("y ~ x + odd*C(year)", table)
    assert result.means(at="year=2003").coef().item() == pytest.approx(result.predict(table.assign(year=2003)).mean())
    with pytest.raises(emf.EmfError, match="`year` is not known"):
        result.means(at="year=2011")


def test_a_change_in_logs_has_no_levels(panel):
    with pytest.raises(emf.EmfError, match="no scale `levels`"):
        emf.fit("diff(log(w)) ~ x, panel(firm, year)", panel).predict(scale="levels")


def test_restrictions_are_counted_whatever_the_units(panel):
    result = emf.fit("y ~ x + dollars", panel.assign(dollars=1e10 * panel.w))
    found, expected = result.test("x = dollars, x = 0"), result.test("x, dollars")
    assert (found.df, found.statistic) == (2, pytest.approx(expected.statistic, rel=1e-4))


@pytest.mark.parametrize(
    "spec", ["y ~ x + C(year), cluster(year)", "y ~ x + i(year, I(firm > 20)) | firm + year, dk(2), panel(firm, year)"]
)
def test_a_singular_covariance_is_named_as_the_cause(panel, spec):
    result = emf.fit(spec, panel[panel.groupby("firm").year.transform("size") == 12])
    with pytest.raises(emf.EmfError, match="singular"):
        result.test(list(result.coef().index[2:6]))


def test_a_repaired_covariance_keeps_a_regressor_in_dollars(panel):
    """The repair depends on units, but settles as one regressor's grow."""
    spec = "y ~ {} + C(year), cluster(firm, year)"
    expected = emf.fit(spec.format("x + I(1e4 * w)"), panel).tstat().iloc[2]
    for terms in ("x + dollars", "dollars + x"):
        result = emf.fit(spec.format(terms), panel.assign(dollars=1e11 * panel.w))
        assert "negative eigenvalues" in result.notes[0]
        assert result.tstat()["dollars"] == pytest.approx(expected, rel=1e-5)
