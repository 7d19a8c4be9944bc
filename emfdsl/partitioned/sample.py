"""A sample whose rows lie in blocks, and the census that one pass takes of it."""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import SINGLETONS, Marks, Sample, notes_on_dropped, refuse_empty
from emfdsl.data.columns import Labels
from emfdsl.data.counts import RowCount
from emfdsl.data.panel import Panel
from emfdsl.errors import RowsNeededError
from emfdsl.estimators.linear.workspace import AnyWorkspace
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.values import Factor
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array
from emfdsl.numerics.sums import group_sums
from emfdsl.partitioned.blocks import Block, Blocks, stacked
from emfdsl.partitioned.evaluation import scope_of
from emfdsl.partitioned.staging import Key

_EXAMPLE_ROWS = 200
_T = TypeVar("_T")
_Step = Callable[[Sample], Sample]


@dataclass(frozen=True)
class Selection:
    """How a block becomes its part of the sample."""

    plan: Plan
    steps: tuple[_Step, ...]

    def sample(self, scope: Scope) -> Sample:
        sample = Sample(scope)
        for step in self.steps:
            sample = step(sample) if len(sample) else sample
        return sample

    def apply(self, function: Callable[[Sample], _T], block: Block) -> _T | None:
        sample = self.sample(scope_of(self.plan, block))
        return function(sample) if len(sample) else None


@dataclass(frozen=True)
class _GroupCounts:
    """Of one grouping. Their sizes are kept by level only where a group may span blocks."""

    local_count: int
    has_local_singletons: bool
    missing: int
    sizes: pd.Series | None

    @classmethod
    def of(cls, sample: Sample, grouping: Grouping, is_local: bool) -> "_GroupCounts":
        codes = sample.codes(grouping)
        sizes = None if is_local else pd.Series(codes.sizes, sample.levels(grouping))
        return cls(codes.count, bool((codes.sizes == 1).any()), codes.missing, sizes)

    def __add__(self, other: "_GroupCounts") -> "_GroupCounts":
        sizes = None if self.sizes is None or other.sizes is None else _added_by_level(self.sizes, other.sizes)
        singletons = self.has_local_singletons or other.has_local_singletons
        return _GroupCounts(self.local_count + other.local_count, singletons, self.missing + other.missing, sizes)

    @property
    def count(self) -> int:
        return self.local_count if self.sizes is None else len(self.sizes)

    @property
    def has_singletons(self) -> bool:
        return self.has_local_singletons if self.sizes is None else bool((self.sizes == 1).any())


def _added_by_level(first: pd.Series, second: pd.Series) -> pd.Series:
    return pd.concat([first, second]).groupby(level=list(range(first.index.nlevels)), observed=True).sum()


@dataclass(frozen=True)
class Census:
    """A sample's rows, exclusions and groups, and a few rows that show every level."""

    rows: int
    largest: int  # the most that any block has
    dropped_rows: Mapping[str, int]
    groups: Mapping[Grouping, _GroupCounts]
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

    plan: Plan
    key: Key | None
    groupings: tuple[Grouping, ...]
    terms: tuple[Node, ...]  # the skeleton has a row for each level of those that are factors
    times: tuple[Node, ...]  # and for each level of these

    def is_local(self, grouping: Grouping) -> bool:
        return bool(self.key and self.key.holds(grouping))

    def take(self, blocks: Blocks, selections: Sequence[Selection]) -> list[Census]:
        """One pass for them all."""
        return blocks.summed(
            functools.partial(self._of_block, selections), lambda first, second: list(map(self._merged, first, second))
        )

    def _of_block(self, selections: Sequence[Selection], block: Block) -> list[Census]:
        scope = scope_of(self.plan, block)
        samples = [selection.sample(scope) for selection in selections]
        distinct = {sample.dropped_rows: sample for sample in samples}
        censuses = {key: self._of_sample(sample, block) for key, sample in distinct.items()}
        return [censuses[sample.dropped_rows] for sample in samples]

    def _of_sample(self, sample: Sample, block: Block) -> Census:
        if not len(sample):
            return Census(0, 0, _totals(sample.dropped_rows), {}, {}, block[:0])
        groups = {each: _GroupCounts.of(sample, each, self.is_local(each)) for each in self.groupings}
        nested = {
            (inner, outer): None if self.is_local(inner) else sample.levels(Grouping((*inner.keys, *outer.keys)))
            for inner, outer in itertools.permutations(self.groupings, 2)
            if sample.codes(inner).is_nested_in(sample.codes(outer))
        }
        return Census(
            len(sample), len(sample), _totals(sample.dropped_rows), groups, nested, self._skeleton(sample, block)
        )

    def _merged(self, first: Census, second: Census) -> Census:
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
        skeleton = self._skeleton(Sample(scope_of(self.plan, both)), both)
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


@dataclass(frozen=True, eq=False)
class PartitionedSample:
    """An `AnySample`. It holds only its census, so its scope has the skeleton's rows and no others."""

    blocks: Blocks
    selection: Selection
    survey: Survey
    census: Census
    earlier: tuple[tuple[str, int], ...]  # the rows that were dropped before the blocks were kept
    workspace_class: Callable[..., AnyWorkspace]
    counts: tuple[RowCount, ...] = ()  # of the steps that made its table
    companions: list[Any] = field(default_factory=list)  # the equations and offsets of the models that have this sample
    shared: dict[Any, Any] = field(default_factory=dict, init=False)  # among those models

    def __post_init__(self) -> None:
        refuse_empty(self, *(self.survey.plan.unmatched or {}).values())

    def __len__(self) -> int:
        return self.census.rows

    @functools.cached_property
    def scope(self) -> Scope:
        # The skeleton has every level, so unlike a block it can check the factors' references.
        scope = scope_of(replace(self.survey.plan, learnt={}), self.census.skeleton)
        scope.table.counts = self.counts
        return scope

    @property
    def dropped_rows(self) -> tuple[tuple[str, int], ...]:
        return (*self.earlier, *self.census.dropped_rows.items())

    @property
    def observations(self) -> int:
        return len(self)

    @property
    def rows_at_once(self) -> int:
        return self.census.largest

    @property
    def skeleton(self) -> Sample:
        return Sample(self.scope)

    @property
    def example(self) -> Sample:
        return self.skeleton

    def notes(self) -> list[str]:
        return notes_on_dropped(self)

    def workspace(self, *arguments: Any) -> AnyWorkspace:
        return self.workspace_class(self, *arguments)

    def summed(self, function: Callable[[Sample], _T], combine: Callable[[_T, _T], _T] = operator.add) -> _T:
        return self.blocks.summed(functools.partial(self.selection.apply, function), combine)

    def codes(self, grouping: Grouping) -> "PartitionedGroups":
        sample = self.surveyed(grouping)
        found = sample.census.groups[grouping]
        levels = None if found.sizes is None else found.sizes.index
        return PartitionedGroups(sample, grouping, found.count, found.missing, levels)

    def all_levels(self, grouping: Grouping) -> pd.Index:
        """The census has them, unless the groups lie within blocks."""
        if (levels := self.codes(grouping).levels) is None:
            return self.summed(operator.methodcaller("levels", grouping), lambda a, b: a.append(b)).sort_values()
        return levels

    def surveyed(self, grouping: Grouping) -> "PartitionedSample":
        """With a census that covers the grouping."""
        if grouping in self.census.groups:
            return self
        if any(name not in self.scope.table for key in grouping.keys for name in key.names()):
            raise RowsNeededError(f"Grouping by `{grouping}`, which was not read,")
        latest = self.shared.get("surveyed", self)
        if grouping not in latest.census.groups:
            survey = replace(latest.survey, groupings=(*latest.survey.groupings, grouping))
            latest = self.shared["surveyed"] = self._then(survey=survey)
        return latest

    def panel(self, needed_by: str) -> Panel:
        """Valid where the blocks hold whole entities or whole periods, as those of panel estimators do."""
        self.summed(functools.partial(_refuse_repeats, needed_by))
        return self.scope.panel(needed_by)

    def excluding(self, cause: str, marks: Marks) -> "PartitionedSample":
        return self._then(functools.partial(_less, cause, marks))

    def without_singletons(self, groupings: tuple[Grouping, ...]) -> "PartitionedSample":
        sample = functools.reduce(PartitionedSample.surveyed, groupings, self)
        local = tuple(filter(self.survey.is_local, groupings))
        while alone := [each for each in groupings if sample.census.groups[each].has_singletons]:
            steps: list[_Step] = [functools.partial(_less_singletons, local)] if set(alone) & set(local) else []
            for grouping in alone:
                if (sizes := sample.census.groups[grouping].sizes) is not None:
                    marks = functools.partial(_is_among, grouping, sizes.index[sizes == 1])
                    steps.insert(0, functools.partial(_less, SINGLETONS, marks))
            sample = sample._then(*steps)
        return sample

    def without_groups(self, cause: str, grouping: Grouping, signs: Marks) -> "PartitionedSample":
        if self.survey.is_local(grouping):
            marks = functools.partial(Sample.in_groups_of_one_sign, grouping=grouping, signs=signs)
            return self.excluding(cause, marks) if self.summed(lambda part: bool(marks(part).any())) else self
        sums = self.summed(functools.partial(_sums_by_level, grouping, signs), _added_by_level)
        constant = sums.index[sums.abs() == self.surveyed(grouping).census.groups[grouping].sizes]
        return self.excluding(cause, functools.partial(_is_among, grouping, constant)) if len(constant) else self

    def _then(self, *steps: _Step, survey: Survey | None = None) -> "PartitionedSample":
        selection, survey = replace(self.selection, steps=(*self.selection.steps, *steps)), survey or self.survey
        (census,) = survey.take(self.blocks, [selection])
        return replace(self, selection=selection, survey=survey, census=census)


@dataclass(frozen=True, eq=False)
class PartitionedGroups:
    sample: PartitionedSample
    grouping: Grouping
    count: int
    missing: int
    levels: pd.Index | None  # none where each group lies within a block

    def is_nested_in(self, other: "PartitionedGroups") -> bool:
        return self.sample.surveyed(other.grouping).census.is_nested(self.grouping, other.grouping)


def _less(cause: str, marks: Marks, sample: Sample) -> Sample:
    return sample.dropping((cause, marks(sample)))


def _less_singletons(groupings: Sequence[Grouping], sample: Sample) -> Sample:
    return sample.dropping(*sample.singleton_exclusions(groupings))


def _is_among(grouping: Grouping, levels: pd.Index, sample: Sample) -> Array:
    return sample.levels(grouping).isin(levels)[sample.codes(grouping).values]


def _sums_by_level(grouping: Grouping, values: Marks, sample: Sample) -> pd.Series:
    sums = pd.Series(group_sums([values(sample)], sample.codes(grouping))[0], sample.levels(grouping))
    return sums.sort_index()


def _refuse_repeats(needed_by: str, sample: Sample) -> None:
    sample.panel(needed_by)
