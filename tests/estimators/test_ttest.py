import math
import pickle

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf


@pytest.fixture
def waves():
    rng = np.random.default_rng(0)
    subject, wave = np.divmod(np.arange(40), 2)
    y = 3 * rng.normal(size=20)[subject] + wave + rng.normal(size=40) * (1 + 2 * wave)
    return pd.DataFrame({"subject": subject, "wave": np.array(["first", "second"])[wave], "y": y})


def test_welch_has_the_error_of_hc2_and_fractional_degrees(waves):
    result = emf.fit("ttest(y ~ wave)", waves)
    assert result.se().item() == pytest.approx(emf.fit("y ~ wave, robust(hc2)", waves).se().iloc[1])
    df = result.glance()["df"]
    assert df % 1
    assert f"t({df:.2f})" in str(result)
    assert f"F(1, {df:.2f})" in repr(result.test("difference = 0"))
    assert result.test("difference = 0").pvalue == pytest.approx(result.pvalue().item())


def test_groups_and_effect_sizes(waves):
    result, by_wave = emf.fit("ttest(y ~ wave), level(0.9)", waves), waves.groupby("wave")["y"]
    np.testing.assert_allclose(result.groups()[["n", "mean", "sd"]], by_wave.agg(["size", "mean", "std"]))
    alone = emf.fit('ttest(y ~ 1), where(wave == "first"), level(0.9)', waves)
    assert result.groups().loc["first", "lower"] == pytest.approx(alone.confint()["lower"].item())
    d = -by_wave.mean().diff().iloc[1] / math.sqrt(by_wave.var().mean())
    assert list(result.effect_sizes().iloc[0]) == pytest.approx([d, d * (1 - 3 / (4 * 38 - 1))], rel=1e-4)


def test_pairs_follow_the_entity_and_unmatched_rows_are_counted(waves, assert_same):
    waves.loc[0, "y"], waves.loc[5, "subject"] = np.nan, np.nan
    result = emf.fit("ttest(y ~ wave, paired=true), panel(subject, wave)", waves.sample(frac=1, random_state=1))
    wide = waves.dropna().pivot(index="subject", columns="wave", values="y")
    assert_same(result, emf.fit("ttest(first - second ~ 1)", wide))
    assert result.nobs == 18
    assert "2 rows dropped: their `subject` has no row in the other group." in result.notes


@pytest.mark.parametrize("paired", ["true", "false"])
def test_a_reference_level_comes_first(paired, waves):
    plain, turned = (
        emf.fit(f"ttest(y ~ {term}, paired={paired}), panel(subject, wave)", waves)
        for term in ("wave", 'C(wave, ref="second")')
    )
    assert turned.tstat().item() == pytest.approx(-plain.tstat().item())
    pd.testing.assert_frame_equal(turned.groups(), plain.groups()[::-1])


def test_a_distant_origin_costs_no_digits(waves, assert_same):
    assert_same(emf.fit("ttest(y + 1e8 ~ wave)", waves), emf.fit("ttest(y ~ wave)", waves), rtol=1e-6)


@pytest.mark.parametrize("spec", ["y ~ wave", "y ~ wave, paired=true", "y ~ 1"])
def test_pickles_tables_and_plots(spec, waves):
    result = pickle.loads(pickle.dumps(emf.fit(f"ttest({spec})", waves, panel=("subject", "wave"))))
    assert f"{result.se().item():.3f}" in str(emf.table(result))
    assert result.to_dict()["glance"]["cohens_d"] == result.effect_sizes()["cohens_d"].item()
    assert list(result.charts("means")[-1].series[0].y) == pytest.approx(list(result.coef()))
    assert result.plot().axes


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("ttest(y ~ subject)", ["two groups", "`subject` has 20", "anova"]),
        ('ttest(y ~ wave), where(wave == "first")', ["`wave` has 1"]),
        ("ttest(y ~ wave + subject)", ["one variable"]),
        ("ttest(y ~ 0)", ["no t test"]),
        ("ttest(wave ~ 1)", ["holds text"]),
        ("ttest(y ~ 1, paired=true)", ["needs two groups"]),
        ("ttest(y ~ wave, paired=true, equal=true)", ["Remove `equal`"]),
        ("ttest(y ~ wave), robust", ["does not use"]),
        ("ttest(y ~ I(y == @top))", ["one row", "equal=true"]),
        ('ttest(wave == "first" ~ wave)', ["does not vary"]),
        ("ttest(y ~ wave, paired=true), time(wave)", ["panel(id, wave)"]),
        ("ttest(y ~ wave, paired=true), panel(subject, wave), where(subject == 0)", ["1 pair"]),
        ("ttest(y ~ wave, paired=true), panel(floor(subject / 2), wave)", ["cannot be paired", "2 rows"]),
    ],
)
def test_refusals(spec, words, waves, assert_refused):
    assert_refused(spec, waves, *words, define={"top": waves["y"].max()})
