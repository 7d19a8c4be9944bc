"""The premia: the means of the second pass's slopes, Shanken's (1992) correction, and their tests."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.errors import EstimationError
from emfdsl.estimators.linear.period_means import PeriodUnits, mean_over_periods
from emfdsl.estimators.pricing.factors import refuse_collinear
from emfdsl.estimators.pricing.second_pass import SecondPass
from emfdsl.inference.covariance import covariance
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.results.result import Result


@dataclass(frozen=True)
class Premia:
    coefficients: Array
    sandwich: Sandwich
    factor_means: pd.Series
    gaps: Array  # each premium less its factor's mean
    of_gaps: Sandwich

    @classmethod
    def of(cls, second: SecondPass, factors: Matrix, names: list[str], units: PeriodUnits, shanken: bool) -> "Premia":
        """`factors` has the second pass's periods."""
        priced = [second.names.index(name) for name in names]
        means, sandwich = mean_over_periods(second.slopes, units)
        gaps, of_gaps = mean_over_periods(second.slopes[:, priced] - factors.T, units)
        if shanken:
            refuse_collinear(factors)
            spread, of_factors = np.atleast_2d(np.cov(factors)), np.zeros((len(means), len(means)))
            of_factors[np.ix_(priced, priced)] = spread / len(second.periods)
            inflation = float(means[priced] @ np.linalg.solve(spread, means[priced]))
            sandwich = replace(sandwich, adjust=partial(_shanken, inflation, of_factors))
            of_gaps = replace(of_gaps, adjust=partial(_shanken, inflation, 0.0))  # the factors' own noise has cancelled
        return cls(means, sandwich, pd.Series(factors.mean(axis=1), names), gaps, of_gaps)

    def tests(self, result: Result) -> dict[str, Test]:
        found, tests = result.covariance, {}
        if result.design.equation.terms.intercept:
            tests["zero_intercept"] = found.of(slice(1)).test("The intercept is zero", self.coefficients[:1])
        of_gaps = covariance(self.of_gaps, result.design.settings.errors, list(self.factor_means.index))
        hypothesis = "The premium is the factor's mean" if len(self.gaps) == 1 else "The premia are the factors' means"
        return tests | {"premia_are_means": of_gaps.test(hypothesis, self.gaps)}


def _shanken(inflation: float, of_factors: Matrix | float, matrix: Matrix) -> Matrix:
    corrected = (1 + inflation) * (matrix - of_factors) + of_factors
    if (np.diag(corrected) < 0).any():
        cause = "Shanken's correction gives a negative variance: a premium varies far less than its factor."
        raise EstimationError(cause, hint="Write `shanken=false`, or leave out `nw`.")
    return corrected
