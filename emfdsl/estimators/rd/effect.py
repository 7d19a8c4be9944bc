"""The jump or kink at given bandwidths, with the robust bias correction of Calonico, Cattaneo and Titiunik (2014)."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.errors import EstimationError
from emfdsl.estimators.rd.adjustment import Adjustment, adjust, is_rounding_error, ratio_gradient
from emfdsl.estimators.rd.options import Bandwidths, Plan
from emfdsl.estimators.rd.sides import Side, Sides
from emfdsl.estimators.rd.variance import Smoother, side_covariance
from emfdsl.inference.covariance import Covariance, clustered_by
from emfdsl.inference.tests import critical_value, two_sided_pvalues
from emfdsl.language.nodes import label
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import parallel_map

NAMES = ["conventional", "robust"]
_TOO_NARROW = "Widen the bandwidth, or lower `p`: the bias correction takes order `p` + 1."


class Limit(NamedTuple):
    """One side's part in the effect."""

    window: Side  # the rows within either bandwidth
    conventional: Smoother
    robust: Smoother

    @classmethod
    def of(cls, side: Side, plan: Plan, main: float, bias: float) -> "Limit":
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
    limits: list[Limit]
    origin: Array  # of each column

    def covariance(self, errors: VcovSpec) -> Covariance:
        """The sides count as independent, even where a cluster has rows on both."""

        def of_side(limit: Limit) -> Covariance:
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
        estimate, se = self.coefficients, self.covariance(errors).errors
        with np.errstate(all="ignore"):  # a treatment that the score decides has no error
            z, reach = estimate / se, critical_value(level, math.inf) * se
        columns = {"estimate": estimate, "se": se, "statistic": z, "pvalue": two_sided_pvalues(z, math.inf)}
        return pd.DataFrame(columns | {"lower": estimate - reach, "upper": estimate + reach}, NAMES)


@dataclass(frozen=True)
class LocalFit:
    plan: Plan
    bandwidths: Bandwidths
    limits: list[Limit]
    adjustment: Adjustment
    origin: Array  # a value of each column, taken off so that a distant origin costs no digits
    changes: Matrix  # conventional and robust, by response

    @classmethod
    def of(cls, sides: Sides, plan: Plan, bandwidths: Bandwidths) -> "LocalFit":
        limits = parallel_map(
            lambda j: Limit.of(sides[j], plan, bandwidths.main[j], bandwidths.bias[j]), range(2), sum(map(len, sides))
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
