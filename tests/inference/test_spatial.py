"""Conley's errors."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.inference import spatial


@pytest.fixture(scope="module")
def plants():
    """Across the date line, and some share a place."""
    rng = np.random.RandomState(0)
    lat, lon = rng.uniform(50, 60, 150).round(3), (rng.uniform(350, 370, 150) % 360 - 180).round(3)
    place, x = rng.randint(150, size=300), rng.normal(size=300).round(3)
    y = (x + np.sin(lat[place]) + rng.normal(size=300)).round(3)
    return pd.DataFrame({"lat": lat[place], "lon": lon[place], "x": x, "y": y, "g": np.arange(300) % 10})


@pytest.mark.parametrize("pairs_at_once", [100, 1 << 21])
def test_every_pair_within_the_distance_counts(plants, monkeypatch, pairs_at_once):
    monkeypatch.setattr(spatial, "_PAIRS_AT_ONCE", pairs_at_once)
    result = emf.fit("y ~ x, conley(lat, lon, km=150)", plants)
    lat, lon = np.radians(plants[["lat", "lon"]].to_numpy().T)
    haversine = (
        np.sin((lat - lat[:, None]) / 2) ** 2
        + np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon - lon[:, None]) / 2) ** 2
    )
    near, x = 2 * 6376 * np.arcsin(np.sqrt(haversine)) <= 150, np.column_stack([np.ones(300), plants["x"]])
    influence = np.linalg.solve(x.T @ x, x.T * result.resid().to_numpy())
    np.testing.assert_allclose(result.vcov(), influence @ near @ influence.T * 300 / 298)


@pytest.mark.parametrize(
    ("spec", "se"), [("y ~ x", 0.03827046), ("y ~ x | g", 0.03867472), ("logit(I(y > 0) ~ x)", 0.12216661)]
)
def test_against_fixest(plants, spec, se):
    """fixest 0.14.2, with vcov_conley(cutoff = 150, distance = "spherical")."""
    assert emf.fit(f"{spec}, conley(lat, lon, km=150)", plants).se()["x"] == pytest.approx(se, rel=1e-5)


def test_a_row_with_no_place_leaves_the_sample(plants):
    plants = plants.assign(lat=plants["lat"].where(plants.index > 4))
    assert emf.fit("y ~ x, conley(lat, lon, km=150)", plants).nobs == 295
    with pytest.raises(emf.EmfError, match="missing in 5"):
        emf.fit("y ~ x", plants).with_errors("conley(lat, lon, km=150)")


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ("conley(lon, lat, km=100)", "latitude first"),
        ("conley(lat, lon, km=9000)", "Lower `km`"),
        ("conley(lat, lon)", "km="),
    ],
)
def test_refusals(plants, assert_refused, errors, words):
    assert_refused(f"y ~ x, {errors}", plants, words)
