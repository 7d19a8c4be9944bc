"""Functions of one row at a time."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from emfdsl.compiler.functions.registry import Invocation, function
from emfdsl.compiler.operators import truth
from emfdsl.compiler.values import Factor, Value, as_labels
from emfdsl.data.labels import Labels, encode
from emfdsl.errors import DataError
from emfdsl.language.arguments import as_integer
from emfdsl.language.nodes import label
from emfdsl.numerics.jit import Floats
from emfdsl.time.columns import are_years, times_of
from emfdsl.time.values import MONTHS_IN, Times, is_longer, period_numbers, periods_numbered


def _numeric(usage: str, summary: str, formula: Callable[..., Floats]) -> None:
    @function(usage, summary)
    def apply(call: Invocation) -> Value:
        return formula(*(call.numbers(name) for name in ("x", "y") if name in call.arguments))


_numeric("exp(x)", "e to the power x", np.exp)
_numeric("expm1(x)", "exp(x) - 1", np.expm1)
_numeric("log1p(x)", "log(1 + x)", np.log1p)
_numeric("log2(x)", "the logarithm to base 2", np.log2)
_numeric("log10(x)", "the logarithm to base 10", np.log10)
_numeric("sqrt(x)", "the square root", np.sqrt)
_numeric("abs(x)", "the absolute value", np.abs)
_numeric("sign(x)", "-1, 0 or 1", np.sign)
_numeric("asinh(x)", "the inverse hyperbolic sine", np.arcsinh)
_numeric("sin(x)", "the sine", np.sin)
_numeric("cos(x)", "the cosine", np.cos)
_numeric("tanh(x)", "the hyperbolic tangent", np.tanh)
_numeric("floor(x)", "rounded down", np.floor)
_numeric("ceiling(x)", "rounded up", np.ceil)
_numeric("mod(x, y)", "the remainder of x over y", np.mod)
_numeric("pmin(x, y)", "the smaller of the two", np.minimum)
_numeric("pmax(x, y)", "the larger of the two", np.maximum)
_numeric("coalesce(x, y)", "x, or y where x is missing", lambda x, y: np.select([np.isnan(x)], [y], x))


@function("I(x)", "arithmetic or a condition, as one term")
def _as_is(call: Invocation) -> Value:
    return call.scope.value(call.arguments["x"])


@function("log(x, base=e)", "the logarithm")
def _log(call: Invocation) -> Value:
    natural = np.log(call.numbers())
    return natural / np.log(call.numbers("base")) if "base" in call.arguments else natural


@function("round(x, digits=0)", "rounded, with halves going to even")
def _round(call: Invocation) -> Value:
    digits = call.arguments.get("digits")
    return np.round(call.numbers(), as_integer(digits, "`digits`", -15, 15) if digits else 0)


@function("missing(x)", "whether x is missing")
def _missing(call: Invocation) -> Value:
    value = call.scope.value(node := call.arguments["x"])
    is_text = isinstance(value, Labels | Factor)
    return (call.scope.labels(node).codes.values < 0 if is_text else np.isnan(call.numbers())).astype(float)


@function("ifelse(condition, yes, no)", "one of two values, numbers or text")
def _ifelse(call: Invocation) -> Value:
    scope, rows = call.scope, len(call.scope.table)
    condition = np.broadcast_to(truth(scope, call.arguments["condition"]), rows)
    branches = [call.arguments["yes"], call.arguments["no"]]
    values = list(map(scope.value, branches))
    is_code = any(isinstance(each, Labels) and each.levels.dtype.kind in "iu" for each in values)
    others = [each for each in values if not isinstance(each, str | Labels | Factor)]
    if len(others) < 2 and all(isinstance(each, float) and (is_code or np.isnan(each)) for each in others):
        yes, no = (as_labels(value, branch, rows) for value, branch in zip(values, branches, strict=True))
        levels, is_ordered = _levels_of_both(yes, no)
        keys = [side.by_row(levels.get_indexer(side.levels), -1) for side in (yes, no)]
        chosen = np.select([condition == 1, condition == 0], keys, -1)
        return encode(pd.Series(pd.Categorical.from_codes(chosen, levels, is_ordered)))
    return np.select([condition == 1, condition == 0], [scope.numbers(branch) for branch in branches], np.nan)


def _levels_of_both(*sides: Labels) -> tuple[pd.Index, bool]:
    """And whether they are in the data's own order. A side that is missing has no say in their type."""
    present = [side for side in sides if list(side.levels[:2]) not in ([], [""])] or list(sides)
    levels = pd.Index(pd.concat([side.levels.to_series() for side in present]).unique())
    order = next((side.order for side in sides if side.order is not None and levels.isin(side.order).all()), None)
    return (levels, False) if order is None else (order, True)


def _dates(call: Invocation, unit: str) -> tuple[Labels, Times]:
    """The argument, and the times of its levels. `unit` settles numbers that could be of several."""
    labels = call.scope.labels(node := call.arguments["date"])
    if not len(labels.levels):
        return labels, Times.of("day", np.empty(0, "datetime64[s]"))
    if (times := times_of(labels.levels, label(node), unit)) is None:
        raise DataError(f"`{node}` does not hold dates.", node.span, "Dates may also be yyyymm or yyyymmdd numbers.")
    return labels, times


def _calendar_part(part: str) -> None:
    @function(f"{part}(date)", f"the {part} of a date, as a number")
    def apply(call: Invocation) -> Value:
        labels, times = _dates(call, "month" if part == "year" else "")
        if isinstance(labels.levels, pd.PeriodIndex) and part in ("year", "quarter") and times.unit != "week":
            fiscal = "qyear" if (part, times.unit) == ("year", "quarter") else part  # as the period is printed
            return labels.by_row(getattr(labels.levels, fiscal).to_numpy(float))
        return labels.by_row(getattr(times.dates, part).to_numpy(float))


def _calendar_period(unit: str) -> None:
    @function(f"year{unit}(date, {unit}=number)", f"the calendar {unit} of a date, or of a year and that number")
    def apply(call: Invocation) -> Value:
        if unit in call.arguments:
            years, parts, in_a_year = call.numbers("date"), call.numbers(unit), 12 // MONTHS_IN[unit]
            numbers = (years - 1970) * in_a_year + parts - 1
            known = ~np.isnan(numbers)
            if (years[known] % 1).any() or not (
                are_years(years[known]) and np.isin(parts[known], range(1, in_a_year + 1)).all()
            ):
                raise DataError(f"`{call.node}` needs a year, and a {unit} from 1 to {in_a_year}.", call.node.span)
        else:
            labels, times = _dates(call, unit)
            if is_longer(times.unit, unit):
                raise DataError(f"`{call.arguments['date']}` holds {times.unit}s, not dates.", call.node.span)
            numbers = labels.by_row(period_numbers(times.last_days, unit).astype(float))
        periods = encode(numbers)
        return Labels(periods.codes, periods_numbered(periods.levels.to_numpy(np.int64), unit))


for _part in ("year", "quarter", "month", "day"):
    _calendar_part(_part)
for _unit in ("month", "quarter"):
    _calendar_period(_unit)
