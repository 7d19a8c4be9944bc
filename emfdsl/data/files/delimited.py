"""CSV and its kin. The first rows show how the file separates and spells its cells.

Arrow splits each block of the file into cells. A block that is anything but plain rows of the table is
first gone through row by row, so a title or a footnote slows only the block that holds it.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from emfdsl.data.files.cells import Spelling, decimal_mark
from emfdsl.data.files.header import HEAD_ROWS, find_layout, find_table
from emfdsl.data.files.layout import Body, Layout, Row, is_value
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.files.text import Text, not_text
from emfdsl.data.files.untyped import Cells, UntypedFile
from emfdsl.errors import DataError
from emfdsl.numerics.threads import threads_for

# Earlier ones win ties, since commas and spaces also occur inside cells.
_SEPARATORS = "\t;|, "
_USUAL_MARK = {",": ".", ";": ","}
_QUOTED_WORD = re.compile(r'"\w[\w .-]*"')
_EUROSTAT_CORNER = re.compile(rb'(?i)"?[\w,]+\\(?:time|time_period|geo)"?[\t;,]')
_MOST_THREADS = 8  # about as many as one thread that reads the file can feed


class DelimitedFile(UntypedFile):
    kind = "a text table"

    def _read_header(self) -> Sequence[str]:
        options = self._options
        self._text = Text(self.path, options.encoding)
        self._layout = layout = find_table(self._layout_from, self._end_of, self.path.name, options)
        usual = "." if self._dialect.flagged else _USUAL_MARK.get(self._dialect.separator)
        mark = options.decimal or decimal_mark((cell.strip() for row in layout.sample for cell in row.cells), usual)
        null_text = "NA" if any(_QUOTED_WORD.search(row.text) for row in layout.sample) else ""
        self._spelling = Spelling(self.path.name, options, mark, layout.declared_missing, null_text)
        return layout.names

    def _layout_from(self, line: int) -> Layout | None:
        """The first table from this line on, whose dialect becomes the file's."""
        head, lines = b"", self._options.header + HEAD_ROWS
        with closing(self._text.blocks(line)) as blocks:
            for block in blocks:
                head += block
                if not self._options.header or len(head.splitlines()) > lines:
                    break
        if b"\0" in head.partition(b"\n")[0]:
            raise not_text(self.path)
        if head.lstrip()[:5].lower() in (b"<!doc", b"<html", b"<?xml"):
            raise DataError(f"{self.path.name} is a web page or XML, not a text table.", hint="Download it again.")
        if (sniffed := _sniff(head, line, self._options)) is None:
            return None
        self._dialect, layout = sniffed
        return layout

    def _end_of(self, layout: Layout) -> int | None:
        body, line = Body(layout, self.path.name, self._options), layout.header.line
        for block in map(self._dialect.plain, self._text.blocks(line)):
            if end := body.end_among(self._rows(block, line)):
                return end
            line += len(block.splitlines())
        return None

    def _read_cells(self, positions: list[int]) -> Cells:
        body = Body(self._layout, self.path.name, self._options)
        # The first column is always split: it shows where a block is not plain.
        wanted = [self.names[position] for position in sorted({0, *positions})]
        threads = min(threads_for(self.path.stat().st_size), _MOST_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            pieces, line, last = [], self._layout.header.line, b""
            for block, attempt in self._attempts(wanted, pool, ahead=2 * threads):
                piece = attempt.result()
                if piece is not None and body.in_mid_table:
                    line, last = line + piece.num_rows, block
                else:
                    kept = _joined(body.select(self._rows(block, line)))
                    piece = self._split(kept or b"\n", wanted)
                    line, last = line + len(block.splitlines()), kept or last
                pieces.append(piece)
                if body.end:
                    break
        if kept := _joined(body.last_rows()):
            pieces.append(self._split(kept, wanted))
            last = kept
        notes = body.notes()
        if self._dialect.flagged:
            notes += (f"{self.path.name} has Eurostat's layout: `:` is missing, and flags after numbers are dropped.",)
        cells = pa.concat_tables(pieces)
        return Cells([cells[self.names[position]] for position in positions], self._last_row(last), notes)

    def _last_row(self, block: bytes) -> Row:
        return deque(self._dialect.rows(block[block.rfind(b"\n", 0, -1) + 1 :]), maxlen=1)[0]

    def _attempts(
        self, wanted: list[str], pool: ThreadPoolExecutor, ahead: int
    ) -> Iterator[tuple[bytes, Future[pa.Table | None]]]:
        """Each block in order, with its cells on the way. Only a few blocks are in memory at once."""
        queue: deque[tuple[bytes, Future[pa.Table | None]]] = deque()
        for block in map(self._dialect.plain, self._text.blocks(self._layout.header.line)):
            queue.append((block, pool.submit(self._split_if_plain, block, wanted)))
            if len(queue) > ahead:
                yield queue.popleft()
        yield from queue

    def _split_if_plain(self, block: bytes, wanted: list[str]) -> pa.Table | None:
        """The block's cells, if each of its lines is one whole row of data."""
        try:
            cells = self._split(block, wanted)
        except pa.ArrowInvalid:
            return None
        lines = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")) + (not block.endswith(b"\n"))
        if cells.num_rows != lines or cells[0].null_count:
            return None
        last = self._last_row(block)
        if self._layout.is_gap(last) or not self._dialect.closes_its_quotes(last):
            return None
        labels = pc.unique(cells[0].filter(pc.invert(pc.ascii_is_decimal(cells[0]))))
        return None if self._layout.may_start_other_than_data(labels) else cells

    def _split(self, block: bytes, wanted: list[str]) -> pa.Table:
        return arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(column_names=self.names, use_threads=False, block_size=len(block) + 1),
            arrow_csv.ParseOptions(delimiter=self._dialect.separator),
            arrow_csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                null_values=[self._spelling.null_text],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not self._spelling.null_text,
                check_utf8=False,  # Text gives nothing else
            ),
        )

    def _rows(self, block: bytes, first_line: int) -> Iterator[Row]:
        for row in self._dialect.rows(block, first_line):
            # A quote left open takes the lines after it into one cell.
            spans_lines = '"' in row.text and any("\n" in cell or "\r" in cell for cell in row.cells)
            if spans_lines and not self._dialect.closes_its_quotes(row):
                raise DataError(
                    f"A quote on line {row.line} of {self.path.name} is not closed.",
                    hint="Close it or remove it; a quote inside a quoted cell is written twice.",
                )
            yield row


def _joined(rows: Iterable[Row]) -> bytes:
    return "".join(row.text for row in rows).encode()


@dataclass(frozen=True)
class _Dialect:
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


def _sniff(head: bytes, first_line: int, options: ReadOptions) -> tuple[_Dialect, Layout] | None:
    """The reading that makes most of `head` one table, or None if that table has no header.

    `csv.Sniffer` is no help here: titles and decimal commas both mislead it.
    """
    lines = head.splitlines(keepends=True)
    above = max(0, options.header - first_line)
    head = b"".join(lines[above : above + HEAD_ROWS])
    flagged = bool(_EUROSTAT_CORNER.match(head))
    marks = options.separator or _SEPARATORS
    dialects = [_Dialect(mark, mark == " " or f'{mark} "'.encode() in head, flagged) for mark in marks]
    rows_by_dialect = {each: list(each.rows(each.plain(head), first_line + above)) for each in dialects}
    dialect = max(dialects, key=lambda dialect: _merit(dialect, rows_by_dialect[dialect]))
    if _is_lone_column(rows_by_dialect[dialects[0]], rows_by_dialect[dialect], dialect.separator):
        dialect = dialects[0]
    rows = rows_by_dialect[dialect]
    written_by_r = all(row.text.startswith('"') for row in rows)
    preamble = Row(0, [], b"".join(lines[: min(above, HEAD_ROWS)]).decode())
    layout = find_layout([preamble, *rows], options, row_labels=dialect.separator == " " or written_by_r)
    return (dialect, layout) if layout else None


def _merit(dialect: _Dialect, rows: Sequence[Row]) -> float:
    """How many rows split into one and the same number of cells."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    agreeing = max(widths.values(), default=0)
    if dialect.separator != " " or not agreeing:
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
