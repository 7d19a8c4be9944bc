"""Tables that users print and save, their options, and their making from a DataFrame."""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import pandas as pd

from emfdsl.data.columns import EXACT_DIGITS, level_text
from emfdsl.encoding import printable
from emfdsl.errors import EmfError, listed, suggestion
from emfdsl.language.statements import phrases
from emfdsl.report import excel, markup
from emfdsl.report.grid import Cell, Grid, Row, as_plain_text, one_line, stub
from emfdsl.report.names import Labeller
from emfdsl.report.saving import write_atomically

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure
from emfdsl.report.numbers import are_whole, decimals_for, figure

BELOW = ("se", "t", "p", "ci", "none")  # what can stand under an estimate
_MOST_ROWS = 200
# A table with a title is for print, where our own columns' names become words.
_HEADINGS = {name: name.capitalize() for name in ("portfolio", "assets", "mean", "volatility", "periods")}
_HEADINGS["sharpe"] = "Sharpe ratio"


def _as_word(grid: Grid) -> bytes:
    from emfdsl.report import word  # python-docx is slow to import

    return word.render(grid)


_RENDERERS: dict[str, Callable[[Grid], str]] = {
    "text": as_plain_text,
    "md": markup.markdown,
    "tex": markup.latex,
    "html": markup.html,
    "csv": markup.comma_separated,
}
_WRITERS: dict[str, Callable[[Grid], str | bytes]] = {
    ".txt": lambda grid: as_plain_text(grid) + "\n",
    ".md": markup.markdown,
    ".tex": markup.latex,
    ".html": markup.html_page,
    ".csv": lambda grid: markup.comma_separated(grid).encode("utf-8-sig"),  # Excel needs the mark to read R²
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


def read_texts(option: str, given: object) -> list[str]:
    """A list of texts, or a lone one."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping | Set) else [given]
    if not all(isinstance(item, str) for item in items):
        raise EmfError(f"`{option}` takes text or a list of texts, not {given!r}.", hint=f'Write {option}=["a", "b"].')
    return list(map(str, items))


def read_names(option: str, given: object) -> list[str]:
    """A list of names, or one text with commas between them."""
    return phrases(given) if isinstance(given, str) else read_texts(option, given)


def read_title(title: object) -> str:
    if not isinstance(title, str | None):
        raise EmfError(f"`title` is text, not {title!r}.", hint="Put it in quotes.")
    return one_line(title or "")


def read_notes(notes: object) -> list[str]:
    return [] if notes is None else list(map(one_line, read_texts("notes", notes)))


def read_digits(digits: object) -> int | None:
    if digits is None:
        return None
    if isinstance(digits, bool) or not isinstance(digits, numbers.Integral) or not 0 <= int(digits) <= 15:
        raise EmfError(f"`digits` is a whole number from 0 to 15, not {digits!r}.", hint="Write digits=3.")
    return int(digits)


def read_flag(option: str, given: object) -> bool:
    if not isinstance(given, bool):
        raise EmfError(f"`{option}` is true or false, not {given!r}.")
    return given


def read_labels(labels: object) -> Mapping[str, str]:
    hint = 'Write labels={"bm": "Book-to-market"}.'
    if not isinstance(labels, Mapping | None):
        raise EmfError(f"`labels` maps names to their labels, and cannot be {labels!r}.", hint=hint)
    for name, text in (labels or {}).items():
        if not (isinstance(name, str) and isinstance(text, str)):
            raise EmfError(f"In `labels`, {name!r}: {text!r} is not a pair of texts.", hint=hint)
    return labels or {}


def from_frame(
    frame: pd.DataFrame | pd.Series,
    title: str | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    notes: str | Sequence[str] | None = None,
) -> PublicationTable:
    """The frame as it stands. Its index is shown, unless that only counts the rows. Its CSV is not rounded."""
    if isinstance(frame, pd.Series):
        is_statistics = "nobs" in frame.index  # which lie side by side, as each has its own digits
        frame = (
            frame.to_frame().T.reset_index(drop=True)
            if is_statistics and len(frame) <= 6
            else frame.to_frame("" if frame.name is None else frame.name)
        )
    if not isinstance(frame, pd.DataFrame):
        raise EmfError(f"A {type(frame).__name__} cannot be shown as a table.", hint="Give a pandas DataFrame.")
    index, label, digits = (
        frame.index,
        Labeller((_HEADINGS if title else {}) | dict(read_labels(labels))).whole,
        read_digits(digits),
    )
    only_counts = isinstance(index, pd.RangeIndex) and index.name is None and not index.start and frame.shape[1]
    levels = [] if only_counts else [index.get_level_values(j) for j in range(index.nlevels)]
    columns = [[stub(label(_text(value))) for value in level] for level in levels]
    columns += [_cells(list(frame.iloc[:, j]), digits) for j in range(frame.shape[1])]
    header: list[Row] = []
    for depth in range(frame.columns.nlevels):
        names = [_text(level.name) if depth == frame.columns.nlevels - 1 else "" for level in levels]
        names += map(_text, frame.columns.get_level_values(depth))
        are_words = (any(cell.align == "left" for cell in column) for column in columns)
        header.append(
            [stub(name) if left else Cell(name) for name, left in zip(map(label, names), are_words, strict=True)]
        )
    grid = Grid(header, [list(zip(*columns, strict=True))], read_title(title), notes=read_notes(notes), is_data=True)
    return PublicationTable(grid, frame.copy())


def as_one_frame(output: object) -> pd.DataFrame | pd.Series | None:
    """What a method gave, if it is a table or tables by name. Those are stacked, each beside its name."""
    if not isinstance(output, Mapping):
        return output if isinstance(output, pd.DataFrame | pd.Series) else None
    parts: dict[object, Any] = {name: as_one_frame(each) for name, each in output.items()}
    if not parts or any(part is None for part in parts.values()):
        return None
    if len({part.index.nlevels for part in parts.values()}) > 1:
        parts = {name: part.set_axis(list(map(_joined, part.index))) for name, part in parts.items()}
    return pd.concat(parts)


def _joined(key: object) -> str:
    return ", ".join(map(_text, key)) if isinstance(key, tuple) else _text(key)


def _text(value: object) -> str:
    return "" if pd.isna(value) is True else level_text(value)


def _cells(values: list[object], digits: int | None) -> list[Cell]:
    found = {
        row: float(value)
        for row, value in enumerate(values)
        if isinstance(value, numbers.Real) and not isinstance(value, bool | np.bool_)
    }
    if any(abs(value) > EXACT_DIGITS and isinstance(values[row], numbers.Integral) for row, value in found.items()):
        found = {}  # identifiers, whose last digits a float would lose
    decimals = min(decimals_for(found.values()), 5) if digits is None else digits
    decimals = 0 if are_whole(found.values()) else decimals
    cells = [
        figure(found[row], decimals, never_zero=digits is None) if row in found else stub(_text(value))
        for row, value in enumerate(values)
    ]
    # Whole numbers may be years or codes, which take no commas.
    return [
        replace(cell, text=cell.text.replace(",", "")) if cell.is_numeric and not decimals else cell for cell in cells
    ]


def is_figure(value: object) -> TypeGuard["Figure"]:
    """Without importing matplotlib."""
    return hasattr(value, "as_bytes")


def as_text(value: object, width: int | None = None, for_all: str = "") -> str:
    """With `width`, for a screen: wide tables wrap, and long ones lose their middle. `for_all` says how to get it."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return _frame_text(value, width, for_all)
    if isinstance(value, Mapping):
        parts = {name: as_text(each, width, for_all) for name, each in value.items()}
        if any("\n" in text for text in parts.values()):
            return "\n\n".join(f"{name}\n{text}" for name, text in parts.items())
        return "\n".join(f"{name}: {text}" for name, text in parts.items())
    if isinstance(value, list):
        return "\n".join(map(str, value)) or "(none)"
    return str(value)


def _frame_text(value: pd.Series | pd.DataFrame, width: int | None, for_all: str) -> str:
    if not len(value):
        return str(value.attrs.get("caption", "(none)"))
    frame = pd.DataFrame(value)
    is_cut = width is not None and len(frame) > _MOST_ROWS
    shown = frame.iloc[[*range(10), *range(-10, 0)]] if is_cut else frame
    cells = shown.astype(object).map(_printed_cell)
    for position in range(cells.shape[1]):  # words align left, numbers right
        if len(shown) and all(isinstance(each, str) for each in shown.iloc[:, position]):
            size = max(len(str(cells.columns[position])), *map(len, cells.iloc[:, position]))
            cells.iloc[:, position] = [each.ljust(size) for each in cells.iloc[:, position]]
            if isinstance(name := cells.columns[position], str):
                cells = cells.rename(columns={name: name.ljust(size)})
    if cells.columns.name is None and cells.index.nlevels == 1:
        cells = cells.rename_axis(index=None, columns=cells.index.name)
    with pd.option_context("display.max_colwidth", None):
        text = cells.to_string(line_width=width, header=isinstance(value, pd.DataFrame) or value.name is not None)
    cut = f"The first and last ten of {len(frame):,} rows. {for_all}" if is_cut else ""
    return "\n".join(line.rstrip() for line in [*text.splitlines(), *filter(None, [cut, value.attrs.get("caption")])])


def _printed_cell(value: object) -> str:
    if isinstance(value, float):  # first, as there may be millions
        if math.isnan(value):
            return " ."
        return f" {int(value)}" if value.is_integer() and abs(value) < 1e15 else f" {value:.6g}"
    if pd.isna(value) is True:
        return " ."
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return f" {value}" if isinstance(value, int) else _printed_cell(float(value))
    return level_text(value)
