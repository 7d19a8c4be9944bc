"""The same panel gives the same numbers under every spelling of its time."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.compiler.derived import with_column
from emfdsl.data.table import as_table

PERIODS = 60
KEYS = {"panel": ("firm", "t")}
SPECS = [
    "y ~ lag(x) + lead(x, 2), nw(2)",
    "fm(y ~ x), nw(3)",
    "fe(y ~ x, effects=both), cluster(t)",
    "fd(y ~ x), dk(2)",
    "did(y ~ cohort(first), method=twfe)",
    "y ~ I(t >= first), cluster(firm, t)",
]


def dates(frequency, start="2003-01-01", **options):
    return pd.date_range(start, periods=PERIODS, freq=frequency, **options)


def numbered(times, layout):
    return times.strftime(layout).astype(int)


QUARTERS, STEPS = pd.period_range("2003Q1", periods=PERIODS, freq="Q"), np.arange(PERIODS)
TRADING_DAYS = pd.bdate_range("2003-01-01", periods=25 * PERIODS)
SPELLINGS = {
    "month ends": dates("ME"),
    "last trading days": dates("BME"),
    "third Fridays": dates("WOM-3FRI"),
    "months": dates("ME").to_period("M"),
    "yyyymm": numbered(dates("ME"), "%Y%m"),
    "yyyymmdd": numbered(dates("BME"), "%Y%m%d"),
    "yyyy.mm": dates("ME").strftime("%Y.%m").astype(float),
    "Jan 2003": dates("ME").strftime("%b %Y"),
    "two-digit years": dates("ME").strftime("%m/%d/%y"),
    "every second month": dates("2ME"),
    "quarters": QUARTERS,
    "fiscal quarters": pd.period_range("2003Q1", periods=PERIODS, freq="Q-JAN"),
    "2003Q1": QUARTERS.astype(str),
    "yyyyq": QUARTERS.year * 10 + QUARTERS.quarter,
    "half-years": dates("6ME", "1990-06-30"),
    "2003H1": pd.Index([f"{1990 + step // 2}H{step % 2 + 1}" for step in STEPS]),
    "halves as fractions": pd.Index(1990 + STEPS / 2),
    "years": pd.Index(1960 + STEPS),
    "weeks": dates("W-FRI"),
    "Stata's weeks": pd.DatetimeIndex(
        [pd.Timestamp(2003 + w // 52, 1, 1) + pd.Timedelta(weeks=w % 52) for w in STEPS + 30]
    ),
    "fortnights": dates("2W"),
    "every fourth week": dates("4W"),
    "every fifth week": dates("5W"),
    "every 30 days": dates("30D"),
    "every 21 trading days": TRADING_DAYS[::21][:PERIODS],
    "every 5 trading days, with holidays": TRADING_DAYS.delete(np.s_[::27])[::5][:PERIODS],
    "twice a month": dates("SME"),
    "three times a month": pd.DatetimeIndex(
        [pd.Timestamp(2003 + s // 36, s // 3 % 12 + 1, s % 3 * 10 + 1) for s in STEPS]
    ),
    "calendar days": dates("D"),
    "closes with offsets": dates("W-FRI", "2003-01-03 16:00", tz="America/New_York").map(pd.Timestamp.isoformat),
}


@pytest.fixture(scope="module")
def numbered_panel():
    rng, (firm, t) = np.random.default_rng(0), np.divmod(np.arange(12 * PERIODS), PERIODS)
    table = pd.DataFrame({"firm": firm, "t": t + 1, "first": np.array([20, 35, 50, 59])[firm % 4]})
    table[["x", "y"]] = rng.normal(size=(len(table), 2))
    return table[(rng.random(len(table)) > 0.05) & (table.t != 41)].sample(frac=1, random_state=0)


def spelt(table, times):
    return table.assign(t=times[table.t - 1], first=times[table["first"] - 1])


@pytest.mark.parametrize("times", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_numbers_of_numbered_periods(numbered_panel, assert_same, times):
    for spec in SPECS:
        assert_same(emf.fit(spec, spelt(numbered_panel, times), **KEYS), emf.fit(spec, numbered_panel, **KEYS))


@pytest.mark.parametrize("name", ["2003Q1", "Jan 2003", "2003H1", "two-digit years", "closes with offsets"])
def test_a_text_file_keeps_the_meaning(numbered_panel, assert_same, tmp_path, name):
    spelt(numbered_panel, SPELLINGS[name]).to_csv(path := tmp_path / "panel.csv", index=False)
    for spec in SPECS:
        assert_same(emf.fit(spec, path, **KEYS), emf.fit(spec, numbered_panel, **KEYS))


@pytest.mark.parametrize("frequency", ["BME", "6ME", "4W", "SME"])
def test_entities_may_date_a_period_differently(numbered_panel, assert_same, frequency):
    table = spelt(numbered_panel, dates(frequency, "2003-06-15"))
    table["t"] -= pd.to_timedelta(table.firm % 3, "D")
    for spec in SPECS[:4]:
        assert_same(emf.fit(spec, table, **KEYS), emf.fit(spec, numbered_panel, **KEYS))


def test_clusters_of_dates_are_periods_however_they_are_asked_for(numbered_panel, assert_same, tmp_path):
    table = spelt(numbered_panel, dates("ME")).drop(columns="first").rename(columns={"t": "date"})
    table["date"] -= pd.to_timedelta(table.firm % 3, "D")
    table.to_parquet(tmp_path / "part.parquet")
    expected, keys = emf.fit("y ~ x, cluster(t)", numbered_panel), {"panel": ("firm", "date")}
    assert_same(emf.fit("y ~ x, cluster(date)", table), expected)
    assert_same(emf.fit("y ~ x", table, **keys).with_errors("cluster(date)"), expected)
    assert_same(emf.fit("y ~ x, cluster(date)", tmp_path, **keys), expected)
    assert_same(emf.fit("y ~ x", tmp_path, **keys).with_errors("cluster(date)"), expected)
    assert emf.fit("y ~ x, cluster(I(date))", table, **keys).overview.clusters == {"I(date)": table.date.nunique()}


def test_quarters_that_could_be_months_need_a_name_or_a_step(numbered_panel, assert_same, assert_refused):
    table, spec = spelt(numbered_panel, QUARTERS.year * 100 + QUARTERS.quarter), "y ~ lag(x) + cohort(first)"
    expected = emf.fit(spec, numbered_panel, **KEYS)
    assert_refused(spec, table, "200304", "step=quarter", **KEYS)
    assert_same(emf.fit(f"{spec}, panel(firm, t, step=quarter)", table), expected)
    assert_same(emf.fit(spec, table.rename(columns={"t": "yq"}), panel=("firm", "yq")), expected)
    assert_same(emf.fit("fe(y ~ x)", table, **KEYS), emf.fit("fe(y ~ x)", numbered_panel, **KEYS))
    assert emf.fit("y ~ lag(x), panel(firm, t, step=month)", table).nobs < 0.8 * expected.nobs


def test_uneven_meetings_follow_each_other(numbered_panel, assert_same):
    table = numbered_panel.assign(t=numbered_panel.t.rank(method="dense").astype(int))
    meetings = pd.Timestamp("2003") + pd.to_timedelta(np.random.default_rng(0).integers(20, 120, PERIODS).cumsum(), "D")
    assert_same(emf.fit(SPECS[0], spelt(table, meetings), **KEYS), emf.fit(SPECS[0], table, **KEYS))
    declared = emf.fit("y ~ lag(x), panel(firm, t, step=observed)", numbered_panel)
    assert_same(declared, emf.fit("y ~ lag(x)", table, **KEYS))


def test_cycles_that_entities_do_not_share_are_refused(numbered_panel, assert_refused):
    table = spelt(numbered_panel, dates("4W"))
    table["t"] += pd.to_timedelta(7 * (table.firm % 4), "D")
    assert_refused("y ~ lag(x)", table, "28 days apart", "step=", **KEYS)


def test_an_effect_of_time_merges_an_entitys_two_dates_only_when_told_to(numbered_panel, assert_refused):
    table = spelt(numbered_panel, dates("ME"))
    table = pd.concat([table, table[:1].assign(t=lambda row: row.t - pd.Timedelta(days=17))])
    assert_refused("fe(y ~ x, effects=both)", table, "two dates in the month", "step=month", **KEYS)
    assert emf.fit("fe(y ~ x, effects=both), panel(firm, t, step=month)", table).nobs == len(table)


@pytest.mark.parametrize("spec", ["y ~ lag(x)", "fd(y ~ x)", "y ~ rollbeta(y, x, window=5, min=5)"])
def test_stocks_skip_weekends_and_holidays_beside_a_coin(spec, assert_same, tmp_path):
    days = pd.date_range("2021-01-01", periods=70)
    open_days = pd.bdate_range("2021-01-01", days[-1]).delete([11, 31])
    calendars = {"coin": days, "a": open_days, "b": open_days.delete(20), "new": open_days[-4:]}
    table = pd.concat([pd.DataFrame({"firm": firm, "t": own}) for firm, own in calendars.items()], ignore_index=True)
    table[["x", "y"]] = np.random.default_rng(0).normal(size=(len(table), 2))
    counted = table.assign(t=np.where(table.firm == "coin", days.get_indexer(table.t), open_days.get_indexer(table.t)))
    table.to_parquet(tmp_path / "part.parquet")
    for data in (table, tmp_path):
        assert_same(emf.fit(spec, data, **KEYS), emf.fit(spec, counted, **KEYS))


@pytest.mark.parametrize("frequency", ["4W", "SME", "2ME", "6ME"])
def test_forecasts_go_on_at_the_series_own_pace(frequency):
    times = dates(frequency, "1990-06-15")
    table = pd.DataFrame({"t": times[:-3], "y": np.random.default_rng(0).normal(size=PERIODS - 3)})
    assert list(emf.fit("arima(y ~ 1, order=[1, 0, 0]), time(t)", table).forecast(3).index) == list(times[-3:])


def value(expression, **columns):
    return with_column(as_table(columns), "value", expression).numbers("value").tolist()


@pytest.mark.parametrize(
    ("later", "earlier", "expected"),
    [
        ([200101, 200203], [200012, 200012], [1, 15]),
        ([20010101, 20010301], [20001231, 20001231], [1, 60]),
        ([20011, 20023], [20004, 20004], [1, 7]),
        (["2001-01", "2002-03"], [200012, 200012], [1, 15]),
        (pd.PeriodIndex(["2001Q1", "2002Q3"], freq="Q"), ["2000Q4", "2000Q4"], [1, 7]),
        (pd.to_datetime(["2001-01-01", "2001-03-01"]), [20001231, 20001231], [1, 60]),
        (
            ["2021-03-01T09:00-05:00", "2021-07-01T09:00-04:00"],
            ["2021-03-01T09:00+01:00", "2021-07-01T01:00Z"],
            [0.25, 0.5],
        ),
        ([200101, 200250], [200012, 200012], [89, 238]),
    ],
)
def test_a_difference_of_times_is_in_their_own_unit(later, earlier, expected):
    assert value("a - b", a=later, b=earlier) == expected
    assert value("1 + a - 1 - b", a=later, b=earlier) == expected


def test_whole_numbers_are_times_only_against_another_time():
    months = {"m": [200012, 200101], "d": [20001231, 20010131]}
    assert value("m - 100", **months) == [199912, 200001]
    assert value("floor(m/100)", **months) == [2000, 2001]
    assert value("m - 200012", **months) == value('m - "2000-12"', **months) == [0, 1]
    assert value("diff(m)", m=months["m"], year=[2000, 2001])[1] == 1
    assert value("yearmonth(d) - yearmonth(2000, 11)", **months) == [1, 2]
    with pytest.raises(emf.DataError, match=r"(?s)no unit.*yearmonth\(d\)"):
        value("d - m", **months)


@pytest.mark.parametrize(("name", "cutoff"), [("yyyymm", 200507), ("months", '"2005-07"'), ("calendar days", 20030131)])
def test_a_running_variable_of_times_counts_their_steps(numbered_panel, assert_same, name, cutoff):
    result = emf.fit(f"rd(y ~ t, cutoff={cutoff})", spelt(numbered_panel, SPELLINGS[name]))
    assert_same(result, emf.fit("rd(y ~ t, cutoff=31)", numbered_panel))


def test_zero_is_a_cohort_where_it_is_a_period_and_never_is_missing(numbered_panel, assert_same, assert_refused):
    spec, table = "did(y ~ cohort(first))", numbered_panel.replace({"first": {59: np.nan}})
    centred = table.assign(t=table.t - 35, first=table["first"] - 35)
    assert_same(emf.fit(spec, centred, **KEYS), emf.fit(spec, table, **KEYS))
    assert_refused(spec, centred.fillna({"first": 0}), "could mean never", **KEYS)
    from_zero = table.assign(t=table.t - 1, first=(table["first"] - 1).fillna(0))
    assert_same(emf.fit(spec, from_zero, **KEYS), emf.fit(spec, table, **KEYS))


def test_a_fiscal_year_that_ended_before_a_reform_is_not_treated(numbered_panel, assert_refused):
    table = spelt(numbered_panel, dates("YE", "1960")).assign(first=pd.Timestamp("1990-09-15"))
    table["t"] = table.t.where(table.firm % 2 == 0, table.t - pd.offsets.MonthEnd(6))
    assert_refused("y ~ cohort(first)", table, "1990-06-30", "coalesce(t >= first, 0)", **KEYS)


def test_new_rows_are_read_as_the_fitted_ones_were(numbered_panel):
    rng = np.random.default_rng(0)
    amounts = numbered_panel.assign(price=rng.integers(150_000, 230_000, len(numbered_panel)), loan=180_005)
    result = emf.fit("y ~ 0 + I(price - loan)", amounts)
    assert result.predict({"price": [200_010], "loan": [180_005]}).iloc[0] == pytest.approx(
        20_005 * result.coef().iloc[0]
    )
    quarters = spelt(numbered_panel, QUARTERS.year * 100 + QUARTERS.quarter).rename(columns={"t": "yq"})
    result = emf.fit("y ~ I(yq - first)", quarters)
    np.testing.assert_allclose(result.predict(quarters[:2]), result.predict()[quarters.index[:2]])


@pytest.mark.parametrize(("frequency", "every"), [("ME", 3), ("B", 5), ("4W", 2)])
def test_new_rows_keep_the_fitted_clock(numbered_panel, frequency, every):
    result = emf.fit("y ~ lag(x)", spelt(numbered_panel, dates(frequency)), **KEYS)
    later = dates(frequency, "2015-01-01")
    for times, expected in ((later[::every], 0), (later, PERIODS - 1)):
        new = pd.concat([pd.DataFrame({"firm": firm, "t": times, "x": 1.0}) for firm in range(100, 200)])
        assert result.predict(new).count() == 100 * expected


def test_times_of_day_that_differ_by_entity_do_not_split_a_period(numbered_panel, assert_same):
    for frequency in ("ME", "D"):
        table = spelt(numbered_panel, dates(frequency))
        table["t"] += pd.to_timedelta(9 + table.firm, "h")
        assert_same(emf.fit(SPECS[0], table, **KEYS), emf.fit(SPECS[0], numbered_panel, **KEYS))


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (numbered(dates("W-FRI"), "%G%V"), "unknown spelling"),
        (numbered(dates("D", "2013-01-01"), "%y%m%d"), "unknown spelling"),
        (numbered(dates("ME"), "%Y%m").where(STEPS > 0, 0), "also 0"),
        (pd.Index(QUARTERS.year + QUARTERS.quarter / 100), "could be a quarter"),
        (dates("MS", "2015-01-01").strftime("%y/%m/%d"), "year seems to come first"),
    ],
)
def test_dates_that_would_be_miscounted_are_refused(numbered_panel, assert_refused, times, words):
    assert_refused("y ~ lag(x)", spelt(numbered_panel, times), words, **KEYS)


def test_arithmetic_on_numbered_dates_and_on_amounts_stays_plain():
    months = list(range(200101, 200113)) + list(range(200201, 200213))
    assert value("m - 100*floor(m/100)", m=months) == [month % 100 for month in months]
    assert value("a - b", a=[200001, 175001, 220001], b=[190001, 165001, 160001]) == [10_000, 10_000, 60_000]
    assert sum(value("m in [200201, 2001]", m=months)) == 13
    assert value("yq >= m", yq=[200101, 200102, 200103, 200104, 200201], m=[200107] * 5) == [0, 0, 1, 1, 1]
    with pytest.raises(emf.DataError, match="is no date"):
        value("m >= 2001.06", m=months)


@pytest.mark.parametrize(("score", "cutoff"), [("I(g - 3)", 0.3), ("widened", 3.3)])
def test_a_row_at_the_cutoff_is_treated_whatever_its_rounding(score, cutoff):
    rng = np.random.default_rng(0)
    g = rng.integers(20, 45, 2000) / 10
    table = {"g": g, "widened": g.astype(np.float32).astype(float), "y": 2 * (g >= 3.3) + rng.normal(0, 0.1, 2000)}
    assert emf.fit(f"rd(y ~ {score}, cutoff={cutoff}, bw=0.55)", table).coef().iloc[0] == pytest.approx(2, abs=0.1)


def test_a_missing_date_of_a_four_week_cycle_is_a_gap_though_months_would_hide_it():
    times = pd.date_range("2001-01-02", periods=14, freq="28D").delete(1)
    table = pd.DataFrame({"t": times, "x": np.arange(13.0), "y": np.arange(13.0) ** 2})
    assert emf.fit("y ~ lag(x), time(t)", table).nobs == 11


@pytest.mark.parametrize(
    ("week", "beside"),
    [
        ("Sun Mon Tue Wed Thu", "Mon Tue Wed Thu Fri"),
        ("Mon Tue Wed Thu Fri Sat", "1111111"),
        ("Sun Mon Tue Wed Thu Fri", "1111111"),
        ("Sun Mon Tue Wed Thu Sat", "1111111"),
    ],
)
def test_each_market_steps_over_its_own_days_of_rest(week, beside, assert_same):
    markets = [
        pd.DataFrame(
            {"firm": firm, "t": pd.bdate_range("2021-01-04", periods=70, freq="C", weekmask=mask), "count": range(70)}
        )
        for firm, mask in enumerate([week, beside])
    ]
    table = pd.concat(markets, ignore_index=True)
    table[["x", "y"]] = np.random.default_rng(0).normal(size=(len(table), 2))
    assert_same(emf.fit("y ~ lag(x)", table, **KEYS), emf.fit("y ~ lag(x), panel(firm, count)", table))


def test_markets_that_never_shut_are_not_said_to_skip_days(panel):
    daily = panel.assign(t=pd.date_range("2021-01-01", periods=12)[panel.year - 2000])
    assert "skips" not in emf.fit("y ~ lag(x)", daily, **KEYS).summary()
