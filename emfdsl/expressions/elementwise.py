"""Functions of one row at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.columns import Labels, encode
from emfdsl.errors import DataError
from emfdsl.expressions.comparisons import missing_with
from emfdsl.expressions.records import FUNCTIONS, Arguments, Function, function
from emfdsl.expressions.scope import Invocation
from emfdsl.expressions.times import Operand, dates_in
from emfdsl.expressions.values import Basis, Factor, Value
from emfdsl.language.arguments import as_integer
from emfdsl.language.nodes import Call, label
from emfdsl.numerics.jit import Floats
from emfdsl.time.columns import are_years, as_dates_like, times_of
from emfdsl.time.values import MONTHS_IN, Times, in_one_resolution, is_longer, periods_numbered


def _numeric(usage: str, summary: str, formula: Callable[..., Floats], **traits: Any) -> None:
    @function(usage, summary, **traits)
    def kernel(call: Invocation) -> Value:
        return formula(*(call.numbers(name) for name in ("x", "y") if name in call.arguments))


def _logarithm(usage: str, summary: str, formula: Callable[[Floats], Floats], base: float) -> None:
    _numeric(usage, summary, formula, log_base=base, derivative=functools.partial(_slope_of_logarithm, base))


def _slope_of_logarithm(base: float, x: Floats) -> Floats:
    return np.where(x > 0, 1 / (x * math.log(base)), np.nan)


def _normal_density(x: Floats) -> Floats:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _normal_probability(x: Floats) -> Floats:
    from scipy.special import ndtr

    return ndtr(x)


def _normal_quantile(x: Floats) -> Floats:
    from scipy.special import ndtri

    return ndtri(x)


_numeric("exp(x)", "e to the power x", np.exp, derivative=np.exp)
_numeric("expm1(x)", "exp(x) - 1", np.expm1, derivative=np.exp)
_numeric("log1p(x)", "log(1 + x)", np.log1p, derivative=lambda x: _slope_of_logarithm(math.e, 1 + x))
_logarithm("ln(x)", "the natural logarithm", np.log, math.e)
_logarithm("log2(x)", "the logarithm to base 2", np.log2, 2)
_logarithm("log10(x)", "the logarithm to base 10", np.log10, 10)
_numeric("sqrt(x)", "the square root", np.sqrt, derivative=lambda x: 0.5 / np.sqrt(x))
_numeric("abs(x)", "the absolute value", np.abs, derivative=np.sign)
_numeric("sign(x)", "-1, 0 or 1", np.sign, varies="in steps")
_numeric("asinh(x)", "the inverse hyperbolic sine", np.arcsinh, derivative=lambda x: 1 / np.hypot(1, x))
_numeric("sin(x)", "the sine", np.sin, derivative=np.cos)
_numeric("cos(x)", "the cosine", np.cos, derivative=lambda x: -np.sin(x))
_numeric("tanh(x)", "the hyperbolic tangent", np.tanh, derivative=lambda x: 1 - np.tanh(x) ** 2)
_numeric("pnorm(x)", "the normal distribution function", _normal_probability, derivative=_normal_density)
_numeric("dnorm(x)", "the normal density", _normal_density, derivative=lambda x: -x * _normal_density(x))
_numeric(
    "qnorm(x)", "the normal quantile", _normal_quantile, derivative=lambda x: 1 / _normal_density(_normal_quantile(x))
)
_numeric("floor(x)", "rounded down", np.floor, varies="in steps")
_numeric("ceiling(x)", "rounded up", np.ceil, varies="in steps")
_numeric("mod(x, y)", "the remainder of x over y", np.mod)


@function("I(x)", "arithmetic or a condition, as one term", returns="same", keeps_units=True, derivative=lambda x: 1.0)
def _as_is(call: Invocation) -> Value:
    return call.scope.value(call.arguments["x"])


@function(
    "log(x, base=number)",
    "the logarithm, by default natural",
    log_base=math.e,
    derivative=functools.partial(_slope_of_logarithm, math.e),
)
def _log(call: Invocation) -> Value:
    natural = np.log(call.numbers())
    return natural / np.log(call.numbers("base")) if "base" in call.arguments else natural


@function("round(x, digits=0)", "rounded, with halves going to even", varies="in steps")
def _round(call: Invocation) -> Value:
    digits = call.arguments.get("digits")
    return np.round(call.numbers(), as_integer(digits, "`digits`", -15, 15) if digits else 0)


@function("missing(x)", "whether x is missing", varies="in steps")
def _missing(call: Invocation) -> Value:
    value = call.scope.value(node := call.arguments["x"])
    is_text = isinstance(value, Labels | Factor)
    return (call.scope.labels(node).codes.values < 0 if is_text else np.isnan(call.numbers())).astype(float)


@function("ifelse(condition, yes, no)", "one of two values: numbers, dates or text")
def _ifelse(call: Invocation) -> Value:
    condition = np.broadcast_to(call.scope.truth(call.arguments["condition"]), len(call.scope.table))
    return _one_of(call, ("yes", "no"), lambda yes, no: missing_with(np.where(condition == 1, yes, no), condition))


class _Folded(Function):
    """Of any number of arguments: `pmin(a, b, c)` is `pmin(pmin(a, b), c)`."""

    def bind(self, node: Call) -> Arguments:
        if len(node.children) == 1:
            node = node.with_children(node.children * 2)
        elif len(node.children) > 2:
            node = node.with_children([node.with_children(node.children[:-1]), node.children[-1]])
        return super().bind(node)


def _choice(name: str, summary: str, choose: Callable[[Floats, Floats], Floats], takes_text: bool = False) -> None:
    kernel = functools.partial(_one_of, names=("x", "y"), choose=choose, takes_text=takes_text)
    FUNCTIONS[name] = _Folded(f"{name}(x, y, ...)", summary, kernel)


def _one_of(
    call: Invocation, names: tuple[str, str], choose: Callable[..., Floats | float], takes_text: bool = True
) -> Value:
    """One of two arguments in each row. `choose` is given numbers, or else places among the levels of both."""
    scope = call.scope
    operands = [Operand(call.arguments[name], scope.value(call.arguments[name])) for name in names]
    sides = _as_dates(operands, takes_text)
    if sides is None and takes_text and _are_labels([each.value for each in operands]):
        sides = [each.labels() for each in operands]
    if sides is None:
        return choose(*(scope.numbers(each.node) for each in operands))
    levels, is_ordered = _levels_of_both(*sides)
    found = [levels.get_indexer(side.levels) for side in sides]
    places = [side.by_row(np.where(each < 0, np.nan, each)) for side, each in zip(sides, found, strict=True)]
    chosen = np.broadcast_to(np.nan_to_num(choose(*places), nan=-1).astype(np.int32), len(scope.table))
    return encode(pd.Series(pd.Categorical.from_codes(chosen, levels, is_ordered)))


def _are_labels(values: list[Value]) -> bool:
    """Whether they are text or long identifiers, beside which a number can only be missing or another identifier."""
    if any(isinstance(each, Basis) for each in values):
        return False
    is_code = any(isinstance(each, Labels) and each.levels.dtype.kind in "iu" for each in values)
    others = [each for each in values if isinstance(each, float | np.ndarray)]
    return len(others) < 2 and all((is_code and isinstance(each, float)) or np.isnan(each).all() for each in others)


def _as_dates(operands: list[Operand], takes_text: bool) -> list[Labels] | None:
    """Both as dates of one kind, if either holds dates. Text that spells dates stays text where it may."""
    dated = [each for each in operands if isinstance(each.value, Labels) and each.value.holds_dates]
    for operand in dated if dated or takes_text else operands:
        if (like := dates_in(operand)) and len(like.levels):
            sides = [each.labels() for each in operands]
            dates = [
                as_dates_like(side.levels, like.levels, (label(each.node), label(operand.node)))
                for side, each in zip(sides, operands, strict=True)
            ]
            return list(map(Labels.relabelled, sides, in_one_resolution(dates)))
    return [each.labels() for each in operands] if dated else None


_choice("pmin", "the least of numbers or dates; missing if any is", np.minimum)
_choice("pmax", "the greatest of numbers or dates; missing if any is", np.maximum)
_choice("coalesce", "the first that is not missing", lambda x, y: np.where(np.isnan(x), y, x), takes_text=True)


def _levels_of_both(*sides: Labels) -> tuple[pd.Index, bool]:
    """And whether they are in the data's own order. A side that is missing has no say in their type."""
    present = [side for side in sides if list(side.levels[:2]) not in ([], [""])] or list(sides)
    levels = pd.Index(pd.concat([side.levels.to_series() for side in present]).unique())
    if all(side.holds_dates for side in present):
        return levels.sort_values(), False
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
    @function(f"{part}(date)", f"the {part} of a date, as a number", varies="in steps", reads_dates=True)
    def kernel(call: Invocation) -> Value:
        labels, times = _dates(call, "month" if part == "year" else "")
        if isinstance(labels.levels, pd.PeriodIndex) and part in ("year", "quarter") and times.unit != "week":
            fiscal = "qyear" if (part, times.unit) == ("year", "quarter") else part  # as the period is printed
            return labels.by_row(getattr(labels.levels, fiscal).to_numpy(float))
        return labels.by_row(getattr(times.dates, part).to_numpy(float))


def _calendar_period(unit: str) -> None:
    @function(
        f"year{unit}(date, {unit}=number)",
        f"the calendar {unit} of a date, or of a year and that number",
        returns="periods",
        varies="in steps",
        reads_dates=True,
    )
    def kernel(call: Invocation) -> Value:
        if unit in call.arguments:
            years, parts, in_a_year = call.numbers("date"), call.numbers(unit), 12 // MONTHS_IN[unit]
            numbers = (years - 1970) * in_a_year + parts - 1
            known = ~np.isnan(numbers)
            if (years[known] % 1).any() or not (
                are_years(years[known]) and np.isin(parts[known], range(1, in_a_year + 1)).all()
            ):
                raise DataError(f"`{call.node}` needs a year, and a {unit} from 1 to {in_a_year}.", call.node.span)
            periods = encode(numbers)
            return Labels(periods.codes, periods_numbered(periods.levels.to_numpy(np.int64), unit))
        labels, times = _dates(call, unit)
        if is_longer(times.unit, unit):
            raise DataError(f"`{call.arguments['date']}` holds {times.unit}s, not dates.", call.node.span)
        return labels.relabelled(times.in_periods(unit))


for _part in ("year", "quarter", "month", "day"):
    _calendar_part(_part)
for _unit in ("month", "quarter"):
    _calendar_period(_unit)
