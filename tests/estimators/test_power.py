import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import emfdsl as emf
from emfdsl.cli import main
from emfdsl.cli.shell.interpreter import execute
from emfdsl.cli.shell.session import Session
from emfdsl.estimators.classic.experiment import Experiment

PLAN = "power(effect=0.5, power=0.8)"


def answer(spec, data=None):
    return emf.fit(spec, data).coef().item()


@pytest.mark.parametrize("design", ["", ", ratio=3, alpha=0.01", ", icc=0.1, size=8, r2=0.3"])
@pytest.mark.parametrize(("base", "name", "value"), [("", "effect", 0.3), ("p1=0.2, ", "p2", 0.3)])
def test_each_unknown_gives_the_others_back(design, base, name, value):
    n = answer(f"power({base}{name}={value}, power=0.85{design})")
    assert answer(f"power({base}{name}={value}, n={n!r}{design})") == pytest.approx(0.85, rel=1e-9)
    assert answer(f"power({base}n={n!r}, power=0.85{design})") == pytest.approx(value, rel=1e-9)


@given(st.floats(0, 11), st.floats(-20, -0.1), st.floats(-2, 1.3))
def test_far_tails_and_huge_sizes_agree_with_quadrature(log_df, log_alpha, log_shift):
    df, alpha = 10**log_df, 10**log_alpha
    n, cut = df / 2 + 1, -special.stdtrit(df, alpha / 2)
    shift, spreads = cut * 10**log_shift, np.sqrt(stats.chi2.ppf((np.arange(2000) + 0.5) / 2000, df) / df)
    wanted = (special.ndtr(shift - cut * spreads) + special.ndtr(-shift - cut * spreads)).mean()
    assert Experiment(n, shift / np.sqrt(n / 2), alpha=alpha).chance() == pytest.approx(wanted, abs=5e-4)


def test_extremes():
    assert answer("power(effect=1e-6, power=0.8)") == pytest.approx(
        1e6 * answer("power(effect=1e-3, power=0.8)"), rel=1e-6
    )
    assert answer("power(effect=0, n=20, alpha=1e-12)") == pytest.approx(1e-12, rel=1e-9, abs=0)
    assert answer("power(effect=3, n=1000)") == 1
    assert "smallest experiment" in emf.fit("power(effect=100, power=0.8)").notes[0]


def test_unequal_proportions_agree_with_simulated_tests():
    rng = np.random.default_rng(0)
    control, treated = rng.binomial(400, 0.2, 200_000), rng.binomial(1200, 0.26, 200_000)
    pooled = (control + treated) / 1600
    z = (treated / 1200 - control / 400) / np.sqrt(pooled * (1 - pooled) * (1 / 400 + 1 / 1200))
    assert answer("power(p1=0.2, p2=0.26, n=400, ratio=3)") == pytest.approx((abs(z) > 1.96).mean(), abs=0.01)


def test_lists_give_a_table_and_curves():
    result = emf.fit("power(effect=[0.2, 0.5], power=[0.8, 0.9])")
    assert result.coef()["n (effect=0.5, power=0.8)"] == answer(PLAN)
    assert list(result.designs()["effect"]) == [0.2, 0.2, 0.5, 0.5]
    line, marks = result.charts("power")[0].series[:2]
    assert np.interp(marks.x, line.x, line.y) == pytest.approx([0.8, 0.9], abs=1e-4)
    assert all(result.plot(kind).axes for kind in result.plot_kinds)


def test_each_saving_is_the_size_of_that_experiment():
    def size(**changes):
        options = {"effect": 0.2, "power": 0.8, "ratio": 2, "icc": 0.05, "size": 10, "share": 0.25} | changes
        return answer(f"power({', '.join(f'{name}={value}' for name, value in options.items())})")

    savings = emf.fit("power(effect=0.2, power=0.8, ratio=2, icc=0.05, size=10, share=0.25)").savings()
    changes = [{}, {"effect": 0.3}, {"alpha": 0.1}, {"power": 0.6}, {"ratio": 1}, {"size": 5}, {"size": 1}, {"r2": 0.5}]
    assert list(savings["n"]) == pytest.approx([*(size(**each) for each in changes), size(effect=0.05)])
    assert savings["traffic"].iloc[0] == 4 * savings["total"].iloc[0] == 40 * savings["clusters"].iloc[0]
    assert savings["change"].iloc[-1] == pytest.approx(3, abs=0.1)


def test_pilot_data_gives_the_spread_and_the_design_effect(panel):
    result = emf.fit("power(y ~ 1, effect=0.5, power=0.8), cluster(firm)", panel)
    mean = emf.fit("y ~ 1", panel)
    assert result.glance()["sd"] == pytest.approx(panel["y"].std())
    assert result.glance()["design_effect"] == pytest.approx(
        (mean.with_errors("cluster(firm)").se() / mean.se()).item() ** 2
    )
    assert result.savings().loc["Assigning rows, not clusters", "n"] == answer(
        "power(y ~ 1, effect=0.5, power=0.8)", panel
    )
    adjusted = emf.fit("power(y ~ x | year, effect=0.5, power=0.8), cluster(firm)", panel)
    assert adjusted.coef().item() < result.coef().item()
    assert adjusted.savings().loc["Without the covariates", "n"] == pytest.approx(result.coef().item())


def test_a_clustered_plan_has_its_power_in_simulated_experiments():
    rng = np.random.default_rng(1)

    def draw(*shape):
        return 0.5 * rng.normal(size=(*shape, 1)) + rng.normal(size=(*shape, 12))

    pilot = pd.DataFrame({"y": draw(20_000).ravel(), "store": np.repeat(np.arange(20_000), 12)})
    planned = answer("power(y ~ 1, effect=0.6, n=96), cluster(store)", pilot)
    control, treated = draw(2, 10_000, 8).mean(axis=-1)
    assert planned == pytest.approx((stats.ttest_ind(control, treated + 0.6, axis=1).pvalue < 0.05).mean(), abs=0.02)


def test_no_standard_error_is_shown():
    result = pickle.loads(pickle.dumps(emf.fit(PLAN)))
    assert list(result.tidy()) == ["estimate", "control", "treated", "total"]
    assert "null" not in json.dumps(result.to_dict())
    for text in (str(result), result._repr_html_(), str(emf.table(result)), emf.explain(PLAN)):
        assert [word for word in ("rror", "nan", "Observations", "p <") if word in text] == []
    for method in (result.se, result.confint, result.vcov, result.pvalue):
        with pytest.raises(emf.EmfError, match="no standard errors"):
            method()
    assert "127.53" in str(result.estimate("2 * n"))


def test_the_command_line_needs_no_data(capsys):
    assert main(["fit", PLAN, "--format", "json", "--panel", "firm,year"]) == 0
    assert json.loads(capsys.readouterr().out)["coef"] == {"n": answer(PLAN)}


def test_a_study_skips_the_defaults_that_need_data(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(f'data = "grunfeld"\noptions = "cluster(firm)"\n[models]\na = "{PLAN}"\nb = "inv ~ value"')
    results = emf.run(study)
    assert results["a"].coef().item() == answer(PLAN)
    assert results.se().loc["a"].isna().all()
    study.write_text('[models]\na = "power(effect=0.5, power=0.01)"')
    assert main(["check", str(study)]) == 2


@pytest.mark.parametrize("later", [[], ["use grunfeld", "b = ttest(inv ~ I(year > 1944))", "c = anova(inv ~ firm)"]])
def test_the_shell_saves_a_plan(later, tmp_path):
    session, study = Session(), tmp_path / "study.toml"
    for line in [f"a = {PLAN}", "savings", *later, "models", "table", f'save "{study}"']:
        execute(session, line)
    assert [each.coef().to_dict() for each in emf.run(study)] == [each.coef().to_dict() for each in session.results()]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("power(effect=0.5)", ["`n` and `power` are left out"]),
        ("power(effect=0.5, n=10, power=0.8)", ["all three"]),
        ("power(effect=0.5, power=80)", ["`power`", "below 1"]),
        ("power(effect=0.5, power=[0.8, 0.04])", ["0.04", "`alpha`"]),
        ("power(effect=0, power=0.8)", ["zero"]),
        ("power(effect=1e-300, power=0.8)", ["No experiment"]),
        ("power(p1=0.2, p2=0.2, power=0.8)", ["`p1` equals `p2`"]),
        ("power(p2=0.2, n=10, power=0.8)", ["needs `p1`"]),
        ("power(p1=0.2, effect=0.2, power=0.8)", ["for means"]),
        ("power(p1=0.95, n=10, power=0.9)", ["No proportion above 0.95"]),
        ("power(effect=0.5, n=1)", ["at least 2"]),
        ("power(effect=0.5, n=10, icc=0.1, size=20)", ["fewer than three clusters"]),
        ("power(effect=0.5, n=10, icc=0.1)", ["Give both"]),
        ("power(effect=0.5, n=10), cluster(firm)", ["needs data", "power(y ~ 1"]),
        ("power(y ~ 1, effect=0.5, n=10, sd=2)", ["`sd` has no use"]),
        ("power(y ~ 1 | firm, effect=0.5, power=0.8), cluster(firm)", ["would absorb"]),
        ("power(y ~ I(2 * y), effect=0.5, power=0.8)", ["perfectly"]),
        ("power(y ~ 1, effect=0.5, power=0.8), cluster(firm), where(firm == 1)", ["single cluster"]),
    ],
)
def test_refusals(spec, words, panel, assert_refused):
    assert_refused(spec, panel if "~" in spec else None, *words)


def test_a_cluster_is_worth_at_least_one_row():
    pilot = pd.DataFrame({"store": np.repeat([1, 2, 3], 8), "y": np.repeat([1.0, 5.0, 2.0], 8)})
    found = emf.fit("power(y ~ 1, effect=1, power=0.8), cluster(store)", pilot).glance()
    assert (found["icc"], found["design_effect"]) == (1, 8)
