"""The shell's prompt: completion, errors in place, keys and history."""

import os

import pandas as pd
import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput
from prompt_toolkit.validation import ValidationError

from emfdsl.cli.shell.interpreter import execute
from emfdsl.cli.shell.session import Session
from emfdsl.cli.shell.terminal import ShellCompleter, SyntaxValidator, Terminal


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    pd.DataFrame({"ret": [1, 3, 2, 5], "Mkt-RF": [1, 2, 3, 4]}).to_csv("factors.csv", index=False)
    session = Session()
    execute(session, "use factors.csv")
    execute(session, "capm = ret ~ `Mkt-RF`")
    return session


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("ret ~ mk", "ret ~ `Mkt-RF`"),
        ("ret ~ `Mkt-", "ret ~ `Mkt-RF`"),
        ("ret ~ wins", "ret ~ winsor("),
        ("m = ret ~ x, clu", "m = ret ~ x, cluster("),
        ("ret ~ x, cluster(a, re", "ret ~ x, cluster(a, ret"),
        ("m = fm", "m = fm("),
        ("summ", "summarize"),
        ("capm.conf", "capm.confint"),
        ("capm.with_errors rob", "capm.with_errors robust"),
        ("table ca", "table capm"),
        ("table capm, dig", "table capm, digits("),
        ("plot capm res", "plot capm residuals"),
        ("help clus", "help cluster"),
        ("use fac", "use factors.csv"),
        ("use grun", "use grunfeld"),
    ],
)
def test_completion(session, typed, completed):
    found = ShellCompleter(session).get_completions(Document(typed), CompleteEvent())
    assert completed in [typed[: len(typed) + each.start_position] + each.text for each in found]


def test_completion_and_help_show_the_verbs_that_apply(session):
    offered = {each.text for each in ShellCompleter(session).get_completions(Document("capm."), CompleteEvent())}
    assert "capm.white" in offered and "capm.forecast" not in offered
    own, _, others = str(execute(session, "help verbs")).partition("Of other models:")
    assert "white" in own and "forecast" not in own and "forecast" in others


def test_a_syntax_error_puts_the_cursor_on_the_fault():
    with pytest.raises(ValidationError) as caught:
        SyntaxValidator().validate(Document("m = y ~ x $ z"))
    assert caught.value.cursor_position == len("m = y ~ x ")


def test_an_interrupted_fit_keeps_the_shell_and_the_history_is_private(session, monkeypatch, tmp_path, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("emfdsl.api.fitting.Request.fit", interrupt)
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("ret ~\r1\rmodels\r\x04")
        Terminal(session).run([])
    out = capsys.readouterr().out
    assert out.index("Stopped.") < out.index("capm")
    history = tmp_path / "emfdsl" / "history"
    assert "+ret ~\n+1\n" in history.read_text()
    assert os.name == "nt" or history.stat().st_mode & 0o077 == 0
