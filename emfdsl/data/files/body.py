"""Which of the rows below a header belong to its table."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from emfdsl.data.files.layout import Layout, Row, has_values
from emfdsl.data.files.options import ReadOptions
from emfdsl.errors import DataError, counted, listed


class Body:
    """Picks the table's rows out of a file's, which may come in several batches."""

    def __init__(self, layout: Layout, file_name: str, options: ReadOptions) -> None:
        self._layout, self._file_name, self._options = layout, file_name, options
        self._gap: list[Row] = []  # blank rows and notes, whose meaning depends on what follows them
        self._started = False
        self._skipped: list[int] = []
        self.end: int | None = None  # the line where another table, or its title, begins

    @property
    def in_mid_table(self) -> bool:
        return self._started and not self._gap and not self.end

    def select(self, rows: Iterable[Row]) -> Iterator[Row]:
        layout = self._layout
        for row in rows:
            if row.line <= layout.header.line:
                continue
            if not self._started and layout.is_preface(row) and not self._is_all_missing(row):
                self._skipped.append(row.line)
                continue
            if row.cells == layout.header.cells:
                if self._started and self._gap:
                    self.end = self._first_note() or row.line
                    return
                self._skipped.append(row.line)
                continue
            if layout.is_gap(row) or (self._gap and self._may_head(row)):
                self._gap.append(row)
                continue
            if self._started and self._gap_heads(row):
                self.end = self._first_note()
                return
            yield from self._rows_in_gap()
            self._started = True
            yield self._whole(row)

    def last_rows(self) -> list[Row]:
        """Those held back at the end that are data, though they have only a name. Call it after the last batch."""
        rows = [] if self.end else list(takewhile(self._layout.is_bare_name, self._gap))
        del self._gap[: len(rows)]
        return rows

    def notes(self) -> tuple[str, ...]:
        """What was left out. Call it last."""
        if not self._started:
            raise DataError(f"{self._file_name} has a header but no rows.", hint="Export or download it again.")
        notes = []
        if self._skipped:
            notes.append(f"Skipped in {self._file_name}, as not data: line {listed(self._skipped)}.")
        if self.end:
            options, table = self._options, max(self._options.table, 1) + 1
            other = "" if options.header else f" The next is {options.offer(self._file_name, table=table)}."
            notes.append(f"One table in {self._file_name} is read: line {self.end} and below are left out.{other}")
        elif end := self._first_note():
            notes.append(f"Skipped in {self._file_name}, as footnotes: line {end} and below.")
        return tuple(notes)

    def _is_all_missing(self, row: Row) -> bool:
        cells = self._layout.cells_for_values(row)
        return bool(cells) and set(cells) <= set(self._options.missing_words)

    def _is_set_apart(self) -> bool:
        """Whether the gap holds more than sparse rows, which never end a table."""
        return not all(map(self._layout.could_be_data, self._gap))

    def _may_head(self, row: Row) -> bool:
        """Whether a row after a break could be a title or a header. The rows that follow it will show."""
        if not self._layout.value_columns or has_values(row):
            return False
        if not self._is_set_apart():
            return self._layout.names_all(row)
        return len(row.filled) == 1 or self._layout.is_heading(row)

    def _gap_heads(self, row: Row) -> bool:
        """Whether the gap holds the header of another table, which begins with `row`."""
        if not self._is_set_apart():
            return any(map(self._layout.names_all, self._gap))
        is_spaced = any(not each.filled for each in self._gap)
        for heading in filter(self._layout.is_heading, self._gap[1:]):  # a blank row or a title comes first
            if len(heading.cells) == len(self._layout.names):
                names_its_cells = row.places - {0} <= heading.places or self._layout.fills_most(heading)
            else:
                names_its_cells = is_spaced and len(row.cells) - len(heading.cells) in (0, 1)
            names = heading.filled[1:] if heading.key else heading.filled
            if names_its_cells and 2 * len(set(names)) > len(names) and not heading.key.startswith("#"):
                return True
        return False

    def _first_note(self) -> int | None:
        return next((row.line for row in self._gap if row.filled), None)

    def _rows_in_gap(self) -> Iterator[Row]:
        """The table goes on, so a row that looked like a note is data unless it is a comment or a subtotal."""
        gap, self._gap = self._gap, []
        for row in gap:
            if not row.filled:
                if len(self._layout.names) == 1 and self._started:  # in a lone series, a missing value
                    yield Row(row.line, [""], '""\n')
            elif row.filled[0].startswith("#") or self._layout.is_summary(row):
                self._skipped.append(row.line)
            else:
                yield self._whole(row)

    def _whole(self, row: Row) -> Row:
        if len(row.cells) != (width := len(self._layout.names)):
            raise DataError(
                f"Line {row.line} of {self._file_name} has {counted(len(row.cells), 'cell')}, "
                f"but the header has {width}: {row.text.strip()[:100]}",
                hint="Complete or remove the line, and put quotes around any cell that contains the separator.",
            )
        return row
