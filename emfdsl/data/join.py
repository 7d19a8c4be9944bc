"""Which rows of one table go with each row of another: by equal keys, by ranges, or as of a time.

Every ordered condition becomes an interval of the other side's values, and an as-of match is the preference for the
nearest. So one search serves them all, and only row numbers move.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfdsl.data.columns import Column
from emfdsl.data.gathered import Gathered, Origin
from emfdsl.data.keys import Groups, Key, Scale, crossed, ranks_of, shared_groups
from emfdsl.data.resources import TooLargeError, available_bytes
from emfdsl.data.table import Table
from emfdsl.errors import DataError, counted, listed, suggestion
from emfdsl.language.nodes import Name
from emfdsl.numerics.codes import at_rows, compacted, renumbered
from emfdsl.numerics.intervals import (
    Intervals,
    Pairs,
    Points,
    best_holding,
    best_in_groups,
    lacking_and_tied,
    one_of_tied,
)
from emfdsl.numerics.jit import Array, Ints, Rows

_WORKING_COLUMNS = 6  # of row numbers, while pairs are listed


class Ordering(NamedTuple):
    """`point SIGN bound`. A missing point meets none."""

    point: Key
    sign: str
    bound: Key
    is_flipped: bool = False  # whether the point is the right's, and the bound the left's


@dataclass(frozen=True)
class Conditions:
    equal: Sequence[tuple[Key, Key]]
    ranges: Sequence[Ordering] = ()  # a missing bound is open
    asof: Ordering | None = None
    within: float = math.inf
    prefer: Sequence[Key] = ()  # of the right


class Matches(NamedTuple):
    """For each joined row, its row on either side."""

    left: Array | None  # None where they are the left's own, in order
    right: Array  # -1 where there is no match

    def only_matched(self) -> "Matches":
        (kept,) = np.nonzero(self.right >= 0)
        if len(kept) == len(self.right):
            return self
        return Matches(kept if self.left is None else self.left[kept], self.right[kept])


def remarks_on(rows: int, unmatched: int, repeated: int, only_matched: bool) -> list[str]:
    remarks = [f"{unmatched:,} of {counted(rows, 'row')} had no match"]
    if unmatched:
        remarks[0] += " (dropped)" if only_matched else " (kept with missing values)"
    if repeated:
        remarks.append(f"{counted(repeated, 'row')} matched more than once")
    return remarks


def preference(keys: Iterable[Key], rows: int) -> Ints:
    """Ranks the rows as `prefer` does, for `best_in_groups`: by the first key, then the next. Missing is least."""
    return lexical([ranks_of(key.labels, key.name) for key in keys], rows)


def lexical(ranks: Sequence[Ints], rows: int) -> Ints:
    if len(ranks) < 2:
        return ranks[0] + 1 if ranks else np.zeros(rows, np.int32)
    codes = (compacted(each + 1, int(each.max(initial=0)) + 2)[0] for each in ranks)
    return functools.reduce(lambda first, second: first.crossed(second), codes).values


class _Span(NamedTuple):
    """The places of one side's points that each row of the other side admits."""

    places: Ints
    width: int
    lows: Ints
    highs: Ints
    is_flipped: bool

    def among(self, groups: Groups) -> tuple[Points, Intervals]:
        own, other = (groups.right, groups.left) if self.is_flipped else (groups.left, groups.right)
        return Points(own, self.places, self.width), Intervals(other, self.lows, self.highs)

    def holds(self, left: Rows, right: Rows) -> Array:
        points, bounds = (right, left) if self.is_flipped else (left, right)
        places = self.places[points]
        return (self.lows[bounds] <= places) & (places < self.highs[bounds])


class Matcher:
    def __init__(self, conditions: Conditions, left_rows: int, right_rows: int) -> None:
        self._equal, self._spans = conditions.equal, list[_Span]()
        if conditions.equal:
            self.groups = shared_groups(conditions.equal)
        else:
            self.groups = Groups(np.zeros(left_rows, np.int32), np.zeros(right_rows, np.int32), 1)
        for each in conditions.ranges:
            self._narrow(each, Scale(each.point, each.bound), is_open=True)
        ranks = [ranks_of(key.labels, key.name) for key in conditions.prefer]
        if asof := conditions.asof:
            self._narrow(asof, scale := Scale(asof.point, asof.bound, conditions.within), is_open=False)
            ranks.insert(0, scale.nearness(asof.sign))
        self._ranks = lexical(ranks, right_rows)

    def _narrow(self, ordering: Ordering, scale: Scale, is_open: bool) -> None:
        """Conditions on the same points make one span."""
        lows, highs = scale.ends(ordering.sign, is_open)
        for place, span in enumerate(self._spans):
            are_same = span.places is scale.places or np.array_equal(span.places, scale.places)
            if are_same and span.is_flipped == ordering.is_flipped:
                self._spans[place] = span._replace(
                    lows=np.maximum(span.lows, lows), highs=np.minimum(span.highs, highs)
                )
                return
        self._spans.append(_Span(scale.places, scale.width, lows, highs, ordering.is_flipped))

    def lack_of_shared_key(self) -> DataError | None:
        """Where no key of one table is in the other, they are the wrong keys or are spelt apart."""
        for key in (key for pair in self._equal for key in pair if not len(key.labels.levels)):
            return DataError(f"The key {key} has no values.")
        is_right = np.bincount(self.groups.right + 1, minlength=self.groups.number + 1)[1:] > 0
        if not self._equal or (renumbered(self.groups.left, is_right) >= 1).any():
            return None
        left, right = zip(*self._equal, strict=True)
        hint = f"Check the keys: one begins {shown(left, 0)}, the other {shown(right, 0)}."
        return DataError(f"No row of {left[0].table} has a match in {right[0].table}.", hint=hint)

    def choices(self) -> Ints:
        """For each of the left's rows, the choice among the right's that match it."""
        groups, spans = self.groups, self._spans
        if not spans:
            return at_rows(best_in_groups(groups.right, groups.number, self._ranks), groups.left, -1)
        if len(spans) == 1 and not spans[0].is_flipped:
            return best_holding(*spans[0].among(groups), groups.number, self._ranks)
        left, right = self._pairs(groups)
        chosen = best_in_groups(left.astype(np.int32), len(groups.left), self._ranks[right])
        rows = at_rows(right.astype(np.int32), np.maximum(chosen, one_of_tied(chosen)), -1)
        return np.where(chosen < -1, one_of_tied(rows), rows)

    def tied(self, choices: Ints, row: int) -> Rows:
        """The right's rows among which this row of the left has no choice."""
        one = one_of_tied(choices[row])
        (right,) = np.nonzero((self.groups.right == self.groups.right[one]) & (self._ranks == self._ranks[one]))
        for span in self._spans:
            right = right[span.holds(np.full(len(right), row), right)]
        return right

    def with_ties(self, choices: Ints, columns: int = 0) -> Matches:
        """Every tied row, and not one choice. `columns` are those that will be gathered for each."""
        if choices.min(initial=0) >= -1:
            return Matches(None, choices)
        groups = self.groups
        if self._ranks.any():  # only rows that rank with the choice need be listed
            ranks = np.append(self._ranks, np.int32(-1))[np.maximum(choices, one_of_tied(choices))]
            groups = crossed(groups, Groups(ranks, self._ranks, int(self._ranks.max()) + 1))
        left, right = self._pairs(groups, columns)
        (alone,) = np.nonzero(choices == -1)
        keys = np.concatenate([left * len(groups.right) + right, alone * len(groups.right)])
        keys.sort()
        left, right = np.divmod(keys, len(groups.right))
        right[choices[left] == -1] = -1
        return Matches(left, right)

    def _pairs(self, groups: Groups, columns: int = 0) -> tuple[Rows, Rows]:
        """Every pair of rows that meets the conditions: listed by the narrowest, and tested by the others."""
        zeros = np.zeros_like(groups.left)
        spans = self._spans or [_Span(np.zeros_like(groups.right), 1, zeros, zeros + 1, is_flipped=True)]
        pairs, narrowest = min(((Pairs(*span.among(groups)), span) for span in spans), key=lambda each: each[0].count)
        if (needed := 8 * pairs.count * (_WORKING_COLUMNS + columns)) > (free := available_bytes()):
            raise TooLargeError(
                f"The join would pair {pairs.count:,} rows, in about {needed / 1e9:,.1f} GB of memory, and "
                f"{free / 1e9:,.1f} GB is free.",
                hint="Add a key to `on`, or keep fewer rows and columns first.",
            )
        bounds, points = pairs.rows()
        left, right = (bounds, points) if narrowest.is_flipped else (points, bounds)
        for span in spans:
            if span is not narrowest:
                holds = span.holds(left, right)
                left, right = left[holds], right[holds]
        return left, right


def shown(keys: Iterable[Key], row: int) -> str:
    return ", ".join(dict.fromkeys(key.shown_at(row) for key in keys))


@dataclass(frozen=True)
class Side:
    table: Table
    file: str  # as messages name it
    prefix: str  # of its columns whose names clash


class Join:
    """Two files of a config's `data`, matched when a column is first read. `on` maps the left's keys to the right's.

    A name that both sides have is refused; each is offered as `prefix.name`.
    """

    def __init__(self, left: Side, right: Side, on: Mapping[str, str], only_matched: bool = False) -> None:
        self._left, self._right, self._on, self._only_matched = left, right, dict(on), only_matched
        earlier = left.table.source if isinstance(left.table.source, Join) else None
        self._prefixes: dict[str, str] = earlier._prefixes.copy() if earlier else {}
        self._clashes: dict[str, list[str]] = earlier._clashes.copy() if earlier else {}
        self._origins = {name: (left, name) for name in left.table.names}
        for side, keys in ((left, on), (right, on.values())):
            for key in keys:
                if key not in side.table:
                    hint = suggestion(key, side.table.names, "columns")
                    raise DataError(f"{side.file} has no column `{key}` to join on.", hint=hint)
        for name in right.table.names:
            if name not in on.values():
                self._add(name)
        self.names = list(self._origins)

    def _add(self, name: str) -> None:
        if name not in self._origins:
            self._origins[name], self._prefixes[name] = (self._right, name), self._right.prefix
            return
        if name not in self._clashes:
            self._qualify(name, self._left, self._prefixes.get(name, self._left.prefix))
        self._qualify(name, self._right, self._right.prefix)

    def _qualify(self, name: str, side: Side, prefix: str) -> None:
        if (qualified := f"{prefix}.{name}") in self._origins:
            hint = 'Give the joined file another prefix: as = "other".'
            raise DataError(f"Two of the joined columns would be called `{qualified}`.", hint=hint)
        self._origins[qualified] = (side, name)
        self._clashes[name] = [*self._clashes.get(name, ()), qualified]

    def require_unambiguous(self, name: str) -> None:
        if name in self._clashes:
            choices = " or ".join(str(Name(each)) for each in self._clashes[name])
            raise DataError(f"More than one of the joined files has a column `{name}`.", hint=f"Write {choices}.")

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        for name in names:
            self.require_unambiguous(name)
        wanted = {name: self._origins[name] for name in names}
        for side, keys in ((self._left, self._on), (self._right, self._on.values())):
            side.table.load([*keys, *(name for owner, name in wanted.values() if owner is side)])
        (matches, notes), origins = self._matched, {}
        for name, (side, own_name) in wanted.items():
            rows = matches.left if side is self._left else matches.right
            origins[name] = Origin(side.table, own_name, rows, () if rows is None else notes)
        return Gathered(origins).read(names)

    @functools.cached_property
    def _matched(self) -> tuple[Matches, tuple[str, ...]]:
        left, right = (
            [Key(side.table.labels(name), name, side.file) for name in names]
            for side, names in ((self._left, self._on), (self._right, self._on.values()))
        )
        sizes = len(self._left.table), len(self._right.table)
        matcher = Matcher(Conditions(list(zip(left, right, strict=True))), *sizes)
        if error := matcher.lack_of_shared_key():
            raise error
        unmatched, repeated = lacking_and_tied(choices := matcher.choices())
        if repeated:
            self._refuse_many_to_many(matcher.groups, right)
        matches = matcher.with_ties(choices)
        remarks = remarks_on(sizes[0], unmatched, repeated, self._only_matched)
        if unused := np.count_nonzero(np.bincount(matches.right + 1, minlength=sizes[1] + 1)[1:] == 0):
            remarks.append(f"{unused:,} of its own rows went unused")
        # How the left's keys were joined earlier bears on these rows too.
        inherited = (note for key in self._on for note in self._left.table.column(key).notes)
        tally = f"Joined {self._right.file} on {listed(self._on)}: {'; '.join(remarks)}."
        return matches.only_matched() if self._only_matched else matches, (*inherited, tally, *matcher.groups.notes)

    def _refuse_many_to_many(self, groups: Groups, right: list[Key]) -> None:
        on_left, on_right = (np.bincount(each[each >= 0], minlength=groups.number) for each in groups[:2])
        if on_left.max() < 2:
            return
        group = int((on_left * (on_right > 1)).argmax())
        key = shown(right, int((groups.right == group).argmax()))
        raise DataError(
            f"The join is many-to-many: keys repeat in both files. {key} "
            f"is on {on_right[group]:,} rows of {self._right.file} and {on_left[group]:,} of {self._left.file}.",
            hint=f"Add a key to `on`, or drop the repeated rows of {self._right.file}.",
        )
