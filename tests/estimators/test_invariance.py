"""What must change nothing: units, origin, and the values of identifiers. For column types, see test_contract.py."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emfdsl as emf

specs = st.sampled_from(
    [
        "y ~ x + z + industry, robust(hc2), weights(w)",
        "y ~ x + lag(z) | firm + year, cluster(firm)",
        "y ~ x + z | firm[year] + industry^year, weights(w), dk(2)",
        "y ~ x + winsor(z, 0.1, by=year) | auditor, nw(2)",
        "fm(y ~ x + z), nw(2), weights(w)",
        "fm(y ~ x + z | industry)",
    ]
)
seeds = st.integers(0, 1000)
PANEL = ("firm", "year")
RELABELLINGS = [
    lambda ids: ids.astype(float) / 7,
    lambda ids: ids + 2**60,
    lambda ids: -ids * 10**9,
    lambda ids: "id" + ids.astype(str),
]


@settings(max_examples=24)
@given(specs, seeds, st.sampled_from(RELABELLINGS))
def test_identifiers_are_only_labels(panel_maker, assert_same, spec, seed, relabel):
    table = panel_maker(seed)
    changed = table.assign(firm=relabel(table.firm), auditor=relabel(table.auditor)).sample(frac=1, random_state=seed)
    result, expected = emf.fit(spec, changed, panel=PANEL), emf.fit(spec, table, panel=PANEL)
    assert_same(result, expected)
    np.testing.assert_allclose(result.resid().sort_index(), expected.resid(), atol=1e-8)


@settings(max_examples=40)
@given(specs, seeds, st.integers(-30, 30), st.sampled_from([0, 1e3, 1e6]))
def test_units_and_origin(panel_maker, spec, seed, exponent, origin):
    table, scale = panel_maker(seed), 10.0**exponent
    result = emf.fit(spec, table.assign(x=(table.x + origin) * scale, w=table.w * scale), panel=PANEL)
    expected = emf.fit(spec, table, panel=PANEL)
    assert result.coef()["x"] * scale == pytest.approx(expected.coef()["x"], rel=1e-8)
    assert result.se()["x"] * scale == pytest.approx(expected.se()["x"], rel=1e-8)
    assert result.glance()["r2"] == pytest.approx(expected.glance()["r2"], rel=1e-8)


@pytest.mark.parametrize("errors", ["iid", "robust(hc3)", "cluster(firm)"])
def test_a_raw_cubic_in_years_is_as_exact_as_an_orthogonal_one(panel, errors):
    raw = emf.fit(f"y ~ x + year + year^2 + year^3, {errors}", panel)
    orthogonal = emf.fit(f"y ~ x + poly(year, 3), {errors}", panel)
    assert raw.se()["x"] == pytest.approx(orthogonal.se()["x"], rel=1e-8)
    assert raw.tstat().iloc[-1] == pytest.approx(orthogonal.tstat().iloc[-1], rel=1e-7)


def test_of_collinear_columns_the_later_goes_and_is_named(panel, assert_same):
    table = panel.assign(both=1e9 * panel.x - panel.z * 1e9, tenth=0.1, age=panel.year - panel.firm / 3)
    result = emf.fit("y ~ tenth + x + both + z + age + w | firm + year", table)
    assert_same(result, emf.fit("y ~ x + both + w | firm + year", table))
    assert result.notes == [
        "`tenth` dropped: no variation in the sample.",
        "`z` dropped: collinear with earlier terms and the absorbed effects.",
        "`age` dropped: collinear with the absorbed effects.",
    ]
