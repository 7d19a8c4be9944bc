"""Checks of a design, and its plots: other bandwidths, cutoffs where nothing happens, and a jump in the density.

The density test is Cattaneo, Jansson and Ma's (2020). On each side, the running variable's density is the slope of a
local polynomial through its empirical distribution function. The bandwidth is optimal for a quadratic, and the test
uses a cubic, which corrects the quadratic's bias.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from statistics import NormalDist, median
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial import HermiteE, Polynomial

from emfdsl.errors import EmfError, SpecError
from emfdsl.estimators.rd.effect import Effect, LocalFit, Model, model_of
from emfdsl.estimators.rd.options import Pair
from emfdsl.estimators.rd.sides import Side, Sides, count_within, split, spread
from emfdsl.inference.tests import TabulatedTest, Test, critical_value, two_sided_pvalues
from emfdsl.language.nodes import label
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.scenarios import one_or_several
from emfdsl.results.result import Result, own_method

_MULTIPLES = (0.5, 0.75, 1.0, 1.25, 1.5, 2.0)
_QUARTILES = (0.25, 0.5, 0.75)
_ORDER = 2
_KERNEL = "triangular"
_SPARE_VALUES = 20  # that a window holds beyond its polynomial's coefficients
_BIAS_OF_SLOPE = -3 / 7  # the slope at zero of the quadratic that best fits u³ under this kernel
_BANDWIDTHS_SHOWN = 3  # so that a long tail does not squeeze the cutoff's neighbourhood out of sight
_MOST_BINS = 30
_STAGES = ("Reduced form", "First stage")  # by response


@own_method("`rd(y ~ x, cutoff=0)`")
def sensitivity(result: Result, bandwidths: object = None) -> pd.DataFrame:
    """A discontinuity or kink at other bandwidths: by default from half to twice its own."""
    model = model_of(result)
    own = model.fit.bandwidths
    width = sum(own.main) / 2

    def fit(bandwidth: float) -> LocalFit:
        return LocalFit.of(model.sides, model.plan, own.times(bandwidth / width))

    asked = None if bandwidths is None else _as_numbers(bandwidths, "Bandwidths are positive numbers", 0)
    table = _table(result, fit, asked, [width * multiple for multiple in _MULTIPLES])
    return table.drop(columns="bandwidth").rename_axis("bandwidth")


@own_method("`rd(y ~ x, cutoff=0)`")
def placebo_cutoffs(result: Result, cutoffs: object = None) -> pd.DataFrame:
    """The outcome's jump or kink where there should be none: by default at each side's quartiles."""
    model = model_of(result)
    asked = None if cutoffs is None else _as_numbers(cutoffs, "Cutoffs are numbers")
    if model.plan.cutoff in (asked or ()):
        raise SpecError(f"{model.plan.cutoff:.10g} is the true cutoff, and so no placebo.", hint="Leave it out.")
    values = (side.sample.numbers(model.running) for side in model.sides)
    quartiles = np.unique([np.quantile(each, _QUARTILES, method="lower") for each in values])
    usual = [float(cutoff) for cutoff in quartiles if cutoff != model.plan.cutoff]
    return _table(result, partial(_placebo, result), asked, usual).rename_axis("cutoff")


def _placebo(result: Result, cutoff: float) -> LocalFit:
    """On the rows of one side, so that the true effect cannot leak in. There is no first stage to divide by."""
    model, settings = model_of(result), result.design.settings
    plan = replace(model.plan, cutoff=cutoff, treatment=None, errors=settings.errors)
    columns = [model.columns[0], *model.columns[model.plan.responses :]]
    below, above = model.sides
    sample = above.sample if cutoff > model.plan.cutoff else below.sample
    return Model.on(split(sample, model.running, cutoff, columns, settings.weights), plan, columns).fit


def _table(
    result: Result, fit_at: Callable[[float], LocalFit], asked: list[float] | None, usual: list[float]
) -> pd.DataFrame:
    """A value that was asked for must work. One of the usual ones that cannot is a row of missing values."""
    rows, values = {}, list(dict.fromkeys(asked or usual))
    for value in values:
        try:
            fit = fit_at(value)
            rows[value] = _summary_row(result, fit, fit.effect())
        except EmfError:
            if asked:
                raise
    if not rows:
        raise EmfError("The rows are too few for any of the usual values.", hint="Give some of your own.")
    return pd.DataFrame.from_dict(rows, orient="index").reindex(values).astype({"rows": "Int64"})


def _summary_row(result: Result, fit: LocalFit, effect: Effect) -> dict[str, float]:
    settings = result.design.settings
    tidy = effect.tidy(settings.errors, settings.level)
    robust = {name: tidy[name]["robust"] for name in ("se", "pvalue", "lower", "upper")}
    return {"bandwidth": sum(fit.bandwidths.main) / 2, "rows": sum(fit.rows), **tidy["estimate"], **robust}


def _as_numbers(given: object, rule: str, above: float = -math.inf) -> list[float]:
    """One number or several, from a caller. `rule` says what they must be."""
    values = one_or_several(given)
    numbers = [float(value) for value in values if isinstance(value, Real) and not isinstance(value, bool)]
    if not values or len(numbers) < len(values) or not all(above < number < math.inf for number in numbers):
        raise SpecError(f"{rule}, not {given!r}.", hint="Write one number, or a list such as [5, 10].")
    return numbers


class _Coefficient(NamedTuple):
    value: float
    variance: float


@own_method("`rd(y ~ x, cutoff=0)`")
def densities(result: Result, bw: object = None) -> pd.DataFrame:
    """The running variable's density just below and just above the cutoff, as `density_test` estimates it."""
    sides = model_of(result).sides
    widths = _bandwidths(sides) if bw is None else _as_numbers(bw, "Bandwidths are positive numbers", 0)
    if len(widths) > 2:
        raise SpecError("`bw` is one bandwidth, or one for each side.", hint="Write 10, or [5, 10].")
    rows = {}
    for side, width in zip(sides, (widths[0], widths[-1]), strict=True):
        slope = _coefficient(side, sum(map(len, sides)), width, _ORDER + 1, 1)
        count = count_within(side.distances, width, "uniform")
        rows[side.name] = slope.value / width, math.sqrt(slope.variance) / width, width, count
    return pd.DataFrame.from_dict(rows, orient="index", columns=["density", "se", "bandwidth", "rows"])


@own_method("`rd(y ~ x, cutoff=0)`")
def density_test(result: Result, bw: object = None) -> Test:
    """Test that the running variable's density has no jump at the cutoff, as it would if it were manipulated."""
    found = densities(result, bw)
    z = (found["density"]["above"] - found["density"]["below"]) / math.hypot(*found["se"])
    pvalue = float(two_sided_pvalues(np.array(z), math.inf))
    hypothesis = "The running variable's density has no jump at the cutoff"
    return TabulatedTest(hypothesis, float(z), 1, name="z", probability=pvalue)


def _coefficient(side: Side, rows: int, bandwidth: float, order: int, power: int) -> _Coefficient:
    """Of the distribution function, on a power of the running variable in bandwidths, with its jackknife variance."""
    side.require(order, "The density test needs more, or a wider `bw`.", bandwidth, _KERNEL)
    window = replace(side.within(bandwidth, "uniform"), weights=UNWEIGHTED)
    ascending = slice(None, None, side.sign)
    smoother = window.polynomials(bandwidth, _KERNEL, order).smoother(power)[ascending]
    values = side.sign * window.distances[ascending]
    first, after = (np.searchsorted(values, values, end) for end in ("left", "right"))  # of each row's ties
    # A row raises the distribution function of every other row from its own value up.
    influence = (np.cumsum(smoother[::-1])[::-1] - smoother)[first] / (rows - 1)
    return _Coefficient(float(smoother @ after) / (rows - 1), float(influence @ influence))


def _bandwidths(sides: Sides) -> Pair:
    """For each side, the median of those that suit its own density, the two's difference, and their sum."""
    rows, reach = sum(map(len, sides)), max(side.reach for side in sides)
    near, wide = _normal_reference(sides, _ORDER, 1), _normal_reference(sides, _ORDER + 2, _ORDER + 1)
    variances = [_coefficient(side, rows, near, _ORDER, 1).variance for side in sides]
    factor = _BIAS_OF_SLOPE * (near / wide) ** (_ORDER + 1)
    biases = [factor * _coefficient(side, rows, wide, _ORDER + 2, _ORDER + 1).value for side in sides]

    def optimal(variance: float, bias: float, most: float, among: tuple[Side, ...]) -> float:
        ratio = variance / (2 * _ORDER * bias**2) if bias else math.inf
        return _bounded(near * ratio ** (1 / (2 * _ORDER + 1)), most, among, _ORDER)

    common = [optimal(sum(variances), biases[1] + sign * biases[0], reach, sides) for sign in (-1, 1)]
    below, above = (
        median([optimal(variance, bias, side.reach, (side,)), *common])
        for side, variance, bias in zip(sides, variances, biases, strict=True)
    )
    return below, above


def _normal_reference(sides: Sides, order: int, power: int) -> float:
    """The bandwidth that would be optimal for this coefficient, were the values normal and the kernel uniform."""
    mean, deviation = spread(sides)
    z, (variance, bias) = mean / deviation, _uniform_constants(order, power)
    curvature = NormalDist().pdf(z) * (float(HermiteE.basis(order)(z)) * bias / math.factorial(order + 1)) ** 2
    squared_bias = 2 * (order + 1 - power) * curvature * sum(map(len, sides))
    ratio = (2 * power - 1) * variance / squared_bias if squared_bias else math.inf
    return _bounded(deviation * ratio ** (1 / (2 * order + 1)), max(side.reach for side in sides), sides, order)


def _uniform_constants(order: int, power: int) -> tuple[float, float]:
    """The asymptotic variance and bias of a coefficient at a boundary, but for what depends on the density."""
    moments = 1 / (1 + np.add.outer(np.arange(order + 1), np.arange(order + 1)))
    smoother = Polynomial(np.linalg.inv(moments)[power])
    return (smoother.integ(lbnd=1) ** 2).integ()(1), (smoother * Polynomial.basis(order + 1)).integ()(1)


def _bounded(bandwidth: float, most: float, sides: tuple[Side, ...], order: int) -> float:
    return max(min(bandwidth, most), *(side.covering(_SPARE_VALUES + order + 1) for side in sides))


def _bins_plot(result: Result) -> list[Chart]:
    model = model_of(result)
    return [_scatter(model, response) for response in range(model.plan.responses)]


def _scatter(model: Model, response: int) -> Chart:
    """Covariates are held at their means near the cutoff, so that the lines' gap is the estimate."""
    fit, cutoff, name = model.fit, model.plan.cutoff, model.columns[response].name
    combination = fit.adjustment.combinations[response]
    means = np.hstack([limit.window.columns for limit in fit.limits]).mean(axis=1)
    level = means[response] - combination @ means
    series = []
    for side, limit, width in zip(model.sides, fit.limits, fit.bandwidths.main, strict=True):
        shown = side.within(_BANDWIDTHS_SHOWN * width, "uniform")
        distances, values = _binned(shown, shown.distances, combination @ shown.columns + level)
        curve = Polynomial(limit.conventional.fit.coefficients(combination @ limit.window.columns + level))
        grid = side.sign * np.linspace(0, min(width, side.reach), 50)
        series += [
            Series("dots", cutoff + side.sign * distances, values, label="Mean in a bin" if side.sign < 0 else ""),
            Series("line", cutoff + grid, curve(grid / width), label="Local fit" if side.sign < 0 else "", colour=1),
        ]
    title = _STAGES[response] if model.plan.treatment else name
    if model.covariates:
        title += ", adjusted for covariates"
    return Chart(title, label(model.running), name, series, x_rules=[cutoff])


def _bin_count(side: Side) -> int:
    return min(_MOST_BINS, max(4, math.isqrt(len(side))))


def _binned(side: Side, *columns: Floats) -> list[Array]:
    """Weighted means in bins of equal width; where the values are few, at each of them."""
    if len(side.distinct) <= _MOST_BINS:
        places = np.searchsorted(side.distinct, side.distances)
    else:
        places = np.minimum((side.distances / side.reach * _bin_count(side)).astype(int), _bin_count(side) - 1)
    weights = side.weights if len(side.weights) else np.ones(len(side))
    totals = np.bincount(places, weights)
    return [np.bincount(places, weights * column)[totals > 0] / totals[totals > 0] for column in columns]


def _density_plot(result: Result) -> list[Chart]:
    """A histogram whose bars meet at the cutoff, and the density that the test finds on each side."""
    model, found = model_of(result), densities(result)
    cutoff, span = model.plan.cutoff, 2 * found["bandwidth"].max()
    shown = [side.within(span, "uniform") for side in model.sides]
    width = max(side.reach for side in shown) / max(map(_bin_count, shown))
    # Where the values lie on a grid, each bar holds as many of its points.
    step = float(np.median(np.concatenate([np.diff(side.distinct) for side in shown])))
    width = step * math.ceil(width / step)
    series = []
    for side, window in zip(model.sides, shown, strict=True):
        count = math.ceil(window.reach / width)
        edges = width * np.arange(count + 1) - side.sign * 1e-6 * step
        heights = np.diff(np.searchsorted(side.distances, edges)) / (result.nobs * width)
        centres = cutoff + side.sign * width * (np.arange(count) + 0.5)
        series.append(Series("bars", centres[:: side.sign], heights[:: side.sign], colour=-1))
    reach = critical_value(result.overview.level, math.inf) * found["se"]
    for side in model.sides:
        at, value, half = cutoff + side.sign * width / 2, found["density"][side.name], reach[side.name]
        series.append(Series("dots", [at], [value], [value - half], [value + half], colour=1))
    title = f"Density on each side of the cutoff (no jump: p = {result.density_test().pvalue:.3f})"
    return [Chart(title, label(model.running), "Density", series, x_rules=[cutoff])]


def _sensitivity_plot(result: Result) -> list[Chart]:
    chosen = sum(model_of(result).fit.bandwidths.main) / 2
    return [_estimates(result, sensitivity(result), "Sensitivity to the bandwidth", "Bandwidth", chosen)]


def _placebo_plot(result: Result) -> list[Chart]:
    model = model_of(result)
    table = placebo_cutoffs(result)
    true = _summary_row(result, model.fit, model.fit.change_in(0, model.plan.divisor))
    table = pd.concat([table, pd.DataFrame(true, [model.plan.cutoff])])
    title = f"The {model.plan.change} in {model.columns[0].name}, at the true cutoff and at placebos"
    return [_estimates(result, table, title, label(model.running), model.plan.cutoff)]


def _estimates(result: Result, table: pd.DataFrame, title: str, x_label: str, rule: float) -> Chart:
    dots = Series("dots", table.index, table["conventional"], table["lower"], table["upper"])
    y_label = f"Estimate and robust {100 * result.overview.level:g}% interval"
    return Chart(title, x_label, y_label, [dots], y_rules=[0], x_rules=[rule])


PLOTS = {
    "bins": _bins_plot,
    "density": _density_plot,
    "sensitivity": _sensitivity_plot,
    "placebo_cutoffs": _placebo_plot,
}


CHECKS: dict[str, Callable[..., object]] = {
    "density_test": density_test,
    "densities": densities,
    "sensitivity": sensitivity,
    "placebo_cutoffs": placebo_cutoffs,
}
