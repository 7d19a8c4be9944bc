"""Numbers that others published: what Stata printed, as public repositories store it, and NIST's certified values.

Each of Stata's results names its command and where it is stored. The tables:

- grunfeld: Grunfeld (1958). cigarettes: Baltagi and Levin (1992). mroz: Mroz (1987). fatalities: Ruhm (1996).
  ships: McCullagh and Nelder (1983). macro: US quarterly series, in the public domain, from statsmodels.
- short_panel and instruments: simulated for the tests of linearmodels (Kevin Sheppard, NCSA licence).
- choices: simulated, with the seed and design of a test in StataFlow (Zhenhao Fu, MIT licence).
- The others are NIST's Statistical Reference Datasets of those names, in the public domain.
"""

import json
from pathlib import Path

import pytest

import emfdsl as emf

HERE = Path(__file__).parent
CASES = {
    f"{area}/{name}": case
    for area in ("stata", "nist")
    for name, case in json.loads((HERE / f"{area}.json").read_text(encoding="utf-8")).items()
}
FIGURES = {
    "coef": lambda result: result.coef(),
    "se": lambda result: result.se(),
    "pvalue": lambda result: result.pvalue(),
    "upper": lambda result: result.confint()["upper"],
    "glance": lambda result: result.glance(),
    "first_term": lambda result: result.tidy().iloc[0],
}


def read_table(name):
    return emf.prepare("", next(HERE.glob(f"{name}.csv*")))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_published_numbers(case):
    result = emf.fit(case["spec"], read_table(case["table"]))
    assert result.nobs == case["nobs"]
    for name in FIGURES.keys() & case.keys():
        found = FIGURES[name](result)[list(case[name])].to_dict()
        assert found == pytest.approx(case[name], rel=case["rtol"], abs=case.get("atol", 0)), name


def test_a_column_that_is_nearly_collinear_is_offered_back():
    spec = CASES["nist/filip"]["spec"].removesuffix(", collinearity(1e-10)")
    table = read_table("filip").eval("z = 0.3 * x ** 2 + 0.7 * x ** 3")
    exact, near = (note for note in emf.fit(spec.replace("I(x^4)", "z + I(x^4)"), table).notes if "dropped" in note)
    assert exact == "`z` dropped: collinear with earlier terms."
    assert "I(x^10)" in emf.fit(f"{spec}, {near.split('`')[3]}", table).coef()
