"""Hausman's test of random against fixed effects."""

import math

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.sample import in_memory
from emfdsl.errors import EmfError, counted
from emfdsl.estimators.entities import LevelsFit, are_constant, entity_and_time, take_out_means
from emfdsl.estimators.likelihood_ratio import refuse_other_data
from emfdsl.estimators.linear.regression import sandwich_of
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.random_effects import Components
from emfdsl.inference.covariance import covariance
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test, wald
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import UNWEIGHTED, Array
from emfdsl.numerics.least_squares import solve
from emfdsl.results.result import Result

_HYPOTHESIS = "The effects are unrelated to the regressors"
_USAGE = "Give it fe(y ~ x) and re(y ~ x), or xtlogit with model=fe and model=re."


def hausman(fixed: Result, random: Result) -> Test:
    """Test random effects against fixed effects. A small p-value speaks for fixed effects.

    It is the textbook contrast where that is valid, and otherwise the regression (Mundlak) form.
    """
    for each in (fixed, random):
        if not isinstance(each, Result) or each.estimation.derivation:
            raise EmfError("`hausman` compares fixed and random effects, as they were fitted.", hint=_USAGE)
    fixed, random = (each.in_memory("`hausman`") for each in (fixed, random))
    if _model(fixed) in ("re", "xtlogit re"):
        fixed, random = random, fixed
    if fixed.design.settings.weights or random.design.settings.weights:
        hint = "Fit both without weights, or add the regressors' entity means to `re` and `test` those."
        raise EmfError("`hausman` does not compare models that have weights.", hint=hint)
    if (_model(fixed), _model(random)) == ("xtlogit fe", "xtlogit re"):
        from emfdsl.estimators.xtlogit import random_intercept  # here, to keep `import emfdsl` quick

        random_intercept.refuse_other_logit(fixed, random)
        correspond, augmented = random_intercept.slopes_correspond, random_intercept.with_means
    else:
        _refuse_other_models(fixed, random)
        _refuse_other_regression(fixed, random)
        correspond, augmented = _slopes_correspond, _with_deviations
    errors = _errors(fixed, random)
    contrast = _contrast(fixed, random) if errors.kind == "iid" and correspond(fixed, random) else None
    return contrast or _regression_form(*augmented(random), errors)


def _model(result: Result) -> str:
    name = result.spec.estimator or "ols"
    return f"{name} {result.design.settings.own['model']}" if name == "xtlogit" else name


def _parts(random: Result) -> tuple[LevelsFit, Components]:
    fitted, components = random.estimation.rows, random.estimation.details
    assert isinstance(fitted, LevelsFit) and isinstance(components, Components)
    return fitted, components


def _refuse_other_models(fixed: Result, random: Result) -> None:
    if _model(random) != "re" or _model(fixed) not in ("fe", "ols", "pooled"):
        raise EmfError("`hausman` compares fixed and random effects.", hint=_USAGE)
    if fixed.design.equation.instruments or random.design.equation.instruments:
        hint = "Fit both without them. For whether they are needed, see `wu_hausman` in `tests()`."
        raise EmfError("`hausman` does not compare models that have instruments.", hint=hint)
    entity, settings = entity_and_time(random.design)[0], fixed.design.settings
    if list(fixed.overview.effects) != [str(entity)]:
        hint = "For time effects, put `C(year)` among the terms of both models."
        raise EmfError(f"The fixed-effects model must absorb `{entity}` alone.", hint=hint)
    if settings.offset is not None:
        raise EmfError("Random effects have no offset.", hint="Fit the fixed effects without it.")


def _refuse_other_regression(fixed: Result, random: Result) -> None:
    """Random effects begin with a within regression of their own, which must be the fixed-effects model."""
    (fitted, components), within = _parts(random), fixed.estimation.statistics
    hint = "Fit one formula both ways. Only regressors that are constant over time may be left out of `fe`."
    if fixed.design.equation.outcome != fitted.outcome:
        raise EmfError("The two models differ in their outcome.", hint=hint)
    # Fixed effects drop singletons, which carry nothing about the slopes.
    entity = () if fixed.design.settings.keeps_singletons else entity_and_time(random.design)[:1]
    comparable = fitted.sample.without_singletons(entity)
    refuse_other_data(fixed.design, random.design, (in_memory(fixed.estimation.sample), comparable))
    same_fit = math.isclose(within["sigma"] ** 2, components.within, rel_tol=1e-7)
    if not same_fit or within["df_resid"] != components.within_df:
        raise EmfError("The two models differ in their regressors.", hint=hint)


def _errors(fixed: Result, random: Result) -> VcovSpec:
    """The errors that either model chose over iid."""
    chosen = [each.design.errors.analytic for each in (fixed, random) if each.design.settings.errors.kind != "iid"]
    if len(set(chosen)) > 1:
        raise EmfError("The two models have different standard errors.", hint="Give both the same, by `with_errors`.")
    return chosen[0] if chosen else VcovSpec()


def _slopes_correspond(fixed: Result, random: Result) -> bool:
    """Whether a name means one slope in both. It does not where `fe` dropped a term that varies over time."""
    (fitted, components), slopes = _parts(random), fixed.coef().to_dict()
    if not slopes or slopes.keys() != components.within_slopes.keys():
        return False
    gaps = np.array([slope - components.within_slopes[name] for name, slope in slopes.items()])
    others = [column for column in fitted.columns if column.name not in slopes]
    return bool((np.abs(gaps) < 1e-4 * fixed.se()).all()) and are_constant(others, fitted.sample, components.entity)


def _contrast(fixed: Result, random: Result) -> Test | None:
    """The textbook statistic, if the difference of the covariances is positive definite."""
    names, scale = list(fixed.coef().index), fixed.se().to_numpy()
    spread = (fixed.vcov() - random.vcov().loc[names, names]).to_numpy()
    if np.linalg.eigvalsh(spread / scale / scale[:, None])[0] <= 1e-9:
        return None
    return wald(f"{_HYPOTHESIS} (Hausman)", (fixed.coef() - random.coef()[names]).to_numpy(), spread, math.inf)


def _with_deviations(random: Result) -> tuple[Array, Sandwich, Array]:
    """The quasi-demeaned regression with each regressor's deviation from its entity mean, and which those are."""
    fitted, components = _parts(random)
    workspace = Workspace(fitted.sample, (), None, INTERCEPT in fitted.columns, components.quasi_demeaned)
    y, *regressors = workspace.prepare([Column.of(fitted.outcome), *fitted.columns])
    deviations = fill(fitted.columns, fitted.sample)
    take_out_means(deviations, fitted.sample.codes(components.entity))
    negligible = np.tile([x.negligible for x in regressors], 2)
    solution = solve([*(x.values for x in regressors), *deviations], y.values, UNWEIGHTED, negligible)
    added = np.array(solution.kept) >= len(regressors)
    return solution.coefficients, sandwich_of(workspace, solution, solution.root, solution.residuals), added


def _regression_form(coefficients: Array, sandwich: Sandwich, added: Array, errors: VcovSpec) -> Test:
    if not added.any():
        raise EmfError("No regressor varies both within and between entities, so the two models cannot differ.")
    found = covariance(sandwich, errors, [""] * len(added))
    form, tested = (
        f"Hausman, in Mundlak's regression form; errors {found.description}",
        added & ~found.rests_on_one_cluster,
    )
    if unseen := int(np.count_nonzero(added & found.rests_on_one_cluster)):
        form += f"; without {counted(unseen, 'term')} that one cluster alone identifies"
    test = found.of(tested).test(f"{_HYPOTHESIS} ({form})", coefficients[tested], as_chi2=True)
    if math.isnan(test.statistic):
        hint = "Use fewer regressors, and some that vary in several clusters."
        raise EmfError(f"There are too few clusters to test {counted(int(added.sum()), 'coefficient')}.", hint=hint)
    return test
