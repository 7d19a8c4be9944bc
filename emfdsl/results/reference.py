"""Where a result's p-values and intervals come from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.inference.tests import Test, critical_value, two_sided_pvalues
from emfdsl.numerics.jit import Array, Matrix

if TYPE_CHECKING:
    from emfdsl.results.coefficients import Coefficients


@dataclass(frozen=True)
class Reference:
    """The t or normal distribution. A subclass overrides what it does otherwise."""

    def statistics(self, result: "Coefficients") -> Array:
        with np.errstate(all="ignore"):  # a perfect fit has no error
            return result.estimation.coefficients / result.covariance.errors

    def pvalues(self, result: "Coefficients") -> Array:
        return two_sided_pvalues(self.statistics(result), result.covariance.df)

    def bounds(self, result: "Coefficients", level: float) -> tuple[Array, Array]:
        centre, reach = result.estimation.coefficients, self.multiple(result, level) * result.covariance.errors
        return centre - reach, centre + reach

    def multiple(self, result: "Coefficients", level: float) -> float:
        """How many standard errors an interval reaches on each side."""
        return critical_value(level, result.covariance.df)

    def test(self, result: "Coefficients", hypothesis: str, values: Array, jacobian: Matrix) -> Test:
        """That some functions of the coefficients, which have these values and derivatives, are all zero."""
        return result.covariance.mapped(jacobian).test(hypothesis, values)

    def test_of_slopes(self, result: "Coefficients", places: list[int]) -> Test:
        coefficients = result.estimation.coefficients
        return self.test(result, "All slopes are zero", coefficients[places], np.eye(len(coefficients))[places])
