import re

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.report.names import Labeller, matching
from emfdsl.report.tables import from_frame

NAMES = ["Intercept", "x", "lag(x, 1)", "industry[b]", "industry[c]", "x:industry[b]", "first::x", "Mkt-RF"]


def rows(table):
    return [re.split(r"\s{2,}", line.strip()) for line in repr(table).splitlines()]


def row(table, name):
    (found,) = (cells[1:] for cells in rows(table) if cells[0] == name)
    return found


@pytest.mark.parametrize(
    ("below", "form"),
    [("se", "({se:.4f})"), ("t", "({statistic:.2f})"), ("p", "({pvalue:.3f})"), ("ci", "[{lower:.4f}, {upper:.4f}]")],
)
def test_prints_the_results_numbers(panel, below, form):
    result = emf.fit("y ~ x", panel)
    found, printed = result.tidy().loc["x"], rows(emf.table(result, below=below, digits=4))
    assert printed[printed.index(["x", f"{found.estimate:.4f}***"]) + 1] == [form.format(**found)]


@pytest.mark.parametrize("scale", [1e-3, 1e-6, 1e-12, 1e6])
def test_a_coefficient_keeps_its_size(panel, scale):
    result = emf.fit("y ~ x", panel.assign(x=panel.x / scale))
    (printed,) = row(emf.table(result, stars=False), "x")
    assert float(printed.replace(",", "")) == pytest.approx(result.coef()["x"], rel=0.1, abs=0)


def test_rows_describe_each_model_and_never_mix_statistics(panel):
    specs = ["y ~ x", "y ~ x | firm, cluster(firm)", "fm(y ~ x), panel(firm, year)"]
    pooled, within, fm = models = [emf.fit(spec, panel) for spec in specs]
    table = emf.table(models, labels={"firm": "Firm"})
    assert row(table, "Firm FE") == ["No", "Yes", "No"]
    assert row(table, "Clustered by") == ["Firm"]
    assert row(table, "R²") == [f"{each.glance()['r2']:.3f}" for each in (pooled, within)]
    assert row(table, "Average R²") == [f"{fm.glance()['r2']:.3f}"]
    chosen = emf.table(models, statistics="r2")
    assert len(row(chosen, "R²")) == 2
    assert "Observations" not in repr(chosen)


def test_headers_name_models_and_span_outcomes(panel):
    first, second = emf.fit("y ~ x", panel), emf.fit("z ~ x", panel)
    table = emf.table({"A": first, "B": first, "C": second})
    assert ["A", "B", "C"] in rows(table)
    assert r"\multicolumn{2}{c}{y} & z" in table.render("tex")
    assert list("abcde") in rows(emf.table(emf.fit("y ~ x, by(industry)", panel)))


def test_keep_drop_and_order(panel):
    result = emf.fit("y ~ x + z + industry", panel)
    table = emf.table(result, keep=["x", "industry"], drop="industry[c], industry[d]", order="industry[e]")
    assert list(table.to_frame().loc[1].index) == ["industry[e]", "x", "industry[b]"]


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("lag(x)", ["lag(x, 1)"]),
        ("industry", ["industry[b]", "industry[c]"]),
        ("*[b]", ["industry[b]", "x:industry[b]"]),
        ("industry:x", ["x:industry[b]"]),
        ("x", ["x", "first::x"]),
        ("first::*", ["first::x"]),
        ("`Mkt-RF`", ["Mkt-RF"]),
    ],
)
def test_matching(wanted, found):
    assert matching("keep", [wanted], NAMES) == found


def test_terms_of_different_models_that_share_a_label_share_a_row(panel):
    models = [emf.fit(spec, panel) for spec in ("y ~ 0 + x*w", "y ~ 0 + w*z", "y ~ 0 + x + z")]
    table = emf.table(models, labels={"x": "Size", "z": "Size"}, below="none", stars=False, digits=4)
    rows = [line.split(",") for line in table.render("csv").splitlines() if line.startswith("Size")]
    first, second, both = (model.coef().map("{:.4f}".format) for model in models)
    assert rows == [
        ["Size", first["x"], second["z"], both["x"]],
        ["Size × w", first["x:w"], second["w:z"], ""],
        ["Size", "", "", both["z"]],
    ]


def test_labels_reach_the_parts_of_names():
    label = Labeller({"x": "X", "lag(x)": "Past X", "industry": "Sector", "c": "Cars", "first": "Stage 1"})
    assert list(map(label, NAMES[2:7])) == ["Past X", "Sector: b", "Sector: Cars", "X × Sector: b", "Stage 1: X"]
    assert label.grouping("industry^year") == "Sector × year"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"keep": "industy"}, "Did you mean `industry`"),
        ({"drop": "*"}, "leave no coefficient"),
        ({"order": 3}, "`order` takes text"),
        ({"below": "sd"}, "`below` cannot be"),
        ({"stars": "no"}, "true or false"),
        ({"digits": -1}, "from 0 to 15"),
        ({"names": ["a", "b"]}, "2 names for 1 model"),
        ({"labels": {"x": 1}}, "pair of texts"),
        ({"statistics": ["nob"]}, "Did you mean `nobs`"),
        ({"title": 1}, "`title` is text"),
    ],
)
def test_bad_options_are_refused(panel, options, words):
    with pytest.raises(emf.EmfError, match=words):
        emf.table(emf.fit("y ~ x + industry", panel), **options)


@pytest.mark.parametrize("models", [(), ("y ~ x",), ([None],), (pd.DataFrame(), pd.DataFrame())])
def test_only_results_make_a_table(models):
    with pytest.raises(emf.EmfError, match="results"):
        emf.table(*models)


def test_any_frame_makes_a_table():
    frame = pd.DataFrame({"year": [2004, 2005], "r": [-0.25, np.nan], "who": ["a", None]})
    assert from_frame(frame).render("csv") == "year,r,who\n2004,-0.25,a\n2005,,\n"


def test_a_frame_is_rounded_for_print_but_not_in_csv():
    made = from_frame(pd.DataFrame({"x": [1234.56789, 1 / 3e9]}))
    assert "1,234.6" in repr(made)
    assert list(map(float, made.render("csv").split()[1:])) == [1234.56789, 1 / 3e9]


def test_a_heading_with_a_colon_is_no_interaction(panel):
    result = emf.fit("`Q1:ret` ~ x", panel.rename(columns={"y": "Q1:ret"}))
    lines = rows(emf.table(result, result, names=["1963:07-1990:12", "x"], labels={"x": "Size"}))
    assert ["Q1:ret"] in lines and ["1963:07-1990:12", "Size"] in lines


def test_a_large_statistic_does_not_round_its_neighbour_to_zero(panel):
    large, small = (emf.fit("y ~ x", panel.assign(y=scale * panel.y)) for scale in (1000, 0.01))
    assert float(row(emf.table(large, small), "Root MSE")[1]) == pytest.approx(small.glance()["sigma"], abs=5e-4)


def test_a_tiny_variable_is_not_summarized_as_zeros():
    made = emf.summarize(pd.DataFrame({"illiquidity": [1e-9, 3e-9]}), statistics=["n", "mean", "max"])
    assert row(made, "illiquidity") == ["2", "2.0e-09", "3.0e-09"]


def test_models_share_an_interactions_row_and_say_where_their_references_differ(panel):
    table = emf.table([emf.fit(spec, panel) for spec in ("y ~ x*industry", "y ~ C(industry, ref=b)*x")])
    assert table.to_frame().xs("x:industry[c]", level="term").index.tolist() == [1, 2]
    assert "industry is relative to a in (1); b in (2)." in table.render()
