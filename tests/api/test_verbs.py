import functools

import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.api.verbs import apply_verb, tables_in, verbs


def test_every_verb_has_help():
    assert all(verbs().values())


def test_lines_call_methods(panel):
    result = emf.fit("y ~ x", panel)
    for line in ("confint 0.9", "confint(0.9)", "confint level=0.9"):
        pd.testing.assert_frame_equal(apply_verb(result, line), result.confint(0.9))
    errors = "cluster(firm, year), level(0.9)"
    assert apply_verb(result, f"with_errors {errors}").summary() == result.with_errors(errors).summary()
    assert apply_verb(emf.fit("c(y, z) ~ x", panel), "nobs") == {"y": len(panel), "z": len(panel)}


@pytest.mark.parametrize(
    ("line", "words"), [("confnt", "`confint`"), ("coef 3", "cannot take"), ("_design", "no `_design`")]
)
def test_mistakes(panel, line, words):
    with pytest.raises(emf.EmfError, match=words):
        apply_verb(emf.fit("y ~ x", panel), line)


@pytest.fixture
def echo(panel, monkeypatch):
    """Calls a verb that returns its arguments."""

    def say(self, what: str | None = None, at: str | None = None, by=None, exact: bool = False):
        return what, at, by, exact

    def foresee(self, new=None, interval: str | None = None):
        return new, interval

    monkeypatch.setattr(emf.Result, "say", say, raising=False)
    monkeypatch.setattr(emf.Result, "foresee", foresee, raising=False)
    return functools.partial(apply_verb, emf.fit("y ~ x", panel))


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("say a = b, c = 0", ("a = b, c = 0", None, None, False)),
        ('say("x", at="z = [1, 2]", by="g")', ("x", "z = [1, 2]", "g", False)),
        ('say("x", "z = 1")', ("x", "z = 1", None, False)),
        ("say x, at(z = [1, 2], w = 3) by(g), exact", ("x", "z = [1, 2], w = 3", "g", True)),
        ("say x, at = z = 1, by=[1, 2.5], exact=True", ("x", "z = 1", [1, 2.5], True)),
        ("say `Mkt-RF`, by=`a b`, exact=false, at=None", ("`Mkt-RF`", None, "`a b`", False)),
        ("say (a + b) / log(c)", ("(a + b) / log(c)", None, None, False)),
        ("say 1, by=-2", ("1", None, -2, False)),
    ],
)
def test_arguments_arrive_as_meant(echo, line, arguments):
    assert echo(line) == arguments


@pytest.mark.parametrize(
    "text", ["in/2020-1.csv, wide", '"in/2020-1.csv", interval=wide', "interval(wide), new=in/2020-1.csv"]
)
def test_a_table_is_given_by_its_path(echo, tmp_path, text):
    assert echo(f"foresee {text}", tmp_path) == (tmp_path / "in/2020-1.csv", "wide")
    assert tables_in(f"foresee {text}") == ["in/2020-1.csv"]
