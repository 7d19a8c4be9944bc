import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.compiler.derived import with_column
from emfdsl.data.columns import encode
from emfdsl.data.table import as_table

FILINGS = pd.DataFrame(
    {
        "filed": pd.to_datetime(["2020-01-31", "2020-02-28", None]).as_unit("ns"),
        "restated": pd.to_datetime([None, "2020-02-01", "2021-01-01"]).as_unit("s"),
        "spelt": ["2020-01-31", "2020-12-31", None],
        "yyyymm": [201912, 202001, 202002],
        "n": [1, 2, 3],
        "gap": [np.nan, -1, 0],
        "name": ["a", None, None],
        "alias": ["x", "y", None],
    }
)


def column(expression, data=FILINGS):
    return with_column(as_table(data), "made", expression).column("made").values


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("filed + 30", ["2020-03-01", "2020-03-29", None]),
        ("n + filed - 1", ["2020-01-31", "2020-02-29", None]),
        ("filed - gap", [None, "2020-02-29", None]),
        ("filed - 1826", ["2015-01-31", "2015-02-28", None]),
        ("filed + 146097", ["2420-01-31", "2420-02-28", None]),
        ("filed + NA", [None, None, None]),
        ("spelt + 1", ["2020-02-01", "2021-01-01", None]),
        ("filed + (restated - filed)", [None, "2020-02-01", None]),
        ("yearmonth(yyyymm) + n", ["2020-01", "2020-03", "2020-05"]),
        ("yearquarter(filed) - 1", ["2019Q4", "2019Q4", None]),
        ("coalesce(restated, NA, filed)", ["2020-01-31", "2020-02-01", "2021-01-01"]),
        ('coalesce(filed, "9999-12-31")', ["2020-01-31", "2020-02-28", "9999-12-31"]),
        ("coalesce(filed, 20991231)", ["2020-01-31", "2020-02-28", "2099-12-31"]),
        ("pmin(filed, restated)", [None, "2020-02-01", None]),
        ('pmax(filed, spelt, "2020-02-15")', ["2020-02-15", "2020-12-31", None]),
        ("pmin(yearmonth(filed), yyyymm)", ["2019-12", "2020-01", None]),
    ],
)
def test_dates_and_periods_stay_such(expression, expected):
    values = column(expression)
    assert values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype)
    assert [None if pd.isna(each) else str(each).removesuffix(" 00:00:00") for each in values] == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("yyyymm + 1", [201913, 202002, 202003]),
        ("coalesce(gap, NA, n, 7)", [1, -1, 0]),
        ("pmax(n, gap, 2.5)", [np.nan, 2.5, 3]),
        ("yearmonth(filed) + 6 - yyyymm", [7, 7, np.nan]),
    ],
)
def test_numbers_stay_plain(expression, expected):
    np.testing.assert_array_equal(column(expression), expected)


def test_coalesce_takes_text():
    assert column('coalesce(name, alias, "none")').tolist() == ["a", "y", "none"]


def test_a_day_on_keeps_the_local_time():
    noon = pd.DataFrame({"at": pd.to_datetime(["2021-03-13 12:00"]).tz_localize("America/New_York")})
    assert column("at + 1", noon)[0] == pd.Timestamp("2021-03-14 12:00", tz="America/New_York")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("yearmonth(filed) + 0.5", "whole numbers"),
        ("filed + restated", "holds dates"),
        ("1 - filed", "holds dates"),
        ("filed + 1e12", "would move"),
        ("coalesce(filed, yyyymm)", "one column"),
        ("pmin(filed, n)", "`n` does not"),
        ("pmin(name, alias)", "holds text"),
        ("ntile(n, 2, at=[0.5])", "both set"),
    ],
)
def test_what_has_no_meaning_is_refused(expression, message):
    with pytest.raises(emf.EmfError, match=message):
        column(expression)


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
@pytest.mark.parametrize("step", ["1D", "7h"])
def test_dates_are_grouped_as_pandas_groups_them(unit, step):
    days = pd.date_range("1960-01-01", periods=900, freq=step, unit=unit).insert(0, pd.NaT)
    dates = pd.Series(days[np.random.default_rng(0).integers(0, len(days), 2000)])
    labels, (codes, levels) = encode(dates), pd.factorize(dates, sort=True)
    assert labels.levels.equals(levels)
    np.testing.assert_array_equal(labels.codes.values, codes)


def test_margins_pass_through_any_number_of_arguments():
    x = np.linspace(1, 2, 20)
    result = emf.fit("y ~ pmax(x / 2, 0, 3 * x)", pd.DataFrame({"x": x, "y": 6 * x + np.sin(50 * x)}))
    assert result.margins().coef()["x"] == pytest.approx(3 * result.coef().iloc[1])


def test_ntile_sorts_every_row_at_its_groups_breakpoints():
    data = pd.DataFrame(
        {"x": [1, 2, 3, 9, np.nan, 5, 6, 7], "g": [1, 1, 1, 1, 1, 2, 2, np.nan], "nyse": [1, 1, 1, np.nan, 1, 0, 0, 1]}
    )
    np.testing.assert_array_equal(column("ntile(x, 2, by=g, breaks=nyse)", data), [1, 1, 2, 2, *[np.nan] * 4])
    np.testing.assert_array_equal(column("ntile(x, at=[0.3, 0.7])", data), [1, 1, 2, 3, np.nan, 2, 2, 3])


def test_ntile_gives_the_portfolios_of_sorts():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"firm": np.repeat(range(40), 6), "t": np.tile(range(6), 40), "ret": rng.normal(0, 0.1, 240)})
    data = data.assign(x=rng.integers(0, 25, 240), nyse=rng.random(240) < 0.6)
    means = data.groupby(["t", column("ntile(x, 3, by=t, breaks=nyse)", data)]).ret.mean().unstack()
    sorted_ = emf.fit("sorts(ret ~ x, n=3, breaks=nyse), panel(firm, t)", data).portfolios()
    np.testing.assert_allclose(sorted_.iloc[:, :3], means)


def test_new_rows_are_sorted_at_the_fitted_breakpoints():
    result = emf.fit("y ~ ntile(x, 2)", pd.DataFrame({"x": [1, 2, 3, 4], "y": [0, 2, 5, 7]}))
    np.testing.assert_allclose(result.predict(pd.DataFrame({"x": [3, 4]})), [6, 6])
