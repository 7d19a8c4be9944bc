"""Aggregates of groups that span blocks. Each block gives its groups' states, and states with equal keys are merged.

A block of groups has a column for each key, one for the groups' sizes, and one for each aggregate. The rows that lack a
key are one more group, so that they are counted.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from emfdsl.data.columns import EXACT_DIGITS, Labels
from emfdsl.errors import RowsNeededError
from emfdsl.expressions.aggregates import of_groups
from emfdsl.expressions.groups import reduction_of
from emfdsl.expressions.records import arguments_of, is_clock_call, record_of, subject_of
from emfdsl.expressions.scope import Invocation, Plan, Scope
from emfdsl.language.nodes import Call, Name, Node
from emfdsl.language.terms import Grouping
from emfdsl.numerics.aggregates import Reduction
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Matrix
from emfdsl.partitioned.blocks import Block, stacked
from emfdsl.partitioned.evaluation import labels_in_arrow, scope_of

SIZE = "\0size"


def adds_up(call: Node, example: Scope) -> bool:
    """Whether its states merge. The least of some dates or words is found among codes, which are each block's own."""
    record = record_of(call)
    if not record.reduction or is_clock_call(call):
        return False
    if record.returns != "same":
        return record.learns == "moments"
    values = example.value(subject_of(call))
    return isinstance(values, np.ndarray) and bool((np.abs(values) < EXACT_DIGITS).any())


def stored_name(node: Node) -> str:
    return f"\0{node}"


@dataclass(frozen=True)
class Groups:
    """Some aggregates by some keys. With no keys, all the rows are one group."""

    plan: Plan
    where: Node | None
    keys: tuple[Node, ...]
    calls: tuple[Call, ...]

    @property
    def grouping(self) -> Grouping:
        """Of a block of groups."""
        return Grouping(tuple(Name(stored_name(key)) for key in self.keys))

    def answers(self, block: Block) -> Block:
        """Of a block that holds its groups whole."""
        if not len(block):
            return pa.table({})
        scope, codes, found = self._grouped(block)
        for call in self.calls:
            value = of_groups(scope, call, codes)
            found = found.append_column(
                stored_name(call), labels_in_arrow(value) if isinstance(value, Labels) else pa.array(value)
            )
        return found

    def states(self, block: Block) -> Block:
        if not len(block):
            return pa.table({})
        scope, codes, found = self._grouped(block)
        for call in self.calls:
            if record_of(call).returns == "same" and isinstance(scope.value(subject_of(call)), Labels):
                raise RowsNeededError(f"`{call}`, whose values are not all plain numbers,")
            found = found.append_column(stored_name(call), _as_lists(_reduction(scope, call).states(codes)))
        return found

    def merging(self, example: Block) -> "Merger":
        scope = scope_of(self.plan, example, self.where)
        return Merger(self.grouping, {call: _reduction(scope, call).without_rows() for call in self.calls})

    def keys_of(self, scope: Scope, block: Block, codes: Codes) -> Block:
        rows, found = codes.representatives(), pa.table({SIZE: codes.sizes})
        for key in self.keys:
            if isinstance(key, Name) and key.name in block.column_names:
                field, values = block.field(key.name), block[key.name].take(rows)
                found = found.append_column(field.with_name(stored_name(key)), values)
            else:
                found = found.append_column(stored_name(key), labels_in_arrow(scope.labels(key).take(rows)))
        return found

    def _grouped(self, block: Block) -> tuple[Scope, Codes, Block]:
        scope = scope_of(self.plan, block, self.where)
        codes = _with_the_keyless(scope, Grouping(self.keys))
        return scope, codes, self.keys_of(scope, block, codes)


@dataclass(frozen=True)
class Merger:
    grouping: Grouping
    reductions: dict[Call, Reduction]

    def merged(self, *blocks: Block) -> Block:
        """With one row for each group."""
        if not len(block := stacked(blocks)):
            return block
        codes = _with_the_keyless(scope_of(Plan(), block), self.grouping)
        merged = block.select([str(key.name) for key in self.grouping.keys if isinstance(key, Name)])
        merged = merged.take(codes.representatives()) if self.grouping.keys else pa.table({"": [0]})
        merged = merged.append_column(SIZE, [np.bincount(codes.values, block[SIZE].to_numpy()).astype(np.int64)])
        for call, reduction in self.reductions.items():
            states = reduction.merged(_as_matrix(block[stored_name(call)]), codes)
            merged = merged.append_column(stored_name(call), _as_lists(states))
        return merged

    def statistics(self, call: Call, block: Block) -> Matrix:
        """By groups."""
        return self.reductions[call].answers(_as_matrix(block[stored_name(call)]))

    def answers(self, block: Block) -> Block:
        """As `Groups.answers` gives them."""
        block = self.merged(block)
        for call in self.reductions if len(block) else ():
            (values,) = self.statistics(call, block)
            name = stored_name(call)
            block = block.drop_columns([name]).append_column(name, [np.where(np.isinf(values), np.nan, values)])
        return block


@dataclass(frozen=True)
class Learnt:
    """What a call has learnt from all the blocks, for each group."""

    groups: Groups
    keys: Block
    statistics: Matrix  # by groups, and last for the rows that have none

    @classmethod
    def of(cls, groups: Groups, merger: Merger, states: Block) -> "Learnt":
        (call,) = groups.calls
        statistics = np.pad(merger.statistics(call, states), [(0, 0), (0, 1)], constant_values=np.nan)
        return cls(groups, states.drop_columns([stored_name(call)]), statistics)

    def plan_for(self, block: Block) -> Plan:
        """With the statistics of the block's own groups."""
        plan, statistics = self.groups.plan, self.statistics
        if self.groups.keys and len(block):
            scope, grouping = scope_of(plan, block), self.groups.grouping
            own = self.groups.keys_of(scope, block, scope.codes(Grouping(self.groups.keys)))
            known = scope_of(Plan(), self.keys)
            rows = np.append(known.codes(grouping).representatives(), -1)
            statistics = statistics[:, np.append(rows[known.codes_of(scope_of(Plan(), own), grouping)], -1)]
        return replace(plan, learnt={**plan.learnt, self.groups.calls[0]: statistics})


def _with_the_keyless(scope: Scope, grouping: Grouping) -> Codes:
    rows = len(scope.table)
    codes = scope.codes(grouping) if grouping.keys else Codes(np.zeros(rows, np.int32), np.array([rows]))
    if not codes.missing:
        return codes
    return Codes(np.where(codes.values < 0, np.int32(codes.count), codes.values), np.append(codes.sizes, codes.missing))


def _reduction(scope: Scope, call: Call) -> Reduction:
    return reduction_of(Invocation(scope, call, arguments_of(call)))


def _as_lists(states: Matrix) -> Any:
    return pa.FixedSizeListArray.from_arrays(states.ravel(), states.shape[1])


def _as_matrix(lists: Any) -> Matrix:
    return lists.combine_chunks().flatten().to_numpy().reshape(len(lists), lists.type.list_size)
