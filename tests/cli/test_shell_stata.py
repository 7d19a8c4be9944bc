"""What a user of Stata types is answered with the way to say it here."""

import numpy as np
import pytest

import emfdsl as emf
from emfdsl import SpecError
from emfdsl.cli.shell.interpreter import execute
from emfdsl.cli.shell.session import Session


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("reg inv value capital", "`inv ~ value + capital`"),
        ("reg inv value if year > 1940 & !missing(x)", "`inv ~ value, where(year > 1940 and not missing(x))`"),
        (
            "quietly reg y i.g##c.x L(1/3).z D.w [pw=w], nocons",
            "`y ~ 0 + C(g)*x + lag(z, 1:3) + diff(w), weights(w), robust`",
        ),
        (
            "regress F.y c.x##c.x ib2.g [fw=n] if z < ., r",
            "`lead(y) ~ x + I(x^2) + C(g, ref=2), frequencies(n), robust, where(not missing(z))`",
        ),
        (
            "reghdfe y x, a(ind#year firm##c.t) vce(cluster firm year)",
            "`y ~ x | ind^year + firm[t], cluster(firm, year)`",
        ),
        ("xtreg inv value, fe", "`fe(inv ~ value)`. For Stata's own numbers, add `, conventions(stata)`"),
        ("xtreg inv value", "`re(inv ~ value)`"),
        (
            "ivregress liml y x (d = z w), small",
            "`liml(y ~ x | d ~ z + w)`. For Stata's own numbers, add `, conventions(stata, small)`",
        ),
        ("ivreghdfe y (d = z), absorb(firm) cluster(firm)", "`y ~ 1 | firm | d ~ z, cluster(firm)`"),
        ("newey y x, lag(4)", "`y ~ x, nw(4)`"),
        ("xtscc y x, fe lag(2)", "`fe(y ~ x), dk(2)`."),
        ("xtfmb y x", "`fm(y ~ x)`."),
        ("poisson n x, exposure(t) irr difficult", "`poisson(n ~ x), offset(log(t))`"),
        ("poisson n x, difficult", "That leaves out `difficult`"),
        ("xtlogit y x, pa", "`xtlogit(y ~ x, model=pa)`"),
        ("arima y, arima(1,1,0)", "`arima(y ~ 1, order=[1, 1, 0], drift)`"),
        ("rdrobust y x, c(5)", "`rd(y ~ x, cutoff=5)`"),
        ("anova y a##b c.x", "`anova(y ~ C(a)*C(b) + x, type=3)`"),
        ("logit big value", "`logit(big ~ value)`"),
        ("merge m:1 year using factors", "join FILE"),
        ("eststo m1: reg inv value", "`m1 = inv ~ value`"),
        ("bysort firm: reg inv value", "`inv ~ value, by(firm)`"),
        ("bysort firm: egen m = mean(inv)", "mean(x, by=g)"),
        ("regress inv c.value#c.capital", "`inv ~ value:capital`"),
        ("reg y x, vce(jackknife, mse cluster(g))", "`y ~ x, jackknife(g)`."),
        ("xtreg y x, fe vce(bootstrap, reps(50))", "`fe(y ~ x), bootstrap(firm, reps=50)`."),
        ("reg y x z1-z9 in 1/9 if L.z > 0, vce(hc2 g)", "where(lag(z) > 0)`"),
        ("reg y x z1-z9 in 1/9, vce(hc2 g)", "leaves out `z1-z9`, `in 1/9` and `vce(hc2 g)`"),
        ("qreg y x, quantile(25)", "`qreg(y ~ x, q=[0.25])`"),
        ("qreg y x", "`qreg(y ~ x)`"),
        ("tobit y x, ll(0)", "`tobit(y ~ x, lower=0)`"),
        ("margins, dydx(*)", "Write `margins`."),
        ("esttab m1 m2 using t.tex, se", "`table m1 m2 > t.tex`"),
        ("gen q = inv[_n-1]", "`lag(inv, 1)`"),
        ("stcox x", "nothing here for Stata's `stcox`"),
        ("rreg inv value", "nothing here for Stata's `rreg`"),
        ("inv ~ value, cluster(firm) where(year > 1940)", "Put `,` before `where`"),
    ],
)
def test_habit(line, hint):
    session = Session()
    execute(session, "use grunfeld")
    with pytest.raises(SpecError) as caught:
        execute(session, line)
    assert hint in str(caught.value)


def test_a_column_may_have_the_name_of_a_stata_command():
    session = Session()
    for line in ("use grunfeld", "generate drop = inv"):
        execute(session, line)
    assert execute(session, "drop ~ value").nobs == 200


def test_a_comma_may_follow_a_verb():
    session = Session()
    for line in ("use grunfeld", "inv ~ value*capital"):
        execute(session, line)
    assert execute(session, "margins, by(firm)").coef().equals(execute(session, "margins by=firm").coef())


def test_help_gives_each_meaning_of_an_option():
    page = execute(Session(), "help n")
    assert "An option of: power\n" in page
    assert page.endswith("An option of: sorts")


GRUNFELD = emf.datasets.load("grunfeld")


def after(script):
    """The session, and what its last line gave."""
    session = Session()
    return session, [execute(session, line) for line in ["use grunfeld", *script.split(";")]][-1]


def kept(script, name):
    return after(script)[0].table.numbers(name)


def test_predict_keeps_columns_that_add_up_to_the_outcome():
    script = "m = inv ~ lag(value) | firm, where(year < 1950); inv ~ 1; m.predict yhat; m.predict e, resid"
    fitted, errors = kept(script, "yhat"), kept(script, "e")
    assert np.array_equal(np.isfinite(fitted), GRUNFELD.year > 1935)
    used = np.isfinite(errors)
    assert np.array_equal(used, GRUNFELD.year.between(1936, 1949))
    np.testing.assert_allclose((fitted + errors)[used], GRUNFELD.inv[used])


def test_predict_reads_the_columns_as_they_now_stand():
    found = kept("inv ~ value; replace value = 2 * value; predict yhat if year > 1950", "yhat")
    line = np.polyval(np.polyfit(GRUNFELD.value, GRUNFELD.inv, 1), 2 * GRUNFELD.value)
    np.testing.assert_allclose(found, np.where(GRUNFELD.year > 1950, line, np.nan))


def test_residuals_find_their_rows_in_any_order_and_under_a_repeated_index():
    shuffled = GRUNFELD.sample(frac=1, random_state=1)
    session = Session(variables={"df": shuffled.set_axis([0] * 200)})
    for line in ("use df", "inv ~ 1 | firm", "predict e, residuals"):
        execute(session, line)
    expected = shuffled.inv - shuffled.groupby("firm").inv.transform("mean")
    np.testing.assert_allclose(session.table.numbers("e"), expected, atol=1e-9)


def test_predict_still_takes_a_table():
    session, found = after("inv ~ value; predict grunfeld")
    assert len(found) == 200 and "grunfeld" not in session.columns


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("inv ~ value; predict inv", "already a column"),
        ("inv ~ value; predict s, stdp", "cannot take `stdp`"),
        ("inv ~ value, by(firm); predict yhat", "several models"),
        ("sur(inv ~ value, capital ~ value); predict yhat", "several outcomes"),
        ("sur(inv ~ value, capital ~ value); predict e, residuals", "several outcomes"),
        ("inv ~ value; use grunfeld; predict e, residuals", "other rows than this table"),
        ("correlate inv", "two or more"),
        ("correlate inv log(-value)", "Fewer than two rows"),
    ],
)
def test_refusal(script, message):
    with pytest.raises(emf.EmfError, match=message):
        after(script)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("value log(capital)", "value = 0, log(capital) = 0"),
        ("(value = 0.1) (log(capital) = 1)", "value = 0.1, log(capital) = 1"),
        ("value -log(capital)", "value = log(capital)"),
        ("book value", "`book value` = 0"),
    ],
)
def test_restrictions_may_be_listed_with_spaces(typed, meant):
    session, result = after("generate `book value` = year; inv ~ value + log(capital) + `book value`")
    assert execute(session, f"test {typed}").statistic == pytest.approx(result.test(meant).statistic)


def test_summarize_in_detail():
    row = after("sum inv, detail")[1].to_frame().loc["inv"]
    assert row["p99"] == pytest.approx(GRUNFELD.inv.quantile(0.99)) and "kurtosis" in row


def test_correlate_uses_the_complete_rows():
    found = after("corr inv value lag(capital) if year < 1950")[1]
    rows = GRUNFELD[GRUNFELD.year.between(1936, 1949)]
    assert found.to_frame().loc["inv", "value"] == pytest.approx(np.corrcoef(rows.inv, rows.value)[0, 1])
    assert "On 140 of 150 rows." in str(found)


def test_a_mean_reaches_the_rows_that_lack_a_value():
    script = "generate x = inv if year > 1940; generate own = mean(x, by=firm); generate all = mean(x)"
    x = GRUNFELD.inv.where(GRUNFELD.year > 1940)
    np.testing.assert_allclose(kept(script, "own"), x.groupby(GRUNFELD.firm).transform("mean"))
    np.testing.assert_allclose(kept(script, "all"), np.full(200, x.mean()))
