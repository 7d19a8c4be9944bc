"""Codes for a missing value are no groups and no returns, while a ticker NA and a loss of -99 stay."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emfdsl as emf
from emfdsl.compiler.derived import with_column
from emfdsl.data.table import as_table

FRAMES = {
    "pandas": lambda values: pd.DataFrame({"v": values}),
    "objects": lambda values: pd.DataFrame({"v": values}, dtype=object),
    "nullable": lambda values: pd.DataFrame({"v": values}).convert_dtypes(),
    "index": lambda values: pd.DataFrame(index=pd.Index(values, name="v")),
    "polars": lambda values: pl.DataFrame({"v": values}),
    "arrow": lambda values: pa.table({"v": values}),
}


def missing_rows(table):
    return np.flatnonzero(table.labels("v").codes.values < 0).tolist()


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(
    ("values", "missing"),
    [
        (["001690", "NA", "NULL", "nan", ".", "\\N", "#N/A", "None", "1004"], [1, 2, 3, 4, 5, 6, 7]),
        (["037833100", "38259P508", " NA"], [2]),
        (["IBM", "NA", "NULL", "nan", ".", "\\N", "#REF!", "NAN", "None", "Nan"], [3, 4, 5, 6]),
        (["7203", "IBM", "NA"], []),
        (["T10", "T11", "NA"], []),
        ([0.02, -1.0, -44.0, -55.0, -66.0, -77.0, -88.0, -99.0], [2, 3, 4, 5, 6, 7]),
        ([0.02, -1.01, -99.0], []),
        (["US0378331005", "GB0002634946", "NULL"], [2]),
        (["38259P508", "68389X105", "NA"], [2]),
        (["10001", "10002", "NA", "unknown", "-"], [2, 4]),
        (["10001"] * 10 + ["TBD", "NA"], [11]),
        (["7203"] * 40 + ["IBM", "GE", "F", "NA"], []),
        ([120.5, 33.25, -99.0, 410.1, 78.0], []),
        ([0.0, 0.0, 0.0, 33.25, -55.0], []),
        ([0.02, -1.0000001, -99.0], [2]),
        ([3.0, 0.0, -99.0], []),
        ([3, 0, -99], []),
    ],
)
def test_a_code_is_missing_where_the_column_bears_it_out(frame, values, missing):
    assert missing_rows(as_table(FRAMES[frame](values))) == missing


@pytest.mark.parametrize("ordered", [False, True])
def test_categories_lose_their_codes(ordered):
    assert missing_rows(as_table({"v": pd.Categorical(["2", "NA", "1"], ordered=ordered)})) == [1]


@pytest.mark.parametrize("frame", ["pandas", "polars", "arrow"])
def test_bytes_are_text(frame):
    assert missing_rows(as_table(FRAMES[frame]([b"10001", b"", b".", b"\xff", None]))) == [1, 2, 4]


def test_an_infinity_does_not_bring_the_codes_back():
    assert missing_rows(as_table({"v": [0.02, -np.inf, -99.0]})) == [1, 2]


def test_the_last_row_has_its_say():
    values = np.append(-99.0, np.zeros(200_000))
    assert missing_rows(as_table({"v": np.append(values, 0.5)})) == [0]
    assert missing_rows(as_table({"v": np.append(values, [0.5, -2])})) == []


def test_the_note_counts_them_and_the_callers_table_keeps_them():
    table = pd.DataFrame({"ret": [0.1, -99, 0.3, -66, -99, 0.2]})
    result = emf.fit("ret ~ 1", table)
    assert result.coef().item() == pytest.approx(0.2)
    assert "Read as missing in `ret`: `-66` (1 row) and `-99` (2 rows)." in result.notes
    assert table.ret.min() == -99


@pytest.mark.parametrize("name", ["a.csv", "folder"])
def test_returns_with_codes_and_a_stray_are_refused(tmp_path, name):
    table = pd.DataFrame({"ret": [0.1, -99, 0.3, -999, 0.2], "log_ret": [0.1, -99, -1.2, -1.5, -2.2]})
    table.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "folder").mkdir()
    table.to_parquet(tmp_path / "folder" / "a.parquet")
    with pytest.raises(emf.DataError, match=r"missing\(-99, -999\)"):
        emf.fit("ret ~ 1", tmp_path / name)
    assert emf.fit("ret ~ 1", f"{tmp_path / name}, missing(-99, -999)").coef().item() == pytest.approx(0.2)
    assert emf.fit("log_ret ~ 1", tmp_path / name).nobs == 5


def test_a_derived_column_is_not_judged_again():
    table = with_column(as_table({"x": [0.5, -99, -3]}), "v", "ifelse(x == -3, 0, x)")
    assert table.numbers("v").tolist() == [0.5, -99, 0]


@pytest.mark.parametrize(
    ("fitted", "new", "missing"),
    [
        ([0.5, -3.0], [0.5, -99.0], []),
        ([0.5, 0.1], [-99], [0]),
        ([0.5, 0.1], [-2.0, -99.0], [1]),
        (["IBM", "NA"], ["7203", "NA"], []),
        (["1", "2"], ["NA"], [0]),
    ],
)
def test_new_rows_follow_the_fitted_column(fitted, new, missing):
    assert missing_rows(as_table({"v": new}).read_like(as_table({"v": fitted}))) == missing


def test_predictions_follow_the_fitted_column():
    table = pd.DataFrame({"y": [1.0, 3, 2, 5], "ret": [0.1, 0.2, -0.3, 0.4], "profit": [0.5, -7, 3, 9]})
    assert emf.fit("y ~ ret", table).predict({"ret": [-99.0]}).isna().all()
    assert emf.fit("y ~ profit", table).predict({"profit": [0.5, -99]}).notna().all()


def test_codes_are_missing_under_read_options_and_in_a_file_named_for_its_codec(tmp_path):
    table = pd.DataFrame({"ret": [0.1, -99, 0.3], "firm": [1, 2, 3]})
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_parquet(tmp_path / "a.parquet.gzip", compression="gzip")
    assert [emf.fit("ret ~ 1", f"{tmp_path}/{name}").nobs for name in ("a.csv, header(1)", "a.parquet.gzip")] == [2, 2]
