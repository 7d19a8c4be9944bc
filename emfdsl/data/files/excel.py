"""Excel and OpenDocument workbooks. Cells are read as text and typed by the same rules as a CSV's."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum

from emfdsl.data.files.cells import Spelling, decimal_mark
from emfdsl.data.files.header import HEAD_ROWS, find_layout, find_table, no_header
from emfdsl.data.files.layout import Body, Layout, Row
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.files.untyped import Cells, UntypedFile
from emfdsl.errors import DataError, suggestion

_Grid = Sequence[Sequence[object]]
_MOST_COLUMNS = 16_384


class Workbook(UntypedFile):
    """A sheet cannot be parsed in part, so its cells are kept from the start."""

    kind = "a workbook"

    def __init__(self, path: Path, options: ReadOptions, sheet: str = "") -> None:
        self._sheet = sheet
        super().__init__(path, options)

    def _candidates(self, book: CalamineWorkbook) -> list[str]:
        """The sheet that was asked for, hidden or not, or else the visible ones."""
        sheets = {each.name: each.visible for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet}
        if not self._sheet:
            return [name for name, visibility in sheets.items() if visibility == SheetVisibleEnum.Visible]
        if asked := [name for name in sheets if name.strip().casefold() == self._sheet.strip().casefold()]:
            return asked[:1]
        hint = suggestion(self._sheet, sheets, "sheets")
        raise DataError(f"{self.path.name} has no sheet `{self._sheet}`.", hint=hint)

    def _read_header(self) -> Sequence[str]:
        options = self._options
        with CalamineWorkbook.from_path(self.path) as book:
            sheets = self._candidates(book)
            sheet, grid = self._choose(book, sheets)
        typed_in = (cell.strip() for row in grid[:HEAD_ROWS] for cell in row if isinstance(cell, str))
        mark = options.decimal or decimal_mark(typed_in, ".") or "."
        rows: list[Row] = []

        def layout_from(line: int) -> Layout | None:
            rows[:] = _rows(grid, max(line, options.header), mark)
            above = _rows(grid[: min(options.header - 1, HEAD_ROWS)], 1, mark) if options.header else []
            return find_layout([*above, *rows[:HEAD_ROWS]], options)

        def end_of(layout: Layout) -> int | None:
            return Body(layout, self.path.name, options).end_among(rows)

        self._layout = layout = find_table(layout_from, end_of, self.path.name, options)
        self._spelling = Spelling(self.path.name, options, mark, layout.declared_missing)
        body = Body(layout, self.path.name, options)
        kept = [*body.select(rows), *body.last_rows()]
        notes = body.notes()
        if len(sheets) > 1:
            other = f"{self.path.name}#{next(each for each in sheets if each != sheet)}"
            notes += (f"Of the sheets in {self.path.name}, only `{sheet}` is read; `{other}` names another.",)
        columns = zip(*(row.cells for row in kept), strict=True)
        self._cells = Cells([pa.chunked_array([column], pa.string()) for column in columns], kept[-1], notes)
        return layout.names

    def _choose(self, book: CalamineWorkbook, sheets: list[str]) -> tuple[str, _Grid]:
        """The first sheet with a table of data, or else the first with any table."""
        header, tables = self._options.header, []
        for sheet in sheets:
            grid = _grid(book, sheet)
            if layout := find_layout(_rows(grid[: header + HEAD_ROWS], max(header, 1), "."), self._options):
                if len(layout.names) > 1 and layout.value_columns:  # as a cover sheet has not
                    return sheet, grid
                tables.append((sheet, grid))
        if not tables:
            raise no_header(f"{self.path.name}#{self._sheet}" if self._sheet else self.path.name, self._options)
        return tables[0]

    def _read_cells(self, positions: list[int]) -> Cells:
        return self._cells._replace(columns=[self._cells.columns[position] for position in positions])


def _grid(book: CalamineWorkbook, name: str) -> _Grid:
    """A cell that is merged down a column belongs to each of its rows. One merged across is a title or a remark."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    if sheet.end and sheet.end[1] >= _MOST_COLUMNS:  # damage, which would fill the memory with empty cells
        raise ValueError("a cell lies beyond a sheet's last column")
    grid = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in merged:
        for row in grid[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = grid[top][left]
    return grid


def _rows(grid: _Grid, first: int, mark: str) -> list[Row]:
    """The rows from the `first` on as text, without empty columns: a margin, or thousands before a stray cell."""
    grid = grid[first - 1 :]
    used = [at for at, cells in enumerate(zip(*grid[:HEAD_ROWS], strict=True)) if cells.count("") < len(cells)]
    return [Row(line, [_as_text(row[at], mark) for at in used]) for line, row in enumerate(grid, first)]


def _as_text(cell: object, mark: str) -> str:
    """A true number is spelt with the mark of the numbers typed as text, so that both read alike."""
    return repr(cell).removesuffix(".0").replace(".", mark) if isinstance(cell, float) else str(cell)
