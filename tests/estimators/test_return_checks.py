"""Returns beside factors, rates and weights that are in other units or of other periods."""

import re

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.compiler.derived import with_column
from emfdsl.data.table import as_table

PER_YEAR = {"ME": 12, "B": 252, "YE": 1}
PANEL = ("stock", "date")


def market(frequency="ME", periods=84, rate=0.04, beta=1.0, noise=0.3, seed=0):
    """In decimals. `rate` and `noise` are yearly, and the rate is rounded as a factor library rounds it."""
    rng, per_year, stocks = np.random.default_rng(seed), PER_YEAR[frequency], 30
    mkt, smb = rng.normal([[0.07 / per_year], [0]], np.array([[0.16], [0.1]]) / per_year**0.5, (2, periods))
    rf = (rate / per_year * (1 + 0.6 * np.sin(np.arange(periods) / 9))).round(5 if frequency == "B" else 4)
    ret = rf + beta * rng.uniform(0.5, 1.5, (stocks, 1)) * mkt + rng.normal(0, noise / per_year**0.5, (stocks, periods))
    ret = np.maximum(ret, -0.9)
    common = {"date": pd.date_range("1970-01-01", periods=periods, freq=frequency), "mkt": mkt, "smb": smb, "RF": rf}
    table = pd.DataFrame({name: np.tile(values, stocks) for name, values in common.items()})
    return table.assign(
        stock=np.repeat(np.arange(stocks), periods),
        ret=ret.ravel(),
        bm=rng.normal(size=ret.size),
        prc=(np.cumprod(1 + ret, axis=1) * rng.choice([-20, 20], ret.shape)).ravel(),
        shrout=np.repeat(rng.lognormal(size=stocks), periods),
    ).assign(mcap=lambda table: table.prc.abs() * table.shrout)


def in_percent(table, *names):
    return table.assign(**{name: 100 * table[name] for name in names})


def offered(spec, table):
    """The error's text, and the first thing that it says to write."""
    with pytest.raises(emf.EmfError) as caught:
        emf.fit(spec, table, panel=PANEL)
    return str(caught.value), re.search(r"`(.+?)`", caught.value.hint)[1]


WITH_RATE = ["ret - RF ~ mkt", "fm(ret - RF ~ bm)", "sorts(ret - RF ~ bm, n=3)", "capm(ret ~ mkt, rf=RF)"]
WITH_FACTORS = ["capm(ret ~ mkt + smb)", "sorts(ret ~ bm, n=3, alpha=[mkt, smb])"]
SHAPES = [("ME", 84), ("B", 500), ("YE", 40)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spec", WITH_RATE)
@pytest.mark.parametrize(("percent", "fix"), [(["RF"], "RF/100"), (["ret", "mkt"], "RF*100")])
def test_a_rate_in_other_units_is_refused(shape, spec, percent, fix):
    table = in_percent(market(*shape), *percent)
    text, line = offered(spec, table)
    assert "percent" in text and line.endswith(fix)
    right = emf.fit(spec, table.assign(RF=table.eval(fix)), panel=PANEL)
    np.testing.assert_allclose(emf.fit(spec.replace("RF", fix), table, panel=PANEL).coef(), right.coef())
    assert emf.fit(spec.replace("RF", "I(RF)"), table, panel=PANEL).nobs == len(table)


@pytest.mark.parametrize("shape", [("ME", 84, 0.001), ("B", 500, 0.002)])
def test_a_percent_near_zero_is_known_by_its_rounding(shape):
    assert "steps of" in offered("ret - RF ~ mkt", in_percent(market(*shape), "RF"))[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_rate_in_percent_is_refused_with_no_calendar(shape, assert_refused):
    assert_refused("ret - RF ~ mkt", in_percent(market(*shape), "RF").drop(columns="date"), "percent")


@pytest.mark.parametrize(
    "spec",
    [
        "bm ~ lag(ret - RF)",
        "bm ~ mkt, where(ret - RF < 0)",
        "log(1 + ret - RF) ~ mkt",
        "ret - lag(RF) ~ mkt",
        "capm(c(ret - RF, smb) ~ mkt)",
    ],
)
def test_the_rate_is_found_within_any_expression(spec, assert_refused):
    table = in_percent(market(), "RF").query("stock == 0")
    assert_refused(spec, table, "percent", panel="date")


@pytest.mark.parametrize("name", ["ff.RF", "RF_x", "rf_m", "RF_1m", "ff_rf", "Risk-Free", "risk_free_rate", "tbill"])
def test_the_rate_is_known_under_its_usual_names(name, assert_refused):
    assert_refused(f"ret - `{name}` ~ mkt", in_percent(market(), "RF").rename(columns={"RF": name}), "percent")


@pytest.mark.parametrize("name", ["Mkt.RF", "ff.Mkt-RF", "mkt_rf", "rf_pred", "perf"])
def test_other_names_are_no_rates(name):
    table = in_percent(market(), "RF").rename(columns={"RF": name})
    assert emf.fit(f"ret - `{name}` ~ mkt", table).nobs == len(table)


@pytest.mark.parametrize("name", ["ff.SMB", "smb_y", "SMB5"])
def test_a_factor_is_known_under_its_usual_names(name):
    table = in_percent(market(), "smb").rename(columns={"smb": name})
    assert offered(f"sorts(ret ~ bm, alpha=[mkt, {name}])", table)[1] == f"alpha=[mkt, I({name}/100)]"


def test_rates_and_factors_are_known_through_renaming():
    table = as_table(in_percent(market(), "RF", "smb"))
    for name, definition in {"r0": "RF", "r1": "r0", "size": "smb", "given": "I(RF)", "ex": "ret - r1"}.items():
        table = with_column(table, name, definition)
    assert offered("ret - r1 ~ mkt", table)[1] == offered("ex ~ mkt", table)[1] == "ret - r1/100"
    assert offered("capm(ret ~ mkt + size)", table)[1] == "~ mkt + I(size/100)"
    assert emf.fit("ret - given ~ mkt", table).nobs == len(table)


@pytest.mark.parametrize(
    ("outcome", "percent", "line"),
    [
        ("-RF + ret", "RF", "-(RF/100) + ret"),
        ("(1 + ret)/(1 + RF) - 1", "RF", "(1 + ret)/(1 + RF/100) - 1"),
        ("(1 + ret)/(1 + RF) - 1", "ret", "(1 + ret/100)/(1 + RF) - 1"),
        ("log((ret + 1)/(RF + 1))", "RF", "log((ret + 1)/(RF/100 + 1))"),
        ("log(1 + ret) - log(1 + RF)", "RF", "log(1 + ret) - log(1 + RF/100)"),
    ],
)
def test_the_line_offered_for_any_arithmetic_gives_the_right_numbers(outcome, percent, line):
    table = in_percent(market(), percent)
    assert offered(f"{outcome} ~ mkt", table)[1] == line
    np.testing.assert_allclose(emf.fit(f"{line} ~ mkt", table).coef(), emf.fit(f"{outcome} ~ mkt", market()).coef())


@pytest.mark.parametrize("seed", range(5))
def test_a_short_bond_fund_in_percent_runs_beside_a_rate_near_zero(seed):
    rng = np.random.default_rng(seed)
    columns = {"ret": rng.normal(0.06, 0.15, 60), "mkt": rng.normal(1, 4, 60), "rf": np.linspace(0, 0.02, 60).round(2)}
    table = pd.DataFrame(columns).assign(date=pd.date_range("2011-01-01", periods=60, freq="ME"))
    assert emf.fit("ret - rf ~ mkt", table).nobs == 60


@pytest.mark.parametrize("name", ["exret", "ret"])
def test_the_rate_is_found_in_a_derived_column(name, assert_refused):
    table = as_table(in_percent(market(), "RF"))
    assert_refused(f"{name} ~ mkt", with_column(table, name, "ret - RF"), "percent", "ret - RF/100")
    assert emf.fit(f"{name} ~ mkt", with_column(table, name, "I(ret - RF)")).nobs == len(table)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spec", WITH_FACTORS)
@pytest.mark.parametrize("percent", [["mkt", "smb"], ["smb"], ["ret"]])
def test_factors_in_other_units_are_refused(shape, spec, percent):
    table = in_percent(market(*shape), *percent)
    text, line = offered(spec, table)
    assert "percent" in text
    mended = emf.fit(re.sub(r"~ mkt \+ smb|alpha=\[.*\]", line, spec), table, panel=PANEL)
    np.testing.assert_allclose(mended.betas(), emf.fit(spec, market(*shape), panel=PANEL).betas())


def test_a_constant_rate_is_checked_too():
    assert offered("capm(ret ~ mkt, rf=0.3)", market())[1] == "rf=0.3/100"
    assert emf.fit("capm(ret ~ mkt, rf=I(0.3))", market(), panel=PANEL).nobs == len(market())


def test_the_market_is_known_under_any_name():
    assert offered("capm(ret ~ f1)", in_percent(market(), "mkt").rename(columns={"mkt": "f1"}))[1] == "~ I(f1/100)"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("percent", [False, True])
@pytest.mark.parametrize(
    "world",
    [
        {},
        {"frequency": "B", "periods": 300},
        {"frequency": "YE", "periods": 30},
        {"periods": 8},
        {"rate": 0.0008},
        {"rate": 0.0},
        {"frequency": "B", "periods": 300, "rate": 0.002},
        {"rate": 0.8},
        {"beta": 0.02, "noise": 0.005},
        {"beta": 0.0, "noise": 0.0005},
        {"beta": 0.05, "noise": 0.02, "rate": 0.0008},
        {"frequency": "B", "periods": 300, "beta": 0.02, "noise": 0.005},
    ],
)
def test_one_unit_throughout_runs(world, percent, seed):
    table = market(**world, seed=seed)
    table = in_percent(table, "ret", "mkt", "smb", "RF") if percent else table
    for spec in ["ret - RF ~ mkt", "capm(ret ~ mkt + smb, rf=RF)", "sorts(ret ~ bm, n=3, alpha=mkt)"]:
        assert emf.fit(spec, table, panel=PANEL).nobs == len(table)


@pytest.mark.parametrize(
    "spec",
    [
        "ret ~ mkt",
        "ret - RF ~ mkt",
        "capm(ret ~ output + vix)",
        "capm(ret ~ scale(mkt))",
        "capm(ret ~ I(mkt))",
        "sorts(ret ~ bm, alpha=[I(mkt), output])",
    ],
)
def test_regressions_and_factors_that_are_no_returns_may_be_in_any_units(spec):
    table = in_percent(market(), "mkt")
    table = table.assign(output=100 * table.smb + table.mkt / 4, vix=-table.mkt)
    assert emf.fit(spec, table, panel=PANEL).nobs == len(table)


def test_the_rate_shows_that_small_excess_returns_are_in_percent():
    table = in_percent(market(beta=0.01, noise=0.002), "ret", "mkt", "RF")
    assert emf.fit("sorts(ret - RF ~ bm, alpha=mkt)", table, panel=PANEL).nobs == len(table)


def test_the_check_gives_the_model_no_panel():
    result = emf.fit("ret - RF ~ mkt", in_percent(market(rate=0.0008), "ret", "RF"))
    assert result.notes == []


@pytest.mark.parametrize(
    ("spec", "line"),
    [
        ("sorts(lead(ret) ~ bm, alpha=[mkt, smb])", "alpha=[lead(mkt), lead(smb)]"),
        ("sorts(lead(ret) ~ bm, alpha=[lead(mkt), smb])", "alpha=[lead(mkt), lead(smb)]"),
        ("sorts(lead(ret) ~ bm, alpha=[mkt, lag(mkt)])", "alpha=[lead(mkt), mkt]"),
        ("sorts(lead(ret, 3) ~ bm, alpha=lead(smb))", "alpha=[lead(smb, 3)]"),
        ("sorts(next ~ bm, alpha=[mkt, smb])", "alpha=[lead(mkt), lead(smb)]"),
        ("sorts(lead(ret) - RF ~ bm)", "lead(RF)"),
        ("capm(lead(ret) ~ mkt)", "~ lead(mkt)"),
        ("capm(lead(ret) ~ lead(mkt), rf=RF)", "lead(RF)"),
        ("sorts(ret ~ bm), weights(mcap)", "weights(lag(mcap))"),
        ("sorts(100*ret ~ bm), weights(abs(prc)*shrout)", "weights(lag(abs(prc)*shrout))"),
        ("sorts(lead(ret) ~ bm), weights(lead(mcap))", "weights(mcap)"),
        ("sorts(next ~ bm), weights(lead(mcap))", "weights(mcap)"),
        ("sorts(ret ~ bm), weights(lead(mcap))", "weights(lag(mcap))"),
        ("sorts(ret ~ bm), weights(sqrt(mcap))", "weights(lag(sqrt(mcap)))"),
        ("sorts(ret ~ bm), weights(1 + ret)", "weights(lag(1 + ret))"),
        ("sorts(ret ~ bm), weights((mcap + lag(mcap))/2)", "weights(lag((mcap + lag(mcap))/2))"),
        ("sorts(ret ~ bm), weights(mcap), where(month(date) == 1)", "weights(lag(mcap))"),
        ("sorts(ret ~ bm), weights(mcap), by(month(date))", "weights(lag(mcap))"),
        ("sorts(ret ~ bm, alpha=[lead(mkt), lead(smb)])", "alpha=[mkt, smb]"),
        ("capm(ret ~ lead(mkt, 2) + smb)", "~ mkt + smb"),
        ("capm(lead(ret) ~ I(mkt - RF))", "~ lead(I(mkt - RF))"),
    ],
)
def test_what_is_dated_wrongly_is_refused(spec, line):
    table = market().assign(next=lambda table: table.groupby("stock").ret.shift(-1))
    assert offered(spec, table.sample(frac=0.95, random_state=0))[1] == line


@pytest.mark.parametrize(("periods", "line"), [(1, "~ lead(mkt)"), (-1, "~ lag(mkt)")])
def test_a_factor_merged_one_period_off_is_refused(periods, line):
    table = market()
    assert offered("capm(ret ~ mkt)", table.assign(mkt=table.groupby("stock").mkt.shift(periods)))[1] == line


@pytest.mark.parametrize(
    ("factors", "line"),
    [
        ("mkt + smb", "~ I(lead(mkt)/100) + I(lead(smb)/100)"),
        ("I(mkt/100) + I(smb/100)", "~ lead(I(mkt/100)) + lead(I(smb/100))"),
    ],
)
def test_the_line_offered_is_right_in_both_date_and_units(factors, line):
    table = in_percent(market(), "mkt", "smb")
    assert offered(f"capm(lead(ret) ~ {factors})", table)[1] == line
    right = emf.fit("capm(lead(ret) ~ lead(mkt) + lead(smb))", market(), panel=PANEL)
    np.testing.assert_allclose(emf.fit(f"capm(lead(ret) {line})", table, panel=PANEL).betas(), right.betas())


@pytest.mark.parametrize("weight", ["last", "1/last", "1 + lag(ret)", "I(I(mcap/(1 + ret)))"])
def test_earlier_weights_run_in_months_that_are_not_adjacent(weight):
    table = market().assign(last=lambda table: table.groupby("stock").mcap.shift())
    assert emf.fit(f"sorts(ret ~ bm), weights({weight}), where(month(date) == 2)", table, panel=PANEL).nobs == 210


def test_dates_are_followed_through_derived_columns():
    table = with_column(as_table(market()[["stock", "date", "ret", "smb", "bm", "mcap"]]), "w", "I(mcap)")
    table = with_column(table, "next", "lead(ret)")
    assert offered("sorts(next ~ bm, alpha=smb)", table)[1] == "alpha=[lead(smb)]"
    assert emf.fit("sorts(ret ~ bm), weights(w)", table, panel=PANEL).nobs == len(table)


@pytest.mark.parametrize(
    "spec",
    [
        "sorts(lead(ret) ~ bm, alpha=[lead(mkt), lead(smb)]), weights(mcap)",
        "sorts(lead(ret - RF) ~ bm, alpha=[mkt_next, smb_next])",
        "sorts(lead(ret) ~ bm, alpha=[lead(mkt), mkt])",
        "sorts(lead(ret) - I(RF) ~ bm, alpha=I(mkt))",
        "sorts(ret ~ bm, alpha=[mkt, mkt_last]), weights(mcap_last)",
        "sorts(ret_next ~ bm), weights(mcap)",
        "sorts(ret ~ bm), weights(I(mcap))",
        "sorts(ret ~ bm), weights(shrout)",
        "capm(ret ~ lag(mkt))",
        "capm(ret ~ lead(mkt) + mkt + lag(mkt))",
        "capm(ret ~ mkt_next + mkt + lead(smb))",
        "capm(ret ~ I(lead(mkt)))",
        "capm(lead(ret) ~ I(I(mkt - RF)))",
        "capm(lead(ret) ~ I(lead(mkt) - lead(RF)))",
    ],
)
def test_what_is_dated_rightly_or_on_purpose_runs(spec):
    table = market()
    by_stock = table.groupby("stock")[["ret", "mkt", "smb", "mcap"]]
    table = table.join(by_stock.shift(-1).add_suffix("_next")).join(by_stock.shift(1).add_suffix("_last"))
    assert emf.fit(spec, table, panel=PANEL).nobs >= len(table) - 60


@pytest.mark.parametrize("weight", ["mcap", "1/mcap"])
def test_overlapping_returns_do_not_pass_for_weights_that_hold_them(weight):
    table = market().assign(ahead=lambda table: table.groupby("stock").mcap.shift(-12) / table.mcap - 1)
    assert emf.fit(f"sorts(ahead ~ bm), weights({weight})", table, panel=PANEL).nobs == table["ahead"].count()


def test_smooth_returns_do_not_pass_for_weights_that_hold_them():
    table = market()
    table["ret"] = table.groupby("stock").ret.transform(lambda each: each.ewm(alpha=0.1).mean())
    table["mcap"] = (1 + table.ret).groupby(table.stock).cumprod()
    table["last"] = table.groupby("stock").mcap.shift()
    assert emf.fit("sorts(ret ~ bm), weights(last)", table, panel=PANEL).nobs == table["last"].count()
    assert offered("sorts(ret ~ bm), weights(mcap)", table)[1] == "weights(lag(mcap))"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("ret - RF ~ mkt", "percent"),
        ("exret ~ mkt", "percent"),
        ("sorts(ret ~ bm, alpha=smb)", "percent"),
        ("sorts(lead(ret) ~ bm, alpha=mkt)", "lead(mkt)"),
        ("sorts(ret ~ bm), weights(mcap)", "lag(mcap)"),
    ],
)
def test_partitioned_data_is_checked_alike(spec, words, assert_refused):
    frame = pytest.importorskip("dask.dataframe").from_pandas(in_percent(market(), "RF", "smb"), npartitions=5)
    assert_refused(spec, with_column(as_table(frame), "exret", "ret - RF"), words, panel=PANEL)
