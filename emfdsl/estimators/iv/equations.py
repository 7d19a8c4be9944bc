"""The structural equation, solved by a k-class estimator (2SLS, LIML) or by efficient GMM.

It, the first stages and the reduced form each become an Estimate here.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column
from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.iv.stages import Stages, moment_covariance
from emfdsl.estimators.linear.regression import as_estimate, uncentring
from emfdsl.inference.covariance import describe
from emfdsl.inference.identification import MOST, Regressors
from emfdsl.language.conventions import Conventions
from emfdsl.language.nodes import Name, Node, chain
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.least_squares import Solution
from emfdsl.numerics.sums import combination, cross_products
from emfdsl.postestimation.estimate import Estimate

_OF_A_LIKELIHOOD = ("loglik", "aic", "bic")


class Structural(NamedTuple):
    """The structural equation: the controls, and then the endogenous regressors."""

    coefficients: Array
    root: Matrix  # the coefficients move by root @ loadings.T times the moments
    loadings: Matrix

    def slopes(self, stages: Stages) -> Array:
        """Of the endogenous regressors."""
        return self.coefficients[len(stages.roles.controls) :]

    def residuals(self, stages: Stages) -> Floats:
        regressors = stages.workspace.prepare([*stages.roles.controls, *stages.roles.endogenous])
        columns = [x.values for x in (stages.y, *regressors)]
        return combination(columns, np.concatenate([[1.0], -self.coefficients]), len(columns[0]))


def k_class(stages: Stages, excess: float = 0.0) -> Structural:
    """The estimator with κ = 1 + `excess`, as a step from 2SLS, where κ = 1."""
    controls, count = len(stages.roles.controls), len(stages.first)
    fitted = _turned(stages)[:, : controls + count]
    root = np.zeros((controls + count,) * 2)
    root[controls:, controls:] = np.linalg.inv(stages.rotation[1])
    root[:controls, :controls] = stages.reduced.root[:controls, :controls]
    root[:controls, controls:] = (
        -root[:controls, :controls] @ stages.coordinates[:controls, :-1] @ root[controls:, controls:]
    )
    coefficients = root @ (fitted.T @ stages.coordinates[:, -1])
    if not excess:
        return Structural(coefficients, root, fitted)
    unexplained, stretch = _unexplained(stages), np.eye(controls + count)
    eigenvalues, vectors = np.linalg.eigh(np.eye(count) - excess * unexplained[:-1, :-1])
    if eigenvalues[0] < 1e-12:
        raise EstimationError("LIML has no finite estimate on this sample.", hint="Add `fuller=1`.")
    stretch[controls:, controls:] = vectors / np.sqrt(eigenvalues)
    step = -excess * stretch @ stretch[controls:].T @ unexplained[:-1, -1]
    return Structural(coefficients + root @ step, root @ stretch, fitted @ stretch)


def liml_excess(stages: Stages) -> float:
    """κ − 1: the least ratio of explained to unexplained squares, over all combinations of outcome and regressors."""
    # The reciprocal is sought, as it is defined even where the instruments explain a combination entirely.
    if not (misfit := np.linalg.norm(surplus_moments(stages))):
        return 0.0
    scale = np.append(np.ones(len(stages.first)), 1 / misfit)
    largest = np.linalg.eigvalsh(_unexplained(stages) * scale * scale[:, None])[-1]
    if largest < 1e-14:
        cause = "LIML is undefined: the instruments explain the outcome and the regressors entirely."
        raise EstimationError(cause, hint="Look for an identity among the variables.")
    return float(1 / largest)


def efficient_gmm(stages: Stages, errors: VcovSpec) -> Structural:
    """Take out of 2SLS what the surplus moments predict of it. Only their covariance needs an inverse."""
    start = k_class(stages)
    if not stages.surplus:
        return start
    count, directions, surplus = len(start.coefficients), _turned(stages), surplus_moments(stages)
    found = moment_covariance(stages, directions, start.residuals(stages), errors)
    own = found.of(slice(count, None))
    if math.isnan(own.test("", surplus).statistic) or np.isnan(found.matrix).any():
        restrictions = counted(stages.surplus, "over-identifying restriction")
        cause = f"GMM cannot weight its {restrictions}: their covariance ({describe(errors)}) is singular."
        raise EstimationError(cause, errors.span, "Use fewer instruments or more clusters, or fit 2SLS.")
    prediction = np.linalg.solve(own.matrix, found.matrix[count:, :count])
    return Structural(
        start.coefficients - start.root @ (surplus @ prediction),
        start.root,
        start.loadings - directions[:, count:] @ prediction,
    )


def surplus_directions(stages: Stages) -> Matrix:
    """Those that no coefficient can fit."""
    return _turned(stages)[:, len(stages.roles.controls) + len(stages.first) :]


def surplus_moments(stages: Stages) -> Array:
    return surplus_directions(stages).T @ stages.coordinates[:, -1]


def _turned(stages: Stages) -> Matrix:
    """The directions of the controls, then those of the first stages' fits, then the surplus ones."""
    controls, directions = len(stages.roles.controls), np.eye(len(stages.coordinates))
    directions[controls:, controls:] = stages.rotation[0]
    return directions


def _unexplained(stages: Stages) -> Matrix:
    """Cross-products of the first stages' residuals, scaled as their fits are to be orthonormal, and of 2SLS's."""
    residuals = [each.residuals for each in stages.first]
    residuals.append(stages.reduced_residuals(k_class(stages).slopes(stages)))
    scale = np.eye(len(residuals))
    scale[:-1, :-1] = np.linalg.inv(stages.rotation[1])
    return scale.T @ cross_products(residuals, np.sqrt(stages.workspace.weights)) @ scale


def structural_equation(
    title: str, stages: Stages, fit: Structural, written: Sequence[Column] = (), conventions: Conventions | None = None
) -> Estimate:
    """`written` has the regressors that were dropped too, so that they are noted."""
    controls, endogenous, *_ = stages.roles
    solved, reduced = [*controls, *endogenous], stages.reduced
    # The scores are the instruments' own, which the bread combines: no fitted regressor is ever formed.
    solution = Solution(
        kept=[],
        coefficients=fit.coefficients,
        residuals=fit.residuals(stages),
        root=fit.root,
        basis=reduced.basis,
        whitener=reduced.whitener @ fit.loadings,
    )
    columns = written or in_printed_order(controls, endogenous)
    solution = _reordered(solution, solved, columns)
    estimate = as_estimate(
        title, stages.workspace, stages.outcome, stages.y, columns, solution, stages.offset, conventions
    )
    statistics = {name: value for name, value in estimate.statistics.items() if name not in _OF_A_LIKELIHOOD}
    regressors = _regressors(stages, [columns[j] for j in solution.kept])
    return replace(estimate, statistics=statistics, sandwich=replace(estimate.sandwich, regressors=regressors))


def _regressors(stages: Stages, kept: list[Column]) -> tuple[Regressors, Regressors]:
    """A coefficient may rest on one cluster through the first stages' fits, or through the regressors themselves."""
    workspace, fit, solved = stages.workspace, k_class(stages), [*stages.roles.controls, *stages.roles.endogenous]
    places = {column: j for j, column in enumerate(solved)}
    root = uncentring(workspace, kept) @ fit.root[[places[column] for column in kept]]
    whitener = stages.reduced.whitener @ fit.loadings
    fitted = Regressors(stages.reduced.basis, whitener, root, workspace.weights, workspace.absorber)
    own = replace(fitted, columns=[x.values for x in workspace.prepare(solved)], whitener=fit.root)
    return replace(fitted, tolerated=MOST), own  # a first stage's fit holds a little of every control


def reduced_form(stages: Stages) -> Estimate:
    columns, solution = _on_instruments(stages, stages.reduced)
    return as_estimate("Reduced form", stages.workspace, stages.outcome, stages.y, columns, solution, stages.offset)


def first_stage(stages: Stages, place: int) -> Estimate:
    column = stages.roles.endogenous[place]
    columns, solution = _on_instruments(stages, stages.first[place])
    (y,) = stages.workspace.prepare([column])
    estimate = as_estimate("First stage", stages.workspace, as_outcome(column), y, columns, solution)
    return estimate if _is_expression(column) else replace(estimate, rows=None, indices=(), methods={})


def as_outcome(column: Column) -> Node:
    """A dummy or a column of a basis is no expression, and has only its name."""
    return chain("*", (part.node for part in column.parts)) if _is_expression(column) else Name(column.name)


def in_printed_order(controls: list[Column], leading: list[Column]) -> list[Column]:
    """As in fixest: the intercept, the columns of interest, and then the other controls."""
    if INTERCEPT in controls:
        return [INTERCEPT, *leading, *controls[1:]]
    return [*leading, *controls]


def _is_expression(column: Column) -> bool:
    return all(part.choice is None for part in column.parts)


def _on_instruments(stages: Stages, solution: Solution) -> tuple[list[Column], Solution]:
    controls, _, instruments, _ = stages.roles
    columns = in_printed_order(controls, instruments)
    return columns, _reordered(solution, [*controls, *instruments], columns)


def _reordered(solution: Solution, solved: Sequence[Column], wanted: Sequence[Column]) -> Solution:
    places = {column: j for j, column in enumerate(solved)}
    kept = [j for j, column in enumerate(wanted) if column in places]
    order = [places[wanted[j]] for j in kept]
    return replace(solution, kept=kept, coefficients=solution.coefficients[order], root=solution.root[order])
