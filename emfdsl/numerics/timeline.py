"""Looking back in time without crossing an entity or a gap: lags, moving sums and rolling regressions."""

import math

import numpy as np

from emfdsl.errors import DataError, SpecError, counted
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, CubeOut, Floats, FloatsOut, Matrix, MatrixOut, Rows, RowsOut, at, kernel
from emfdsl.numerics.sums import Columns
from emfdsl.numerics.threads import BLOCK_ROWS, parallel_map, row_blocks


class Timeline:
    def __init__(self, ticks: Array, entities: Codes | None = None) -> None:
        """`ticks` numbers each row's period from 0. A row with a negative tick or entity stands outside time."""
        self._length, self._span = len(ticks), int(ticks.max(initial=0)) + 1
        keys = ticks.astype(np.int64)
        placed = ticks >= 0
        if entities is not None:
            if 2 * self._span * entities.count >= 2**63:
                raise DataError("The periods span too wide a range.", hint="Use dates, or number the periods 1, 2, 3.")
            keys += np.multiply(entities.values, 2 * self._span, dtype=np.int64)  # no shift reaches the next entity
            placed &= entities.values >= 0
        rows = None if placed.all() else np.flatnonzero(placed)
        keys = keys if rows is None else keys[rows]
        if (keys[1:] < keys[:-1]).any():
            order = np.argsort(keys)
            keys, rows = keys[order], order if rows is None else rows[order]
        self.keys, self._rows = keys, rows

    def ordered(self, values: Array) -> Array:
        """Values by row, in the timeline's order."""
        return values if self._rows is None else values[self._rows]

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
        return self.restored(sources if self._rows is None else np.append(self._rows, -1)[sources], -1)

    def bartlett_sums(self, ordered_values: Floats, lags: int) -> Floats:
        """For each row, the entity's previous `lags` periods added up with declining weights."""
        sums = np.empty(len(ordered_values))
        _add_trailing(self.keys, ordered_values, self.within_reach(lags), 1 / (lags + 1), sums)
        return sums


@kernel
def _find_shifted(keys: Rows, shift: int, sources: RowsOut) -> None:
    source = 0
    for row in range(len(keys)):
        wanted = keys[row] - shift
        while source < len(keys) - 1 and keys[at(source)] < wanted:
            source += 1
        sources[row] = source if keys[at(source)] == wanted else -1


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


def rolling_regressions(timeline: Timeline, columns: Columns, window: int, fewest: int) -> Matrix:
    """For each row, the last column on a constant and the others, over the `window` periods strictly before.

    Returns the slopes, then the residual variance, by row; NaN where under `fewest` periods have every value.
    """
    values = np.array([timeline.ordered(column) for column in columns])
    complete = np.isfinite(values).all(axis=0)
    keys = timeline.keys if complete.all() else timeline.keys[complete]
    values = values if complete.all() else np.compress(complete, values, axis=1)
    reach, width = timeline.within_reach(window), len(columns) + 1

    def of_block(block: slice) -> Matrix:
        out = np.full((len(columns), block.stop - block.start), np.nan)
        suffixes = np.empty((min(reach, len(keys)) + 1, width, width))
        start = int(np.searchsorted(keys, timeline.keys[block.start] - reach)) if len(timeline.keys) else 0
        work, point = np.empty((2, width, width)), np.ones(width)
        _roll(timeline.keys[block], keys, values, start, reach, fewest, suffixes, work, point, out)
        return out

    blocks = parallel_map(of_block, row_blocks(len(timeline.keys), 4 * BLOCK_ROWS), 10 * values.size)
    return np.array([timeline.restored(row, np.nan) for row in np.concatenate(blocks, axis=1)])


@kernel
def _roll(
    asked: Rows,
    keys: Rows,
    values: Matrix,
    first: int,
    reach: int,
    fewest: int,
    suffixes: CubeOut,
    work: CubeOut,
    point: FloatsOut,
    out: MatrixOut,
) -> None:
    # A window's cross-products are a suffix of the rows before `split` plus the rows since. Nothing is ever
    # subtracted, so an outlier leaves no trace once it is out of the window.
    width = len(point)
    since, gram = work[0], work[1]
    last = split = added = first
    for row in range(len(asked)):
        while last < len(keys) and keys[last] < asked[row]:
            last += 1
        while first < last and keys[first] < asked[row] - reach:
            first += 1
        if last - first < fewest:
            continue
        renew = first >= split
        if renew:
            split = added = last
            for a in range(width):
                for b in range(width):
                    since[a, b] = suffixes[0, a, b] = 0.0
        for step in range(last - first if renew else last - added):
            source = split - 1 - step if renew else added + step
            for a in range(1, width):
                point[a] = values[a - 1, source] - values[a - 1, split - 1]  # an origin within every such window
            for a in range(width):
                for b in range(a + 1):
                    if renew:
                        suffixes[step + 1, a, b] = suffixes[step, a, b] + point[a] * point[b]
                    else:
                        since[a, b] += point[a] * point[b]
        added = last
        for a in range(width):
            for b in range(a + 1):
                gram[a, b] = suffixes[split - first, a, b] + since[a, b]
            point[a] = gram[a, a]

        # Symmetric elimination, then back substitution.
        identified = True
        for pivot in range(width - 1):
            identified &= gram[pivot, pivot] > 1e-12 * point[pivot]
            for a in range(width - 1, pivot, -1):
                ratio = gram[a, pivot] / gram[pivot, pivot]
                for b in range(pivot + 1, a + 1):
                    gram[a, b] -= ratio * gram[b, pivot]
                gram[a, pivot] = ratio
        point[0] = 1.0
        if identified:
            for a in range(width - 2, 0, -1):
                slope = gram[width - 1, a]
                for b in range(a + 1, width - 1):
                    slope -= gram[b, a] * out[b - 1, row]
                out[a - 1, row] = slope
            out[width - 2, row] = gram[width - 1, width - 1] / (last - first - (width - 1))
