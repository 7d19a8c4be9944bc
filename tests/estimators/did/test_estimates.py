"""Each method's effects, against calculations by hand and against each other."""

import numpy as np
import pandas as pd
import pytest


def test_an_unbalanced_cell_is_the_two_by_two_of_the_firms_seen_in_both_periods(fit, holed, numbers):
    found = fit("did(y ~ cohort(first) + x), weights(w)", holed).aggregate("cells").tidy()
    for first, year, base in [(2003, 2006, 2002), (2005, 2005, 2004), (2006, 2003, 2002)]:
        pair = holed[holed["first"].isin([0, first]) & holed.year.isin([year, base])]
        pair = pair[pair.duplicated("firm", keep=False)].assign(d=lambda df, t=year: (df["first"] > 0) & (df.year == t))
        alone = fit("did(y ~ d + x), weights(w)", pair)
        assert list(found.loc[f"ATT({first}, {year})"][:2]) == pytest.approx(numbers(alone)[0])


def test_switchers_are_compared_with_those_that_stay_as_they_were(fit, holed):
    wide = holed.pivot(index="firm", columns="year", values=["y", "flip"])
    gains = []
    for year in range(2002, 2009):
        change, was, now = wide.y[year] - wide.y[year - 1], wide.flip[year - 1], wide.flip[year]
        gains += list(change[(was == 0) & (now == 1)] - change[(was == 0) & (now == 0)].mean())
        gains += list(change[(was == 1) & (now == 1)].mean() - change[(was == 1) & (now == 0)])
    result = fit("did(y ~ flip, method=dcdh)", holed)
    assert (result.coef()["ATT"], result.glance()["switchers"]) == pytest.approx((np.mean(gains), len(gains)))
    assert list(result.aggregate("group").coef().index) == ["ATT", "joiners", "leavers"]


@pytest.mark.parametrize("method", ["dcdh", "twfe"])
def test_the_negative_weight_of_the_papers_example(fit, make, method):
    """Two groups over three periods: the weights are 1/2, 1 and -1/2."""
    df = make(firms=4, years=range(2001, 2004), firsts=(2002, 2003))
    result = fit(f"did(y ~ on, method={method})", df)
    assert list(result.glance()[["negative_weights", "negative_weight_sum"]]) == pytest.approx([2, -0.5])
    assert ("negative weights" if method == "twfe" else "2 switches left out") in " ".join(result.notes)


def test_every_method_gives_the_plain_two_by_two(fit, make, method):
    df = make(years=[2002, 2003], firsts=(0, 2003)).assign(
        treat=lambda df: df["first"] > 0, post=lambda df: df.year > 2002
    )
    means = df.groupby(["treat", "post"]).y.mean().to_numpy()
    result = fit(f"did(y ~ treat:post, method={method})", df)
    assert result.coef()["ATT"] == pytest.approx(means @ [1, -1, -1, 1])
    assert not result.tests()
    assert result.plot().axes


def test_sun_abraham_is_callaway_santanna_in_a_balanced_panel(fit):
    first, second = (fit(f"did(y ~ on, {each})").aggregate("cells") for each in ("method=sunab", "base=universal"))
    pd.testing.assert_series_equal(first.coef()[1:], second.coef()[1:])


def test_covariates_may_be_collinear_or_distant_and_a_level_may_hold_only_controls(fit, balanced, numbers):
    expected = numbers(fit("did(y ~ on + x)"))
    assert numbers(fit("did(y ~ on + I(1e6 + x) + I(2 * x) + I(0 * x + 0.1))")) == pytest.approx(expected)
    df = balanced.assign(odd=balanced.firm.isin([0, 4, 8]))
    assert numbers(fit("did(y ~ on + odd)", df)) == pytest.approx(numbers(fit("did(y ~ on), where(not odd)", df)))


def test_two_way_effects_take_every_kind_of_error_and_a_treatment_that_switches(fit):
    for errors in ("iid", "robust", "wild(state, reps=99)"):
        result, plain = fit(f"did(y ~ flip, method=twfe), {errors}"), fit(f"y ~ flip | firm + year, {errors}")
        assert result.tidy().to_numpy() == pytest.approx(plain.tidy().to_numpy())
    assert result.plot_kinds[0] == "coefficients"
    assert fit("did(y ~ on, method=twfe), wild(state, reps=99)").aggregate("event").pvalue().notna().all()


@pytest.mark.parametrize(
    ("shape", "way", "last_year"),
    [
        ({"firsts": (0, 2001, 2003, 2006)}, "no untreated period", 2008),
        ({"firsts": (2003, 2005, 2007)}, "no control", 2006),
        ({"years": range(2001, 2010, 2), "firsts": (0, 2003, 2007)}, "no reference", 2009),
    ],
)
def test_sunab_finds_the_true_effect_where_fixest_does_not_and_says_so(fit, make, shape, way, last_year):
    df = make(**shape)
    effect = df.on * (1 + df.year - df["first"])
    result = fit("did(y ~ cohort(first), method=sunab)", df.assign(y=effect + df.x + np.sin(df.year)))
    assert result.coef()["ATT"] == pytest.approx(
        effect[(df.on == 1) & (df["first"] > 2001) & (df.year <= last_year)].mean()
    )
    (note,) = [note for note in result.notes if "fixest" in note]
    assert way in note
    assert not any("fixest" in note for note in fit("did(y ~ cohort(first), method=sunab)").notes)


def test_cohort_is_a_term_of_any_model(fit, numbers):
    assert numbers(fit("y ~ cohort(first) | firm")) == pytest.approx(numbers(fit("y ~ on | firm")))


def test_sunab_takes_a_cohort_that_leaves_before_its_treatment_for_controls(fit, holed, assert_same):
    left = holed[(holed["first"] != 2006) | (holed.year < 2006)]
    spec = "did(y ~ cohort(first), method=sunab)"
    assert_same(fit(spec, left), fit(spec, left.assign(first=left["first"].replace(2006, 0))))


def test_a_control_loses_its_weight_from_a_propensity_score_of_0_995(fit, numbers):
    """The lone control of kind b has the score 198/199, and that of kind c 200/201. Values are of R's did 2.5.1."""
    first = np.repeat([2, 0, 2, 0, 2, 0], [20, 20, 198, 1, 200, 1])
    firms = pd.DataFrame({"firm": range(440), "first": first, "kind": np.repeat(["a", "b", "c"], [40, 199, 201])})
    df = pd.concat([firms.assign(year=1, y=0.0), firms.assign(year=2, y=np.sin(firms.firm) + (first > 0))])
    found = numbers(fit("did(y ~ cohort(first) + kind, adjust=ipw)", df))
    np.testing.assert_allclose(found, [[1.62217771939741, 0.04025257691485]], rtol=1e-7)
