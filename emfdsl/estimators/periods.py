"""Work that is done period by period, and inference on the mean of each period's estimate (Fama and MacBeth, 1973).

It is done on a sample, or on parts of one that have whole periods.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import AnySample, Sample
from emfdsl.data.panel import Panel
from emfdsl.errors import EstimationError
from emfdsl.inference.resampling import Refitting
from emfdsl.inference.sandwich import Sandwich, Times
from emfdsl.language.nodes import is_call, label
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import Array, Matrix, Rows
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.results.result import Result
from emfdsl.time.columns import on_axis

_ByPeriod = TypeVar("_ByPeriod", bound=Any)


def present_periods(sample: Sample, panel: Panel) -> tuple[Codes, Rows]:
    """The rows' periods, numbered among those that the sample has; and those periods' codes in the panel."""
    return compacted(sample.take(panel.periods.codes.values), panel.periods.codes.count)


def periods_in(sample: Sample) -> tuple[Codes, pd.Index]:
    """The rows' periods, and a time in each, by which any part of the sample knows it."""
    panel = sample.scope.panel("A model of periods")
    periods = present_periods(sample, panel)[0]
    rows = periods.representatives()
    return periods, panel.time.levels[panel.time.codes.values[rows if sample.rows is None else sample.rows[rows]]]


def in_periods(times: Array, sample: Sample) -> Array:
    """Marks the rows of the periods that `periods_in` gave these times."""
    periods, own = periods_in(sample)
    return own.isin(times)[periods.values]


def gathered_by_period(
    sample: AnySample, panel: Panel, summary: Callable[[Sample], _ByPeriod]
) -> tuple[Rows, _ByPeriod]:
    """The periods' codes in the panel, and the summary in that order: a named tuple of arrays, `times` first."""
    parts = sample.summed(lambda part: [summary(part)])
    columns = [np.concatenate(each) for each in zip(*parts, strict=True)]
    codes = panel.periods_of(pd.Index(columns[0])).astype(np.int64)
    order = np.argsort(codes)
    return codes[order], type(parts[0])(*(each[order] for each in columns))


@dataclass(frozen=True)
class PeriodUnits:
    panel: Panel
    periods: Rows  # their codes, in order

    def index(self) -> pd.Index:
        return self.panel.periods.levels[self.periods].rename(self.panel.time_name)

    def clusters(self, grouping: Grouping) -> Codes:
        time, (first, *others) = self.panel.time_name, grouping.keys
        if others or label(first.children[0] if is_call(first, "period") else first) != time:
            cause = f"Here an observation is a whole period, so the only cluster is `{time}`."
            raise EstimationError(cause, grouping.span, "Name no cluster, or use `nw`.")
        return Codes.of_single_rows(len(self.periods))

    def refitting(self, fit: Callable[[Rows], Mapping[str, float]]) -> Refitting:
        """`fit` takes some of these periods, by their places."""
        return Refitting(self, len(self.periods), lambda places, copies: fit(places))

    def times(self, kind: str) -> Times:
        count, ticks = len(self.periods), self.panel.period_ticks[self.periods]
        return Times(Codes.of_single_rows(count), ticks - ticks[0], usual_lags=int(4 * (count / 100) ** (2 / 9)))


def mean_over_periods(estimates: Matrix, units: PeriodUnits) -> tuple[Array, Sandwich]:
    """`estimates` is periods by coefficients. Each mean is a regression on a constant, so every covariance applies."""
    count, mean = len(estimates), estimates.mean(axis=0)
    deviations = np.ascontiguousarray((estimates - mean).T)
    classical = deviations @ deviations.T / (count * (count - 1))
    return mean, Sandwich.of_scores(np.eye(len(mean)) / count, deviations, classical, units, count=count, uses_t=True)


def means_at(estimates: Matrix, names: list[str], periods: Rows) -> dict[str, float]:
    return dict(zip(names, estimates[periods].mean(axis=0), strict=True))


def average_r2(r2: Array) -> float:
    """Over the periods in which the outcome varies."""
    return np.nan if np.isnan(r2).all() else float(np.nanmean(r2))


def over_time(result: Result) -> list[Chart]:
    """Each slope by period, with its mean and the mean's interval."""
    periods, tidy = result.periods(), result.tidy()
    charts, times = [], on_axis(periods.index)
    for name in ([name for name in periods if name != "Intercept"] or list(periods))[:12]:
        mean, lower, upper = (np.full(len(periods), tidy.loc[name, part]) for part in ("estimate", "lower", "upper"))
        series = [
            Series("line", times, periods[name]),
            Series("dashes", times, mean, lower, upper, colour=1),
        ]
        charts.append(Chart(name, "", "Slope", series, y_rules=[0]))
    return charts


def cross_sectional_panel(design: Design) -> Panel:
    """With only a time declared, a period has many rows by design; in a panel, an entity has one."""
    name = f"`{design.spec.estimator}`"
    return design.any_sample.panel(name) if len(design.scope.panel_keys) == 2 else design.scope.panel(name)
