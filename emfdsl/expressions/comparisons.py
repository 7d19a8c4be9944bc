"""Comparing numbers, text, ordered categories and dates. A comparison with a missing value is missing."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.columns import EXACT_DIGITS, Labels, level_text
from emfdsl.errors import DataError, EmfError, SpecError, listed, nearest
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.times import Operand, level_sides, time_sides
from emfdsl.expressions.values import Factor, Value, as_labels, as_numbers
from emfdsl.language.arguments import constant, elements
from emfdsl.language.multiples import periods
from emfdsl.language.nodes import Name, Node, Operation, String, label, number
from emfdsl.numerics.jit import Array
from emfdsl.time.columns import times_of

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def missing_with(result: Any, *inputs: Array | float) -> Array | float:
    """`result` is new, and has the shape of the inputs together."""
    found = np.asarray(result, float)
    for each in inputs:
        if np.isnan(np.min(each, initial=0)):  # which is quicker than marking every row
            np.copyto(found, np.nan, where=np.isnan(each))
    return found[()]


def compare(scope: Scope, left: Node, sign: str, right: Node) -> Array | float:
    if sign.endswith("in"):
        found = _is_among(scope, left, [member for element in elements(right) for member in _members(element)])
        return found if sign == "in" else 1 - found
    if not left.names():
        left, sign, right = right, MIRRORED.get(sign, sign), left
    first = _plain(scope.value(left))
    is_bare_word = isinstance(right, Name) and right.name not in scope.table
    if is_bare_word and isinstance(first, Labels) and label(right) in first.code_of_text:
        right = String(label(right), span=right.span)
    elif is_bare_word and label(right) == "NA":
        raise SpecError("A comparison with `NA` is always missing.", right.span, f"Write `missing({left})`.")
    second = _plain(scope.value(right))
    if isinstance(second, str):
        labels = as_labels(first, left, len(scope.table))
        return labels.by_row(_compare_levels(scope, labels, left, sign, second, right).astype(float))
    if (sides := time_sides(Operand.of(scope, left), Operand.of(scope, right))) is not None:
        return missing_with(COMPARISONS[sign](sides, 0), sides)
    if isinstance(first, Labels) and isinstance(second, Labels):
        first, second = _on_one_scale(first, second, is_ordering=sign in MIRRORED)
    if isinstance(second, float):
        a, (b,) = _beside_numbers(left, first, [second], right)
    else:
        a, b = as_numbers(first, left), as_numbers(second, right)
    return missing_with(COMPARISONS[sign](a, b), a, b)


def _plain(value: Value) -> Value:
    return value.labels if isinstance(value, Factor) else value


def _members(node: Node) -> list[Node]:
    return periods(node) if isinstance(node, Operation) and node.operators == (":",) else [node]


def _on_one_scale(first: Labels, second: Labels, is_ordering: bool) -> tuple[Value, Value]:
    """As numbers that compare as they do, if there are such."""
    if not is_ordering:
        scale = pd.Index(list(first.code_of_text | second.code_of_text))
    elif first.order is not None and second.order is not None and first.order.equals(second.order):
        scale = first.order.map(level_text)
    else:
        return first, second
    a, b = (side.by_row(scale.get_indexer(list(side.code_of_text)).astype(float)) for side in (first, second))
    return a, b


def _beside_numbers(left: Node, value: Value, numbers: Sequence[float], written: Node) -> tuple[Array | float, Array]:
    """The column and the written numbers, if they can be compared."""
    if isinstance(value, Labels) and not value.holds_dates and max(map(abs, numbers), default=0) >= EXACT_DIGITS:
        cause = f"A number this long loses its last digits, and would match several values of `{left}`."
        raise SpecError(cause, written.span, "Put it in quotes.")
    return as_numbers(value, left), np.array(numbers, float)


def _is_among(scope: Scope, left: Node, members: list[Node]) -> Array | float:
    """One pass over the rows, however long the list."""
    value, listed = _plain(scope.value(left)), [constant(member) for member in members]
    numbers = [float(each) for each in listed if isinstance(each, float | bool)]
    ends = {min(numbers), max(numbers)} if numbers else ()  # which have the fewest and the most digits
    are_times = any(time_sides(Operand.of(scope, left), Operand(number(each), each)) is not None for each in ends)
    if len(numbers) == len(listed) and not are_times:
        values, wanted = _beside_numbers(left, value, numbers, [*members, left][0])
        return missing_with(np.isin(values, wanted), values)
    labels = as_labels(value, left, len(scope.table))
    found = np.zeros(len(labels.levels))
    for member, each in zip(members, listed, strict=True):
        if each is None:
            raise SpecError(f"`in` takes a list of numbers or of text, and `{member}` is neither.", member.span)
        if not labels.holds_dates and (code := labels.code_of_text.get(level_text(each))) is not None:
            found[code] = 1
        elif isinstance(member, Name) and member.name in scope.table:
            raise SpecError("`in` takes values, not a column.", member.span, 'Write `x in [1, 2]` or `g in ["a"]`.')
        else:
            found[_compare_levels(scope, labels, left, "==", level_text(each), member)] = 1
    return labels.by_row(found)


def _compare_levels(scope: Scope, labels: Labels, left: Node, sign: str, text: str, right: Node) -> Array:
    """How each level compares with a piece of text."""
    is_ordering = sign in MIRRORED
    if is_ordering or labels.holds_dates or text not in labels.code_of_text:
        if (sides := level_sides(labels, label(left), text, right)) is not None:
            return COMPARISONS[sign](sides, 0)
        _refuse_numbers(scope, labels, left, text, right)
    texts = np.array(list(map(level_text, labels.levels)), object)
    if is_ordering and (order := _order_of(scope, labels, left)) is not None:
        if text not in order:
            raise DataError(f"{right} is not a level of `{left}`{_hint(text, order)}.", right.span)
        places = order.get_indexer(texts)
        return np.where(places < 0, np.nan, COMPARISONS[sign](places, order.get_loc(text)))
    return COMPARISONS[sign](texts, text)


def _refuse_numbers(scope: Scope, labels: Labels, left: Node, text: str, right: Node) -> None:
    if labels.levels.dtype.kind in "biuf":
        named = scope.table.column(left.name).value_labels if isinstance(left, Name) else {}
        codes = [level_text(code) for code in named if named[code] == text]
        hint = "Remove the quotes."
        if codes:
            hint = f"Its code is {codes[0]}." if len(codes) == 1 else f"Its codes are {listed(codes, len(codes))}."
        raise DataError(f"`{left}` holds numbers, and {right} is text.", right.span, hint)


def _order_of(scope: Scope, labels: Labels, left: Node) -> pd.Index | None:
    """The fitted data's, since new rows may order the levels otherwise; unless only their own order has them all."""
    fitted = labels if scope is scope.origin else scope.origin.labels(left)
    orders = [each.order.map(level_text) for each in (fitted, labels) if each.order is not None]
    return next((order for order in orders if set(labels.code_of_text) <= set(order)), orders[0] if orders else None)


def _hint(text: str, known: pd.Index | Array) -> str:
    return f' (the nearest is "{near}")' if (near := nearest(text, known[:5000])) else ""


def equalities(nodes: Iterable[Node]) -> list[tuple[Node, Node]]:
    """Each expression within these that is tested for being equal to a word or a text, with that."""
    pairs: list[tuple[Node, Node]] = []
    for node in dict.fromkeys(part for each in nodes for part in each.walk() if isinstance(part, Operation)):
        for left, (sign, right) in zip(node.operands, node.steps(), strict=False):
            if sign in ("==", "!=", "in", "not in"):
                left, right = (left, right) if left.names() else (right, left)
                pairs += [(left, each) for each in elements(right) if isinstance(each, String | Name)]
    return pairs


def unmatched_texts(scope: Scope, pairs: Iterable[tuple[Node, Node]]) -> dict[tuple[Node, Node], str]:
    """A note on each text that no row has, as it may be misspelt."""
    notes = {}
    for left, right in pairs:
        if isinstance(right, Name) and right.name in scope.table:
            continue
        with contextlib.suppress(EmfError):  # the comparison itself reports it
            labels, text = _plain(scope.value(left)), level_text(constant(right))
            if isinstance(labels, Labels) and text not in labels.code_of_text and not times_of(labels.levels, ""):
                hint = _hint(text, pd.Index(list(labels.code_of_text)))
                notes[left, right] = f"No row has `{left}` equal to {String(text)}{hint}."
    return notes


def notes_on(scope: Scope, nodes: Iterable[Node]) -> list[str]:
    """What there is to say of the columns in these expressions, and of the texts that they are compared with."""
    nodes, table, known = list(nodes), scope.table, scope.plan.unmatched
    names = (name for node in nodes for name in node.names() if name in table)
    notes = [note for name in dict.fromkeys(names) for note in table.column(name).notes]
    pairs = equalities(nodes)
    unmatched = unmatched_texts(scope, pairs) if known is None else known
    return list(dict.fromkeys([*notes, *(unmatched[pair] for pair in pairs if pair in unmatched)]))
