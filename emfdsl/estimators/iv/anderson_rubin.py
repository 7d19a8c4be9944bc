"""The slopes that the test of Anderson and Rubin (1949) does not reject, however weak the instruments."""

import itertools
import math
from dataclasses import replace

import numpy as np

from emfdsl.estimators.iv.moments import last_directions, sandwich_of
from emfdsl.estimators.iv.solvers import k_class
from emfdsl.estimators.iv.stages import Stages
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.inference.tests import Test
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.numerics.sums import combination, cross_products, moments
from emfdsl.results.numbers import significant

Intervals = list[tuple[float, float]]
EMPTY_NOTE = "The Anderson-Rubin set is empty: no one slope agrees with all of the instruments."


def confidence_set(stages: Stages, errors: VcovSpec, level: float) -> Intervals | None:
    """For a lone endogenous regressor; None where the errors cannot support the test.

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
    sandwich = sandwich_of(workspace, stages.reduced, last_directions(stages.reduced, count), pair[0])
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
