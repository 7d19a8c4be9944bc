"""The covariance of the instruments' moments, under any choice of errors."""

from dataclasses import replace

import numpy as np

from emfdsl.estimators.iv.stages import Stages
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import RowUnits, Sandwich, count_parameters
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.numerics.least_squares import Solution
from emfdsl.numerics.sums import moments, product


def sandwich_of(workspace: Workspace, solution: Solution, directions: Matrix, residuals: Floats) -> Sandwich:
    """For a regression's coordinates on some orthonormal directions, had it left these residuals."""
    weights, absorber, absorbed = workspace.weights, workspace.absorber, workspace.effects.absorbed
    df = workspace.rows - count_parameters(len(solution.kept), absorbed)
    return Sandwich(
        bread=(solution.whitener @ directions).T,
        columns=solution.basis,
        multiplier=product(weights, residuals),
        classical=moments(residuals, weights)[1] / df * np.eye(directions.shape[1]),
        units=RowUnits(workspace.sample),
        parameters=len(solution.kept),
        absorbed=absorbed,
        regressors=(Regressors(solution.basis, solution.whitener, directions.T, weights, absorber),),
        summing=workspace.summing,
        leverage=lambda: product(weights, solution.leverage() + (absorber.leverage() if absorber else 0)),
    )


def last_directions(solution: Solution, count: int) -> Matrix:
    """Those that a regression's last columns add."""
    return np.eye(len(solution.kept))[:, len(solution.kept) - count :]


def excluded_covariance(
    stages: Stages, residuals: Floats, errors: VcovSpec, within: Matrix | None = None
) -> Covariance:
    """Of a variable's excluded coordinates, or of those along the columns of `within`, from its residuals."""
    directions = last_directions(stages.reduced, len(stages.roles.instruments))
    directions = directions if within is None else directions @ within
    return covariance(sandwich_of(stages.workspace, stages.reduced, directions, residuals), errors, ())


def moment_covariance(stages: Stages, directions: Matrix, residuals: Floats, errors: VcovSpec) -> Covariance:
    """GMM's, from structural residuals. Of the usual corrections only the one for absorbed effects is kept."""
    sandwich = replace(sandwich_of(stages.workspace, stages.reduced, directions, residuals), regressors=())
    if errors.kind.startswith("hc"):
        return covariance(replace(sandwich, parameters=0), VcovSpec("hc1"), ())
    found = covariance(replace(sandwich, parameters=int(not stages.workspace.effects.span_constant)), errors, ())
    return found.times(found.df / (found.df + 1))
