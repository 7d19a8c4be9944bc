"""Which periods of which columns an expression reads, found from its functions' records and through derived columns."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from emfdsl.data.table import Lineage
from emfdsl.errors import counted
from emfdsl.expressions.records import arguments_of, is_group_call, reach_of, record_of, subject_of
from emfdsl.language.nodes import Name, Node, Operation, Prefixed, call, is_call, number
from emfdsl.numerics.timeline import ENDLESS, Window


class Use(NamedTuple):
    """A column that was not derived, and the first and last period read of it. -1 is a lag."""

    column: str
    first: int = 0
    last: int = 0
    is_value: bool = True  # and not only a condition, a group or a weight
    is_given: bool = False  # inside `I()`, which turns the checks off
    # Of an aggregate that reads it in a whole group, whose periods only the data can tell. No `by` is "1".
    by: str = ""
    where: str = ""

    @property
    def is_window(self) -> bool:
        return self.first < self.last


def uses_of(node: Node, lineage: Lineage) -> list[Use]:
    """In the order written."""
    return list(dict.fromkeys(_uses(node, lineage)))


def _uses(node: Node, lineage: Lineage) -> Iterator[Use]:
    if isinstance(node, Name):
        yield from (Use(*each) for each in lineage.get(node.name, [(node.name,)]))
        return
    # Terms need `I()` for any arithmetic, so there it says nothing.
    is_given = is_call(node, "I") and not any(isinstance(each, Operation | Prefixed) for each in node.children)
    for argument, (first, last), is_value in _operands(node):
        for use in uses_of(argument, lineage):
            periods = _added(use.first, first), _added(use.last, last)
            use = Use(use.column, *periods, use.is_value and is_value, use.is_given or is_given, use.by, use.where)
            is_pooled = is_value and is_group_call(node) and "window" in record_of(node).words
            if use.by or not is_pooled:
                yield use
            if is_pooled:
                arguments = arguments_of(node)
                yield use._replace(by=str(arguments.get("by", 1)), where=str(arguments.get("where", "")))


def _operands(node: Node) -> Iterator[tuple[Node, tuple[int, int], bool]]:
    record = record_of(node)
    if not record.usage:
        yield from ((child, (0, 0), True) for child in node.children)
        return
    arguments = arguments_of(node)
    if record.reads and record.sees == "window":
        for argument, periods in record.reads(arguments):
            yield argument, periods, True
        arguments = {name: each for name, each in arguments.items() if name != record.parameters[0]}
    for name, argument in arguments.items():
        if name not in record.words:
            yield argument, reach_of(node), name not in ("condition", "by", "where", "weights", "breaks")


def _added(periods: int, more: int) -> int:
    return next((each for each in (periods, more) if abs(each) == ENDLESS), periods + more)


def extent(uses: Iterable[Use]) -> Window:
    firsts, lasts = zip(*[(use.first, use.last) for use in uses] or [(0, 0)], strict=True)
    return Window(min(firsts), max(lasts))


def in_words(window: Window) -> str:
    def place(periods: int) -> str:
        if abs(periods) == ENDLESS:
            return "the first period" if periods < 0 else "the last period"
        direction = "back" if periods < 0 else "ahead"
        return f"{counted(abs(periods), 'period')} {direction}" if periods else "its own period"

    return place(window.first) if window.first == window.last else f"from {place(window.first)} to {place(window.last)}"


def unshifted(node: Node) -> tuple[Node, int]:
    """What a `lag` or `lead` is of, and the periods ahead."""
    first, last = reach_of(node)
    return (subject_of(node), first) if is_call(node, "lag", "lead") and first == last else (node, 0)


def shifted(node: Node, periods: int) -> Node:
    """The expression so many periods later, as a user would write it."""
    inner, lead = unshifted(node)
    if not (lead := lead + periods):
        return inner
    name = "lead" if lead > 0 else "lag"
    return call(name, inner) if abs(lead) == 1 else call(name, inner, number(abs(lead)))
