"""Drawing charts with matplotlib, in the house style. No global setting is changed."""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from emfdsl.errors import EmfError, listed
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.report.saving import FIGURE_SUFFIXES, as_path, write_atomically

# Told apart by the colour-blind,
_PALETTE = ("#0b5394", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_MARKERS = "osD^vPX"  # and in print
_STROKES = ("-", "--", ":")  # once the colours run out
_MOST_IN_LEGEND = 4  # inside the axes; more would cover the data
_GREY = "#777777"
_STYLE: Any = {
    "font.size": 9.5,
    "text.parse_math": False,  # a label with dollar signs stays text
    "text.usetex": False,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "xtick.labelcolor": "#222222",
    "ytick.labelcolor": "#222222",
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "date.converter": "concise",
    "savefig.dpi": 200,
    "svg.hashsalt": "emfdsl",
}
# So that a study writes the same bytes each time.
_UNDATED: dict[str, dict[str, Any]] = {"svg": {"metadata": {"Date": None}}, "pdf": {"metadata": {"CreationDate": None}}}


class Figure(matplotlib.figure.Figure):
    """A matplotlib figure that pyplot does not hold on to. It shows itself in a notebook."""

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it in the format that the file's ending names."""
        if (suffix := as_path(path).suffix.lower()) not in FIGURE_SUFFIXES:
            raise EmfError(f"A figure cannot be saved as `{path}`.", hint=f"The endings are {listed(FIGURE_SUFFIXES)}.")
        return write_atomically(path, self.as_bytes(suffix[1:]))

    def as_bytes(self, file_format: str, dpi: int = 200) -> bytes:
        buffer = io.BytesIO()
        with mpl.rc_context(_STYLE):
            self.savefig(buffer, format=file_format, dpi=dpi, **_UNDATED.get(file_format, {}))
        return buffer.getvalue()

    def show(self, warn: bool = True) -> None:
        """Open it in a window."""
        from matplotlib import pyplot

        manager = pyplot.figure(figsize=tuple(self.get_size_inches())).canvas.manager
        assert manager
        manager.canvas.figure = self
        self.set_canvas(manager.canvas)
        pyplot.show()

    def _repr_png_(self) -> bytes:
        return self.as_bytes("png", dpi=110)


def draw(charts: Sequence[Chart]) -> Figure:
    columns = side if (side := math.isqrt(len(charts))) ** 2 == len(charts) else min(len(charts), 3)
    rows = math.ceil(len(charts) / columns)
    height = 4.0 if columns == 1 else 3.4 if rows == 1 else 2.8
    if charts[0].sideways:
        height = min(
            30, 1.2 + 0.15 * len(charts[0].series) + len(_names(charts[0])) * (0.22 + 0.1 * len(charts[0].series))
        )
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(6.5 if columns == 1 else 4.2 * columns, height * rows), layout="constrained")
        beneath: dict[str, Artist] = {}
        for place, chart in enumerate(charts, 1):
            beneath |= _draw_chart(figure.add_subplot(rows, columns, place), chart)
        if beneath:
            across = max(1, min(len(beneath), round(11 * figure.get_figwidth()) // (max(map(len, beneath)) + 6)))
            figure.legend(list(beneath.values()), list(beneath), loc="outside lower center", ncols=across)
    return figure


def _names(chart: Chart) -> list[str]:
    """The chart's x values, if they are names."""
    xs = (np.asarray(series.x) for series in chart.series)
    return list(dict.fromkeys(name for x in xs if len(x) and isinstance(x[0], str) for name in x.tolist()))


def _draw_chart(axes: Axes, chart: Chart) -> dict[str, Artist]:
    """Returns its entries in the legend beneath the figure."""
    names = _names(chart)
    whiskered = (series for series in chart.series if series.mark == "dots" and series.lower is not None)
    colours = list(dict.fromkeys(series.colour for series in whiskered))
    for series in chart.series:
        _draw_series(axes, series, _positions(series, names, colours), chart.sideways)
    _draw_rules(axes, chart)
    _label_axes(axes, chart, names)
    # Handles are given outright, as matplotlib would hide a label that starts with an underscore.
    if handles := [artist for artist in axes.get_children() if artist.get_gid() == "legend"]:
        labels = [str(artist.get_label()) for artist in handles]
        # Inside, markers would read as estimates.
        if chart.sideways or len(colours) > 1 or len(handles) > _MOST_IN_LEGEND:
            return dict(zip(labels, handles, strict=True))
        axes.legend(handles, labels)
    return {}


def _positions(series: Series, names: list[str], colours: list[int]) -> np.ndarray:
    """Where its points lie along the axis. `colours` are those of the series with whiskers, which go side by side."""
    x = pd.Index(np.asarray(series.x))
    if names:
        positions = pd.Index(names).get_indexer(x)
    else:
        positions = np.asarray(x.to_timestamp() if isinstance(x, pd.PeriodIndex) else x)
    if len(colours) > 1 and series.colour in colours and positions.dtype.kind in "if":
        gap = min(0.18, 0.7 / len(colours))
        positions = positions + (colours.index(series.colour) - (len(colours) - 1) / 2) * gap
    if names and series.mark == "cloud":  # beside its name's whisker, and spread so that equal values show
        positions = positions + np.random.default_rng(0).uniform(0.06, 0.26, len(positions))
    return positions


def _draw_rules(axes: Axes, chart: Chart) -> None:
    rule = {"color": _GREY, "linewidth": 0.8, "zorder": 1}
    for value in chart.y_rules:
        (axes.axvline if chart.sideways else axes.axhline)(value, **rule)  # type: ignore[arg-type]
    for value in chart.x_rules:
        axes.axvline(value, linestyle=":", **rule)  # type: ignore[arg-type]


def _label_axes(axes: Axes, chart: Chart, names: list[str]) -> None:
    along, across = (axes.yaxis, axes.xaxis) if chart.sideways else (axes.xaxis, axes.yaxis)
    if names:
        is_crowded = not chart.sideways and sum(map(len, names)) > 50
        along.set_ticks(
            range(len(names)),
            names,
            rotation=45 if is_crowded else 0,
            ha="right" if is_crowded or chart.sideways else "center",
        )
        (axes.set_ylim if chart.sideways else axes.set_xlim)(*sorted([-0.6, len(names) - 0.4], reverse=chart.sideways))
    elif all(np.asarray(series.x).dtype.kind == "i" for series in chart.series):
        along.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    along.set_label_text(chart.x_label)
    across.set_label_text(chart.y_label)
    across.grid(True)
    axes.set_title(chart.title)


def _draw_series(axes: Axes, series: Series, x: np.ndarray, sideways: bool) -> None:
    colour = _GREY if series.colour < 0 else _PALETTE[series.colour % len(_PALETTE)]
    y = np.asarray(series.y, float)
    looks: dict[str, dict[str, Any]] = {
        "line": {"linewidth": 1.6 if len(y) < 150 or not np.ptp(np.sign(np.diff(y))) else 1.0},
        "dashes": {"linewidth": 1.2, "linestyle": "--"},
        "dots": {"linestyle": "", "marker": _MARKERS[max(0, series.colour) % len(_MARKERS)], "markersize": 4.5},
        "cloud": {"linestyle": "", "marker": "o", "markersize": 3, "markeredgewidth": 0, "rasterized": len(y) > 1000},
    }
    looks["line"]["linestyle"] = _STROKES[max(0, series.colour) // len(_PALETTE) % len(_STROKES)]
    looks["cloud"]["alpha"] = float(np.clip(12 / math.sqrt(max(1, len(y))), 0.25, 0.7))
    artist: Any
    if series.mark == "bars":
        width = 0.7 if x.dtype.kind == "i" or len(x) < 2 else 0.92 * np.diff(x).min()
        artist = axes.bar(x, y, width, color=colour, alpha=0.55, linewidth=0)[0]
    elif series.mark == "stems":
        artist = axes.vlines(x, 0, y, color=colour, linewidth=1.8)
    else:
        (artist,) = axes.plot(
            *((y, x) if sideways else (x, y)),
            color=colour,
            zorder=2 if series.mark == "cloud" else 3,
            **looks[series.mark],
        )
    if series.lower is not None and series.upper is not None:
        interval = _draw_interval(axes, series, x, colour, sideways)
        artist = interval if np.isnan(y).all() else artist
    if series.label:
        artist.set(gid="legend", label=series.label)
    for text, *point in zip(series.texts, x, y, strict=False):
        axes.annotate(text, (point[0], point[1]), (4, 3), textcoords="offset points", fontsize=7, color=_GREY)


def _draw_interval(axes: Axes, series: Series, x: np.ndarray, colour: str, sideways: bool) -> Artist:
    lower, upper = np.asarray(series.lower, float), np.asarray(series.upper, float)
    if series.mark in ("line", "dashes"):
        return axes.fill_between(x, lower, upper, color=colour, alpha=0.16, linewidth=0)
    whiskers = (axes.hlines if sideways else axes.vlines)(x, lower, upper, color=colour, linewidth=1.3)
    if np.isnan(np.asarray(series.y, float)).all():  # an outer interval, beneath another series' own
        whiskers.set(linewidth=5, alpha=0.2)
    return whiskers
