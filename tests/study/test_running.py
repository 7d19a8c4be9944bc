import json

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data.files.base import FileSource

GRUNFELD = emf.datasets.load("grunfeld")


def test_a_study_equals_the_same_fits_by_hand(config):
    results = emf.run(
        config("""
        data = "grunfeld"
        panel = ["firm", "year"]
        options = "cluster(firm), where(year > 1937)"
        [define]
        controls = "capital + past"
        [columns]
        size = "log(value)"
        past = "lag(size)"
        [models]
        base = "inv ~ size + @controls"
        own = { spec = "inv ~ size, robust", options = "where(year < 1950)" }
        fm = "fm(inv ~ size)"
        many = "c(inv, capital) ~ size"
        """)
    )
    assert results.names == ["base", "own", "fm", "many: inv", "many: capital"]
    by_hand = {
        "base": "inv ~ log(value) + capital + lag(log(value)), cluster(firm), where(year > 1937)",
        "own": "inv ~ log(value), robust, where(year > 1937 and year < 1950)",
        "fm": "fm(inv ~ log(value)), where(year > 1937)",
    }
    for name, spec in by_hand.items():
        np.testing.assert_allclose(results[name].se(), emf.fit(spec, GRUNFELD, panel=("firm", "year")).se())
    assert any("`cluster(firm)` was skipped" in note for note in results["fm"].notes)


def test_a_file_is_read_once_and_only_the_columns_used(config, tmp_path, monkeypatch):
    GRUNFELD.assign(unused=1).to_csv(tmp_path / "g.csv", index=False)
    reads, read = [], FileSource.read
    monkeypatch.setattr(FileSource, "read", lambda self, names: reads.append(sorted(names)) or read(self, names))
    text = """
        data = "g.csv"
        columns = { size = "log(value)" }
        models = { a = "inv ~ size", b = "inv ~ capital | firm" }
        """
    emf.run(config(text))
    assert reads == [["capital", "firm", "inv", "value"]]


def test_a_model_may_have_its_own_data(config, tmp_path):
    pd.DataFrame({"y": [1, 3, 2, 5], "x": [1, 2, 3, 4]}).to_csv(tmp_path / "other.csv", index=False)
    text = """
        data = "grunfeld"
        panel = ["firm", "year"]
        columns = { size = "log(value)", twice = "2 * x" }
        models = { a = "inv ~ size", b = { spec = "y ~ twice", data = "other.csv" } }
        """
    assert emf.run(config(text))["b"].coef()["twice"] == pytest.approx(0.55)


def test_failing_models_do_not_lose_the_others(config, tmp_path):
    path = config("""
        data = "grunfeld"
        [models]
        typo = "inv ~ valeu"
        good = "inv ~ value"
        broken = "inv ~ ("
        [output]
        table = { file = "out/t.md", names = ["First", "Second", "Third"] }
        json = "out/r.json"
        """)
    with pytest.raises(emf.StudyError, match=r"(?s)toml:3: .*`value`.*toml:5: .*1 of 3 models") as raised:
        emf.run(path)
    assert raised.value.results.names == ["good"]
    table = (tmp_path / "out/t.md").read_text()
    assert "typo, broken" in table and "Second" in table and "First" not in table
    assert [model["name"] for model in json.loads((tmp_path / "out/r.json").read_text())["models"]] == ["good"]


def test_every_kind_of_output(config, tmp_path, capsys):
    results = emf.run(
        config("""
        title = "Investment"
        data = "grunfeld"
        labels = { value = "Market value" }
        [models.a]
        spec = "inv ~ value"
        then = { hc = "with_errors robust", wide = "confint 0.99" }
        [output]
        report = "r.html"
        table = [{ file = ["t.tex", "t.csv"], models = ["a", "a.hc"], digits = 5 }]
        figure = { file = "f.svg", models = ["a", "a.hc"] }
        summary = { file = "s.md", columns = ["inv", "value"] }
        """)
    )
    assert [path.name for path in results.written] == ["t.tex", "t.csv", "f.svg", "s.md", "r.html"]
    assert f"{emf.fit('inv ~ value, robust', GRUNFELD).se()['value']:.5f}" in (tmp_path / "t.tex").read_text()
    assert "Market value" in results.printed() and "a: confint 0.99" in results.printed()
    assert "confint 0.99" in (tmp_path / "r.html").read_text()
    assert capsys.readouterr() == ("", "")
