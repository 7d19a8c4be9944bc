"""How a text file separates and spells its cells, as its first rows show."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from emfdsl.data.files.header import HEAD_ROWS, find_layout
from emfdsl.data.files.layout import Layout, Row, is_value
from emfdsl.data.files.numbers import decimal_mark
from emfdsl.data.files.options import ReadOptions

# Earlier ones win ties, since commas and spaces also occur inside cells.
_SEPARATORS = "\t;|, "
_USUAL_MARK = {",": ".", ";": ","}
_QUOTED_WORD = re.compile(r'"\w[\w .-]*"')
_EUROSTAT_CORNER = re.compile(rb'(?i)"?[\w,]+\\(?:time|time_period|geo)"?[\t;,]')


@dataclass(frozen=True)
class Dialect:
    separator: str
    padded: bool  # with spaces that would hide a quote from the parser, or pass for empty cells
    flagged: bool = False  # as Eurostat's files are, with letters after numbers and `:` for a missing one

    def plain(self, block: bytes) -> bytes:
        """The block without padding and flags."""
        if self.flagged:
            cell = rb"(?m)(%(mark)b)(?: *:|( *-?[\d.]*\d(?:[.,]\d+)?) ) *[a-zA-Z@|]* *(?=%(mark)b|\r?$)"
            block = re.sub(cell % {b"mark": re.escape(self.separator.encode())}, rb"\1\2", block)
        if not self.padded:
            return block
        padding = rb'(?m)("[^"]*")|^ +| +(?=\r?$)|(%b) +' % re.escape(self.separator.encode())
        return re.sub(padding, rb"\1\2", block)

    def rows(self, block: bytes, first_line: int = 1) -> Iterator[Row]:
        lines = list(io.StringIO(block.decode(), newline=""))
        reader = csv.reader(lines, delimiter=self.separator)
        start = 0
        try:
            for cells in reader:
                yield Row(first_line + start, cells, "".join(lines[start : reader.line_num]))
                start = reader.line_num
        except csv.Error:  # a cell beyond the module's size limit: an open quote, or the wrong separator
            rest = "".join(lines[start:])
            yield Row(first_line + start, [rest], rest)

    def closes_its_quotes(self, row: Row) -> bool:
        try:
            return bool(list(csv.reader([row.text], delimiter=self.separator, strict=True)))
        except csv.Error:
            return False


def sniff(head: bytes, first_line: int, options: ReadOptions) -> tuple[Dialect, Layout] | None:
    """The reading that makes most of `head` one table, or None if that table has no header.

    `csv.Sniffer` is no help here: titles and decimal commas both mislead it.
    """
    lines = head.splitlines(keepends=True)
    above = max(0, options.header - first_line)
    head = b"".join(lines[above : above + HEAD_ROWS])
    flagged = bool(_EUROSTAT_CORNER.match(head))
    marks = options.separator or _SEPARATORS
    dialects = [Dialect(mark, mark == " " or f'{mark} "'.encode() in head, flagged) for mark in marks]
    rows_by_dialect = {each: list(each.rows(each.plain(head), first_line + above)) for each in dialects}
    dialect = max(dialects, key=lambda dialect: _merit(dialect, rows_by_dialect[dialect]))
    if _is_lone_column(rows_by_dialect[dialects[0]], rows_by_dialect[dialect], dialect.separator):
        dialect = dialects[0]
    rows = rows_by_dialect[dialect]
    written_by_r = all(row.text.startswith('"') for row in rows)
    preamble = Row(0, [], b"".join(lines[: min(above, HEAD_ROWS)]).decode())
    layout = find_layout([preamble, *rows], options.header, row_labels=dialect.separator == " " or written_by_r)
    return (dialect, layout) if layout else None


def mark_of(dialect: Dialect, layout: Layout) -> str | None:
    """The decimal mark that the first rows show."""
    cells = [cell.strip() for row in layout.sample for cell in row.cells]
    return decimal_mark(cells, "." if dialect.flagged else _USUAL_MARK.get(dialect.separator))


def quotes_text(layout: Layout) -> bool:
    return any(_QUOTED_WORD.search(row.text) for row in layout.sample)


def _merit(dialect: Dialect, rows: Sequence[Row]) -> float:
    """How many rows split into one and the same number of cells."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    agreeing = max(widths.values(), default=0)
    if dialect.separator != " ":
        return agreeing
    # Titles and names are full of spaces, so spaces must set values apart, and win by far.
    return agreeing / 3 if any(is_value(cell) for row in rows for cell in row.cells) else 0


def _is_lone_column(whole: Sequence[Row], split: Sequence[Row], separator: str) -> bool:
    """Whether the lines are single values, which only their decimal commas or spaces would split."""
    lines = [row for row in whole if row.filled]
    if any(len(row.filled) > 1 for row in lines):
        return False
    values = [row for row in lines if is_value(row.filled[0])]
    if not values or 2 * len(values) < len(lines):
        return False
    above = [row for row in split if row.filled and row.line < values[0].line]
    # The comma in `Price, in euros` is punctuation, as the space after it shows.
    return bool(above) and (len(above[-1].cells) == 1 or f"{separator.strip()} " in above[-1].text.strip())
