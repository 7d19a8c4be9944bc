"""A result has its table as it was given: later edits do not reach it, and a query's rows keep one order."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emfdsl as emf
from emfdsl.data import frames, lazy
from emfdsl.data.table import as_table

BORROWERS = {
    "dictionary": dict,
    "pandas": lambda arrays: pd.DataFrame(arrays, copy=False),
    "indexed": lambda arrays: pd.DataFrame(arrays, copy=False).set_index("firm"),
    "series": lambda arrays: pd.concat({name: pd.Series(each, copy=False) for name, each in arrays.items()}, axis=1),
    "polars": pl.DataFrame,
    "lazy": lambda arrays: pl.DataFrame(arrays).lazy(),
    "arrow": pa.table,
    "dask": lambda arrays: dd.from_pandas(pd.DataFrame(arrays, copy=False), npartitions=2),
}


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 300))
    return {"y": x + noise, "x": x.copy(), "firm": np.arange(300) // 10, "year": np.arange(300) % 10}


@pytest.mark.parametrize("borrower", BORROWERS)
def test_edits_to_borrowed_arrays_do_not_reach_a_result(arrays, borrower, assert_same):
    expected = emf.fit("y ~ x, cluster(firm)", arrays)
    result = emf.fit("y ~ x", BORROWERS[borrower](arrays))
    arrays["x"] *= 100
    arrays["firm"][7] = 29
    np.testing.assert_allclose(np.sort(result.fitted()), np.sort(expected.fitted()))
    assert_same(result.with_errors("cluster(firm)"), expected)


def test_a_matrix_dates_and_nullable_numbers_may_be_borrowed_too():
    matrix, days, counts = np.ones((3, 2)), np.zeros(3, "datetime64[us]"), np.ones(3, int)
    nullable = pd.arrays.IntegerArray(counts, np.zeros(3, bool))
    first = as_table(pd.DataFrame(matrix[:, 1:], columns=["x"], copy=False))
    second = as_table(pd.DataFrame({"day": days, "n": nullable}, copy=False))
    matrix[:], days[:], counts[:] = 5, np.datetime64("2001-01-01"), 5
    assert (first.numbers("x")[0], second.column("day").values[0].year, second.numbers("n")[0]) == (1, 1970, 1)


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_pandas, pa.table, dd.from_pandas])
def test_edits_in_pandas_do_not_reach_a_result(arrays, convert, assert_same):
    table = pd.DataFrame(arrays)
    result = emf.fit("y ~ x", convert(table))
    table.loc[:100, ["x", "firm"]] = 0
    assert_same(result.with_errors("cluster(firm)"), emf.fit("y ~ x, cluster(firm)", arrays))


def test_a_column_assigned_to_a_dask_frame_does_not_reach_a_result(arrays, assert_same):
    frame = dd.from_pandas(pd.DataFrame(arrays), npartitions=2)
    result = emf.fit("y ~ x", frame)
    frame["firm"] = frame["year"]
    assert_same(result.with_errors("cluster(firm)"), emf.fit("y ~ x, cluster(firm)", arrays))


@pytest.mark.skipif(pd.__version__ < "3", reason="without copy-on-write, every column is borrowed")
def test_what_only_pandas_holds_is_not_copied(arrays):
    table = pd.DataFrame(arrays).assign(z=lambda rows: rows.x + 1, day=pd.date_range("2001", periods=300))
    results = [emf.fit("y ~ x + z", table.copy(deep=False)) for _ in range(2)]
    assert frames.borrowed_positions(table) == []
    assert all(np.shares_memory(each.design.scope.table.numbers("z"), table.z) for each in results)


@pytest.mark.parametrize("borrower", ["pandas", "polars", "arrow"])
def test_a_large_table_is_copied_as_it_is_read_and_watched_until_then(arrays, borrower, monkeypatch):
    monkeypatch.setattr(frames, "_COPIED_CELLS", 10)
    monkeypatch.setattr(frames, "_WATCHED_ROWS", 20)
    expected, result = emf.fit("y ~ x, cluster(year)", arrays), emf.fit("y ~ x", BORROWERS[borrower](arrays))
    arrays["x"] *= 100
    arrays["firm"] //= 2
    np.testing.assert_allclose(result.fitted(), expected.fitted())
    np.testing.assert_allclose(result.with_errors("cluster(year)").se(), expected.se())
    with pytest.raises(emf.DataError, match="`firm` has changed"):
        result.with_errors("cluster(firm)")


def reshuffled(kind, table, change):
    """A query whose every run has another order."""
    rng = np.random.default_rng(1)
    if kind == "dask":
        whole = dd.from_pandas(table, npartitions=1)
        return whole.map_partitions(lambda rows: change(rows.sample(frac=1, random_state=rng)), meta=table[:0])
    return (
        pl.from_pandas(table)
        .lazy()
        .map_batches(
            lambda rows: pl.from_pandas(change(rows.to_pandas().sample(frac=1, random_state=rng))),
            projection_pushdown=False,
            slice_pushdown=False,
        )
    )


@pytest.mark.parametrize(("kind", "cells"), [("polars", 10**6), ("polars", 10), ("dask", 0)])
def test_a_query_in_any_order_is_one_table(arrays, kind, cells, monkeypatch, assert_same):
    monkeypatch.setattr(lazy, "_COLLECTED_CELLS", cells)
    table = pd.DataFrame(arrays)
    query = reshuffled(kind, table, lambda rows: rows)
    read = as_table(query)
    pieces = pd.DataFrame({name: read.numbers(name) for name in ("firm", "y", "year", "x")})
    np.testing.assert_array_equal(pieces.sort_values(["firm", "year"])[table.columns], table)
    for spec in ("y ~ lag(x)", 'y ~ cols("x*")'):
        assert_same(emf.fit(spec, query).with_errors("cluster(year)"), emf.fit(f"{spec}, cluster(year)", table))


@pytest.mark.parametrize("kind", ["polars", "dask"])
def test_a_large_query_with_other_rows_each_time_is_refused(arrays, kind, monkeypatch):
    monkeypatch.setattr(lazy, "_COLLECTED_CELLS", 10)
    table = as_table(reshuffled(kind, pd.DataFrame(arrays), lambda rows: rows[:200]))
    table.load(["y"])
    with pytest.raises(emf.DataError, match="have changed"):
        table.load(["x"])


@pytest.mark.parametrize("broken", [pl.col("absent"), pl.col("word").cast(pl.Float64)])
def test_a_query_that_cannot_run_is_explained(broken):
    query = pl.LazyFrame({"y": [1.0, 2, 4], "word": ["a", "b", "c"]}).with_columns(x=broken)
    with pytest.raises(emf.DataError, match="cannot be computed"):
        emf.fit("y ~ x", query)


def test_timestamps_keep_their_offsets():
    written = ["2021-03-01T00:30:00+01:00", "2021-03-01T00:30:00-05:00"]
    mixed, alike = (pd.Series(map(pd.Timestamp, each), dtype=object) for each in (written, written[:1] * 2))
    table = as_table({"mixed": mixed, "alike": alike})
    assert table.column("mixed").values.tolist() == written
    assert table.column("alike").values[0].isoformat() == written[0]
