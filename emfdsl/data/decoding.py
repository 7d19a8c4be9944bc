"""Bytes as text, for tables, their labels and config files alike. The encoding is Beautiful Soup's to find."""

from collections.abc import Iterable
from pathlib import Path

from emfdsl.errors import DataError

_ENCODINGS = ["utf-8", "windows-1252"]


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
