"""Logit, probit and Poisson. Their agreement with R is in tests/reference/glm."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import linprog
from scipy.special import expit

import emfdsl as emf
from emfdsl.estimators.glm import separation
from emfdsl.estimators.glm.families import PROBIT

MODELS = ["logit(default", "probit(default", "poisson(claims"]
each_model = pytest.mark.parametrize("model", MODELS)


@pytest.fixture
def firms():
    return pd.read_csv(Path(__file__).parent.parent / "reference/glm/firms.csv")


@each_model
def test_absorbed_effects_are_dummies(firms, model):
    options = "weights(w), offset(log(years))"
    absorbed = emf.fit(f"{model} ~ debt | region + year), {options}", firms)
    dummies = emf.fit(f"{model} ~ debt + C(region) + C(year)), {options}", firms)
    for errors in ("iid", "robust", "robust(hc3)"):
        rows = [each.with_errors(errors).tidy().loc["debt"] for each in (absorbed, dummies)]
        np.testing.assert_allclose(*rows, rtol=1e-5)
    for name in ("loglik", "aic", "bic", "pseudo_r2"):
        assert absorbed.glance()[name] == pytest.approx(dummies.glance()[name])
    new = firms.head(20).assign(debt=0.5)
    np.testing.assert_allclose(absorbed.predict(new, "confidence"), dummies.predict(new, "confidence"), rtol=1e-5)
    assert absorbed.margins().coef()["debt"] == pytest.approx(dummies.margins("debt").coef()["debt"])


@each_model
def test_whole_weights_are_repeated_rows(firms, model):
    firms["n"] = firms["firm"] % 3 + 1
    weighted = emf.fit(f"{model} ~ debt | year), weights(n)", firms)
    repeated = emf.fit(f"{model} ~ debt | year)", firms.loc[firms.index.repeat(firms["n"])])
    np.testing.assert_allclose(weighted.coef(), repeated.coef())
    np.testing.assert_allclose(weighted.margins().coef(), repeated.margins().coef())
    shared = weighted.glance().index.intersection(["pseudo_r2", "auc", "correct"])
    assert weighted.glance()["loglik"] / weighted.nobs == pytest.approx(repeated.glance()["loglik"] / repeated.nobs)
    np.testing.assert_allclose(weighted.glance()[shared], repeated.glance()[shared])


@each_model
@pytest.mark.parametrize("effects", ["", "| firm + year"])
def test_units_origins_and_order_do_not_matter(firms, model, effects):
    spec = f"{model} ~ debt + cash {effects}), weights(w), cluster(firm)"
    changed = firms.assign(debt=firms["debt"] * 1e30, cash=firms["cash"] * 1e-30 + 1e-24, w=firms["w"] * 1e-12)
    before, after = (emf.fit(spec, table) for table in (firms, changed.sort_values("cash")))
    np.testing.assert_allclose(before.tstat()[-2:], after.tstat()[-2:], rtol=1e-6)
    np.testing.assert_allclose(before.fitted(), after.fitted().sort_index(), rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_poisson_takes_amounts_of_any_size(firms, scale, assert_same):
    spec = "poisson(claims ~ debt | firm), robust"
    assert_same(emf.fit(spec, firms), emf.fit(spec, firms.assign(claims=firms["claims"] * scale)), 1e-6)


@each_model
@pytest.mark.parametrize("effects", ["", "| year"])
@pytest.mark.parametrize("size", [1e3, 1e6, 1e10])
def test_an_outlier_is_not_separation(firms, model, effects, size):
    spec, rest = f"{model} ~ debt {effects})", firms.drop(0)
    firms.loc[0, ["debt", "default", "claims"]] = -size, 0, 0
    harmless = emf.fit(spec, firms)
    assert harmless.coef()["debt"] == pytest.approx(emf.fit(spec, rest).coef()["debt"], rel=1e-5)
    firms.loc[0, "debt"] = size
    harmful = emf.fit(spec, firms)
    assert abs(harmful.coef()["debt"]) < 30 / size
    assert harmless.nobs == harmful.nobs == len(firms)


def test_rare_events_in_a_large_table():
    x = np.random.default_rng(0).normal(size=200_000)
    y = np.isin(np.arange(len(x)), np.argsort(-x)[[3, 500, 40_000]])
    result = emf.fit("logit(y ~ x)", pd.DataFrame({"y": y, "x": x}))
    np.testing.assert_allclose([result.resid().sum(), result.resid() @ x], 0, atol=1e-7)


@pytest.mark.parametrize(
    ("outcome", "sign", "success"),
    [
        ("I(default == 1)", 1, None),
        ("status", 1, "status is late, not current"),
        ('C(status, ref="late")', -1, 'C(status, ref="late") is current, not late'),
        ("ordered", -1, "ordered is current, not late"),
    ],
)
def test_outcomes_as_labels(firms, outcome, sign, success):
    firms["ordered"] = pd.Categorical(firms["status"], ["late", "current"], ordered=True)
    result = emf.fit(f"logit({outcome} ~ debt)", firms)
    np.testing.assert_allclose(result.coef(), sign * emf.fit("logit(default ~ debt)", firms).coef())
    assert result.overview.facts.get("Success") == success


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("logit(claims ~ debt)", ["`claims` must be 0 or 1", "I(claims > 0)"]),
        ("probit(rating ~ debt)", ["two values", "A, B and C"]),
        ("logit(default ~ debt), where(default == 1)", ["is 1 in all"]),
        ("poisson(cash ~ debt)", ["`cash` is negative"]),
        ("poisson(claims ~ debt), where(claims == 0)", ["is 0 in all"]),
        ("logit(I(debt > 0) ~ cash + debt)", ["by `debt` (separation)"]),
        ("probit(I(debt > cash) ~ cash + debt + w)", ["`cash`", "`debt`", "separation"]),
        ("logit(I(debt > 0) ~ cash + debt | year), offset(w)", ["by `debt` (separation)"]),
        ("logit(I(firm > 30) ~ debt | firm)", ["does not vary in their `firm`"]),
        ("logit(default ~ debt), wild(firm)", ["does not use the option `wild`"]),
    ],
)
def test_refusals(firms, assert_refused, spec, words):
    assert_refused(spec, firms, *words)


@each_model
@pytest.mark.parametrize(("level", "named"), [("A", "`rating`, where `rating` is A."), ("B", "by `rating[B]`.")])
def test_a_level_that_predicts_perfectly_leaves(firms, model, level, named, assert_same):
    is_lost = firms["rating"] == level
    firms.loc[is_lost, ["default", "claims"]] = 0
    result = emf.fit(f"{model} ~ debt + rating)", firms)
    assert_same(result, emf.fit(f"{model} ~ debt + rating)", firms[~is_lost]))
    assert named in result.notes[0]
    assert result.predict().isna().equals(is_lost)


def test_a_chosen_reference_that_predicts_perfectly_is_explained(firms, assert_refused):
    firms.loc[firms["rating"] == "B", "default"] = 1
    assert_refused('logit(default ~ C(rating, ref="B"))', firms, "reference level B", "perfectly predicted")


@pytest.mark.parametrize("terms", ["step", "I(step + 5)", "I(step == 0) + I(step > 0)", "I(step + year) | year"])
def test_quasi_separation_keeps_the_ties_and_predicts_only_them(firms, terms):
    firms["step"] = firms["cash"].round()
    is_tied = firms["step"] == 0
    firms["default"] = firms["default"].where(is_tied, firms["step"].gt(0) * 1)
    result = emf.fit(f"logit(default ~ debt + {terms})", firms)
    on_ties = emf.fit("logit(default ~ debt" + " | year" * ("|" in terms) + ")", firms[is_tied])
    np.testing.assert_allclose(result.tidy(), on_ties.tidy(), rtol=1e-6)
    np.testing.assert_allclose(result.predict(), on_ties.fitted().reindex(firms.index), rtol=1e-6)


def test_poisson_separation_by_a_combination_of_columns():
    """After Correia, Guimarães and Zylkin: no column separates alone."""
    rest = [3, 6, 5, 7, 4]
    table = {"y": [0, 0, 0, 0, 1, 2, 3, 4, 5], "a": [-1, 2, 0, 0, *rest], "b": [5, 0, -6, 0, *rest]}
    result = emf.fit("poisson(y ~ a + b + c)", pd.DataFrame(table | {"c": [3, 1, -3, 0, *rest]}))
    assert list(result.fitted().index) == [3, 4, 5, 6, 7, 8]
    assert list(result.coef().index) == ["Intercept", "a"]


def test_poisson_separation_by_two_effects_together():
    """After the same: no group is all zero, but the rows that join the two blocks are."""
    cells = [(1, 1, [0, 1, 3]), (2, 1, [0, 0]), (2, 2, [0, 2, 1])]
    table = pd.DataFrame([(i, j, y) for i, j, ys in cells for y in ys], columns=["i", "j", "y"])
    result = emf.fit("poisson(y ~ x | i + j)", table.assign(x=[1, 3, 2, 5, 1, 2, 4, 1]))
    assert list(result.fitted().index) == [0, 1, 2, 5, 6, 7]
    assert "perfectly predicted by the absorbed effects" in result.notes[0]
    assert result.predict().isna().tolist() == [False] * 3 + [True] * 2 + [False] * 3


def separated_rows(matrix, bound):
    """By linear programming: all the rows that some direction helps while it harms none."""
    free, width = bound != 0, matrix.shape[1]
    slack = np.eye(len(bound))[:, free]
    sides = np.column_stack([-np.where(free, bound, 1)[:, None] * matrix, slack])
    cost, ranges = [0] * width + [-1] * free.sum(), [(None, None)] * width + [(0, 1)] * free.sum()
    found = linprog(cost, sides[free], np.zeros(free.sum()), sides[~free], np.zeros((~free).sum()), ranges)
    return slack @ found.x[width:] > 0.5


@each_model
@pytest.mark.parametrize("terms", ["x + z + C(f) + C(t)", "x + z | f + t"])
def test_the_rows_that_leave_are_exactly_the_separated(model, terms):
    partly = 0
    for seed in range(25):
        rng, rows = np.random.default_rng(seed), 70
        table = pd.DataFrame({name: rng.integers(0, 6, rows) for name in "ft"})
        table = table.assign(x=rng.normal(size=rows).round(), z=rng.integers(1, 3, rows) * (rng.random(rows) < 0.08))
        index = 0.5 * table["x"] + table["z"] + rng.normal(size=6)[table["f"]] - 0.7
        table = table.assign(default=(rng.random(rows) < expit(index)) * 1, claims=rng.poisson(np.exp(index - 0.5)))
        bound = -1.0 * (table["claims"] == 0) if "claims" in model else 2.0 * table["default"] - 1
        matrix = pd.get_dummies(table[["x", "z", "f", "t"]], columns=["f", "t"]).to_numpy(float)
        kept = table[~separated_rows(matrix, bound.to_numpy())]
        if len(kept) > 20 and min(kept[name].value_counts().min() for name in "ft") > 1:
            assert list(emf.fit(f"{model} ~ {terms})", table).fitted().index) == list(kept.index), seed
            partly += len(kept) < rows
    assert partly > 10


def test_short_panels_point_to_the_conditional_logit(firms):
    assert "xtlogit" in emf.fit("logit(default ~ debt | firm)", firms).notes[-1]
    assert not emf.fit("logit(default ~ debt | sector)", firms).notes
    assert "xtlogit" not in str(emf.fit("poisson(claims ~ debt | firm)", firms).notes)


def test_overdispersion_is_noted_under_iid_errors(firms):
    result = emf.fit("poisson(I(5*claims) ~ debt)", firms)
    assert "times its mean" in result.notes[0]
    assert not result.with_errors("robust").notes


@pytest.mark.parametrize(("model", "method"), [("logit(default", "odds_ratios"), ("poisson(claims", "rate_ratios")])
def test_ratios_keep_the_tests_and_intervals_of_their_logarithms(firms, model, method):
    result = emf.fit(f"{model} ~ debt + rating)", firms)
    ratios, result = getattr(result, method)().with_errors("cluster(firm)"), result.with_errors("cluster(firm)")
    np.testing.assert_allclose(ratios.coef(), np.exp(result.coef()))
    np.testing.assert_allclose(ratios.se(), ratios.coef() * result.se())
    np.testing.assert_allclose(ratios.confint(0.9), np.exp(result.confint(0.9)))
    np.testing.assert_allclose(ratios.pvalue(), result.pvalue())


def test_predicted_probabilities_have_the_intervals_of_their_index(firms):
    result = emf.fit("logit(default ~ debt), offset(cash)", firms)
    index, found = (result.predict(interval="confidence", scale=scale) for scale in ("link", None))
    np.testing.assert_allclose(index["fit"], result.coef() @ [np.ones(len(firms)), firms["debt"]] + firms["cash"])
    np.testing.assert_allclose(found.drop(columns="se"), expit(index.drop(columns="se")))
    np.testing.assert_allclose(found["fit"], result.fitted())
    with pytest.raises(emf.EmfError, match="no normal error"):
        result.predict(interval="prediction")


def test_classification_and_roc_with_ties(firms):
    result = emf.fit("probit(status ~ rating + sector)", firms)
    p, y = result.fitted().to_numpy(), firms["default"].to_numpy() == 1
    table = result.classification(0.42)
    np.testing.assert_array_equal(table.iloc[:2, :2], pd.crosstab(y, p >= 0.42))
    assert table["correct"]["all"] == pytest.approx(np.mean(y == (p >= 0.42)))
    assert result.glance()["auc"] == pytest.approx((1 + np.sign(p[y, None] - p[~y]).mean()) / 2)
    for threshold, rates in result.roc().iterrows():
        assert list(rates) == pytest.approx([np.mean(p[~y] >= threshold), np.mean(p[y] >= threshold)])
    with pytest.raises(emf.EmfError, match="A threshold is a probability"):
        result.classification(50)


@pytest.mark.parametrize(
    ("small", "big", "df"),
    [
        ("debt)", "debt + rating)", 2),
        ("debt), offset(cash)", "debt + cash)", 1),
        ("debt | sector)", "debt + cash + sector)", 1),
        ("debt | sector)", "debt | sector^year)", 27),
        ("debt), offset(cash)", "debt + w)", None),
        ("debt | sector)", "debt + cash + w + rating)", None),
        ("debt | sector)", "debt | year)", None),
    ],
)
def test_likelihood_ratios_need_nested_columns_offsets_and_effects(firms, small, big, df):
    small, big = (emf.fit(f"poisson(claims ~ {terms}", firms) for terms in (small, big))
    if df is None:
        with pytest.raises(emf.EmfError, match="special case"):
            emf.lrtest(small, big)
    else:
        test = emf.lrtest(small, big)
        assert (test.df, test.statistic) == (df, pytest.approx(2 * (big.glance() - small.glance())["loglik"]))


def test_the_probability_curve_is_the_average_prediction(firms):
    result = emf.fit("logit(status ~ debt + rating)", firms)
    curve, levels = result.charts("probability")
    (line,) = curve.series
    assert curve.y_label == "Probability that status is late"
    assert np.asarray(line.y)[5] == pytest.approx(result.predict(firms.assign(debt=line.x[5])).mean())
    assert list(levels.series[0].x) == ["A", "B", "C"]
    assert all(result.plot(kind).axes for kind in result.plot_kinds)


@pytest.mark.parametrize("family", ["logit", "probit"])
@pytest.mark.parametrize("far", [1e3, 1e5, 1e8])
@pytest.mark.parametrize("terms", ["flag", "step", "step | g"])
def test_an_outlier_neither_hides_separation_nor_is_taken_for_it(family, far, terms):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=400), "g": np.arange(400) % 4})
    table["y"] = table["x"] + random.logistic(size=400) > 0
    successes = np.flatnonzero(table["y"])
    table.loc[successes[0], "x"] = far
    table["flag"] = table.index.isin(successes[5:15]) * 1.0
    table["step"] = table["flag"] * random.uniform(0.2, 1, 400)
    result = emf.fit(f"{family}(y ~ x + {terms})", table)
    assert result.notes[0] == f"10 rows dropped: `y` is perfectly predicted by `{terms.split()[0]}`."
    expected = emf.fit(f"{family}(y ~ x + {terms})", table[table["flag"] == 0].drop(successes[0]))
    np.testing.assert_allclose(result.coef(), expected.coef(), rtol=1e-6)


def test_complete_separation_names_every_column_that_it_takes(assert_refused):
    table = pd.DataFrame({"y": [0, 0, 1, 1, 1, 1], "x": [3, 4, 1, 2, 5, 6], "flag": [0, 0, 0, 0, 1, 1]})
    assert_refused("logit(y ~ x + flag)", table, "by `x` and `flag`")


def test_a_likelihood_with_no_maximum_names_what_keeps_growing():
    assert "no maximum: an absorbed effect keeps growing" in str(separation._no_convergence([], None))


@pytest.mark.filterwarnings("error")
def test_a_probit_keeps_its_score_far_in_the_tails():
    index = np.array([-1e17, -1e9, -1e5, 1e9])
    np.testing.assert_allclose(PROBIT.local(np.ones(4), index).score, np.maximum(-index, 0))


def test_a_probit_row_far_on_the_wrong_side_leaves_the_errors_exact():
    """Its expected information underflows, while its score does not."""
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=300), 60)
    y, w = np.append(x[:-1] > rng.normal(size=300), False), np.append(np.ones(300), 1e-4)
    result = emf.fit("probit(y ~ x), weights(w), robust(hc0)", pd.DataFrame({"x": x, "y": y, "w": w}))
    design, sign = np.column_stack([np.ones(len(x)), x]), np.where(y, 1, -1)
    index = design @ result.coef().to_numpy()
    density = stats.norm.logpdf(index)
    scores = design.T * w * sign * np.exp(density - stats.norm.logcdf(sign * index))
    information = w * np.exp(2 * density - stats.norm.logcdf(index) - stats.norm.logcdf(-index))
    influence = np.linalg.solve(design.T * information @ design, scores)
    np.testing.assert_allclose(scores.sum(axis=1), 0, atol=1e-6)
    np.testing.assert_allclose(result.se(), np.linalg.norm(influence, axis=1), rtol=1e-6)


@pytest.mark.parametrize("model", ["logit(I(y > 1) ~ x + z)", "poisson(auditor ~ x + I(firm == 2)), offset(log(w))"])
def test_a_start_from_some_of_the_rows_changes_nothing(panel_maker, assert_same, monkeypatch, model):
    table = panel_maker(firms=200)
    expected = emf.fit(f"{model}, weights(w)", table)
    monkeypatch.setattr("emfdsl.estimators.glm.solver._THINNED_ROWS", 100)
    assert_same(emf.fit(f"{model}, weights(w)", table), expected, rtol=1e-6)
