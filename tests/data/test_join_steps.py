import operator

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data import join

SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def joined(options, left, right, later=""):
    return emf.prepare(f"join other, {options}\n{later}", pd.DataFrame(left), tables={"other": pd.DataFrame(right)})


def days(*texts):
    return pd.to_datetime(list(texts))


def random_tables(seed):
    rng = np.random.default_rng(seed)

    def draws(bound, rows):
        return np.where(rng.random(rows) < 0.1, np.nan, rng.integers(0, bound, rows))

    left = pd.DataFrame({"k": draws(4, 40), "t": draws(20, 40), "u": draws(20, 40), "row": range(40)})
    right = pd.DataFrame({"k": draws(5, 30), "low": draws(20, 30), "p": draws(3, 30), "place": range(30)})
    return left, right.assign(high=draws(25, 30), q=rng.permutation(30))


def between(low, value, high):
    return not (np.isnan(value) or low > value or value > high)


def as_of(sign, within):
    return (
        f"on(k) asof(t {sign} low) within({within})",
        lambda a, b: SIGNS[sign](a.t, b.low) and abs(a.t - b.low) < within,
        lambda a, b: -abs(a.t - b.low),
    )


# The options, when two rows of one key match, and how near they are.
CONDITIONS = [
    ("on(k)", lambda a, b: True, None),
    ("on(k, t == low)", lambda a, b: a.t == b.low, None),
    ("on(k, low <= t <= high)", lambda a, b: between(b.low, a.t, b.high), None),
    ("on(k, high > t > low)", lambda a, b: between(b.low + 1, a.t, b.high - 1), None),
    ("on(k, t <= low <= u)", lambda a, b: between(a.t, b.low, a.u), None),
    ("on(k, low <= t, u <= high)", lambda a, b: between(b.low, a.t, np.inf) and between(0, a.u, b.high), None),
    *(as_of(sign, within) for sign in SIGNS for within in (3, np.inf)),
    (
        "on(k, u <= high) asof(low <= t) within(9)",
        lambda a, b: between(0, a.u, b.high) and 0 <= a.t - b.low < 9,
        lambda a, b: b.low,
    ),
]


def greatest(rows, key):
    return [row for row in rows if key(row) == max(map(key, rows))]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("options", "holds", "nearness"), CONDITIONS)
def test_joins_equal_a_loop_in_any_order_of_rows(seed, options, holds, nearness):
    left, right = random_tables(seed)
    matches, others = [], list(right.itertuples())
    for a in left.itertuples():
        found = [b for b in others if a.k == b.k and holds(a, b)]
        matches.append(greatest(found, lambda b, a=a: nearness(a, b)) if nearness else found)
    every = joined(f"{options} many", left, right)
    expected = [(row, place) for row, found in enumerate(matches) for place in [b.place for b in found] or [-1]]
    assert list(zip(every.row, every.place.fillna(-1), strict=True)) == expected

    best = [greatest(found, lambda b: np.nan_to_num(b.p, nan=-1)) for found in matches]
    expected = [max(found, key=lambda b: b.q).place if found else -1 for found in best]
    shuffled = [each.sample(frac=1, random_state=seed) for each in (left, right)]
    one = joined(f"{options} prefer(p, q)", *shuffled)
    assert list(one.row) == list(shuffled[0].row)
    assert list(one.sort_values("row").place.fillna(-1)) == expected

    if ties := sum(len(found) > 1 for found in best):
        with pytest.raises(emf.DataError, match=f"For {ties} row"):
            joined(f"{options} prefer(p)", left, right)
    else:
        assert list(joined(f"{options} prefer(p)", left, right).place.fillna(-1)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_later_rows_never_change_a_backward_join(seed):
    (left, right), later = random_tables(seed), random_tables(seed + 100)[1].query("low > 10")
    changed = pd.concat([right.query("low <= 10"), later])
    before, after = (joined("on(k) asof(low <= t) within(6) prefer(q)", left, each) for each in (right, changed))
    pd.testing.assert_frame_equal(before.query("t <= 10"), after.query("t <= 10"))


@pytest.mark.parametrize(
    "ends",
    [
        ["2020-02-29", "E"],
        [20200229, "E"],
        [pd.Timestamp("2020-02-29"), "E"],
        [20200229, None],
        days("2020-02-29", None),
    ],
)
@pytest.mark.parametrize("condition", ["start <= date <= end", "yearmonth(start) <= yearmonth(date) <= yearmonth(end)"])
def test_a_blank_or_e_is_an_open_end(ends, condition):
    stocks = {"date": days("2019-01-31", "2020-02-29", "2020-03-31", "2030-01-31", None)}
    links = {"start": days(None, "2020-04-01"), "end": ends, "firm": [1, 2]}
    assert list(joined(f"on({condition})", stocks, links).firm.fillna(0)) == [1, 1, 0, 2, 0]


@pytest.mark.parametrize(
    ("own", "theirs", "within"),
    [
        ([202002, 202003], [201912], 3),
        (pd.PeriodIndex(["2020Q2", "2020Q3"], freq="Q"), ["2019Q4"], 3),
        (["02/01/2020", "01/31/2021"], [20200130], 3),
        (days("2020-01-01 11:59", "2020-01-01 12:00").as_unit("ns"), days("2020-01-01 06:00").as_unit("s"), 0.25),
        ([1.25, 1.5], [1], 0.5),
        ([2**60 + 2, 2**60 + 3], [2**60], 3),
    ],
)
def test_within_counts_the_keys_own_units(own, theirs, within):
    assert list(joined(f"asof(b <= a) within({within})", {"a": own}, {"b": theirs, "z": 1}).z.fillna(0)) == [1, 0]


def test_a_date_lies_in_a_fiscal_year():
    years = {"year": pd.period_range("2020", periods=2, freq="Y-JUN"), "z": [1, 2]}
    assert list(joined("asof(year <= d) within(inf)", {"d": days("2020-06-30", "2020-07-01")}, years).z) == [1, 2]


def test_a_shared_name_is_the_lefts_and_the_tables_name_picks_the_other():
    left, right = {"id": [1, 2], "date": [5, 9], "ret": [1, 2]}, {"id": [2, 1], "date": [8, 6], "ret": [10, 20]}
    made = joined("on(id) asof(other.date <= date) within(2)", left, right, "generate gap = other.ret - ret")
    assert list(made) == ["id", "date", "ret", "other.date", "other.ret", "gap"]
    np.testing.assert_array_equal(made.gap, [np.nan, 8])


def test_a_preference_may_compare_the_two_rows():
    left, right = {"k": [1, 1, 2], "size": [4, 9, 1]}, {"k": 1, "size": [3, 7, 20]}
    assert list(joined("on(k) prefer(-abs(size - other.size))", left, right)["other.size"].fillna(0)) == [3, 7, 0]
    assert list(joined("on(k) prefer(size)", left, right)["other.size"].fillna(0)) == [20, 20, 0]
    with pytest.raises(emf.DataError, match="tie"):
        joined("on(k) prefer(-abs(size + 1 - other.size))", left, right)


def test_unmatched_rows_are_counted():
    made = joined("on(k) keep(matched)", {"k": [3, 1, 2, None]}, {"k": [1, 3, 7, 7], "z": [1, 3, 0, 0]})
    assert list(made.z) == [3, 1]
    assert "2 of 4 rows had no match (dropped)" in made.attrs["row_counts"][-1]["remarks"]


@pytest.mark.parametrize(
    "options", ["on(k)", "on(k, low <= t <= high) many", "on(k) asof(low < t) within(2) prefer(p)"]
)
def test_a_table_may_have_no_rows(options):
    left, right = random_tables(0)
    assert len(joined(options, left[:0], right)) == 0
    assert joined(options, left, right[:0]).place.isna().sum() == len(left)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("on(ticker)", r"(?s)row 2, with ticker = B.*row 1: ticker = B.*row 2: ticker = B.*prefer"),
        ("on(ticker == n)", "holds text"),
        ("on(n <= date)", "holds dates"),
        ("on(ticker == name)", "No row of the table has a match"),
        ("asof(month <= date) within(3)", "`within` has no unit"),
        ("asof(date <= date) within(3)", r"other\.date"),
        ("on(ticker, n == 1)", "keep if"),
        ("on(tickr)", "no column `tickr`"),
        ("on(ticker == IBM)", "Neither table has a column `IBM`"),
        ("on(ticker) prefer(x)", "none of its columns"),
        ("on(yyyymm <= end)", "99999999, which is no date"),
        ("on(date <= end)", "99999999, which is no date"),
        ("on(ticker) prefer(mixed)", "mixes numbers with text"),
    ],
)
def test_what_could_go_wrong_is_refused(options, message):
    dates = days("2020-01-15", "2020-02-15")
    left = {"ticker": ["A", "B"], "date": dates, "x": 0, "yyyymm": [202005, 202006]}
    right = {"ticker": "B", "n": [1, 2], "name": ["a", "b"], "date": dates, "month": dates.to_period("M")}
    with pytest.raises(emf.EmfError, match=message):
        joined(options, left, right | {"end": [20200131, 99999999], "mixed": [10, "n.a."]})


def test_a_join_that_would_not_fit_is_refused_from_its_counts(monkeypatch):
    monkeypatch.setattr(join, "available_bytes", lambda: 10**9)
    with pytest.raises(emf.DataError, match="10,000,000,000 rows"):
        joined("on(k) many", {"k": np.ones(100_000)}, {"k": np.ones(100_000), "z": 1})


def test_long_histories_that_all_overlap_are_never_paired(monkeypatch):
    monkeypatch.setattr(join, "available_bytes", lambda: 0)
    times = np.arange(50_000)
    made = joined("on(start <= t <= end) prefer(start)", {"t": times}, {"start": times, "end": np.nan})
    np.testing.assert_array_equal(made.start, times)


def test_a_table_long_enough_for_threads_joins_as_pandas_does(monkeypatch):
    monkeypatch.setenv("EMFDSL_THREADS", "3")
    rng, dates = np.random.default_rng(0), pd.date_range("2000-01-01", periods=500)
    left, right = (
        pd.DataFrame({"k": 2.0 * rng.integers(0, 50, rows), name: dates[np.sort(rng.integers(0, 500, rows))]})
        for rows, name in ((600_000, "date"), (900, "known"))
    )
    right = right.drop_duplicates().assign(z=lambda table: range(len(table)))
    expected = pd.merge_asof(left, right, left_on="date", right_on="known", by="k", tolerance=pd.Timedelta(days=29))
    pd.testing.assert_frame_equal(joined("on(k) asof(known <= date) within(30)", left, right), expected)
