"""Arithmetic, comparisons and three-valued logic."""

import functools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from emfdsl.compiler.values import Factor, Value, as_labels, as_numbers
from emfdsl.data.clock import as_dates
from emfdsl.data.labels import Labels, in_one_zone, level_text
from emfdsl.errors import DataError, SpecError, nearest
from emfdsl.language.arguments import constant, elements
from emfdsl.language.multiples import periods
from emfdsl.language.nodes import Name, Node, Number, Operation, Prefixed, String, label
from emfdsl.numerics.jit import Array

if TYPE_CHECKING:
    from emfdsl.compiler.scope import Scope

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_EXACT_DIGITS = 2**53
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MISPLACED = {
    "=": "A comparison is written `==`.",
    ":": "In arithmetic, `:` has no meaning; multiply with `*`.",
    "~": "A formula cannot stand inside an expression.",
}


def apply_prefix(scope: "Scope", node: Prefixed) -> Value:
    operand = node.operands[0]
    return 1 - truth(scope, operand) if node.operator == "not" else -as_numbers(scope.value(operand), operand)


def apply_operators(scope: "Scope", node: Operation) -> Value:
    first = node.operators[0]
    if first in _MISPLACED:
        raise SpecError(_MISPLACED[first], node.span)
    if first in ("and", "or"):
        return _connect(first, [truth(scope, operand) for operand in node.operands])
    if first not in _ARITHMETIC:  # `1990 <= year < 2000` is two comparisons
        pairs = zip(node.operands, node.steps(), strict=False)
        return _connect("and", [_compare(scope, left, *step) for left, step in pairs])
    values = [scope.value(operand) for operand in node.operands]
    dates = [value for value in values if isinstance(value, Labels) and value.holds_dates]
    if node.operators == ("-",) and len(dates) == 2:
        values = [*_days(*dates)]
    total = as_numbers(values[0], node.operands[0])
    for (sign, operand), value in zip(node.steps(), values[1:], strict=True):
        number = as_numbers(value, operand)
        result = _ARITHMETIC[sign](total, number)
        total = _missing_with(result, total, number) if sign == "^" else result  # else missing^0 would be 1
    return total


def truth(scope: "Scope", node: Node) -> Array | float:
    """A condition's value: 1, 0 or missing."""
    value = as_numbers(scope.value(node), node)
    if np.any((value != 0) & (value != 1) & ~np.isnan(value)):
        raise DataError(f"`{node}` is not true or false.", node.span, f"Write a comparison, such as `{node} != 0`.")
    return value


def _connect(connective: str, values: list[Array | float]) -> Array | float:
    """One false settles an `and`, and one true an `or`, even beside missing values."""
    settled, known = (np.fmin, np.minimum) if connective == "and" else (np.fmax, np.maximum)
    if len(values) == 1:
        return values[0]
    decisive = float(connective == "or")
    return np.where(functools.reduce(settled, values) == decisive, decisive, functools.reduce(known, values))[()]


def _missing_with(result: Any, *inputs: Array | float) -> Array | float:
    return np.where(functools.reduce(operator.or_, map(np.isnan, inputs)), np.nan, result)[()]


def _days(first: Labels, second: Labels) -> Iterator[Array]:
    """Both as numbers of days, on one clock."""
    for labels, levels in zip((first, second), in_one_zone(first.levels, second.levels), strict=True):
        dates = as_dates(levels, "a date")
        assert dates is not None
        yield labels.by_row(dates.to_numpy().astype("datetime64[s]").astype(float) / 86_400)


def _compare(scope: "Scope", left: Node, sign: str, right: Node) -> Array | float:
    if sign.endswith("in"):
        found = _is_among(scope, left, [member for element in elements(right) for member in _members(element)])
        return found if sign == "in" else 1 - found
    if constant(left) is not None and not isinstance(left, Name):
        left, sign, right = right, _MIRRORED.get(sign, sign), left
    is_equality = sign in ("==", "!=")
    first = _matched(scope, left, [right]) if is_equality else _plain(scope.value(left))
    is_bare_word = isinstance(right, Name) and right.name not in scope.table
    if is_bare_word and isinstance(first, Labels) and label(right) in first.code_of_text:
        right = String(label(right), span=right.span)
    second = _matched(scope, right, []) if is_equality else _plain(scope.value(right))
    if isinstance(second, str):
        labels = as_labels(first, left, len(scope.table))
        return labels.by_row(_compare_levels(scope, labels, left, sign, second, right).astype(float))
    if isinstance(first, Labels) and isinstance(second, Labels):
        if first.holds_dates and second.holds_dates:
            first, second = _days(first, second)
        elif is_equality:
            common = {text: float(code) for code, text in enumerate(first.code_of_text | second.code_of_text)}
            first, second = (side.by_row(np.array([common[t] for t in side.code_of_text])) for side in (first, second))
    a, b = as_numbers(first, left), as_numbers(second, right)
    _refuse_bare_year(scope, left, a, right)
    return _missing_with(_COMPARISONS[sign](a, scope.as_stored(left, b) if isinstance(b, float) else b), a, b)


def _refuse_bare_year(scope: "Scope", left: Node, values: Array | float, right: Node) -> None:
    """Every yyyymm number is above 2010, so `month >= 2010` would keep all the rows."""
    if isinstance(right, Number) and re.fullmatch(r"(19|20)\d\d", str(right)) and isinstance(left, Name):
        could_be_dates = np.fmin.reduce(values) > 10_000 and np.fmax.reduce(values) < 1e8
        if could_be_dates and as_dates(scope.labels(left).levels, left.name) is not None:
            mend = f'Put it in quotes, "{right}", or compare `year({left})`.'
            raise DataError(f"`{left}` holds dates as numbers, and {right} is only a year.", right.span, mend)


def _are_long_identifiers(scope: "Scope", node: Node) -> bool:
    """Whole numbers with more digits than arithmetic keeps."""
    if not (isinstance(node, Name) and node.name in scope.table) or scope.is_supposed(node):
        return False
    values = scope.table.column(node.name).values
    return values.dtype.kind in "iu" and np.fmax.reduce(np.abs(scope.numbers(node)), initial=0) >= _EXACT_DIGITS


def _matched(scope: "Scope", node: Node, others: Sequence[Node]) -> Value:
    """One side of an equality. Long identifiers are matched by their digits, which a written number has lost."""
    if not _are_long_identifiers(scope, node):
        return _plain(scope.value(node))
    for other in others:
        if isinstance(number := constant(other), float) and abs(number) >= _EXACT_DIGITS:
            cause = f"A number this long loses its last digits, and would match several values of `{node}`."
            raise SpecError(cause, other.span, "Put it in quotes.")
    return scope.labels(node)


def _is_among(scope: "Scope", left: Node, members: list[Node]) -> Array | float:
    """One pass over the rows, however long the list."""
    value, listed = _matched(scope, left, members), [constant(member) for member in members]
    if all(isinstance(each, float | bool) for each in listed):
        numbers = as_numbers(value, left)
        return _missing_with(np.isin(numbers, scope.as_stored(left, listed)), numbers)
    labels = as_labels(value, left, len(scope.table))
    found = np.zeros(len(labels.levels))
    for member, each in zip(members, listed, strict=True):
        if each is None:
            raise SpecError(f"`in` takes a list of numbers or of text, and `{member}` is neither.", member.span)
        if not labels.holds_dates and (code := labels.code_of_text.get(level_text(each))) is not None:
            found[code] = 1
        elif isinstance(member, Name) and member.name in scope.table:
            raise SpecError("`in` takes values, not a column.", member.span, 'Write `x in [1, 2]` or `g in ["a"]`.')
        else:
            found[_compare_levels(scope, labels, left, "==", level_text(each), member)] = 1
    return labels.by_row(found)


def _plain(value: Value) -> Value:
    return value.labels if isinstance(value, Factor) else value


def _members(node: Node) -> list[Node]:
    if isinstance(node, Operation) and node.operators == (":",):
        return periods(node)
    return [node]


def _compare_levels(scope: "Scope", labels: Labels, left: Node, sign: str, text: str, right: Node) -> Array:
    """How each level compares with a piece of text."""
    is_ordering = sign not in ("==", "!=")
    if isinstance(labels.levels, pd.PeriodIndex) and (period := _period_named(text, labels.levels)) is not None:
        return _COMPARISONS[sign](labels.levels, period)
    if is_ordering or labels.holds_dates or text not in labels.code_of_text:
        if (dates := as_dates(labels.levels, str(left))) is not None:
            return _compare_dates(dates, sign, text, right)
        if labels.levels.dtype.kind in "biuf":
            codes = scope.table.column(left.name).value_labels if isinstance(left, Name) else {}
            mend = next((f"Its code is {level_text(code)}." for code in codes if codes[code] == text), None)
            raise DataError(f"`{left}` holds numbers, and {right} is text.", right.span, mend or "Remove the quotes.")
    if is_ordering and scope is not scope.origin and (fitted := scope.origin.labels(left)).ordered:
        # Other rows may lack some of the levels, or order them otherwise.
        places = fitted.codes_of(labels.levels)
        if (places >= 0).all() or not labels.ordered:
            return np.append(_compare_levels(scope.origin, fitted, left, sign, text, right), np.nan)[places]
    texts = list(labels.code_of_text)
    if text not in labels.code_of_text and (labels.ordered or not is_ordering):
        hint = f' (the nearest is "{near}")' if (near := nearest(text, texts[:5000])) else ""
        if is_ordering:
            raise DataError(f"{right} is not a level of `{left}`{hint}.", right.span)
        scope.note(right, f"No row has `{left}` equal to {right}{hint}.")
    if labels.ordered and is_ordering:
        return _COMPARISONS[sign](np.arange(len(texts)), labels.code_of_text[text])
    return _COMPARISONS[sign](np.array([level_text(level) for level in labels.levels], object), text)


def _period_named(text: str, periods: pd.PeriodIndex) -> pd.Period | None:
    """If the text is how such a period is printed: a fiscal "2005Q1" is not the calendar's."""
    try:
        period = pd.Period(text, periods.freq)
    except ValueError:
        return None
    return period if str(period) == text else None


def _compare_dates(dates: pd.DatetimeIndex, sign: str, text: str, node: Node) -> Array:
    """A date in quotes is the whole span that it names: `<= "2001-12"` includes the 31st."""
    try:
        if not text[:4].isdigit():
            raise ValueError(text)
        period = pd.Period(re.sub(r"(?<=^\d{4})[mM]", "-", text))  # Stata writes 2001m12
        before, after = np.asarray(dates < period.start_time), np.asarray(dates > period.end_time)
    except ValueError:
        raise SpecError(f"{node} is not a date.", node.span, 'Write "2001-12-31", "2001-12" or "2001Q4".') from None
    return _COMPARISONS[sign](after.astype(int) - before, 0)
