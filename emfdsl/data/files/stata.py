"""Stata's .dta files. pandas reads the values, as it knows Stata's calendars; ReadStat reads the header alone."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyreadstat
from pandas.io.stata import StataReader

from emfdsl.data.files.base import FileSource
from emfdsl.data.files.options import ReadOptions
from emfdsl.data.files.typed import BYTES, decoded, decoded_column, to_series
from emfdsl.data.source import Column

_CHUNK_CELLS = 10_000_000  # pandas unpacks every column of the rows it reads
_PERIODS = {"%tm": "M", "%tq": "Q"}


class _BytesReader(StataReader):  # type: ignore[misc]  # pandas has no types here
    """The file's version does not tell its encoding: a later Stata saves an earlier one's bytes as they are."""

    def _set_encoding(self) -> None:
        self._encoding = BYTES


class StataFile(FileSource):
    kind = "a Stata file"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._encoding = options.encoding
        super().__init__(path)

    def _read_header(self) -> Sequence[str]:
        _, header = pyreadstat.read_dta(str(self.path), metadataonly=True, encoding=BYTES)
        self._formats, self._labels = header.original_variable_types, header.variable_value_labels
        return decoded(header.column_names, self.path, self._encoding)

    def _read_columns(self, positions: list[int]) -> list[Column]:
        every_name, rows = list(self._formats), _CHUNK_CELLS // len(self.names)
        stored = [every_name[position] for position in positions]
        with _BytesReader(self.path, columns=stored, convert_categoricals=False, chunksize=rows) as chunks:
            table = pd.concat(chunks, ignore_index=True)
        return [self._column(table[name], name, self.names[at]) for name, at in zip(stored, positions, strict=True)]

    def _column(self, values: pd.Series, stored: str, name: str) -> Column:
        calendar = (self._formats[stored] or "")[:3]
        if calendar in _PERIODS:
            return Column(values.dt.to_period(_PERIODS[calendar]))
        if calendar == "%ty":  # Stata stores the year itself, to be compared as a number
            values = values.dt.year
        # The labels of .a to .z come with text keys; those values are missing.
        labels = {float(code): text for code, text in self._labels.get(stored, {}).items() if not isinstance(code, str)}
        return Column(
            to_series(decoded_column(pa.array(values), self.path, self._encoding), name),
            value_labels=dict(zip(labels, decoded(list(labels.values()), self.path, self._encoding), strict=True)),
        )
