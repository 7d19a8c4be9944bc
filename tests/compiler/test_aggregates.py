"""Aggregates and regressions as functions, against slow and obvious loops."""

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.data.table import as_table
from emfdsl.expressions.aggregates import by_group
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Name
from emfdsl.language.parser import parse_expression

INF = np.inf


@pytest.fixture(scope="module")
def panel():
    """Shuffled, with gaps, missing values, ties, and firms that have no industry."""
    rng = np.random.default_rng(5)
    firm, year = np.divmod(np.arange(7 * 24), 24)
    x, y, z = rng.normal(size=(3, len(firm)))
    frame = pd.DataFrame({"firm": firm, "year": 2000 + year, "x": x.round(1), "y": y + x, "z": z, "w": 1 + z**2})
    frame["industry"] = np.where(firm == 6, np.nan, firm % 2)
    for name in ("x", "y", "w"):
        frame.loc[rng.random(len(frame)) < 0.1, name] = np.nan
    return frame.sample(frac=0.85, random_state=1, ignore_index=True)


def generated(expression, data):
    return emf.prepare(f"panel firm, year\ngenerate value = {expression}", data)["value"]


def least_squares(rows, intercept=True):
    """The coefficients on x, z and the intercept, then sigma and R-squared."""
    design = np.column_stack([rows["x"], rows["z"], np.ones(len(rows))])[:, : 2 + intercept]
    coefficients, _, rank, _ = np.linalg.lstsq(design, rows["y"])
    if rank < design.shape[1]:
        return np.full(5, np.nan)
    squares = np.sum((rows["y"] - design @ coefficients) ** 2)
    total = np.sum((rows["y"] - (rows["y"].mean() if intercept else 0)) ** 2)
    return np.array([*coefficients, np.sqrt(squares / (len(rows) - rank)), 1 - squares / total])


def fitted(rows, own):
    return least_squares(rows)[:3] @ [own["x"], own["z"], 1]


# The columns that it needs, and its value from the rows that have them, in order of time, and the row's own.
LOOPS = {
    "sum(x": ("x", lambda rows, own: rows["x"].sum()),
    "sum(x, weights=w": ("xw", lambda rows, own: rows["x"] @ rows["w"]),
    "mean(x": ("x", lambda rows, own: rows["x"].mean()),
    "mean(x, weights=w": ("xw", lambda rows, own: np.average(rows["x"], weights=rows["w"])),
    "sd(x": ("x", lambda rows, own: rows["x"].std(ddof=1)),
    "var(x": ("x", lambda rows, own: rows["x"].var(ddof=1)),
    "median(x": ("x", lambda rows, own: np.median(rows["x"])),
    "quantile(x, 0.3": ("x", lambda rows, own: np.quantile(rows["x"], 0.3)),
    "quantile(x, 1": ("x", lambda rows, own: rows["x"].max()),
    "min(x": ("x", lambda rows, own: rows["x"].min()),
    "max(x": ("x", lambda rows, own: rows["x"].max()),
    "count(x": ("x", lambda rows, own: len(rows)),
    "first(x": ("x", lambda rows, own: rows["x"][0]),
    "last(x": ("x", lambda rows, own: rows["x"][-1]),
    "compound(x": ("x", lambda rows, own: np.prod(1 + rows["x"]) - 1),
    "cov(x, y": ("xy", lambda rows, own: np.cov(rows["x"], rows["y"])[0, 1]),
    "cor(x, y": ("xy", lambda rows, own: np.corrcoef(rows["x"], rows["y"])[0, 1]),
    "coef(y ~ x + z, z": ("xy", lambda rows, own: least_squares(rows)[1]),
    "coef(y ~ x + z, Intercept": ("xy", lambda rows, own: least_squares(rows)[2]),
    "sigma(y ~ x + z": ("xy", lambda rows, own: least_squares(rows)[3]),
    "r2(y ~ x + z": ("xy", lambda rows, own: least_squares(rows)[4]),
    "r2(y ~ x + z - 1": ("xy", lambda rows, own: least_squares(rows, intercept=False)[-1]),
    "fitted(y ~ x + z": ("xy", fitted),
    "resid(y ~ x + z": ("xy", lambda rows, own: own["y"] - fitted(rows, own)),
}
# The key that the rows share, their periods, and whether only those with a positive z count.
CHOICES = {
    "": (None, -INF, INF, False),
    ", by=industry": ("industry", -INF, INF, False),
    ", by=firm, where=z > 0": ("firm", -INF, INF, True),
    ", window=7": ("firm", -7, -1, False),
    ", window=[-3, 4]": ("firm", -3, 4, False),
    ", window=-inf:0, where=z > 0": ("firm", -INF, 0, True),
    ", window=2:inf": ("firm", 2, INF, False),
    ", window=-3:-2, by=industry": ("industry", -3, -2, False),
}


@pytest.mark.parametrize("head", LOOPS)
def test_each_equals_a_loop(panel, head):
    needed, loop = LOOPS[head]
    complete = panel.dropna(subset=list(needed)).sort_values(["year", "firm"]).to_records().view(np.ndarray)
    for choice, (key, first, last, is_chosen) in CHOICES.items():
        expected = []
        for own in panel.to_dict("records"):
            rows = complete[(complete["year"] >= own["year"] + first) & (complete["year"] <= own["year"] + last)]
            rows = rows[rows[key] == own[key]] if key else rows
            rows = rows[rows["z"] > 0] if is_chosen else rows
            too_few = 0 if head == "count(x" and not (key and np.isnan(own[key])) else np.nan
            expected.append(loop(rows, own) if len(rows) >= 4 else too_few)
        found = generated(f"{head}{choice}, min=4)", panel)
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9, err_msg=choice)


@pytest.mark.parametrize("head", LOOPS)
def test_neither_row_order_nor_later_data_changes_a_backward_window(panel, head):
    expression, is_later = f"{head}, window=-6:0, min=4)", panel.year > 2012
    found = generated(expression, panel)
    assert found.notna().any()
    assert generated(expression, panel.sort_values(["firm", "year"])).sort_index().equals(found)
    changed = panel.assign(x=panel.x.mask(is_later, 1e9), y=panel.y.mask(is_later))
    assert generated(expression, changed)[~is_later].equals(found[~is_later])


@pytest.mark.parametrize(
    ("expression", "fewest"),
    [
        ("sum(x, window=5)", 5),
        ("sum(x, window=5, where=true)", 1),
        ("sd(x, window=-inf:0)", 2),
        ("last(x, window=5)", 1),
        ("coef(y ~ x, x, window=5)", 3),
        ("coef(y ~ x, x, window=18)", 8),
    ],
)
def test_the_fewest_values_by_default(panel, expression, fewest):
    assert generated(expression, panel).equals(generated(f"{expression[:-1]}, min={fewest})", panel))


@pytest.mark.parametrize("head", ["sum(x", "sd(x", "cor(x, y", "coef(y ~ x + z, x"])
def test_an_outlier_leaves_no_trace(panel, head):
    expression, is_past = f"{head}, window=-5:0, min=4)", panel.year > 2008
    spiked = panel.assign(x=panel.x.mask(panel.year == 2003, 1e15))
    assert generated(expression, spiked)[is_past].equals(generated(expression, panel)[is_past])


def test_a_constant_is_its_own_mean_and_explains_nothing(panel):
    data = panel.assign(c=0.1, far=1e9 + panel.z)
    assert (generated("mean(c, by=firm, weights=w)", data) == 0.1).all()
    assert (generated("sd(c, by=firm)", data) == 0).all()
    for expression in ("cor(c, z)", "coef(y ~ z + c, z)", "sigma(y ~ z + I(2*z + 1), by=firm)", "r2(c ~ z)"):
        assert generated(expression, data).isna().all()
    np.testing.assert_allclose(generated("sd(far, window=4)", data), generated("sd(z, window=4)", data), rtol=1e-5)


def test_threads_and_blocks_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(600_000), 300)
    data = pd.DataFrame({"firm": firm, "year": year, "x": rng.integers(0, 50, len(firm))})
    groups = data.groupby("firm").x
    expected = {
        "sum(x, window=-2:0)": groups.rolling(3).sum().to_numpy(),
        "median(x, by=firm)": groups.transform("median"),
        "max(x, by=firm)": groups.transform("max"),
    }
    monkeypatch.setenv("EMFDSL_THREADS", "3")
    for expression, values in expected.items():
        for rows in (data, data.sample(frac=1, random_state=0)):
            np.testing.assert_array_equal(generated(expression, rows).sort_index(), values)


def test_a_key_may_be_an_expression(panel):
    expected = panel.groupby([panel.z > 0, panel.year - panel.firm]).z.transform("sum")
    np.testing.assert_allclose(generated("sum(z, by=(z > 0)^(year - firm))", panel), expected)


def test_dates_and_text_keep_their_kind():
    data = pd.DataFrame({"firm": [1, 1, 1, 2], "year": [3, 1, 2, 1], "rating": [None, "B", "A", None]})
    data["filed"] = pd.to_datetime(["2001-05-01", "2003-01-01", None, "2002-01-01"])
    assert list(generated("last(rating, by=firm)", data).astype(object).fillna("")) == ["A", "A", "A", ""]
    assert list(generated("count(rating, by=firm)", data)) == [2, 2, 2, 0]
    assert list(generated("min(filed, window=-inf:0)", data).dt.year) == [2001, 2003, 2003, 2002]


def test_a_condition_on_generate_chooses_a_groups_rows_and_not_a_windows(panel):
    chosen = panel.z > 0
    for head, where in (("resid(y ~ x, by=firm", ", where=z > 0"), ("sum(x, window=3, min=1", "")):
        assert generated(f"{head}) if z > 0", panel).equals(generated(f"{head}{where})", panel).where(chosen))


TERMS = [
    "compound(x, window=-4:-2, min=2)",
    "mean(x, window=[-3, -1], by=industry, min=1)",
    "coef(y ~ x*z, z:x, window=-inf:-1)",
    "coef(y ~ c(x, z), Intercept, by=firm)",
    "resid(x ~ lag(z, 1:2), by=firm)",
    "median(x, by=year)",
    "first(x, by=firm)",
]


@pytest.mark.parametrize("term", TERMS)
def test_in_a_spec_it_is_one_term_that_predicts_on_new_rows(panel, term):
    result = emf.fit(f"y ~ z + {term}, panel(firm, year)", panel)
    stored = emf.fit("y ~ z + value", panel.assign(value=generated(term, panel)))
    assert list(result.coef().index) == ["Intercept", "z", term]
    np.testing.assert_allclose(result.coef(), stored.coef())
    new = panel[panel.year == 2020].head(3)
    expected = stored.predict(panel.assign(value=generated(term, panel)))[new.index]
    assert expected.notna().any()
    np.testing.assert_allclose(result.predict(new), expected)


def test_new_groups_learn_from_their_own_rows(panel):
    data = panel.assign(grade=np.where(panel.firm % 2, "b", "c"))
    result = emf.fit('y ~ median(z, by=firm) + I(last(grade, by=firm) == "b"), panel(firm, year)', data)
    new = pd.DataFrame({"firm": [9, 9, 1], "year": [2001, 2002, 2030], "z": [1.0, 3.0, 50.0], "grade": list("aba")})
    intercept, slope, step = result.coef()
    medians = np.array([2, 2, data.z[data.firm == 1].median()])
    np.testing.assert_allclose(result.predict(new), intercept + slope * medians + step)


def test_margins_take_an_aggregate_as_a_variable_of_its_own(panel):
    spec = "y ~ x + sd(x, by=firm) + mean(x, window=3, min=1) + mean(x, by=year, where=z > 0), panel(firm, year)"
    result = emf.fit(spec, panel)
    np.testing.assert_allclose(result.margins().coef(), result.coef().iloc[1:4])


def test_one_value_for_each_group(panel):
    scope = Scope(as_table(panel))
    groups = scope.labels(Name("firm")).codes
    found = by_group(scope, parse_expression("1 + log(max(w)) / count(x, where=z > 0)"), groups)
    counts = panel[panel.z > 0].groupby("firm").x.count()
    np.testing.assert_allclose(found, 1 + np.log(panel.groupby("firm").w.max()) / counts)
    for expression in ("sum(x) + z", "mean(x, by=year)", "resid(y ~ x)", "rank(sum(x))"):
        with pytest.raises(emf.EmfError, match="has a value for each row"):
            by_group(scope, parse_expression(expression), groups)


def test_negative_weights_may_stand_in_a_sum_or_in_rows_that_a_mean_leaves_out(panel):
    rows = panel.dropna(subset="x")
    np.testing.assert_allclose(generated("sum(x, weights=z)", panel), rows.x @ rows.z)
    rows = rows[rows.z > 0]
    for expression in ("mean(x, weights=z, where=z > 0)", "mean(ifelse(z > 0, x, NA), weights=z)"):
        np.testing.assert_allclose(generated(expression, panel), np.average(rows.x, weights=rows.z))


@pytest.mark.parametrize("condition", ["year > 2010", "z^2 > 1"])
def test_a_condition_is_a_key(panel, condition):
    expected = generated(f"ntile(x, 2, by=firm^I({condition}))", panel)
    np.testing.assert_array_equal(generated(f"ntile(x, 2, by=firm^({condition}))", panel), expected)
    expected = panel.groupby(panel.eval(condition.replace("^", "**"))).x.transform("mean")
    np.testing.assert_allclose(generated(f"mean(x, by={condition})", panel), expected)


def test_a_groups_window_skips_the_repeated_rows_that_where_passes_over(panel):
    repeated = pd.concat([panel.assign(main=1), panel.head(20).assign(main=0, x=99.0)], ignore_index=True)
    spec = "y ~ mean(x, by=industry, window=3, min=1), panel(firm, year)"
    np.testing.assert_allclose(emf.fit(f"{spec}, where(main)", repeated).coef(), emf.fit(spec, panel).coef())


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("min(x, z)", "pmin"),
        ("sum(x, window=-2:-12)", "earlier end comes first"),
        ("sum(x, window=-3)", "not a window"),
        ("sum(x, window=[1, 2, 3])", "two ends"),
        ("sum(x, window=3, min=4)", "holds only 3 periods"),
        ("sd(x, weights=w)", "no argument `weights`"),
        ("mean(x, by=year, weights=z)", "`z` is negative"),
        ("mean(x, window=3, weights=z)", "`z` is negative"),
        ("mean(x, by=firm^year > 2005)", "would be a power"),
        ("mean(x, by=firm^year - 1 > 2005)", "would be a power"),
        ("xtile(x, 5)", "Did you mean `ntile"),
        ("sum(x, where=z)", "not true or false"),
        ("quantile(x, 90)", "from 0 to 1"),
        ("coef(y ~ x, z)", "Choose from x and Intercept"),
        ("sigma(y ~ x | firm)", "no effects"),
        ("sigma(y ~ C(firm))", "one column of numbers"),
    ],
)
def test_mistakes_are_named(panel, expression, message):
    with pytest.raises(emf.EmfError, match=message):
        generated(expression, panel)
