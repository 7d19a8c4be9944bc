"""Finding the intervals that hold each point, within groups, and the preferred row among several.

A choice is a row's number, or -1 for none. Where several rows tie it is below -1, and `one_of_tied` gives one of them.
"""

from typing import NamedTuple

import numpy as np

from emfdsl.numerics.codes import compacted
from emfdsl.numerics.jit import Array, Ints, Rows, RowsOut, at, kernel
from emfdsl.numerics.threads import in_parts


class Points(NamedTuple):
    """Whole numbers from 0 up to `width`. A row whose group or place is -1 lies in no interval."""

    groups: Ints
    places: Ints
    width: int


class Intervals(NamedTuple):
    """Each holds its group's places from `lows` up to, but not including, `highs`."""

    groups: Ints
    lows: Array
    highs: Array

    def on_one_line(self, width: int) -> tuple[Rows, Rows]:
        """Their ends, with the groups laid one after another. One with no group is empty."""
        offsets = self.groups.astype(np.int64) * width
        return offsets + self.lows, offsets + np.where(self.groups < 0, self.lows, np.maximum(self.lows, self.highs))


def one_of_tied(choices: Array) -> Array:
    return -2 - choices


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
    width = points.width + 1
    starts, stops = intervals.on_one_line(width)
    is_live = starts < stops
    edges = np.concatenate([starts[is_live], stops[is_live]])
    edges.sort()
    edges = edges[np.diff(edges, prepend=-1) > 0]
    group_starts = np.searchsorted(edges, np.arange(count + 1) * width)

    def search(groups: Ints, places: Ints, answers: Rows) -> Rows:
        found = np.empty(len(groups), np.int64)
        in_parts(
            lambda part: _search(groups[part], places[part], width, edges, group_starts, answers, found[part]),
            len(found),
        )
        return found

    segments = np.arange(len(edges) + 1)  # the first lies before every edge
    first, last = (search(intervals.groups, ends.astype(np.int32), segments) for ends in intervals[1:])
    by_rank = compacted(np.where(is_live, ranks, -1), int(ranks.max(initial=0)) + 1)[0].order()
    choices = np.full(len(segments), -1, np.int64)
    _choose_in_segments(by_rank, first, last, ranks, segments, choices)
    return search(points.groups, points.places, choices)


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
def _choose_in_segments(
    by_rank: Rows, first: Rows, last: Rows, ranks: Ints, skip_to: RowsOut, choices: RowsOut
) -> None:
    # From the highest rank down, a segment's first interval is its choice, and its second shows whether that is a tie.
    # After those it is skipped, so the work is linear.
    for row in by_rank[::-1]:
        segment = first[row]
        while segment < last[row]:
            if skip_to[segment] != segment:
                skip_to[segment] = skip_to[skip_to[segment]]
                segment = skip_to[segment]
                continue
            if choices[segment] == -1:
                choices[segment] = row
            else:
                if ranks[choices[segment]] == ranks[row]:
                    choices[segment] = -2 - choices[segment]
                skip_to[segment] = segment + 1
            segment += 1


@kernel
def _search(
    groups: Ints, places: Ints, width: int, edges: Rows, group_starts: Rows, answers: Rows, found: RowsOut
) -> None:
    for row in range(len(groups)):
        if groups[row] < 0 or places[row] < 0:
            found[row] = -1
            continue
        key, segment = groups[row] * width + places[row], group_starts[at(groups[row])]
        size = group_starts[at(groups[row] + 1)] - segment
        while size > 1:
            half = size >> 1
            segment += half if edges[at(segment + half - 1)] <= key else 0
            size -= half
        if size and edges[at(segment)] <= key:
            segment += 1
        found[row] = answers[at(segment)]
