"""A table's shape, the kinds of row that are found around and within it, and which of them are its data."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import NamedTuple

import pyarrow as pa

from emfdsl.data.files.cells import MISSING_CODE, is_number
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.missing_codes import matching
from emfdsl.errors import DataError, counted, listed
from emfdsl.time.spellings import DATE_PATTERN

_SUMMARY = r"(?i:(?:grand )?(?:totals?|sum|mean|average):?)"
STATISTIC_LABEL = r"(?i)^(?:mean|average|avg|median|std?\.? ?dev|std|standard deviation|minimum|maximum)[.:]?$"
# These are also tickers, states or names, and so are statistics only beside others.
SHORT_STATISTIC_LABEL = r"(?i)^(?:n|obs|observations|count|min|max|s\.?d|var|variance|skew(?:ness)?|kurtosis)[.:]?$"
_DATE_AS_NUMBER = r"(1[6-9]|20)\d\d([01]\d([0-3]\d)?|[.,]\d+)?"
_MOST_WORDS_IN_A_NAME = 4
_WORDS_IN_NAMES = {"of", "and", "the", "de", "la", "les", "et", "du", "da", "van", "von", "plc", "inc", "ltd"}


class Row(NamedTuple):
    line: int
    cells: Sequence[str]
    text: str = ""  # as written, if the row comes from a text file

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip())]

    @property
    def places(self) -> set[int]:
        """Of its filled cells."""
        return {position for position, cell in enumerate(self.cells) if cell.strip()}

    @property
    def key(self) -> str:
        return self.cells[0].strip() if self.cells else ""


@dataclass(frozen=True)
class Layout:
    header: Row
    names: list[str]
    sample: list[Row]  # the first rows of data
    value_columns: frozenset[int]  # those that hold numbers or dates
    declared_missing: tuple[float, ...] = ()
    other_headers: tuple[Row, ...] = ()  # the rows that could also have given the names

    def notes(self, file_name: str, options: ReadOptions) -> tuple[str, ...]:
        if not self.other_headers:
            return ()
        other = options.offer(file_name, header=self.other_headers[-1].line, table=0)
        return (f"The names in {file_name} are those of line {self.header.line}; {other} takes another line's.",)

    def other_names(self, file_name: str, options: ReadOptions) -> dict[str, str]:
        """For each name in the other headers, how to read the file by that one."""
        return {
            name: f"It is a name on line {row.line}, but the names were taken from line {self.header.line}. "
            f"Read the file as {options.offer(file_name, header=row.line, table=0)}."
            for row in self.other_headers
            for name in row.filled
        }

    def is_all_missing(self, row: Row, options: ReadOptions) -> bool:
        """Whether a row has only the user's missing codes where the table has values."""
        cells = self.cells_for_values(row)
        return bool(cells) and set(cells) <= set(options.missing_words)

    def is_heading(self, row: Row) -> bool:
        """Words where the table has values, and no values: a header, a row of units, or a sparse row with a remark."""
        return not has_values(row) and any(map(is_word, self.cells_for_values(row)))

    def fills_most(self, row: Row) -> bool:
        """Whether a row says something of most of the columns of values."""
        return 2 * len(self.cells_for_values(row)) > len(self.value_columns)

    def cells_for_values(self, row: Row) -> list[str]:
        return [row.cells[at].strip() for at in sorted(row.places & self.value_columns)]

    def is_preface(self, row: Row) -> bool:
        """Whether a row that comes before any data describes the columns, with units, codes or further names."""
        if len(self.names) == 1 or not row.filled:
            return False
        if self._is_metadata(row) or (self.is_dated and self._is_undated_codes(row)):
            return True
        if 0 in self.value_columns:
            return not has_values(row)
        if row.key:
            describes = self.is_heading(row) and self.fills_most(row)
        else:
            describes = bool(self.cells_for_values(row)) and not has_values(row)
        return describes and not self._recurs_in_data(row)

    def _is_undated_codes(self, row: Row) -> bool:
        """As FRED-MD's transformations are: under a word, or unlabelled single digits where the data has more."""
        if row.key:
            return is_word(row.key) and not row.key[0].isdigit()
        dated = [cell for each in self.sample if each.key for cell in self.cells_for_values(each)]
        return all(len(cell) == 1 for cell in row.filled) and 2 * sum(len(cell) > 1 for cell in dated) > len(dated)

    def _is_metadata(self, row: Row) -> bool:
        """As `Multiplier:` is, unless the table's own names end so."""
        return row.key.endswith(":") and 2 * sum(each.key.endswith(":") for each in self._data) <= len(self._data)

    def _recurs_in_data(self, row: Row) -> bool:
        """Whether one of the row's words is also found further down its column, as a code or a group's name is."""
        words = {(at, cell) for at, cell in enumerate(row.cells) if is_word(cell.strip())}
        return any(words & set(enumerate(each.cells)) for each in self._data if each.cells != row.cells)

    @cached_property
    def _data(self) -> list[Row]:
        return list(dropwhile(lambda row: not has_values(row) or row.key.endswith(":"), self.sample)) or self.sample

    @cached_property
    def is_dated(self) -> bool:
        keys = [row.key for row in self.sample if is_value(row.key)]
        return 0 in self.value_columns and are_dates(keys)

    def is_gap(self, row: Row) -> bool:
        """A row that may lie between tables: a blank one, a note or a total."""
        if len(row.cells) == len(self.names) and row.cells[0].isdigit():
            return False  # most rows, decided cheaply
        return not row.filled or self._is_note(row) or self.is_summary(row)

    def could_be_data(self, row: Row) -> bool:
        """Whether a row has the table's width and a key of its kind, however few of its cells are filled."""
        return len(row.cells) == len(self.names) and bool(row.key) and 0 not in self.value_columns

    def may_start_other_than_data(self, first_cells: pa.Array) -> bool:
        """Whether rows of the right width that begin with these cells need a closer look."""
        doubtful = rf"^\s*(?:$|#|{_SUMMARY}\s*$)" if 0 in self.value_columns else r"^\s*(?:$|#)"
        return bool(matching(first_cells, doubtful).any()) or first_cells.index(self.header.cells[0]).as_py() >= 0

    def _is_note(self, row: Row) -> bool:
        """Perhaps a title, comment or footnote, whether or not a spreadsheet has padded it to the table's width."""
        filled = row.filled
        if len(self.names) == 1 or not filled or is_value(filled[0]):
            return False
        if len(row.cells) != len(self.names):
            starts_like_no_row = 0 in self.value_columns and " " in filled[0]
            return filled[0].startswith("#") or starts_like_no_row or not any(map(is_value, filled))
        if not row.key:  # remarks under the columns that they concern
            return self.is_heading(row) and all(" " in cell for cell in self.cells_for_values(row))
        if row.key.endswith(":"):
            return len(filled) <= 2
        return " " in row.key and (len(filled) == 1 or (0 in self.value_columns and not has_values(row)))

    def is_bare_name(self, row: Row) -> bool:
        """Tells United Kingdom, with no values, from a footnote."""
        if not self.could_be_data(row) or ":" in row.key or not row.key[0].isalnum() or is_sentence(row.key):
            return False
        if not _is_prose(row.key):
            return True
        # Words in small letters are a remark, unless the rows above have such names, or are as bare.
        above = list(dropwhile(lambda each: not has_values(each), self.sample[::-1]))
        is_short = len(row.key.split()) <= _MOST_WORDS_IN_A_NAME
        return any(_is_prose(each.key) or (is_short and len(each.filled) == 1) for each in above)

    def names_all(self, row: Row) -> bool:
        """Whether a row has a different word for each of several columns of values, as only a header has."""
        if has_values(row):
            return False
        words = set(filter(is_word, self.cells_for_values(row)))
        return len(words) == len(self.value_columns) > 1 and not self._recurs_in_data(row)

    def is_summary(self, row: Row) -> bool:
        """A row of totals among numbers or dates. Among names, only its values can tell."""
        return 0 in self.value_columns and bool(re.fullmatch(_SUMMARY, row.key))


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
            if not self._started and layout.is_preface(row) and not layout.is_all_missing(row, self._options):
                self._skipped.append(row.line)
                continue
            if row.cells == layout.header.cells:
                if self._started and self._gap:
                    self.end = self._first_note() or row.line
                    return
                self._skipped.append(row.line)
                continue
            if layout.is_gap(row) or (self._gap and (self._may_head(row) or self._continues_summary(row))):
                self._gap.append(row)
                continue
            if self._started and self._gap_heads(row):
                self.end = self._first_note()
                return
            yield from self._rows_in_gap()
            self._started = True
            yield self._whole(row)

    def end_among(self, rows: Iterable[Row]) -> int | None:
        """The line where the table ends, if it does in these rows."""
        deque(self.select(rows), maxlen=0)
        return self.end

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

    def _continues_summary(self, row: Row) -> bool:
        is_statistic = re.match(STATISTIC_LABEL, row.key) or re.match(SHORT_STATISTIC_LABEL, row.key)
        return bool(is_statistic) and any(map(self._layout.is_summary, self._gap))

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


def _is_prose(text: str) -> bool:
    return any(word.islower() and word not in _WORDS_IN_NAMES for word in text.split()[1:])


def is_sentence(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Z]\S*( \S+){4,}\w\.", text))


def is_value(text: str) -> bool:
    return is_number(text) or bool(re.match(DATE_PATTERN, text))


def is_word(text: str) -> bool:
    return not is_value(text) and not re.match(MISSING_CODE, text)


def has_values(row: Row) -> bool:
    return any(map(is_value, row.filled))


def are_dates(cells: Sequence[str]) -> bool:
    """Written dates, or yyyy, yyyymm, yyyymmdd or yyyy.mm."""
    return all(re.match(DATE_PATTERN, cell) or re.fullmatch(_DATE_AS_NUMBER, cell) for cell in cells)
