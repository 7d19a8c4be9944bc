"""Numbers as people and spreadsheets write them: 1,234.5, 1.234,5, (12), 12-, $12 and 12%."""

import re
from collections.abc import Iterable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SPACERS = " '’\u00a0\u2009\u202f"
_CURRENCY = "[$€£¥]"
_MINUS = "-−–"
_OTHER_MARK = {".": ",", ",": "."}


@cache
def _pattern(mark: str) -> str:
    """Numbers with this decimal mark. Both `re` and Arrow's RE2 read the pattern."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACERS}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    amount = rf"(?:{_CURRENCY} ?)?{digits}(?:[{_SPACERS}]?(?:%|{_CURRENCY}))?"
    signed = rf"[{_MINUS}+]?{amount}|{amount}-|\({amount}\)"
    return rf"^(?:(?:{_CURRENCY} *)?(?:{signed})|[-+]?(?i:inf|infinity))$"


@cache
def _compiled(mark: str) -> re.Pattern[str]:
    return re.compile(_pattern(mark))


def is_number(text: str) -> bool:
    return any(_compiled(mark).match(text) for mark in _OTHER_MARK)


def decimal_mark(texts: Iterable[str], usual: str | None) -> str | None:
    """The mark that most of `texts` prove: 0,5 proves the comma, while 1,234 proves nothing.

    Without proof it is the `usual` one, unless `texts` give cause for doubt; then it is None.
    """
    marked = pa.array({text for text in texts if "." in text or "," in text}, pa.string())
    point, comma = spelt_as_numbers(marked, "."), spelt_as_numbers(marked, ",")
    if lead := int(point.sum()) - int(comma.sum()):
        return "." if lead > 0 else ","
    doubtful = matching(marked.filter(point), "[.]" if usual == "," else ",").any()
    return None if doubtful and usual != "." else usual or "."


def spelt_as_numbers(texts: pa.Array, mark: str) -> np.ndarray:
    return matching(texts, _pattern(mark))


def numbers_among(texts: pa.Array, mark: str) -> np.ndarray:
    """Each text's value, NaN if it is no number."""
    plain = plain_spelling(pc.if_else(spelt_as_numbers(texts, mark), texts, None), mark)
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def plain_spelling(numbers: pa.Array, mark: str) -> pa.Array:
    """`numbers`, which all fit `mark`, rewritten as Arrow reads them. A percentage becomes a fraction."""
    for pattern, replacement in (
        (rf"{_CURRENCY}|[{_OTHER_MARK[mark]}{_SPACERS}]|^\+", ""),
        (",", "."),
        (rf"^[{_MINUS}(]([^)]*)\)?$|^(.*)-$", r"-\1\2"),
        ("%", "e-2"),
    ):
        numbers = pc.replace_substring_regex(numbers, pattern, replacement)
    return numbers
