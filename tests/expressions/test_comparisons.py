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
    assert passing("id != lag(id)", id=ids[[0, 0, 1, 1]], year=range(2000, 2004)) == [2]
    assert passing("ifelse(x, 0, id) == id", id=ids, x=[1, 0, 0]) == [1, 2]
    assert passing("id == other", id=ids, other=ids[::-1]) == [1]
    with pytest.raises(emf.EmfError, match="Put it in quotes"):
        passing(f"id == {ids[1]}", id=ids)


def test_numbered_dates_of_unlike_units_compare_as_times():
    months = [200912, 201001, 201002]
    columns = {"m": months, "d": 100 * np.array(months) + 28, "year": [2000, 2001, 2002], "law": [2010] * 3}
    assert passing("assets >= 2010", assets=[15_000.5, 300_000.0]) == [0, 1]
    for condition in ('m >= "2010"', 'm >= "2010m1"', "m >= 2010", "m >= law", "law <= d", "m not in 2008:2009"):
        assert passing(condition, **columns) == [1, 2]
    for condition in ("lag(m) > 2009", "d > 201001", "m >= 20100215", 'd > "31jan2010"'):
        assert passing(condition, **columns) == [2]
    assert passing('m <= "201001"', **columns) == passing("d <= 201001", **columns) == [0, 1]
    assert passing("m == d and m > 0 and m < 201050", **columns) == [0, 1, 2]


def test_a_stand_in_among_dates_is_refused_only_where_it_would_mislead():
    columns = {"m": [200912, 201001, 201002], "first": [0, 201001, 999999], "law": [0, 2010, 2011]}
    assert passing("m >= first", **columns) == [0, 1]
    assert passing("m - ifelse(first in [0, 999999], NA, first) == 0", **columns) == [1]
    for condition in ("m >= law", "m - first > 0"):
        with pytest.raises(emf.EmfError, match=r"(?s)no date.*NA"):
            passing(condition, **columns)


@pytest.mark.parametrize(
    "date", ["2008-01-01", "2008-1-1", "2008/01/31", "1/31/2008", "2008-06", "2008-12", "31-12-08"]
)
def test_a_date_without_quotes_is_not_arithmetic(date):
    with pytest.raises(emf.SpecError, match=f'"{date}"'):
        passing(f"year >= {date}", year=[2007, 2008])
    assert passing("year >= 2020 - 12 and year > 2008-1", year=[2007, 2008]) == [1]


@pytest.mark.parametrize("ratio", ["a/b", "log(b)", "coalesce(a/b, NA)", "1/(a/b)", "b^-1", "exp(1000*(1 - b))"])
def test_what_has_no_finite_answer_is_missing_in_a_condition(ratio):
    assert passing(f"{ratio} > -5 or {ratio} <= -5", a=[1.0, 1.0], b=[0.0, 1.0]) == [1]
    assert passing(f"missing({ratio})", a=[1.0, 1.0], b=[0.0, 1.0]) == [0]


def test_moments_keep_their_fractions_and_their_order_in_a_repeated_hour():
    quote = pd.DatetimeIndex(["2020-11-01 05:30Z"] * 2).tz_convert("America/New_York")
    trade = quote + pd.to_timedelta(["300ms", "40min"])
    assert passing("t > q and t != q and t - q > 0", t=trade, q=quote) == [0, 1]
    assert passing("abs(1440 * (t - q) - 40) < 1e-9", t=trade, q=quote) == [1]
    assert passing('t >= "2020-11-01T06:00Z"', t=trade) == [1]


def test_a_date_is_level_with_the_period_that_holds_it():
    dates = pd.date_range("2008-05-31", periods=3, freq="ME")
    assert passing("date <= event", date=dates, event=[pd.Period("2008-06")] * 3) == [0, 1]


def test_ordered_categories_keep_their_order():
    ratings = pd.Categorical(["B", "BBB", "AA"], ["B", "BB", "BBB", "A", "AA"], ordered=True)
    assert passing('r >= "A"', r=ratings) == passing("r > s", r=ratings, s=ratings[::-1]) == [2]
    assert passing('ifelse(x, "BB", r) >= "BBB"', r=ratings, x=[0, 1, 0]) == [2]


@pytest.mark.parametrize("save", ["to_parquet", "to_feather", "to_stata"])
def test_files_keep_single_precision(tmp_path, save):
    table = pd.DataFrame({"w": np.float32([0.1, 0.2, 0.3] * 10), "y": np.arange(30.0)})
    getattr(table, save)(path := tmp_path / f"table.{save[3:].replace('stata', 'dta')}")
    assert [emf.fit(f"y ~ 1, where({each})", path).nobs for each in ("w > 0.1", "1/10 < abs(w)")] == [20, 20]
