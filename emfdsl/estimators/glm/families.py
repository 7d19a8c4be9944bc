"""Each model's link and likelihood, as functions of the linear index."""

import math
from typing import NamedTuple

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.sums import product
from emfdsl.results.index import Link

_LARGEST_EXPONENT = 600.0


class Local(NamedTuple):
    """Each row's log-likelihood (up to a constant), its derivative in the index, and minus its second derivative."""

    loglik: Array
    score: Array
    curvature: Array


class Family(Link):
    title: str
    mean_name: str  # of the function that turns the index into the mean
    is_binary = True
    is_canonical = True  # then the curvature is the expected information

    def equation(self, outcome: str, index: str) -> str:
        return f"{'P' if self.is_binary else 'E'}({outcome}) = {self.mean_name}({index})"

    def index(self, mean: Array) -> Array:
        raise NotImplementedError

    def local(self, y: Floats, index: Floats) -> Local:
        raise NotImplementedError

    def information(self, index: Floats) -> Array:
        return self.slope(index)

    def constant(self, y: Floats, weights: Floats) -> float:
        """What `local` leaves out of the log-likelihood."""
        return 0.0

    def bound(self, y: Floats) -> Array:
        """The way in which each row's index could run off and only fit better: 1, -1, or 0 for neither."""
        return 2 * y - 1


class Logit(Family):
    title = "Logit"
    mean_name = "logistic"

    def mean(self, index: Array) -> Array:
        return 1 / (1 + _exp(-index))

    def slope(self, index: Array) -> Array:
        odds = np.exp(-np.abs(index))
        return odds / (1 + odds) ** 2

    def curvature(self, index: Array) -> Array:
        return -self.slope(index) * np.tanh(index / 2)

    def index(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def local(self, y: Floats, index: Floats) -> Local:
        sign = self.bound(y)
        against = _exp(-sign * index)  # the odds against what happened
        likelihood = 1 / (1 + against)
        miss = against * likelihood
        return Local(np.log(likelihood), sign * miss, miss * likelihood)


class Probit(Family):
    title = "Probit"
    mean_name = "Φ"
    is_canonical = False

    def mean(self, index: Array) -> Array:
        return scipy.special.ndtr(index)

    def slope(self, index: Array) -> Array:
        return np.exp(-(index**2) / 2) / math.sqrt(2 * math.pi)

    def curvature(self, index: Array) -> Array:
        return -index * self.slope(index)

    def index(self, mean: Array) -> Array:
        return scipy.special.ndtri(mean)

    def local(self, y: Floats, index: Floats) -> Local:
        sign = self.bound(y)
        margin = sign * index
        loglik = scipy.special.log_ndtr(margin)
        ratio = math.sqrt(2 / math.pi) / scipy.special.erfcx(-margin / math.sqrt(2))  # φ/Φ, at any distance
        return Local(loglik, sign * ratio, ratio * (ratio + margin))

    def information(self, index: Floats) -> Array:
        tail = scipy.special.log_ndtr(-np.abs(index))
        return np.exp(-(index**2) - tail) / (-2 * math.pi * np.expm1(tail))


class Poisson(Family):
    title = "Poisson"
    mean_name = "exp"
    is_binary = False

    def mean(self, index: Array) -> Array:
        return _exp(index)

    slope = curvature = mean

    def index(self, mean: Array) -> Array:
        return np.log(mean)

    def local(self, y: Floats, index: Floats) -> Local:
        mean = self.mean(index)
        return Local(y * index - mean, y - mean, mean)

    def constant(self, y: Floats, weights: Floats) -> float:
        rows = np.flatnonzero((y != 0) & (y != 1))  # the others' factorial is one
        return -float(product(scipy.special.gammaln(y[rows] + 1), weights[rows] if len(weights) else weights).sum())

    def bound(self, y: Floats) -> Array:
        return -(y == 0).astype(float)


def _exp(values: Array) -> Array:
    return np.exp(np.minimum(values, _LARGEST_EXPONENT))


LOGIT, PROBIT, POISSON = Logit(), Probit(), Poisson()
