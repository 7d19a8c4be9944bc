"""The rows on each side of the cutoff, nearest first, so that those within any bandwidth are a slice."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emfdsl.compiler.columns import Column, fill
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EstimationError, counted
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.numerics.least_squares import Polynomials
from emfdsl.numerics.sums import product
from emfdsl.numerics.threads import parallel_map

_EDGE = 1e-9  # a row this near a window's edge is on it, whatever the rounding of the score's units
_ROUNDING = 1e-13
JUST_PAST = 1 + 1.49e-8  # times a row's distance, the least bandwidth that gives it weight


@dataclass(frozen=True, eq=False)
class Side:
    sign: int  # -1 below the cutoff, 1 from it up
    score: Node
    sample: Sample
    distances: Floats
    columns: Matrix  # the outcome, any treatment, and the covariates
    weights: Floats

    def __len__(self) -> int:
        return len(self.distances)

    @property
    def name(self) -> str:
        return "above" if self.sign > 0 else "below"

    @property
    def reach(self) -> float:
        return float(self.distances[-1])

    @functools.cached_property
    def distinct(self) -> Floats:
        """The distances, each once."""
        is_new = self.distances[1:] != self.distances[:-1]
        return self.distances if is_new.all() else self.distances[np.concatenate([[True], is_new])]

    def covering(self, scores: int) -> float:
        """The distance that takes in this many distinct scores, or all that there are."""
        return float(self.distinct[:scores][-1])

    def within(self, bandwidth: float, kernel: str) -> "Side":
        """The rows to which the kernel gives weight."""
        rows = count_within(self.distances, bandwidth, kernel)
        return replace(
            self,
            sample=replace(self.sample, rows=self.sample.positions[:rows]),
            distances=self.distances[:rows],
            columns=self.columns[:, :rows],
            weights=self.weights[:rows],
        )

    def polynomials(self, bandwidth: float, kernel: str, order: int) -> Polynomials:
        """In the score less the cutoff, counted in bandwidths."""
        scaled = self.distances / bandwidth
        if kernel == "uniform":
            weights = np.ones(len(self))
        else:
            weights = 1 - (scaled if kernel == "triangular" else scaled * scaled)
        weights[count_within(self.distances, bandwidth, kernel) :] = 0
        weights /= bandwidth  # it matters where sides of different bandwidths share the covariates' slopes
        scaled *= self.sign
        return Polynomials.on(scaled, product(weights, self.weights), order)

    def require(self, order: int, hint: str, bandwidth: float = math.inf, kernel: str = "") -> None:
        if count_within(self.distinct, bandwidth, kernel) <= order:
            window = self.within(bandwidth, kernel)
            where = f" and within the bandwidth {bandwidth:g}" * math.isfinite(bandwidth)
            raise EstimationError(
                f"Too few points lie {self.name} the cutoff{where}: {counted(len(window), 'row')}, with "
                f"{counted(len(window.distinct), 'distinct value')} of `{label(self.score)}`. A polynomial of order "
                f"{order} needs {counted(order + 1, 'value')}.",
                self.score.span,
                hint,
            )


Sides = tuple[Side, Side]


def count_within(distances: Floats, bandwidth: float, kernel: str) -> int:
    """Only the uniform kernel gives weight to the window's very edge."""
    return int(np.searchsorted(distances, bandwidth * (1 + _EDGE if kernel == "uniform" else 1 - _EDGE)))


def split(sample: Sample, score: Node, cutoff: float, columns: Sequence[Column], weights: Node | None) -> Sides:
    scores = sample.numbers(score)
    # A row at the cutoff is treated, though arithmetic or single precision has left it a hair below.
    is_above = (scores >= cutoff - _ROUNDING * abs(cutoff)) | (scores == _in_single_precision(cutoff))
    if is_above.all() or not is_above.any():
        raise DataError(
            f"The cutoff {cutoff:.10g} has no rows {'below' if is_above[0] else 'above'} it: "
            f"`{label(score)}` runs from {scores.min():.10g} to {scores.max():.10g}.",
            score.span,
            "Set `cutoff=` inside that range. The score is the formula's first term.",
        )

    def ordered(sign: int) -> tuple[Sample, Floats]:
        rows = np.flatnonzero(is_above if sign > 0 else ~is_above)
        distances = np.abs(scores[rows] - cutoff)
        order = np.argsort(distances)
        return sample.selected(rows[order]), distances[order]

    below, above = (
        Side(sign, score, rows, distances, fill(columns, rows), rows.weights(weights))
        for sign, (rows, distances) in zip((-1, 1), parallel_map(ordered, (-1, 1), len(sample)), strict=True)
    )
    return below, above


def _in_single_precision(cutoff: float) -> float:
    return float(np.float32(cutoff)) if abs(cutoff) < 1e6 else cutoff


def spread(sides: Sides) -> tuple[float, float]:
    """The mean of the scores less the cutoff, and their standard deviation."""
    rows, reach = sum(map(len, sides)), max(side.reach for side in sides)
    mean = sum(side.sign * float(side.distances.sum()) for side in sides) / rows
    deviations = ((side.distances - side.sign * mean) / reach for side in sides)
    return mean, reach * (sum(float(each @ each) for each in deviations) / (rows - 1)) ** 0.5
