import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import emfdsl as emf


@pytest.fixture(scope="module")
def firms():
    return emf.datasets.load("issuers")


@pytest.mark.parametrize("quantile", [0.03, 0.5, 0.8])
def test_preprocessing_finds_the_linear_programs_solution(quantile):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(6000), rng.lognormal(size=(6000, 2))])
    y = x @ [1, 2, -1] + x[:, 1] * rng.standard_t(2, 6000)
    dual = optimize.linprog(-y, A_eq=x.T, b_eq=(1 - quantile) * x.sum(axis=0), bounds=(0, 1))
    result = emf.fit(f"qreg(y ~ a + b, q={quantile})", pd.DataFrame({"y": y, "a": x[:, 1], "b": x[:, 2]}))
    np.testing.assert_allclose(result.coef(), -dual.eqlin.marginals, rtol=1e-8)


def test_clustered_errors_are_parente_and_santos_silvas(firms):
    result = emf.fit("qreg(spread ~ size, q=0.3), cluster(firm)", firms)
    u, x, z = result.resid().round(12), np.column_stack([np.ones(len(firms)), firms["size"]]), stats.norm.ppf(0.3)
    h = (stats.norm.ppf(0.975) ** 2 * 1.5 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1) / len(u)) ** (1 / 3)
    reach = stats.median_abs_deviation(u) * (stats.norm.ppf(0.3 + h) - stats.norm.ppf(0.3 - h))
    bread = np.linalg.inv(x[u.abs() <= reach].T @ x[u.abs() <= reach] / (2 * reach))
    scores = pd.DataFrame(x).mul(0.3 - (u <= 0), axis=0).groupby(firms.firm).sum().to_numpy()
    np.testing.assert_allclose(result.vcov(), bread @ scores.T @ scores @ bread)


def test_several_quantiles_are_each_as_alone(firms):
    both, alone = (emf.fit(f"qreg(spread ~ size, q={q})", firms) for q in ("[0.25, 0.75]", 0.75))
    np.testing.assert_allclose(both.tidy().iloc[2:, :2], alone.tidy().iloc[:, :2])
    assert both.vcov().loc["q25::size", "q75::size"] > 0
    assert "Quantile" in str(emf.table(alone))


@pytest.mark.parametrize("errors", ["robust", "iid", "cluster(firm)"])
def test_ties_at_the_fit_leave_that_quantile_no_errors(firms, errors):
    result = emf.fit(f"qreg(payout ~ size, q=[0.05, 0.9]), {errors}", firms)
    assert list(result.se().isna()) == [True, True, False, False]
    assert "quantile 0.05 has no standard errors" in str(result.notes)
    assert emf.fit(f"qreg(patents ~ big_auditor), {errors}", firms).se().isna().all()


def test_the_bootstrap_has_errors_under_ties(firms):
    result = emf.fit("qreg(patents ~ big_auditor), bootstrap(reps=40)", firms[:400])
    assert (result.se()["big_auditor"] > 0.1, result.notes) == (True, [])


def test_weights_allow_no_iid_errors(firms, assert_refused):
    assert_refused("qreg(spread ~ size), weights(size), iid", firms, "no one density")
