"""The Spec: an estimator's name, its formulas and its options, with any `@fragments` spliced in."""

import contextlib
import datetime
import itertools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace

from emfdsl.errors import Span, SpecError, suggestion
from emfdsl.language import limits
from emfdsl.language.nodes import (
    Boolean,
    Call,
    Fragment,
    Keyword,
    List,
    Name,
    Node,
    Operation,
    String,
    Subscript,
    chain,
    joined,
    number,
    unchained,
)
from emfdsl.language.parser import parse_expression, parse_items

Definitions = Mapping[str, object]
Option = Name | Call | Keyword  # `robust`, `cluster(firm)`, `effects=time`

_SHAPE = "A formula reads `outcome ~ terms | effects | endogenous ~ instruments`; the last two parts are optional."


@dataclass(frozen=True)
class Formula:
    outcome: Node
    terms: Node
    effects: Node | None = None
    endogenous: Node | None = None
    instruments: Node | None = None
    span: Span | None = field(default=None, compare=False, repr=False)

    def parts(self) -> dict[str, Node]:
        """The parts that were written, by field name."""
        return {name: part for name, part in vars(self).items() if isinstance(part, Node)}

    def mapped(self, change: Callable[[Node], Node]) -> "Formula":
        return replace(self, **{name: change(part) for name, part in self.parts().items()})  # type: ignore[arg-type]

    def __str__(self) -> str:
        parts = [chain("~", [self.outcome, self.terms])]
        parts += [self.effects] if self.effects else []
        parts += [chain("~", [self.endogenous, self.instruments])] if self.endogenous and self.instruments else []
        return str(chain("|", parts))


@dataclass(frozen=True)
class Spec:
    """A parsed spec. `str()` gives its canonical text, which parses back to an equal Spec."""

    estimator: str | None  # None for a bare formula
    formulas: tuple[Formula, ...]
    options: tuple[Option, ...]
    span: Span | None = field(default=None, compare=False, repr=False)  # of the estimator's name

    def nodes(self) -> Iterator[Node]:
        for formula in self.formulas:
            for part in formula.parts().values():
                yield from part.walk()
        for option in self.options:
            for argument in option.children:
                yield from argument.walk()

    def with_options(self, options: Iterable[Option]) -> "Spec":
        # Keywords print inside the estimator's parentheses, so they come first.
        return replace(self, options=tuple(sorted(options, key=lambda option: not isinstance(option, Keyword))))

    def __str__(self) -> str:
        if self.estimator is None:
            return joined([*self.formulas, *self.options])
        inside = [option for option in self.options if isinstance(option, Keyword)]
        return joined([f"{self.estimator}({joined([*self.formulas, *inside])})", *self.options[len(inside) :]])

    def __repr__(self) -> str:
        return f"Spec({str(self)!r})"


def parse(spec: str | Spec, define: Definitions | None = None) -> Spec:
    """The Spec that `spec` spells. With `define`, its `@fragments` are replaced; without, they stay."""
    if isinstance(spec, Spec):
        if define is None or not any(isinstance(node, Fragment) for node in spec.nodes()):
            return spec
        spec = _as_written(spec)
    items = parse_items(spec)
    if "@" in spec:
        # Only within a formula or an option can a fragment wait: elsewhere it decides the spec's shape.
        decides_shape = any(isinstance(item, Fragment) for item in items)
        items = expand(items, define or {}) if define is not None or decides_shape else items
    head, *rest = items
    if not isinstance(head, Call):
        return Spec(None, (_formula(head),), ()).with_options(map(as_option, rest))
    formulas = tuple(_formula(item) for item in head.operands if isinstance(item, Operation))
    options = [item for item in head.operands if not isinstance(item, Operation)] + rest
    name_span = head.span and head.span._replace(end=head.span.start + len(head.name))
    return Spec(head.name, formulas, (), name_span).with_options(map(as_option, options))


def _as_written(spec: Spec) -> str:
    """Its own text if that still spells it, as a `#` there may yet turn out to be no comment."""
    span = spec.formulas[0].span if spec.formulas else spec.span
    with contextlib.suppress(SpecError):
        if span and parse(span.text) == spec:
            return span.text
    return str(spec)


def as_option(node: Node) -> Option:
    if isinstance(node, Name | Call | Keyword):
        return node.with_children(map(bars_as_or, node.children))
    if any(isinstance(part, Operation) and "~" in part.operators for part in node.walk()):
        hint = "For several models write `c(y1, y2) ~ x` or `y ~ sw(a, b)`."
        raise SpecError("A second formula cannot stand among the options.", node.span, hint)
    hint = "Options read like `robust`, `cluster(firm)` or `where(year >= 2000)`."
    raise SpecError(f"`{node}` is not an option.", node.span, hint)


def bars_as_or(node: Node) -> Node:
    """Once a formula is cut into its parts, any `|` left is a logical or."""

    def rule(part: Node) -> Node:
        if isinstance(part, Operation) and part.operators[0] == "|":
            return chain("or", unchained(part, "|", "or"), part.span)
        return part

    return node.rewritten(rule)


def parse_expanded(text: str, define: Definitions | None) -> Node:
    """One expression, outside any formula."""
    items = expand([parse_expression(text)], define or {})
    return bars_as_or(items[0] if len(items) == 1 else List(items))


def _sides(node: Node) -> tuple[Node, ...]:
    return node.operands if isinstance(node, Operation) and node.operators == ("~",) else ()


def _formula(node: Node) -> Formula:
    first, *rest = node.operands if isinstance(node, Operation) and node.operators[0] == "|" else (node,)
    if not _sides(first):
        hint = "Write `~` in place of `=`: `y ~ x`." if isinstance(node, Keyword) else _SHAPE
        raise SpecError("This is not a formula: it has no `~`.", first.span, hint)
    outcome, terms = _sides(first)
    effects = rest.pop(0) if rest and not _sides(rest[0]) else None
    endogenous, instruments = _sides(rest.pop(0)) if rest and _sides(rest[0]) else (None, None)
    if rest:
        hint = f"{_SHAPE} Join effects with `+`; clusters are an option, `cluster(firm)`."
        raise SpecError("The formula has a part too many.", rest[0].span, hint)
    return Formula(outcome, terms, effects, endogenous, instruments, node.span).mapped(bars_as_or)


# Fragments

_DEFINED_DATE = re.compile(r"\d{4}(-\d\d(-\d\d)?|Q[1-4])")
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
    if isinstance(value, datetime.date) or (isinstance(value, str) and _DEFINED_DATE.fullmatch(value)):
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
    if isinstance(element, str) and element and not _SYNTAX.search(element) and not _DEFINED_DATE.fullmatch(element):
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
