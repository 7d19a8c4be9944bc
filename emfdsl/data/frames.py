"""pandas, Polars and Arrow tables as sources, and their snapshots, which later edits by the caller do not reach."""

import contextlib
import json
import numbers
import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from emfdsl.data.columns import Column, Source, level_text
from emfdsl.data.counts import as_decided, decision_on
from emfdsl.errors import DataError, listed
from emfdsl.numerics.decimals import as_typed
from emfdsl.numerics.jit import Array

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_COPIED_CELLS = 1 << 22  # as many as are copied in a few milliseconds
_WATCHED_ROWS = 4096
# Arrays that only pandas held. It lends them out read-only, so views that appear later, such as a result's, are safe.
_pandas_own: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()
_DECISION = b"emfdsl"  # the key in an Arrow field's metadata


class PandasSource:
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame.copy(deep=False)
        self.index = frame.index
        self._labels = frame.columns.tolist()
        self.columns = [str(label) for label in self._labels]
        default_names = ["entity", "time"] if self.index.nlevels == 2 else [None] * self.index.nlevels
        if isinstance(self.index, pd.DatetimeIndex | pd.PeriodIndex):
            default_names = ["date"]
        written = [
            default if name is None else str(name)
            for name, default in zip(self.index.names, default_names, strict=True)
        ]
        self._levels = {name: position for position, name in enumerate(written) if name}
        self.index_names = list(self._levels)
        self.names = self.columns + [name for name in self._levels if name not in self.columns]

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: as_column(self.series(name), name) for name in names}

    def series(self, name: str) -> pd.Series:
        if name not in self.columns:
            return pd.Series(self.index.get_level_values(self._levels[name]))
        _refuse_repeated(name, self.columns)
        return self._frame[self._labels[self.columns.index(name)]]

    def __len__(self) -> int:
        return len(self.index)

    def borrowed(self) -> list[str]:
        names = [self.columns[position] for position in borrowed_positions(self._frame)]
        return names + self.names[len(self.columns) :] if names else []  # an index may have been such a column

    def taken(self, names: Sequence[str], rows: Array) -> "PandasSource":
        # pandas 2 cannot select from columns in the other byte order.
        swapped = {name: kind.newbyteorder() for name, kind in self._frame.dtypes.items() if _is_swapped(kind)}
        frame = self._frame.astype(swapped) if swapped else self._frame
        chosen = frame.iloc[:, _positions(names, self.columns)]
        if len(rows) < len(self):
            return PandasSource(chosen.take(rows))
        return PandasSource(chosen.set_axis(self.index.copy(deep=True)).copy())


class ArrowSource:
    def __init__(self, table: Any) -> None:
        self._table = table
        self.names: list[str] = table.schema.names

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> Column:
        _refuse_repeated(name, self.names)
        column = as_column(from_arrow(self._table[name]), name)
        if decision := (self._table.field(name).metadata or {}).get(_DECISION):
            return as_decided(column, json.loads(decision))
        return column

    def __len__(self) -> int:
        return self._table.num_rows

    def borrowed(self) -> list[str]:
        """Arrow does not tell whose memory it is, and numbers or dates may be NumPy's."""
        import pyarrow as pa

        return [field.name for field in self._table.schema if pa.types.is_primitive(field.type)]

    def taken(self, names: Sequence[str], rows: Array) -> "ArrowSource":
        return ArrowSource(self._table.select(_positions(names, self.names)).take(rows))


def with_decision(field: Any, column: Column) -> Any:
    """The Arrow field, carrying what was decided on the whole column to each piece of it."""
    return field.with_metadata({_DECISION: json.dumps(decision_on(column), default=float)})


class PolarsFrame:
    def __init__(self, frame: Any) -> None:
        self._frame = frame.clone()
        self.names: list[str] = frame.columns

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return self._in_arrow(names).read(names)

    def __len__(self) -> int:
        return self._frame.height

    def borrowed(self) -> list[str]:
        kinds = {name: kind for name, kind in self._frame.schema.items() if not _is_too_wide(kind)}
        return [name for name, kind in kinds.items() if kind.is_numeric() or kind.is_temporal()]

    def taken(self, names: Sequence[str], rows: Array) -> ArrowSource:
        return self._in_arrow(names).taken(names, rows)

    def _in_arrow(self, names: Sequence[str]) -> ArrowSource:
        import polars

        frame = self._frame[:, _positions(names, self.names)]
        too_wide = [name for name, kind in frame.schema.items() if _is_too_wide(kind)]
        return ArrowSource(frame.cast(dict.fromkeys(too_wide, polars.Int64)).to_arrow())


def _is_too_wide(kind: Any) -> bool:
    """For Arrow, and for NumPy."""
    return str(kind).endswith("Int128")


def _positions(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    chosen = set(wanted)
    return [position for position, name in enumerate(names) if name in chosen]


def _refuse_repeated(name: str, names: list[str]) -> None:
    if names.count(name) > 1:
        raise DataError(f"The table has {names.count(name)} columns called `{name}`.", hint="Rename or drop one.")


def as_column(series: pd.Series, name: str) -> Column:
    """The series with a dtype that says what it holds."""
    if isinstance(series.dtype, pd.ArrowDtype):
        series = from_arrow(series.array.__arrow_array__())
    elif isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    elif _is_swapped(series.dtype):
        series = series.astype(series.dtype.newbyteorder())
    series = in_double_precision(series)
    if series.dtype.kind == "m":
        return Column(series / pd.Timedelta(days=1), (f"`{name}` is a duration, counted in days.",))
    if series.dtype.kind == "c":
        raise DataError(f"`{name}` holds complex numbers.", hint="Use their real part or their size.")
    return _of_objects(series, name) if series.dtype == object else Column(series)


def _is_swapped(kind: object) -> bool:
    return isinstance(kind, np.dtype) and not kind.isnative


def in_double_precision(series: pd.Series) -> pd.Series:
    """Numbers of less precision become the decimals that were typed."""
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype.kind == "f":
        return series.cat.rename_categories(pd.Index(in_double_precision(pd.Series(series.cat.categories))))
    if series.dtype.kind != "f" or series.dtype.itemsize >= 8:
        return series
    values = series.to_numpy(f"f{series.dtype.itemsize}", na_value=np.nan)
    return pd.Series(as_typed(values), series.index, copy=False)


def _of_objects(series: pd.Series, name: str) -> Column:
    if len(series) and pd.api.types.is_list_like(series.iloc[0]):
        raise DataError(f"`{name}` holds lists or records.", hint="Give each row one number or one word.")
    if (inferred := pd.api.types.infer_dtype(series)) == "string":
        return Column(series)
    if inferred == "bytes":  # as `pd.read_sas` gives text. Those that are no text stay distinct.
        return Column(series.str.decode("utf-8", "backslashreplace"))
    if inferred in ("date", "datetime", "datetime64"):
        if inferred == "datetime" and len({str(each.tzinfo) for each in series.dropna()}) > 1:
            # No dtype holds several offsets from UTC, and text keeps both the instant and the local date.
            return Column(series.map(lambda each: each.isoformat(), na_action="ignore"))
        return Column(pd.to_datetime(series, errors="coerce"))
    if inferred == "period":
        return Column(series.infer_objects())
    present = series.dropna()
    others = Counter(str(value) for value in present if not isinstance(value, numbers.Number | np.bool_))
    if not others:
        exact = inferred == "integer" and present.abs().max() < 2**63
        return Column(series.astype("Int64") if exact else _floats_of(series))
    if others.total() == len(present):
        return Column(series)
    fault = f"`{name}` mixes numbers with text: {listed(map(repr, others), 5)}."
    return Column(
        series.map(level_text, na_action="ignore"),
        fault=f"{fault} To make the text missing, use pd.to_numeric(..., errors='coerce').",
    )


def _floats_of(objects: pd.Series) -> pd.Series:
    typed = objects.map(lambda value: float(str(value)) if isinstance(value, np.float32) and value % 1 else value)
    return typed.where(objects.notna(), np.nan).astype(float)


def from_arrow(values: Any) -> pd.Series:
    import pyarrow as pa

    kind = values.type
    if pa.types.is_decimal(kind):
        values = nearest_floats(values)
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        values = values.cast(pa.large_string()).dictionary_encode()
    elif pa.types.is_dictionary(kind):
        values = plain_dictionary(values)
    # Nullable types keep long identifiers whole, and true/false out of Python objects.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return values.to_pandas(date_as_object=False, types_mapper=nullable.get if values.null_count else None)


def nearest_floats(decimals: Any) -> Any:
    """By way of text, as Arrow's own cast makes 0.70 into 0.7000000000000001."""
    return decimals.cast("large_string").cast("float64")


def plain_dictionary(values: Any) -> Any:
    """Polars writes unsigned codes and views of text, which Arrow can neither decode nor hand to pandas."""
    import pyarrow as pa

    kind = values.type
    levels = pa.large_string() if pa.types.is_string_view(kind.value_type) else kind.value_type
    return values.cast(pa.dictionary(pa.int32(), levels, kind.ordered))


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


def unshared(values: pd.Series) -> pd.Series:
    """Safe to hand out. Copy-on-write guards what pandas knows to be shared; a read-only view escapes it."""
    array = _array_of(values._mgr.blocks[0])
    is_view = isinstance(array, np.ndarray) and not array.flags.writeable
    return values.copy() if is_view or not _COPY_ON_WRITE else values


def borrowed_positions(frame: pd.DataFrame) -> list[int]:
    """Of the columns that copy-on-write does not protect, as something other than pandas holds their memory.

    pandas has no public way to tell. If its private one changes, every column counts as borrowed, which is only slower.
    """
    if _COPY_ON_WRITE:
        with contextlib.suppress(AttributeError, TypeError):
            blocks = [block for block in frame._mgr.blocks if isinstance(_array_of(block), np.ndarray)]
            _record_own_arrays(blocks)
            borrowed = (block for block in blocks if id(_owner(_array_of(block))) not in _pandas_own)
            return sorted(int(position) for block in borrowed for position in block.mgr_locs)
    return list(range(frame.shape[1]))


def _record_own_arrays(blocks: Sequence[Any]) -> None:
    """An array is pandas' own if its blocks account for every reference to it."""
    owners = {id(_owner(_array_of(block))): _owner(_array_of(block)) for block in blocks}
    if unknown := [key for key in owners if key not in _pandas_own]:
        from_pandas = _references_from_pandas(blocks)
        unshared = {"array": np.empty(0)}  # shows how many references the counting itself makes
        for key in unknown:
            if sys.getrefcount(owners[key]) - sys.getrefcount(unshared["array"]) == from_pandas[key]:
                _pandas_own[key] = owners[key]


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
