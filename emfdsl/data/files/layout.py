"""A table's shape, and the kinds of row that are found around and within it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from emfdsl.data.dates import DATE_PATTERN
from emfdsl.data.files.cells import MISSING_CODE
from emfdsl.data.files.numbers import is_number, matching

_SUMMARY = r"(?i:(?:grand )?(?:totals?|sum|mean|average):?)"


class Row(NamedTuple):
    line: int
    cells: Sequence[str]
    text: str = ""  # as written, if the row comes from a text file

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip())]


@dataclass(frozen=True)
class Layout:
    header: Row
    names: list[str]
    sample: list[Row]  # the first rows of data
    value_columns: frozenset[int]  # those that hold numbers or dates
    declared_missing: tuple[float, ...]

    def is_heading(self, row: Row) -> bool:
        """Words where the table has values, and no values: a header, or a row of units."""
        cells = [cell.strip() for cell in row.cells]
        return not any(map(is_value, cells)) and any(
            is_word(cell) for position, cell in enumerate(cells) if position in self.value_columns
        )

    def is_units(self, row: Row) -> bool:
        """Whether a row just under the header describes the columns."""
        lacks_its_key = 0 in self.value_columns and not has_values(row)
        return len(self.names) > 1 and (lacks_its_key or self.is_heading(row))

    def is_gap(self, row: Row) -> bool:
        """A row that may lie between tables: a blank one, a note or a total."""
        if len(row.cells) == len(self.names) and row.cells[0].isdigit():
            return False  # most rows, decided cheaply
        return not row.filled or self._is_note(row) or self.is_summary(row)

    def may_start_other_than_data(self, first_cells: pa.Array) -> bool:
        """Whether rows of the right width that begin with these cells need a closer look."""
        doubtful = rf"^\s*(?:$|#|{_SUMMARY}\s*$)" if 0 in self.value_columns else r"^\s*(?:$|#)"
        return bool(matching(first_cells, doubtful).any()) or first_cells.index(self.header.cells[0]).as_py() >= 0

    def _is_note(self, row: Row) -> bool:
        """A title, comment or footnote, whether or not a spreadsheet has padded it to the table's width."""
        filled = row.filled
        if len(self.names) == 1 or not filled or is_value(filled[0]):
            return False
        if len(row.cells) == len(self.names):
            if len(filled) > 1 or not row.cells[0].strip() or " " not in filled[0]:
                return False
            could_be_a_name = 0 not in self.value_columns and any(" " in row.cells[0].strip() for row in self.sample)
            return ":" in filled[0] or not could_be_a_name
        starts_like_no_row = 0 in self.value_columns and " " in filled[0]
        return filled[0].startswith("#") or starts_like_no_row or not any(map(is_value, filled))

    def is_summary(self, row: Row) -> bool:
        """A row of totals. Only among numbers or dates, since Total is also a company."""
        return 0 in self.value_columns and bool(row.cells and re.fullmatch(_SUMMARY, row.cells[0].strip()))


def is_value(text: str) -> bool:
    return is_number(text) or bool(re.match(DATE_PATTERN, text))


def is_word(text: str) -> bool:
    return not is_value(text) and not re.match(MISSING_CODE, text)


def has_values(row: Row) -> bool:
    return any(map(is_value, row.filled))
