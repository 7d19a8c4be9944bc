"""From the source to blocks in which every expression is one of a row alone.

Lags need an entity's rows together, and by-period transforms a period's. Each is computed once its rows are, and is
kept as a column.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emfdsl.compiler.derived import Definition
from emfdsl.compiler.functions import FUNCTIONS
from emfdsl.compiler.losses import uses_clock
from emfdsl.compiler.operators import truth
from emfdsl.compiler.variables import arguments_of
from emfdsl.data.clock import Calendar, read_clock
from emfdsl.data.labels import encode
from emfdsl.language.effects import Grouping, read_groupings
from emfdsl.language.nodes import Call, Name, Node, is_call, label
from emfdsl.numerics.jit import Array
from emfdsl.partitioned.blocks import Block, Blocks
from emfdsl.partitioned.context import Context, Key, hashed, with_value
from emfdsl.partitioned.limits import RowsNeededError

PASSES = Name("\0where")
_SKETCH = 1024  # a count of levels from this many hashes is good to 3%
_SAMPLED_ENTITIES = 256


@dataclass(frozen=True)
class Stage:
    blocks: Blocks
    context: Context
    key: Key | None = None
    where: Node | None = None  # a condition that has been evaluated, and not yet applied
    was_shuffled: bool = False
    read_keys: Callable[[Node], Blocks | None] | None = None  # the same blocks, of only a column of the source

    def partitioned_by(self, key: Key | None) -> "Stage":
        if key is None or (self.key and self.key.holds(key.grouping) and self.key.is_period >= key.is_period):
            return self
        if self._lies_by(key):
            return replace(self, key=key)
        buckets, arrange = (
            functools.partial(key.buckets, self.context),
            functools.partial(_grouped, self.context, key.grouping),
        )
        blocks = self.blocks.shuffled(buckets, arrange)
        return replace(self, blocks=blocks, key=key, was_shuffled=True)

    def _lies_by(self, key: Key) -> bool:
        """Whether the files already part the rows so: the range of the key in each block overlaps no other's."""
        column = key.grouping.keys[0]
        if not self.read_keys or self.was_shuffled or (blocks := self.read_keys(column)) is None:
            return False
        ranges = sorted(blocks.summed(functools.partial(_range, self.context, column, key.is_period)))
        return all(earlier[1] < later[0] for earlier, later in itertools.pairwise(ranges))

    def defining(self, name: str, node: Node) -> "Stage":
        """With a column that is computed on all the rows."""
        stage = self.storing([node])
        blocks = stage.blocks.mapped(functools.partial(_with_column, stage.context, None, name, node))
        key = None if stage.key and any(name in each.names() for each in stage.key.grouping.keys) else stage.key
        return replace(stage, blocks=blocks, context=self.context, key=key)

    def testing(self, where: Node | None) -> "Stage":
        if where is None:
            return self
        stage = self.storing([where])
        blocks = stage.blocks.mapped(functools.partial(_tested, stage.context, where))
        return replace(stage, blocks=blocks, context=self.context, where=PASSES)

    def filtered(self) -> "Stage":
        return replace(self, blocks=self.blocks.mapped(_passing), where=None) if self.where else self

    def storing(self, nodes: Iterable[Node]) -> "Stage":
        """With a column for each expression within these that looks at other rows."""
        stage, pending = self, list(dict.fromkeys(across_rows(nodes)))
        while pending:
            ready = [node for node in pending if not set(across_rows(node.children)) & set(pending)]
            keys = [stage._key_for(node) for node in ready]
            key = stage.key if stage.key in keys else keys[0]
            stage = stage.partitioned_by(key)
            for node in (node for node, own in zip(ready, keys, strict=True) if own == key):
                name = Name(f"\0{node}")
                step = functools.partial(_with_column, stage.context, stage.where, name.name, node)
                context = replace(stage.context, stored={**stage.context.stored, node: name})
                stage = replace(stage, blocks=stage.blocks.mapped(step), context=context)
                pending.remove(node)
        return stage

    def count_levels(self, groupings: Sequence[Grouping]) -> list[float]:
        """Roughly, from the smallest of their hashes."""
        sketches = self.blocks.summed(functools.partial(_sketches, self.context, groupings), _merged_sketches)
        return [len(each) if len(each) < _SKETCH else _SKETCH * 2.0**64 / float(each[-1]) for each in sketches]

    def with_calendar(self) -> "Stage":
        """The panel's clock, read from all the distinct times and from some entities' own."""
        *entity, time = keys = self.context.panel_keys
        levels, rows = self.blocks.summed(functools.partial(_times, self.context), _merged_times)
        times = encode(pd.concat([levels.to_series(), rows["time"]], ignore_index=True))
        owners = encode(np.concatenate([np.full(len(levels), np.nan), pd.factorize(rows["hash"])[0]])).codes
        clock = read_clock(times, owners if entity else None, label(keys[-1]))
        if clock is None:
            raise RowsNeededError(f"A time, `{time}`, that is neither a date nor a number")
        return replace(self, context=replace(self.context, calendar=Calendar(times.levels, clock.ticks, clock.step)))

    def _key_for(self, node: Call) -> Key:
        if not FUNCTIONS[node.name].uses_clock:
            by = read_groupings(arguments_of(node)["by"])
            grouping = Grouping(tuple(key for each in by for key in each.keys))
            return Key(
                grouping, is_period=bool(self.context.calendar) and grouping.keys == self.context.panel_keys[-1:]
            )
        if len(self.context.panel_keys) < 2:
            raise RowsNeededError(f"`{node}` without a declared `panel(entity, time)`")
        if any(is_call(part, "C", "factor", "i") for part in node.walk()):
            raise RowsNeededError(f"`{node}`, unlike `C(lag(...))`,")
        return Key(Grouping(self.context.panel_keys[:1]))


def across_rows(nodes: Iterable[Node]) -> Iterator[Call]:
    """The calls within these that look at other rows."""
    for part in (part for node in nodes for part in node.walk() if isinstance(part, Call)):
        function = FUNCTIONS.get(part.name)
        if function and (function.uses_clock or "by" in function.parameters):
            yield part


def staged(stage: Stage, definitions: Sequence[Definition], where: Node | None, nodes: Sequence[Node]) -> Stage:
    """Rows that fail the condition go as early as they can: at once, unless a lag may reach them."""
    for name, node in definitions:
        stage = stage.defining(name, node)
    stage = stage.testing(where)
    return (stage if any(map(uses_clock, nodes)) else stage.filtered()).storing(nodes).filtered()


def _grouped(context: Context, grouping: Grouping, block: Block) -> Block:
    """In order of group, which spares every later pass from sorting it."""
    codes = context.scope(block).codes(grouping)
    return block.combine_chunks().take(np.concatenate([codes.order(), np.flatnonzero(codes.values < 0)]))


def _with_column(context: Context, where: Node | None, name: str, node: Node, block: Block) -> Block:
    if not len(block):
        return block.drop_columns([name] * (name in block.column_names)).append_column(name, pa.array([], pa.float64()))
    return with_value(block, name, context.scope(block, where), node)


def _tested(context: Context, where: Node, block: Block) -> Block:
    holds = truth(context.scope(block), where) == 1 if len(block) else False
    return block.append_column(PASSES.name, pa.array(np.broadcast_to(holds, len(block))))


def _passing(block: Block) -> Block:
    return block.filter(block[PASSES.name]).drop_columns([PASSES.name])


def _range(context: Context, column: Node, is_period: bool, block: Block) -> list[tuple[Any, Any]]:
    labels = context.scope(block).labels(column)
    if not labels.codes.count:
        return []
    values = context.calendar.clock(labels).ticks if is_period and context.calendar else labels.levels
    return [(values.min(), values.max())]


def _sketches(context: Context, groupings: Sequence[Grouping], block: Block) -> list[Array]:
    scope, sketches = context.scope(block), []
    for grouping in groupings:
        rows = scope.codes(grouping).representatives() if len(block) else np.empty(0, int)
        hashes = np.zeros(len(rows), np.uint64)
        for labels in map(scope.labels, grouping.keys) if len(block) else ():
            hashes = pd.util.hash_array(hashes + hashed(labels.levels)[labels.codes.values[rows]])
        sketches.append(np.sort(hashes)[:_SKETCH])
    return sketches


def _merged_sketches(first: list[Array], second: list[Array]) -> list[Array]:
    return [np.union1d(a, b)[:_SKETCH] for a, b in zip(first, second, strict=True)]


def _times(context: Context, block: Block) -> tuple[pd.Index, pd.DataFrame] | None:
    """The distinct times, and the rows of the entities whose hashes are smallest."""
    if not len(block):
        return None
    scope = context.scope(block)
    *entity, time = map(scope.labels, context.panel_keys)
    hashes = hashed(entity[0].levels) if entity else np.empty(0, np.uint64)
    is_sampled = hashes <= np.sort(hashes)[:_SAMPLED_ENTITIES].max(initial=0)
    rows = (
        np.flatnonzero(entity[0].by_row(is_sampled, False) & (time.codes.values >= 0)) if entity else np.empty(0, int)
    )
    owners = hashes[entity[0].codes.values[rows]] if entity else hashes
    return time.levels, pd.DataFrame({"hash": owners, "time": time.levels[time.codes.values[rows]]}).drop_duplicates()


def _merged_times(
    first: tuple[pd.Index, pd.DataFrame], second: tuple[pd.Index, pd.DataFrame]
) -> tuple[pd.Index, pd.DataFrame]:
    rows = pd.concat([first[1], second[1]]).drop_duplicates()
    return first[0].union(second[0]), rows[rows["hash"].isin(np.unique(rows["hash"])[:_SAMPLED_ENTITIES])]
