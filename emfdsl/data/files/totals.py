"""Rows that total other rows. The numbers decide, since Total is also a company."""

from typing import NamedTuple

import numpy as np

from emfdsl.numerics.jit import Floats

MEAN_LABEL = r"(?i)^(?:mean|average|avg\.?):?$"
TOTAL_LABEL = (
    r"(?i)(?:^|[^a-z])(?:sub)?total(?:s|e|es|t)?(?:$|[^a-z])|gesamt|合[计計]|[总總]计|[Ии]того|[Вв]сего"
    r"|^(?:sum|summe|summa|suma|totaal|all|all .+|world|overall|aggregate|ensemble|mean|average|avg\.?):?$"
)
_FEWEST_ROWS = 3  # below which a sum in one column could be chance
_FEWEST_COLUMNS = 2  # that must add up, in a row that is not labelled as a total
_MOST_CLOSING_ROWS = 5
_MOST_DECIMALS = 6


class _Groups(NamedTuple):
    """Of some groups of rows, with a row for each group and a column for each column."""

    sums: Floats
    largest: Floats  # in size
    counts: Floats  # of values
    rows: np.ndarray

    @classmethod
    def ending_at(cls, ends: np.ndarray, numbers: Floats, counted: np.ndarray) -> "_Groups":
        """The `counted` rows after each of `ends`, up to the next."""
        starts, rows = np.append(0, ends[:-1] + 1), slice(ends[-1] + 1)
        known = counted[rows, None] & np.isfinite(numbers[rows])
        values = np.where(known, numbers[rows], 0)
        return cls(
            np.add.reduceat(values, starts),
            np.maximum.reduceat(np.abs(values), starts),
            np.add.reduceat(known, starts, dtype=float),
            np.add.reduceat(counted[rows], starts, dtype=np.int64)[:, None],
        )


class _Evidence(NamedTuple):
    """For each row that may be a total."""

    in_most_columns: np.ndarray
    telling_columns: np.ndarray  # how many hold a sum that is larger than any of its parts

    @classmethod
    def of(cls, totals: Floats, groups: _Groups, units: Floats, are_means: bool = False) -> "_Evidence":
        if are_means:
            agree = np.abs(totals - groups.sums / np.maximum(groups.counts, 1)) <= units + 1e-9 * np.abs(totals)
        else:
            # Parts and total are rounded apart. The cap keeps small sums of coarse numbers from matching by chance.
            rounding = np.minimum(units * (groups.counts + 1) / 2, 0.01 * np.abs(totals))
            agree = np.abs(totals - groups.sums) <= rounding + 1e-9 * np.abs(totals)
        filled = np.isfinite(totals) & (totals != 0)
        agree &= filled
        telling = agree & (np.abs(totals) > groups.largest) & (groups.counts >= _FEWEST_ROWS)
        return cls(2 * agree.sum(axis=1) > filled.sum(axis=1), telling.sum(axis=1))

    @property
    def bears_out_a_label(self) -> np.ndarray:
        return self.in_most_columns | (self.telling_columns > 0)


def outweighs(last: Floats, first: Floats) -> bool:
    """Whether the last row is large enough to be the total of a table that begins with the `first` rows."""
    first = np.nan_to_num(first)
    least = np.where((first >= 0).all(axis=0), 0.99 * first.sum(axis=0), np.abs(first).max(axis=0, initial=0))
    return bool((np.abs(last) > least).sum() >= _FEWEST_COLUMNS)


def find_totals(numbers: Floats, label_of_row: np.ndarray, are_means: np.ndarray) -> np.ndarray:
    """Which rows are totals. `label_of_row` is -1, or else picks from `are_means`, which describes the labels."""
    units = np.array([_last_place(column) for column in numbers.T])
    labelled = label_of_row >= 0
    totals = np.zeros(len(numbers), bool)
    for order in (slice(None), slice(None, None, -1)):  # a total follows its parts, or else heads them
        if not totals.any():
            totals[order] = _subtotals(numbers[order], label_of_row[order], units)
    closing = min(int(np.argmin(labelled[::-1])), _MOST_CLOSING_ROWS)
    first = len(numbers) - max(closing, 1)
    counted = ~totals
    counted[first:] = False
    above = _Groups.ending_at(np.array([first]), numbers, counted)
    for row in range(first, len(numbers)):
        label = label_of_row[row]
        evidence = _Evidence.of(numbers[[row]], above, units, are_means=label >= 0 and are_means[label])
        telling, in_most_columns = evidence.telling_columns[0], evidence.in_most_columns[0]
        if label < 0:  # a region's name, or none
            totals[row] |= in_most_columns and telling >= _FEWEST_COLUMNS
        elif label not in label_of_row[counted]:  # or else it is a name, as it was above
            totals[row] |= evidence.bears_out_a_label[0] and above.rows[0, 0] >= _FEWEST_ROWS
        else:
            totals[row] |= in_most_columns and telling > 0
    return totals


def _subtotals(numbers: Floats, label_of_row: np.ndarray, units: Floats) -> np.ndarray:
    """The labelled rows that total those since the one before. Most must: in a long panel, some would by chance."""
    labelled = label_of_row >= 0
    ends = np.flatnonzero(labelled)
    if not len(ends):
        return labelled
    groups = _Groups.ending_at(ends, numbers, ~labelled)
    borne_out = _Evidence.of(numbers[ends], groups, units).bears_out_a_label
    sizes = groups.rows[:, 0]
    tested = (sizes > 0).sum() + (sizes[0] == 0)  # a grand total follows the last subtotal at once
    if 2 * borne_out.sum() <= tested or not (sizes[borne_out] > 1).any():
        return np.zeros_like(labelled)
    return np.isin(label_of_row, label_of_row[ends[borne_out]])


def _last_place(column: Floats) -> float:
    """The unit that the numbers were rounded to."""
    values = column[np.isfinite(column)][:1000]
    return next((10.0**-places for places in range(_MOST_DECIMALS) if (values.round(places) == values).all()), 0.0)
