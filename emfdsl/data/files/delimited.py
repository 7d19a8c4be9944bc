"""CSV and its kin.

Arrow splits each block of the file into cells. A block that is anything but plain rows of the table is
first gone through row by row, so a title or a footnote slows only the block that holds it.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from emfdsl.data.decoding import not_text
from emfdsl.data.files.body import Body
from emfdsl.data.files.cells import Spelling
from emfdsl.data.files.dialect import mark_of, quotes_text, sniff
from emfdsl.data.files.header import HEAD_ROWS, find_table
from emfdsl.data.files.layout import Layout, Row
from emfdsl.data.files.text import Text
from emfdsl.data.files.untyped import Cells, UntypedFile
from emfdsl.errors import DataError
from emfdsl.numerics.threads import threads_for

_MOST_THREADS = 8  # about as many as one thread that reads the file can feed


class DelimitedFile(UntypedFile):
    kind = "a text table"

    def _read_header(self) -> Sequence[str]:
        options = self._options
        self._text = Text(self.path, options.encoding)
        self._layout = layout = find_table(self._layout_from, self._end_of, self.path.name, options)
        mark = options.decimal or mark_of(self._dialect, layout)
        null_text = "NA" if quotes_text(layout) else ""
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
        if (sniffed := sniff(head, line, self._options)) is None:
            return None
        self._dialect, layout = sniffed
        return layout

    def _end_of(self, layout: Layout) -> int | None:
        body, line = Body(layout, self.path.name, self._options), layout.header.line
        for block in map(self._dialect.plain, self._text.blocks(line)):
            deque(body.select(self._rows(block, line)), maxlen=0)
            line += len(block.splitlines())
            if body.end:
                break
        return body.end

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
        return csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=self.names, use_threads=False, block_size=len(block) + 1),
            csv.ParseOptions(delimiter=self._dialect.separator),
            csv.ConvertOptions(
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
