"""A grid as Markdown, CSV, HTML or LaTeX. Each keeps its users' words as text."""

import csv
import io
import re
import unicodedata
from html import escape

from emfdsl.data.columns import level_text
from emfdsl.report.grid import Cell, Grid, Row, Ruler, ems, padded_to, placed, printed_width


def markdown(grid: Grid) -> str:
    def spread(row: Row) -> list[str]:
        texts = []
        for cell in row:
            shown = _in_markdown(cell.typeset + cell.stars)
            is_panel = cell.is_heading and cell.align == "left"
            texts += [f"**{shown}**", *[""] * (cell.span - 1)] if is_panel else [shown] * cell.span
        return texts

    # Markdown has one header row and no spans, so each column's headers are joined, its number first.
    columns = zip(*map(spread, reversed(grid.header)), strict=True)
    rows = [[" ".join(filter(None, column)) for column in columns], *map(spread, grid.rows[len(grid.header) :])]
    widths = [max(3, *map(printed_width, column)) for column in zip(*rows, strict=True)]
    aligns = [cell.align for cell in grid.header[-1]]
    ends = ["-" if align == "left" else ":" for align in aligns]
    rows.insert(1, [f":{'-' * (width - 2)}{end}" for width, end in zip(widths, ends, strict=True)])
    body = "\n".join(f"| {' | '.join(map(padded_to, row, widths, aligns))} |" for row in rows)
    title = [f"**{_in_markdown(grid.title.strip())}**"] if grid.title.strip() else []
    return "\n\n".join([*title, body, *map(_markdown_paragraph, grid.footnotes)]) + "\n"


def _in_markdown(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~^@]", r"\\\g<0>", words)


def _markdown_paragraph(words: str) -> str:
    """Its first characters must not start a list or a heading."""
    return re.sub(r"^(\d*)([-+#=.)])", r"\1\\\2", _in_markdown(words.strip()))


def comma_separated(grid: Grid) -> str:
    def fields(row: Row) -> list[str]:
        texts = [
            "" if j and cell.align == "left" else _csv_field(cell, grid.is_data)
            for cell in row
            for j in range(cell.span)
        ]
        return texts + [""] * (grid.width - len(texts))

    above, beneath = [grid.title], [grid.legend.replace("parentheses", "brackets"), *grid.notes]
    rows = [*([Cell(each)] for each in above if each), *grid.rows, *([Cell(each)] for each in beneath if each)]
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows(map(fields, rows))
    return written.getvalue()


def _csv_field(cell: Cell, is_unrounded: bool) -> str:
    words = cell.text + cell.stars
    if cell.value is not None:
        words = level_text(cell.value) if is_unrounded else words.replace(",", "")
    if re.fullmatch(r"\([-+\d.,e]+\)", words):  # a spreadsheet would read (0.12) as minus 0.12
        return f"[{words[1:-1]}]"
    starts_formula = words.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+(\.\d+)?", words)
    return "'" + words if starts_formula and not cell.is_numeric else words


_HTML_STYLE = """<style>
table.emf-table { border-collapse: collapse; margin: 1em auto; font: 16px/1.25 "Times New Roman", Times, serif; }
table.emf-table caption { caption-side: top; color: inherit; font-weight: bold; padding: 0.5em; text-align: center; }
table.emf-table tr:nth-child(n) { background: none; }
table.emf-table :is(th, td) { border: 0; font-weight: normal; padding: 0.12em 0.7em; text-align: center;
  white-space: nowrap; }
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


def html_page(grid: Grid) -> str:
    head = f'<head><meta charset="utf-8"><title>{escape(grid.title or "Table")}</title></head>'
    return f'<!DOCTYPE html>\n<html lang="en">\n{head}\n<body>\n{html(grid)}</body>\n</html>\n'


def html(grid: Grid) -> str:
    """It carries its own style. The last two classes keep a notebook from reading $…$ as mathematics."""
    return f"{_HTML_STYLE}\n{html_table(grid, 'emf-table tex2jax_ignore mathjax_ignore')}\n"


def html_table(grid: Grid, classes: str) -> str:
    ruler = Ruler(grid, lambda text: ems(text) / ems("0"))  # in digits, so that it holds in other fonts

    def line(tag: str, row: Row) -> str:
        return f"<tr>{''.join(_html_cell(tag, cell, ruler.padding(j, cell)) for j, cell in placed(row))}</tr>"

    lines = [f'<table class="{classes}">']
    if grid.title:
        lines.append(f"<caption>{escape(grid.title)}</caption>")
    if grid.header:
        lines += ["<thead>", *(line("th", row) for row in grid.header), "</thead>"]
    for section in grid.sections:
        lines += ["<tbody>", *(line("td", row) for row in section), "</tbody>"]
    if notes := "".join(f"<div>{_unbroken(escape(note))}</div>" for note in grid.footnotes):
        lines.append(f'<tfoot><tr><td style="text-align:left" colspan="{grid.width}">{notes}</td></tr></tfoot>')
    return "\n".join([*lines, "</table>"])


def _html_cell(tag: str, cell: Cell, padding: tuple[float, float]) -> str:
    content, attributes = escape(cell.typeset.strip()), ""
    if cell.stars:
        content += f"<sup>{cell.stars}</sup>"
    if any(padding) or cell.is_heading:
        content = f'<span style="margin: 0 {padding[1]:.2f}ch 0 {padding[0]:.2f}ch">{content}</span>'
    if cell.align in ("left", "right"):
        attributes += f' style="text-align:{cell.align}"'
    if cell.is_heading:
        attributes += ' class="heading"'
    if cell.span > 1:
        attributes += f' colspan="{cell.span}"'
    return f"<{tag}{attributes}>{content}</{tag}>"


def _unbroken(note: str) -> str:
    """A line does not end within `** p < 0.05`."""
    return re.sub(r"\*+ p &lt; [\d.]+", r'<span style="white-space: nowrap">\g<0></span>', note)


def latex(grid: Grid) -> str:
    """A float that needs only booktabs."""
    key = re.sub(r"[^A-Za-z0-9_.-]+", "-", grid.key)
    reference = rf"\label{{tab:{key}}}" if key else ""
    has_stars = any(cell.stars for row in grid.rows for cell in row)
    notes = "\\par\n".join(map(_in_latex, grid.footnotes))
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx too, a table wider than the text shrinks to fit.",
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{_in_latex(grid.title)}}}{reference}\smallskip" if grid.title else "",
        rf"\small\setlength{{\tabcolsep}}{{{1.3 if has_stars else 0.7}em}}",
        r"\sbox0{%",  # boxed, so that the notes can be as wide as the table
        "\n".join(_tabular(grid)) + "}",
        r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\edef\tablewidth{\the\wd0}\makebox[\linewidth]{\usebox0}\par\smallskip",
        rf"\makebox[\linewidth]{{\parbox{{\tablewidth}}{{\footnotesize {notes}}}}}" if notes else "",
        r"\end{table}",
    ]
    return "\n".join(filter(None, lines)) + "\n"


def _tabular(grid: Grid) -> list[str]:
    ruler = Ruler(grid, _digits_width)
    columns = "".join("l" if cell.align == "left" else "c" for cell in grid.header[-1])
    lines = [rf"\begin{{tabular}}{{@{{}}{columns}}}", r"\toprule"]
    for row in grid.header:
        rules = "".join(rf"\cmidrule(lr){{{j + 1}-{j + cell.span}}}" for j, cell in placed(row) if cell.is_heading)
        lines += filter(None, [_latex_row(row, ruler), rules])
    for section in grid.sections:
        lines += [r"\midrule", *(_latex_row(row, ruler) for row in section)]
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def _latex_row(row: Row, ruler: Ruler) -> str:
    cells = []
    for column, cell in placed(row):
        if cell.align == "point":
            text = _latex_number(cell, ruler.padding(column, cell))
        else:
            text = _signed(cell.text) if cell.is_numeric else _in_latex(cell.text)
        if cell.is_heading and cell.align == "left":
            text = rf"\textit{{{text}}}"
        side = "@{}l" if cell.align == "left" else "c"
        cells.append(rf"\multicolumn{{{cell.span}}}{{{side}}}{{{text}}}" if cell.span > 1 else text)
    return " & ".join(cells) + r" \\"


def _latex_number(cell: Cell, padding: tuple[float, float]) -> str:
    digits = re.search(r"[^-(][^)]*", cell.text)
    start, end = digits.span() if digits else (0, 0)
    opening, text, closing = _signed(cell.text[:start]), _signed(cell.text[start:end]), cell.text[end:]
    if cell.stars:
        closing += f"$^{{{cell.stars}}}$"
    if opening:
        text = rf"\llap{{{opening}}}{text}"
    if closing:
        text += rf"\rlap{{{closing}}}"
    before, after = (rf"\kern{width:.2f}em" if width > 0.001 else "" for width in padding)
    return f"{before}{{}}{text}{after}" if before else text + after


def _digits_width(text: str) -> float:
    """In ems. Signs, parentheses and stars hang outside the digits, and take no room."""
    return sum({".": 0.278, ",": 0.278, "e": 1.2}.get(letter, 0.5 if letter.isdigit() else 0) for letter in text)


def _signed(number: str) -> str:
    return number.replace("-", "$-$")


_COMMANDS = {
    "\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "|": "textbar", "`": "textasciigrave",
    "–": "textendash", "—": "textemdash", "‘": "textquoteleft", "’": "textquoteright", "“": "textquotedblleft",
    "”": "textquotedblright", "…": "dots", "€": "texteuro", "£": "pounds", "¥": "textyen", "¢": "textcent", "§": "S",
    "†": "dag", "‡": "ddag", "°": "textdegree", "‰": "textperthousand", "©": "copyright", "®": "textregistered",
    "ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "ı": "i",
}  # fmt: skip
_MATHS = {
    "<": "<", ">": ">", "−": "-", "⁄": "/", "′": "'", "×": r"\times", "÷": r"\div", "±": r"\pm", "·": r"\cdot",
    "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty", "→": r"\rightarrow", "√": r"\surd",
    "∑": r"\Sigma", "∆": r"\Delta", "∂": r"\partial", "∈": r"\in", "•": r"\bullet", "ς": r"\varsigma", "ο": "o",
}  # fmt: skip
_ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u", "\u0307": ".",
    "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d", "\u0326": "c", "\u0327": "c",
    "\u0328": "c",  # the ogonek needs T1 fonts, and a cedilla is the nearest
}  # fmt: skip
_SPECIAL = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"\\{command}{{}}" for sign, command in _COMMANDS.items()},
    **{sign: f"${maths}$" for sign, maths in _MATHS.items()},
    '"': r"\texttt{\char34}",
}
_LATIN_LOOKALIKES = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))  # LaTeX has no \Alpha


def _in_latex(text: str) -> str:
    """Any text as ASCII LaTeX that prints it, with no package and in any font encoding."""
    pieces: list[str] = []
    for letter in unicodedata.normalize("NFD", text).replace("=\u0338", "≠"):
        if letter in _ACCENTS and pieces:
            pieces[-1] = f"\\{_ACCENTS[letter]}{{{pieces[-1]}}}"
        else:
            pieces.append(_latex_character(letter))
    # `--` is a ligature, and a leading `[` or `*` would be an argument of the `\\` before it.
    return re.sub(r"(?<=-)(?=-)|^(?=\s*[\[*])", "{}", "".join(pieces))


def _latex_character(letter: str) -> str:
    if letter in _SPECIAL or letter.isascii():
        return _SPECIAL.get(letter, letter)
    if letter in _LATIN_LOOKALIKES:
        return _LATIN_LOOKALIKES[letter]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(letter, "")):
        name = greek[2].lower().replace("lamda", "lambda")
        if "Α" <= letter <= "ω":
            return f"$\\{name if greek[1] == 'SMALL' else name.capitalize()}$"
    if (simpler := unicodedata.normalize("NFKC", letter)) != letter:
        kind = unicodedata.decomposition(letter).partition(" ")[0]
        command = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}.get(kind, "")
        return f"{command}{{{_in_latex(simpler)}}}"
    # XeLaTeX and LuaLaTeX can print any other script; pdfLaTeX shows its code instead of stopping.
    return rf"\ifdefined\Umathchar\symbol{{{ord(letter)}}}\else(U+{ord(letter):04X})\fi{{}}"
