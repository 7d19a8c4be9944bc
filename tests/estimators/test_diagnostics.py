import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.api.verbs import apply_verb
from emfdsl.estimators.linear import diagnostics
from emfdsl.inference import tests

FILES = sorted((Path(__file__).parent.parent / "reference/diagnostics").glob("*.json"))
CHECKS = {
    f"{file.stem}: {check['spec']}: {check['call']}": check
    for file in FILES
    for check in json.loads(file.read_text())["checks"]
}
PANEL = ("firm", "year")


@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
def test_agrees_with_the_peers(check):
    found = apply_verb(emf.fit(check["spec"], check["table"]), check["call"])
    statistics = list(found) if isinstance(found, pd.Series) else [found.statistic]
    assert statistics == pytest.approx(check["statistic"], rel=1e-7)
    if "pvalue" in check:
        assert found.pvalue == pytest.approx(check["pvalue"], rel=1e-6, abs=0)


def test_serial_tests_follow_the_clock(panel):
    result = emf.fit("y ~ x", panel.sample(frac=1, random_state=0), panel=PANEL)
    panel["e"] = result.resid()
    by_cell = panel.set_index(["firm", "year"]).e
    panel["earlier"] = by_cell.reindex(list(zip(panel.firm, panel.year - 1, strict=True))).to_numpy()
    d = ((panel.e - panel.earlier) ** 2).sum() / (panel.e**2).sum()
    assert result.durbin_watson().statistic == pytest.approx(d)
    r2 = emf.fit("e ~ x + earlier", panel.fillna(0)).glance()["r2"]
    assert result.breusch_godfrey().statistic == pytest.approx(len(panel) * r2)


def test_durbin_watsons_approximation_meets_the_exact_pvalue(panel, monkeypatch):
    panel["y"] = np.random.default_rng(2).normal(size=len(panel)) / np.sqrt(panel.w)
    result = emf.fit("y ~ x + year, weights(w)", panel, panel=PANEL)
    exact = result.durbin_watson().pvalue
    monkeypatch.setattr(tests, "_MOST_EXACT_ROWS", 0)
    assert 0.01 < exact < 0.99
    assert result.durbin_watson().pvalue == pytest.approx(exact, abs=0.003)
    assert result.durbin_watson("negative").pvalue == pytest.approx(1 - exact, abs=0.003)


def short_panel(seed, persistence=0.0, spread=0.0):
    """Unbalanced, with gaps, and with x large where the firm has many rows."""
    rng, shape = np.random.default_rng(seed), (300, 6)
    presence = rng.uniform(0.3, 1, (300, 1))
    x, w, noise = rng.normal(size=shape) + 5 * presence, rng.uniform(0.3, 3, shape), rng.normal(size=shape)
    noise[:, 1:] += persistence * noise[:, :-1]
    noise *= np.exp(spread * x)
    firm, year = np.indices(shape)
    columns = {"firm": firm, "year": year + 2000, "industry": firm % 60, "x": x, "w": w, "y": x + noise}
    columns |= {"v": x + noise / np.sqrt(w), "clustered": x + noise * np.exp(rng.normal(size=(300, 1)) / 2)}
    kept = rng.random(shape) < presence
    return pd.DataFrame({name: values[kept] for name, values in columns.items()})


@pytest.mark.parametrize(
    ("spec", "tests"),
    [
        ("y ~ x | firm + year", "breusch_pagan white breusch_godfrey reset"),
        ("v ~ x | firm, weights(w)", "breusch_pagan breusch_godfrey reset"),
        ("y ~ x | industry + year", "breusch_godfrey"),
        ("v ~ x, weights(w)", "breusch_pagan durbin_watson jarque_bera"),
        ("clustered ~ x, cluster(firm)", "breusch_pagan breusch_godfrey"),
        ("clustered ~ x | firm, cluster(industry)", "breusch_pagan breusch_godfrey"),
    ],
)
def test_pvalues_are_uniform_where_the_assumption_holds(spec, tests):
    results = [emf.fit(spec, short_panel(seed), panel=PANEL) for seed in range(150)]
    for name in tests.split():
        pvalues = np.array([getattr(result, name)().pvalue for result in results])
        assert np.mean(pvalues < 0.05) < 0.11, name
        assert pvalues.mean() == pytest.approx(0.5, abs=0.08), name


def test_faults_are_found_beside_effects():
    spec = "y ~ x | firm + year"
    assert emf.fit(spec, short_panel(0, persistence=0.6), panel=PANEL).breusch_godfrey().pvalue < 1e-3
    assert emf.fit(spec, short_panel(0, spread=0.2)).breusch_pagan().pvalue < 1e-3


@pytest.mark.parametrize("effects", ["", "| firm + year"])
def test_units_origins_and_row_order_change_nothing(panel, effects):
    moved = panel.assign(x=panel.x * 1e6 + 1e9, y=panel.y / 1e5 + 3, w=panel.w * 40).sample(frac=1, random_state=0)
    first, second = (emf.fit(f"y ~ x + z {effects}, weights(w)", each, panel=PANEL) for each in (panel, moved))
    pd.testing.assert_frame_equal(first.diagnostics(), second.diagnostics(), rtol=1e-6)


def test_white_counts_a_repeated_term_once(panel):
    assert emf.fit("y ~ x + I(x^2) + I(z > 0)", panel).white().df == 7


@pytest.mark.parametrize(
    ("spec", "rows"),
    [
        ("y ~ x", "breusch_pagan white breusch_godfrey durbin_watson reset jarque_bera vif"),
        ("fd(y ~ x), robust(hc3)", "breusch_pagan white breusch_godfrey durbin_watson reset jarque_bera vif"),
        ("fe(y ~ x), wild(firm)", "breusch_pagan white breusch_godfrey reset vif"),
        ("be(y ~ x)", "breusch_pagan white reset jarque_bera vif"),
        ("y ~ 1", "breusch_godfrey durbin_watson jarque_bera"),
    ],
)
def test_the_table_has_the_tests_that_apply(panel, spec, rows):
    result = emf.fit(spec, panel, panel=PANEL)
    table = result.diagnostics()
    assert list(table.index) == rows.split()
    assert table.pvalue.iloc[0] == getattr(result, table.index[0])().pvalue


@pytest.mark.parametrize(
    ("spec", "call", "words"),
    [
        ("fm(y ~ x)", "white", "one least-squares regression"),
        ("y ~ 1 | x ~ z", "reset", "one least-squares regression"),
        ("y ~ x + C(firm) + C(year)", "white", "too many"),
        ("y ~ x * z * w, cluster(industry)", "white", "more clusters"),
        ("y ~ 1", "breusch_pagan", "no regressor"),
        ("y ~ x | firm", "breusch_pagan studentize=false", "independent"),
        ("y ~ x | firm", "durbin_watson", "breusch_godfrey()"),
        ("y ~ x | firm", "jarque_bera", "so few rows"),
        ("y ~ lag(y)", "durbin_watson", "lagged outcome"),
        ("y ~ lag(y) | firm", "breusch_godfrey", "lagged outcome"),
        ("y ~ x | firm[year]", "breusch_godfrey", "intercept"),
        ("y ~ x | firm + auditor", "breusch_godfrey", "whole entities"),
        ("y ~ x | firm, where(year < 2002)", "breusch_godfrey", "too few periods"),
        ("y ~ x | firm, where(firm < 4)", "breusch_godfrey", "C(firm)"),
        ("y ~ x, where(year == 2001)", "breusch_godfrey", "No two rows"),
        ("y ~ x", "breusch_godfrey 0", "whole number"),
        ("y ~ x", "durbin_watson up", "two-sided"),
        ("y ~ industry", "reset", "nothing to test"),
        ("I(2 * x) ~ x", "diagnostics", "perfect"),
    ],
)
def test_refusals(panel, spec, call, words):
    result = emf.fit(spec, panel, panel=PANEL)
    with pytest.raises(emf.EmfError) as caught:
        apply_verb(result, call)
    assert words in str(caught.value)


def test_serial_tests_need_a_clock():
    result = emf.fit("food ~ income", "engel")
    with pytest.raises(emf.DataError, match=r"durbin_watson"):
        result.durbin_watson()
    assert "breusch_godfrey" not in result.diagnostics().index


def test_whites_test_is_refused_where_its_terms_would_fill_memory(panel, monkeypatch):
    monkeypatch.setattr(diagnostics, "_MOST_WHITE_CELLS", 4 * len(panel))
    assert emf.fit("y ~ x", panel).white().df == 2
    with pytest.raises(emf.EstimationError, match="5 terms"):
        emf.fit("y ~ x + z", panel).white()


def test_serial_correlation_within_entities_needs_twice_as_many_as_lags(panel):
    result = emf.fit("y ~ x | firm, where(firm <= 11)", panel, panel=PANEL)
    assert result.breusch_godfrey(5).df == 5
    with pytest.raises(emf.EstimationError, match="twice the lags"):
        result.breusch_godfrey(6)
