import datetime

import pandas as pd
import pytest

from emfdsl.data.dates import parse_dates
from emfdsl.data.table import as_table
from emfdsl.errors import DataError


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


@pytest.mark.parametrize("text", ["2001-04", "2001m4", "2001M04", "Apr 2001", "Apr-01", "4/2001", "2001q2", "Q2 2001"])
def test_a_month_or_quarter_is_its_first_day(text):
    assert parsed(text) == stamps("2001-04-01")


def test_times_of_day():
    assert parsed("2001-01-31T09:30:15.25Z", "1/31/2001 4:05 PM") == stamps(
        "2001-01-31 09:30:15.25", "2001-01-31 16:05"
    )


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
    years = range(1935, 2021)
    assert [date.year for date in parsed(*(f"31-Dec-{year % 100:02}" for year in years))] == list(years)


def test_times_with_changing_offsets_stay_local():
    moments = [datetime.datetime.fromisoformat(text) for text in ("2001-03-01T00:00+01:00", "2001-04-01T00:00+02:00")]
    levels = as_table({"t": [*moments, None]}).labels("t").levels
    assert list(levels) == [pd.Timestamp("2001-03-01"), pd.Timestamp("2001-04-01")]
