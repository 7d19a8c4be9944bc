"""A text file, compressed or not, as blocks of whole rows in UTF-8."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Generator
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, cast

import pyarrow as pa

from emfdsl.data.decoding import as_utf8, can_be_cut
from emfdsl.data.files import TEXT_SUFFIXES
from emfdsl.errors import DataError, listed

_HEAD_BYTES = 1 << 16
_HEAD_EXTRA_LINES = 30  # so that the head of a very wide table still holds rows
_BLOCK_BYTES = 1 << 21
_MOST_LINES_IN_A_CELL = 1000


def read_blocks(path: Path) -> Generator[bytes, None, None]:
    """The file's text. The first block, its head, is small."""
    with _open(path) as stream:
        block = stream.read(_HEAD_BYTES) + b"".join(islice(stream, _HEAD_EXTRA_LINES))
        if not can_be_cut(block):
            block += stream.read()
        while block:
            yield as_utf8(block + _rest_of_quoted_cell(block, stream), path)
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
        mend="Unpack it, and give the path of the table.",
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
