"""The rows that a model uses, in its working order, and the count of those it dropped.

`Sample` has them in memory. Code that asks only for `AnySample` runs on partitioned data too.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from emfdsl.data.columns import Labels, level_text
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError, RowsNeededError, counted
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Node, label
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes, singletons
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Rows
from emfdsl.numerics.sums import group_sums

Marks = Callable[["Sample"], Array]  # a value for each row
_T = TypeVar("_T")
SINGLETONS = "alone in a group of an absorbed effect (singletons)"


class Groups(Protocol):
    """What is known of a grouping without its rows. In memory it is `Codes`."""

    @property
    def count(self) -> int: ...

    @property
    def missing(self) -> int:
        """The rows that are in no group."""

    def is_nested_in(self, other: Any) -> bool:
        """`other` is a grouping of the same sample."""


class AnySample(Protocol):
    """Rows that can be counted, filtered and summed over, wherever they lie.

    The functions that are passed to it may be sent to other machines, and so must not hold the sample.
    """

    @property
    def scope(self) -> Scope:
        """For the columns' kinds and levels, and the panel. Values come from `summed`, or from `in_memory`."""

    @property
    def dropped_rows(self) -> tuple[tuple[str, int], ...]:
        """Each cause, and the rows that it was the first to drop."""

    @property
    def observations(self) -> int:
        """Its rows, each as many times as its frequency."""

    @property
    def rows_at_once(self) -> int:
        """The most that are held in one place."""

    @property
    def example(self) -> "Sample":
        """A few of its rows."""

    @property
    def skeleton(self) -> "Sample":
        """Rows among which is each level of its factors, and each period. In memory, all of them."""

    def __len__(self) -> int: ...

    def __hash__(self) -> int: ...

    def codes(self, grouping: Grouping) -> Groups: ...

    def panel(self, needed_by: str) -> Panel:
        """The panel, which has no entity twice in one period among these rows."""

    def summed(self, function: Callable[["Sample"], _T], combine: Callable[[_T, _T], _T] = operator.add) -> _T:
        """The function's summaries of the sample's parts, combined. In memory there is one part."""

    def excluding(self, cause: str, marks: Marks) -> Self: ...

    def without_singletons(self, groupings: tuple[Grouping, ...]) -> Self: ...

    def without_groups(self, cause: str, grouping: Grouping, signs: Marks) -> Self:
        """Without the groups whose signs are all 1, or all -1."""

    def notes(self) -> list[str]: ...


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in memory."""

    scope: Scope
    rows: Rows | None = None  # None is every row of the table, in its order
    dropped_rows: tuple[tuple[str, int], ...] = ()
    unit: str = "row"  # what each is called
    frequencies: Node | None = None  # the observations that each stands for
    _codes: dict[Grouping, Codes] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.scope.table) if self.rows is None else len(self.rows)

    @property
    def observations(self) -> int:
        return len(self) if self.frequencies is None else round(self.numbers(self.frequencies).sum())

    @property
    def positions(self) -> Rows:
        return np.arange(len(self)) if self.rows is None else self.rows

    def take(self, values: Array) -> Array:
        """The sample's part of a column of the table. It may be that very column: never write to it."""
        return values if self.rows is None else values[self.rows]

    def numbers(self, node: Node) -> Floats:
        return self.take(self.scope.numbers(node))

    def weights(self, node: Node | None) -> Floats:
        """The rows' weights, which are `UNWEIGHTED` where the model has none."""
        return UNWEIGHTED if node is None else self.numbers(node)

    def labels(self, labels: Labels) -> Labels:
        return labels if self.rows is None else Labels.from_keys(labels.codes.values[self.rows], labels.levels)

    def codes(self, grouping: Grouping) -> Codes:
        if grouping not in self._codes:
            codes = self.scope.codes(grouping)
            self._codes[grouping] = codes if self.rows is None else codes.take(self.rows)
        return self._codes[grouping]

    def codes_of(self, other: "Sample", grouping: Grouping) -> Array:
        """The group in this sample of each of the other's rows, or -1."""
        in_scope, own = self.scope.codes(grouping), self.codes(grouping)
        renumbered = np.full(in_scope.count + 1, -1)
        renumbered[in_scope.values[self.positions[own.representatives()]]] = np.arange(own.count)
        return renumbered[other.take(self.scope.codes_of(other.scope, grouping))]

    def level_names(self, grouping: Grouping) -> list[str]:
        """The grouping's groups in the sample, as they are printed."""
        levels = (level if isinstance(level, tuple) else (level,) for level in self.levels(grouping))
        return [", ".join(map(level_text, level)) for level in levels]

    def levels(self, grouping: Grouping) -> pd.Index:
        """The groups that `codes` numbers."""
        rows = self.positions[self.codes(grouping).representatives()]
        keys = [(self.scope.labels(key), label(key)) for key in grouping.keys]
        levels = [labels.levels[labels.codes.values[rows]].rename(name) for labels, name in keys]
        return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)

    def panel(self, needed_by: str) -> Panel:
        panel = self.scope.panel(needed_by)
        panel.refuse_repeats(self.rows)
        return panel

    def selected(self, positions: Rows) -> "Sample":
        """The rows at these positions in the sample, with the same count of dropped rows."""
        return replace(self, rows=positions if self.rows is None else self.rows[positions])

    def dropping(self, *exclusions: tuple[str, Array]) -> "Sample":
        """The sample less the rows that each mask marks, for the cause beside it. It may be empty."""
        kept, remaining, dropped_rows = np.ones(len(self), bool), len(self), list(self.dropped_rows)
        for cause, lost in exclusions:
            kept &= ~lost
            if (left := int(np.count_nonzero(kept))) < remaining:
                dropped_rows.append((cause, remaining - left))
                remaining = left
        if remaining == len(self):
            return self
        return replace(self.selected(np.flatnonzero(kept)), dropped_rows=tuple(dropped_rows))

    def without(self, *exclusions: tuple[str, Array]) -> "Sample":
        """As `dropping`, but it is an error if no row is left."""
        sample = self.dropping(*exclusions) if exclusions else self
        refuse_empty(sample, unit=self.unit)
        return sample

    def singleton_exclusions(self, groupings: Sequence[Grouping]) -> list[tuple[str, Array]]:
        codes = [self.codes(grouping) for grouping in groupings]
        if self.frequencies:  # a second copy is as good as many
            rows = np.append(np.arange(len(self)), np.flatnonzero(self.numbers(self.frequencies) > 1))
            codes = [each.take(rows) for each in codes]
        alone = singletons(codes)
        return [] if alone is None else [(SINGLETONS, alone[: len(self)])]

    def in_groups_of_one_sign(self, grouping: Grouping, signs: Marks) -> Array:
        """The rows of the groups whose signs are all 1, or all -1."""
        codes = self.codes(grouping)
        return (np.abs(group_sums([signs(self)], codes)[0]) == codes.sizes)[codes.values]

    @property
    def rows_at_once(self) -> int:
        return len(self)

    @property
    def example(self) -> "Sample":
        return self.selected(np.linspace(0, len(self) - 1, min(len(self), 200)).astype(np.int64))

    @property
    def skeleton(self) -> "Sample":
        return self

    def summed(self, function: Callable[["Sample"], _T], combine: Callable[[_T, _T], _T] = operator.add) -> _T:
        return function(self)

    def excluding(self, cause: str, marks: Marks) -> "Sample":
        return self.without((cause, marks(self)))

    def without_singletons(self, groupings: tuple[Grouping, ...]) -> "Sample":
        return self.without(*self.singleton_exclusions(groupings))

    def without_groups(self, cause: str, grouping: Grouping, signs: Marks) -> "Sample":
        return self.without((cause, self.in_groups_of_one_sign(grouping, signs)))

    def grouped(self, codes: Codes) -> tuple["Sample", Rows]:
        """The sample with each group's rows together, and where each run of them starts."""
        if (starts := codes.run_starts()) is not None:
            return self, starts
        return self.selected(codes.order()), codes.starts()

    def series(self, values: Floats, name: str) -> pd.Series:
        """Values for the sample's rows, on the caller's own index and in the caller's order."""
        index = self.scope.table.index
        if self.rows is None:
            return pd.Series(values, index, name=name, copy=True)
        return pd.Series(values[self._table_order], index[self.rows[self._table_order]], name=name)

    @functools.cached_property
    def _table_order(self) -> Rows:
        return np.argsort(self.positions, kind="stable")

    def notes(self) -> list[str]:
        return notes_on_dropped(self, self.unit)


def in_memory(sample: AnySample, needed_by: str = "This") -> Sample:
    """The way to the rows themselves. On partitions it raises, and the work is done again on the collected columns."""
    if not isinstance(sample, Sample):
        raise RowsNeededError(needed_by)
    return sample


def by_row(groups: Groups) -> Codes:
    """Each row's group, which raises on partitions as `in_memory` does."""
    if not isinstance(groups, Codes):
        raise RowsNeededError("This")
    return groups


def notes_on_dropped(sample: AnySample, unit: str = "row") -> list[str]:
    return [f"{counted(rows, unit)} dropped: {cause}." for cause, rows in sample.dropped_rows]


def refuse_empty(sample: AnySample, *hints: str, unit: str = "row") -> None:
    if not len(sample):
        raise DataError(f"No {unit}s are left to fit the model on.", hint="\n".join([*sample.notes(), *hints]))
