"""Hold analyses of variance and power to R. classic/make.R wrote the values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

HERE = Path(__file__).parent
VALUES = json.loads((HERE / "classic/tables.json").read_text(encoding="utf-8"))
TABLE = pd.read_csv(HERE / "linear/messy.csv")


@pytest.mark.parametrize("spec", VALUES["anova"])
def test_terms(spec):
    tidy = emf.fit(spec, TABLE).tidy()
    for column, values in VALUES["anova"][spec].items():
        np.testing.assert_allclose(tidy[column], values, rtol=1e-7, err_msg=column)


def test_tukey():
    found, wanted = emf.fit("anova(y ~ industry)", TABLE).pairwise("industry").tidy(), VALUES["tukey"]
    np.testing.assert_allclose(found["estimate"], wanted["diff"], rtol=1e-9)
    # R's `qtukey` is accurate to four decimals, and its `ptukey` to eight.
    np.testing.assert_allclose(
        found["upper"] - found["estimate"], np.subtract(wanted["upr"], wanted["diff"]), rtol=1e-4
    )
    np.testing.assert_allclose(found["pvalue"], wanted["p adj"], atol=1e-7)


@pytest.mark.parametrize("spec", VALUES["power"])
def test_power(spec):
    assert emf.fit(spec, TABLE if "~" in spec else None).coef().item() == pytest.approx(VALUES["power"][spec], rel=1e-7)
