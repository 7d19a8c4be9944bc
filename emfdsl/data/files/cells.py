"""What a column of text cells holds: numbers, dates, true and false, or text."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emfdsl.data.files.numbers import matching, plain_spelling, spelt_as_numbers
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.files.typed import as_text, encode, to_series
from emfdsl.data.source import Column
from emfdsl.errors import DataError, counted, listed
from emfdsl.time.spellings import parse_dates, spelt_as_dates

# What SAS, Stata, R, pandas, databases and spreadsheets write for a missing value, and CRSP's letter codes.
MISSING_CODE = (
    r"(?i)^(?:|[a-z]|\.[a-z_.]?|n/?a|n\.a\.?|nan|nat|<na>|null|none|\\n|--?|[–—]"
    r"|#(?:n/a.*|na|div/0!|value!|num!|ref!|name\?|null!))$"
)
_PLAIN = r"^-?(?:\d+|\d*[.,]\d+(?:[eE][-+]?\d+)?|\d[eE][-+]\d+)$"
_LETTER = "^[A-Za-z]$"
_LEADING_ZERO = r"^0[0-9A-Za-z]*\d$"
_CUSIP_LIKE_AN_EXPONENT = r"^\d{3,}E\d+$"
_PROBE_ROWS = 1000
_VALUES_PER_STRAY = 10
_MOST_SHOWN = 4


@dataclass(frozen=True)
class Spelling:
    """How a file writes its values."""

    file_name: str
    options: ReadOptions
    decimal_mark: str | None  # None if the file does not show it
    declared_missing: tuple[float, ...] = ()
    null_text: str = ""  # what the file has where a cell arrives as null

    def offer(self, **changes: object) -> str:
        return self.options.offer(self.file_name, **changes)


def parse_column(cells: pa.ChunkedArray, name: str, spelling: Spelling) -> Column:
    """The column's values. Only its own cells and `spelling` decide, so it reads the same in any company."""
    if name in spelling.options.columns:  # kept as written, for the options to be applied to
        return Column(as_text(cells))
    if spelling.options.missing_words:
        return _DistinctCells(cells, name, spelling).parse()
    return _plain_numbers(cells, name, spelling) or _DistinctCells(cells, name, spelling).parse()


def _plain_numbers(cells: pa.ChunkedArray, name: str, spelling: Spelling) -> Column | None:
    """The fast path: numbers that Arrow reads as they stand, once any missing codes are taken out."""
    probe = pc.unique(cells[:_PROBE_ROWS]).drop_null()
    is_code = matching(probe, MISSING_CODE)
    values = probe.filter(~is_code)
    if not len(values) or matching(probe, _LETTER).sum() > len(values) or not matching(values, _PLAIN).all():
        return None
    whole = not matching(values, "[.,]").any()
    if not whole and spelling.decimal_mark is None:
        return None
    if not whole and spelling.decimal_mark == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    if whole and pc.any(pc.and_(pc.starts_with(cells, "0"), pc.not_equal(cells, "0"))).as_py():
        return None
    kind = pa.int64() if whole else pa.float64()
    codes = Counter({spelling.null_text: cells.null_count})
    numbers = None if is_code.any() else _cast(cells, kind)
    if numbers is None:
        # A number ends in a digit, so only the few other cells need the slower test.
        suspects = pc.unique(cells.filter(pc.invert(pc.ascii_is_decimal(pc.utf8_slice_codeunits(cells, -1)))))
        coded = pc.is_in(cells, suspects.filter(matching(suspects, MISSING_CODE)))
        codes.update({row["values"]: row["counts"] for row in cells.filter(coded).value_counts().to_pylist()})
        numbers = _cast(pc.if_else(coded, None, cells), kind)
    return None if numbers is None else _number_column(numbers, codes, name, spelling)


def _cast(texts: pa.ChunkedArray | pa.Array, kind: pa.DataType) -> pa.ChunkedArray | pa.Array | None:
    try:
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None


def _number_column(numbers: pa.ChunkedArray | pa.Array, codes: Counter[str], name: str, spelling: Spelling) -> Column:
    values = to_series(numbers, name)
    for code in spelling.declared_missing:
        if count := int((declared := values == code).sum()):
            values, codes = values.mask(declared), codes + Counter({f"{code:.15g}": count})
    return Column(values, notes_on_missing(codes, name))


def notes_on_missing(codes: Counter[str], name: str) -> tuple[str, ...]:
    found = [f"`{code}` ({counted(count, 'row')})" for code, count in sorted(codes.items()) if code and count]
    return (f"Read as missing in `{name}`: {listed(found)}.",) if found else ()


class _DistinctCells:
    """The general path, which looks at each distinct text once."""

    def __init__(self, cells: pa.ChunkedArray, name: str, spelling: Spelling) -> None:
        self.cells, self.name, self.spelling = cells, name, spelling
        self.texts, self.text_of_row = encode(cells.fill_null(spelling.null_text) if spelling.null_text else cells)
        self.counts = np.bincount(self.text_of_row, minlength=len(self.texts))
        is_declared = pc.is_in(self.texts, pa.array(spelling.options.missing_words, self.texts.type))
        self.is_code = matching(self.texts, MISSING_CODE) | is_declared.to_numpy(zero_copy_only=False)

    def parse(self) -> Column:
        return self._as_booleans() or self._as_dates() or self._as_numbers() or self._as_text()

    def _as_booleans(self) -> Column | None:
        if self.is_code.all() or not (self.is_code | matching(self.texts, "(?i)^(true|false)$")).all():
            return None
        truths = pa.array(matching(self.texts, "(?i)^true$"), mask=self.is_code)
        return Column(to_series(truths.take(self.text_of_row), self.name), notes_on_missing(self._codes(), self.name))

    def _as_dates(self) -> Column | None:
        is_date = spelt_as_dates(self.texts) & ~self.is_code
        if not self._mostly(is_date):
            return None
        if fault := self._strays(is_date, "dates"):
            return self._as_text(fault)
        if self.spelling.options.pivot:  # which is applied to the text, as in a file of any format
            return self._as_text()
        try:
            dates = parse_dates(pd.Index(self.texts.filter(is_date).to_pandas()), self.name)
        except DataError as doubt:
            return self._as_text(str(doubt))
        if dates is None:
            return None
        places = np.where(is_date, np.cumsum(is_date) - 1, -1)[self.text_of_row]
        values = pd.Series(dates.array.take(places, allow_fill=True), copy=False)
        return Column(values, notes_on_missing(self._codes(), self.name))

    def _as_numbers(self) -> Column | None:
        marks = self.spelling.options.decimal or ".,"
        fits = {mark: spelt_as_numbers(self.texts, mark) & ~self.is_code for mark in marks}
        mark = max(fits, key=lambda mark: (self.counts[fits[mark]].sum(), mark == self.spelling.decimal_mark))
        is_number = fits[mark]
        if not (self._mostly(is_number) or self.is_code.all()) or self._are_labels(is_number):
            return None
        if fault := self._strays(is_number, "numbers") or self._doubt_about_mark(fits):
            return self._as_text(fault)
        plain = plain_spelling(pc.if_else(is_number, self.texts, None), mark)
        numbers = _cast(plain, pa.int64() if matching(plain.drop_null(), r"^-?\d+$").all() else pa.float64())
        if numbers is None:  # identifiers too long for an integer
            return None
        column = _number_column(numbers.take(self.text_of_row), self._codes(), self.name, self.spelling)
        if matching(self.texts, "%").any():
            return Column(column.values, (*column.notes, f"Percentages in `{self.name}` are read as fractions."))
        return column

    def _as_text(self, fault: str = "") -> Column:
        return Column(as_text(self.cells), fault=fault)

    def _mostly(self, fitting: np.ndarray) -> bool:
        """Most rows fit, or nearly all the distinct texts do: a series may be `ND` for most of its span."""
        if fitting.sum() >= _VALUES_PER_STRAY * max(1, (~fitting & ~self.is_code).sum()):
            return True
        return bool(2 * self.counts[fitting].sum() > self.counts[~self.is_code].sum())

    def _are_labels(self, is_number: np.ndarray) -> bool:
        """Identifiers such as 001234, or grades such as A, B and C with the odd digit among them."""
        if matching(self.texts, _LETTER).sum() > is_number.sum():
            return True
        numbers = self.texts.filter(is_number)
        has_identifiers = matching(numbers, f"{_LEADING_ZERO}|{_CUSIP_LIKE_AN_EXPONENT}").any()
        return bool(has_identifiers and not matching(numbers, "[.,+-]").any())

    def _codes(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for code, count in zip(self.texts.filter(self.is_code).to_pylist(), self.counts[self.is_code], strict=True):
            counts[code] += int(count)
        return counts

    def _strays(self, fitting: np.ndarray, kind: str) -> str:
        stray = ~fitting & ~self.is_code
        if not stray.any():
            return ""
        options = self.spelling.options
        codes = self.texts.filter(stray).to_pylist()
        ways = [f"{self.spelling.offer(text=(*options.text, self.name))} if the column is text"]
        if len(codes) <= _MOST_SHOWN:
            ways.insert(0, f"{self.spelling.offer(missing=(*options.missing, *codes))} if they mean a missing value")
        return (
            f"`{self.name}` holds {kind}, but also {self._shown(stray)} "
            f"({counted(int(self.counts[stray].sum()), 'row')}, "
            f"from row {stray[self.text_of_row].argmax() + 1:,} of the table).\n"
            f"Correct those cells, or read the file as {', or as '.join(ways)}."
        )

    def _doubt_about_mark(self, fits: dict[str, np.ndarray]) -> str:
        if self.spelling.decimal_mark or not np.array_equal(fits["."], fits[","]):
            return ""
        doubtful = fits["."] & matching(self.texts, "[.,]")
        if not doubtful.any():
            return ""
        return (
            f"In `{self.name}`, {self._shown(doubtful)} could have a decimal mark or a thousands separator.\n"
            f"Name the decimal mark: read the file as {self.spelling.offer(decimal='.')} "
            f"or as {self.spelling.offer(decimal=',')}."
        )

    def _shown(self, chosen: np.ndarray) -> str:
        return listed((f"`{text}`" for text in self.texts.filter(chosen).to_pylist()), most=_MOST_SHOWN)
