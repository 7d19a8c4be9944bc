"""`@name`: splicing named fragments into a tree."""

import contextlib
import datetime
import itertools
import math
import numbers
import re
from collections.abc import Iterable, Mapping, Set

from emfdsl.errors import SpecError, suggestion
from emfdsl.language import limits
from emfdsl.language.nodes import Boolean, Call, Fragment, List, Name, Node, Operation, String, Subscript, number
from emfdsl.language.parser import parse_items

Definitions = Mapping[str, object]

_DATE = re.compile(r"\d{4}(-\d\d(-\d\d)?|Q[1-4])")
_SYNTAX = re.compile(r"""[(:*+^@`]|^["']""")


def expand(items: Iterable[Node], definitions: Definitions) -> tuple[Node, ...]:
    """The items with each fragment replaced, as one unit, by its definition."""
    if not isinstance(definitions, Mapping):
        raise SpecError("`define` maps names to fragments.", hint='Write define={"controls": "x1 + x2"}.')
    return _Expansion(definitions).items(items, within=(), depth=0)


class _Expansion:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = {str(name).removeprefix("@"): value for name, value in definitions.items()}
        self._nodes = 0

    def items(self, nodes: Iterable[Node], within: tuple[str, ...], depth: int) -> tuple[Node, ...]:
        """Among commas, a fragment may itself hold several items."""
        return tuple(item for node in nodes for item in self._expanded(node, within, depth))

    def _expanded(self, node: Node, within: tuple[str, ...], depth: int) -> tuple[Node, ...]:
        self._nodes += 1
        limits.enforce(self._nodes, limits.NODES, "words", node.span, "Use fewer fragments within fragments.")
        limits.enforce(depth, limits.NESTING, "levels of nesting", node.span, "Use fewer fragments within fragments.")
        if isinstance(node, Fragment):
            return self.items(self._definition(node, within), (*within, node.name), depth + 1)
        if isinstance(node, Call | List | Subscript):
            return (node.with_children(self.items(node.children, within, depth + 1)),)
        expansions = [self._expanded(child, within, depth + 1) for child in node.children]
        children = [items[0] if len(items) == 1 else List(items, span=items[0].span) for items in expansions]
        if isinstance(node, Operation) and node.operators[0] in "+-|":
            return (_spliced(node, children),)
        return (node.with_children(children),)

    def _definition(self, fragment: Fragment, within: tuple[str, ...]) -> tuple[Node, ...]:
        if fragment.name in within:
            raise SpecError(f"`{fragment}` is defined in terms of itself.", fragment.span)
        if fragment.name not in self._definitions:
            known = [f"@{name}" for name in self._definitions]
            hint = f'Define it: define={{"{fragment.name}": "x1 + x2"}}, or under [define] in a config file.'
            hint = suggestion(str(fragment), known, "fragments") if known else hint
            raise SpecError(f"`{fragment}` is not defined.", fragment.span, hint)
        return _parsed(self._definitions[fragment.name], fragment)


def _parsed(value: object, fragment: Fragment) -> tuple[Node, ...]:
    if isinstance(value, datetime.date) or (isinstance(value, str) and _DATE.fullmatch(value)):
        return (String(str(value).removesuffix(" 00:00:00"), span=fragment.span),)
    if isinstance(value, str) and value.strip():
        return parse_items(value)
    if isinstance(value, bool):
        return (Boolean(value),)
    with contextlib.suppress(OverflowError):  # an integer beyond any float
        if isinstance(value, numbers.Real) and math.isfinite(value):
            return (number(float(value)),)
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        elements = sorted(value, key=str) if isinstance(value, Set) else list(itertools.islice(value, limits.NODES + 1))
        limits.enforce(len(elements), limits.NODES, "words", fragment.span, "List fewer.")
        return (List(tuple(item for element in elements for item in _listed(element, fragment)), span=fragment.span),)
    raise SpecError(
        f"`{fragment}` is defined as {value!r}.", fragment.span, "A fragment is a term, a number, a date or a list."
    )


def _listed(element: object, fragment: Fragment) -> tuple[Node, ...]:
    """A list may hold names and values as they are, such as `Mkt-RF` or `New York`, or else terms."""
    if isinstance(element, str) and element and not _SYNTAX.search(element) and not _DATE.fullmatch(element):
        return (Name(element, span=fragment.span),)
    return _parsed(element, fragment)


def _spliced(operation: Operation, children: list[Node]) -> Operation:
    """`a + @f` with `f = b + c` reads `a + b + c`: parentheses stay only where they matter."""
    operators: list[str] = []
    operands: list[Node] = []
    for operator, written, child in zip(("+", *operation.operators), operation.operands, children, strict=True):
        operators.append(operator)
        same_kind = isinstance(child, Operation) and child.precedence == operation.precedence
        if isinstance(written, Fragment) and isinstance(child, Operation) and same_kind and operator != "-":
            operators += child.operators
            operands += child.operands
        else:
            operands.append(child)
    return Operation(tuple(operands), tuple(operators[1:]), span=operation.span)
