"""Folders as other tools write them."""

import pytest

import emfdsl as emf


@pytest.fixture
def halves(table):
    return table.iloc[:900], table.iloc[900:]


def test_files_need_no_ending(table, halves, tmp_path, assert_same):
    for name, half in zip(["000000_0", "part.parq"], halves, strict=True):
        half.to_parquet(tmp_path / name)
    table.to_parquet(tmp_path / "part.parq.bak")
    (tmp_path / "README").write_text("Trades")
    assert_same(emf.fit("y ~ x", tmp_path), emf.fit("y ~ x", table))


def test_keys_have_the_types_that_they_spell(table, tmp_path, assert_same):
    table = table[table.month < "2001-05"].assign(big=lambda rows: rows.w > 1, rate=lambda rows: rows.firm % 2 / 2)
    table.to_parquet(tmp_path, partition_cols=["month", "big", "rate"])
    spec = "y ~ big + rate + C(month), where(month > '2001-01')"
    assert_same(emf.fit(spec, tmp_path), emf.fit(spec, table))


@pytest.mark.parametrize("null", ["NULL", "__HIVE_DEFAULT_PARTITION__"])
@pytest.mark.parametrize("is_in_files", [False, True])
def test_a_key_may_be_missing_or_in_the_files_too(null, is_in_files, table, tmp_path, assert_same):
    table = table.assign(year=table.year.astype("Int16").where(table.w > 0.5))
    for year, rows in table.groupby(table.year.astype("string").fillna(null)):
        (tmp_path / f"year={year}").mkdir()
        rows.drop(columns=[] if is_in_files else "year").to_parquet(tmp_path / f"year={year}" / "0.parquet")
    spec = "y ~ x + C(year), where(year >= 2002)"
    assert_same(emf.fit(spec, tmp_path), emf.fit(spec, table))


def test_types_may_drift_and_only_a_clash_that_is_read_matters(table, halves, tmp_path, assert_same, assert_refused):
    halves[0].astype({"industry": "category", "firm": "int32", "z": str}).to_parquet(tmp_path / "a.parquet")
    halves[1].to_parquet(tmp_path / "b.parquet")
    spec = "y ~ x + industry, cluster(firm)"
    assert_same(emf.fit(spec, tmp_path), emf.fit(spec, table))
    assert_refused("y ~ z", tmp_path, "`z` is stored as", "one type")
    assert_refused("y ~ x, where(z > 0)", tmp_path, "`z` is stored as")
