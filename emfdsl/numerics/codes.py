"""Groups as small integers."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emfdsl.numerics.jit import Array, FlagsOut, Floats, IntMatrix, Ints, IntsOut, Rows, RowsOut, at, inlined, kernel
from emfdsl.numerics.threads import in_parts, threads_for

_NAT, _LATEST_TICK = -(2**63), 2**63 - 1
_LOW_BITS = 2**32 - 1


@dataclass(frozen=True, eq=False)
class Codes:
    """Each row's group, from 0 up, or -1 where it is missing. Every group has a row."""

    values: Ints
    sizes: Rows  # the rows in each group
    missing: int = 0

    @classmethod
    def of_single_rows(cls, count: int) -> "Codes":
        return cls(np.arange(count, dtype=np.int32), np.ones(count, np.int64))

    @property
    def count(self) -> int:
        return len(self.sizes)

    def take(self, rows: Rows) -> "Codes":
        return compacted(self.values[rows], self.count, overwrite=True)[0]

    def merged(self, groups: Ints) -> "Codes":
        """With each group put in one of `groups`, which are numbered from 0 with no gap."""
        return Codes(renumbered(self.values, groups), np.bincount(groups, self.sizes).astype(np.int64), self.missing)

    def crossed(self, other: "Codes") -> "Codes":
        """One group for each pair that occurs, ordered by this code and then by the other."""
        bound = self.count * other.count
        keys: Array = np.empty(len(self.values), np.int32 if bound < 2**31 else np.int64)

        def of_part(part: slice) -> None:
            np.multiply(self.values[part], other.count, out=keys[part], dtype=keys.dtype)
            keys[part] += other.values[part]
            if self.missing or other.missing:
                keys[part][(self.values[part] < 0) | (other.values[part] < 0)] = -1

        in_parts(of_part, len(keys))
        return compacted(keys, bound, overwrite=True)[0]

    def identifies_rows_with(self, other: "Codes") -> bool:
        """Whether no pair of codes occurs twice."""
        bound = self.count * other.count
        if bound > 64 * len(self.values) or self.missing or other.missing:
            return bool((self.crossed(other).sizes == 1).all())
        return _pairs_are_distinct(self.values, other.values, other.count, np.zeros(bound // 64 + 1, np.int64))

    def is_nested_in(self, other: "Codes") -> bool:
        """Whether each of these groups lies within one of the other's."""
        if self is other or self.count < other.count:
            return self is other
        return _is_nested(self.values, other.values, np.full(self.count, -2))

    def order(self) -> Rows:
        """The rows that have a group, by group, and within a group as they stand."""
        order = np.empty(len(self.values) - self.missing, np.int64)
        _place_rows(self.values, self.starts(), order)
        return order

    def starts(self) -> Rows:
        """Where each group begins, and the last ends, once the rows are in that order."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    def run_starts(self) -> Rows | None:
        """Where each group begins (and the last ends), if each group's rows are consecutive."""
        changes = self.values[1:] != self.values[:-1]
        if np.count_nonzero(changes) != self.count - 1:
            return None
        return np.concatenate([[0], np.flatnonzero(changes) + 1, [len(self.values)]])

    def representatives(self) -> Rows:
        """One row of each group."""
        rows = np.empty(self.count + 1, np.int64)  # the last takes the missing
        _last_rows(self.values, rows)
        return rows[:-1]


def compacted(keys: Array, bound: int, overwrite: bool = False) -> tuple[Codes, Rows]:
    """Codes for keys from 0 to `bound` (or -1), in the keys' order, and the key of each code."""
    if bound > 4 * len(keys) + 4096:  # a table of all keys would be mostly empty
        ranks, distinct = _ranks_by_bits(keys, bound) if bound < 256 * len(keys) else _ranks_by_sorting(keys)
        return compacted(ranks, len(distinct), overwrite=True)[0], distinct
    keys = np.ascontiguousarray(keys, np.int32)

    def tally_of(part: slice) -> Rows:
        tally = np.zeros(bound + 1, np.int64)
        _tally(keys[part], tally)
        return tally

    tally = functools.reduce(np.add, in_parts(tally_of, len(keys), fewest=8 * bound))
    missing, sizes = int(tally[0]), tally[1:]
    present = np.flatnonzero(sizes)
    if len(present) < bound:
        numbers = np.empty(bound, np.int32)
        numbers[present] = np.arange(len(present))
        keys, sizes = renumbered(keys, numbers, overwrite=overwrite), sizes[present]
    return Codes(keys, sizes, missing), present


def _ranks_by_bits(keys: Array, bound: int) -> tuple[Ints, Rows]:
    """With a bit for each possible key, a key's rank is the number of bits that are set before its own."""
    keys, words = np.ascontiguousarray(keys, np.int64), np.zeros(bound // 64 + 1, np.int64)
    _set_bits(keys, words)
    before = np.append(0, np.cumsum(np.bitwise_count(words.view(np.uint64)), dtype=np.int64))
    ranks, distinct = np.empty(len(keys), np.int32), np.empty(before[-1], np.int64)
    in_parts(lambda part: _count_bits_before(keys[part], words, before, ranks[part], distinct), len(keys))
    return ranks, distinct


def _ranks_by_sorting(keys: Array) -> tuple[Array, Rows]:
    distinct, ranks = np.unique(keys, return_inverse=True)
    skip = int(len(distinct) > 0 and distinct[0] < 0)
    return ranks - skip, distinct[skip:]


def group_ranges(groups: Codes, elements: float) -> list[range]:
    """Groups with about equally many rows for each thread. No group is split, so no result depends on the threads."""
    shares = np.linspace(0, groups.sizes.sum(), threads_for(elements) + 1)[1:-1]
    edges = np.unique([0, *np.searchsorted(np.cumsum(groups.sizes), shares), groups.count])
    return [range(*pair) for pair in itertools.pairwise(edges.tolist())]


def rows_in_groups(codes: Ints, groups: range) -> Ints:
    rows = np.empty(len(codes) + 1, np.int32)
    return rows[: _list_rows(codes, groups.start, len(groups), rows)]


def by_row(by_group: Array, codes: Array) -> Array:
    """Each row's group's value, where the last value is for the rows that have no group."""
    return at_rows(by_group, codes, by_group[-1]) if is_gathered_fast(by_group.dtype) else by_group[codes]


def renumbered(codes: Ints, numbers: Array, missing: int = -1, overwrite: bool = False) -> Ints:
    """Each code's entry in `numbers`."""
    if missing == -1 and np.array_equal(numbers, np.arange(len(numbers))):
        return codes
    return at_rows(numbers.astype(np.int32), codes, missing, codes if overwrite else None)


def is_gathered_fast(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "ifM" and dtype.itemsize in (4, 8)


def at_rows(values: Array, rows: Array, missing: Any, out: Array | None = None) -> Array:
    """Numbers or dates, at rows that exist or are -1. It takes a third of the time of NumPy's `take`."""
    gather, kind = (_gather_wide, np.int64) if values.itemsize == 8 else (_gather_narrow, np.int32)
    bits, blank = np.require(values.view(kind), requirements=["C", "A"]), np.array(missing, values.dtype).view(kind)
    found = np.empty(len(rows), kind) if out is None else out.view(kind)
    in_parts(lambda part: gather(bits, np.ascontiguousarray(rows[part], np.int32), int(blank), found[part]), len(rows))
    return found.view(values.dtype)


def extremes(values: Array) -> tuple[Any, Any]:
    """The least and the greatest but for NaN and NaT, which are their answer where there is nothing else."""
    if values.dtype.kind == "f":
        ends = in_parts(lambda part: (np.fmin.reduce(values[part]), np.fmax.reduce(values[part])), len(values))
    elif values.dtype.kind in "iM" and values.itemsize == 8:
        ticks = np.require(values.view(np.int64), requirements=["C", "A"])
        missing = _NAT if values.dtype.kind == "M" else _LATEST_TICK
        found = in_parts(lambda part: _extremes_of_ticks(ticks[part], missing), len(values))
        ends = list(np.array(found, np.int64).view(values.dtype))
    else:
        ends = in_parts(lambda part: (values[part].min(), values[part].max()), len(values))
    return np.fmin.reduce(ends, axis=None), np.fmax.reduce(ends, axis=None)


def steps_above(values: Array, low: float, step: int = 1) -> Ints | None:
    """How many steps each value lies above `low`, or -1 for NaN and NaT; None unless all lie on whole steps."""
    keys = np.empty(len(values), np.int32)
    if values.dtype.kind == "f":
        floats = np.require(values, float, ["C", "A"])
        are_whole = in_parts(lambda part: _float_steps(floats[part], low, keys[part]), len(keys))
    else:
        integers = np.require(values.view(np.int64) if values.dtype.kind == "M" else values, np.int64, ["C", "A"])
        twos = (step & -step).bit_length() - 1
        division = int(low), twos, step >> twos, pow(step >> twos, -1, 2**32)
        are_whole = in_parts(lambda part: _integer_steps(integers[part], *division, keys[part]), len(keys))
    return keys if all(are_whole) else None


def singletons(groupings: Sequence[Codes]) -> Array | None:
    """The rows alone in some group, and those left alone when these go; None if there are none."""
    if all(codes.sizes.min(initial=2) > 1 for codes in groupings):
        return None
    offsets = np.cumsum([0] + [codes.count for codes in groupings], dtype=np.int32)
    groups = np.stack([codes.values + offset for codes, offset in zip(groupings, offsets, strict=False)])
    sizes = np.concatenate([codes.sizes for codes in groupings])
    alone = np.zeros(groups.shape[1], bool)
    _peel(groups, sizes, np.zeros_like(sizes), np.empty_like(sizes), alone)
    return alone


@kernel
def _tally(keys: Ints, tally: RowsOut) -> None:
    # Four stretches at once: in sorted rows, each count would wait for the one before it.
    quarter = len(keys) // 4
    for row in range(quarter):
        for stretch in range(4):
            tally[at(keys[at(row + stretch * quarter)] + 1)] += 1
    for key in keys[4 * quarter :]:
        tally[at(key + 1)] += 1


@kernel
def _set_bits(keys: Rows, words: RowsOut) -> None:
    for key in keys:
        if key >= 0:
            words[at(key >> 6)] |= 1 << (key & 63)


@kernel
def _count_bits_before(keys: Rows, words: Rows, before: Rows, ranks: IntsOut, distinct: RowsOut) -> None:
    for row in range(len(keys)):
        key, rank = keys[row], -1
        if key >= 0:
            bits, count = words[at(key >> 6)] & ((1 << (key & 63)) - 1), 0
            while bits:  # which compiles to one instruction
                bits &= bits - 1
                count += 1
            rank = before[at(key >> 6)] + count
            distinct[at(rank)] = key
        ranks[row] = rank


@kernel
def _list_rows(codes: Ints, lowest: int, count: int, rows: IntsOut) -> int:
    listed = 0
    for row in range(len(codes)):
        rows[at(listed)] = row
        listed += int(at(codes[row] - lowest) < at(count))  # with no branch to mispredict
    return listed


@kernel
def _gather_narrow(values: Ints, rows: Ints, blank: int, out: IntsOut) -> None:
    _gather(values, rows, blank, out)


@kernel
def _gather_wide(values: Rows, rows: Ints, blank: int, out: RowsOut) -> None:
    _gather(values, rows, blank, out)


@inlined
def _gather(values: Array, rows: Ints, blank: int, out: Array) -> None:
    for place in range(len(rows)):
        out[place] = values[at(rows[place])] if at(rows[place]) < at(len(values)) else blank


@kernel
def _extremes_of_ticks(ticks: Rows, missing: int) -> tuple[int, int]:
    low, high = _LATEST_TICK, _NAT
    for row in range(len(ticks)):
        low, high = min(low, _LATEST_TICK if ticks[row] == missing else ticks[row]), max(high, ticks[row])
    return min(low, high), high


@kernel
def _float_steps(values: Floats, low: float, keys: IntsOut) -> bool:
    are_whole = True
    for row in range(len(values)):
        value = low - 1 if np.isnan(values[row]) else values[row]
        keys[row] = value - low
        are_whole &= value == np.floor(value)
    return are_whole


@kernel
def _integer_steps(values: Rows, low: int, twos: int, odd: int, inverse: int, keys: IntsOut) -> bool:
    # The step is `odd` times a power of two. Dividing is slow, but where it is exact, a shift and a product with the
    # inverse of `odd` modulo 2^32 give the same, and those are vectorised.
    faults = 0
    for row in range(len(values)):
        offset, is_missing = values[row] - low, values[row] < low
        key = (offset >> twos & _LOW_BITS) * (inverse & _LOW_BITS) & _LOW_BITS
        keys[row] = -1 if is_missing else key
        faults |= 0 if is_missing else (key * (odd & _LOW_BITS) << twos ^ offset) | key >> 31
    return faults == 0


@kernel
def _place_rows(codes: Ints, next_place: RowsOut, order: RowsOut) -> None:
    for row in range(len(codes)):
        if codes[row] >= 0:
            code = at(codes[row])
            order[at(next_place[code])] = row
            next_place[code] += 1


@kernel
def _last_rows(codes: Ints, rows: RowsOut) -> None:
    for row in range(len(codes)):
        rows[codes[row]] = row


@kernel
def _pairs_are_distinct(first: Ints, second: Ints, width: int, seen_bits: RowsOut) -> bool:
    for row in range(len(first)):
        key = first[row] * width + second[row]
        word, bit = at(key >> 6), 1 << (key & 63)
        if seen_bits[word] & bit:
            return False
        seen_bits[word] |= bit
    return True


@kernel
def _is_nested(inner: Ints, outer: Ints, parent: RowsOut) -> bool:
    for row in range(len(inner)):
        known = parent[inner[row]]
        if known == -2:
            parent[inner[row]] = outer[row]
        elif known != outer[row]:
            return False
    return True


@kernel
def _peel(groups: IntMatrix, sizes: RowsOut, row_sums: RowsOut, pending: RowsOut, alone: FlagsOut) -> None:
    # The sum of a group's row numbers names its row once only one is left, so any chain takes linear time.
    for way in range(groups.shape[0]):
        for row in range(groups.shape[1]):
            row_sums[at(groups[way, row])] += row
    top = 0
    for group in range(len(sizes)):
        if sizes[group] == 1:
            pending[top] = group
            top += 1
    while top:
        top -= 1
        if sizes[pending[top]] == 1:
            row = row_sums[pending[top]]
            alone[row] = True
            for way in range(groups.shape[0]):
                group = groups[way, row]
                sizes[group] -= 1
                row_sums[group] -= row
                if sizes[group] == 1:
                    pending[top] = group
                    top += 1
