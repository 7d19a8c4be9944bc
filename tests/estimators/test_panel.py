"""What the cases in tests/reference/panel do not hold: effects, Hausman's test, identities and bad input."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

REFERENCE = Path(__file__).parent.parent / "reference"
FROM_PLM = json.loads((REFERENCE / "panel/after.json").read_text(encoding="utf-8"))
MODELS = ["fe", "re", "be", "fd"]


def on_messy(spec):
    return emf.fit(f"{spec}, panel(worker, year)", pd.read_csv(REFERENCE / "linear/messy.csv"))


def hausman(formula, table, options=""):
    return emf.hausman(*(emf.fit(f"{model}({formula}){options}", table) for model in ("fe", "re")))


def numbers(test):
    return {"statistic": test.statistic, "df": test.df, "pvalue": test.pvalue}


@pytest.mark.parametrize(("model", "name"), [("fe", "fixed"), ("re", "random")])
def test_effects_agree_with_plm(model, name):
    np.testing.assert_allclose(on_messy(f"{model}(y ~ x1 + x2 + region)").fixef()["worker"], FROM_PLM[name], rtol=1e-7)


@pytest.mark.parametrize("model", MODELS)
def test_row_order_units_and_origins_do_not_matter(panel, model):
    moved = panel.assign(
        x=panel.x * 1e-9 + 1e-3, z=panel.z * 1e8, y=panel.y * 1e9 + 1e15, firm="f" + panel.firm.astype(str)
    )
    first, second = (
        emf.fit(f"{model}(y ~ x + z), cluster(industry), panel(firm, year)", table)
        for table in (panel, moved.sample(frac=1, random_state=0))
    )
    np.testing.assert_allclose(second.tstat()[["x", "z"]], first.tstat()[["x", "z"]], rtol=1e-6)
    np.testing.assert_allclose(second.glance().filter(like="r2"), first.glance().filter(like="r2"), rtol=1e-6)
    np.testing.assert_allclose(second.resid().sort_index() / 1e9, first.resid(), atol=1e-6)


@pytest.mark.parametrize("model", ["pooled", "fe", "re", "be"])
def test_fitted_values_and_residuals_add_up_to_the_outcome(panel, model):
    result = emf.fit(f"{model}(y ~ x)", panel)
    np.testing.assert_allclose(result.fitted() + result.resid(), panel.y)


@pytest.mark.parametrize(("effects", "bar"), [("entity", "firm"), ("time", "year"), ("both", "firm + year")])
def test_fe_absorbs_the_panels_keys(panel, assert_same, effects, bar):
    options = ", weights(w), cluster(firm)"
    assert_same(emf.fit(f"fe(y ~ x, effects={effects}){options}", panel), emf.fit(f"y ~ x | {bar}{options}", panel))


@pytest.mark.parametrize("model", ["fe", "fd"])
def test_a_regressor_constant_over_time_is_dropped_and_named(panel, assert_same, model):
    result = emf.fit(f"{model}(y ~ x + industry)", panel)
    assert_same(result, emf.fit(f"{model}(y ~ x)", panel))
    assert any("`industry[b]`" in note for note in result.notes)


def test_differences_do_not_span_gaps(panel, assert_same):
    result, written_out = emf.fit("fd(y ~ x + year)", panel), emf.fit("diff(y) ~ 0 + diff(x) + diff(year)", panel)
    assert_same(result, written_out)
    assert result.nobs == (panel.groupby("firm").year.diff() == 1).sum()
    pd.testing.assert_series_equal(result.fitted(), written_out.fitted())


def test_random_effects_with_no_variance_are_pooled(panel, assert_same):
    table = panel.assign(y=panel.y - panel.groupby("firm").y.transform("mean"))
    result = emf.fit("re(y ~ x)", table)
    assert_same(result, emf.fit("y ~ x", table))
    assert result.glance()["theta"] == 0
    assert "set to zero" in result.notes[0]


def test_pooled_has_the_panel_r2_only_where_they_are_defined(panel):
    assert "between_r2" in emf.fit("pooled(y ~ x), panel(firm, year)", panel).glance()
    assert "between_r2" not in emf.fit("pooled(y ~ x), panel(firm, year), offset(z)", panel).glance()
    assert "between_r2" not in emf.fit("pooled(y ~ x)", panel[["y", "x"]]).glance()


@pytest.mark.parametrize("model", ["pooled", "fe", "re", "be"])
def test_repeated_rows_are_counted(panel, model):
    result = emf.fit(f"{model}(y ~ x), panel(firm, year)", pd.concat([panel, panel.head(3)]))
    assert "3 rows repeat" in result.notes[0]


def test_differences_refuse_repeated_rows(panel, assert_refused):
    assert_refused("fd(y ~ x), panel(firm, year)", pd.concat([panel, panel.head(3)]), "more than one row")


@pytest.mark.parametrize("model", MODELS)
def test_a_panel_is_needed(panel, assert_refused, model):
    assert_refused(f"{model}(y ~ x)", panel[["y", "x"]], "panel(")
    assert_refused(f"{model}(y ~ x), time(year)", panel[panel.firm == 1], "panel(")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("fe(y ~ x), where(year == 2001)", "one period"),
        ("fe(y ~ x, effects=time), where(firm == 1)", "one entity"),
        ("re(y ~ x), where(year == 2001)", "several periods"),
        ("re(y ~ x), where(firm < 3)", "2 entities cannot"),
        ("re(y ~ x), offset(w)", "does not use the option `offset`"),
        ("be(y ~ x), where(firm == 1)", "only one `firm`"),
        ("be(y ~ x), cluster(year)", "changes within an entity"),
        ("fd(y ~ x), where(year == 2001)", "one year earlier"),
    ],
)
def test_bad_input_names_its_cause(panel, assert_refused, spec, words):
    assert_refused(spec, panel, words)


def test_hausmans_contrast_agrees_with_plm_in_either_order():
    fixed, random = (
        emf.fit(f"{model}(inv ~ value + capital)", emf.datasets.load("grunfeld")) for model in ("fe", "re")
    )
    assert numbers(emf.hausman(fixed, random)) == pytest.approx(FROM_PLM["contrast"], rel=1e-7)
    assert emf.hausman(random, fixed) == emf.hausman(fixed, random)


@pytest.mark.parametrize(("errors", "name"), [("iid", "regression"), ("cluster(worker)", "clustered")])
def test_hausmans_regression_form_agrees_with_r(errors, name):
    test = emf.hausman(on_messy("fe(y ~ x1 + x2 + z)").with_errors(errors), on_messy("re(y ~ x1 + x2 + z)"))
    assert "Mundlak" in test.hypothesis
    assert numbers(test) == pytest.approx(FROM_PLM[name], rel=1e-6, abs=0)


def test_clustered_hausman_keeps_its_size_where_the_iid_one_does_not():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(200 * 8), 8)
    rejections = []
    for _ in range(150):
        x, noise = rng.normal(size=(2, 200, 1))[:, firm, 0] * (year - 3.5) + rng.normal(size=(2, len(firm)))
        effect, level = rng.normal(size=(2, 200))[:, firm]
        table = pd.DataFrame({"firm": firm, "year": year + 2000, "x": x + 5 * level, "y": effect + noise})
        rejections.append([hausman("y ~ x", table, options).pvalue < 0.05 for options in ("", ", cluster(firm)")])
    iid, clustered = np.mean(rejections, axis=0)
    assert clustered < 0.1 < iid


def test_hausman_leaves_out_what_cannot_differ(panel):
    assert hausman("inv ~ value + capital + C(year)", emf.datasets.load("grunfeld")).df == 2
    shorter = emf.hausman(emf.fit("y ~ x | firm", panel), emf.fit("re(y ~ x + industry)", panel))
    assert numbers(shorter) == pytest.approx(numbers(hausman("y ~ x + industry", panel)))


def test_hausman_does_not_contrast_slopes_that_only_share_a_name(panel):
    # Within a firm, age and year are one variable: `fe` gives the sum of their slopes to whichever comes first.
    table = panel.assign(age=panel.year - panel.firm % 7)
    assert "Mundlak" in hausman("y ~ age + year", table).hypothesis
    assert numbers(hausman("y ~ age + year", table)) == pytest.approx(numbers(hausman("y ~ year + age", table)))


@pytest.mark.parametrize(
    ("fixed", "random", "words"),
    [
        ("be(y ~ x)", "re(y ~ x)", "compares fixed and random"),
        ("fe(y ~ x)", "fe(y ~ x)", "compares fixed and random"),
        ("fe(y ~ x, effects=both)", "re(y ~ x)", "`firm` alone"),
        ("fe(y ~ x), weights(w)", "re(y ~ x)", "have weights"),
        ("y ~ x | firm, offset(x)", "re(y ~ x)", "offset"),
        ("fe(z ~ x)", "re(y ~ x)", "outcome"),
        ("fe(y ~ x), where(year > 2002)", "re(y ~ x)", "different rows"),
        ("fe(y ~ x + z)", "re(y ~ x)", "regressors"),
        ("fe(y ~ z)", "re(y ~ x)", "regressors"),
        ("fe(y ~ x + z)", "re(y ~ x*z)", "regressors"),
        ("fe(y ~ 1)", "re(y ~ industry)", "cannot differ"),
        ("fe(y ~ x), cluster(firm)", "re(y ~ x), robust", "different standard errors"),
        ("fe(y ~ x*z*w)", "re(y ~ x*z*w), cluster(industry)", "too few clusters"),
    ],
)
def test_hausman_refuses_models_that_it_cannot_compare(panel, fixed, random, words):
    models = emf.fit(fixed, panel), emf.fit(random, panel)
    with pytest.raises(emf.EmfError, match=words):
        emf.hausman(*models)


@pytest.mark.parametrize("derive", [lambda result: result.margins(), lambda result: result.estimate("2 * x")])
def test_hausman_refuses_what_is_derived_from_a_fit(panel, derive):
    fixed, random = (emf.fit(f"{model}(y ~ x)", panel) for model in ("fe", "re"))
    for pair in ((derive(fixed), random), (fixed, derive(random))):
        with pytest.raises(emf.EmfError, match="as they were fitted"):
            emf.hausman(*pair)


def test_a_row_without_a_time_repeats_no_other(panel):
    table = pd.concat([panel.assign(year=panel.year.mask(panel.index % 50 == 7)), panel[:2]])
    assert emf.fit("pooled(y ~ x), panel(firm, year)", table).notes[0].startswith("2 rows repeat")
