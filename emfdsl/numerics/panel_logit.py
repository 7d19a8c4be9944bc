"""Logit likelihoods for runs of rows that share an effect, which is conditioned out or integrated out.

The conditional likelihood (Gail, Lubin and Rubinstein, 1981) is that of a run given its number of successes. Its
denominator sums exp(index) over every subset of that size. The recursion adds one row at a time, and keeps the
sums as logarithms, so that no length of run overflows.

The integrated likelihood gives each run an intercept σz, where z is standard normal.

A run's weight, in `counts`, multiplies its log-likelihood and information, and not its scores.
"""

import math

import numpy as np

from emfdsl.numerics.jit import Floats, FloatsOut, Matrix, MatrixOut, Rows, kernel


@kernel
def add_conditional_terms(
    starts: Rows, counts: Floats, x: Matrix, y: Floats, index: Floats, scores: MatrixOut, information: MatrixOut
) -> float:
    """Returns the log-likelihood. `x` has rows first, `scores` runs first; `information` gets its lower triangle.

    The derivatives are the mean and covariance of x's total over a random subset. The subsets of each size are a
    mixture of those with and without the newest row, so both follow without cancellation.
    """
    width, loglik = x.shape[1], 0.0
    sizes = (starts[1:] - starts[:-1]).max() + 1
    logs, means, spreads = np.zeros(sizes), np.zeros((sizes, width)), np.zeros((sizes, width, width))
    gap = np.empty(width)
    for run in range(len(starts) - 1):
        first, stop = starts[run], starts[run + 1]
        total = int(y[first:stop].sum())
        logs[1 : total + 1], means[: total + 1], spreads[: total + 1] = -np.inf, 0.0, 0.0
        for row in range(first, stop):
            for size in range(min(row - first + 1, total), max(0, total - (stop - row)), -1):  # those that can end well
                taken, passed = logs[size - 1] + index[row], logs[size]
                odds = math.exp(-abs(taken - passed))
                logs[size] = max(taken, passed) + math.log1p(odds)
                share, rest = (1.0, odds) if taken > passed else (odds, 1.0)
                share, rest = share / (1 + odds), rest / (1 + odds)
                for j in range(width):
                    with_row = means[size - 1, j] + x[row, j]
                    gap[j] = with_row - means[size, j]
                    means[size, j] = rest * means[size, j] + share * with_row
                    for k in range(j + 1):
                        joined = spreads[size - 1, j, k] + rest * gap[j] * gap[k]
                        spreads[size, j, k] = rest * spreads[size, j, k] + share * joined
            loglik += counts[run] * y[row] * index[row]
            for j in range(width):
                scores[run, j] += y[row] * x[row, j]
        loglik -= counts[run] * logs[total]
        for j in range(width):
            scores[run, j] -= means[total, j]
            for k in range(j + 1):
                information[j, k] += counts[run] * spreads[total, j, k]
    return loglik


@kernel
def conditional_probabilities(starts: Rows, y: Floats, index: Floats, out: FloatsOut) -> None:
    """Each row's chance of being among its run's successes: the subsets before it, joined to those after."""
    for run in range(len(starts) - 1):
        first, length = starts[run], starts[run + 1] - starts[run]
        total = int(y[first : first + length].sum())
        after, before = np.full((length + 1, total + 1), -np.inf), np.full(total + 1, -np.inf)
        after[:, 0], before[0] = 0.0, 0.0
        for t in range(length - 1, -1, -1):
            for size in range(1, min(length - t, total) + 1):
                after[t, size] = np.logaddexp(after[t + 1, size], after[t + 1, size - 1] + index[first + t])
        for t in range(length):
            out[first + t] = 0.0
            for size in range(min(t + 1, total), 0, -1):
                taken = before[size - 1] + index[first + t]
                out[first + t] += math.exp(taken + after[t + 1, total - size] - after[0, total])
                before[size] = np.logaddexp(before[size], taken)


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
    counts: Floats,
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
        for q in range(nodes):  # as array expressions, these would take longer to compile than all the rest
            posterior[q] = math.exp(posterior[q] - top)
        total = posterior.sum()
        loglik += counts[run] * (top + math.log(peaks[run, 1] * total))
        for q in range(nodes):
            posterior[q] /= total
        for row in range(first, stop):
            plain, by_z, by_square = 0.0, 0.0, 0.0
            for q in range(nodes):
                weight = counts[run] * posterior[q] * misses[row - first, q] * (1 - misses[row - first, q])
                plain, by_z, by_square = plain + weight, by_z + weight * z[q], by_square + weight * z[q] ** 2
            information[width, width] += by_square
            for j in range(width):
                information[width, j] += by_z * x[row, j]
                for k in range(j + 1):
                    information[j, k] += plain * x[row, j] * x[row, k]
        for j in range(width + 1):
            for q in range(nodes):
                scores[run, j] += posterior[q] * given[j, q]
            for q in range(nodes):
                given[j, q] -= scores[run, j]
            for k in range(j + 1):
                for q in range(nodes):
                    information[j, k] -= counts[run] * posterior[q] * given[j, q] * given[k, q]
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
