"""The `join` step: its conditions evaluated on either table, and the columns that it adds."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from emfdsl.data.counts import RowCount
from emfdsl.data.gathered import Gathered, Origin, origins_of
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
_MOST_SHOWN = 5


def join(step: Join, left: Table, right: Table, right_name: str, functions: Functions) -> Table:
    sides = _Sides(left, right, right_name, functions)
    comparisons, asof = sides.conditions(step)
    added = sides.added_names(comparisons)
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
    if unmatched == len(left) > 0 and len(right):
        matcher.require_shared_key()
    if step.many:
        matches = matcher.with_ties(choices, len(left.names) + len(added))
    elif compares_rows:
        matches = _preferred_pairs(step, sides, conditions, matcher.with_ties(choices))
    elif repeated:
        (tied,) = np.nonzero(choices < -1)
        _refuse_several(step, sides, conditions, tied, matcher.tied(choices, tied[0]))
    else:
        matches = Matches(None, choices)
    remarks = remarks_on(len(left), unmatched, repeated if step.many else 0, step.only_matched)
    remarks += [note[0].lower() + note[1:].removesuffix(".") for note in matcher.groups.notes]
    if step.only_matched:
        matches = matches.only_matched()
    count = RowCount(str(step), len(left), len(matches.right), tuple(remarks))
    return sides.joined(matches, added).following(left, count)


def joined_names(step: Join, left: Table, right: Table, right_name: str) -> list[str]:
    """The columns that the step would leave. It finds the mistakes that need no rows."""
    sides = _Sides(left, right, right_name, {})
    for node in step.prefer:
        sides.needs_left(node)
    return [*left.names, *sides.added_names(sides.conditions(step)[0])]


class _Sides:
    """The two tables, and which of them each name means: the left's if it has it, and after `name.` the right's."""

    def __init__(self, left: Table, right: Table, name: str, functions: Functions) -> None:
        self.left, self.right, self.name = left, right, name
        self.plan = Plan(functions=functions)
        self._scopes = Scope(left, self.plan), Scope(right, self.plan)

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
        return _key(self._scopes[0], node, "the table", is_bound)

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


def _preferred_pairs(step: Join, sides: _Sides, conditions: Conditions, pairs: Matches) -> Matches:
    """For a preference that reads both rows, as `prefer(-abs(size - peers.size))` does."""
    names = {name: sides.in_right(name) for node in step.prefer for name in node.names() if name not in sides.left}
    scope = Scope(sides.joined(pairs, {name: own for name, own in names.items() if own}), sides.plan)
    ranks = preference([preferred_key(scope, node, sides.name) for node in step.prefer], len(pairs.right))
    if pairs.left is None:
        return pairs
    choices = best_in_groups(pairs.left.astype(np.int32), len(sides.left), ranks)
    if len(tied := np.flatnonzero(choices < -1)):
        (own,) = np.nonzero(pairs.left == tied[0])
        _refuse_several(step, sides, conditions, tied, pairs.right[own[ranks[own] == ranks[own].max()]])
    return Matches(None, pairs.right[choices])


def _refuse_several(step: Join, sides: _Sides, conditions: Conditions, rows: Rows, matched: Rows) -> NoReturn:
    """`matched` are the right's rows for the first of the left's `rows`."""
    pairs = list(conditions.equal)
    for each in [*conditions.ranges, *filter(None, [conditions.asof])]:
        pairs.append((each.bound, each.point) if each.is_flipped else (each.point, each.bound))
    left, right = zip(*pairs, strict=True)
    used = [*right, *conditions.prefer]
    others = [name for name in sides.right.names if all(name != key.name for key in used)][:3]
    sides.right.load(others)
    with contextlib.suppress(DataError):  # a column of lists cannot be shown
        used += [sides.right_key(Name(name)) for name in others]
    lines = [f"  row {row + 1:,}: {shown(used, row)}" for row in matched[:_MOST_SHOWN]]
    if len(matched) > _MOST_SHOWN:
        lines.append(f"  and {len(matched) - _MOST_SHOWN:,} more")
    tie = " that tie under `prefer`" if step.prefer else ""
    raise DataError(
        f"For {counted(len(rows), 'row')}, {sides.name} has several matches{tie}. The first is row {rows[0] + 1:,}, "
        f"with {shown(left, rows[0])}, which matches:\n" + "\n".join(lines),
        hint=f"Add to `prefer` what tells them apart, or remove repeated rows of {sides.name} with `distinct`."
        if step.prefer
        else "Add a key to `on`, choose one with `prefer(x)`, or keep them all with `many`.",
    )
