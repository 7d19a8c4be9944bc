"""Finding the intervals that hold each point, within groups, and the preferred row among several.

A choice is a row's number, or -1 for none. Where several rows tie it is below -1, and `one_of_tied` gives one of them.
"""

import heapq
from typing import NamedTuple

import numpy as np

from emfdsl.numerics.codes import rows_in_groups
from emfdsl.numerics.jit import Array, Ints, IntsOut, Rows, RowsOut, at, inlined, kernel
from emfdsl.numerics.threads import in_parts, parallel_map, row_blocks, threads_for

_END = 2**63 - 1
_BATCH = 256  # rows


class Points(NamedTuple):
    """Whole numbers from 0 up to `width`. A row whose group or place is -1 lies in no interval."""

    groups: Ints
    places: Ints
    width: int


class Intervals(NamedTuple):
    """Each holds its group's places from `lows` up to, but not including, `highs`."""

    groups: Ints
    lows: Ints
    highs: Ints

    def on_one_line(self, width: int) -> tuple[Rows, Rows]:
        """Their ends, with the groups laid one after another. One with no group is empty."""
        starts, stops = np.empty((2, len(self.groups)), np.int64)
        _lay_on_line(*self, width, starts, stops)
        return starts, stops


def one_of_tied(choices: Array) -> Array:
    return -2 - choices


def lacking_and_tied(choices: Ints) -> tuple[int, int]:
    """How many have no row, and how many have several."""
    lacking, tied = np.sum(in_parts(lambda part: _count_failures(choices[part]), len(choices)), axis=0).tolist()
    return lacking, tied


def best_in_groups(groups: Ints, count: int, ranks: Ints) -> Ints:
    """The choice of each group's row of highest rank."""
    choices = np.full(count, -1, np.int32)
    _choose_in_groups(groups, ranks, choices)
    return choices


def best_holding(points: Points, intervals: Intervals, count: int, ranks: Ints) -> Ints:
    """For each point, the choice of the interval of highest rank that holds it. There are `count` groups.

    The intervals' ends cut each group into segments, within which the choice is the same. It is made once for each
    segment, so a point costs one search however many intervals overlap.
    """
    (groups, places, width), found = points, np.empty(len(points.groups), np.int32)
    edges, choices = _segments(intervals, count, width, ranks)
    firsts = np.empty(count + 1, np.int64)
    _find_firsts(edges, width, firsts)
    in_parts(lambda part: _search(groups[part], places[part], width, edges, firsts, choices, found[part]), len(found))
    return found


def _segments(intervals: Intervals, count: int, width: int, ranks: Ints) -> tuple[Rows, Ints]:
    """Where each begins and the last ends, with the groups on one line; and the choice in each."""
    starts, stops = intervals.on_one_line(width)

    def of_groups(own: range) -> tuple[Rows, Ints]:
        rows = rows_in_groups(intervals.groups, own)
        if not _are_in_order(rows, starts):
            rows = rows[np.argsort(starts[rows])]
        edges, choices = np.empty(2 * len(rows) + 1, np.int64), np.empty(2 * len(rows) + 1, np.int32)
        made = _sweep(rows, starts, stops, ranks, own.start * width, own.stop * width, edges, choices)
        return edges[:made], choices[:made]

    work = 8 * len(starts)
    shares = (range(count)[each] for each in row_blocks(count, max(count // threads_for(work), 1)))
    edges, choices = zip(*parallel_map(of_groups, shares, work), strict=True)
    return np.concatenate([*edges, [_END]]), np.concatenate(choices)


class Pairs:
    """Every interval with every point that it holds. They are counted before any is listed."""

    def __init__(self, points: Points, intervals: Intervals) -> None:
        (rows,) = np.nonzero((points.groups >= 0) & (points.places >= 0))
        keys = points.groups[rows].astype(np.int64) * points.width + points.places[rows]
        order = np.argsort(keys, kind="stable")
        self._first, last = np.searchsorted(keys[order], intervals.on_one_line(points.width))
        self._points, self._sizes = rows[order], last - self._first
        self.count = int(self._sizes.sum())

    def rows(self) -> tuple[Rows, Rows]:
        """Those of the intervals, in order, and those of the points."""
        places = np.repeat(self._first - (np.cumsum(self._sizes) - self._sizes), self._sizes)
        places += np.arange(self.count)
        return np.repeat(np.arange(len(self._sizes)), self._sizes), self._points[places]


@kernel
def _count_failures(choices: Ints) -> tuple[int, int]:
    lacking = tied = 0
    for row in range(len(choices)):
        lacking, tied = lacking + (choices[row] == -1), tied + (choices[row] < -1)
    return lacking, tied


@kernel
def _choose_in_groups(groups: Ints, ranks: Ints, choices: IntsOut) -> None:
    for row in range(len(groups)):
        if groups[row] >= 0:
            choice = choices[at(groups[row])]
            best = max(choice, -2 - choice)
            if choice == -1 or ranks[row] > ranks[at(best)]:
                choices[at(groups[row])] = row
            elif ranks[row] == ranks[at(best)]:
                choices[at(groups[row])] = -2 - best


@kernel
def _lay_on_line(groups: Ints, lows: Ints, highs: Ints, width: int, starts: RowsOut, stops: RowsOut) -> None:
    for row in range(len(groups)):
        starts[row] = groups[row] * width + lows[row]
        stops[row] = starts[row] + (max(highs[row] - lows[row], 0) if groups[row] >= 0 else 0)


@kernel
def _are_in_order(rows: Ints, starts: Rows) -> bool:
    faults = 0
    for place in range(1, len(rows)):
        faults += starts[at(rows[at(place)])] < starts[at(rows[at(place - 1)])]
    return faults == 0


@kernel
def _sweep(
    order: Ints, starts: Rows, stops: Rows, ranks: Ints, edge: int, end: int, edges: RowsOut, choices: IntsOut
) -> int:
    # The intervals open in `order`. The best of those that are open is kept aside, and the others wait in a heap, from
    # which one that has closed is removed only when it comes to the top.
    waiting = [(0, 0) for _ in range(0)]  # empty, with a type that numba can see
    best, opened, count = -1, 0, 0
    while edge < end:
        if best >= 0 and stops[best] <= edge:
            best = heapq.heappop(waiting)[1] if waiting else -1
            continue
        if opened < len(order) and starts[order[opened]] <= edge:
            row, opened = order[opened], opened + 1
            if stops[row] <= edge:
                continue
            if best < 0 or ranks[row] > ranks[best]:
                best, row = row, best
            if row >= 0:
                heapq.heappush(waiting, (0 - ranks[row], row))
            continue
        while waiting and stops[waiting[0][1]] <= edge:
            heapq.heappop(waiting)
        edges[count], choices[count] = edge, best
        edge = starts[order[opened]] if opened < len(order) else _END
        if best >= 0:
            edge = min(edge, stops[best])
            if waiting and ranks[waiting[0][1]] == ranks[best]:
                edge, choices[count] = min(edge, stops[waiting[0][1]]), -2 - best
        count += 1
    return count


@kernel
def _find_firsts(edges: Rows, width: int, firsts: RowsOut) -> None:
    """The segment in which each group begins."""
    segment = 0
    for group in range(len(firsts)):
        while segment + 2 < len(edges) and edges[at(segment + 1)] <= group * width:
            segment += 1
        firsts[group] = segment


@inlined
def _bisect(edges: Rows, keys: Rows, segments: RowsOut, sizes: RowsOut, count: int) -> None:
    """Several keys in step and with no branch, so that their waits for memory overlap."""
    widest = 0
    for each in range(count):
        widest = max(widest, sizes[each])
    while widest > 1:
        for each in range(count):
            half = sizes[each] >> 1
            segments[each] += half & -np.int64(edges[at(segments[each] + half)] <= keys[each])
            sizes[each] -= half
        widest -= widest >> 1


@inlined
def _follow(
    groups: Ints, places: Ints, row: int, width: int, edges: Rows, choices: Ints, segment: int, found: IntsOut
) -> int:
    """In a sorted panel, each row lies in the last row's segment or in the next. Returns the first that does not."""
    group = groups[at(row - 1)]
    while True:
        low, high = max(edges[at(segment)] - group * width, 0), edges[at(segment + 1)] - group * width
        choice = choices[at(segment)]
        while row < len(groups) and groups[at(row)] == group and at(places[at(row)] - low) < at(high - low):
            found[at(row)] = choice
            row += 1
        if row == len(groups) or groups[at(row)] != group or places[at(row)] != high:
            return row
        segment += 1


@kernel
def _search(groups: Ints, places: Ints, width: int, edges: Rows, firsts: Rows, choices: Ints, found: IntsOut) -> None:
    rows, keys = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64)
    segments, sizes = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64)
    row = waiting = 0
    while row < len(groups):
        group = groups[at(row)]
        if (group | places[at(row)]) < 0:
            found[at(row)] = -1
        else:
            rows[waiting], keys[waiting] = row, group * width + places[at(row)]
            segments[waiting], sizes[waiting] = firsts[at(group)], firsts[at(group + 1)] - firsts[at(group)] + 1
            waiting += 1
        row += 1
        if waiting and (waiting == _BATCH or row == len(groups) or groups[at(row)] == group):
            _bisect(edges, keys, segments, sizes, waiting)
            for each in range(waiting):
                found[at(rows[each])] = choices[at(segments[each])]
            if rows[waiting - 1] == row - 1:
                row = _follow(groups, places, row, width, edges, choices, segments[waiting - 1], found)
            waiting = 0
