"""HTML that carries its own style, for a page, a report or a notebook."""

import re
from html import escape

from emfdsl.report.tables.grid import Cell, Grid, Row, Ruler, ems, placed

_STYLE = """<style>
table.emf-table { border-collapse: collapse; margin: 1em auto; font: 16px/1.25 "Times New Roman", Times, serif; }
table.emf-table caption { caption-side: top; color: inherit; font-weight: bold; padding: 0.5em; text-align: center; }
table.emf-table tr:nth-child(n) { background: none; }
table.emf-table :is(th, td) { border: 0; font-weight: normal; padding: 0.12em 0.7em; text-align: center;
  white-space: nowrap; }
table.emf-table .left { text-align: left; }
table.emf-table thead { border-top: 2px solid; border-bottom: 1px solid; }
table.emf-table tbody { border-bottom: 1px solid; }
table.emf-table tbody:last-of-type { border-bottom: 2px solid; }
table.emf-table tr:first-child > * { padding-top: 0.4em; }
table.emf-table tr:last-child > * { padding-bottom: 0.4em; }
table.emf-table thead .heading span { border-bottom: 1px solid; display: block; padding-bottom: 0.2em; }
table.emf-table tbody .heading { font-style: italic; }
table.emf-table sup { font-size: 0.7em; line-height: 0; }
table.emf-table tfoot div { font-size: 0.85em; min-width: 100%; white-space: normal; width: 0; }
</style>"""


def fragment(grid: Grid) -> str:
    ruler = Ruler(grid, lambda text: ems(text) / ems("0"))  # in digits, so that it holds in other fonts

    def marked(tag: str, column: int, cell: Cell) -> str:
        content = escape(cell.typeset) + f"<sup>{cell.stars}</sup>" * bool(cell.stars)
        before, after = ruler.padding(column, cell)
        if before or after or cell.is_heading:
            content = f'<span style="margin: 0 {after:.2f}ch 0 {before:.2f}ch">{content}</span>'
        classes = " ".join(["left"] * (cell.align == "left") + ["heading"] * cell.is_heading)
        attributes = f' class="{classes}"' * bool(classes) + f' colspan="{cell.span}"' * (cell.span > 1)
        return f"<{tag}{attributes}>{content}</{tag}>"

    def line(tag: str, row: Row) -> str:
        return f"<tr>{''.join(marked(tag, column, cell) for column, cell in placed(row))}</tr>"

    lines = [_STYLE, '<table class="emf-table tex2jax_ignore mathjax_ignore">']  # a notebook reads $…$ as maths
    lines += [f"<caption>{escape(grid.title)}</caption>"] * bool(grid.title)
    lines += ["<thead>", *(line("th", row) for row in grid.header), "</thead>"]
    for section in grid.sections:
        lines += ["<tbody>", *(line("td", row) for row in section), "</tbody>"]
    if notes := "".join(f"<div>{_unbroken(escape(note))}</div>" for note in grid.footnotes):
        lines.append(f'<tfoot><tr><td class="left" colspan="{grid.width}">{notes}</td></tr></tfoot>')
    return "\n".join([*lines, "</table>", ""])


def _unbroken(note: str) -> str:
    """A line does not end within `** p < 0.05`."""
    return re.sub(r"\*+ p &lt; [\d.]+", r'<span style="white-space: nowrap">\g<0></span>', note)


def page(grid: Grid) -> str:
    head = f'<head><meta charset="utf-8"><title>{escape(grid.title or "Table")}</title></head>'
    return f'<!DOCTYPE html>\n<html lang="en">\n{head}\n<body>\n{fragment(grid)}</body>\n</html>\n'
