"""`frequencies` gives the numbers of the table with each row repeated; and weights in the panel estimators."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

KEYS = ("firm", "year")


@pytest.fixture(scope="module")
def cells(panel_maker):
    table, rng = panel_maker(), np.random.default_rng(2)
    table = table[(table["firm"] > 4) | ~table.duplicated("firm")].reset_index(drop=True)
    rows = len(table)
    return table.assign(
        copies=np.append([1, 2, 1, 3], rng.integers(0, 5, rows - 4)),
        d=table["z"] + rng.normal(size=rows),
        b=(table["y"] + 2 * rng.normal(size=rows) > 1).astype(int),
        n=rng.poisson(2, rows),
        mass=1 + table["firm"] % 3,
    )


@pytest.mark.parametrize(
    "spec",
    [
        "y ~ x + industry",
        "y ~ x, weights(w), robust",
        "y ~ x, robust(hc3)",
        "y ~ x | firm + year, cluster(firm, year)",
        "y ~ x | firm + year, jackknife(industry)",
        "y ~ x, wild(industry)",
        "y ~ x | firm, conventions(stata), robust",
        "y ~ x | d ~ z + w",
        "liml(y ~ x | year | d ~ z + w), robust",
        "gmm(y ~ x | d ~ z + w)",
        "logit(b ~ x)",
        "probit(b ~ x | year), robust",
        "poisson(n ~ x | firm), weights(w)",
        "poisson(n ~ x), bootstrap(firm, reps=10)",
        "anova(y ~ industry*C(mass) + x)",
    ],
)
def test_frequencies_are_repeated_rows(cells, spec):
    counted, repeated = (
        emf.fit(f"{spec}, frequencies(copies)", cells),
        emf.fit(spec, cells.loc[cells.index.repeat(cells["copies"])]),
    )
    pd.testing.assert_frame_equal(counted.tidy(), repeated.tidy(), rtol=1e-6)
    pd.testing.assert_series_equal(counted.glance(), repeated.glance(), rtol=1e-6)
    pd.testing.assert_frame_equal(counted.margins("x").tidy(), repeated.margins("x").tidy(), rtol=1e-6)
    if "anova" in spec:
        pd.testing.assert_frame_equal(counted.groups(), repeated.groups())


def test_a_census_needs_no_more_room_than_its_cells():
    table = pd.DataFrame({"b": [0, 1, 0, 1], "x": [0, 0, 1, 1], "people": np.array([4, 1, 3, 2]) * 10**10})
    result = emf.fit("logit(b ~ x), frequencies(people)", table)
    assert result.nobs == 10**11
    assert result.se()["x"] == pytest.approx((1 / table["people"]).sum() ** 0.5)


def test_a_prediction_is_of_one_copy(cells):
    counted = emf.fit("y ~ x, frequencies(copies)", cells)
    repeated = emf.fit("y ~ x", cells.loc[cells.index.repeat(cells["copies"])])
    pd.testing.assert_frame_equal(counted.predict(at="x=1"), repeated.predict(at="x=1"))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("y ~ x, frequencies(w)", "whole numbers"),
        ("y ~ x, frequencies(copies - 1)", "from zero up"),
        ("y ~ winsor(x), frequencies(copies)", "learns from the rows"),
        ("y ~ bs(x, df=5), frequencies(copies)", "learns from the rows"),
        ("y ~ x, frequencies(copies), nw(2)", "copies"),
        ("fm(y ~ x), frequencies(copies)", "does not use"),
    ],
)
def test_refusals(cells, assert_refused, spec, words):
    assert_refused(spec, cells, words, panel=KEYS)


@pytest.mark.parametrize("spec", ["y ~ x | firm + year", "fe(y ~ x)", "poisson(I(n + 1) ~ x | firm)"])
def test_singletons_may_stay(cells, spec):
    dropped, kept = (emf.fit(spec + option, cells, panel=KEYS) for option in ("", ", singletons(keep)"))
    assert (dropped.nobs, kept.nobs) == (len(cells) - 4, len(cells))
    np.testing.assert_allclose(kept.coef(), dropped.coef(), rtol=1e-6)


@pytest.mark.parametrize("spec", ["re(y ~ x)", "be(y ~ x)", "anova(y ~ industry + x)", "xtlogit(b ~ x), iid"])
def test_equal_weights_change_nothing(cells, spec):
    plain, weighted = (emf.fit(spec + option, cells.assign(w=7.0), panel=KEYS) for option in ("", ", weights(w)"))
    pd.testing.assert_frame_equal(weighted.tidy(), plain.tidy(), rtol=1e-6)
    pd.testing.assert_series_equal(weighted.glance(), plain.glance()[weighted.glance().index], rtol=1e-6)


def test_weighted_random_effects_are_generalised_least_squares(cells):
    result, firm = emf.fit("re(y ~ x), weights(w)", cells, panel=KEYS), cells["firm"].to_numpy()
    sigma_u, sigma_e = result.glance()[["sigma_u", "sigma_e"]]
    spread = sigma_u**2 * (firm == firm[:, None]) + np.diag(sigma_e**2 * cells["w"].mean() / cells["w"])
    x = np.column_stack([np.ones(len(cells)), cells["x"]])
    whitened = np.linalg.solve(spread, x)
    np.testing.assert_allclose(result.coef(), np.linalg.solve(x.T @ whitened, whitened.T @ cells["y"]))
    assert sigma_e == pytest.approx(emf.fit("y ~ x | firm, weights(w), singletons(keep)", cells).glance()["sigma"])


def test_weighted_between_is_a_regression_of_weighted_means(cells, assert_same):
    means = emf.prepare("collapse y = mean(y, weights=w), x = mean(x, weights=w), w = mean(w), by(firm)", cells)
    assert_same(emf.fit("be(y ~ x), weights(w)", cells, panel=KEYS), emf.fit("y ~ x, weights(w)", means))


def test_a_weighted_anova_has_the_regressions_tests(cells):
    found = emf.fit("anova(y ~ industry + x), weights(w)", cells).tidy().loc["industry", "statistic"]
    assert found == pytest.approx(emf.fit("y ~ industry + x, weights(w)", cells).test("industry").statistic)


@pytest.mark.parametrize("model", ["re", "fe", "pa"])
def test_an_entity_of_twice_the_weight_counts_as_two(cells, assert_refused, model):
    copies = pd.concat(
        [cells[cells["mass"] > copy].assign(firm=lambda x, copy=copy: x.firm + 100 * copy) for copy in range(3)]
    )
    spec = f"xtlogit(b ~ x, model={model})"
    weighted, repeated = emf.fit(f"{spec}, weights(mass)", cells, panel=KEYS), emf.fit(spec, copies, panel=KEYS)
    # The correlation of `pa` loses a degree of freedom for each coefficient, however many rows there are.
    np.testing.assert_allclose(weighted.coef(), repeated.coef(), rtol=2e-3 if model == "pa" else 1e-5)
    assert_refused(f"{spec}, weights(w)", cells, "changes within", panel=KEYS)
