"""The panel logits. Their agreement with survival, lme4 and geepack is in tests/reference/xtlogit."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad_vec
from scipy.special import expit, log_expit, logsumexp

import emfdsl as emf

each_model = pytest.mark.parametrize("model", ["fe", "re", "pa"])


@pytest.fixture
def firms():
    table = pd.read_csv(Path(__file__).parent.parent / "reference/glm/firms.csv")
    table.attrs["panel"] = ("firm", "year")
    return table


def simulate(entities, periods, sigma, seed=0, loading=0.0):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(entities * periods), periods)
    effect = rng.normal(size=entities)[firm]
    x = rng.normal(size=len(firm)) + loading * effect
    table = pd.DataFrame(
        {"firm": firm, "year": year, "x": x, "y": (x + sigma * effect > rng.logistic(size=len(x))) * 1}
    )
    table.attrs["panel"] = ("firm", "year")
    return table


def jacobian(function, at, step=1e-4):
    return np.transpose([(function(at + h) - function(at - h)) / (2 * step) for h in step * np.eye(len(at))])


def over_effects(function):
    return quad_vec(lambda z: function(z) * stats.norm.pdf(z), -9, 9, epsabs=1e-12)[0]


@each_model
def test_units_origins_order_and_labels_do_not_matter(firms, model):
    before = emf.fit(f"xtlogit(default ~ debt + cash, model={model}), robust", firms)
    changed = firms.assign(debt=firms["debt"] * 1e20, cash=firms["cash"] + 1e7, firm="f" + firms["firm"].astype(str))
    after = emf.fit(f"xtlogit(status ~ debt + cash, model={model}), cluster(firm)", changed.sort_values("cash"))
    np.testing.assert_allclose(before.tstat()[["debt", "cash"]], after.tstat()[["debt", "cash"]], rtol=1e-6)
    np.testing.assert_allclose(before.fitted(), after.fitted().sort_index(), rtol=1e-6)
    np.testing.assert_allclose(before.odds_ratios().coef()["cash"], np.exp(after.coef()["cash"]), rtol=1e-6)
    assert "status is late, not current" in after.summary()
    assert all(before.plot(kind).axes for kind in before.plot_kinds)


@each_model
def test_an_outlier_that_is_well_predicted_costs_no_digits(firms, model):
    spec, row = f"xtlogit(default ~ cash + debt, model={model})", firms.query("default == 1").index[0]
    far, farther = (emf.fit(spec, firms.assign(debt=firms["debt"].mask(firms.index == row, x))) for x in (1e2, 1e8))
    np.testing.assert_allclose(far.tidy(), farther.tidy(), rtol=1e-6)


def test_two_periods_are_a_logit_on_differences():
    table = simulate(300, 2, 1)
    changes = table.groupby("firm")[["y", "x"]].diff().query("y == -1 or y == 1")
    conditional, plain = emf.fit("xtlogit(y ~ x, model=fe)", table), emf.fit("logit(I(y > 0) ~ 0 + x)", changes)
    np.testing.assert_allclose(conditional.tidy(), plain.tidy(), rtol=1e-6)


def test_long_panels_neither_overflow_nor_differ_from_estimated_effects():
    table = simulate(3, 1500, 1).eval("x = x + 500*firm")
    conditional, dummies = emf.fit("xtlogit(y ~ x, model=fe)", table), emf.fit("logit(y ~ x | firm)", table)
    np.testing.assert_allclose([conditional.coef(), conditional.se()], [dummies.coef(), dummies.se()], rtol=2e-3)
    np.testing.assert_allclose(conditional.resid().groupby(table["firm"]).sum(), 0, atol=1e-7)
    assert emf.fit("xtlogit(y ~ I(x - 500*firm))", table).coef().iloc[1] == pytest.approx(dummies.coef()["x"], rel=0.01)


def test_conditional_fitted_values_sum_over_subsets(firms):
    result = emf.fit("xtlogit(default ~ debt, model=fe), offset(cash)", firms)
    for _, rows in firms.loc[result.fitted().index].query("firm < 15").groupby("firm"):
        subsets = np.array([x for x in itertools.product([0, 1], repeat=len(rows)) if sum(x) == rows["default"].sum()])
        odds = np.exp(subsets @ (result.coef()["debt"] * rows["debt"] + rows["cash"]))
        np.testing.assert_allclose(result.fitted()[rows.index], odds @ subsets / odds.sum())


def test_the_conditional_logit_drops_what_does_not_vary(firms):
    result = emf.fit("xtlogit(default ~ debt + region, model=fe)", firms)
    assert list(result.coef().index) == ["debt"]
    assert "does not vary in their `firm`" in result.notes[0] and "`region` dropped" in result.notes[1]
    assert emf.fit("xtlogit(default ~ 1, model=fe)", firms).glance()["loglik"] == result.glance()["null_loglik"]


def test_the_chance_of_being_the_one_success(firms):
    result = emf.fit("xtlogit(default ~ debt, model=fe)", firms)
    new = pd.DataFrame({"firm": [900, 7, 900, 7, 7, None], "debt": [1e4, 0, 1e4 + 1, 2, None, 1]})
    p, q = expit(result.coef()["debt"] * np.array([1, 2]))
    np.testing.assert_allclose(result.predict(new), [1 - p, 1 - q, p, q, np.nan, np.nan])
    np.testing.assert_allclose(result.predict().groupby(firms["firm"]).sum(), 1)
    np.testing.assert_allclose(result.predict({"debt": [1, 2]}, scale="zero_effect"), [p, q])
    np.testing.assert_allclose(result.predict({"debt": [2]}, "confidence", scale="link")["se"], 2 * result.se())
    with pytest.raises(emf.EmfError, match="has no `firm`"):
        result.predict({"debt": [1]})
    for asked in (lambda: result.predict(interval="confidence"), lambda: result.margins(scale="one_success")):
        with pytest.raises(emf.EmfError, match="other rows of its `firm`"):
            asked()


def test_conditional_margins_say_that_the_effect_is_zero(firms):
    result = emf.fit("xtlogit(default ~ debt + rating, model=fe)", firms)
    p, margins = result.predict(scale="zero_effect")[result.fitted().index], result.margins("debt")
    assert margins.coef()["debt"] == pytest.approx(result.coef()["debt"] * (p * (1 - p)).mean())
    assert "(zero_effect)" in margins.summary() and "origins" in str(margins.notes)
    np.testing.assert_allclose(result.contrasts("rating", scale="link").tidy(), result.tidy()[1:])
    assert "origins" not in str(result.margins(scale="link").notes)


@pytest.mark.parametrize("sigma", [1, 7])
def test_random_intercepts_maximise_the_integral_on_a_fine_grid(sigma):
    table, z = simulate(150, 6, sigma), np.linspace(-9, 9, 901)
    result = emf.fit("xtlogit(y ~ x, model=re)", table)
    sign, x = (values.to_numpy().reshape(-1, 6, 1) for values in (2 * table["y"] - 1, table["x"]))

    def joint(b):
        return log_expit(sign * (b[0] + b[1] * x + b[2] * z)).sum(axis=1) + stats.norm.logpdf(z)

    def logliks(b):
        return logsumexp(joint(b), axis=1) + np.log(z[1] - z[0])

    b = result.coef().to_numpy()
    scores, vcov = jacobian(logliks, b), np.linalg.inv(-jacobian(lambda b: jacobian(logliks, b).sum(axis=0), b))
    assert result.glance()["loglik"] == pytest.approx(logliks(b).sum(), abs=1e-4)
    np.testing.assert_allclose(vcov @ scores.sum(axis=0) / result.se(), 0, atol=1e-4)
    np.testing.assert_allclose(result.vcov(), vcov, rtol=1e-3)
    np.testing.assert_allclose(
        result.with_errors("robust").vcov(), vcov @ scores.T @ scores @ vcov * 150 / 149, rtol=1e-3
    )
    np.testing.assert_allclose(result.fixef()["firm"] / b[2], z[joint(b).argmax(axis=1)], atol=z[1] - z[0])


@pytest.mark.parametrize("sigma", [1, 7])
def test_averaged_predictions_and_margins_count_the_error_of_sigma(sigma):
    table = simulate(150, 6, sigma)
    result, x = emf.fit("xtlogit(y ~ x), robust", table), table["x"].to_numpy()

    def probabilities(b):
        return over_effects(lambda z: expit(b[0] + b[1] * x[:5] + b[2] * z))

    def effect(b):
        return over_effects(lambda z: b[1] * stats.logistic.pdf(b[0] + b[1] * x + b[2] * z).mean(keepdims=True))

    b, predicted = result.coef().to_numpy(), result.predict(table[:5], "confidence")
    for function, found in [(probabilities, predicted), (effect, result.margins().tidy())]:
        gradient = jacobian(function, b)
        errors = np.sqrt(np.diag(gradient @ result.vcov().to_numpy() @ gradient.T))
        np.testing.assert_allclose(found.iloc[:, :2].T, [function(b), errors], rtol=1e-6)
    np.testing.assert_allclose(predicted["upper"] - predicted["lower"], 2 * 1.96 * predicted["se"], rtol=0.02)
    np.testing.assert_allclose(result.fitted()[:5], predicted["fit"])
    np.testing.assert_allclose(result.predict(scale="zero_effect"), expit(b[0] + b[1] * x))


def test_rho_has_its_error_and_a_test_on_the_boundary(firms):
    result = emf.fit("xtlogit(default ~ debt), cluster(region)", firms)
    glance, rho = result.glance(), result.estimate(f"sigma_u^2 / (sigma_u^2 + {np.pi**2 / 3})")
    assert [glance["rho"], glance["rho_se"]] == pytest.approx([rho.coef().iloc[0], rho.se().iloc[0]])
    assert glance["lr_rho_pvalue"] == pytest.approx(stats.chi2.sf(glance["lr_rho"], 1) / 2)
    assert glance["chi2"] == pytest.approx(result.tstat()["debt"] ** 2)
    assert list(result.odds_ratios().coef().index) == ["Intercept", "debt"]


def test_without_effects_sigma_is_often_zero_and_the_fit_pooled():
    at_zero = 0
    for seed in range(20):
        table = simulate(60, 4, 0, seed)
        result, pooled = emf.fit("xtlogit(y ~ x)", table), emf.fit("logit(y ~ x)", table)
        p = pooled.fitted()
        rises = (pooled.resid().groupby(table["firm"]).sum() ** 2).sum() > (p * (1 - p)).sum()
        assert (result.glance()["sigma_u"] > 0) == rises
        if not rises:
            at_zero += 1
            assert result.margins().coef()["x"] == pytest.approx(pooled.margins().coef()["x"])
            np.testing.assert_allclose([result.coef(), result.se()], [pooled.coef(), pooled.se()], 1e-6)
            assert result.tests()["lr_rho"].pvalue == 1 and "σ is zero" in result.summary()
    assert 5 < at_zero < 20


@each_model
def test_separated_rows_leave(firms, model, assert_same):
    firms["sound"] = 1 - (firms["default"] * (firms["cash"] > 1))
    result = emf.fit(f"xtlogit(default ~ debt + sound, model={model})", firms)
    assert_same(result, emf.fit(f"xtlogit(default ~ debt, model={model}), where(sound == 1)", firms), 1e-6)
    assert "perfectly predicted by `sound`" in str(result.notes)
    assert result.predict().isna().equals(firms["sound"] == 0)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("xtlogit(I(debt > 0) ~ debt + cash)", ["`debt` (separation)"]),
        ("xtlogit(I(debt > firm/40) ~ debt + cash, model=fe)", ["`debt`", "separation"]),
        ("xtlogit(I(debt > firm/40) ~ debt)", ["effects of `firm` keep growing"]),
        ("xtlogit(I(firm > 30) ~ debt)", ["varies within no `firm`"]),
        ("xtlogit(I(firm > 30) ~ debt, model=fe)", ["does not vary in their `firm`"]),
        ("xtlogit(claims ~ debt)", ["must be 0 or 1"]),
        ("xtlogit(default ~ region, model=fe)", ["No regressor", "`region` dropped"]),
        ("xtlogit(default ~ debt), where(year == 2005)", ["one period"]),
        ("xtlogit(default ~ debt), cluster(year)", ["`year` changes within an entity"]),
        ("xtlogit(default ~ debt | year)", ["does not take effects"]),
        ("xtlogit(default ~ debt, model=be)", ["re", "fe", "pa"]),
    ],
)
def test_refusals(firms, assert_refused, spec, words):
    assert_refused(spec, firms, *words)


def test_an_impossible_correlation_is_refused(assert_refused):
    pairs = simulate(200, 2, 0).eval("y = year")
    table = pd.concat([pairs, simulate(1, 8, 0).assign(firm=-1)])
    assert_refused("xtlogit(y ~ x, model=pa), panel(firm, year)", table, "8 rows cannot share", "cluster(firm)")


@pytest.mark.parametrize("model", ["fe", "re"])
def test_likelihood_ratios(firms, model):
    small, big = emf.fit(f"xtlogit(default ~ debt + sw0(rating), model={model})", firms)
    test = emf.lrtest(small, big)
    assert (test.df, test.statistic) == (2, pytest.approx(2 * (big.glance() - small.glance())["loglik"]))
    for other in ("logit(default ~ debt)", "xtlogit(default ~ debt, model=pa)"):
        with pytest.raises(emf.EmfError, match="likelihood"):
            emf.lrtest(emf.fit(other, firms), big)


@pytest.mark.parametrize("loading", [0, 1])
def test_hausman_is_the_contrast_or_with_robust_errors_a_test_of_the_means(loading):
    table = simulate(200, 5, 1.5, loading=loading)
    table["mean"] = table.groupby("firm")["x"].transform("mean")
    fixed, random = (emf.fit(f"xtlogit(y ~ x, model={model})", table) for model in ("fe", "re"))
    contrast = (fixed.coef() - random.coef()) ** 2 / (fixed.se() ** 2 - random.se() ** 2)
    assert emf.hausman(random, fixed).statistic == pytest.approx(contrast["x"])
    robust, means = emf.hausman(fixed.with_errors("robust"), random), emf.fit("xtlogit(y ~ x + mean), robust", table)
    assert robust.statistic == pytest.approx(means.tstat()["mean"] ** 2, rel=1e-4)
    assert (robust.pvalue < 0.001) == bool(loading)


def test_hausman_refuses_means_that_separate():
    table = simulate(20, 6, 1)
    table["z"] = np.where(table["firm"] == 0, 1.0, table["year"] % 2 * 2 - 1)  # its mean marks the first firm
    table.loc[table["firm"] == 0, "y"] = 1
    fixed, random = (emf.fit(f"xtlogit(y ~ x + z, model={model}), robust", table) for model in ("fe", "re"))
    with pytest.raises(emf.EmfError, match="entity means the outcome is perfectly predicted"):
        emf.hausman(fixed, random)


def test_hausman_is_never_negative():
    table = simulate(200, 5, 1.5)
    table["mean"] = table.groupby("firm")["x"].transform("mean")
    fixed, random = (emf.fit(f"xtlogit(y ~ x + C(year), model={model})", table) for model in ("fe", "re"))
    names = fixed.coef().index
    assert np.linalg.eigvalsh(fixed.vcov() - random.vcov().loc[names, names])[0] < 0
    test, means = emf.hausman(fixed, random), emf.fit("xtlogit(y ~ x + C(year) + mean)", table)
    assert "Mundlak" in test.hypothesis
    assert (test.df, test.statistic) == (1, pytest.approx(means.tstat()["mean"] ** 2, rel=1e-4))


@pytest.mark.parametrize(
    ("random", "words"),
    [
        ("xtlogit(default ~ debt + cash)", "regressors"),
        ("xtlogit(default ~ debt), where(year > 2002)", "different rows"),
        ("xtlogit(default ~ debt), offset(cash)", "offset"),
        ("xtlogit(default ~ debt, model=pa)", "fixed and random"),
        ("re(default ~ debt)", "fixed and random"),
    ],
)
def test_hausman_needs_the_same_model(firms, random, words):
    fixed = emf.fit("xtlogit(default ~ debt, model=fe)", firms)
    assert emf.hausman(fixed, emf.fit("xtlogit(default ~ debt + sector)", firms)).df == 1
    with pytest.raises(emf.EmfError, match=words):
        emf.hausman(fixed, emf.fit(random, firms))


@each_model
def test_every_plot_on_offer_can_be_drawn_with_one_regressor(firms, model):
    result = emf.fit(f"xtlogit(default ~ debt, model={model})", firms)
    assert all(result.charts(kind) for kind in result.plot_kinds)
