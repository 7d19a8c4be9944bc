import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

WIDE = 'cols("a?")'


@pytest.fixture
def balanced():
    rng = np.random.default_rng(0)
    asset, month = np.divmod(np.arange(10 * 80), 80)
    mkt, smb, rf = rng.normal([0.02, 0.01, 0.003], [0.04, 0.03, 0.001], (80, 3))[month].T
    noise = rng.normal(size=len(asset)) * rng.uniform(0.01, 0.04, 10)[asset]
    ret = rf + (0.4 + asset / 7) * mkt + rng.normal(size=10)[asset] * smb + noise
    columns = {"ret": ret, "mkt": mkt, "smb": smb, "rf": rf, "bm": rng.normal(size=len(asset))}
    return declared(pd.DataFrame({"asset": [f"a{j}" for j in asset], "month": month, **columns}))


@pytest.fixture
def ragged(balanced):
    """Returns are missing here and there, and one month is absent altogether."""
    return declared(balanced[balanced.month != 40].sample(frac=0.93, random_state=1))


def declared(table):
    table.attrs["panel"] = ("asset", "month")
    return table


def widened(table):
    factors = table.groupby("month")[["mkt", "smb", "rf"]].first()
    wide = table.pivot_table("ret", "month", "asset").join(factors).reset_index()
    wide.attrs["panel"] = ("month",)
    return wide


def regress(rows, terms):
    """The coefficients of `ret` on a constant and the terms, and the residual variance."""
    x, y = np.column_stack([np.ones(len(rows)), *(rows[term] for term in terms)]), rows.ret.to_numpy()
    coefficients = np.linalg.lstsq(x, y)[0]
    return coefficients, np.sum((y - x @ coefficients) ** 2) / max(1, len(rows) - x.shape[1])


def slow_slopes(table, factors, extra=(), window=None, fewest=4):
    cells, histories = [], dict(list(table.groupby("asset")))
    for row in table.itertuples():
        past = histories[row.asset]
        past = past[past.month.between(row.month - window, row.month - 1)] if window else past
        if len(past) >= fewest:
            (_, *betas), idio = regress(past, factors)
            cell = {"month": row.month, "ret": row.ret, "bm": row.bm, "idio": idio, "beta2": betas[0] ** 2}
            cells.append(cell | dict(zip(factors, betas, strict=True)))
    terms, months = [*factors, *extra], pd.DataFrame(cells).groupby("month")
    return pd.DataFrame({month: regress(rows, terms)[0] for month, rows in months if len(rows) > len(terms)}).T


@pytest.mark.parametrize(
    ("spec", "textbook"),
    [
        ("mkt + smb", {"factors": ["mkt", "smb"]}),
        ("mkt, min=74", {"factors": ["mkt"], "fewest": 74}),
        ("mkt, extra=[beta2, idio, bm]", {"factors": ["mkt"], "extra": ["beta2", "idio", "bm"]}),
        (
            "mkt + smb, window=30, extra=idio",
            {"factors": ["mkt", "smb"], "extra": ["idio"], "window": 30, "fewest": 12},
        ),
    ],
)
def test_premia_and_shanken_errors_are_the_textbook_ones(ragged, spec, textbook):
    result = emf.fit(f"capm(ret ~ {spec}, rf=rf)", ragged)
    slopes = slow_slopes(ragged.assign(ret=ragged.ret - ragged.rf), **textbook)
    np.testing.assert_allclose(result.periods(), slopes, rtol=1e-6)
    np.testing.assert_allclose(result.coef(), slopes.mean(), rtol=1e-7)

    factors = ragged.groupby("month")[textbook["factors"]].first().loc[slopes.index]
    priced, bordered = slice(1, 1 + factors.shape[1]), np.zeros((slopes.shape[1],) * 2)
    bordered[priced, priced], premia = factors.cov(), slopes.mean().to_numpy()[priced]
    c = premia @ np.linalg.inv(factors.cov()) @ premia
    np.testing.assert_allclose(result.vcov(), ((1 + c) * (slopes.cov() - bordered) + bordered) / len(slopes), rtol=1e-6)

    gaps = slopes.iloc[:, priced] - factors.to_numpy()
    wald = gaps.mean() @ np.linalg.inv((1 + c) * gaps.cov() / len(gaps)) @ gaps.mean().to_numpy()
    assert result.glance()["premia_are_means"] == pytest.approx(wald / factors.shape[1])
    assert result.glance()["zero_intercept"] == pytest.approx((result.coef() / result.se())["Intercept"] ** 2)


@pytest.mark.parametrize("intercept", ["", "0 + "])
def test_rolling_without_shanken_is_fama_macbeth_on_rollbeta(ragged, assert_same, intercept):
    two_pass = emf.fit(f"capm(ret ~ {intercept}mkt, window=20, shanken=false), nw(3)", ragged)
    assert_same(two_pass, emf.fit(f"fm(ret ~ {intercept}rollbeta(ret, mkt, window=20)), nw(3)", ragged))


@pytest.mark.parametrize("options", ["rf=rf", "window=20, extra=[beta2, idio]"])
def test_wide_data_agrees_with_long(ragged, assert_same, options):
    long = emf.fit(f"capm(ret ~ mkt + smb, {options}), nw(2)", ragged)
    wide = emf.fit(f"capm({WIDE} ~ mkt + smb, {options}), nw(2)", widened(ragged))
    assert_same(wide, long)
    pd.testing.assert_series_equal(wide.glance(), long.glance())
    assert f"{790 - len(ragged)} asset-periods dropped: the return is missing." in wide.notes


def test_wide_data_needs_a_clock_only_where_order_matters(balanced, assert_same, assert_refused):
    bare = widened(balanced).drop(columns="month")
    bare.attrs = {}
    assert_same(emf.fit(f"capm({WIDE} ~ mkt)", bare), emf.fit("capm(ret ~ mkt)", balanced))
    assert_refused(f"capm({WIDE} ~ mkt, window=20)", bare, "time(")


def test_other_errors_keep_the_correction(ragged):
    later, at_once = emf.fit("capm(ret ~ mkt)", ragged).with_errors("nw(4)"), emf.fit("capm(ret ~ mkt), nw(4)", ragged)
    np.testing.assert_allclose(later.se(), at_once.se())
    pd.testing.assert_series_equal(later.glance(), at_once.glance())


def test_the_first_pass_is_each_assets_regression(ragged):
    result, each = emf.fit("capm(ret ~ mkt + smb)", ragged), emf.fit("ret ~ mkt + smb, by(asset)", ragged)
    np.testing.assert_allclose(result.betas(), each.coef()[["mkt", "smb"]])
    expected = [(r.coef()["Intercept"], r.se()["Intercept"], r.glance()["r2"], r.glance()["sigma"] ** 2) for r in each]
    np.testing.assert_allclose(result.alphas()[["alpha", "se", "r2", "idio"]], expected)


def test_grs_is_the_gain_in_the_squared_sharpe_ratio(ragged):
    def squared_sharpe(returns):
        return returns.mean() @ np.linalg.solve(returns.cov(ddof=0), returns.mean())

    shared = widened(ragged).dropna().drop(columns=["month", "rf"])
    gain, df = (1 + squared_sharpe(shared)) / (1 + squared_sharpe(shared[["mkt", "smb"]])) - 1, len(shared) - 12
    result = emf.fit("capm(ret ~ mkt + smb)", ragged)
    grs = result.tests()["grs"]
    assert (grs.statistic, grs.df, grs.df_denominator) == pytest.approx((df / 10 * gain, 10, df))
    assert f"The GRS test uses the {len(shared)} periods that all assets have." in result.notes


def test_an_absent_grs_test_is_explained(balanced):
    short = emf.fit("capm(ret ~ mkt), where(month < 11)", balanced)
    assert "grs" not in short.tests()
    assert "10 assets need over 11 periods in common, and have 11" in short.notes[-1]
    with_market = emf.fit("capm([a1, a2, a3, mkt] ~ mkt)", widened(balanced))
    assert "one asset is a combination of the factors" in with_market.notes[-1]
    assert np.isnan(with_market.alphas().loc["mkt", "statistic"])


def test_an_asset_without_betas_plays_no_part(balanced):
    result = emf.fit("capm(ret ~ mkt)", balanced[(balanced.asset != "a0") | (balanced.month < 2)])
    pd.testing.assert_series_equal(result.glance(), emf.fit('capm(ret ~ mkt), where(asset != "a0")', balanced).glance())
    assert result.notes == ["2 rows dropped: the asset has under 3 periods."]
    assert result.betas().loc["a0"].isna().all()


def test_the_market_line_is_drawn_through_the_betas_that_were_priced(balanced):
    result = emf.fit("capm(ret ~ mkt, window=20)", balanced)
    before = balanced.groupby("asset")[["ret", "mkt"]].shift()
    for _, rows in before.groupby(balanced.asset):
        balanced.loc[rows.index, "beta"] = rows.ret.rolling(20, 8).cov(rows.mkt) / rows.mkt.rolling(20, 8).var()
    used = balanced.dropna()
    assets, fitted, theory = result.estimation.plots["sml"](result)[0].series
    np.testing.assert_allclose(np.c_[assets.x, assets.y], used.groupby("asset")[["beta", "ret"]].mean())
    np.testing.assert_allclose(fitted.y, result.coef()["Intercept"] + result.coef()["mkt"] * fitted.x)
    np.testing.assert_allclose(theory.y, used.mkt.mean() * theory.x)


def test_several_factors_plot_earned_against_predicted(balanced):
    (axes,) = emf.fit("capm(ret ~ mkt + smb)", balanced).plot().axes
    assert axes.get_xlabel() == "Betas times factor means"


def test_a_negative_shanken_variance_is_refused(balanced):
    seesaw = 0.1 + 0.03 * (-1) ** balanced.month
    table = balanced.assign(mkt=seesaw, ret=balanced.ret / 100 + seesaw * (balanced.index // 80))
    with pytest.raises(emf.EmfError, match="shanken=false"):
        emf.fit("capm(ret ~ mkt), nw(5)", table).se()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("capm(ret ~ 1)", "at least one factor"),
        ("capm(ret ~ bm)", "`bm` differs across assets"),
        ("capm(ret ~ mkt + I(2*mkt))", "a combination of the others"),
        ("capm(ret ~ mkt*smb)", "An interaction"),
        ("capm(ret ~ mkt, extra=[mkt])", "`mkt` is the same for all assets"),
        ("capm(ret ~ mkt, extra=[bm, I(2*bm)])", "a term that the others determine"),
        ("capm(ret ~ mkt, min=81)", "No asset has betas"),
        ("capm(ret ~ mkt + smb, min=3)", "at least 4"),
        ("capm(ret ~ mkt), where(month == 1)", "1 period"),
        ('capm(ret ~ mkt), where(asset == "a1")', "takes 2 assets"),
    ],
)
def test_bad_specs_are_refused(balanced, assert_refused, spec, words):
    assert_refused(spec, balanced, words)


def test_bad_tables_are_refused(balanced, assert_refused):
    assert_refused("capm(ret ~ mkt), panel(asset, month)", pd.concat([balanced, balanced[:1]]), "more than one row")
    assert_refused("capm(ret ~ idio, extra=idio)", balanced.assign(idio=balanced.mkt), "called `idio`")
    assert_refused("capm(a1 ~ mkt)", widened(balanced), "several assets")
    assert_refused(f"capm({WIDE} ~ mkt, extra=smb)", widened(balanced), "long data")


def test_an_asset_that_never_sees_a_factor_move_is_dropped_for_that(balanced):
    table = declared(balanced.assign(crisis=1 * (balanced.month < 5)).query("asset != 'a0' or month >= 5"))
    note = emf.fit("capm(ret ~ mkt + crisis, shanken=false)", table).notes[0]
    assert note.startswith("75 rows dropped") and "a factor is constant" in note


@pytest.mark.parametrize("errors", ["iid", "robust"])
def test_the_second_pass_on_mean_returns(errors):
    stocks = emf.datasets.load("stocks").query("permno < permno.median()")
    result = emf.fit(f"capm(ret ~ mkt, extra=[idio], second=means), {errors}", stocks)
    by_hand = emf.fit(f"mean ~ mkt + idio, {errors}", result.alphas().join(result.betas()))
    pd.testing.assert_frame_equal(result.tidy(), by_hand.tidy())
    assert (result.nobs, result.glance()["r2"]) == (by_hand.nobs, pytest.approx(by_hand.glance()["r2"]))
