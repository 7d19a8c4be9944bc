"""Hold `emf.fit` to R. Each folder here is an area, whose make.R wrote its values.json; see helpers.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.api.verbs import apply_verb

HERE = Path(__file__).parent
CASES = {
    f"{file.parent.name}/{name}": case
    for file in sorted(HERE.glob("*/values.json"))
    for name, case in json.loads(file.read_text(encoding="utf-8"))["cases"].items()
}


def read_table(name):
    return pd.read_csv(HERE / name) if name.endswith(".csv") else emf.datasets.load(name)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_agrees_with_r(case):
    result = emf.fit(case["spec"], read_table(case["table"]))
    if "then" in case:
        result = apply_verb(result, case["then"])
    assert list(result.coef().index) == case["terms"]
    assert result.nobs == case["nobs"]
    found = {
        "coef": list(result.coef()),
        "se": list(result.se()),
        "pvalue": list(result.pvalue().dropna()),
        "lower": list(result.confint()["lower"]),
        "glance": {name: result.glance()[name] for name in case["glance"]},
    }
    assert found == {name: pytest.approx(case[name], rel=case["rtol"]) for name in found}
    if "vcov" in case:  # a covariance may be zero, so it is judged beside its two standard errors
        scale = np.outer(case["se"], case["se"])
        np.testing.assert_allclose(result.vcov() / scale, case["vcov"] / scale, rtol=0, atol=case["rtol"])
