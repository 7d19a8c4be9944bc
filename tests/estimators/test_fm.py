import numpy as np
import pandas as pd
import pytest

import emfdsl as emf


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z", "y ~ x + C(auditor > 2) | industry[z]"])
def test_each_period_is_its_own_weighted_regression(panel, formula):
    result = emf.fit(f"fm({formula}), weights(w)", panel)
    each = emf.fit(f"{formula}, weights(w), by(year)", panel)
    np.testing.assert_allclose(result.periods(), each.coef(), rtol=1e-8)
    assert list(result.periods().index) == list(range(2000, 2012))
    assert result.glance()["r2"] == pytest.approx(each.glance()["r2"].mean())
    np.testing.assert_allclose(result.resid(), pd.concat([r.resid() for r in each]).sort_index(), atol=1e-8)


def test_no_lags_is_the_default(panel, assert_same):
    assert_same(emf.fit("fm(y ~ x), nw(0)", panel), emf.fit("fm(y ~ x)", panel))


def test_unidentified_periods_are_skipped_and_stay_gaps(panel, assert_same):
    panel.loc[panel.year == 2004, "z"] = 2 * panel.x
    result = emf.fit("fm(y ~ x + z), nw(2)", panel)
    assert_same(result, emf.fit("fm(y ~ x + z), nw(2)", panel[panel.year != 2004]))
    assert "in 1 period with too few rows or too little variation for `z`" in result.notes[0]
    assert "Periods (T) 11" in result.summary()


def test_a_regressor_common_to_all_entities_is_dropped(panel, assert_same, assert_refused):
    table = panel.assign(market=np.sin(panel.year))
    result = emf.fit("fm(y ~ market + x)", table)
    assert_same(result, emf.fit("fm(y ~ x)", table))
    assert "`market` dropped" in result.notes[0]
    assert_refused("fm(y ~ market)", table, "market", "vary across entities")


def test_one_period_is_refused(panel, assert_refused):
    assert_refused("fm(y ~ x), where(year == 2001)", panel, "at least two periods")
