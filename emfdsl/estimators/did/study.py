"""What every method of difference in differences provides."""

import abc
import math
from dataclasses import dataclass, field

import numpy as np

from emfdsl.compiler.sample import Sample
from emfdsl.inference.tests import Test
from emfdsl.numerics.jit import Array
from emfdsl.results.estimate import Estimate, Findings
from emfdsl.results.result import Result

FEW_CLUSTERS = 5


@dataclass(frozen=True)
class Aggregation:
    """`ATT`, and then a coefficient for each place."""

    estimate: Estimate
    places: Array = field(default_factory=lambda: np.empty(0))  # event times, periods or names
    reference: int | None = None  # an event time whose effect is zero by construction


class Study(abc.ABC):
    title: str
    kinds: tuple[str, ...]  # of aggregation
    treated: int  # the entities whose effects are estimated

    @abc.abstractmethod
    def estimate(self) -> Estimate:
        """The result of the fit: `ATT`, with any slopes."""

    @abc.abstractmethod
    def aggregate(self, kind: str, result: Result) -> Aggregation: ...

    @property
    def plot_kinds(self) -> list[str]:
        return [kind for kind in self.kinds if kind not in ("simple", "cells")]

    def pretrend(self, result: Result) -> Test | None:
        """That the effects before treatment are zero; if they are too many to test, those nearest to it."""
        event = self.aggregate("event", result)
        before = np.flatnonzero(event.places < -result.design.settings.own["anticipation"])
        tested = before[-self.most_restrictions(result) :]
        if not len(tested):
            return None
        first, last = (event.estimate.names[1 + place] for place in tested[[0, -1]])
        hypothesis = f"No pre-trend, in {first}" + f" to {last}" * (first != last)
        return test_zero(hypothesis, result, event.estimate, 1 + tested)

    def most_restrictions(self, result: Result) -> int:
        """A Wald test rejects far too often once its restrictions outnumber the root of its observations."""
        return max(1, math.isqrt(min([self.treated, *result.covariance.clusters.values()])))


def test_zero(hypothesis: str, result: Result, estimate: Estimate, places: Array) -> Test:
    """That these of the estimate's coefficients are zero, under the result's errors."""
    tested = Result.of(result.design, estimate, result.rules)
    chosen = 1.0 * (places[:, None] == np.arange(len(estimate.names)))
    return tested.reference.test(tested, hypothesis, estimate.coefficients[places], chosen)


def few_clusters(sample: Sample, treated: Array, controls: Array, result: Result) -> Findings:
    """A shock to the treated rows or their controls passes for the effect, unless enough clusters show the noise."""
    ways, notes = [sample.codes(way).values for way in result.design.errors.clusters], []
    for group, rows in (("treated", treated), ("controls", controls)):
        fewest = min((np.count_nonzero(np.bincount(way[rows])) for way in ways), default=FEW_CLUSTERS)
        if fewest < FEW_CLUSTERS:
            notes.append(f"Errors are unreliable where the {group} have few clusters. They have {fewest}.")
    return Findings(notes=notes)


def event_names(events: Array) -> list[str]:
    return [f"e[{event}]" for event in events]
