"""The forecast, the one-step-ahead fit, and the correlograms."""

import math

import numpy as np
import pandas as pd

from emfdsl.errors import DataError, SpecError
from emfdsl.estimators.arima.correlations import autocorrelations, count_seen, partial_autocorrelations
from emfdsl.estimators.arima.model import Model
from emfdsl.inference.tests import critical_value
from emfdsl.numerics.jit import Floats
from emfdsl.results.charts import Chart, Series
from emfdsl.results.result import Result
from emfdsl.time.columns import on_axis

_HORIZONS_OF_HISTORY = 8


def forecast(result: Result) -> list[Chart]:
    """The recent past and what follows it. Where future regressors are unknown, the fit to the past."""
    model: Model = result.estimation.details
    series, asked = model.problem.series, result.design.settings.own["horizon"]
    steps = asked or max(1, min(max(12, 2 * model.orders.period), len(series) // 3))
    try:
        ahead = result.forecast(steps)
    except (DataError, SpecError):
        if asked:
            raise
        return one_step(result)
    places = np.arange(max(0, len(series) - _HORIZONS_OF_HISTORY * steps), len(series) + steps)
    times, past = _on_axis(series.times(places)), model.problem.outcome[places[:-steps]]
    # The fan opens from the last observation.
    fit, lower, upper = (np.append(past[-1], ahead[name]) for name in ("fit", "lower", "upper"))
    label = f"Forecast, with its {100 * result.about.level:g}% interval"
    lines = [
        Series("line", times[:-steps], past, label="Observed"),
        Series("line", times[-steps - 1 :], fit, lower, upper, label=label, colour=1),
    ]
    return [Chart(result.about.title, series.time_name, result.about.outcome, lines)]


def one_step(result: Result) -> list[Chart]:
    model: Model = result.estimation.details
    series, outcome = model.problem.series, model.problem.outcome
    times = _on_axis(series.times(np.arange(len(series))))
    lines = [
        Series("line", times, outcome, label="Observed"),
        Series("line", times, outcome - model.surprises, label="Predicted one period before", colour=1),
    ]
    return [Chart(result.about.title, series.time_name, result.about.outcome, lines)]


def correlograms(result: Result) -> list[Chart]:
    """Of what the ARMA terms must explain, and of what they leave."""
    model: Model = result.estimation.details
    words = ["differenced"] * bool(model.orders.differences)
    words.append("errors" if any(column and column.parts for column in model.columns) else "series")
    subjects = {" ".join(words): model.orders.differenced(model.errors), "residuals": model.shocks}
    return [
        chart
        for subject, values in subjects.items()
        if count_seen(values) > 1
        for chart in _correlogram(subject, values, model.orders.period, result.about.level)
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


def _on_axis(times: pd.Index) -> pd.Index:
    places = on_axis(times)
    return places if places.dtype.kind in "iufM" else pd.RangeIndex(len(times))
