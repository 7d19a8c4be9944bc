import pickle

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.compiler.derived import with_column
from emfdsl.data.table import as_table
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.parser import parse_expression

NA = np.nan
TABLE = pd.DataFrame(
    {
        "a": [1, 2, NA, 4],
        "flag": pd.array([True, False, False, None], "boolean"),
        "g": ["u", "v", None, "u"],
        "grade": pd.Categorical(["low", "high", "mid", "low"], ["low", "mid", "high"], ordered=True),
        "date": pd.to_datetime(["2001-11-30", "2001-12-31", "2002-01-31", None]),
        "stamp": [20011130, 20011231, 20020131, 20020228],
        "single": np.float32([0.1, 0.2, 0.1, 0.3]),
    }
)


def evaluate(text, table=TABLE, where=None):
    scope = Scope(as_table(table), Plan(where and parse_expression(where)))
    return scope.numbers(parse_expression(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a^2 + 2^-1", [-0.5, -3.5, NA, -15.5]),
        ("a^0", [1, 1, NA, 1]),
        ("8/a/2 - 1 - 1", [2, 0, NA, -1]),
        ("1 < a <= 2", [0, 1, NA, 0]),
        ("a > 1 and flag", [0, 0, 0, NA]),
        ("a > 1 or flag", [1, 1, NA, 1]),
        ("not flag", [0, 1, 1, NA]),
        ("a in [1, 4]", [1, 0, NA, 1]),
        ("a not in 2:4", [1, 0, NA, 0]),
        ('g != "u"', [0, 1, NA, 0]),
        ('"u" == g', [1, 0, NA, 1]),
        ('grade >= "mid"', [0, 1, 1, 0]),
        ('date <= "2001-12"', [1, 1, 0, NA]),
        ('stamp > "2001Q4"', [0, 0, 1, 1]),
        ("year(stamp) + month(date)", [2012, 2013, 2003, NA]),
        ("date - date", [0, 0, 0, NA]),
        ("single == 0.1", [1, 0, 1, 0]),
        ("ifelse(flag, a, -1)", [1, -1, -1, NA]),
        ('ifelse(a > 1, "big", g) == "big"', [0, 1, NA, 1]),
        ("missing(g) + coalesce(a, 0)", [1, 2, 1, 4]),
        ("log(a, 2)", [0, 1, NA, 2]),
        ("rank(a, by=g)", [1, 1, NA, 2]),
        ("rank(pmin(a, 2), pct=true)", [1 / 3, 2.5 / 3, NA, 2.5 / 3]),
    ],
)
def test_values(text, expected):
    np.testing.assert_allclose(evaluate(text), expected)


def test_cross_sections_learn_only_from_rows_within_where(panel):
    panel.loc[::7, "x"] = NA
    kept = panel[panel.z > 0]
    by_year = kept.groupby("year").x
    expected = {
        "winsor(x, 0.1, by=year)": kept.x.clip(by_year.transform("quantile", 0.1), by_year.transform("quantile", 0.9)),
        "scale(x, by=year)": (kept.x - by_year.transform("mean")) / by_year.transform("std"),
        "center(x)": kept.x - kept.x.mean(),
        "rank(x, by=[year, industry])": kept.groupby(["year", "industry"]).x.rank(),
    }
    for text, values in expected.items():
        np.testing.assert_allclose(evaluate(text, panel, "z > 0")[kept.index], values, err_msg=text)


def test_a_value_that_no_row_has_is_noted(panel):
    assert 'equal to "aa" (the nearest is "a")' in str(emf.fit('y ~ x, where(industry != "aa")', panel).notes)


def test_users_functions(panel, assert_same):
    def shifted(values, by):
        values += by  # must not reach the caller's table
        return values.sort_values()

    before = panel.copy()
    functions = {"shifted": shifted, "upper": lambda g: g.str.upper(), "both": lambda x: np.c_[x, x**2]}
    result = emf.fit("y ~ shifted(x, by=2) + both(z) + upper(industry)", panel, functions=functions)
    assert_same(result, emf.fit("y ~ I(x + 2) + z + z^2 + industry", panel))
    assert result.coef().index[-1] == "upper(industry)[E]"
    pd.testing.assert_frame_equal(panel, before)


def test_a_users_function_that_fails_is_named(panel, assert_refused):
    assert_refused("y ~ f(x)", panel, "`f` raised ZeroDivisionError", functions={"f": lambda x: 1 / 0})
    assert_refused("y ~ f(x)", panel, "each row", functions={"f": lambda x: x.mean()})


def test_numbers_stored_as_text_are_never_a_factor(panel, assert_refused):
    as_text = panel.x.astype(str).where(panel.index != 3, "C")
    assert_refused("y ~ x", panel.assign(x=as_text), "'C'", "to_numeric")
    assert_refused("y ~ x", panel.assign(x=panel.x.astype(object).where(panel.index != 3, "n.a.")), "'n.a.'")


def test_users_functions_align_on_the_callers_index(panel, assert_same):
    table = panel.sample(frac=1, random_state=0)
    assert_same(emf.fit("y ~ f(x)", table, functions={"f": lambda x: x * table.z}), emf.fit("y ~ x:z", table))


def test_an_identifier_is_the_same_as_a_number_or_as_text(panel, assert_same):
    mixed = panel.firm.astype(object).where(panel.year < 2006, panel.firm.astype(str))
    assert_same(emf.fit("y ~ x | firm", panel.assign(firm=mixed)), emf.fit("y ~ x | firm", panel))


def test_the_panel_cannot_depend_on_itself(panel, assert_refused):
    assert_refused("y ~ lag(x), panel(firm, lag(year))", panel, "cannot define it")


def test_text_that_could_mean_two_things_is_refused(panel, assert_refused):
    assert_refused("y ~ C(auditor^year)", panel, "`C(auditor):C(year)`")
    assert_refused("y ~ `exp(x)` + exp(x)", panel.assign(**{"exp(x)": panel.z}), "Two coefficients")
    with pytest.raises(emf.EmfError, match="undefined"):
        emf.fit("y ~ log(w)", panel).margins(at="w=-1")


def test_any_number_of_columns_may_build_on_each_other(panel):
    table = as_table(panel)
    for _ in range(1200):
        table = with_column(table, "x", "x + 1")
    np.testing.assert_allclose(pickle.loads(pickle.dumps(table)).numbers("x"), panel.x + 1200)


def test_a_huge_constant_is_one_level(panel):
    assert emf.fit("y ~ x | I(0 * x - 1e300)", panel).estimation.effects == {"I(0*x - 1e+300)": 1}


def test_one_record_makes_a_function_work_everywhere(panel, assert_same, tmp_path):
    """`pnorm` is one line of expressions/elementwise.py, and is named nowhere else."""
    from scipy.stats import norm

    result = emf.fit("y ~ pnorm(x)", panel)
    assert_same(result, emf.fit("y ~ p", panel.assign(p=norm.cdf(panel.x))))
    assert_same(result, emf.fit("y ~ p", with_column(as_table(panel), "p", "pnorm(x)")))
    panel.to_parquet(tmp_path / "part.parquet")
    assert_same(result, emf.fit("y ~ pnorm(x)", tmp_path))
    assert result.margins().coef()["x"] == pytest.approx(result.coef().iloc[1] * norm.pdf(panel.x).mean())
    assert emf.fit("y ~ qnorm(pnorm(x))", panel).margins().coef()["x"] == pytest.approx(
        emf.fit("y ~ x", panel).coef()["x"]
    )


def test_a_note_on_a_text_stays_with_the_comparison_that_lacks_it(panel):
    table = panel.assign(g=np.where(panel.x > 0, "a", "b"), h=np.where(panel.z > 0, "c", "d"))
    lacking, having = emf.fit('y ~ x + sw(I(h == "a"), I(g == "a"))', table)
    assert any("No row has `h`" in note for note in lacking.notes) and not having.notes
