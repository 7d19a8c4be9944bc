import re

import pytest

import emfdsl as emf
from emfdsl.study import check


def errors(path):
    with pytest.raises(emf.EmfError) as raised:
        check(path)
    return [(int(line), text) for line, text in re.findall(r"study\.\w+:(\d+): (.*)", str(raised.value))]


def assert_errors(path, expected):
    found = errors(path)
    assert [line for line, _ in found] == [line for line, _ in expected], found
    assert all(part in text for (_, text), (_, part) in zip(found, expected, strict=True)), found


def test_every_error_comes_at_once_with_its_line(config):
    path = config("""
        data = "grunfeld"
        pannel = ["firm", "year"]
        options = "clutser(firm)"
        [columns]
        size = "log(valeu)"
        twice = "2 * size"
        [models]
        a = "inv ~ twice + capitol + lgo(value)"
        b = 3
        [models.c]
        spec = "inv ~ C(firm, ref=IBM) + rank(value, pct=true)"
        options = "where(yaer > 1)"
        then = [
          "tidy",
          "tdiy",
        ]
        [[output.table]]
        file = "t.doc"
        models = ["a", "z"]
        [[output.table]]
        digits = "two"
        [lables]
        """)
    expected = [(2, "pannel"), (5, "valeu"), (8, "capitol"), (8, "lgo"), (9, "should be text"), (12, "yaer")]
    expected += [(15, "tdiy"), (18, "t.doc"), (19, "`z`"), (20, "needs `file`"), (21, "whole number"), (22, "lables")]
    assert_errors(path, expected)


def test_a_default_that_no_model_takes_is_an_error(config):
    path = config('data = "grunfeld"\noptions = "cluster(firm)"\nmodels.a = "fm(inv ~ value)"')
    assert_errors(path, [(2, "does not use the option `cluster`")])


@pytest.mark.parametrize("output", ["d.csv", "D.CSV", "link.csv", "hard.csv", "sub/../d.csv", "study.toml"])
def test_an_input_is_never_written_over(config, tmp_path, output):
    (data := tmp_path / "d.csv").write_text("y,x\n1,2\n2,3\n4,4\n")
    (tmp_path / "link.csv").symlink_to(data)
    (tmp_path / "hard.csv").hardlink_to(data)
    with pytest.raises(emf.EmfError, match="written over the input"):
        emf.run(config(f'data = "d.csv"\nmodels.a = "y ~ x"\noutput.table = "{output}"'))
    assert data.read_text().startswith("y,x")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("study.toml", 'data = "in\\crsp.csv"', "backslash"),
        ("study.toml", 'data = "in\\new.csv"', "backslash"),
        ("study.toml", '[models]\na = "y ~ x"\na = "y ~ z"', ":3: .*twice"),
        ("study.toml", "data = “grunfeld”", "curly"),
        ("study.toml", 'output.json = ["a.json", "A.json"]', "written twice"),
        ("study.yaml", "models:\n  a: y ~ x\n  a: y ~ z", ":3: .*twice"),
        ("study.yaml", "models:\n  a: @spec", ":2: .*quotes"),
        ("study.yaml", "models:\n  a: y ~ a: b", ":2: .*quotes"),
        ("study.yaml", "labels:\n  x: Firm #1", ":2: .*comment"),
        ("study.yaml", "labels:\n  x: # of analysts", ":2: .*comment"),
        ("study.yaml", "a: &a [*a]", "aliases"),
        (
            "study.yaml",
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9)),
            "aliases",
        ),
    ],
)
def test_slips_of_the_format_are_named(config, name, text, message):
    with pytest.raises(emf.EmfError, match=f"(?s){message}"):
        check(config(text, name))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_yaml_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "in").mkdir()
    emf.datasets.load("grunfeld").to_csv(tmp_path / "in/g.csv", index=False)
    text = "data: in\\g.csv\r\nmodels:\r\n  no: inv ~ value  # first\r\n  größe: inv ~ capital\r\n  01: inv ~ 1\r\n"
    (tmp_path / "study.yml").write_bytes(text.encode(encoding))
    assert emf.run(tmp_path / "study.yml").names == ["no", "größe", "01"]


def test_the_options_of_outputs_are_checked(config):
    path = config("""
        data = "grunfeld"
        models.a = "inv ~ value"
        output.table = { file = "t.md", below = "sd" }
        output.summary = { file = "s.md", columns = ["log(inv)", "valeu"] }
        """)
    assert_errors(path, [(3, "`sd`"), (4, "`valeu`")])


def test_options_columns_plots_and_arguments_are_checked_together(config):
    path = config("""
        data = "grunfeld"
        [models]
        a = "inv ~ valu, robst, cluster(frim), wieghts(value)"
        b = "fmm(inv ~ captal)"
        c = { spec = "fm(inv ~ value)", then = "coef 3" }
        [tests]
        one = "hausman a"
        two = "hausmann a b"
        three = "hausman a d"
        [output]
        figure = [{ file = "a.png", models = "c", kind = "period" }, { file = "b.png", models = "c", kind = "periods" }]
        """)
    with pytest.raises(emf.EmfError) as caught:
        check(path)
    faults = ["`valu`", "`robst`", "`frim`", "`wieghts`", "`fmm`", "`captal`", "cannot take `3`", "takes 2 models"]
    faults += ["`hausmann`", "called `d`", "no plot `period`", "11 errors"]
    assert [fault for fault in faults if fault not in str(caught.value)] == []


def test_a_level_needs_no_quotes(config):
    path = config("""
        data = "stocks"
        [models]
        a = "ret ~ mkt, where(industry == energy)"
        b = "ret ~ mkt, where(ret == mktt)"
    """)
    assert [text for _, text in errors(path)] == ["There is no column `mktt`."]
