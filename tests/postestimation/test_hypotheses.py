import numpy as np
import pytest
from scipy import stats

import emfdsl as emf
from emfdsl.inference.tests import range_tail, wald


def test_a_joint_test_is_the_f_test_of_the_smaller_model(panel):
    big, small = emf.fit("y ~ x + z + industry", panel), emf.fit("y ~ I(x + z)", panel)
    squares, df = [np.square(each.resid()).sum() for each in (small, big)], big.glance()["df"]
    for text in ("x = z, industry", "x == z, industry = 0, z = x", ["x - z", "C(industry)"]):
        found = big.test(text)
        assert (found.df, found.df_denominator) == (5, df)
        assert found.statistic == pytest.approx((squares[0] / squares[1] - 1) * df / 5)


def test_every_printed_name_can_be_written(panel):
    table = panel.assign(city=panel.industry.map({"a": "Ames", "b": "New York, NY", "c": "a=b", "d": "1st", "e": "x)"}))
    table = table.rename(columns={"z": "Mkt-RF"}).assign(t=panel.year - 2005)
    terms = "city*x + `Mkt-RF` + log(abs(`Mkt-RF`)) + poly(w, 2, raw=true) + i(t, ref=0) + lag(x) + I(x >= 1)"
    for result in (
        emf.fit(f"y ~ {terms}, panel(firm, year)", table),
        emf.fit(f"sur(y ~ {terms}, auditor ~ x), panel(firm, year)", table),
    ):
        for name, pvalue in result.pvalue().items():
            assert result.test(f"{name} = 0").pvalue == pytest.approx(pvalue), name
            assert result.estimate(f"2*{name}").coef().iloc[0] == pytest.approx(2 * result.coef()[name]), name


def test_spacing_and_the_order_of_an_interaction_are_free(panel):
    result = emf.fit("y ~ x*z + I(x^2)", panel)
    assert result.test("z:x = I( x ^ 2 ) = 0").statistic == pytest.approx(result.test("x:z, I(x^2)").statistic)


def test_a_restriction_across_equations(panel):
    result = emf.fit("sur(y ~ x, z ~ x + w)", panel)
    b, v = result.coef(), result.vcov()
    variance = v.loc["y::x", "y::x"] + v.loc["z::x", "z::x"] - 2 * v.loc["y::x", "z::x"]
    assert result.test("y::x = z::x").statistic == pytest.approx((b["y::x"] - b["z::x"]) ** 2 / variance)


def test_estimates_are_named_and_can_be_built_on(panel, assert_same):
    result = emf.fit("y ~ x + z, cluster(firm, year)", panel)
    found = result.estimate("total = x + z, x - z")
    assert list(found.coef().index) == ["total", "x - z"]
    assert_same(found.estimate("total / 2").with_errors("iid"), result.with_errors("iid").estimate("(x + z)/2"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("xx = 0", "Did you mean `x`"),
        ("x^2 = 0", "two things"),
        ("I(z^2) = 0", "no coefficient"),
        ("x = 0, x = 1", "contradict"),
        ("x != 0", "equality"),
        ("x =", "no complete"),
        ("1 = 2", "names no coefficient"),
        ("log(-abs(x)) = 0", "undefined"),
        ("C(auditor)", "too few clusters"),
        ("__import__('os')", "no coefficient"),
    ],
)
def test_refusals(panel, text, words):
    with pytest.raises(emf.EmfError, match=words):
        emf.fit("y ~ x + I(x^2) + z + C(auditor), cluster(industry)", panel).test(text)


def test_likelihood_ratio(panel):
    small, big = emf.fit("y ~ x | firm", panel), emf.fit("y ~ poly(x, 2) | firm + year", panel[::-1])
    found = emf.lrtest(big, small)
    assert found.df == 12
    assert found.statistic == pytest.approx(len(panel) * np.log((small.resid() ** 2).sum() / (big.resid() ** 2).sum()))


@pytest.mark.parametrize(
    ("big", "words"),
    [
        ("y ~ w + z, where(year > 2000)", "different samples"),
        ("z ~ w + x", "outcome"),
        ("y ~ x + z", "special case"),
        ("re(y ~ w + z), panel(firm, year)", "no likelihood"),
    ],
)
def test_likelihood_ratio_refusals(panel, big, words):
    with pytest.raises(emf.EmfError, match=words):
        emf.lrtest(emf.fit("y ~ w", panel), emf.fit(big, panel))


def test_a_name_for_several_coefficients_may_stand_anywhere(panel):
    result = emf.fit("y ~ lag(x, 1:2) + z*industry + C(auditor), panel(firm, year)", panel)
    for short, spelt in [
        ("lag(x, 1:2)", "lag(x, 1), lag(x, 2)"),
        ("lag(x) + lag(x, 2)", "lag(x, 1) + lag(x, 2)"),
        ("industry = auditor = 0", "industry, auditor"),
        ("0 = industry:z", "z:industry"),
    ]:
        assert result.test(short).statistic == pytest.approx(result.test(spelt).statistic)
    with pytest.raises(emf.EmfError, match="different levels"):
        result.test("industry = auditor")
    system = emf.fit("sur(y ~ industry, w ~ industry + x)", panel)
    spelt = [f"y::industry[{level}] = w::industry[{level}]" for level in "bcde"]
    assert system.test("y::industry = w::industry").statistic == pytest.approx(system.test(spelt).statistic)


@pytest.mark.parametrize(
    ("small", "big"),
    [
        ("y ~ x | industry", "y ~ x + z | year"),
        ("y ~ x, offset(w)", "y ~ x + I(x^2) + z"),
        ("fe(y ~ x), where(firm < 4)", "y ~ x + z | year, where(firm < 4)"),
    ],
)
def test_effects_and_offsets_must_be_nested_too(panel, small, big):
    with pytest.raises(emf.EmfError, match="special case"):
        emf.lrtest(
            *(emf.fit(f"{spec}, panel(firm, year)", panel.assign(z=panel.y + panel.z / 9)) for spec in (small, big))
        )


def test_a_likelihood_ratio_counts_no_level_twice(panel):
    small = emf.fit("y ~ x | industry", panel)
    expected = emf.lrtest(small, emf.fit("y ~ x + C(firm)", panel))
    found = emf.lrtest(small, emf.fit("y ~ x | industry + firm", panel))
    assert (found.df, found.statistic) == (35, pytest.approx(expected.statistic))


@pytest.mark.parametrize(
    "spec", ["y ~ industry, cluster(industry)", "y ~ C(year), dk(1)", "y ~ industry, wild(industry)"]
)
def test_a_variance_that_is_rounding_error_gives_no_test(panel, spec):
    result = emf.fit(f"{spec}, panel(firm, year)", panel)
    assert result.tidy().drop(columns="estimate").isna().all(axis=None) and not result.tests()
    assert "no standard error" in " ".join(result.notes)
    with pytest.raises(emf.EmfError, match="cannot test"):
        result.test(result.coef().index[1])


@pytest.mark.parametrize("model", ["y ~ poly(x, 3) + z + w", "re(y ~ poly(x, 3) + z + w)"])
@pytest.mark.parametrize("errors", ["cluster(industry)", "cluster(industry, year)"])
def test_five_clusters_test_at_most_four_restrictions(panel, model, errors):
    result = emf.fit(f"{model}, {errors}, panel(firm, year)", panel)
    assert not {"f", "chi2"} & set(result.tests()) and result.test("z").statistic > 0


def test_a_bootstrap_claims_no_more_than_its_draws_can_tell(panel):
    summary = emf.fit("y ~ x, wild(firm, reps=99)", panel).summary()
    assert "p < 0.0100" in summary and "<0.010" in summary and "t(39)" not in summary


def test_hausman_says_that_instruments_are_the_obstacle(panel):
    models = [emf.fit(f"{spec}, panel(firm, year)", panel) for spec in ("fe(y ~ 1 | x ~ z)", "re(y ~ x)")]
    with pytest.raises(emf.EmfError, match="have instruments"):
        emf.hausman(*models)


@pytest.mark.parametrize("covariance", [[[1.0, 0], [0, 0]], [[1.0, 2], [2, 4]]])
def test_a_singular_covariance_gives_no_wald_statistic(covariance):
    assert np.isnan(wald("", np.ones(2), np.array(covariance), 10).statistic)


@pytest.mark.parametrize("df", [2.5, 40.5])
def test_the_studentised_range_is_scipys(df):
    values = np.array([1.0, 4.0])
    np.testing.assert_allclose(range_tail(values, 4, df), stats.studentized_range.sf(values, 4, df), rtol=1e-8)


@pytest.mark.parametrize("errors", ["cluster(firm)", "wild(industry)"])
def test_one_sided_tests(panel, errors):
    result = emf.fit(f"y ~ x + z, {errors}", panel)
    half = result.test("x = 2*z + 0.3").pvalue / 2
    assert result.estimate("x - 2*z - 0.3").coef().iloc[0] > 0
    assert [result.test(f"x {sign} 2*z + 0.3").pvalue for sign in (">", "<=", "<", ">=")] == [
        half,
        half,
        1 - half,
        1 - half,
    ]
    assert result.test("x < 0").statistic == pytest.approx(result.tstat()["x"])
    assert str(result.test("x > 0")).startswith("H0: x <= 0, against x > 0; " + ("t(" if "firm" in errors else "wild"))
    with pytest.raises(emf.EmfError, match="one inequality alone"):
        result.test("x > 0, z > 0")
