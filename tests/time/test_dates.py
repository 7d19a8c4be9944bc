import datetime

import pandas as pd
import pytest

from emfdsl.compiler.derived import with_column
from emfdsl.data.table import as_table
from emfdsl.errors import DataError
from emfdsl.time.spellings import parse_dates


def parsed(*texts):
    dates = parse_dates(pd.Index(texts), "when")
    return None if dates is None else list(dates)


def stamps(*texts):
    return [pd.Timestamp(text) for text in texts]


@pytest.mark.parametrize(
    "text",
    [
        *["2001-01-31", "2001/1/31", "2001.01.31", " 2001-01-31 ", "2001-01-31 00:00:00-05:00", "2001-Jan-31"],
        *["31jan2001", "31JAN2001:00:00:00", "31-Jan-01", "31 January 2001", "Jan 31, 2001", "January 31st, 2001"],
        *["31/01/2001", "1/31/2001", "1/31/01", "31-01-2001", "31.1.2001", "31.01.01", "1/31/2001 12:00:00 AM"],
    ],
)
def test_spellings_of_a_day(text):
    assert parsed(text) == stamps("2001-01-31")


@pytest.mark.parametrize("text", ["2001-04", "2001m4", "2001M04", "Apr 2001", "Apr-01", "4/2001"])
def test_spellings_of_a_month(text):
    assert parsed(text) == [pd.Period("2001-04")]


@pytest.mark.parametrize("text", ["2001q2", "Q2 2001"])
def test_spellings_of_a_quarter(text):
    assert parsed(text) == [pd.Period("2001Q2")]


def test_times_of_day():
    assert parsed("2001-01-31T09:30:15.25", "1/31/2001 4:05 PM") == stamps("2001-01-31 09:30:15.25", "2001-01-31 16:05")
    assert parsed("2001-01-31 09:30+05:30") == stamps("2001-01-31 04:00Z")
    with pytest.raises(DataError, match="has none"):
        parsed("2001-01-31T09:30Z", "2001-01-31T10:30")


@pytest.mark.parametrize(
    ("pattern", "texts", "expected"),
    [
        ("%Y.%m", ["1871.01", "1871.1", "1871.11"], ["1871-01", "1871-10", "1871-11"]),
        ("%Y.%m", ["1871.1", "1871.2"], ["1871-01", "1871-02"]),
        ("%Y0%q", ["201004"], ["2010Q4"]),
        ("%d/%m/%Y", ["01/02/2001"], ["2001-02-01 00:00:00"]),
    ],
)
def test_a_pattern_overrides_every_guess(pattern, texts, expected):
    assert list(map(str, parse_dates(pd.Index(texts), "when", pattern))) == expected


@pytest.mark.parametrize(
    "texts",
    [[], ["AAPL"], ["May"], ["200101"], ["1.2.3"], ["2001-02-30"], ["2012-13"], ["2001-01-31", "soon"]],
)
def test_other_text_is_not_dates(texts):
    assert parsed(*texts) is None


def test_one_date_settles_the_order_for_all():
    assert parsed("01/02/2001", "13/02/2001") == stamps("2001-02-01", "2001-02-13")
    assert parsed("01/02/2001", "02/13/2001") == stamps("2001-01-02", "2001-02-13")
    assert parsed("13/02/2001", "02/13/2001") is None


def test_dots_put_the_day_first():
    assert parsed("01.02.2001") == stamps("2001-02-01")


def test_doubtful_order_is_an_error_that_names_the_column():
    with pytest.raises(DataError, match=r"Day and month.*`when`.*01/02/2001"):
        parsed("01/01/2001", "01/02/2001", "01/03/2001")


@pytest.mark.parametrize("layout", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("step", ["MS", "QS", "YS"])
def test_years_of_month_starts_are_not_in_doubt(layout, step):
    dates = pd.date_range("2001-01-01", periods=20, freq=step)
    assert parsed(*dates.strftime(layout)) == list(dates)


def test_two_digit_years_stay_in_one_span():
    years = range(1955, 2021)
    assert [date.year for date in parsed(*(f"31-Dec-{year % 100:02}" for year in years))] == list(years)


@pytest.mark.parametrize("years", [range(1926, 1949), range(1935, 2021), range(2015, 2096)])
def test_two_digit_years_that_could_start_before_1950_need_a_pivot(years):
    texts = pd.Index([f"12/31/{year % 100:02}" for year in years])
    with pytest.raises(DataError, match=rf"century.*`when`(?s:.*)pivot\({years[-1]}\)"):
        parse_dates(texts, "when")
    assert list(parse_dates(texts, "when", pivot=years[-1]).year) == list(years)


def test_midnights_with_changing_offsets_are_their_local_dates():
    moments = [datetime.datetime.fromisoformat(text) for text in ("2001-03-01T00:00+01:00", "2001-04-01T00:00+02:00")]
    table = with_column(as_table({"t": [*moments, None]}), "m", "100 * month(t) + day(t)")
    assert table.numbers("m")[:2].tolist() == [301, 401]
