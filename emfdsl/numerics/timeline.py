"""Rows in order of entity and period, for looking back in time without crossing an entity or a gap."""

import numpy as np

from emfdsl.errors import DataError
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, FloatsOut, Rows, RowsOut, at, kernel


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
