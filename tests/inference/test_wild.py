import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.inference import wild
from emfdsl.inference.wild import Draws
from emfdsl.language.options import Bootstrap

PEERS = json.loads((Path(__file__).parent.parent / "reference/wild/peers.json").read_text())["checks"]


def dummies(table, *names):
    return np.hstack([pd.get_dummies(table[name], dtype=float) for name in names])


def brute_force(y, columns, weights, clusters, restrictions, null):
    """The p-value from fitting every draw afresh, with the effects as columns."""
    clusters = np.unique(clusters, return_inverse=True)[1]
    y, columns = np.asarray(y * np.sqrt(weights)), np.asarray(columns) * np.sqrt(np.asarray(weights))[:, None]
    inverse, members = np.linalg.pinv(columns, 1e-11), np.eye(clusters.max() + 1)[clusters]
    tested = np.atleast_2d(restrictions) @ inverse[: np.shape(restrictions)[-1]]

    def wald(outcomes):
        """Of each row."""
        residuals = outcomes - outcomes @ inverse.T @ columns.T
        gaps, scores = outcomes @ tested.T - null, np.stack([row * residuals @ members for row in tested], axis=1)
        return (gaps * np.linalg.solve(scores @ scores.swapaxes(1, 2), gaps[..., None])[..., 0]).sum(axis=1)

    fitted = columns @ (inverse @ y) - tested.T @ np.linalg.solve(tested @ tested.T, tested @ y - null)
    (draws,) = Draws(Bootstrap(299, 1, None), clusters.max() + 1).blocks(299)
    return np.mean(wald(fitted + draws[:, clusters] * (y - fitted)) >= wald(y[None]) * (1 - 1e-9))


EFFECTS = {
    "": lambda table: np.ones((len(table), 1)),
    "| firm": lambda table: dummies(table, "firm"),
    "| year": lambda table: dummies(table, "year"),
    "| firm + year + auditor": lambda table: dummies(table, "firm", "year", "auditor"),
    "| firm[w] + year[w]": lambda table: np.hstack([(d := dummies(table, "firm", "year")), d * table[["w"]].values]),
}


@pytest.mark.parametrize("as_matrix", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("cluster", ["firm", "industry", "year"])
@pytest.mark.parametrize("effects", EFFECTS)
def test_equals_the_brute_force_bootstrap(panel, effects, cluster, weighted, as_matrix, monkeypatch):
    if not as_matrix:
        monkeypatch.setattr(wild, "_MOST_MATRIX_CELLS", 0)
        monkeypatch.setattr(wild, "_BLOCK_CELLS", 3000)
    panel["y"] -= 0.5 * panel.x - 0.05 * panel.z
    result = emf.fit(f"y ~ x + z {effects}, wild({cluster}, reps=299)" + ", weights(w)" * weighted, panel)
    model = (panel.y, np.hstack([panel[["x", "z"]], EFFECTS[effects](panel)]), panel.w**weighted, panel[cluster])
    _, se, _, pvalue, lower, upper = result.tidy().loc["z"]
    assert pvalue == brute_force(*model, [0, 1], 0)
    assert result.tests()["f"].pvalue == brute_force(*model, np.eye(2), 0)
    for end, outward in ((lower, -1e-5 * se), (upper, 1e-5 * se)):
        assert brute_force(*model, [0, 1], end + outward) < 0.05 <= brute_force(*model, [0, 1], end - outward)


def test_the_intercept_and_first_differences(panel):
    panel["y"] -= 0.9 * panel.x + 0.6
    result = emf.fit("pooled(y ~ x), wild(firm, reps=299)", panel)
    columns = np.c_[np.ones(len(panel)), panel.x]
    assert result.pvalue()["Intercept"] == brute_force(panel.y, columns, panel.w**0, panel.firm, [1, 0], 0)
    differenced = emf.fit("diff(y) ~ 0 + diff(x), wild(firm), panel(firm, year)", panel).tidy()
    np.testing.assert_allclose(emf.fit("fd(y ~ x), wild(firm), panel(firm, year)", panel).tidy(), differenced)


@pytest.mark.parametrize("check", PEERS, ids=lambda check: f"{check['formula']}, {check['weights']}")
def test_agrees_with_wildboottest_and_pyfixest(check):
    result = emf.fit(f"{check['formula']}, wild(firm, reps=199999, weights={check['weights']})", "grunfeld")
    found, theirs = result.pvalue()[["value", "capital"]].to_numpy(), np.array(check["pvalue"])
    if check["weights"] == "webb":
        assert (np.abs(found - theirs) < 4 * np.sqrt(2 * found * (1 - found) / 199_999)).all()
    else:  # two draws tie with the sample, and the peers leave those to rounding
        assert set((found - theirs) * 1024) <= {0, 2}


def test_derived_coefficients_are_bootstrapped_as_combinations(panel):
    result = emf.fit("y ~ x + z | firm + year, wild(firm)", panel)
    direct = emf.fit("y ~ x + I(x + z) | firm + year, wild(firm)", panel).tidy().loc["x"]
    np.testing.assert_allclose(result.estimate("x - z").tidy().iloc[0], direct, rtol=1e-7)
    np.testing.assert_allclose(result.margins().estimate("x - z").tidy().iloc[0], direct, rtol=1e-6)
    assert result.test("x = z + 0.2").pvalue == result.estimate("x - z - 0.2").pvalue().iloc[0]


def test_families_of_comparisons_stay_adjusted(panel):
    panel["y"] += 1.5 * (panel.industry == "a") + 20 * (panel.industry == "b")
    result = emf.fit("y ~ x + industry, wild(firm)", panel)
    alone, bonferroni, tukey = (result.pairwise("industry", adjust=each) for each in ("none", "bonferroni", "tukey"))
    np.testing.assert_allclose(bonferroni.pvalue(), np.minimum(1, 10 * alone.pvalue()), atol=1e-9)
    np.testing.assert_allclose(bonferroni.confint(), alone.confint(0.995))
    assert tukey.pvalue().between(alone.pvalue() - 1e-9, bonferroni.pvalue() + 1e-9).all()


def test_the_seed_decides_and_row_order_does_not(panel):
    spec = "y ~ x + z | year, wild(firm)"
    result = emf.fit(spec, panel)
    np.testing.assert_allclose(emf.fit(spec, panel.sample(frac=1, random_state=0)).tidy(), result.tidy(), rtol=1e-7)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(result)).tidy(), result.tidy())
    assert not result.with_errors("wild(firm, seed=2)").confint().equals(result.confint())


def test_the_errors_stay_clustered(panel):
    clustered = emf.fit("fe(y ~ x + z), cluster(firm), panel(firm, year)", panel)
    result = clustered.with_errors("wild(firm)")
    assert result.se().equals(clustered.se())
    assert not result.confint().equals(clustered.confint())
    assert result.with_errors("cluster(firm)").tidy().equals(clustered.tidy())
    assert (result.confint(0.5)["lower"] > result.confint()["lower"]).all()


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ("wild(firm, seed=7)", "9,999 draws of Rademacher weights, seed 7"),
        ("wild(year)", "9,999 draws of Webb weights, seed 1"),
        ("wild(year, weights=rademacher)", "all 4,096 draws of Rademacher weights"),
        ("wild(industry)", "all 7,776 draws of Webb weights"),
    ],
)
def test_says_what_was_done(panel, errors, words):
    result = emf.fit(f"y ~ x, {errors}", panel)
    assert words in " ".join(result.summary().split())
    assert "Wild bootstrap" in str(emf.table(result))


def test_too_few_draws_reject_nothing(panel):
    result = emf.fit("y ~ x | firm + year, wild(industry, weights=rademacher)", panel)
    assert result.pvalue()["x"] >= 2 / 32
    assert list(result.confint().loc["x"]) == [-np.inf, np.inf]


def test_what_has_no_clustered_error_has_no_pvalue(panel):
    result = emf.fit("y ~ industry, wild(industry)", panel)
    assert result.pvalue().isna().all()
    assert result.tests() == {}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("y ~ x, wild", "needs `cluster`"),
        ("y ~ x, wild(firm, year)", "one way"),
        ("y ~ x, wild(firm + year)", "one way"),
        ("y ~ x, wild(firm, reps=5)", "at least 99"),
        ("y ~ x, wild(firm, weights=w)", "rademacher and webb"),
        ("y ~ x, wild(firm), cluster(firm)", "keep only `wild`"),
        ("y ~ x, wild(firm), where(firm == 1)", "single cluster"),
        ("y ~ 1 | x ~ z, wild(firm)", "not for instruments"),
        ("re(y ~ x), wild(firm)", "does not use the option `wild`"),
        ("fm(y ~ x), wild(firm)", "does not use the option `wild`"),
    ],
)
def test_refusals(panel, assert_refused, spec, words):
    assert_refused(spec, panel, words)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_outcomes_units_do_not_matter(panel, unit):
    plain, scaled = (emf.fit("y ~ x + w, wild(firm, reps=99)", panel.assign(y=panel.y * by)) for by in (1, unit))
    np.testing.assert_array_equal(scaled.pvalue(), plain.pvalue())
