"""Comparisons with text. That one block lacks the text says nothing of the others."""

import functools
from collections.abc import Callable, Sequence

from emfdsl.data.table import Table
from emfdsl.expressions.comparisons import equalities, unmatched_texts
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Name, Node, String
from emfdsl.partitioned.blocks import Block
from emfdsl.partitioned.context import Context
from emfdsl.partitioned.staging import Stage

Pair = tuple[Node, Node]
Notes = dict[Pair, str]


def bare_words(nodes: Sequence[Node], table: Table) -> dict[Node, Node]:
    """The levels that are written without quotes, as in `industry == banks`, and the text of each."""
    return {
        right: String(right.name, span=right.span)
        for left, right in equalities(nodes)
        if isinstance(right, Name) and right.name not in table
        if isinstance(left, Name) and left.name in table and not table.is_numeric(left.name)
    }


def unmatched(nodes: Sequence[Node], sketch: Scope, rows_for: Callable[[Sequence[Node]], Stage]) -> Notes:
    """A note on each text that no row has. Only one that the first rows lack costs a pass, over its own column."""
    if not (doubted := list(unmatched_texts(sketch, equalities(nodes)))):
        return {}
    stage = rows_for([left for left, _ in doubted])
    notes = stage.blocks.summed(functools.partial(_of_block, stage.context, doubted), _in_both) or {}
    for _, text in notes:
        if isinstance(text, Name) and text in sketch.plan.stored:
            sketch.existing(text)  # raises: it is neither a level nor a column
    return notes


def _of_block(context: Context, pairs: Sequence[Pair], block: Block) -> Notes | None:
    return unmatched_texts(context.scope(block), pairs) if len(block) else None


def _in_both(first: Notes, second: Notes) -> Notes:
    """The longer note is the one that names a near miss."""
    return {text: max(note, second[text], key=len) for text, note in first.items() if text in second}
