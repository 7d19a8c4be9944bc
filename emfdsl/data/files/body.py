"""Which of the rows below a header belong to its table."""

from collections.abc import Iterable, Iterator

from emfdsl.data.files.layout import Layout, Row
from emfdsl.errors import DataError, counted, listed


class Body:
    """Picks the table's rows out of a file's, which may come in several batches."""

    def __init__(self, layout: Layout, file_name: str) -> None:
        self._layout, self._file_name = layout, file_name
        self._gap: list[Row] = []  # blank rows and notes, whose meaning depends on what follows them
        self._started = False
        self._skipped: list[int] = []
        self._end: int | None = None

    @property
    def ended(self) -> bool:
        return self._end is not None

    @property
    def in_mid_table(self) -> bool:
        return self._started and not self._gap and not self.ended

    def select(self, rows: Iterable[Row]) -> Iterator[Row]:
        layout = self._layout
        for row in rows:
            if row.line <= layout.header.line:
                continue
            if layout.is_gap(row):
                self._gap.append(row)
                continue
            repeats_header = row.cells == layout.header.cells
            if self._started and self._gap and (repeats_header or layout.is_heading(row) or self._gap_heads(row)):
                self._end = self._first_note() or row.line
                return
            if repeats_header or (not self._started and layout.is_units(row)):
                self._skipped.append(row.line)
                continue
            yield from self._rows_in_gap()
            self._started = True
            yield self._whole(row)

    def notes(self) -> tuple[str, ...]:
        """What was left out. Call it after the last batch."""
        if not self._started:
            raise DataError(f"{self._file_name} has a header but no rows.", mend="Export or download it again.")
        notes = []
        if self._skipped:
            notes.append(f"Skipped in {self._file_name}, as not data: line {listed(self._skipped)}.")
        if end := self._end or self._first_note():
            notes.append(f"Only the first table in {self._file_name} is read: line {end} and below are left out.")
        return tuple(notes)

    def _gap_heads(self, row: Row) -> bool:
        """Whether the last note, being set apart and as wide as `row`, is the header of another table."""
        last = self._gap[-1]
        as_wide = len(last.filled) > 1 and len(row.cells) - len(last.cells) in (0, 1)
        set_apart = any(not each.filled for each in self._gap)
        return as_wide and set_apart and self._layout.is_heading(last) and not last.filled[0].startswith("#")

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
                mend="Complete or remove the line, and put quotes around any cell that contains the separator.",
            )
        return row
