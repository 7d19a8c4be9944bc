import numpy as np
import pytest

import emfdsl as emf


def test_each_lost_row_is_counted_once_under_its_first_cause(panel):
    panel.loc[panel.year == 2000, "x"] = np.nan  # outside `where` anyway
    first, second, third, fourth, fifth = panel.index[(panel.year > 2000) & (panel.firm == 1)][:5]
    panel.loc[[first, second], "y"] = np.nan
    panel.loc[[second, third], "x"] = np.inf
    panel.loc[fourth, "w"] = 0
    panel.loc[fifth, "firm"] = 999
    result = emf.fit("y ~ x | firm, weights(w), where(year > 2000)", panel)
    outside = (panel.year == 2000).sum()
    assert result.notes == [
        f"{outside} rows dropped: outside where(year > 2000).",
        "2 rows dropped: `y` is missing.",
        "1 row dropped: `x` is infinite.",
        "1 row dropped: the weight `w` is zero.",
        "1 row dropped: alone in a group of an absorbed effect (singletons).",
    ]
    assert result.nobs == len(panel) - outside - 5


def test_models_keep_their_own_rows_unless_common(panel):
    panel.loc[panel.index[panel.firm == 1][1:], "z"] = np.nan
    spec = "y ~ sw(x, z) | sw0(firm)"
    lost = panel.z.isna().sum()
    assert [len(panel) - result.nobs for result in emf.fit(spec, panel)] == [0, lost, 0, lost + 1]
    assert {len(panel) - result.nobs for result in emf.fit(spec + ", common", panel)} == {lost + 1}


def test_by_equals_where_and_survives_a_thin_group(panel, assert_same):
    panel.loc[0, "industry"] = "lonely"
    results = emf.fit("y ~ x + C(auditor) | firm, by(industry), cluster(firm)", panel)
    assert results.names == list("abcde")
    assert "lonely" in results.notes[0]
    assert_same(results["c"], emf.fit("y ~ x + C(auditor) | firm, where(industry == c), cluster(firm)", panel))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("y ~ x, weights(z)", "negative"),
        ("y ~ x, where(year > 3000)", "outside where(year > 3000)"),
        ("y ~ x | firm^year", "singletons"),
        ("y ~ C(industry, ref=a), where(industry != a)", "not in the sample"),
        ("y ~ x, weights(w*1e-200), robust", "too small"),
        ("y ~ I(x*1e200)", "too large"),
        ("I(0*y) ~ x", "does not vary"),
        ("year ~ x | year", "once the effects are absorbed"),
        ("y ~ x + z + w, where(firm == 1 and year < 2003)", "cannot identify"),
        ("y ~ year | year", "collinear with the absorbed effects"),
    ],
)
def test_unusable_samples_name_their_cause(panel, assert_refused, spec, words):
    assert_refused(spec, panel, words)


def test_rows_whose_condition_is_missing_are_counted_apart(panel):
    table = panel.assign(analysts=np.resize([1, 9, 9, np.nan], len(panel)))
    notes = emf.fit("y ~ x, where(analysts >= 5)", table).notes
    assert notes[0] == f"{(table.analysts == 1).sum()} rows dropped: outside where(analysts >= 5)."
    assert notes[1].startswith(f"{table.analysts.isna().sum()} rows dropped: where(analysts >= 5) cannot be judged")


@pytest.mark.parametrize("term", ["C(rate)", "C(rate, ref=0)", "x | rate", "x, cluster(rate)"])
def test_levels_that_differ_by_rounding_are_one(panel, assert_same, term):
    typed = np.resize([0.3, 0.3, 0.0, 0.0, 1 / 3, 1 / 3, 1e9 + 0.5, 1e9 + 0.5001], len(panel))
    computed = np.resize([0.3, 0.1 + 0.2, 0.0, 0.3 - 0.1 - 0.2, 1 / 3, 1 - 2 / 3, 1e9 + 0.5, 1e9 + 0.5001], len(panel))
    assert_same(emf.fit(f"y ~ {term}", panel.assign(rate=computed)), emf.fit(f"y ~ {term}", panel.assign(rate=typed)))
    assert len(emf.fit("y ~ 0 + C(rate)", panel.assign(rate=computed)).coef()) == 5
