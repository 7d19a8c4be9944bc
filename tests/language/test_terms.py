import pytest

import emfdsl as emf


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x*z + w", "Intercept x z x:z w"),
        ("z:x + x:z", "Intercept z:x"),
        ("(x + z + w)^2 - x:z", "Intercept x z w x:w z:w"),
        ("0 + x", "x"),
        ("x - 1", "x"),
        ("-1 + x", "x"),
        ("x + x^2", "Intercept x I(x^2)"),
        ("c(x, z):w", "Intercept x:w z:w"),
        ('cols("[xz]")', "Intercept x z"),
        (". - industry - auditor | firm, cluster(year), weights(w)", "x z"),
        ("log(lag(w, 1:2))", "Intercept log(lag(w,1)) log(lag(w,2))"),
        ("lag(x, k=[0, 2]) + lead(z)", "Intercept lag(x,0) lag(x,2) lead(z,1)"),
        ("i(industry, x, ref=[a, b, c])", "Intercept industry[d]:x industry[e]:x"),
        ('0 + i(industry, ref="a"), where(industry in ["a", "b"])', "industry[b]"),
        ("0 + i(industry), where(industry in [a, b])", "industry[a] industry[b]"),
        ("C(year / 1), where(year > 2009)", "Intercept year/1[2011]"),
        ("x:industry + x, where(industry <= 'b')", "Intercept x:industry[b] x"),
    ],
)
def test_names_in_written_order(panel, terms, names):
    result = emf.fit(f"y ~ {terms}", panel, panel=("firm", "year"))
    assert [name.replace(" ", "") for name in result.coef().index] == names.split()


@pytest.mark.parametrize(
    ("terms", "offer"),
    [
        ("x - z", "I(x - z)"),
        ("w + (x - z)", "I(x - z)"),
        ("x/z", "I(x/z)"),
        ("1/x", "I(1/x)"),
        ("100*x", "I(100*x)"),
        ("x*x", "I(x^2)"),
        ("-x", "I(-x)"),
        ("x > 0", "I(x > 0)"),
        ("(x - 1):z", "I(x - 1)"),
        ("(x + z)^0.5", "I((x + z)^0.5)"),
        ("(x*z)^2", "I((x*z)^2)"),
        ("x + (1 | firm)", "y ~ x | firm"),
    ],
)
def test_arithmetic_is_never_misread(panel, assert_refused, terms, offer):
    assert_refused(f"y ~ {terms}", panel, offer)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("y ~ indstry", "`industry`"),
        ("y ~ lg(x)", "log(x"),
        ("y ~ np.log(x)", "log(x"),
        ("y ~ x + cluster(firm)", "follows a comma"),
        ("y ~ x, clustr(firm)", "`cluster`"),
        ("y ~ x, absorb(firm)", "follow a bar"),
        ("y ~ x, robust, cluster(firm)", "keep only `cluster`"),
        ("y ~ x, cluster(firm), cluster(year)", "cluster(firm, year)"),
        ("y ~ x, robust(hc9)", "hc3"),
        ("y ~ x, level(95)", "0.95"),
        ("y ~ x, where(year = 2000)", "year == 2000"),
        ("y ~ x, where(x)", "true or false"),
        ("y ~ x, panel(firm, yeer)", "`year`"),
        ("y ~ winsor(x, 0.01, buy=year)", "`by`"),
        ("y ~ C(industry, ref='q')", "no level"),
        ("y ~ x | firm*year", "industry^year"),
        ("y ~ x#z, cluster(firm)", "`a:b`"),
        ("y ~ i(year, -1)", "i(year, ref=-1)"),
        ("y ~ i.industry", "C(industry)"),
        ("y ~ x [aw=w]", "weights(w)"),
        ("y ~ x, vce(robust)", "`robust`"),
        ("y ~ x, cluster(~firm)", "cluster(firm)"),
        ("y ~ (x - z)^2", "I((x - z)^2)"),
        ("y ~ x + y", "also a regressor"),
        ("fmm(y ~ x)", "`fm`"),
        ("fm(y ~ x), cluster(firm)", "does not use"),
        ("fm(y ~ x | z ~ w)", "instruments"),
        ("industry ~ x", "holds text"),
        ('y ~ I(__import__("os"))', "no function"),
    ],
)
def test_mistakes_are_named_with_their_hint(panel, assert_refused, spec, words):
    assert_refused(spec, panel, words, "^")


def test_a_name_with_a_sign_is_offered_in_backticks(panel, assert_refused):
    for spec in ("y ~ I(Mkt-RF)", "y ~ Mkt-RF"):
        assert_refused(spec, panel.rename(columns={"x": "Mkt-RF"}), "`Mkt-RF`")


def test_listed_fragments_take_names_and_values_as_they_are(panel, assert_same):
    table = panel.rename(columns={"x": "Mkt-RF"}).replace({"industry": {"a": "New York", "b": "z"}})
    define = {"terms": ["Mkt-RF", "log(w)"], "kept": ["New York", "z"]}
    expected = emf.fit("y ~ x + log(w), where(industry in [a, b])", panel)
    assert_same(emf.fit("y ~ @terms, where(industry in @kept)", table, define=define), expected)


def test_a_column_called_intercept_is_not_the_constant(panel):
    names = emf.fit("y ~ Intercept", panel.rename(columns={"x": "Intercept"})).coef().index
    assert list(names) == ["Intercept", "`Intercept`"]


@pytest.mark.parametrize(
    ("spec", "formulas"),
    [
        ("c(y, z) ~ sw(x, w)", ["y ~ x", "y ~ w", "z ~ x", "z ~ w"]),
        ("y ~ csw0(x, z + w)", ["y ~ 1", "y ~ x", "y ~ x + z + w"]),
        ("y ~ 0 + x + sw0(z)", ["y ~ 0 + x", "y ~ 0 + x + z"]),
        ("y ~ x | csw0(firm, year)", ["y ~ x", "y ~ x | firm", "y ~ x | firm + year"]),
        ("c(y, z) - w ~ x", ["y - w ~ x", "z - w ~ x"]),
        ("lead(y, 1:2) ~ x", ["lead(y, 1) ~ x", "lead(y, 2) ~ x"]),
        ('cols("y") ~ x', ["y ~ x"]),
    ],
)
def test_several_models_equal_their_own_fits(panel, assert_same, spec, formulas):
    results = emf.fit(spec, panel)
    assert [str(result.spec) for result in results] == formulas
    for result in results:
        assert_same(result, emf.fit(result.spec, panel))
