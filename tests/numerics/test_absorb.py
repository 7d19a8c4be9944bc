"""Absorbed effects against explicit dummies, down each of the solver's paths."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.linalg import lsmr

import emfdsl as emf
from emfdsl.numerics import absorb, schur


def dummies(table, group, slope=None):
    columns = pd.get_dummies(table.groupby(group).ngroup()).to_numpy(float)
    return columns if slope is None else columns * table[[slope]].to_numpy()


EFFECTS = {
    "firm": [("firm",)],
    "year + firm + auditor": [("firm",), ("year",), ("auditor",)],
    "firm + industry^year + industry": [("firm",), (["industry", "year"],)],
    "firm[year] + year": [("firm",), ("firm", "t"), ("year",)],
    "firm + auditor[z, w]": [("firm",), ("auditor",), ("auditor", "z"), ("auditor", "w")],
    "firm[[z]] + year[w]": [("firm", "z"), ("year",), ("year", "w")],
}


@pytest.fixture(params=["as costed", "sparse factor", "iteration on rows", "iteration on the matrix"])
def path(request, monkeypatch):
    if request.param == "iteration on rows":
        monkeypatch.setattr(schur.Schur, "nanoseconds_to_form", lambda self: np.inf)
    elif request.param != "as costed":
        monkeypatch.setattr(schur, "_ALWAYS_DENSE_LEVELS", 0)
        monkeypatch.setattr(schur, "_DENSE_LEVELS", 0)
        monkeypatch.setattr(schur.Schur, "nanoseconds_to_form", lambda self: 0)
        monkeypatch.setattr(schur, "_NANOSECONDS_PER_SPARSE_FLOP", 0 if request.param == "sparse factor" else np.inf)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("effects", EFFECTS)
def test_effects_equal_dummies(panel, path, effects, weighted):
    table = panel.assign(t=panel.year - 2005, v=panel.w**2 if weighted else 1.0).sample(frac=1, random_state=0)
    result = emf.fit(f"y ~ x | {effects}, robust(hc0)" + ", weights(v)" * weighted, table)
    root = np.sqrt(table.v.to_numpy())
    design = np.column_stack([table.x, *(dummies(table, *each) for each in EFFECTS[effects])]) * root[:, None]
    inverse = np.linalg.pinv(design, rcond=1e-10)
    residuals = table.y * root - design @ inverse @ (table.y * root)
    assert result.coef()["x"] == pytest.approx(inverse[0] @ (table.y * root), rel=1e-10)
    assert result.se()["x"] == pytest.approx(np.linalg.norm(inverse[0] * residuals), rel=1e-8)
    np.testing.assert_allclose(result.resid() * root, residuals, atol=1e-8)
    leverage = np.einsum("ij,ji->i", design, inverse)
    hc3 = np.linalg.norm(inverse[0] * residuals / (1 - leverage))
    assert result.with_errors("robust(hc3)").se()["x"] == pytest.approx(hc3, rel=1e-7)


def test_recovered_effects_rebuild_the_fit(panel):
    result = emf.fit("y ~ x | year + firm[z] + auditor[w]", panel.sample(frac=1, random_state=0))
    effects = result.fixef()
    rebuilt = result.coef()["x"] * panel.x + sum(panel[g].map(effects[g]) for g in ("year", "firm", "auditor"))
    rebuilt += panel.firm.map(effects["firm[z]"]) * panel.z + panel.auditor.map(effects["auditor[w]"]) * panel.w
    np.testing.assert_allclose(result.fitted().sort_index(), rebuilt, atol=1e-8)
    assert effects["firm"].iloc[0] == effects["auditor"].iloc[0] == 0


def test_a_long_chain_is_solved_exactly():
    """Each worker links one plant to the next, the worst case for iteration. The true residuals are known."""
    rng, plants = np.random.default_rng(0), 30_000
    worker, plant = np.repeat(np.arange(plants), 4), np.repeat(np.arange(plants), 4) + np.tile([0, 0, 1, 1], plants)
    x, noise = np.repeat(rng.normal(size=(2, 2 * plants)), 2, axis=1) * np.tile([1, -1], 2 * plants)
    drift = rng.normal(size=plants + 1).cumsum()[plant] + rng.normal(size=plants)[worker]
    table = pd.DataFrame({"worker": worker, "plant": plant, "x": x + drift, "y": 2 * x + noise - 3 * drift})
    result = emf.fit("y ~ x | worker + plant", table)
    assert result.coef()["x"] == pytest.approx(2 + x @ noise / (x @ x), rel=1e-11)
    np.testing.assert_allclose(result.resid(), noise - x * (x @ noise) / (x @ x), atol=1e-7)


def test_many_blocks_and_threads_agree_with_a_sparse_solver(monkeypatch):
    rng, rows = np.random.default_rng(0), 250_000
    table = pd.DataFrame({"worker": rng.permutation(rows) // 10, "firm": rng.integers(0, 2000, rows)})
    table["x"], table["y"] = rng.normal(size=(2, rows)) + np.sin(table.firm.to_numpy())
    design = sparse.hstack([sparse.csr_array((np.ones(rows), (table.index, table[g]))) for g in ("worker", "firm")])
    x, y = (table[name] - design @ lsmr(design, table[name], atol=1e-12, btol=1e-12)[0] for name in "xy")
    slopes = []
    for threads in "13":
        monkeypatch.setenv("EMFDSL_THREADS", threads)
        slopes.append(emf.fit("y ~ x | worker + firm", table).coef()["x"])
    assert slopes[0] == slopes[1] == pytest.approx(x @ y / (x @ x), rel=1e-8)


def test_a_solver_that_fails_returns_no_numbers(panel, monkeypatch):
    monkeypatch.setattr(schur.Solver, "solve", lambda self, right, tolerable: 0 * right)
    with pytest.raises(emf.EstimationError, match="full accuracy"):
        emf.fit("y ~ x | firm + year", panel)


@pytest.mark.parametrize("periods", [20, 50])
def test_a_treatment_on_a_large_balanced_panel_is_absorbed(periods):
    """Thousands of equal terms round the same way, so the sums are never quite zero."""
    firm, year = np.divmod(np.arange(100_000), periods)
    early, late = firm < firm.max() // 4, year > periods // 2
    y = np.random.default_rng(0).normal(size=len(firm))
    table = {"firm": firm, "year": year, "y": y, "treated": 1.0 * (early & late)}
    changes = [y[group & late].mean() - y[group & ~late].mean() for group in (early, ~early)]
    assert emf.fit("y ~ treated | firm + year", table).coef().item() == pytest.approx(changes[0] - changes[1], rel=1e-9)


@pytest.mark.parametrize("firm", [3, 14, 25, 38])
def test_a_column_that_is_zero_but_in_one_block_of_rows_is_absorbed(panel, monkeypatch, firm):
    monkeypatch.setattr(absorb, "BLOCK_ROWS", 1)
    table = panel.assign(x=panel.x * (panel.firm == firm))
    design = np.column_stack([table.x, dummies(table, "firm"), dummies(table, "year")])
    expected = np.linalg.lstsq(design, table.y, rcond=None)[0][0]
    assert emf.fit("y ~ x | firm + year", table).coef()["x"] == pytest.approx(expected, rel=1e-9)
