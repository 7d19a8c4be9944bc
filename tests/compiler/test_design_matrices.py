import builtins
import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.sandbox.regression.gmm import IV2SLS

import emfdsl as emf
from emfdsl.compiler.model_spec import _remembered

KEYS = ("firm", "year")
# Each factor as we write it, and as formulaic does.
FACTORS = {
    "x": {"x": "x", "log(abs(x))": "np.log(np.abs(x))", "poly(x, 2)": "poly(x, 2)"},
    "z": {"z": "z", "bs(z, df=4)": "bs(z, df=4)", "cr(z, df=3)": "cr(z, df=3, constraints='center')"},
    "w": {"w": "w"},
    "industry": {"industry": "industry", "C(industry, ref=c)": "C(industry, contr.treatment('c'))"},
    **{
        name: {f"C({name}, contrasts={kind})": f"C({name}, contr.{kind})" for kind in kinds}
        for name, kinds in {"auditor": ("treatment", "sum", "poly"), "size": ("sum", "helmert", "diff")}.items()
    },
}


@pytest.mark.parametrize("seed", range(40))
def test_columns_equal_those_that_formulaic_evaluates_itself(panel, seed):
    rng = np.random.default_rng(seed)
    data = panel.assign(size=panel.firm % 3, industry=panel.industry.astype("category"))
    spelt = [list(ways.items())[rng.integers(len(ways))] for ways in FACTORS.values()]
    chosen = (rng.choice(len(spelt), rng.integers(1, 4), replace=False) for _ in range(rng.integers(1, 6)))
    terms = list({frozenset(term): term for term in chosen}.values())
    constant = str(rng.integers(2))
    ours, theirs = ([":".join(spelt[j][side] for j in term) for term in terms] for side in (0, 1))
    expected = formulaic.model_matrix(" + ".join([constant, *theirs]), data, context={})
    in_order = ["1", *theirs] if constant == "1" else theirs
    written = [next(iter(formulaic.Formula(f"0 + {term}" if term != "1" else term))) for term in in_order]
    places = [place for term in written for place in expected.model_spec.term_indices[term]]

    spec = f"y ~ {' + '.join([constant, *ours])}"
    matrix = emf.design(spec, data).rhs
    np.testing.assert_allclose(matrix, expected.to_numpy(float)[:, places], atol=1e-10)
    assert [column.name for column in emf.fit(spec, data).estimation.indices[0].written] == list(matrix.columns)
    assert list(matrix.model_spec.column_names) == list(matrix.columns)


def test_matrices_are_on_the_sample_and_the_callers_index(panel):
    data = panel.set_axis([f"r{j}" for j in panel.index]).sample(frac=1, random_state=0)
    spec = "y ~ lag(x)*industry + z, where(year > 2002)"
    y, x = emf.design(spec, data, panel=KEYS)
    result = emf.fit(spec, data, panel=KEYS)
    assert list(y.columns) == ["y"]
    assert x.index.equals(y.index)
    assert x.index.equals(result.resid().index)
    pd.testing.assert_series_equal(sm.OLS(y, x).fit().params, result.coef(), check_names=False)


@pytest.mark.parametrize("effects", ["firm + year", "industry^auditor", "firm[w]", "industry[[w]]"])
def test_absorbed_effects_are_written_out(panel, effects):
    result, (y, x) = (verb(f"y ~ x + z | {effects}", panel) for verb in (emf.fit, emf.design))
    np.testing.assert_allclose(sm.OLS(y, x).fit().params[result.coef().index], result.coef(), rtol=1e-6)


def test_instruments_weights_and_offsets_have_matrices_of_their_own(panel):
    matrices = emf.design("y ~ industry | x ~ z + w", panel)
    expected = emf.fit("y ~ industry | x ~ z + w", panel).coef()
    found = IV2SLS(matrices.lhs["y"], pd.DataFrame(matrices.rhs), matrices.instruments.to_numpy()).fit().params
    np.testing.assert_allclose(found[expected.index], expected)
    matrices = emf.design("y ~ x, weights(w), offset(2*z)", panel)
    np.testing.assert_array_equal(matrices.weights["w"], panel.w)
    np.testing.assert_array_equal(matrices.offset.iloc[:, 0], 2 * panel.z)


def test_model_spec_makes_the_same_columns_from_new_rows(panel):
    x = emf.design("y ~ lag(x) + scale(z):C(industry, contrasts=sum) + cr(w)", panel, panel=KEYS).rhs
    spec, rows = x.model_spec, x.index[-5:]
    assert spec.required_variables == {"x", "z", "w", "industry"}
    assert spec.term_indices["lag(x, 1)"] == [1]
    assert [state.levels for state in spec.factor_contrasts.values()] == [list("abcde")]
    for each in (spec, pickle.loads(pickle.dumps(spec))):
        pd.testing.assert_frame_equal(pd.DataFrame(each.get_model_matrix(panel.loc[rows])), x.loc[rows])
    unseen = spec.get_model_matrix(panel.loc[rows].assign(industry="new"))
    assert list(unseen.isna().all()) == ["industry" in name for name in x.columns]


def test_an_effect_with_too_many_levels_to_write_out_is_refused():
    data = pd.DataFrame({"y": np.arange(30_000.0), "firm": np.arange(30_000) // 2})
    with pytest.raises(emf.DataError, match="even of an absorbed effect"):
        emf.design("y ~ 1 | firm", data)


def test_any_level_can_be_in_a_name(panel):
    data = panel.assign(**{"{g}": panel.industry.map({"a": "A", "b": "__b", "c": "{c}"})})
    assert list(emf.design("y ~ `{g}`", data).rhs.columns) == ["Intercept", "{g}[__b]", "{g}[{c}]"]


def test_model_spec_is_remembered_by_shape_and_never_by_values(panel, panel_maker):
    emf.fit("y ~ x*industry", panel)
    misses = _remembered.cache_info().misses
    emf.fit("y ~ x*industry", panel_maker(seed=1))
    assert _remembered.cache_info().misses == misses
    renamed = emf.fit("y ~ x*industry", panel.assign(industry=panel.industry.str.upper()))
    assert "x:industry[B]" in renamed.coef()


def test_nothing_is_evaluated_as_python(panel, monkeypatch):
    emf.design("y ~ cr(x)", panel)  # imports, which may use eval
    monkeypatch.setattr(builtins, "eval", lambda *_: pytest.fail("eval was called"))
    x = emf.design("y ~ cr(`1/0`):C(industry, contrasts=diff)", panel.assign(**{"1/0": panel.x})).rhs
    assert x.shape[1] == 21


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("c(y, z) ~ x", "several models"),
        ("y ~ x, by(industry)", "each group"),
        ("fd(y ~ x)", "no one design"),
        ("industry ~ x", "holds text"),
    ],
)
def test_what_has_no_single_design_is_refused(panel, spec, words):
    with pytest.raises(emf.EmfError, match=words):
        emf.design(spec, panel, panel=KEYS)


def test_a_pickled_matrix_holds_no_other_column(panel):
    matrix = emf.design("y ~ x", panel.assign(remark="confidential"), functions={"f": lambda x: x}).rhs
    stored = pickle.dumps(matrix)
    assert b"confidential" not in stored
    np.testing.assert_array_equal(copy := pickle.loads(stored), matrix)
    np.testing.assert_array_equal(copy.model_spec.get_model_matrix(panel.loc[matrix.index]), matrix)


@pytest.mark.parametrize("terms", ["industry*x", "C(industry, ref=c)*x"])
def test_a_factor_that_is_also_absorbed_comes_once(panel, terms):
    matrix = emf.design(f"y ~ {terms} | industry", panel).rhs
    assert matrix.columns.is_unique and np.linalg.matrix_rank(matrix) == matrix.shape[1] == 10


def test_absorbed_slopes_that_would_change_an_interactions_meaning_are_refused(panel):
    with pytest.raises(emf.SpecError, match="absorbed slopes"):
        emf.design("y ~ x:industry | firm[x]", panel)


def test_new_rows_with_missing_values_are_kept_dropped_or_refused(panel):
    spec, new = emf.design("y ~ x", panel).rhs.model_spec, pd.DataFrame({"x": [1.0, np.nan]})
    assert [len(spec.get_model_matrix(new, na_action=action)) for action in ("ignore", "drop")] == [2, 1]
    with pytest.raises(emf.DataError, match="lack a value"):
        spec.get_model_matrix(new, na_action="raise")
