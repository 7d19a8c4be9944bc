import pickle

import lark
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emfdsl as emf
from emfdsl.language.parser import grammar_text

names = st.sampled_from(["x", "order", "notes", "Sepal.Length", "größe", "`Mkt-RF`", "`in`", "`2020`", "log", "@f"])
literals = st.sampled_from(["1", "0.5", "1e-9", "2.0", '"a b"', "'say \"no\"'", "true"])
operators = st.sampled_from(["+", "-", "*", "/", ":", "^", "**", "<", "==", "and", "or", "&", "|", "in", "not in"])


def larger(smaller):
    return st.one_of(
        st.builds("({} {} {})".format, smaller, operators, smaller),
        st.builds("({} {} {} {} {})".format, smaller, operators, smaller, st.sampled_from("+-*/"), smaller),
        st.builds("({}{})".format, st.sampled_from(["-", "+", "not ", "!"]), smaller),
        st.builds("f({}, k={})".format, smaller, smaller),
        st.builds("[{}, {}]".format, smaller, smaller),
        st.builds("{}[{}]".format, names, smaller),
    )


expressions = st.recursive(names | literals, larger, max_leaves=8)
shapes = st.sampled_from(
    [
        "{} ~ {}, where({})",
        "y ~ {} | {} | d ~ {}, robust, n=2",
        "fm({} ~ {}, nw(3)), cut={}, common",
        "sur(a ~ {}, b ~ {}, across={})",
    ]
)


@settings(max_examples=300)
@given(shapes, expressions, expressions, expressions)
def test_canonical_text_parses_back(shape, a, b, c):
    spec = emf.parse(shape.format(a, b, c))
    again = emf.parse(str(spec))
    assert (again, hash(again), str(again)) == (spec, hash(spec), str(spec))


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'yx1~+-*/^:|,=()[].@`"# ', "log(", "sw(", "c(", "in", "not", "robust"]), max_size=12))
def test_any_text_is_explained_or_refused(pieces):
    try:
        assert "Estimator" in emf.explain("y ~ " + "".join(pieces))
    except emf.EmfError as error:
        assert error.cause


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("y~x1+x2|firm+year,cluster(firm,year)", "y ~ x1 + x2 | firm + year, cluster(firm, year)"),
        ("fm(ret ~ beta, nw(6))", "fm(ret ~ beta), nw(6)"),
        ("fe(y ~ x), robust, effects=time", "fe(y ~ x, effects=time), robust"),
        ("y ~ I(x ** 2.0)  # a square\n  + z,\n robust,", "y ~ I(x^2) + z, robust"),
        ("y ~ x, where(!(a > 1 | b) & c)", "y ~ x, where(not (a > 1 or b) and c)"),
        ("y ~ I(a - (b - c)) + I((-a)^2)", "y ~ I(a - (b - c)) + I((-a)^2)"),
        ("power(effect=0.5)", "power(effect=0.5)"),
    ],
)
def test_canonical_text(written, canonical):
    assert str(emf.parse(written)) == canonical


def test_spec_is_immutable_and_pickles():
    spec = emf.parse("y ~ x, robust")
    assert pickle.loads(pickle.dumps(spec)) == spec
    with pytest.raises(AttributeError):
        spec.estimator = "fm"


@pytest.mark.parametrize(
    "start", ["spec", "hypotheses", "read_options", "statement", "clauses", "phrases", "assignment", "option"]
)
def test_grammar_has_no_conflicts(start, caplog):
    lark.logger.setLevel("DEBUG")
    lark.Lark(grammar_text(), start=start, parser="lalr", lexer="basic", debug=True)
    lark.logger.setLevel("CRITICAL")
    assert "conflict" not in caplog.text


def test_long_sums_do_not_nest():
    assert "β30·x29" in emf.explain("y ~ " + " + ".join(f"x{j}" for j in range(3000)))


@pytest.mark.parametrize(
    ("text", "carets", "hint"),
    [
        ("y ~ log(x | firm", "       ^", "matching `)`"),
        ("y ~ x)", "     ^", "Remove it"),
        ("y ~ x1 x2", "       ^^", "`+`"),
        ("y ~ x +", "      ^", "missing after"),
        ("y ~ x − z", "      ^", "hyphen"),
        ("y ~ `x", "    ^", "closing"),
        ("y = x", "^^^^^", "`~`"),
        ("y ~ x | a | b", "            ^", "cluster(firm)"),
        ("y ~ x, vce(cluster firm)", "                   ^^^^", "cluster(firm)"),
        ("y ~ x + in", "        ^^", "backticks"),
    ],
)
def test_syntax_errors_point_and_hint(text, carets, hint):
    with pytest.raises(emf.SpecError) as caught:
        emf.parse(text)
    assert str(caught.value).splitlines()[1:3] == ["    " + text, "    " + carets]
    assert hint in str(caught.value)


@pytest.mark.parametrize(
    ("text", "define", "expanded"),
    [
        ("y ~ x + @c", {"c": "a + b"}, "y ~ x + a + b"),
        ("y ~ x:@c", {"c": "a + b"}, "y ~ x:(a + b)"),
        ("y - @c ~ x", {"c": "a + b"}, "y - (a + b) ~ x"),
        ("y ~ @outer", {"outer": "x + @inner", "inner": "z"}, "y ~ x + z"),
        ("y ~ x, nw(@lags), @more", {"lags": 6, "more": "weights(w), common"}, "y ~ x, nw(6), weights(w), common"),
        ("y ~ @c", {"c": ["a", "log(b)"]}, "y ~ [a, log(b)]"),
        ("fm(@model)", {"model": "y ~ x | g"}, "fm(y ~ x | g)"),
    ],
)
def test_fragments(text, define, expanded):
    assert str(emf.parse(text, define)) == expanded


@pytest.mark.parametrize(
    ("text", "define", "words"),
    [
        ("y ~ @contrls", {"controls": "x"}, "Did you mean `@controls`"),
        ("y ~ I(x * @a)", {"a": 10**400}, "is defined as"),
        ("y ~ @a", {"a": "x + @b", "b": "@a"}, "itself"),
        ("y ~ @f0", {f"f{j}": f"@f{j + 1} + @f{j + 1}" for j in range(25)} | {"f25": "x"}, "more than"),
        ("y ~ " + "log(" * 500 + "x" + ")" * 500, {}, "nesting"),
        ("y ~ " + "*".join(f"x{j}" for j in range(40)), {}, "terms"),
        ("y ~ " + " + ".join(f"sw0(x{j})" for j in range(40)), {}, "models"),
    ],
    ids=range(7),
)
def test_runaway_specs_are_refused(text, define, words):
    with pytest.raises(emf.SpecError, match=words):
        emf.explain(text, define=define)
