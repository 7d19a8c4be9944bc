"""The arguments of a result's methods, as they may be written."""

import itertools
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from emfdsl.data.table import Table
from emfdsl.errors import SpecError
from emfdsl.language.arguments import constant, elements
from emfdsl.language.multiples import periods
from emfdsl.language.nodes import Name, Node, Operation
from emfdsl.language.parser import parse_expression, refuse_crossings, split_items
from emfdsl.language.terms import Grouping, read_crossed

Names = str | Sequence[str] | None
At = str | Mapping[str, object] | None

MEANS = "means"
_AT = 'Write at="x=[1, 2], g=b", or at="means".'
_BARE_WORD = re.compile(r"[^\W_][\w ./-]*")  # as the levels `non-profit` and `2020-01-31` are


def whole_number(value: object, what: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise SpecError(f"{what} must be a whole number from {least:,} to {most:,}, not {value!r}.")
    return int(value)


def names_in(names: Names) -> list[str]:
    if not isinstance(names, Iterable | None):
        raise SpecError(f"{names!r} names no variable.", hint='Write "x", or ["x", "z"].')
    found = split_items(names) if isinstance(names, str) else map(str, () if names is None else names)
    return list(dict.fromkeys(found))


def node_of(name: str, table: Table) -> Node:
    """A column's name needs no backticks."""
    if name in table:
        return Name(name)
    refuse_crossings(name, table.names)
    return parse_expression(name)


def grouping_of(by: Names, table: Table) -> Grouping:
    return read_crossed(*(node_of(name, table) for name in names_in(by)))


def values_in(at: At) -> tuple[dict[str, list[object]], bool]:
    """Each variable's values, and whether the other continuous ones are at their means."""
    if at is None or isinstance(at, Mapping):
        return {str(name): one_or_several(values) for name, values in (at or {}).items()}, False
    if not isinstance(at, str):
        raise SpecError(f"`at` cannot be {at!r}.", hint=_AT)
    items, found = split_items(at), dict[str, list[object]]()
    for item in (item for item in items if item != MEANS):
        name, *values = split_items(item, "=") or [item]
        if len(values) != 1:
            raise SpecError(f"`{item}` gives no value.", hint=_AT)
        found.setdefault(name, []).extend(_written(values[0]))
    return found, MEANS in items


def one_or_several(values: object) -> list[object]:
    return list(values) if isinstance(values, Iterable) and pd.api.types.is_list_like(values) else [values]


def _written(text: str) -> list[object]:
    if text.startswith("[") and text.endswith("]"):
        return [value for item in split_items(text[1:-1]) for value in _written(item)]
    if text in ("True", "False"):
        return [text == "True"]
    try:
        node = parse_expression(text)
    except SpecError:
        if _BARE_WORD.fullmatch(text):
            return [text]
        raise
    if constant(node) is None and _BARE_WORD.fullmatch(text):
        return [text]
    spelt = [
        periods(each) if isinstance(each, Operation) and ":" in each.operators else [each] for each in elements(node)
    ]
    return [str(each) if constant(each) is None else constant(each) for each in itertools.chain(*spelt)]
