"""Checks of the regressors: their functional form, and their collinearity."""

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, fill
from emfdsl.errors import EstimationError
from emfdsl.estimators.linear.diagnostics.auxiliary import Fitted
from emfdsl.inference.tests import Test
from emfdsl.numerics.jit import Floats
from emfdsl.numerics.sums import combination
from emfdsl.results.after.arguments import whole_number


def reset(fitted: Fitted, power: int = 3) -> Test:
    """Ramsey (1969), under the result's own errors."""
    powers, fit = range(2, whole_number(power, "`power`", 2, 6) + 1), fitted.fit
    if all(column == INTERCEPT for column in fit.columns):
        raise EstimationError("The model has no regressor whose form could be tested.")
    index = _index(fitted)
    if INTERCEPT in fit.columns or fit.absorbed.span_constant:
        index -= index.mean()
    index /= np.abs(index).max() or 1
    auxiliary = fitted.extended("RESET", np.array([index**each for each in powers]))
    return auxiliary.wald_test("The functional form is right", fitted.errors)


def _index(fitted: Fitted) -> Floats:
    """The regressors' part of the fitted values. Estimated effects are left out, as they hold the rows' own errors."""
    fit, solution = fitted.fit, fitted.fit.solution
    if fit.absorber:
        return fit.coefficients @ fill(fit.columns, fit.absorbed.sample)
    on_basis = solution.whitener @ np.linalg.solve(solution.root, solution.coefficients)
    return combination(solution.basis, on_basis, len(solution.residuals))


def vif(fitted: Fitted) -> pd.Series:
    """1 / (1 - R²) of each regressor on the others, net of the constant and the effects."""
    fit = fitted.fit
    slopes = [j for j, column in enumerate(fit.columns) if column != INTERCEPT]
    if not slopes:
        raise EstimationError("The model has no regressor whose variance could be inflated.")
    # These are the diagonal of the inverse of the slopes' correlations, which is root @ root.T.
    root = fit.root[slopes] / np.linalg.norm(fit.root[slopes], axis=1, keepdims=True)
    inverse = np.linalg.inv(np.linalg.qr(root.T, mode="r"))
    return pd.Series(np.square(inverse).sum(axis=1), [fit.columns[j].name for j in slopes], name="vif")
