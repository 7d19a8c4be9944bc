"""Outcomes that span several periods: their default errors, Hodrick's, forecasts out of sample, and look-ahead."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal

import emfdsl as emf

LONG = "sum(r, window=1:12) ~ dp"


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(2)
    dp = scipy.signal.lfilter([1], [1, -0.95], rng.normal(size=300))
    return pd.DataFrame({"t": np.arange(300), "dp": dp, "r": rng.normal(size=300) + 0.05 * np.roll(dp, 1)})


@pytest.mark.parametrize(
    ("spec", "written"),
    [
        ("sum(y, window=1:4) ~ x", "dk(4)"),
        ("sum(y, window=1:4) ~ x | firm", "dk(4)"),
        ("fm(mean(y, window=1:4) ~ x)", "nw(4)"),
        ("sorts(sum(y, window=1:4, min=2) ~ x, n=2)", "nw(4)"),
        ("lead(y, 4) ~ x", "iid"),
    ],
)
def test_default_errors_of_a_panel(panel, assert_same, spec, written):
    assert_same(*(emf.fit(each, panel, panel=("firm", "year")) for each in (spec, f"{spec}, {written}")))


def test_bare_lags_cover_the_overlap_and_written_ones_stand(series):
    default = emf.fit(LONG, series, panel="t")
    assert default.covariance.lags >= 12
    assert default.with_errors("nw").covariance.lags == default.covariance.lags
    assert default.with_errors("nw(2)").covariance.lags == 2
    assert default.with_errors("iid").overview.errors == "iid"
    assert "Hodrick" in default.summary()


def test_a_derived_column_remembers_its_window(series, assert_same):
    prepared = emf.prepare("panel t\ngenerate ahead = sum(r, window=1:12)\ngenerate y = 100 * ahead / 100", series)
    assert_same(emf.fit("y ~ dp", prepared), emf.fit(LONG, series, panel="t"))


def test_an_estimator_with_no_such_errors_says_so(series):
    assert "too small" in " ".join(emf.fit("ttest(sum(r, window=1:12) ~ 1)", series, panel="t").notes)


def test_hodricks_errors(series):
    rows = series[:-12]
    x = np.column_stack([np.ones(len(rows)), rows["dp"]])
    returns = series["r"].to_numpy()[1:]
    summed = np.array([x[max(t - 12, 0) : t].sum(axis=0) for t in range(1, len(series))])
    influence = np.linalg.solve(x.T @ x, (summed * (returns - returns.mean())[:, None]).T)
    result = emf.fit(LONG + ", hodrick", series.sample(frac=1, random_state=0), panel="t")
    np.testing.assert_allclose(result.vcov(), influence @ influence.T)
    assert np.isinf(result.glance()["df"])


def test_hodrick_refuses_what_it_cannot_take_apart(series, panel, assert_refused):
    assert_refused("compound(r/100, window=1:12) ~ dp, hodrick", series, "sum(r, window=1:12)", panel="t")
    assert_refused("sum(y, window=1:2) ~ x, hodrick", panel, "lone series", panel=("firm", "year"))


@pytest.mark.parametrize(("outcome", "horizon"), [("lead(r)", 1), ("sum(r, window=1:6)", 6)])
def test_forecasts_use_only_outcomes_that_were_known(series, outcome, horizon):
    y, dp = series["r"].rolling(horizon).sum().shift(-horizon).dropna().to_numpy(), series["dp"].to_numpy()
    rows = range(99 + horizon, len(y))
    model = np.array([np.polyval(np.polyfit(dp[: t - horizon + 1], y[: t - horizon + 1], 1), dp[t]) for t in rows])
    mean, actual = np.array([y[: t - horizon + 1].mean() for t in rows]), y[rows]
    gains = pd.DataFrame({"t": rows, "gain": (actual - mean) ** 2 - (actual - model) ** 2 + (model - mean) ** 2})
    found = emf.fit(f"{outcome} ~ dp", series, panel="t").out_of_sample(min=100)
    assert found["nobs"] == len(rows)
    assert found["r2"] == pytest.approx(1 - np.sum((actual - model) ** 2) / np.sum((actual - mean) ** 2))
    errors = f"nw({horizon})" if horizon > 1 else "iid"
    assert found["clark_west"] == pytest.approx(emf.fit(f"gain ~ 1, {errors}", gains, panel="t").tstat().iloc[0])


@pytest.mark.parametrize(
    ("spec", "offered"),
    [
        ("sorts(y ~ lead(x))", "Write `x`"),
        ("sorts(y ~ mean(y, window=-3:0))", "`lag(mean(y, window=-3:0))`"),
        ("sorts(y ~ mean(x, window=0:2))", "`lag(mean(x, window=0:2), 2)`"),
        ("sorts(y ~ x), weights(lead(w))", "weights(w)"),
        ("sorts(lead(y) ~ lead(x, 2))", "lead(x"),
    ],
)
def test_sorts_refuse_to_look_ahead(panel, assert_refused, spec, offered):
    assert_refused(spec, panel, "looks ahead", offered, panel=("firm", "year"))


@pytest.mark.parametrize("spec", ["y ~ x", "y ~ lag(y)", "lead(y) ~ y", "y ~ mean(y, window=-3:-1)", "y ~ I(lead(x))"])
def test_what_was_known_is_sorted_on(panel, spec):
    assert emf.fit(f"sorts({spec}, n=2)", panel, panel=("firm", "year")).nobs


def test_look_ahead_is_seen_through_steps(panel, series, assert_refused):
    prepared = emf.prepare("generate past = sum(y, window=-2:0)\nrename past signal", panel, panel=("firm", "year"))
    assert_refused("sorts(y ~ signal)", prepared, "looks ahead", "lag(signal")
    with pytest.raises(emf.EmfError, match="looks ahead"):
        emf.fit("r ~ mean(r, window=-2:0)", series, panel="t").out_of_sample(min=50)


def test_explain_gives_the_periods_read():
    assert "Periods read" in str(emf.explain("sum(r, window=1:12) ~ lag(mean(x, window=-5:0), 2)"))


@pytest.mark.parametrize("signal", ["mean(y, by=firm)", "lag(mean(y, by=firm))", "lag(sum(y, by=firm^floor(year/3)))"])
def test_a_group_that_outlasts_the_row_looks_ahead(panel, assert_refused, signal):
    assert_refused(f"sorts(y ~ {signal})", panel, "in a group that reaches", "window=", panel=("firm", "year"))
    assert_refused("sorts(y ~ s)", emf.prepare(f"generate s = {signal}", panel, panel=("firm", "year")), "looks ahead")


@pytest.mark.parametrize(
    "spec",
    [
        "sorts(y ~ lag(sum(y, by=firm^floor(year/3)), 3), n=2)",
        "sorts(y ~ mean(lag(y), by=industry^year), n=2)",
        "sorts(y ~ winsor(lag(y)), n=2)",
        "sorts(y ~ early, n=2), where(year >= 2004)",
    ],
)
def test_a_group_that_is_over_does_not(panel, spec):
    prepared = emf.prepare("generate early = mean(y, by=firm, where=year < 2004)", panel, panel=("firm", "year"))
    assert emf.fit(spec, prepared).nobs


def test_choosing_survivors_is_noted(panel):
    assert "no investor" in " ".join(
        emf.fit("sorts(y ~ x, n=2), where(lead(y) > -1)", panel, panel=("firm", "year")).notes
    )


def test_a_parquet_file_remembers_a_window(series, assert_same, tmp_path):
    prepared = emf.prepare(
        f'panel t\ngenerate y = sum(r, window=1:12)\nexport "{(tmp_path / "long.parquet").as_posix()}"', series
    )
    assert_same(emf.fit("y ~ dp", tmp_path / "long.parquet", panel="t"), emf.fit("y ~ dp", prepared))


def test_hodrick_takes_a_multiple_of_a_sum(series):
    plain, scaled = (
        emf.fit(f"{y} ~ dp, hodrick", series, panel="t") for y in ("sum(r, window=1:4)", "100*sum(r, window=1:4)/4")
    )
    np.testing.assert_allclose(scaled.se(), 25 * plain.se())
    assert emf.fit("lead(r) ~ dp, hodrick", series, panel="t").se().notna().all()


def test_long_returns_need_long_factors(assert_refused):
    spec = "sorts(compound(ret, window=0:11) ~ lag(bm), alpha={})"
    assert_refused(spec.format("mkt"), "stocks", "compound(mkt, window=0:11)")
    assert "grs" not in emf.fit(spec.format("compound(mkt, window=0:11)"), "stocks").glance()


def test_slopes_over_time_stand_on_dates(panel):
    panel["year"] = panel["year"] * 10_000 + 1231
    (chart,) = emf.fit("fm(y ~ x)", panel, panel=("firm", "year")).charts("periods")
    assert chart.series[0].x[0] == pd.Timestamp("2000-12-31")
