"""What a column of text cells holds (numbers, dates, true and false, or text), and the read options that override it.

Numbers are read as people and spreadsheets write them: 1,234.5, 1.234,5, (12), 12-, $12 and 12%.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emfdsl.data.columns import Column, Source
from emfdsl.data.files.base import as_text, distinct_texts, to_series
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.missing_codes import matching, notes_on_missing
from emfdsl.errors import DataError, counted, listed, suggestion
from emfdsl.time.spellings import parse_dates, spelt_as_dates

_SPACERS = " '’\u00a0\u2009\u202f"
_CURRENCY = "[$€£¥]"
_MINUS = "-−–"
_OTHER_MARK = {".": ",", ",": "."}
# What SAS, Stata, R, pandas, databases and spreadsheets write for a missing value, and CRSP's letter codes.
MISSING_CODE = (
    r"(?i)^(?:|[a-z]|\.[a-z_.]?|n/?a|n\.a\.?|nan|nat|<na>|null|none|\\n|--?|[–—]"
    r"|#(?:n/a.*|na|div/0!|value!|num!|ref!|name\?|null!))$"
)
_PLAIN = r"^-?(?:\d+|\d*[.,]\d+(?:[eE][-+]?\d+)?|\d[eE][-+]\d+)$"
_LETTER = "^[A-Za-z]$"
_GRADE = r"^[12]?\d$"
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

    def offer_as_text(self, name: str) -> str:
        return self.offer(text=(*self.options.text, name))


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
        if whole and matching(values, _GRADE).all() and matching(suspects, _LETTER).any():
            return None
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


class _DistinctCells:
    """The general path, which looks at each distinct text once."""

    def __init__(self, cells: pa.ChunkedArray, name: str, spelling: Spelling) -> None:
        self.cells, self.name, self.spelling = cells, name, spelling
        self.texts, self.text_of_row = distinct_texts(
            cells.fill_null(spelling.null_text) if spelling.null_text else cells
        )
        self.counts = np.bincount(self.text_of_row, minlength=len(self.texts))
        declared = pa.array(spelling.options.missing_words, self.texts.type)
        self.is_declared = pc.is_in(self.texts, declared).to_numpy(zero_copy_only=False)
        self.is_code = matching(self.texts, MISSING_CODE) | self.is_declared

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
        fits = {mark: _spelt_as_numbers(self.texts, mark) & ~self.is_code for mark in marks}
        mark = max(fits, key=lambda mark: (self.counts[fits[mark]].sum(), mark == self.spelling.decimal_mark))
        is_number = fits[mark]
        if not (self._mostly(is_number) or self.is_code.all()) or self._are_labels(is_number):
            return None
        if is_number.any() and matching(self.texts.filter(is_number), _GRADE).all():
            # Letters are codes among returns and prices. Among ratings from 1 to 4, D is one more.
            self.is_code &= self.is_declared | ~matching(self.texts, _LETTER)
        if fault := self._strays(is_number, "numbers") or self._doubt_about_mark(fits) or self._mixed_units(is_number):
            return self._as_text(fault)
        plain = _plain_spelling(pc.if_else(is_number, self.texts, None), mark)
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
        ways = [f"{self.spelling.offer_as_text(self.name)} if the column is text"]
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

    def _mixed_units(self, is_number: np.ndarray) -> str:
        """Percentages beside plain numbers, or several currencies. Zero is the same in any unit."""
        if not (is_number & matching(self.texts, f"%|{_CURRENCY}")).any():
            return ""
        sized = is_number & matching(self.texts, "[1-9]")
        is_percent = matching(self.texts, "%")
        currencies = [matching(self.texts, f"[{sign}]") for sign in _CURRENCY.strip("[]")]
        for units in ([is_percent, ~is_percent], currencies):
            examples = [(sized & unit).argmax() for unit in units if (sized & unit).any()]
            if len(examples) > 1:
                offer = self.spelling.offer_as_text(self.name)
                return (
                    f"`{self.name}` mixes units: {self._shown(np.isin(np.arange(len(sized)), examples))}.\n"
                    f"Write all its numbers in one unit, or read the file as {offer} if the column is text."
                )
        return ""

    def _shown(self, chosen: np.ndarray) -> str:
        return listed((f"`{text}`" for text in self.texts.filter(chosen).to_pylist()), most=_MOST_SHOWN)


def is_number(text: str) -> bool:
    return any(_pattern(mark).match(text) for mark in _OTHER_MARK)


def decimal_mark(texts: Iterable[str], usual: str | None) -> str | None:
    """The mark that most of `texts` prove: 0,5 proves the comma, while 1,234 proves nothing.

    Without proof it is the `usual` one, unless `texts` give cause for doubt; then it is None.
    """
    marked = pa.array({text for text in texts if "." in text or "," in text}, pa.string())
    point, comma = _spelt_as_numbers(marked, "."), _spelt_as_numbers(marked, ",")
    if lead := int(point.sum()) - int(comma.sum()):
        return "." if lead > 0 else ","
    doubtful = matching(marked.filter(point), "[.]" if usual == "," else ",").any()
    return None if doubtful and usual != "." else usual or "."


def numbers_among(texts: pa.Array, mark: str) -> np.ndarray:
    """Each text's value, NaN if it is no number."""
    plain = _plain_spelling(pc.if_else(_spelt_as_numbers(texts, mark), texts, None), mark)
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _spelt_as_numbers(texts: pa.Array, mark: str) -> np.ndarray:
    return matching(texts, _pattern(mark).pattern)


def _plain_spelling(numbers: pa.Array, mark: str) -> pa.Array:
    """`numbers`, which all fit `mark`, rewritten as Arrow reads them. A percentage becomes a fraction."""
    for pattern, replacement in (
        (rf"{_CURRENCY}|[{_OTHER_MARK[mark]}{_SPACERS}]|^\+", ""),
        (",", "."),
        (rf"^[{_MINUS}(]([^)]*)\)?$|^(.*)-$", r"-\1\2"),
        ("%", "e-2"),
    ):
        numbers = pc.replace_substring_regex(numbers, pattern, replacement)
    return numbers


@cache
def _pattern(mark: str) -> re.Pattern[str]:
    """Numbers with this decimal mark. Both `re` and Arrow's RE2 read the pattern."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACERS}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    amount = rf"(?:{_CURRENCY} ?)?{digits}(?:[{_SPACERS}]?(?:%|{_CURRENCY}))?"
    signed = rf"[{_MINUS}+]?{amount}|{amount}-|\({amount}\)"
    return re.compile(rf"^(?:(?:{_CURRENCY} *)?(?:{signed})|[-+]?(?i:inf|infinity))$")


class Overridden:
    """A file's columns under `missing`, `text`, `dates` and `pivot`."""

    def __init__(self, source: Source, path: Path, options: ReadOptions) -> None:
        for name in options.columns:
            if name not in source.names:
                raise DataError(f"{path.name} has no column `{name}`.", hint=suggestion(name, source.names, "columns"))
        self.path, self.names, self.index_names = path, source.names, getattr(source, "index_names", [])
        self._source, self._options, self.other_names = source, options, getattr(source, "other_names", {})

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: self._overridden(column, name) for name, column in self._source.read(names).items()}

    def _overridden(self, column: Column, name: str) -> Column:
        options = self._options
        if options.missing:
            column = _without_codes(column, name, options)
        if name in options.text:
            return Column(_as_written(column.values), column.notes)
        if pattern := dict(options.dates).get(name):
            return _as_dates(column, name, pattern, options.pivot)
        if options.pivot and isinstance(column.values.dtype, pd.CategoricalDtype) and not column.fault:
            try:
                return _as_dates(column, name, "", options.pivot)
            except DataError as doubt:
                return replace(column, fault=str(doubt))
        return column


def _without_codes(column: Column, name: str, options: ReadOptions) -> Column:
    values, words = column.values, options.missing_words
    numbers = [*options.missing_numbers, *numbers_among(pa.array(words, pa.string()), options.decimal or ".")]
    if values.dtype.kind in "iuf":
        numbers += [code for code, label in column.value_labels.items() if label in words]
        # A Python number is compared in the column's own precision.
        coded = np.any([(values == float(number)).to_numpy(bool, na_value=False) for number in numbers], axis=0)
    else:
        value_of_row, distinct = pd.factorize(values)
        texts = _texts(pd.Index(distinct))
        is_code = np.isin(texts.to_pylist(), words) | np.isin(numbers_among(texts, options.decimal or "."), numbers)
        coded = np.append(is_code, False)[value_of_row]
    if not coded.any():
        return column
    notes = (*column.notes, *notes_on_missing(_as_written(values[coded]).value_counts().to_dict(), name))
    if isinstance(values.dtype, pd.CategoricalDtype):
        return replace(column, values=values.mask(coded).cat.remove_unused_categories(), notes=notes)
    return replace(column, values=to_series(pa.array(values, mask=coded | values.isna().to_numpy()), name), notes=notes)


def _as_written(values: pd.Series) -> pd.Series:
    value_of_row, distinct = pd.factorize(values)
    return as_text(_texts(pd.Index(distinct)).take(pa.array(value_of_row, mask=value_of_row < 0)))


def _texts(values: pd.Index) -> pa.Array:
    """A whole number is written without a point, whatever type holds it."""
    if values.dtype.kind == "f":
        return pa.array([np.format_float_positional(value, trim="-") for value in values.to_numpy()], pa.string())
    return pa.array(list(values.astype(str)), pa.string())


def _as_dates(column: Column, name: str, pattern: str, pivot: int | None) -> Column:
    if column.values.dtype.kind == "M" or isinstance(column.values.dtype, pd.PeriodDtype):
        raise DataError(f"`{name}` is stored as dates, so it has no spelling.", hint="Leave it out of `dates`.")
    written = _as_written(column.values).cat
    is_code = matching(pa.array(list(written.categories), pa.string()), MISSING_CODE)
    written = written.remove_categories(written.categories[is_code]).cat
    dates = parse_dates(written.categories, name, pattern, pivot)
    if dates is None and not pattern:
        return column
    if dates is None:
        raise DataError(f'`{name}` holds no dates of the form "{pattern}".', hint="Check the pattern.")
    return Column(pd.Series(dates.array.take(written.codes.to_numpy(np.intp), allow_fill=True)), column.notes)
