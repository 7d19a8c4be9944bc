"""Diagnostics from statsmodels, for tests/estimators/test_diagnostics.py. Run it from the repository's root."""

import json
from pathlib import Path

import pandas as pd
import statsmodels
from statsmodels.formula.api import ols
from statsmodels.stats import diagnostic, stattools

fit = ols("unemployment ~ tbill + cpi", pd.read_csv("emfdsl/datasets/macro.csv")).fit()
reset = diagnostic.linear_reset(fit, use_f=True)
tests = {
    "breusch_pagan": diagnostic.het_breuschpagan(fit.resid, fit.model.exog),
    "white": diagnostic.het_white(fit.resid, fit.model.exog),
    "breusch_godfrey 3": diagnostic.acorr_breusch_godfrey(fit, 3),
    "jarque_bera": stattools.jarque_bera(fit.resid),
    "reset": (reset.fvalue, reset.pvalue),
}
model = {"table": "macro", "spec": "unemployment ~ tbill + cpi, time(quarter)"}
checks = [{**model, "call": call, "statistic": [test[0]], "pvalue": float(test[1])} for call, test in tests.items()]
checks.append({**model, "call": "durbin_watson", "statistic": [stattools.durbin_watson(fit.resid)]})
values = {"made_with": [f"statsmodels {statsmodels.__version__}"], "checks": checks}
Path(__file__).with_name("statsmodels.json").write_text(json.dumps(values, indent=2) + "\n")
