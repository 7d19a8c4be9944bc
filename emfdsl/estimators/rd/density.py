"""The manipulation test of Cattaneo, Jansson and Ma (2020): does the score's density jump at the cutoff?

On each side, the density is the slope of a local polynomial through the empirical distribution function. The
bandwidth is optimal for a quadratic, and the test uses a cubic, which corrects the quadratic's bias.
"""

import math
from dataclasses import replace
from statistics import NormalDist, median
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial import HermiteE, Polynomial

from emfdsl.errors import SpecError
from emfdsl.estimators.rd.checks import as_numbers
from emfdsl.estimators.rd.model import model_of
from emfdsl.estimators.rd.options import Pair
from emfdsl.estimators.rd.sides import Side, Sides, count_within, spread
from emfdsl.inference.tests import TabulatedTest, Test, two_sided_pvalues
from emfdsl.numerics.jit import ONES
from emfdsl.results.result import Result

_ORDER = 2
_KERNEL = "triangular"
_SPARE_SCORES = 20  # that a window holds beyond its polynomial's coefficients
_BIAS_OF_SLOPE = -3 / 7  # the slope at zero of the quadratic that best fits u³ under this kernel


class _Coefficient(NamedTuple):
    value: float
    variance: float


def densities(result: Result, bw: object = None) -> pd.DataFrame:
    sides = model_of(result).sides
    widths = _bandwidths(sides) if bw is None else as_numbers(bw, "Bandwidths are positive numbers", 0)
    if len(widths) > 2:
        raise SpecError("`bw` is one bandwidth, or one for each side.", hint="Write 10, or [5, 10].")
    rows = {}
    for side, width in zip(sides, (widths[0], widths[-1]), strict=True):
        slope = _coefficient(side, sum(map(len, sides)), width, _ORDER + 1, 1)
        count = count_within(side.distances, width, "uniform")
        rows[side.name] = slope.value / width, math.sqrt(slope.variance) / width, width, count
    return pd.DataFrame.from_dict(rows, orient="index", columns=["density", "se", "bandwidth", "rows"])


def density_test(result: Result, bw: object = None) -> Test:
    found = densities(result, bw)
    z = (found["density"]["above"] - found["density"]["below"]) / math.hypot(*found["se"])
    pvalue = float(two_sided_pvalues(np.array(z), math.inf))
    return TabulatedTest("The score's density has no jump at the cutoff", float(z), 1, name="z", probability=pvalue)


def _coefficient(side: Side, rows: int, bandwidth: float, order: int, power: int) -> _Coefficient:
    """Of the distribution function, on a power of the score in bandwidths, with its jackknife variance."""
    side.require(order, "The density test needs more, or a wider `bw`.", bandwidth, _KERNEL)
    window = replace(side.within(bandwidth, "uniform"), weights=ONES)
    ascending = slice(None, None, side.sign)
    smoother = window.polynomials(bandwidth, _KERNEL, order).smoother(power)[ascending]
    scores = side.sign * window.distances[ascending]
    first, after = (np.searchsorted(scores, scores, end) for end in ("left", "right"))  # of each row's ties
    # A row raises the distribution function of every other row from its own score up.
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
    """The bandwidth that would be optimal for this coefficient, were the scores normal and the kernel uniform."""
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
    return max(min(bandwidth, most), *(side.covering(_SPARE_SCORES + order + 1) for side in sides))
