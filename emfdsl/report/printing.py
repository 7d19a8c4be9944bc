"""Whatever a result's method gives, as plain text."""

import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeGuard

import pandas as pd

from emfdsl.data.columns import level_text

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure

_MOST_ROWS = 200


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
    cells = shown.astype(object).map(_cell)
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
    cut = f"The first and last ten of {len(frame):,} rows. {for_all}" * is_cut
    return "\n".join(line.rstrip() for line in [*text.splitlines(), *filter(None, [cut, value.attrs.get("caption")])])


def _cell(value: object) -> str:
    if isinstance(value, float):  # first, as there may be millions
        if math.isnan(value):
            return " ."
        return f" {int(value)}" if value.is_integer() and abs(value) < 1e15 else f" {value:.6g}"
    if pd.isna(value) is True:
        return " ."
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return f" {value}" if isinstance(value, int) else _cell(float(value))
    return level_text(value)
