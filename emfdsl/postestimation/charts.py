"""Plots as plain values. An estimator says what to show; `report` draws it in the house style."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_MOST_POINTS = 5000


@dataclass(frozen=True)
class Series:
    """Values of y at x, which may be numbers, dates or names. With `lower` and `upper` they have intervals."""

    mark: str  # "line" (with a band), "dashes", "dots" (with whiskers), "cloud" (of many rows), "bars" or "stems"
    x: ArrayLike
    y: ArrayLike
    lower: ArrayLike | None = None
    upper: ArrayLike | None = None
    _: KW_ONLY
    label: str = ""  # for the legend
    colour: int = 0  # a place in the palette; -1 is grey
    texts: Sequence[str] = ()  # beside each point


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    y_rules: Sequence[float] = ()  # reference lines
    x_rules: Sequence[float] = ()
    sideways: bool = False  # names read down the side


def spread_over(count: int, most: int = _MOST_POINTS) -> np.ndarray:
    """Up to `most` positions among `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def ranks_with_tails(count: int) -> np.ndarray:
    """For a plot of quantiles: evenly spaced ones, and the twenty at each end."""
    return np.unique(np.concatenate([spread_over(count), np.arange(-20, 20) % count]))


def cloud(x: np.ndarray, y: np.ndarray, trend: bool = True) -> Sequence[Series]:
    """A scatter thinned to what the eye can see, extremes kept, with the means of all rows in bins of x."""
    shown = np.unique(np.concatenate([spread_over(len(x)), [x.argmin(), x.argmax(), y.argmin(), y.argmax()]]))
    if not trend or len(x) < 40:
        return [Series("cloud", x[shown], y[shown])]
    edges = np.unique(np.quantile(x[shown], np.linspace(0, 1, min(20, len(x) // 20) + 1)[1:-1]))
    bins = np.searchsorted(edges, x)
    counts = np.bincount(bins)
    mean_x, mean_y = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (x, y))
    return [Series("cloud", x[shown], y[shown]), Series("line", mean_x, mean_y, colour=1)]


def response_chart(impulse: str, response: str, paths: Mapping[str, pd.DataFrame]) -> Chart:
    """Each path has an `estimate`, and may have `lower` and `upper`, by horizon."""
    lines = [
        Series("line", path.index, path["estimate"], path.get("lower"), path.get("upper"), label=name, colour=place)
        for place, (name, path) in enumerate(paths.items())
    ]
    return Chart(f"{impulse} → {response}", "Horizon", "Response", lines, y_rules=[0])
