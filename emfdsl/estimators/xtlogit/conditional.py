"""Chamberlain's (1980) conditional logit: given an entity's number of successes, its effect drops out."""

import functools

import numpy as np

from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError
from emfdsl.estimators.xtlogit.estimates import Probabilities, as_estimate
from emfdsl.estimators.xtlogit.histories import Histories
from emfdsl.estimators.xtlogit.links import OneSuccess, WithoutIntercept
from emfdsl.estimators.xtlogit.newton import Point, ascend
from emfdsl.inference.tests import information_criteria
from emfdsl.numerics.jit import Array, Floats, Matrix, MatrixOut, Rows
from emfdsl.numerics.panel_logit import add_conditional_terms, conditional_probabilities
from emfdsl.results.estimate import Estimate


def fit(design: Design) -> Estimate:
    histories = Histories.of(design, within=True)
    x, rows = histories.x.values, len(histories.y)
    # Estimating the effects inflates the coefficients by about T/(T − 1).
    start = histories.start * (1 - histories.entities.count / rows)
    point, converged = ascend(functools.partial(_at, histories, x), start)
    if not converged:
        raise EstimationError("The conditional likelihood reached no maximum.", hint="Look for wild outliers.")
    null = _at(histories, x[:, :0].copy(), start[:0]).loglik
    statistics = information_criteria(point.loglik, len(start), rows)
    return as_estimate(
        "Conditional logit",
        design,
        Probabilities(histories, functools.partial(_given_totals, histories, point.parameters)),
        point,
        links={"one_success": OneSuccess(histories.entity), "zero_effect": WithoutIntercept()},
        statistics=statistics | {"null_loglik": null, "pseudo_r2": 1 - point.loglik / null},
        shown={"loglik": "Log-likelihood", "pseudo_r2": "Pseudo R² (McFadden)"},
    )


def _at(histories: Histories, x: Matrix, coefficients: Array) -> Point:
    index = x @ coefficients + histories.offset

    def add_terms(_: slice, starts: Rows, scores: MatrixOut, information: MatrixOut) -> float:
        return add_conditional_terms(starts, x, histories.y, index, scores, information)

    return Point(coefficients, *histories.summed(add_terms, len(coefficients)))


def _given_totals(histories: Histories, coefficients: Array) -> Floats:
    found = np.empty(len(histories.y))
    conditional_probabilities(histories.entities.starts(), histories.y, histories.index(coefficients), found)
    return found
