"""Looking along time without crossing an entity or a gap: lags, windows and moving sums."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emfdsl.errors import DataError, SpecError, counted
from emfdsl.numerics.codes import Codes, at_rows, is_gathered_fast
from emfdsl.numerics.jit import (
    Array,
    FloatColumns,
    Floats,
    FloatsOut,
    IntMatrix,
    IntMatrixOut,
    Ints,
    IntsOut,
    Matrix,
    MatrixOut,
    Rows,
    RowsOut,
    at,
    inlined,
    kernel,
)
from emfdsl.numerics.threads import BLOCK_ROWS, in_parts, parallel_map, row_blocks

ENDLESS = 2**62  # periods, at a window's open end


class Window(NamedTuple):
    """The first and last period, counted from a row's own."""

    first: int
    last: int

    @property
    def length(self) -> int | None:
        return None if ENDLESS in (-self.first, self.last) else self.last - self.first + 1


class Timeline:
    def __init__(self, ticks: Array, entities: Codes | None = None, times: Ints | None = None) -> None:
        """`ticks` numbers each row's period from 0. A row with a negative tick or entity stands outside time.

        Given each row's code among `times`, `ticks` is of those codes.
        """
        self._length = length = len(ticks if times is None else times)
        self._span = int(max(in_parts(lambda part: ticks[part].max(initial=0), len(ticks)))) + 1
        entities = entities or Codes(np.zeros(length, np.int32), np.array([length]))
        if 2 * self._span * entities.count >= 2**63:
            raise DataError("The periods span too wide a range.", hint="Use dates, or number the periods 1, 2, 3.")
        ticks, owners = np.ascontiguousarray(ticks, np.int64), np.ascontiguousarray(entities.values, np.int32)
        times = np.empty(0, np.int32) if times is None else np.ascontiguousarray(times, np.int32)
        self.keys = np.empty(length, np.int64)
        self._rows: Ints | None = None  # in the keys' order, unless that is their own
        self.has_ties = False  # whether some entity has several rows in a period

        def of_block(block: slice) -> bool:
            # The gap between entities is so wide that no shift reaches the next.
            return _number(ticks, times, owners, 2 * self._span, block.start, self.keys[block])

        if not all(parallel_map(of_block, row_blocks(length, 4 * BLOCK_ROWS), length)):
            self.keys, self._rows = _sorted(self.keys, owners, entities.count)
            self.has_ties = bool((self.keys[1:] == self.keys[:-1]).any())

    def ordered(self, values: Array) -> Array:
        """Values by row, in the timeline's order."""
        if self._rows is None:
            return values
        return at_rows(values, self._rows, 0) if is_gathered_fast(values.dtype) else values[self._rows]

    def restored(self, values: Array, absent: float) -> Array:
        """Values in the timeline's order, by row."""
        if self._rows is None:
            return values
        by_row = np.full(self._length, absent, values.dtype)
        by_row[self._rows] = values
        return by_row

    def within_reach(self, periods: int) -> int:
        """The shift or window cut to the timeline's length, beyond which it finds nothing more."""
        return max(-self._span, min(periods, self._span))

    def earlier(self, periods: int) -> Rows:
        """For each row, the same entity's row that many periods before; -1 where there is none."""
        sources = np.empty(len(self.keys), np.int64)
        _find_shifted(self.keys, self.within_reach(periods), sources)
        return self.restored(sources if self._rows is None else at_rows(self._rows, sources, -1).astype(np.int64), -1)

    def around(self, entities: Ints, ticks: Rows, window: Window) -> IntMatrix:
        """For each entity and tick, its row in each period of the window, or -1."""
        rows, (starts, ends) = (
            np.full((len(ticks), window.length or 0), -1, np.int32),
            self.spans(entities, ticks, window),
        )
        _place_rows(
            self.keys, self.order, starts, ends, entities * np.int64(2 * self._span) + ticks + window.first, rows
        )
        return rows

    def spans(self, entities: Ints, ticks: Rows, window: Window) -> tuple[Rows, Rows]:
        """Where each entity's rows within the window of each tick start and end, in the timeline's order."""
        origins = entities * np.int64(2 * self._span)
        first, end = (origins + np.clip(ticks + edge, 0, self._span) for edge in (window.first, window.last + 1))
        starts, ends = np.empty((2, len(ticks)), np.int64)
        parts = np.array_split(np.argsort(first), 4)
        parallel_map(lambda part: _find_spans(self.keys, part, first, end, starts, ends), parts, 100 * len(ticks))
        return starts, ends

    @property
    def order(self) -> Ints:
        """The rows in the timeline's order; empty if that is their own."""
        return np.empty(0, np.int32) if self._rows is None else self._rows

    def by_blocks(
        self, compute: Callable[[Rows, FloatColumns, int, MatrixOut], None], columns: FloatColumns, statistics: int
    ) -> Matrix:
        """Statistics by rows. `compute` gets some whole entities' keys and columns, and where in `out` theirs go."""
        out = np.empty((statistics, self._length))
        if len(self.keys) < self._length:
            out.fill(np.nan)

        def of_block(block: slice) -> None:
            if self._rows is None:
                compute(self.keys[block], tuple(column[block] for column in columns), block.start, out)
                return
            rows = self._rows[block]
            found = np.empty((statistics, len(rows)))
            compute(self.keys[block], tuple(at_rows(column, rows, 0) for column in columns), 0, found)
            for by_row, values in zip(out, found, strict=True):
                _scatter(values, rows, by_row)

        openings = self.keys[:: 2 * BLOCK_ROWS] // (2 * self._span) * (2 * self._span)
        edges = np.unique([*np.searchsorted(self.keys, openings), len(self.keys)]).tolist()
        parallel_map(of_block, itertools.starmap(slice, itertools.pairwise(edges)), 4 * len(self.keys) * len(columns))
        return out

    def bartlett_sums(self, ordered_values: Floats, lags: int) -> Floats:
        """For each row, the entity's previous `lags` periods added up with declining weights."""
        sums = np.empty(len(ordered_values))
        _add_trailing(self.keys, ordered_values, self.within_reach(lags), 1 / (lags + 1), sums)
        return sums


@kernel
def _number(ticks: Rows, times: Ints, owners: Ints, stride: int, first: int, keys: RowsOut) -> bool:
    """The keys of the rows from `first` on, or -1; and whether each is above that of the row before."""
    faults, before = 0, _key(ticks, times, owners, stride, at(first - 1)) if first else -1
    for place in range(len(keys)):
        keys[place] = key = _key(ticks, times, owners, stride, at(first + place))
        faults += key <= before
        before = key
    return faults == 0


@inlined
def _key(ticks: Rows, times: Ints, owners: Ints, stride: int, row: np.uint64) -> int:
    tick = ticks[row] if len(times) == 0 else ticks[at(times[row])] if times[row] >= 0 else -1
    return owners[row] * stride + tick if min(owners[row], tick) >= 0 else -1


def _sorted(keys: Rows, owners: Ints, entities: int) -> tuple[Rows, Ints]:
    """The keys that are not -1, in order, and their rows.

    Where each entity's periods are nearly consecutive, a row goes straight to a slot of its own, with no comparisons.
    """

    def spells_in(part: slice) -> tuple[Rows, Rows, int]:
        lowest, highest = np.full(entities, ENDLESS * 2 - 1), np.full(entities, -1)
        return lowest, highest, _find_spells(keys[part], owners[part], lowest, highest)

    lows, highs, counts = zip(*in_parts(spells_in, len(keys), fewest=8 * entities), strict=True)
    lowest, highest, placed = np.min(lows, axis=0), np.max(highs, axis=0), sum(counts)
    lengths = np.where(highest < 0, 0, highest - lowest + 1)
    if lengths.sum() <= 4 * len(keys) < 2**31:
        starts = np.append(0, np.cumsum(lengths))
        slots, shifts = np.zeros(starts[-1], np.int32), np.where(highest < 0, 0, lowest) - starts[:-1]
        in_parts(lambda part: _fill_slots(keys[part], owners[part], shifts, part.start, slots), len(keys))
        if np.count_nonzero(slots) == placed:  # which is too few if any rows had the same key
            ordered = np.empty(placed + 1, np.int64)
            _read_slots(starts, shifts, slots, ordered)
            return ordered[:placed], slots[:placed]
    rows = np.argsort(keys)[len(keys) - placed :]
    return keys[rows], rows.astype(np.int32)


@kernel
def _find_spells(keys: Rows, owners: Ints, lowest: RowsOut, highest: RowsOut) -> int:
    placed = 0
    for row in range(len(keys)):
        if keys[row] >= 0:
            owner = at(owners[row])
            lowest[owner], highest[owner] = min(lowest[owner], keys[row]), max(highest[owner], keys[row])
            placed += 1
    return placed


@kernel
def _fill_slots(keys: Rows, owners: Ints, shifts: Rows, first: int, slots: IntsOut) -> None:
    for row in range(len(keys)):
        if keys[row] >= 0:
            slots[at(keys[row] - shifts[at(owners[row])])] = first + row + 1


@kernel
def _read_slots(starts: Rows, shifts: Rows, slots: IntsOut, ordered: RowsOut) -> None:
    """The rows move to the front of the slots."""
    count = 0
    for entity in range(len(shifts)):
        for slot in range(starts[entity], starts[entity + 1]):
            row = slots[at(slot)] - 1
            ordered[at(count)], slots[at(count)] = slot + shifts[entity], row
            count += row >= 0


@kernel
def _scatter(values: Floats, rows: Ints, by_row: FloatsOut) -> None:
    for place in range(len(rows)):
        by_row[at(rows[place])] = values[place]


@kernel
def _find_shifted(keys: Rows, shift: int, sources: RowsOut) -> None:
    source = 0
    for row in range(len(keys)):
        wanted = keys[row] - shift
        while source < len(keys) - 1 and keys[at(source)] < wanted:
            source += 1
        sources[row] = source if keys[at(source)] == wanted else -1


@kernel
def _find_spans(keys: Rows, ascending: Rows, first: Rows, end: Rows, starts: RowsOut, ends: RowsOut) -> None:
    """Each search goes on from the last, since one from the top would miss the cache at every turn."""
    place = 0
    for each in ascending:
        place = starts[each] = _first_at_least(keys, first[each], place)
        ends[each] = _first_at_least(keys, end[each], place)


@inlined
def _first_at_least(keys: Rows, wanted: int, low: int) -> int:
    if low == len(keys) or keys[low] >= wanted:
        return low
    high = min(low + wanted - keys[low], len(keys))  # no two keys are equal, and as a rule they are consecutive
    if keys[high - 1] < wanted:
        return high
    low = max(low, high - 1 - (keys[high - 1] - wanted))
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < wanted else (low, middle)
    return low


@kernel
def _place_rows(keys: Rows, order: Ints, starts: Rows, ends: Rows, first_keys: Rows, rows: IntMatrixOut) -> None:
    for each in range(len(starts)):
        for place in range(starts[each], ends[each]):
            rows[each, at(keys[at(place)] - first_keys[each])] = order[at(place)] if len(order) else place


@kernel
def _add_trailing(keys: Rows, values: Floats, reach: int, decline: float, sums: FloatsOut) -> None:
    first = 0
    for row in range(len(keys)):
        while keys[row] - keys[at(first)] > reach:
            first += 1
        total = 0.0
        for earlier in range(at(first), at(row)):
            total += (1 - decline * (keys[row] - keys[earlier])) * values[earlier]
        sums[row] = total


def periods_for(slopes: int, wanted: int | None = None) -> int:
    """The periods that a regression must have: at the least, enough to leave a residual."""
    if wanted is not None and wanted < slopes + 2:
        raise SpecError(f"With {counted(slopes, 'factor')}, `min` must be at least {slopes + 2}.", hint="Raise it.")
    return wanted or slopes + 2


def fewest_periods(window: int, wanted: int | None, slopes: int) -> int:
    """How much of a window must be there: by default two fifths, as in the usual 24 months of 60."""
    fewest = periods_for(slopes, wanted) if wanted else max(periods_for(slopes), math.ceil(2 * window / 5))
    if fewest > window:
        cause = f"A beta would need {fewest} periods, and `window` holds only {window}."
        raise SpecError(cause, hint="Lengthen `window` or lower `min`, as in `window=60, min=24`.")
    return fewest
