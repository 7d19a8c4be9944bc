"""Keeping a result's columns as they were: safe from the caller's edits, and in one order however a query is run."""

import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from emfdsl.data.source import Column, Source
from emfdsl.errors import DataError
from emfdsl.numerics.jit import Array

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_COPIED_CELLS = 1 << 22  # as many as are copied in a few milliseconds
_WATCHED_ROWS = 4096
# Arrays that only pandas held. It lends them out read-only, so views that appear later, such as a result's, are safe.
_pandas_own: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()


class Frame(Source, Protocol):
    def __len__(self) -> int: ...

    def borrowed(self) -> list[str]:
        """The columns whose memory the caller may be able to change."""

    def taken(self, names: Sequence[str], rows: Array) -> Source:
        """A copy of these rows and columns."""


class Snapshot:
    """A frame as it is now.

    Borrowed columns are copied at once if they are small. Otherwise each is copied when it is first read, and refused
    if rows spread over its length show that it has changed by then.
    """

    def __init__(self, frame: Frame, borrowed: Sequence[str]) -> None:
        self._frame, self._borrowed, self.names = frame, set(borrowed), frame.names
        self._watched: Array | None = None
        if len(frame) * len(borrowed) > _COPIED_CELLS and len(frame) > _WATCHED_ROWS:
            self._watched = np.linspace(0, len(frame) - 1, _WATCHED_ROWS).astype(np.int64)
        self._copy = frame.taken(borrowed, np.arange(len(frame)) if self._watched is None else self._watched)

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        borrowed = [name for name in names if name in self._borrowed]
        own = self._frame.read([name for name in names if name not in self._borrowed])
        before = self._copy.read(borrowed)
        if self._watched is None or not borrowed:
            return own | before
        for name, now in self._frame.taken(borrowed, self._watched).read(borrowed).items():
            if not now.values.equals(before[name].values):
                raise DataError(
                    f"`{name}` has changed since the table was given, so it no longer goes with the other columns.",
                    hint="Fit the model again, or give it a copy of the table.",
                )
        return own | {
            name: replace(each, values=each.values.copy()) for name, each in self._frame.read(borrowed).items()
        }


def borrowed_positions(frame: pd.DataFrame) -> list[int]:
    """Of the columns that copy-on-write does not protect, as something other than pandas holds their memory.

    pandas has no public way to tell, so the references to each array are counted, and set against its blocks'.
    """
    if not _COPY_ON_WRITE:
        return list(range(frame.shape[1]))
    blocks = [block for block in frame._mgr.blocks if isinstance(_array_of(block), np.ndarray)]
    owners = {id(_owner(_array_of(block))): _owner(_array_of(block)) for block in blocks}
    if unknown := [key for key in owners if key not in _pandas_own]:
        held = _references_from_pandas(blocks)
        owners[0] = np.empty(0)  # shows how many references the counting itself makes
        for key in unknown:
            if sys.getrefcount(owners[key]) - sys.getrefcount(owners[0]) <= held[key]:
                _pandas_own[key] = owners[key]
    shared = (block for block in blocks if id(_owner(_array_of(block))) not in _pandas_own)
    return sorted(int(position) for block in shared for position in block.mgr_locs)


def _array_of(block: Any) -> Any:
    """Dates and nullable numbers wrap an array of NumPy's."""
    return getattr(block.values, "_ndarray", getattr(block.values, "_data", block.values))


def _owner(values: Array) -> Array:
    return values.base if isinstance(values.base, np.ndarray) else values


def _references_from_pandas(blocks: Sequence[Any]) -> Counter[int]:
    """To each array that owns memory, by its id: one from each view of it, and one from each holder of itself."""
    sharing = [each for block in blocks for link in block.refs.referenced_blocks if hasattr(each := link(), "mgr_locs")]
    references = {}
    for block in sharing:
        values = _array_of(block)
        holder = block if block.values is values else block.values
        if isinstance(values, np.ndarray):
            references[id(holder if _owner(values) is values else values)] = id(_owner(values))
    return Counter(references.values())


def matching_rows(earlier: pd.DataFrame, again: pd.DataFrame, query: str, remedy: str) -> Array | slice:
    """For each row of a query's earlier run, its row in a later run that also has those columns.

    After a join or a shuffle each run may have its own order. Rows that the earlier columns cannot tell apart are
    interchangeable in all that was computed from those, so any matching among them will do.
    """
    if not len(earlier.columns):
        return slice(None)
    before, now = (
        pd.util.hash_pandas_object(each[earlier.columns], index=False).to_numpy() for each in (earlier, again)
    )
    if np.array_equal(before, now):
        return slice(None)
    places, rows = np.argsort(before, kind="stable"), np.argsort(now, kind="stable")
    if not np.array_equal(before[places], now[rows]):
        raise DataError(
            f"The rows of the {query} have changed since it was first computed, and not only in their order.",
            hint=f"Call `{remedy}` on it first.",
        )
    return rows[np.argsort(places)]
