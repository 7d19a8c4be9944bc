import pickle

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.cli.shell.interpreter import execute
from emfdsl.cli.shell.session import Session


@pytest.mark.parametrize(
    "spec",
    [
        "y ~ poly(x, 2) + bs(z, df=4) + scale(w)*industry",
        "y ~ winsor(x, 0.1, by=year) + scale(z, by=year^industry) + rank(w, by=year, pct=true) + rank(x)",
        "y ~ lag(x) + diff(z) + lag(y, 2) | firm, panel(firm, year)",
        "y ~ x | firm[z] + industry^year, weights(w), offset(w)",
        "y ~ i(auditor, x, ref=2) | firm + year, where(year > 2002)",
        "re(y ~ x + industry), panel(firm, year)",
        "fm(y ~ x + z), panel(firm, year)",
    ],
)
def test_a_few_fitted_rows_are_predicted_as_they_were_fitted(panel, spec):
    result = emf.fit(spec, panel)
    whole, few = result.predict(), panel.loc[result.fitted().index].sample(7, random_state=0)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(result)).predict(few), whole[few.index], rtol=1e-7)
    if not spec.startswith("fm"):  # whose fitted values use each period's slopes
        np.testing.assert_allclose(whole[result.fitted().index], result.fitted(), atol=1e-7)


def test_lags_reach_back_into_the_fitted_table(panel):
    result = emf.fit("y ~ lag(y) + x, panel(firm, year)", panel)
    last = panel[panel.year == 2011]
    found = result.predict(pd.DataFrame({"firm": [*last.firm, 999], "year": 2012, "x": 1.0}))
    a, b, c = result.coef()
    np.testing.assert_allclose(found, [*(a + b * last.y + c), np.nan])


def test_a_new_group_learns_its_own_cross_section(panel):
    result = emf.fit("y ~ scale(x, by=year)", panel)
    found = result.predict({"x": [1.0, 2.0, 3.0], "year": 2050})
    np.testing.assert_allclose(found, result.coef().iloc[0] + result.coef().iloc[1] * np.array([-1, 0, 1]))


def test_unknown_inputs_and_levels_are_missing(panel):
    result = emf.fit("y ~ log(w) + C(auditor) | firm, where(auditor != 5)", panel)
    new = pd.DataFrame({"w": [1, 0, np.nan, 1, 1, 1], "auditor": [0, 0, 0, 5, None, 0], "firm": [1, 1, 1, 1, 1, 99]})
    assert list(result.predict(new).notna()) == [True] + [False] * 5
    assert list(result.predict(new, "confidence")["se"].notna()) == [True] + [False] * 5


def test_an_empty_cell_and_unconnected_effects_are_missing(panel):
    holed = emf.fit("y ~ industry*C(auditor), where(not (industry == 'b' and auditor == 1))", panel)
    assert list(holed.predict({"industry": ["b", "b"], "auditor": [1, 2]}).isna()) == [True, False]
    apart = emf.fit("y ~ x | firm + year", panel[(panel.firm <= 20) == (panel.year < 2006)])
    assert list(apart.predict({"x": 0.0, "firm": [1, 1], "year": [2001, 2010]}).isna()) == [False, True]


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
@pytest.mark.parametrize("effects", ["firm", "firm + year + auditor"])
def test_intervals_with_absorbed_effects_are_those_of_dummies(panel, interval, effects):
    new = panel.head(9).assign(x=3.0, year=2005, w=2.0)
    dummies = " + ".join(f"C({name})" for name in effects.split(" + "))
    absorbed, written = (emf.fit(f"y ~ x + z {part}, weights(w)", panel) for part in (f"| {effects}", f"+ {dummies}"))
    pd.testing.assert_frame_equal(absorbed.predict(new, interval), written.predict(new, interval), rtol=1e-7)


def test_levels_are_smeared(panel):
    result = emf.fit("log(w) ~ x", panel)
    logs, levels = (result.predict(panel, "prediction", scale=scale) for scale in (None, "levels"))
    np.testing.assert_allclose(levels["fit"], np.exp(logs["fit"]) * np.exp(result.resid()).mean())
    np.testing.assert_allclose(levels[["lower", "upper"]], np.exp(logs[["lower", "upper"]]))
    np.testing.assert_allclose(emf.fit("log10(w) ~ x", panel).predict(scale="levels"), levels["fit"])


def test_a_system_predicts_each_equation(panel):
    system = emf.fit("sur(y ~ x, w ~ z)", panel)
    pd.testing.assert_frame_equal(system.predict(panel), system.fitted())
    grunfeld = emf.datasets.load("grunfeld")
    stacked = emf.fit("sur(inv ~ value, across=firm)", grunfeld)
    np.testing.assert_allclose(stacked.predict(grunfeld[::-1])[::-1], stacked.fitted())


def test_value_labels_name_the_codes_of_new_data(panel, tmp_path):
    names = dict(enumerate("uvwxyz"))
    panel.to_stata(tmp_path / "panel.dta", value_labels={"auditor": names})
    result = emf.fit("y ~ C(auditor)", tmp_path / "panel.dta")
    np.testing.assert_allclose(result.predict(panel), result.fitted())
    assert list(result.margins().coef().index) == [f"auditor[{name}]" for name in "vwxyz"]


def test_one_regressor_is_plotted_with_both_bands(panel):
    result = emf.fit("y ~ x + I(x^2)", panel)
    _, mean, lower, upper = result.charts(result.plot_kinds[0])[0].series
    assert (lower.y < mean.lower).all() and (mean.upper < upper.y).all()
    assert "fit" not in emf.fit("y ~ x + z", panel).plot_kinds


@pytest.mark.parametrize(
    ("spec", "arguments", "words"),
    [
        ("y ~ x + z", {"new": {"x": [1.0]}}, "no `z`"),
        ("y ~ x", {"interval": "both"}, "confidence"),
        ("y ~ x", {"scale": "levels"}, "log"),
        ("fm(y ~ x)", {"interval": "prediction"}, "one outcome"),
        ("fd(y ~ x)", {}, "level cannot be predicted"),
        ("sorts(y ~ x, n=2)", {}, "function of regressors"),
    ],
)
def test_refusals(panel, spec, arguments, words):
    with pytest.raises(emf.EmfError, match=words):
        emf.fit(spec, panel, panel=("firm", "year")).predict(**arguments)


def test_typed_points_have_the_interval_of_one_outcome(panel):
    result = emf.fit("y ~ x + I(x^2) + z + industry", panel)
    found = result.predict(at="x=[1, 2], industry=b, means")
    rows = {"x": [1, 2], "industry": ["b", "b"], "z": [panel["z"].mean()] * 2}
    np.testing.assert_allclose(found, result.predict(rows, interval="prediction"))
    assert found.index[0].startswith("x=1, industry=b, z=")
    with pytest.raises(emf.EmfError, match="no value for `z` and `industry`"):
        result.predict(at="x=1")


def test_a_typed_point_in_the_shell():
    session = Session()
    *_, found = (
        execute(session, line) for line in ("use engel", "food ~ income", "predict at(income=1000) level(0.9)")
    )
    expected = emf.fit("food ~ income", "engel").predict({"income": 1000}, "prediction", 0.9)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("spec", "at", "words"),
    [
        ("y ~ x + C(year)", "x=1, means", "no value for `year`"),
        ("y ~ x + industry", "x=1, industry=q", "cannot predict at x=1, industry=q"),
        ("y ~ lag(x)", "x=1", "needs other rows"),
    ],
)
def test_a_point_that_the_model_cannot_know_is_refused(panel, spec, at, words):
    with pytest.raises(emf.EmfError, match=words):
        emf.fit(spec, panel, panel=("firm", "year")).predict(at=at)
