"""Data steps in config files and in the shell."""

from pathlib import Path

import pandas as pd
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import emfdsl as emf
from emfdsl.cli.shell.interpreter import execute
from emfdsl.cli.shell.session import Session
from emfdsl.cli.shell.terminal import ShellCompleter
from emfdsl.data.files.base import FileSource
from emfdsl.report.tables import SUFFIXES
from emfdsl.study import check

GRUNFELD = emf.datasets.load("grunfeld")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GRUNFELD.to_csv("firms.csv", index=False)
    Path("rates.csv").write_text("year,rate\n" + "".join(f"{year},{year % 7}\n" for year in range(1940, 1955)))


@pytest.fixture
def columns_read(monkeypatch):
    found, read = [], FileSource.read

    def recording(self, names):
        found.extend(names)
        return read(self, names)

    monkeypatch.setattr(FileSource, "read", recording)
    return found


def study(text):
    Path("study.toml").write_text(text, encoding="utf-8")
    return "study.toml"


STUDY = """data = "joined"
[tables]
rates = "use rates.csv"
joined = '''
use firms.csv
keep if inv > 20
generate size = log(value) if value > 100
join rates, on(year) missing(6) keep(matched)
'''
[models]
a = "inv ~ rate"
b = "inv ~ size"
"""


def test_a_table_is_built_once_from_the_columns_that_are_used(columns_read):
    files = [f"sample{ending}" for ending in SUFFIXES]
    results = emf.run(study(f"{STUDY}[output]\nsample = {{ file = {files} }}\nreport = 'r.html'"))
    assert sorted(columns_read) == ["inv", "rate", "value", "year", "year"]
    large = GRUNFELD.query("inv > 20")
    late = large.query("year >= 1940")
    assert results["a"].nobs == (late["year"] % 7 != 6).sum()
    assert all(Path(file).stat().st_size for file in files)
    assert f"keep if inv > 20,{len(large) - 200},{len(large)}" in Path("sample.csv").read_text(encoding="utf-8")
    assert f"{len(large) - len(late)} of {len(large)} rows had no match" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("drop value\ngenerate z = value", r":10: There is no column `value`"),
        ("drop value\ndrop value", r":10: There is no column `value`"),
        ("collapse m = mean(inv), by(firm)", r":12: There is no column `inv`"),
        ("collapse inv = inv, by(firm)", r":9: `inv` has a value for each row"),
        ("join rates.csv, on(firm)", r":9: rates has no column `firm`"),
        ("append ratess", r":9: There is no table `ratess`"),
        ("append gone.csv", r":9: There is no file"),
        ("append joined", "made from itself: joined → joined"),
        ("reshape wide inv, names(frim) by(year)", r":9: There is no column `frim`"),
        ("export rates.csv", r":9: rates.csv would be written over the input"),
    ],
)
def test_check_reads_no_row(columns_read, steps, message):
    with pytest.raises(emf.EmfError, match=message):
        check(study(STUDY.replace("keep(matched)\n", f"keep(matched)\n{steps}\n")))
    assert columns_read == []


def test_words_that_are_no_columns_pass_the_check():
    steps = (
        "generate a = coef(inv ~ value, Intercept, window=-inf:0)\ngenerate b = ifelse(a > 0, a, NA)\ngenerate c = NA"
    )
    check(study(STUDY.replace("keep if inv > 20", steps)))


def test_a_fault_that_only_the_rows_show_points_at_its_step():
    with pytest.raises(emf.StudyError, match=r"study\.toml:7: `firm` holds text"):
        emf.run(study(STUDY.replace("log(value)", "log(firm)")))


def test_tables_that_only_rows_can_name_and_exports():
    path = study("""data = "firms.csv"
[tables]
wide = '''
use firms.csv
reshape wide inv, names(year) by(firm)
'''
slopes = '''
use m.tidy
keep term estimate
export slopes.csv
'''
[models]
m = { spec = "`1936` ~ `1935`", data = "wide" }
""")
    check(path)
    assert not Path("slopes.csv").exists()
    results = emf.run(path)
    assert results["m"].nobs == 10 and [each.name for each in results.written] == ["slopes.csv"]
    assert list(pd.read_csv("slopes.csv")["estimate"]) == pytest.approx(list(results["m"].coef()))


def test_the_shell_saves_its_steps():
    script = """use rates.csv
    name rates
    use firms.csv
    collapse total = sum(inv), by(year)
    name totals
    keep if year > 3000
    use firms.csv
    join totals, on(year)
    join rates, on(year) missing(99) keep(matched)
    rename inv i
    drop cap*
    m = i ~ total + rate
    sample m > out/sample.md
    export out/last.csv
    distinct firm, prefer(year)
    export out/last.csv
    use m.tidy
    export out/tidy.csv
    save saved/study.toml"""
    session = Session()
    shown = [execute(session, line) for line in script.splitlines()]
    assert shown[3] == "That made 20 rows from 200." and "50 of 200 rows had no match" in shown[8]
    written = {path: path.read_bytes() for path in Path("out").iterdir()}
    for path in written:
        path.unlink()
    again = emf.run("saved/study.toml")["m"]
    assert again.nobs == 150 and again.notes == session.fitted("m").notes
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == written


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("coll", "collapse"), ("join to", "totals"), ("join totals, on(year) as", "asof("), ("reshape w", "wide")],
)
def test_completion(typed, offered):
    session = Session()
    for line in ("use grunfeld", "name totals"):
        execute(session, line)
    assert offered in [each.text for each in ShellCompleter(session).get_completions(Document(typed), CompleteEvent())]
