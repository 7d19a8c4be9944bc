"""SAS data sets (.sas7bdat) and transport files (.xpt)."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyreadstat

from emfdsl.data.files.base import FileSource
from emfdsl.data.files.typed import to_series
from emfdsl.data.source import Column


class SasFile(FileSource):
    kind = "a SAS file"

    def _read_header(self) -> Sequence[str]:
        _, header = self._parse(metadataonly=True)
        return header.column_names

    def _read_columns(self, positions: list[int]) -> list[Column]:
        names = [self.names[position] for position in positions]
        table, _ = self._parse(usecols=names)
        return [Column(to_series(pa.array(table[name]), name)) for name in names]

    def _parse(self, **options: Any) -> Any:
        read = pyreadstat.read_xport if self.path.suffix.lower() == ".xpt" else pyreadstat.read_sas7bdat
        return read(str(self.path), **options)
