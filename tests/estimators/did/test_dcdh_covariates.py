"""Covariates in `dcdh`: their slopes come from the entities that do not switch."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

KEYS = ("firm", "year")


@pytest.fixture(scope="module")
def switching():
    rng = np.random.default_rng(0)
    on, noise = rng.random((300, 5)) < 0.5, rng.normal(size=(2, 300, 5))
    firm, year = np.indices(on.shape).reshape(2, -1)
    x = 2 * on + noise[0]
    return pd.DataFrame(
        {"firm": firm, "year": year, "on": on.ravel(), "x": x.ravel(), "y": (on + 3 * x + noise[1]).ravel()}
    )


def test_the_changes_are_adjusted_by_each_origins_slope(switching):
    changes = emf.prepare(
        "generate dy = diff(y)\ngenerate dx = diff(x)\ngenerate was = lag(on)", switching, panel=KEYS
    ).dropna()
    effects = []
    for origin, rows in changes.groupby("was"):
        stays = rows["on"] == origin
        left = rows["dy"] - emf.fit("dy ~ dx | year", rows[stays]).coef()["dx"] * rows["dx"]
        effects.append((1 - 2 * origin) * (left - rows["year"].map(left[stays].groupby(rows["year"]).mean()))[~stays])
    assert emf.fit("did(y ~ on + x, method=dcdh)", switching, panel=KEYS).coef()["ATT"] == pytest.approx(
        pd.concat(effects).mean()
    )


def test_the_errors_allow_for_the_slopes(switching):
    result = emf.fit("did(y ~ on + x, method=dcdh)", switching, panel=KEYS)
    assert result.se()["ATT"] == pytest.approx(result.with_errors("jackknife").se()["ATT"], rel=0.03)


def test_one_that_never_changes_is_dropped(switching, assert_same):
    result = emf.fit("did(y ~ on + I(firm/3), method=dcdh)", switching, panel=KEYS)
    assert "`I(firm/3)` dropped" in " ".join(result.notes)
    assert_same(result, emf.fit("did(y ~ on, method=dcdh)", switching, panel=KEYS))
