import io
import json
import subprocess
import sys

import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.cli import main


def test_formats(panel, tmp_path, capsys):
    panel.to_csv(path := tmp_path / "panel.csv", index=False)
    expected = emf.fit("fm(y ~ lag(x))", panel)
    command = ["fit", "fm(y ~ @terms)", str(path), "--panel", "firm,year", "--define", "terms=lag(x)", "--format"]
    assert main([*command, "json"]) == 0
    assert json.loads(capsys.readouterr().out)["se"] == pytest.approx(expected.se().to_dict())
    assert main([*command, "csv"]) == 0
    printed = capsys.readouterr()
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(printed.out), index_col=0), expected.tidy(), check_names=False
    )
    assert "rows dropped" in printed.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["inv ~ valeu", "grunfeld"], "`value`"),
        (["inv ~ value", "grunfled"], "`grunfeld`"),
        (["y ~ x", "no.csv"], "no.csv"),
    ],
)
def test_a_mistake_exits_with_2(capsys, arguments, words):
    assert main(["fit", *arguments]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert words in printed.err


def test_it_runs_as_a_program(tmp_path):
    command = [sys.executable, "-m", "emfdsl", "fit", "inv ~ value | firm", "grunfeld"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=tmp_path, check=True)
    assert "Within R²" in done.stdout
    assert not done.stderr


def test_a_level_in_csv_starts_no_formula(panel, tmp_path, capsys):
    panel.assign(g="=1+1").to_csv(path := tmp_path / "panel.csv", index=False)
    assert main(["fit", "y ~ x, by(g)", str(path), "--format", "csv"]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("'=1+1,Intercept,")
