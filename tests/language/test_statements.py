"""Lines of text as values: statements, their arguments, steps and hypotheses."""

import random
import subprocess
import sys

import pytest

from emfdsl import SpecError
from emfdsl.language.parser import open_brackets, parse_hypotheses, parse_read_options, tokens
from emfdsl.language.statements import Arguments, Statement, phrases, redirection, words
from emfdsl.language.steps import Panel, parse_step


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("m2 = m1.with_errors robust", ("m2", "m1", "with_errors", "robust")),
        ("confint(0.9)", ("", "", "confint", "0.9")),
        ("margins, by(g)", ("", "", "margins", "by(g)")),
        ("estimate (a + b) / (c)", ("", "", "estimate", "(a + b) / (c)")),
        ("use O'Neil (old.xlsx#Returns", ("", "", "use", "O'Neil (old.xlsx#Returns")),
        ("crsp.ret - rf ~ mkt", ("", "", "crsp.ret", "- rf ~ mkt")),
        ("x == 1", ("", "", "x", "== 1")),
        ("m = `Mkt-RF` ~ x", ("m", "", "", "`Mkt-RF` ~ x")),
    ],
)
def test_a_statement_has_parts_and_prints_as_written(line, parts):
    statement = Statement.of(line)
    assert (statement.name, statement.model, statement.word, statement.arguments) == parts
    assert str(statement) == line


def test_any_text_is_a_line():
    generator = random.Random(0)
    pieces = [*"()[]\"'`#,=~>.?@ \n", "a", "if", " if ", "1", "é", "=="]
    for _ in range(300):
        line = "".join(generator.choices(pieces, k=8))
        assert "".join(str(Statement.of(line)).split()) == "".join(line.split())
        assert "".join("".join(token.text for token in tokens(line)).split()) == "".join(line.split())
        assert all(piece in line for piece in (*phrases(line), *words(line)))


def test_brackets_and_quotes_hold_a_phrase_together():
    assert phrases('f(a, b), g[(0, 5]], "c, d",, Model #1, 2) e') == [
        "f(a, b)",
        "g[(0, 5]]",
        '"c, d"',
        "Model #1",
        "2) e",
    ]
    assert words("log(a + b) Mkt-RF,`c d`") == ["log(a + b)", "Mkt-RF", "`c d`"]
    assert open_brackets('f(g(a), "(", [') == [1, 13]


def test_only_its_ending_tells_a_file_from_a_comparison():
    line = 'x if date > "2001-01-01"'
    assert redirection(line, (".csv",)) == (line, None)
    assert redirection(f'{line} > "my table.CSV"', (".csv",)) == (line, "my table.CSV")
    assert redirection("m, title(a > b) > my table.tex") == ("m, title(a > b)", "my table.tex")


def test_arguments_have_operands_a_condition_and_options():
    found = Arguments.of(
        'a log(b) if c in ["d", "e"], by(g, h) detail, digits = 2', ["where", "by", "detail", "digits"]
    )
    assert found == Arguments(["a", "log(b)"], {"where": 'c in ["d", "e"]', "by": "g, h", "detail": "", "digits": "2"})


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("panel(firm, `the date`, step=month)", "panel firm, `the date`, step=month"),
        ("panel firm date, monthly", "panel firm, date"),
        ("generate `a b`=@c*2 if x==1 # why", "generate `a b` = (x + z)*2 if x == 1"),
        ('"my model".predict e if x > 0, resid', "my model.predict e if x > 0, residuals"),
    ],
)
def test_a_step_prints_as_a_line_that_reads_back(line, printed):
    step = parse_step(line, {"c": "x + z"})
    assert str(step) == printed
    assert parse_step(printed, {}) == step


@pytest.mark.parametrize("value", ["firm, the date, step = month", ["firm", "the date", "step=month"]])
def test_a_panel_given_by_its_names_may_end_in_a_step(value):
    assert Panel.given(value) == Panel(("firm", "the date"), "month")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("panel firm, date, step=fortnight", "The step cannot be"),
        ("panel firm, date, by=month", "an entity and then a time"),
        ("generate a = b if", "missing after `if`"),
        ("generate a = b, c", "Only one expression"),
        ("generate a == b", "one name, `=` and a value"),
        ("genrate a = b", "Did you mean `generate`"),
    ],
)
def test_a_malformed_step_is_refused(line, message):
    with pytest.raises(SpecError, match=message):
        parse_step(line, {})


def test_hypotheses_and_read_options():
    found = [(each.text, list(map(str, each.sides))) for each in parse_hypotheses("(a+b) = c == 0, d >= 1 # note")]
    assert found == [("(a+b) = c == 0", ["a + b", "c", "0"]), ("d >= 1", ["d >= 1"])]
    assert list(map(str, parse_read_options('header(6) missing(")", -9), text(a)'))) == [
        "header(6)",
        'missing(")", -9)',
        "text(a)",
    ]


def test_a_fit_builds_only_the_parser_of_specs():
    script = (
        "from emfdsl.cli import main; from emfdsl.language.parser import _parser;"
        "main(['fit', 'inv ~ value', 'grunfeld', '--panel', 'firm,year']); print(_parser.cache_info().currsize)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split()[-1] == b"1"
