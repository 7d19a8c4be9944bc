"""The `join` step: its conditions evaluated on either table, and the columns that it adds."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.data.columns import Column
from emfdsl.data.counts import RowCount
from emfdsl.data.gathered import Gathered, Origin, origins_of, table_of
from emfdsl.data.join import Conditions, Matcher, Matches, Ordering, preference, remarks_on, shown
from emfdsl.data.keys import Key, without_open_ends
from emfdsl.data.table import Table
from emfdsl.errors import DataError, SpecError, counted, suggestion
from emfdsl.expressions.comparisons import MIRRORED
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.nodes import Name, Node, Operation, label
from emfdsl.language.steps import Join
from emfdsl.numerics.intervals import best_in_groups, lacking_and_tied
from emfdsl.numerics.jit import Rows

_Comparison = tuple[Node, str, Node]  # the left's expression, a sign, and the right's
_MOST_SHOWN, _OTHERS_SHOWN = 5, 3  # the rows of a tie, and the columns beside their keys


class _Tie(NamedTuple):
    """The first of the left's rows that has several matches."""

    row: int
    keys: str
    matches: str
    table: str


@dataclass(frozen=True)
class Outcome:
    """How some rows were matched. That of a table's partitions adds up to that of the whole."""

    before: int
    after: int
    unmatched: int
    repeated: int
    notes: tuple[str, ...]
    tie: _Tie | None
    no_shared_key: DataError | None

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(
            self.before + other.before,
            self.after + other.after,
            self.unmatched + other.unmatched,
            self.repeated + other.repeated,
            self.notes,
            self.tie or (other.tie and other.tie._replace(row=self.before + other.tie.row)),
            other.no_shared_key and self.no_shared_key,
        )

    def count(self, step: Join, has_places: bool = True) -> RowCount:
        """Unless the join is refused. Rows that have been shuffled no longer have their places."""
        if self.no_shared_key:
            raise self.no_shared_key
        if tie := self.tie:
            under = " that tie under `prefer`" if step.prefer else ""
            raise DataError(
                f"For {counted(self.repeated, 'row')}, {tie.table} has several matches{under}. "
                + (f"The first is row {tie.row + 1:,}, with" if has_places else "One has")
                + f" {tie.keys}, which matches:\n{tie.matches}",
                hint=f"Add to `prefer` what tells them apart, or remove repeated rows of {tie.table} with `distinct`."
                if step.prefer
                else "Add a key to `on`, choose one with `prefer(x)`, or keep them all with `many`.",
            )
        remarks = remarks_on(self.before, self.unmatched, self.repeated, step.only_matched)
        remarks += [note[0].lower() + note[1:].removesuffix(".") for note in self.notes]
        return RowCount(str(step), self.before, self.after, tuple(remarks))


def join(step: Join, left: Table, right: Table, right_name: str, functions: Functions) -> Table:
    sides = Sides(left, right, right_name, Plan(functions=functions))
    added = sides.added_names(sides.conditions(step)[0])
    matches, outcome = match(step, sides)
    count = outcome.count(step)
    return sides.joined(matches, added).following(left, count)


def match(step: Join, sides: "Sides") -> tuple[Matches, Outcome]:
    """The matches mean nothing if the outcome refuses the join."""
    left, right, (comparisons, asof) = sides.left, sides.right, sides.conditions(step)
    sides.load([*step.on, *step.prefer, *filter(None, [step.asof])])
    compares_rows = any(map(sides.needs_left, step.prefer))
    conditions = Conditions(
        equal=[(sides.left_key(own), sides.right_key(other)) for own, sign, other in comparisons if sign == "=="],
        ranges=sides.ranges([each for each in comparisons if each[1] != "=="]),
        asof=asof and Ordering(sides.left_key(asof[0]), asof[1], sides.right_key(asof[2])),
        within=step.within,
        prefer=[] if compares_rows else list(map(sides.preferred_key, step.prefer)),
    )
    matcher = Matcher(conditions, len(left), len(right))
    unmatched, repeated = lacking_and_tied(choices := matcher.choices())
    matches, tie = Matches(None, choices), None
    if step.many:
        matches = matcher.with_ties(choices, len(left.names) + len(right.names))
    elif compares_rows:
        matches, repeated, tie = _preferred_pairs(step, sides, conditions, matcher.with_ties(choices))
    elif repeated:
        row = int((choices < -1).argmax())
        tie = _tie(sides, conditions, row, matcher.tied(choices, row))
    if step.only_matched:
        matches = matches.only_matched()
    no_shared_key = matcher.lack_of_shared_key() if unmatched == len(left) > 0 and len(right) else None
    return matches, Outcome(
        len(left), len(matches.right), unmatched, repeated, matcher.groups.notes, tie, no_shared_key
    )


def joined_names(step: Join, left: Table, right: Table, right_name: str) -> list[str]:
    """The columns that the step would leave. It finds the mistakes that need no rows."""
    sides = Sides(left, right, right_name, Plan())
    for node in step.prefer:
        sides.needs_left(node)
    return [*left.names, *sides.added_names(sides.conditions(step)[0])]


class Sides:
    """The two tables, and which of them each name means: the left's if it has it, and after `name.` the right's."""

    def __init__(
        self, left: Table, right: Table, name: str, plan: Plan, among_all: Callable[[Key], Key] = lambda key: key
    ) -> None:
        """`plan` is the left's. Where that is a partition, `among_all` gives a key the levels of the whole table."""
        self.left, self.right, self.name, self._among_all = left, right, name, among_all
        self.plan = Plan(functions=plan.functions)
        self._scopes = Scope(left, plan), Scope(right, self.plan)

    def right_keys(self, step: Join) -> Table:
        """The right with only the columns that matching reads or shows."""
        nodes = [*step.on, *step.prefer, *filter(None, [step.asof])]
        used = {name for node in nodes for name in self.as_right(node).names()} | set(self.right.declared_panel)
        used |= set([name for name in self.right.names if name not in used][:_OTHERS_SHOWN])
        self.right.load(used)
        blank = Column(pd.Series(np.broadcast_to(np.nan, len(self.right)), copy=False))
        columns = {name: self.right.column(name) if name in used else blank for name in self.right.names}
        return table_of(columns).following(self.right)

    def left_keys(self, step: Join) -> list[Key]:
        comparisons, asof = self.conditions(step)
        ranges = self.ranges([each for each in comparisons if each[1] != "=="])
        keys = [self.left_key(own) for own, sign, _ in comparisons if sign == "=="]
        keys += [each.bound if each.is_flipped else each.point for each in ranges]
        return [*keys, self.left_key(asof[0])] if asof else keys

    def load(self, nodes: Sequence[Node]) -> None:
        self.left.load(name for node in nodes for name in node.names())
        self.right.load(name for node in nodes for name in self.as_right(node).names())

    def in_right(self, name: str) -> str | None:
        bare = name.removeprefix(f"{self.name}.")
        return name if name in self.right else bare if bare in self.right else None

    def as_right(self, node: Node) -> Node:
        """With the names that the right's columns have there."""

        def bare(part: Node) -> Node:
            return replace(part, name=self.in_right(part.name) or part.name) if isinstance(part, Name) else part

        return node.rewritten(bare)

    def _columns(self, node: Node) -> list[str]:
        return [name for name in node.names() if name in self.left or self.in_right(name)]

    def _is_left(self, node: Node) -> bool:
        return bool(names := self._columns(node)) and all(name in self.left for name in names)

    def _is_right(self, node: Node) -> bool:
        return bool(names := self._columns(node)) and not any(name in self.left for name in names)

    def _could_be_right(self, node: Node) -> bool:
        return bool(names := self._columns(node)) and all(map(self.in_right, names))

    def needs_left(self, preferred: Node) -> bool:
        """Whether it compares the two rows. Shared names alone are the right's, as the left's tell no rows apart."""
        if not self._is_left(preferred):
            return any(name in self.left for name in preferred.names())
        if not self._could_be_right(preferred):
            cause = f"`prefer` chooses among the rows of {self.name}, and `{preferred}` has none of its columns."
            raise SpecError(cause, preferred.span)
        return False

    def conditions(self, step: Join) -> tuple[list[_Comparison], _Comparison | None]:
        """Those of `on`, and that of `asof`."""
        asof = self._comparisons(step.asof)[0] if step.asof else None
        return [each for node in step.on for each in self._comparisons(node)], asof

    def _comparisons(self, node: Node) -> list[_Comparison]:
        if isinstance(node, Operation):
            pairs = zip(node.operands, node.steps(), strict=False)
            return [self._comparison(first, sign, second, node) for first, (sign, second) in pairs]
        for table, described in ((self.left, "The table"), (self.right, self.name)):
            for name in (name for name in node.names() if name not in table):
                hint = f"{suggestion(name, table.names, 'columns')} Keys with two names are written `on(a == b)`."
                raise SpecError(f"{described} has no column `{name}` to join on.", node.span, hint)
        return [(node, "==", node)]

    def _comparison(self, first: Node, sign: str, second: Node, written: Node) -> _Comparison:
        if self._is_left(first) and (self._could_be_right(second) if sign == "==" else self._is_right(second)):
            return first, sign, second
        if self._is_right(first) and self._is_left(second):
            return second, MIRRORED.get(sign, sign), first
        for part in (part for side in (first, second) if not self._columns(side) for part in side.walk()):
            if isinstance(part, Name):
                hint = suggestion(part.name, [*self.left.names, *self.right.names], "columns")
                raise SpecError(f"Neither table has a column `{part.name}`.", part.span, hint)
        hint = "Choose the rows of one table with `keep if`."
        if shared := [name for name in written.names() if name in self.left and name in self.right]:
            hint = f"`{shared[0]}` is the left's. Write `{self.name}.{shared[0]}` for that of {self.name}."
        raise SpecError(
            f"`{written}` must have the table on one side, and {self.name} on the other.", written.span, hint
        )

    def left_key(self, node: Node, is_bound: bool = False) -> Key:
        return self._among_all(_key(self._scopes[0], node, "the table", is_bound))

    def right_key(self, node: Node, is_bound: bool = False) -> Key:
        return _key(self._scopes[1], self.as_right(node), self.name, is_bound)

    def preferred_key(self, node: Node) -> Key:
        return preferred_key(self._scopes[1], self.as_right(node), self.name)

    def ranges(self, comparisons: Sequence[_Comparison]) -> list[Ordering]:
        """The bounds are the right's, unless two of the left's enclose one of its values."""
        orderings = []
        for own, sign, other in comparisons:
            if any(other == their_other and own != their_own for their_own, _, their_other in comparisons):
                orderings.append(Ordering(self.right_key(other), MIRRORED[sign], self.left_key(own, True), True))
            else:
                orderings.append(Ordering(self.left_key(own), sign, self.right_key(other, is_bound=True)))
        return orderings

    def added_names(self, comparisons: Sequence[_Comparison]) -> dict[str, str]:
        """The right's columns by their new names. A key that equals a column of the left is not repeated."""
        keys = {self.as_right(other) for own, sign, other in comparisons if sign == "==" and isinstance(own, Name)}
        added: dict[str, str] = {}
        for name in (name for name in self.right.names if Name(name) not in keys):
            new = f"{self.name}.{name}" if name in self.left else name
            if new in self.left or new in added:
                raise DataError(f"Two columns would be called `{new}`.", hint="Rename or drop one before the join.")
            added[new] = name
        return added

    def joined(self, matches: Matches, added: dict[str, str]) -> Table:
        theirs = origins_of(self.right, matches.right)
        origins: dict[str, Origin] = {new: theirs[name] for new, name in added.items()}
        return Table(Gathered(origins_of(self.left, matches.left) | origins))


def preferred_key(scope: Scope, node: Node, table: str) -> Key:
    scope.value(node)  # refuses numbers among text, which would be put in a text's order
    return _key(scope, node, table, is_bound=False)


def _key(scope: Scope, node: Node, table: str, is_bound: bool) -> Key:
    if is_bound:  # so that `yearmonth(linkenddt)` is open where `linkenddt` is
        texts = [Name(name) for name in node.names() if name in scope.table and not scope.table.is_numeric(name)]
        scope = scope.supposing({each: without_open_ends(scope.labels(each)) for each in texts})
    return Key(scope.labels(node), label(node), table)


def _preferred_pairs(
    step: Join, sides: Sides, conditions: Conditions, pairs: Matches
) -> tuple[Matches, int, _Tie | None]:
    """For a preference that reads both rows, as `prefer(-abs(size - peers.size))` does. Also counts the ties."""
    names = {name: sides.in_right(name) for node in step.prefer for name in node.names() if name not in sides.left}
    scope = Scope(sides.joined(pairs, {name: own for name, own in names.items() if own}), sides.plan)
    ranks = preference([preferred_key(scope, node, sides.name) for node in step.prefer], len(pairs.right))
    if pairs.left is None:
        return pairs, 0, None
    choices = best_in_groups(pairs.left.astype(np.int32), len(sides.left), ranks)
    if len(tied := np.flatnonzero(choices < -1)):
        (own,) = np.nonzero(pairs.left == tied[0])
        return pairs, len(tied), _tie(sides, conditions, tied[0], pairs.right[own[ranks[own] == ranks[own].max()]])
    return Matches(None, pairs.right[choices]), 0, None


def _tie(sides: Sides, conditions: Conditions, row: int, matched: Rows) -> _Tie:
    pairs = list(conditions.equal)
    for each in [*conditions.ranges, *filter(None, [conditions.asof])]:
        pairs.append((each.bound, each.point) if each.is_flipped else (each.point, each.bound))
    left, right = zip(*pairs, strict=True)
    used = [*right, *conditions.prefer]
    others = [name for name in sides.right.names if all(name != key.name for key in used)][:_OTHERS_SHOWN]
    sides.right.load(others)
    with contextlib.suppress(DataError):  # a column of lists cannot be shown
        used += [sides.right_key(Name(name)) for name in others]
    lines = [f"  row {each + 1:,}: {shown(used, each)}" for each in matched[:_MOST_SHOWN]]
    if len(matched) > _MOST_SHOWN:
        lines.append(f"  and {len(matched) - _MOST_SHOWN:,} more")
    return _Tie(row, shown(left, row), "\n".join(lines), sides.name)
