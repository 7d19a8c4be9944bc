import json
import pickle

import numpy as np
import pytest

import emfdsl as emf


def test_it_is_the_regression_told_by_terms(panel, assert_same):
    result, regression = emf.fit("anova(y ~ industry + x)", panel), emf.fit("y ~ industry + x", panel)
    assert_same(result, regression)
    assert list(result.tidy().index) == ["industry", "x"]
    assert result.tidy().loc["x", "pvalue"] == pytest.approx(regression.pvalue()["x"])
    np.testing.assert_allclose(result.coefficients(), regression.tidy())
    assert list(result.margins("x").tidy()) == list(regression.tidy())


def test_type_1_adds_up_with_main_effects_first(panel):
    result = emf.fit("anova(y ~ industry:x + x + industry, type=1)", panel)
    assert list(result.tidy().index) == ["x", "industry", "industry:x"]
    assert result.effect_sizes()["eta2"].sum() == pytest.approx(result.glance()["r2"])


def test_effect_sizes_follow_from_f(panel):
    result = emf.fit("anova(y ~ industry)", panel)
    (df, f), sizes = result.tidy().loc["industry", ["df", "statistic"]], result.effect_sizes().loc["industry"]
    assert sizes["partial_eta2"] == pytest.approx(df * f / (df * f + result.glance()["df_resid"]))
    assert sizes["omega2"] == pytest.approx(df * (f - 1) / (df * (f - 1) + result.nobs))


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_reference_levels_and_units_do_not_matter(kind, panel):
    first = emf.fit(f"anova(y ~ industry*C(auditor) + x, type={kind})", panel)
    second = emf.fit(f'anova(y + 1e6 ~ C(industry, ref="c")*C(auditor, ref=4) + I(x*1e-4 + 10), type={kind})', panel)
    np.testing.assert_allclose(first.tidy(), second.tidy(), rtol=1e-6)


def test_clustered_errors_give_wald_tests(panel):
    result = emf.fit("anova(y ~ C(auditor) + x)", panel).with_errors("cluster(firm)")
    wald = emf.fit("y ~ C(auditor) + x, cluster(firm)", panel).test([f"auditor[{level}]" for level in range(1, 6)])
    assert list(result.tidy().loc["auditor", ["statistic", "pvalue"]]) == pytest.approx([wald.statistic, wald.pvalue])
    assert "lower" not in result.groups()
    assert "too coarse to test `auditor`" in str(result.with_errors("cluster(industry)"))


def test_a_number_with_few_values_is_a_covariate_and_says_so(panel):
    result = emf.fit("anova(y ~ auditor + x)", panel)
    assert list(result.tidy()["df"]) == [1, 1]
    assert ["`C(auditor)`" in note for note in result.notes] == [True]
    assert emf.fit("anova(y ~ auditor + C(auditor), type=1)", panel).tidy()["df"].to_dict() == {
        "auditor": 1,
        "C(auditor)": 4,
    }
    assert "center(x)" in emf.fit("anova(y ~ industry*x, type=3)", panel).notes[0]


def test_empty_cells_are_named(panel, assert_refused):
    holed = panel.query("not (industry == 'a' and auditor == 2)")
    result = emf.fit("anova(y ~ industry*C(auditor))", holed)
    assert result.tidy().loc["industry:auditor", "df"] == 19
    assert "1 empty cell, (a, 2)" in result.notes[0]
    assert_refused("anova(y ~ industry*C(auditor), type=3)", holed, "(a, 2)", "type=2")


def test_a_term_that_adds_nothing_has_no_test(panel):
    result = emf.fit("anova(y ~ industry + C(firm))", panel)
    assert list(result.tidy()["df"]) == [0, 35]
    assert "`industry` adds nothing" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["tidy"]["pvalue"]["industry"] is None


@pytest.mark.parametrize("terms", ["industry", "industry*C(auditor)", "x + z"])
def test_pickles_tables_and_plots(terms, panel):
    result = pickle.loads(pickle.dumps(emf.fit(f"anova(y ~ {terms})", panel)))
    table = str(emf.table(result))
    assert f"{result.tidy()['statistic'].iloc[0]:.2f}" in table
    assert "F statistics" in table
    assert "Intercept" not in table + str(result)
    assert all(result.plot(kind).axes for kind in result.plot_kinds)


def test_the_plot_shows_each_cell(panel):
    (chart,) = emf.fit("anova(y ~ industry*C(auditor))", panel).charts("means")
    assert chart.series[-1].label == "auditor = 5"
    np.testing.assert_allclose(chart.series[-1].y, panel.query("auditor == 5").groupby("industry")["y"].mean())


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("anova(y ~ 1)", ["one or more terms"]),
        ("anova(y ~ 0 + industry)", ["intercept"]),
        ("anova(y ~ industry, type=4)", ["1, 2 or 3"]),
        ("anova(y ~ industry | firm)", ["does not take effects"]),
        ('anova(y ~ industry), where(industry == "a")', ["`industry` has one level"]),
        ("anova(y ~ C(firm)), where(year == 2001)", ["cannot identify"]),
        ("anova(y ~ i(auditor, ref=1), type=3)", ["C(auditor)"]),
    ],
)
def test_refusals(spec, words, panel, assert_refused):
    assert_refused(spec, panel, *words)
