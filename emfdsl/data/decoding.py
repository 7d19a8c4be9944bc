"""Bytes as UTF-8, for tables and config files alike. The encoding is Beautiful Soup's to find."""

from pathlib import Path

from emfdsl.errors import DataError


def as_utf8(content: bytes, path: Path) -> bytes:
    if content.isascii():  # spares most files a copy, and the import
        return content
    from bs4.dammit import UnicodeDammit

    # It goes by the byte-order mark, then tries these in order; statistical detectors misread tables of numbers.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if decoded.unicode_markup is None or decoded.contains_replacement_characters:
        raise not_text(path)
    return decoded.unicode_markup.encode()


def can_be_cut(head: bytes) -> bool:
    """Whether the file can be decoded a few lines at a time, which UTF-16 cannot."""
    if head.isascii():
        return True
    from bs4.dammit import EncodingDetector

    return EncodingDetector(head).sniffed_encoding in (None, "utf-8")


def not_text(path: Path) -> DataError:
    return DataError(
        f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252.",
        mend="Save it as UTF-8. If it is a workbook or another kind of file, unpack it and give it its own ending.",
    )
