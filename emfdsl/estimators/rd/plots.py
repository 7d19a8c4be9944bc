"""The binned scatter with each side's fit, and a picture of each check."""

import math

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial

from emfdsl.estimators.rd import checks
from emfdsl.estimators.rd.density import densities
from emfdsl.estimators.rd.model import Model, model_of
from emfdsl.estimators.rd.sides import Side
from emfdsl.inference.tests import critical_value
from emfdsl.language.nodes import label
from emfdsl.numerics.jit import Array, Floats
from emfdsl.results.charts import Chart, Series
from emfdsl.results.result import Result

_BANDWIDTHS_SHOWN = 3  # so that a long tail does not squeeze the cutoff's neighbourhood out of sight
_MOST_BINS = 30


def bins(result: Result) -> list[Chart]:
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
        grid, is_first = side.sign * np.linspace(0, min(width, side.reach), 50), side.sign < 0
        series += [
            Series("dots", cutoff + side.sign * distances, values, label="Mean in a bin" * is_first),
            Series("line", cutoff + grid, curve(grid / width), label="Local fit" * is_first, colour=1),
        ]
    title = ("Reduced form", "First stage")[response] if model.plan.treatment else name
    title += ", adjusted for covariates" * bool(model.covariates)
    return Chart(title, label(model.score), name, series, x_rules=[cutoff])


def _bin_count(side: Side) -> int:
    return min(_MOST_BINS, max(4, math.isqrt(len(side))))


def _binned(side: Side, *columns: Floats) -> list[Array]:
    """Weighted means in bins of equal width; where the scores are few, at each of them."""
    if len(side.distinct) <= _MOST_BINS:
        places = np.searchsorted(side.distinct, side.distances)
    else:
        places = np.minimum((side.distances / side.reach * _bin_count(side)).astype(int), _bin_count(side) - 1)
    weights = side.weights if len(side.weights) else np.ones(len(side))
    totals = np.bincount(places, weights)
    return [np.bincount(places, weights * column)[totals > 0] / totals[totals > 0] for column in columns]


def density(result: Result) -> list[Chart]:
    """A histogram whose bars meet at the cutoff, and the density that the test finds on each side."""
    model, found = model_of(result), densities(result)
    cutoff, span = model.plan.cutoff, 2 * found["bandwidth"].max()
    shown = [side.within(span, "uniform") for side in model.sides]
    width = max(side.reach for side in shown) / max(map(_bin_count, shown))
    # Where the scores lie on a grid, each bar holds as many of its points.
    step = float(np.median(np.concatenate([np.diff(side.distinct) for side in shown])))
    width = step * math.ceil(width / step)
    series = []
    for side, window in zip(model.sides, shown, strict=True):
        count = math.ceil(window.reach / width)
        edges = width * np.arange(count + 1) - side.sign * 1e-6 * step
        heights = np.diff(np.searchsorted(side.distances, edges)) / (result.nobs * width)
        centres = cutoff + side.sign * width * (np.arange(count) + 0.5)
        series.append(Series("bars", centres[:: side.sign], heights[:: side.sign], colour=-1))
    reach = critical_value(result.about.level, math.inf) * found["se"]
    for side in model.sides:
        at, value, half = cutoff + side.sign * width / 2, found["density"][side.name], reach[side.name]
        series.append(Series("dots", [at], [value], [value - half], [value + half], colour=1))
    title = f"Density on each side of the cutoff (no jump: p = {result.density_test().pvalue:.3f})"
    return [Chart(title, label(model.score), "Density", series, x_rules=[cutoff])]


def sensitivity(result: Result) -> list[Chart]:
    chosen = sum(model_of(result).fit.bandwidths.main) / 2
    return [_estimates(result, checks.sensitivity(result), "Sensitivity to the bandwidth", "Bandwidth", chosen)]


def placebo_cutoffs(result: Result) -> list[Chart]:
    model = model_of(result)
    table = checks.placebo_cutoffs(result)
    true = checks.summary_row(result, model.fit, model.fit.change_in(0, model.plan.divisor))
    table = pd.concat([table, pd.DataFrame(true, [model.plan.cutoff])])
    title = f"The {model.plan.change} in {model.columns[0].name}, at the true cutoff and at placebos"
    return [_estimates(result, table, title, label(model.score), model.plan.cutoff)]


def _estimates(result: Result, table: pd.DataFrame, title: str, x_label: str, rule: float) -> Chart:
    dots = Series("dots", table.index, table["conventional"], table["lower"], table["upper"])
    y_label = f"Estimate and robust {100 * result.about.level:g}% interval"
    return Chart(title, x_label, y_label, [dots], y_rules=[0], x_rules=[rule])
