"""Each data step, through `emf.prepare`."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import emfdsl as emf
from emfdsl.language.steps import parse_step

nan = np.nan


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def firms():
    return pd.DataFrame(
        {
            "firm": ["a", "a", "a", "b", "b", "c"],
            "year": [2000, 2001, 2002, 2000, 2001, 2001],
            "x": [1.0, 2.0, nan, 4.0, 7.0, 3.0],
            "y": [1.0, 3.0, 2.0, 5.0, 9.0, 4.0],
        }
    )


def values(series):
    return [None if pd.isna(each) else each for each in series]


@pytest.mark.parametrize(
    "line",
    [
        "keep if x > 1 and not missing(y)",
        'drop a `b c` cols("r*")',
        "rename `Mkt-RF` mkt",
        "distinct",
        "distinct a year(b), prefer(c, -d)",
        "join a, b.csv, on(k, l == m, lo <= t < hi) asof(u <= t) within(inf) prefer(p) keep(matched)",
        'join rates.csv, header(6) missing("ND") on(k) many',
        "append rates.csv, header(6)",
        "collapse v = sd(r), by(a, m = yearmonth(d))",
        'reshape long cols("S?"), names(p) values(r)',
        "reshape wide r s, names(p) by(a, b)",
        "export out/a b.csv",
    ],
)
def test_a_step_prints_as_its_line(line):
    assert str(parse_step(line, {})) == line


def test_a_missing_condition_is_not_met_and_is_counted(firms):
    kept, left = emf.prepare("keep if x > 1", firms), emf.prepare("drop if x > 1", firms)
    assert list(kept["y"]) == [3, 5, 9, 4] and list(left["y"]) == [1, 2]
    note = "`keep if x > 1` dropped 2 of 6 rows, leaving 4; the condition was missing on 1 row (dropped)."
    assert emf.fit("y ~ x", kept).notes == [note]


def test_steps_run_in_order_and_the_panel_follows_its_columns(firms):
    steps = "generate a = lag(y)\ndrop if x == 2\nrename firm id\ngenerate b = lag(y)\ndrop x* y"
    made = emf.prepare(steps, firms, panel=("firm", "year"))
    assert list(made) == ["id", "year", "a", "b"] and made.attrs["panel"] == ("id", "year")
    assert values(made["a"]) == [None, 3, None, 5, None] and values(made["b"]) == [None, None, None, 5, None]
    assert "panel" not in emf.prepare("drop year", made).attrs


def test_a_named_index_is_a_column_and_declares_the_panel(firms):
    made = emf.prepare("keep if y > 1\ngenerate a = lag(y)", firms.set_index(["firm", "year"]))
    assert set(made) == {*firms, "a"} and made.attrs["panel"] == ("firm", "year")
    assert values(made["a"]) == [None, 3, None, 5, None]


def test_a_long_chain_is_not_too_deep(firms):
    assert list(emf.prepare("replace y = y + 1\nkeep if y > 0\n" * 400, firms)["y"]) == list(firms["y"] + 400)


def test_distinct(firms):
    assert_frame_equal(emf.prepare("distinct", pd.concat([firms, firms])), firms)
    assert list(emf.prepare("distinct firm, prefer(x)", firms)["y"]) == [3, 9, 4]
    assert list(emf.prepare("distinct year, prefer(firm == 'c', -y)", firms)["y"]) == [1, 2, 4]
    assert list(emf.prepare("distinct k, prefer(y)", firms.assign(k=[1, 1, nan, nan, 2, 2]))["y"]) == [3, 5, 9]
    with pytest.raises(emf.DataError, match=r"(?s)2 keys have several rows that tie.*a +2000.*a +2001"):
        emf.prepare("distinct firm, prefer(year < 2002)", firms)


def test_append_matches_names_and_keeps_kinds():
    first = pd.DataFrame({"id": [2**60 + 1], "t": pd.Categorical(["b"]), "flag": [True], "blank": [nan]})
    second = pd.DataFrame({"t": ["a", None], "flag": [0.5, 2], "blank": pd.to_datetime(["2020-01-31"] * 2)})
    made = emf.prepare("append second", first, tables={"second": second})
    assert values(made["id"]) == [2**60 + 1, None, None] and values(made["t"]) == ["b", "a", None]
    assert list(made["flag"]) == [1, 0.5, 2] and values(made["blank"]) == [None, *second["blank"]]
    with pytest.raises(
        emf.DataError, match=r"(?s)Line 1.*`t` in the table holds text, but `t` in `more` holds numbers"
    ):
        emf.prepare("append more", first, tables={"more": {"t": [1]}})


def test_collapse_equals_groupby():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": rng.choice([3, 1, 2, nan], 200), "h": rng.choice(["b", "a"], 200), "x": rng.random(200)})
    made = emf.prepare("collapse n = count(x), cv = sd(x) / mean(x), by(h, k = 2 * g)", table)
    groups = table.assign(k=2 * table["g"]).groupby(["h", "k"])["x"]
    expected = pd.DataFrame({"n": groups.count(), "cv": groups.std() / groups.mean()}).reset_index()
    assert_frame_equal(made, expected, check_dtype=False)
    assert made.attrs["row_counts"][0]["remarks"] == [f"{table['g'].isna().sum()} rows had a missing key (dropped)"]
    assert list(emf.prepare("collapse n = count(x)", table)["n"]) == [200]


def test_collapse_keeps_the_panel_only_if_both_its_columns_are_keys(firms):
    def panel(step):
        return emf.prepare(step, firms, panel=("firm", "year")).attrs.get("panel")

    assert panel("collapse y = sum(y), by(year, firm)") == ("firm", "year")
    assert panel("collapse year = max(year), by(firm)") is None


def test_reshape_there_and_back(firms):
    wide = emf.prepare("reshape wide y, names(firm) by(year)", firms.sample(frac=1, random_state=0))
    assert_frame_equal(wide, firms.pivot(index="year", columns="firm", values="y").reset_index(), check_names=False)
    long = emf.prepare('reshape long cols("?"), names(firm) values(y)', wide)
    assert list(long["firm"]) == ["a", "b", "c"] * 3 and list(long["year"]) == [2000] * 3 + [2001] * 3 + [2002] * 3
    assert values(long["y"]) == [1, 5, None, 3, 9, 4, 2, None, None]
    assert list(emf.prepare("reshape wide x y, names(year) by(firm)", firms))[3:5] == ["x_2002", "y_2000"]


def test_a_wide_table_that_would_not_fit_is_refused():
    with pytest.raises(emf.DataError, match="400,000 rows of 400,000 columns"):
        emf.prepare("reshape wide x, names(a) by(b)", dict.fromkeys("xab", np.arange(400_000)))


@pytest.mark.parametrize("ending", ["csv", "parquet", "dta", "xlsx"])
def test_export_reads_back(firms, ending):
    dates = pd.to_datetime(["2020-01-31", None, "2020-03-31", "2020-04-30", "2020-05-29", "2020-06-30"])
    table = firms.assign(date=dates, note=["=1+1", 'a, "b"', "é", None, "x", "y"], big=2**60 + firms.index)
    made = emf.prepare(f"generate third = x / 3\ngenerate m = yearmonth(date)\nexport out/t.{ending}", table)
    back = emf.prepare(f"use out/t.{ending}\nreplace m = yearmonth(m)")
    np.testing.assert_allclose(back["third"], made["third"], rtol=1e-15)
    for name in ("firm", "year", "date", "note", "m"):
        assert values(back[name]) == values(made[name])
    assert list(map(int, back["big"])) == list(made["big"])


def test_export_never_replaces_an_input_or_leaves_a_part(firms, tmp_path):
    firms.to_csv("later.csv", index=False)
    before = (tmp_path / "later.csv").read_bytes()
    with pytest.raises(emf.EmfError, match=r"over the input later\.csv"):
        emf.prepare("keep firm\nexport ./later.csv\nappend later.csv", firms)
    with pytest.raises(emf.DataError, match="Stata cannot have a column called `Mkt-RF`"):
        emf.prepare("rename x Mkt-RF\nexport t.dta", firms)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_the_frame_and_its_sources_do_not_change_each_other():
    array = np.array([1.0, 2.0])
    for source in (pd.DataFrame({"x": array}), pd.DataFrame({"x": array}, copy=False)):
        made = emf.prepare("generate a = x\ngenerate b = I(x)\ngenerate c = x + 0\ngenerate d = I(c)", source)
        for number, name in enumerate(made):
            made.loc[0, name] = -number
        source.loc[1, "x"] = 9.0
        assert list(made.iloc[0]) == [0, -1, -2, -3, -4] and list(made.iloc[1]) == [2] * 5
        assert source.loc[0, "x"] == 1 and not source.attrs


def test_missing_codes_are_judged_once():
    table = pd.DataFrame({"ret": [0.1, -99, 0.3, -0.2, 0.05], "y": [1.0, 2, 4, 3, 7]})
    made = emf.prepare("generate z = coalesce(ret, -99)", table)
    assert made["ret"].isna().sum() == 1 and emf.fit("y ~ z", made).nobs == 5
    assert "Read as missing in `ret`: `-99` (1 row)." in emf.fit("y ~ ret", made).notes
    assert emf.fit("y ~ raw", made.assign(raw=table["ret"])).nobs == 4


def test_named_tables(firms):
    firms.assign(x=firms["x"].fillna(999)).to_csv("f.csv", index=False)
    tables = {"raw": "f.csv", "stocks": "use raw, missing(999)\nkeep if y > 1", "m": emf.fit("y ~ x", firms)}
    assert emf.fit("y ~ x", "stocks", tables=tables).nobs == 4
    assert list(emf.prepare("use m.tidy", tables=tables)["term"]) == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("keep if y > 0\n\ngenerate z = log(yy)", r"Line 3, `generate z = log\(yy\)`:\nThere is no column `yy`"),
        ("generate z = log(firm)", r"Line 1.*\n`firm` holds text"),
        ("keep y > 0", "needs columns, or `if`"),
        ("drop firm year x y", "no column"),
        ("rename x y", "already a column `y`"),
        ("collapse m = x, by(firm)", "a value for each row"),
        ("collapse mean(x), by(firm)", "needs a name"),
        ("reshape wide y, names(firm) by(firm)", "Two rows belong in one cell"),
        ("reshape long x y, names(firm) values(v)", "already a column `firm`"),
        ("join one, on(firm) asof(a <= year)", "needs `within`"),
        ("join one, on(firm = id)", "firm == id"),
        ("join one, on(firm) prefers(x)", "Did you mean `prefer`"),
        ("append one", "made from itself: one → two → one"),
        ("append onee", "Did you mean `one`"),
        ("append frame, header(2)", "only a file takes read options"),
        ("export t.json", "The endings are"),
        ("use frame", "`data` is given too"),
    ],
)
def test_mistake(firms, steps, message):
    with pytest.raises(emf.EmfError, match=message):
        emf.prepare(steps, firms, tables={"one": "use two", "two": "use frame\nappend one", "frame": firms})


def test_counts_reach_the_sample_table_and_stored_results(firms):
    other = "use firms\nkeep if firm != 'c'\ncollapse top = max(y), by(firm)"
    steps = "panel firm, year, step=year\ndrop if y == 3\njoin other, on(firm) keep(matched)"
    made = emf.prepare(steps, firms, tables={"other": other, "firms": firms})
    result = emf.fit("y ~ x", made)
    assert result.notes[1] == 'In `other`, `keep if firm != "c"` dropped 1 of 6 rows, leaving 5.'
    numbers = emf.sample_table(result).to_frame()
    assert list(numbers["rows"]) == [6, 5, 4, 3, 3] and values(numbers["change"]) == [None, -1, -1, -1, None]
    result.save("m.json")
    for stored in (emf.load("m.json"), pickle.loads(pickle.dumps(result)).with_errors("robust")):
        assert_frame_equal(emf.sample_table(stored).to_frame(), numbers)
    assert list(emf.sample_table(made.head(2)).to_frame()["rows"]) == [6, 5, 4, 2]
    assert json.loads(json.dumps(made.attrs))["panel_step"] == "year"


def test_groups_and_the_panel_are_worked_out_anew_once_their_columns_change(firms):
    twice = "generate {0} = sum(y, by=firm^year)\ngenerate {1} = lag(y)\n"
    made = emf.prepare(
        twice.format("a", "b") + "replace year = 2000 + 2 * (year - 2000)\n" + twice.format("c", "d"),
        firms,
        panel="firm, year, step=year",
    )
    assert made["b"].count() == 3 and made["d"].count() == 0
    made = emf.prepare("generate a = sum(y, by=year)\nreplace year = 1\ngenerate b = sum(y, by=year)", firms)
    assert list(made["a"]) == [6, 16, 2, 6, 16, 16] and set(made["b"]) == {24}


@pytest.mark.parametrize("keys", ["firm", "k = 2 * (firm == 'a'), firm"])
def test_functions_inside_a_collapsed_aggregate_work_within_the_group(firms, keys):
    step = "collapse s = sum((y - mean(y))^2) + 0*mean(y), r = max(rank(y)), own = max(count(y, by=year))"
    made = emf.prepare(f"{step}, top = mean(y, where=y >= mean(y)), by({keys})", firms).sort_values("firm")
    assert [list(made[name]) for name in ("s", "r", "own", "top")] == [[2, 8, 0], [3, 2, 1], [3, 3, 3], [2.5, 9, 4]]


@pytest.mark.parametrize("step", ["distinct k, prefer(m)", "keep k\njoin mixed, on(k) prefer(m)"])
def test_numbers_among_text_are_not_ranked(step):
    mixed = pd.DataFrame({"k": 1, "m": [10, "9", 2, "x", 3, 100]})
    with pytest.raises(emf.DataError, match="'x'"):
        emf.prepare(step, mixed, tables={"mixed": mixed})


@pytest.mark.parametrize("others", [[nan, 1.0], np.array([2, 1], np.uint64)])
def test_appending_does_not_round_long_identifiers(others):
    made = emf.prepare("append b", {"id": [2**60 + 1, 2**60 + 2]}, tables={"b": pd.DataFrame({"id": others})})
    assert values(made["id"]) == [2**60 + 1, 2**60 + 2, *values(others)]


@pytest.mark.parametrize("ending", ["csv", "parquet", "dta", "xlsx"])
@pytest.mark.parametrize("step", ["", "keep if y > 2", "generate z = 2 * y", "replace y = 2 * y"])
def test_steps_that_export_can_be_run_again(firms, step, ending):
    for _ in range(2):
        made = emf.prepare(f"{step}\nexport t.{ending}", firms)
        assert list(emf.prepare(f"use t.{ending}")["y"]) == list(made["y"])


def test_export_replaces_its_earlier_file_but_not_the_one_behind_a_frame(firms):
    for factor in (2, 3):
        emf.fit("z ~ x", emf.prepare(f"generate z = {factor} * y\nexport t.csv", firms))
    assert list(pd.read_csv("t.csv")["z"]) == list(3 * firms["y"])
    firms.to_csv("raw.csv", index=False)
    for step in ("keep if y > 2", "replace y = 0", "generate z = y", "collapse y = sum(y), by(firm)"):
        with pytest.raises(emf.EmfError, match="not overwritten"):
            emf.prepare(f"{step}\nexport raw.csv", pd.read_csv("raw.csv").head(5))
    assert_frame_equal(pd.read_csv("raw.csv"), firms)


def test_a_named_table_does_not_export_over_a_later_input(firms):
    firms.to_csv("later.csv", index=False)
    with pytest.raises(emf.EmfError, match=r"over the input later\.csv"):
        emf.prepare("use a\nappend later.csv", tables={"a": "use grunfeld\nexport later.csv"})


def test_intervals_are_exported_as_text():
    emf.prepare("export t.csv", pd.DataFrame({"bin": pd.cut([1, 3], [0, 2, 4]), "x": [1, 3]}))
    assert list(pd.read_csv("t.csv")["bin"]) == ["(0, 2]", "(2, 4]"]


def test_the_sample_table_says_whose_data_each_part_is(firms):
    models = {
        name: emf.fit("y ~ x", emf.prepare(f"keep if y > {least}", firms)) for name, least in [("a", 0), ("b", 1)]
    }
    assert list(emf.sample_table(models).to_frame()["model"].unique()) == ["Data of a", "a", "Data of b", "b"]


def test_a_window_on_a_table_that_lost_all_its_rows_says_so(firms):
    with pytest.raises(emf.DataError, match="no rows"):
        emf.prepare("panel firm, year\nkeep if y < -1\ngenerate z = lag(y)", firms)
