"""Two tables' keys as whole numbers that are equal, or in order, where they are: however each table spells them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.data.columns import Labels, level_text
from emfdsl.errors import DataError, listed
from emfdsl.numerics.codes import renumbered
from emfdsl.numerics.jit import Array, Ints
from emfdsl.time.columns import are_a_few_amounts, as_dates, could_be_quarters, stand_ins, times_of_both
from emfdsl.time.matching import TimeKey, match_times, on_one_scale
from emfdsl.time.values import can_be_subtracted

_Matched = tuple[pd.Index, pd.Index, str]
_OPEN_ENDS = ["B", "E", ".B", ".E"]  # in the CRSP-Compustat link table
_FARTHEST = 2**62


@dataclass(frozen=True)
class Key:
    """A column or an expression of one table."""

    labels: Labels
    name: str
    table: str

    def __str__(self) -> str:
        return f"`{self.name}` in {self.table}"

    def shown_at(self, row: int) -> str:
        code = self.labels.codes.values[row]
        return f"{self.name} = {'NA' if code < 0 else level_text(self.labels.levels[code])}"


class Groups(NamedTuple):
    """Each row's keys as one number, the same on both sides where they match; -1 where it can match nothing."""

    left: Ints
    right: Ints
    number: int  # of groups
    notes: tuple[str, ...] = ()


def shared_groups(pairs: Sequence[tuple[Key, Key]]) -> Groups:
    groups = _groups_of(*pairs[0])
    for pair in pairs[1:]:
        groups = crossed(groups, _groups_of(*pair))
    return groups


def _groups_of(left: Key, right: Key) -> Groups:
    own, theirs, note = _comparable(left, right)
    ids, _ = pd.factorize(own.append(theirs))
    number = int(ids[: len(own)].max(initial=-1)) + 1
    ids[ids >= number] = -1  # the right's alone, which match nothing
    by_row = (
        renumbered(left.labels.codes.values, ids[: len(own)]),
        renumbered(right.labels.codes.values, ids[len(own) :]),
    )
    return Groups(*by_row, number, (note,) if note else ())


def crossed(first: Groups, second: Groups) -> Groups:
    own, other = (np.concatenate([each.left, each.right]) for each in (first, second))
    ids, number = own.astype(np.int64) * second.number + other, first.number * second.number
    if number > min(4 * len(ids), 2**31 - 1):
        ids, distinct = pd.factorize(ids)
        number = len(distinct)
    ids = np.where((own < 0) | (other < 0), -1, ids).astype(np.int32)
    return Groups(ids[: len(first.left)], ids[len(first.left) :], number, first.notes + second.notes)


def without_open_ends(bounds: Labels) -> Labels:
    if _kind(bounds) != "text" or not (is_open := bounds.levels.isin(_OPEN_ENDS)).any():
        return bounds
    codes = renumbered(bounds.codes.values, np.where(is_open, -1, np.cumsum(~is_open) - 1))
    return Labels.from_keys(codes, bounds.levels[~is_open].infer_objects())


def ranks_of(labels: Labels, name: str) -> Ints:
    """Each row's place among the distinct values, from the least; -1 where it is missing."""
    if _kind(labels) == "text" and not labels.ordered and (dates := as_dates(labels.levels, name)) is not None:
        labels = labels.relabelled(dates)
    return labels.codes.values


class Scale:
    """The distinct values of two keys on one line: those of the points, in order, and those that bound them."""

    def __init__(self, point: Key, bound: Key, within: float = math.inf) -> None:
        """`within` is how far a point may lie from its bound."""
        self._bound, self.width = bound, len(point.labels.levels)
        points, self._bounds, unit, orders = _measured(point, bound, within)
        self._reach = within * unit
        if points.dtype.kind == self._bounds.dtype.kind == "i" and self._reach < _FARTHEST:
            self._reach = math.ceil(self._reach)  # a float would round nanoseconds
        order = np.argsort(orders[0], kind="stable")
        self._points, self._bound_ranks = points[order], np.unique(orders[1], return_inverse=True)[1]
        self.places = renumbered(point.labels.codes.values, np.argsort(order))

    def ends(self, sign: str, is_open: bool) -> tuple[Ints, Ints]:
        """For each bound, the places from and up to which `point SIGN bound` holds. A missing one may be open."""
        near = np.searchsorted(self._points, self._bounds, "left" if sign in (">=", "<") else "right")
        if sign in (">", ">="):
            lows, highs = near, np.searchsorted(self._points, self._bounds + self._reach, "left")
        else:
            lows, highs = np.searchsorted(self._points, self._bounds - self._reach, "right"), near
        codes = self._bound.labels.codes.values
        return renumbered(codes, lows, 0), renumbered(codes, highs, self.width if is_open else 0)

    def nearness(self, sign: str) -> Ints:
        """Ranks the bounds by how near they are to the points for which `point SIGN bound` holds."""
        ranks = self._bound_ranks if sign in (">", ">=") else len(self._bounds) - self._bound_ranks
        return renumbered(self._bound.labels.codes.values, ranks)


def _measured(point: Key, bound: Key, within: float) -> tuple[Array, Array, int, Sequence[Array]]:
    """Both keys' levels as numbers; how many of those make one unit of `within`; and what puts each key in order."""
    levels, names = [point.labels.levels, bound.labels.levels], (point.name, bound.name)
    if not all(map(len, levels)):
        places = [np.arange(len(each)) for each in levels]
        return places[0], places[1], 1, places
    if not are_a_few_amounts(*levels) and (times := times_of_both(levels[0], levels[1], names)):
        if within < math.inf and not can_be_subtracted(*times):
            cause = f"{point} holds {times[0].unit}s and {bound} {times[1].unit}s, so `within` has no unit."
            raise DataError(cause, hint="Write both in one unit, as with `yearmonth(date)`.")
        return *on_one_scale(*times), [each.starts if each.utc is None else each.utc for each in times]
    _refuse_stand_ins((point, bound), within)
    own, other = map(_as_numbers, levels)
    if own is None or other is None:
        raise _unlike((point, bound), "A range and `asof` compare dates with dates, or numbers with numbers.")
    kind = np.int64 if own.dtype.kind == other.dtype.kind == "i" else float
    numbers = [each.to_numpy(kind) for each in (own, other)]
    return numbers[0], numbers[1], 1, numbers


def _refuse_stand_ins(keys: tuple[Key, Key], within: float) -> None:
    """A 0 or 99999999 turns dates into plain numbers, which keep their order only beside numbers of the same unit."""
    numbers = [_as_numbers(key.labels.levels) for key in keys]
    levels = [key.labels.levels if each is None else each for key, each in zip(keys, numbers, strict=True)]
    strays = [stand_ins(each) for each in levels]
    dated = [each[~each.isin(found)] if len(found) else each for each, found in zip(levels, strays, strict=True)]
    if not any(map(len, strays)) or not (times := times_of_both(dated[0], dated[1], (keys[0].name, keys[1].name))):
        return
    are_alike = times[0].unit == times[1].unit and all(each is not None for each in numbers)
    if not are_alike or (within < math.inf and times[0].unit != "year"):
        key, found = next((key, found) for key, found in zip(keys, strays, strict=True) if len(found))
        cause = f"{key} holds dates as numbers, but also {listed(map(level_text, found))}, which is no date."
        raise DataError(cause, hint="Make that missing with `replace`, or give it a date.")


def _comparable(*keys: Key) -> _Matched:
    """Both keys' levels as values of one kind, and a note if that took a decision."""
    (left, right), names = (key.labels for key in keys), (str(keys[0]), str(keys[1]))
    if not (len(left.levels) and len(right.levels)):
        return pd.RangeIndex(len(left.levels)), pd.RangeIndex(len(right.levels)), ""
    kinds = [_kind(left), _kind(right)]
    try:
        times = times_of_both(left.levels, right.levels, (keys[0].name, keys[1].name))
    except DataError:
        are_unlike = could_be_quarters(left.levels) != could_be_quarters(right.levels)
        if "dates" in kinds or are_unlike or not left.levels.isin(right.levels).any():
            raise
        times = None  # keys that match as they are need not be understood
    if times:
        own, theirs, unit = match_times(*map(TimeKey, times, (left.codes.sizes, right.codes.sizes), names))
        return pd.Index(own), pd.Index(theirs), f"{names[0]} and {names[1]} were matched by {unit}." if unit else ""
    if kinds[0] == kinds[1]:
        return left.levels, right.levels, ""
    return _of_two_kinds(keys, kinds)


def _kind(key: Labels) -> str:
    if key.holds_dates:
        return "dates"
    return "numbers" if key.levels.dtype.kind in "biuf" else "text"


def _of_two_kinds(keys: Sequence[Key], kinds: list[str]) -> _Matched:
    if "dates" not in kinds:
        text = kinds.index("text")
        if (numbers := _as_numbers(keys[text].labels.levels)) is not None and numbers.is_unique:
            note = f"The text of {keys[text]} was matched as numbers."
            return (keys[0].labels.levels, numbers, note) if text else (numbers, keys[1].labels.levels, note)
    raise _unlike(keys, "Write them alike in both tables.")


def _as_numbers(levels: pd.Index) -> pd.Index | None:
    if levels.dtype.kind in "biuf":
        return levels
    if isinstance(levels, pd.DatetimeIndex | pd.PeriodIndex):
        return None
    numbers = pd.Index(pd.to_numeric(levels.astype(object), errors="coerce"))
    return None if numbers.hasnans else numbers


def _unlike(keys: Sequence[Key], hint: str) -> DataError:
    described = (f"{key} holds {_kind(key.labels)} ({listed(map(level_text, key.labels.levels), 3)})" for key in keys)
    return DataError(f"The keys cannot be matched: {', but '.join(described)}.", hint=hint)
