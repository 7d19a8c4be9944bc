"""The record of each function. Argument checking, help and completion derive from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.compiler.values import Value
from emfdsl.language.nodes import Call, Node
from emfdsl.numerics.jit import Array, Floats

if TYPE_CHECKING:
    from emfdsl.compiler.scope import Scope


@dataclass(frozen=True)
class Invocation:
    scope: "Scope"
    node: Call
    arguments: dict[str, Node]

    def numbers(self, name: str = "x") -> Floats:
        return self.scope.numbers(self.arguments[name])

    def informative(self, values: Floats) -> Array:
        """The rows that a transform learns from: those that pass `where` and have a value."""
        passes = self.scope.passes_where
        return np.isfinite(values) if passes is None else np.isfinite(values) & passes


Apply = Callable[[Invocation], Value]


@dataclass(frozen=True)
class Function:
    usage: str
    summary: str
    parameters: tuple[str, ...]
    required: int
    apply: Apply
    uses_clock: bool


FUNCTIONS: dict[str, Function] = {}


def function(usage: str, summary: str, uses_clock: bool = False) -> Callable[[Apply], Apply]:
    """Register a function by its usage, such as `lag(x, k=1)`. A parameter shown with a value is optional."""

    def register(apply: Apply) -> Apply:
        name, _, written = usage.removesuffix(")").partition("(")
        parameters = tuple(parameter.partition("=")[0] for parameter in written.split(", "))
        required = len(parameters) - written.count("=")
        FUNCTIONS[name] = Function(usage, summary, parameters, required, apply, uses_clock)
        return apply

    return register


def is_clock_call(node: Node) -> bool:
    return isinstance(node, Call) and node.name in FUNCTIONS and FUNCTIONS[node.name].uses_clock


def is_learning_call(node: Node) -> bool:
    """Whether it takes cut-offs or moments from the rows, as `winsor` does."""
    return isinstance(node, Call) and node.name in FUNCTIONS and "by" in FUNCTIONS[node.name].parameters
