"""No answer comes from the few rows that the client holds, nor from what one block happens to have."""

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from dask import delayed

import emfdsl as emf
from emfdsl.partitioned.result import PartitionedResult


def assert_same_rows(lazy, expected):
    pd.testing.assert_series_equal(lazy.compute().sort_index(), expected.sort_index(), check_index_type=False)


@pytest.mark.parametrize("spec", ["y ~ x | d ~ z + z2", "y ~ x | firm | d ~ z"])
def test_a_first_stage_has_all_the_rows(spec, folder, assert_as_in_memory, assert_same):
    found, expected = (each.first_stage() for each in assert_as_in_memory(spec, folder))
    assert_same_rows(found.predict(), expected.predict())
    assert_same_rows(found.resid(), expected.resid())
    assert_same(found.standardized(), expected.standardized())


def test_a_derived_result_is_collected_as_it_was_derived(folder, assert_as_in_memory, assert_same):
    found, expected = (
        models[0].named("first").estimate("2 * z").with_errors("level(0.9)")
        for models in assert_as_in_memory("y ~ sw(z, x), common", folder)
    )
    found, expected = (each.with_errors("dk(2)") for each in (found, expected))
    assert_same(found, expected)
    assert (found.name, found.nobs, found.overview.level) == ("first", expected.nobs, 0.9)


@pytest.mark.parametrize(
    "spec",
    [
        "y ~ z + I(industry == 'airlines'), where(industry != 'airlines')",
        "y ~ z, where(industry != 'airline' and ticker in ['T1', 'T5', 'T60', 'TT'])",
        "y ~ z, where(industry != airlines)",
        "y ~ scale(far) + center(lag(x)):z + I(scale(center(w))^2), where(year > 2001)",
        "y ~ z + center(0.1 + 0*w), where(scale(z) > -1)",
        "y ~ x + mean(x, by=firm) + I(z * mean(w)) + mean(z, by=year), where(year > 2001)",
    ],
)
def test_what_depends_on_every_block(spec, folder, assert_as_in_memory):
    assert_as_in_memory(spec, folder)


def test_a_bare_word_that_is_no_level_is_a_mistake(folder, assert_refused):
    assert_refused("y ~ z, where(industry != airline)", folder, "no column `airline`")


def test_a_factor_may_be_blank_in_the_first_rows(table, assert_same):
    table = table.assign(kind=[None] * 700 + ["a"] * 700 + ["rare"] + ["b"] * (len(table) - 1401))
    table = table.astype({"kind": object})
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(table, npartitions=4)
        assert_same(emf.fit("y ~ kind", frame), emf.fit("y ~ kind", table))


@pytest.mark.parametrize("spec", ["y ~ lag(industry)", "y ~ z, where(industry < 'airlines')"])
def test_categories_keep_their_order(spec, table, assert_same):
    table = table.astype({"industry": pd.CategoricalDtype(["f", "e", "d", "airlines", "c", "b"], ordered=True)})
    assert_same(*(emf.fit(spec, data, panel=("firm", "month")) for data in (dd.from_pandas(table, 4), table)))


def test_an_index_of_two_levels(table):
    table = table.set_index(["firm", "month"])
    frame = dd.from_delayed([delayed(table[:900]), delayed(table[900:])], meta=table[:0])
    result = emf.fit("y ~ x | firm", frame)
    assert isinstance(result, PartitionedResult)
    assert_same_rows(result.resid(), emf.fit("y ~ x | firm", table).resid())


def test_no_rows_at_all(frame, assert_refused):
    assert_refused("y ~ lag(x), panel(firm, month)", frame[frame.year < 0], "no rows")
