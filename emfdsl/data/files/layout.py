"""Where the table lies among a file's rows: below any titles, and above any notes or further tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median_high
from typing import NamedTuple

import pyarrow as pa

from emfdsl.data.dates import DATE_PATTERN
from emfdsl.data.files.cells import MISSING_CODE
from emfdsl.data.files.numbers import is_number, matching
from emfdsl.errors import DataError

HEAD_ROWS = 300  # how far down the header may lie
_ROWS_COMPARED = 20
_SUMMARY = r"(?i:(?:grand )?(?:totals?|sum|mean|average):?)"
_DECLARED_CODE = re.compile(r"(?<![\w.,-])(-\d+|9{3,})(?:[.,](\d+))?(?![\w-])")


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
            _is_word(cell) for position, cell in enumerate(cells) if position in self.value_columns
        )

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
            return len(filled) == 1 and " " in filled[0] and row.cells[0].strip() == filled[0]
        starts_like_no_row = 0 in self.value_columns and " " in filled[0]
        return filled[0].startswith("#") or starts_like_no_row or not any(map(is_value, filled))

    def is_summary(self, row: Row) -> bool:
        """A row of totals. Only among numbers or dates, since Total is also a company."""
        return 0 in self.value_columns and bool(row.cells and re.fullmatch(_SUMMARY, row.cells[0].strip()))


def find_layout(head: Sequence[Row], *, row_labels: bool = False) -> Layout | None:
    """The first table in `head`, or None if it has no header.

    With `row_labels`, a header may lack a cell for the first column, as R writes it.
    """
    rows = [row for row in head if row.filled]
    with_values = list(islice((row for row in rows if _has_values(row)), _ROWS_COMPARED)) or rows
    if not rows:
        return None
    width = median_high(len(row.cells) for row in with_values)
    usually_filled = median_high(len(row.filled) for row in with_values)

    def could_be_header(row: Row) -> bool:
        unnamed_first = not row.cells[0].strip() or (row_labels and len(row.cells) == width - 1)
        return len(row.filled) + unnamed_first >= max(usually_filled, min(width, 2))

    def fits(row: Row) -> bool:  # perhaps with columns left unnamed
        return len(row.cells) == width and len(row.filled) > max(1, width // 2)

    candidates = [at for at, row in enumerate(rows) if could_be_header(row) or (fits(row) and not _has_values(row))]
    for at in candidates:
        header, below = rows[at], rows[at + 1 : at + 1 + _ROWS_COMPARED]
        if at + 1 in candidates and _is_title(header, below, width):
            continue
        if below and _is_like(header, below[0]):
            return None
        return _layout_under(header, below, rows[:at], width, row_labels)
    return None


def _is_title(row: Row, below: list[Row], width: int) -> bool:
    """Whether a row wide enough for a header gives way to the next."""
    following = below[0]
    if _has_values(following):
        return False
    set_apart = following.line > row.line + 1 and any(map(_has_values, below))
    return set_apart or len(row.cells) != width == len(following.cells) or len(row.filled) < len(following.filled) - 1


def _is_like(row: Row, following: Row) -> bool:
    """Whether a would-be header is one more row of data. A wide table's years or dates are names, though."""
    values = [cell for cell in row.filled if is_value(cell)]
    if not values or not row.cells[0].strip():
        return False
    if not is_value(row.cells[0].strip()) and len(values) > 1 and _are_dates(values):
        return False
    pairs = ((cell.strip(), under.strip()) for cell, under in zip(row.cells, following.cells, strict=False))
    return not any(is_value(under) and _is_word(cell) for cell, under in pairs)


def _layout_under(header: Row, below: list[Row], above: list[Row], width: int, row_labels: bool) -> Layout:
    names = [cell.strip() for cell in header.cells]
    sample = [row for row in below if len(row.cells) == width]
    if (
        sample
        and not any(names[width:])
        and not any(cell.strip() for row in sample for cell in row.cells[len(names) :])
    ):
        names = (names + [""] * width)[:width]  # a closing separator on the header alone, or on the rows alone
    elif row_labels and len(names) == width - 1:
        names.insert(0, "")
    sample = [row for row in sample if _has_values(row)] or sample
    columns = [[cell.strip() for cell in column] for column in zip(*(row.cells for row in sample), strict=True)]
    if columns and not names[0] and _are_dates(columns[0]) and "date" not in names:
        names[0] = "date"
    value_columns = frozenset(
        position for position, cells in enumerate(columns) if 2 * sum(map(is_value, cells)) > sum(map(bool, cells))
    )
    return Layout(header, names, sample, value_columns, _declared_missing(above))


def _are_dates(cells: list[str]) -> bool:
    """Written dates, or yyyy, yyyymm or yyyymmdd."""
    return all(
        re.match(DATE_PATTERN, cell) or re.fullmatch(r"(1[89]|20)\d\d([01]\d([0-3]\d)?)?", cell) for cell in cells
    )


def _declared_missing(preamble: list[Row]) -> tuple[float, ...]:
    """The codes in a sentence such as "Missing data are indicated by -99.99 or -999."."""
    text = " ".join(row.text or " ".join(row.cells) for row in preamble)
    sentences = (sentence for sentence in re.split(r"\.\s", text) if "missing" in sentence.lower())
    codes = (code for sentence in sentences for code in _DECLARED_CODE.findall(sentence))
    return tuple(dict.fromkeys(float(f"{whole}.{decimals}") for whole, decimals in codes))


def is_value(text: str) -> bool:
    return is_number(text) or bool(re.match(DATE_PATTERN, text))


def _is_word(text: str) -> bool:
    return not is_value(text) and not re.match(MISSING_CODE, text)


def _has_values(row: Row) -> bool:
    return any(map(is_value, row.filled))


def no_header(file_name: str) -> DataError:
    return DataError(f"{file_name} has no table with a row of column names.", mend="Put the names above the data.")
