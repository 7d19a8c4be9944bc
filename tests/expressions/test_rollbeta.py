import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data.table import as_table
from emfdsl.expressions.scope import Scope
from emfdsl.language.parser import parse_expression
from emfdsl.numerics import timeline


@pytest.fixture
def table(panel_maker):
    table = panel_maker(firms=6, years=50).sample(frac=1, random_state=0)
    table.iloc[::11, table.columns.get_loc("y")] = np.nan
    table.iloc[::17, table.columns.get_loc("x")] = np.nan
    return table


def rollbeta(table, arguments):
    return Scope(as_table(table)).numbers(parse_expression(f"rollbeta(y, x, {arguments})"))


def slowly(table, window, fewest):
    betas, known = [], table.dropna(subset=["x", "y"])
    for firm, year in zip(table.firm, table.year, strict=True):
        past = known[(known.firm == firm) & known.year.between(year - window, year - 1)]
        is_known = len(past) >= fewest and past.x.nunique() > 1
        betas.append(past.x.cov(past.y) / past.x.var() if is_known else np.nan)
    return betas


@pytest.mark.parametrize(
    ("arguments", "window", "fewest"),
    [("window=3", 3, 3), ("window=15", 15, 6), ("window=8, min=8", 8, 8), ("min=5", 60, 5), ("window=60", 60, 24)],
)
def test_it_is_the_slope_over_the_calendar_periods_before(table, arguments, window, fewest):
    expected = slowly(table, window, fewest)
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(rollbeta(table, arguments), expected, rtol=1e-9)


def test_blocks_of_rows_join_up(table, monkeypatch):
    whole = rollbeta(table, "window=15")
    monkeypatch.setattr(timeline, "BLOCK_ROWS", 2)
    np.testing.assert_allclose(rollbeta(table, "window=15"), whole, rtol=1e-10)


def test_it_does_not_look_ahead(table):
    changed, known = table.assign(y=table.y.where(table.year < 2030, 99)), table.year <= 2030
    np.testing.assert_array_equal(rollbeta(changed, "window=15")[known], rollbeta(table, "window=15")[known])


def test_an_outlier_leaves_no_trace(table):
    spoiled, later = table.assign(x=table.x.where(table.year != 2010, 1e12)), table.year > 2020
    np.testing.assert_allclose(rollbeta(spoiled, "window=10")[later], rollbeta(table, "window=10")[later], rtol=1e-10)


def test_a_distant_origin_costs_no_accuracy(table):
    shifted = table.assign(x=table.x + 1e7)
    np.testing.assert_allclose(rollbeta(shifted, "window=15"), slowly(shifted, 15, 6), rtol=1e-8)


def test_a_constant_factor_gives_no_beta(table):
    table.loc[table.year.between(2010, 2025), "x"] = 0.1
    np.testing.assert_allclose(rollbeta(table, "window=8"), slowly(table, 8, 4), rtol=1e-9)


def test_the_window_sees_rows_outside_where(table, assert_same):
    table["beta"] = slowly(table, 15, 6)
    options = "where(year >= 2030), panel(firm, year)"
    rolled = emf.fit(f"z ~ rollbeta(y, x, window=15), {options}", table)
    assert_same(rolled, emf.fit(f"z ~ beta, {options}", table))


def test_bad_input_is_refused(table, assert_refused):
    assert_refused("z ~ rollbeta(y, x, window=10, min=24)", table, "24 periods", "only 10")
    assert_refused("z ~ rollbeta(y, x, window=2)", table, "`window`")
    assert_refused("z ~ rollbeta(y, x)", table[["x", "y", "z"]], "panel(")
    assert_refused("z ~ rollbeta(y, x), panel(firm, year)", pd.concat([table, table[:1]]), "more than one row")


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_factors_units_only_scale_the_beta(table, unit):
    scaled = table.assign(x=table.x * unit)
    np.testing.assert_allclose(rollbeta(scaled, "window=15") * unit, slowly(table, 15, 6), rtol=1e-9)
