"""Difference in differences: the estimator `did`, and what its result offers whichever the method.

`treatment` finds who is treated when. Each method has a file, and `aggregation` holds what they share.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EmfError, SpecError, counted, listed, suggestion
from emfdsl.estimators.did.aggregation import KINDS, Method
from emfdsl.estimators.did.callaway_santanna import CallawaySantAnna
from emfdsl.estimators.did.cross_sections import CrossSections, are_cross_sections, treatment_of_rows
from emfdsl.estimators.did.dcdh import Switchers
from emfdsl.estimators.did.imputation import Imputation
from emfdsl.estimators.did.sun_abraham import SunAbraham
from emfdsl.estimators.did.treatment import Treatment
from emfdsl.estimators.did.twfe import TwoWayFixedEffects
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.tests import Test, critical_value
from emfdsl.language.arguments import as_integer
from emfdsl.language.options import BY_ENTITY, OptionRule, Settings, choice, resampling_entities, standard, whole_number
from emfdsl.language.spec import Option, Spec
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import row_blocks, serial_blas
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result, own_method

_MEANINGS = {
    "event": "by event time",
    "group": "by group",
    "calendar": "by period",
    "simple": "over all treated periods",
    "cells": "by cohort and period",
}
_MOST_BANDED = 2000
_MOST_DOTS = 45
_METHODS: dict[str, Callable[[Treatment], Method]] = {
    "cs": CallawaySantAnna,
    "dcdh": Switchers,
    "sunab": SunAbraham,
    "twfe": TwoWayFixedEffects,
    "imputation": Imputation,
}
_MODELS = {
    "cs": "each cohort's change since before treatment, less its controls'; averaged over time, then across cohorts",
    "dcdh": "the change of entities that switch, less that of those that stay as they were; averaged over switches",
    "sunab": "effects of entities, periods, and each cohort in each period; the last averaged over treated rows",
    "imputation": "each treated row less what the untreated rows predict for it, averaged over those rows",
    "twfe": "least squares on the treatment, with effects of entities and periods",
}
_ONLY_FOR = {
    "control": ["cs"],
    "adjust": ["cs"],
    "base": ["cs"],
    "anticipation": ["cs", "sunab", "imputation"],
    "window": ["cs", "sunab", "twfe", "imputation"],
    "placebos": ["dcdh"],
    **{name: ["twfe"] for name in ("iid", "robust", "wild")},
}


@dataclass(frozen=True)
class _Details:
    method: Method
    fit: Estimate
    kind: str | None = None  # None for the fit itself
    places: Array | None = None
    reference: int | None = None


def fit(design: Design) -> Estimate:
    """Difference in differences: the average effect of a treatment on the treated.

    The first term is the treatment: a 0/1 column, or `cohort(first_treated)`. The others are covariates.
    `aggregate` gives the effects by event time, cohort or period.
    """
    method = _method_of(design)
    estimate = replace(method.estimate(), title=method.title)
    return _equipped(estimate, _Details(method, estimate), method.plot_kinds, has_test=True)


def _method_of(design: Design) -> Method:
    if are_cross_sections(design):
        return CrossSections(treatment_of_rows(design))
    return _METHODS[design.settings.own["method"]](Treatment.of(design))


def _equipped(estimate: Estimate, details: _Details, plots: list[str], has_test: bool) -> Estimate:
    return replace(
        estimate,
        details=details,
        methods=estimate.methods | {"aggregate": aggregate, "bands": bands},
        plots={kind: functools.partial(_chart, kind) for kind in plots},
        tests=_tests if has_test else None,
    )


@own_method("`did(y ~ treated)` and `event(...)`")
@serial_blas()
def aggregate(result: Result, kind: str = "event") -> Result:
    """A treatment's effects by "event" time, "group", "calendar" period or in "cells"; or their "simple" mean."""
    details: _Details = result.estimation.details
    method, fit = details.method, details.fit
    if kind not in KINDS:
        raise EmfError(f"There is no aggregation `{kind}`.", hint=suggestion(str(kind), KINDS, "aggregations"))
    if kind not in method.kinds:
        hint = f"It has {listed(method.kinds)}; `method=cs` and `method=sunab` have all."
        raise EmfError(f"This model ({method.title}) has no aggregation `{kind}`.", hint=hint)
    found = method.aggregate(kind, result)
    is_same_fit = found.estimate.derivation is None  # else it is a regression of its own
    estimate = replace(
        found.estimate,
        title=method.title,
        facts=fit.facts | {"Effects": _MEANINGS[kind]},
        effects=fit.effects,
        extras=found.estimate.extras or fit.extras,
        statistics=fit.statistics if is_same_fit else {},
        shown=fit.shown if is_same_fit else {},
        notes=fit.notes + found.estimate.notes if is_same_fit else found.estimate.notes,
    )
    if is_same_fit and kind != "cells":
        estimate = replace(estimate, refit=functools.partial(_aggregated_anew, kind, result))
    details = _Details(method, fit, kind, found.places, found.reference)
    estimate = _equipped(
        estimate, details, [kind] if kind in method.plot_kinds else [], has_test=kind in ("event", "cells")
    )
    return Result.of(result.design, estimate, result.rules, result.name)


def _aggregated_anew(kind: str, result: Result, design: Design) -> Estimate:
    return _method_of(design).aggregate(kind, result).estimate


@own_method("`did(y ~ treated)`")
@serial_blas()
def bands(result: Result, level: float | None = None) -> pd.DataFrame:
    """Intervals that cover all of an aggregation's effects at once; by default the event study's."""
    if result.estimation.details.kind is None:
        result = aggregate(result, "event")
    count, options = len(result.estimation.names), result.design.settings.own
    if count > _MOST_BANDED:
        cause = f"{counted(count, 'coefficient')} are too many for a simultaneous band."
        raise EmfError(cause, hint="Aggregate by event time, group or period, or narrow the `window`.")
    parts, found = slice(1 if count > 1 else 0, None), result.covariance  # ATT is left out, unless it is alone
    multiple = _simultaneous_multiple(
        found.matrix[parts, parts], found.df, result.level_of(level), options["reps"], options["seed"]
    )
    centre, reach = result.coef().iloc[parts], multiple * result.se().iloc[parts]
    return pd.DataFrame({"estimate": centre, "lower": centre - reach, "upper": centre + reach})


def _simultaneous_multiple(covariance: Matrix, df: float, level: float, reps: int, seed: int) -> float:
    """How many standard errors cover all the coefficients at once: a quantile of their largest t statistic.

    This is the multiplier bootstrap with a normal multiplier for each cluster. The clusters' influence times such
    multipliers is exactly normal with this covariance, so it is drawn as that, at a cost that ignores their number.
    """
    varies = np.diag(covariance) > 0
    if varies.sum() < 2:
        return critical_value(level, df)
    errors = np.sqrt(np.diag(covariance)[varies])
    eigenvalues, vectors = np.linalg.eigh(covariance[np.ix_(varies, varies)] / errors / errors[:, None])
    root = (vectors * np.sqrt(eigenvalues.clip(0))) @ vectors.T  # symmetric, so the vectors' signs do not matter
    generator, largest = np.random.default_rng(seed), np.empty(reps)
    for block in row_blocks(reps, 1000):
        largest[block] = np.abs(generator.standard_normal((block.stop - block.start, len(root))) @ root).max(axis=1)
    if math.isfinite(df):
        largest /= np.sqrt(generator.chisquare(df, reps) / df)
    return max(float(np.quantile(largest, level)), critical_value(level, df))


@serial_blas()
def _tests(result: Result) -> dict[str, Test]:
    test = result.estimation.details.method.pretrend(result)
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
    series = [Series(mark, x, centre, lower, upper), Series(mark, x, centre * math.nan, lowest, highest)]
    panel = result.design.scope.panel("the plot")
    x_label = {
        "event": f"{panel.step.capitalize()}s since treatment",
        "group": "Treated group",
        "calendar": panel.time_name,
    }[kind]
    y_label = f"Effect, with {100 * result.overview.level:g}% intervals\n(the pale ones simultaneous)"
    return [
        Chart(result.overview.outcome, x_label, y_label, series, y_rules=[0], x_rules=[-0.5] if kind == "event" else [])
    ]


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    method = settings.own["method"]
    for option in spec.options:
        if method not in (users := _ONLY_FOR.get(option.name, [method])):
            hint = f"Remove it. It belongs to {listed(f'`method={user}`' for user in users)}."
            raise SpecError(f"`method={method}` does not use `{option.name}`.", option.span, hint)
    if method != "twfe" and (effects := spec.formulas[0].effects):
        hint = "Entities and periods are allowed for already. Only `method=twfe` absorbs more."
        raise SpecError(f"`method={method}` does not take effects.", effects.span, hint)
    errors = {"Standard errors": "clustered by entity"} if settings.errors == BY_ENTITY else {}
    return {"Model": _MODELS[method], **errors}


def _read_window(option: Option, rule: OptionRule) -> tuple[int, int]:
    ends = [as_integer(node, "An end of the window") for node in rule.arguments(option)]
    if len(ends) != 2 or not ends[0] < 0 <= ends[1]:
        raise SpecError("A window runs from before treatment to after.", option.span, f"Write `{rule.usage}`.")
    return ends[0], ends[1]


register(
    Estimator(
        name="did",
        title="Difference in differences",
        usage="did(y ~ cohort(first_treated) + x), panel(firm, year)",
        fit=fit,
        options=(
            choice(
                "method", list(_METHODS), "Callaway-Sant'Anna, switchers, Sun-Abraham, two-way effects or imputation"
            ),
            choice("control", ["never", "notyet"], "the controls: entities never treated, or not yet"),
            choice("adjust", ["dr", "reg", "ipw"], "for covariates: doubly robust, regression alone or weights alone"),
            choice("base", ["varying", "universal"], "placebos start one period back, or at the last untreated one"),
            whole_number("anticipation", 1, 0, "the periods by which effects may precede treatment", 0),
            OptionRule("window", "window=[-5, 5]", "the event study's span", _read_window, (-math.inf, math.inf)),
            whole_number("placebos", 3, 1, "the periods before a switch to test", 1),
            whole_number("reps", 9999, 99, "draws for the simultaneous bands", 9999, most=10**7),
            whole_number("seed", 1, 0, "the seed of those draws", 1),
            *standard("cluster", "iid", "robust", "wild", "weights", errors=BY_ENTITY),
            *resampling_entities(),
        ),
        parts=("effects",),
        needs=Needs(panel=True),
        plots=("event", "group", "calendar"),
        describe=_describe,
    )
)
