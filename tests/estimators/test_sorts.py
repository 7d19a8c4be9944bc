import numpy as np
import pandas as pd
import pytest

import emfdsl as emf


@pytest.fixture
def table(panel_maker):
    """Shuffled, with ties in `x`, and a year absent."""
    table = panel_maker(firms=150, years=25).query("year != 2010").sample(frac=1, random_state=0)
    return table.assign(x=table.x.round(1), big=table.firm % 2 == 0, mkt=np.sin(table.year), smb=np.cos(table.year))


def places(rows, signal, shares, subset):
    breaks = np.quantile((rows[rows.big] if subset else rows)[signal], shares)
    return pd.Series(1 + (rows[signal].to_numpy()[:, None] > breaks).sum(axis=1), rows.index).astype(str)


def slowly(table, first, second=None, subset=False, dependent=False, weighted=False):
    years = {}
    for year, rows in table.groupby("year"):
        names = "P" + places(rows, "x", first, subset)
        if second:
            parts = [part for _, part in rows.groupby(names)] if dependent else [rows]
            names += "." + pd.concat([places(part, "z", second, subset) for part in parts])
        years[year] = {
            name: np.average(part.y, weights=part.w if weighted else None) for name, part in rows.groupby(names)
        }
    return pd.DataFrame(years).T.dropna()


@pytest.mark.parametrize(
    ("spec", "textbook"),
    [
        ("sorts(y ~ x, n=4)", {"first": [0.25, 0.5, 0.75]}),
        (
            "sorts(y ~ x, at=[0.7, 0.3], breaks=big), weights(w)",
            {"first": [0.3, 0.7], "subset": True, "weighted": True},
        ),
        ("sorts(y ~ x + z, at=[[0.5], [0.3, 0.7]])", {"first": [0.5], "second": [0.3, 0.7]}),
        ("sorts(y ~ x + z, at=[0.5, c(0.3, 0.7)])", {"first": [0.5], "second": [0.3, 0.7]}),
        (
            "sorts(y ~ x + z, n=[2, 4], dependent=true, breaks=big), weights(w)",
            {"first": [0.5], "second": [0.25, 0.5, 0.75], "subset": True, "dependent": True, "weighted": True},
        ),
    ],
)
def test_portfolios_are_the_textbook_ones(table, spec, textbook):
    result, expected = emf.fit(spec, table), slowly(table, **textbook)
    np.testing.assert_allclose(result.portfolios()[expected.columns], expected, rtol=1e-10)
    np.testing.assert_allclose(result.coef()[expected.columns], expected.mean())
    np.testing.assert_allclose(result.se()[expected.columns], expected.sem())


@pytest.mark.parametrize("n", [3, 5, 7, 10])
def test_an_asset_on_a_breakpoint_goes_lower(n):
    """With kn + 1 assets every breakpoint is an asset, whichever way the share was rounded."""
    sizes = np.arange(1, 60)
    table = pd.concat(pd.DataFrame({"year": k, "firm": np.arange(k * n + 1)}) for k in sizes)
    result = emf.fit(f"sorts(y ~ firm, n={n}), panel(firm, year)", table.assign(y=table.firm))
    expected = np.outer(sizes, np.arange(n) + 0.5) + 0.5 * (np.arange(n) > 0)
    np.testing.assert_allclose(result.portfolios().iloc[:, :n], expected)


def test_spreads_are_high_less_low(table):
    single = emf.fit("sorts(y ~ x)", table).portfolios()
    assert list(single) == ["P1", "P2", "P3", "P4", "P5", "P5-P1"]
    np.testing.assert_allclose(single["P5-P1"], single.P5 - single.P1)
    double = emf.fit("sorts(y ~ x + z, n=[2, 3])", table).portfolios()
    grid = double.iloc[:, :6].to_numpy().reshape(-1, 2, 3)
    np.testing.assert_allclose(double["P2.3-P2.1"], grid[:, 1, 2] - grid[:, 1, 0])
    np.testing.assert_allclose(double["x[P2-P1]"], (grid[:, 1] - grid[:, 0]).mean(axis=1))
    np.testing.assert_allclose(double["z[P3-P1]"], (grid[:, :, 2] - grid[:, :, 0]).mean(axis=1))


@pytest.mark.parametrize("errors", ["iid", "nw(3)"])
@pytest.mark.parametrize(("option", "terms"), [("", "1"), (", alpha=[mkt, smb]", "mkt + smb")])
def test_inference_is_that_of_the_portfolios_own_regression(table, errors, option, terms):
    result = emf.fit(f"sorts(y ~ x{option}), {errors}", table)
    series = table.groupby("year")[["mkt", "smb"]].first().assign(spread=result.portfolios()["P5-P1"]).reset_index()
    own = emf.fit(f"spread ~ {terms}, {errors}, time(year)", series)
    np.testing.assert_allclose(result.tidy().loc["P5-P1"], own.tidy().loc["Intercept"])
    if option:
        np.testing.assert_allclose(result.betas().loc["P5-P1"], own.coef()[["mkt", "smb"]])


def test_periods_with_an_empty_portfolio_are_dropped_and_counted(table, assert_same):
    table.loc[table.year == 2003, "x"] = 0
    table.loc[table.year == 2005, "big"] = False
    spec, lost = "sorts(y ~ x + z, n=2, breaks=big, dependent=true), nw(2)", table.year.isin([2003, 2005])
    result = emf.fit(spec, table)
    assert_same(result, emf.fit(spec, table[~lost]))
    assert f"{lost.sum()} rows dropped: in 2 periods with an empty portfolio" in result.notes[0]


def test_the_plot_shows_the_means_and_the_running_spread(table):
    result = emf.fit("sorts(y ~ x + z, n=[2, 3])", table)
    means, running = result.estimation.plots["sorts"](result)
    assert [series.label for series in means.series] == ["x: P1", "x: P2"]
    np.testing.assert_allclose(means.series[1].y, result.coef()[["P2.1", "P2.2", "P2.3"]])
    np.testing.assert_allclose(running.series[0].y, result.portfolios()["z[P3-P1]"].cumsum())


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("sorts(y ~ x + z + w)", "one signal or two"),
        ("sorts(y ~ x, dependent=true)", "needs two signals"),
        ("sorts(y ~ x, n=3, at=0.5)", "Keep one"),
        ("sorts(y ~ x, n=[2, 3])", "the formula has 1"),
        ("sorts(y ~ x, at=[30, 70])", "below 1"),
        ("sorts(y ~ x, at=-0.3)", "above 0"),
        ("sorts(y ~ x, at=0.9 - 0.2)", "must be a number"),
        ("sorts(y ~ x, at=sqrt(0.25))", "must be a number"),
        ("sorts(y ~ x, at=[])", "must be a number"),
        ("sorts(y ~ mkt)", "tied signals"),
        ("sorts(y ~ x + z, n=100)", "fewer portfolios"),
        ("sorts(y ~ x), where(year == 2001)", "longer sample"),
        ("sorts(y ~ x, breaks=w < 0)", "nothing sets the breakpoints"),
        ("sorts(y ~ x, breaks=w)", "not true or false"),
        ("sorts(y ~ x, alpha=z)", "no factor"),
        ("sorts(y ~ x), weights(z)", "negative"),
    ],
)
def test_bad_specs_are_refused(table, assert_refused, spec, words):
    assert_refused(spec, table, words)


def test_repeated_rows_are_refused(table, assert_refused):
    assert_refused("sorts(y ~ x), panel(firm, year)", pd.concat([table, table[:1]]), "more than one row")
