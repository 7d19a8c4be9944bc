"""Periods that are not the calendar's: fiscal years, time zones, half-years and repeated rows."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

BY_YEAR, BY_DATE = {"panel": ("firm", "year")}, {"panel": ("firm", "date")}


@pytest.fixture
def firms():
    rng, (firm, age) = np.random.default_rng(0), np.divmod(np.arange(400), 10)
    on, (x, noise) = (firm < 20) & (age >= 5), rng.normal(size=(2, 400))
    table = pd.DataFrame({"firm": firm, "year": 2000 + age, "on": on * 1, "x": x})
    months = pd.to_datetime(table[["year"]].assign(month=np.array([12, 12, 6, 9])[firm % 4], day=1))
    return table.assign(y=on * (1 + firm % 4) + age + x + noise, date=months + pd.offsets.MonthEnd(0))


@pytest.mark.parametrize(
    "spec",
    ["fe(y ~ x, effects=both)", "fe(y ~ x, effects=time)", *(f"did(y ~ on, method={m})" for m in ("twfe", "sunab"))],
)
def test_effects_of_time_are_those_of_periods(firms, assert_same, spec):
    assert_same(emf.fit(spec, firms, **BY_DATE), emf.fit(spec, firms, **BY_YEAR))


def test_a_written_grouping_by_dates_points_to_their_periods(firms, assert_same):
    assert "write `period(date)`" in emf.fit("y ~ x | firm + date", firms, **BY_DATE).notes[-1]
    found = emf.fit("y ~ winsor(x, 0.1, by=period(date)) | period(date), cluster(period(date))", firms, **BY_DATE)
    expected = emf.fit("y ~ winsor(x, 0.1, by=year) | year, cluster(year)", firms)
    assert_same(found, expected)
    assert not found.notes and list(found.fixef()["period(date)"].index.year) == list(range(2000, 2010))
    np.testing.assert_allclose(found.predict(firms[2::7]), expected.predict(firms[2::7]))


@pytest.mark.parametrize(
    ("times", "law"),
    [
        (pd.date_range("2000-06-30", periods=10, freq="YE-JUN"), "2004-09-01"),
        (pd.date_range("2000-06-30", periods=10, freq="YE-JUN"), "2005-06-01"),
        (pd.date_range("1999-07-01", periods=10, freq="YS-JUL"), "2005-03-01"),
        (pd.date_range("2000-01-01", periods=10, freq="YS"), "2005-12-31"),
        (pd.period_range("2000", periods=10, freq="Y-JUN"), "2005-03-01"),
        (pd.period_range("2000", periods=10, freq="Y-JUN"), 2005),
        (pd.Index(range(200006, 201000, 100)), "2004-09-01"),
        (pd.date_range("2000-01-31", periods=10, freq="QE-JAN"), "2001-02-15"),
        (pd.date_range("2000-03-01", periods=10, freq="3MS"), "2001-04-15"),
        (pd.date_range("2000-01-05", periods=10, freq="W-WED"), "2000-02-03"),
        (pd.date_range("2000-01-03", periods=10, freq="W-MON"), "2000-02-11"),
        (pd.date_range("2000-01-01", periods=10, freq="MS", tz="Asia/Tokyo"), "2000-05-31 20:00Z"),
    ],
)
def test_a_cohort_begins_in_the_period_that_holds_its_date(firms, assert_same, times, law):
    first = pd.Series(pd.Timestamp(law) if isinstance(law, str) else law, firms.index).where(firms.firm < 20)
    table = firms.assign(date=times[firms.year - 2000], law=first)
    assert_same(emf.fit("y ~ cohort(law)", table, **BY_DATE), emf.fit("y ~ on", firms))


def test_lags_and_predictions_pass_through_a_repeated_hour_in_any_zone():
    hours = pd.date_range("2021-11-05", periods=100, freq="h", tz="America/New_York")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["y", "x"]).assign(t=hours)
    result = emf.fit("y ~ lag(x) + C(day(t)), time(t)", table)
    expected = emf.fit("y ~ earlier + C(day)", table.assign(earlier=table.x.shift(), day=hours.day)).predict()
    for new in (None, table, table.assign(t=hours.tz_convert("UTC"))):
        np.testing.assert_allclose(result.predict(new), expected)


def test_where_may_choose_among_an_entitys_rows_in_a_period(firms, assert_same, assert_refused):
    both = pd.concat([firms.assign(format="FS", x=0.0)[::3], firms.assign(format="INDL")])
    assert_same(
        emf.fit('y ~ lag(x), where(format == "INDL")', both, **BY_YEAR), emf.fit("y ~ lag(x)", firms, **BY_YEAR)
    )
    late = emf.fit('y ~ lag(x), where(year > 2003 and format == "INDL")', both, **BY_YEAR)
    assert_same(late, expected := emf.fit("y ~ lag(x), where(year > 2003)", firms, **BY_YEAR))
    np.testing.assert_allclose(late.predict(firms[9::10]), expected.predict(firms[9::10]))
    assert_refused("y ~ lag(x), where(year > 2003)", both, "more than one row", **BY_YEAR)


@pytest.mark.parametrize("spec", ["y ~ x, dk", "y ~ x, nw", "fm(y ~ x), nw"])
def test_a_chosen_lag_counts_waves(firms, assert_same, assert_refused, spec):
    waves = firms.assign(year=2 * firms.year - 2000)
    assert_same(emf.fit(spec, waves, **BY_YEAR), emf.fit(spec, firms, **BY_YEAR))
    assert_refused("y ~ lag(x)", waves, "write `lag(x, 2)`", **BY_YEAR)


def test_a_folder_tells_long_identifiers_apart(firms, tmp_path, assert_same):
    (table := firms.assign(firm=firms.firm + 2**60)).to_parquet(tmp_path / "part.parquet")
    assert_same(emf.fit("fm(y ~ lag(x))", tmp_path, **BY_DATE), emf.fit("fm(y ~ lag(x))", table, **BY_YEAR))
