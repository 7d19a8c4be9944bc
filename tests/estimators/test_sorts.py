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


@pytest.mark.parametrize("errors", ["iid", "nw(3)"])
@pytest.mark.parametrize(("option", "terms"), [("", "1"), (", alpha=[mkt, smb]", "mkt + smb")])
@pytest.mark.parametrize("signals", ["x, n=4", "x + z, n=[4, 2]"])
def test_an_empty_portfolio_costs_the_others_nothing(table, signals, errors, option, terms):
    table.loc[table.year.isin([2003, 2004, 2015]), "x"] = table.x.clip(lower=table.x.quantile(0.85))
    table.loc[table.year == 2007, "x"] = 0
    result = emf.fit(f"sorts(y ~ {signals}{option}), {errors}", table)
    series, factors = result.portfolios(), table.groupby("year")[["mkt", "smb"]].first()
    assert result.nobs == len(table) and series.iloc[:, 0].count() == 24 and series.count().min() < 22
    for name in series:
        own = emf.fit(f"r ~ {terms}, {errors}, time(year)", factors.assign(r=series[name]).reset_index())
        np.testing.assert_allclose(result.tidy().loc[name], own.tidy().loc["Intercept"])
        assert result.test(f"`{name}` = 0").pvalue == pytest.approx(own.pvalue()["Intercept"])
    if errors != "iid" or not option:
        assert np.linalg.eigvalsh(result.vcov()).min() > -1e-12


def test_a_portfolio_that_is_always_empty_has_no_estimate(table):
    table["x"] = table.x.where(table.groupby("year").x.rank(pct=True) > 0.6, -9)
    result = emf.fit("sorts(y ~ x, n=4)", table)
    expected = pd.DataFrame(
        {
            year: rows.groupby(places(rows, "x", [0.25, 0.5, 0.75], False)).y.mean()
            for year, rows in table.groupby("year")
        }
    ).T
    np.testing.assert_allclose(result.coef()[["P1", "P3", "P4"]], expected.mean())
    assert result.portfolios().P2.isna().all() and "too few periods for an estimate: P2 (0)" in result.notes[-2]
    means, running = result.charts("sorts")
    np.testing.assert_allclose(means.series[0].y, result.coef().reindex(["P1", "P2", "P3", "P4"]))
    np.testing.assert_allclose(running.series[0].y, (expected["4"] - expected["1"]).cumsum())


def test_rows_that_have_no_breakpoints_are_dropped_and_counted(table, assert_same):
    table.loc[table.year == 2005, "big"] = False
    spec, lost = "sorts(y ~ x + z, n=2, breaks=big, dependent=true), nw(2)", table.year == 2005
    result = emf.fit(spec, table)
    assert_same(result, emf.fit(spec, table[~lost]))
    assert f"{lost.sum()} rows dropped: no row where big sets their breakpoints" in result.notes[0]


@pytest.mark.parametrize("parts", [None, 3])
def test_a_row_with_no_return_or_weight_is_still_sorted(table, parts):
    table = table.assign(y=table.y.where(table.z < 1), w=table.w.where(table.x > -1), big=table.big.where(table.z > -1))
    years = {}
    for year, rows in table[table.auditor > 0].groupby("year"):
        breaks = np.quantile(rows.x[rows.big == 1], [0.3, 0.7])
        rows = rows.dropna(subset=["y", "w"])
        place = (rows.x.to_numpy()[:, None] > breaks).sum(axis=1)
        years[year] = (rows.y * rows.w).groupby(place).sum() / rows.w.groupby(place).sum()
    table = table.astype({"big": float})
    data = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=parts) if parts else table
    spec = "sorts(y ~ x, at=[0.3, 0.7], breaks=big), weights(w), where(auditor > 0), panel(firm, year)"
    np.testing.assert_allclose(emf.fit(spec, data).portfolios().iloc[:, :3], pd.DataFrame(years).T)


def test_each_group_is_sorted_on_its_own(table, assert_same):
    table["y"] = table.y.where(table.z < 1)
    assert_same(emf.fit("sorts(y ~ x, n=3), by(big)", table)[1], emf.fit("sorts(y ~ x, n=3)", table[table.big]))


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
        ("sorts(y ~ x, breaks=w < 0)", "no portfolio is formed"),
        ("sorts(y ~ x, breaks=w)", "not true or false"),
        ("sorts(y ~ x, alpha=z)", "no factor"),
        ("sorts(y ~ x), weights(z)", "negative"),
    ],
)
def test_bad_specs_are_refused(table, assert_refused, spec, words):
    assert_refused(spec, table, words)


def test_repeated_rows_are_refused(table, assert_refused):
    assert_refused("sorts(y ~ x), panel(firm, year)", pd.concat([table, table[:1]]), "more than one row")
