"""Each side of the cutoff: its rows, and the covariance of weighted sums of their outcomes.

The rows are kept nearest first, so that those within any bandwidth are a slice. Every estimate is such a sum, of a
linear combination of the columns that takes in the covariates and a fuzzy treatment.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.columns import Column, fill
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EstimationError, counted
from emfdsl.inference.covariance import Covariance, covariance, describe
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.language.nodes import Node, label
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Array, Floats, FloatsOut, Matrix, at, kernel
from emfdsl.numerics.least_squares import Polynomials, measure, solve
from emfdsl.numerics.sums import cross_products, product
from emfdsl.numerics.threads import parallel_map

_NEIGHBOURS = 3
_TIE = 1 + 1.5e-8  # gaps this close are equal, so that rounding, and thus units and origin, picks no neighbour
_EDGE = 1e-9  # a row this near a window's edge is on it, whatever the rounding of the running variable's units
_ROUNDING = 1e-13
JUST_PAST = 1 + 1.49e-8  # times a row's distance, the least bandwidth that gives it weight


def neighbour_residuals(positions: Floats, values: Floats) -> Floats:
    """Abadie and Imbens (2006): each square estimates its row's variance. The positions are sorted, and two or more.

    A row has at least three neighbours, and with each neighbour all that are as near.
    """
    residuals = np.full(len(values), np.nan)
    _fill_untied(positions, values, residuals)
    _fill_rest(positions, values, min(_NEIGHBOURS, len(values) - 1), residuals)
    return residuals


@kernel
def _fill_untied(positions: Floats, values: Floats, residuals: FloatsOut) -> None:
    # With no tie near, a row's k-th neighbour below vies with its (4 - k)-th above. That needs no search or branch.
    for row in range(_NEIGHBOURS + 1, len(positions) - _NEIGHBOURS - 1):
        here, total = positions[at(row)], 0.0
        is_tied = (positions[at(row - 1)] == here) | (positions[at(row + 1)] == here)
        for k in range(1, _NEIGHBOURS + 1):
            low, high = row - k, row + _NEIGHBOURS + 1 - k
            below, above = positions[at(low)], positions[at(high)]
            is_tied |= (positions[at(low - 1)] == below) | (positions[at(high + 1)] == above)
            is_tied |= (here - below <= (above - here) * _TIE) & (above - here <= (here - below) * _TIE)
            lower, upper = values[at(low)], values[at(high)]
            total += lower if here - below < above - here else upper
        residual = (_NEIGHBOURS * values[at(row)] - total) * (_NEIGHBOURS * (_NEIGHBOURS + 1)) ** -0.5
        residuals[at(row)] = math.nan if is_tied else residual


@kernel
def _fill_rest(positions: Floats, values: Floats, least: int, residuals: FloatsOut) -> None:
    rows, start = len(positions), 0
    while start < rows:
        if not math.isnan(residuals[start]):
            start += 1
            continue
        here, stop, total = positions[start], start, 0.0
        while stop < rows and positions[stop] == here:
            total += values[stop]
            stop += 1
        low, high = start, stop
        while high - low <= least:
            below = positions[low - 1] if low else -math.inf
            above = positions[high] if high < rows else math.inf
            if here - below <= (above - here) * _TIE:
                while low and positions[low - 1] == below:
                    low -= 1
                    total += values[low]
            if above - here <= (here - below) * _TIE:
                while high < rows and positions[high] == above:
                    total += values[high]
                    high += 1
        count = high - low
        scale = 1 / math.sqrt(count * (count - 1))
        for row in range(start, stop):
            residuals[row] = (count * values[row] - total) * scale
        start = stop


@dataclass(frozen=True, eq=False)
class Side:
    sign: int  # -1 below the cutoff, 1 from it up
    running: Node  # the running variable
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

    def covering(self, count: int) -> float:
        """The distance that takes in this many distinct values, or all that there are."""
        return float(self.distinct[:count][-1])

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
        """In the running variable less the cutoff, counted in bandwidths."""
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
            where = f" and within the bandwidth {bandwidth:g}" if math.isfinite(bandwidth) else ""
            raise EstimationError(
                f"Too few points lie {self.name} the cutoff{where}: {counted(len(window), 'row')}, with "
                f"{counted(len(window.distinct), 'distinct value')} of `{label(self.running)}`. A polynomial of order "
                f"{order} needs {counted(order + 1, 'value')}.",
                self.running.span,
                hint,
            )


Sides = tuple[Side, Side]


def count_within(distances: Floats, bandwidth: float, kernel: str) -> int:
    """Only the uniform kernel gives weight to the window's very edge."""
    return int(np.searchsorted(distances, bandwidth * (1 + _EDGE if kernel == "uniform" else 1 - _EDGE)))


def split(sample: Sample, running: Node, cutoff: float, columns: Sequence[Column], weights: Node | None) -> Sides:
    values = sample.numbers(running)
    # A row at the cutoff is treated, though arithmetic or single precision has left it a hair below.
    is_above = (values >= cutoff - _ROUNDING * abs(cutoff)) | (values == _in_single_precision(cutoff))
    if is_above.all() or not is_above.any():
        raise DataError(
            f"The cutoff {cutoff:.10g} has no rows {'below' if is_above[0] else 'above'} it: "
            f"`{label(running)}` runs from {values.min():.10g} to {values.max():.10g}.",
            running.span,
            "Set `cutoff=` inside that range. The running variable is the formula's first term.",
        )

    def ordered(sign: int) -> tuple[Sample, Floats]:
        rows = np.flatnonzero(is_above if sign > 0 else ~is_above)
        distances = np.abs(values[rows] - cutoff)
        order = np.argsort(distances)
        return sample.selected(rows[order]), distances[order]

    below, above = (
        Side(sign, running, rows, distances, fill(columns, rows), rows.weights(weights))
        for sign, (rows, distances) in zip((-1, 1), parallel_map(ordered, (-1, 1), len(sample)), strict=True)
    )
    return below, above


def _in_single_precision(cutoff: float) -> float:
    return float(np.float32(cutoff)) if abs(cutoff) < 1e6 else cutoff


def spread(sides: Sides) -> tuple[float, float]:
    """The mean of the running variable less the cutoff, and its standard deviation."""
    rows, reach = sum(map(len, sides)), max(side.reach for side in sides)
    mean = sum(side.sign * float(side.distances.sum()) for side in sides) / rows
    deviations = ((side.distances - side.sign * mean) / reach for side in sides)
    return mean, reach * (sum(float(each @ each) for each in deviations) / (rows - 1)) ** 0.5


class Smoother(NamedTuple):
    weights: Floats
    fit: Polynomials  # whose residuals stand for the errors, where the neighbours' do not


def describe_errors(errors: VcovSpec) -> str:
    return "nearest-neighbour" if errors.kind == "iid" else describe(errors)


def side_covariance(side: Side, smoothers: Sequence[Smoother], values: Floats, errors: VcovSpec) -> Covariance:
    if errors.kind == "iid":
        residuals = neighbour_residuals(side.distances, values)
        scores = [each.weights * residuals for each in smoothers]
    elif any(np.count_nonzero(each.fit.weights) <= each.fit.order + 1 for each in smoothers):
        cause = (
            f"Too few points lie just {side.name} the cutoff: the fit passes through them all, and has no residuals."
        )
        raise EstimationError(cause, errors.span, "Widen `bw`, or use the default errors, `nn`.")
    else:
        scores = [each.weights * _corrected_residuals(each.fit, values, errors) for each in smoothers]
    unclustered = cross_products(scores)
    if not errors.clusters:
        return Covariance(unclustered, math.inf, describe_errors(errors))
    for grouping in errors.clusters:
        if side.sample.codes(grouping).count < 2:
            cause = f"`{grouping}` has a single cluster among the {len(side):,} rows just {side.name} the cutoff."
            raise EstimationError(cause, grouping.span, "Cluster by a finer group, or set a wider `bw`.")
    # The residuals carry each fit's own (n - 1) / (n - k); with one parameter, the sandwich adds G / (G - 1) alone.
    bread, units = np.eye(len(scores)), RowUnits(side.sample)
    sandwich = Sandwich.of_scores(bread, scores, unclustered, units, count=len(side), uses_t=False)
    return covariance(sandwich, errors, ())


def _corrected_residuals(fit: Polynomials, values: Floats, errors: VcovSpec) -> Floats:
    residuals, rows = fit.residuals(values), len(values)
    if errors.kind in ("hc2", "hc3"):
        free = np.maximum(1 - fit.leverage(), 1e-8)  # a row that is fitted exactly has no residual to inflate
        return residuals / (np.sqrt(free) if errors.kind == "hc2" else free)
    if errors.kind == "hc0":
        return residuals
    return residuals * math.sqrt((rows - 1 if errors.clusters else rows) / (rows - fit.order - 1))


class Adjustment(NamedTuple):
    combinations: Matrix  # responses by columns: each response, less the covariates times their slopes
    kept: list[int]  # the covariates that the polynomials and earlier covariates do not explain


def adjust(windows: Sequence[tuple[Matrix, Polynomials]], responses: int) -> Adjustment:
    """Calonico, Cattaneo, Farrell and Titiunik (2019): each window has its own polynomial, and all share the slopes."""
    combinations = np.eye(responses, len(windows[0][0]))
    if combinations.shape[1] == responses:
        return Adjustment(combinations, [])
    weights = np.concatenate([fit.weights for _, fit in windows])
    negligible = measure(np.hstack([columns[responses:] for columns, _ in windows]), weights, False).negligible()
    partialled = np.hstack([fit.residuals(columns) for columns, fit in windows])
    for response, combination in enumerate(combinations):
        solution = solve(partialled[responses:], partialled[response], weights, negligible)
        combination[responses:][solution.kept] = -solution.coefficients
    return Adjustment(combinations, solution.kept)


def ratio_gradient(numerator: float, denominator: float) -> Array:
    return np.array([1.0, -numerator / denominator]) / denominator


def is_rounding_error(smoother: Array, values: Array, total: float) -> bool:
    """Whether a total that was made from these weights and values is zero but for rounding."""
    return bool(abs(total) <= 1e-11 * (np.abs(smoother) @ np.abs(values)))
