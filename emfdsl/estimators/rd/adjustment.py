"""Covariates and a fuzzy treatment both come down to a linear combination of the columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.least_squares import Polynomials, measure, solve


class Adjustment(NamedTuple):
    combinations: Matrix  # responses by columns: each response, less the covariates times their slopes
    kept: list[int]  # the covariates that the polynomials and earlier covariates do not explain


def adjust(windows: Sequence[tuple[Matrix, Polynomials]], responses: int) -> Adjustment:
    """Calonico, Cattaneo, Farrell and Titiunik (2019): each window has its own polynomial, and all share the slopes."""
    combinations = np.eye(responses, len(windows[0][0]))
    if combinations.shape[1] == responses:
        return Adjustment(combinations, [])
    weights = np.concatenate([fit.weights for _, fit in windows])
    negligible = measure(np.hstack([columns[responses:] for columns, _ in windows]), weights, False).negligible()
    partialled = np.hstack([fit.residuals(columns) for columns, fit in windows])
    for response, combination in enumerate(combinations):
        solution = solve(partialled[responses:], partialled[response], weights, negligible)
        combination[responses:][solution.kept] = -solution.coefficients
    return Adjustment(combinations, solution.kept)


def ratio_gradient(numerator: float, denominator: float) -> Array:
    return np.array([1.0, -numerator / denominator]) / denominator


def is_rounding_error(smoother: Array, values: Array, total: float) -> bool:
    """Whether a total that was made from these weights and values is zero but for rounding."""
    return bool(abs(total) <= 1e-11 * (np.abs(smoother) @ np.abs(values)))
