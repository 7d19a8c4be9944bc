"""Margins, means and predictions have the same errors with effects absorbed as with their dummies."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.inference import averages

NEW = {"x": [0.0, 1.0], "z": [1.0, 2.0], "kind": ["p", "q"], "firm": [2, 9], "year": [2003, 2004], "w": 1, "d": 0.5}


@pytest.fixture
def table(panel_maker):
    table, rng = panel_maker(firms=12, years=30), np.random.default_rng(2)
    return table.assign(
        kind=rng.choice(list("pqr"), len(table)),
        batch=rng.integers(0, 25, len(table)),
        count=rng.poisson(np.exp(1.5 + 0.3 * table.x)),
        high=(table.year + table.firm) % 2 == (rng.logistic(size=len(table)) < 2 * table.x * (table.year % 3 == 0)),
        d=table.z + rng.normal(size=len(table)),
    )


def both(table, model, effects, dummies, errors):
    specs = model.format(f"| {effects}"), model.format(f"+ {dummies}")
    return [emf.fit(f"{spec}, {errors}", table, panel=("firm", "year")) for spec in specs]


@pytest.mark.parametrize("errors", ["iid", "robust", "robust(hc3)", "cluster(batch)", "dk(2)", "nw(2)"])
@pytest.mark.parametrize(
    ("model", "effects", "dummies"),
    [
        ("poisson(count ~ x + kind {})", "firm", "C(firm)"),
        ("probit(high ~ x + kind {}), weights(w)", "firm + auditor", "C(firm) + C(auditor)"),
        ("poisson(count ~ x + kind {})", "firm[z] + auditor[w]", "C(firm)*z + C(auditor) + C(auditor):w"),
        ("count ~ x + kind {}, weights(w)", "auditor + firm[[z]]", "C(auditor) + C(firm):z"),
        ("count ~ x + kind {} | d ~ z", "firm", "C(firm)"),
    ],
)
def test_absorbed_effects_count_as_their_dummies_do(table, model, effects, dummies, errors):
    absorbed, written = both(table, model, effects, dummies, errors)
    for ask in (
        lambda fit: fit.margins(["x", "kind"]),
        lambda fit: fit.margins("x", by="firm"),
        lambda fit: fit.elasticities("x", at="x=[1, 2]"),
        lambda fit: fit.means("kind", by="industry"),
        lambda fit: fit.contrasts("kind", "mean"),
        lambda fit: fit.pairwise("kind").with_errors("robust"),
    ):
        pd.testing.assert_frame_equal(ask(absorbed).vcov(), ask(written).vcov(), rtol=1e-5, atol=1e-9)
    new = pd.DataFrame({**NEW, "auditor": [0, 3]})
    np.testing.assert_allclose(absorbed.predict(new, "confidence"), written.predict(new, "confidence"), rtol=1e-5)


def test_margins_that_differ_only_through_the_effects_can_be_tested(table):
    fits = both(table, "poisson(count ~ x {})", "firm", "C(firm)", "robust")
    chain = "`firm=1` = `firm=2` = `firm=3` = `firm=4`"
    for restrictions in (chain, [chain, "`firm=1` = `firm=4`"]):  # the last adds nothing
        absorbed, written = (fit.means(by="firm").test(restrictions) for fit in fits)
        assert (absorbed.df, absorbed.statistic) == (3, pytest.approx(written.statistic))


def test_an_average_that_is_mostly_one_clusters_own_effect_has_no_error(table):
    for fit in both(table, "poisson(count ~ x {})", "firm", "C(firm)", "cluster(firm)"):
        assert fit.margins("x").se().notna().all()
        assert fit.means(by="firm").se().isna().all()
        assert "`firm=1`" in fit.means(by="firm").notes[-1]
        assert fit.predict(interval="confidence")["se"].isna().mean() > 0.9
    two_way = emf.fit("poisson(count ~ x | firm + year), cluster(firm, year)", table)
    assert two_way.margins().tstat()["x"] == pytest.approx(two_way.tstat()["x"], rel=0.15)


def test_many_groups_are_taken_a_piece_at_a_time(table, monkeypatch):
    fit = emf.fit("poisson(count ~ x | firm), robust", table)
    whole = fit.margins("x", by="year")
    monkeypatch.setattr(averages, "PIECE", 4)
    pieces = fit.margins("x", by="year")
    pd.testing.assert_frame_equal(pieces.tidy(), whole.tidy())
    pd.testing.assert_frame_equal(pieces.vcov(), whole.vcov())
    hypothesis = "`x (year=2001)` = `x (year=2020)`"
    assert pieces.test(hypothesis).statistic == pytest.approx(whole.test(hypothesis).statistic)


def test_means_beside_absorbed_effects_are_not_bootstrapped(table):
    means = emf.fit("count ~ x + kind | firm, wild(batch)", table).means("kind")
    pd.testing.assert_frame_equal(means.tidy(), means.with_errors("cluster(batch)").tidy())
    assert "errors and tests are plain" in means.notes[-1]


@pytest.mark.parametrize("verb", ["pairwise", "margins"])
def test_thousands_of_estimates_never_form_their_covariance(verb):
    rng, rows = np.random.default_rng(0), np.arange(12_000)
    table = pd.DataFrame({"g": rows % 90, "firm": rows // 3, "x": rng.normal(size=len(rows))})
    table["y"] = 1 + rng.poisson(3, len(rows))
    fit = emf.fit("y ~ C(g), robust" if verb == "pairwise" else "poisson(y ~ x | firm), robust", table)
    tracemalloc.start()
    found = fit.pairwise("g", adjust="sidak") if verb == "pairwise" else fit.margins("x", by="firm")
    found.summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(found.coef()) ** 2
