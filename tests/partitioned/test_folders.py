"""Folders as other tools write them."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import emfdsl as emf


@pytest.fixture
def halves(table):
    return table.iloc[:900], table.iloc[900:]


def test_files_need_no_ending(table, halves, tmp_path, assert_same):
    for name, half in zip(["000000_0", "part.parq"], halves, strict=True):
        half.to_parquet(tmp_path / name)
    table.to_parquet(tmp_path / "_part.parq.bak")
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


def test_a_further_ending_is_read_or_named(table, halves, tmp_path, assert_same, assert_refused):
    halves[0].to_parquet(tmp_path / "a.parquet")
    halves[1].to_parquet(file := tmp_path / "b.parquet.gzip", compression="gzip")
    assert_same(emf.fit("y ~ x", tmp_path), emf.fit("y ~ x", table))
    file = file.rename(tmp_path / "b.parquet.bak")
    assert_refused("y ~ x", tmp_path, "b.parquet.bak", "start its name with `_`")
    file.write_bytes(gzip.compress(file.read_bytes()))
    file.rename(tmp_path / "b.parquet.gz")
    assert_refused("y ~ x", tmp_path, "b.parquet.gz", "Unpack")


@pytest.mark.parametrize("keys", [["01", "1", "2"], ["1.1", "1.10", "2"]])
def test_keys_that_are_one_number_stay_distinct(table, keys, tmp_path, assert_same):
    table = table.assign(sector=np.array(keys)[table.firm % 3])
    table.to_parquet(tmp_path, partition_cols=["sector"])
    assert_same(emf.fit("y ~ x + sector", tmp_path), emf.fit("y ~ x + sector", table))


@pytest.mark.parametrize("errors", ["robust", "nw(1)"])
def test_files_may_differ_in_precision(table, tmp_path, errors, assert_same):
    table = table.assign(share=np.where(table.w > 1, 0.7, 0.1))
    table[:900].astype({"share": "float32"}).to_parquet(tmp_path / "a.parquet")
    table[900:].to_parquet(tmp_path / "b.parquet")
    spec = f"y ~ x, where(share >= 0.7), panel(firm, month), {errors}"
    assert_same(emf.fit(spec, tmp_path), emf.fit(spec, table))


def commit(folder, version, *actions):
    (folder / "_delta_log" / f"{version:020d}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.fixture
def delta(halves, tmp_path):
    """Its second half was rewritten, and a write that failed left a file behind."""
    for name in ("_delta_log", "half=1", "half=2"):
        (tmp_path / name).mkdir()
    halves[0].to_parquet(tmp_path / "half=1/a b.parquet")
    halves[1].to_parquet(tmp_path / "half=2/new.parquet")
    for name in ("old", "failed"):
        halves[1].assign(y=0.0).to_parquet(tmp_path / f"half=2/{name}.parquet")
    added = [{"add": {"path": path}} for path in ("half=1/a%20b.parquet", "half=2/old.parquet")]
    commit(tmp_path, 0, {"metaData": {"partitionColumns": ["half"]}}, *added)
    commit(tmp_path, 1, {"add": {"path": "half=2/new.parquet"}}, {"remove": {"path": "half=2/old.parquet"}})
    return tmp_path


def test_a_delta_table_is_read_by_its_log(table, halves, delta, assert_same):
    assert_same(emf.fit("y ~ x", delta), emf.fit("y ~ x", table))
    assert_same(emf.fit("y ~ x, where(half == 2)", delta), emf.fit("y ~ x", halves[1]))
    assert_same(emf.fit("y ~ x", delta / "half=2"), emf.fit("y ~ x", halves[1]))


def test_a_checkpoint_stands_for_the_versions_before_it(table, delta, assert_same, assert_refused):
    (delta / "_delta_log" / f"{0:020d}.json").unlink()
    assert_refused("y ~ x", delta, "Delta", "lacks version 0")
    state = pa.table({"add": [{"path": "half=1/a%20b.parquet"}, {"path": "half=2/old.parquet"}]})
    parquet.write_table(state, delta / "_delta_log" / f"{0:020d}.checkpoint.parquet")
    assert_same(emf.fit("y ~ x", delta), emf.fit("y ~ x", table))


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({"add": {"path": "half=2/new.parquet", "deletionVector": {"cardinality": 3}}}, "marked as deleted"),
        ({"add": {"path": "s3://bucket/half=3/a.parquet"}}, "not in its folder"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "other names"),
        ({"metaData": {"partitionColumns": ["country"]}}, "partitions' keys"),
        ({"protocol": {"readerFeatures": ["v2Checkpoint"]}}, "v2Checkpoint"),
    ],
)
def test_a_delta_table_that_its_files_do_not_show_is_refused(delta, action, cause, assert_refused):
    commit(delta, 2, action)
    assert_refused("y ~ x", delta, cause, "scan_delta")


@pytest.mark.parametrize(
    ("mark", "given", "kind"),
    [
        ("metadata/v1.metadata.json", "t", "Iceberg"),
        ("metadata/v1.metadata.json", "t/data", "Iceberg"),
        (".hoodie/hoodie.properties", "t", "Hudi"),
        ("_delta_log/0.json", ".", "Delta"),
    ],
)
def test_other_folders_with_a_log_are_refused(table, tmp_path, mark, given, kind, assert_refused):
    for file in (tmp_path / "t" / mark, tmp_path / "t/data/a.parquet"):
        file.parent.mkdir(parents=True)
        file.touch()
    assert_refused("y ~ x", tmp_path / given, kind)
