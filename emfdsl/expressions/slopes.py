"""The derivative of an expression in one of its variables, by the chain rule."""

from collections.abc import Iterator

import numpy as np

from emfdsl.expressions.records import Arguments, arguments_of, record_of, subject_of
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.values import Basis
from emfdsl.language.nodes import Call, Name, Node, Operation, Prefixed
from emfdsl.numerics.jit import Array

Slope = Array | float

_ARITHMETIC = ("+", "-", "*", "/", "^")
_HELD = ("condition", "by", "where", "min", "weights")  # the parameters that only choose or weigh rows


def is_step(node: Node) -> bool:
    """A condition or a rounding: it has no slope, and so is a variable of its own."""
    if isinstance(node, Operation | Prefixed):
        return node.operator == "not" if isinstance(node, Prefixed) else node.operators[0] not in _ARITHMETIC
    record = record_of(node)
    if record.returns == "same" and record.sees == "row":
        return is_step(subject_of(node))
    has_condition = "condition" in record.parameters
    return record.varies == "in steps" or (has_condition and not any(each.names() for each in _moved(node).values()))


def smooth_inputs(scope: Scope, node: Node) -> Iterator[Node]:
    """The variables in which the expression has a slope."""
    if isinstance(node, Name) or scope.is_opaque(node):
        yield node
    elif not is_step(node):
        for child in _moved(node).values() if isinstance(node, Call) else node.children:
            yield from smooth_inputs(scope, child)


def _moved(node: Node) -> Arguments:
    held = (*_HELD, *record_of(node).words)
    return {name: argument for name, argument in arguments_of(node).items() if name not in held}


def slope(scope: Scope, node: Node, variable: Node) -> Slope:
    """For each row of the table; for a basis, its columns by rows."""
    if node == variable:
        return 1.0
    if is_step(node) or not scope.depends(node, {variable}):
        return 0.0
    with np.errstate(all="ignore"):
        if isinstance(node, Prefixed):
            return -slope(scope, node.operands[0], variable)
        if isinstance(node, Operation):
            return _of_arithmetic(scope, node, variable)
        assert isinstance(node, Call)
        return _of_call(scope, node, variable)


def _of_arithmetic(scope: Scope, node: Operation, variable: Node) -> Slope:
    *before, right = node.operands
    left = Operation(tuple(before), node.operators[:-1]) if len(before) > 1 else before[0]
    da, db, sign = slope(scope, left, variable), slope(scope, right, variable), node.operators[-1]
    if sign in "+-":
        return da + db if sign == "+" else da - db
    a, b = scope.numbers(left), scope.numbers(right)
    if sign == "*":
        return _scaled(da, b) + _scaled(db, a)
    if sign == "/":
        return (da - _scaled(db, a / b)) / b
    of_base = _scaled(da, 2 * a if scope.value(right) is not b and b[0] == 2 else b * a ** (b - 1))
    return of_base + (db * scope.numbers(node) * np.log(a) if np.any(db) else 0.0)


def _scaled(inner: Slope, factor: Slope) -> Slope:
    """Where the inside does not move, nothing does, even if the factor is undefined."""
    return np.where(inner == 0, 0.0, inner * factor) if np.ndim(inner) else inner and inner * factor


def _of_call(scope: Scope, node: Call, variable: Node) -> Slope:
    arguments, record = arguments_of(node), record_of(node)
    if record.log_base and "base" in arguments:
        ratio = tuple(Call((arguments[name],), node.name) for name in ("x", "base"))
        return slope(scope, Operation(ratio, ("/",)), variable)
    if record.derivative:
        return _scaled(slope(scope, arguments["x"], variable), record.derivative(scope.numbers(arguments["x"])))
    total: Slope = 0.0
    for name in _moved(node):  # of piecewise polynomials, for which a small difference is all but exact
        if np.any(inner := slope(scope, arguments[name], variable)):
            total = total + _scaled(inner, _difference(scope, node, arguments, name))
    return total


def _difference(scope: Scope, node: Call, arguments: dict[str, Node], name: str) -> Array:
    """In one argument, with the others held: `ifelse(x > 0, x, 0)` must not jump."""
    argument = arguments[name]
    values, observed = scope.numbers(argument), scope.origin.numbers(argument)
    observed = observed[np.isfinite(observed)]
    step = 1e-6 * (observed.std() or np.abs(observed).max() or 1.0)
    held = {each: scope.value(each) for key, each in arguments.items() if key in ("condition", "yes", "no", "x", "y")}

    def at(moved: Array) -> Array:
        value = scope.supposing(held | {argument: moved}).value(node)
        return np.array(value.columns if isinstance(value, Basis) else value)

    above, below = values + step, values - step
    return (at(above) - at(below)) / (above - below)
