"""Plots as plain values. An estimator says what to show; `report` draws it in the house style."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from numpy.typing import ArrayLike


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
