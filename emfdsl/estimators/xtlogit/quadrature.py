"""The random-intercept likelihood by adaptive Gauss-Hermite quadrature, with as many points as it turns out to need."""

import math
from typing import NamedTuple

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.errors import EstimationError
from emfdsl.estimators.xtlogit.histories import Histories
from emfdsl.estimators.xtlogit.newton import Point, ascend
from emfdsl.numerics.jit import Array, MatrixOut, Rows
from emfdsl.numerics.panel_logit import add_integrated_terms, find_modes

_POINTS = (8, 16, 32, 64, 128, 256, 512, 1024)
_AGREEMENT = 3e-3  # between two rules: in the log-likelihood, and in standard errors of the parameters
_LEAST_SIGMA, _LARGEST_SIGMA = 1e-4, 50


class Integrated(NamedTuple):
    point: Point  # σ is its last parameter, or is zero and left out
    sigma: float
    effects: Array  # each entity's most likely one
    points: int


class Likelihood:
    """It is even and smooth in σ, so that zero is an ordinary place to arrive at."""

    def __init__(self, histories: Histories, points: int) -> None:
        nodes, weights = scipy.special.roots_hermitenorm(points)
        nodes, weights = nodes[weights > 1e-100], weights[weights > 1e-100]
        self._histories = histories
        self._rule = np.array([nodes, np.log(weights / math.sqrt(2 * math.pi)) + nodes**2 / 2])
        self.peaks = np.zeros((histories.entities.count, 2))

    def at(self, parameters: Array) -> Point:
        histories, sigma = self._histories, abs(float(parameters[-1]))
        x, y, index = histories.x.values, histories.y, histories.index(parameters[:-1])

        def add_terms(block: slice, starts: Rows, scores: MatrixOut, information: MatrixOut) -> float:
            find_modes(starts, y, index, sigma, peaks := self.peaks[block])
            return add_integrated_terms(starts, x, y, index, sigma, peaks, self._rule, scores, information)

        return Point(np.append(parameters[:-1], sigma), *histories.summed(add_terms, len(parameters)))


def maximise(histories: Histories, start: Array) -> Integrated:
    """The points are doubled until that changes nothing."""
    coarse = None
    for points in _POINTS:
        likelihood = Likelihood(histories, points)
        point, converged = ascend(likelihood.at, start)
        sigma = float(point.parameters[-1])
        if converged and sigma < _LEAST_SIGMA:
            return _pooled(histories, point)
        if converged and coarse and _agree(coarse, point):
            return Integrated(point, sigma, sigma * likelihood.peaks[:, 0], points)
        coarse = point if converged else None
        start = point.parameters if sigma < _LARGEST_SIGMA else start
    cause = f"The likelihood reached no maximum: the effects of `{histories.entity}` keep growing."
    raise EstimationError(cause, hint="With the regressors, they predict the outcome all but perfectly. Use model=pa.")


def _agree(coarse: Point, fine: Point) -> bool:
    move = fine.parameters - coarse.parameters
    return max(abs(fine.loglik - coarse.loglik), math.sqrt(move @ fine.information @ move)) < _AGREEMENT


def _pooled(histories: Histories, near: Point) -> Integrated:
    """At σ = 0 its score vanishes for every entity, so it has no error and leaves the others' alone."""
    point = Point(near.parameters[:-1], near.loglik, near.scores[:, :-1], near.information[:-1, :-1])
    return Integrated(point, 0.0, np.zeros(histories.entities.count), 0)
