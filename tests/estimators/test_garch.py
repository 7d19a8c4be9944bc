import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import emfdsl as emf
from emfdsl.numerics import newton

DAYS = 700


@pytest.fixture(scope="module")
def returns():
    rng = np.random.default_rng(3)
    errors, variance, x = rng.standard_t(7, DAYS) * math.sqrt(5 / 7), 1.0, rng.normal(size=DAYS)
    for t in range(DAYS):
        errors[t] *= math.sqrt(variance)
        variance = 0.08 + (0.1 + 0.12 * (errors[t] < 0)) * errors[t] ** 2 + 0.76 * variance
    return pd.DataFrame({"day": np.arange(DAYS), "x": x, "ret": 0.05 + 0.3 * x + errors})


def variances_by_definition(coef, errors, kind):
    """An unknown shock, before the sample or in a gap, counts as its expectation."""
    start, is_log = np.nanmean(errors**2), kind == "egarch"
    errors, variances = [math.nan] * 2 + list(errors), [start] * 2
    for t in range(2, len(errors)):
        total = coef["omega"]
        for lag in (1, 2):
            alpha, gamma, beta = (coef.get(f"{name}{lag}", 0) for name in ("alpha", "gamma", "beta"))
            error, variance = errors[t - lag], variances[t - lag]
            total += beta * (math.log(variance) if is_log else variance)
            if math.isnan(error):
                total += 0 if is_log else (alpha + gamma / 2) * variance
            elif is_log:
                total += (alpha * abs(error) + gamma * error) / math.sqrt(variance) - alpha * math.sqrt(2 / math.pi)
            else:
                total += (alpha + gamma * (error < 0)) * error**2
        variances.append(math.exp(total) if is_log else total)
    return np.array(variances[2:])


def logliks_by_definition(coef, table, kind):
    errors = (table.ret - coef["Intercept"] - coef["x"] * table.x).to_numpy()
    deviations, nu = np.sqrt(variances_by_definition(coef, errors, kind)), coef.get("nu")
    density = stats.t(nu, scale=deviations * math.sqrt(1 - 2 / nu)) if nu else stats.norm(scale=deviations)
    return np.nan_to_num(density.logpdf(errors))


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("kind", "order", "dist"),
    [("garch", [1, 1], "normal"), ("garch", [2, 0], "t"), ("gjr", [1, 1], "t"), ("egarch", [2, 1], "normal")],
)
def test_the_maximum_and_its_errors_are_those_of_the_written_likelihood(returns, kind, order, dist, gaps):
    table = returns.assign(ret=returns.ret.mask(gaps & returns.day.isin([100, 101, 350])))
    result = emf.fit(f"garch(ret ~ x, kind={kind}, order={order}, dist={dist}), time(day)", table.dropna()[::-1])
    coef, se, width = result.coef(), result.se().to_numpy(), 1e-3
    points = coef.to_numpy() + width * se * newton.stencil(len(coef))
    rows = np.array([logliks_by_definition(dict(zip(coef.index, x, strict=True)), table, kind) for x in points])
    gradient, hessian = newton.central_differences(rows.sum(axis=1), len(coef), width)
    assert result.glance()["loglik"] == pytest.approx(rows[0].sum(), abs=1e-8)
    np.testing.assert_allclose(gradient, 0, atol=1e-3)
    np.testing.assert_allclose(np.diag(inverse := np.linalg.inv(-hessian)), 1, rtol=1e-3)
    influence = inverse @ (rows[1 : 1 + len(coef)] - rows[1 + len(coef) : 1 + 2 * len(coef)]) / (2 * width)
    robust = se * np.linalg.norm(influence, axis=1) * math.sqrt(result.nobs / (result.nobs - 1))
    np.testing.assert_allclose(result.with_errors("robust").se(), robust, rtol=1e-3)


@pytest.mark.parametrize("kind", ["garch", "gjr", "egarch"])
def test_percent_or_decimals_changes_only_the_units(returns, kind):
    percent, decimals = (
        emf.fit(f"garch({y} ~ x, kind={kind}, dist=t), time(day)", returns) for y in ("ret", "ret/100")
    )
    np.testing.assert_allclose(decimals.volatility() * 100, percent.volatility(), rtol=1e-7)
    np.testing.assert_allclose(decimals.tstat().drop("omega"), percent.tstat().drop("omega"), rtol=1e-6)


def test_forecasts_iterate_the_mean_and_the_variance(returns):
    result = emf.fit("garch(ret ~ lag(ret), kind=gjr), time(day)", returns)
    coef, ahead = result.coef(), result.forecast(3)
    variances = variances_by_definition(coef, np.append(result.resid(), [np.nan] * 3), "gjr")[-3:]
    slope, fits = coef["lag(ret, 1)"], [returns.ret.iloc[-1]]
    for _ in range(3):
        fits.append(coef["Intercept"] + slope * fits[-1])
    assert list(ahead.index) == [DAYS, DAYS + 1, DAYS + 2]
    np.testing.assert_allclose(ahead[["fit", "volatility"]].T, [fits[1:], np.sqrt(variances)])
    assert ahead["se"].iloc[2] ** 2 == pytest.approx(variances @ [slope**4, slope**2, 1])


def test_egarch_forecasts_the_mean_variance_and_not_its_logarithm(returns):
    result = emf.fit("garch(ret ~ 1, kind=egarch), time(day)", returns)
    (_, omega, alpha, gamma, beta), ahead = result.coef(), result.forecast(6)["volatility"]
    state = 2 * math.log(ahead.iloc[0])
    for z in np.random.default_rng(0).normal(size=(5, 400_000)):
        state = omega + alpha * (np.abs(z) - math.sqrt(2 / math.pi)) + gamma * z + beta * state
    assert ahead.iloc[-1] ** 2 == pytest.approx(np.exp(state).mean(), rel=2e-3)


@pytest.mark.parametrize("dist", ["normal", "t"])
def test_value_at_risk_is_a_quantile_of_the_next_return(returns, dist):
    result = emf.fit(f"garch(ret ~ 1, dist={dist}), time(day)", returns)
    risk, (fit, deviation), nu = result.value_at_risk(0.05), result.forecast(1).iloc[0, [0, 4]], result.coef().get("nu")
    law = stats.t(nu, fit, deviation * math.sqrt(1 - 2 / nu)) if nu else stats.norm(fit, deviation)
    beyond = integrate.quad(lambda x: x * law.pdf(x), -np.inf, law.ppf(0.05))[0] / 0.05
    np.testing.assert_allclose(risk.loc[DAYS], [-law.ppf(0.05), -beyond, np.nan], rtol=1e-7)
    assert risk["breached"].sum() == (returns.ret < -risk["value_at_risk"].iloc[:-1]).sum() > 0
    with pytest.raises(emf.EmfError, match="for the 99% level"):
        result.value_at_risk(0.99)


def test_the_test_for_remaining_arch_is_engles(returns):
    result = emf.fit("garch(ret ~ x, order=[1, 0]), time(day)", returns)
    squares = returns.assign(s=(result.resid() / result.volatility()) ** 2)
    auxiliary = emf.fit("s ~ lag(s, 1:4), time(day)", squares)
    assert result.arch_test(4).statistic == pytest.approx(auxiliary.nobs * auxiliary.glance()["r2"])
    assert result.tests()["arch"].pvalue < 0.05


def test_nested_models_have_a_likelihood_ratio(returns):
    plain, gjr, log = (emf.fit(f"garch(ret ~ x, kind={x}), time(day)", returns) for x in ("garch", "gjr", "egarch"))
    assert emf.lrtest(plain, gjr).df == 1
    with pytest.raises(emf.EmfError, match="cannot be compared"):
        emf.lrtest(plain, log)


def test_each_stock_of_a_panel_gets_the_fit_that_it_has_alone(returns, monkeypatch):
    monkeypatch.setenv("EMFDSL_THREADS", "2")
    stocks = pd.concat([returns[60 * j :].assign(permno=j) for j in range(6)] + [returns[:9].assign(permno=6)])
    results = emf.fit("garch(ret ~ 1), by(permno), panel(permno, day)", stocks.sample(frac=1, random_state=0))
    assert results.names == list("012345")
    assert "needs at least 30 observations" in results.notes[0]
    pd.testing.assert_frame_equal(results["4"].tidy(), emf.fit("garch(ret ~ 1), time(day)", returns[240:]).tidy())


def test_a_coefficient_at_its_bound_has_no_error(returns):
    result = emf.fit("garch(ret ~ x, order=[1, 3]), time(day)", returns)
    held = result.coef() == 0
    assert held.any()
    assert list(result.se().isna()) == list(held)
    assert "at a bound of `beta" in str(result.notes)


def test_with_no_arch_the_variance_terms_are_disowned():
    calm = pd.DataFrame({"ret": np.tile([2, -0.3, -2, 0.3], 100) + np.random.default_rng(0).normal(0, 0.1, 400)})
    result = emf.fit("garch(ret ~ 1)", calm)
    assert result.coef()["alpha1"] == 0
    assert result.se()[["omega", "alpha1", "beta1"]].isna().all()
    assert "There is no ARCH" in str(result.notes)
    assert "persistence" not in result.glance()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("garch(price ~ 1)", "diff(log(price))"),
        ("garch(0*ret + 1 ~ 1)", "does not vary"),
        ("garch(ret ~ 1), where(day < 20)", "at least 30"),
        ("garch(ifelse(day < 600, ret, 0) ~ 0)", "falls to zero"),
        ("garch(ret ~ 1, order=[0, 1])", "number of alphas"),
        ("garch(ret ~ 1), weights(x)", "weights"),
    ],
)
def test_refusals(returns, assert_refused, spec, words):
    assert_refused(f"{spec}, time(day)", returns.assign(price=100 + returns.ret.cumsum()), words)


def test_rows_that_are_steps_apart_forecast_from_the_last_one(returns):
    apart = emf.fit("garch(ret ~ lag(ret, 5)), time(day)", returns.assign(day=5 * returns.day))
    np.testing.assert_allclose(apart.forecast(2), emf.fit("garch(ret ~ lag(ret)), time(day)", returns).forecast(2))


def test_nothing_that_looks_ahead_reads_the_future(returns):
    with pytest.raises(emf.EmfError, match="depends on the outcome"):
        emf.fit("garch(100*ret ~ lag(ret)), time(day), where(day < 600)", returns).forecast(2)
    with pytest.raises(emf.EmfError, match="must be known before"):
        emf.fit("garch(ret ~ x), time(day)", returns).value_at_risk()


def test_many_zero_returns_are_named(returns, assert_refused):
    stale = returns.assign(ret=returns.ret.where(returns.day % 7 < 4, 0))
    assert "43% of `ret` is exactly zero" in str(emf.fit("garch(ret ~ 1), time(day)", stale).notes)
    assert_refused("garch(ret ~ 1, dist=t), time(day)", stale, "exactly zero")
