import numpy as np
import pytest
from scipy import stats

import emfdsl as emf
from emfdsl.inference.tests import range_quantile, range_tail


@pytest.mark.parametrize(
    "terms",
    [
        "log(w) + sqrt(w):x + I(1/w) + log(w, 3):z",
        "I(x*w/(1 + w)) + I(w^z) + exp(-w) + asinh(w - z)",
        "bs(w, df=5)*industry",
        "ifelse(w > 1, w - 1, 0) + pmin(w, z) + abs(w - 2) + I(w*(z > 0))",
        "scale(log(w), by=year) + winsor(w, 0.1)",
    ],
)
def test_a_margin_is_the_slope_of_the_predictions(panel, terms):
    result = emf.fit(f"y ~ {terms}", panel)
    above, below = (result.predict(panel.assign(w=panel.w + step)).mean() for step in (1e-6, -1e-6))
    assert result.margins("w").coef().iloc[0] == pytest.approx((above - below) / 2e-6, rel=1e-5)


@pytest.mark.parametrize(
    "spec", ["y ~ x + lag(x) + I(z > 0) + C(auditor) | firm", "fd(y ~ x + z)", "fm(y ~ x | industry)"]
)
def test_plain_terms_are_their_own_margins(panel, spec, assert_same):
    result = emf.fit(spec, panel, panel=("firm", "year"))
    assert list(result.margins().coef().index) == list(result.coef().index)
    assert_same(result.margins(), result)


def test_margins_take_other_errors_and_further_tests(panel, assert_same):
    result = emf.fit("y ~ x*industry", panel)
    margins = result.margins("x", by="industry")
    assert_same(margins.with_errors("cluster(firm)"), result.with_errors("cluster(firm)").margins("x", by="industry"))
    across = margins.test("x (industry=a) = x (industry=b)")
    assert across.pvalue == pytest.approx(result.pvalue()["x:industry[b]"])


def test_at_takes_text_or_a_mapping(panel, assert_same):
    result = emf.fit("y ~ x*z + I(x^2) + industry:x", panel)
    found = result.margins("x", at="z=-1:1, industry=[a, 'b']")
    assert_same(found, result.margins("x", at={"z": np.arange(-1, 2), "industry": ["a", "b"]}))
    assert_same(result.margins("x", at="means"), result.margins("x", at={"x": panel.x.mean(), "z": "mean"}))
    (chart,) = found.charts("margins")
    assert (chart.x_label, [series.label for series in chart.series]) == ("z", ["industry=a", "industry=b"])


def test_means_follow_a_condition_on_the_variable_that_is_set(panel):
    result = emf.fit("y ~ I(x > 0) + z", panel)
    assert np.diff(result.means(at="x=[-1, 1]").coef())[0] == pytest.approx(result.coef()["I(x > 0)"])


def test_an_effect_that_is_not_identified_is_left_out(panel):
    result = emf.fit("y ~ x*size + z | firm[z]", panel.assign(size=panel.firm % 7))
    assert list(result.margins().coef().index) == ["x"]
    assert "`size` is not known" in str(result.margins().notes)
    with pytest.raises(emf.EmfError, match="absorbed effects depend"):
        result.margins("z")


def test_elasticities_of_a_logged_outcome_are_those_of_its_level(panel):
    table = panel.assign(v=np.exp(panel.y))
    for spec in ("log(v) ~ log(w) + x | firm", "log10(v) ~ log10(w) + x | firm"):
        result, scale = emf.fit(spec, table), np.log(10) if "10" in spec else 1
        np.testing.assert_allclose(result.elasticities().coef(), result.coef() * [1, scale * table.x.mean()])
        np.testing.assert_allclose(result.elasticities().se(), result.se() * [1, scale * abs(table.x.mean())])


def test_rescaling_changes_only_what_has_units(panel, assert_same):
    table, spec = panel.assign(y=panel.y + 20), "y ~ w + I(w^2) + x | firm, cluster(firm)"
    before, after = emf.fit(spec, table), emf.fit(spec, table.assign(w=table.w * 1e6, y=table.y / 100))
    np.testing.assert_allclose(after.margins().coef(), before.margins().coef() * [1e-8, 1e-2])
    np.testing.assert_allclose(after.margins().tstat(), before.margins().tstat())
    assert_same(after.elasticities(), before.elasticities())
    assert_same(after.standardized(), before.standardized())
    assert after.glance()["r2"] == pytest.approx(before.glance()["r2"])


def test_standardized_coefficients_are_those_of_scaled_columns(panel):
    found, scaled = emf.fit("y ~ x + z", panel).standardized(), emf.fit("scale(y) ~ scale(x) + scale(z)", panel)
    np.testing.assert_allclose(found.tidy(), scaled.tidy()[1:])


def test_pairs_are_tukeys(panel):
    found = emf.fit("y ~ industry", panel).pairwise("industry")
    expected = stats.tukey_hsd(*(group.y for _, group in panel.groupby("industry")))
    later, earlier = np.triu_indices(5, 1)[::-1]
    np.testing.assert_allclose(found.pvalue(), expected.pvalue[later, earlier], rtol=1e-6)
    np.testing.assert_allclose(found.confint()["lower"], expected.confidence_interval().low[later, earlier], rtol=1e-6)


def test_contrasts_are_adjusted_on_request_and_tested_together(panel):
    result = emf.fit("y ~ industry + x, robust", panel)
    plain, adjusted = result.contrasts("industry", "mean"), result.contrasts("industry", "mean", "bonferroni")
    assert plain.coef().sum() == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(adjusted.pvalue(), np.minimum(1, 5 * plain.pvalue()))
    assert plain.tests()["joint"].statistic == pytest.approx(result.test("industry").statistic)


@pytest.mark.parametrize(("means", "df"), [(2, 1), (3, 4), (10, 30), (100, 5000), (6, np.inf)])
def test_studentised_range(means, df):
    values = np.array([0.5, 3.0, 6.0])
    np.testing.assert_allclose(range_tail(values, means, df), stats.studentized_range.sf(values, means, df), rtol=1e-6)
    assert stats.studentized_range.cdf(range_quantile(0.95, means, df), means, df) == pytest.approx(0.95)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: r.margins("firm"), "Its variables are"),
        (lambda r: r.margins(at="industry=q"), "no level q"),
        (lambda r: r.margins(at="w=-1"), "undefined"),
        (lambda r: r.margins(at="w"), "gives no value"),
        (lambda r: r.margins(by="nothing"), "no column"),
        (lambda r: r.pairwise("w"), "continuous"),
        (lambda r: r.elasticities("industry"), "A factor has `margins`"),
        (lambda r: r.margins().margins(), "function of regressors"),
    ],
)
def test_refusals(panel, call, words):
    with pytest.raises(emf.EmfError, match=words):
        call(emf.fit("y ~ sqrt(w) + industry", panel))


def test_margins_reach_into_the_offset(panel):
    table = panel.assign(flag=panel.z > 0)
    result = emf.fit("y ~ x + flag, offset(2*x + flag*w)", table)
    assert (result.margins().coef() - result.coef()).dropna().to_dict() == pytest.approx(
        {"x": 2, "flag": table.w.mean()}
    )
    assert result.means(at="w=3").coef().item() == pytest.approx(result.predict(table.assign(w=3)).mean())
    assert result.elasticities("x").coef().item() == pytest.approx(
        ((result.coef()["x"] + 2) * table.x / result.fitted()).mean()
    )


def test_a_variable_that_enters_in_steps_has_no_slope(panel):
    with pytest.raises(emf.EmfError, match="only in steps"):
        emf.fit("y ~ I(x > 0)", panel).margins("x")


def test_a_variable_need_not_be_in_every_equation(panel):
    result = emf.fit("sur(y ~ x + industry, w ~ z)", panel)
    assert result.margins("z").coef().to_dict() == pytest.approx({"w::z": result.coef()["w::z"]})
    assert "Tukey" in " ".join(result.pairwise("industry").notes)
    assert result.means(at="x=1").coef()["w (x=1)"] == pytest.approx(result.fitted()["w"].mean())


def test_means_beside_absorbed_effects_are_those_with_dummies(panel, assert_same):
    found = emf.fit("y ~ x | firm", panel).means(at="x=[1, -1, 0]")
    assert_same(found, emf.fit("y ~ x + C(firm)", panel).means(at="x=[1, -1, 0]"))
    assert found.charts("margins")[0].series[0].x == [-1, 0, 1]


def test_values_and_names_are_read_as_people_write_them(panel):
    table = panel.assign(kind=np.where(panel.z > 0, "non-profit", "for profit"), flag=panel.w > 1)
    result = emf.fit("y ~ lag(x)*kind*flag, panel(firm, year)", table)
    expected = result.margins("lag(x, 1)", at={"kind": {"non-profit"}, "flag": np.True_}).coef()
    assert result.margins("lag(x)", at="kind=non-profit, flag=True").coef().equals(expected)
    assert len(result.means(at="kind=[for profit, non-profit]", by="flag^industry").coef()) == 20
    for wrong in ({"variables": 3}, {"by": True}, {"at": 3}, {"at": {"flag": [[1]]}}):
        with pytest.raises(emf.EmfError):
            result.margins(**wrong)


def test_a_verb_applies_to_each_of_several_models(panel):
    results = emf.fit("y ~ x + I(x^2), by(industry)", panel)
    assert results.margins().coef()["x"].to_dict() == {each.name: each.margins().coef()["x"] for each in results}
    assert results.test("x = 1") == {each.name: each.test("x = 1") for each in results}
    assert not hasattr(results, "nobs")


@pytest.mark.parametrize(
    "spec", ["sur(y ~ x, I(1000*w) ~ z)", "sur(y ~ x, across=firm), panel(firm, year), where(firm < 3)"]
)
def test_each_equation_has_its_own_residual_plot(panel, spec):
    result = emf.fit(spec, panel)
    means = [np.mean(chart.series[0].y) for chart in result.charts("residuals")]
    assert means == pytest.approx([0, 0], abs=1e-8)


def test_a_probability_curve_beside_absorbed_effects_has_a_band(panel):
    result = emf.fit("logit(I(y > 1) ~ x | industry)", panel)
    (chart,) = result.charts(result.plot_kinds[0])
    assert chart.series and all(np.less(series.lower, series.upper).all() for series in chart.series)


def test_too_many_estimates_for_their_covariance_are_refused(panel):
    with pytest.raises(emf.EmfError, match="10,000 estimates"):
        emf.fit("y ~ x*z", panel).margins("x", at="z=1:300", by="firm")
