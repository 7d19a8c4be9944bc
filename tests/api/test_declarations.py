"""A panel's step, and a file's read options, mean the same wherever they are given."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.cli import main
from emfdsl.cli.shell.interpreter import execute
from emfdsl.cli.shell.session import Session

# Two firms are seen in the first three months of every other year. By the month, the gaps cost each year a row.
DATES = [f"{year}-0{month}-28" for year in (2000, 2002, 2004) for month in (1, 2, 3)]
BY_MONTH, AS_OBSERVED = 12, 16
PANEL = "firm, date, step=observed"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, x = np.random.default_rng(0).normal(size=(2, 18))
    pd.DataFrame({"firm": np.repeat([1, 2], 9), "date": DATES * 2, "y": y, "x": x}).to_csv("d.csv", index=False)
    Path("firms.csv").write_text("firm,size\n1,3\n2,5\n")


def test_python_and_the_command_line_take_a_step(capsys):
    assert emf.fit("y ~ lag(x)", "d.csv", panel="firm, date").nobs == BY_MONTH
    assert emf.fit("y ~ lag(x)", "d.csv", panel=PANEL).nobs == AS_OBSERVED
    assert emf.fit("y ~ lag(x)", "d.csv", panel=("firm", "date", "step=observed")).nobs == AS_OBSERVED
    assert emf.summarize("d.csv", "lag(x)", panel=PANEL).to_frame().iloc[0]["n"] == AS_OBSERVED
    assert main(["explain", "y ~ lag(x)", "d.csv", "--panel", "firm,date,step=observed"]) == 0
    assert f"{AS_OBSERVED} of 18 rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    "head",
    [
        f'data = "d.csv"\npanel = "{PANEL}"',
        'data = ["d.csv", {file = "firms.csv", on = "firm"}]\npanel = ["firm", "date", "step=observed"]',
        f'data = "t"\npanel = "{PANEL}"\n[tables]\nt = "use d.csv"',
        f'data = ["t", {{file = "firms.csv", on = "firm"}}]\n[tables]\nt = """use d.csv\npanel {PANEL}"""',
    ],
)
def test_a_step_reaches_a_studys_models_and_columns(head):
    Path("s.toml").write_text(f'{head}\n[columns]\nz = "lag(x)"\n[models]\na = "y ~ lag(x)"\nb = "y ~ z"\n')
    assert [result.nobs for result in emf.run("s.toml")] == [AS_OBSERVED] * 2


def test_a_models_own_step_and_a_wrong_one():
    Path("s.toml").write_text(f'data = "d.csv"\n[models.a]\nspec = "y ~ lag(x)"\npanel = "{PANEL}"\n')
    assert emf.run("s.toml")[0].nobs == AS_OBSERVED
    Path("s.toml").write_text('data = "d.csv"\npanel = "firm, date, step=moon"\n[models]\na = "y ~ x"\n')
    with pytest.raises(emf.EmfError, match=r"s\.toml:2: The step cannot be `moon`"):
        emf.run("s.toml")


def test_the_shell_saves_its_step():
    session = Session()
    for line in ("use d.csv", f"panel {PANEL}", "y ~ lag(x)", "save s.toml"):
        execute(session, line)
    assert emf.run("s.toml")[0].nobs == AS_OBSERVED


def test_new_rows_may_be_a_file_with_read_options():
    Path("new.csv").write_text("x\n1\n-7\n")
    result = emf.fit("y ~ x", "d.csv")
    np.testing.assert_allclose(result.predict("new.csv, missing(-7)"), [result.coef().sum(), np.nan])
    series = emf.fit("arima(y ~ x), time(t)", pd.read_csv("d.csv").assign(t=range(18)))
    Path("new.csv").write_text("z\nx\n1\n2\n")
    expected = series.forecast(2, new=pd.DataFrame({"x": [1, 2]}))
    pd.testing.assert_frame_equal(series.forecast(2, new="new.csv, header(2)"), expected)
