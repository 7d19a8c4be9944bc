"""Excel and OpenDocument workbooks. Cells are read as text and typed by the same rules as a CSV's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from emfdsl.data.files.base import FileSource
from emfdsl.data.files.body import Body
from emfdsl.data.files.cells import Spelling, parse_column
from emfdsl.data.files.header import HEAD_ROWS, find_layout, no_header
from emfdsl.data.files.layout import Layout, Row
from emfdsl.data.files.numbers import decimal_mark
from emfdsl.data.source import Column
from emfdsl.errors import DataError, suggestion

_Grid = Sequence[Sequence[object]]
_MOST_COLUMNS = 16_384


class Workbook(FileSource):
    """A sheet cannot be parsed in part, so its cells are kept from the start."""

    kind = "a workbook"

    def __init__(self, path: Path, sheet: str = "") -> None:
        self._sheet = sheet
        super().__init__(path)

    def _candidates(self, book: CalamineWorkbook) -> list[str]:
        """The sheet that was asked for, hidden or not, or else the visible ones."""
        sheets = {each.name: each.visible for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet}
        if not self._sheet:
            return [name for name, visibility in sheets.items() if visibility == SheetVisibleEnum.Visible]
        if asked := [name for name in sheets if name.strip().casefold() == self._sheet.strip().casefold()]:
            return asked[:1]
        mend = suggestion(self._sheet, sheets, "sheets")
        raise DataError(f"{self.path.name} has no sheet `{self._sheet}`.", mend=mend)

    def _read_header(self) -> Sequence[str]:
        with CalamineWorkbook.from_path(self.path) as book:
            sheets = self._candidates(book)
            tables = []
            for sheet in sheets:
                grid = _grid(book, sheet)
                if layout := find_layout(_rows(grid[:HEAD_ROWS], ".")):
                    tables.append((sheet, grid, layout))
                    if _holds_data(layout):
                        break
        if not tables:
            raise no_header(self.path.name + f"#{self._sheet}" * bool(self._sheet))
        sheet, grid, layout = max(tables, key=lambda table: _holds_data(table[2]))

        typed_in = (cell.strip() for row in grid[:HEAD_ROWS] for cell in row if isinstance(cell, str))
        mark = decimal_mark(typed_in, ".") or "."
        self._spelling = Spelling(mark, layout.declared_missing)
        body = Body(layout, self.path.name)
        rows = [row.cells for row in body.select(_rows(grid, mark))]
        self._cells = [pa.chunked_array([column], pa.string()) for column in zip(*rows, strict=True)]
        self._notes = body.notes()
        if len(sheets) > 1:
            other = f"{self.path.name}#{next(each for each in sheets if each != sheet)}"
            self._notes += (f"Of the sheets in {self.path.name}, only `{sheet}` is read; `{other}` names another.",)
        return layout.names

    def _read_columns(self, positions: list[int]) -> list[Column]:
        columns = (parse_column(self._cells[position], self.names[position], self._spelling) for position in positions)
        return [replace(column, notes=(*self._notes, *column.notes)) for column in columns]


def _grid(book: CalamineWorkbook, name: str) -> _Grid:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.end and sheet.end[1] >= _MOST_COLUMNS:  # damage, which would fill the memory with empty cells
        raise ValueError("a cell lies beyond a sheet's last column")
    return sheet.to_python(skip_empty_area=False)


def _holds_data(layout: Layout) -> bool:
    """Tells a table from a cover sheet."""
    return len(layout.names) > 1 and bool(layout.value_columns)


def _rows(grid: _Grid, mark: str) -> list[Row]:
    """The sheet's rows as text, without its empty columns: a margin, or thousands on the way to a stray cell."""
    used = [at for at, cells in enumerate(zip(*grid[:HEAD_ROWS], strict=True)) if cells.count("") < len(cells)]
    return [Row(line, [_as_text(row[at], mark) for at in used]) for line, row in enumerate(grid, 1)]


def _as_text(cell: object, mark: str) -> str:
    """A true number is spelt with the mark of the numbers typed as text, so that both read alike."""
    return repr(cell).removesuffix(".0").replace(".", mark) if isinstance(cell, float) else str(cell)
