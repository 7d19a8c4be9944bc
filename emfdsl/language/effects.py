"""Groupings (`firm`, `industry^year`) and the absorbed effects built on them."""

from dataclasses import dataclass

from emfdsl.errors import Span, SpecError
from emfdsl.language.arguments import as_name, elements
from emfdsl.language.nodes import Call, List, Name, Node, Number, Subscript, is_call, joined, label, unchained


@dataclass(frozen=True)
class Grouping:
    """Rows belong together when they agree in every key."""

    keys: tuple[Node, ...]

    @property
    def span(self) -> Span | None:
        return self.keys[0].span

    def __str__(self) -> str:
        return "^".join(map(label, self.keys))


@dataclass(frozen=True)
class Effect:
    grouping: Grouping
    slopes: tuple[Node, ...] = ()
    intercept: bool = True

    def __str__(self) -> str:
        slopes = f"[{joined(self.slopes)}]" if self.slopes else ""
        return f"{self.grouping}{slopes if self.intercept else f'[{slopes}]'}"


def read_groupings(*nodes: Node) -> tuple[Grouping, ...]:
    """The groupings in `firm, year`, `firm + year` or `[firm, year]`."""
    return tuple(dict.fromkeys(_grouping(unchained(part, "^", ":")) for part in _summands(*nodes)))


def read_crossed(*nodes: Node) -> Grouping:
    """Those groupings as one, with a group for each combination of theirs."""
    return Grouping(tuple(key for grouping in read_groupings(*nodes) for key in grouping.keys))


def read_effects(node: Node | None) -> tuple[Effect, ...]:
    """The effects part of a formula. Effects on one grouping are merged: `firm + firm[t]` is `firm[t]`."""
    merged: dict[frozenset[Node], Effect] = {}
    for part in _summands(node) if node and node != Number(0.0) else ():
        effect = _effect(part)
        if earlier := merged.get(key := frozenset(effect.grouping.keys)):
            slopes = tuple(dict.fromkeys(earlier.slopes + effect.slopes))
            effect = Effect(earlier.grouping, slopes, earlier.intercept or effect.intercept)
        merged[key] = effect
    return tuple(merged.values())


def _summands(*nodes: Node) -> list[Node]:
    return [
        summand
        for node in nodes
        for part in unchained(node, "+")
        for summand in ([part] if elements(part) == (part,) else _summands(*elements(part)))
    ]


def _effect(node: Node) -> Effect:
    *keys, last = unchained(node, "^", ":")
    if not isinstance(last, Subscript):
        return Effect(_grouping((*keys, last)))
    base, *slopes = last.operands
    slopes_only = len(slopes) == 1 and isinstance(slopes[0], List)
    grouping = _grouping((*keys, *unchained(base, "^", ":")))
    if not (variables := tuple(dict.fromkeys(variable for slope in slopes for variable in elements(slope)))):
        raise SpecError("The brackets name no slope.", node.span, "Write `firm[trend]`.")
    return Effect(grouping, variables, not slopes_only)


def _grouping(keys: tuple[Node, ...]) -> Grouping:
    bare = [as_name(key.children[0] if is_call(key, "C", "factor") and key.children else key) for key in keys]
    for key in bare:
        if not isinstance(key, Name | Call):
            hint = "List groups as `firm + year`, combine them as `industry^year`, and put arithmetic in I(...)."
            raise SpecError(f"`{key}` does not name a group.", key.span, hint)
    return Grouping(tuple(dict.fromkeys(bare)))
