"""What text files and workbooks share: their cells are text until they are typed, and some rows may be totals.

Rows that total other rows. The numbers decide, since Total is also a company."""

from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from emfdsl.data.columns import Column
from emfdsl.data.files.base import FileSource, encode
from emfdsl.data.files.cells import Spelling, matching, numbers_among, parse_column
from emfdsl.data.files.layout import Layout, Row, is_value
from emfdsl.data.files.options import ReadOptions
from emfdsl.errors import counted, listed
from emfdsl.numerics.jit import Floats
from emfdsl.numerics.threads import threads_for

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


_MOST_LABEL_COLUMNS = 4
_MOST_SUMMED_COLUMNS = 12


class Cells(NamedTuple):
    columns: list[pa.ChunkedArray]
    last_row: Row
    notes: tuple[str, ...]


class UntypedFile(FileSource):
    """`_read_header` sets the layout and the spelling."""

    _layout: Layout
    _spelling: Spelling

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._options = options
        self._totals: tuple[np.ndarray, tuple[str, ...]] | None = None
        super().__init__(path)

    @abstractmethod
    def _read_cells(self, positions: list[int]) -> Cells: ...

    def _read_columns(self, positions: list[int]) -> list[Column]:
        cells = self._read_cells(positions)
        if self._totals is None:
            self._totals = self._find_totals(cells.last_row)
        totals, notes_on_totals = self._totals
        notes = (*self._layout.notes(self.path.name, self._options), *cells.notes, *notes_on_totals)

        def parse(texts: pa.ChunkedArray, position: int) -> Column:
            column = parse_column(
                texts.filter(~totals) if totals.any() else texts, self.names[position], self._spelling
            )
            return replace(column, notes=(*notes, *column.notes))

        with ThreadPoolExecutor(threads_for(self.path.stat().st_size)) as pool:
            return list(pool.map(parse, cells.columns, positions))

    def _find_totals(self, last_row: Row) -> tuple[np.ndarray, tuple[str, ...]]:
        """Which rows are totals, whichever columns are read. The first rows and the last show whether to look."""
        layout, none = self._layout, (np.zeros(0, bool), ())
        naming = [at for at in range(len(self.names)) if not at or at not in layout.value_columns]
        naming = naming[:_MOST_LABEL_COLUMNS]
        summed = sorted(layout.value_columns - {0})[-_MOST_SUMMED_COLUMNS:]
        if not summed or not self._may_have_totals(last_row, naming, summed):
            return none
        columns = self._read_cells([*naming, *summed]).columns
        labels, label_of_row = _labels(columns[: len(naming)])
        numbers = self._numbers(columns[len(naming) :])
        totals = find_totals(numbers, label_of_row, matching(labels, STATISTIC_LABEL), _fewest_sums(last_row))
        if not totals.any():
            return none
        first = [column[int(totals.argmax())].as_py() or "" for column in columns[: len(naming)]]
        which = int(np.argmax(matching(pa.array(first), TOTAL_LABEL)))
        if (name := self.names[naming[which]]) in self._options.text:
            return none
        return totals, (
            f"Left out of {self.path.name}, as the total of other rows: {counted(int(totals.sum()), 'row')} "
            f"(row {listed(np.flatnonzero(totals) + 1, most=4)} of the table). To keep such rows, read it as "
            f"{self._options.offer(self.path.name, text=(*self._options.text, name))}.",
        )

    def _may_have_totals(self, last_row: Row, naming: list[int], summed: list[int]) -> bool:
        rows = [row for row in (*self._layout.sample, last_row) if len(row.cells) == len(self.names)]

        def cells_in(columns: list[int]) -> pa.Array:
            return pa.array([row.cells[at].strip() for row in rows for at in columns], pa.string())

        if matching(cells_in(naming), TOTAL_LABEL).any():
            return True
        if not rows or is_value(last_row.key):
            return False
        numbers = numbers_among(cells_in(summed), self._spelling.decimal_mark or ".").reshape(len(rows), -1)
        # A short table's sample holds its last row too.
        return columns_outweighed(numbers[-1], numbers[:-2]) >= _fewest_sums(last_row)

    def _numbers(self, columns: list[pa.ChunkedArray]) -> Floats:
        encoded = map(encode, columns)
        mark = self._spelling.decimal_mark or "."
        return np.column_stack([numbers_among(texts, mark)[text_of_row] for texts, text_of_row in encoded])


def _fewest_sums(last_row: Row) -> int:
    """The columns in which a row must add up if nothing calls it a total: more, if it has a name of its own."""
    return 2 if last_row.key else 1


def _labels(columns: list[pa.ChunkedArray]) -> tuple[pa.Array, np.ndarray]:
    """The columns' distinct texts, and for each row the one that calls it a total, or -1."""
    labels, label_of_row = pa.array([], pa.string()), np.full(len(columns[0]), -1)
    for texts, text_of_row in map(encode, columns):
        labelled = matching(texts, TOTAL_LABEL)[text_of_row]
        label_of_row[labelled] = len(labels) + text_of_row[labelled]
        labels = pa.concat_arrays([labels, texts])
    return labels, label_of_row
