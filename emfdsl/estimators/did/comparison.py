"""One difference in differences between two periods, adjusted for covariates (Sant'Anna and Zhao, 2020).

The effect and its influence function are linear in the outcome's changes. So one propensity score and one
factored regression serve every pair of periods that has the same entities and covariates.
"""

import numpy as np

from emfdsl.estimators.magnitudes import refuse_extreme
from emfdsl.numerics.jit import Array, Floats, Matrix

_SURE = 0.999  # a propensity score from here up leaves an entity with no counterpart
_TRIMMED = 0.995  # a control from here up gets no weight
_SINGULAR = 1e-11
_MOST_ITERATIONS = 60


class NoOverlap(Exception):
    """Some treated entities resemble no control."""


class Comparison:
    def __init__(self, treated: int, weights: Floats, covariates: Matrix, adjust: str, logit: Array | None) -> None:
        """The first `treated` entities are the treated. `logit` is that of an earlier copy, which spares refitting."""
        self._treated, self._controls = slice(treated), slice(treated, None)
        self._weights = weights / weights.sum()
        self._x = _orthonormal(covariates, self._weights)
        self._regresses, self._reweights = (len(self._x) > 1 and adjust != other for other in ("ipw", "reg"))
        self.logit = logit
        self._shares = self._weights.copy()  # each entity's part in its own group's mean
        if self._regresses:
            self._projection = self._control_regression()
        if self._reweights:
            self._reweight(np.arange(len(weights)) < treated)
        self._shares[self._treated] /= self._shares[self._treated].sum()
        self._shares[self._controls] /= -self._shares[self._controls].sum()
        self.contrast = self._shares.copy()  # the effect is the changes times this
        if self._regresses:
            self._correction = (self._x @ self._shares) @ self._projection
            self.contrast[self._controls] -= self._correction

    def influence(self, changes: Matrix) -> Matrix:
        """For each row of changes, what each entity adds to the error of its effect."""
        treated, controls = self._treated, self._controls
        if self._regresses:
            changes = changes - (changes[:, controls] @ self._projection.T) @ self._x
        influence = np.empty_like(changes)
        for group, sign in ((treated, 1), (controls, -1)):
            mean = sign * changes[:, group] @ self._shares[group]
            influence[:, group] = (changes[:, group] - mean[:, None]) * self._shares[group]
        if self._reweights:
            influence += (influence[:, controls] @ self._x[:, controls].T) @ self._logit_influence
        if self._regresses:
            influence[:, controls] -= changes[:, controls] * self._correction
        return influence

    def _control_regression(self) -> Matrix:
        """What carries the controls' changes to their coefficients."""
        x = self._x[:, self._controls]
        weighted = x * self._weights[self._controls]
        gram = weighted @ x.T
        if x.shape[1] <= len(x) or np.linalg.eigvalsh(gram)[0] < _SINGULAR * gram[0, 0]:
            raise NoOverlap("the controls are too few, or too alike, to predict for the treated")
        return np.linalg.inv(gram) @ weighted

    def _reweight(self, is_treated: Array) -> None:
        x, weights = self._x, self._weights
        if self.logit is None:
            self.logit = _fit_logit(x, is_treated, weights)
        odds = _odds(self.logit @ x)
        scores = odds / (1 + odds)
        kept = scores[self._controls] < _TRIMMED
        if scores.max() >= _SURE or not kept.any():
            raise NoOverlap("the covariates tell some of the treated from every control")
        self._shares[self._controls] *= odds[self._controls] * kept
        self._logit_influence = _inverse_information(x, scores, weights) @ (x * (weights * (is_treated - scores)))


def _orthonormal(covariates: Matrix, weights: Floats) -> Matrix:
    """A constant, and a basis of what the covariates add to it among these entities."""
    x = covariates - covariates[:, :1]  # so that a constant one is exactly zero
    x -= (x @ weights)[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        gram = (x * weights) @ x.T
    scale = np.sqrt(np.diag(gram))
    if len(scale):
        refuse_extreme(scale)
    scale[scale == 0] = 1
    eigenvalues, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    kept = eigenvalues > _SINGULAR
    basis = np.ones((1 + kept.sum(), len(weights)))
    np.dot((vectors[:, kept] / np.sqrt(eigenvalues[kept])).T / scale, x, out=basis[1:])
    return basis


def _odds(index: Floats) -> Floats:
    return np.exp(np.minimum(index, 300))


def _inverse_information(x: Matrix, scores: Floats, weights: Floats) -> Matrix:
    # A level that only controls have sends their scores to zero, which is harmless but leaves no curvature.
    return np.linalg.inv((x * (weights * scores * (1 - scores))) @ x.T + 1e-15 * np.eye(len(x)))


def _fit_logit(x: Matrix, is_treated: Array, weights: Floats) -> Array:
    """Newton's method on orthonormal columns, halving any step that lowers the likelihood.

    Unlike the logit estimators' solvers, it lets coefficients run off: only the scores need to settle.
    """
    target = x @ (weights * is_treated)
    coefficients, step, best = np.zeros(len(x)), np.zeros(len(x)), -np.inf
    step[0] = np.log(target[0] / (1 - target[0]))
    for _ in range(_MOST_ITERATIONS):
        odds = _odds((coefficients + step) @ x)
        loglik = (coefficients + step) @ target - np.log(1 + odds) @ weights
        if loglik < best - 1e-13 or odds.max() > 1e100:
            step /= 2
            continue
        coefficients, best, scores = coefficients + step, loglik, odds / (1 + odds)
        gradient = target - x @ (weights * scores)
        step = _inverse_information(x, scores, weights) @ gradient
        if gradient @ step < 1e-11 * target[0]:  # one more step squares what is left
            return coefficients + step
    raise NoOverlap("the propensity score has no maximum likelihood")
