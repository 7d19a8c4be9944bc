"""The table that users print and save."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from emfdsl.encoding import printable
from emfdsl.errors import EmfError, listed, suggestion
from emfdsl.report.saving import write_atomically
from emfdsl.report.tables.formats import excel, html, latex, plain
from emfdsl.report.tables.grid import Grid


def _as_word(grid: Grid) -> bytes:
    from emfdsl.report.tables.formats import word  # python-docx is slow to import

    return word.render(grid)


_RENDERERS: dict[str, Callable[[Grid], str]] = {
    "text": plain.text,
    "md": plain.markdown,
    "tex": latex.render,
    "html": html.fragment,
    "csv": plain.comma_separated,
}
_WRITERS: dict[str, Callable[[Grid], str | bytes]] = {
    ".txt": lambda grid: plain.text(grid) + "\n",
    ".md": plain.markdown,
    ".tex": latex.render,
    ".html": html.page,
    ".csv": lambda grid: plain.comma_separated(grid).encode("utf-8-sig"),  # Excel needs the mark to read R²
    ".docx": _as_word,
    ".xlsx": excel.render,
}
SUFFIXES = tuple(_WRITERS)


class PublicationTable:
    """A finished table. It prints as text, shows in notebooks, and saves in the format of a file's ending."""

    def __init__(self, grid: Grid, numbers: pd.DataFrame) -> None:
        self._grid, self._numbers = grid, numbers

    def render(self, format: str = "text") -> str:
        """The table as "text", "md", "tex", "html" or "csv"."""
        if not isinstance(format, str) or format not in _RENDERERS:
            is_file = f".{format}" in SUFFIXES
            hint = f'Write .save("table.{format}").' if is_file else suggestion(str(format), _RENDERERS, "formats")
            raise EmfError(f"A table cannot be rendered as `{format}`.", hint=hint)
        return _RENDERERS[format](self._grid)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a .txt, .md, .tex, .html, .csv, .docx or .xlsx file."""
        if not isinstance(path, str | os.PathLike) or (suffix := Path(path).suffix.lower()) not in _WRITERS:
            raise EmfError(f"A table cannot be saved as `{path}`.", hint=f"The endings are {listed(SUFFIXES)}.")
        return write_atomically(path, _WRITERS[suffix](replace(self._grid, key=Path(path).stem)))

    def to_frame(self) -> pd.DataFrame:
        """The unrounded numbers, under their own names."""
        return self._numbers.copy()

    def __repr__(self) -> str:
        return printable(self.render("text"))

    def _repr_html_(self) -> str:
        return self.render("html")
