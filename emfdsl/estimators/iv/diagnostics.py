"""Tests of weak instruments, of over-identification and of endogeneity, and the Anderson-Rubin confidence set."""

import itertools
import math
from dataclasses import replace

import numpy as np

from emfdsl.estimators.iv.equations import Structural, k_class, surplus_directions, surplus_moments
from emfdsl.estimators.iv.stages import Stages, excluded_covariance, last_directions, moment_covariance
from emfdsl.estimators.linear.regression import sandwich_of
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.inference.tests import Test
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.numerics.least_squares import solve
from emfdsl.numerics.sums import combination, cross_products, moments
from emfdsl.report.numbers import significant

Intervals = list[tuple[float, float]]
EMPTY_NOTE = "The Anderson-Rubin set is empty: no one slope agrees with all of the instruments."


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


def sargan(stages: Stages, fit: Structural) -> Test:
    """nR², of the residuals on the instruments and controls."""
    misfit = stages.excluded @ np.append(-fit.slopes(stages), 1.0)
    explained = float(misfit @ misfit)
    total = explained + moments(stages.reduced_residuals(fit.slopes(stages)), stages.workspace.weights)[1]
    statistic = stages.rows * explained / total if total else math.nan
    return Test("The instruments agree (Sargan)", statistic, stages.surplus)


def sargan_within(stages: Stages, test: Test) -> Test:
    """With n less the degrees of freedom that the effects absorb."""
    statistic = test.statistic * stages.workspace.df_resid(0) / stages.rows
    return replace(test, hypothesis="With n net of the effects", statistic=statistic)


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
    if not count or workspace.df_resid(len(solution.kept)) <= 0:
        return Test(hypothesis, math.nan, count)
    directions = last_directions(solution, count)
    found = covariance(sandwich_of(workspace, solution, directions.T, solution.residuals), errors, ())
    return found.test(hypothesis, directions.T @ np.linalg.solve(solution.root, solution.coefficients))


def anderson_rubin_test(stages: Stages, errors: VcovSpec) -> Test:
    found = excluded_covariance(stages, stages.reduced.residuals, errors)
    zero = f"{stages.roles.endogenous[0].name} has" if len(stages.first) == 1 else "The instrumented regressors have"
    return found.test(f"{zero} no effect (Anderson-Rubin)", stages.excluded[:, -1])


def confidence_set(stages: Stages, errors: VcovSpec, level: float) -> Intervals | None:
    """The slopes that the test of Anderson and Rubin (1949) does not reject, however weak the instruments.

    It is for a lone endogenous regressor, and None where the errors cannot support the test.
    The moments are linear in the slope, and their covariance quadratic. So the set's ends are roots of a matrix
    polynomial, and between two roots one test decides.
    """
    from scipy import special

    first, outcome = stages.excluded.T
    (centre,) = slopes = k_class(stages).slopes(stages)
    residuals = stages.reduced_residuals(slopes)
    # The slope is centre + unit·t, with a unit near its standard error.
    unit = math.sqrt(moments(residuals, stages.workspace.weights)[1] / stages.df_resid / (first @ first))
    values, count = np.concatenate([outcome - centre * first, -unit * first]), len(first)
    joint = _joint_covariance(stages, [residuals, -unit * stages.first[0].residuals], errors)

    def test(t: float) -> Test:
        mix = np.kron([1.0, t], np.eye(count))
        return joint.mapped(mix).test("", mix @ values)

    if math.isnan(test(0.0).statistic):
        return None
    critical = float(special.fdtri(count, joint.df, level))
    roots = _roots((count * critical * joint.matrix - np.outer(values, values)) / np.trace(joint.matrix))
    inside: Intervals = []
    for lower, upper in itertools.pairwise([-math.inf, *roots, math.inf]):
        if test(math.tan((math.atan(lower) + math.atan(upper)) / 2)).statistic <= critical:
            inside.append((inside.pop()[0] if inside and inside[-1][1] == lower else lower, upper))
    return [(centre + unit * lower, centre + unit * upper) for lower, upper in inside]


def describe_set(intervals: Intervals) -> str:
    def end(value: float, bracket: str, infinite: str) -> str:
        return bracket.format(significant(value)) if math.isfinite(value) else infinite

    pieces = (f"{end(lower, '[{}', '(-∞')}, {end(upper, '{}]', '∞)')}" for lower, upper in intervals)
    return " ∪ ".join(pieces) or "empty"


def _joint_covariance(stages: Stages, pair: list[Floats], errors: VcovSpec) -> Covariance:
    """Of two variables' excluded coordinates, from their residuals."""
    workspace, count = stages.workspace, len(stages.roles.instruments)
    sandwich = sandwich_of(workspace, stages.reduced, last_directions(stages.reduced, count).T, pair[0])
    spread = cross_products(pair, np.sqrt(workspace.weights)) / stages.df_resid
    (regressors,) = sandwich.regressors
    regressors = replace(regressors, root=np.vstack([regressors.root] * 2))
    sandwich = replace(sandwich, classical=np.kron(spread, np.eye(count)), regressors=(regressors,))
    if errors.kind != "iid":
        directions = [combination(sandwich.columns, row, len(pair[0])) for row in sandwich.bread]
        columns, multiplier = sandwich.summing.stacked(directions, pair, workspace.weights)
        sandwich = replace(sandwich, bread=np.eye(2 * count), columns=columns, multiplier=multiplier)
    return covariance(sandwich, errors, ())


def _roots(blocks: Matrix) -> list[float]:
    """Where [I, tI] blocks [I, tI]' may be singular. A complex root's real part only adds a needless cut."""
    from scipy import linalg

    count = len(blocks) // 2
    constant, cross, square = blocks[:count, :count], blocks[:count, count:], blocks[count:, count:]
    zero, one = np.zeros((count, count)), np.eye(count)
    companion = np.block([[zero, one], [-constant, -cross - cross.T]])
    roots = linalg.eigvals(companion, np.block([[one, zero], [zero, square]]))
    return sorted({float(root.real) for root in roots if np.isfinite(root)})
