"""Runaway models are refused before any column is made."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data import memory

ROWS, FORTY = 12_000, [f"g{j}" for j in range(40)]


@pytest.fixture(scope="module")
def table():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    numbers = {name: rng.normal(size=ROWS) for name in ("y", "x", "z")}
    factors = {name: rng.choice(["a", "b"], ROWS) for name in FORTY}
    keys = {"row": row, "firm": row // 10, "year": 2000 + row % 10, "first": 2005 * (row // 10 % 2)}
    return pd.DataFrame(numbers | factors | keys)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        *((f"y ~ {term}", "Keep it numeric") for term in ("C(x)", "C(round(x, 3))", "i(x)", "i(x, z)", "1 | z ~ C(x)")),
        *((f"{name}(y ~ C(x))", "Keep it numeric") for name in ("anova", "fm", "re")),
        ("did(y ~ cohort(first) + C(x))", "Keep it numeric"),
        ("y ~ z, by(x)", "Group by another column"),
        ("y ~ z | x", "singletons"),
        ("y ~ z | firm + x[z]", "singletons"),
        ("y ~ z | firm[C(x)]", "a term of its own"),
        ("sorts(y ~ C(x))", "a term of its own"),
        ("did(y ~ x)", "must be 0 or 1"),
        ("y ~ C(row)", "absorb it"),
        ("y ~ C(firm):C(year)", "absorb it"),
        pytest.param(f"y ~ x, cluster({', '.join(FORTY)})", "10 ways", id="forty ways"),
        pytest.param("y ~ " + ":".join(FORTY), "Cross fewer", id="forty in one term"),
        pytest.param("y ~ " + "*".join(FORTY), "Cross fewer", id="forty crossed"),
        pytest.param("y ~ " + "*".join(FORTY[:13]), "Cross fewer", id="thirteen crossed"),
        pytest.param("y ~ " + "x + " * 50_000 + "z", "200,000 characters", id="long"),
    ],
)
def test_runaways_are_refused_with_the_mend(spec, words, table, assert_refused):
    assert_refused(spec, table, words, panel=("firm", "year"))


def test_fractions_that_are_few_or_absorbed_name_groups(table):
    tracts = table.assign(tract=table.firm + 0.01)
    assert emf.fit("y ~ x | tract", tracts).nobs == ROWS
    assert len(emf.fit("y ~ C(tract), where(firm < 20)", tracts).coef()) == 20
    assert len(emf.fit("y ~ 1, by(tract), where(firm < 20)", tracts)) == 20
    assert len(emf.fit("y ~ C(ceiling(10 * rank(x, pct=true)))", table).coef()) == 10


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": "100000000"}),
        ("0::/jobs/one", {"jobs/memory.max": "100000000", "jobs/one/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/one", {"memory/memory.limit_in_bytes": "100000000"}),
    ],
)
def test_a_design_is_judged_by_the_containers_memory(own, files, table, tmp_path, monkeypatch, assert_refused):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert_refused("y ~ C(firm)", table, "0.2 GB of memory", "0.1 GB in all", "absorb it")
    assert emf.fit("y ~ x | firm", table).nobs == ROWS


def test_a_large_machine_may_hold_a_large_design(monkeypatch):
    monkeypatch.setattr(memory, "total_bytes", lambda: 10**12)
    assert not memory.shortage(10**10)
    assert memory.shortage(10**11)
