"""Comparisons with text. That one block lacks the text says nothing of the others."""

import contextlib
import functools
from collections.abc import Callable, Sequence

from emfdsl.compiler.scope import Scope
from emfdsl.data.table import Table
from emfdsl.errors import DataError
from emfdsl.language.nodes import Name, Node, Operation, String
from emfdsl.partitioned.blocks import Block
from emfdsl.partitioned.context import Context
from emfdsl.partitioned.staging import Stage

Notes = dict[Node, str]


def bare_words(nodes: Sequence[Node], table: Table) -> dict[Node, Node]:
    """The levels that are written without quotes, as in `industry == banks`, and the text of each."""
    return {
        right: String(right.name, span=right.span)
        for each in _equalities(nodes)
        for left, right in zip(each.operands, each.operands[1:], strict=False)
        if isinstance(right, Name) and right.name not in table
        if isinstance(left, Name) and left.name in table and not table.is_numeric(left.name)
    }


def unmatched(nodes: Sequence[Node], sketch: Scope, rows_for: Callable[[Sequence[Node]], Stage]) -> Notes:
    """A note on each text that no row has. Only one that the first rows lack costs a pass, over its own column."""
    doubted = [each for each in _equalities(nodes) if _notes(sketch, [each])]
    if not doubted:
        return {}
    stage = rows_for(doubted)
    notes = stage.blocks.summed(functools.partial(_of_block, stage.context, doubted), _in_both) or {}
    for node in notes:
        if isinstance(node, Name) and node in sketch.stored:
            sketch.existing(node)  # raises: it is neither a level nor a column
    return notes


def _equalities(nodes: Sequence[Node]) -> list[Operation]:
    operations = dict.fromkeys(part for node in nodes for part in node.walk() if isinstance(part, Operation))
    return [each for each in operations if {"==", "!=", "in", "not in"} & set(each.operators)]


def _notes(scope: Scope, equalities: Sequence[Node]) -> Notes:
    for each in equalities:
        with contextlib.suppress(DataError):  # the fit itself reports it
            scope.value(each)
    parts = [part for each in equalities for part in each.walk()]
    texts = [part for part in parts if not (isinstance(part, Name) and part.name in scope.table)]
    return {text: note for text in texts for note in scope.notes_on([text])}


def _of_block(context: Context, equalities: Sequence[Node], block: Block) -> Notes | None:
    return _notes(context.scope(block), equalities) if len(block) else None


def _in_both(first: Notes, second: Notes) -> Notes:
    """The longer note is the one that names a near miss."""
    return {text: max(note, second[text], key=len) for text, note in first.items() if text in second}
