"""Aggregates and regressions, by group and over windows.

Each is a state that takes a row, merges with another and gives its statistics. A state is a few numbers, all zero at
first, of which the first counts its rows. The drivers are compiled once for each state and number of columns. They
share this file with the states because numba renews a stored kernel only when the kernel's own file changes.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emfdsl.numerics.codes import Codes, group_ranges, rows_in_groups
from emfdsl.numerics.jit import (
    Array,
    FloatColumns,
    Ints,
    Matrix,
    MatrixOut,
    Rows,
    at,
    inlined,
    kernel_for,
    on_stack,
)
from emfdsl.numerics.threads import parallel_map, row_blocks
from emfdsl.numerics.timeline import Timeline, Window

_Row = np.uint64

_COLLINEAR = 1e-11  # the share of a regressor's squares below which what the others leave of it is rounding
_CONSTANT = 1e-26  # likewise of its squares about zero
_BATCH = 512  # rows
_CACHED = 1 << 18  # numbers that stay in a core's cache


class State(NamedTuple):
    """`k` is the number of columns. The drivers count the rows, and merge only states that have some."""

    take: Callable[[Array, FloatColumns, _Row], None]  # the state, the columns and a row
    merge: Callable[[Array, Array, int], None]  # the state, another, and k
    answer: Callable[[Array, int, Array], None]  # the state, which it may overwrite; k; and where the statistics go
    fixed_size: int = 0  # unless it holds moments

    def size(self, k: int) -> int:
        return self.fixed_size or _cell(k, k, 0)


@inlined
def _take_sum(state: Array, columns: FloatColumns, row: _Row) -> None:
    value, weight = columns[0][row], columns[-1][row] if len(columns) > 1 else 1.0
    state[1] += weight * value
    state[2] += weight
    # The value that all the rows share, if they do: a constant's mean must be that constant, to the last digit.
    state[3] = value if state[0] == 0 or state[3] == value else math.nan


@inlined
def _merge_sums(state: Array, other: Array, k: int) -> None:
    state[1] += other[1]
    state[2] += other[2]
    state[3] = state[3] if state[3] == other[3] else math.nan


@inlined
def _answer_sum(state: Array, k: int, found: Array) -> None:
    found[0], found[1] = state[0], state[1]
    found[2] = state[1] / state[2] if math.isnan(state[3]) or state[2] == 0 else state[3]


@inlined
def _take_return(state: Array, columns: FloatColumns, row: _Row) -> None:
    state[1] = (state[1] if state[0] else 1.0) * (1 + columns[0][row])


@inlined
def _merge_returns(state: Array, other: Array, k: int) -> None:
    state[1] *= other[1]


@inlined
def _answer_return(state: Array, k: int, found: Array) -> None:
    found[0] = state[1] - 1


@inlined
def _take_least(state: Array, columns: FloatColumns, row: _Row) -> None:
    if state[0] == 0 or columns[1][row] < state[2]:
        state[1], state[2] = columns[0][row], columns[1][row]


@inlined
def _merge_least(state: Array, other: Array, k: int) -> None:
    if other[2] < state[2]:
        state[1], state[2] = other[1], other[2]


@inlined
def _answer_least(state: Array, k: int, found: Array) -> None:
    found[0] = state[1]


# Moments are sums and cross-products about an origin, which is one of the state's own rows. So a large mean costs no
# digits, and a constant has no spread at all. After the count come k origins, k sums and the lower triangle.


@inlined
def _cell(k: int, a: int, b: int) -> int:
    return 1 + 2 * k + a * (a + 1) // 2 + b


@inlined
def _take_moments(state: Array, columns: FloatColumns, row: _Row) -> None:
    k = len(columns)
    if state[0] == 0:
        for a in range(k):
            state[1 + a] = columns[a][row]
    for a in range(k):
        deviation = columns[a][row] - state[1 + a]
        state[1 + k + a] += deviation
        for b in range(k):  # whole loops with a test are unrolled, and those over a triangle are not
            if b <= a:
                state[_cell(k, a, b)] += deviation * (columns[b][row] - state[1 + b])


@inlined
def _merge_moments(state: Array, other: Array, k: int) -> None:
    for a in range(k):
        shift = other[1 + a] - state[1 + a]
        moved = other[1 + k + a] + other[0] * shift
        state[1 + k + a] += moved
        for b in range(k):
            if b <= a:
                cell = _cell(k, a, b)
                state[cell] += other[cell] + moved * (other[1 + b] - state[1 + b]) + shift * other[1 + k + b]


@inlined
def _centre(state: Array, k: int) -> None:
    """The origins become the means, and the cross-products are taken about them."""
    share = 1 / state[0]
    for a in range(k):
        offset = state[1 + k + a] * share
        state[1 + a] += offset
        for b in range(k):
            if b <= a:
                state[_cell(k, a, b)] -= offset * state[1 + k + b]


@inlined
def _answer_spread(state: Array, k: int, found: Array) -> None:
    _centre(state, k)
    variance = max(state[_cell(k, 0, 0)], 0.0) / (state[0] - 1)
    found[0], found[1], found[2] = state[1], math.sqrt(variance), variance


@inlined
def _answer_pair(state: Array, k: int, found: Array) -> None:
    _centre(state, k)
    cross, scale = state[_cell(k, 1, 0)], math.sqrt(state[_cell(k, 0, 0)] * state[_cell(k, 1, 1)])
    found[0] = cross / (state[0] - 1)
    found[1] = max(-1.0, min(cross / scale, 1.0)) if scale > 0 else math.nan


@inlined
def _answer_regression(state: Array, k: int, found: Array) -> None:
    _centre(state, k)
    _solve(state, k, state[0] - k, found)


@inlined
def _answer_through_origin(state: Array, k: int, found: Array) -> None:
    _centre(state, k)
    for a in range(k):
        for b in range(a + 1):
            state[_cell(k, a, b)] += state[0] * state[1 + a] * state[1 + b]
    _solve(state, k, state[0] - k + 1, found)


@inlined
def _solve(state: Array, k: int, freedom: float, found: Array) -> None:
    """The last column on the others, by symmetric elimination and back substitution."""
    y, identified = k - 1, True
    total = state[_cell(k, y, y)]
    for a in range(k):
        found[a] = _COLLINEAR * state[_cell(k, a, a)] + _CONSTANT * state[0] * state[1 + a] ** 2
    varies = total > found[y]
    for pivot in range(y):
        identified &= state[_cell(k, pivot, pivot)] > found[pivot]
        inverse = 1 / state[_cell(k, pivot, pivot)]
        for a in range(y, 0, -1):
            if a > pivot:
                ratio = state[_cell(k, a, pivot)] * inverse
                for b in range(1, k):
                    if pivot < b <= a:
                        state[_cell(k, a, b)] -= ratio * state[_cell(k, b, pivot)]
                state[_cell(k, a, pivot)] = ratio
    intercept = state[1 + y]
    for a in range(y - 1, -1, -1):
        slope = state[_cell(k, y, a)]
        for b in range(1, y):
            if b > a:
                slope -= state[_cell(k, b, a)] * found[b]
        found[a] = slope
        intercept -= slope * state[1 + a]
    residual = state[_cell(k, y, y)]
    residual = residual if residual > 1e-14 * total else 0.0  # an exact fit, but for rounding
    found[y] = intercept
    found[k] = math.sqrt(residual / freedom) if freedom > 0 else math.nan
    found[k + 1] = 1 - residual / total if varies else math.nan
    if not identified:
        for a in range(k + 2):
            found[a] = math.nan


_of_moments = functools.partial(State, _take_moments, _merge_moments)

# Each with its columns, and then its statistics.
SUM = State(_take_sum, _merge_sums, _answer_sum, 4)  # x and any weights: the count, sum and mean
COMPOUND = State(_take_return, _merge_returns, _answer_return, 2)
LEAST = State(_take_least, _merge_least, _answer_least, 3)  # x and an order: the x that comes first in it
SPREAD = _of_moments(_answer_spread)  # x: the mean, standard deviation and variance
PAIR = _of_moments(_answer_pair)  # x and y: the covariance and correlation
REGRESSION = _of_moments(_answer_regression)  # regressors and outcome: the slopes, intercept, sigma and R-squared
THROUGH_ORIGIN = _of_moments(_answer_through_origin)  # likewise, where the intercept is to be ignored


@dataclass(frozen=True)
class Reduction:
    """Some statistics of a state, over the rows that have a value in every column."""

    state: State
    columns: FloatColumns
    wanted: tuple[int, ...] = (0,)
    fewest: int = 1
    otherwise: float = math.nan  # the answer from fewer rows

    def by_group(self, groups: Codes) -> Matrix:
        """Statistics by groups."""
        out = np.empty((len(self.wanted), groups.count))

        def of_range(own: range) -> None:
            self._drivers.answer_groups(self._states(groups.values, own), *self._asking(), own.start, out)

        work = len(groups.values) * len(self.columns)
        parallel_map(of_range, group_ranges(groups, work), work)
        return out

    def by_window(self, timeline: Timeline, window: Window) -> Matrix:
        """Statistics by rows."""
        first, last = map(timeline.within_reach, window)

        def of_block(keys: Rows, columns: FloatColumns, offset: int, out: MatrixOut) -> None:
            longest = len(keys) if timeline.has_ties else min(len(keys), last - first + 1)
            stack = np.empty((longest + 1, self._size))
            self._drivers.slide(keys, columns, first, last, stack, *self._asking(), offset, out)

        return timeline.by_blocks(of_block, self.columns, len(self.wanted))

    def states(self, groups: Codes) -> Matrix:
        """A row for each group, of its rows here, which may be one partition's."""
        return self._states(groups.values, range(groups.count))

    def without_rows(self) -> "Reduction":
        """Enough to merge states, and to answer from them."""
        return replace(self, columns=tuple(np.empty(0) for _ in self.columns))

    def merged(self, states: Matrix, groups: Codes) -> Matrix:
        merged = np.zeros((groups.count, self._size))
        self._drivers.merge_groups(states, groups.values, merged)
        return merged

    def answers(self, states: Matrix) -> Matrix:
        """Statistics by states."""
        out = np.empty((len(self.wanted), len(states)))
        self._drivers.answer_groups(states, *self._asking(), 0, out)
        return out

    def _states(self, codes: Ints, groups: range) -> Matrix:
        states = np.zeros((len(groups), self._size))
        for block in row_blocks(len(codes)):
            columns, rows = tuple(each[block] for each in self.columns), rows_in_groups(codes[block], groups)
            self._drivers.take_groups(columns, codes[block], rows, groups.start, states)
        return states

    @property
    def _size(self) -> int:
        return self.state.size(len(self.columns))

    @property
    def _drivers(self) -> "_Drivers":
        return _drivers_of(self.state, len(self.columns))

    def _asking(self) -> tuple[Rows, int, float]:
        return np.array(self.wanted, np.int64), self.fewest, self.otherwise


@inlined
def _is_complete(columns: FloatColumns, row: _Row) -> bool:
    complete = True
    for a in range(len(columns)):
        complete &= abs(columns[a][row]) < math.inf
    return complete


@inlined
def _copy(source: Array, target: Array, size: int) -> None:
    for place in range(size):
        target[place] = source[place]


@inlined
def _clear(state: Array, size: int) -> None:
    for place in range(size):
        state[place] = 0.0


class _Drivers(NamedTuple):
    take_groups: Callable[..., float]
    merge_groups: Callable[..., None]
    answer_groups: Callable[..., None]
    slide: Callable[..., None]


@functools.cache
def _drivers_of(state: State, k: int) -> _Drivers:
    take, merge, answer, size = state.take, state.merge, state.answer, state.size(k)
    statistics = k + 2
    driver = kernel_for(answer.__name__, columns=k)

    @driver
    def take_groups(columns: FloatColumns, codes: Ints, rows: Ints, lowest: int, states: MatrixOut) -> float:
        fetched = 0.0  # returned only so that the reads are not optimised away
        state = on_stack(size)
        for first in range(0, len(rows), _BATCH):
            place, last = at(first), at(min(first + _BATCH, len(rows)) - 1)
            if states.size > _CACHED and abs(codes[rows[last]] - codes[rows[first]]) > _BATCH:
                for each in range(place, last):  # in so short a loop, the waits for memory overlap
                    ahead = states[at(codes[at(rows[each])] - lowest)]
                    fetched += ahead[0] + ahead[size // 2] + ahead[size - 1]
            while place <= last:  # a group's state stays in registers through a run of its rows
                code = codes[at(rows[place])]
                _copy(states[at(code - lowest)], state, size)
                while True:
                    if _is_complete(columns, at(rows[place])):
                        take(state, columns, at(rows[place]))
                        state[0] += 1
                    place += at(1)
                    if place > last or codes[at(rows[place])] != code:
                        break
                _copy(state, states[at(code - lowest)], size)
        return fetched

    @driver
    def merge_groups(states: Matrix, codes: Ints, merged: MatrixOut) -> None:
        for row in range(len(states)):
            state, other = merged[at(codes[row])], states[row]
            if not state[0]:
                _copy(other, state, size)
            elif other[0]:
                merge(state, other, k)
                state[0] += other[0]

    @driver
    def answer_groups(states: Matrix, wanted: Rows, fewest: int, otherwise: float, offset: int, out: MatrixOut) -> None:
        state, found = on_stack(size), on_stack(statistics)
        for group in range(len(states)):
            _copy(states[group], state, size)
            answer(state, k, found)
            for place in range(len(wanted)):
                out[place, offset + group] = found[wanted[place]] if states[group, 0] >= fewest else otherwise

    @driver
    def slide(
        keys: Rows,
        columns: FloatColumns,
        first: int,
        last: int,
        stack: MatrixOut,
        wanted: Rows,
        fewest: int,
        otherwise: float,
        offset: int,
        out: MatrixOut,
    ) -> None:
        # A window is a suffix of the rows before `split`, whose states are stacked, and the rows since. Nothing is ever
        # subtracted, so an outlier leaves no trace once it is out of the window, and each row is taken at most twice.
        start = split = stop = 0
        since, whole, found = on_stack(size), on_stack(size), on_stack(statistics)
        _clear(stack[0], size)
        _clear(since, size)
        for row in range(len(keys)):
            while start < len(keys) and keys[at(start)] < keys[row] + first:
                start += 1
            if start > split:
                split = stop = max(start, stop)
                _clear(since, size)
                _clear(whole, size)
                for depth in range(1, split - start + 1):
                    if _is_complete(columns, at(split - depth)):
                        take(whole, columns, at(split - depth))
                        whole[0] += 1
                    _copy(whole, stack[at(depth)], size)
            while stop < len(keys) and keys[at(stop)] <= keys[row] + last:
                if _is_complete(columns, at(stop)):
                    take(since, columns, at(stop))
                    since[0] += 1
                stop += 1
            suffix = stack[at(split - start)]
            is_enough = suffix[0] + since[0] >= fewest
            if is_enough:
                _copy(suffix, whole, size)
                if not suffix[0]:
                    _copy(since, whole, size)
                elif since[0]:
                    merge(whole, since, k)
                    whole[0] += since[0]
                answer(whole, k, found)
            for place in range(len(wanted)):
                out[place, at(offset + row)] = found[at(wanted[place])] if is_enough else otherwise

    return _Drivers(take_groups, merge_groups, answer_groups, slide)
