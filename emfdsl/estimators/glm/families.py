"""Each model's link and likelihood, as functions of the linear index, and the outcomes that it accepts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.sample import AnySample, Sample
from emfdsl.data.columns import Labels, level_text
from emfdsl.errors import DataError, counted, listed
from emfdsl.expressions.values import Factor
from emfdsl.language.nodes import Node, String, call, chain, label
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.sums import product
from emfdsl.postestimation.index import Link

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
        sign = self.bound(y)
        loglik, score, curvature = self.of_success(sign * index)
        return Local(loglik, sign * score, curvature)

    def of_success(self, index: Floats) -> Local:
        """A binary family is symmetric, so a failure is a success at minus its index."""
        raise NotImplementedError

    def density_and_change(self, index: Array) -> tuple[Array, Array]:
        return self.slope(index), self.curvature(index)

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

    def of_success(self, index: Floats) -> Local:
        against = _exp(-index)  # the odds against what happened
        likelihood = 1 / (1 + against)
        miss = against * likelihood
        return Local(np.log(likelihood), miss, miss * likelihood)

    def density_and_change(self, index: Array) -> tuple[Array, Array]:
        _, miss, density = self.of_success(index)
        return density, density * (2 * miss - 1)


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

    def of_success(self, index: Floats) -> Local:
        loglik = scipy.special.log_ndtr(index)
        ratio = math.sqrt(2 / math.pi) / scipy.special.erfcx(-index / math.sqrt(2))  # φ/Φ, at any distance
        return Local(loglik, ratio, ratio * (ratio + index))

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


@dataclass(frozen=True)
class Outcome:
    written: Node
    numbers: Node  # the same as 0 and 1, or as counts
    success: str = ""  # for the summary

    @classmethod
    def of(cls, node: Node, sample: AnySample, family: Family) -> "Outcome":
        if not family.is_binary:
            _refuse_negative(node, sample)
            return cls(node, node)
        if isinstance(sample.scope.value(node), Labels | Factor):
            return _two_labels(node, sample)
        values = np.unique(sample.summed(partial(_telling_values, node)))
        if (others := values[(values != 0) & (values != 1)]).size:
            cause = f"`{node}` must be 0 or 1, true or false, or one of two labels; it has {level_text(others[-1])}."
            hint = f"Say what counts as success: `I({node} == {level_text(values.max())})` or `I({node} > 0)`."
            raise DataError(cause, node.span, hint)
        if len(values) == 1:
            raise DataError(f"`{node}` is {values[0]:.0f} in all {counted(len(sample), 'row')}.", node.span)
        return cls(node, node)


def _telling_values(node: Node, sample: Sample) -> list[float]:
    values = sample.numbers(node)
    return [values.min(), values.max(), *values[(values != 0) & (values != 1)][:1]]


def _count_signs(node: Node, sample: Sample) -> Array:
    values = sample.numbers(node)
    return np.array([np.count_nonzero(values < 0), np.count_nonzero(values)])


def _bounds(family: Family, node: Node, sample: Sample) -> Array:
    return family.bound(sample.numbers(node))


def _two_labels(node: Node, sample: AnySample) -> Outcome:
    levels = [level_text(level) for level in sample.skeleton.labels(sample.scope.labels(node)).levels]
    if len(levels) != 2:
        cause = f"`{node}` must have two values, and has {len(levels):,}: {listed(levels)}."
        raise DataError(cause, node.span, f'Say what counts as success: `I({node} == "{levels[-1]}")`.')
    value = sample.scope.value(node)
    failure, success = levels[::-1] if isinstance(value, Factor) and levels[1] in value.references else levels
    numbers = call("I", chain("==", [node, String(success)]))
    return Outcome(node, numbers, f"{label(node)} is {success}, not {failure}")


def _refuse_negative(node: Node, sample: AnySample) -> None:
    negative, other_than_zero = sample.summed(partial(_count_signs, node))
    if negative:
        hint = f"If those are codes for missing values, add `where({node} >= 0)`."
        raise DataError(
            f"`{node}` is negative in {counted(int(negative), 'row')}, and so is no count.", node.span, hint
        )
    if not other_than_zero:
        raise DataError(f"`{node}` is 0 in all {counted(len(sample), 'row')}.", node.span)


def without_constant_groups(
    sample: AnySample, outcome: Outcome, family: Family, groupings: Sequence[Grouping], keeps_singletons: bool
) -> AnySample:
    """A group whose outcomes are all 0 (or all 1) has an infinite effect. Dropping one may leave others so."""
    state, bounds = "does not vary" if family.is_binary else "is always 0", partial(_bounds, family, outcome.numbers)
    while True:
        before = sample
        for grouping in groupings:
            sample = sample.without_groups(
                f"`{label(outcome.written)}` {state} in their `{grouping}`", grouping, bounds
            )
        sample = sample.without_singletons(() if keeps_singletons else tuple(groupings))
        if sample is before:
            return sample
