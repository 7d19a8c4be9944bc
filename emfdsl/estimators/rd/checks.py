"""The same estimate at other bandwidths, and at cutoffs where nothing happens."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd

from emfdsl.errors import EmfError, SpecError
from emfdsl.estimators.rd.effect import Effect, LocalFit
from emfdsl.estimators.rd.model import Model, model_of
from emfdsl.estimators.rd.sides import split
from emfdsl.results.after.arguments import one_or_several
from emfdsl.results.result import Result

_MULTIPLES = (0.5, 0.75, 1.0, 1.25, 1.5, 2.0)
_QUARTILES = (0.25, 0.5, 0.75)


def sensitivity(result: Result, bandwidths: object = None) -> pd.DataFrame:
    model = model_of(result)
    own = model.fit.bandwidths
    width = sum(own.main) / 2

    def fit(bandwidth: float) -> LocalFit:
        return LocalFit.of(model.sides, model.plan, own.times(bandwidth / width))

    asked = None if bandwidths is None else as_numbers(bandwidths, "Bandwidths are positive numbers", 0)
    table = _table(result, fit, asked, [width * multiple for multiple in _MULTIPLES])
    return table.drop(columns="bandwidth").rename_axis("bandwidth")


def placebo_cutoffs(result: Result, cutoffs: object = None) -> pd.DataFrame:
    model = model_of(result)
    asked = None if cutoffs is None else as_numbers(cutoffs, "Cutoffs are numbers")
    if model.plan.cutoff in (asked or ()):
        raise SpecError(f"{model.plan.cutoff:.10g} is the true cutoff, and so no placebo.", hint="Leave it out.")
    scores = (side.sample.numbers(model.score) for side in model.sides)
    quartiles = np.unique([np.quantile(each, _QUARTILES, method="lower") for each in scores])
    usual = [float(cutoff) for cutoff in quartiles if cutoff != model.plan.cutoff]
    return _table(result, partial(_placebo, result), asked, usual).rename_axis("cutoff")


def _placebo(result: Result, cutoff: float) -> LocalFit:
    """On the rows of one side, so that the true effect cannot leak in. There is no first stage to divide by."""
    model, settings = model_of(result), result.design.settings
    plan = replace(model.plan, cutoff=cutoff, treatment=None, errors=settings.errors)
    columns = [model.columns[0], *model.columns[model.plan.responses :]]
    sample = model.sides[cutoff > model.plan.cutoff].sample
    return Model.on(split(sample, model.score, cutoff, columns, settings.weights), plan, columns).fit


def _table(
    result: Result, fit_at: Callable[[float], LocalFit], asked: list[float] | None, usual: list[float]
) -> pd.DataFrame:
    """A value that was asked for must work. One of the usual ones that cannot is a row of missing values."""
    rows, values = {}, list(dict.fromkeys(asked or usual))
    for value in values:
        try:
            fit = fit_at(value)
            rows[value] = summary_row(result, fit, fit.effect())
        except EmfError:
            if asked:
                raise
    if not rows:
        raise EmfError("The rows are too few for any of the usual values.", hint="Give some of your own.")
    return pd.DataFrame.from_dict(rows, orient="index").reindex(values).astype({"rows": "Int64"})


def summary_row(result: Result, fit: LocalFit, effect: Effect) -> dict[str, float]:
    settings = result.design.settings
    tidy = effect.tidy(settings.errors, settings.level)
    robust = {name: tidy[name]["robust"] for name in ("se", "pvalue", "lower", "upper")}
    return {"bandwidth": sum(fit.bandwidths.main) / 2, "rows": sum(fit.rows), **tidy["estimate"], **robust}


def as_numbers(given: object, rule: str, above: float = -math.inf) -> list[float]:
    """One number or several, from a caller. `rule` says what they must be."""
    values = one_or_several(given)
    numbers = [float(value) for value in values if isinstance(value, Real) and not isinstance(value, bool)]
    if not values or len(numbers) < len(values) or not all(above < number < math.inf for number in numbers):
        raise SpecError(f"{rule}, not {given!r}.", hint="Write one number, or a list such as [5, 10].")
    return numbers
