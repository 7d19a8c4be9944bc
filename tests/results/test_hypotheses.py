import numpy as np
import pytest

import emfdsl as emf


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
        ("x >= 0", "equality"),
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
