"""The search for a table's header, past titles, prose and export details."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice, pairwise, takewhile
from statistics import median_high

from emfdsl.data.files.layout import Layout, Row, are_dates, has_values, is_sentence, is_value, is_word
from emfdsl.data.files.options import ReadOptions
from emfdsl.errors import DataError, counted

HEAD_ROWS = 300  # how far down the header may lie
_ROWS_COMPARED = 20
_MOST_DETAILS = 10
_DECLARED_CODE = re.compile(r"(?<![\w.,-])(-\d+|9{3,})(?:[.,](\d+))?(?![\w-])")
_UNIT = re.compile(
    r"(?i)^[(\[].*[)\]]$|[%$€£¥°]|^(?:in|per) |\bper\b|^[a-z]{1,4}/[a-z]{1,4}\d?$|=\s*100|^'?000s?$"
    r"|\b(?:[mb]illions?|trillions?|thousands?|percent(?:age)?|pct|mn|bn|mio|mln|usd|eur|gbp|jpy|cny|chf"
    r"|dollars?|euros?|pounds?|yen|bps|yyyy\S*)\b"
    r"|^(?:-|units?|index|ratio|number|count|persons?|people|points|years|months|weeks|days|hours|[kmc]?[mg]\d?"
    r"|tons?|tonnes?|barrels?|bushels?|acres?|hectares?|ha|lit(?:er|re)s?|met(?:er|re)s?|miles|[kmgt]wh?|n?sa|saar)$"
)


def find_layout(head: Sequence[Row], options: ReadOptions, *, row_labels: bool = False) -> Layout | None:
    """The first table in `head`, or the one that `options.header` gives; None if there is none with a header.

    With `row_labels`, a header may lack a cell for the first column, as R writes it.
    """
    layout: Layout | None
    if options.header:
        rows = [row for row in head if row.line >= options.header and row.filled]
        if not rows or rows[0].line != options.header:
            return None
        layout = _layout_under(rows[0], rows[1:], _Shape.of(rows[: _ROWS_COMPARED + 1], row_labels))
    elif not (layout := _first_layout(_first_table(head), options, row_labels)):
        return None
    return replace(layout, declared_missing=_declared_missing([row for row in head if row.line < layout.header.line]))


def find_table(
    layout_from: Callable[[int], Layout | None], end_of: Callable[[Layout], int | None], name: str, options: ReadOptions
) -> Layout:
    """The table that the options ask for, given the first from any line on, and the line where one ends."""
    first = layout = layout_from(1)
    if first is None or layout is None:
        raise no_header(name, options)
    for found in range(1, options.table):
        if not (end := end_of(layout)) or not (layout := layout_from(end)):
            raise DataError(
                f"{name} has {counted(found, 'table')}, so there is no `table({options.table})`.",
                hint="If one was overlooked, give the line of its names in place of its number, as in `header(57)`.",
            )
    return replace(layout, declared_missing=layout.declared_missing or first.declared_missing)


def _first_layout(rows: list[Row], options: ReadOptions, row_labels: bool) -> Layout | None:
    if not rows:
        return None
    shape = _Shape.of(rows, row_labels)
    for at, top in enumerate(rows):
        below = rows[at + 1 :]
        if not shape.could_be_header(top) or (below and shape.gives_way(top, below[0])):
            continue
        layout = _layout_under(top, below, shape)
        stack = _stack_in(below, layout)
        data = below[len(stack) :]
        headers = [row for row in stack if _could_name(row, layout) and not layout.is_all_missing(row, options)]
        if not data or not _is_like(top, data[0]):
            headers.insert(0, top)
        return _stacked_layout(headers, stack, data, shape) if headers else None
    return None


def _stack_in(below: list[Row], layout: Layout) -> list[Row]:
    """The rows between the top of a header and the data. Lines of metadata may hold values, if names follow them."""
    labelled = takewhile(lambda row: not is_value(row.key), below[:_MOST_DETAILS])
    others = [at for at, row in enumerate(labelled) if layout.names_all(row) and row.cells != layout.header.cells]
    height = others[-1] + 1 if others else 0
    rest = takewhile(lambda row: layout.is_preface(row) or _names_periods(row, layout), below[height:])
    return [*below[:height], *rest]


def _could_name(row: Row, layout: Layout) -> bool:
    if len(row.cells) != len(layout.names) or row.key.endswith(":"):
        return False
    are_letters = 0 in layout.value_columns and all(len(cell) == 1 and cell.isalpha() for cell in row.filled)
    return ((layout.is_heading(row) or are_letters) and layout.fills_most(row)) or _names_periods(row, layout)


def _names_periods(row: Row, layout: Layout) -> bool:
    """Whether a row holds the dates or the successive years that head the columns of a wide table."""
    cells = layout.cells_for_values(row)
    if len(set(cells)) < 3 or is_value(row.key) or not are_dates(cells):
        return False
    if all(map(str.isdigit, cells)) and len({int(right) - int(left) for left, right in pairwise(cells)}) > 1:
        return False
    return not any(are_dates(layout.cells_for_values(each)) for each in layout.sample[-2:] if each != row)


def _stacked_layout(headers: list[Row], stack: list[Row], data: list[Row], shape: "_Shape") -> Layout:
    """The names are those of the last of the `headers` that does not only describe the one above it."""
    header = headers[0]
    for row in headers[1:]:
        if not (_holds_units(row, header) or _describes(row, header)):
            header = row
    layout = _layout_under(header, data, shape)
    if len(headers) == 1:
        return layout
    names = [header.key, *layout.names[1:]] if len(header.cells) == len(layout.names) else list(layout.names)
    above = [row for row in headers if row.line < header.line and len(row.cells) == len(names)]
    for row in above[::-1]:  # a cell that spans several rows is written in the first
        names = [name or cell.strip() for name, cell in zip(names, row.cells, strict=True)]
    names[0] = names[0] or layout.names[0]
    if stack[-1].places == {0} and not any(_share_of_units(row) > 0.5 for row in headers):
        # pandas writes the levels of its columns, and then the name of its index.
        if len(set(names)) < len(names):
            names = ["_".join(cells) for cells in zip(*(row.cells for row in headers), strict=False)]
        names[0] = stack[-1].key
    return replace(layout, names=names, other_headers=tuple(row for row in headers if row is not header))


def _describes(row: Row, above: Row) -> bool:
    """Whether a row holds descriptions, or codes such as ND, under variables' names such as `gvkey` and `Q1`."""
    names = [cell.strip() for cell in above.cells]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w.]+", name) for name in names):
        return False
    if 2 * sum(name.isalpha() and name.istitle() for name in names) > len(names):  # the first words of long names
        return False
    phrases = sum(bool(re.search(r"[ ?{]", cell)) for cell in row.filled)
    codes = sum(bool(re.fullmatch(r"(?i)n\.?[a-z]\.?", cell)) for cell in row.filled)
    return 2 * (phrases + codes) >= len(row.filled)


def _holds_units(row: Row, above: Row) -> bool:
    """Whether a row reads as units, or repeats itself as names do not, more than the row above it does."""
    if _share_of_units(row) >= 0.5 and _share_of_units(row) > _share_of_units(above):
        return True
    cells, upper = (Row(0, each.cells[1:]).filled for each in (row, above))
    return 2 * len(set(cells)) <= len(cells) and len(set(cells)) < len(set(upper))


def _share_of_units(row: Row) -> float:
    cells = Row(0, row.cells[1:]).filled
    return sum(bool(_UNIT.search(cell)) for cell in cells) / max(1, len(cells))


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
        is_fuller = self._coverage(row) < self._coverage(following) and not _holds_units(following, row)
        is_better = is_fuller or (self._fits(following) and not self._fits(row))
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
    if 2 * sum(row.key.endswith(":") for row in paragraph) > len(paragraph):  # lines of metadata
        return True
    as_wide_as_table = 2 < len(paragraph[0].filled) == len(paragraph[-1].cells) == len(later[0].cells)
    if len(paragraph) > 1 and as_wide_as_table:  # a header, and rows whose values happen to be missing
        return False
    like_data = sum(has_values(row) and not _is_sentence(row) for row in paragraph)
    are_details = len(paragraph) <= _MOST_DETAILS and _most_filled(paragraph) <= 2 < _most_filled(later)
    return 2 * like_data <= len(paragraph) or are_details


def _is_sentence(row: Row) -> bool:
    return is_sentence(" ".join(row.filled))


def _most_filled(rows: list[Row]) -> int:
    return max(len(row.filled) for row in rows)


def _is_like(row: Row, following: Row) -> bool:
    """Whether a would-be header is one more row of data. A wide table's years or dates are names, though."""
    values = [cell for cell in row.filled if is_value(cell)]
    if not values or not row.cells[0].strip():
        return False
    if not is_value(row.cells[0].strip()) and len(values) > 1 and are_dates(values):
        return False
    pairs = ((cell.strip(), under.strip()) for cell, under in zip(row.cells, following.cells, strict=False))
    return not any(is_value(under) and is_word(cell) for cell, under in pairs)


def _layout_under(header: Row, below: list[Row], shape: _Shape) -> Layout:
    rows = [row for row in below if len(row.cells) == shape.width]
    names = _names(header, rows[:_ROWS_COMPARED], shape)
    first = list(islice(filter(has_values, rows), _ROWS_COMPARED)) or rows[:_ROWS_COMPARED]
    columns = [[cell.strip() for cell in column] for column in zip(*(row.cells for row in first), strict=True)]
    if columns and not names[0] and are_dates(columns[0]) and "date" not in names:
        names[0] = "date"
    value_columns = frozenset(
        position for position, cells in enumerate(columns) if 2 * sum(map(is_value, cells)) > sum(map(bool, cells))
    )
    return Layout(header, names, rows, value_columns)


def _names(header: Row, sample: list[Row], shape: _Shape) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    if names[0] == "#" and names[-1] and len(names) == shape.width + 1:  # NumPy writes the header as a comment
        del names[0]
    surplus = [*names[shape.width :], *(cell.strip() for row in sample for cell in row.cells[len(names) :])]
    if sample and not any(surplus):  # a closing separator on the header alone, or on the rows alone
        return (names + [""] * shape.width)[: shape.width]
    return ["", *names] if shape.lacks_first_cell(header) else names


def _declared_missing(preamble: list[Row]) -> tuple[float, ...]:
    """The codes in a sentence such as "Missing data are indicated by -99.99 or -999."."""
    text = " ".join(row.text or " ".join(row.cells) for row in preamble)
    sentences = (sentence for sentence in re.split(r"\.\s", text) if "missing" in sentence.lower())
    codes = (code for sentence in sentences for code in _DECLARED_CODE.findall(sentence))
    return tuple(dict.fromkeys(float(f"{whole}.{decimals}") for whole, decimals in codes))


def no_header(file_name: str, options: ReadOptions) -> DataError:
    if options.header:
        return DataError(
            f"Line {options.header} of {file_name} holds no names.", hint="Count from 1, and include blank lines."
        )
    return DataError(
        f"{file_name} has no table with a row of column names.",
        hint=f"Put the names above the data. If they are there, give their line, as in "
        f"{options.offer(file_name, header=1, table=0)}.",
    )
