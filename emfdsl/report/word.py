"""A Word document with one table."""

import io
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.table import WD_TABLE_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Pt

from emfdsl.errors import EmfError
from emfdsl.report.grid import Cell, Grid, Ruler, ems, placed

_POINTS = 10
_GAP = 1.6  # in ems, with Word's own cell margins
_SLACK = 1.25  # a reader without Times gets a wider font, and a number must not wrap
_MARGIN = 72
_MOST_COLUMNS = 63


def render(grid: Grid) -> bytes:
    if grid.width > _MOST_COLUMNS:
        raise EmfError(f"A Word table has at most {_MOST_COLUMNS} columns.", hint="Split the table, or save as .xlsx.")
    document, ruler = docx.Document(), Ruler(grid, ems)
    document.core_properties.author = document.core_properties.comments = ""
    widths = [_SLACK * width + _GAP for width in ruler.widths(_GAP)]
    room = _lay_out_page(document.sections[0], sum(widths) * _POINTS)
    size = max(6, min(_POINTS, int(room / sum(widths))))
    _set_type(document.styles["Normal"], size)
    if grid.title:
        _add_title(document.add_paragraph(), grid.title)
    _add_table(document, grid, ruler, [width * size for width in widths], size)
    for note in grid.footnotes:
        _add_note(document.add_paragraph(), note, size - 1, indent=max(0, room - sum(widths) * size) / 2)
    content = io.BytesIO()
    document.save(content)
    return content.getvalue()


def _lay_out_page(page: Any, needed: float) -> float:
    """Turn the page if the table is much too wide, and return the width of the text in points."""
    page.left_margin = page.right_margin = Pt(_MARGIN)
    if 0.8 * needed > page.page_width.pt - 2 * _MARGIN:
        page.orientation, page.page_width, page.page_height = WD_ORIENT.LANDSCAPE, page.page_height, page.page_width
    return page.page_width.pt - 2 * _MARGIN


def _set_type(style: Any, size: int) -> None:
    style.font.name, style.font.size = "Times New Roman", Pt(size)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1)
    style.paragraph_format.line_spacing = 1


def _add_title(paragraph: Any, text: str) -> None:
    paragraph.add_run(text).bold = True
    paragraph.alignment, paragraph.paragraph_format.space_after = WD_ALIGN_PARAGRAPH.CENTER, Pt(6)
    paragraph.paragraph_format.keep_with_next = True


def _add_note(paragraph: Any, text: str, size: int, indent: float) -> None:
    paragraph.add_run(text).font.size = Pt(size)
    layout = paragraph.paragraph_format
    layout.left_indent = layout.right_indent = Pt(indent)
    layout.space_before = Pt(4)


def _add_table(document: Any, grid: Grid, ruler: Ruler, widths: list[float], size: int) -> None:
    table = document.add_table(0, grid.width)
    table.alignment, table.autofit = WD_TABLE_ALIGNMENT.CENTER, False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Pt(width)
    ends = grid.section_ends
    for number, row in enumerate(grid.rows, 1):
        added, in_header = table.add_row(), number <= len(grid.header)
        if in_header:  # repeated on each page
            added._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
        boxes = added.cells
        for column, cell in placed(row):
            box = boxes[column].merge(boxes[column + cell.span - 1]) if cell.span > 1 else boxes[column]
            _write(box.paragraphs[0], cell, [size * each for each in ruler.padding(column, cell)])
            inner = 4 if number in ends or (in_header and cell.is_heading) else 0
            _rule(box, top=8 if number == 1 else 0, bottom=8 if number == ends[-1] else inner)


def _write(paragraph: Any, cell: Cell, padding: list[float]) -> None:
    paragraph.alignment = WD_ALIGN_PARAGRAPH.LEFT if cell.align == "left" else WD_ALIGN_PARAGRAPH.CENTER
    # Indents align the points in every locale; a decimal tab looks for the reader's own decimal sign.
    layout = paragraph.paragraph_format
    layout.left_indent, layout.right_indent = (Pt(side - min(padding)) for side in padding)
    paragraph.add_run(cell.typeset).italic = cell.is_heading and cell.align == "left"
    if cell.stars:
        paragraph.add_run(cell.stars).font.superscript = True


def _rule(box: Any, **eighths_of_a_point: int) -> None:
    if sides := "".join(
        f'<w:{side} w:val="single" w:sz="{size}"/>' for side, size in eighths_of_a_point.items() if size
    ):
        box._tc.get_or_add_tcPr().append(parse_xml(f"<w:tcBorders {nsdecls('w')}>{sides}</w:tcBorders>"))
