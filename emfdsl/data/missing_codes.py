"""Values that stand for a missing one: `nan` in text, `NA` among identifiers, CRSP's -99 among returns.

`NA` is also a ticker, and -99 a loss. Such a doubtful code is missing only where the whole column bears that out.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emfdsl.data.columns import Column, Labels, encode, level_text
from emfdsl.errors import DataError, counted, listed
from emfdsl.numerics.jit import Array
from emfdsl.numerics.threads import in_parts, row_blocks

_CRSP_CODES = (-44, -55, -66, -77, -88, -99)
_LEAST_RETURN = -1.00001  # all is lost, give or take rounding
_MOST_STRAYS = 2  # distinct values that may be slips, and so do not show what their column holds
_CERTAIN = r"\s*(?:nan|NaN|NaT|<NA>|\.|\\N|#(?:N/A.*|DIV/0!|VALUE!|NUM!|REF!|NAME\?|NULL!|SPILL!|CALC!)|\s)\s*"
_DOUBTFUL = r"\s*(?i:#?n/?a|n\.a\.?|null|none|nan|--?|\.[a-z])\s*"
_IDENTIFIER = r"^[-0-9.,:/ ]+$|(?:[0-9].*){5}"  # with no letter, or as many digits as a CUSIP or an ISIN
_TICKER = r"[A-Z][-.A-Z]{0,4}"
_ROWS_PER_TICKER = 10  # of identifiers, among which a row that looks like a ticker is a slip
_FIRST_ROWS = 2048  # which settle most columns of numbers


@dataclass(frozen=True)
class Evidence:
    """What some rows say of their column. That of its partitions adds up to that of the whole."""

    certain: Counter[Any] = field(default_factory=Counter)  # the rows that have each code
    doubtful: Counter[Any] = field(default_factory=Counter)
    supports: bool = False  # there is a fraction, or an identifier
    majority: int = 0  # the rows that look like returns or identifiers, less those that look like amounts or names
    too_low: frozenset[float] = frozenset()  # the first few numbers that are neither returns nor codes
    tickers: frozenset[str] = frozenset()  # the first few

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.certain + other.certain,
            self.doubtful + other.doubtful,
            self.supports or other.supports,
            self.majority + other.majority,
            self.too_low | other.too_low,
            self.tickers | other.tickers,
        )

    @property
    def refutes(self) -> bool:
        """Whether the doubtful codes are values, whatever the other rows hold."""
        return len(self.too_low) + len(self.tickers) > _MOST_STRAYS

    def decision(self, name: str, uses_codes: bool | None = None) -> "Decision":
        """`uses_codes` is given where other rows have decided that."""
        if uses_codes is None:
            uses_codes = self.supports and self.majority >= 0 and not self.refutes
            if uses_codes and self.too_low:
                return Decision(fault=self._fault(name) if self.doubtful and self.majority > 0 else "")
        codes = self.certain + self.doubtful if uses_codes else self.certain
        return Decision(uses_codes, tuple(codes), notes_on_missing(codes, name))

    def _fault(self, name: str) -> str:
        codes, others = ([level_text(each) for each in sorted(kind)] for kind in (self.doubtful, self.too_low))
        return (
            f"`{name}` looks like returns with CRSP's missing codes ({listed(codes)}), but it also holds "
            f"{listed(others)}, and no return is below -1.\n"
            f"Name those that are missing: read a file with `missing({', '.join(codes + others)})`, or replace them "
            "in a frame with NaN. If all are true values, give the column in other units, such as percent."
        )


class Decision(NamedTuple):
    """What is missing in a column."""

    uses_codes: bool = False  # whether the doubtful ones are, in new rows too
    codes: tuple[Any, ...] | None = ()  # those that it holds; None if they have not been looked for
    notes: tuple[str, ...] = ()
    fault: str = ""  # where the evidence points both ways


def without_codes(
    column: Column, name: str, uses_codes: bool | None, labels: Callable[[], Labels] | None = None
) -> Column:
    """The column with its codes missing. `uses_codes` is given where other rows have decided that."""
    if uses_codes is None and column.values.dtype.kind in "iu":  # they hold no fraction
        return column
    decided = evidence_in(column.values, labels, is_complete=bool(uses_codes)).decision(name, uses_codes)
    values = _masked(column.values, list(decided.codes)) if decided.codes else column.values
    notes, fault = (*decided.notes, *column.notes), column.fault or decided.fault
    return replace(column, values=values, notes=notes, fault=fault, uses_codes=decided.uses_codes)


def evidence_in(values: pd.Series, labels: Callable[[], Labels] | None = None, is_complete: bool = False) -> Evidence:
    """`labels` gives the values as groups. Unless `is_complete`, numbers are counted only until they refute."""
    if values.dtype.kind in "if":
        is_plain = isinstance(values.dtype, np.dtype)
        return _in_numbers(values.to_numpy() if is_plain else values.to_numpy(float, na_value=np.nan), is_complete)
    if values.dtype.kind in "OU" and not isinstance(values.dtype, pd.PeriodDtype):
        with contextlib.suppress(DataError):  # containers, which whatever uses them will report
            return _in_text(labels() if labels else encode(values))
    return Evidence()


def notes_on_missing(codes: Mapping[Any, int], name: str) -> tuple[str, ...]:
    shown = sorted((level_text(code).strip(), rows) for code, rows in codes.items())
    found = [f"`{code}` ({counted(rows, 'row')})" for code, rows in shown if code and rows]
    return (f"Read as missing in `{name}`: {listed(found)}.",) if found else ()


def _in_numbers(values: Array, is_complete: bool) -> Evidence:
    codes, too_low = Counter[Any](), set[float]()
    for value in _below_any_return(values):
        if value in _CRSP_CODES:
            codes[value] += 1
        elif value > -np.inf and len(too_low) <= _MOST_STRAYS:
            too_low.add(value)
            if len(too_low) > _MOST_STRAYS and not is_complete:
                return Evidence(too_low=frozenset(too_low))
    blocks = [slice(_FIRST_ROWS), *row_blocks(len(values))]
    has_fraction = any((np.floor(values[rows]) < values[rows]).any() for rows in blocks)
    # Evenly spread rows show which size is usual, and spare a pass. Zero is as much an amount as a return.
    step = len(values) // _FIRST_ROWS + 1
    spread = values[::step]
    sizes = np.abs(spread[~np.isin(spread, list(codes))] if codes else spread)
    majority = np.count_nonzero((sizes > 0) & (sizes < 1)) - np.count_nonzero((sizes > 1) & (sizes < np.inf))
    return Evidence(doubtful=codes, supports=has_fraction, majority=step * int(majority), too_low=frozenset(too_low))


def _below_any_return(values: Array) -> Iterator[float]:
    """In order, and only as far as they are asked for."""
    first, rest = values[:_FIRST_ROWS], values[_FIRST_ROWS:]
    yield from first[first < _LEAST_RETURN].tolist()
    if len(rest):
        for found in in_parts(lambda part: rest[part][rest[part] < _LEAST_RETURN], len(rest)):
            yield from map(float, found)


def _in_text(labels: Labels) -> Evidence:
    if labels.levels.inferred_type != "string":
        return Evidence()
    texts, rows = pa.array(labels.levels, pa.large_string()), labels.codes.sizes
    is_code = matching(texts, f"^(?:{_CERTAIN}|{_DOUBTFUL})$")
    certain, doubtful = Counter[Any](), Counter[Any]()
    for text, count in zip(texts.filter(is_code).to_pylist(), rows[is_code], strict=True):
        kind = certain if re.fullmatch(_CERTAIN, text) else doubtful
        kind[text] = int(count)
    others, rows = texts.filter(~is_code), rows[~is_code]
    has_digit = matching(others, "[0-9]")
    words, word_rows = others.filter(~has_digit), rows[~has_digit]
    is_ticker = matching(words, f"^{_TICKER}$")
    majority = rows[has_digit].sum() - word_rows[~is_ticker].sum() - _ROWS_PER_TICKER * word_rows[is_ticker].sum()
    supports = bool(matching(others.filter(has_digit), _IDENTIFIER).any())
    tickers = frozenset(words.filter(is_ticker)[: _MOST_STRAYS + 1].to_pylist())
    return Evidence(certain, doubtful, supports, int(majority), tickers=tickers)


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _masked(values: pd.Series, codes: list[Any]) -> pd.Series:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.remove_categories(codes)
    return values.mask(values.isin(codes))
