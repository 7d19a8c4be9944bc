"""Effects whose treated entities lie in one cluster."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf


@pytest.fixture
def states():
    """Twelve states of five firms. One adopts in period 4, and two in period 6."""
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(60 * 8), 8)
    first = np.array([2004, 2006, 2006, *[0] * 9])[firm // 5]
    table = pd.DataFrame({"firm": firm, "year": 2000 + year, "state": firm // 5, "first": first})
    return table.assign(y=rng.normal(size=len(firm)), x=rng.normal(size=len(firm)))


def fitted(table, method, terms=""):
    return emf.fit(f"did(y ~ cohort(first){terms}, method={method}), cluster(state), panel(firm, year)", table)


def named(result):
    return [note.rpartition(": ")[2] for note in result.notes if "rest on one cluster" in note]


@pytest.mark.parametrize("method", ["cs", "sunab", "dcdh", "twfe"])
def test_errors_are_missing_where_all_the_treated_are_in_one_cluster(states, method):
    result = fitted(states[~states.state.isin([1, 2])], method)
    for each in (result, result.aggregate("simple"), result.aggregate("event")):
        assert each.se().isna().all() and each.coef().notna().all()
        assert "one cluster" in " ".join(each.summary().split()) and not named(each)
    assert "pretrend" not in result.tests()
    assert result.bands()[["lower", "upper"]].isna().all(axis=None)
    assert result.with_errors("cluster(firm)").se().notna().all()


def test_cells_have_no_errors_either_but_slopes_do(states):
    result = fitted(states[~states.state.isin([1, 2])], "sunab", " + x")
    assert result.se().isna().tolist() == [True, False]
    cells = result.aggregate("cells")
    assert cells.se().isna().all() and cells.vcov().isna().all(axis=None)


@pytest.mark.parametrize(
    ("method", "kind", "names"),
    [
        ("cs", "group", "g[2004]."),
        ("cs", "calendar", "t[2004] and t[2005]."),
        ("cs", "event", "e[2] and e[3]."),
        ("sunab", "event", "e[2] and e[3]."),
        ("twfe", "event", "e[2] and e[3]."),
        ("dcdh", "calendar", "t[2004]."),
    ],
)
def test_the_effects_that_rest_on_one_cluster_keep_their_errors_and_are_named(states, method, kind, names):
    result = fitted(states, method)
    parts = result.aggregate(kind)
    assert named(result) == [] and named(parts) == [names]
    assert (parts.se() > 0).all()


def test_controls_in_one_cluster_are_named(states):
    assert "the controls' one cluster" in fitted(states[states.state < 4], "cs").notes[-1]


def test_a_cell_rests_on_the_clusters_that_are_seen_in_it(states):
    cells = fitted(states.query("state != 2 or year < 2007"), "cs").aggregate("cells")
    assert named(cells)[0].endswith("ATT(2004, 2007) and ATT(2006, 2007).")
