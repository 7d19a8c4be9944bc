"""The equation that `explain` states for each estimator."""

import pytest

import emfdsl as emf

EQUATIONS = {
    "y ~ x | firm": "y = β1·x + α[firm] + ε",
    "logit(y ~ x)": "P(y) = logistic(β0 + β1·x)",
    "probit(y ~ x | g)": "P(y) = Φ(β1·x + α[g])",
    "poisson(y ~ x), offset(log(t))": "E(y) = exp(β0 + β1·x + log(t))",
    "xtlogit(y ~ x)": "P(y) = logistic(β0 + β1·x + u[entity]), with u normal",
    "xtlogit(y ~ x, model=fe)": "P(y) = logistic(β1·x + α[entity]), with α conditioned out",
    "arima(y ~ x, order=[1, 0, 1])": "y = β0 + β1·x + u, where u is ARIMA(1,0,1)",
    "arima(y ~ 1, order=[0, 1, 1], drift)": "y = drift·t + u, where u is ARIMA(0,1,1)",
    "arima(y ~ 1, order=[1, 0, 0], seasonal=[0, 1, 1, 12])": "y = u, where u is ARIMA(1,0,0)(0,1,1)[12]",
    "fe(y ~ x, effects=both)": "y = β1·x + α[entity] + α[time] + ε",
    "fd(y ~ x)": "Δy = β1·Δx + Δε",
    "be(y ~ x)": "mean(y) = β0 + β1·mean(x) + ε, with a row for each entity",
    "re(y ~ x)": "y = β0 + β1·x + u[entity] + ε, with u unrelated to the regressors",
    "fm(y ~ x)": "y = β0[t] + β1[t]·x + ε, in each period t",
    "sur(y ~ x, across=firm)": "y = β0 + β1·x + ε, with its own coefficients for each firm",
    "capm(r ~ mkt, rf=rf)": "r − rf = α[i] + β1[i]·mkt + ε, for each asset i",
    "sorts(r ~ bm, alpha=[mkt, smb])": "r in portfolios sorted each period on bm: each one's alpha on mkt and smb",
}


@pytest.mark.parametrize(("spec", "equation"), EQUATIONS.items())
def test_each_estimator_states_its_own_equation(spec, equation):
    assert f"  {equation}\n" in emf.explain(spec)
