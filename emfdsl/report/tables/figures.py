"""Numbers as cells, and how many decimals they need."""

import math
from collections.abc import Iterable

from emfdsl.report.tables.grid import Cell

_MOST_DECIMALS = 7


def decimals_for(values: Iterable[float], usual: int = 3) -> int:
    """Enough for two significant digits of the largest value and one of the smallest; fewer for thousands."""
    powers = [math.floor(math.log10(abs(value))) for value in values if value and math.isfinite(value)]
    powers = [power for power in powers if power >= -_MOST_DECIMALS]  # anything smaller gets an exponent
    if not powers:
        return usual
    if min(powers) >= 3:
        return min(usual, 1)
    return min(max(usual, 1 - max(powers), -min(powers)), _MOST_DECIMALS)


def written(value: float, decimals: int, never_zero: bool = False) -> str:
    """Blank if undefined. With `never_zero`, a value that would round to zero gets an exponent."""
    if math.isnan(value):
        return ""
    vanishes = not round(float(value), decimals)
    if abs(value) >= 1e15 or (never_zero and value and vanishes):
        return f"{value:.1e}"
    return f"{0 if vanishes else value:,.{decimals}f}"


def figure(value: float, decimals: int, never_zero: bool = False, stars: str = "", enclosed: bool = False) -> Cell:
    if not (text := written(value, decimals, never_zero)):
        return Cell()
    finite = float(value) if math.isfinite(value) else None
    return Cell(f"({text})" if enclosed else text, "point", is_numeric=True, value=finite, stars=stars)


def are_whole(values: Iterable[float]) -> bool:
    return all(float(value).is_integer() for value in values if math.isfinite(value))
