"""What every reader shares: column names, the check that the file is unchanged, failures as DataErrors, and Arrow's
columns as the few pandas types that the rest of the package handles.
"""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emfdsl.data.columns import EXACT_DIGITS, Column
from emfdsl.data.frames import in_double_precision, nearest_floats, plain_dictionary
from emfdsl.data.resources import protect
from emfdsl.errors import DataError, EmfError, suggestion


class FileSource(ABC):
    """A `Source` that holds no open file between reads, and so can be pickled."""

    kind: ClassVar[str]  # completes "cannot be read as ..."

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.explaining_failures():
            self._stamps = self._current_stamps()
            protect(file for file, _, _ in self._stamps)
            if not any(size for _, size, _ in self._stamps):
                raise DataError(f"{path.name} is empty.", hint="Export or download it again.")
            self.names: Sequence[str] = _distinct(self._read_header())
        self._positions = {name: position for position, name in enumerate(self.names)}

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        for name in names:
            if name not in self._positions:
                raise DataError(
                    f"{self.path.name} has no column `{name}`.", hint=suggestion(name, self.names, "columns")
                )
        positions = {name: self._positions[name] for name in names}
        if not positions:
            return {}
        with self.explaining_failures():
            self._require_unchanged()
            columns = self._read_columns(list(positions.values()))
            self._require_unchanged()
        return dict(zip(positions, columns, strict=True))

    @abstractmethod
    def _read_header(self) -> Sequence[str]:
        """The columns' names as written, blank and repeated ones too."""

    @abstractmethod
    def _read_columns(self, positions: list[int]) -> list[Column]: ...

    def _files(self) -> list[Path]:
        return [self.path]

    def _current_stamps(self) -> list[tuple[Path, int, int]]:
        return [(file, (status := file.stat()).st_size, status.st_mtime_ns) for file in self._files()]

    def _require_unchanged(self) -> None:
        if not self.path.exists() or self._current_stamps() != self._stamps:
            raise DataError(f"{self.path.name} has changed on disk since it was opened.", hint="Load it again.")

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (EmfError, ImportError, KeyboardInterrupt, SystemExit):
            raise
        except MemoryError as error:
            cause = f"{self.path.name} is too large for this machine's memory, or is damaged and claims to be."
            raise DataError(
                cause, hint="Check that it is complete. Large data can be a folder of Parquet files."
            ) from error
        except PermissionError as error:
            raise DataError(
                f"{self.path} cannot be opened: permission is denied.",
                hint="Check its permissions, and close any program that has it open.",
            ) from error
        except BaseException as error:  # parsers raise anything on a damaged file; a panic in Rust is no Exception
            raise DataError(
                f"{self.path.name} cannot be read as {self.kind}: {str(error).rstrip('.')}.",
                hint="Check that the file is complete, and that its ending matches its format.",
            ) from error


def _distinct(header: Sequence[str]) -> tuple[str, ...]:
    """Trimmed names; a blank third one becomes `column3`, and a second `ret` becomes `ret_2`."""
    written = [unicodedata.normalize("NFC", " ".join(name.split())) for name in header]
    reserved = set(written)
    names: dict[str, None] = {}
    for position, given in enumerate(written, 1):
        name = stem = given or f"column{position}"
        copy = 1
        while name in names or (name != given and name in reserved):
            copy += 1
            name = f"{stem}_{copy}"
        names[name] = None
    return tuple(names)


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
    distinct, codes = distinct_texts(values.cast(pa.large_string()))
    levels = pc.unique(distinct.filter(pc.not_equal(distinct, ""))).sort()
    level_of = pc.index_in(distinct, levels).fill_null(-1).to_numpy()
    return pd.Series(pd.Categorical.from_codes(level_of[codes], pd.Index(levels.to_pandas())))


def distinct_texts(texts: pa.ChunkedArray | pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values that occur, trimmed and with null as empty text, and each row's position among them."""
    encoded = pc.dictionary_encode(texts, null_encoding="encode")
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    distinct = pc.utf8_trim_whitespace(encoded.dictionary.fill_null(""))
    if not pc.all(pc.string_is_ascii(distinct), min_count=0).as_py():
        # Composed as specs are, or an accent from a Mac would not match. Older Arrow's own NFC decomposes.
        distinct = pa.array([unicodedata.normalize("NFC", text) for text in distinct.to_pylist()], distinct.type)
    return distinct, encoded.indices.to_numpy()


def _whole_numbers(values: pa.ChunkedArray | pa.Array) -> pd.Series:
    """Integers; floats if there are gaps; and text where either would lose an identifier's last digits."""
    largest = max(abs(extreme or 0) for extreme in pc.min_max(values).as_py().values())
    if largest > (EXACT_DIGITS if values.null_count else np.iinfo(np.int64).max):
        return as_text(values)
    return _as_numpy(values.cast(pa.int64()))


def _as_numpy(values: pa.ChunkedArray | pa.Array) -> pd.Series:
    return pd.Series(values.to_numpy(zero_copy_only=False), copy=False)
