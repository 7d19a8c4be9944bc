"""A standard error is missing just where the coefficient could not be estimated without one cluster."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.numerics import absorb
from emfdsl.numerics.absorb import Absorbed, Absorber
from emfdsl.numerics.codes import compacted
from emfdsl.numerics.jit import UNWEIGHTED

PANEL = ("firm", "year")


def with_treatments(table):
    late, rng = table.year >= 2006, np.random.default_rng(1)
    one = 1.0 * ((table.firm == 3) & late)
    return table.assign(
        one=one,
        two=1.0 * (table.firm.isin([3, 5]) & late),
        all_but_one=late - one,
        one_switch=one + (table.firm > 20),
        near=one + 0.1 * rng.normal(size=len(table)),
        group=1.0 * (table.firm % 2),
        spike=1.0 * (np.arange(len(table)) == 17),
        crisis=1.0 * (table.year == 2008),
        heavy=np.where(table.firm == 3, 500, table.w),
        high=np.where(one > 0, table.year % 2, rng.logistic(size=len(table)) < table.x),
        count=rng.poisson(np.exp(1 + 0.3 * table.x)),
    )


@pytest.fixture
def table(panel):
    return with_treatments(panel)


def missing(result):
    return list(result.se().index[result.se().isna()])


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ("y ~ x + one, cluster(firm)", ["one"]),
        ("y ~ x + one | firm + year, cluster(firm)", ["one"]),
        ("y ~ x + one | firm[year] + industry^year, cluster(firm), weights(heavy)", ["one"]),
        ("y ~ x + all_but_one | firm + year, cluster(firm)", ["all_but_one"]),
        ("y ~ x + one_switch | firm + year, cluster(firm)", ["one_switch"]),
        ("y ~ x + one | firm + year, cluster(firm, auditor)", ["one"]),
        ("y ~ x + one | firm + year, wild(firm, reps=99)", ["one"]),
        ("y ~ x | firm + year | one ~ near, cluster(firm)", ["one"]),
        ("y ~ x | firm + year | near ~ one, cluster(firm)", ["near"]),
        ("y ~ 1 | year | x ~ z + one, cluster(firm)", []),
        ("gmm(y ~ one | year | x ~ z + w), cluster(firm)", ["one"]),
        ("liml(y ~ one | year | x ~ z + w), cluster(firm)", ["one"]),
        ("fe(y ~ x + one), cluster(firm)", ["one"]),
        ("re(y ~ x + one), cluster(firm)", ["one"]),
        ("fd(y ~ x + one), cluster(firm)", ["one"]),
        ("be(y ~ x + one), robust", ["one"]),
        ("sur(y ~ x + one, z ~ x), cluster(firm)", ["y::one"]),
        ("logit(high ~ x + one | year), cluster(firm)", ["one"]),
        ("poisson(count ~ x + one | firm + year), cluster(firm)", ["one"]),
        ("xtlogit(high ~ x + one, model=fe), robust", ["one"]),
        ("xtlogit(high ~ x + one, model=re), cluster(industry)", ["one"]),
        ("xtlogit(high ~ x + one, model=pa), robust", ["one"]),
        ("did(y ~ one, method=twfe)", ["ATT"]),
        ("y ~ x + crisis:group | firm + year, dk(2)", ["crisis:group"]),
        ("y ~ x + crisis | firm, cluster(year)", ["crisis"]),
        ("re(y ~ x + crisis), cluster(year)", ["crisis"]),
        ("re(y ~ x + crisis:group), dk(1)", ["crisis:group"]),
        ("fd(y ~ x + crisis), dk(1)", ["crisis"]),
        ("fd(y ~ x + crisis), wild(year, reps=99)", ["crisis"]),
        ("re(y ~ x + spike), robust", ["spike"]),
        ("fd(y ~ x + spike), nw(1)", ["spike"]),
        ("re(y ~ x + one), robust(hc3)", []),
        ("y ~ x + spike | firm, robust", ["spike"]),
        ("y ~ x + spike, robust(hc3)", ["spike"]),
        ("y ~ x + spike, nw(2)", ["spike"]),
        ("y ~ x + two | firm + year, cluster(firm)", []),
        ("y ~ x + one + crisis | firm, robust", []),
        ("y ~ x + one | firm + year, dk(2)", []),
        ("y ~ x + one + spike", []),
    ],
)
def test_only_what_rests_on_one_cluster_has_no_error(table, spec, names):
    found = emf.fit(spec, table, panel=PANEL)
    assert missing(found) == names
    assert found.tidy().loc[names].drop(columns="estimate").isna().all(axis=None)
    assert found.vcov()[names].isna().all(axis=None)
    assert [name for name in names if f"no standard error for `{name}`" not in " ".join(found.notes)] == []
    assert "nan" not in found.summary() + str(emf.table(found))


@pytest.mark.parametrize("firms", [30, 2000])
@pytest.mark.parametrize("seed", range(6))
def test_the_errors_that_are_missing_are_those_that_a_jackknife_loses(panel_maker, seed, firms):
    rng, table = np.random.default_rng(seed), panel_maker(seed, firms, 6)
    table["state"] = table.firm * 12 // (firms + 1)
    names = [f"d{j}" for j in range(5)]
    for name in names:
        table[name] = rng.normal(size=len(table)) * table.state.isin(rng.choice(12, rng.integers(1, 3)))
    table["d0"] += table.d1 * (seed % 2) + table.year
    design = np.column_stack([table[["x", *names]], pd.get_dummies(table.year), pd.get_dummies(table.industry)])
    lost = np.zeros(6, bool)
    for state in range(12):
        _, sizes, directions = np.linalg.svd(design[table.state != state].astype(float), full_matrices=False)
        lost |= np.linalg.norm(directions[sizes < 1e-7, :6], axis=0) > 1e-6
    found = emf.fit(f"y ~ x + {' + '.join(names)} | year + industry, cluster(state)", table)
    assert list(found.se().isna()) == list(lost)


@pytest.mark.parametrize("errors", ["cluster(year)", "dk(1)"])
def test_dummies_for_the_clusters_leave_the_slope_its_error(table, errors):
    dummies, absorbed = (
        emf.fit(f"y ~ x + {year} firm, {errors}", table, panel=PANEL) for year in ("C(year) |", "0 | year +")
    )
    assert len(missing(dummies)) == 11
    assert dummies.se()["x"] == pytest.approx(absorbed.se()["x"], rel=0.02)  # K counts the dummies


def test_nothing_gives_a_number_that_rests_on_a_missing_error(table):
    found = emf.fit("logit(high ~ x + one), weights(heavy), iid", table).with_errors("cluster(firm)")
    assert missing(found.estimate("a = x + one, b = 2*x")) == ["a"]
    assert missing(found.odds_ratios()) == missing(found.standardized()) == ["one"]
    assert found.test("x").statistic == pytest.approx(found.tstat()["x"] ** 2)
    assert "chi2" not in found.tests()
    with pytest.raises(emf.EmfError, match="rests on a single one"):
        found.test("x = one")
    assert "one" in missing(found.margins())
    even = emf.fit("logit(high ~ x + one), cluster(firm)", table)
    assert missing(even.margins()) == ["one"]
    assert list(even.predict({"x": [0, 0], "one": [0, 1]}, "confidence")["se"].isna()) == [False, True]
    assert missing(found.with_errors("robust")) == []


def test_levels_can_be_compared_though_their_reference_is_one_cluster(table):
    table["kind"] = np.where(table.firm == 1, "a", np.where(table.firm % 2, "b", "c"))
    found = emf.fit("y ~ x + kind, cluster(firm)", table)
    assert missing(found) == ["Intercept", "kind[b]", "kind[c]"]
    other = emf.fit('y ~ x + C(kind, ref="b"), cluster(firm)', table)
    assert found.pairwise("kind").se().dropna().item() == pytest.approx(other.se()["kind[c]"])


def test_a_search_that_cannot_settle_the_effects_refuses_nothing(table, monkeypatch):
    fit = emf.fit("y ~ x + one | firm + year", table)
    monkeypatch.setattr(absorb, "_TOLERANCE", 1e-40)
    assert missing(fit.with_errors("cluster(firm)")) == ["one"]


def test_hausman_tests_the_terms_that_several_clusters_identify(table):
    found = emf.hausman(
        *(emf.fit(f"{model}(y ~ x + one), cluster(firm)", table, panel=PANEL) for model in ("fe", "re"))
    )
    assert found.df == 1 and "without 1 term" in found.hypothesis


def test_an_instrument_in_one_cluster_has_no_strength_to_report(table):
    found = emf.fit("y ~ x | firm + year | near ~ one, cluster(firm)", table)
    assert np.isnan(found.glance()[["first_stage_f", "effective_f", "anderson_rubin"]]).all()
    assert "Anderson-Rubin 95%" not in found.summary()


def test_each_missing_error_is_put_down_to_its_own_way_of_clustering(panel):
    marked = panel.assign(one_firm=1.0 * (panel.firm == 1), one_year=1.0 * (panel.year == 2000))
    notes = emf.fit("y ~ x + one_firm + one_year, cluster(firm, year)", marked).notes
    for way in ("firm", "year"):
        (note,) = (note for note in notes if f"one cluster of `{way}`" in note)
        assert f"no standard error for `one_{way}`:" in note


@pytest.mark.parametrize("other", [2, 129, 257])
def test_a_dummy_for_any_two_of_many_clusters_has_an_error(panel_maker, other):
    table = panel_maker(firms=300, years=6)
    table["pair"] = 1.0 * table.firm.isin([1, other])
    assert emf.fit("y ~ x + pair, cluster(firm)", table).se().notna().all()


@pytest.mark.parametrize("seed", range(5))
def test_double_differences_cancel_every_effect(seed):
    rng = np.random.default_rng(seed)
    groups = [np.sort(rng.integers(0, 40, 600)), rng.integers(0, 6, 600), rng.integers(0, 3, 600)]
    effects = [Absorbed(compacted(each, 40)[0], [UNWEIGHTED]) for each in groups]
    rows = np.flatnonzero(rng.random(600) < 0.7)
    a, b, c, d = corners = Absorber(effects, effects[0].codes.run_starts(), UNWEIGHTED).rectangles(rows)
    total = sum(rng.normal(size=40)[each] for each in groups)
    assert len(a) > 50 and np.isin(corners, rows).all() and np.bincount(corners.ravel()).max() <= 4
    np.testing.assert_allclose(total[a] - total[b], total[c] - total[d], atol=1e-12)
