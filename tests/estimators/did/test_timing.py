"""When a treatment begins, and which entities and periods can be compared."""

import pandas as pd
import pytest


def months(values, form):
    """Years as months that run across a new year."""
    periods = pd.PeriodIndex.from_ordinals(values - 2001 + 368, freq="M")
    starts = periods.to_timestamp()
    forms = {"yyyymm": periods.year * 100 + periods.month, "text": starts.strftime("%Y-%m-%d"), "period": periods}
    forms |= {"end": starts + pd.offsets.MonthEnd(), "middle": starts + pd.Timedelta(days=14)}
    return pd.Series(forms[form], values.index).where(values > 0)


@pytest.mark.parametrize("method", ["cs", "sunab", "twfe"])
@pytest.mark.parametrize(
    ("time", "first"), [("yyyymm", "yyyymm"), ("end", "middle"), ("end", "yyyymm"), ("period", "text"), ("text", "end")]
)
def test_event_time_follows_the_clock_however_times_are_written(fit, make, method, time, first):
    df = make(firsts=(0, 2003, 2005, 2012), holes=0.1).query("year != 2005")  # one cohort in a gap, one after the end
    spec = f"did(y ~ cohort(first), method={method})"
    dated = fit(spec, df.assign(year=months(df.year, time), first=months(df["first"], first)))
    pd.testing.assert_frame_equal(dated.aggregate("event").tidy(), fit(spec, df).aggregate("event").tidy())


def test_years_and_dates_mix(fit, balanced, numbers):
    def dates(years, day):
        return pd.to_datetime(years.astype(str) + day, errors="coerce", format="%Y-%m-%d")

    expected = numbers(fit("did(y ~ cohort(first))"))
    for changed in ({"year": dates(balanced.year, "-12-31")}, {"first": dates(balanced["first"], "-06-15")}):
        assert numbers(fit("did(y ~ cohort(first))", balanced.assign(**changed))) == pytest.approx(expected)


def test_a_cohort_on_a_weekend_starts_on_the_next_trading_day(fit, balanced, numbers):
    days = dict(enumerate(pd.bdate_range("2020-01-02", periods=8), 2001))
    first = balanced["first"].map(days | {2003: pd.Timestamp("2020-01-04")})
    dated = fit("did(y ~ cohort(first))", balanced.assign(year=balanced.year.map(days), first=first))
    assert numbers(dated.aggregate("event")) == pytest.approx(numbers(fit("did(y ~ on)").aggregate("event")))
    assert "g[2020-01-06]" in dated.aggregate("group").coef()


def test_a_status_is_dated_by_rows_that_lack_the_outcome_and_noted_where_rows_are_absent(fit, balanced, numbers):
    gap = (balanced.firm == 1) & (balanced.year == 2003)
    df = balanced.assign(y=balanced.y.mask(gap))
    assert numbers(fit("did(y ~ on)", df)) == pytest.approx(numbers(fit("did(y ~ cohort(first))", df)))
    assert "during a gap in the rows of 1 entity" in fit("did(y ~ on)", balanced[~gap]).notes[0]


def test_a_switch_off_outside_the_sample_does_no_harm(fit, balanced):
    df = balanced.assign(on=balanced.on * (balanced.year < 2008))
    assert fit("did(y ~ on), where(year < 2008)", df).nobs == 120 * 7


@pytest.mark.parametrize("method", ["cs", "sunab"])
@pytest.mark.parametrize("treatment", ["on", "cohort(first)"])
def test_firms_treated_from_the_start_are_dropped_and_counted(fit, make, numbers, method, treatment):
    df, spec = make(firsts=(0, 1990, 2001, 2004)), f"did(y ~ {treatment}, method={method})"
    result = fit(spec, df)
    assert result.notes[0].startswith("480 rows dropped: their entity is treated from the start")
    assert numbers(result) == pytest.approx(numbers(fit(spec, df[df["first"].isin([0, 2004])])))


def test_with_no_firm_never_treated_the_last_cohort_is_the_control(fit, balanced, numbers):
    df = balanced[balanced["first"] > 0]
    result = fit("did(y ~ on, method=sunab)", df)
    assert numbers(result) == pytest.approx(numbers(fit("did(y ~ on, method=sunab)", df[df.year < 2006])))
    assert "the last cohort, 2006" in result.notes[0]
    assert "`e[-5]` dropped" in " ".join(fit("did(y ~ on, method=twfe)", df).aggregate("event").notes)


@pytest.mark.parametrize("method", ["cs", "sunab"])
def test_cells_with_no_control_are_left_out_and_named(fit, balanced, method):
    result = fit(f"did(y ~ on, method={method})", balanced.query("first > 0 or year < 2008"))
    assert "3 cells left out" in result.notes[0]
    shorter = fit(f"did(y ~ on, method={method}), where(year < 2008)")
    assert result.coef()["ATT"] == pytest.approx(shorter.coef()["ATT"])
