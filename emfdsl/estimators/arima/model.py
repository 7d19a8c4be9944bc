"""A fitted model: its account of the sample, and its forecasts."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column
from emfdsl.errors import EmfError
from emfdsl.estimators.arima.likelihood import Filtered, filtered
from emfdsl.estimators.arima.orders import Orders
from emfdsl.estimators.arima.problem import Problem
from emfdsl.numerics.jit import Floats, Matrix


@dataclass(frozen=True, eq=False)
class Model:
    problem: Problem
    orders: Orders
    point: Floats
    columns: list[Column | None]  # None is the drift
    slopes: Floats
    sigma: float

    @functools.cached_property
    def errors(self) -> Floats:
        """What the regressors leave of the outcome, by period."""
        return self.problem.outcome - self.slopes @ self.problem.regressors(self.columns)

    @functools.cached_property
    def surprises(self) -> Floats:
        """The errors of the one-step-ahead predictions; NaN in the periods that have none."""
        return np.where(np.isfinite(self._past.variances), self.errors - self._past.predictions[0], np.nan)

    @property
    def shocks(self) -> Floats:
        """Those errors at one variance. Unscaled, they are larger at the start and after a gap."""
        return self.surprises / np.sqrt(self._past.variances)

    def is_within(self, other: "Model") -> bool:
        """Whether the other has all its ARMA terms, its mean and its drift."""
        own, others = self.orders, other.orders
        return (
            all(mine <= theirs for mine, theirs in zip(own.degrees, others.degrees, strict=True))
            and (own.period == others.period or not any(own.seasonal))
            and all(column in other.columns for column in (INTERCEPT, None) if column in self.columns)
        )

    def ahead(self, regressors: Matrix) -> tuple[Floats, Floats]:
        """The forecasts for as many periods as there are regressors, and their standard errors."""
        steps = regressors.shape[1]
        (errors,), variances = filtered(self.orders, self.point, np.append(self.errors, np.full(steps, np.nan))[None])
        return self.slopes @ regressors + errors[-steps:], self.sigma * np.sqrt(variances[-steps:])

    def fitted(self) -> pd.Series:
        return self._by_row(self.problem.outcome - self.surprises, "fitted")

    def residuals(self) -> pd.Series:
        return self._by_row(self.surprises, "resid")

    def effects(self) -> dict[str, pd.Series]:
        raise EmfError("This model absorbs no effects.", hint="Write them as terms, such as `C(month(date))`.")

    @functools.cached_property
    def _past(self) -> Filtered:
        return filtered(self.orders, self.point, self.errors[None])

    def _by_row(self, by_period: Floats, name: str) -> pd.Series:
        series = self.problem.series
        return series.sample.series(by_period[series.places], name).dropna()
