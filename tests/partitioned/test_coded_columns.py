"""Missing codes are decided on the whole column, whichever rows a partition or a condition has."""

import dask.dataframe as dd
import numpy as np
import pytest

import emfdsl as emf
from emfdsl.partitioned.result import PartitionedResult


@pytest.fixture(scope="module")
def coded(table):
    """Only the last rows tell that `profit` is no return and that `code` holds tickers."""
    rows = table.sort_values("year", kind="stable").reset_index(drop=True)
    is_coded = rows.index % 50 == 3
    ret = np.tanh(rows.y).mask(is_coded, -99)
    cik = rows.auditor.astype(str).mask(is_coded, "NA")
    rows = rows.assign(ret=ret, profit=ret, cik=cik, code=cik)
    rows.loc[rows.index[-3:], "profit"] = [-2.0, -3.0, -4.0]
    rows.loc[rows.index[-3:], "code"] = ["IBM", "GE", "F"]
    return rows


@pytest.fixture(params=["folder", "frame"])
def partitions(request, coded, tmp_path):
    frame = dd.from_pandas(coded, npartitions=4)
    frame.to_parquet(tmp_path, write_index=False)
    return frame if request.param == "frame" else tmp_path


@pytest.mark.parametrize(
    ("spec", "lost"), [("ret ~ z", 1), ("profit ~ z", 0), ("y ~ z, cluster(cik)", 1), ("y ~ z, cluster(code)", 0)]
)
def test_partitions_agree_with_the_whole(coded, partitions, spec, lost, assert_same):
    found, expected = (emf.fit(f"{spec}, where(year == 2001)", each) for each in (partitions, coded))
    early = coded[coded.year == 2001]
    assert isinstance(found, PartitionedResult)
    assert found.nobs == len(early) - lost * (early.cik == "NA").sum()
    assert sorted(found.notes) == sorted(expected.notes)
    assert_same(found, expected)


@pytest.mark.parametrize(("column", "missing"), [("ret", 1), ("profit", 0)])
def test_new_partitions_follow_the_fitted_column(partitions, column, missing):
    new = dd.from_dict({column: [0.5, -99.0, -3.0][: 2 + missing]}, npartitions=1)
    assert emf.fit(f"z ~ {column}", partitions).predict(new).compute().isna().sum() == missing


def test_a_derived_column_keeps_the_note_on_its_input(coded, tmp_path):
    (tmp_path / "parts").mkdir()
    dd.from_pandas(coded, npartitions=4).to_parquet(tmp_path / "parts", write_index=False)
    coded.to_parquet(tmp_path / "whole.parquet")
    results = []
    for data in ("parts", "whole.parquet"):
        (study := tmp_path / "study.toml").write_text(f"""
            data = '{data}'
            columns = {{ gross = "1 + ret", twice = "2 * gross" }}
            models = {{ one = "twice ~ z" }}
        """)
        results.append(emf.run(study)["one"])
    found, expected = results
    assert isinstance(found, PartitionedResult)
    assert any(note.startswith("Read as missing in `ret`") for note in found.notes)
    assert sorted(found.notes) == sorted(expected.notes)
