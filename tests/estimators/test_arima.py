import numpy as np
import pandas as pd
import pytest
from scipy import linalg, signal

import emfdsl as emf
from emfdsl.estimators.arima import likelihood, search

ROWS = 120
MONTHS = pd.date_range("2000-01-31", periods=ROWS, freq="ME")
AR1 = "arima(y ~ 1, order=[1, 0, 0])"


@pytest.fixture
def series():
    shocks, x = np.random.default_rng(0).normal(size=(2, ROWS))
    return pd.DataFrame({"date": MONTHS, "x": x, "y": 3 + x + signal.lfilter([1, 0.4], [1, -0.6], shocks)})


def lag_polynomial(coefficients, prefix, spacing, sign):
    values = coefficients.filter(regex=rf"^{prefix}\d")
    return np.append(1, np.kron(sign * values.to_numpy(), np.eye(spacing)[-1]))


def dense_loglik(coefficients, table, differencing):
    """From the covariance matrix of every contrast that the unknown starting values leave alone; period 4."""
    ar, ma = (
        np.convolve(lag_polynomial(coefficients, name, 1, sign), lag_polynomial(coefficients, f"s{name}", 4, sign))
        for name, sign in (("ar", -1), ("ma", 1))
    )
    psi, seen = signal.lfilter(ma, ar, np.eye(1, 4000)[0]), table["y"].notna().to_numpy()
    integrate = signal.lfilter([1], differencing, np.eye(ROWS), axis=0)[seen]
    covariance = integrate @ linalg.toeplitz([psi[k:] @ psi[: len(psi) - k] for k in range(ROWS)]) @ integrate.T
    starts, used = integrate[:, : len(differencing) - 1], []
    for row in range(len(starts)):
        if len(used) < starts.shape[1] and np.linalg.matrix_rank(starts[[*used, row]]) > len(used):
            used.append(row)
    contrasts = np.eye(len(starts))
    contrasts[:, used] -= starts @ np.linalg.inv(starts[used])
    contrasts = np.delete(contrasts, used, axis=0)
    errors = (table["y"] - coefficients["x"] * table["x"] - coefficients.get("Intercept", 0))[seen]
    root = np.linalg.cholesky(contrasts @ covariance @ contrasts.T)
    shocks = np.linalg.solve(root, contrasts @ errors)
    return -len(shocks) / 2 * (np.log(2 * np.pi * np.mean(shocks**2)) + 1) - np.log(np.diag(root)).sum()


@pytest.mark.parametrize("gaps", [[], [1, 2, 5, 40, 41, 42, 43, 44, 118]], ids=["whole", "gaps"])
@pytest.mark.parametrize(
    ("orders", "differencing"),
    [
        ("order=[0, 1, 0]", [1, -1]),
        ("order=[2, 0, 1]", [1]),
        ("order=[1, 0, 1], seasonal=[1, 0, 0, 4]", [1]),
        ("order=[3, 2, 0]", [1, -2, 1]),
        ("order=[1, 1, 0], seasonal=[1, 1, 1, 4]", [1, -1, 0, 0, -1, 1]),
    ],
)
def test_the_likelihood_is_exact(series, orders, differencing, gaps):
    series.loc[gaps, "y"] = np.nan
    result = emf.fit(f"arima(y ~ x, {orders})", series)
    assert result.glance()["loglik"] == pytest.approx(dense_loglik(result.coef(), series, differencing), abs=1e-6)
    assert result.nobs == ROWS - len(gaps) - len(differencing) + 1


def test_the_covariance_is_the_inverse_observed_information(series):
    result = emf.fit("arima(y ~ x, order=[1, 0, 1])", series)
    steps = np.diag(result.se() / 100)

    def mixed(a, b):
        return sum(i * j * dense_loglik(result.coef() + i * a + j * b, series, [1]) for i in (1, -1) for j in (1, -1))

    information = -np.array([[mixed(a, b) / (4 * a.sum() * b.sum()) for a in steps] for b in steps])
    np.testing.assert_allclose(result.vcov(), np.linalg.inv(information), rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("orders", ["[1, 0, 1]", "[2, 1, 0]"])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_and_origins_do_not_matter(series, orders, scale):
    spec, names = f"arima(y ~ x, order={orders})", ["ar1", "x"]
    plain, moved = emf.fit(spec, series), emf.fit(spec, series.assign(y=(series.y + 1e6) * scale, x=series.x + 1e6))
    np.testing.assert_allclose(moved.tidy().loc[names, "estimate"] / [1, scale], plain.coef()[names], rtol=1e-5)
    np.testing.assert_allclose(moved.se()[names] / [1, scale], plain.se()[names], rtol=1e-4)


def test_rival_maxima_are_searched(monkeypatch):
    tables = [{"y": np.random.default_rng(seed).normal(size=80)} for seed in range(6)]

    def logliks():
        return np.array([emf.fit("arima(y ~ 1, order=[2, 0, 2])", table).glance()["loglik"] for table in tables])

    searched = logliks()
    monkeypatch.setattr(search, "other_starts", lambda *_: [])
    gains = searched - logliks()
    assert gains.min() > -1e-6
    assert gains.max() > 0.5


def test_a_difference_too_many_is_noted():
    result = emf.fit("arima(y ~ 1, order=[0, 1, 1])", {"y": np.random.default_rng(0).normal(size=ROWS)})
    assert -1 <= result.coef()["ma1"] < -0.999
    assert "MA part has a root next to the unit circle" in result.notes[-1]


def test_terms_that_the_series_cannot_show_have_no_errors(series):
    result = emf.fit("arima(y ~ 1, order=[0, 0, 0], seasonal=[1, 0, 1, 12])", series.head(10))
    assert result.se().isna().tolist() == [True, True, False]
    assert "likelihood is flat" in str(result)


def test_absent_rows_are_gaps_and_row_order_is_nothing(series, assert_same):
    kept = series.drop([7, 8, 50]).sample(frac=1, random_state=0)
    result = emf.fit(AR1, kept)
    assert_same(result, emf.fit(AR1, kept.reindex(series.index)[["y"]]))
    assert result.resid().index.equals(kept.index)
    (phi, mean), y = result.coef(), series.y
    assert result.fitted()[[0, 6, 9]].tolist() == pytest.approx(
        mean + np.array([0, phi, phi**3]) * (y[[0, 5, 6]] - mean).to_numpy()
    )
    pd.testing.assert_series_equal(result.fitted() + result.resid(), kept.y, check_names=False)


def test_a_random_walk_with_drift(series):
    result, changes = emf.fit("arima(y ~ 1, order=[0, 1, 0], drift)", series), series.y.diff().dropna()
    ahead, steps = result.forecast(3, level=0.8), np.arange(1, 4)
    np.testing.assert_allclose(ahead["fit"], series.y.iloc[-1] + steps * changes.mean())
    np.testing.assert_allclose(ahead["upper"] - ahead["fit"], 1.2815516 * changes.std(ddof=0) * steps**0.5, rtol=1e-6)
    pd.testing.assert_series_equal(result.resid(), changes - changes.mean(), check_names=False)


def times(start, frequency, make=pd.date_range):
    return make(start, periods=ROWS + 3, freq=frequency)


@pytest.mark.parametrize(
    "clock",
    [
        *(times("2000-01-01", each) for each in ("ME", "MS", "BME", "BMS", "QS", "QE", "6ME", "YE-JUN", "W-FRI")),
        *(times("2000-01-01", each) for each in ("D", "B", "h")),
        *(times("2000-01-01", each, pd.period_range) for each in ("M", "Q-MAR", "Y", "W")),
        times("2000-01-01", "MS") + pd.Timedelta(days=14),
        times("2000-01-01", "MS").strftime("%Y%m").astype(int),
        times("2000-01-01", "ME").strftime("%Y%m%d").astype(int),
        pd.Index([year * 10 + quarter for year in range(1980, 2020) for quarter in (1, 2, 3, 4)][: ROWS + 3]),
        pd.Index(1900 + np.arange(ROWS + 3)),
        pd.Index(5 * np.arange(ROWS + 3)),
        pd.Index(1990 + np.arange(ROWS + 3) / 4),
    ],
    ids=lambda clock: str(clock[1]),
)
def test_forecasts_continue_the_series_own_times(series, clock):
    ahead = emf.fit(f"{AR1}, time(date)", series.assign(date=clock[:ROWS])).forecast(3)
    assert (ahead.index.name, list(ahead.index)) == ("date", list(clock[ROWS:]))


@pytest.mark.parametrize(
    "dates", [MONTHS, MONTHS.tz_localize("Asia/Tokyo"), MONTHS.strftime("%Y%m"), MONTHS.astype(str)]
)
def test_future_regressors_may_come_in_any_way(series, dates):
    spec, table = "arima(y ~ scale(x) + lag(x) + C(quarter(date)), order=[1, 0, 0])", series.assign(date=dates)
    result, future = emf.fit(spec, table.head(-3)), table.tail(3)
    ahead = result.forecast(3, future[["x"]])
    pd.testing.assert_frame_equal(ahead, result.forecast(3, table.iloc[::-1]))
    held_out = emf.fit(f"{spec}, where(not missing(y))", table.assign(y=table.y.head(-3)))
    np.testing.assert_allclose(held_out.forecast(3), ahead, rtol=1e-6)
    moved = result.forecast(3, {"x": future.x + np.array([0, 1, 0])})["fit"] - ahead["fit"]
    slopes = result.coef()
    np.testing.assert_allclose(moved, [0, slopes["scale(x)"] / series.x.head(-3).std(), slopes["lag(x, 1)"]], atol=1e-9)


def test_regressors_of_time_need_no_new_data(series):
    result = emf.fit("arima(y ~ I(year(date) - 2000) + C(month(date)), order=[0, 0, 0])", series)
    least_squares = emf.fit("y ~ I(year(date) - 2000) + C(month(date))", series)
    ahead = result.forecast(14)
    np.testing.assert_allclose(ahead["fit"], least_squares.predict({"date": ahead.index}))


def test_each_entity_has_its_own_model_and_future(series, assert_same, assert_refused):
    short = series.head(80).assign(y=series.y[::-1].to_numpy()[:80])
    panel = pd.concat([series.assign(firm="a"), short.assign(firm="b")])
    spec = "arima(y ~ lag(x), order=[1, 0, 0])"
    both, alone = emf.fit(f"{spec}, by(firm), panel(firm, date)", panel), emf.fit(spec, short)
    assert_same(both["b"], alone)
    pd.testing.assert_frame_equal(both["b"].forecast(1), alone.forecast(1))
    assert_same(emf.fit(f"{AR1}, by(firm)", panel.sort_values("date")[["firm", "y"]])["b"], emf.fit(AR1, short))
    assert_refused(f"{spec}, panel(firm, date)", panel, "one series", "by(firm)")


def test_what_differencing_removes_is_dropped(series):
    result = emf.fit("arima(y ~ x + C(month(date)), order=[1, 0, 0], seasonal=[0, 1, 0])", series)
    assert list(result.coef().index) == ["ar1", "x"]
    assert "removed by differencing" in result.notes[0]


def test_the_chosen_model_is_the_one_that_its_orders_give(series, assert_same):
    walk = series.assign(y=series.y.cumsum())
    chosen = emf.fit("arima(y ~ 1, order=auto)", walk)
    orders = chosen.glance()[["p", "d", "q"]].astype(int).tolist()
    assert_same(chosen, emf.fit(f"arima(y ~ 1, order={orders}, drift)", walk))
    assert chosen.candidates()["aicc"].idxmin() == chosen.overview.title
    assert "drift" not in emf.fit("arima(y ~ 1, order=auto, drift=false)", walk).coef()


def test_the_summary_has_the_ljung_box_test(series):
    result = emf.fit("arima(y ~ x, order=[1, 0, 1])", series)
    assert repr(result.ljung_box(10)) in str(result)
    assert (result.ljung_box().df, result.glance()["ljung_box"]) == (8, result.ljung_box().statistic)


def test_plots(series):
    result = emf.fit("arima(y ~ 1, order=[1, 0, 0], horizon=5)", series.drop(100))
    assert all(result.plot(kind).axes for kind in result.plot_kinds)
    np.testing.assert_allclose(result.charts("forecast")[0].series[1].upper[1:], result.forecast(5)["upper"])
    (without_future,) = emf.fit("arima(y ~ x, order=[1, 0, 0])", series).charts("forecast")
    assert without_future.series[1].label == "Predicted one period before"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("arima(y ~ 1, order=[1, 1])", ["order=[1, 1, 1]"]),
        ("arima(y ~ 1, order=[1, -1, 0])", ["differences", "at least 0"]),
        ("arima(y ~ 1, seasonal=[0, 1, 1, 1])", ["period", "at least 2"]),
        ("arima(y ~ 1, order=[0, 2, 1], drift)", ["remove a drift"]),
        ("arima(y ~ 1, order=[9, 0, 9]), where(year(date) == 2000)", ["too short", "12 observations"]),
        ("arima(y ~ 1, order=[0, 1, 1], seasonal=[0, 1, 1]), where(year(date) == 2000)", ["too short"]),
        ("arima(y ~ 1, order=auto), where(t < 3)", ["too short"]),
        ("arima(y ~ 1, order=[0, 0, 0], seasonal=[0, 1, 0]), where(month(date) != 5)", ["seasons", "too seldom"]),
        ("arima(0 * y ~ 1, order=[1, 0, 0])", ["does not vary"]),
        ("arima(sin(t / 3) ~ 1, order=[2, 0, 0])", ["did not converge"]),
        ("arima(y ~ ar1, order=[1, 0, 0])", ["I(ar1)"]),
        ("arima(y ~ 1, order=[1, 0, 0]), robust", ["does not use"]),
    ],
)
def test_refusals(series, assert_refused, spec, words):
    assert_refused(f"{spec}, time(date)", series.assign(t=np.arange(ROWS), ar1=series.x), *words)


def test_clocks_that_will_not_serve(series, assert_refused):
    assert_refused(f"{AR1}, time(date)", pd.concat([series, series.tail(1)]), "more than one row")
    assert_refused(f"{AR1}, time(t)", series.assign(t=np.arange(ROWS) ** 3), "spans", "only 120")
    assert_refused("arima(y ~ 1, seasonal=auto)", series[["y"]], "how long a season")


@pytest.mark.parametrize(
    ("terms", "call", "words"),
    [
        ("x", lambda result: result.forecast(2), "2010-01-31 needs a usable value of `x`"),
        ("x", lambda result: result.forecast(2, {"x": [1]}), "1 row, for 2 steps"),
        ("x", lambda result: result.forecast(1, {"x": [1], "date": MONTHS[:1]}), "0 rows for date 2010-01-31"),
        ("C(year(date))", lambda result: result.forecast(1), "usable value"),
        ("lag(y)", lambda result: result.forecast(2), "depends on the outcome"),
        ("1", lambda result: result.forecast(0), "number of steps"),
        ("1", lambda result: result.ljung_box(1), "from 2 to 119"),
        ("1", lambda result: result.predict(), "forecast"),
    ],
)
def test_refusals_after_the_fit(series, terms, call, words):
    result = emf.fit(f"arima(y ~ {terms}, order=[1, 0, 0])", series)
    with pytest.raises(emf.EmfError, match=words):
        call(result)


@pytest.mark.parametrize(
    ("small", "big", "df"),
    [
        ("y ~ 1, order=[1, 0, 0]", "y ~ x, order=[2, 0, 1]", 3),
        ("y ~ x, order=[0, 1, 1]", "y ~ x, order=[0, 1, 1], seasonal=[1, 0, 0], drift", 2),
    ],
)
def test_nested_orders_have_a_likelihood_ratio(series, small, big, df):
    small, big = (emf.fit(f"arima({each})", series) for each in (small, big))
    test = emf.lrtest(big, small)
    assert (test.statistic, test.df) == pytest.approx((2 * (big.glance()["loglik"] - small.glance()["loglik"]), df))


@pytest.mark.parametrize(
    ("small", "big", "cause"),
    [
        ("y ~ 1, order=[0, 0, 1]", "y ~ x, order=[3, 0, 0]", "special case"),
        ("y ~ 1, order=[0, 0, 0]", "y ~ 0 + x, order=[2, 0, 1]", "special case"),
        ("y ~ 1, order=[0, 1, 0], drift", "y ~ x, order=[1, 1, 1]", "special case"),
        ("y ~ 1, order=[0, 0, 0], seasonal=[1, 0, 0, 4]", "y ~ x, order=[1, 0, 0], seasonal=[1, 0, 0]", "special case"),
        ("y ~ 1, order=[1, 0, 0]", "y ~ x, order=[1, 1, 1]", "cannot be compared"),
    ],
)
def test_other_orders_have_no_likelihood_ratio(series, small, big, cause):
    with pytest.raises(emf.EmfError, match=cause):
        emf.lrtest(*(emf.fit(f"arima({each})", series) for each in (small, big)))


@pytest.mark.parametrize("rows", [ROWS, ROWS - 1, ROWS - 5])
def test_lagged_regressors_are_forecast_on_a_clock_of_ordered_labels(series, rows):
    labels = [f"wave {j}" for j in range(ROWS)]
    series = series.assign(wave=pd.Categorical(labels, labels, ordered=True))
    spec, new = "arima(y ~ lag(x), order=[1, 0, 0]), time({})", {"x": [1.0, 2.0, 3.0]}
    found, expected = (emf.fit(spec.format(time), series.head(rows)).forecast(3, new) for time in ("wave", "date"))
    np.testing.assert_allclose(found, expected)


def test_cutting_searches_short_saves_work_and_keeps_the_maximum(series, monkeypatch):
    evaluate, calls = likelihood.Likelihood.evaluate, []
    monkeypatch.setattr(likelihood.Likelihood, "evaluate", lambda *given: calls.append(1) or evaluate(*given))
    spec = "arima(y ~ x, order=[3, 0, 2])"
    short, work = emf.fit(spec, series), len(calls)
    monkeypatch.setattr(search, "_SAME_PATH", 0)
    assert short.glance()["loglik"] == pytest.approx(emf.fit(spec, series).glance()["loglik"], abs=1e-3)
    assert work < len(calls) - work


@pytest.mark.parametrize(
    ("frequency", "period"),
    [("4W", 13), ("2ME", 6), ("SME", 24), ("6ME", 2), ("QE", 4), ("ME", 12), ("W", 52), ("D", 7), ("B", 5)],
)
def test_a_season_is_the_steps_in_a_year(series, assert_same, frequency, period):
    spaced, spec = (
        series.assign(date=times("2000-01-01", frequency)[:ROWS]),
        "arima(y ~ 1, order=[1, 0, 0], {}), time(date)",
    )
    inferred, given = (emf.fit(spec.format(f"seasonal=[0, 1, 0{last}]"), spaced) for last in ("", f", {period}"))
    assert_same(inferred, given)


def test_steps_that_do_not_divide_a_year_show_no_season(series, assert_refused):
    spaced = series.assign(date=times("2000-01-01", "5W")[:ROWS])
    assert_refused("arima(y ~ 1, order=[1, 0, 0], seasonal=[0, 1, 0]), time(date)", spaced, "how long a season")


@pytest.mark.parametrize("order", ["[1, 0, 1]", "[1, 1, 1]"])
def test_the_spectral_search_of_a_long_series_finds_the_exact_searchs_maximum(order, monkeypatch):
    table = pd.DataFrame({"y": np.random.default_rng(4).normal(size=10_500)})
    quick = emf.fit(f"arima(y ~ 1, order={order})", table)
    monkeypatch.setattr(search, "_LONG", np.inf)
    exact = emf.fit(f"arima(y ~ 1, order={order})", table)
    assert quick.glance()["loglik"] == pytest.approx(exact.glance()["loglik"], abs=1e-3)


@pytest.mark.parametrize("formula", ["inflation ~ I(inflation > 5)", "gdp/population ~ lag(gdp)"])
def test_a_forecast_reads_no_held_out_value_of_the_outcome(formula):
    result = emf.fit(f"arima({formula}, order=[1, 1, 0]), where(year(quarter) < 2008)", "macro")
    with pytest.raises(emf.EmfError, match="depends on the outcome"):
        result.forecast(3)
