"""Stata's rules, beside the defaults and plain calculations. tests/reference/published has what Stata printed."""

import numpy as np
import pytest

import emfdsl as emf

KEYS = ("firm", "year")


def fit(spec, table):
    return emf.fit(spec, table, panel=KEYS)


def in_stata(spec, table):
    return fit(f"{spec}, conventions(stata)", table)


@pytest.fixture
def firms(panel):
    return panel.assign(
        d=panel["z"] + np.sin(panel.index), b=panel["y"] > 1 + 3 * np.cos(panel.index), n=panel["auditor"]
    )


@pytest.mark.parametrize("errors", ["iid", "robust"])
def test_reghdfe_counts_what_the_dummies_would(firms, assert_same, errors):
    absorbed = in_stata(f"y ~ x | firm + industry^year, {errors}", firms)
    dummies = fit(f"y ~ x + C(firm) + industry:C(year), {errors}", firms)
    assert absorbed.glance()["df_resid"] == dummies.glance()["df_resid"]
    assert absorbed.se()["x"] == pytest.approx(dummies.se()["x"])
    assert absorbed.glance()["df_resid"] == fit("y ~ x | firm + industry^year", firms).glance()["df_resid"] + 4


def test_a_slope_counts_where_its_variable_varies(firms):
    firms["z"] = firms["z"].where(firms["firm"] > 3, 1.0)
    default, stata = (each("y ~ x | firm[z]", firms).glance()["df_resid"] for each in (fit, in_stata))
    assert stata == default + 3


def test_xtreg_counts_other_effects_as_dummies(firms):
    absorbed = in_stata("fe(y ~ x | industry^year), cluster(industry)", firms)
    assert absorbed.se()["x"] == pytest.approx(
        in_stata("fe(y ~ x + industry:C(year)), cluster(industry)", firms).se()["x"]
    )


@pytest.mark.parametrize("estimator", ["fe", "re"])
def test_robust_clusters_by_entity_in_xtreg(firms, assert_same, estimator):
    assert_same(*(in_stata(f"{estimator}(y ~ x), {errors}", firms) for errors in ("robust", "cluster(firm)")))


def test_ppmlhdfe_is_robust_by_default(firms, assert_same):
    assert_same(in_stata("poisson(n ~ x | firm)", firms), in_stata("poisson(n ~ x | firm), robust", firms))


def test_first_stages_are_ordinary_regressions(firms):
    stata, default = in_stata("y ~ x | d ~ z, robust", firms), fit("y ~ x | d ~ z, robust", firms)
    assert stata.glance()["first_stage_f"] == pytest.approx(default.glance()["first_stage_f"])
    np.testing.assert_allclose(stata.first_stage().se(), default.first_stage().se())


@pytest.mark.parametrize(
    "spec", ["y ~ x | d ~ z", "probit(b ~ x), robust", "y ~ x, nw(2)", "y ~ x | firm + industry^year"]
)
def test_with_errors_gives_them_and_takes_them_back(firms, assert_same, spec):
    default, stata = fit(spec, firms), in_stata(spec, firms)
    assert not np.allclose(default.se(), stata.se(), 1e-6)
    assert_same(default.with_errors("conventions(stata)"), stata)
    assert_same(stata.with_errors("conventions(default)"), default)
    assert default.with_errors("conventions(stata)").glance().equals(stata.glance())


@pytest.mark.parametrize(("spec", "words"), [("re(y ~ x)", "estimates"), ("fe(y ~ x), where(year > 2009)", "sample")])
def test_with_errors_changes_no_fit(firms, spec, words):
    with pytest.raises(emf.EmfError, match=f"change the {words}"):
        fit(spec, firms).with_errors("conventions(stata)")


def test_summaries_and_tables_say_which_are_in_force(firms):
    stata = in_stata("y ~ x | firm", firms)
    assert "Stata's reghdfe" in stata.summary()
    assert "Conventions Stata's reghdfe" in " ".join(emf.table(stata, fit("y ~ x", firms)).render().split())


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("fm(y ~ x)", "not known"),
        ("xtlogit(b ~ x)", "not known"),
        ("logit(b ~ x | firm)", "with effects"),
        ("fe(y ~ x | d ~ z)", "with instruments"),
        ("y ~ x, dk", "`dk` errors"),
        ("sum(y, window=1:3) ~ x", "`dk` errors"),
        ("y ~ x | firm, robust(hc3)", "`hc3` errors"),
        ("y ~ x, jackknife(firm)", "`jackknife` errors"),
        ("logit(b ~ x), cluster(firm, year)", "several ways"),
        ("poisson(n ~ x | firm), iid", "`iid` errors"),
        ("be(y ~ x), robust", "`robust` errors"),
        ("re(y ~ x), weights(w)", "no weights"),
        ("fe(y ~ x), cluster(year)", "within one cluster"),
    ],
)
def test_no_number_goes_under_statas_name_without_its_rule(firms, assert_refused, spec, words):
    assert_refused(f"{spec}, conventions(stata)", firms, words, panel=KEYS)


def test_as_a_studys_default(tmp_path):
    models = {"re": "re(inv ~ value)", "fm": "fm(inv ~ value)", "dk": "inv ~ value, dk"}
    lines = ['data = "grunfeld"', 'options = "conventions(stata)"', "[models]"]
    (path := tmp_path / "study.toml").write_text("\n".join(lines + [f'{x} = "{spec}"' for x, spec in models.items()]))
    results = emf.run(path)
    assert ["Conventions" in each.overview.facts for each in results] == [True, False, False]
    assert all("was skipped" in " ".join(results[name].notes) for name in ("fm", "dk"))


def test_hausman_and_lrtest_follow_them(firms):
    short = firms[(firms["firm"] > 1) | ~firms.duplicated("firm")]
    assert emf.hausman(in_stata("fe(y ~ x)", short), in_stata("re(y ~ x)", short)).df == 1
    with pytest.raises(emf.EmfError, match="different conventions"):
        emf.lrtest(fit("y ~ x, weights(w)", firms), in_stata("y ~ x + z, weights(w)", firms))


def test_a_saved_result_keeps_their_name(firms, tmp_path):
    assert "Stata's regress" in emf.load(in_stata("y ~ x", firms).save(tmp_path / "m.json")).summary()
