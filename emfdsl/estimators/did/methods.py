"""What a difference in differences offers once it is fitted: aggregations, bands, the pre-trend test and plots."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.errors import EmfError, counted, listed, suggestion
from emfdsl.estimators.did.bands import simultaneous_multiple
from emfdsl.estimators.did.cells import KINDS
from emfdsl.estimators.did.study import Study
from emfdsl.inference.tests import Test
from emfdsl.numerics.jit import Array
from emfdsl.numerics.threads import serial_blas
from emfdsl.results.charts import Chart, Series
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result

_MEANINGS = {
    "event": "by event time",
    "group": "by group",
    "calendar": "by period",
    "simple": "over all treated periods",
    "cells": "by cohort and period",
}
_MOST_BANDED = 2000
_MOST_DOTS = 45


@dataclass(frozen=True)
class _Details:
    study: Study
    fit: Estimate
    kind: str | None = None  # None for the fit itself
    places: Array | None = None
    reference: int | None = None


def fitted(study: Study) -> Estimate:
    estimate = replace(study.estimate(), title=study.title)
    return _equipped(estimate, _Details(study, estimate), study.plot_kinds, has_test=True)


def _equipped(estimate: Estimate, details: _Details, plots: list[str], has_test: bool) -> Estimate:
    return replace(
        estimate,
        details=details,
        methods=estimate.methods | {"aggregate": aggregate, "bands": bands},
        plots={kind: functools.partial(_chart, kind) for kind in plots},
        tests=_tests if has_test else None,
    )


@serial_blas()
def aggregate(result: Result, kind: str) -> Result:
    details: _Details = result.estimation.details
    study, fit = details.study, details.fit
    if kind not in KINDS:
        raise EmfError(f"There is no aggregation `{kind}`.", hint=suggestion(str(kind), KINDS, "aggregations"))
    if kind not in study.kinds:
        hint = f"It has {listed(study.kinds)}; `method=cs` and `method=sunab` have all."
        raise EmfError(f"This model ({study.title}) has no aggregation `{kind}`.", hint=hint)
    found = study.aggregate(kind, result)
    is_same_fit = found.estimate.derivation is None  # else it is a regression of its own
    estimate = replace(
        found.estimate,
        title=study.title,
        facts=fit.facts | {"Effects": _MEANINGS[kind]},
        effects=fit.effects,
        findings=found.estimate.findings or fit.findings,
        statistics=fit.statistics if is_same_fit else {},
        shown=fit.shown if is_same_fit else {},
        notes=fit.notes * is_same_fit + found.estimate.notes,
    )
    details = _Details(study, fit, kind, found.places, found.reference)
    estimate = _equipped(estimate, details, [kind] * (kind in study.plot_kinds), has_test=kind in ("event", "cells"))
    return Result.of(result.design, estimate, result.rules, result.name)


@serial_blas()
def bands(result: Result, level: float | None) -> pd.DataFrame:
    if result.estimation.details.kind is None:
        result = aggregate(result, "event")
    count, options = len(result.estimation.names), result.design.settings.own
    if count > _MOST_BANDED:
        cause = f"{counted(count, 'coefficient')} are too many for a simultaneous band."
        raise EmfError(cause, hint="Aggregate by event time, group or period, or narrow the `window`.")
    parts, found = slice(int(count > 1), None), result.covariance  # ATT is left out, unless it is all there is
    multiple = simultaneous_multiple(
        found.matrix[parts, parts], found.df, result.level_of(level), options["reps"], options["seed"]
    )
    centre, reach = result.coef().iloc[parts], multiple * result.se().iloc[parts]
    return pd.DataFrame({"estimate": centre, "lower": centre - reach, "upper": centre + reach})


@serial_blas()
def _tests(result: Result) -> dict[str, Test]:
    test = result.estimation.details.study.pretrend(result)
    return {"pretrend": test} if test else {}


def _chart(kind: str, result: Result) -> list[Chart]:
    if result.estimation.details.kind != kind:
        result = aggregate(result, kind)
    details: _Details = result.estimation.details
    inner, outer = result.confint().iloc[1:], bands(result, None)
    x, values = np.asarray(details.places), np.column_stack([outer, inner])
    if details.reference is not None and details.reference not in x:
        place = int(x.searchsorted(details.reference))
        x, values = np.insert(x, place, details.reference), np.insert(values, place, 0, axis=0)
    centre, lowest, highest, lower, upper = values.T
    mark = "dots" if len(x) <= _MOST_DOTS or kind == "group" else "line"
    about = result.about
    series = [
        Series(mark, x, centre, lower, upper),
        Series(mark, x, centre * math.nan, lowest, highest),
    ]
    panel = result.design.scope.panel("the plot")
    x_label = {
        "event": f"{panel.step.capitalize()}s since treatment",
        "group": "Treated group",
        "calendar": panel.time_name,
    }[kind]
    y_label = f"Effect, with {100 * about.level:g}% intervals\n(the pale ones simultaneous)"
    return [Chart(about.outcome, x_label, y_label, series, y_rules=[0], x_rules=[-0.5] * (kind == "event"))]
