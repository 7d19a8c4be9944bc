"""A condition means the same however its column is stored."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.compiler.derived import with_column
from emfdsl.data.table import as_table

HOURS = pd.date_range("2021-10-25", "2021-11-15", freq="h", tz="America/New_York")  # one of them comes twice


def passing(condition, **columns):
    return np.flatnonzero(with_column(as_table(columns), "passes", condition).numbers("passes") == 1).tolist()


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float32", "float32[pyarrow]"])
def test_a_fraction_is_matched_at_the_columns_precision(dtype):
    rng = np.random.default_rng(0)
    score = rng.integers(40, 100, 2000) / 100
    table = pd.DataFrame({"s": pd.Series(score).astype(dtype), "y": (score >= 0.7) + 0.1 * rng.normal(size=2000)})
    assert passing("s >= 0.7", s=table.s) == np.flatnonzero(score >= 0.7).tolist()
    assert emf.fit("rd(y ~ s, cutoff=0.7)", table).coef()["conventional"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("times", [HOURS, HOURS.tz_localize(None)])
def test_a_quoted_day_is_all_its_hours_by_the_local_clock(times):
    second = np.flatnonzero((times.month == 11) & (times.day == 2)).tolist()
    for condition in ('t == "2021-11-02"', 't in ["2021-11-02"]', "month(t) == 11 and day(t) == 2"):
        assert passing(condition, t=times) == second


def test_moments_in_two_zones_are_compared_as_moments():
    assert len(passing("a == b and a - b == 0", a=HOURS, b=HOURS.tz_convert("Asia/Tokyo"))) == len(HOURS)


def test_a_fiscal_quarter_is_named_as_it_is_printed():
    quarters = pd.period_range("2003Q1", periods=12, freq="Q-JUN")
    assert passing('t >= "2005Q1"', t=quarters) == [8, 9, 10, 11]
    assert passing('t == "2005Q1"', t=quarters) == [8]


def test_long_identifiers_keep_their_last_digits():
    ids = 2**60 + np.arange(3)
    assert passing(f'id == "{ids[1]}"', id=ids) == passing(f'id in ["{ids[1]}"]', id=ids) == [1]
    assert passing("id == other", id=ids, other=ids[::-1]) == [1]
    with pytest.raises(emf.EmfError, match="Put it in quotes"):
        passing(f"id == {ids[1]}", id=ids)


def test_a_bare_year_is_not_compared_with_numbered_months():
    months = [200912, 201001, 201002]
    assert passing('m >= "2010"', m=months) == passing('m >= "2010m1"', m=months) == [1, 2]
    assert passing("assets >= 2010", assets=[15_000.5, 300_000.0]) == [0, 1]
    with pytest.raises(emf.EmfError, match="only a year"):
        passing("m >= 2010", m=months)
