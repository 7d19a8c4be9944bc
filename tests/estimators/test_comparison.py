"""`emf.compare`, against the stacked regression that it stands for."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.cli.shell.interpreter import run_lines
from emfdsl.cli.shell.session import Session


def stacked_error(first, second, cluster):
    """Of the slopes' difference, with no correction but G/(G − 1)."""
    both = pd.concat([first.assign(is_first=1), second.assign(is_first=0)])
    result = emf.fit(f"y ~ x*is_first, cluster({cluster})", both)
    return result.coef()["x:is_first"], result.se()["x:is_first"] * ((len(both) - 4) / (len(both) - 1)) ** 0.5


@pytest.mark.parametrize(("errors", "cluster"), [("cluster(firm)", "firm"), ("robust", "row"), ("iid", "row")])
@pytest.mark.parametrize("one_table", [True, False])
def test_overlapping_samples(panel, errors, cluster, one_table):
    panel, conditions = panel.assign(row=np.arange(len(panel))), ("year < 2008", "year > 2003")
    if one_table:
        models = [emf.fit(f"y ~ x, {errors}, where({each})", panel) for each in conditions]
    else:
        models = [emf.fit(f"y ~ x, {errors}", panel.query(each)) for each in conditions]
    found = emf.compare(*models).tidy().loc["x", ["estimate", "se"]]
    np.testing.assert_allclose(found, stacked_error(*map(panel.query, conditions), cluster))


def test_fama_macbeth_slopes_are_compared_by_period(panel):
    first, second = (emf.fit(f"fm(y ~ {terms})", panel, panel=("firm", "year")) for terms in ("x", "x + z"))
    gaps = first.periods()["x"] - second.periods()["x"]
    np.testing.assert_allclose(
        emf.compare(first, second).tidy().loc["x", ["estimate", "se"]], [gaps.mean(), gaps.sem()]
    )


def test_a_model_does_not_differ_from_itself_rescaled(panel):
    plain, doubled = (emf.fit(f"{y} ~ x | firm, cluster(firm)", panel) for y in ("y", "I(2*y)"))
    assert emf.compare(doubled, plain).coef()["x"] == pytest.approx(plain.coef()["x"])


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ("y ~ x, cluster(firm)", "y ~ x, cluster(year)", "different clusters"),
        ("y ~ 0 + x", "y ~ 0 + z", "share no coefficient"),
        ("y ~ x", "fm(y ~ x)", "periods"),
        ("y ~ x, wild(firm)", "y ~ x + z, wild(firm)", "cannot stack"),
    ],
)
def test_refusals(panel, first, second, words):
    with pytest.raises(emf.EmfError, match=words):
        emf.compare(*(emf.fit(each, panel, panel=("firm", "year")) for each in (first, second)))


def test_tables_that_share_no_index_are_not_matched_by_position(panel):
    models = [emf.fit("y ~ x", panel.query(each).reset_index(drop=True)) for each in ("year < 2008", "year > 2003")]
    with pytest.raises(emf.EmfError, match="different tables"):
        emf.compare(*models)


def test_in_the_shell_and_the_study_that_it_saves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    specs = [f"inv ~ value, cluster(firm), where(year {sign} 1945)" for sign in ("<", ">=")]
    lines = ["use grunfeld", f"early = {specs[0]}", f"late = {specs[1]}", "gap = compare early late", "save s.toml"]
    assert run_lines(Session(), lines) == 0
    expected = emf.compare(*(emf.fit(spec, "grunfeld") for spec in specs))
    pd.testing.assert_frame_equal(emf.run("s.toml").tests["gap"].tidy(), expected.tidy())
