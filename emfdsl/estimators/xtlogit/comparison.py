"""What Hausman's test needs of a conditional and a random-intercept logit."""

from dataclasses import replace

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, fill
from emfdsl.errors import EmfError, EstimationError
from emfdsl.estimators.entities import are_constant, entity_means
from emfdsl.estimators.likelihood_ratio import refuse_other_data
from emfdsl.estimators.xtlogit.estimates import as_written, sandwich_of
from emfdsl.estimators.xtlogit.histories import Histories, Regressors
from emfdsl.estimators.xtlogit.quadrature import maximise
from emfdsl.inference.sandwich import Sandwich
from emfdsl.numerics.jit import ONES, Array
from emfdsl.numerics.least_squares import measure, solve
from emfdsl.results.result import Result


def refuse_other_logit(fixed: Result, random: Result) -> None:
    mixed = random.estimation.details
    hint = "Fit one formula both ways. Only regressors that are constant over time may be left out of `model=fe`."
    parts = [
        (x.estimation.details.outcome, x.design.settings.offset, x.estimation.details.entity) for x in (fixed, random)
    ]
    if parts[0] != parts[1]:
        raise EmfError("The two models differ in their outcome, offset or entity.", hint=hint)
    refuse_other_data(fixed.design, random.design, (fixed.design.sample, random.design.sample))
    terms = [set(each.design.equation.terms.terms) for each in (fixed, random)]
    left_out = [x for x in mixed.columns if {part.node for part in x.parts} in map(set, terms[1] - terms[0])]
    if not terms[0] <= terms[1] or not are_constant(left_out, mixed.sample, mixed.entity):
        raise EmfError("The two models differ in their regressors.", hint=hint)


def slopes_correspond(fixed: Result, random: Result) -> bool:
    """Whether a name means one slope in both. It does not where the conditional logit lost a varying column."""
    within, mixed = fixed.estimation.details, random.estimation.details
    others = [column for column in mixed.columns if column not in within.columns]
    is_subset = bool(within.columns) and set(within.columns) <= set(mixed.columns)
    return is_subset and are_constant(others, mixed.sample, mixed.entity)


def with_means(random: Result) -> tuple[Array, Sandwich, Array]:
    """The fit with each regressor's entity mean added: its coefficients, their sandwich, and which are those means."""
    histories: Histories = random.estimation.details
    entities, count = histories.entities, len(histories.columns)
    matrix = fill(histories.columns, histories.sample)
    negligible = measure(matrix, ONES, centre=False).negligible()
    matrix = np.vstack([matrix, entity_means(matrix, entities)[:, entities.values]])
    kept = solve(matrix, histories.y, ONES, np.append(np.zeros(count), negligible + 1e-20 * len(histories.y))).kept
    x = Regressors.of(matrix[kept], histories.weights, INTERCEPT in histories.columns)
    start = x.from_written(np.append(random.estimation.coefficients[:count], np.zeros(len(kept) - count)))
    histories = replace(histories, x=x)
    try:
        point = maximise(histories, np.append(start, max(0.5, random.estimation.statistics["sigma_u"]))).point
    except EstimationError:
        cause = "With the regressors' entity means the outcome is perfectly predicted, so they cannot be tested."
        raise EstimationError(cause, hint="The test needs more entities, or fewer regressors.") from None
    places = np.arange(len(point.parameters))
    return as_written(histories, point), sandwich_of(histories, point), (count <= places) & (places < len(kept))
