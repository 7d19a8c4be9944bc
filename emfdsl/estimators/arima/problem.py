"""A series with its regressors, ready to be fitted under any orders."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill, lay_out
from emfdsl.compiler.design import Design
from emfdsl.estimators.arima.likelihood import Likelihood, Regression
from emfdsl.estimators.arima.orders import Orders
from emfdsl.estimators.arima.series import TimeSeries
from emfdsl.estimators.arima.starts import Regressions
from emfdsl.inference.tests import information_criteria
from emfdsl.numerics.jit import Floats, Matrix


class Candidate(NamedTuple):
    orders: Orders
    drift: bool

    def __str__(self) -> str:
        return str(self.orders) + " with drift" * self.drift


@dataclass(frozen=True, eq=False)
class Problem:
    series: TimeSeries
    outcome: Floats  # by period
    written: list[Column]
    values: Matrix  # of those columns
    notes: list[str]
    _prepared: dict[Candidate, tuple[Regression, Regressions]] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design) -> "Problem":
        series = TimeSeries.of(design)
        columns, notes = lay_out(design.equation.terms, series.sample)
        outcome = series.spread(series.sample.numbers(design.equation.outcome))
        return cls(series, outcome, columns, series.spread(fill(columns, series.sample)), notes + series.notes())

    @property
    def has_intercept(self) -> bool:
        return INTERCEPT in self.written

    def columns(self, candidate: Candidate) -> list[Column | None]:
        """Its regressors, None being the drift. Differencing removes the intercept."""
        intercept = [INTERCEPT] * (self.has_intercept and not candidate.orders.differences)
        return [*intercept, *(column for column in self.written if column != INTERCEPT), *[None] * candidate.drift]

    def regressors(self, columns: list[Column | None]) -> Matrix:
        trend = np.arange(1.0, len(self.series) + 1)
        rows = [self.values[self.written.index(column)] if column else trend for column in columns]
        return np.reshape(rows, (len(rows), len(trend)))

    def regression(self, candidate: Candidate) -> Regression:
        columns = self.columns(candidate)
        return Regression.of(candidate.orders, self.outcome, self.regressors(columns), INTERCEPT in columns)

    def prepared(self, candidate: Candidate) -> tuple[Likelihood, Regressions]:
        """Candidates that differ only in their ARMA terms share the work."""
        key = candidate._replace(orders=candidate.orders.with_degrees(0, 0, 0, 0))
        if key not in self._prepared:
            regression = self.regression(candidate)
            self._prepared[key] = regression, Regressions(key.orders, regression)
        regression, regressions = self._prepared[key]
        return Likelihood(candidate.orders, regression), regressions


def criteria(likelihood: Likelihood, loss: float) -> dict[str, float]:
    """The variance counts as a parameter."""
    count, loglik = likelihood.regression.count, likelihood.loglik(loss)
    parameters = sum(likelihood.orders.degrees) + len(likelihood.regression.kept) + 1
    usual, spare = information_criteria(loglik, parameters, count), count - parameters - 1
    aicc = usual["aic"] + 2 * parameters * (parameters + 1) / spare if spare > 0 else math.inf
    return {"loglik": loglik, "aic": usual["aic"], "aicc": aicc, "bic": usual["bic"]}
