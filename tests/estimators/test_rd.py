"""Discontinuities and kinks. Their agreement with rdrobust is in tests/reference."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.estimators.rd.sides import neighbour_residuals
from emfdsl.numerics.least_squares import Polynomials


def make_scores(seed=0, rows=800):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-1, 1, rows), rng.normal(size=rows)
    d = 1.0 * (rng.random(rows) < np.where(x >= 0, 0.85, 0.15))
    y = np.sin(2 * x) + x**2 + d + 0.5 * z + rng.normal(0, 0.4, rows)
    others = {"firm": rng.integers(0, 80, rows), "year": rng.integers(0, 30, rows), "w": rng.uniform(0.5, 2, rows)}
    return pd.DataFrame({"y": y, "x": x, "tenth": np.floor(20 * x) / 10, "d": d, "z": z, **others})


@pytest.fixture
def scores():
    return make_scores()


@pytest.mark.parametrize("score", ["x", "tenth"])
@pytest.mark.parametrize(
    "options", ["kernel=triangular", "kernel=uniform", "cluster(firm), weights(w)", "fuzzy=d, sharp_bw=true"]
)
@pytest.mark.parametrize(("unit", "origin"), [(1e-40, 0.0), (0.7, 1e4), (3e30, -1e31)])
def test_units_origin_and_row_order_do_not_matter(scores, score, options, unit, origin):
    moved = scores.sample(frac=1, random_state=1)
    moved[[score, "y", "z"]] = moved[[score, "y", "z"]] * unit + origin
    plain = emf.fit(f"rd(y ~ {score} + z), {options}", scores)
    other = emf.fit(f"rd(y ~ {score} + z, cutoff={origin}), {options}", moved)
    np.testing.assert_allclose(other.tidy()[["estimate", "se"]] / unit, plain.tidy()[["estimate", "se"]], rtol=1e-7)
    assert other.glance()["bandwidth"] / unit == pytest.approx(plain.glance()["bandwidth"], rel=1e-7)
    assert other.density_test().statistic == pytest.approx(plain.density_test().statistic, rel=1e-7)


def test_the_conventional_estimate_is_weighted_least_squares(scores):
    table = scores.assign(k=(1 - scores.x.abs() / 0.5).clip(0), above=1.0 * (scores.x >= 0))
    lines = emf.fit("y ~ above * x + z, weights(k)", table).coef()
    assert emf.fit("rd(y ~ x + z, bw=0.5)", table).coef()["conventional"] == pytest.approx(lines["above"])
    assert emf.fit("rk(y ~ x + z, bw=0.5, p=1)", table).coef()["conventional"] == pytest.approx(lines["above:x"])
    two_stage = emf.fit("y ~ x + above:x + z | d ~ above, weights(k)", table).coef()["d"]
    assert emf.fit("rd(y ~ x + z, bw=0.5, fuzzy=d)", table).coef()["conventional"] == pytest.approx(two_stage)


def test_at_one_bandwidth_the_robust_estimate_is_that_of_the_next_order(scores):
    corrected, higher = (emf.fit(f"rd(y ~ x, bw=0.5, p={p})", scores).tidy() for p in (1, 2))
    np.testing.assert_allclose(corrected.loc["robust"], higher.loc["conventional"])


def test_the_robust_interval_covers():
    intervals = [emf.fit("rd(y ~ x)", make_scores(seed)).confint().loc["robust"] for seed in range(300)]
    assert 0.91 < np.mean([lower < 0.7 < upper for lower, upper in intervals]) < 0.98


def test_the_example_table_has_its_stated_effects():
    for spec, truth in [
        ("rd(growth ~ score, cutoff=600, fuzzy=loan)", 5),
        ("rk(investment ~ payroll, cutoff=500, slope_change=-0.2)", 0.8),
    ]:
        lower, upper = emf.fit(spec, "loans").confint().loc["robust"]
        assert 0 < lower < truth < upper


def test_a_known_policy_is_a_fuzzy_kink_without_noise(assert_same):
    sharp, fuzzy = (
        emf.fit(f"rk(investment ~ payroll, cutoff=500, {option})", "loans")
        for option in ("slope_change=-0.2", "fuzzy=grant")
    )
    assert sharp.glance()["bandwidth"] == fuzzy.glance()["bandwidth"]
    np.testing.assert_allclose(sharp.coef(), fuzzy.coef())
    assert_same(sharp.with_errors("robust"), fuzzy.with_errors("robust"))


@pytest.mark.parametrize("errors", ["nn", "robust(hc3)", "cluster(firm)", "cluster(firm, year)"])
def test_other_errors_equal_a_refit_at_the_same_bandwidth(scores, assert_same, errors):
    spec = "rd(y ~ x + z, fuzzy=d, bw=0.4, bias_bw=0.6)"
    result, refit = emf.fit(f"{spec}, cluster(year)", scores), emf.fit(f"{spec}, {errors}", scores)
    assert_same(result.with_errors(errors), refit)
    assert result.estimate("2 * robust").with_errors(errors).se().iloc[0] == pytest.approx(2 * refit.se()["robust"])
    assert result.with_errors(errors).glance()["first_stage_f"] == pytest.approx(refit.glance()["first_stage_f"])
    assert not any("bandwidth" in note for note in result.with_errors(errors).notes)


def test_other_errors_keep_a_chosen_bandwidth_and_say_so(scores):
    kept = emf.fit("rd(y ~ x)", scores).with_errors("cluster(firm)")
    assert kept.glance()["bandwidth"] != emf.fit("rd(y ~ x), cluster(firm)", scores).glance()["bandwidth"]
    assert "put them in the spec" in kept.notes[0]
    assert kept.test("robust = 0").pvalue == pytest.approx(kept.pvalue()["robust"])


def test_a_fuzzy_estimate_is_the_ratio_of_its_stages(scores):
    result = emf.fit("rd(y ~ x + z, fuzzy=d, bwselect=msetwo), cluster(firm)", scores)
    first, reduced = result.first_stage(), result.reduced_form()
    assert result.coef().iloc[0] == pytest.approx(reduced.coef().iloc[0] / first.coef().iloc[0])
    pd.testing.assert_frame_equal(result.extras.tables["First stage: d"], first.tidy())
    pd.testing.assert_frame_equal(emf.fit(str(first.spec), scores).tidy(), first.tidy())


@pytest.mark.parametrize(
    ("spec", "rows", "words"),
    [
        ("rd(y ~ x + z + I(2 * z))", 800, "`I(2*z)` dropped"),
        ("rd(y ~ x + I(x >= 0))", 800, "`I(x >= 0)` dropped"),
        ("rd(y ~ tenth)", 800, "mass points"),
        ("rd(y ~ x, fuzzy=w)", 800, "first stage is weak"),
        ("rd(y ~ x, fuzzy=x >= 0, p=4)", 800, "that of the outcome alone"),
        ("rd(y ~ x), cluster(I(year < 10)^I(firm < 40))", 800, "Only 4 clusters"),
        ("rd(y ~ x)", 19, "too few to choose a bandwidth from, so it spans them all"),
    ],
)
def test_what_was_decided_is_noted(scores, spec, rows, words):
    assert words in " ".join(emf.fit(spec, scores[:rows]).notes)


@pytest.mark.parametrize(
    ("repeats", "bandwidths", "estimates", "has_mass_points"),
    [
        (20, [0.32504353825, 0.50944663919], [1.32317802312, 1.30286623611], False),
        (21, [0.35684243121, 0.56991368103], [1.34875127144, 1.30551173088], True),
    ],
)
def test_mass_points_begin_where_over_a_fifth_of_a_side_repeats(repeats, bandwidths, estimates, has_mass_points):
    """The values are rdrobust 2.1.1's. Few values lie just above the cutoff, so the rule moves the bandwidth."""
    distinct = np.concatenate([np.linspace(0.05, 0.9, 9), np.linspace(0.92, 1, 91 - repeats)])
    x = np.concatenate([-np.linspace(0.01, 1, 100), distinct, np.resize(distinct[:9], repeats)])
    y = np.sin(2 * x) + (x >= 0) + np.random.default_rng(3).normal(0, 0.3, 200)
    result = emf.fit("rd(y ~ x)", pd.DataFrame({"x": x, "y": y}))
    np.testing.assert_allclose([result.glance()[name] for name in ("bandwidth", "bias_bandwidth")], bandwidths, 1e-8)
    np.testing.assert_allclose(result.coef(), estimates, 1e-8)
    assert any("mass points" in note for note in result.notes) == has_mass_points


@pytest.mark.parametrize(("running", "cutoff", "steps"), [("month", "200110", "MS"), ("date", '"2001-10-01"', "D")])
def test_a_time_is_counted_from_the_cutoff(running, cutoff, steps):
    start = pd.date_range(end="2001-10-01", periods=151, freq=steps)[0]
    dates, elapsed = pd.date_range(start, periods=300, freq=steps), np.arange(-150, 150)
    y = np.sin(elapsed / 60) + (elapsed >= 0) + np.random.default_rng(0).normal(0, 0.3, 300)
    table = pd.DataFrame({"y": y, "elapsed": elapsed, "date": dates, "month": 100 * dates.year + dates.month})
    timed, plain = emf.fit(f"rd(y ~ {running}, cutoff={cutoff})", table), emf.fit("rd(y ~ elapsed)", table)
    pd.testing.assert_frame_equal(timed.tidy(), plain.tidy())
    assert timed.glance()["bandwidth"] == pytest.approx(plain.glance()["bandwidth"])
    pd.testing.assert_frame_equal(timed.placebo_cutoffs([-24, 24]), plain.placebo_cutoffs([-24, 24]))


def test_a_fit_through_every_cluster_has_no_error(scores):
    result = emf.fit("rd(y ~ tenth, bw=[0.35, 1]), cluster(tenth)", scores)  # three scores below, for a quadratic
    assert list(result.se().isna()) == [False, True]
    assert "cancel" in " ".join(result.notes)


def test_a_hole_at_the_cutoff_widens_the_windows(scores):
    result = emf.fit("rd(y ~ x), where(abs(x) > 0.6)", scores)
    assert result.glance()["bandwidth"] > 0.6
    assert np.isfinite(result.se()).all()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("rd(y ~ x, cutoff=3)", ["no rows above", "`x` runs from"]),
        ("rd(y ~ w)", ["no rows below", "`w`"]),
        ("rd(y ~ x, cutoff=z)", ["must be a number", "I(x - threshold)"]),
        ("rd(y ~ tenth, bw=0.15)", ["Too few points lie below", "1 distinct value of `tenth`"]),
        ("rd(y ~ x, bw=1e-9)", ["Too few points", "0 rows"]),
        ("rd(y ~ tenth, cutoff=1.65)", ["Too few points lie above", "bw="]),
        ("rd(y ~ tenth, bw=0.35), cluster(I(tenth >= 0))", ["single cluster", "below"]),
        ("rd(y ~ x + C(firm) + C(year), bw=0.05)", ["too few for the covariates"]),
        ("rd(y ~ x, fuzzy=I(w > 0))", ["no first stage", "no jump"]),
        ("rd(y ~ x, fuzzy=x)", ["no first stage"]),
        ("rd(y ~ x + d, fuzzy=d)", ["no first stage", "covariates"]),
        ("rk(y ~ x, fuzzy=I(x >= 0))", ["no change of slope"]),
        ("rd(I(x >= 0) ~ x)", ["no noise", "bw="]),
        ("rd(y ~ 1)", ["first term must be the running variable"]),
        ("rd(y ~ x:z)", ["first term must be the running variable"]),
        ("rd(y ~ 0 + x)", ["intercept"]),
        ("rd(y ~ C(year))", ["`C(year)`", "one is needed"]),
        ("rd(y ~ x | firm)", ["does not take effects"]),
        ("rd(y ~ x), iid", ["does not use", "nn"]),
        ("rd(y ~ x, bw=0)", ["above 0"]),
        ("rd(y ~ x, bw=[1, 2, 3])", ["one for each side"]),
        ("rd(y ~ x, bias_bw=1)", ["needs `bw`"]),
        ("rd(y ~ x, bw=1, bwselect=cerrd)", ["no use beside"]),
        ("rd(y ~ x, slope_change=2)", ["no option `slope_change`"]),
        ("rk(y ~ x, slope_change=2, fuzzy=d)", ["no use beside"]),
        ("rk(y ~ x, slope_change=0)", ["no kink"]),
        ("rk(y ~ x, p=0)", ["at least 1"]),
    ],
)
def test_bad_input_names_its_cause(scores, assert_refused, spec, words):
    assert_refused(spec, scores, *words)


def test_a_result_survives_json_pickles_and_tables(scores, assert_same):
    before = scores.copy()
    result = emf.fit("rd(y ~ x + z, fuzzy=d), cluster(firm)", scores)
    copy = pickle.loads(pickle.dumps(result))
    assert_same(copy.with_errors("nn"), result.with_errors("nn"))
    assert str(copy) == str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["glance"]["rows_below"] > 0
    assert "Effective N above" in str(emf.table(result, emf.fit("rk(y ~ x)", scores)))
    assert "the jump in y at x = 0, given z" in emf.explain(result.spec)
    pd.testing.assert_frame_equal(scores, before)


@pytest.mark.parametrize("span", [20, 600, 3000, 10**6])
def test_neighbours_come_with_all_their_ties(span):
    rng = np.random.default_rng(span)
    positions, values = np.sort(rng.integers(0, span, 300)) * 1.0, rng.normal(size=300)
    expected = []
    for row, position in enumerate(positions):
        gaps, others = np.abs(np.delete(positions, row) - position), np.delete(values, row)
        near = others[gaps <= np.sort(gaps)[2]]
        expected.append((values[row] - near.mean()) * np.sqrt(len(near) / (len(near) + 1)))
    np.testing.assert_allclose(neighbour_residuals(positions / 10, values), expected)


def test_polynomials_stay_exact_at_high_orders():
    positions, truth = np.linspace(0, 1, 200), np.arange(1.0, 10)
    fit = Polynomials.on(positions, 1.01 - positions, 8)
    np.testing.assert_allclose(fit.coefficients(np.polynomial.Polynomial(truth)(positions)), truth, rtol=1e-7)


def test_a_dummy_that_is_zero_within_the_bandwidth_is_dropped(scores, assert_same):
    result = emf.fit("rd(y ~ x + I(0.35 < x < 0.4), bw=0.3, bias_bw=0.5)", scores)
    assert "dropped" in result.notes[0]
    assert_same(result, emf.fit("rd(y ~ x, bw=0.3, bias_bw=0.5)", scores))


@pytest.mark.parametrize("rows", [2, 3])
def test_the_neighbours_of_very_few_rows_are_all_the_others(rows):
    positions, values = np.array([0.0, 1, 3])[:rows], np.array([2.0, -1, 7])[:rows]
    expected = (values - values.mean()) * np.sqrt(rows / (rows - 1))
    np.testing.assert_allclose(neighbour_residuals(positions, values), expected)


def test_a_bandwidth_that_holds_too_few_values_is_widened_to_hold_one_to_spare():
    x = np.repeat(np.arange(-12, 12) + 0.5, 50)
    y = np.abs(x) ** 2 * np.sign(x) + np.random.default_rng(0).normal(0, 1e-3, len(x))
    result = emf.fit("rd(y ~ x)", pd.DataFrame({"x": x, "y": y}))
    assert result.glance()["bandwidth"] == pytest.approx(3.5)


def test_robust_errors_are_refused_where_the_fit_passes_through_every_point(assert_refused):
    table = {"x": np.arange(-10, 10) + 0.5, "y": np.random.default_rng(0).normal(size=20)}
    assert_refused("rd(y ~ x, bw=3), robust", table, "passes through them all")
