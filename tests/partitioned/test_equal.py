"""Partitioned data gives the numbers of the same table in memory."""

import functools

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

SPECS = [
    "y ~ x + far + industry",
    "y ~ 0 + x*C(industry, ref=c), weights(w), robust",
    "y ~ x + I(2*x) + mkt | firm + month, cluster(firm, month)",
    "y ~ x + far | ticker + auditor + industry^year, weights(w), offset(z), cluster(industry, auditor, month)",
    "y ~ x | year + auditor, cluster(ticker)",
    "y ~ x, cluster(firm, month, industry)",
    "y ~ x | firm[z] + year, robust(hc0)",
    "y ~ x | firm + firm^year, cluster(ticker)",
    "y ~ x + I(industry == 'airlines'), where(year >= 2002 and month <= '2003-03' and w > 0.5)",
    "y ~ lag(x, 1:2) + diff(z) + C(lag(industry)) | auditor, where(year > 2001 and lag(w) > 0.3), cluster(firm)",
    "y ~ winsor(lag(x), 0.05, by=month) + rank(z, by=industry^year) + scale(w, by=year) | firm, where(z > -1)",
    "c(y, d) ~ csw(z, x, industry) | sw(firm, firm + month), cluster(firm)",
    "y ~ sw(z, x) | firm, common",
    "y ~ x | firm + month | d ~ z + z2, weights(w), cluster(firm, month)",
    "y ~ industry | d + x ~ z + z2 + mkt + w, robust",
    "liml(y ~ x | d ~ z + z2)",
    "gmm(y ~ x | firm | d ~ z + z2), cluster(firm)",
    "pooled(y ~ x + z)",
    "fe(y ~ x + z, effects=both), weights(w), cluster(firm)",
    "fe(y ~ x, effects=time)",
    "re(y ~ x + far + industry), cluster(industry)",
    "fm(y ~ rollbeta(y, mkt, window=10, min=5) + lag(log(w)) + winsor(lag(x), 0.01, by=month)), nw(3)",
    "fm(y ~ x + mkt + I(z*(year > 2001))), weights(w)",
    "fm(y ~ x | industry), where(year < 2003)",
    "sorts(y ~ lag(x), n=3, alpha=mkt, breaks=auditor < 6), weights(lag(w)), nw(2)",
    "sorts(y ~ x + z, n=[4, 5])",
    "logit(event ~ x + industry), weights(w), robust",
    "probit(event ~ x | firm + year), cluster(firm)",
    "poisson(count ~ x + far | firm + auditor), offset(log(w)), cluster(firm, month)",
    "y ~ x | firm + month, weights(w), where(year != 2002), dk(2)",
    "gmm(y ~ x | d + w ~ z + z2 + mkt), dk",
    "poisson(count ~ x | firm), dk(3)",
]


@pytest.fixture(scope="module")
def assert_folder_as_in_memory(folder, assert_as_in_memory):
    """Each spec is fitted once, however many tests ask for it."""
    return functools.cache(lambda spec: assert_as_in_memory(spec, folder))


@pytest.mark.parametrize("spec", SPECS)
def test_a_folder(spec, assert_folder_as_in_memory):
    assert_folder_as_in_memory(spec)


@pytest.mark.parametrize("spec", [SPECS[3], SPECS[9], SPECS[21]])
def test_a_dask_frame(spec, frame, assert_as_in_memory):
    assert_as_in_memory(spec, frame)


@pytest.mark.parametrize("spec", [SPECS[j] for j in (0, 3, 9, 13, 20, 23, 28)])
def test_values_by_row_are_lazy(spec, assert_folder_as_in_memory):
    found, expected = assert_folder_as_in_memory(spec)
    for verb in ("fitted", "resid", *["predict"] * (not spec.startswith("fm"))):
        lazy = getattr(found, verb)()
        pd.testing.assert_series_equal(
            lazy.compute().sort_index(), getattr(expected, verb)(), atol=1e-6, check_index_type=False
        )


def test_new_data_and_effects(table, folder, frame, assert_as_in_memory):
    found, expected = assert_as_in_memory("y ~ x + industry:z | firm + month", folder)
    pd.testing.assert_series_equal(found.predict(table.head(50)), expected.predict(table.head(50)))
    np.testing.assert_allclose(found.predict(frame).compute(), expected.predict(table))
    for name, values in expected.fixef().items():
        pd.testing.assert_series_equal(found.fixef()[name], values, check_index_type=False)
    plain, same = assert_as_in_memory("y ~ x", frame)
    pd.testing.assert_frame_equal(plain.predict(interval="prediction").compute(), same.predict(interval="prediction"))


def test_a_row_that_joins_unconnected_effects_has_no_prediction(table, tmp_path):
    table[(table.firm < 150) == (table.year == 2001)].to_parquet(tmp_path / "all.parquet")
    result = emf.fit("y ~ z | firm + year", tmp_path)
    assert list(result.predict({"z": 0.0, "firm": [101, 101], "year": [2001, 2002]}).isna()) == [False, True]


def test_further_questions(folder, assert_as_in_memory, assert_same):
    found, expected = assert_as_in_memory("y ~ x*z | firm + month", folder)
    for ask in (
        lambda r: r.with_errors("cluster(month)"),
        lambda r: r.with_errors("cluster(industry)"),
        lambda r: r.with_errors("dk(2)"),
        lambda r: r.estimate("x / z").with_errors("robust"),
        lambda r: r.margins(),
    ):
        assert_same(ask(found), ask(expected))
    assert found.jarque_bera().statistic == pytest.approx(expected.jarque_bera().statistic)
    assert emf.lrtest(emf.fit("y ~ x | firm + month", folder), found).df == 2


def test_hausman(folder, table):
    found, expected = (
        emf.hausman(*(emf.fit(f"{name}(y ~ x + z), panel(firm, month)", data) for name in ("fe", "re")))
        for data in (folder, table)
    )
    assert found.statistic == pytest.approx(expected.statistic)


AGGREGATES = [
    "y ~ compound(x, window=-4:-1, min=2) + coef(d ~ mkt, mkt, window=-inf:0) + median(z, by=month), where(w > 0.5)",
    "y ~ resid(d ~ lag(z) + lag(x, 2:3), by=auditor) + sum(z, by=industry, window=2) + last(x, by=auditor^year)",
    "y ~ I(x - mean(x, weights=w, where=z > 0)) + I(z*cor(x, far)) + resid(d ~ z + far), where(w > 0.5)",
]


@pytest.mark.parametrize("spec", AGGREGATES)
def test_aggregates_by_window_by_group_and_of_all_rows(spec, frame, assert_as_in_memory):
    assert_as_in_memory(spec, frame)
