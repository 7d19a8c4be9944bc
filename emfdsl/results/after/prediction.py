"""Predictions, on the fitted table or on new data."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import fill
from emfdsl.compiler.new_rows import new_rows
from emfdsl.compiler.sample import Sample
from emfdsl.data.table import as_table
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.inference.tests import critical_value
from emfdsl.language.effects import Grouping
from emfdsl.language.nodes import is_call
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.results.after.relations import Relations
from emfdsl.results.after.scales import LOG_BASES, indices_of, link_for, log_base, refuse_joint
from emfdsl.results.index import Index, Link

if TYPE_CHECKING:
    from emfdsl.results.result import Result

_BLOCK_CELLS = 1 << 22


def predict(
    result: "Result", new: object, interval: str | None, level: float | None, scale: str | None
) -> pd.Series | pd.DataFrame:
    check_interval(interval)
    indices, weights = indices_of(result, "predict"), result.design.settings.weights
    needed = [node for index in indices for node in index.inputs] + [weights] * (interval == "prediction")
    needed += link_for(indices[0], scale, "levels").groups if scale != "levels" else ()
    scope = result.design.scope
    table = scope.table if new is None else as_table(as_columns(new))
    rows = Sample(scope) if new is None else new_rows(scope, table, [node for node in needed if node])
    frames = {index.equation: predicted(result, index, rows, interval, level, scale) for index in indices}
    if indices[0].across:
        frames = {"": _each_on_its_own(indices, list(frames.values()), rows, indices[0].across)}
    found = {name: (frame if interval else frame["fit"]).set_axis(table.index) for name, frame in frames.items()}
    return found[""] if "" in found else pd.concat(found, axis=1)


def check_interval(interval: str | None) -> None:
    if interval not in (None, "confidence", "prediction"):
        mend = 'Ask for "confidence", for the mean, or "prediction", for one outcome.'
        raise SpecError(f"There is no interval {interval!r}.", mend=mend)


def as_columns(new: object) -> object:
    """One row may be given by itself, as a dictionary or a table's row."""
    if isinstance(new, pd.Series) and new.index.inferred_type == "string":
        return pd.DataFrame([new.to_dict()], [new.name or 0])
    is_row = isinstance(new, Mapping) and not any(map(pd.api.types.is_list_like, new.values()))
    return pd.DataFrame([new]) if is_row else new


def _each_on_its_own(
    indices: tuple[Index, ...], frames: list[pd.DataFrame], rows: Sample, across: Grouping
) -> pd.DataFrame:
    own = [frame[index.sample.codes_of(rows, across) >= 0] for index, frame in zip(indices, frames, strict=True)]
    return pd.concat(own).reindex(range(len(rows)))


def predicted(
    result: "Result", index: Index, rows: Sample, interval: str | None, level: float | None, scale: str | None
) -> pd.DataFrame:
    link = _smeared(result, index) if scale == "levels" else link_for(index, scale, "levels")
    with np.errstate(all="ignore"):
        values = linear_values(result, index, rows)
        values[~(_is_known(index, rows) & np.isfinite(values))] = np.nan
        fit = link.on(rows).mean(values)
        if not interval:
            return pd.DataFrame({"fit": fit})
        if link.groups:
            refuse_joint(index, scale, "interval")
        variance = _variance(result, index, rows, _shifts(link, values))
        if interval == "prediction":
            variance += _noise(result, index, rows)
            link = _Power(link.base, 1.0) if isinstance(link, _Power) else link  # quantiles need no smearing
        reach = critical_value(result.level_of(level), result.covariance.df) * np.sqrt(variance)
        se = np.where(np.isnan(values), np.nan, np.sqrt(variance) * link.slope(values))
        lower, upper = link.mean(values - reach), link.mean(values + reach)
    return pd.DataFrame({"fit": fit, "se": se, "lower": lower, "upper": upper})


def linear_values(result: "Result", index: Index, rows: Sample) -> Floats:
    coefficients = result.estimation.coefficients[index.places]
    values = _by_block(index, rows, lambda matrix, _: coefficients @ matrix)
    values += rows.numbers(index.offset) if index.offset else 0.0
    return values + index.absorbed.values(rows) if index.absorbed else values


def _by_block(index: Index, rows: Sample, reduce: Callable[[Matrix, slice], Array]) -> Floats:
    """One value for each row from its columns, without holding all the rows' columns at once."""
    size, values = max(1024, _BLOCK_CELLS // max(1, len(index.columns))), np.empty(len(rows))
    for start in range(0, len(rows), size):
        block = slice(start, min(start + size, len(rows)))
        values[block] = reduce(fill(index.columns, rows.selected(np.arange(block.start, block.stop))), block)
    return values


def _is_known(index: Index, rows: Sample) -> Array:
    """False for a level that the sample lacks, and where a dropped column would need its coefficient."""
    known = np.ones(len(rows), bool)
    for node in {part.node for each in index.written for part in each.parts if isinstance(part.choice, str)}:
        labels, fitted = rows.scope.labels(node), index.sample.labels(index.sample.scope.labels(node))
        is_seen = np.array([text in fitted.code_of_text for text in labels.code_of_text], bool)
        known &= rows.take(labels.by_row(is_seen, False))
    return known & Relations(index).hold_in(rows) if index.dropped else known


def _shifts(link: Link, values: Floats) -> dict[int, Floats]:
    """By its place: a coefficient that shapes the link moves the mean as this change of the index would."""
    return {
        place: np.nan_to_num((above.mean(values) - below.mean(values)) / step / link.slope(values))
        for place, step, above, below in link.neighbours()
    }


def _variance(result: "Result", index: Index, rows: Sample, shifts: dict[int, Floats]) -> Floats:
    """Of the index. Absorbed effects move against the coefficients, and have errors of their own."""
    places = [*range(index.places.start, index.places.stop), *shifts]
    covariance, absorbed = result.covariance.of(np.array(places, int)), index.absorbed
    if absorbed and result.design.settings.errors.kind != "iid":
        cause = f"The uncertainty of absorbed effects is known only under iid errors; these are {result.about.errors}."
        raise EmfError(cause, mend='Use `with_errors("iid")`, or write the effects as terms, such as `C(firm)`.')
    fitted = absorbed.fitted_columns(rows) if absorbed else None

    def quadratic(columns: Matrix, block: slice) -> Array:
        gradient = columns if fitted is None else columns - fitted[:, block]
        gradient = np.vstack([gradient, *(shift[block] for shift in shifts.values())]) if shifts else gradient
        return covariance.variances(gradient)

    variance = _by_block(index, rows, quadratic)
    return variance + absorbed.variance(rows) if absorbed else variance


def _noise(result: "Result", index: Index, rows: Sample) -> Floats | float:
    if index.noise is None:
        cause = f"This model ({result.estimation.title}) has no normal error for one outcome."
        raise EmfError(cause, mend='Ask for interval="confidence".')
    weights = result.design.settings.weights
    return index.noise / np.where(rows.numbers(weights) > 0, rows.numbers(weights), np.nan) if weights else index.noise


class _Power(Link):
    def __init__(self, base: float, factor: float) -> None:
        self.base, self._factor = base, factor

    def mean(self, index: Array) -> Array:
        return self._factor * self.base**index

    def slope(self, index: Array) -> Array:
        return self.mean(index) * math.log(self.base)


def _smeared(result: "Result", index: Index) -> Link:
    """Duan (1983): the mean of exp(residual) carries the mean of a logarithm to the mean of the level."""
    is_change = any(is_call(part, "diff") for part in index.outcome.walk())
    if (base := log_base(index.outcome)) is None or is_change or not index.is_linear:
        mend = f"It is for an outcome written {listed(f'`{name}(y)`' for name in LOG_BASES)} in a linear model."
        raise SpecError(f"`{index.outcome}` has no scale `levels`.", mend=mend)
    sample, weights = index.sample, result.design.settings.weights
    residuals = sample.numbers(index.outcome) - linear_values(result, index, sample)
    return _Power(base, float(np.average(base**residuals, weights=sample.numbers(weights) if weights else None)))
