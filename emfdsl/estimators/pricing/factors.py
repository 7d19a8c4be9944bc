"""Factors, and time-series regressions on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EstimationError, SpecError, counted
from emfdsl.estimators.magnitudes import refuse_extreme
from emfdsl.language.nodes import Node, label
from emfdsl.language.terms import Terms
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.least_squares import is_well_conditioned


def plain_terms(terms: Terms, what: str) -> list[Node]:
    for term in terms.terms:
        if len(term) > 1:
            hint = f"For a product, write `I({'*'.join(map(str, term))})`."
            raise SpecError(f"An interaction cannot be a {what}.", term[0].span, hint)
    return terms.factors()


def is_common(values: Array, periods: Codes) -> bool:
    """Whether all assets have the same value in each period, up to single precision."""
    one_each = values[periods.representatives()]
    return bool(np.abs(values - one_each[periods.values]).max() <= 1e-6 * np.abs(one_each).max())


def by_period(sample: Sample, periods: Codes, factors: Sequence[Node], hint: str) -> Matrix:
    """Factors by periods. A factor has one value in each period, whatever the asset."""
    rows, series = periods.representatives(), []
    for factor in factors:
        values = sample.numbers(factor)
        if not is_common(values, periods):
            raise DataError(
                f"`{label(factor)}` differs across assets within a period, so it is no factor.", factor.span, hint
            )
        series.append(values[rows])
        refuse_extreme(series[-1])
    return np.array(series).reshape(len(factors), periods.count)


@dataclass(frozen=True)
class FactorModel:
    """Each of several return series on a constant and the same factors, which are not collinear."""

    alphas: Array
    betas: Matrix  # series by factors
    residuals: Matrix  # series by periods
    alpha_weights: Array  # an alpha is its series times these

    @classmethod
    def of(cls, returns: Matrix, factors: Matrix) -> "FactorModel":
        count = factors.shape[1]
        centred = factors - factors.mean(axis=1, keepdims=True)
        beta_weights = np.linalg.solve(centred @ centred.T, centred)
        alpha_weights = 1 / count - factors.mean(axis=1) @ beta_weights
        alphas, betas = returns @ alpha_weights, returns @ beta_weights.T
        return cls(alphas, betas, returns - alphas[:, None] - betas @ factors, alpha_weights)

    def alpha_covariance(self, df: int) -> Matrix:
        """Under errors that are iid over time, their covariance estimated on `df` degrees of freedom."""
        return self.residuals @ self.residuals.T / df * (self.alpha_weights @ self.alpha_weights)


def are_collinear(factors: Matrix) -> bool:
    centred = factors - factors.mean(axis=1, keepdims=True)
    return not np.ptp(factors, axis=1).all() or not is_well_conditioned(centred @ centred.T)


def refuse_collinear(factors: Matrix) -> None:
    if factors.shape[1] < len(factors) + 2:
        cause = f"{counted(factors.shape[1], 'period')} cannot identify a mean and {counted(len(factors), 'beta')}."
        raise EstimationError(cause, hint="Use a longer sample.")
    if are_collinear(factors):
        raise EstimationError("A factor is constant over time, or a combination of the others.", hint="Leave it out.")
