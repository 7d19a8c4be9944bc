"""A series with its regressors, and a model fitted to it: its predictions of the past, its forecasts and its plots."""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill, lay_out
from emfdsl.compiler.design import Design
from emfdsl.errors import DataError, SpecError
from emfdsl.estimators.arima.likelihood import Filtered, Likelihood, Regression, filtered
from emfdsl.estimators.arima.orders import Orders
from emfdsl.estimators.arima.starts import Starts
from emfdsl.estimators.series.correlations import autocorrelations, count_seen, partial_autocorrelations
from emfdsl.estimators.series.forecasts import fan_chart, future_regressors, steps_to_plot, times_ahead, with_intervals
from emfdsl.estimators.series.time_series import TimeSeries
from emfdsl.inference.tests import critical_value, information_criteria
from emfdsl.language.nodes import Node
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.results.result import Result


class Candidate(NamedTuple):
    orders: Orders
    drift: bool

    def __str__(self) -> str:
        return f"{self.orders} with drift" if self.drift else str(self.orders)


@dataclass(frozen=True, eq=False)
class Problem:
    """Ready to be fitted under any orders."""

    series: TimeSeries
    written_outcome: Node
    outcome: Floats  # by period
    written: list[Column]
    values: Matrix  # of those columns
    notes: list[str]
    _prepared: dict[Candidate, tuple[Regression, Starts]] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design) -> "Problem":
        series = TimeSeries.of(design)
        columns, notes = lay_out(design.equation.terms, series.sample)
        outcome = series.by_period(design.equation.outcome)
        values = series.spread(fill(columns, series.sample))
        return cls(series, design.equation.outcome, outcome, columns, values, notes + series.notes())

    @property
    def has_intercept(self) -> bool:
        return INTERCEPT in self.written

    def columns(self, candidate: Candidate) -> list[Column | None]:
        """Its regressors, None being the drift. Differencing removes the intercept."""
        columns: list[Column | None] = [column for column in self.written if column != INTERCEPT]
        if self.has_intercept and not candidate.orders.differences:
            columns.insert(0, INTERCEPT)
        if candidate.drift:
            columns.append(None)
        return columns

    def regressors(self, columns: list[Column | None]) -> Matrix:
        trend = np.arange(1.0, len(self.series) + 1)
        rows = [self.values[self.written.index(column)] if column else trend for column in columns]
        return np.reshape(rows, (len(rows), len(trend)))

    def regression(self, candidate: Candidate) -> Regression:
        columns = self.columns(candidate)
        return Regression.of(candidate.orders, self.outcome, self.regressors(columns), INTERCEPT in columns)

    def prepared(self, candidate: Candidate) -> tuple[Likelihood, Starts]:
        """Candidates that differ only in their ARMA terms share the work."""
        key = candidate._replace(orders=candidate.orders.with_degrees(0, 0, 0, 0))
        if key not in self._prepared:
            regression = self.regression(candidate)
            self._prepared[key] = regression, Starts(key.orders, regression)
        regression, starts = self._prepared[key]
        return Likelihood(candidate.orders, regression), starts


def criteria(likelihood: Likelihood, objective: float) -> dict[str, float]:
    """The variance counts as a parameter."""
    count, loglik = likelihood.regression.count, likelihood.loglik(objective)
    parameters = sum(likelihood.orders.degrees) + len(likelihood.regression.kept) + 1
    usual, spare = information_criteria(loglik, parameters, count), count - parameters - 1
    aicc = usual["aic"] + 2 * parameters * (parameters + 1) / spare if spare > 0 else math.inf
    return {"loglik": loglik, "aic": usual["aic"], "aicc": aicc, "bic": usual["bic"]}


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

    @property
    def likelihood_kind(self) -> tuple[str, list[int]]:
        """It is that of the differenced series."""
        return "arima", self.orders.difference_lags

    def is_within(self, other: "Model") -> bool:
        """Whether the other has all its ARMA terms, its mean and its drift."""
        own, others = self.orders, other.orders
        return (
            all(mine <= theirs for mine, theirs in zip(own.degrees, others.degrees, strict=True))
            and (own.period == others.period or not any(own.seasonal))
            and all(column in other.columns for column in (INTERCEPT, None) if column in self.columns)
        )

    def forecast(self, steps: int, new: object, level: float) -> pd.DataFrame:
        series, is_drift = self.problem.series, np.array([column is None for column in self.columns], bool)
        times, hint = times_ahead(series, steps), "Leave the outcome's own past to the AR terms of `order`."
        columns = [column or INTERCEPT for column in self.columns]
        regressors = future_regressors(series, [self.problem.written_outcome], columns, times, new, hint)
        regressors[is_drift] = len(series) + 1 + np.arange(steps)
        (errors,), variances = filtered(self.orders, self.point, np.append(self.errors, np.full(steps, np.nan))[None])
        fit, se = self.slopes @ regressors + errors[-steps:], self.sigma * np.sqrt(variances[-steps:])
        return with_intervals(times, fit, se, critical_value(level, np.inf))

    @functools.cached_property
    def _past(self) -> Filtered:
        return filtered(self.orders, self.point, self.errors[None])


def forecast_plot(result: Result) -> list[Chart]:
    """Where future regressors are unknown, the fit to the past."""
    model: Model = result.estimation.details
    series, overview = model.problem.series, result.overview
    try:
        ahead = result.forecast(steps_to_plot(result, series, max(12, 2 * model.orders.period)))
    except (DataError, SpecError):
        if result.design.settings.own["horizon"]:
            raise
        return one_step(result)
    return [fan_chart(overview.title, overview.outcome, series, model.problem.outcome, ahead, overview.level)]


def one_step(result: Result) -> list[Chart]:
    model: Model = result.estimation.details
    series, outcome = model.problem.series, model.problem.outcome
    times = series.axis()
    lines = [
        Series("line", times, outcome, label="Observed"),
        Series("line", times, outcome - model.surprises, label="Predicted one period before", colour=1),
    ]
    return [Chart(result.overview.title, series.time_name, result.overview.outcome, lines)]


def correlograms(result: Result) -> list[Chart]:
    """Of what the ARMA terms must explain, and of what they leave."""
    model: Model = result.estimation.details
    modelled = "errors" if any(column and column.parts for column in model.columns) else "series"
    if model.orders.differences:
        modelled = f"differenced {modelled}"
    subjects = {modelled: model.orders.differenced(model.errors), "residuals": model.shocks}
    return [
        chart
        for subject, values in subjects.items()
        if count_seen(values) > 1
        for chart in _correlogram(subject, values, model.orders.period, result.overview.level)
    ]


def _correlogram(subject: str, values: Floats, period: int, level: float) -> list[Chart]:
    count = count_seen(values)
    lags = np.arange(1, min(count - 1, max(int(10 * math.log10(count)), 2 * period + 2)) + 1)
    correlations, bound = autocorrelations(values, len(lags)), critical_value(level, math.inf) / math.sqrt(count)
    band = Series("line", [0, len(lags) + 1], [np.nan] * 2, [-bound] * 2, [bound] * 2, colour=-1)
    kinds = {"ACF": correlations, "PACF": partial_autocorrelations(correlations)}
    return [
        Chart(f"{kind} of the {subject}", "Lag", "Correlation", [Series("stems", lags, each), band], y_rules=[0])
        for kind, each in kinds.items()
    ]
