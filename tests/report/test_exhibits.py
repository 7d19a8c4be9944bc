"""A paper's tables and figures: correlations, groups' means, grids, panels, and pictures of the data."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import emfdsl as emf
from emfdsl.cli.shell.interpreter import run_lines
from emfdsl.cli.shell.session import Session

KEYS = ("firm", "year")


def lines_of(table):
    return [line.split() for line in table.render().splitlines()]


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_correlations(panel, method):
    panel.loc[::7, "x"] = np.nan
    columns, complete = ["y", "x", "auditor"], panel.dropna()
    np.testing.assert_allclose(emf.correlate(panel, columns, method=method).to_frame(), complete[columns].corr(method))
    averaged = complete.groupby("year")[columns].corr(method).groupby(level=1).mean().loc[columns]
    np.testing.assert_allclose(emf.correlate(panel, columns, method=method, by="year").to_frame(), averaged)


def test_both_kinds_share_a_table(panel):
    found = emf.correlate(panel, "y + x", method="both").to_frame()
    assert found.loc["x", "y"] == pytest.approx(panel["x"].corr(panel["y"]))
    assert found.loc["y", "x"] == pytest.approx(panel["x"].corr(panel["y"], "spearman"))


def test_means_of_two_groups(panel):
    table = emf.compare_means(panel, ["y", "x"], by="z > 0")
    welch = scipy.stats.ttest_ind(panel.query("z <= 0")["y"], panel.query("z > 0")["y"], equal_var=False)
    np.testing.assert_allclose(table.to_frame().loc["y", ["statistic", "pvalue"]], [welch.statistic, welch.pvalue])
    assert "not (z > 0)" in table.render()
    clustered = emf.compare_means(panel, "y", by="z > 0", cluster="firm").to_frame()
    assert clustered.loc["y", "se"] == pytest.approx(emf.fit("y ~ I(z > 0), cluster(firm)", panel).se().iloc[1])
    with pytest.raises(emf.EmfError, match="two groups"):
        emf.compare_means(panel, "y", by="industry")


def test_a_grid_has_both_spreads_and_their_difference(panel):
    result = emf.fit("sorts(y ~ x + z, n=2)", panel, panel=KEYS)
    means = result.portfolios().dropna()[["P1.1", "P1.2", "P2.1", "P2.2"]].mean().to_numpy().reshape(2, 2)
    rows = {row[0]: row[1:] for row in lines_of(emf.table(result, kind="grid", stars=False, digits=4)) if row}
    spreads = means[1] - means[0]
    for name, (low, high) in {"High": means[1], "High−Low": spreads}.items():
        printed = [float(cell.replace("−", "-")) for cell in rows[name]]
        np.testing.assert_allclose(printed, [low, high, high - low], atol=1e-4)
    with pytest.raises(emf.EmfError, match="sorted portfolios"):
        emf.table(emf.fit("y ~ x", panel), kind="grid")


def test_rows_tests_headings_and_panels(panel):
    models = [emf.fit(f"{y} ~ {terms}", panel) for y in ("y", "w") for terms in ("x", "x + z")]
    table = emf.table(
        models,
        rows={"Controls": [False, True]},
        tests={"Equal": "x = z"},
        headings={"Without": 1, "With": 1},
        panels={"Panel A": 2, "Panel B": 2},
    )
    lines = lines_of(table)
    assert lines.count(["Controls", "No", "Yes"]) == 2
    assert lines.index(["Without", "With"]) < lines.index(["Panel", "A"]) < lines.index(["Panel", "B"])
    assert ["Equal", f"{models[3].test('x = z').pvalue:.3f}"] in lines
    for form in ("tex", "html", "md", "csv"):
        assert "Panel B" in table.render(form)


@pytest.mark.parametrize(
    "options",
    [{"rows": {"Controls": ["No"] * 3}}, {"headings": {"A": 3}}, {"panels": ["A"]}, {"tests": {"p": "q = 0"}}],
)
def test_what_does_not_fit_the_models_is_refused(panel, options):
    with pytest.raises(emf.EmfError):
        emf.table(emf.fit("y ~ csw(x, z)", panel), **options)


def test_percent_scales_estimates_and_errors(panel):
    scaled = emf.table(emf.fit("y ~ x", panel), percent=True, statistics=["nobs"])
    expected = emf.table(emf.fit("I(100*y) ~ x", panel), statistics=["nobs"])
    assert next(line for line in lines_of(expected) if line[:1] == ["x"]) in lines_of(scaled)


def test_bins_with_no_controls_are_plain_means(panel):
    found = emf.fit("binscatter(y ~ x, bins=5)", panel).tidy()
    means = panel.groupby(pd.qcut(panel["x"], 5), observed=True)[["y", "x"]].mean()
    np.testing.assert_allclose(found[["estimate", "x"]], means)


def test_controls_enter_beside_the_bins(panel):
    found = emf.fit("binscatter(y ~ x + z | firm, bins=5)", panel).coef()
    dummies = emf.fit("y ~ C(ntile(x, 5)) + z | firm", panel).coef()
    np.testing.assert_allclose(found.iloc[1:] - found.iloc[0], dummies.iloc[:4])


def test_a_histogram_is_in_shares_of_each_group(panel):
    (axes,) = emf.histogram(panel, "y", by="z > 0", bins=12).axes
    assert [sum(bar.get_height() for bar in bars) for bars in axes.containers] == pytest.approx([100, 100])


def test_lines_are_each_periods_mean(panel):
    (axes,) = emf.lines(panel, "y / 100", cumulate="compound", panel=KEYS).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), (1 + panel.groupby("year")["y"].mean() / 100).cumprod())


def test_many_lines_differ_and_have_their_legend_beneath():
    figure = emf.lines("grunfeld", "inv", by="firm", over="year")
    assert len({(line.get_color(), line.get_linestyle()) for line in figure.axes[0].lines}) == 10
    assert figure.legends
    assert figure.axes[0].get_legend() is None


def test_the_shell_saves_them_all(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        "use grunfeld",
        "a = inv ~ value",
        "b = inv ~ value + capital",
        'table a b, rows(Controls = No Yes) tests(Equal = "value = capital") headings(Investment = 2) > t.md',
        "correlate inv value, method(both) > c.md",
        "compare_means inv value, by(year > 1944) > m.md",
        "histogram inv, bins(10) > h.svg",
        "lines inv, over(year) > l.svg",
        "save study.toml",
    ]
    assert run_lines(Session(), lines) == 0
    written = {path: path.read_bytes() for path in tmp_path.iterdir() if path.suffix != ".toml"}
    assert len(written) == 5
    assert "| Controls" in (tmp_path / "t.md").read_text(encoding="utf-8")
    for path in written:
        path.unlink()
    emf.run("study.toml")
    assert {path: path.read_bytes() for path in written} == written
