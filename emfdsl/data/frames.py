"""pandas, Polars and Arrow tables as sources."""

import numbers
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.labels import level_text
from emfdsl.data.source import Column
from emfdsl.errors import DataError, listed
from emfdsl.numerics.decimals import as_typed

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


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
        series = self._frame[self._frame.columns[self.columns.index(name)]]
        # Without copy-on-write, only a copy keeps a result safe from later edits to the caller's table.
        return series if _COPY_ON_WRITE else series.copy()


class ArrowSource:
    def __init__(self, table: Any) -> None:
        self._table = table
        self.names: list[str] = table.schema.names

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        for name in names:
            _refuse_repeated(name, self.names)
        return {name: as_column(_from_arrow(self._table[name]), name) for name in names}


class PolarsSource:
    def __init__(self, frame: Any) -> None:
        self._query = frame.clone().lazy()
        self.names: list[str] = self._query.collect_schema().names()

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        import polars

        wanted = polars.nth([self.names.index(name) for name in names])  # by position, as a name may read as a pattern
        frame = self._query.select(wanted).collect()
        too_wide = [name for name, kind in frame.schema.items() if str(kind).endswith("Int128")]  # for Arrow
        return ArrowSource(frame.cast(dict.fromkeys(too_wide, polars.Int64)).to_arrow()).read(names)


def _refuse_repeated(name: str, names: list[str]) -> None:
    if names.count(name) > 1:
        raise DataError(f"The table has {names.count(name)} columns called `{name}`.", mend="Rename or drop one.")


def _from_arrow(values: Any) -> pd.Series:
    import pyarrow as pa

    kind = values.type
    if pa.types.is_decimal(kind):
        values = values.cast(pa.float64())
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        values = values.cast(pa.large_string()).dictionary_encode()
    elif pa.types.is_dictionary(kind):
        values = values.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    # Nullable types keep long identifiers whole, and true/false out of Python objects.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return values.to_pandas(date_as_object=False, types_mapper=nullable.get if values.null_count else None)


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
        raise DataError(f"`{name}` holds complex numbers.", mend="Use their real part or their size.")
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
        raise DataError(f"`{name}` holds lists or records.", mend="Give each row one number or one word.")
    if (inferred := pd.api.types.infer_dtype(series)) == "string":
        return Column(series)
    if inferred in ("date", "datetime", "datetime64"):
        if inferred == "datetime":  # times stay local: in UTC, midnight in Europe is the day before
            series = series.map(lambda moment: moment.replace(tzinfo=None), na_action="ignore")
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
