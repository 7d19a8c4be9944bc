import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data.join import Join, Side
from emfdsl.data.table import Table, as_table
from emfdsl.study import check

MONTH_ENDS = pd.to_datetime(["2001-01-31", "2001-02-28", "2001-03-30"])


def joined(left, right, on=("k",), only_matched=False):
    sides = Side(as_table(left), "a.csv", "a"), Side(as_table(right), "b.csv", "b")
    return Table(Join(*sides, {key: key for key in on}, only_matched))


@pytest.mark.parametrize("how", ["left", "inner"])
@pytest.mark.parametrize("repeats_on_left", [True, False])
def test_equals_pandas(how, repeats_on_left):
    rng = np.random.default_rng(0)
    many, one = (pd.DataFrame({"k": rng.integers(0, 30, n), "j": rng.choice(list("abc"), n)}) for n in (150, 60))
    left, right = (many, one.drop_duplicates()) if repeats_on_left else (one.drop_duplicates(), many)
    left, right = left.assign(x=np.arange(len(left))), right.assign(z=np.arange(len(right)))
    table = joined(left, right, ("k", "j"), how == "inner")
    expected = left.merge(right, how=how).sort_values(["x", "z"])
    for name in "xz":
        np.testing.assert_array_equal(table.numbers(name), expected[name])


def test_unmatched_rows_are_counted_and_missing_keys_never_match():
    column = joined({"k": [1, 2, np.nan]}, {"k": [2, np.nan], "z": [True, False]}).column("z")
    assert column.values.isna().tolist() == [True, False, True]
    assert "2 of 3 rows had no match" in column.notes[0]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (MONTH_ENDS, [200103, 200102, 200101]),
        ([20010131, 20010228, 20010330], [200103, 200102, 200101]),
        (MONTH_ENDS, pd.to_datetime(["2001-03-01", "2001-02-01", "2001-01-01"])),
        (MONTH_ENDS, pd.to_datetime(["2001-03-31", "2001-02-28", "2001-01-31"])),
        (pd.to_datetime(["2001-01-02", "2001-01-03", "2001-01-04"]), [20010104, 20010103, 20010102]),
        ([20010131, 20010228, 20010330], [20010331, 20010228, 20010131]),
        (["2001-01-31", "2001-02-28", "2001-03-30"], ["2001-03-31", "2001-02-28", "2001-01-31"]),
        (["001", "002", "010"], [10.0, 2.0, 1.0]),
    ],
)
def test_keys_of_different_kinds_match(left, right):
    assert joined({"k": left}, {"k": right, "z": [3, 2, 1]}).numbers("z").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ([1, 7, 7], [1, 7, 7], "many-to-many.*k = 7"),
        (["01", "1", "2"], [1, 2, 3], "holds text"),
        (["IBM", "GE", "GM"], [1, 2, 3], "holds text"),
        ([1, 2, 3], [4, 5, 6], "No row"),
    ],
)
def test_what_cannot_be_matched_is_refused(left, right, message):
    with pytest.raises(emf.DataError, match=message):
        joined({"k": left}, {"k": right, "z": [3, 2, 1]}).column("z")


def test_a_clashing_name_must_say_its_file(config, tmp_path):
    (tmp_path / "a.csv").write_text("id,y,x\n1,1,0\n2,3,0\n3,2,1\n4,5,1\n5,0,0\n")
    (tmp_path / "b.csv").write_text("key,x\n1,1\n2,2\n3,3\n4,4\n")
    text = "data:\n- a.csv\n- {file: b.csv, on: {id: key}}\nmodels:\n  m: y ~ "
    for call in (check, emf.run):
        with pytest.raises(emf.EmfError, match=r"(?s)yaml:5: .*Write a\.x or b\.x"):
            call(config(text + "x", "study.yaml"))
    result = emf.run(config(text + "b.x", "study.yaml"))["m"]
    assert result.coef()["b.x"] == pytest.approx(1.1)
    assert any("1 of 5 rows had no match" in note for note in result.notes)


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        (hours := pd.date_range("2021-11-06", periods=60, freq="h", tz="America/New_York"), hours.tz_convert("UTC")),
        (days := pd.date_range("2021-01-01", periods=5, tz="Asia/Tokyo"), days.tz_convert("UTC")),
        (days, days.tz_localize(None).tz_localize("Europe/London")),
        (quarters := pd.period_range("1970Q1", periods=6, freq="Q"), pd.date_range("1970", periods=6, freq="QE")),
        (quarters.astype(str), quarters.year * 10 + quarters.quarter),
    ],
)
def test_times_match_across_zones_and_spellings(left, right, flipped):
    left, right = (right, left) if flipped else (left, right)
    table = joined({"k": left}, {"k": right[::-1], "z": np.arange(len(right))[::-1]})
    np.testing.assert_array_equal(table.numbers("z"), np.arange(len(left)))


@pytest.mark.parametrize("keys", [pd.period_range("2001Q1", periods=2, freq="Q"), [20011, 20012]])
def test_a_quarter_matches_each_of_its_months(keys):
    table = joined({"k": pd.date_range("2001", periods=6, freq="ME")}, {"k": keys, "z": [1, 2]})
    assert table.numbers("z").tolist() == [1, 1, 1, 2, 2, 2]
    assert "matched by quarter" in table.column("z").notes[1]


def test_keys_that_match_as_they_are_need_not_be_read_as_dates():
    keys = ["01/02/2001", "03/04/2001"]
    assert joined({"k": keys}, {"k": keys[::-1], "z": [2, 1]}).numbers("z").tolist() == [1, 2]


WEEKDAYS = pd.bdate_range("2021-01-01", "2021-08-31")


@pytest.mark.parametrize(
    "months",
    [
        pd.date_range("2021-01-01", periods=8, freq="ME"),
        pd.date_range("2021-01-01", periods=8, freq="BME").strftime("%m/%d/%Y"),
        pd.date_range("2021-01-01", periods=8, freq="MS"),
        pd.period_range("2021-01", periods=8, freq="M").astype(str),
        pd.Index(range(202101, 202109)),
    ],
)
@pytest.mark.parametrize("days", [WEEKDAYS, WEEKDAYS.strftime("%Y%m%d").astype(int), WEEKDAYS.astype(str)])
def test_each_day_gets_its_months_row(days, months):
    table = joined({"k": days}, {"k": months, "z": range(1, 9)})
    assert table.numbers("z").tolist() == list(WEEKDAYS.month)
    assert "matched by month" in table.column("z").notes[1]


def test_months_are_not_lost_to_ends_on_which_markets_are_shut():
    daily = {"k": WEEKDAYS, "z": WEEKDAYS.day}
    with pytest.raises(emf.DataError, match=r"holds months.*holds days.*2021-01-31"):
        joined({"k": pd.date_range("2021-01-01", periods=8, freq="ME")}, daily).column("z")
    ends = pd.date_range("2021-01-01", periods=8, freq="BME")
    assert joined({"k": ends}, daily).numbers("z").tolist() == list(ends.day)


def test_scattered_events_match_their_own_days_alone():
    events = pd.to_datetime(["2021-01-29", "2021-04-30", "2021-08-31"])
    assert np.nansum(joined({"k": WEEKDAYS}, {"k": events, "z": [1, 1, 1]}).numbers("z")) == 3


@pytest.mark.parametrize(
    "quarters",
    [["2001Q1", "2001Q2", "2001Q3"], pd.date_range("2001", periods=3, freq="QS"), ["q1 2001", "q2 2001", "q3 2001"]],
)
def test_quarters_in_any_spelling_match_all_their_months(quarters):
    table = joined({"k": range(200101, 200110)}, {"k": quarters, "z": [1, 2, 3]})
    assert table.numbers("z").tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3]


def test_moments_join_dates_by_their_local_day():
    moments = ["2021-03-01T23:30-05:00", "2021-03-02T00:30+09:00"]
    assert joined({"k": moments}, {"k": WEEKDAYS, "z": WEEKDAYS.day}).numbers("z").tolist() == [1, 2]


def test_events_late_in_successive_months_are_not_a_monthly_series():
    events = pd.to_datetime(["2021-01-25", "2021-02-24", "2021-03-26", "2021-04-27", "2021-05-25"])
    assert np.nansum(joined({"k": WEEKDAYS}, {"k": events, "z": [1] * 5}).numbers("z")) == 5


@pytest.mark.parametrize("left", ["ME", "BME", "MS", "B"])
@pytest.mark.parametrize("right", ["ME", "BME", "BMS"])
def test_months_match_though_one_row_is_dated_in_the_middle(left, right):
    dates, series = (pd.date_range("2001-01-01", "2002-12-31", freq=each) for each in (left, right))
    series = series[:-1].append(pd.to_datetime(["2002-12-16"]))
    assert joined({"k": dates}, {"k": series, "z": series.month}).numbers("z").tolist() == list(dates.month)


def test_numbers_that_could_be_quarters_are_not_matched_as_months():
    months, quarters = range(200101, 200113), [100 * year + q for year in (2001, 2002) for q in (1, 2, 3, 4)]
    sides = [Side(as_table(table), "a.csv", "a") for table in ({"m": months}, {"yq": quarters, "t": quarters})]
    assert Table(Join(*sides, {"m": "yq"})).numbers("t").tolist() == list(np.repeat(quarters[:4], 3))
    with pytest.raises(emf.DataError, match="%Y0%q"):
        Table(Join(*sides, {"m": "t"})).column("yq")
