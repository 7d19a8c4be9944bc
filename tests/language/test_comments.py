"""`#` starts a comment, unless it stands between a term and a column, where Stata has an interaction."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.language.parser import without_comments


@pytest.fixture(scope="module")
def data():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=["y", "x", "z", "book/market"])
    return frame.assign(firm=np.arange(60) % 10, year=np.arange(60) // 10)


@pytest.mark.parametrize(
    "spec",
    [
        "y ~ x # z",
        "y ~ x #z",
        "y ~ x# z",
        "y ~ x ## z | year",
        "y ~ x + z + x # z, cluster(firm)",
        "y ~ x # z # year",
        "y ~ x # z\n  + year",
        "y ~ x  # a comment\n  + z # year",
        "y ~ c.x#c.z",
        "y ~ i.firm ## c.x",
        "y ~ x ## ib2.firm",
        "y ~ x # L.z",
        "y ~ x # `book/market`",
        "y ~ `book/market` # x - 1",
        "y ~ log(x^2) # z",
        "y ~ x ## C(firm)",
        "y ~ x ## (z + year)",
        "y ~ x # winsor(z, 0.01), cluster(firm)",
        "y ~ x # lag(log(1 + z))",
        "y ~ x # 1.firm",
        "y ~ x ## c.(z year)",
        "y ~ x # @crossed",
        "y ~ x # z if year > 2003",
        "y ~ x | firm # year",
        "y ~ x | firm[z]#year",
        "y ~ x, cluster(firm # year)",
        "fe(y ~ x # z), panel(firm, year)",
        "y ~ @crossed",
    ],
)
@pytest.mark.parametrize("action", [emf.fit, emf.explain])
def test_an_interaction_written_as_in_stata_is_refused(spec, action, data):
    with pytest.raises(emf.SpecError, match=r"`a:b`.*`a\*b`"):
        action(spec, data, define={"crossed": "x # z"})


def test_a_parsed_spec_is_refused_when_it_meets_the_columns(data):
    with pytest.raises(emf.SpecError, match="`z` and the rest of the line"):
        emf.fit(emf.parse("y ~ x # z, robust"), data)
    with pytest.raises(emf.SpecError, match="`z` and the rest of the line"):
        emf.fit(emf.parse("y ~ @controls + x # z"), data, define={"controls": "year"})


@pytest.mark.parametrize(
    "spec",
    [
        "y ~ x # baseline",
        "y ~ x ## baseline, no controls",
        "y ~ x  # z",
        "y ~ x # z is left out",
        "y ~ x # + z",
        "y ~ x # firm-level data",
        "y ~ x # firm and year effects come later",
        "y ~ x # cluster(firm)",
        "y ~ x # baseline # z",
        "y ~ x\n# z",
        "y ~ # z\n x",
        "y ~ x, cluster(firm) # firm",
        "ols(y ~ x) # z",
    ],
)
def test_a_comment_stays_a_comment(spec, data):
    assert list(emf.fit(spec, data).coef().index) == ["Intercept", "x"]


def test_a_line_loses_its_comments_and_keeps_quoted_and_attached_signs():
    assert without_comments('use book.xlsx#Returns, text("a # b") # z') == 'use book.xlsx#Returns, text("a # b") '
    assert without_comments("# all of it") == ""
    with pytest.raises(emf.SpecError, match="`a:b`"):
        without_comments("generate w = x # z", ["x", "z"])


def test_expressions_hypotheses_and_index_levels_are_judged_too(data):
    result = emf.fit("y ~ x*z", data)
    for action in [
        lambda: result.test("x # z = 0"),
        lambda: result.estimate("x # z"),
        lambda: result.margins("x # z"),
        lambda: emf.summarize(data, "x # z"),
        lambda: emf.fit("y ~ x # year", data.set_index(["firm", "year"])),
    ]:
        with pytest.raises(emf.SpecError, match="`a:b`"):
            action()
    assert result.test("x = 0 # baseline").pvalue == result.test("x").pvalue


@pytest.mark.parametrize(
    "lines",
    [
        "models:\n  m: inv ~ value # WORD, robust",
        "models:\n  m:\n    spec: inv ~ value ## WORD",
        "define:\n  f: value # WORD\nmodels:\n  m: inv ~ @f",
        "columns:\n  w: value # WORD\nmodels:\n  m: inv ~ w",
    ],
)
def test_yaml_does_not_hide_an_interaction(lines, tmp_path):
    (study := tmp_path / "study.yaml").write_text("data: grunfeld # year\n" + lines.replace("WORD", "baseline"))
    assert len(emf.run(study)[0].coef()) == 2
    study.write_text("data: grunfeld\n" + lines.replace("WORD", "capital"))
    with pytest.raises(emf.EmfError, match="`a:b`"):
        emf.run(study)
