"""One least-squares regression, from a workspace's columns to an Estimate.

The Estimate holds a sandwich and no standard errors: `inference` makes any covariance of that one sandwich.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column
from emfdsl.errors import EstimationError, counted, listed
from emfdsl.estimators.linear.diagnostics import diagnostic_methods
from emfdsl.estimators.linear.fitted import LinearFit, leverage, linear_fit, linear_index, net_outcome
from emfdsl.estimators.linear.workspace import AnyWorkspace, Prepared, Workspace
from emfdsl.inference.factored import Factored
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import LeastSquares, RowUnits, Sandwich
from emfdsl.inference.tests import information_criteria
from emfdsl.language.conventions import Conventions
from emfdsl.language.nodes import Node
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.numerics.least_squares import Solution, solve
from emfdsl.numerics.sums import moments, product
from emfdsl.postestimation.estimate import Estimate

_MOST_CHECKED = 3  # dropped columns, each of which takes a regression
PERFECT = "The fit is perfect, so its standard errors are rounding error."


def regress(
    title: str, workspace: AnyWorkspace, outcome: Node, columns: Sequence[Column], offset: Node | None = None
) -> Estimate:
    """Least squares of the outcome, less any offset, on the columns. Collinear ones are dropped, with a note."""
    y = prepare_outcome(workspace, outcome, columns, offset)  # this absorbs the effects, from the columns too
    solution = workspace.solve(columns, y)
    estimate = as_estimate(title, workspace, outcome, y, columns, solution, offset)
    # The wild bootstrap and the diagnostics hold for least squares alone, and not with instruments.
    linear = linear_fit(estimate)
    problem = LeastSquares(solution, linear.root, linear.weights, linear.absorber)
    sandwich = replace(estimate.sandwich, least_squares=problem)
    methods = {} if len(workspace.frequencies) else diagnostic_methods(linear)  # they would take a row for one
    return replace(estimate, sandwich=sandwich, methods=methods)


def prepare_outcome(workspace: AnyWorkspace, outcome: Node, columns: Sequence[Column], offset: Node | None) -> Prepared:
    """The outcome less its offset, which must vary. The columns are absorbed with it, in the same passes."""
    y, *_ = workspace.prepare([net_outcome(outcome, offset), *columns])
    if moments(y.values, workspace.weights)[1] <= y.negligible:
        where = " once the effects are absorbed" if workspace.effects.written and y.variation > y.negligible else ""
        rows = counted(workspace.rows, "row")
        raise EstimationError(f"The outcome `{outcome}` does not vary{where}, in {rows}.", outcome.span)
    return y


def as_estimate(
    title: str,
    workspace: AnyWorkspace,
    outcome: Node,
    y: Prepared,
    columns: Sequence[Column],
    solution: Solution,
    offset: Node | None = None,
    conventions: Conventions | None = None,
) -> Estimate:
    """A solution for the workspace's columns, by least squares or with instruments, in the user's terms."""
    weights, effects, conventions = workspace.weights, workspace.effects, conventions or workspace.rules.conventions
    kept = [columns[j] for j in solution.kept]
    notes = collinearity_notes(columns, solution.kept, workspace)
    parameters = refuse_unidentified(workspace, columns, kept, notes)

    to_written = uncentring(workspace, kept)
    coefficients, root = to_written @ solution.coefficients, to_written @ solution.root
    if INTERCEPT in kept:
        coefficients[0] += y.origin
    fit = LinearFit(outcome, offset, kept, coefficients, root, solution, effects, workspace.absorber, weights)

    squares = moments(solution.residuals, weights)[1]
    if squares <= 1e-22 * y.variation:
        notes.append(PERFECT)
    variance = squares / (workspace.observations - (0 if conventions.correction == "none" else parameters))
    statistics = _statistics(workspace, y, kept, squares, parameters, variance)
    r2_label = "R²" if workspace.has_constant else "Raw R² (no intercept)"
    labels = {"r2": r2_label, "adj_r2": "Adjusted R²", "within_r2": "Within R²", "sigma": "Root MSE"}
    return Estimate(
        title=title,
        names=[column.name for column in kept],
        coefficients=coefficients,
        sandwich=replace(sandwich_of(workspace, solution, root, solution.residuals, variance), conventions=conventions),
        sample=workspace.sample,
        statistics=statistics,
        shown={name: label for name, label in labels.items() if name in statistics},
        notes=notes,
        effects=effects.sizes(),
        rows=fit,
        indices=(linear_index(fit, columns, variance, workspace.is_transformed),),
    )


def sandwich_of(
    workspace: AnyWorkspace, solution: Solution, root: Matrix, residuals: Floats, variance: float | None = None
) -> Sandwich:
    """For the estimates that are `root` times a solution's coordinates on its whitened basis.

    The scores are the basis times these `residuals`, whose `variance` is given where it is already known.
    """
    weights, absorber = workspace.weights, workspace.absorber
    if variance is None:
        variance = moments(residuals, weights)[1] / workspace.df_resid(len(solution.kept))
    return Sandwich(
        bread=root @ solution.whitener.T,
        columns=solution.basis,
        multiplier=product(weights, residuals),
        classical=Factored.of_root(math.sqrt(variance) * root),
        units=RowUnits(workspace.sample),
        parameters=len(solution.kept),
        absorbed=workspace.effects.as_written,
        conventions=workspace.rules.conventions,
        frequencies=workspace.frequencies,
        regressors=(Regressors(solution.basis, solution.whitener, root, weights, absorber),),
        leverage=partial(leverage, solution, weights, absorber),
        summing=workspace.summing,
    )


def refuse_unidentified(
    workspace: AnyWorkspace, written: Sequence[Column], kept: Sequence[Column], notes: list[str]
) -> int:
    """Refuse a model with no regressor or too few rows. Otherwise count its parameters, the effects' among them."""
    if not kept and (written or not workspace.effects.written):
        raise EstimationError("No regressor is left to estimate.", hint="\n".join([*workspace.sample.notes(), *notes]))
    rows, parameters = workspace.observations, len(kept) + workspace.absorbed_parameters
    if rows <= parameters:
        cause = f"{counted(rows, 'row')} cannot identify {counted(parameters, 'parameter')} and their errors."
        raise EstimationError(cause, hint="\n".join([*workspace.sample.notes(), "Use fewer terms or effects."]))
    return parameters


def uncentring(workspace: AnyWorkspace, kept: Sequence[Column]) -> Matrix:
    """A fit is of centred columns. This gives its coefficients as written: the intercept takes the origins back."""
    matrix = np.eye(len(kept))
    if INTERCEPT in kept:
        matrix[0] -= [x.origin for x in workspace.prepare(kept)]
    return matrix


def collinearity_notes(columns: Sequence[Column], kept: list[int], workspace: AnyWorkspace) -> list[str]:
    by_cause: dict[str, list[str]] = {}
    checked = 0
    for j in sorted(set(range(len(columns))) - set(kept)):
        (x,) = workspace.prepare([columns[j]])
        if x.variation <= x.negligible:
            cause = f"no variation in the {'data that is fitted' if workspace.is_transformed else 'sample'}"
        elif moments(x.values, workspace.weights)[1] <= x.negligible:
            cause = "collinear with the absorbed effects"
        else:
            cause = "collinear with earlier terms" + (" and the absorbed effects" if workspace.effects.written else "")
            if checked < _MOST_CHECKED and workspace.rules.is_adjustable and isinstance(workspace, Workspace):
                cause += _offer_to_keep(workspace, [columns[i] for i in kept if i < j], x)
                checked += 1
        by_cause.setdefault(cause, []).append(f"`{columns[j].name}`")
    return [f"{listed(names, most=200)} dropped: {cause}." for cause, names in by_cause.items()]


def _offer_to_keep(workspace: Workspace, earlier: Sequence[Column], x: Prepared) -> str:
    """If what the earlier columns leave of it is more than rounding error."""
    regressors = [each.values for each in workspace.prepare(earlier)]
    residuals = solve(regressors, x.values, workspace.weights, np.zeros(len(earlier))).residuals
    squares = moments(residuals, workspace.weights)[1]
    share, finest = math.sqrt(squares / x.variation), 1e-7 if len(workspace.effects.written) > 1 else 1e-11
    is_real = finest < share < workspace.rules.collinearity and squares > 1e-22 * x.origin**2 * workspace.rows
    return f", though not exactly; `collinearity(1e{math.floor(math.log10(share)) - 1})` keeps it" if is_real else ""


def _statistics(
    workspace: AnyWorkspace, y: Prepared, kept: Sequence[Column], squares: float, parameters: int, variance: float
) -> dict[str, float]:
    rows, unexplained, unit = workspace.observations, squares / y.variation, workspace.mean_weight
    loglik = -rows * (math.log(2 * math.pi * squares / unit / rows) + 1) / 2 if squares else math.inf
    if workspace.rules.conventions.likelihood_has_log_weights:
        loglik += (workspace.log_weights - rows * math.log(unit)) / 2
    statistics = {
        "r2": 1 - unexplained,
        "adj_r2": 1 - unexplained * (rows - int(workspace.has_constant)) / (rows - parameters),
        "sigma": math.sqrt(variance / unit),
        **information_criteria(loglik, parameters, rows),
        "df_resid": rows - parameters,
    }
    if workspace.effects.written:
        within = y.values
        if INTERCEPT in kept:  # slopes alone do not absorb the outcome's origin
            within = within + y.origin * workspace.prepare([INTERCEPT])[0].values
        statistics["within_r2"] = 1 - squares / moments(within, workspace.weights)[1]
    return statistics
