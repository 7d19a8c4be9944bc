import numpy as np
import pytest

from emfdsl.numerics.sums import cross_products


@pytest.mark.parametrize("levels", [3, 30, 200])
def test_cross_products_of_centred_dummies_and_measurements(levels):
    rng = np.random.default_rng(0)
    dummies = rng.integers(0, levels, 3000) == np.arange(levels)[:, None]
    columns = np.vstack([dummies - dummies.mean(axis=1, keepdims=True), rng.normal(5, 1, (2, 3000)), np.ones(3000)])
    scale = rng.normal(size=3000)
    np.testing.assert_allclose(cross_products(columns, scale), (columns * scale**2) @ columns.T, atol=1e-9)
