"""Bootstrap p-values from wildboottest and pyfixest, for tests/inference/test_wild.py. Run it from the root.

Ten firms have 1,024 Rademacher draws, which both enumerate. With Webb's weights only chance separates the tools.
"""

import json
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pyfixest
from statsmodels.formula.api import ols
from wildboottest.wildboottest import wildboottest

table = pd.read_csv("emfdsl/datasets/grunfeld.csv")
table["firm"] = pd.factorize(table["firm"])[0]
slopes, checks = ["value", "capital"], []
for weights, reps in (("rademacher", 9999), ("webb", 199_999)):
    options = {"weights_type": weights, "seed": 1}
    model = ols("inv ~ value + capital", table)
    found = [wildboottest(model, B=reps, cluster=table["firm"], param=x, show=False, **options) for x in slopes]
    pvalues = {"inv ~ value + capital": [float(each["p-value"].iloc[0]) for each in found]}
    for formula in ("inv ~ value + capital | firm", "inv ~ value + capital | year"):
        fit = pyfixest.feols(formula, table, vcov={"CRV1": "firm"})
        pvalues[formula] = [float(fit.wildboottest(reps=reps, param=x, **options)["Pr(>|t|)"]) for x in slopes]
    checks += [{"formula": formula, "weights": weights, "pvalue": each} for formula, each in pvalues.items()]
values = {"made_with": [f"{name} {version(name)}" for name in ("wildboottest", "pyfixest")], "checks": checks}
Path(__file__).with_name("peers.json").write_text(json.dumps(values, indent=2) + "\n")
