"""Reading a pickle without running it.

Every name in the file becomes an inert record of its arguments and state. Then the functions here make arrays and
tables of the records that they know, through public constructors. Nothing is imported or called because the file names
it, and so it does not matter either which version of pandas wrote it.
"""

import datetime
import decimal
import functools
import pickle
from collections.abc import Callable
from typing import IO, Any, ClassVar

import numpy as np
import pandas as pd


class Inert:
    """An object as the pickle describes it. Each name in the file gets a subclass."""

    package: ClassVar[str] = ""
    name: ClassVar[str] = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> "Inert":
        inert = super().__new__(cls)
        inert.arguments = arguments
        return inert

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: Any) -> "Inert":
        return type(self)(*self.arguments, *arguments)

    def __getitem__(self, key: str) -> Any:
        return self.state[key]

    # The items of a subclass of dict or list, which no result needs.
    def __setitem__(self, key: object, value: object) -> None: ...

    def extend(self, items: object) -> None: ...


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"package": module.partition(".")[0].lstrip("_"), "name": name})


def read_inert(file: IO[bytes]) -> Any:
    return _Reader(file).load()


class Rebuilder:
    """Makes values of inert records, each once. It raises ValueError at a name that it does not know."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[object, object]] = {}  # with the record, so that its id stays its own

    def rebuilt(self, value: Any) -> Any:
        if isinstance(value, type):
            return pd.NA if value.name == "NA" else value.name  # type: ignore[attr-defined]
        if not isinstance(value, Inert | list | tuple | dict):
            return value
        if id(value) not in self._made:
            self._made[id(value)] = value, self._make(value)
        return self._made[id(value)][1]

    def _make(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.rebuilt(key): self.rebuilt(each) for key, each in value.items()}
        if not isinstance(value, Inert):
            return type(value)(map(self.rebuilt, value))
        if value.package == "emfdsl":
            return self.of_package(value)
        if (build := _builders(value.package).get(value.name)) is None:
            raise ValueError(f"it holds a `{value.name}` of {value.package}, which is not read")
        state, arguments = value.state, value.arguments
        if value.package == "pandas":
            state, arguments = _without_extras(state), _without_extras(arguments)
        return build(self.rebuilt(state), *self.rebuilt(arguments))

    def of_package(self, inert: Inert) -> object:
        raise ValueError(f"it holds a `{inert.name}`")

    def columns(self, frame: Inert) -> tuple[dict[Any, Any], pd.Index]:
        """A DataFrame's columns by name, less any that cannot be rebuilt, and its index."""
        blocks, axes = frame["_mgr"].arguments
        names, index = self.rebuilt(axes)
        found: dict[int, Any] = {}
        for block in blocks:
            try:
                found |= self.rebuilt(block)
            except ValueError:
                continue
        return {names[place]: found[place] for place in sorted(found)}, index


def _without_extras(state: Any) -> Any:
    """Less what pandas keeps beside the values."""
    if isinstance(state, tuple):
        return tuple(map(_without_extras, state))
    if isinstance(state, dict):
        return {key: each for key, each in state.items() if key not in ("_cache", "_freq", "freq", "attrs", "0.14.1")}
    return state


def _dtype(state: Any, code: str, *_: object) -> np.dtype:
    if code in ("M8", "m8"):
        unit, count, *_rest = state[8][1]
        code += f"[{count}{unit.decode()}]" if unit != b"generic" else ""
    dtype = np.dtype(code)
    if dtype.kind == "V":
        raise ValueError("it holds an array of records")
    return dtype.newbyteorder(state[1])


def _array(state: Any, *_: object) -> np.ndarray:
    _version, shape, dtype, is_fortran, data = state
    if dtype.kind == "O":
        return np.fromiter(data, object, len(data)).reshape(shape)
    return _of_buffer(None, data, dtype, shape, "F" if is_fortran else "C")


def _of_buffer(_: object, data: bytes, dtype: np.dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    values = np.frombuffer(data, dtype).copy()  # which refuses to take bytes for objects
    return values.reshape(shape).transpose(axes) if order == "K" else values.reshape(shape, order=order)


def _backed(state: Any, kind: str, *_: object) -> Any:
    """One of pandas' arrays that is a NumPy array with a dtype."""
    dtype, values = state[:2]
    if kind == "Categorical":
        return pd.Categorical.from_codes(values, dtype=dtype)
    if kind == "StringArray":
        return pd.array(values.ravel(), "string")
    if kind == "PeriodArray":
        return pd.arrays.PeriodArray(values.ravel(), dtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.array(values.ravel()).tz_localize("UTC").tz_convert(dtype.tz)
    return values


def _index(_: object, kind: str, parts: dict[str, Any]) -> pd.Index:
    if kind == "RangeIndex":
        return pd.RangeIndex(parts["start"], parts["stop"], parts["step"], name=parts["name"])
    if kind == "MultiIndex":
        return pd.MultiIndex(parts["levels"], parts["codes"], names=parts["names"])
    if kind == "IntervalIndex":
        return pd.IntervalIndex.from_arrays(parts["left"], parts["right"], parts["closed"], name=parts["name"])
    return pd.Index(parts["data"], name=parts["name"], tupleize_cols=False)


def _block(_: object, values: Any, places: Any, dimensions: int) -> dict[int, Any]:
    """Its columns by their places."""
    if isinstance(places, slice):
        places = range(places.start, -1 if places.stop is None else places.stop, places.step)
    return dict(zip(places, values if values.ndim == 2 else [values], strict=True))


def _frame(state: Any) -> pd.DataFrame:
    blocks, (names, index) = state["_mgr"]
    columns = {place: values for block in blocks for place, values in block.items()}
    return pd.DataFrame(dict(sorted(columns.items())), index).set_axis(names, axis=1)


def _series(state: Any) -> pd.Series:
    (index,), (values,), *_ = state["_mgr"]
    return pd.Series(values, index, values.dtype, state["_name"])


def _sparse(state: Any) -> np.ndarray:
    length, places = state["_sparse_index"]
    dense = np.full(length, state["_dtype"]["_fill_value"], state["_sparse_values"].dtype)
    dense[places] = state["_sparse_values"]
    return dense


def _timestamp(_: object, value: int, frequency: object, zone: Any, resolution: int) -> pd.Timestamp:
    time = pd.Timestamp(np.datetime64(value, {7: "s", 8: "ms", 9: "us", 10: "ns"}[resolution]))  # type: ignore[call-overload]
    return time.tz_localize("UTC").tz_convert(zone) if zone else time


def _datetime(_: object, packed: bytes, zone: Any = None) -> datetime.datetime:
    time: datetime.datetime = datetime.datetime(packed)  # type: ignore[arg-type, call-arg]
    if isinstance(zone, str):
        return pd.Timestamp(time).tz_localize(zone).to_pydatetime()
    return time.replace(tzinfo=zone)


def _called(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *arguments: function(*arguments)


def _arrow_array(_: object, data: Any) -> Any:
    import pyarrow as pa

    kind, length, _nulls, offset, buffers, children, dictionary = data
    if children:
        raise ValueError("it holds a nested column")
    if dictionary is None:
        array = pa.Array.from_buffers(kind, length, buffers, offset=offset)
    else:
        codes = _arrow_array(None, (kind.index_type, length, -1, offset, buffers, [], None))
        array = pa.DictionaryArray.from_arrays(codes, _arrow_array(None, dictionary), ordered=kind.ordered)
    array.validate(full=True)
    return array


def _arrow_builders() -> dict[str, Callable[..., Any]]:
    import pyarrow as pa

    types = (pa.type_for_alias, pa.dictionary, pa.timestamp, pa.decimal128, pa.py_buffer, pa.chunked_array)
    return {"_restore_array": _arrow_array, **{function.__name__: _called(function) for function in types}}


def _state(state: Any, *_: object) -> Any:
    return state


def _arguments(_: object, *arguments: Any) -> Any:
    return arguments


@functools.cache
def _builders(package: str) -> dict[str, Callable[..., Any]]:
    """All that is rebuilt, by name. Each function takes a record's state, and then its arguments."""
    match package:
        case "builtins" | "builtin__":
            return {
                "slice": _called(slice),
                "bytearray": lambda _, data=b"": bytearray(memoryview(data)),
                "bytes": lambda _: b"",
                "getattr": _zone,
            }
        case "codecs":
            return {"encode": lambda _, text, encoding: text.encode("latin1")}
        case "datetime":
            plain = (datetime.date, datetime.time, datetime.timedelta, datetime.timezone)
            return {"datetime": _datetime, **{kind.__name__: _called(kind) for kind in plain}}
        case "decimal":
            return {"Decimal": _called(decimal.Decimal)}
        case "pytz":
            return {"_p": lambda _, name, *rest: name, "_UTC": lambda _: "UTC"}
        case "numpy":
            return {
                "dtype": _dtype,
                "_reconstruct": _array,
                "_frombuffer": _of_buffer,
                "scalar": lambda _, dtype, data: np.frombuffer(data, dtype)[0],
            }
        case "pandas":
            return _PANDAS
        case "pyarrow":
            return _arrow_builders()
    return {}


def _zone(_: object, owner: str, method: str, name: str = "", *rest: object) -> str:
    if owner != "ZoneInfo":
        raise ValueError(f"it holds `{method}` of an object, which is not read")
    return name


_PANDAS: dict[str, Callable[..., Any]] = {
    "DataFrame": _frame,
    "Series": _series,
    "BlockManager": _arguments,
    "SingleBlockManager": _state,
    "_unpickle_block": _block,
    "_new_Index": _index,
    "_new_DatetimeIndex": _index,
    "_new_IntervalIndex": _index,
    "__pyx_unpickle_NDArrayBacked": _backed,
    "IntegerArray": lambda state: pd.arrays.IntegerArray(state["_data"], state["_mask"]),
    "FloatingArray": lambda state: pd.arrays.FloatingArray(state["_data"], state["_mask"]),
    "BooleanArray": lambda state: pd.arrays.BooleanArray(state["_data"], state["_mask"]),
    "ArrowExtensionArray": lambda state: pd.arrays.ArrowExtensionArray(state["_pa_array"]),
    "ArrowStringArray": lambda state: pd.array(state["_pa_array"].to_numpy(zero_copy_only=False), "string"),
    "SparseArray": _sparse,
    "IntIndex": _arguments,
    "CategoricalDtype": lambda state: pd.CategoricalDtype(state["categories"], state["ordered"]),
    "DatetimeTZDtype": lambda state: pd.DatetimeTZDtype(state["unit"], state["tz"]),
    "PeriodDtype": _called(pd.PeriodDtype),
    # These say nothing that their arrays' values do not.
    **{f"{kind}Dtype": _state for kind in ("String", "Arrow", "Sparse", "NumpyEA", "Boolean", "Float32", "Float64")},
    **{f"{kind}{bits}Dtype": _state for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)},
    "_unpickle_timestamp": _timestamp,
    "_nat_unpickle": lambda *_: pd.NaT,
    "__nat_unpickle": lambda *_: pd.NaT,
}
