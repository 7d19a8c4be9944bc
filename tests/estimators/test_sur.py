import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag

import emfdsl as emf


def test_it_is_gls_on_the_stacked_weighted_equations(panel):
    result = emf.fit("sur(y ~ x, z ~ 0 + auditor + year), weights(w)", panel)
    rows = panel.assign(one=1)[["y", "z", "one", "x", "auditor", "year"]].mul(np.sqrt(panel.w), axis=0)
    x, y = block_diag(rows[["one", "x"]], rows[["auditor", "year"]]), np.concatenate([rows.y, rows.z])
    residuals = (y - x @ np.linalg.lstsq(x, y, rcond=None)[0]).reshape(2, -1)
    spread = residuals @ residuals.T / len(panel)
    weighted = x.T @ np.kron(np.linalg.inv(spread), np.eye(len(panel)))
    np.testing.assert_allclose(result.coef(), np.linalg.solve(weighted @ x, weighted @ y), rtol=1e-8)
    np.testing.assert_allclose(result.vcov(), np.linalg.inv(weighted @ x), rtol=1e-7)
    assert result.correlations().loc["y", "z"] == pytest.approx(spread[0, 1] / np.sqrt(spread[0, 0] * spread[1, 1]))


def test_with_the_same_regressors_it_is_least_squares(panel):
    result = emf.fit("sur(y ~ x + industry, z ~ x + industry)", panel)
    for outcome in ("y", "z"):
        alone = emf.fit(f"{outcome} ~ x + industry", panel)
        np.testing.assert_allclose(result.coef().filter(like=f"{outcome}::"), alone.coef())
        np.testing.assert_allclose(result.fitted()[outcome], alone.fitted())


def test_a_row_that_one_equation_lacks_is_dropped_from_all(panel, assert_same):
    spec, table = "sur(y ~ x, z ~ w)", panel.assign(w=panel.w.where(panel.index >= 5))
    assert_same(emf.fit(spec, table), emf.fit(spec, panel[5:]))
    assert emf.fit(spec, table).resid().index.equals(panel.index[5:])


def test_across_is_the_system_of_the_wide_table(panel):
    table = panel[panel.firm < 3].sample(frac=1, random_state=0)
    wide = table.pivot(index="year", columns="firm", values=["y", "x"]).dropna()
    wide.columns = [f"{name}{firm}" for name, firm in wide.columns]
    result = emf.fit("sur(y ~ x, across=firm), nw(1), panel(firm, year)", table)
    written_out = emf.fit("sur(y1 ~ x1, y2 ~ x2), nw(1), time(year)", wide.reset_index())
    np.testing.assert_allclose(result.coef(), written_out.coef())
    np.testing.assert_allclose(result.vcov(), written_out.vcov())
    assert result.nobs == 2 * len(wide) < len(table)
    assert "in a period that some `firm` lacks" in result.notes[0]
    used = table.loc[result.resid().index]
    expected = [
        written_out.resid().set_axis(wide.index).loc[year, f"y{firm}"]
        for firm, year in zip(used.firm, used.year, strict=True)
    ]
    pd.testing.assert_series_equal(result.resid(), pd.Series(expected, used.index, name="resid"))


def test_every_equation_has_a_name_of_its_own(panel):
    result = emf.fit("sur(y ~ x, y ~ z, y_2 ~ x)", panel.assign(y_2=panel.w))
    assert list(result.correlations()) == ["y", "y_3", "y_2"]


def test_a_dropped_term_is_named_with_its_equation(panel, assert_same):
    result = emf.fit("sur(y ~ x + I(2*x), z ~ w)", panel)
    assert_same(result, emf.fit("sur(y ~ x, z ~ w)", panel))
    assert result.notes[0].startswith("In y: `I(2*x)` dropped")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("sur(y ~ x)", "at least two equations"),
        ("sur(y ~ x, z ~ x, across=firm)", "one formula"),
        ("sur(y ~ x, 1 - y ~ x)", "add up to a constant"),
        ("sur(y ~ z, x/3 + w/7 ~ x + w)", "fits perfectly"),
        ("sur(y ~ x, 0*z ~ x)", "In the equation for"),
        ("sur(y ~ x, across=industry)", "one row for each `year`"),
        ("sur(y ~ x, across=firm)", "some `firm` lacks"),
        ("sur(y ~ x, across=firm), where(firm < 3), cluster(firm)", "a whole period"),
    ],
)
def test_bad_input_names_its_cause(panel, assert_refused, spec, words):
    assert_refused(spec, panel, words)


def test_more_equations_than_periods_are_refused(assert_refused):
    spec = "sur(inv ~ value, across=firm), where(year < 1940)"
    assert_refused(spec, emf.datasets.load("grunfeld"), "10 equations", "5 observations")


def test_more_equations_than_periods_are_refused_before_any_is_fitted(assert_refused):
    table = pd.MultiIndex.from_product([range(20_000), range(4)], names=["firm", "year"]).to_frame(index=False)
    table["x"], table["y"] = np.random.default_rng(0).normal(size=(2, len(table)))
    assert_refused("sur(y ~ x, across=firm), panel(firm, year)", table, "20,000 equations", "4 observations", "by(...)")
