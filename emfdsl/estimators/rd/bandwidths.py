"""Bandwidths that minimise the mean squared error, by the plug-in rule of Calonico, Cattaneo and Titiunik (2014).

Each of three steps weighs a fit's variance, taken at a pilot bandwidth, against its bias. The bias needs a higher
derivative, which is estimated at the bandwidth of the step before.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.estimators.rd.adjustment import adjust, is_rounding_error, ratio_gradient
from emfdsl.estimators.rd.options import Bandwidths, Pair, Plan
from emfdsl.estimators.rd.sides import JUST_PAST, Side, Sides, count_within, spread
from emfdsl.estimators.rd.variance import Smoother, side_covariance
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.threads import parallel_map

_RULE_OF_THUMB = {"triangular": 2.576, "uniform": 1.843, "epanechnikov": 2.34}
_NORMAL_IQR = 1.349
_FEWEST_ROWS = 20
_REPEATED_SHARE = 0.2  # from here on, a side has mass points
_FEWEST_SCORES = 10  # that a preliminary window then holds


class _Step(NamedTuple):
    order: int
    power: int  # whose coefficient is wanted
    is_regularised: bool = True


class _Error(NamedTuple):
    """The parts of one side's mean squared error, at the pilot bandwidth."""

    variance: float
    bias: float
    bias_variance: float


class _FlatTreatment(Exception):
    """Near the cutoff, one side's treatment gives nothing to divide by."""


def choose(sides: Sides, plan: Plan) -> tuple[Bandwidths, list[str]]:
    """The bandwidths, and notes on how they were chosen."""
    if sum(map(len, sides)) < _FEWEST_ROWS:
        whole = max(side.reach for side in sides)
        note = f"Under {_FEWEST_ROWS} rows are too few to choose a bandwidth from, so it spans the scores."
        return Bandwidths((whole, whole), (whole, whole)), [note]
    for side in sides:
        side.require(plan.order + 3, "Choosing a bandwidth takes order `p` + 3. Set `bw=`, or check the cutoff.")
    notes = []
    if has_mass_points := any(len(side) - len(side.distinct) >= _REPEATED_SHARE * len(side) for side in sides):
        below, above = (len(side.distinct) for side in sides)
        notes.append(
            f"The score has mass points, with {below:,} distinct values below the cutoff and {above:,} above. "
            "The bandwidth allows for them."
        )
    is_fuzzy = plan.treatment is not None and not plan.selects_sharply
    try:
        optimal = _Selection.of(sides, plan, has_mass_points, is_fuzzy).bandwidths()
    except _FlatTreatment:
        optimal = _Selection.of(sides, plan, has_mass_points, False).bandwidths()
        notes.append("The score decides the treatment on one side, so the bandwidth is that of the outcome alone.")
    shrunk = _coverage_factor(sides, plan) if plan.selector.startswith("cer") else 1.0
    main = optimal.main[0] * shrunk, optimal.main[1] * shrunk
    if (usable := _usable(sides, plan, main, plan.order)) != main:
        notes.append("The optimal bandwidth held too few points to fit, and was widened.")
    return Bandwidths(usable, optimal.bias), notes


@dataclass(frozen=True)
class _Selection:
    sides: Sides
    plan: Plan
    is_fuzzy: bool
    pilot: float
    least: Pair  # of the preliminary bandwidths

    @classmethod
    def of(cls, sides: Sides, plan: Plan, has_mass_points: bool, is_fuzzy: bool) -> "_Selection":
        scale = min(spread(sides)[1], (_quantile(sides, 0.75) - _quantile(sides, 0.25)) / _NORMAL_IQR)
        pilot = _RULE_OF_THUMB[plan.kernel] * scale * sum(len(side.distinct) for side in sides) ** -0.2
        below, above = (side.covering(_FEWEST_SCORES) * JUST_PAST * has_mass_points for side in sides)
        pilot = max(min(pilot, max(side.reach for side in sides)), below, above)
        return cls(sides, plan, is_fuzzy, max(_usable(sides, plan, (pilot, pilot), plan.order + 2)), (below, above))

    def bandwidths(self) -> Bandwidths:
        order, (below, above) = self.plan.order, self.sides
        whole = below.reach * JUST_PAST, above.reach * JUST_PAST
        first = self._optimal(_Step(order + 2, order + 2, is_regularised=False), whole)
        first = max(first[0], self.least[0]), max(first[1], self.least[1])
        first = _usable(self.sides, self.plan, first, order + 2)
        bias = _usable(self.sides, self.plan, self._optimal(_Step(order + 1, order + 1), first), order + 1)
        return Bandwidths(self._optimal(_Step(order, self.plan.derivative), bias), bias)

    def _optimal(self, step: _Step, earlier: Pair) -> Pair:
        rows = sum(map(len, self.sides))
        below, above = parallel_map(lambda j: self._error(self.sides[j], step, earlier[j]), range(2), rows)
        if self.plan.selector.endswith("two"):
            return self._balanced(step, below, self.sides[0].reach), self._balanced(step, above, self.sides[1].reach)
        both = _Error(
            below.variance + above.variance, above.bias - below.bias, below.bias_variance + above.bias_variance
        )
        common = self._balanced(step, both, max(side.reach for side in self.sides))
        return common, common

    def _balanced(self, step: _Step, error: _Error, most: float) -> float:
        if not error.variance > 0:
            cause = "No bandwidth is optimal, because the outcome has no noise near the cutoff."
            raise EstimationError(cause, hint="Check the outcome, or set the bandwidth with `bw=`.")
        # The bias's own variance keeps an estimate that is near zero from giving an endless bandwidth.
        squared_bias = 2 * (step.order + 1 - step.power) * (error.bias**2 + 3 * error.bias_variance)
        ratio = (2 * step.power + 1) * error.variance / squared_bias if squared_bias else math.inf
        return min(float(self.pilot * ratio ** (1 / (2 * step.order + 3))), most)

    def _error(self, side: Side, step: _Step, earlier: float) -> _Error:
        near, smoother = self._smoother(side, self.pilot, step.order, step.power)
        combination = self._combination(near, smoother)
        variance = self._variance(near, smoother, combination @ near.columns)
        wide, curvature = self._smoother(side, earlier, step.order + 1, step.order + 1)
        values = combination @ wide.columns
        factor = smoother.fit.leading_bias(smoother.weights) * (self.pilot / earlier) ** (step.order + 1)
        noise = self._variance(wide, curvature, values) if step.is_regularised else 0.0
        return _Error(variance, factor * float(curvature.weights @ (values - values[0])), factor**2 * noise)

    def _smoother(self, side: Side, bandwidth: float, order: int, power: int) -> tuple[Side, Smoother]:
        window = side.within(bandwidth, self.plan.kernel)
        fit = window.polynomials(bandwidth, self.plan.kernel, order)
        return window, Smoother(fit.smoother(power), fit)

    def _combination(self, window: Side, smoother: Smoother) -> Array:
        combinations = adjust([(window.columns, smoother.fit)], self.plan.responses).combinations
        if not self.is_fuzzy:
            return combinations[0]
        outcome, treatment = combinations @ (window.columns @ smoother.weights)
        if is_rounding_error(smoother.weights, window.columns[1], treatment):
            raise _FlatTreatment
        return ratio_gradient(outcome, treatment) @ combinations

    def _variance(self, window: Side, smoother: Smoother, values: Floats) -> float:
        return float(side_covariance(window, [smoother], values - values[0], self.plan.errors).matrix[0, 0])


def _usable(sides: Sides, plan: Plan, widths: Pair, order: int) -> Pair:
    """The bandwidths, or where they hold too few points for this order, the least that hold a score to spare."""
    spare = plan.errors.kind != "iid"  # an exact fit has neighbours, but no residuals

    def usable(side: Side, width: float) -> float:
        scores, rows = (count_within(each, width, plan.kernel) for each in (side.distinct, side.distances))
        return width if scores > order and rows > order + spare else side.covering(order + 3) * JUST_PAST

    below, above = map(usable, sides, widths)
    return (below, above) if plan.selector.endswith("two") else (max(below, above),) * 2


def _quantile(sides: Sides, share: float) -> float:
    """Of the scores less the cutoff; where it falls between two of them, their mean."""
    below, above = sides
    place = share * (len(below) + len(above)) - len(below)
    ranks = math.ceil(place) - 1, math.floor(place)
    return float(np.mean([above.distances[rank] if rank >= 0 else -below.distances[-1 - rank] for rank in ranks]))


def _coverage_factor(sides: Sides, plan: Plan) -> float:
    """Calonico, Cattaneo and Farrell (2020): from the rate that suits an estimate to that which suits an interval."""
    counts = [sum(side.sample.codes(grouping).count for side in sides) for grouping in plan.errors.clusters]
    return float(min(counts, default=sum(map(len, sides))) ** -(plan.order / (3 + plan.order) / (3 + 2 * plan.order)))
