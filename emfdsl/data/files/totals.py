"""Rows that total other rows. The numbers decide, since Total is also a company."""

from typing import NamedTuple

import numpy as np

from emfdsl.numerics.jit import Floats

STATISTIC_LABEL = r"(?i)^(?:mean|average|avg|median|std?\.? ?dev|std|standard deviation|minimum|maximum)[.:]?$"
TOTAL_LABEL = (
    r"(?i)(?:^|[^a-z])(?:sub)?total(?:s|e|es|t)?(?:$|[^a-z])|gesamt|合[计計]|[总總]计|итого|всего"
    rf"|^(?:sum|summe|summa|suma|totaal|all|all .+|world|overall|aggregate|ensemble):?$|{STATISTIC_LABEL}"
)
_FEWEST_ROWS = 3  # below which a sum in one column could be chance
_FAR_LARGER = 4  # times the largest part
_MOST_CLOSING_ROWS = 7
_MOST_DECIMALS = 6


class _Groups(NamedTuple):
    """Of some groups of rows, with a row for each group and a column for each column."""

    sums: Floats
    largest: Floats  # in size
    counts: Floats  # of values

    @classmethod
    def ending_at(cls, ends: np.ndarray, numbers: Floats, counted: np.ndarray) -> "_Groups":
        """The `counted` rows after each of `ends`, up to the next."""
        starts, rows = np.append(0, ends[:-1] + 1), slice(ends[-1] + 1)
        known = counted[rows, None] & np.isfinite(numbers[rows])
        values = np.where(known, numbers[rows], 0)
        sums, largest = np.add.reduceat(values, starts), np.maximum.reduceat(np.abs(values), starts)
        return cls(sums, largest, np.add.reduceat(known, starts, dtype=float))


class _Evidence:
    """How each of some rows compares with its group. `units` are what the columns were rounded to."""

    def __init__(self, totals: Floats, groups: _Groups, units: Floats) -> None:
        size, noise = np.abs(totals), 1e-9 * np.abs(totals)
        self._filled = np.isfinite(totals) & (totals != 0)
        # Parts and total are rounded apart. The cap keeps small sums of coarse numbers from matching by chance.
        rounding = np.minimum(units * (groups.counts + 1) / 2, 0.01 * size)
        sums = self._filled & (np.abs(totals - groups.sums) <= rounding + noise)
        telling = sums & (size > groups.largest) & (groups.counts >= _FEWEST_ROWS)
        far_larger = (size > _FAR_LARGER * groups.largest) & (groups.counts > _FAR_LARGER)
        self.telling_columns = telling.sum(axis=1)
        self.adds_up = self._in_most(sums)
        # Columns of ratios do not add up, so one column may have to do, if it cannot be chance.
        in_some = (self.telling_columns > 0) & (3 * sums.sum(axis=1) >= self._filled.sum(axis=1))
        self.bears_out_a_label = self.adds_up | in_some | (telling & far_larger).any(axis=1)
        self.has_further_parts = self._in_most(far_larger & (size > np.abs(groups.sums)))  # unlisted or withheld
        self.averages = self._in_most(np.abs(totals - groups.sums / np.maximum(groups.counts, 1)) <= units + noise)

    def _in_most(self, holds: np.ndarray) -> np.ndarray:
        return 2 * (holds & self._filled).sum(axis=1) > self._filled.sum(axis=1)


def columns_outweighed(last: Floats, first: Floats) -> int:
    """In how many columns the last row is large enough to be the total of a table that begins with the `first`."""
    first = np.nan_to_num(first)
    least = np.where((first >= 0).all(axis=0), 0.99 * first.sum(axis=0), np.abs(first).max(axis=0, initial=0))
    return int((np.abs(last) > least).sum())


def find_totals(numbers: Floats, label_of_row: np.ndarray, are_statistics: np.ndarray, fewest_sums: int) -> np.ndarray:
    """Which rows are totals.

    `label_of_row` is -1 where nothing calls the row a total, and otherwise a place in `are_statistics`. A last row
    with no such label must add up in `fewest_sums` columns.
    """
    units = np.array([_last_place(column) for column in numbers.T])
    labelled = label_of_row >= 0
    totals = _subtotals(numbers, label_of_row, units)
    if labelled[0] and not totals.any():  # totals may also head their parts
        totals = _subtotals(numbers[::-1], label_of_row[::-1], units)[::-1]
    first = len(numbers) - int(np.clip(np.argmin(labelled[::-1]), 1, _MOST_CLOSING_ROWS))
    counted = ~totals
    counted[first:] = False
    if counted.sum() < _FEWEST_ROWS:
        return totals
    above = _Groups.ending_at(np.array([first]), numbers, counted)
    for row in range(first, len(numbers)):
        label, evidence = label_of_row[row], _Evidence(numbers[[row]], above, units)
        if label < 0 or label in label_of_row[counted]:  # a region's name, or a firm's that is found above too
            is_total = evidence.adds_up & (evidence.telling_columns >= (fewest_sums if label < 0 else 1))
        elif are_statistics[label]:
            is_total = evidence.averages | totals[first:row].any()
        else:
            is_total = evidence.bears_out_a_label | evidence.has_further_parts
        totals[row] |= is_total[0]
    return totals


def _subtotals(numbers: Floats, label_of_row: np.ndarray, units: Floats) -> np.ndarray:
    """The labelled rows that total those since the one before. Most must: in a long panel, some would by chance."""
    labelled = label_of_row >= 0
    ends = np.flatnonzero(labelled)
    if not len(ends):
        return labelled
    borne_out = _Evidence(numbers[ends], _Groups.ending_at(ends, numbers, ~labelled), units).bears_out_a_label
    sizes = np.diff(ends, prepend=-1) - 1
    tested = (sizes > 0).sum() + (sizes[0] == 0)  # a grand total follows the last subtotal at once
    if 2 * borne_out.sum() <= tested or not (sizes[borne_out] > 1).any():
        return np.zeros_like(labelled)
    return np.isin(label_of_row, label_of_row[ends[borne_out]])


def _last_place(column: Floats) -> float:
    """The unit that the numbers were rounded to."""
    values = column[np.isfinite(column)][:1000]
    return next((10.0**-places for places in range(_MOST_DECIMALS) if (values.round(places) == values).all()), 0.0)
