"""Expressions on one block, by the code that evaluates a table in memory, and their values as Arrow columns."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emfdsl.data.columns import Column, Labels
from emfdsl.data.frames import ArrowSource, nearest_floats, with_decision
from emfdsl.data.table import Table
from emfdsl.errors import DataError
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.values import Factor
from emfdsl.language.nodes import Name, Node
from emfdsl.numerics.jit import Array
from emfdsl.partitioned.blocks import Block


def scope_of(plan: Plan, block: Block, where: Node | None = None) -> Scope:
    """Under one plan, a row has the same values whichever rows it is with."""
    return Scope(Table(ArrowSource(block)), replace(plan, where=where))


def with_column(plan: Plan, where: Node | None, name: str, node: Node, block: Block) -> Block:
    """The block with a column added or replaced. It carries the notes of the columns that it is made of."""
    if isinstance(node, Name) and node.name in block.column_names:
        return with_values(block, block.field(node.name).with_name(name), block[node.name])
    if not len(block):
        return with_values(block, pa.field(name, pa.null()), pa.nulls(0))
    scope = scope_of(plan, block, where)
    is_text = isinstance(scope.value(node), str | Labels | Factor)
    values = labels_in_arrow(scope.labels(node)) if is_text else pa.array(scope.numbers(node))
    # A column that is changed in part keeps its codes' names.
    labels = scope.table.column(name).value_labels if name in node.names() and not is_text else {}
    column = Column(pd.Series(), tuple(notes_on(scope, [node])), labels)
    return with_values(block, with_decision(pa.field(name, values.type), column), values)


def with_values(block: Block, field: Any, values: Any) -> Block:
    if field.name in block.column_names:
        return block.set_column(block.column_names.index(field.name), field, values)
    return block.append_column(field, values)


def labels_in_arrow(labels: Labels) -> Any:
    codes = labels.codes
    if not codes.count:
        return pa.nulls(len(codes.values))
    if labels.ordered:
        return in_arrow(labels.categorical(), "A column")
    return at_rows(in_arrow(labels.levels, "A column"), codes.values)


def at_rows(values: Any, rows: Array) -> Any:
    """-1 gives a missing value."""
    return values.take(pa.array(rows, mask=rows < 0 if rows.min(initial=0) < 0 else None))


def in_arrow(values: pd.Series | pd.Index, name: str) -> Any:
    try:
        converted = pa.array(values, from_pandas=True)
    except pa.ArrowException as error:
        raise DataError(f"`{name}` mixes kinds of values: {error}", hint="Give it one type.") from error
    return decoded(converted.combine_chunks() if isinstance(converted, pa.ChunkedArray) else converted)


def decoded(values: Any) -> Any:
    """A dictionary would travel with every piece of a shuffle. One that gives an order must."""
    kind = values.type
    if pa.types.is_decimal(kind):  # once, and not in every pass
        return nearest_floats(values)
    return values.cast(kind.value_type) if pa.types.is_dictionary(kind) and not kind.ordered else values


def hashed(levels: pd.Index) -> Array:
    """The same for a level however a block stores it: 7 and 7.0, or a date in seconds and in microseconds."""
    if levels.dtype.kind in "biuf":
        numbers = levels.to_numpy(float)
        is_whole = (numbers % 1 == 0) & (np.abs(numbers) < 2**63)
        digits = np.where(is_whole, numbers, 0) if levels.dtype.kind == "f" else levels.to_numpy()
        return pd.util.hash_array(np.where(is_whole, digits.astype(np.int64), numbers.view(np.int64)))
    if isinstance(levels, pd.DatetimeIndex):
        return pd.util.hash_array(levels.to_numpy("datetime64[us]").view(np.int64))
    return pd.util.hash_array(levels.astype(str).to_numpy(object), categorize=False)
