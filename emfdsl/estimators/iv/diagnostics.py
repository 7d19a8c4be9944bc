"""The tests of the instruments' strength and validity, and of whether they are needed."""

import math
from dataclasses import replace

import numpy as np

from emfdsl.estimators.iv.moments import excluded_covariance, last_directions, moment_covariance, sandwich_of
from emfdsl.estimators.iv.solvers import Structural, surplus_directions, surplus_moments
from emfdsl.estimators.iv.stages import Stages
from emfdsl.inference.covariance import covariance
from emfdsl.inference.sandwich import count_parameters
from emfdsl.inference.tests import Test
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.least_squares import solve
from emfdsl.numerics.sums import cross_products, moments


def first_stage_test(stages: Stages, place: int, errors: VcovSpec) -> Test:
    found = excluded_covariance(stages, stages.first[place].residuals, errors)
    hypothesis = f"The instruments do not move {stages.roles.endogenous[place].name} (first stage)"
    return found.test(hypothesis, stages.excluded[:, place])


def effective_f(stages: Stages, errors: VcovSpec) -> float:
    """Montiel Olea and Pflueger (2013), for a lone endogenous regressor."""
    explained = stages.excluded[:, 0] @ stages.excluded[:, 0]
    noise = np.trace(excluded_covariance(stages, stages.first[0].residuals, errors).matrix)
    return float(explained / noise) if noise else math.inf


def kleibergen_paap(stages: Stages, errors: VcovSpec) -> float:
    """The rk Wald statistic of Kleibergen and Paap (2006), as an F. Under iid errors it is Cragg and Donald's.

    It tests the combination of the regressors that is moved least, in the directions that the others leave free.
    """
    (rotation, triangle), count = stages.rotation, len(stages.first)
    root = np.linalg.inv(triangle)
    unexplained = cross_products([each.residuals for each in stages.first], np.sqrt(stages.workspace.weights))
    weakest = np.linalg.eigh(root.T @ unexplained @ root)[1][:, -1]
    free = np.column_stack([rotation[:, :count] @ weakest, rotation[:, count:]])
    found = excluded_covariance(stages, stages.first_residuals(root @ weakest), errors, free)
    test = found.test("", free.T @ free[:, 0], as_chi2=True)
    return test.statistic / len(stages.roles.instruments)


def anderson_rubin_test(stages: Stages, errors: VcovSpec) -> Test:
    found = excluded_covariance(stages, stages.reduced.residuals, errors)
    zero = f"{stages.roles.endogenous[0].name} has" if len(stages.first) == 1 else "The instrumented regressors have"
    return found.test(f"{zero} no effect (Anderson-Rubin)", stages.excluded[:, -1])


def sargan(stages: Stages, fit: Structural) -> Test:
    """nR², of the residuals on the instruments and controls."""
    misfit = stages.excluded @ np.append(-fit.slopes(stages), 1.0)
    explained = float(misfit @ misfit)
    total = explained + moments(stages.reduced_residuals(fit.slopes(stages)), stages.workspace.weights)[1]
    return Test(
        "The instruments agree (Sargan)", stages.rows * explained / total if total else math.nan, stages.surplus
    )


def sargan_within(stages: Stages, test: Test) -> Test:
    """With n less the degrees of freedom that the effects absorb."""
    absorbed = count_parameters(0, stages.workspace.effects.absorbed)
    hypothesis = "With n net of the effects"
    return replace(test, hypothesis=hypothesis, statistic=test.statistic * (1 - absorbed / stages.rows))


def hansen(stages: Stages, fit: Structural, errors: VcovSpec) -> Test:
    """The least value of GMM's criterion, when it is weighted by this fit's residuals."""
    found = moment_covariance(stages, surplus_directions(stages), fit.residuals(stages), errors)
    return found.test("The instruments agree (Hansen's J)", surplus_moments(stages), as_chi2=True)


def wu_hausman(stages: Stages, errors: VcovSpec) -> Test:
    """Add the first stages' residuals to least squares, and test them."""
    workspace, (controls, endogenous, *_) = stages.workspace, stages.roles
    regressors = workspace.prepare([*controls, *endogenous])
    columns = [*(x.values for x in regressors), *(each.residuals for each in stages.first)]
    negligible = np.array([x.negligible for x in (*regressors, *regressors[len(controls) :])])
    solution = solve(columns, stages.y.values, workspace.weights, negligible)
    count = sum(j >= len(regressors) for j in solution.kept)
    subject = f"{endogenous[0].name} is" if len(endogenous) == 1 else "The instrumented regressors are"
    hypothesis = f"{subject} exogenous (Wu-Hausman)"
    if not count or stages.rows <= count_parameters(len(solution.kept), workspace.effects.absorbed):
        return Test(hypothesis, math.nan, count)
    directions = last_directions(solution, count)
    found = covariance(sandwich_of(workspace, solution, directions, solution.residuals), errors, ())
    return found.test(hypothesis, directions.T @ np.linalg.solve(solution.root, solution.coefficients))
