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
import pyarrow as pa

from emfdsl.compiler.derived import Definition
from emfdsl.data.panel import ticks_of
from emfdsl.errors import RowsNeededError
from emfdsl.expressions.records import arguments_of, is_clock_call, is_factor_call, is_group_call, record_of, uses_clock
from emfdsl.expressions.scope import Plan
from emfdsl.language.multiples import is_formula
from emfdsl.language.nodes import Call, Name, Node
from emfdsl.language.terms import Grouping, Vocabulary, expand_terms, read_crossed
from emfdsl.numerics.jit import Array
from emfdsl.partitioned.blocks import Block, Blocks
from emfdsl.partitioned.coverage import collecting
from emfdsl.partitioned.evaluation import hashed, scope_of, with_column
from emfdsl.partitioned.groups import Groups, Learnt, adds_up, stored_name
from emfdsl.partitioned.reading import BLOCK_ROWS

_PASSES = Name("\0where")
_FEW_GROUPS = 10_000  # in a block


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


@dataclass(frozen=True)
class Stage:
    blocks: Blocks
    plan: Plan
    key: Key | None = None
    where: Node | None = None  # a condition that has been evaluated, and not yet applied
    was_shuffled: bool = False
    read_keys: Callable[[Node], Blocks | None] | None = None  # the same blocks, of only a column of the source

    def holds(self, key: Key | None) -> bool:
        """Whether the rows are already parted so."""
        return key is None or bool(self.key and self.key.holds(key.grouping) and self.key.is_period >= key.is_period)

    def partitioned_by(self, key: Key | None) -> "Stage":
        if key is None or self.holds(key):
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
        blocks = stage.blocks.mapped(functools.partial(with_column, stage.plan, None, name, node))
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
            # Those whose rows are together go first, as a shuffle for another would part them.
            node = max(ready, key=lambda each: stage.holds(key_for(each, self.plan)))
            stage = stage._storing(node)
            pending.remove(node)
        return stage

    def _storing(self, node: Call) -> "Stage":
        key, name, stage = key_for(node, self.plan), stored_name(node), self
        if not (key and self.holds(key)) and (learnt := self._learnt(node, key)):
            step = functools.partial(_with_learnt, learnt, name)
        else:
            stage = self.partitioned_by(key) if key else self._learning_from_all(node)
            step = functools.partial(with_column, stage.plan, stage.where, name, node)
        plan = replace(stage.plan, stored={**stage.plan.stored, node: Name(name)})
        return replace(stage, blocks=stage.blocks.mapped(step), plan=plan)

    def _learnt(self, node: Call, key: Key | None) -> Learnt | None:
        """From the blocks' states, where those merge and are few. No rows then move, however large a group is."""
        if is_clock_call(node) or not record_of(node).reduction or not len(example := self.blocks.head(BLOCK_ROWS)):
            return None
        scope = scope_of(self.plan, example, self.where)
        if not adds_up(node, scope) or (key and scope.codes(key.grouping).count > _FEW_GROUPS):
            return None
        groups = Groups(self.plan, self.where, key.grouping.keys if key else (), (node,))
        merger = groups.merging(example)
        return Learnt.of(groups, merger, self.blocks.summed(groups.states, merger.merged))

    def _learning_from_all(self, node: Call) -> "Stage":
        """With what it takes from a whole column, such as its quantiles. Only that column is collected."""
        inputs = [node, *across_rows(node.children), *filter(None, [self.where])]
        names = [name for each in inputs for name in self.plan.stored.get(each, each).names()]
        with collecting(f"`{node}`, which learns from a whole column,"):
            block = self.blocks.selected(names).gathered(node.names())
        learnt = scope_of(self.plan, block, self.where).learnt(node) if len(block) else None
        return replace(self, plan=replace(self.plan, learnt={**self.plan.learnt, node: learnt}))


def key_for(node: Call, plan: Plan) -> Key | None:
    """What must be together for it. None is all the rows."""
    if is_clock_call(node) and len(plan.panel) < 2:
        raise RowsNeededError(f"`{node}` without a declared `panel(entity, time)`")
    if is_clock_call(node) and any(is_factor_call(part) for part in node.walk()):
        raise RowsNeededError(f"`{node}`, unlike `C(lag(...))`,")
    if "by" in arguments_of(node):
        grouping = read_crossed(arguments_of(node)["by"])
        return Key(grouping, is_period=bool(plan.clock) and grouping.keys == plan.panel[-1:])
    return None if is_group_call(node) else Key(Grouping(plan.panel[:1]))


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


def _with_learnt(learnt: Learnt, name: str, block: Block) -> Block:
    return with_column(learnt.plan_for(block), learnt.groups.where, name, learnt.groups.calls[0], block)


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
