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
from emfdsl.data.columns import Labels
from emfdsl.data.frames import ArrowSource, with_decision
from emfdsl.data.panel import ticks_of
from emfdsl.data.table import Table
from emfdsl.errors import RowsNeededError
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.groups import reduction_of
from emfdsl.expressions.records import arguments_of, is_clock_call, is_factor_call, is_group_call, uses_clock
from emfdsl.expressions.scope import Invocation, Plan, Scope
from emfdsl.expressions.values import Factor
from emfdsl.language.multiples import is_formula
from emfdsl.language.nodes import Call, Name, Node
from emfdsl.language.terms import Grouping, Vocabulary, expand_terms, read_crossed
from emfdsl.numerics.aggregates import Summary
from emfdsl.numerics.jit import Array
from emfdsl.partitioned.blocks import Block, Blocks

_PASSES = Name("\0where")


def scope_of(plan: Plan, block: Block, where: Node | None = None) -> Scope:
    """Under one plan, a row has the same values whichever rows it is with."""
    return Scope(Table(ArrowSource(block)), replace(plan, where=where))


@dataclass(frozen=True)
class Key:
    """What the rows are partitioned by: a grouping, or the period of a time."""

    grouping: Grouping
    is_period: bool = False

    def holds(self, grouping: Grouping) -> bool:
        """Whether each of the grouping's groups lies within one block."""
        return set(self.grouping.keys) <= set(grouping.keys)

    def buckets(self, plan: Plan, block: Block, count: int) -> Array:
        scope, hashes = scope_of(plan, block), np.zeros(len(block), np.uint64)
        for key in self.grouping.keys:
            labels = scope.labels(key)
            if self.is_period and plan.clock:  # periods in turn, which evens the blocks out
                by_level: Array = np.searchsorted(np.unique(plan.clock.ticks), ticks_of(labels, plan.clock))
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


@dataclass(frozen=True)
class Stage:
    blocks: Blocks
    plan: Plan
    key: Key | None = None
    where: Node | None = None  # a condition that has been evaluated, and not yet applied
    was_shuffled: bool = False
    read_keys: Callable[[Node], Blocks | None] | None = None  # the same blocks, of only a column of the source

    def partitioned_by(self, key: Key | None) -> "Stage":
        if key is None or (self.key and self.key.holds(key.grouping) and (self.key.is_period or not key.is_period)):
            return self
        if self._lies_by(key):
            return replace(self, key=key)
        arrange = functools.partial(_grouped, self.plan, key.grouping)
        blocks = self.blocks.shuffled(functools.partial(key.buckets, self.plan), arrange)
        return replace(self, blocks=blocks, key=key, was_shuffled=True)

    def _lies_by(self, key: Key) -> bool:
        """Whether the files already part the rows so: the range of the key in each block overlaps no other's."""
        column = key.grouping.keys[0]
        if not self.read_keys or self.was_shuffled or (blocks := self.read_keys(column)) is None:
            return False
        ranges = sorted(blocks.summed(functools.partial(_range, self.plan, column, key.is_period)))
        return all(earlier[1] < later[0] for earlier, later in itertools.pairwise(ranges))

    def defining(self, name: str, node: Node) -> "Stage":
        """With a column that is computed on all the rows."""
        stage = self.storing([node])
        blocks = stage.blocks.mapped(functools.partial(_with_column, stage.plan, None, name, node))
        key = None if stage.key and any(name in each.names() for each in stage.key.grouping.keys) else stage.key
        return replace(stage, blocks=blocks, plan=self.plan, key=key)

    def testing(self, where: Node | None) -> "Stage":
        if where is None:
            return self
        stage = self.storing([where])
        blocks = stage.blocks.mapped(functools.partial(_tested, stage.plan, where))
        return replace(stage, blocks=blocks, plan=self.plan, where=_PASSES)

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
                name, stage = Name(f"\0{node}"), stage if key else stage._learning(node)
                step = functools.partial(_with_column, stage.plan, stage.where, name.name, node)
                plan = replace(stage.plan, stored={**stage.plan.stored, node: name})
                stage = replace(stage, blocks=stage.blocks.mapped(step), plan=plan)
                pending.remove(node)
        return stage

    def _learning(self, node: Call) -> "Stage":
        """With the statistics that it takes from the whole column: the blocks' states, merged."""
        found = self.blocks.summed(functools.partial(_summary, self.plan, self.where, node))
        # By group: all the rows, and none. Without any rows, nothing will ask.
        learnt = np.pad(found.answer()[:, None], [(0, 0), (0, 1)], constant_values=np.nan) if found else None
        return replace(self, plan=replace(self.plan, learnt={**self.plan.learnt, node: learnt}))

    def _key_for(self, node: Call) -> Key | None:
        if is_clock_call(node) and len(self.plan.panel) < 2:
            raise RowsNeededError(f"`{node}` without a declared `panel(entity, time)`")
        if is_clock_call(node) and any(is_factor_call(part) for part in node.walk()):
            raise RowsNeededError(f"`{node}`, unlike `C(lag(...))`,")
        if "by" in arguments_of(node):
            grouping = read_crossed(arguments_of(node)["by"])
            is_period = bool(self.plan.clock) and grouping.keys == self.plan.panel[-1:]
            return Key(grouping, is_period)
        return None if is_group_call(node) else Key(Grouping(self.plan.panel[:1]))


def across_rows(nodes: Iterable[Node]) -> Iterator[Call]:
    """The calls within these that look at other rows."""
    for node in nodes:
        if isinstance(node, Call) and (is_clock_call(node) or is_group_call(node)):
            yield node
        if is_formula(node):  # as a regression will ask for them: `lag(x, 1:2)` is two calls
            outcome, terms = node.children
            yield from across_rows([outcome, *expand_terms(terms, Vocabulary()).factors()])
        else:
            yield from across_rows(node.children)


def staged(stage: Stage, definitions: Sequence[Definition], where: Node | None, nodes: Sequence[Node]) -> Stage:
    """Rows that fail the condition go as early as they can: at once, unless a lag may reach them."""
    for name, node in definitions:
        stage = stage.defining(name, node)
    stage = stage.testing(where)
    if not any(map(uses_clock, nodes)):
        stage = stage.filtered()
    return stage.storing(nodes).filtered()


def _grouped(plan: Plan, grouping: Grouping, block: Block) -> Block:
    """In order of group, which spares every later pass from sorting it."""
    codes = scope_of(plan, block).codes(grouping)
    return block.combine_chunks().take(np.concatenate([codes.order(), np.flatnonzero(codes.values < 0)]))


def _with_column(plan: Plan, where: Node | None, name: str, node: Node, block: Block) -> Block:
    """The block with a column added or replaced. It carries the notes of the columns that it is made of."""
    scope, notes = scope_of(plan, block, where), []
    if not len(block):
        values = pa.array([], pa.float64())
    else:
        values, notes = _in_arrow(scope, node, block), notes_on(scope, [node])
    if name in block.column_names:
        block = block.drop_columns([name])
    return block.append_column(with_decision(pa.field(name, values.type), notes, uses_codes=False), values)


def _in_arrow(scope: Scope, node: Node, block: Block) -> Any:
    if isinstance(node, Name) and node.name in block.column_names:
        return block[node.name]
    if isinstance(scope.value(node), str | Labels | Factor):
        labels = scope.labels(node)
        return pa.array(labels.series(), from_pandas=True) if labels.codes.count else pa.nulls(len(block))
    return pa.array(scope.numbers(node))


def _tested(plan: Plan, where: Node, block: Block) -> Block:
    holds = scope_of(plan, block).truth(where) == 1 if len(block) else False
    return block.append_column(_PASSES.name, pa.array(np.broadcast_to(holds, len(block))))


def _passing(block: Block) -> Block:
    return block.filter(block[_PASSES.name]).drop_columns([_PASSES.name])


def _range(plan: Plan, column: Node, is_period: bool, block: Block) -> list[tuple[Any, Any]]:
    labels = scope_of(plan, block).labels(column)
    if not labels.codes.count:
        return []
    values = ticks_of(labels, plan.clock) if is_period and plan.clock else labels.levels
    return [(values.min(), values.max())]


def _summary(plan: Plan, where: Node | None, call: Call, block: Block) -> Summary | None:
    if not len(block):
        return None
    return reduction_of(Invocation(scope_of(plan, block, where), call, arguments_of(call))).summary()
