"""Hausman's test of random against fixed effects."""

import math

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.errors import EmfError, listed
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.panel.entities import LevelsFit, entity_and_time
from emfdsl.estimators.panel.re import Components, less_means
from emfdsl.inference.covariance import covariance
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.inference.tests import Test, wald
from emfdsl.language.options import Errors
from emfdsl.numerics.jit import ONES
from emfdsl.numerics.least_squares import solve
from emfdsl.results.result import Result

_HYPOTHESIS = "The effects are unrelated to the regressors"


def hausman(fixed: Result, random: Result) -> Test:
    """Test random effects against fixed effects. A small p-value speaks for fixed effects.

    It is the textbook contrast where that is valid, and otherwise the regression (Mundlak) form.
    """
    if _model(fixed) == "re":
        fixed, random = random, fixed
    _refuse_unlike(fixed, random)
    errors = next(
        (each.design.settings.errors for each in (random, fixed) if each.design.settings.errors.kind != "iid"), Errors()
    )
    names = list(fixed.coef().index)
    if errors.kind == "iid":
        spread = (fixed.vcov() - random.vcov().loc[names, names]).to_numpy()
        scale = fixed.se().to_numpy()
        if np.linalg.eigvalsh(spread / scale / scale[:, None])[0] > 1e-9:
            return wald(f"{_HYPOTHESIS} (Hausman)", (fixed.coef() - random.coef()[names]).to_numpy(), spread, math.inf)
    return _regression_form(random, errors)


def _model(result: object) -> str | None:
    return result.spec.estimator if isinstance(result, Result) else None


def _refuse_unlike(fixed: Result, random: Result) -> None:
    if _model(random) != "re" or not isinstance(fixed, Result):
        raise EmfError("`hausman` compares fixed and random effects.", mend="Give it fe(y ~ x) and re(y ~ x).")
    entity = entity_and_time(random.design)[0]
    if list(fixed.about.effects) != [str(entity)] or fixed.about.weights:
        mend = "For time effects, put `C(year)` among the terms of both models."
        raise EmfError(f"The fixed-effects model must absorb `{entity}` alone, without weights.", mend=mend)
    first, second = fixed.design.equation, random.design.equation
    if (
        first.outcome != second.outcome
        or not len(fixed.coef())
        or not set(fixed.coef().index) <= set(random.coef().index)
    ):
        raise EmfError("The two models differ in their outcome or regressors.", mend="Fit one formula both ways.")
    # Fixed effects drop singletons, which carry nothing about the slopes.
    comparable = random.estimation.sample.without_singletons((entity,))
    if not comparable.has_same_rows(fixed.estimation.sample, first.outcome):
        raise EmfError("The two models were fitted on different rows.", mend="Give them the same data and `where`.")
    rows = random.estimation.rows
    assert isinstance(rows, LevelsFit)
    written = {part.node for column in rows.columns for part in column.parts} - set(first.terms.factors())
    entities = comparable.codes(entity)
    if varying := [
        f"`{node}`"
        for node in written
        if not entities.is_nested_in(comparable.labels(comparable.scope.labels(node)).codes)
    ]:
        raise EmfError(f"Only the random-effects model has {listed(varying)}.", mend="Fit one formula both ways.")


def _regression_form(random: Result, errors: Errors) -> Test:
    """Add each regressor's deviation from its entity mean to the quasi-demeaned regression, and test those."""
    fitted, components = random.estimation.rows, random.estimation.details
    assert isinstance(fitted, LevelsFit) and isinstance(components, Components)
    workspace = Workspace(fitted.sample, (), None, INTERCEPT in fitted.columns, components.quasi_demeaned)
    y, *regressors = workspace.prepare([Column.of(fitted.outcome), *fitted.columns])
    deviations = less_means(fill(fitted.columns, fitted.sample), components.entities)
    negligible = np.tile([x.negligible for x in regressors], 2)
    solution = solve([*(x.values for x in regressors), *deviations], y.values, ONES, negligible)
    added, residuals = np.array(solution.kept) >= len(regressors), solution.residuals
    if not added.any():
        raise EmfError("No regressor varies both within and between entities, so the two models cannot differ.")
    classical = residuals @ residuals / (len(residuals) - len(added)) * (solution.root @ solution.root.T)
    units = RowUnits(fitted.sample)
    sandwich = Sandwich(
        solution.bread, solution.basis, residuals, classical, units, len(added), leverage=solution.leverage
    )
    found = covariance(sandwich, errors, [""] * len(added))
    hypothesis = f"{_HYPOTHESIS} (Hausman, in Mundlak's regression form; errors {found.description})"
    test = wald(hypothesis, solution.coefficients[added], found.matrix[np.ix_(added, added)], math.inf)
    if math.isnan(test.statistic):
        raise EmfError(f"There are too few clusters to test {test.df} coefficients.", mend="Use fewer regressors.")
    return test
