import csv
import shutil
import subprocess

import bs4
import docx
import openpyxl
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.report.tables import SUFFIXES, from_frame

AWKWARD = ["R&D 100%", "<b>", "a|b", "*x*", "=SUM(A1)", "[é] χ² Δ_{ł} $\\ 中"]


@pytest.fixture
def result(panel):
    return emf.fit("y ~ x + z + w + industry", panel.assign(x=-panel.x))


@pytest.fixture
def table(result):
    labels = dict(zip(result.coef().index[1:], AWKWARD, strict=False))
    return emf.table(result, labels=labels, title="<i> & #1", notes="=1+1\x00")


def test_html(table, tmp_path):
    page = bs4.BeautifulSoup(table.save(tmp_path / "t.html").read_text("utf-8"), "html.parser")
    assert set(AWKWARD) <= {cell.text for cell in page.find_all("td")}
    assert page.caption.text == "<i> & #1"


def test_markdown(table):
    assert all(text in table.render("md") for text in (r"\<b\>", r"a\|b", r"\*x\*", r"\=1+1", "−"))


def test_csv_has_numbers_and_no_formulas(table, result, tmp_path):
    rows = list(csv.reader(table.save(tmp_path / "t.csv").read_text("utf-8-sig").splitlines()))
    assert {"'=SUM(A1)", "'=1+1 ", "R&D 100%"} <= {row[0] for row in rows}
    plain = emf.table(result, stars=False, digits=3).render("csv")
    assert f"x,{result.coef()['x']:.3f}\n,[{result.se()['x']:.3f}]" in plain


def test_word(table, tmp_path):
    (written,) = docx.Document(table.save(tmp_path / "t.docx")).tables
    assert set(AWKWARD) <= {row.cells[0].text for row in written.rows}


def test_excel_keeps_text_and_unrounded_numbers(table, result, tmp_path):
    sheet = openpyxl.load_workbook(table.save(tmp_path / "t.xlsx")).active
    rows = {row[0].value: row for row in sheet.iter_rows()}
    assert {rows[label][0].data_type for label in AWKWARD} == {"s"}
    assert rows["R&D 100%"][1].value == pytest.approx(result.coef()["x"], rel=1e-14)
    assert '"***"' in rows["R&D 100%"][1].number_format


def test_latex_is_escaped(table):
    source = table.render("tex")
    assert source.isascii()
    assert all(text in source for text in (r"R\&D 100\%", "$<$b$>$", "{}*x*", r"\'{e}", r"$\chi$", "$-$"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_booktabs_alone(table, tmp_path):
    table.save(tmp_path / "t.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout


def test_endings(table, tmp_path):
    assert all(table.save(tmp_path / f"t{suffix.upper()}").stat().st_size for suffix in SUFFIXES)
    with pytest.raises(emf.EmfError, match="endings are"):
        table.save(tmp_path / "t.pdf")
    with pytest.raises(emf.EmfError, match="save"):
        table.render("docx")


def test_what_a_sheet_cannot_hold_is_refused_and_not_cut(tmp_path):
    with pytest.raises(emf.EmfError, match="16,384 columns"):
        from_frame(pd.DataFrame([range(16_385)])).save(tmp_path / "wide.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["~no-such-user/t", "a\0b"])
def test_an_impossible_path_is_a_users_mistake(result, name):
    for write, ending in [(emf.table(result).save, ".tex"), (result.plot().save, ".png"), (emf.run, ".toml")]:
        with pytest.raises(emf.EmfError, match=r"home folder|not a path"):
            write(name + ending)


def test_a_read_only_file_is_not_replaced(table, tmp_path, monkeypatch):
    (path := tmp_path / "kept.md").write_text("mine")
    monkeypatch.setattr("os.access", lambda *_: False)  # a file's mode does not bind root
    with pytest.raises(emf.EmfError, match="read-only"):
        table.save(path)
    assert path.read_text() == "mine"


def test_latex_with_a_title_is_labelled_by_its_file(panel, tmp_path):
    saved = emf.table(emf.fit("y ~ x", panel), title="Slopes").save(tmp_path / "main 50%.tex")
    assert r"\caption{Slopes}\label{tab:main-50-}" in saved.read_text()
