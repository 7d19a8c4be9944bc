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
    ],
)
def test_what_is_dated_wrongly_is_refused(spec, line):
    table = market().assign(next=lambda table: table.groupby("stock").ret.shift(-1))
    assert offered(spec, table.sample(frac=0.95, random_state=0))[1] == line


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
    ],
)
def test_what_is_dated_rightly_or_on_purpose_runs(spec):
    table = market()
    by_stock = table.groupby("stock")[["ret", "mkt", "smb", "mcap"]]
    table = table.join(by_stock.shift(-1).add_suffix("_next")).join(by_stock.shift(1).add_suffix("_last"))
    assert emf.fit(spec, table, panel=PANEL).nobs >= len(table) - 60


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
