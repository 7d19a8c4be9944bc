"""`save` writes one config file, which gives every model, test and file that the shell gave."""

import random
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.cli.shell.interpreter import execute, run_lines
from emfdsl.cli.shell.session import Session
from emfdsl.study import check

GRUNFELD = emf.datasets.load("grunfeld")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GRUNFELD.to_csv("my data.csv", index=False)
    GRUNFELD.assign(inv=GRUNFELD.inv**0.5).sample(frac=0.9, random_state=1).to_parquet("other.parquet", index=False)


def after(script):
    session = Session()
    for line in ["use grunfeld", *script.split(";")]:
        execute(session, line)
    return session


def saved(session):
    execute(session, "save saved/study.toml")
    assert [path.name for path in Path("saved").iterdir()] == ["study.toml"]
    return tomllib.loads(Path("saved/study.toml").read_text(encoding="utf-8"))


def assert_reproduced(session):
    """Files are those under out/."""
    written = {path: path.read_bytes() for path in Path().glob("out/*")}
    saved(session)
    for path in written:
        path.unlink()
    check("saved/study.toml")
    again = emf.run("saved/study.toml")
    for name in session.models:
        twins = [result for result in again if result.name.partition(":")[0] == name]
        for twin, result in zip(twins, session.results(name), strict=True):
            pd.testing.assert_frame_equal(twin.tidy(), result.tidy(), rtol=1e-10)
            assert twin.notes == result.notes
    assert {path: path.read_bytes() for path in Path().glob("out/*")} == written
    return again


@pytest.mark.parametrize(
    "script",
    [
        "define c = value; a = inv ~ @c; gen z = 2 * @c; define c = capital; b = inv ~ @c + z",
        "define c = value; define d = @c + year; a = inv ~ @d; sum @d > out/s.md; define c = capital",
        "define all = inv ~ value; a = @all; define all = capital",
        "gen z = value; gen w = 2 * z; replace z = log(z); replace z = z + w; a = inv ~ z + w",
        "use my data.csv; a = inv ~ . - firm; xtset firm year; gen z = lag(value); b = inv ~ z",
        "use my data.csv; a = fe(inv ~ .); b = inv ~ .",
        "a = inv ~ value; replace value = log(value); b = inv ~ value; table a b > out/t.tex",
        "a = inv ~ .; gen z = value^2; b = inv ~ z",
        "gen z = lag(value); gen t = -year; xtset firm t; a = inv ~ z + lag(capital)",
        "replace year = -year; gen z = lag(value); replace year = -year; inv ~ z",
        "gen z = value; a = inv ~ z; use other.parquet; gen z = capital; b = inv ~ z; table > out/t.md",
        "gen era = 'late' if year > 1950; gen r = rank(value) if year > 1940; a = inv ~ r; tab era > out/t.csv",
        "gen `a b` = value; label `a b` It's '''; a = inv ~ `a b` > out/t.md",
        "a = inv ~ sw(value, capital); b = with_errors robust; inv ~ value, by(firm); with_errors robust",
        "a = inv ~ value, by(firm); table a > out/a.md; tidy > out/a.csv; b = inv ~ 1; table a b > out/b.md",
        "a = inv ~ value, by(firm); b = a.margins; table b > out/b.md; a.margins > out/a.md",
        "gen g = year if year > 1940; inv ~ value, cluster(g); a = with_errors robust; table a > out/t.txt",
        "gen g = year - 1900; inv ~ .; a = with_errors cluster(g); table a, below(ci) > out/t.txt",
        "inv ~ value; with_errors level(0.9); a = margins value; table a, names('') title('') > out/t.txt",
        "a = inv ~ value; predict e, r; generate e2 = e^2 if e > 0; b = e2 ~ value; predict f; c = inv ~ f",
        "a = inv ~ value | firm; use other.parquet; predict p if year > 1940; a = inv ~ p",
        "a = logit(I(inv > 50) ~ value); predict p, scale(link); forget a; b = inv ~ p",
        "a = inv ~ value; table a > out/1.md; a = inv ~ capital; table a > out/2.md; a = a.with_errors robust",
        "inv ~ value; table > out/1.md; a = fit1; table > out/2.md; b = a; inv ~ capital; table a b fit1 > out/3.md",
        "a = inv ~ value; table > out/1.md; label value V; table > out/2.md; label value W; label inv ''",
        "a = inv ~ value; confint 0.9 > out/1.csv; confint 0.5 > out/2.csv; margins > out/3.md; forget a",
        "a = inv ~ value; a.predict other.parquet > out/p.csv; a.predict grunfeld > out/g.csv",
        "describe > out/d.csv; head 3 inv if year > 1940 > out/h.csv; corr > out/c.csv; tab firm > out/t.md",
        "sum inv, by(firm) detail > out/1.tex; label inv I; replace inv = 0; sum > out/2.tex; head > out/2.tex",
        "a = inv ~ value; plot > out/1.png; a = inv ~ 1 + capital; a.plot residuals > out/2.png",
        "replace year = 2 * year if year > 1944; panel firm, year, step=observed; gen z = lag(value); a = inv ~ z",
        'use my data.csv, missing(1935, "\\N"); a = inv ~ year; gen z = year; b = inv ~ z',
    ],
)
def test_the_saved_study_gives_the_same_models_and_files(script):
    assert_reproduced(after(script))


def random_line(rng, session, number):
    def column():
        return rng.choice([name for name in session.columns if name != "firm"])

    name, model, file = rng.choice("abc"), rng.choice([*session.models] or ["a"]), f"out/{rng.randrange(8)}"
    condition = rng.choice(["", "", " if year > 1940", f" if {column()} > 5"])
    value = rng.choice([f"lag({column()})", f"rank({column()})", "@f + 1", f"sqrt(abs({column()}))"])
    terms = rng.choice([".", "@f", column(), f"lag({column()})", f"sw(value, {column()})", "value | firm"])
    spec = rng.choice(["inv ~ {}", "inv ~ {}, cluster(firm)", "fe(inv ~ {})"]).format(terms)
    return rng.choice(
        [
            rng.choice(["use grunfeld", "use my data.csv", "use other.parquet"]),
            rng.choice(["panel firm, year", "panel year, firm"]),
            f"generate x{number} = {value}{condition}",
            f"replace {rng.choice(['inv', 'value', 'capital'])} = {value}{condition}",
            f"define f = {column()}",
            f"label {column()} Label {number}",
            *[spec, f"{name} = {spec}", f"{name} = {spec}"],
            f"{name} = {model}{rng.choice(['', '.with_errors robust', '.with_errors dk', '.margins'])}",
            rng.choice([f"forget {model}", f"{model}.with_errors robust"]),
            f"{model}.predict x{number}{condition}{rng.choice(['', ', residuals'])}",
            f"{model}.{rng.choice(['tidy', 'glance', 'resid'])} > {file}.csv",
            f"table {rng.choice(['', model])} > {file}.md",
            f"{rng.choice(['summarize', 'correlate', 'head'])} inv @f{condition} > {file}.tex",
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_random_session_equals_its_saved_study(seed):
    """Lines that fail are part of any session, and must leave nothing behind."""
    rng, session, failed = random.Random(seed), after("define f = capital; a = inv ~ value"), 0
    for number in range(40):
        try:
            execute(session, random_line(rng, session, number))
        except emf.EmfError:
            failed += 1
    assert failed < 20
    assert_reproduced(session)


def test_a_plain_session_gives_a_plain_file():
    session = after("gen size = log(value); define c = capital; m = inv ~ size + @c; table m > t.tex")
    assert saved(session) == {
        "data": "grunfeld_1",
        "define": {"c": "capital"},
        "tables": {"grunfeld_1": "use grunfeld\ngenerate size = log(value)\n"},
        "models": {"m": "inv ~ size + @c"},
        "output": {"table": [{"file": "../t.tex", "models": ["m"]}]},
    }


def test_saving_fits_nothing(monkeypatch):
    session = after("a = inv ~ value; predict p; b = a.with_errors robust; c = inv ~ p")
    monkeypatch.setattr("emfdsl.api.fitting.Request.fit", None)
    assert list(saved(session)["models"]) == ["a", "b", "c"]


def test_what_was_only_shown_is_shown_again_once():
    session = after("sum inv; sum inv; head; m = inv ~ value + capital; table; table > t.md; table; test value capital")
    test = execute(session, "test value capital")
    config = saved(session)
    assert {kind: len(outputs) for kind, outputs in config["output"].items()} == {"summary": 1, "table": 1}
    printed = emf.run("saved/study.toml").printed()
    assert printed.count(repr(test)) == 1 and repr(execute(session, "sum inv")) in printed


def test_a_test_keeps_the_models_that_it_compared():
    session = after("a = fe(inv ~ value); b = re(inv ~ value)")
    test = execute(session, "effects = hausman a b")
    execute(session, "a = fe(inv ~ capital)")
    assert assert_reproduced(session).tests == {"effects": test}


def test_a_model_that_nothing_rests_on_is_replaced_or_forgotten():
    session = after("a = inv ~ value; a = inv ~ capital; b = inv ~ 1; table; forget b; inv ~ year; c = fit1")
    assert saved(session)["models"] == {"a": "inv ~ capital", "c": "inv ~ year"}


def test_chosen_models_bring_what_they_rest_on_and_the_rest_is_named():
    session = after("a = inv ~ value; predict p; b = inv ~ p; c = inv ~ 1; table b > b.md; table b c > bc.md")
    assert "bc.md is left out, as it needs c." in execute(session, "save s.toml b")
    again = emf.run("s.toml")
    assert again.names == ["a", "b"] and [path.name for path in again.written] == ["b.md"]


def test_a_file_that_was_written_and_then_used_is_data():
    session = after("head 100 > part.csv; use part.csv; m = inv ~ value")
    assert "part.csv is not written again" in execute(session, "save s.toml")
    assert emf.run("s.toml")["m"].nobs == 100


def test_paths_keep_their_meaning_when_the_working_folder_changes(monkeypatch):
    session = after("use my data.csv; m = inv ~ value; predict other.parquet > out/p.csv")
    Path("elsewhere").mkdir()
    with monkeypatch.context() as moved:
        moved.chdir("elsewhere")
        execute(session, "save s.toml")
    assert [path.resolve() for path in emf.run("elsewhere/s.toml").written] == [Path("out/p.csv").resolve()]


def test_a_models_table_may_be_both_written_and_used(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = ["use stocks", "s = sorts(ret ~ lag(bm), n=2)", "s.portfolios > p.csv", "use s.portfolios", "m = P1 ~ P2"]
    assert run_lines(Session(), [*lines, "save study.toml"]) == 0
    assert [path.name for path in emf.run("study.toml").written] == ["p.csv"]
