"""What a statement gave, as text or in a window."""

import numbers
import os
import sys
import tempfile
import traceback
from collections.abc import Mapping
from typing import Any

import pandas as pd

from emfdsl.data.labels import level_text
from emfdsl.errors import EmfError

_MOST_ROWS = 200


def as_text(value: object, width: int | None = None) -> str:
    """With `width`, for a screen: wide tables wrap, and long ones lose their middle."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return _frame_text(value, width)
    if isinstance(value, Mapping):
        parts = {name: as_text(each, width) for name, each in value.items()}
        if any("\n" in text for text in parts.values()):
            return "\n\n".join(f"{name}\n{text}" for name, text in parts.items())
        return "\n".join(f"{name}: {text}" for name, text in parts.items())
    if isinstance(value, list):
        return "\n".join(map(str, value)) or "(none)"
    return str(value)


def _frame_text(value: pd.Series | pd.DataFrame, width: int | None) -> str:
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
    cut = f"The first and last ten of {len(frame):,} rows; end the line with `> FILE.csv` for all." * is_cut
    return "\n".join(line.rstrip() for line in [*text.splitlines(), *filter(None, [cut, value.attrs.get("caption")])])


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return " ."
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        is_whole = float(value).is_integer() and abs(float(value)) < 1e15
        return (
            f" {int(float(value))}" if is_whole else f" {value}" if isinstance(value, int) else f" {float(value):.6g}"
        )
    return level_text(value)


def is_figure(value: object) -> bool:
    return hasattr(value, "savefig")


def show_figure(figure: Any, may_open_window: bool) -> str | None:
    """Open a window, or else save the figure and say where."""
    if may_open_window and _has_windows():
        figure.show()
        return None
    descriptor, path = tempfile.mkstemp(".png", "emfdsl-")
    os.close(descriptor)
    return f"Wrote {figure.save(path)}."


def _has_windows() -> bool:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    from matplotlib import pyplot

    return pyplot.get_backend().lower() not in ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")


def error_text(error: Exception) -> str:
    if isinstance(error, EmfError):
        return str(error)
    trace = "".join(traceback.format_exception(error, limit=-3))
    return f"That failed in a way that emfdsl did not foresee. Your data and models are kept.\n{trace}".rstrip()
