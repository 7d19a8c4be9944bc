"""What text files and workbooks share: their cells are text until they are typed, and some rows may be totals."""

from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from emfdsl.data.files.base import FileSource
from emfdsl.data.files.cells import Spelling, parse_column
from emfdsl.data.files.layout import Layout, Row, is_value
from emfdsl.data.files.numbers import matching, numbers_among
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.files.totals import STATISTIC_LABEL, TOTAL_LABEL, columns_outweighed, find_totals
from emfdsl.data.files.typed import encode
from emfdsl.data.source import Column
from emfdsl.errors import counted, listed
from emfdsl.numerics.jit import Floats
from emfdsl.numerics.threads import threads_for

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
