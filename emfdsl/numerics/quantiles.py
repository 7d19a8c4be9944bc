"""Type-7 quantiles, by group and over windows. Rows with no finite value take no part."""

import math
from dataclasses import dataclass

import numpy as np

from emfdsl.numerics.codes import Codes, group_ranges, rows_in_groups
from emfdsl.numerics.jit import (
    FloatColumns,
    Floats,
    FloatsOut,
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
from emfdsl.numerics.threads import parallel_map, row_blocks
from emfdsl.numerics.timeline import Timeline, Window


@dataclass(frozen=True)
class Quantile:
    """An aggregate whose state is all its values, and which therefore has drivers of its own."""

    columns: FloatColumns  # one
    probability: float
    fewest: int = 1

    def by_group(self, groups: Codes) -> Matrix:
        out = np.empty((1, groups.count))

        def of_range(own: range) -> None:
            starts = np.append(0, np.cumsum(groups.sizes[own.start : own.stop]))
            grouped, stops = np.empty(starts[-1]), starts[:-1].copy()
            for block in row_blocks(len(groups.values)):
                rows = rows_in_groups(groups.values[block], own)
                _gather(self.columns[0][block], groups.values[block], rows, own.start, stops, grouped)
            _select(grouped, starts, stops, self.probability, self.fewest, out[0, own.start : own.stop])

        work = 4 * len(groups.values)
        parallel_map(of_range, group_ranges(groups, work), work)
        return out

    def by_window(self, timeline: Timeline, window: Window) -> Matrix:
        first, last = map(timeline.within_reach, window)

        def of_block(keys: Rows, columns: FloatColumns, offset: int, out: MatrixOut) -> None:
            rows = np.flatnonzero(np.isfinite(columns[0]))
            rows = rows[np.argsort(columns[0][rows])]
            ranks, tree = np.zeros(len(keys), np.int32), np.zeros(1 << len(rows).bit_length(), np.int32)
            ranks[rows] = np.arange(1, len(rows) + 1)
            _slide(keys, ranks, columns[0][rows], first, last, self.probability, self.fewest, tree, out[0, offset:])

        return timeline.by_blocks(of_block, self.columns, 1)


@inlined
def _position(count: int, probability: float) -> tuple[int, float]:
    """The place from 0 of the value below, and the share of the way to the next."""
    position = (count - 1) * probability
    # A position that is whole but for rounding must give the observation itself, or ties fall the wrong way.
    below = int(position + 1e-9)
    return below, position - below if position - below >= 1e-9 else 0.0


@kernel
def _gather(values: Floats, codes: Ints, rows: Ints, lowest: int, stops: RowsOut, grouped: FloatsOut) -> None:
    for row in rows:
        group = at(codes[at(row)] - lowest)
        grouped[at(stops[group])] = values[at(row)]
        stops[group] += abs(values[at(row)]) < math.inf


@inlined
def _partition(values: FloatsOut, low: int, high: int, pivot: float) -> int:
    """Move the values below the pivot to the front, and return where they end. It has no branch to mispredict."""
    end = low
    for place in range(at(low), at(high)):
        value = values[place]
        values[place] = values[at(end)]
        values[at(end)] = value
        end += value < pivot
    return end


@kernel
def _select(values: FloatsOut, starts: Rows, stops: Rows, probability: float, fewest: int, out: FloatsOut) -> None:
    draw = 1
    for group in range(len(stops)):
        low, high = starts[group], stops[group]
        if high - low < fewest:
            out[group] = math.nan
            continue
        below, fraction = _position(high - low, probability)
        wanted, above = low + below, math.inf  # the least value from `high` on
        while high - low > 1:
            # The median of three, one of them drawn at random so that no order of the rows is slow.
            draw = (draw * 1664525 + 1013904223) & 0x7FFFFFFF
            a, b, c = values[at(low)], values[at(low + (draw * (high - low) >> 31))], values[at(high - 1)]
            pivot = max(min(a, b), min(max(a, b), c))
            end = _partition(values, low, high, pivot)
            if end == low:  # the pivot is the least, so part its ties from the rest
                end = _partition(values, low, high, np.nextafter(pivot, math.inf))
                if wanted < end:
                    for place in range(min(wanted + 1, high), high):
                        above = min(above, values[at(place)])
                    break
            if wanted < end:
                high, above = end, pivot
            else:
                low = end
        out[group] = values[wanted] + fraction * (above - values[wanted]) if fraction else values[wanted]


@inlined
def _tally(tree: IntsOut, rank: int, change: int) -> int:
    if not rank:
        return 0
    while rank < len(tree):
        tree[at(rank)] += change
        rank += rank & -rank
    return change


@inlined
def _rank_at(tree: IntsOut, place: int) -> int:
    rank, step = 0, len(tree) >> 1
    while step:
        count = tree[at(rank + step)]
        passes = count <= place
        rank, place, step = rank + step * passes, place - count * passes, step >> 1
    return rank


@kernel
def _slide(
    keys: Rows,
    ranks: Ints,
    ordered: Floats,
    first: int,
    last: int,
    probability: float,
    fewest: int,
    tree: IntsOut,
    out: FloatsOut,
) -> None:
    # A Fenwick tree counts the window's values by their ranks, which run from 1, and are 0 where there is no value.
    start = stop = count = 0
    for row in range(len(keys)):
        while stop < len(keys) and keys[stop] <= keys[row] + last:
            count += _tally(tree, ranks[stop], 1)
            stop += 1
        while start < stop and keys[start] < keys[row] + first:
            count += _tally(tree, ranks[start], -1)
            start += 1
        if count < fewest:
            out[row] = math.nan
            continue
        below, fraction = _position(count, probability)
        out[row] = ordered[_rank_at(tree, below)]
        if fraction:
            out[row] += fraction * (ordered[_rank_at(tree, below + 1)] - out[row])
