"""pandas, Polars and Arrow tables as sources."""

import json
import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.labels import level_text
from emfdsl.data.snapshots import borrowed_positions, matching_rows
from emfdsl.data.source import Column
from emfdsl.errors import DataError, listed
from emfdsl.numerics.decimals import as_typed
from emfdsl.numerics.jit import Array

_COLLECTED_CELLS = 1 << 24
_FINDINGS = b"emfdsl"  # the key in an Arrow field's metadata


class PandasSource:
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame.copy(deep=False)
        self.index = frame.index
        self.columns = [str(name) for name in frame.columns]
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
        return self._frame[self._frame.columns[self.columns.index(name)]]

    def __len__(self) -> int:
        return len(self.index)

    def borrowed(self) -> list[str]:
        names = [self.columns[position] for position in borrowed_positions(self._frame)]
        return names + self.names[len(self.columns) :] if names else []  # an index may have been such a column

    def taken(self, names: Sequence[str], rows: Array) -> "PandasSource":
        chosen = self._frame.iloc[:, _positions(names, self.columns)]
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
        column = as_column(_from_arrow(self._table[name]), name)
        if findings := (self._table.field(name).metadata or {}).get(_FINDINGS):
            notes, uses_codes = json.loads(findings)
            return replace(column, notes=(*notes, *column.notes), uses_codes=uses_codes)
        return column

    def __len__(self) -> int:
        return self._table.num_rows

    def borrowed(self) -> list[str]:
        """Arrow does not tell whose memory it is, and numbers or dates may be NumPy's."""
        import pyarrow as pa

        return [field.name for field in self._table.schema if pa.types.is_primitive(field.type)]

    def taken(self, names: Sequence[str], rows: Array) -> "ArrowSource":
        return ArrowSource(self._table.select(_positions(names, self.names)).take(rows))


def with_findings(field: Any, notes: Sequence[str], uses_codes: bool) -> Any:
    """The Arrow field, carrying what was found in the whole column to each piece of it."""
    return field.with_metadata({_FINDINGS: json.dumps([notes, uses_codes])})


class PolarsFrame:
    def __init__(self, frame: Any) -> None:
        self._frame = frame.clone()
        self.names: list[str] = frame.columns

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return _in_arrow(self._frame[:, _positions(names, self.names)]).read(names)

    def __len__(self) -> int:
        return self._frame.height

    def borrowed(self) -> list[str]:
        kinds = {name: kind for name, kind in self._frame.schema.items() if not _is_too_wide(kind)}
        return [name for name, kind in kinds.items() if kind.is_numeric() or kind.is_temporal()]

    def taken(self, names: Sequence[str], rows: Array) -> ArrowSource:
        return _in_arrow(self._frame[:, _positions(names, self.names)]).taken(names, rows)


def collected_if_small(query: Any) -> Any:
    """All of a lazy Polars frame, from one run. None if it is large, or has a column that cannot be computed."""
    import polars

    most = _COLLECTED_CELLS // max(len(query.collect_schema()), 1)
    try:
        frame = query.head(most + 1).collect()
    except polars.exceptions.PolarsError:
        return None
    return frame if frame.height <= most else None


class PolarsSource:
    """A lazy frame, of which only the columns that are used are collected. Each run has all those read so far."""

    _earlier: pd.DataFrame | None = None

    def __init__(self, query: Any) -> None:
        self._query = query
        self.names: list[str] = query.collect_schema().names()

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        import polars

        earlier = pd.DataFrame() if self._earlier is None else self._earlier
        wanted = list(dict.fromkeys([*earlier.columns, *names]))
        # By position, as a name may read as a pattern.
        columns = _in_arrow(self._query.select(polars.nth(_positions(wanted, self.names))).collect()).read(wanted)
        again = pd.DataFrame({name: column.values for name, column in columns.items()}, copy=True)
        rows = matching_rows(earlier, again, "lazy Polars frame", ".collect()")
        self._earlier = again.iloc[rows].reset_index(drop=True)
        return {name: replace(columns[name], values=self._earlier[name]) for name in names}


def _in_arrow(frame: Any) -> ArrowSource:
    import polars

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


def _from_arrow(values: Any) -> pd.Series:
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


def as_column(series: pd.Series, name: str) -> Column:
    """The series with a dtype that says what it holds."""
    if isinstance(series.dtype, pd.ArrowDtype):
        series = _from_arrow(series.array.__arrow_array__())
    elif isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    elif isinstance(series.dtype, np.dtype) and not series.dtype.isnative:
        series = series.astype(series.dtype.newbyteorder())
    series = in_double_precision(series)
    if series.dtype.kind == "m":
        return Column(series / pd.Timedelta(days=1), (f"`{name}` is a duration, counted in days.",))
    if series.dtype.kind == "c":
        raise DataError(f"`{name}` holds complex numbers.", hint="Use their real part or their size.")
    return _of_objects(series, name) if series.dtype == object else Column(series)


def in_double_precision(series: pd.Series) -> pd.Series:
    """Numbers of less precision become the decimals that were typed."""
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype.kind == "f":
        return series.cat.rename_categories(pd.Index(in_double_precision(pd.Series(series.cat.categories))))
    if series.dtype.kind != "f" or series.dtype.itemsize >= 8:
        return series
    values = series.to_numpy(f"f{series.dtype.itemsize}", na_value=np.nan)
    return pd.Series(as_typed(values), series.index, copy=False)


def _floats_of(objects: pd.Series) -> pd.Series:
    typed = objects.map(lambda value: float(str(value)) if isinstance(value, np.float32) and value % 1 else value)
    return typed.where(objects.notna(), np.nan).astype(float)


def _of_objects(series: pd.Series, name: str) -> Column:
    if len(series) and pd.api.types.is_list_like(series.iloc[0]):
        raise DataError(f"`{name}` holds lists or records.", hint="Give each row one number or one word.")
    if (inferred := pd.api.types.infer_dtype(series)) == "string":
        return Column(series)
    if inferred in ("date", "datetime", "datetime64"):
        if inferred == "datetime" and len({str(moment.tzinfo) for moment in series.dropna()}) > 1:
            # No dtype holds several offsets from UTC, and text keeps both the moment and the local date.
            return Column(series.map(lambda moment: moment.isoformat(), na_action="ignore"))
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
