"""The shell's commands, as piped input and the notebook magic run them."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.cli import main
from emfdsl.cli.shell.help import topics
from emfdsl.cli.shell.interpreter import execute, statements
from emfdsl.cli.shell.session import Session

GRUNFELD = emf.datasets.load("grunfeld")


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GRUNFELD.to_csv("my data.csv", index=False)
    session = Session()
    execute(session, "use grunfeld")
    return session


def run(session, script):
    return [execute(session, statement) for _, statement in statements(script.split(";"))][-1]


def piped(monkeypatch, text):
    monkeypatch.setattr("sys.stdin", io.StringIO(text))
    return main(["repl"])


def test_piped_input_reports_the_line_and_goes_on(monkeypatch, capsys):
    assert piped(monkeypatch, "use grunfeld\n* note\ninv ~ value +\n valu\ninv ~ value\nnobs\nexit\nnonsense") == 2
    out, err = capsys.readouterr()
    assert err.startswith("emfdsl: line 3: There is no column `valu`.") and "nonsense" not in err
    assert out.endswith("\n200\n\n") and "\x1b" not in out


def test_an_unforeseen_failure_keeps_the_shell(monkeypatch, capsys):
    monkeypatch.setattr("emfdsl.api.fitting.Request.fit", lambda *_, **__: 1 / 0)
    assert piped(monkeypatch, "use grunfeld\ninv ~ value\nmodels") == 2
    out, err = capsys.readouterr()
    assert "ZeroDivisionError" in err and "no models yet" in out


def test_the_manual_runs_and_its_study_writes_the_same_table(session, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/shell.md").read_text(encoding="utf-8")
    assert piped(monkeypatch, re.search(r'\.emf"\n(.*?)```', page, re.DOTALL)[1]) == 0
    table = Path("table1.tex").read_text(encoding="utf-8")
    Path("table1.tex").unlink()
    assert main(["run", "study.toml"]) == 0
    assert Path("table1.tex").read_text(encoding="utf-8") == table


@pytest.mark.parametrize("name", ["sum", "table", "help", "use", "d", "coef", "plot", "exit"])
def test_a_column_may_share_the_name_of_a_command(session, name):
    expected = emf.fit("inv ~ value", GRUNFELD).coef()
    for spec in (f"{name} ~ value", f"{name}~value", f"m = {name} ~ value"):
        execute(session, f"{'replace' if name in session.columns else 'gen'} {name} = inv")
        pd.testing.assert_series_equal(execute(session, spec).coef(), expected)


def test_verbs_act_on_the_last_model_or_a_named_one(session):
    first = run(session, "m1 = inv ~ value; inv ~ capital; m1")
    assert list(execute(session, "coef").index) == ["Intercept", "capital"]
    pd.testing.assert_frame_equal(execute(session, "m1.confint 0.9"), first.confint(0.9))
    assert execute(session, "m2 = m1.with_errors robust").se().equals(first.with_errors("robust").se())


def test_public_functions_of_results_become_commands(session, monkeypatch):
    def gap(small: emf.Result, big: emf.Result) -> int:
        """How many more coefficients."""
        return len(big.coef()) - len(small.coef())

    monkeypatch.setattr(emf, "gap", gap, raising=False)
    monkeypatch.setattr(emf, "__all__", [*emf.__all__, "gap"])
    assert run(session, "a = inv ~ 1; b = inv ~ value + capital; gap a b") == 2
    assert execute(session, "help gap").startswith("gap SMALL BIG")


def test_generate_and_replace_count_what_they_did(session):
    assert execute(session, "gen past = lag(inv)") == "past: 10 of 200 rows missing."
    assert execute(session, "gen late = 1 if year > 1950") == "late: 160 of 200 rows missing."
    assert execute(session, "gen era = 'late' if year > 1950") == "era: 160 of 200 rows missing."
    assert execute(session, "replace inv = 0 if past > 0") == "inv: 190 changes; 0 of 200 rows missing."


def test_tabulate_and_head_agree_with_pandas(session):
    rows = GRUNFELD[GRUNFELD.year > 1940]
    counts = execute(session, "tab firm inv>50 if year > 1940")
    np.testing.assert_array_equal(counts, pd.crosstab(rows.firm, rows.inv > 50, margins=True))
    np.testing.assert_allclose(execute(session, "list 3 log(inv) if year > 1940").iloc[:, 0], np.log(rows.inv[:3]))


def test_every_topic_has_help(session):
    assert all(execute(session, f"help {topic}").strip() for topic in topics())


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("sumarize", "Did you mean `summarize`"),
        ("x = log(inv)", "generate x = log"),
        ("reg inv value capital", r"inv ~ value \+ capital"),
        ("gen inv = 1", "replace inv = 1"),
        ("gen z = valu", "no column `valu`"),
        ("panel firm yeer", "no column `yeer`"),
        ("confint", "No model has been fitted"),
        ("m = inv ~ value; plot residual", "Did you mean `residuals`"),
        ("use my data.csv; head > 'my data.csv'", "not overwritten"),
        ("use my data.csv; head > 'My Data.CSV'", "not overwritten"),
        ("inv ~ value; tidy > '~no-such-user/t.csv'", "home folder"),
        (f"inv ~ value; save {'long' * 99}.toml", "cannot be written"),
        ("save s.toml", "nothing to save"),
        ("inv ~ value; m = tidy", "gives no model"),
        ("inv ~ value; nobs > n.csv", "Only a table or a figure"),
        ("inv ~ value # capital, robust", "`a:b`"),
        ("gen z = value # capital", "`a:b`"),
        ("inv ~ value; save s.toml; save s.toml", "already exists"),
    ],
)
def test_mistakes(session, script, message):
    with pytest.raises(emf.EmfError, match=message):
        run(session, script)


def test_the_magic(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    interactiveshell = pytest.importorskip("IPython.core.interactiveshell")
    no_history = pytest.importorskip("traitlets.config").Config(HistoryManager={"enabled": False})
    ipython = interactiveshell.InteractiveShell(user_ns={"df": GRUNFELD}, config=no_history)
    emf.load_ipython_extension(ipython)
    ipython.run_line_magic("emf", "use df")
    result = ipython.run_cell_magic("emf", "", "gen z = value\nm1 = inv ~\n  z\n\n")
    np.testing.assert_allclose(result.coef(), emf.fit("inv ~ value", GRUNFELD).coef())
    with pytest.raises(interactiveshell.UsageError, match="notebook's variable"):
        ipython.run_line_magic("emf", f"save {tmp_path}/study.toml")


def test_tests_between_models_are_saved(session):
    run(session, "a = fe(inv ~ value);b = re(inv ~ value);c = re(inv ~ value), robust;hausman a b;hausman a c")
    test = run(session, "effects = hausman(a, b)")
    assert "hausman_a_c is left out, as it needs c" in run(session, "save some.toml a b")
    run(session, "forget c;save s.toml")
    assert emf.run("s.toml").tests == {"effects": test}


def test_a_derived_result_does_not_displace_the_last_model(session, monkeypatch):
    monkeypatch.setattr(emf.Result, "derive", lambda self: emf.fit("inv ~ 1", GRUNFELD), raising=False)
    assert list(run(session, "inv ~ value;derive;coef").index) == ["Intercept", "value"]
    assert list(run(session, "d1 = derive;coef").index) == ["Intercept"]


def test_a_workbook_read_by_sheet_is_saved_so_and_not_written_over(session):
    GRUNFELD.to_excel("book.xlsx", sheet_name="My firms", index=False)
    run(session, "use book.xlsx#My firms;m = inv ~ value;save s.toml")
    assert emf.run("s.toml")["m"].nobs == 200
    with pytest.raises(emf.EmfError, match="not overwritten"):
        run(session, "table > book.xlsx")


def test_head_expands_lags(session):
    assert list(run(session, "head lag(inv, 1:2) lag(value)")) == ["lag(inv, 1)", "lag(inv, 2)", "lag(value)"]


def test_piped_input_may_start_with_a_byte_order_mark(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("use grunfeld\r\n".encode("utf-8-sig"))))
    assert main(["repl"]) == 0


def test_a_comparison_with_text_names_no_file(session):
    GRUNFELD.assign(date=pd.to_datetime(GRUNFELD.year.astype(str))).to_parquet("dated.parquet")
    run(session, 'use dated.parquet; gen late = date > "1950-06-30"; head 999 late if date > "1949-06-30" > "a b.CSV"')
    assert pd.read_csv("a b.CSV")["late"].value_counts().to_dict() == {1: 40, 0: 10}


def test_several_tables_or_models_go_to_one_file(session):
    effects = run(session, "inv ~ value | firm + year").fixef()
    run(session, "fixef > effects.csv; inv ~ sw(value, capital) > models.txt")
    assert pd.read_csv("effects.csv").iloc[:, -1].tolist() == pytest.approx([*effects["firm"], *effects["year"]], 1e-12)
    assert "(2)" in Path("models.txt").read_text(encoding="utf-8")


def test_generate_learns_only_from_the_rows_that_meet_its_condition(session):
    run(session, "gen r = rank(log(value)) if year == 1950; gen m = mean(x=inv, by=firm) if year >= 1950")
    table, late = session.table, GRUNFELD[GRUNFELD.year >= 1950]
    np.testing.assert_array_equal(table.numbers("r"), GRUNFELD.value.where(GRUNFELD.year == 1950).rank())
    np.testing.assert_allclose(table.numbers("m"), late.groupby("firm").inv.transform("mean").reindex(GRUNFELD.index))


def test_a_date_made_under_a_condition_is_still_a_date(session):
    run(session, "use stocks; gen late = month if year(month) > 2010")
    assert session.table.labels("late").holds_dates


def test_a_stata_regression_is_answered_with_its_spec(session):
    with pytest.raises(emf.EmfError, match=re.escape("`inv ~ value | year, cluster(firm)`")):
        run(session, "reghdfe inv value, absorb(year) vce(cluster firm)")


def test_replace_keeps_the_names_of_codes(session):
    GRUNFELD.assign(big=(GRUNFELD.value > 1000) * 1).to_stata("coded.dta", value_labels={"big": {0: "no", 1: "yes"}})
    run(session, "use coded.dta; replace big = 0 if year == 1935; m = inv ~ C(big)")
    assert "big[yes]" in session.fitted("m").coef()
