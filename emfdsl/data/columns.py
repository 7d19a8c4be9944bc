"""A table's column: as a source gives it, and as groups, with sorted levels and each row's code."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from emfdsl.errors import DataError
from emfdsl.language import limits
from emfdsl.numerics.codes import Codes, at_rows, by_row, compacted, extremes, steps_above
from emfdsl.numerics.jit import Array, Rows
from emfdsl.numerics.threads import fork_safe_lock
from emfdsl.time.values import in_one_zone, ticks_in_a_day

LINEAGE = "emfdsl_lineage"  # a key of a DataFrame's `attrs`, and of a Parquet file's metadata
EXACT_DIGITS = 2**53  # whole numbers from here on lose their last digits as floats
_ROUNDING = 1e-12  # the share of a level by which arithmetic may have moved it
_MOST_ROUNDING = 1e-7  # so that long numbers, such as seconds since 1970, keep their fractions
_lookup_lock = fork_safe_lock()


@dataclass(frozen=True)
class Column:
    """One column, with what its reader learnt about it."""

    values: pd.Series
    notes: tuple[str, ...] = ()  # shown with each result that uses the column
    value_labels: Mapping[float, str] = field(default_factory=dict)  # name the levels of a numeric column
    # Set on text that is nearly numbers or dates. It may still identify groups; any other use raises this.
    fault: str = ""
    uses_codes: bool = False  # whether `NA` or -99 is missing in this column, and so in new rows of it


class Source(Protocol):
    """Named columns of one length, read when asked for. A source can be pickled."""

    @property
    def names(self) -> Sequence[str]: ...

    def read(self, names: Sequence[str]) -> dict[str, Column]: ...


@dataclass(frozen=True, eq=False)
class Labels:
    codes: Codes
    levels: pd.Index
    order: pd.Index | None = None  # where it is the data's own: every category in turn, even those that no row has

    @classmethod
    def from_keys(
        cls, keys: Array, levels: pd.Index, order: pd.Index | None = None, overwrite: bool = False
    ) -> "Labels":
        """From positions in `levels`, or -1. Levels that no row has are left out."""
        codes, present = compacted(keys, len(levels), overwrite)
        return cls(codes, levels if len(present) == len(levels) else levels[present], order)

    @property
    def ordered(self) -> bool:
        return self.order is not None

    @property
    def holds_dates(self) -> bool:
        return isinstance(self.levels, pd.DatetimeIndex | pd.PeriodIndex)

    @property
    def looks_continuous(self) -> bool:
        """Whether the levels are many, and mostly fractions."""
        if self.levels.dtype.kind != "f" or len(self.levels) <= limits.FRACTIONAL_LEVELS:
            return False
        return bool(np.mean(self.levels.to_numpy(float) % 1 > 0) > 0.5)

    def take(self, rows: Array) -> "Labels":
        """These rows; -1 gives a missing value."""
        return Labels.from_keys(at_rows(self.codes.values, rows, -1), self.levels, self.order, overwrite=True)

    def relabelled(self, by_level: pd.Index) -> "Labels":
        """With a new value in place of each level. Levels that get the same become one."""
        groups, levels = pd.factorize(by_level, sort=True)
        return Labels(self.codes.merged(groups), levels)

    def by_row(self, by_level: Array, missing: Any = np.nan) -> Array:
        """A value for each level, handed to that level's rows."""
        return by_row(np.append(by_level, missing), self.codes.values)

    def codes_of(self, levels: pd.Index) -> Array:
        """The code here of each of those levels, or -1."""
        if levels.dtype == self.levels.dtype != object:
            return places_in(self.levels, levels)
        own, levels = in_one_zone(self.levels, levels)
        known = self.code_of_text if own is self.levels else {level_text(each): code for code, each in enumerate(own)}
        return np.array([known.get(level_text(level), -1) for level in levels], np.int64)

    def categorical(self) -> pd.Series:
        if self.order is None:
            return pd.Series(pd.Categorical.from_codes(self.codes.values, self.levels))
        places = self.by_row(self.order.get_indexer(self.levels), -1)
        return pd.Series(pd.Categorical.from_codes(places, self.order, ordered=True))

    def series(self) -> pd.Series:
        return pd.Series(self.levels.array.take(self.codes.values, allow_fill=True))

    @functools.cached_property
    def code_of_text(self) -> dict[str, int]:
        """The levels' codes by their printed names, in order."""
        return {level_text(level): code for code, level in enumerate(self.levels)}


def places_in(known: pd.Index, wanted: pd.Index) -> Array:
    """Or -1. pandas fills an index's hash table on first use, and another thread may meet it half filled."""
    with _lookup_lock:
        return known.get_indexer(wanted)


def level_text(level: object) -> str:
    """A level as coefficient names show it: `2004`, never `2004.0`."""
    if isinstance(level, bool | np.bool_):
        return str(level).lower()
    if isinstance(level, float | np.floating):
        return repr(float(level) + 0.0).removesuffix(".0")
    if isinstance(level, pd.Timestamp):  # an offset is shown only to tell apart the hour that a clock repeats
        return str(level if level.fold else level.tz_localize(None)).removesuffix(" 00:00:00")
    return str(level)


def encode(values: pd.Series | Array) -> Labels:
    if isinstance(values.dtype, pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        return _sorted(categorical.codes.astype(np.int32), categorical.categories, bool(categorical.ordered))
    kind = values.dtype.kind if isinstance(values.dtype, np.dtype) and len(values) else "O"
    if kind in "iuf" and (labels := _whole_numbers(np.asarray(values))):
        return labels
    if kind == "M" and (labels := _whole_days(np.asarray(values))):
        return labels
    if kind == "M":  # as integers, with a small table, dates hash faster
        keys, timestamps = pd.factorize(np.asarray(values).view(np.int64), size_hint=1024)
        return _sorted(keys, pd.Index(timestamps.view(values.dtype)), ordered=False)
    try:
        keys, levels = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise DataError("A column of lists or other containers cannot name groups.") from error
    if levels.dtype.kind == "f":
        merged, levels = pd.factorize(_unrounded(np.asarray(levels, float)))
        keys = np.append(merged, -1)[keys]
    return _sorted(keys, pd.Index(levels), ordered=False)


def _unrounded(levels: Array) -> Array:
    """Levels that differ only by rounding, as 0.1 + 0.2 does from 0.3, made equal: to the short decimal, if any."""
    finite = np.flatnonzero(np.isfinite(levels))
    order = finite[np.argsort(levels[finite])]
    values, levels = levels[order], levels.copy()
    if not len(values):
        return levels
    sizes = np.abs(values)
    noise = np.minimum(_ROUNDING * sizes, _MOST_ROUNDING)
    with np.errstate(all="ignore"):
        scales = 10.0 ** np.clip(9 - np.floor(np.log10(sizes)), 0, 22)
        short = np.round(values * scales) / scales
    values = np.where(np.abs(short - values) <= noise, short, values)
    values[sizes < min(1e-3 * _ROUNDING * sizes.max(), _MOST_ROUNDING)] = 0.0  # what is left of 0.3 - 0.1 - 0.2
    is_new = np.append(True, np.diff(values) > noise[1:])
    levels[order] = values[is_new][np.cumsum(is_new) - 1]
    return levels


def _whole_numbers(values: Array) -> Labels | None:
    low, high = (each.item() for each in extremes(values))
    if not max(high, -low) < (EXACT_DIGITS if values.dtype.kind == "f" else 2**63):
        return None
    found = _on_steps(values, low, high, 1)
    return found and Labels(found[0], pd.Index(found[1]))


def _whole_days(values: Array) -> Labels | None:
    if np.isnat(ends := np.array(extremes(values))).any():
        return None
    low, high = ends.view(np.int64).tolist()
    found = _on_steps(values, low, high, ticks_in_a_day(values.dtype))
    return found and Labels(found[0], pd.Index(found[1].view(values.dtype)))


def _on_steps(values: Array, low: float, high: float, step: int) -> tuple[Codes, Rows] | None:
    """Whole steps in a modest range index a table, which is several times faster than hashing."""
    if high - low >= min(step * min(4 * len(values) + 4096, 2**31 - 2), 2**63):
        return None
    if (keys := steps_above(values, low, step)) is None:
        return None
    codes, present = compacted(keys, int(high - low) // step + 1, overwrite=True)
    return codes, present * step + int(low)


def _sorted(keys: Array, levels: pd.Index, ordered: bool) -> Labels:
    is_missing = levels.isna()
    if levels.dtype.kind == "f":
        is_missing |= ~np.isfinite(levels.to_numpy(float, na_value=np.nan))
    elif levels.dtype.kind in "OU":
        is_missing |= np.asarray(levels == "", bool)
    order = np.arange(len(levels)) if ordered else _sort_order(levels)
    order = order[~is_missing[order]]
    if len(order) < len(levels) or (np.diff(order) < 0).any():
        renumbered = np.full(len(levels) + 1, -1, np.int32)
        renumbered[order] = np.arange(len(order))
        keys, levels = renumbered[keys], levels[order]
    return Labels.from_keys(keys, levels, levels if ordered else None)


def _sort_order(levels: pd.Index) -> Array:
    try:
        return levels.argsort()
    except TypeError:  # numbers among text
        return levels.astype(str).argsort()
