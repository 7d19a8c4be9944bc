"""Event studies, against each event fitted on its own."""

import pickle

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

DAYS = pd.bdate_range("2019-01-01", periods=260)
KEYS = ("firm", "date")
STUDY = "event(ret ~ mkt, events=deals, on=[firm, announced], estimation=-80:-11, window=[-1:1, 0:5]"


@pytest.fixture(scope="module")
def returns():
    rng = np.random.default_rng(5)
    firm, day = np.divmod(np.arange(30 * len(DAYS)), len(DAYS))
    mkt = rng.normal(0, 0.01, len(DAYS))[day]
    ret = rng.normal(1, 0.3, 30)[firm] * mkt + rng.normal(0, 0.02, len(day)) + rng.normal(0, 0.005, len(DAYS))[day]
    table = pd.DataFrame({"firm": firm, "date": DAYS[day], "mkt": mkt, "ret": ret})
    return table[(day > 85) | (rng.random(len(day)) < 0.9)].sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def deals():
    """Some fall at weekends, and several on one day."""
    rng = np.random.default_rng(6)
    announced = DAYS[100] + pd.to_timedelta(rng.integers(0, 25, 40), "D")
    table = pd.DataFrame({"firm": np.arange(40) % 30, "announced": announced, "size": rng.lognormal(size=40)})
    return table.assign(cash=np.arange(40) % 2)


def fit(spec, returns, deals):
    return emf.fit(spec, returns, tables={"deals": deals}, panel=KEYS)


@pytest.fixture(scope="module")
def by_hand(returns, deals):
    """For each event and the window -1:1."""
    rows, residuals = [], []
    for firm, announced in zip(deals["firm"], deals["announced"], strict=True):
        zero = DAYS.searchsorted(announced)
        own = returns[returns["firm"] == firm].set_index("date").reindex(DAYS).assign(one=1.0)
        before, around = own.iloc[zero - 80 : zero - 10].dropna(), own.iloc[zero - 1 : zero + 2]
        x, summed = before[["one", "mkt"]].to_numpy(), around[["one", "mkt"]].sum().to_numpy()
        slopes = np.linalg.lstsq(x, before["ret"])[0]
        left, normal = before["ret"] - x @ slopes, around[["one", "mkt"]] @ slopes
        variance = left @ left / (len(x) - 2) * (3 + summed @ np.linalg.solve(x.T @ x, summed))
        car, bhar = (around["ret"] - normal).sum(), (1 + around["ret"]).prod() - (1 + normal).prod()
        rows.append([zero, car, bhar, car / variance**0.5, len(x) - 2, (left > 0).mean()])
        residuals.append(left)
    table = pd.DataFrame(rows, columns=["zero", "car", "bhar", "scar", "df", "positive"])
    return table, pd.concat(residuals, axis=1, sort=True).corr().to_numpy()


def test_means_and_errors(returns, deals, by_hand):
    result, events = fit(STUDY + ")", returns, deals), by_hand[0]
    assert result.nobs == 40
    np.testing.assert_allclose(result.events()["CAR[-1:1]"], events["car"])
    np.testing.assert_allclose(result.tidy().iloc[0, :2], [events["car"].mean(), events["car"].sem()])
    compounded = fit(STUDY + ", returns=compound)", returns, deals)
    np.testing.assert_allclose(compounded.events()["BHAR[-1:1]"], events["bhar"])


def test_the_five_tests(returns, deals, by_hand):
    events, correlations = by_hand
    count, zero, positive = len(events), events["zero"].to_numpy(), events["positive"].mean()
    together = np.triu(zero == zero[:, None], 1)
    correlation = correlations[together].sum() / (count * (count - 1) / 2)
    bmp = events["scar"].mean() / events["scar"].sem()
    expected = {
        "t": events["car"].mean() / events["car"].sem(),
        "patell": events["scar"].sum() / (events["df"] / (events["df"] - 2)).sum() ** 0.5,
        "bmp": bmp,
        "kolari_pynnonen": bmp * ((1 - correlation) / (1 + (count - 1) * correlation)) ** 0.5,
        "sign": ((events["car"] > 0).sum() - count * positive) / (count * positive * (1 - positive)) ** 0.5,
    }
    found = fit(STUDY + ")", returns, deals).event_tests().loc["CAR[-1:1]"]
    assert found[list(expected)].to_dict() == pytest.approx(expected)


def test_periods_add_up_to_the_windows(returns, deals):
    result = fit(STUDY + ")", returns, deals)
    periods = result.aggregate("event").coef()
    assert list(periods.index) == [f"e[{time}]" for time in range(-1, 6)]
    assert periods.iloc[1:].sum() == pytest.approx(result.coef()["CAR[0:5]"])
    np.testing.assert_allclose(result.charts("event")[0].series[0].y, periods.cumsum())


@pytest.mark.parametrize(
    "options", ["cluster(firm)", "weights(size)", "where(size > 1)", "cluster(cash), weights(size)"]
)
def test_options_are_of_the_events(returns, deals, assert_same, options):
    events = fit(STUDY + ")", returns, deals).events()
    found = fit(f"{STUDY.replace('[-1:1, 0:5]', '-1:1')}), {options}", returns, deals)
    robust = ", robust" if options == "weights(size)" else ""
    assert_same(found, emf.fit(f"`CAR[-1:1]` ~ 1, {options}{robust}", events))


def test_by_splits_the_events(returns, deals):
    events = fit(STUDY + ")", returns, deals).events()
    found = [each.coef()["CAR[0:5]"] for each in fit(STUDY + "), by(cash)", returns, deals)]
    np.testing.assert_allclose(found, events.groupby("cash")["CAR[0:5]"].mean())


def test_a_condition_marks_the_same_events(returns, deals, assert_same):
    deals = deals.assign(announced=DAYS[DAYS.searchsorted(deals["announced"])]).drop_duplicates(["firm", "announced"])
    marked = returns.merge(deals.rename(columns={"announced": "date"}), how="left")
    spec = STUDY.replace("events=deals, on=[firm, announced]", "events=not missing(size)") + ")"
    assert_same(emf.fit(spec, marked, panel=KEYS), fit(STUDY + ")", returns, deals))


@pytest.mark.parametrize(
    "spelt",
    [
        lambda dates: dates + pd.Timedelta(hours=9),
        lambda dates: dates.dt.strftime("%Y%m%d").astype(int),
        lambda dates: dates.dt.strftime("%Y-%m-%d"),
    ],
)
def test_dates_mean_the_same_however_they_are_spelt(returns, deals, assert_same, spelt):
    assert_same(
        fit(STUDY + ")", returns, deals.assign(announced=spelt(deals["announced"]))), fit(STUDY + ")", returns, deals)
    )


def test_market_adjusted_returns_need_no_model(returns, deals):
    result = fit(STUDY.replace("ret ~ mkt", "ret - mkt ~ 0") + ", returns=compound)", returns, deals)
    zero = DAYS.searchsorted(deals["announced"][0])
    around = returns[(returns["firm"] == 0) & returns["date"].isin(DAYS[zero - 1 : zero + 2])]
    assert result.events()["BHAR[-1:1]"][0] == pytest.approx((1 + around["ret"]).prod() - (1 + around["mkt"]).prod())


def test_lost_events_are_counted_with_their_reasons(returns, deals):
    bad = pd.DataFrame({"firm": [99, 1, 2, 3, 4], "announced": [DAYS[100], None, "2030-01-01", DAYS[20], DAYS[-2]]})
    result = fit(STUDY + ")", returns, pd.concat([deals, deals[:1], bad.astype({"announced": "M8[us]"})]))
    assert result.nobs == 41
    assert [count for _, count in result.overview.dropped_rows] == [1] * 5
    notes = " ".join(result.notes)
    for words in ("no such `firm`", "`announced` is missing", "outside the data", "fewer than 28", "missing in 0:5"):
        assert words in notes
    assert "another's entity and time 0" in notes


def test_a_pickle_keeps_the_events(returns, deals):
    result = fit(STUDY + "), cluster(cash)", returns, deals)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).event_tests(), result.event_tests())


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (STUDY.replace("-80:-11", "-80:0") + ")", "estimation=-82:-2"),
        (STUDY + ", min=500)", "`min` must be"),
        (STUDY.replace("announced", "anounced") + ")", "announced"),
        (STUDY.replace("[firm, announced]", "announced") + ")", "entity and date"),
        ("event(ret ~ mkt)", "needs its `events`"),
        ("event(ret ~ mkt, events=deals)", "on=["),
        ("event(ret ~ mkt, events=ret > 9)", "no event"),
    ],
)
def test_refusals(returns, deals, assert_refused, spec, words):
    assert_refused(spec, returns, words, tables={"deals": deals}, panel=KEYS)


def test_a_cluster_of_the_data_does_not_hide_why_an_event_is_lost(returns, deals):
    result = fit(STUDY + "), cluster(date)", returns, deals.assign(firm=deals["firm"].replace(3, 99)))
    assert result.overview.dropped_rows == (("the data has no such `firm`", 2),)


def test_with_no_model_no_history_is_needed(returns, deals):
    deals = deals.assign(announced=deals["announced"].where(deals.index > 2, DAYS[88]))
    returns = returns[(returns["firm"] > 2) | (returns["date"] > DAYS[85])]
    result = fit(STUDY.replace("ret ~ mkt", "ret - mkt ~ 0") + ", min=0)", returns, deals)
    assert result.nobs == 40
    assert result.event_tests().notna().all(axis=None)


@pytest.mark.parametrize("name", ["ret", "mkt"])
def test_a_benchmark_in_other_units_is_refused(returns, deals, name):
    with pytest.raises(emf.EmfError, match=f"Write `{name}/100`"):
        fit(STUDY.replace("ret ~ mkt", "ret - mkt ~ 0") + ")", returns.assign(**{name: 100 * returns[name]}), deals)


def test_events_of_other_years_show_both_spans(returns, deals):
    with pytest.raises(emf.EmfError, match="`date` from 2019-01-01 to"):
        fit(STUDY + ")", returns, deals.assign(announced=pd.Timestamp("2001-01-01")))
