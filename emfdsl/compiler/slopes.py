"""The derivative of an expression in one of its variables, by the chain rule."""

import math
from collections.abc import Callable

import numpy as np

from emfdsl.compiler.scope import Scope
from emfdsl.compiler.values import Basis
from emfdsl.compiler.variables import arguments_of, is_step
from emfdsl.language.nodes import Call, Node, Operation, Prefixed
from emfdsl.numerics.jit import Array

Slope = Array | float

# The functions not listed are piecewise polynomials, for which a small difference is all but exact.
_EXACT: dict[str, Callable[[Array], Slope]] = {
    "I": lambda x: 1.0,
    "exp": np.exp,
    "expm1": np.exp,
    "log": np.reciprocal,
    "log1p": lambda x: 1 / (1 + x),
    "log2": lambda x: 1 / (x * math.log(2)),
    "log10": lambda x: 1 / (x * math.log(10)),
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "abs": np.sign,
    "asinh": lambda x: 1 / np.hypot(1, x),
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "tanh": lambda x: 1 - np.tanh(x) ** 2,
}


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
    arguments = arguments_of(node)
    if node.name == "log" and "base" in arguments:
        ratio = tuple(Call((arguments[name],), "log") for name in ("x", "base"))
        return slope(scope, Operation(ratio, ("/",)), variable)
    if node.name in _EXACT:
        outer = _EXACT[node.name](scope.numbers(arguments["x"]))
        if node.name.startswith("log"):  # whose formula gives a number even where the logarithm has none
            outer = np.where(outer > 0, outer, np.nan)
        return _scaled(slope(scope, arguments["x"], variable), outer)
    total: Slope = 0.0
    for name in arguments.keys() - {"condition", "by"}:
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
