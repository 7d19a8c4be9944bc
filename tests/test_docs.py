"""Every example in the README, the docs and examples/ runs, links lead somewhere, and the reference is current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import emfdsl as emf
from emfdsl.cli import main
from emfdsl.cli.shell.interpreter import run_lines
from emfdsl.cli.shell.session import Session
from emfdsl.estimators import ESTIMATORS
from emfdsl.expressions.records import FUNCTIONS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def column(page, heading):
    """Row by row, the code spans in each table's column that has this heading."""
    for table in re.findall(r"(?:^\|.*\n)+", read(page), re.MULTILINE):
        names, _, *rows = (re.split(r"\s*(?<!\\)\|\s*", line) for line in table.splitlines())
        for row in rows if heading in names else []:
            yield re.findall("`(.+?)`", row[names.index(heading)].replace(r"\|", "|"))


def spans(page, heading):
    return list(dict.fromkeys(span for row in column(page, heading) for span in row))


@each_page
def test_page(page, tmp_path, monkeypatch, capsys):
    """A `text` block shows lines that the examples before it printed; a titled block is saved as that file."""
    monkeypatch.chdir(tmp_path)
    scope, session, printed, shipped = {}, Session(), "", {*ESTIMATORS, *FUNCTIONS}
    for language, title, block in BLOCK.findall(read(page)):
        if title:
            Path(title).write_text(block, encoding="utf-8")
        if language == "python":
            exec(block, scope)
        elif language == "stata":
            assert run_lines(session, block.splitlines()) == 0, block
        elif language == "sh":
            for program in re.findall(r"^python -c '(.*)'$", block, re.MULTILINE):
                exec(program, {})
            for command in re.findall(r"(?:^|/)emfdsl ((?:fit|explain|run|check) .*)", block, re.MULTILINE):
                assert main(shlex.split(command, comments=True)) == 0, command
        elif language == "text":
            assert [line for line in block.splitlines() if line not in printed] == []
        printed += capsys.readouterr().out
    for registry in (ESTIMATORS, FUNCTIONS):
        for added in set(registry) - shipped:
            del registry[added]


@each_page
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", read(page))):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], file


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in read("README.md")] == []


def test_the_reference_is_current():
    current = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert read("docs/reference.md") == current, "Run `python docs/make_reference.py`."


@pytest.fixture(scope="module")
def generic(panel_maker):
    """A panel with the columns that the README's tour and the translations name."""
    table, rng = panel_maker(firms=100), np.random.default_rng(1)
    first = np.array([0, 2004, 2008])[table["firm"] % 3]
    return table.assign(
        d=table["z"] + rng.normal(size=len(table)),
        b=table["y"] + rng.normal(size=len(table)) > 1,
        n=rng.poisson(2, len(table)),
        g=table["firm"] % 2,
        day=np.arange(len(table)),
        first=first,
        treated=(first > 0) & (table["year"] >= first),
        mkt=rng.normal(size=12)[table["year"] - 2000],
    )


@pytest.mark.parametrize("spec", spans("docs/translating.md", "Spec") + spans("README.md", "Spec"))
def test_tabulated_spec_is_fitted(spec, generic):
    if "time(year)" in spec:
        assert emf.fit(spec, generic.query("firm == 1")).summary()
    else:
        assert emf.fit(spec, generic, panel=None if spec.startswith("power") else ("firm", "year")).summary()


@pytest.mark.parametrize("call", spans("docs/translating.md", "Python"))
def test_translated_call_runs(call, generic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fixed, random = (emf.fit(f"{name}(y ~ x + z), panel(firm, year)", generic) for name in ("fe", "re"))
    scope = {"emf": emf, "df": generic, "m": emf.fit("y ~ x + z | firm", generic), "m1": fixed, "m2": random}
    assert eval(call, scope) is not None


def test_translated_commands_run(generic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generic.to_stata("firms.dta", write_index=False)
    assert run_lines(Session(), [line for row in column("docs/translating.md", "Shell") for line in row]) == 0


@pytest.mark.parametrize("step", spans("docs/translating.md", "Step"))
def test_translated_step_runs(step, generic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = {"rates": {"year": [2003], "rate": [0.1]}, "links": {"firm": [1], "start": [2002], "end": [2005]}}
    assert len(emf.prepare(step, generic, tables=tables, panel=("firm", "year")))


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_example(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("study", sorted(ROOT.glob("examples/*.*ml")), ids=lambda study: study.name)
def test_example_study(study, tmp_path):
    assert main(["run", shutil.copy(study, tmp_path)]) == 0
    assert list(tmp_path.glob("out/*.html"))
