"""Bytes as text: a file's one encoding, which is Beautiful Soup's to find, and a text file as blocks of rows."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, cast

import pyarrow as pa

from emfdsl.errors import DataError, listed

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat")
_ENCODINGS = ["utf-8", "windows-1252"]
_HEAD_BYTES = 1 << 16
_HEAD_EXTRA_LINES = 30  # so that the head of a very wide table still holds rows
_BLOCK_BYTES = 1 << 21
_CHUNK_BYTES = 1 << 12
_MOST_LINES_IN_A_CELL = 1000


def encoding_of(pieces: Iterable[bytes], path: Path) -> str:
    """The one encoding of a file, given all its text: its chunks in order, or its labels."""
    content = b"".join(piece for piece in pieces if not piece.isascii())  # ASCII says nothing, and would fill memory
    if not content:
        return "utf-8"
    from bs4.dammit import UnicodeDammit

    # It goes by the byte-order mark, and then tries ours in order. Any other answer is the guess of a statistical
    # detector that happens to be installed, and those misread tables of numbers.
    found = UnicodeDammit(content, user_encodings=_ENCODINGS)
    encoding = found.original_encoding
    if not encoding or found.contains_replacement_characters:
        raise not_text(path)
    if encoding not in (found.detector.sniffed_encoding, *_ENCODINGS):
        raise not_text(path)
    return encoding


def as_utf8(content: bytes, path: Path) -> bytes:
    """All the text of a file, without its byte-order mark."""
    return content.decode(encoding_of([content], path)).removeprefix("\ufeff").encode()


def not_text(path: Path) -> DataError:
    return DataError(
        f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252.",
        hint=f'Save it as UTF-8, or name the encoding of a table, as in `{path.name}, encoding("gbk")`. '
        "If it is a workbook or another kind of file, unpack it and give it its own ending.",
    )


class Text:
    """A file's text, which has one encoding: the one that is given, or else the one that the whole file shows."""

    def __init__(self, path: Path, encoding: str = "") -> None:
        self._path, self._encoding = path, encoding

    def blocks(self, first_line: int = 1) -> Generator[bytes, None, None]:
        """The text from that line on. The first block, its head, is small."""
        blocks = self._decoded_blocks()
        head, to_skip = b"", first_line - 1
        while to_skip and (block := next(blocks, b"")):
            lines = block.splitlines(keepends=True)
            head, to_skip = b"".join(lines[to_skip:]), max(0, to_skip - len(lines))
        if len(head) < _HEAD_BYTES // 2:
            head += next(blocks, b"")
        if head:
            yield head
        yield from blocks

    def _decoded_blocks(self) -> Generator[bytes, None, None]:
        given = 0
        if not self._encoding:
            # ASCII is the same in every encoding that can be found, so most files need not be read twice.
            with _open(self._path) as stream:
                for block in _cut(stream):
                    if not block.isascii():
                        break
                    given += 1
                    yield block
                else:
                    return
            with _open(self._path) as stream:
                self._encoding = encoding_of(iter(partial(stream.read, _CHUNK_BYTES), b""), self._path)
        # Arrow would pass plain UTF-8 on unchecked.
        encoding = "utf-8-sig" if codecs.lookup(self._encoding).name == "utf-8" else self._encoding
        with _open(self._path) as stream:
            decoded = io.BufferedReader(pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8"))
            try:
                for block in islice(_cut(decoded), given, None):
                    yield block.removeprefix(codecs.BOM_UTF8)
            except UnicodeError as error:
                cause = f"{self._path.name} is not text in the encoding {self._encoding}."
                raise DataError(cause, hint="Name another encoding, or none.") from error


def _cut(stream: IO[bytes]) -> Iterator[bytes]:
    block = stream.read(_HEAD_BYTES) + b"".join(islice(stream, _HEAD_EXTRA_LINES))
    while block:
        yield block + _rest_of_quoted_cell(block, stream)
        block = stream.read(_BLOCK_BYTES) + stream.readline()


def _open(path: Path) -> IO[bytes]:
    match path.suffix.lower():
        case ".gz":
            return cast(IO[bytes], gzip.open(path))
        case ".bz2":
            return bz2.open(path)
        case ".xz":
            return lzma.open(path)
        case ".zst":
            return io.BufferedReader(pa.input_stream(path, compression="zstd"))
        case ".zip":
            with zipfile.ZipFile(path) as archive:  # an open member outlives its archive
                return archive.open(_only_table(archive, path))
    return path.open("rb")


def _only_table(archive: zipfile.ZipFile, path: Path) -> str:
    """The member to read, passing over macOS's hidden files and a read-me beside a CSV."""
    members = [name for name in archive.namelist() if not PurePath(name).name.startswith(".")]
    for suffixes in ((".csv", ".tsv"), TEXT_SUFFIXES):
        tables = [name for name in members if name.lower().endswith(suffixes)]
        if len(tables) == 1:
            return tables[0]
    raise DataError(
        f"{path.name} should hold one text table, but holds {listed(members) or 'nothing'}.",
        hint="Unpack it, and give the path of the table.",
    )


def _rest_of_quoted_cell(block: bytes, stream: IO[bytes]) -> bytes:
    """The further lines that a block needs if it was cut at a line break inside quotes."""
    lines = []
    if b'"' in block and block.count(b'"') % 2:
        for line in islice(stream, _MOST_LINES_IN_A_CELL):
            lines.append(line)
            if line.count(b'"') % 2:
                break
    return b"".join(lines)
