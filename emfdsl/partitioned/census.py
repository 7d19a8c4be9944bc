"""What one pass finds out about a sample: its rows, exclusions and groups, and a few rows that show every level."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.data.labels import Labels
from emfdsl.expressions.values import Factor
from emfdsl.language.effects import Grouping
from emfdsl.language.nodes import Node
from emfdsl.partitioned.blocks import Block, stacked
from emfdsl.partitioned.context import Context, Key

_EXAMPLE_ROWS = 200


@dataclass(frozen=True)
class Groups:
    """Of one grouping. Their sizes are kept by level only where a group may span blocks."""

    local_count: int
    has_local_singletons: bool
    missing: int
    sizes: pd.Series | None

    @classmethod
    def of(cls, sample: Sample, grouping: Grouping, is_local: bool) -> "Groups":
        codes = sample.codes(grouping)
        sizes = None if is_local else pd.Series(codes.sizes, sample.levels(grouping))
        return cls(codes.count, bool((codes.sizes == 1).any()), codes.missing, sizes)

    def __add__(self, other: "Groups") -> "Groups":
        sizes = None if self.sizes is None or other.sizes is None else added_by_level(self.sizes, other.sizes)
        singletons = self.has_local_singletons or other.has_local_singletons
        return Groups(self.local_count + other.local_count, singletons, self.missing + other.missing, sizes)

    @property
    def count(self) -> int:
        return self.local_count if self.sizes is None else len(self.sizes)

    @property
    def has_singletons(self) -> bool:
        return self.has_local_singletons if self.sizes is None else bool((self.sizes == 1).any())


def added_by_level(first: pd.Series, second: pd.Series) -> pd.Series:
    return pd.concat([first, second]).groupby(level=list(range(first.index.nlevels)), observed=True).sum()


@dataclass(frozen=True)
class Census:
    rows: int
    largest: int  # the most that any block has
    dropped_rows: Mapping[str, int]
    groups: Mapping[Grouping, Groups]
    # For each pair that is nested within every block: their distinct pairs of levels, unless that settles it.
    nested: Mapping[tuple[Grouping, Grouping], pd.Index | None]
    skeleton: Block

    def is_nested(self, inner: Grouping, outer: Grouping) -> bool:
        if inner == outer or (inner, outer) not in self.nested:
            return inner == outer
        pairs = self.nested[inner, outer]
        return pairs is None or len(pairs) == self.groups[inner].count


@dataclass(frozen=True)
class Survey:
    """The questions of a census."""

    context: Context
    key: Key | None
    groupings: tuple[Grouping, ...]
    terms: tuple[Node, ...]  # the skeleton has a row for each level of those that are factors
    times: tuple[Node, ...]  # and for each level of these

    def is_local(self, grouping: Grouping) -> bool:
        return bool(self.key and self.key.holds(grouping))

    def of_block(self, sample: Sample, block: Block) -> Census:
        if not len(sample):
            return Census(0, 0, _totals(sample.dropped_rows), {}, {}, block[:0])
        groups = {each: Groups.of(sample, each, self.is_local(each)) for each in self.groupings}
        nested = {
            (inner, outer): None if self.is_local(inner) else sample.levels(Grouping((*inner.keys, *outer.keys)))
            for inner, outer in itertools.permutations(self.groupings, 2)
            if sample.codes(inner).is_nested_in(sample.codes(outer))
        }
        return Census(
            len(sample), len(sample), _totals(sample.dropped_rows), groups, nested, self._skeleton(sample, block)
        )

    def merged(self, first: Census, second: Census) -> Census:
        dropped_rows = _totals(
            [*first.dropped_rows.items(), *second.dropped_rows.items()],
            _interleaved(first.dropped_rows, second.dropped_rows),
        )
        if not (first.rows and second.rows):
            whole = first if first.rows else second
            return replace(whole, dropped_rows=dropped_rows)
        nested = {
            pair: None if pairs is None else pairs.append(second.nested[pair]).unique()
            for pair, pairs in first.nested.items()
            if pair in second.nested
        }
        groups = {each: first.groups[each] + second.groups[each] for each in first.groups}
        both = stacked([first.skeleton, second.skeleton])
        skeleton = self._skeleton(Sample(self.context.scope(both)), both)
        return Census(
            first.rows + second.rows, max(first.largest, second.largest), dropped_rows, groups, nested, skeleton
        )

    def _skeleton(self, sample: Sample, block: Block) -> Block:
        rows = [np.linspace(0, len(sample) - 1, _EXAMPLE_ROWS).astype(int)]
        factors = [node for node in self.terms if isinstance(sample.scope.value(node), Labels | Factor)]
        rows += [sample.labels(sample.scope.labels(node)).codes.representatives() for node in (*factors, *self.times)]
        return block.take(sample.positions[np.unique(np.concatenate(rows))])


def _totals(dropped_rows: Sequence[tuple[str, int]], order: Sequence[str] = ()) -> dict[str, int]:
    totals = dict.fromkeys(order, 0)
    for cause, rows in dropped_rows:
        totals[cause] = totals.get(cause, 0) + rows
    return totals


def _interleaved(first: Mapping[str, int], second: Mapping[str, int]) -> list[str]:
    """The causes in an order that agrees with both blocks', though each may lack some."""
    order, place = list(first), len(first)
    for cause in reversed(list(second)):
        if cause in order:
            place = order.index(cause)
        else:
            order.insert(place, cause)
    return order
