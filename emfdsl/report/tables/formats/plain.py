"""Text, Markdown and CSV."""

import csv
import io
import math
import re
import textwrap
import unicodedata

from emfdsl.data.labels import level_text
from emfdsl.report.tables.grid import Cell, Grid, Row, Ruler, placed

_GAP = 3


def _length(text: str) -> int:
    """In a terminal's cells."""
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def _fitted(text: str, width: int, is_left: bool) -> str:
    spare = width - _length(text)
    before = 0 if is_left else spare // 2
    return " " * before + text + " " * (spare - before)


def text(grid: Grid) -> str:
    ruler = Ruler(grid, _length)
    widths = [math.ceil(width) for width in ruler.widths(_GAP)]

    def room(first: int, span: int) -> int:
        return sum(widths[first : first + span]) + _GAP * (span - 1)

    def line(row: Row) -> str:
        cells = []
        for column, cell in placed(row):
            before, after = (" " * int(spaces) for spaces in ruler.padding(column, cell))
            padded = before + cell.text + cell.stars + after
            cells.append(_fitted(padded, room(column, cell.span), cell.align == "left"))
        return (" " * _GAP).join(cells).rstrip()

    total = room(0, grid.width)
    lines = [*textwrap.wrap(grid.title, max(total, 72)), "=" * total]
    for row in grid.header:
        rules = [Cell("-" * room(j, cell.span) * cell.is_heading, span=cell.span) for j, cell in placed(row)]
        lines += [line(row), *filter(None, [line(rules)])]
    for section in grid.sections:
        lines += ["-" * total, *map(line, section)]
    notes = [part for note in grid.footnotes for part in textwrap.wrap(note, max(total, 72), break_on_hyphens=False)]
    return "\n".join([*lines, "=" * total, *notes])


def _escaped(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~^@]", r"\\\g<0>", words)


def _paragraph(words: str) -> str:
    """Its first characters must not start a list or a heading."""
    return re.sub(r"^(\d*)([-+#=.)])", r"\1\\\2", _escaped(words.strip()))


def markdown(grid: Grid) -> str:
    def spread(row: Row) -> list[str]:
        texts = []
        for cell in row:
            shown = _escaped(cell.typeset + cell.stars)
            is_panel = cell.is_heading and cell.align == "left"
            texts += [f"**{shown}**", *[""] * (cell.span - 1)] if is_panel else [shown] * cell.span
        return texts

    # Markdown has one header row and no spans, so each column's headers are joined, its number first.
    columns = zip(*map(spread, reversed(grid.header)), strict=True)
    rows = [[" ".join(filter(None, column)) for column in columns], *map(spread, grid.rows[len(grid.header) :])]
    widths = [max(3, *map(_length, column)) for column in zip(*rows, strict=True)]
    lefts = [cell.align == "left" for cell in grid.header[-1]]
    rows.insert(1, [f":{'-' * (width - 2)}{'-' if left else ':'}" for width, left in zip(widths, lefts, strict=True)])
    body = "\n".join(f"| {' | '.join(map(_fitted, row, widths, lefts))} |" for row in rows)
    title = [f"**{_escaped(grid.title.strip())}**"] if grid.title.strip() else []
    return "\n\n".join([*title, body, *map(_paragraph, grid.footnotes)]) + "\n"


def _field(cell: Cell, is_unrounded: bool) -> str:
    words = cell.text + cell.stars
    if cell.value is not None:
        words = level_text(cell.value) if is_unrounded else words.replace(",", "")
    if re.fullmatch(r"\([-+\d.,e]+\)", words):  # a spreadsheet would read (0.12) as minus 0.12
        return f"[{words[1:-1]}]"
    starts_formula = words.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+(\.\d+)?", words)
    return "'" + words if starts_formula and not cell.is_numeric else words


def comma_separated(grid: Grid) -> str:
    def fields(row: Row) -> list[str]:
        texts = [_field(cell, grid.is_data) * (not j or cell.align != "left") for cell in row for j in range(cell.span)]
        return texts + [""] * (grid.width - len(texts))

    above, beneath = [grid.title], [grid.legend.replace("parentheses", "brackets"), *grid.notes]
    rows = [*([Cell(each)] for each in above if each), *grid.rows, *([Cell(each)] for each in beneath if each)]
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows(map(fields, rows))
    return written.getvalue()
