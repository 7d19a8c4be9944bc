"""No number depends on the units of the weights."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf


@pytest.fixture
def table(panel):
    return panel.assign(high=panel.y > 1, count=(panel.y - panel.y.min()).round(), d=panel.x + panel.z**3)


@pytest.mark.parametrize(
    "spec",
    [
        "y ~ x + z",
        "y ~ x | firm + year",
        "y ~ 1 | year | d ~ x + z",
        "liml(y ~ 1 | d ~ x + z)",
        "gmm(y ~ 1 | d ~ x + z)",
        "fe(y ~ x)",
        "fd(y ~ x)",
        "pooled(y ~ x)",
        "sur(y ~ x, z ~ x + d)",
        "logit(high ~ x)",
        "probit(high ~ x | year), iid",
        "poisson(count ~ x | firm), iid",
        "poisson(count ~ x), offset(z/10)",
    ],
)
def test_the_weights_units_change_nothing(table, spec):
    tables = table, table.assign(w=1e4 * table.w)
    fits = [emf.fit(f"{spec}, weights(w)", each, panel=("firm", "year")) for each in tables]
    pd.testing.assert_series_equal(*(each.glance() for each in fits), rtol=1e-6, atol=1e-12)
    pd.testing.assert_frame_equal(*(each.tidy() for each in fits), rtol=1e-6)
    if not spec.startswith("fd"):
        interval = "confidence" if spec.startswith(("logit", "probit", "poisson")) else "prediction"
        pd.testing.assert_frame_equal(*(each.predict(interval=interval) for each in fits), rtol=1e-6)


def test_a_weighted_likelihood_has_robust_errors_until_others_are_asked_for(table):
    found = emf.fit("logit(high ~ x), weights(w)", table)
    assert found.overview.errors == found.with_errors("level(0.9)").overview.errors == "robust (HC1)"
    assert found.with_errors("iid").overview.errors == emf.fit("logit(high ~ x)", table).overview.errors == "iid"
    assert found.classification().iloc[-1, :2].sum() == pytest.approx(len(table))


def test_the_likelihood_ratio_is_that_of_weights_with_a_mean_of_one(table):
    small, big = (emf.fit(f"poisson(count ~ {terms}), weights(w)", table.assign(w=50.0)) for terms in ("x", "x + z"))
    plain = emf.lrtest(*(emf.fit(f"poisson(count ~ {terms})", table) for terms in ("x", "x + z")))
    assert emf.lrtest(small, big).statistic == pytest.approx(plain.statistic)


def test_a_table_of_counts_has_the_errors_of_its_cells():
    """A log rate ratio's variance is the sum of the counts' reciprocals."""
    cells = pd.DataFrame({"deaths": [30, 12, 50, 41], "smokes": [0, 0, 1, 1], "years": [900, 400, 800, 700]})
    found = emf.fit("poisson(deaths ~ smokes), offset(log(years))", cells)
    assert found.se()["smokes"] == pytest.approx(np.sqrt(1 / 42 + 1 / 91))


@pytest.mark.parametrize("scale", [20, 3000])
def test_an_exposure_that_was_not_logged_is_named(table, assert_refused, scale):
    table = table.assign(people=scale * table.w, logged=np.log(scale * table.w))
    assert_refused("poisson(count ~ x | firm), offset(people)", table, "offset `people`", "offset(log(people))")
    logged = [emf.fit(f"poisson(count ~ x), offset({each})", table).coef() for each in ("logged", "log(people)")]
    pd.testing.assert_series_equal(*logged)
