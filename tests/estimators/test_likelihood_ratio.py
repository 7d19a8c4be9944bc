"""The degrees of freedom and the nesting of models with absorbed effects or entities."""

import pytest

import emfdsl as emf
from emfdsl.estimators import likelihood_ratio


@pytest.fixture
def table(panel):
    table = panel.assign(half=panel.firm % 2, high=panel.y > 1, count=(panel.y - panel.y.min()).round())
    table.attrs["panel"] = ("firm", "year")
    return table


@pytest.mark.parametrize(
    ("model", "effects", "dummies"),
    [
        ("ols(y", "firm[year] + year", "C(year) + C(firm):year"),
        ("ols(y", "firm[z] + industry[z]", "C(firm):z"),
        ("ols(y", "firm[half] + year", "C(year)"),
        ("ols(y", "firm + industry^year + half^year", "industry:C(year) + C(half):C(year)"),
        ("poisson(count", "firm[year] + year", "C(year) + C(firm):year"),
    ],
)
def test_absorbed_effects_count_as_their_independent_dummies_do(table, model, effects, dummies):
    small, absorbed, written = (
        emf.fit(f"{model} ~ x {rest})", table) for rest in ("| firm", f"| {effects}", f"+ {dummies} | firm")
    )
    found = emf.lrtest(absorbed, small)
    assert found.df == len(written.coef()) - 1
    assert found.statistic == pytest.approx(emf.lrtest(small, written).statistic)


def test_effects_too_large_to_decompose_are_counted_by_their_connections(table, monkeypatch):
    monkeypatch.setattr(likelihood_ratio, "_MOST_RANKED", 0)
    assert emf.lrtest(*(emf.fit(f"y ~ x | firm {rest}", table) for rest in ("", "+ year + industry"))).df == 11


@pytest.mark.parametrize(
    ("small", "big", "words"),
    [
        ("y ~ x", "y ~ 0 + x + w | firm[[z]]", "special case"),
        ("y ~ x | firm", "y ~ x | firm[half]", "special case"),
        ("xtlogit(high ~ x)", "xtlogit(high ~ x + z), panel(year, firm)", "differ in their entity"),
    ],
)
def test_models_that_only_seem_nested_are_refused(table, small, big, words):
    with pytest.raises(emf.EmfError, match=words):
        emf.lrtest(emf.fit(small, table), emf.fit(big, table))


@pytest.mark.parametrize(
    ("small", "big", "df"),
    [
        ("y ~ x | industry", "y ~ x + industry | firm[[z]]", 40),
        ("y ~ x", "anova(y ~ x + industry)", 4),
    ],
)
def test_models_that_are_written_differently_may_be_nested(table, small, big, df):
    assert emf.lrtest(emf.fit(small, table), emf.fit(big, table)).df == df
