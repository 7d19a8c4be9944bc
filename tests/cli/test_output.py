"""Output that is full, closed, or not in Unicode."""

import contextlib
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

import emfdsl as emf
from emfdsl.cli import main

LOGIT = "logit(I(inv > 100) ~ value)"
COMMANDS = [["fit", LOGIT, "grunfeld"], ["explain", "y ~ x"], ["run", "study.toml"], ["repl"], ["--help"]]


@pytest.fixture(autouse=True)
def _in_a_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text('data = "grunfeld"\n[models]\nm = "inv ~ value"\n')
    Path("failing.toml").write_text('data = "grunfeld"\n[models]\nm = "inv ~ value"\nn = "inv ~ absent"\n')
    monkeypatch.setattr(sys, "stdin", io.StringIO("use grunfeld\ninv ~ value\n"))


@contextlib.contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, contextlib.redirect_stdout(pipe):
        yield


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize("arguments", COMMANDS)
def test_a_full_disk_is_explained(arguments, capsys):
    with Path("/dev/full").open("w") as full, contextlib.redirect_stdout(full):
        assert main(arguments) == 1
    assert "emfdsl: The output cannot be written: No space left" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [(COMMANDS[0], 0, ""), (["run", "failing.toml"], 2, "absent"), (["repl"], 1, "remaining lines were not run")],
)
def test_a_closed_pipe_hides_no_failure_and_no_undone_work(arguments, status, message, capsys):
    with closed_pipe():
        assert main(arguments) == status
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_everything_prints_readably_in_a_narrow_encoding(encoding):
    script = f"""if True:
        import emfdsl as emf, emfdsl.cli
        result = emf.fit({LOGIT!r}, "grunfeld")
        print(result, result.test("value"), emf.table(result), emf.explain("y ~ x | g"), sep="\\n")
        print(emf.fit("inv ~ value", "grunfeld").diagnostics())
        emfdsl.cli.main(["repl"])
        emf.parse("y ~ x \\N{{MINUS SIGN}} z")
    """
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    lines = f"use grunfeld\n{LOGIT}\nhelp anova\nhelp arima\nhelp did\n".encode()
    ended = subprocess.run([sys.executable, "-c", script], env=environment, input=lines, capture_output=True)
    printed = (ended.stdout + ended.stderr).decode(encoding)
    assert printed.endswith("Type a plain hyphen, `-`." + os.linesep)
    assert printed.replace("²", "2").count("chi2(1)") >= 3
    assert "\\u" not in printed


def test_text_suits_an_output_that_was_swapped_in_later():
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")):
        assert "y = beta0 + beta1*x + epsilon" in emf.explain("y ~ x")
        result = emf.fit(LOGIT, "grunfeld")
        assert "chi2(1)" in str(result)
        assert "chi2(1)" in str(result.test("value"))


def test_a_format_for_programs_is_always_utf8():
    with contextlib.redirect_stdout(output := io.TextIOWrapper(io.BytesIO(), "cp1252")):
        main(["fit", "inv ~ value", "grunfeld", "--format", "md"])
    assert "R²".encode() in output.buffer.getvalue()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize("option", ["--version", "--help"])
def test_an_unbuffered_failure_to_print_the_version_is_not_hidden(option):
    full = io.TextIOWrapper(io.FileIO("/dev/full", "w"), write_through=True)
    with full, contextlib.redirect_stdout(full):
        assert main([option]) == 1
