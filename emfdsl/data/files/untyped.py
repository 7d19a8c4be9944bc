"""What text files and workbooks share: their cells are text until they are typed, and some rows may be totals.

The numbers decide which rows those are, since Total is also a company.
"""

import re
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emfdsl.data.columns import Column
from emfdsl.data.files.base import FileSource, distinct_texts
from emfdsl.data.files.cells import Spelling, numbers_among, parse_column
from emfdsl.data.files.layout import SHORT_STATISTIC_LABEL, STATISTIC_LABEL, Layout, Row, are_dates, is_value, is_word
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.missing_codes import matching
from emfdsl.errors import DataError, counted, listed
from emfdsl.language.nodes import Name
from emfdsl.numerics.jit import Floats
from emfdsl.numerics.threads import parallel_map

_TOTAL_LABEL = (
    r"(?i)(?:^|[^a-z])(?:sub)?total(?:s|e|es|t)?(?:$|[^a-z])|gesamt|合[计計]|[总總]计|итого|всего"
    rf"|^(?:sum|summe|summa|suma|totaal|all|all .+|world|overall|aggregate|ensemble):?$|{STATISTIC_LABEL}"
)
_PLAIN_TOTALS = ("Total", "TOTAL", "total", "Totals", "Grand Total", "Grand total", "GRAND TOTAL")
_FEWEST_ROWS = 3  # below which a sum in one column could be chance
_FAR_LARGER = 4  # times the largest part
_MOST_CLOSING_ROWS = 7
_MOST_UNDATED_ROWS = 30
_MOST_DECIMALS = 6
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

    @property
    def other_names(self) -> dict[str, str]:
        return self._layout.other_names(self.path.name, self._options)

    def _read_columns(self, positions: list[int]) -> list[Column]:
        cells = self._read_cells([*positions, 0])
        first_column = cells.columns.pop()
        if self._totals is None:
            found = self._find_totals(first_column, cells.last_row)
            self._refuse_undated_end(first_column, found[0])
            self._totals = found
        totals, notes_on_totals = self._totals
        notes = (*self._layout.notes(self.path.name, self._options), *cells.notes, *notes_on_totals)

        def parse(texts: pa.ChunkedArray, position: int) -> Column:
            column = parse_column(
                texts.filter(~totals) if totals.any() else texts, self.names[position], self._spelling
            )
            return replace(column, notes=(*notes, *column.notes))

        pairs = zip(cells.columns, positions, strict=True)
        return parallel_map(lambda pair: parse(*pair), pairs, self.path.stat().st_size)

    @property
    def _summed(self) -> list[int]:
        return sorted(self._layout.value_columns - {0})[-_MOST_SUMMED_COLUMNS:]

    def _refuse_undated_end(self, first_column: pa.ChunkedArray, totals: np.ndarray) -> None:
        """Rows below the last date may be statistics, if they have words for dates, or none and hold the means."""
        name, options = self.names[0], self._options
        is_dated = self._layout.is_dated
        if 0 not in self._layout.value_columns:  # a short table may have as many statistics as dates
            is_dated = are_dates([row.key for row in self._layout.sample[:_FEWEST_ROWS]])
        if not is_dated or not self._summed or name in options.text:
            return
        kept = ~totals if totals.any() else np.ones(len(first_column), bool)
        rows = np.flatnonzero(kept)[-_MOST_UNDATED_ROWS:]
        keys = [(first_column[row].as_py() or "").strip() for row in rows]
        count = next((count for count, key in enumerate(reversed(keys)) if is_value(key) or key[:1].isdigit()), 0)
        if not count or set(keys[-count:]) & set(options.missing_words):
            return
        rows, keys = rows[-count:], keys[-count:]
        words = list(dict.fromkeys(filter(None, keys)))
        numbers = self._numbers(self._read_cells(self._summed).columns)
        kept[rows] = False
        is_named = any(is_word(word) or re.match(SHORT_STATISTIC_LABEL, word) for word in words)
        if np.isnan(numbers[rows]).all() or not (is_named or _has_means(numbers[rows], numbers[kept])):
            return
        shown = [
            f"`{key or '(no date)'}: {', '.join(f'{value:.6g}' for value in numbers[row, :3])}`"
            for key, row in zip(keys, rows, strict=True)
        ]
        spelling = self._spelling
        offer = spelling.offer(missing=(*options.missing, *words)) if words else spelling.offer_as_text(name)
        raise DataError(
            f"Below its last date, the table in {self.path.name} has what may be statistics of the rows above: "
            f"{listed(shown)}.",
            hint=f"Delete those rows, or read the file as {offer}, which keeps them. "
            f"If they are not data, also add `where(!missing({Name(name)}))`.",
        )

    def _find_totals(self, first_column: pa.ChunkedArray, last_row: Row) -> tuple[np.ndarray, tuple[str, ...]]:
        """Which rows are totals, whichever columns are read, and a note on them."""
        layout, none = self._layout, (np.zeros(0, bool), ())
        naming = [at for at in range(len(self.names)) if not at or at not in layout.value_columns]
        naming = naming[:_MOST_LABEL_COLUMNS]
        summed = self._summed
        if not summed or not self._may_have_totals(first_column, last_row, naming, summed):
            return none
        columns = self._read_cells([*naming, *summed]).columns
        labels = _Labels.of(columns[: len(naming)])
        totals, doubtful = _totals_among(self._numbers(columns[len(naming) :]), labels)
        if not (found := doubtful if doubtful.any() else totals).any():
            return none
        row = int(found.argmax())
        texts = [(column[row].as_py() or "").strip() for column in columns[: len(naming)]]
        which = int(np.argmax(matching(pa.array(texts), _TOTAL_LABEL)))
        if (name := self.names[naming[which]]) in self._options.text:
            return none
        offer = self._spelling.offer_as_text(name)
        if doubtful.any():
            raise DataError(
                f"Row {row + 1:,} of the table in {self.path.name} is called {texts[which]} and exceeds all the "
                "others together, but it is not their sum.",
                hint=f"Read the file as {offer}, which keeps every row. "
                f'If that one is a total, also add `where({Name(name)} != "{texts[which]}")`.',
            )
        return totals, (
            f"Left out of {self.path.name}, as the total of other rows: {counted(int(totals.sum()), 'row')} "
            f"(row {listed(np.flatnonzero(totals) + 1, most=4)} of the table). To keep such rows, read it as {offer}.",
        )

    def _may_have_totals(self, first_column: pa.ChunkedArray, last: Row, naming: list[int], summed: list[int]) -> bool:
        """A cheap look at the first column, the first rows and the last."""
        rows = [row for row in (*self._layout.sample, last) if len(row.cells) == len(self.names)]

        def cells_in(columns: list[int]) -> pa.Array:
            return pa.array([row.cells[at].strip() for row in rows for at in columns], pa.string())

        if matching(cells_in(naming), _TOTAL_LABEL).any() or re.match(SHORT_STATISTIC_LABEL, last.key):
            return True
        if not rows or is_value(last.key):
            return False
        numbers = numbers_among(cells_in(summed), self._spelling.decimal_mark or ".").reshape(len(rows), -1)
        return (
            _could_total(numbers[-1], numbers[:-2], bool(last.key))  # a short table's sample holds its last row too
            or _could_total(numbers[0], numbers[1:-1], bool(rows[0].key))
            or pc.sum(pc.is_in(first_column, pa.array(_PLAIN_TOTALS))).as_py() == 1
        )

    def _numbers(self, columns: list[pa.ChunkedArray]) -> Floats:
        encoded = map(distinct_texts, columns)
        mark = self._spelling.decimal_mark or "."
        return np.column_stack([numbers_among(texts, mark)[text_of_row] for texts, text_of_row in encoded])


class _Labels(NamedTuple):
    """What each row is called."""

    total: np.ndarray  # a number for each distinct text that calls its row a total or a statistic, or -1
    is_plain_total: np.ndarray
    is_statistic: np.ndarray
    is_short_statistic: np.ndarray
    has_name: np.ndarray

    @classmethod
    def of(cls, columns: list[pa.ChunkedArray]) -> "_Labels":
        encoded = [distinct_texts(column) for column in columns]

        def called(pattern: str) -> np.ndarray:
            return np.any([matching(texts, pattern)[text_of_row] for texts, text_of_row in encoded], axis=0)

        total = np.full(len(columns[0]), -1)
        for place, (texts, text_of_row) in enumerate(encoded):
            labelled = matching(texts, _TOTAL_LABEL)[text_of_row]
            total[labelled] = text_of_row[labelled] * len(columns) + place
        is_plain_total = called(f"^(?:{'|'.join(_PLAIN_TOTALS)}):?$")
        keys, key_of_row = encoded[0]
        has_name = matching(keys, ".")[key_of_row]
        return cls(total, is_plain_total, called(STATISTIC_LABEL), called(SHORT_STATISTIC_LABEL), has_name)


def _totals_among(numbers: Floats, labels: _Labels) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are totals or statistics of the others, and which are called Total and may be, but do not add up."""
    units = np.array([_last_place(column) for column in numbers.T])
    rows, labelled = np.arange(len(numbers)), labels.total >= 0
    totals, doubtful = _subtotals(numbers, labels.total, units), np.zeros(len(numbers), bool)
    if labelled[0] and not totals.any():  # totals may also head their parts
        totals = _subtotals(numbers[::-1], labels.total[::-1], units)[::-1]

    def compare(row: int, others: np.ndarray) -> None:
        parts = others & ~totals
        if totals[row] or parts.sum() < _FEWEST_ROWS:
            return
        evidence = _Evidence(numbers[[row]], _Groups.ending_at(rows[-1:], numbers, parts), units)
        if not labelled[row]:
            fewest = _fewest_sums(labels.has_name[row])
            totals[row] = evidence.adds_up[0] and evidence.telling_columns[0] >= fewest
        elif labels.total[row] in labels.total[parts]:  # a region's name, or a firm's that has other rows too
            totals[row] = evidence.adds_up[0] and evidence.telling_columns[0] > 0
        elif labels.is_statistic[row]:
            totals[row] = evidence.averages[0]
        else:
            totals[row] = evidence.bears_out_a_label[0]
            doubtful[row] = labels.is_plain_total[row] and evidence.has_further_parts[0]

    closing_rows = np.argmin((labelled | labels.is_short_statistic)[::-1])
    first = len(numbers) - int(np.clip(closing_rows, 1, _MOST_CLOSING_ROWS))
    for row in rows[first:]:
        compare(row, rows < first)
        compare(row, rows < row)  # the closing rows may begin with a firm that has a total's name
    # One statistic that is borne out, or a total above them, vouches for the rest.
    statistics = (rows >= first) & (labels.is_statistic | labels.is_short_statistic)
    if (totals & statistics).any():
        totals |= statistics
    totals[first:] |= statistics[first:] & np.logical_or.accumulate(totals[first:])
    # Sorting moves a total to the top, or among the names.
    sizes = np.where(labelled & ~labels.is_statistic & ~totals, np.nansum(np.abs(numbers), axis=1), 0)
    for row in sorted({0, int(sizes.argmax())}):
        compare(row, rows != row)
    return totals, doubtful & ~totals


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


def _has_means(rows: Floats, others: Floats) -> bool:
    """Whether one of the rows holds the others' means, to the digits that it shows."""
    means = np.nansum(others, axis=0) / np.maximum(np.isfinite(others).sum(axis=0), 1)
    for row in rows:
        filled = np.isfinite(row)
        gaps = np.abs(row - means)[filled]
        if filled.any() and (gaps <= _last_place(row, 12) / 2 + 1e-9 * np.abs(means[filled])).all():
            return True
    return False


def _could_total(row: Floats, some_others: Floats, has_name: bool) -> bool:
    """Whether the row is large enough, in enough columns."""
    parts = np.nan_to_num(some_others)
    least = np.where((parts >= 0).all(axis=0), 0.99 * parts.sum(axis=0), np.abs(parts).max(axis=0, initial=0))
    return bool((np.abs(row) > least).sum() >= _fewest_sums(has_name))


def _fewest_sums(has_name: bool) -> int:
    """The columns in which a row must add up if nothing calls it a total: more, if it has a name of its own."""
    return 2 if has_name else 1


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


def _last_place(column: Floats, most_decimals: int = _MOST_DECIMALS) -> float:
    """The unit that the numbers were rounded to."""
    values = column[np.isfinite(column)][:1000]
    return next((10.0**-places for places in range(most_decimals) if (values.round(places) == values).all()), 0.0)
