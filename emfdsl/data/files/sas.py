"""SAS data sets (.sas7bdat) and transport files (.xpt)."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from emfdsl.data.decoding import as_utf8
from emfdsl.data.files.base import FileSource
from emfdsl.data.files.typed import to_series
from emfdsl.data.source import Column

# ReadStat knows only some of the formats that show a count of days as a day, a month, a quarter or in words.
_OTHER_DATE_FORMAT = re.compile(
    r"(MONYY|(YYMMDD|MMDDYY|DDMMYY|YYMM|MMYY|YYQR?)[BCDNPS]?|YYMON|WORDDAT[EX]|WEEKDAT[EX]|JULIAN)\d*\.?"
)


class SasFile(FileSource):
    kind = "a SAS file"

    def _read_header(self) -> Sequence[str]:
        _, header = self._parse(metadataonly=True)
        formats = filter(None, header.original_variable_types.values())
        self._date_formats = [name for name in formats if _OTHER_DATE_FORMAT.fullmatch(name)]
        return header.column_names

    def _read_columns(self, positions: list[int]) -> list[Column]:
        names = [self.names[position] for position in positions]
        table, _ = self._parse(usecols=names, extra_date_formats=self._date_formats)
        return [Column(to_series(self._decoded(pa.array(table[name])), name)) for name in names]

    @property
    def _is_transport(self) -> bool:
        return self.path.suffix.lower() == ".xpt"

    def _parse(self, **options: Any) -> Any:
        if self._is_transport:  # it names no encoding, and Latin-1 keeps every byte for `_decoded`
            return pyreadstat.read_xport(str(self.path), encoding="ISO-8859-1", **options)
        return pyreadstat.read_sas7bdat(str(self.path), **options)

    def _decoded(self, values: pa.Array) -> pa.Array:
        is_text = values.type in (pa.string(), pa.large_string())
        if not (self._is_transport and is_text) or pc.all(pc.string_is_ascii(values), min_count=0).as_py():
            return values
        distinct = values.dictionary_encode()
        texts = [as_utf8(text.encode("latin-1"), self.path) for text in distinct.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(distinct.indices)
