"""A LaTeX float that needs only booktabs."""

import re

from emfdsl.report.tables.formats.latex_text import escaped
from emfdsl.report.tables.grid import Cell, Grid, Row, Ruler, placed


def _digits_width(text: str) -> float:
    """In ems. Signs, parentheses and stars hang outside the digits, and take no room."""
    return sum({".": 0.278, ",": 0.278, "e": 1.2}.get(letter, 0.5 * letter.isdigit()) for letter in text)


def _signed(number: str) -> str:
    return number.replace("-", "$-$")


def _number(cell: Cell, padding: tuple[float, float]) -> str:
    digits = re.search(r"[^-(][^)]*", cell.text)
    start, end = digits.span() if digits else (0, 0)
    opening, closing = _signed(cell.text[:start]), cell.text[end:] + f"$^{{{cell.stars}}}$" * bool(cell.stars)
    before, after = (rf"\kern{width:.2f}em" * (width > 0.001) for width in padding)
    hung = [
        rf"\llap{{{opening}}}" * bool(opening),
        _signed(cell.text[start:end]),
        rf"\rlap{{{closing}}}" * bool(closing),
    ]
    return "".join([before and before + "{}", *hung, after])


def _line(row: Row, ruler: Ruler) -> str:
    cells = []
    for column, cell in placed(row):
        if cell.align == "point":
            text = _number(cell, ruler.padding(column, cell))
        else:
            text = _signed(cell.text) if cell.is_numeric else escaped(cell.text)
        if cell.is_heading and cell.align == "left":
            text = rf"\textit{{{text}}}"
        side = "@{}l" if cell.align == "left" else "c"
        cells.append(rf"\multicolumn{{{cell.span}}}{{{side}}}{{{text}}}" if cell.span > 1 else text)
    return " & ".join(cells) + r" \\"


def _tabular(grid: Grid) -> list[str]:
    ruler = Ruler(grid, _digits_width)
    columns = "".join("l" if cell.align == "left" else "c" for cell in grid.header[-1])
    lines = [rf"\begin{{tabular}}{{@{{}}{columns}}}", r"\toprule"]
    for row in grid.header:
        rules = "".join(rf"\cmidrule(lr){{{j + 1}-{j + cell.span}}}" for j, cell in placed(row) if cell.is_heading)
        lines += filter(None, [_line(row, ruler), rules])
    for section in grid.sections:
        lines += [r"\midrule", *(_line(row, ruler) for row in section)]
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def render(grid: Grid) -> str:
    key = re.sub(r"[^A-Za-z0-9_.-]+", "-", grid.key)
    reference = rf"\label{{tab:{key}}}" * bool(key)
    has_stars = any(cell.stars for row in grid.rows for cell in row)
    notes = "\\par\n".join(map(escaped, grid.footnotes))
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx too, a table wider than the text shrinks to fit.",
        r"\begin{table}[htbp]",
        r"\centering",
        *[rf"\caption{{{escaped(grid.title)}}}{reference}\smallskip"] * bool(grid.title),
        rf"\small\setlength{{\tabcolsep}}{{{1.3 if has_stars else 0.7}em}}",
        r"\sbox0{%",  # boxed, so that the notes can be as wide as the table
        "\n".join(_tabular(grid)) + "}",
        r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\edef\tablewidth{\the\wd0}\makebox[\linewidth]{\usebox0}\par\smallskip",
        *[rf"\makebox[\linewidth]{{\parbox{{\tablewidth}}{{\footnotesize {notes}}}}}"] * bool(notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
