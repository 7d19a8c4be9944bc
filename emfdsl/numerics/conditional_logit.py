"""The logit likelihood of each run of rows, given its number of successes (Gail, Lubin and Rubinstein, 1981).

Its denominator sums exp(index) over every subset of that size. The recursion adds one row at a time, and keeps the
sums as logarithms, so that no length of run overflows.
"""

import math

import numpy as np

from emfdsl.numerics.jit import Floats, FloatsOut, Matrix, MatrixOut, Rows, kernel


@kernel
def add_conditional_terms(
    starts: Rows, x: Matrix, y: Floats, index: Floats, scores: MatrixOut, information: MatrixOut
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
            loglik += y[row] * index[row]
            for j in range(width):
                scores[run, j] += y[row] * x[row, j]
        loglik -= logs[total]
        for j in range(width):
            scores[run, j] -= means[total, j]
            for k in range(j + 1):
                information[j, k] += spreads[total, j, k]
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
