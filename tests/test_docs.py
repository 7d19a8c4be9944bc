"""Every example in the README, the docs and examples/ runs."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from emfdsl.cli import main
from emfdsl.compiler.functions import FUNCTIONS
from emfdsl.estimators import ESTIMATORS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    """A `text` block shows lines that the examples before it printed; a titled block is saved as that file."""
    monkeypatch.chdir(tmp_path)
    text, scope, printed, estimators = page.read_text(encoding="utf-8"), {}, "", dict(ESTIMATORS)
    for language, title, block in re.findall(
        r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', text, re.DOTALL | re.MULTILINE
    ):
        if title:
            Path(title).write_text(block, encoding="utf-8")
        elif language == "python":
            exec(block, scope)
        elif language == "sh":
            for command in re.findall(r"(?:^|/)emfdsl ((?:fit|explain|run|check) .*)", block, re.MULTILINE):
                assert main(shlex.split(command, comments=True)) == 0, command
        elif language == "text":
            assert [line for line in block.splitlines() if line not in printed] == []
        printed += capsys.readouterr().out
    for added in set(ESTIMATORS) - set(estimators):
        del ESTIMATORS[added]
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_example(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("study", sorted(ROOT.glob("examples/*.*ml")), ids=lambda study: study.name)
def test_example_study(study, tmp_path):
    assert main(["run", shutil.copy(study, tmp_path)]) == 0
    assert list(tmp_path.glob("out/*.html"))


def test_the_language_page_names_everything():
    page = (ROOT / "docs/language.md").read_text(encoding="utf-8")
    options = {rule.name for estimator in ESTIMATORS.values() for rule in estimator.options if rule.setting}
    assert [name for name in [*FUNCTIONS, *ESTIMATORS, *options] if not re.search(rf"[` ]{name}[(`]", page)] == []
