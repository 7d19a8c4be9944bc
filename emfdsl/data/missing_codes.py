"""Values that stand for a missing one: `nan` in text, `NA` among identifiers of digits, CRSP's -99 among returns.

`NA` is also a ticker, and -99 a loss. Such a doubtful code is missing only where the whole column bears that out.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfdsl.data.columns import Column, Labels, encode, level_text
from emfdsl.errors import DataError, counted, listed
from emfdsl.numerics.jit import Array
from emfdsl.numerics.threads import row_blocks

_CRSP_CODES = (-44, -55, -66, -77, -88, -99)
_CERTAIN = r"\s*(?:nan|NaN|NaT|<NA>|\.|\\N|#(?:N/A.*|DIV/0!|VALUE!|NUM!|REF!|NAME\?|NULL!|SPILL!|CALC!)|\s)\s*"
_DOUBTFUL = r"\s*(?i:n/?a|null|none|nan)\s*"
_FIRST_ROWS = 2048  # which settle most columns of numbers


@dataclass(frozen=True)
class Evidence:
    """What some rows say of their column. That of its partitions adds up to that of the whole."""

    certain: Counter[Any] = field(default_factory=Counter)  # the rows that have each code
    doubtful: Counter[Any] = field(default_factory=Counter)
    supports: bool = False  # there is a fraction, or an identifier with no letter
    refutes: bool = False  # there is another number below -1, or a text with no digit

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.certain + other.certain,
            self.doubtful + other.doubtful,
            self.supports or other.supports,
            self.refutes or other.refutes,
        )

    @property
    def uses_codes(self) -> bool:
        return self.supports and not self.refutes

    def codes(self, uses_codes: bool) -> Counter[Any]:
        return self.certain + self.doubtful if uses_codes else self.certain


class Findings(NamedTuple):
    """What was decided of a column that is read in partitions."""

    uses_codes: bool = False
    may_hold_codes: bool = False
    notes: tuple[str, ...] = ()


def without_codes(
    column: Column, name: str, uses_codes: bool | None, labels: Callable[[], Labels] | None = None
) -> Column:
    """The column with its codes missing. `uses_codes` is given where other rows have decided that."""
    if uses_codes is None and column.values.dtype.kind in "iu":  # they hold no fraction
        return column
    evidence = evidence_in(column.values, labels, is_complete=bool(uses_codes))
    if uses_codes is None:
        uses_codes = evidence.uses_codes
    if not (codes := evidence.codes(uses_codes)):
        return replace(column, uses_codes=uses_codes)
    notes = (*notes_on(codes, name), *column.notes)
    return replace(column, values=_masked(column.values, list(codes)), notes=notes, uses_codes=uses_codes)


def evidence_in(values: pd.Series, labels: Callable[[], Labels] | None = None, is_complete: bool = False) -> Evidence:
    """`labels` gives the values as groups. Unless `is_complete`, numbers are counted only until one refutes."""
    if values.dtype.kind in "if":
        is_plain = isinstance(values.dtype, np.dtype)
        return _in_numbers(values.to_numpy() if is_plain else values.to_numpy(float, na_value=np.nan), is_complete)
    if values.dtype.kind in "OU" and not isinstance(values.dtype, pd.PeriodDtype):
        with contextlib.suppress(DataError):  # containers, which whatever uses them will report
            return _in_text(labels() if labels else encode(values))
    return Evidence()


def notes_on(codes: Mapping[Any, int], name: str) -> tuple[str, ...]:
    shown = sorted((level_text(code).strip(), rows) for code, rows in codes.items())
    found = [f"`{code}` ({counted(rows, 'row')})" for code, rows in shown if code and rows]
    return (f"Read as missing in `{name}`: {listed(found)}.",) if found else ()


def _in_numbers(values: Array, is_complete: bool) -> Evidence:
    codes, has_fraction, has_other = Counter[Any](), False, False
    first = min(_FIRST_ROWS, len(values))
    for rows in [slice(first), *row_blocks(len(values) - first, start=first)]:
        block = values[rows]
        if np.fmin.reduce(block, initial=0) < -1:
            low = block[block < -1]
            is_code = np.isin(low, _CRSP_CODES)
            has_other = has_other or not is_code.all()
            if has_other and not is_complete:
                break
            found, counts = np.unique(low[is_code], return_counts=True)
            codes.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
        has_fraction = has_fraction or bool((np.floor(block) < block).any())
    return Evidence(doubtful=codes, supports=has_fraction, refutes=has_other)


def _in_text(labels: Labels) -> Evidence:
    if labels.levels.inferred_type != "string":
        return Evidence()
    texts = labels.levels.astype("string[pyarrow]")
    is_code = np.asarray(texts.str.fullmatch(f"(?:{_CERTAIN}|{_DOUBTFUL})"), bool)
    certain, doubtful = Counter[Any](), Counter[Any]()
    for place in np.flatnonzero(is_code):
        kind = certain if re.fullmatch(_CERTAIN, texts[place]) else doubtful
        kind[texts[place]] = int(labels.codes.sizes[place])
    others = texts[~is_code].str
    if not others.contains("[0-9]").all():
        return Evidence(certain, doubtful, refutes=True)
    return Evidence(certain, doubtful, supports=not others.contains("[^-0-9.,:/ ]").all())


def _masked(values: pd.Series, codes: list[Any]) -> pd.Series:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.remove_categories(codes)
    return values.mask(values.isin(codes))
