"""Tests of a regression's assumptions, as methods of its result."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from emfdsl.errors import EmfError
from emfdsl.estimators.linear.diagnostics.auxiliary import Fitted
from emfdsl.estimators.linear.diagnostics.form import reset, vif
from emfdsl.estimators.linear.diagnostics.serial import breusch_godfrey, durbin_watson
from emfdsl.estimators.linear.diagnostics.variance import breusch_pagan, jarque_bera, white
from emfdsl.inference.tests import Test
from emfdsl.numerics.threads import serial_blas
from emfdsl.results.result import Result

if TYPE_CHECKING:
    from emfdsl.estimators.linear.regression import LinearFit

_TESTS: tuple[Callable[..., Test], ...] = (breusch_pagan, white, breusch_godfrey, durbin_watson, reset, jarque_bera)


def diagnostics(fitted: Fitted) -> pd.DataFrame:
    rows, refusals = {}, []
    for run in _TESTS:
        try:
            test = run(fitted)
        except EmfError as error:
            refusals.append(error)
        else:
            rows[run.__name__] = (test.hypothesis, test.distribution, test.statistic, test.pvalue)
    if not rows:
        raise EmfError(f"No diagnostic applies to this model. {refusals[0].cause}")
    with contextlib.suppress(EmfError):
        inflation = vif(fitted)
        rows["vif"] = (f"Largest variance inflation: {inflation.round(6).idxmax()}", "", inflation.max(), float("nan"))
    return pd.DataFrame.from_dict(rows, "index", columns=["hypothesis", "distribution", "statistic", "pvalue"])


def diagnostic_methods(fit: "LinearFit") -> dict[str, Callable[..., Any]]:
    """For `Estimate.methods`."""
    methods: tuple[Callable[..., Any], ...] = (*_TESTS, vif, diagnostics)
    return {method.__name__: partial(_called, method, fit) for method in methods}


def _called(method: Callable[..., Any], fit: "LinearFit", result: Result, *arguments: object) -> Any:
    with serial_blas():
        return method(Fitted(fit, result), *arguments)
