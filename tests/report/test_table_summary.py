import numpy as np
import pandas as pd
import pytest
import scipy.stats

import emfdsl as emf


def test_agrees_with_pandas(panel):
    panel.loc[:9, "x"] = np.nan
    found = emf.summarize(panel, ["x", "log(w)"]).to_frame()
    np.testing.assert_allclose(found, [panel.x.describe(), np.log(panel.w).describe()])


def test_groups_conditions_and_chosen_statistics(panel):
    table = emf.summarize(panel, "x", where="year > 2003", by="industry", statistics="p99.5, skewness, kurtosis")
    expected = [
        [x.quantile(0.995), scipy.stats.skew(x), scipy.stats.kurtosis(x, fisher=False)]
        for _, x in panel[panel.year > 2003].groupby("industry").x
    ]
    np.testing.assert_allclose(table.to_frame(), expected)
    assert "industry = e" in repr(table)


def test_text_gets_shares(panel):
    shares = emf.summarize(panel, "industry").to_frame()["mean"]
    np.testing.assert_allclose(shares, panel.industry.value_counts(normalize=True).sort_index())


def test_fragments_and_lags(panel):
    table = emf.summarize(panel, "@controls", define={"controls": "x + lag(z)"}, panel=("firm", "year"))
    pairs = panel.merge(panel.assign(year=panel.year + 1), on=["firm", "year"])
    np.testing.assert_allclose(table.to_frame()["mean"], [panel.x.mean(), pairs.z_y.mean()])


def test_says_what_it_leaves_out():
    data = pd.DataFrame({"Mkt-RF": [1, np.inf, 3], "none": np.nan, "day": pd.date_range("2020", periods=3)})
    table = emf.summarize(data)
    assert table.to_frame()["n"].to_dict() == {"Mkt-RF": 2, "none": 0}
    assert "categories: day" in repr(table)
    assert "1 infinite value of Mkt-RF" in repr(table)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"columns": "industy"}, "Did you mean `industry`"),
        ({"columns": []}, "no column to summarize"),
        ({"statistics": "p101"}, "no statistic `p101`"),
        ({"where": "year > 3000"}, "No row passes"),
    ],
)
def test_bad_options_are_refused(panel, options, words):
    with pytest.raises(emf.EmfError, match=words):
        emf.summarize(panel, **options)


def test_patterns_lags_and_own_functions_are_expanded():
    asked = ['log(cols("*al*"))', "lag(inv, 1:2) + twice(inv)"]
    found = emf.summarize("grunfeld", asked, functions={"twice": lambda x: 2 * x}).to_frame()
    assert list(found.index) == ["log(value)", "log(capital)", "lag(inv, 1)", "lag(inv, 2)", "twice(inv)"]
    assert list(found.iloc[:, 0]) == [200, 200, 190, 180, 200]
    assert found.iloc[-1, 1] == pytest.approx(2 * emf.datasets.load("grunfeld").inv.mean())
