"""Simultaneous confidence bands."""

import math

import numpy as np

from emfdsl.inference.tests import critical_value
from emfdsl.numerics.jit import Matrix
from emfdsl.numerics.threads import row_blocks


def simultaneous_multiple(covariance: Matrix, df: float, level: float, reps: int, seed: int) -> float:
    """How many standard errors cover all the coefficients at once: a quantile of their largest t statistic.

    This is the multiplier bootstrap with a normal multiplier for each cluster. The clusters' influence times such
    multipliers is exactly normal with this covariance, so it is drawn as that, at a cost that ignores their number.
    """
    varies = np.diag(covariance) > 0
    if varies.sum() < 2:
        return critical_value(level, df)
    errors = np.sqrt(np.diag(covariance)[varies])
    eigenvalues, vectors = np.linalg.eigh(covariance[np.ix_(varies, varies)] / errors / errors[:, None])
    root = (vectors * np.sqrt(eigenvalues.clip(0))) @ vectors.T  # symmetric, so the vectors' signs do not matter
    generator, largest = np.random.default_rng(seed), np.empty(reps)
    for block in row_blocks(reps, 1000):
        largest[block] = np.abs(generator.standard_normal((block.stop - block.start, len(root))) @ root).max(axis=1)
    if math.isfinite(df):
        largest /= np.sqrt(generator.chisquare(df, reps) / df)
    return max(float(np.quantile(largest, level)), critical_value(level, df))
