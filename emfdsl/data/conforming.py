"""New data in the types of the data that a model was fitted on, so that equal values are found equal."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from emfdsl.data.labels import encode, level_text
from emfdsl.data.source import Column
from emfdsl.data.table import Table
from emfdsl.errors import DataError
from emfdsl.time.columns import times_of
from emfdsl.time.values import in_zone, in_zone_of

_TRUTHS = {"true": "1", "false": "0"}


class Conformed:
    """A column that cannot take the fitted one's type stays as it is."""

    def __init__(self, new: Table, fitted: Table) -> None:
        self._new, self._fitted, self.names = new, fitted, new.names

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> Column:
        column = self._new.column(name)
        if name not in self._fitted:
            return column
        old, new = self._fitted.column(name).values, column.values
        if _is_same_type(old, new) or extends_order(new, old):
            return column
        labels = encode(new)
        if (levels := _converted(_plain(labels.levels), _plain(self._fitted.labels(name).levels), name)) is None:
            return column
        values = pd.Series(levels.array.take(labels.codes.values, allow_fill=True))
        if _is_ordered(old) and levels.isin(old.cat.categories).all():
            values = values.astype(old.dtype)
        return replace(column, values=values, fault="")


def extends_order(new: pd.Series, old: pd.Series) -> bool:
    """Whether both are ordered, and the new levels hold the old values in their order, as a clock's future does."""
    if not (_is_ordered(new) and _is_ordered(old)):
        return False
    used, levels = old.cat.remove_unused_categories().cat.categories, new.cat.categories
    return list(levels[levels.isin(used)]) == list(used)


def _is_same_type(old: pd.Series, new: pd.Series) -> bool:
    are_numbers = old.dtype.kind in "iuf" and new.dtype.kind in "iuf"
    return are_numbers or old.dtype == new.dtype


def _is_ordered(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype) and bool(values.cat.ordered)


def _plain(levels: pd.Index) -> pd.Index:
    return levels.astype(levels.categories.dtype) if isinstance(levels, pd.CategoricalIndex) else levels


def _converted(levels: pd.Index, like: pd.Index, name: str) -> pd.Index | None:
    if _is_text(like):
        return levels if _is_text(levels) else _as_spelt(levels, like, name)
    if isinstance(like, pd.DatetimeIndex | pd.PeriodIndex):
        return _as_times(levels, like, name)
    if (numbers := _as_numbers(levels)) is not None and like.dtype.kind == "b" and numbers.isin([0, 1]).all():
        return numbers.astype(bool).astype("boolean")
    return numbers


def _is_text(levels: pd.Index) -> bool:
    return pd.api.types.infer_dtype(levels) == "string"


def _as_numbers(levels: pd.Index) -> pd.Index | None:
    if _is_text(levels):
        levels = pd.Index(pd.to_numeric([_TRUTHS.get(text.lower(), text) for text in levels], errors="coerce"))
    if levels.dtype.kind not in "biuf" or levels.hasnans:
        return None
    return levels.astype("Int64") if levels.dtype.kind in "bi" else levels


def _as_times(levels: pd.Index, like: pd.Index, name: str) -> pd.Index | None:
    if isinstance(levels, pd.PeriodIndex) and levels.dtype != like.dtype:
        cause = f"`{name}` holds periods ({levels.freqstr}) in the new data, but not those in the fitted data."
        raise DataError(cause, hint=f"Write them as there, such as {level_text(like[0])}.")
    if (times := times_of(levels, name)) is None:
        return None
    if isinstance(like, pd.PeriodIndex):
        return times.dates.to_period(like.freq)
    if like.tz and times.utc is not None:
        return pd.DatetimeIndex(times.utc, tz="UTC").tz_convert(like.tz)
    moved = in_zone_of(like, levels)
    return moved if like.tz and str(getattr(moved, "tz", None)) == str(like.tz) else in_zone(times.dates, like.tz)


def _as_spelt(levels: pd.Index, texts: pd.Index, name: str) -> pd.Index | None:
    """Numbers or dates, as the fitted text spells them: 7 is "007"."""
    meanings = _converted(texts, levels, name) if len(levels) else None
    if meanings is None or not meanings.is_unique:
        return None
    spellings = dict(zip(meanings, texts, strict=True))
    return pd.Index([spellings.get(level, level_text(level)) for level in levels])
