"""The jump or kink, its robust bias correction and its bandwidths, by Calonico, Cattaneo and Titiunik (2014).

The bandwidths minimise the mean squared error. Each of three steps weighs a fit's variance, taken at a pilot
bandwidth, against its bias. The bias needs a higher derivative, which is estimated at the bandwidth of the step before.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, lay_out
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.rd.options import Bandwidths, Pair, Plan
from emfdsl.estimators.rd.sides import (
    JUST_PAST,
    Adjustment,
    Side,
    Sides,
    Smoother,
    adjust,
    count_within,
    is_rounding_error,
    ratio_gradient,
    side_covariance,
    split,
    spread,
)
from emfdsl.expressions.times import Operand, time_difference
from emfdsl.inference.covariance import Covariance, clustered_by
from emfdsl.inference.tests import critical_value, two_sided_pvalues
from emfdsl.language.nodes import Node, Number, Operation, String, call, label
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.threads import parallel_map
from emfdsl.results.result import Result

NAMES = ["conventional", "robust"]
_TOO_NARROW = "Widen the bandwidth, or lower `p`: the bias correction takes order `p` + 1."
_RULE_OF_THUMB = {"triangular": 2.576, "uniform": 1.843, "epanechnikov": 2.34}
_NORMAL_IQR = 1.349
_FEWEST_ROWS = 20
_REPEATED_SHARE = 0.2  # above this, a side has mass points
_FEWEST_VALUES = 10  # distinct ones that a preliminary window then holds


class _Limit(NamedTuple):
    """One side's part in the effect."""

    window: Side  # the rows within either bandwidth
    conventional: Smoother
    robust: Smoother

    @classmethod
    def of(cls, side: Side, plan: Plan, main: float, bias: float) -> "_Limit":
        kernel, order = plan.kernel, plan.order
        side.require(order + 1, _TOO_NARROW, bias, kernel)
        side.require(order, _TOO_NARROW, main, kernel)
        window = side.within(max(main, bias), kernel)
        fit, higher = window.polynomials(main, kernel, order), window.polynomials(bias, kernel, order + 1)
        plain = fit.smoother(plan.derivative) * (side.sign / main**plan.derivative)
        corrected = plain - fit.leading_bias(plain) * (main / bias) ** (order + 1) * higher.smoother(order + 1)
        return cls(window, Smoother(plain, fit), Smoother(corrected, higher))


@dataclass(frozen=True)
class Effect:
    """Near these coefficients, the effect moves as the jump in one combination of the columns does."""

    coefficients: Array
    combination: Array
    limits: list[_Limit]
    origin: Array  # of each column

    def covariance(self, errors: VcovSpec) -> Covariance:
        """The sides count as independent, even where a cluster has rows on both."""

        def of_side(limit: _Limit) -> Covariance:
            values = self.combination @ (limit.window.columns - self.origin[:, None])
            return side_covariance(limit.window, [limit.conventional, limit.robust], values, errors)

        below, above = parallel_map(of_side, self.limits, sum(len(limit.window) for limit in self.limits))
        matrix, cancelled = below.matrix + above.matrix, below.cancels | above.cancels
        matrix[cancelled], matrix[:, cancelled] = np.nan, np.nan  # the other side's variance alone would mislead
        both = Covariance(matrix, math.inf, below.description, tuple(dict.fromkeys(below.notes + above.notes)))
        if not errors.clusters:
            return both
        samples = [limit.window.sample for limit in self.limits]
        used = replace(samples[0], rows=np.concatenate([sample.positions for sample in samples]))
        ways = [way for way in errors.clusters if str(way) in below.clusters | above.clusters]
        counts = {str(way): used.codes(way).count for way in ways}
        description = clustered_by(counts)
        return replace(both, description=description, clusters=counts)

    def tidy(self, errors: VcovSpec, level: float) -> pd.DataFrame:
        estimate, se = self.coefficients, self.covariance(errors).se
        with np.errstate(all="ignore"):  # a treatment that the running variable decides has no error
            z, reach = estimate / se, critical_value(level, math.inf) * se
        columns = {"estimate": estimate, "se": se, "statistic": z, "pvalue": two_sided_pvalues(z, math.inf)}
        return pd.DataFrame(columns | {"lower": estimate - reach, "upper": estimate + reach}, NAMES)


@dataclass(frozen=True)
class LocalFit:
    plan: Plan
    bandwidths: Bandwidths
    limits: list[_Limit]
    adjustment: Adjustment
    origin: Array  # a value of each column, taken off so that a distant origin costs no digits
    changes: Matrix  # conventional and robust, by response

    @classmethod
    def of(cls, sides: Sides, plan: Plan, bandwidths: Bandwidths) -> "LocalFit":
        limits = parallel_map(
            lambda j: _Limit.of(sides[j], plan, bandwidths.main[j], bandwidths.bias[j]), range(2), sum(map(len, sides))
        )
        origin = sides[0].columns[:, 0]
        windows = [(limit.window.columns - origin[:, None], limit.conventional.fit) for limit in limits]
        adjustment = adjust(windows, plan.responses)
        changes = sum(
            np.array([columns @ limit.conventional.weights, columns @ limit.robust.weights])
            for (columns, _), limit in zip(windows, limits, strict=True)
        )
        fit = cls(plan, bandwidths, limits, adjustment, origin, changes @ adjustment.combinations.T)
        if adjustment.kept and sum(fit.rows) <= 2 * (plan.order + 1) + len(adjustment.kept):
            cause = f"The {sum(fit.rows):,} rows within the bandwidth are too few for the covariates."
            raise EstimationError(cause, hint="Use fewer covariates, or set a wider `bw`.")
        return fit

    @property
    def rows(self) -> list[int]:
        """On each side, those within the main bandwidth."""
        return [int(np.count_nonzero(limit.conventional.fit.weights)) for limit in self.limits]

    def change_in(self, response: int, divisor: float = 1.0) -> Effect:
        """The outcome's (0) or the treatment's (1) own jump or kink."""
        combination = self.adjustment.combinations[response]
        return Effect(self.changes[:, response] / divisor, combination / divisor, self.limits, self.origin)

    def effect(self) -> Effect:
        if self.plan.treatment is None:
            return self.change_in(0, self.plan.divisor)
        conventional, robust = self.changes
        smoother = np.concatenate([limit.conventional.weights for limit in self.limits])
        treatments = np.concatenate([limit.window.columns[1] for limit in self.limits])
        if is_rounding_error(smoother, treatments, conventional[1]):
            raise EstimationError(
                f"There is no first stage: `{label(self.plan.treatment)}` has no {self.plan.change} at the cutoff.",
                self.plan.treatment.span,
                "Check `fuzzy` and the cutoff, and that the treatment is not among the covariates.",
            )
        ratio, gradient = conventional[0] / conventional[1], ratio_gradient(*conventional)
        coefficients = np.array([ratio, ratio + gradient @ (robust - conventional)])
        return Effect(coefficients, gradient @ self.adjustment.combinations, self.limits, self.origin)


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


def _choose_bandwidths(sides: Sides, plan: Plan) -> tuple[Bandwidths, list[str]]:
    """The bandwidths, and notes on how they were chosen."""
    if sum(map(len, sides)) < _FEWEST_ROWS:
        whole = max(side.reach for side in sides)
        note = f"Under {_FEWEST_ROWS} rows are too few to choose a bandwidth from, so it spans them all."
        return Bandwidths((whole, whole), (whole, whole)), [note]
    for side in sides:
        side.require(plan.order + 3, "Choosing a bandwidth takes order `p` + 3. Set `bw=`, or check the cutoff.")
    notes = []
    if has_mass_points := any(len(side) - len(side.distinct) > _REPEATED_SHARE * len(side) for side in sides):
        below, above = (len(side.distinct) for side in sides)
        notes.append(
            f"The running variable has mass points, with {below:,} distinct values below the cutoff "
            f"and {above:,} above. The bandwidth allows for them."
        )
    is_fuzzy = plan.treatment is not None and not plan.selects_sharply
    try:
        optimal = _Selection.of(sides, plan, has_mass_points, is_fuzzy).bandwidths()
    except _FlatTreatment:
        optimal = _Selection.of(sides, plan, has_mass_points, False).bandwidths()
        notes.append(
            "The running variable decides the treatment on one side, so the bandwidth is that of the outcome alone."
        )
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
        below, above = (side.covering(_FEWEST_VALUES) * JUST_PAST if has_mass_points else 0.0 for side in sides)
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
    """The bandwidths, or where they hold too few points for this order, the least that hold a value to spare."""
    spare = 0 if plan.errors.kind == "iid" else 1  # an exact fit has neighbours, but no residuals

    def usable(side: Side, width: float) -> float:
        values, rows = (count_within(each, width, plan.kernel) for each in (side.distinct, side.distances))
        return width if values > order and rows > order + spare else side.covering(order + 3) * JUST_PAST

    below, above = map(usable, sides, widths)
    return (below, above) if plan.selector.endswith("two") else (max(below, above),) * 2


def _quantile(sides: Sides, share: float) -> float:
    """Of the running variable less the cutoff; where it falls between two values, their mean."""
    below, above = sides
    place = share * (len(below) + len(above)) - len(below)
    ranks = math.ceil(place) - 1, math.floor(place)
    return float(np.mean([above.distances[rank] if rank >= 0 else -below.distances[-1 - rank] for rank in ranks]))


def _coverage_factor(sides: Sides, plan: Plan) -> float:
    """Calonico, Cattaneo and Farrell (2020): from the rate that suits an estimate to that which suits an interval."""
    counts = [sum(side.sample.codes(grouping).count for side in sides) for grouping in plan.errors.clusters]
    return float(min(counts, default=sum(map(len, sides))) ** -(plan.order / (3 + plan.order) / (3 + 2 * plan.order)))


@dataclass(frozen=True)
class Model:
    """One design, fitted: what its summary, checks and plots all start from."""

    plan: Plan
    columns: list[Column]  # as in each side
    sides: Sides
    fit: LocalFit
    notes: list[str]

    @classmethod
    def of(cls, design: Design) -> "Model":
        plan, equation = Plan.of(design.spec, design.settings), design.equation
        running = _running_variable(design)
        if elapsed := _time_since_cutoff(design, running):
            running, plan = elapsed, replace(plan, cutoff=0.0)
        design.scope.numbers(running)  # refuses text, before it can be laid out as a factor
        laid_out = replace(equation.terms, terms=((running,), *equation.terms.terms[1:]))
        terms, notes = lay_out(laid_out, design.sample, constant_absorbed=True)
        responses = [Column.of(node) for node in (equation.outcome, plan.treatment) if node is not None]
        columns = [*responses, *(column for column in terms if column != Column.of(running))]
        sides = split(design.sample, running, plan.cutoff, columns, design.settings.weights)
        refuse_extreme(*np.column_stack([np.abs(side.columns).max(axis=1) for side in sides]))
        return cls.on(sides, plan, columns, *notes)

    @classmethod
    def on(cls, sides: Sides, plan: Plan, columns: list[Column], *notes: str) -> "Model":
        bandwidths, on_choice = (plan.given, []) if plan.given else _choose_bandwidths(sides, plan)
        fit = LocalFit.of(sides, plan, bandwidths)
        dropped = [
            f"`{column.name}` dropped: within the bandwidth, the polynomials and earlier covariates explain it."
            for j, column in enumerate(columns[plan.responses :])
            if j not in fit.adjustment.kept
        ]
        return cls(plan, columns, sides, fit, [*notes, *dropped, *on_choice])

    @property
    def running(self) -> Node:
        return self.sides[0].running

    @property
    def covariates(self) -> list[str]:
        return [self.columns[self.plan.responses + j].name for j in self.fit.adjustment.kept]


def model_of(result: Result) -> Model:
    return result.estimation.details


def _time_since_cutoff(design: Design, running: Node) -> Node | None:
    """Where both are times, distances are in days or periods: as numbers, 200112 and 200201 would be 89 apart."""
    cutoff = design.settings.own["cutoff"]
    origin = String(cutoff) if isinstance(cutoff, str) else Number(cutoff)
    if time_difference(Operand(running, design.scope.value(running)), Operand(origin, cutoff)) is not None:
        return call("I", Operation((running, origin), ("-",)), span=running.span)
    if isinstance(cutoff, str):
        raise SpecError(f"The cutoff is a date, and `{running}` does not hold dates.", running.span)
    return None


def _running_variable(design: Design) -> Node:
    terms, (formula,) = design.equation.terms, design.spec.formulas
    hint = f"Write `{design.spec.estimator}(y ~ running + covariates, cutoff=0)`."
    if not terms.terms or len(terms.terms[0]) != 1:
        raise SpecError("The formula's first term must be the running variable, by itself.", formula.terms.span, hint)
    if not terms.intercept:
        raise SpecError("Each side has an intercept, which cannot be removed.", formula.terms.span, hint)
    return terms.terms[0][0]
