import tracemalloc

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf


def staggered(firms, years, cohorts):
    firm, year = np.divmod(np.arange(firms * years), years)
    cohort = firm % (cohorts + 10)
    first = np.where(cohort < cohorts, years - cohort, 0)
    noise = np.random.default_rng(0).normal(size=len(firm))
    return pd.DataFrame({"firm": firm, "year": 1 + year, "first": first, "y": noise})


@pytest.mark.parametrize("method", ["cs", "sunab"])
def test_memory_does_not_grow_with_averages_times_cells(method):
    spec = f"did(y ~ cohort(first), method={method}), panel(firm, year)"
    emf.fit(spec, staggered(40, 6, 3)).summary()  # so that imports and compilation are not counted
    table = staggered(260, 130, 120)
    tracemalloc.start()
    try:
        result = emf.fit(spec, table)
        assert result.summary() and len(result.aggregate("event").se()) > 200
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15e6  # the event times' loadings on the cells would take 30 MB in full


def test_small_cohorts_with_gaps_give_the_regression_on_dummies():
    """Cohorts of fewer entities than periods, whose effects are solved for by entity."""
    table = staggered(39, 9, 3).sample(frac=0.9, random_state=1)
    table = table.assign(w=1 + table.firm % 4 + table.year / 5, x=np.sin(table.y.rank()))
    is_cell = (table["first"] > 0) & (table.year != table["first"] - 1)
    table["cell"] = np.where(is_cell, 100 * table["first"] + table.year, 0)
    did = emf.fit("did(y ~ cohort(first) + x, method=sunab), weights(w), panel(firm, year)", table)
    dummies = emf.fit("y ~ C(cell) + x | firm + year, weights(w), cluster(firm)", table)
    cells, expected = did.aggregate("cells").tidy()[1:], dummies.tidy()[:-1]
    np.testing.assert_allclose(cells["estimate"], expected["estimate"])
    is_known = expected["se"].notna().to_numpy()  # `did` keeps the errors of cells that rest on one firm
    assert is_known.mean() > 0.5
    np.testing.assert_allclose(cells["se"][is_known], expected["se"][is_known])
