"""The checks and plots of a discontinuity."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.api.verbs import apply_verb

REFERENCE = Path(__file__).parent.parent / "reference" / "rd"
DENSITIES = json.loads((REFERENCE / "values.json").read_text(encoding="utf-8"))["densities"]
FUZZY = "rd(growth ~ score + age, cutoff=600, fuzzy=loan), cluster(branch)"


@pytest.fixture(scope="module")
def fuzzy():
    return emf.fit(FUZZY, "loans")


@pytest.mark.parametrize("case", DENSITIES, ids=lambda case: f"{case['score']}-{case['bw']}")
def test_the_density_test_agrees_with_rddensity(case):
    result = emf.fit(f"rd(y ~ {case['score']}, cutoff=50), weights(w)", pd.read_csv(REFERENCE / "scores.csv"))
    found, test = result.densities(case["bw"]), result.density_test(case["bw"])
    for name, values in case["sides"].items():
        assert list(found[name]) == pytest.approx(values, rel=1e-6)
    assert (test.statistic, test.pvalue) == pytest.approx((case["z"], case["pvalue"]), rel=1e-6)


def test_the_density_test_finds_scores_nudged_over_the_cutoff(fuzzy):
    loans = emf.datasets.load("loans")
    loans.loc[loans.score.between(590, 600) & (loans.branch % 2 == 0), "score"] += 10
    assert emf.fit(FUZZY, loans).density_test().statistic > 3 > abs(fuzzy.density_test().statistic)


def assert_row_is(row, result):
    expected = [*result.coef(), *result.tidy().loc["robust", ["se", "pvalue", "lower", "upper"]]]
    assert list(row[["conventional", "robust", "se", "pvalue", "lower", "upper"]]) == pytest.approx(expected)
    assert row["rows"] == result.glance()[["rows_below", "rows_above"]].sum()


def test_sensitivity_scales_both_bandwidths(fuzzy):
    main, bias = fuzzy.glance()[["bandwidth", "bias_bandwidth"]]
    assert_row_is(fuzzy.sensitivity().loc[main], fuzzy)
    refit = emf.fit(f"{FUZZY}, bw=30, bias_bw={30 * bias / main}", "loans")
    assert_row_is(apply_verb(fuzzy, "sensitivity [30, 60]").loc[30], refit)


def test_a_placebo_is_the_reduced_form_on_one_side(fuzzy):
    table = apply_verb(fuzzy, "placebo_cutoffs [560, 650]")
    for cutoff, side in [(560, "score < 600"), (650, "score >= 600")]:
        spec = f"rd(growth ~ score + age, cutoff={cutoff}), cluster(branch), where({side})"
        assert_row_is(table.loc[cutoff], emf.fit(spec, "loans"))
    assert list(fuzzy.placebo_cutoffs().index > 600) == [False] * 3 + [True] * 3


def test_a_usual_value_that_cannot_be_fitted_is_missing():
    result = emf.fit("rd(y ~ grade, cutoff=50, bw=4)", pd.read_csv(REFERENCE / "scores.csv"))
    assert list(result.sensitivity()["robust"].isna()) == [True, True, False, False, False, False]
    assert result.plot("sensitivity").axes


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sensitivity 0.001", "Too few points"),
        ("sensitivity -1", "positive numbers"),
        ("sensitivity wide", "positive numbers"),
        ("placebo_cutoffs 600", "true cutoff"),
        ("placebo_cutoffs 5000", "no rows above"),
        ("density_test [1, 2, 3]", "one for each side"),
        ("density_test 0.001", "Too few points"),
        ("first_stage age", "not this design's treatment"),
    ],
)
def test_bad_arguments_name_their_cause(fuzzy, line, words):
    with pytest.raises(emf.EmfError, match=words):
        apply_verb(fuzzy, line)


def test_the_gap_between_the_plotted_lines_is_the_estimate(fuzzy):
    for chart, stage in zip(fuzzy.charts("bins"), (fuzzy.reduced_form(), fuzzy.first_stage()), strict=True):
        below, above = (series for series in chart.series if series.mark == "line")
        assert below.x[0] == above.x[0] == 600
        assert above.y[0] - below.y[0] == pytest.approx(stage.coef()["conventional"])


def test_the_histogram_is_a_density_whose_bars_meet_at_the_cutoff():
    table = pd.DataFrame({"x": np.repeat(np.arange(-30.0, 30), 10), "y": np.random.default_rng(0).normal(size=600)})
    (chart,) = emf.fit("rd(y ~ x)", table).charts("density")
    below, above = (series for series in chart.series if series.mark == "bars")
    assert below.x[-1] == -above.x[0]
    np.testing.assert_allclose([*below.y[1:], *above.y[:-1]], 1 / 60)


def test_every_plot_draws(fuzzy):
    assert fuzzy.plot_kinds[0] == "bins"
    assert all(fuzzy.plot(kind).axes for kind in fuzzy.plot_kinds)
