"""The structural equation, the first stages and the reduced form, each as an Estimate."""

from collections.abc import Sequence
from dataclasses import replace

from emfdsl.compiler.columns import INTERCEPT, Column
from emfdsl.estimators.iv.solvers import Structural, k_class
from emfdsl.estimators.iv.stages import Stages
from emfdsl.estimators.linear.regression import as_estimate, uncentring
from emfdsl.inference.identification import MOST, Regressors
from emfdsl.language.nodes import Name, Node, chain
from emfdsl.numerics.least_squares import Solution
from emfdsl.results.estimate import Estimate

_OF_A_LIKELIHOOD = ("loglik", "aic", "bic")


def structural_equation(title: str, stages: Stages, fit: Structural, written: Sequence[Column] = ()) -> Estimate:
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
    estimate = as_estimate(title, stages.workspace, stages.outcome, stages.y, columns, solution, stages.offset)
    statistics = {name: value for name, value in estimate.statistics.items() if name not in _OF_A_LIKELIHOOD}
    regressors = _regressors(stages, [columns[j] for j in solution.kept])
    sandwich = replace(estimate.sandwich, least_squares=None, regressors=regressors)
    return replace(estimate, statistics=statistics, sandwich=sandwich)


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
    constant = int(INTERCEPT in controls)
    return [*controls[:constant], *leading, *controls[constant:]]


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
