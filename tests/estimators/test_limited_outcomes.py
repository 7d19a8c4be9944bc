"""The coefficients and errors are held to R in tests/reference/models."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import emfdsl as emf

HECKMAN = "heckman(bond_yield ~ size + profit, issues ~ size + debt_due{})"
SPECS = [
    "tobit(payout ~ size + profit, lower=0, upper=5)",
    HECKMAN.format(""),
    HECKMAN.format(", method=twostep"),
    "ologit(rating ~ size + profit)",
    "oprobit(rating ~ size + profit)",
    "mlogit(funding ~ size + profit)",
    "negbin(patents ~ size + profit)",
]
OTHERS = [
    "qreg(spread ~ size + profit, q=[0.3, 0.6])",
    *(f"match(spread ~ big_auditor + size + profit, method={method})" for method in ("entropy", "ipw", "nearest")),
    "abond(leverage ~ lag(leverage) + profit + size | year, gmm=lag(leverage, 2:3), system=true)",
]


@pytest.fixture(scope="module")
def firms():
    return emf.datasets.load("issuers").query("firm <= 150")


@pytest.mark.parametrize("spec", SPECS + OTHERS)
def test_rescaling_a_column_changes_no_t_statistic(firms, spec):
    scaled = emf.fit(spec, firms.assign(size=1e6 * firms["size"]))
    np.testing.assert_allclose(scaled.tstat(), emf.fit(spec, firms).tstat(), rtol=1e-5)


@pytest.mark.parametrize("spec", SPECS)
def test_frequencies_are_repeated_rows(firms, assert_same, spec):
    counted = firms.assign(n=1 + firms.year % 3).reset_index(drop=True)
    repeated = counted.loc[counted.index.repeat(counted.n)]
    assert_same(emf.fit(f"{spec}, frequencies(n)", counted), emf.fit(spec, repeated), rtol=1e-6)


@pytest.mark.parametrize("spec", SPECS)
def test_margins_are_the_slopes_of_the_mean_prediction(firms, spec):
    result = emf.fit(spec, firms)
    up, down = (pd.DataFrame(result.predict(firms.assign(size=firms["size"] + x))).mean() for x in (1e-5, -1e-5))
    np.testing.assert_allclose(result.margins("size").coef(), (up - down) / 2e-5, rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(result.means().coef(), pd.DataFrame(result.predict()).mean())


def test_tobit_predicts_the_censored_mean(firms):
    result = emf.fit("tobit(payout ~ size, lower=0)", firms)
    latent = stats.norm(result.predict(scale="link").iloc[0], result.glance()["sigma"])
    assert result.predict().iloc[0] == pytest.approx(latent.expect(lb=0))
    assert result.plot().axes[0].has_data()


def test_a_limit_that_censors_nothing_is_noted(firms):
    assert "No row is censored below" in str(emf.fit("tobit(payout ~ size, lower=-0.001)", firms).notes)


def test_tobits_with_other_limits_have_no_likelihood_ratio(firms):
    small = emf.fit("tobit(payout ~ size, lower=0)", firms)
    assert emf.lrtest(small, emf.fit("tobit(payout ~ size + profit, lower=0)", firms)).df == 1
    with pytest.raises(emf.EmfError, match="cannot be compared"):
        emf.lrtest(small, emf.fit("tobit(payout ~ size + profit, lower=1)", firms))


def test_auxiliary_parameters_can_be_tested(firms):
    result = emf.fit(HECKMAN.format(""), firms)
    assert result.test("rho = 0").statistic == pytest.approx(result.tests()["selection"].statistic)
    assert result.estimate("sigma").se().iloc[0] == pytest.approx(result.glance()["sigma_se"])


def test_a_peak_below_the_boundarys_likelihood_is_noted(firms):
    assert "local maximum" in str(emf.fit("heckman(spread ~ size, I(spread > 3) ~ size + profit)", firms).notes)


def test_a_term_is_tested_in_every_equation_whatever_the_base(firms):
    first, other = (emf.fit(f"mlogit(funding ~ size + profit{base})", firms) for base in ("", ', base="cash"'))
    assert (first.test("size").df, first.test("size").statistic) == (2, pytest.approx(other.test("size").statistic))
    np.testing.assert_allclose(first.odds_ratios().coef(), np.exp(first.coef()))


def test_with_two_levels_they_are_the_logit(firms):
    logit = emf.fit("logit(issues ~ size)", firms).tidy()
    np.testing.assert_allclose(emf.fit("mlogit(issues ~ size)", firms).tidy(), logit, rtol=1e-6)
    ordered = emf.fit("ologit(issues ~ size)", firms)
    np.testing.assert_allclose(ordered.coef(), logit["estimate"][::-1] * [1, -1], rtol=1e-6)
    assert list(ordered.odds_ratios().coef().index) == ["size"]


def test_value_labels_name_the_levels(firms, tmp_path):
    firms.assign(funding=firms.funding.astype("category")).to_stata(path := tmp_path / "firms.dta")
    by_label, by_code = (emf.fit(f"mlogit(funding ~ size, base={base})", path) for base in ('"cash"', 1))
    assert list(by_label.coef().index[:2]) == list(by_code.coef().index[:2]) == ["bonds::Intercept", "bonds::size"]


def test_an_empty_level_is_left_out(firms):
    result = emf.fit("ologit(rating ~ size)", firms[firms.rating != "BB"])
    assert list(result.predict().columns) == ["B", "BBB", "A"]
    assert "BB, which is left out" in str(result.notes)


def test_separation_leaves_the_limit_of_the_other_coefficients(firms):
    table = firms.assign(barred=(firms.funding != "equity") & (firms.firm <= 30))
    result = emf.fit("mlogit(funding ~ size + barred)", table)
    assert "equity::barred" not in result.coef()
    assert "separation" in str(result.notes)
    assert np.isfinite(result.se()).all()


def test_without_overdispersion_negbin_is_poisson(firms, assert_same):
    result = emf.fit("negbin(issues ~ size | year)", firms)
    assert result.glance()["alpha"] == 0
    assert_same(result, emf.fit("poisson(issues ~ size | year)", firms))


def test_a_column_is_kept_for_one_of_several_outcomes(firms, tmp_path):
    firms.to_parquet(tmp_path / "firms.parquet")
    (tmp_path / "study.toml").write_text(
        'data = "firms.parquet"\n[tables]\nscored = """\nuse firms.parquet\nm.predict p, outcome(cash)\n"""\n'
        '[models]\nm = "mlogit(funding ~ size)"\nmean = { spec = "p ~ 1", data = "scored" }'
    )
    assert emf.run(tmp_path / "study.toml")["mean"].coef().iloc[0] == pytest.approx((firms.funding == "cash").mean())


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("ologit(funding ~ size)", "have no order"),
        ("oprobit(rating ~ size), where(rating == 'A')", "1 level"),
        ("ologit(ntile(size, 3) ~ size)", "perfectly predicted"),
        ("tobit(payout ~ size, lower=99)", "fewer than two values"),
        ("tobit(payout ~ size, lower=1, upper=0)", "less than"),
        ("heckman(bond_yield ~ size)", "takes two formulas"),
        ("heckman(spread ~ size + profit, I(spread + debt_due > 3) ~ size + profit + debt_due)", "correlation reaches"),
        ("heckman(bond_yield ~ size, issues ~ size + I(issues*debt_due))", "separation"),
        ("tobit(payout ~ size | year, lower=0)", "does not take effects"),
    ],
)
def test_refusals(firms, assert_refused, spec, words):
    assert_refused(spec, firms, words)
