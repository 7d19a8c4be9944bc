"""The covariance of weighted sums of one side's outcomes. Every estimate here is such a sum."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.estimators.rd.sides import Side
from emfdsl.inference.covariance import Covariance, covariance, describe
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Floats
from emfdsl.numerics.least_squares import Polynomials
from emfdsl.numerics.neighbours import neighbour_residuals
from emfdsl.numerics.sums import cross_products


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
    return residuals * math.sqrt((rows - bool(errors.clusters)) / (rows - fit.order - 1))
