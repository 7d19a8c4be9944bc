"""The Spec: an estimator's name, its formulas and its options."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from emfdsl.errors import Span, SpecError
from emfdsl.language import fragments
from emfdsl.language.nodes import Call, Fragment, Keyword, Name, Node, Operation, chain, joined, unchained
from emfdsl.language.parser import parse_items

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


def parse(spec: str | Spec, define: fragments.Definitions | None = None) -> Spec:
    """The Spec that `spec` spells. With `define`, its `@fragments` are replaced; without, they stay."""
    if isinstance(spec, Spec):
        if define is None or not any(isinstance(node, Fragment) for node in spec.nodes()):
            return spec
        spec = _as_written(spec)
    items = parse_items(spec)
    if "@" in spec:
        # Only within a formula or an option can a fragment wait: elsewhere it decides the spec's shape.
        decides_shape = any(isinstance(item, Fragment) for item in items)
        items = fragments.expand(items, define or {}) if define is not None or decides_shape else items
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
