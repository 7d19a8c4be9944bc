"""Finding the intervals that hold each point, within groups, and the preferred row among several.

A choice is a row's number, or -1 for none. Where several rows tie it is below -1, and `one_of_tied` gives one of them.
"""

import heapq
from typing import NamedTuple

import numpy as np

from emfdsl.numerics.jit import Array, Ints, Rows, RowsOut, at, kernel
from emfdsl.numerics.threads import in_parts

_END = 2**63 - 1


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
        starts = np.multiply(self.groups, width, dtype=np.int64)
        starts += self.lows
        return starts, starts + np.where(self.groups < 0, 0, np.maximum(self.highs - self.lows, 0))


def one_of_tied(choices: Array) -> Array:
    return -2 - choices


def lacking_and_tied(choices: Rows) -> tuple[int, int]:
    """How many have no row, and how many have several."""
    lacking, tied = np.sum(in_parts(lambda part: _count_failures(choices[part]), len(choices)), axis=0).tolist()
    return lacking, tied


def best_in_groups(groups: Ints, count: int, ranks: Ints) -> Rows:
    """The choice of each group's row of highest rank."""
    choices = np.full(count, -1, np.int64)
    _choose_in_groups(groups, ranks, choices)
    return choices


def best_holding(points: Points, intervals: Intervals, count: int, ranks: Ints) -> Rows:
    """For each point, the choice of the interval of highest rank that holds it. There are `count` groups.

    The intervals' ends cut each group into segments, within which the choice is the same. It is made once for each
    segment, so a point costs one search however many intervals overlap.
    """
    starts, stops = intervals.on_one_line(points.width)
    order = np.argsort(starts) if (starts[1:] < starts[:-1]).any() else np.arange(len(starts))
    edges, choices = np.empty((2, 2 * len(order) + 2), np.int64)
    edges = edges[: _sweep(order, starts, stops, ranks, edges, choices)]
    firsts = np.searchsorted(edges, np.arange(count + 1) * points.width) - 1
    (groups, places, width), found = points, np.empty(len(points.groups), np.int64)
    in_parts(lambda part: _search(groups[part], places[part], width, edges, firsts, choices, found[part]), len(found))
    return found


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
def _count_failures(choices: Rows) -> tuple[int, int]:
    lacking = tied = 0
    for row in range(len(choices)):
        lacking, tied = lacking + (choices[row] == -1), tied + (choices[row] < -1)
    return lacking, tied


@kernel
def _choose_in_groups(groups: Ints, ranks: Ints, choices: RowsOut) -> None:
    for row in range(len(groups)):
        if groups[row] >= 0:
            choice = choices[at(groups[row])]
            best = max(choice, -2 - choice)
            if choice == -1 or ranks[row] > ranks[at(best)]:
                choices[at(groups[row])] = row
            elif ranks[row] == ranks[at(best)]:
                choices[at(groups[row])] = -2 - best


@kernel
def _sweep(order: Rows, starts: Rows, stops: Rows, ranks: Ints, edges: RowsOut, choices: RowsOut) -> int:
    # The intervals open in `order`. The best of those that are open is kept aside, and the others wait in a heap, from
    # which one that has closed is removed only when it comes to the top.
    waiting = [(0, 0) for _ in range(0)]  # empty, with a type that numba can see
    best, opened, count, edge = -1, 0, 0, -1
    while edge < _END:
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
    edges[count] = _END
    return count + 1


@kernel
def _search(groups: Ints, places: Ints, width: int, edges: Rows, firsts: Rows, choices: Rows, found: RowsOut) -> None:
    start, stop, choice = 0, 0, -1  # of the last segment, which in a sorted panel holds the next row too
    for row in range(len(groups)):
        if groups[row] < 0 or places[row] < 0:
            found[row] = -1
            continue
        key = groups[row] * width + places[row]
        if at(key - start) >= at(stop - start):
            segment = firsts[at(groups[row])]
            size = firsts[at(groups[row] + 1)] - segment + 1
            while size > 1:
                half = size >> 1
                segment += half & -np.int64(edges[at(segment + half)] <= key)  # a branch would be guessed wrong
                size -= half
            start, stop, choice = edges[at(segment)], edges[at(segment + 1)], choices[at(segment)]
        found[row] = choice
