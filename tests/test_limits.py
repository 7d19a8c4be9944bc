"""Runaway models are refused before any column is made."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data import resources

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
        pytest.param("y ~ " + ":".join(FORTY[:10]), "lower-order terms", id="ten without their margins"),
        pytest.param("y ~ " + "*".join(FORTY[:10]) + "*x*z*row", "Cross fewer", id="ten crossed with numbers"),
        ("y ~ poly(x, 20):poly(z, 20):poly(row, 20), where(row < 500)", "500 rows cannot identify 8,001 columns"),
        pytest.param(f"anova(y ~ {'*'.join(FORTY[:10])})", "250 terms to test", id="anova of ten"),
        ("y ~ lag(x, [1:10000, 1:10000])", "10,000 terms"),
        ("y ~ x, where(year in 1:1e9)", "Shorten the range"),
        pytest.param("y ~ " + "x + " * 50_000 + "z", "200,000 characters", id="long"),
    ],
)
def test_runaways_are_refused_with_the_hint(spec, words, table, assert_refused):
    assert_refused(spec, table, words, panel=("firm", "year"))


@pytest.mark.parametrize(
    "spec",
    [
        "lead(y, 1:10000) ~ sw(lag(x, 1:10000))",
        "lead(y, 1:100) ~ x | z ~ lag(x, k=1:10000)",
        f"lead(y, 1:3000) ~ ({' + '.join(FORTY)})^2",
        f"y ~ sw({', '.join(FORTY)}) + log(lag(x, 1:9000))",
        f"y ~ csw({', '.join(f'lag(x, {k})' for k in range(1000))})",
        "y ~ " + " + ".join(["@lags"] * 100),
        "y ~ x, where(" + " or ".join(["year in 1:10000"] * 200) + ")",
    ],
    ids=range(7),
)
def test_limits_that_each_hold_may_not_multiply(spec, table):
    for action, data in [(emf.fit, table), (emf.explain, table), (emf.explain, None)]:
        with pytest.raises(emf.SpecError, match="The limit is 1,000,000 words"):
            action(spec, data, panel=("firm", "year"), define={"lags": "lag(x, 1:10000)"})


def test_a_fragment_that_is_a_vast_list_is_refused():
    with pytest.raises(emf.SpecError, match="100,000 words"):
        emf.parse("y ~ x, where(year in @years)", {"years": range(10**12)})


def test_arithmetic_is_not_counted_as_crossing():
    compounded = "I(" + "*".join(f"(1 + lead(y, {k}))" for k in range(36)) + ")"
    assert "99 more" in emf.explain(f"{compounded} ~ csw({', '.join(f'x{k}' for k in range(111))})")


def test_empty_cells_do_not_make_a_design_too_wide(table):
    nested = table[:1000].assign(a=table.row % 50, b=table.row % 50)
    assert "a[49]:b[49]" in emf.fit("y ~ 0 + C(a):C(b)", nested).coef()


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
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    assert_refused("y ~ C(firm)", table, "0.2 GB of memory", "0.1 GB in all", "absorb it")
    assert emf.fit("y ~ x | firm", table).nobs == ROWS


def test_a_large_machine_may_hold_a_large_design(monkeypatch):
    monkeypatch.setattr(resources, "total_bytes", lambda: 10**12)
    assert not resources.shortage(10**10)
    assert resources.shortage(10**11)
