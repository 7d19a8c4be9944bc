"""How any block is evaluated, so that a row has the same values whichever rows it is with."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from emfdsl.data.frames import ArrowSource
from emfdsl.data.labels import Labels
from emfdsl.data.panel import ticks_of
from emfdsl.data.table import Table
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.values import Factor
from emfdsl.language.effects import Grouping
from emfdsl.language.nodes import Name, Node
from emfdsl.numerics.jit import Array
from emfdsl.partitioned.blocks import Block


class Context(Plan):
    """A plan that makes a block's scope."""

    def scope(self, block: Block, where: Node | None = None) -> Scope:
        return Scope(Table(ArrowSource(block)), replace(self, where=where))


@dataclass(frozen=True)
class Key:
    """What the rows are partitioned by: a grouping, or the period of a time."""

    grouping: Grouping
    is_period: bool = False

    def holds(self, grouping: Grouping) -> bool:
        """Whether each of the grouping's groups lies within one block."""
        return set(self.grouping.keys) <= set(grouping.keys)

    def buckets(self, context: Context, block: Block, count: int) -> Array:
        scope, hashes = context.scope(block), np.zeros(len(block), np.uint64)
        for key in self.grouping.keys:
            labels = scope.labels(key)
            if self.is_period and context.clock:  # periods in turn, which evens the blocks out
                by_level: Array = np.searchsorted(np.unique(context.clock.ticks), ticks_of(labels, context.clock))
            else:
                by_level = hashed(labels.levels) % np.uint64(count)
            hashes = hashes * np.uint64(count + 1) + labels.by_row(by_level.astype(np.uint64), np.uint64(0))
        return (hashes % np.uint64(count) if len(self.grouping.keys) > 1 or self.is_period else hashes).astype(np.int32)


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


def with_value(block: Block, name: str, scope: Scope, node: Node) -> Block:
    """The block with a column added or replaced."""
    if isinstance(node, Name) and node.name in block.column_names:
        values = block[node.name]
    elif isinstance(scope.value(node), str | Labels | Factor):
        labels = scope.labels(node)
        values = pa.array(labels.series(), from_pandas=True) if labels.codes.count else pa.nulls(len(block))
    else:
        values = pa.array(scope.numbers(node))
    return block.drop_columns([name] * (name in block.column_names)).append_column(name, values)
