"""The means or alphas of portfolios' return series, which may have gaps."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.errors import EstimationError
from emfdsl.estimators.factors import (
    FactorModel,
    are_collinear,
)
from emfdsl.estimators.periods import PeriodUnits
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test, critical_value, two_sided_pvalues
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.postestimation.estimate import Coefficients, TestDistribution


@dataclass(frozen=True)
class SeriesFits:
    """The alphas of return series, each from its own periods if it has enough. With no factors, an alpha is a mean."""

    names: list[str]
    alphas: Array
    betas: Matrix  # series by factors
    is_seen: Matrix  # series by periods, as are the next two, which are zero in the gaps
    residuals: Matrix
    weights: Matrix  # an alpha is its series times these

    @classmethod
    def of(cls, series: pd.DataFrame, factors: Matrix) -> "SeriesFits":
        returns = series.to_numpy().T
        is_seen, alike = ~np.isnan(returns), defaultdict(list)
        for row, seen in enumerate(is_seen):
            alike[seen.tobytes()].append(row)
        alphas, betas = np.full(len(returns), np.nan), np.empty((len(returns), len(factors)))
        residuals, weights = np.zeros((2, *returns.shape))
        for rows in alike.values():
            (periods,) = np.nonzero(is_seen[rows[0]])
            if len(periods) < len(factors) + 2 or (len(factors) and are_collinear(factors[:, periods])):
                continue
            cells = np.ix_(np.array(rows), periods)
            model = FactorModel.of(returns[cells], factors[:, periods])
            alphas[rows], betas[rows] = model.alphas, model.betas
            residuals[cells], weights[cells] = model.residuals, model.alpha_weights
        if not (kept := ~np.isnan(alphas)).any():
            cause = "No portfolio has a return in enough periods for an estimate."
            raise EstimationError(cause, hint="Use a longer sample, or fewer portfolios.")
        return cls(list(series.columns[kept]), alphas[kept], betas[kept], is_seen[kept], residuals[kept], weights[kept])

    def sandwich(self, units: PeriodUnits) -> Sandwich:
        """Each variance is that of the series' own regression. A covariance comes from the periods that both have."""
        seen, parameters = self.is_seen.astype(float), self.betas.shape[1] + 1
        own, periods = seen.sum(axis=1), seen.shape[1]
        corrections = np.sqrt(own / (own - parameters))
        moments = self.residuals @ self.residuals.T / np.maximum(seen @ seen.T, 1)
        return Sandwich(
            bread=np.diag(corrections / np.sqrt(periods / (periods - parameters))),  # in place of the shared correction
            columns=list(self.residuals * self.weights),
            multiplier=np.ones(periods),
            classical=moments * (self.weights @ self.weights.T) * np.outer(corrections, corrections),
            units=units,
            parameters=parameters,
        )

    @property
    def reference(self) -> TestDistribution:
        gaps = np.count_nonzero(~self.is_seen, axis=1)
        return _WithGaps(gaps) if gaps.any() else TestDistribution()


@dataclass(frozen=True, eq=False)
class _WithGaps(TestDistribution):
    """A series loses a degree of freedom with each period that it lacks."""

    gaps: Array

    def pvalues(self, result: Coefficients) -> Array:
        return np.vectorize(two_sided_pvalues)(self.statistics(result), result.covariance.df - self.gaps)

    def bounds(self, result: Coefficients, level: float) -> tuple[Array, Array]:
        reach = np.vectorize(critical_value)(level, result.covariance.df - self.gaps) * result.covariance.se
        return result.estimation.coefficients - reach, result.estimation.coefficients + reach

    def test(self, result: Coefficients, hypothesis: str, values: Array, jacobian: Matrix) -> Test:
        test = super().test(result, hypothesis, values, jacobian)
        return replace(test, df_denominator=test.df_denominator - self.gaps[jacobian.any(axis=0)].max(initial=0))
