"""Reading the arguments of functions and options."""

import fnmatch
import math
from collections.abc import Sequence

from emfdsl.errors import SpecError, listed, suggestion
from emfdsl.language import limits
from emfdsl.language.nodes import Boolean, Call, Keyword, List, Name, Node, Number, Prefixed, String, is_call


def bind(node: Name | Call | Keyword, parameters: Sequence[str], required: int, usage: str) -> dict[str, Node]:
    """The node's arguments by parameter name. The first `required` parameters must be given."""
    hint = f"Write `{usage}`."
    bound: dict[str, Node] = {}
    for position, argument in enumerate(node.children):
        if isinstance(argument, Keyword):
            name, value = argument.name, argument.value
            if name not in parameters:
                hint = f"{suggestion(name, parameters, 'arguments')} {hint}"
                raise SpecError(f"`{node.name}` has no argument `{name}`.", argument.span, hint)
        elif position < len(parameters):
            name, value = parameters[position], argument
        else:
            raise SpecError(f"`{node.name}` has an argument too many.", argument.span, hint)
        if name in bound:
            raise SpecError(f"`{node.name}` is given `{name}` twice.", argument.span, hint)
        bound[name] = value
    if missing := [f"`{name}`" for name in parameters[:required] if name not in bound]:
        raise SpecError(f"`{node.name}` needs {listed(missing)}.", node.span, hint)
    return bound


def elements(node: Node) -> tuple[Node, ...]:
    """The members of `[a, b]` or `c(a, b)`; anything else is its own only member."""
    if isinstance(node, List) or is_call(node, "c"):
        return tuple(element for child in node.children for element in elements(child))
    return (node,)


def matching_columns(node: Node, columns: Sequence[str]) -> list[Node]:
    """The columns that `cols("x*", "z?")` names."""
    found: list[Node] = []
    for pattern in node.children or [node]:
        if not isinstance(glob := constant(pattern), str):
            raise SpecError("`cols` takes patterns in quotes.", pattern.span, 'Write `cols("ret_*")`.')
        matches = [Name(name, span=node.span) for name in columns if fnmatch.fnmatchcase(name, glob)]
        if not matches:
            hint = f"`*` stands for any text and `?` for one character. The columns are {listed(columns, 30)}."
            raise SpecError(f"No column matches {pattern}.", pattern.span, hint)
        found += matches
        limits.enforce(len(found), limits.WORDS, "words", node.span, "List fewer patterns.")
    return found


def constant(node: Node) -> float | str | None:
    """The number, true/false value or word that the node spells, if it is one."""
    match node:
        case Number(value) | String(value) | Boolean(value) | Name(value):
            return value
        case Prefixed((Number(magnitude),), "negate"):
            return -magnitude
    return None


def as_number(node: Node, what: str, low: float = -math.inf, high: float = math.inf) -> float:
    """A number strictly between `low` and `high`."""
    value = constant(node)
    if not isinstance(value, float) or not low < value < high:
        bounds = [f" {side} {bound:g}" for side, bound in (("above", low), ("below", high)) if math.isfinite(bound)]
        raise SpecError(f"{what} must be a number{' and'.join(bounds)}, not `{node}`.", node.span)
    return value


def as_integer(node: Node, what: str, least: int = -(10**9), most: int = 10**9) -> int:
    value = constant(node)
    if not isinstance(value, float) or not value.is_integer():
        raise SpecError(f"{what} must be a whole number, not `{node}`.", node.span)
    if not least <= value <= most:
        bound = f"at least {least:,}" if value < least else f"at most {most:,}"
        raise SpecError(f"{what} must be {bound}, not `{node}`.", node.span)
    return int(value)


def as_choice(node: Node, what: str, choices: Sequence[str]) -> str:
    word = str(constant(node)).lower()
    if word not in choices:
        raise SpecError(f"{what} cannot be `{node}`.", node.span, f"Choose from {listed(choices, most=20)}.")
    return word


def as_flag(node: Node, what: str) -> bool:
    return as_choice(node, what, ("true", "false")) == "true"


def as_name(node: Node) -> Node:
    """Where only a column can be meant, a quoted name is as good as a bare one."""
    return Name(node.value, span=node.span) if isinstance(node, String) else node
