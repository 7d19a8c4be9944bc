"""Errors, bands, the pre-trend test, and the notes on too few clusters."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from emfdsl.errors import EstimationError
from emfdsl.estimators.did import aggregation


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        ("did(y ~ cohort(first) + x, control=notyet)", "event"),
        ("did(y ~ cohort(first) + x, adjust=ipw)", "group"),
        ("did(y ~ flip, method=dcdh, placebos=2)", "event"),
        ("did(y ~ flip, method=dcdh)", "calendar"),
    ],
)
def test_errors_are_those_of_the_infinitesimal_jackknife(fit, holed, spec, kind):
    """Each state's influence is the derivative of the estimates by its weight."""

    def estimates(df):
        return fit(f"{spec}, weights(w), cluster(state)", df).aggregate(kind)

    def slope(state):
        up, down = (holed.assign(w=holed.w * (1 + step * (holed.state == state))) for step in (1e-4, -1e-4))
        return (estimates(up).coef() - estimates(down).coef()) / 2e-4

    slopes = np.array([slope(state) for state in range(15)])
    np.testing.assert_allclose(estimates(holed).vcov(), slopes.T @ slopes, atol=1e-7)


def test_the_cells_covariance_does_not_depend_on_its_pieces(fit, numbers, monkeypatch):
    whole = fit("did(y ~ on + x), cluster(state)").aggregate("cells")
    monkeypatch.setattr(aggregation, "_PIECE_CELLS", 5)
    pieces = fit("did(y ~ on + x)").aggregate("cells").with_errors("cluster(state)")
    pd.testing.assert_frame_equal(pieces.vcov(), whole.vcov())
    pd.testing.assert_series_equal(pieces.se(), whole.se())
    mean = pieces.estimate("(ATT(2006, 2006) + ATT(2006, 2007) + ATT(2006, 2008)) / 3")
    assert numbers(mean)[0] == pytest.approx(numbers(whole.aggregate("group"))[-1])


def test_memory_does_not_grow_as_firms_times_cells(fit, make):
    df = make(firms=2000, years=range(1950, 2050), firsts=[*range(1960, 2040), *[0] * 20])
    fit("did(y ~ cohort(first))", df).summary()  # loads the compiled code, which a small table would not
    tracemalloc.start()
    result = fit("did(y ~ cohort(first))", df)
    count, test = len(result.aggregate("cells").se()), result.tests()["pretrend"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000 * count / 2
    assert test.hypothesis == "No pre-trend, in e[-40] to e[-1]"


def test_simultaneous_bands_are_seeded_and_equal_a_bootstrap_of_the_firms(fit):
    event = fit("did(y ~ on)").aggregate("event")
    bands = event.bands()
    multiple = ((bands.upper - bands.estimate) / event.se()).dropna()
    influence = np.array(event.estimation.sandwich.columns[1:])
    draws = np.random.default_rng(0).normal(size=(20_000, 120)) @ influence.T / event.se()[1:].to_numpy()
    assert list(multiple) == pytest.approx([np.quantile(abs(draws).max(axis=1), 0.95)] * len(bands), rel=0.02)
    pd.testing.assert_frame_equal(bands, fit("did(y ~ on)").bands())
    assert not bands.equals(fit("did(y ~ on, seed=2)").bands())
    assert (event.bands(0.9).upper < bands.upper).all()


def test_the_pretrend_test_finds_a_trend(fit, balanced, method):
    df = balanced.assign(flat=balanced.y - balanced.x * (balanced.year - 2000) / 4)
    df["steep"] = df.flat + 2 * df.year * (df["first"] > 2003)
    flat, steep = fit(f"did(c(flat, steep) ~ on, method={method}), where(first != 2003)", df).glance().pretrend_pvalue
    assert steep < 0.001 < flat


def test_one_treated_and_one_control_cluster_give_no_standard_error(fit, make):
    result = fit("did(y ~ on), cluster(first)", make(firsts=(0, 2004)))
    assert np.isnan(result.se()["ATT"])


@pytest.mark.parametrize("method", ["cs", "sunab"])
def test_a_cohort_of_few_clusters_is_noted(fit, balanced, method):
    result = fit(
        f"did(y ~ on, method={method})", balanced.assign(state=balanced.state.mask(balanced["first"] == 2005, 99))
    )
    assert not result.notes
    assert result.with_errors("cluster(state)").aggregate("event").notes[-1].endswith("under 5: 2005.")


def test_a_lone_treated_firm_is_noted_and_a_constant_outcome_refused(fit, balanced, method):
    spec = f"did(y ~ on, method={method})"
    assert any("few clusters" in note for note in fit(f"{spec}, where(first == 0 | firm == 1)").notes)
    assert not any("few clusters" in note for note in fit(spec).notes)
    assert fit(spec).overview.effects == {"firm": 120, "year": 8}
    with pytest.raises(EstimationError, match="does not vary"):
        fit(spec, balanced.assign(y=1.0))


def test_a_lone_control_is_noted(fit, method):
    assert "the controls" in fit(f"did(y ~ on, method={method}), where(first == 2005 | firm == 0)").notes[-1]


@pytest.mark.parametrize("method", ["cs", "dcdh"])
def test_one_firm_against_one_has_an_unknown_error_not_one_of_zero(fit, method):
    assert fit(f"did(y ~ on, method={method}), where(firm < 2)").tidy()[["se", "pvalue"]].isna().all(axis=None)


def test_the_diagnostics_of_twfe_cluster_by_entity_too(fit):
    spec = "did(y ~ on + flip, method=twfe)"
    pd.testing.assert_frame_equal(fit(spec).diagnostics(), fit(f"{spec}, cluster(firm)").diagnostics())


@pytest.mark.parametrize(("size", "errors"), [(1, "firm"), (2, "firm"), (6, "group")])
def test_sunab_has_no_pretrend_test_where_cohorts_cannot_show_their_noise(fit, make, size, errors):
    firsts = [*np.repeat(range(2005, 2015), size), *[0] * 40]
    df = make(firms=len(firsts), years=range(2001, 2016), firsts=firsts)
    df["group"] = df["first"].where(df["first"] > 0, df.firm)
    result = fit(f"did(y ~ on, method=sunab), cluster({errors})", df)
    for each in (result, result.aggregate("event")):
        assert "pretrend" not in each.tests()
        assert any(note.startswith("There is no pre-trend test") for note in each.notes)


def test_the_pretrend_test_of_sunab_stops_short_of_event_times_that_one_firm_has(fit, make):
    df = make(firms=121, firsts=[*[2004] * 60, 2008, *[0] * 60])
    result = fit("did(y ~ on, method=sunab)", df)
    assert result.tests()["pretrend"].hypothesis == "No pre-trend, in e[-3] to e[-2]"
    assert not any("no pre-trend test" in note for note in result.notes)


@pytest.mark.parametrize(
    ("firms", "firsts", "tested"),
    [
        (108, (0, 2003, 2005, 2006), "any cell"),
        (100, (0, 2003, 2005, 2006), "e[-4] to e[-1]"),
        (120, (0, 2003, 2003, 2003, 2005, 2006), "e[-4] to e[-1]"),
    ],
)
def test_each_cell_is_tested_for_a_pretrend_only_in_large_cohorts(fit, make, firms, firsts, tested):
    """The cohorts have 1, 3 and 4 such cells, whose squares over the cohorts' sizes may add up to one at most."""
    result = fit("did(y ~ cohort(first))", make(firms=firms, firsts=firsts))
    assert result.tests()["pretrend"].hypothesis == f"No pre-trend, in {tested}"


def test_a_lone_period_before_treatment_is_named_once(fit, make):
    result = fit("did(y ~ cohort(first), method=sunab)", make(firsts=(0, 2003)))
    assert result.tests()["pretrend"].hypothesis == "No pre-trend, in e[-2]"
