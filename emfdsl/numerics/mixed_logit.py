"""Integrals of logit likelihoods over an intercept σz that each run of rows shares, where z is standard normal."""

import math

import numpy as np

from emfdsl.numerics.jit import Floats, FloatsOut, Matrix, MatrixOut, Rows, kernel


@kernel
def find_modes(starts: Rows, y: Floats, index: Floats, sigma: float, peaks: MatrixOut) -> None:
    """Each run's most likely z and the spread about it, by Newton's method from the last such z, within a bracket."""
    for run in range(len(starts) - 1):
        z, low, high, last_step, curvature = peaks[run, 0], -np.inf, np.inf, np.inf, 1.0
        for _ in range(200):
            slope, curvature = -z, 1.0
            for row in range(starts[run], starts[run + 1]):
                probability = 1 / (1 + math.exp(-index[row] - sigma * z))
                slope += sigma * (y[row] - probability)
                curvature += sigma**2 * probability * (1 - probability)
            # The curvature is at least one, so the mode is within `slope` of here.
            low, high = max(low, min(z, z + slope)), min(high, max(z, z + slope))
            step = slope / curvature
            if abs(step) > abs(last_step) / 2 or not low <= z + step <= high:
                step = (low + high) / 2 - z
            z, last_step = z + step, step
            if step**2 * curvature < 1e-14:
                break
        peaks[run, 0], peaks[run, 1] = z, 1 / math.sqrt(curvature)


@kernel
def add_integrated_terms(
    starts: Rows,
    x: Matrix,
    y: Floats,
    index: Floats,
    sigma: float,
    peaks: Matrix,
    rule: Matrix,
    scores: MatrixOut,
    information: MatrixOut,
) -> float:
    """Returns the log-likelihood, by the `rule` (nodes, and log weights over the density) moved to each run's peak.

    The derivatives are in x's coefficients and then σ. They are the posterior mean of the score given z, and that of
    the information given z less the score's variance (Louis, 1982). `information` gets its lower triangle.
    """
    width, nodes, loglik = x.shape[1], rule.shape[1], 0.0
    z, posterior, given = np.empty(nodes), np.empty(nodes), np.empty((width + 1, nodes))
    misses = np.empty(((starts[1:] - starts[:-1]).max(), nodes))
    for run in range(len(starts) - 1):
        first, stop = starts[run], starts[run + 1]
        for q in range(nodes):
            z[q] = peaks[run, 0] + peaks[run, 1] * rule[0, q]
            posterior[q] = rule[1, q] - z[q] ** 2 / 2
        given[:] = 0.0
        for row in range(first, stop):
            sign, miss = 2 * y[row] - 1, misses[row - first]
            for q in range(nodes):
                margin = sign * (index[row] + sigma * z[q])
                odds = math.exp(-abs(margin))
                posterior[q] += min(margin, 0.0) - math.log(1 + odds)
                miss[q] = (odds if margin > 0 else 1.0) / (1 + odds)
                given[width, q] += sign * miss[q] * z[q]
            for j in range(width):
                for q in range(nodes):
                    given[j, q] += sign * x[row, j] * miss[q]
        top = posterior.max()
        posterior[:] = np.exp(posterior - top)
        loglik += top + math.log(peaks[run, 1] * posterior.sum())
        posterior /= posterior.sum()
        for row in range(first, stop):
            plain, by_z, by_square = 0.0, 0.0, 0.0
            for q in range(nodes):
                weight = posterior[q] * misses[row - first, q] * (1 - misses[row - first, q])
                plain, by_z, by_square = plain + weight, by_z + weight * z[q], by_square + weight * z[q] ** 2
            information[width, width] += by_square
            for j in range(width):
                information[width, j] += by_z * x[row, j]
                for k in range(j + 1):
                    information[j, k] += plain * x[row, j] * x[row, k]
        for j in range(width + 1):
            for q in range(nodes):
                scores[run, j] += posterior[q] * given[j, q]
            given[j] -= scores[run, j]
            for k in range(j + 1):
                for q in range(nodes):
                    information[j, k] -= posterior[q] * given[j, q] * given[k, q]
    return loglik


@kernel
def average_logistic(against: Floats, factors: Floats, weights: Floats, order: int, out: FloatsOut) -> None:
    """The weighted sum of the logistic curve, or of its derivative of this order, at odds `against` times `factors`."""
    for row in range(len(out)):
        total = 0.0
        for q in range(len(factors)):
            odds = against[row] * factors[q]
            p = 1 / (1 + odds)
            total += weights[q] * p * (odds * p if order else 1.0) * (1 - 2 * p if order == 2 else 1.0)
        out[row] = total
