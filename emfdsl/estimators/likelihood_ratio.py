"""The likelihood-ratio test of nested models."""

import numpy as np

from emfdsl.compiler.columns import INTERCEPT
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.inference.tests import Test
from emfdsl.numerics.least_squares import solve
from emfdsl.results.result import Result

_LEAST_SQUARES = (None, "ols", "pooled", "fe")


def lrtest(small: Result, big: Result) -> Test:
    """The likelihood-ratio test of a model against a larger one on the same rows, given in either order."""
    for each in (small, big):
        if not isinstance(each, Result):
            raise EmfError("`lrtest` compares two results.", mend="Write lrtest(small, big).")
        if "loglik" not in each.estimation.statistics:
            raise EmfError(f"This model ({each.about.title}) has no likelihood.", mend="Use its `test` instead.")
    small, big = sorted((small, big), key=_parameters)
    _refuse_unlike(small, big)
    statistic = 2 * (big.estimation.statistics["loglik"] - small.estimation.statistics["loglik"])
    if _parameters(small) == _parameters(big) or statistic < -1e-6 or not _is_nested(small, big):
        raise EmfError("Neither model is a special case of the other.", mend="Compare their `aic` or `bic` instead.")
    is_iid = all(each.design.settings.errors.kind == "iid" for each in (small, big))
    hypothesis = "The smaller model holds (likelihood ratio" + ", which assumes iid errors" * (not is_iid) + ")"
    return Test(hypothesis, max(0.0, statistic), _parameters(big) - _parameters(small))


def _parameters(result: Result) -> int:
    """Those that the information criteria count."""
    return round(result.estimation.statistics["aic"] / 2 + result.estimation.statistics["loglik"])


def _refuse_unlike(small: Result, big: Result) -> None:
    kinds = {"" if each.spec.estimator in _LEAST_SQUARES else each.about.title for each in (small, big)}
    if len(kinds) > 1:
        raise EmfError(f"The likelihoods of {small.about.title} and {big.about.title} cannot be compared.")
    outcome, weights = small.design.equation.outcome, small.design.settings.weights
    if outcome != big.design.equation.outcome or weights != big.design.settings.weights:
        raise EmfError("The two models differ in their outcome or weights.", mend="Change only the regressors.")
    if small.nobs != big.nobs or not small.estimation.sample.has_same_rows(big.estimation.sample, outcome):
        cause = f"The models were fitted on different samples, of {listed([f'{small.nobs:,}', f'{big.nobs:,}'])} rows."
        raise EmfError(cause, mend="Fit both in one spec with `common`, as in `y ~ a + sw0(b), common`.")


def _is_nested(small: Result, big: Result) -> bool:
    """Whether the larger model spans the smaller one's columns, as `poly(x, 2)` does `x`."""
    for inner, outer in zip(small.estimation.indices, big.estimation.indices, strict=False):
        if extra := [column for column in inner.columns if column not in outer.written]:
            effects = big.design.equation.effects
            workspace = Workspace(outer.sample, effects, None, INTERCEPT in outer.columns)
            try:
                prepared = workspace.prepare([*outer.columns, *(x for x in extra if x.parts or not outer.absorbed)])
            except SpecError:  # the larger model's table lacks one of them
                return False
            values, negligible = [x.values for x in prepared], np.array([x.negligible for x in prepared])
            if values and max(solve(values, values[0], workspace.weights, negligible).kept) >= len(outer.columns):
                return False
    return True
