"""Inference on the mean of one estimate for each period, as in Fama and MacBeth (1973)."""

from dataclasses import dataclass

import numpy as np

from emfdsl.data.panel import Panel
from emfdsl.errors import EstimationError
from emfdsl.inference.sandwich import Sandwich, Times
from emfdsl.language.effects import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Matrix, Rows


@dataclass(frozen=True)
class PeriodUnits:
    panel: Panel
    periods: Rows  # their codes, in order

    def clusters(self, grouping: Grouping) -> Codes:
        raise EstimationError("A mean over periods cannot be clustered.", grouping.span, "Use `nw`.")

    def times(self, kind: str) -> Times:
        count, ticks = len(self.periods), self.panel.period_ticks[self.periods]
        each_once = Codes(np.arange(count, dtype=np.int32), np.ones(count, np.int64))
        return Times(each_once, ticks - ticks[0], usual_lags=int(4 * (count / 100) ** (2 / 9)))


def mean_over_periods(estimates: Matrix, units: PeriodUnits) -> tuple[Array, Sandwich]:
    """`estimates` is periods by coefficients. Each mean is a regression on a constant, so every covariance applies."""
    count, mean = len(estimates), estimates.mean(axis=0)
    deviations = np.ascontiguousarray((estimates - mean).T)
    classical = deviations @ deviations.T / (count * (count - 1))
    return mean, Sandwich(np.eye(len(mean)) / count, list(deviations), np.ones(count), classical, units, parameters=1)
