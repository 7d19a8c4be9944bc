"""An Excel sheet. Numbers stay unrounded numbers; stars and parentheses are in their formats."""

import functools
import io
import math
import operator
import re
from collections import Counter
from typing import Any

from emfdsl.errors import EmfError
from emfdsl.report.grid import Cell, Grid, Ruler, ems, placed

_FONT = {"font_name": "Times New Roman", "font_size": 11}
_DIGITS_IN_AN_EM = 2  # Excel measures columns in digits
_MOST_ROWS, _MOST_COLUMNS = 1_048_576, 16_384  # XlsxWriter drops what lies beyond them, and raises nothing


def render(grid: Grid) -> bytes:
    import xlsxwriter

    start = 1 if grid.title else 0
    end = start + len(grid.rows)
    refuse_oversized(end + len(grid.footnotes), grid.width)
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = _Sheet(book, [_DIGITS_IN_AN_EM * width + 3 for width in Ruler(grid, ems).widths(1)])
        if grid.title:
            sheet.write_across(0, grid.title, bold=True)
        for row, column, cell, looks in _styled(grid):
            sheet.write(start + row, column, cell, **looks)
        for row, note in enumerate(grid.footnotes, end):
            sheet.write_across(row, note, font_size=10)
    return content.getvalue()


def refuse_oversized(rows: int, columns: int) -> None:
    if rows > _MOST_ROWS or columns > _MOST_COLUMNS:
        cause = f"An Excel sheet has at most {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns."
        raise EmfError(cause, hint="Save as .csv.")


class _Sheet:
    def __init__(self, book: Any, widths: list[float]) -> None:
        self._book, self._sheet, self._widths = book, book.add_worksheet("Table"), widths
        self._sheet.hide_gridlines(2)
        self._sheet.fit_to_pages(1, 0)
        for column, width in enumerate(widths):
            self._sheet.set_column(column, column, width)

    def write(self, row: int, column: int, cell: Cell, **looks: Any) -> None:
        style = self._book.add_format(_FONT | {"align": "left" if cell.align == "left" else "center"} | looks)
        if cell.span > 1:
            self._sheet.merge_range(row, column, row, column + cell.span - 1, "", style)
        if cell.value is not None:
            self._sheet.write_number(row, column, cell.value, style)
        elif cell.text:
            self._sheet.write_string(row, column, cell.typeset + cell.stars, style)  # never a formula or a link
        else:
            self._sheet.write_blank(row, column, None, style)

    def write_across(self, row: int, words: str, **looks: Any) -> None:
        """Excel does not fit a merged row's height to its text, so the lines are counted here."""
        self.write(row, 0, Cell(words, "left", span=len(self._widths)), text_wrap=True, valign="top", **looks)
        self._sheet.set_row(row, 15 * math.ceil(_DIGITS_IN_AN_EM * ems(words) / sum(self._widths)) + 3)


def _styled(grid: Grid) -> list[tuple[int, int, Cell, dict[str, Any]]]:
    ends = grid.section_ends
    widest = list(map(_widest, grid.numbers))
    styled = []
    for number, row in enumerate(grid.rows, 1):
        for column, cell in placed(row):
            in_header = number <= len(grid.header)
            looks = {
                "top": 2 if number == 1 else 0,
                "bottom": 2 if number == ends[-1] else int(number in ends or (in_header and cell.is_heading)),
                "italic": cell.is_heading and not in_header,
                "num_format": "@" if cell.value is None else _number_format(cell, widest[column]),
            }
            styled.append((number - 1, column, cell, looks))
    return styled


def _shapes(cell: Cell) -> list[Counter[str]]:
    """The characters on either side of the point. All digits are equally wide."""
    return [Counter(re.sub(r"\d", "0", half).replace("-", "−")) for half in cell.halves]


def _widest(cells: list[Cell]) -> list[Counter[str]]:
    return [functools.reduce(operator.or_, side) for side in zip(*map(_shapes, cells), strict=True)]


def _number_format(cell: Cell, widest: list[Counter[str]]) -> str:
    decimals = re.search(r"\.\d+", cell.text)
    fraction = re.sub(r"\d", "0", decimals[0]) if decimals else ""
    digits = f"0{fraction}E+00" if "e" in cell.text else f"#,##0{fraction}" if "," in cell.text else f"0{fraction}"
    before = after = ""
    if cell.align == "point":  # `_x` leaves the width of an x
        lacking = (most - own for most, own in zip(widest, _shapes(cell), strict=True))
        before, after = ("".join(f"_{letter}" for letter in side.elements()) for side in lacking)
    opening, closing = ("(", f"){cell.stars}") if cell.text.startswith("(") else ("", cell.stars)

    def section(sign: str) -> str:
        prefix, suffix = (text and f'"{text}"' for text in (opening + sign, closing))
        return f"{before}{prefix}{digits}{suffix}{after}"

    return f"{section('')};{section('−')}"
