"""The population-averaged logit: Liang and Zeger's (1986) estimating equations, with exchangeable correlation."""

from dataclasses import replace

import numpy as np

from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.glm import binary
from emfdsl.estimators.glm.families import LOGIT
from emfdsl.estimators.xtlogit.estimates import Probabilities, as_estimate
from emfdsl.estimators.xtlogit.histories import Histories
from emfdsl.estimators.xtlogit.newton import TOLERANCE, Point
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.sums import cross_products, group_sums
from emfdsl.results.estimate import Estimate

_MOST_ITERATIONS = 200


def fit(design: Design) -> Estimate:
    histories = Histories.of(design, within=False)
    point, correlation = _solve(histories)
    estimate = as_estimate(
        "Population-averaged logit",
        design,
        Probabilities.through(LOGIT, histories, point.parameters),
        point,
        links={"averaged": LOGIT},
        statistics={"correlation": correlation},
        shown={"correlation": "Correlation within entities"},
    )
    return replace(estimate, methods=estimate.methods | binary.METHODS, plots=binary.PLOTS, findings=binary.findings)


def _solve(histories: Histories) -> tuple[Point, float]:
    coefficients, columns = histories.start, np.ascontiguousarray(histories.x.values.T)
    for _ in range(_MOST_ITERATIONS):
        point, correlation = _at(histories, columns, coefficients)
        step, length = point.step()
        if length < TOLERANCE:
            return point, correlation
        coefficients = coefficients + step
    raise EstimationError("The estimating equations reached no solution.", hint=_pooled_hint(histories))


def _at(histories: Histories, columns: Array, coefficients: Array) -> tuple[Point, float]:
    """An entity's inverse correlation is (I − c·11′)/(1 − α), so it takes only sums over its rows."""
    entities, index, sign = histories.entities, histories.index(coefficients), LOGIT.bound(histories.y)
    deviation, pearson = np.sqrt(LOGIT.slope(index)), sign * np.exp(np.minimum(-sign * index / 2, 150))
    totals, sums = group_sums([pearson], entities)[0], group_sums(columns, entities, deviation)
    alpha = _correlation(histories, pearson, totals)
    shared = sums * alpha / (1 + (entities.sizes - 1) * alpha)
    scores = group_sums(columns, entities, deviation * pearson) - shared * totals
    information = cross_products(columns, deviation) - shared @ sums.T
    return Point(coefficients, np.nan, scores.T / (1 - alpha), information / (1 - alpha)), alpha


def _correlation(histories: Histories, pearson: Floats, totals: Array) -> float:
    """The mean product of two residuals of one entity over the mean square, each less the coefficients' count."""
    sizes, count, squares = histories.entities.sizes, len(histories.columns), pearson @ pearson
    if (pairs := int(sizes @ (sizes - 1)) // 2) <= count:
        cause = f"{counted(pairs, 'pair')} of rows within a `{histories.entity}` cannot give their correlation."
        raise EstimationError(cause, hint=_pooled_hint(histories))
    alpha = float((totals @ totals - squares) / 2 / (pairs - count) / squares * (len(pearson) - count))
    if not -1 / (sizes.max() - 1) < alpha < 1:
        cause = f"The correlation within entities comes to {alpha:.3g}, which {sizes.max():,} rows cannot share."
        raise EstimationError(cause, hint=_pooled_hint(histories))
    return alpha


def _pooled_hint(histories: Histories) -> str:
    return f"`logit(...), cluster({histories.entity})` estimates the same coefficients without the correlation."
