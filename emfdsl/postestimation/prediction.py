"""Predictions, on the fitted table or on new data."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.columns import fill, has_fitted_level
from emfdsl.compiler.derived import new_rows
from emfdsl.compiler.design import variables_of
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import level_text
from emfdsl.data.table import as_table
from emfdsl.errors import DataError, EmfError, SpecError, listed, suggestion
from emfdsl.expressions.records import is_clock_call, reach_of
from emfdsl.inference.averages import PIECE, Gradients
from emfdsl.inference.tests import critical_value
from emfdsl.language import limits
from emfdsl.language.nodes import Name
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Floats
from emfdsl.postestimation.fit import Fit, indices_of
from emfdsl.postestimation.index import LinearPredictor, Link, Relations, link_for, log_base, refuse_joint
from emfdsl.postestimation.scenarios import At, values_in

_BLOCK_CELLS = 1 << 22
_MOST_WORK = 10**10  # predicted rows times fitted rows: about a minute


def predict(
    result: Fit, new: object, interval: str | None, level: float | None, scale: str | None
) -> pd.Series | pd.DataFrame:
    check_interval(interval)
    indices, weights = indices_of(result, "predict", scale), result.design.settings.analytic_weights
    needed = [node for index in indices for node in index.inputs]
    if weights and interval == "prediction":
        needed.append(weights)
    if scale != "levels":
        needed += link_for(indices[0], scale, "levels").groups
    scope = result.design.scope
    table = scope.table if new is None else as_table(as_columns(new))
    rows = Sample(scope) if new is None else new_rows(scope, table, needed)
    frames = {index.equation: predicted(result, index, rows, interval, level, scale) for index in indices}
    if indices[0].across:
        frames = {"": _each_on_its_own(indices, list(frames.values()), rows, indices[0].across)}
    found = {name: (frame if interval else frame["fit"]).set_axis(table.index) for name, frame in frames.items()}
    return found[""] if "" in found else pd.concat(found, axis=1)


def at_points(result: Fit, new: object, at: At, interval: str | None) -> tuple[object, str | None]:
    """The table of every combination of the values in `at`, and by default the interval of one outcome there."""
    if at is None:
        return new, interval
    if new is not None:
        raise SpecError("`predict` takes a table or `at`, and not both.")
    (values, at_means), indices = values_in(at), indices_of(result, "predict")
    table, settings, sample = result.design.scope.table, result.design.settings, indices[0].sample
    inputs = [node for index in indices for node in index.inputs]
    if opaque := [part for node in inputs for part in node.walk() if is_clock_call(part)]:
        cause = f"`predict` sets columns, and `{opaque[0]}` needs other rows too."
        raise SpecError(cause, hint=f'Write means(at="{opaque[0]}=1"), or give `predict` a table.')
    for name in values.keys() - set(table.names):
        raise SpecError(f"`at` sets columns, and there is no `{name}`.", hint=suggestion(name, table.names, "columns"))
    variables = [each for index in indices for each in variables_of(index.factors, index.any_sample)]
    continuous = [each.name for each in variables if isinstance(each.node, Name) and not each.levels]
    values |= {name: ["mean"] for name in continuous if at_means and name not in values}
    needed = dict.fromkeys(name for node in inputs for name in node.names() if name in table)
    if unset := [f"`{name}`" for name in needed if name not in values]:
        hint = "Add each; `means` sets the continuous ones. To average over the sample, use `means(at=...)`."
        raise SpecError(f"`at` gives no value for {listed(unset)}.", hint=hint)
    for name in (name for name in values if "mean" in values[name] and table.is_numeric(name)):
        weights = sample.numbers(settings.weights) if settings.weights else None
        mean = np.average(sample.numbers(Name(name)), weights=weights)
        values[name] = [mean if each == "mean" else each for each in values[name]]
    limits.enforce(math.prod(map(len, values.values())), limits.MODELS, "points", None, "Give `predict` a table.")
    points = pd.DataFrame(itertools.product(*values.values()), columns=list(values))
    names = [", ".join(f"{name}={level_text(x)}" for name, x in row.items()) for row in points.to_dict("records")]
    unknown = pd.DataFrame(predict(result.with_auxiliary, points, None, None, None)).isna().all(axis=1).to_numpy()
    if unknown.any():
        cause = f"The model cannot predict at {names[unknown.argmax()]}."
        raise DataError(cause, hint="The sample lacks such a level, or a term is undefined there.")
    has_weight = settings.analytic_weights is None or set(settings.analytic_weights.names()) <= values.keys()
    usual = "prediction" if has_weight and all(index.noise is not None for index in indices) else "confidence"
    link = link_for(indices[0], None)
    return points.set_axis(names), interval or (usual if link.is_monotone and not link.groups else None)


def check_interval(interval: str | None) -> None:
    if interval not in (None, "confidence", "prediction"):
        hint = 'Ask for "confidence", for the mean, or "prediction", for one outcome.'
        raise SpecError(f"There is no interval {interval!r}.", hint=hint)


def as_columns(new: object) -> object:
    """One row may be given by itself, as a dictionary or a table's row."""
    if isinstance(new, pd.Series) and new.index.inferred_type == "string":
        return pd.DataFrame([new.to_dict()], [new.name or 0])
    is_row = isinstance(new, Mapping) and not any(map(pd.api.types.is_list_like, new.values()))
    return pd.DataFrame([new]) if is_row else new


def _each_on_its_own(
    indices: tuple[LinearPredictor, ...], frames: list[pd.DataFrame], rows: Sample, across: Grouping
) -> pd.DataFrame:
    own = [frame[index.sample.codes_of(rows, across) >= 0] for index, frame in zip(indices, frames, strict=True)]
    return pd.concat(own).reindex(range(len(rows)))


def predicted(
    result: Fit, index: LinearPredictor, rows: Sample, interval: str | None, level: float | None, scale: str | None
) -> pd.DataFrame:
    link = _smeared(result, index) if scale == "levels" else link_for(index, scale, "levels")
    with np.errstate(all="ignore"):
        values = linear_values(result, index, rows)
        values[~(_is_known(index, rows) & np.isfinite(values))] = np.nan
        fit = link.on(rows).mean(values)
        if not interval:
            return pd.DataFrame({"fit": fit})
        if not link.is_monotone:
            raise EmfError("`predict` has no interval for each level's probability.", hint='`means(at="x=1")` has.')
        if link.groups:
            refuse_joint(index, scale, "interval")
        variance = _variance(result, index, rows, values, _shifts(link, values))
        if interval == "prediction":
            variance += _noise(result, index, rows)
            link = _Power(link.base, 1.0) if isinstance(link, _Power) else link  # quantiles need no smearing
        reach = critical_value(result.level_of(level), result.covariance.df) * np.sqrt(variance)
        se = np.where(np.isnan(values), np.nan, np.sqrt(variance) * link.slope(values))
        lower, upper = link.mean(values - reach), link.mean(values + reach)
    return pd.DataFrame({"fit": fit, "se": se, "lower": lower, "upper": upper})


def linear_values(result: Fit, index: LinearPredictor, rows: Sample) -> Floats:
    coefficients = result.estimation.coefficients[index.places]
    size, values = max(1024, _BLOCK_CELLS // max(1, len(index.columns))), np.empty(len(rows))
    for start in range(0, len(rows), size):  # so that all the rows' columns are never held at once
        block = np.arange(start, min(start + size, len(rows)))
        values[block] = coefficients @ fill(index.columns, rows.selected(block))
    values += rows.numbers(index.offset) if index.offset else 0.0
    return values + index.absorbed.values(rows) if index.absorbed else values


def _is_known(index: LinearPredictor, rows: Sample) -> Array:
    """False for a level that the sample lacks, and where a dropped column would need its coefficient."""
    known = np.ones(len(rows), bool)
    for node in {part.node for each in index.written for part in each.parts if part.is_categorical}:
        known &= has_fitted_level(index.sample, rows, node)
    return known & Relations(index).hold_in(rows) if index.dropped else known


def _shifts(link: Link, values: Floats) -> dict[int, Floats]:
    """By its place: a coefficient that shapes the link moves the mean as this change of the index would."""
    return {
        place: np.nan_to_num((above.mean(values) - below.mean(values)) / step / link.slope(values))
        for place, step, above, below in link.neighbours()
    }


def _variance(result: Fit, index: LinearPredictor, rows: Sample, values: Floats, shifts: dict[int, Floats]) -> Floats:
    """Of the index, where it has a value. Absorbed effects move against the coefficients, and have errors too."""
    absorbed, errors, known = index.absorbed, result.design.errors, np.flatnonzero(~np.isnan(values))
    fitted = absorbed.fitted_columns(rows) if absorbed else None
    of_effects = absorbed.variance(rows) if absorbed and errors.kind == "iid" else None
    design = absorbed.design(rows.selected(known)) if absorbed and of_effects is None else None
    size = max(1024, _BLOCK_CELLS // max(1, len(result.estimation.names)))
    if design is not None:
        size = PIECE
        _refuse_slow(len(known), len(index.sample))
    variance = np.full(len(rows), np.nan)
    for start in range(0, len(known), size):
        block, effects = known[start : start + size], None
        gradient = np.zeros((len(block), len(result.estimation.names)))
        columns = fill(index.columns, rows.selected(block))
        gradient[:, index.places] = (columns if fitted is None else columns - fitted[:, block]).T
        for place, shift in shifts.items():
            gradient[:, place] = shift[block]
        if absorbed and design is not None:
            effects = absorbed.gradients(scipy.sparse.eye_array(len(block), format="csr"), design[start : start + size])
        gradients = Gradients(gradient, None, effects)
        variance[block] = gradients.covariance(result.covariance, result.estimation.sandwich, errors).se ** 2
    return variance if of_effects is None else variance + of_effects


def _refuse_slow(predicted: int, fitted: int) -> None:
    if predicted > (most := max(PIECE, _MOST_WORK // fitted)):
        cause = (
            f"With these effects and errors each interval takes a pass over the {fitted:,} fitted rows, "
            f"and {predicted:,} would take too long."
        )
        raise EmfError(cause, hint=f"Give `predict` up to {most:,} rows at a time.")


def _noise(result: Fit, index: LinearPredictor, rows: Sample) -> Floats | float:
    if index.noise is None:
        cause = f"This model ({result.estimation.title}) has no normal error for one outcome."
        raise EmfError(cause, hint='Ask for interval="confidence".')
    weights = result.design.settings.analytic_weights
    return index.noise / np.where(rows.numbers(weights) > 0, rows.numbers(weights), np.nan) if weights else index.noise


class _Power(Link):
    def __init__(self, base: float, factor: float) -> None:
        self.base, self._factor = base, factor

    def mean(self, index: Array) -> Array:
        return self._factor * self.base**index

    def slope(self, index: Array) -> Array:
        return self.mean(index) * math.log(self.base)


def _smeared(result: Fit, index: LinearPredictor) -> Link:
    """Duan (1983): the mean of exp(residual) carries the mean of a logarithm to the mean of the level."""
    is_change = any(first < last for first, last in map(reach_of, index.outcome.walk()))
    if (base := log_base(index.outcome)) is None or is_change or not index.is_linear:
        hint = "It is for an outcome that is a logarithm, such as `log(y)` or `log10(y)`, in a linear model."
        raise SpecError(f"`{index.outcome}` has no scale `levels`.", hint=hint)
    sample, weights = index.sample, result.design.settings.weights
    residuals = sample.numbers(index.outcome) - linear_values(result, index, sample)
    return _Power(base, float(np.average(base**residuals, weights=sample.numbers(weights) if weights else None)))
