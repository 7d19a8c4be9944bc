"""Arithmetic and three-valued logic."""

import functools
import itertools
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.compiler.comparisons import compare, missing_with
from emfdsl.compiler.times import Operand, time_difference
from emfdsl.compiler.values import Value, as_numbers
from emfdsl.errors import DataError, SpecError
from emfdsl.language.nodes import Node, Operation, Prefixed
from emfdsl.numerics.jit import Array

if TYPE_CHECKING:
    from emfdsl.compiler.scope import Scope

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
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
        return _connect("and", [compare(scope, left, *step) for left, step in pairs])
    operands = [Operand(operand, scope.value(operand)) for operand in node.operands]
    steps = list(zip(("+", *node.operators), operands, strict=True))
    (_, first_operand), *rest = _with_time_differences(steps) if first in ("+", "-") else steps
    total = as_numbers(first_operand.value, first_operand.node)
    for sign, operand in rest:
        number = as_numbers(operand.value, operand.node)
        result = _ARITHMETIC[sign](total, number)
        total = missing_with(result, total, number) if sign == "^" else result  # else missing^0 would be 1
    return total


def _with_time_differences(steps: list[tuple[str, Operand]]) -> list[tuple[str, Operand]]:
    """The sum with each time that is taken from another as one term, wherever they stand: `month + 1 - listed`."""
    if not any(sign == "-" for sign, _ in steps):
        return steps
    terms = dict(enumerate(steps))
    candidates = [place for place, (_, operand) in terms.items() if operand.may_be_time]
    for added, taken in itertools.permutations(terms if len(terms) == 2 else candidates, 2):
        if added in terms and taken in terms and (terms[added][0], terms[taken][0]) == ("+", "-"):
            later, earlier = terms[added][1], terms[taken][1]
            if (difference := time_difference(later, earlier)) is not None:
                terms[added] = "+", Operand(later.node, difference)
                del terms[taken]
    return list(terms.values())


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
