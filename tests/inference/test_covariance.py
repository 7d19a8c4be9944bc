"""What a covariance decides for itself: its lags, and whether it needs repair."""

import numpy as np
import pytest

import emfdsl as emf


@pytest.mark.parametrize(
    ("errors", "lags", "expected"),
    [("nw", 4, [0.27963858269, 0.13856870210]), ("dk", 3, [0.26033804887, 0.14226838984])],
)
def test_the_default_lags_of_a_lone_series_are_fixests(errors, lags, expected):
    """The values are fixest 0.14.2's. The intercept's scores are persistent, and must not lengthen the lag."""
    x, shocks = np.random.default_rng(0).normal(size=(2, 205))
    series = {"t": np.arange(200), "x": x[:200], "y": np.convolve(shocks, np.ones(6), "valid")}
    result = emf.fit(f"y ~ x, {errors}, time(t)", series)
    assert f"{lags} lags" in result.summary()
    np.testing.assert_allclose(result.se(), expected, rtol=1e-9)


def test_a_positive_two_way_covariance_is_not_said_to_be_repaired(panel):
    assert "eigenvalues" not in " ".join(emf.fit("y ~ x + z, cluster(firm, year)", panel).notes)
