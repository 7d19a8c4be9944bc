"""Two tables joined on named keys, however each spells its numbers and dates.

Like any source, the join reads only the columns asked for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.data.columns import EXACT_DIGITS, Column, Labels, level_text
from emfdsl.data.table import Table
from emfdsl.errors import DataError, counted, listed, suggestion
from emfdsl.language.nodes import Name
from emfdsl.numerics.jit import Array
from emfdsl.time.columns import could_be_quarters, times_of_both
from emfdsl.time.matching import Key, match_times

_Matched = tuple[pd.Index, pd.Index, str]


@dataclass(frozen=True)
class Side:
    table: Table
    file: str  # as messages name it
    prefix: str  # of its columns whose names clash


@dataclass(frozen=True)
class _Rows:
    """For each joined row, its row on either side."""

    left: Array | None  # None where they are the left's own, in order
    right: Array  # -1 where there is no match
    notes: tuple[str, ...]


class Join:
    """A left join, or with `only_matched` an inner one. `on` maps the left's keys to the right's.

    A name that both sides have is refused; each is offered as `prefix.name`.
    """

    def __init__(self, left: Side, right: Side, on: Mapping[str, str], only_matched: bool = False) -> None:
        self._left, self._right, self._on, self._only_matched = left, right, dict(on), only_matched
        self._rows: _Rows | None = None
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
        origins = [self._origins[name] for name in names]
        for side, keys in ((self._left, self._on), (self._right, self._on.values())):
            side.table.load([*keys, *(name for owner, name in origins if owner is side)])
        rows = self._rows = self._rows or self._match()
        return {name: self._gathered(*origin, rows) for name, origin in zip(names, origins, strict=True)}

    def _gathered(self, side: Side, name: str, rows: _Rows) -> Column:
        column, taken = side.table.column(name), rows.left if side is self._left else rows.right
        if taken is None:
            return column
        values = column.values
        if values.dtype.kind == "b":  # a missing value would turn them into objects
            values = values.astype("boolean")
        elif values.dtype.kind in "iu" and (values.abs() > EXACT_DIGITS).any():  # or cost long identifiers their digits
            values = values.convert_dtypes()
        gathered = pd.Series(values.array.take(taken, allow_fill=True), copy=False)
        # How the left's keys were joined earlier bears on these rows too.
        inherited = (note for key in self._on for note in self._left.table.column(key).notes)
        return replace(column, values=gathered, notes=tuple(dict.fromkeys((*column.notes, *inherited, *rows.notes))))

    def _match(self) -> _Rows:
        left, right, notes = self._shared_codes()
        size = int(max(left.max(initial=0), right.max(initial=0))) + 2  # the last is for missing keys
        on_left, on_right = (np.bincount(codes[codes >= 0], minlength=size) for codes in (left, right))
        matches = on_right[left]
        if not matches.any():
            raise DataError(
                f"No row of {self._left.file} has a match in {self._right.file}.",
                hint=f"Check the keys: one begins {self._key(self._left, 0)}, the other {self._key(self._right, 0)}."
                if len(left) and len(right)
                else "One of them has no rows.",
            )
        if matches.max() > 1 and on_left.max() > 1:
            raise self._many_to_many(left, right, int((on_left * (on_right > 1)).argmax()))
        notes.insert(0, self._tally(matches, unused=int((on_left[right] == 0).sum())))
        order = np.argsort(right, kind="stable")[(right < 0).sum() :]
        first = (np.cumsum(on_right) - on_right)[left]
        copies = matches if self._only_matched else np.maximum(matches, 1)
        own = None
        if (copies != 1).any():
            own = np.repeat(np.arange(len(left)), copies)
            first, matches = first[own] + np.arange(len(own)) - (np.cumsum(copies) - copies)[own], matches[own]
        return _Rows(own, np.where(matches > 0, order.take(first, mode="clip"), -1), tuple(notes))

    def _shared_codes(self) -> tuple[Array, Array, list[str]]:
        """Each row's keys as one number, equal across the sides where they match; -1 where a key is missing."""
        codes, notes, count = np.zeros(1, np.int64), [], 1
        for left_key, right_key in self._on.items():
            left, right = self._left.table.labels(left_key), self._right.table.labels(right_key)
            files = self._left.file, self._right.file
            left_levels, right_levels, note = _comparable(left, right, (left_key, right_key), files)
            ids, levels = pd.factorize(left_levels.append(right_levels))
            part = np.concatenate([left.by_row(ids[: len(left_levels)], -1), right.by_row(ids[len(left_levels) :], -1)])
            codes, count = np.where((codes < 0) | (part < 0), -1, codes * len(levels) + part), count * len(levels)
            if count > 4 * len(codes):
                ids, distinct = pd.factorize(codes)
                codes, count = np.where(codes < 0, -1, ids), len(distinct)
            if note:
                notes.append(note)
        return codes[: len(left.codes.values)], codes[len(left.codes.values) :], notes

    def _tally(self, matches: Array, unused: int) -> str:
        unmatched = int((matches == 0).sum())
        parts = [f"{unmatched:,} of {counted(len(matches), 'row')} had no match"]
        if unmatched:
            parts[0] += " (dropped)" if self._only_matched else " (kept with missing values)"
        if repeated := int((matches > 1).sum()):
            parts.append(f"{counted(repeated, 'row')} matched more than once")
        if unused:
            parts.append(f"{unused:,} of its own rows went unused")
        return f"Joined {self._right.file} on {listed(self._on)}: {'; '.join(parts)}."

    def _many_to_many(self, left: Array, right: Array, code: int) -> DataError:
        rows = np.flatnonzero(right == code)
        return DataError(
            f"The join is many-to-many: keys repeat in both files. {self._key(self._right, int(rows[0]))} is on "
            f"{len(rows):,} rows of {self._right.file} and {int((left == code).sum()):,} of {self._left.file}.",
            hint=f"Add a key to `on`, or drop the repeated rows of {self._right.file}.",
        )

    def _key(self, side: Side, row: int) -> str:
        keys = self._on if side is self._left else self._on.values()
        return ", ".join(f"{key} = {level_text(side.table.column(key).values.iloc[row])}" for key in keys)


def _comparable(left: Labels, right: Labels, columns: tuple[str, str], files: tuple[str, str]) -> _Matched:
    """Both keys' levels as values of one kind, and a note if that took a decision."""
    names = f"`{columns[0]}` in {files[0]}", f"`{columns[1]}` in {files[1]}"
    for key, name in zip((left, right), names, strict=True):
        if not len(key.levels):
            raise DataError(f"The key {name} has no values.")
    kinds = [_kind(left), _kind(right)]
    try:
        times = times_of_both(left.levels, right.levels, columns)
    except DataError:
        are_unlike = could_be_quarters(left.levels) != could_be_quarters(right.levels)
        if "dates" in kinds or are_unlike or not left.levels.isin(right.levels).any():
            raise
        times = None  # keys that match as they are need not be understood
    if times:
        own, theirs, unit = match_times(*map(Key, times, (left.codes.sizes, right.codes.sizes), names))
        return pd.Index(own), pd.Index(theirs), f"{names[0]} and {names[1]} were matched by {unit}." if unit else ""
    if kinds[0] == kinds[1]:
        return left.levels, right.levels, ""
    return _of_two_kinds((left.levels, right.levels), kinds, names)


def _kind(key: Labels) -> str:
    if key.holds_dates:
        return "dates"
    return "numbers" if key.levels.dtype.kind in "biuf" else "text"


def _of_two_kinds(levels: tuple[pd.Index, pd.Index], kinds: list[str], names: tuple[str, str]) -> _Matched:
    if "dates" not in kinds:
        text = kinds.index("text")
        numbers = pd.Index(pd.to_numeric(levels[text].astype(object), errors="coerce"))
        if numbers.is_unique and not numbers.hasnans:
            note = f"The text of {names[text]} was matched as numbers."
            return (levels[0], numbers, note) if text else (numbers, levels[1], note)
    described = (
        f"{name} holds {kind} ({listed(map(level_text, each), most=3)})"
        for name, kind, each in zip(names, kinds, levels, strict=True)
    )
    raise DataError(f"The keys cannot be matched: {', but '.join(described)}.", hint="Write them alike in both files.")
