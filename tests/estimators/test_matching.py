import numpy as np
import pytest

import emfdsl as emf

SPEC = "match(spread ~ big_auditor + size + profit, method={})"


@pytest.fixture(scope="module")
def firms():
    return emf.datasets.load("issuers")[:800]


def test_entropy_balances_exactly(firms):
    table, (controls, treated) = emf.fit(SPEC.format("entropy"), firms).balance(), firms.groupby("big_auditor")["size"]
    np.testing.assert_allclose(table["after"], 0, atol=1e-7)
    assert table.loc["size", "before"] == pytest.approx((treated[1].mean() - controls[1].mean()) / treated[1].std())


@pytest.mark.parametrize("method", ["entropy", "ipw", "nearest"])
def test_a_regression_with_its_weights_gives_the_effect(firms, method):
    result = emf.fit(SPEC.format(method), firms)
    weighted = emf.fit("spread ~ big_auditor, weights(w)", firms.assign(w=result.weights()))
    assert weighted.coef()["big_auditor"] == pytest.approx(result.coef()["ATT"])


@pytest.mark.parametrize("terms", ["size + profit", "C(year) + debt_due"])
def test_nearest_neighbours_share_ties(firms, terms):
    scores, on = emf.fit(f"logit(big_auditor ~ {terms})", firms).fitted().to_numpy(), firms.big_auditor == 1
    gaps = np.abs(scores[on, None] - scores[~on])
    nearest = gaps <= gaps.min(axis=1, keepdims=True) + 1e-12
    expected = firms.spread[on].mean() - (nearest @ firms.spread[~on] / nearest.sum(axis=1)).mean()
    result = emf.fit(f"match(spread ~ big_auditor + {terms}, method=nearest)", firms)
    assert result.coef()["ATT"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("match(spread ~ big_auditor + I(size + 20*big_auditor))", "Balance cannot be reached"),
        ("match(spread ~ big_auditor + I(size + 20*big_auditor), method=ipw)", "no overlap"),
        ("match(spread ~ big_auditor + size, method=nearest), bootstrap", "not valid"),
        ("match(spread ~ group + size)", 'I(group != "untreated")'),
        ("match(spread ~ big_auditor*size)", "first term"),
    ],
)
def test_refusals(firms, assert_refused, spec, words):
    assert_refused(spec, firms.assign(group=np.where(firms.big_auditor, "treated", "untreated")), words)
