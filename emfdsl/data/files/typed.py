"""Arrow columns, already typed, as the few pandas types that the rest of the package handles."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emfdsl.data.decoding import encoding_of
from emfdsl.data.frames import in_double_precision, nearest_floats, plain_dictionary
from emfdsl.data.labels import EXACT_DIGITS
from emfdsl.errors import DataError

BYTES = "ISO-8859-1"  # in which a reader hands on every byte as a character, for `decoded`


def to_series(values: pa.ChunkedArray | pa.Array, name: str) -> pd.Series:
    """Floats, int64, bool (boolean with gaps), datetime64 with any zone, periods, timedelta64, or categorical text."""
    values.validate(full=True)  # Arrow trusts a Feather file's offsets, and damaged ones would crash the process
    kind = values.type
    if isinstance(kind, pa.ExtensionType) and kind.extension_name == "pandas.period":
        return values.to_pandas()
    if pa.types.is_dictionary(kind):
        values = plain_dictionary(values)
        return values.to_pandas() if kind.ordered else to_series(values.cast(values.type.value_type), name)
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        return _whole_numbers(values)
    if pa.types.is_floating(kind):
        return in_double_precision(_as_numpy(values))
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return _as_numpy(nearest_floats(values))
    if pa.types.is_boolean(kind):
        return values.to_pandas(types_mapper={kind: pd.BooleanDtype()}.get if values.null_count else None)
    if pa.types.is_date(kind):
        return _as_numpy(values.cast(pa.timestamp("us")))
    if pa.types.is_timestamp(kind):
        return values.to_pandas()
    if pa.types.is_duration(kind):
        return _as_numpy(values)
    if pa.types.is_nested(kind):
        raise DataError(f"`{name}` holds values of type {kind}.", hint="Save it as numbers, text or dates.")
    return as_text(values)


def as_text(values: pa.ChunkedArray | pa.Array) -> pd.Series:
    """A categorical with trimmed, sorted levels. Empty text is missing."""
    distinct, codes = encode(values.cast(pa.large_string()))
    levels = pc.unique(distinct.filter(pc.not_equal(distinct, ""))).sort()
    level_of = pc.index_in(distinct, levels).fill_null(-1).to_numpy()
    return pd.Series(pd.Categorical.from_codes(level_of[codes], pd.Index(levels.to_pandas())))


def encode(texts: pa.ChunkedArray | pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values that occur, trimmed and with null as empty text, and each row's position among them."""
    encoded = pc.dictionary_encode(texts, null_encoding="encode")
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    distinct = pc.utf8_trim_whitespace(encoded.dictionary.fill_null(""))
    if not pc.all(pc.string_is_ascii(distinct), min_count=0).as_py():
        # Composed as specs are, or an accent from a Mac would not match. Older Arrow's own NFC decomposes.
        distinct = pa.array([unicodedata.normalize("NFC", text) for text in distinct.to_pylist()], distinct.type)
    return distinct, encoded.indices.to_numpy()


def decoded(texts: Sequence[str], path: Path, encoding: str = "") -> list[str]:
    """Texts that were read as `BYTES`, in the one encoding that they all have."""
    pieces = [text.encode(BYTES) for text in texts]
    encoding = encoding or encoding_of((piece + b"\n" for piece in pieces), path)
    return [piece.decode(encoding) for piece in pieces]


def decoded_column(values: pa.ChunkedArray | pa.Array, path: Path, encoding: str = "") -> pa.ChunkedArray | pa.Array:
    is_text = values.type in (pa.string(), pa.large_string())
    if not is_text or pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        return values
    distinct = pc.unique(values).drop_null()
    return pa.array(decoded(distinct.to_pylist(), path, encoding), pa.string()).take(pc.index_in(values, distinct))


def _whole_numbers(values: pa.ChunkedArray | pa.Array) -> pd.Series:
    """Integers; floats if there are gaps; and text where either would lose an identifier's last digits."""
    largest = max(abs(extreme or 0) for extreme in pc.min_max(values).as_py().values())
    if largest > (EXACT_DIGITS if values.null_count else np.iinfo(np.int64).max):
        return as_text(values)
    return _as_numpy(values.cast(pa.int64()))


def _as_numpy(values: pa.ChunkedArray | pa.Array) -> pd.Series:
    return pd.Series(values.to_numpy(zero_copy_only=False), copy=False)
