import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

MONTHS = pd.date_range("1999-01-31", periods=12, freq="ME") + pd.offsets.MonthEnd(6)
QUARTERS = pd.period_range("1999Q3", periods=12, freq="Q")
WEEKDAYS = pd.bdate_range("2001-12-20", periods=14).drop(pd.to_datetime(["2001-12-25", "2002-01-01"]))
CLOCKS = {
    "month ends": (MONTHS, "month"),
    "last trading days": (pd.date_range("1999-07-01", periods=12, freq="BME"), "month"),
    "zoned": (MONTHS.tz_localize("America/New_York"), "month"),
    "python dates": (pd.Index(MONTHS.date), "month"),
    "yyyymm": (MONTHS.strftime("%Y%m").astype(int), "month"),
    "yyyymm floats": (MONTHS.strftime("%Y%m").astype(float), "month"),
    "yyyymm text": (MONTHS.strftime("%Y%m"), "month"),
    "yyyymmdd": (MONTHS.strftime("%Y%m%d").astype(int), "month"),
    "text out of order": (MONTHS.strftime("%b %Y"), "month"),
    "periods": (QUARTERS, "quarter"),
    "yyyyq": (QUARTERS.year * 10 + QUARTERS.quarter, "quarter"),
    "fractions of years": (pd.Index(1999.5 + np.arange(12) / 4), "quarter"),
    "year ends": (pd.date_range("1990", periods=12, freq="YE"), "year"),
    "weeks": (pd.date_range("1999-12-01", periods=12, freq="W-FRI"), "week"),
    "days": (pd.date_range("2000-01-01", periods=12), "day"),
}
LAGGED = "y ~ lag(x) + lead(z, 2) + diff(w), panel(firm, year)"


@pytest.mark.parametrize("errors", ["nw(2)", "dk(2)"])
@pytest.mark.parametrize(("times", "step"), CLOCKS.values(), ids=CLOCKS)
def test_every_calendar_steps_like_years_and_keeps_an_absent_period(panel, assert_same, times, step, errors):
    panel = panel[panel.year != 2005]
    result = emf.fit(f"{LAGGED}, {errors}", panel.assign(year=times[panel.year - 2000]))
    assert_same(result, emf.fit(f"{LAGGED}, {errors}", panel))
    assert f"steps of one {step}" in result.summary()


def test_lags_equal_a_merge_on_the_period(panel, assert_same):
    panel = panel[panel.year != 2005].sample(frac=1, random_state=0)
    earlier = panel[["firm", "year", "x"]].assign(year=panel.year + 2).rename(columns={"x": "x2"})
    assert_same(emf.fit("y ~ lag(x, 2)", panel), emf.fit("y ~ x2", panel.merge(earlier)))


def test_trading_days_skip_weekends_and_holidays(panel, assert_same):
    assert_same(emf.fit(LAGGED, panel.assign(year=WEEKDAYS[panel.year - 2000])), emf.fit(LAGGED, panel))


def test_an_absent_month_of_trading_days_is_a_gap(panel, assert_same):
    days = pd.bdate_range("2001-01-08", periods=6).append(pd.bdate_range("2001-03-05", periods=6))
    apart = panel.assign(year=panel.year + 10 * (panel.year >= 2006))
    assert_same(emf.fit(LAGGED, panel.assign(year=days[panel.year - 2000])), emf.fit(LAGGED, apart))


def test_fiscal_year_ends_step_by_year(panel, assert_same):
    ends = pd.to_datetime({"year": panel.year, "month": panel.firm % 12 + 1, "day": 28})
    for spec in (LAGGED, "fm(y ~ x), nw(1), panel(firm, year)"):
        assert_same(emf.fit(spec, panel.assign(year=ends)), emf.fit(spec, panel))


def test_the_panel_may_come_from_anywhere(panel, assert_same):
    spec, expected = "y ~ lag(x)", emf.fit("y ~ lag(x), panel(firm, year)", panel)
    assert_same(emf.fit(spec, panel, panel=("firm", "year")), expected)
    assert_same(emf.fit(spec, panel.set_index(["firm", "year"])), expected)
    assert_same(emf.fit(spec, panel.set_index(["year", "firm"])), expected)
    assert_same(emf.fit(spec + ", panel(firm, year)", panel, panel=("auditor", "year")), expected)
    inferred = emf.fit(spec, panel.assign(ticker="T" + panel.firm.astype(str)))
    assert_same(inferred, expected)
    assert "inferred from the data: firm by year" in str(inferred.notes)


def test_an_unproven_panel_is_not_guessed(panel, assert_refused):
    assert_refused(
        "y ~ lag(x)", panel.assign(seat=(panel.firm + panel.year) % 40), "panel(firm, year)", "panel(seat, year)"
    )
    assert_refused("y ~ lag(x)", panel.rename(columns={"year": "when"}), "panel(entity, time)")
    assert_refused("y ~ x, nw(2)", panel.drop(columns="firm"), "no pair of columns")


def test_repeats_matter_only_where_time_does(panel, assert_refused):
    repeated = pd.concat([panel, panel.iloc[[0]]])
    assert emf.fit("y ~ x, panel(firm, year)", repeated).nobs == len(repeated)
    for spec in ("y ~ lag(x)", "fm(y ~ x)", "y ~ x, nw(1)"):
        assert_refused(spec + ", panel(firm, year)", repeated, "firm 1 has more than one row", "year 2000")


def test_newey_west_takes_a_series_without_a_clock_in_row_order(panel, assert_same):
    series = panel[["y", "x"]]
    result = emf.fit("y ~ x, nw(3)", series)
    assert_same(result, emf.fit("y ~ x, nw(3), time(t)", series.assign(t=range(len(series)))))
    assert "in their order" in str(result.notes)


def test_a_stray_date_does_not_change_the_clock(panel, assert_same, assert_refused):
    monthly = panel.assign(year=MONTHS[panel.year - 2000])
    stray = monthly.iloc[[3]].assign(year=lambda row: row.year - pd.Timedelta(days=17), y=np.nan)
    for spec in ("fm(y ~ x), nw(3), panel(firm, year)", "y ~ x, dk(3), panel(firm, year)"):
        assert_same(emf.fit(spec, pd.concat([monthly, stray])), emf.fit(spec, monthly))
    assert_refused(LAGGED, pd.concat([monthly, stray]), "more than one row in the month")


def test_fiscal_years_of_52_or_53_weeks(panel, assert_same):
    ends = pd.date_range("1999-06-01", periods=12, freq=pd.offsets.FY5253(weekday=5, startingMonth=12))
    assert ends.year.has_duplicates
    assert_same(emf.fit(LAGGED, panel.assign(year=ends[panel.year - 2000])), emf.fit(LAGGED, panel))


def test_lags_that_reach_no_period_are_refused(panel, assert_refused):
    day_numbers = panel.assign(year=(panel.year - 1960) * 365)
    assert_refused("fm(y ~ x), nw(3), panel(firm, year)", day_numbers, "would correct nothing")


def test_a_panel_in_doubtful_order_is_questioned(panel, assert_refused):
    assert "swapped" in str(emf.fit("fm(y ~ x), panel(year, firm)", panel).notes)
    assert_refused("y ~ lag(x)", panel, "entity and then the time", panel={"firm", "year"})


def test_dates_in_the_wrong_unit_are_refused(panel, assert_refused):
    table = panel.assign(date=(panel.year.to_numpy() * 10**12).astype("datetime64[s]"))
    assert_refused("y ~ year(date)", table, "`date`", "unit")


@pytest.mark.parametrize("jitter", [1, 120])
def test_waves_in_every_second_year_are_two_steps_apart(panel, assert_same, assert_refused, jitter):
    early = pd.to_timedelta(np.random.default_rng(0).integers(0, jitter, len(panel)), "D")
    dated = panel.assign(year=pd.date_range("2000-06-30", periods=12, freq="24ME")[panel.year - 2000] - early)
    keys = {"panel": ("firm", "year")}
    assert_refused("y ~ lag(x)", dated, "a step is one year", **keys)
    assert_refused("y ~ x, dk(1)", dated, "closer than 2 steps", **keys)
    assert_same(emf.fit("y ~ lag(x, 2)", dated, **keys), emf.fit("y ~ lag(x)", panel, **keys))
    assert_same(means := emf.fit("fm(y ~ x)", dated, **keys), emf.fit("fm(y ~ x)", panel, **keys))
    assert "one year (rows are 2 apart)" in means.summary()


def test_yearly_interviews_on_any_day_of_a_season(panel, assert_same):
    late = pd.to_timedelta(np.random.default_rng(0).integers(0, 200, len(panel)), "D")
    dates = pd.date_range("2000-03-01", periods=12, freq="12MS")[panel.year - 2000] + late
    assert_same(emf.fit(LAGGED, panel.assign(year=dates)), emf.fit(LAGGED, panel))


def test_scattered_events_keep_a_clock_of_days(panel):
    days = pd.Timestamp("2000-01-01") + pd.to_timedelta(np.random.default_rng(0).permutation(9000)[: len(panel)], "D")
    assert "steps of one day" in emf.fit("y ~ x, dk(5), panel(firm, year)", panel.assign(year=days)).summary()


def test_the_date_that_stands_for_no_end(panel):
    ends = np.where(panel.firm > 10, "9999-12-31", "2003-01-01").astype("datetime64[s]")
    assert emf.fit('y ~ x, where(end > "2005-01-01")', panel.assign(end=ends)).nobs == (panel.firm > 10).sum()


@pytest.mark.parametrize("years", [slice(0, 12), slice(3, 7)])
def test_new_rows_keep_the_fitted_fiscal_years(panel, years):
    ends = pd.date_range(
        "1999-06-01", periods=12, freq=pd.offsets.FY5253(weekday=5, startingMonth=12, variation="nearest")
    )
    dated, spec = panel.assign(year=ends[panel.year - 2000]), "y ~ lag(x), panel(firm, year)"
    is_new = dated.year.isin(ends[years])
    np.testing.assert_allclose(emf.fit(spec, dated).predict(dated[is_new]), emf.fit(spec, panel).predict(panel[is_new]))


def test_a_series_with_most_months_absent_still_steps_by_month(assert_same):
    months = np.cumsum([0, 1, 2, 5, 3, 1, 7, 2, 4, 1, 6, 3, 1, 9])
    x, y = np.random.default_rng(0).normal(size=(2, len(months)))
    third_fridays = pd.date_range("2001-01-01", periods=50, freq="WOM-3FRI")[months]
    dated, numbered = (emf.fit("y ~ lag(x), time(t)", {"t": t, "x": x, "y": y}) for t in (third_fridays, months))
    assert_same(dated, numbered)


def test_the_hours_of_a_panel_are_steps(panel, assert_same):
    hours = pd.date_range("2001-01-08 09:00", periods=12, freq="5h")
    assert_same(emf.fit(LAGGED, panel.assign(year=hours[panel.year - 2000])), emf.fit(LAGGED, panel))


def test_a_few_four_week_periods_are_not_months():
    series = {"t": pd.date_range("2001-01-14", periods=5, freq="4W"), "y": [1.0, 3, 2, 6, 4]}
    assert "steps of one 28-day period" in emf.fit("y ~ lag(y), time(t)", series).summary()
