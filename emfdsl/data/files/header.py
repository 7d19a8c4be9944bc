"""The search for a table's header, past titles, prose and export details."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice, takewhile
from statistics import median_high

from emfdsl.data.dates import DATE_PATTERN
from emfdsl.data.files.layout import Layout, Row, has_values, is_value, is_word
from emfdsl.errors import DataError

HEAD_ROWS = 300  # how far down the header may lie
_ROWS_COMPARED = 20
_MOST_DETAILS = 10
_DECLARED_CODE = re.compile(r"(?<![\w.,-])(-\d+|9{3,})(?:[.,](\d+))?(?![\w-])")


def find_layout(head: Sequence[Row], *, row_labels: bool = False) -> Layout | None:
    """The first table in `head`, or None if it has no header.

    With `row_labels`, a header may lack a cell for the first column, as R writes it.
    """
    rows = _first_table(head)
    if not rows:
        return None
    shape = _Shape.of(rows, row_labels)
    for at, header in enumerate(rows):
        below = rows[at + 1 : at + 1 + _ROWS_COMPARED]
        if not shape.could_be_header(header) or (below and shape.gives_way(header, below[0])):
            continue
        if below and _is_like(header, below[0]):
            return None
        return _layout_under(header, below, [row for row in head if row.line < header.line], shape)
    return None


@dataclass(frozen=True)
class _Shape:
    """What a table's rows of data look like, by which its header is known."""

    width: int
    usually_filled: int
    has_values: bool
    row_labels: bool

    @classmethod
    def of(cls, rows: list[Row], row_labels: bool) -> "_Shape":
        with_values = list(islice(filter(has_values, rows), _ROWS_COMPARED))
        width = median_high(len(row.cells) for row in with_values or rows)
        filled = median_high(len(row.filled) for row in with_values or rows)
        return cls(width, max(filled, min(width, 2)), bool(with_values), row_labels)

    def could_be_header(self, row: Row) -> bool:
        names_most_columns = len(row.cells) == self.width and self._coverage(row) > max(1, self.width // 2)
        return (names_most_columns and not has_values(row)) or self._coverage(row) >= self.usually_filled

    def gives_way(self, row: Row, following: Row) -> bool:
        """Whether the next row makes a better header."""
        is_better = (self._fits(following) and not self._fits(row)) or self._coverage(row) < self._coverage(following)
        return is_better and self.has_values and self.could_be_header(following) and not has_values(following)

    def lacks_first_cell(self, row: Row) -> bool:
        return self.row_labels and len(row.cells) == self.width - 1

    def _fits(self, row: Row) -> bool:
        return len(row.cells) == self.width or self.lacks_first_cell(row)

    def _coverage(self, row: Row) -> int:
        """The columns that the row would name. The first may go without."""
        return len(row.filled) + (not row.cells[0].strip() or self.lacks_first_cell(row))


def _first_table(head: Sequence[Row]) -> list[Row]:
    """Roughly the first table's rows, going by the paragraphs that blank rows make."""
    paragraphs = [list(rows) for filled, rows in groupby(head, lambda row: bool(row.filled)) if filled]
    while len(paragraphs) > 1 and _is_preamble(paragraphs[0], list(chain(*paragraphs[1:]))):
        del paragraphs[0]
    continuation = takewhile(lambda paragraph: has_values(paragraph[0]), paragraphs[1:])
    return list(chain(*paragraphs[:1], *continuation))


def _is_preamble(paragraph: list[Row], later: list[Row]) -> bool:
    """Prose, or a few `key, value` lines, above what could be a header with data."""
    ends_in_data = len(paragraph) > 1 and is_value(paragraph[-1].filled[0])
    if ends_in_data or not any(map(has_values, later)) or (has_values(later[0]) and not _is_sentence(later[0])):
        return False
    as_wide_as_table = 2 < len(paragraph[0].filled) == len(paragraph[-1].cells) == len(later[0].cells)
    if len(paragraph) > 1 and as_wide_as_table:  # a header, and rows whose values happen to be missing
        return False
    like_data = sum(has_values(row) and not _is_sentence(row) for row in paragraph)
    are_details = len(paragraph) <= _MOST_DETAILS and _most_filled(paragraph) <= 2 < _most_filled(later)
    return 2 * like_data <= len(paragraph) or are_details


def _is_sentence(row: Row) -> bool:
    return bool(re.fullmatch(r"[A-Z]\S*( \S+){4,}\w\.", " ".join(row.filled)))


def _most_filled(rows: list[Row]) -> int:
    return max(len(row.filled) for row in rows)


def _is_like(row: Row, following: Row) -> bool:
    """Whether a would-be header is one more row of data. A wide table's years or dates are names, though."""
    values = [cell for cell in row.filled if is_value(cell)]
    if not values or not row.cells[0].strip():
        return False
    if not is_value(row.cells[0].strip()) and len(values) > 1 and _are_dates(values):
        return False
    pairs = ((cell.strip(), under.strip()) for cell, under in zip(row.cells, following.cells, strict=False))
    return not any(is_value(under) and is_word(cell) for cell, under in pairs)


def _layout_under(header: Row, below: list[Row], above: list[Row], shape: _Shape) -> Layout:
    sample = [row for row in below if len(row.cells) == shape.width]
    names = _names(header, sample, shape)
    sample = [row for row in sample if has_values(row)] or sample
    columns = [[cell.strip() for cell in column] for column in zip(*(row.cells for row in sample), strict=True)]
    if columns and not names[0] and _are_dates(columns[0]) and "date" not in names:
        names[0] = "date"
    value_columns = frozenset(
        position for position, cells in enumerate(columns) if 2 * sum(map(is_value, cells)) > sum(map(bool, cells))
    )
    return Layout(header, names, sample, value_columns, _declared_missing(above))


def _names(header: Row, sample: list[Row], shape: _Shape) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    if names[0] == "#" and names[-1] and len(names) == shape.width + 1:  # NumPy writes the header as a comment
        del names[0]
    surplus = [*names[shape.width :], *(cell.strip() for row in sample for cell in row.cells[len(names) :])]
    if sample and not any(surplus):  # a closing separator on the header alone, or on the rows alone
        return (names + [""] * shape.width)[: shape.width]
    return ["", *names] if shape.lacks_first_cell(header) else names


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


def no_header(file_name: str) -> DataError:
    return DataError(f"{file_name} has no table with a row of column names.", mend="Put the names above the data.")
