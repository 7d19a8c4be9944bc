# ruff: noqa: E402
import gc
import os
import sys

# Before NumPy loads: on tables this small, BLAS's idle threads would spin for longer than the work takes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.dont_write_bytecode = False  # or each process that a test starts would compile the package again

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import emfdsl as emf

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure():
    gc.set_threshold(50_000)


def pytest_collection_finish():
    """The libraries and the tests are here to stay, and searching them for garbage is slow."""
    gc.freeze()


def make_panel(seed=0, firms=40, years=12):
    """An unbalanced panel with gaps, in which the regressors load on the effects."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    effect = rng.normal(size=firms)[firm] + rng.normal(size=years)[year]
    x, z, noise = rng.normal(size=(3, len(firm))) + 0.4 * effect
    table = pd.DataFrame(
        {
            "firm": firm + 1,
            "year": year + 2000,
            "industry": np.array(list("abcde"))[firm % 5],
            "auditor": rng.integers(0, 6, len(firm)),
            "x": x,
            "z": z,
            "w": rng.uniform(0.2, 3, len(firm)),
            "y": 1 + 0.5 * x - 0.3 * z + effect + noise,
        }
    )
    return table[rng.random(len(table)) < 0.85].reset_index(drop=True)


@pytest.fixture
def panel():
    return make_panel()


@pytest.fixture(scope="session")
def panel_maker():
    return make_panel


@pytest.fixture(scope="session")
def assert_same():
    """Two results agree in their rows, coefficients and errors, whatever the coefficients are called."""

    def check(first, second, rtol=1e-8):
        assert first.nobs == second.nobs
        np.testing.assert_allclose(first.coef(), second.coef(), rtol=rtol)
        np.testing.assert_allclose(first.se(), second.se(), rtol=rtol)

    return check


@pytest.fixture(scope="session")
def assert_refused():
    """The fit raises an EmfError whose message holds all these words."""

    def check(spec, data, *words, **keywords):
        with pytest.raises(emf.EmfError) as caught:
            emf.fit(spec, data, **keywords)
        assert [word for word in words if word not in str(caught.value)] == [], str(caught.value)

    return check
