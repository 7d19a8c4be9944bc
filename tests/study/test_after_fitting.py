"""What follows the fits: tests between models, and the outputs of `then`."""

import json

import pandas as pd
import pytest

import emfdsl as emf

GRUNFELD = emf.datasets.load("grunfeld")


def test_tests_are_printed_and_written_and_one_that_fails_costs_no_other(config, tmp_path):
    path = config("""
        data = "grunfeld"
        [models]
        "fixed effects" = "fe(inv ~ value + capital)"
        re = "re(inv ~ value + capital)"
        bad = "re(inv ~ valu)"
        [tests]
        lost = "hausman 'fixed effects' bad"
        effects = "hausman 'fixed effects' re"
        [output]
        report = "report.html"
        json = "all.json"
        """)
    with pytest.raises(emf.StudyError, match=r"study.toml:7: The test `lost` was not run") as caught:
        emf.run(path)
    results, page = caught.value.results, (tmp_path / "report.html").read_text(encoding="utf-8")
    test = emf.hausman(results["fixed effects"], results["re"])
    assert results.tests == {"effects": test}
    assert repr(test) in results.printed() and repr(test) in page
    assert str(tmp_path) not in page
    assert json.loads((tmp_path / "all.json").read_bytes())["tests"]["effects"]["pvalue"] == test.pvalue


def test_outputs_of_then_are_printed_plainly_and_can_be_written(config, tmp_path):
    path = config("""
        data = "grunfeld"
        models.m = { spec = "inv ~ lag(value)", then = { e = "resid", g = "glance", n = "notes" } }
        output.table = { file = "e.csv", models = "m.e" }
        """)
    results = emf.run(path)
    assert "dtype" not in results.printed() and "['" not in results.printed()
    assert pd.read_csv(tmp_path / "e.csv")["resid"].to_numpy() == pytest.approx(
        results["m"].resid().to_numpy(), rel=1e-12
    )


def test_sheets_are_joined_and_their_workbook_is_an_input(config, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        GRUNFELD.to_excel(book, sheet_name="Flows", index=False)
        GRUNFELD[["firm", "year", "value"]].to_excel(book, sheet_name="Prices", index=False)
    text = """
        data = ["book.xlsx#Flows", { file = "book.xlsx#Prices", on = ["firm", "year"] }]
        models.m = "inv ~ Prices.value"
        """
    assert emf.run(config(text))["m"].nobs == 200
    with pytest.raises(emf.EmfError, match="over the input book"):
        emf.run(config(text + 'output.table = "book.xlsx"'))


def test_a_table_that_a_verb_reads_is_beside_the_config_and_is_an_input(config, tmp_path, monkeypatch):
    monkeypatch.setattr(emf.Result, "rows_in", lambda self, new: len(pd.read_csv(new)), raising=False)
    GRUNFELD.head(7).to_csv(tmp_path / "new.csv")
    text = 'data = "grunfeld"\nmodels.m = { spec = "inv ~ value", then = "rows_in new.csv" }\n'
    assert emf.run(config(text)).printed().endswith("rows_in new.csv\n7")
    with pytest.raises(emf.EmfError, match="over the input new"):
        emf.run(config(text + 'output.table = "new.csv"'))


def test_a_plot_after_a_fit_says_where_it_is(config):
    results = emf.run(config('data = "grunfeld"\n[models]\nm = { spec = "inv ~ value", then = ["plot residuals"] }'))
    assert "m: plot residuals\nA figure, which the `report` shows." in results.printed()


def test_outputs_of_then_are_values_in_json_and_effects_make_a_table(config, tmp_path):
    path = config("""
        data = "grunfeld"
        models.m = { spec = "inv ~ value | firm", then = { f = "fixef", n = "nobs", t = "tests", c = "tidy" } }
        output = { json = "all.json", table = { file = "f.csv", models = "m.f" } }
        """)
    result = emf.run(path)["m"]
    steps, effects = json.loads((tmp_path / "all.json").read_bytes())["models"][0]["then"], result.fixef()["firm"]
    assert steps["nobs"] == 200 and steps["tests"]["f"]["pvalue"] == result.tests()["f"].pvalue
    assert steps["fixef"]["firm"]["data"] == effects.tolist()
    assert steps["tidy"]["data"] == result.tidy().to_numpy().tolist()
    assert pd.read_csv(tmp_path / "f.csv").iloc[:, -1].tolist() == pytest.approx(effects.tolist(), 1e-12)


def test_an_option_that_a_table_of_numbers_cannot_take_is_not_ignored(config):
    path = config("""
        data = "grunfeld"
        models.m = { spec = "inv ~ value", then = { c = "tidy" } }
        output.table = { file = "c.tex", models = "m.c", below = "t" }
        """)
    with pytest.raises(emf.StudyError, match="Remove `below`"):
        emf.run(path)
