"""Any DataFrame as a table."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.labels import EXACT_DIGITS, level_text
from emfdsl.errors import EmfError
from emfdsl.report.tables.figures import are_whole, decimals_for, figure
from emfdsl.report.tables.grid import Cell, Grid, Row, stub
from emfdsl.report.tables.options import read_title
from emfdsl.report.tables.publication import PublicationTable


def from_frame(frame: pd.DataFrame | pd.Series, title: str | None = None) -> PublicationTable:
    """The frame as it stands. Its index is shown, unless that only counts the rows. Its CSV is not rounded."""
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("" if frame.name is None else frame.name)
    if not isinstance(frame, pd.DataFrame):
        raise EmfError(f"A {type(frame).__name__} cannot be shown as a table.", hint="Give a pandas DataFrame.")
    index = frame.index
    only_counts = isinstance(index, pd.RangeIndex) and index.name is None and not index.start and frame.shape[1]
    levels = [] if only_counts else [index.get_level_values(j) for j in range(index.nlevels)]
    columns = [[stub(_text(value)) for value in level] for level in levels]
    columns += [_cells(list(frame.iloc[:, j])) for j in range(frame.shape[1])]
    header: list[Row] = []
    for depth in range(frame.columns.nlevels):
        names = [_text(level.name) * (depth == frame.columns.nlevels - 1) for level in levels]
        names += map(_text, frame.columns.get_level_values(depth))
        are_words = (any(cell.align == "left" for cell in column) for column in columns)
        header.append([stub(name) if left else Cell(name) for name, left in zip(names, are_words, strict=True)])
    grid = Grid(header, [list(zip(*columns, strict=True))], read_title(title), is_data=True)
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


def _cells(values: list[object]) -> list[Cell]:
    found = {
        row: float(value)
        for row, value in enumerate(values)
        if isinstance(value, numbers.Real) and not isinstance(value, bool | np.bool_)
    }
    if any(abs(value) > EXACT_DIGITS and isinstance(values[row], numbers.Integral) for row, value in found.items()):
        found = {}  # identifiers, whose last digits a float would lose
    decimals = 0 if are_whole(found.values()) else min(decimals_for(found.values()), 5)
    cells = [
        figure(found[row], decimals, never_zero=True) if row in found else stub(_text(value))
        for row, value in enumerate(values)
    ]
    # Whole numbers may be years or codes, which take no commas.
    return [
        replace(cell, text=cell.text.replace(",", "")) if cell.is_numeric and not decimals else cell for cell in cells
    ]
