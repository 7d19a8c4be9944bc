"""What is read, what is collected, what is refused, and what is left behind."""

import gc
import importlib.util
import tempfile

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data import resources
from emfdsl.partitioned import blocks, reading
from emfdsl.partitioned.result import PartitionedResult

UNCOVERED = [
    "y ~ rank(x)",
    "y ~ poly(x, 2, raw=false)",
    "y ~ x, nw(2)",
    "y ~ z, by(year)",
    "fd(y ~ x)",
    "ttest(y ~ event)",
]


@pytest.fixture
def scarce_memory(monkeypatch):
    monkeypatch.setattr(resources, "available_bytes", lambda: 1000)


@pytest.fixture
def reads(monkeypatch):
    """The columns and the rows of each block that is read."""
    log, original = [], reading._from_parquet

    def logged(*arguments):
        (block,) = original(*arguments)
        log.append((set(block.column_names) - {reading.INDEX}, len(block)))
        return [block]

    monkeypatch.setattr(reading, "_from_parquet", lambda *arguments: logged(*arguments))
    return log


@pytest.mark.parametrize("spec", UNCOVERED)
def test_what_is_not_covered_is_collected(spec, folder, frame, table):
    expected = emf.fit(spec, table, panel=("firm", "month")).summary()
    assert [emf.fit(spec, data, panel=("firm", "month")).summary() for data in (folder, frame)] == [expected] * 2


@pytest.mark.parametrize("spec", UNCOVERED)
def test_or_else_refused_with_its_size(spec, folder, frame, scarce_memory, assert_refused):
    for data in (folder, frame):
        assert_refused(spec, data, "needs the rows in memory", "GB of memory", panel=("firm", "month"))


def test_what_is_covered_is_never_collected(folder, scarce_memory, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(f"""
        data = '{folder}'
        panel = ["firm", "month"]
        columns = {{ change = "diff(x)", big = "rank(w, by=month, pct=true) > 0.5" }}
        models = {{ linear = "y ~ change*big | firm", binary = "logit(event ~ change)", sorted = "sorts(y ~ z, n=2)" }}
        output = {{ table = "table.md", report = "report.html" }}
    """)
    results = emf.run(study)
    assert all(isinstance(result, PartitionedResult) for result in results)
    with pytest.raises(emf.EmfError, match="`margins` needs the rows in memory"):
        results["linear"].margins()


def test_derived_columns_are_those_in_memory(folder, table, tmp_path, assert_same):
    table.to_parquet(tmp_path / "whole.parquet")
    rest = """
        panel = ["firm", "month"]
        columns = { x = "x - lag(x)", size = "ifelse(scale(x, by=month) > 0, 'big', 'small')" }
        models = { one = "y ~ x*size | firm, where(x < 2)" }
    """
    results = []
    for data in (folder, tmp_path / "whole.parquet"):
        (study := tmp_path / "study.toml").write_text(f"data = '{data}'{rest}")
        results.append(emf.run(study)["one"])
    assert_same(*results)


def test_only_the_columns_and_row_groups_that_matter_are_read(table, tmp_path, reads, assert_same):
    table.to_parquet(tmp_path, partition_cols=["year"])
    spec = "y ~ x, where(year == 2003 and z > 0)"
    result, expected = emf.fit(spec, tmp_path), emf.fit(spec, table)
    assert_same(result, expected)
    assert result.notes == expected.notes
    assert set().union(*(columns for columns, _ in reads)) == {"y", "x", "z", "year"}
    assert reads[-1][1] == (table.year == 2003).sum()


def test_separation_names_its_cause(table, tmp_path, monkeypatch, assert_same, assert_refused):
    table = table.assign(sure=(table.event == "yes") & (table.w > 2.9))
    table.to_parquet(tmp_path / "all.parquet")
    assert_same(emf.fit("logit(event ~ z + sure)", tmp_path), emf.fit("logit(event ~ z + sure)", table))
    monkeypatch.setattr(resources, "available_bytes", lambda: 1000)
    assert_refused("logit(event ~ z + sure)", tmp_path, "separation")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("y ~ xx", "Did you mean `x`"),
        ("y ~ C(industry, ref=q)", "no level q"),
        ("y ~ x, where(year > 3000)", "No rows are left"),
        ("y ~ x, where(industry == 'airline')", 'the nearest is "airlines"'),
        ("y ~ x, weights(z)", "negative"),
        ("y ~ lag(x), panel(industry, month)", "more than one row"),
        ("fm(y ~ x), panel(industry, month)", "more than one row"),
        ("logit(auditor ~ x)", "0 or 1"),
    ],
)
def test_mistakes_are_explained(spec, words, folder, scarce_memory, assert_refused):
    assert_refused(spec, folder, words)


def test_identifiers_may_be_stored_differently_in_each_file(table, tmp_path, assert_same):
    first, second = table.iloc[:900], table.iloc[900:].assign(firm=lambda rows: rows.firm.where(rows.w > 0.3))
    first.to_parquet(tmp_path / "a.parquet", index=False)
    second.to_parquet(tmp_path / "b.parquet", index=False)
    assert_same(
        *(emf.fit("y ~ x | firm + year, cluster(firm)", data) for data in (tmp_path, pd.concat([first, second])))
    )


def test_temporary_files_go_with_the_result_or_the_interruption(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    result = emf.fit("y ~ x | firm", folder)
    assert list(tmp_path.iterdir())
    del result
    gc.collect()
    assert not list(tmp_path.iterdir())

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(blocks, "_stored", interrupted)
    with pytest.raises(KeyboardInterrupt):
        emf.fit("y ~ x | firm", folder)
    assert not list(tmp_path.iterdir())


def test_without_dask_the_error_gives_the_command(folder, monkeypatch, assert_refused):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert_refused("y ~ x", folder, 'pip install "emfdsl[dask]"')


def test_rows_that_already_lie_together_are_not_shuffled(table, tmp_path, monkeypatch, assert_as_in_memory):
    table.to_parquet(tmp_path, partition_cols=["year"])
    monkeypatch.delattr(blocks.Blocks, "shuffled")
    assert_as_in_memory("fm(y ~ winsor(x, by=month))", tmp_path)


def test_dates_that_one_partition_could_misread_are_read_together(table, tmp_path, assert_same):
    days = pd.Timestamp("2001-01-01") + pd.to_timedelta(table.index // 100, "D")
    dated = table.assign(day=days.strftime("%m/%d/%Y"), late=days.day > 5)
    dated.to_parquet(tmp_path, partition_cols=["late"])
    assert_same(*(emf.fit("y ~ day(day)", data) for data in (tmp_path, dated.assign(day=days))))


def test_a_rate_in_percent_is_refused_in_a_condition(table, tmp_path, scarce_memory, assert_refused):
    table.assign(ret=0.05 * np.tanh(table.y), RF=0.3 + 0.01 * table.month.dt.month).to_parquet(
        tmp_path, partition_cols=["year"]
    )
    assert_refused("y ~ z, where(ret - RF < 0)", tmp_path, "`RF` is in percent")
    assert isinstance(emf.fit("y ~ z, where(ret - RF / 100 < 0)", tmp_path), PartitionedResult)


def test_a_tables_declared_step_sets_the_clock(table, tmp_path, assert_same):
    quarterly = table[table.month.dt.month % 3 == 0]
    quarterly.to_parquet(tmp_path / "parts", partition_cols=["year"])
    (study := tmp_path / "study.toml").write_text('''
        tables = { monthly = """
            use parts
            panel firm, month, step=month
        """ }
        data = "monthly"
        models = { one = "y ~ lag(z, 3)" }
    ''')
    result = emf.run(study)["one"]
    assert isinstance(result, PartitionedResult)
    assert_same(result, emf.fit("y ~ lag(z, 3), panel(firm, month, step=month)", quarterly))
    assert result.nobs == emf.fit("y ~ lag(z), panel(firm, month)", quarterly).nobs


def test_a_mistake_after_the_fit_collects_nothing(folder, scarce_memory):
    result = emf.fit("y ~ x", folder)
    with pytest.raises(emf.EmfError, match="absorbs no effects"):
        result.fixef()
    with pytest.raises(emf.EmfError, match="`industry`"):
        result.contrasts("industry")
