"""Arithmetic and three-valued logic."""

import functools
import itertools

import numpy as np

from emfdsl.errors import SpecError
from emfdsl.expressions.comparisons import COMPARISONS, compare, missing_with
from emfdsl.expressions.records import OPERATORS
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.times import Operand, dates_in, shifted, time_difference
from emfdsl.expressions.values import Value, as_numbers
from emfdsl.language.nodes import Operation, Prefixed, label
from emfdsl.numerics.jit import Array

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_MISPLACED = {
    "=": "A comparison is written `==`.",
    ":": "In arithmetic, `:` has no meaning; multiply with `*`.",
    "~": "A formula cannot stand inside an expression.",
}


def _misplaced(scope: Scope, node: Operation) -> Value:
    raise SpecError(_MISPLACED[node.operators[0]], node.span)


def _prefixed(scope: Scope, node: Prefixed) -> Value:
    operand = node.operands[0]
    return 1 - scope.truth(operand) if node.operator == "not" else -as_numbers(scope.value(operand), operand)


def _connected(scope: Scope, node: Operation) -> Value:
    return _connect(node.operators[0], [scope.truth(operand) for operand in node.operands])


def _compared(scope: Scope, node: Operation) -> Value:
    """`1990 <= year < 2000` is two comparisons."""
    pairs = zip(node.operands, node.steps(), strict=False)
    return _connect("and", [compare(scope, left, *step) for left, step in pairs])


def _arithmetic(scope: Scope, node: Operation) -> Value:
    operands = [Operand.of(scope, operand) for operand in node.operands]
    steps = list(zip(("+", *node.operators), operands, strict=True))
    if "-" in node.operators:
        steps = _with_time_differences(steps)
    for place, (sign, operand) in enumerate(steps if node.operators[0] in "+-" else []):
        if sign == "+" and not isinstance(operand.value, str) and (dates := dates_in(operand)):
            others = [("+", Operand(node, 0.0)), *steps[:place], *steps[place + 1 :]]
            return shifted(dates, _total(others), label(operand.node))
    return _total(steps)


def _total(steps: list[tuple[str, Operand]]) -> Array | float:
    (_, first), *rest = steps
    total = as_numbers(first.value, first.node)
    for sign, operand in rest:
        number = as_numbers(operand.value, operand.node)
        result = _ARITHMETIC[sign](total, number)
        total = missing_with(result, total, number) if sign == "^" else result  # else missing^0 would be 1
    return total


def _with_time_differences(steps: list[tuple[str, Operand]]) -> list[tuple[str, Operand]]:
    """The sum with each time that is taken from another as one term, wherever they stand: `month + 1 - listed`."""
    terms = dict(enumerate(steps))
    candidates = [place for place, (_, operand) in terms.items() if operand.may_be_time]
    for added, taken in itertools.permutations(terms if len(terms) == 2 else candidates, 2):
        if added in terms and taken in terms and (terms[added][0], terms[taken][0]) == ("+", "-"):
            later, earlier = terms[added][1], terms[taken][1]
            if (difference := time_difference(later, earlier)) is not None:
                terms[added] = "+", Operand(later.node, difference)
                del terms[taken]
    return list(terms.values())


def _connect(connective: str, values: list[Array | float]) -> Array | float:
    """One false settles an `and`, and one true an `or`, even beside missing values."""
    settled, known = (np.fmin, np.minimum) if connective == "and" else (np.fmax, np.maximum)
    if len(values) == 1:
        return values[0]
    decisive = float(connective == "or")
    return np.where(functools.reduce(settled, values) == decisive, decisive, functools.reduce(known, values))[()]


OPERATORS.update(
    {
        **dict.fromkeys(_ARITHMETIC, _arithmetic),
        **dict.fromkeys([*COMPARISONS, "in", "not in"], _compared),
        **dict.fromkeys(["and", "or"], _connected),
        **dict.fromkeys(["not", "negate"], _prefixed),
        **dict.fromkeys(_MISPLACED, _misplaced),
    }
)
