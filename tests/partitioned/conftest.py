import itertools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask import delayed

import emfdsl as emf
from emfdsl.partitioned import fitting, reading
from emfdsl.partitioned.result import PartitionedResult


@pytest.fixture(scope="session")
def table():
    """Firms by month, with gaps, missing values, singletons, and a rare level that sorts first."""
    rng = np.random.default_rng(3)
    firm, month = np.divmod(np.arange(90 * 30), 30)
    rows, effect = len(firm), rng.normal(size=90)[firm] + rng.normal(size=30)[month]
    x, z, z2, noise = rng.normal(size=(4, rows)) + 0.3 * effect
    mkt = rng.normal(size=30)[month]
    frame = pd.DataFrame(
        {
            "firm": firm + 100,
            "ticker": [f"T{each}" for each in firm],
            "month": pd.date_range("2001-01-31", periods=30, freq="ME")[month],
            "year": 2001 + month // 12,
            "industry": np.where(firm < 3, "airlines", np.array(list("bcdef"))[firm % 5]),
            "auditor": rng.integers(0, 12, rows),
            "x": np.where(rng.random(rows) < 0.03, np.nan, x),
            "z": z,
            "z2": z2,
            "far": 1e6 + rng.normal(size=rows),
            "mkt": mkt,
            "w": rng.uniform(0.2, 3, rows),
            "d": z + z2 + noise + rng.normal(size=rows),
            "y": 0.5 * x + mkt + effect + noise,
            "event": np.where(firm == 7, "no", np.where(x + effect + rng.logistic(size=rows) > 0, "yes", "no")),
            "count": rng.poisson(np.exp(0.3 * x + 0.3 * effect)) * (firm != 9),
        }
    )
    frame.loc[[40, 500], "auditor"] = [77, 78]
    frame = frame[(rng.random(rows) < 0.9) & ((firm != 20) | (month == 4)) & (month != 17)]
    return (
        frame.sample(frac=1, random_state=0)
        .sort_values("industry", key=lambda s: s != "airlines", kind="stable")
        .reset_index(drop=True)
    )


@pytest.fixture(scope="session")
def parts(table):
    """Entities are scattered, two partitions are empty, and only one has the first industry."""
    edges = [0, 0, 700, 701, 1500, 1500, len(table)]
    return [table.iloc[start:end] for start, end in itertools.pairwise(edges)]


@pytest.fixture(scope="session")
def folder(parts, tmp_path_factory):
    path = tmp_path_factory.mktemp("trades")
    for number, part in enumerate(parts):
        part.to_parquet(path / f"part.{number}.parquet", index=False, row_group_size=300)
    return path


@pytest.fixture(scope="session")
def frame(parts):
    return dd.from_delayed([delayed(part) for part in parts], meta=parts[0])


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_ROWS", 600)
    monkeypatch.setattr(fitting, "_MANY_LEVELS", 50)
    monkeypatch.setattr(fitting, "_MANY_CELLS", 2000)


@pytest.fixture(scope="session")
def assert_as_in_memory(table):
    def check(spec, data):
        found, expected = (emf.fit(spec, each, panel=("firm", "month")) for each in (data, table))
        pairs = zip(found, expected, strict=True) if isinstance(found, emf.Results) else [(found, expected)]
        for ours, theirs in pairs:
            assert isinstance(ours, PartitionedResult)
            assert (ours.nobs, sorted(ours.notes), ours.overview.effects) == (
                theirs.nobs,
                sorted(theirs.notes),
                theirs.overview.effects,
            )
            pd.testing.assert_frame_equal(
                ours.tidy()[["estimate", "se"]], theirs.tidy()[["estimate", "se"]], rtol=1e-8, atol=0
            )
            statistics = theirs.glance().drop(["auc", "correct"], errors="ignore")
            pd.testing.assert_series_equal(ours.glance(), statistics, rtol=1e-7, atol=1e-12)
        return found, expected

    return check
