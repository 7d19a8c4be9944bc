"""`lrtest` and `hausman` compare models of the same data, in any order of its rows."""

import pytest

import emfdsl as emf

PANEL = ("firm", "year")
PAIRS = {
    "regression": (emf.lrtest, "y ~ scale(x) + industry", "y ~ scale(x) + industry + z"),
    "effects": (emf.lrtest, "y ~ lag(x) | firm, weights(w)", "y ~ lag(x) + z | firm, weights(w)"),
    "offset": (emf.lrtest, "logit(label ~ x), offset(w)", "logit(label ~ poly(x, 2)), offset(w)"),
    "panel": (emf.hausman, "fe(y ~ x)", "re(y ~ x)"),
    "panel logit": (emf.hausman, "xtlogit(label ~ x, model=fe)", "xtlogit(label ~ x, model=re)"),
}


@pytest.fixture
def table(panel):
    return panel.assign(label=panel.y.gt(1).map({True: "yes", False: "no"}))


def compared(kind, first, second):
    test, *specs = PAIRS[kind]
    return test(*(emf.fit(spec, each, panel=PANEL) for spec, each in zip(specs, (first, second), strict=True)))


@pytest.mark.parametrize("kind", PAIRS)
def test_a_sorted_copy_is_the_same_data(table, kind):
    copy = table.sort_values("z", ignore_index=True).assign(z=0.0, x=lambda t: t.x * 3 / 3)
    assert compared(kind, copy, table).statistic == pytest.approx(compared(kind, table, table).statistic, rel=1e-5)


@pytest.mark.parametrize("kind", PAIRS)
def test_other_values_or_the_same_in_other_rows_are_refused(table, kind):
    with pytest.raises(emf.EmfError, match="`x` holds other values"):
        compared(kind, table.assign(x=table.x.clip(-1, 1)), table)
    with pytest.raises(emf.EmfError, match="different data"):
        compared(kind, table, table.assign(x=table.x.to_numpy()[::-1]))


@pytest.mark.parametrize("kind", ["effects", "offset"])
def test_other_weights_or_offsets_are_refused(table, kind):
    with pytest.raises(emf.EmfError, match="`w` holds other values"):
        compared(kind, table.assign(w=table.w.round(1)), table)


def test_other_groups_are_refused(table):
    small = emf.fit("y ~ x | auditor", table.assign(auditor=table.auditor.to_numpy()[::-1]))
    with pytest.raises(emf.EmfError, match="different data"):
        emf.lrtest(small, emf.fit("y ~ x + z | auditor", table))
