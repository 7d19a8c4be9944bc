"""The columns and functions that a step or a spec names, checked without reading any rows."""

from collections.abc import Iterable, Iterator

from emfdsl.data.table import Table
from emfdsl.errors import EmfError, SpecError, nearest
from emfdsl.expressions.records import FUNCTIONS, check_call, record_of
from emfdsl.expressions.scope import Scope
from emfdsl.language.arguments import matching_columns
from emfdsl.language.nodes import Call, Keyword, Name, Node, Operation, is_call
from emfdsl.language.parser import refuse_crossings_around


def without_patterns(nodes: Iterable[Node], table: Table) -> list[Node]:
    """With each `cols(...)` written out."""
    found = (matching_columns(node, table.names) if is_call(node, "cols") else [node] for node in nodes)
    return list(dict.fromkeys(each for matches in found for each in matches))


def columns_in(nodes: Iterable[Node], table: Table) -> list[str]:
    names = []
    for node in without_patterns(nodes, table):
        if not isinstance(node, Name):
            raise SpecError(f"`{node}` is not a column's name.", node.span, "Make it a column first, with `generate`.")
        names.append(Scope(table).existing(node))
    return names


def references(nodes: Iterable[Node]) -> Iterator[Name | Call]:
    """The columns and the calls."""
    for node in nodes:
        if isinstance(node, Name | Call):
            yield node
        if isinstance(node, Operation) and node.operators[-1] in ("in", "not in"):
            yield from references(node.operands[:-1])
        else:
            words = record_of(node).words
            children = node.children[:1] if "ref" in record_of(node).parameters[1:2] else node.children
            unnamed = dict(enumerate(record_of(node).parameters))
            for place, child in enumerate(children):
                if (child.name if isinstance(child, Keyword) else unnamed.get(place)) not in words:
                    yield from references([child])


def unknown_names(nodes: Iterable[Node], scope: Scope | None, functions: list[str]) -> Iterator[EmfError]:
    """Without a scope, only the functions can be checked."""
    nodes = list(nodes)
    try:
        refuse_crossings_around(references(nodes), scope.table.names if scope else ())
    except EmfError as error:
        yield error
    levels = _possible_levels(nodes, scope.table.names if scope else [])
    for node in dict.fromkeys(references(nodes)):
        try:
            if isinstance(node, Call):
                check_call(node, functions)
                if node.name not in functions and (known := FUNCTIONS.get(node.name)):
                    known.bind(node)
            elif scope and node not in levels and node.name != "NA":
                scope.existing(node)
        except EmfError as error:
            yield error


def _possible_levels(nodes: list[Node], columns: list[str]) -> set[Node]:
    """In `industry == banks` only the rows can tell a level from a mistake, unless it misspells a column."""
    tests = (part for node in nodes for part in node.walk() if isinstance(part, Operation))
    words = (test.operands[1] for test in tests if test.operators in (("==",), ("!=",)))
    return {word for word in words if isinstance(word, Name) and not nearest(word.name, columns)}
