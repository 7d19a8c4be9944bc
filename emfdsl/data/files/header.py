"""The search for a table's header, past titles, prose and export details."""

import re
from collections.abc import Sequence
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
    with_values = list(islice(filter(has_values, rows), _ROWS_COMPARED)) or rows
    width = median_high(len(row.cells) for row in with_values)
    usually_filled = max(median_high(len(row.filled) for row in with_values), min(width, 2))

    def coverage(row: Row) -> int:
        unnamed_first = not row.cells[0].strip() or (row_labels and len(row.cells) == width - 1)
        return len(row.filled) + unnamed_first

    def could_be_header(row: Row) -> bool:
        names_most_columns = len(row.cells) == width and coverage(row) > max(1, width // 2) and not has_values(row)
        return names_most_columns or coverage(row) >= usually_filled

    def fits(row: Row) -> bool:
        return len(row.cells) == width or (row_labels and len(row.cells) == width - 1)

    def gives_way(row: Row, following: Row) -> bool:
        fits_better = (fits(following) and not fits(row)) or coverage(row) < coverage(following)
        return fits_better and could_be_header(following) and not has_values(following) and any(map(has_values, rows))

    for at, header in enumerate(rows):
        below = rows[at + 1 : at + 1 + _ROWS_COMPARED]
        if not could_be_header(header) or (below and gives_way(header, below[0])):
            continue
        if below and _is_like(header, below[0]):
            return None
        preamble = [row for row in head if row.line < header.line]
        return _layout_under(header, below, preamble, width, row_labels)
    return None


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
    sample = [row for row in sample if has_values(row)] or sample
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


def no_header(file_name: str) -> DataError:
    return DataError(f"{file_name} has no table with a row of column names.", mend="Put the names above the data.")
