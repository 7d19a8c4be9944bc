from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emfdsl as emf

SPEC = "y ~ lag(x) + industry*z + flag | auditor, weights(w), cluster(firm), panel(firm, date)"


@pytest.fixture
def table(panel):
    panel.loc[3, "z"] = np.nan
    panel.loc[9, "industry"] = None
    return panel.assign(date=pd.to_datetime(panel.year.astype(str) + "-12-31"), flag=panel.w > 1)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda table: pl.from_pandas(table).with_columns(pl.col("industry").cast(pl.Categorical)).lazy(),
        pa.Table.from_pandas,
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.astype(object),
        lambda table: table.assign(w=table.w.map(Decimal)),
        lambda table: table.assign(industry=pd.Categorical(table.industry, list("zedcba"))),
        lambda table: table.set_index(["auditor", "industry", "w"]),
        lambda table: {name: list(column) for name, column in table.items()},
    ],
)
def test_every_kind_of_table_gives_one_result(table, assert_same, convert):
    result, expected = emf.fit(SPEC, convert(table)), emf.fit(SPEC, table)
    assert_same(result, expected)
    assert list(result.coef().index) == list(expected.coef().index)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_give_the_tables_result(table, assert_same, tmp_path, suffix):
    getattr(table, f"to_{suffix}")(path := tmp_path / f"table.{suffix}", index=False)
    assert_same(emf.fit(SPEC, path), emf.fit(SPEC, table))
    assert_same(emf.fit("y ~ x", str(path)).with_errors("cluster(firm)"), emf.fit("y ~ x, cluster(firm)", table))


def test_the_callers_table_and_the_result_leave_each_other_alone(table):
    before = table.copy()
    result = emf.fit(SPEC, table)
    pd.testing.assert_frame_equal(table, before)
    fitted, effects = result.fitted(), result.fixef()["auditor"]
    table.loc[:, ["y", "z", "w"]] = 1.0
    coefficients = result.coef()
    coefficients.iloc[0] = 99
    pd.testing.assert_series_equal(result.fitted(), fitted)
    pd.testing.assert_series_equal(result.fixef()["auditor"], effects)
    assert result.coef().iloc[0] != 99


def test_what_is_no_table_is_refused(table, assert_refused):
    assert_refused("y ~ x", None, "No data")
    assert_refused("y ~ x", [1, 2], "not a table")
    assert_refused("y ~ x", table.iloc[:0], "no rows")
    assert_refused("y ~ x", pd.concat([table, table.x], axis=1), "2 columns called `x`")
