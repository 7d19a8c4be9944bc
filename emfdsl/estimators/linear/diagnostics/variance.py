"""Tests of the errors' variance and shape."""

import itertools

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, fill
from emfdsl.errors import EmfError, EstimationError
from emfdsl.estimators.linear.diagnostics.auxiliary import Auxiliary, Fitted
from emfdsl.inference.tests import Test
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import ONES, Floats, Matrix
from emfdsl.numerics.least_squares import measure
from emfdsl.numerics.sums import product

_CONSTANT = "The variance is constant"
_MOST_WHITE_TERMS, _MOST_WHITE_CELLS = 1000, 2.5e8
_LONG_GROUP = 20  # rows for each parameter of an effect; from here its residuals are as good as independent


def breusch_pagan(fitted: Fitted, studentize: bool = True) -> Test:
    """Breusch and Pagan (1979); studentised, Koenker (1981)."""
    if not isinstance(studentize, bool):
        raise EmfError(f"`studentize` is true or false, not {studentize!r}.")
    squares, regressors = _standardised(fitted) ** 2, _regressors(fitted)
    if studentize:
        return _constant_variance(fitted, "Breusch-Pagan", squares, regressors)
    if _dependence(fitted):
        cause = "The original Breusch-Pagan test needs independent normal residuals, and this model's are correlated."
        raise EstimationError(cause, hint="Use `breusch_pagan()`, which allows for that.")
    auxiliary = Auxiliary.on_constant("Breusch-Pagan", squares / squares.mean(), regressors, fitted.sandwich)
    return Test(f"{_CONSTANT} (Breusch-Pagan, for normal errors)", auxiliary.explained / 2, auxiliary.tested)


def white(fitted: Fitted) -> Test:
    """White (1980): Koenker's test on the regressors, their squares and their products."""
    count = sum(column != INTERCEPT for column in fitted.fit.columns)
    terms, rows = count * (count + 3) // 2, fitted.sandwich.count
    if terms > _MOST_WHITE_TERMS or terms * rows > _MOST_WHITE_CELLS:
        cause = f"White's test of {count:,} regressors would take {terms:,} terms on {rows:,} rows, which is too many."
        raise EstimationError(cause, hint="Use `breusch_pagan()`, or absorb the factors: `y ~ x | industry`.")
    regressors = _regressors(fitted)
    products = (first * second for first, second in itertools.combinations_with_replacement(regressors, 2))
    return _constant_variance(fitted, "White", _standardised(fitted) ** 2, [*regressors, *products])


def jarque_bera(fitted: Fitted) -> Test:
    """Jarque and Bera (1987)."""
    if short := _short_groups(fitted):
        cause = f"With so few rows for each `{short}`, a residual mixes its group's errors, which hides their shape."
        raise EstimationError(cause, hint=f"Jarque-Bera needs about {_LONG_GROUP} rows in a group.")
    residuals = _standardised(fitted)
    scores = (residuals - residuals.mean()) / residuals.std()
    squares = scores * scores
    skewness, excess = np.mean(squares * scores), np.mean(squares * squares) - 3
    statistic = float(len(scores) * (skewness**2 / 6 + excess**2 / 24))
    return Test(f"The errors are normal (Jarque-Bera{fitted.iid_caveat})", statistic, 2)


def _constant_variance(fitted: Fitted, name: str, squares: Floats, columns: list[Floats]) -> Test:
    if np.ptp(squares) < 1e-9:
        raise EstimationError("The residuals are all of one size, so their variance has nothing to explain.")
    auxiliary = Auxiliary.on_constant(name, squares, columns, fitted.sandwich)
    errors = _dependence(fitted)
    return auxiliary.score_test(_CONSTANT, errors) if errors else auxiliary.n_r_squared(_CONSTANT)


def _regressors(fitted: Fitted) -> list[Floats]:
    """Those that vary, standardised. The variance depends on their levels, not on what the effects leave of them."""
    fit = fitted.fit
    matrix: Matrix = fill(fit.columns, fit.absorbed.sample) if fit.absorber else np.array(fit.solution.basis)
    if len(matrix):
        extent = measure(matrix, ONES, centre=True)
        if varying := [column / column.std() for column in matrix[extent.spread > extent.negligible()]]:
            return varying
    raise EstimationError("The model has no regressor for the variance to depend on.")


def _standardised(fitted: Fitted) -> Floats:
    """Effects shrink the residuals of small groups most, which would pass for heteroskedasticity."""
    fit = fitted.fit
    if not fit.absorber:
        return fitted.residuals
    try:
        free = 1 - product(fit.weights, fit.absorber.leverage())
    except EstimationError as error:
        raise EstimationError(f"The residuals cannot be put on one scale. {error.cause}") from None
    if free.min() < 1e-9:
        cause = "The effects fit some rows perfectly, and those rows' residuals say nothing of their errors."
        raise EstimationError(cause, hint="Drop the groups that have no more rows than parameters.")
    return fitted.residuals / np.sqrt(free)


def _dependence(fitted: Fitted) -> list[VcovSpec]:
    """The errors that allow for each cause of correlation among the squared residuals."""
    declared = [fitted.errors] * (fitted.errors.kind in ("cluster", "nw", "dk"))
    short = _short_groups(fitted)
    return [*declared, VcovSpec("cluster", (short,))] if short else declared


def _short_groups(fitted: Fitted) -> Grouping | None:
    """The largest effect, if its groups are so short that their residuals are bound to each other."""
    effects = fitted.fit.absorbed
    if not effects.absorbed or fitted.sandwich.count >= _LONG_GROUP * effects.absorbed[0].parameters:
        return None
    largest = effects.absorbed[0].codes
    return next(effect.grouping for effect in effects.written if effects.sample.codes(effect.grouping) is largest)
