"""The distribution of Durbin and Watson's d = e'Ae / e'e, where e = Mu and u is normal noise."""

import math

import numpy as np

from emfdsl.numerics.jit import Array, Matrix, Rows

_MOST_EXACT_ROWS = 1000


def durbin_watson_tails(statistic: float, basis: Matrix, later: Rows, earlier: Rows) -> tuple[float, float]:
    """The chances of a smaller and of a larger d. `basis` is the regressors made orthonormal; A differences pairs."""
    if basis.shape[1] > _MOST_EXACT_ROWS:
        mean, variance = _moments(basis, later, earlier)
        score = (statistic - mean) / math.sqrt(2 * variance)
        return math.erfc(-score) / 2, math.erfc(score) / 2
    residual_space = np.linalg.qr(basis.T, mode="complete")[0][:, len(basis) :]
    changes = residual_space[later] - residual_space[earlier]
    below = _chance_of_negative(np.linalg.eigvalsh(changes.T @ changes) - statistic)
    return below, 1 - below


def _chance_of_negative(weights: Array) -> float:
    """Of a weighted sum of χ²(1), by Imhof (1961). Over log u his integrand is smooth and dies off both ways."""
    step = 0.04
    scaled = np.exp(np.arange(-40, 40, step))[:, None] * weights
    integrand = np.sin(np.arctan(scaled).sum(axis=1) / 2) * np.exp(-np.log1p(scaled**2).sum(axis=1) / 4)
    return float(np.clip(0.5 - step * integrand.sum() / math.pi, 0, 1))


def _moments(basis: Matrix, later: Rows, earlier: Rows) -> tuple[float, float]:
    """The exact mean and variance, from the traces of MA and (MA)²."""
    count, rows = basis.shape
    changes, applied = basis[:, later] - basis[:, earlier], np.zeros_like(basis)
    applied[:, later] += changes
    applied[:, earlier] -= changes
    inner, neighbours = changes @ changes.T, np.bincount(np.concatenate([later, earlier]))
    trace = 2 * len(later) - np.trace(inner)
    trace_of_square = neighbours @ neighbours + 2 * len(later) - 2 * np.square(applied).sum() + np.square(inner).sum()
    free = rows - count
    return float(trace / free), float(2 * (trace_of_square - trace**2 / free) / (free * (free + 2)))
