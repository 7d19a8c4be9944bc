"""CSV and its kin.

Arrow splits each block of the file into cells. A block that is anything but plain rows of the table is
first gone through row by row, so a title or a footnote slows only the block that holds it.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from emfdsl.data.decoding import not_text
from emfdsl.data.files.base import FileSource
from emfdsl.data.files.body import Body
from emfdsl.data.files.cells import parse_column
from emfdsl.data.files.dialect import sniff
from emfdsl.data.files.header import no_header
from emfdsl.data.files.layout import Row
from emfdsl.data.files.text import Text
from emfdsl.data.source import Column
from emfdsl.errors import DataError
from emfdsl.numerics.threads import threads_for

_MOST_THREADS = 8  # about as many as one thread that reads the file can feed


class DelimitedFile(FileSource):
    kind = "a text table"

    def _read_header(self) -> Sequence[str]:
        self._text = Text(self.path)
        with closing(self._text.blocks()) as blocks:
            head = next(blocks, b"")
        if b"\0" in head.partition(b"\n")[0]:
            raise not_text(self.path)
        if head.lstrip()[:5].lower() in (b"<!doc", b"<html", b"<?xml"):
            raise DataError(f"{self.path.name} is a web page or XML, not a text table.", mend="Download it again.")
        if (sniffed := sniff(head)) is None:
            raise no_header(self.path.name)
        self._dialect, self._layout, self._spelling = sniffed
        return self._layout.names

    def _read_columns(self, positions: list[int]) -> list[Column]:
        body = Body(self._layout, self.path.name)
        # The first column is always split: it shows where a block is not plain.
        wanted = [self.names[position] for position in sorted({0, *positions})]
        threads = min(threads_for(self.path.stat().st_size), _MOST_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            pieces, line = [], 1
            for block, attempt in self._attempts(wanted, pool, ahead=2 * threads):
                piece = attempt.result()
                if piece is not None and body.in_mid_table:
                    line += piece.num_rows
                else:
                    kept = "".join(row.text for row in body.select(self._rows(block, line)))
                    piece = self._split(kept.encode() or b"\n", wanted)
                    line += len(block.splitlines())
                pieces.append(piece)
                if body.ended:
                    break
            notes = body.notes()
            cells = pa.concat_tables(pieces)
            names = [self.names[position] for position in positions]
            columns = pool.map(lambda name: parse_column(cells[name], name, self._spelling), names)
            return [replace(column, notes=(*notes, *column.notes)) for column in columns]

    def _attempts(
        self, wanted: list[str], pool: ThreadPoolExecutor, ahead: int
    ) -> Iterator[tuple[bytes, Future[pa.Table | None]]]:
        """Each block in order, with its cells on the way. Only a few blocks are in memory at once."""
        queue: deque[tuple[bytes, Future[pa.Table | None]]] = deque()
        for block in map(self._dialect.unpadded, self._text.blocks()):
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
        last = next(self._dialect.rows(block[block.rfind(b"\n", 0, -1) + 1 :]))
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
                    mend="Close it or remove it; a quote inside a quoted cell is written twice.",
                )
            yield row
