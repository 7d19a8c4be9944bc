"""Stata's .dta files. pandas reads the values, as it knows Stata's calendars; ReadStat reads the header alone."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyreadstat

from emfdsl.data.files.base import FileSource
from emfdsl.data.files.typed import to_series
from emfdsl.data.source import Column

_CHUNK_CELLS = 10_000_000  # pandas unpacks every column of the rows it reads


class StataFile(FileSource):
    kind = "a Stata file"

    def _read_header(self) -> Sequence[str]:
        _, header = pyreadstat.read_dta(str(self.path), metadataonly=True)
        self._formats, self._labels = header.original_variable_types, header.variable_value_labels
        return header.column_names

    def _read_columns(self, positions: list[int]) -> list[Column]:
        names = [self.names[position] for position in positions]
        rows = _CHUNK_CELLS // len(self.names)
        with pd.read_stata(self.path, columns=names, convert_categoricals=False, chunksize=rows) as chunks:
            table = pd.concat(chunks)
        return [self._column(table[name], name) for name in names]

    def _column(self, values: pd.Series, name: str) -> Column:
        if (self._formats[name] or "").startswith("%ty"):  # Stata stores the year itself, to be compared as a number
            values = values.dt.year
        # The labels of .a to .z come with text keys; those values are missing.
        labels = {float(code): label for code, label in self._labels.get(name, {}).items() if not isinstance(code, str)}
        return Column(to_series(pa.array(values), name), value_labels=labels)
