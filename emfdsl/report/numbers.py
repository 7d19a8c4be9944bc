"""Numbers as they are printed."""

import math
from collections.abc import Iterable

from emfdsl.report.grid import Cell

STAR_LEVELS = (0.10, 0.05, 0.01)
STAR_LEGEND = "* p < 0.10, ** p < 0.05, *** p < 0.01"
_MOST_DECIMALS = 7


def stars(pvalue: float) -> str:
    return "*" * sum(pvalue < level for level in STAR_LEVELS)


def significant(value: float, digits: int = 5) -> str:
    """With this many significant digits, and no exponent unless the number is extreme."""
    if not math.isfinite(value):
        return "." if math.isnan(value) else str(value)
    if value and not 1e-6 <= abs(value) < 1e10:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value) or 1)))}f}"


def fixed(value: float, decimals: int) -> str:
    return f"{value:.{decimals}f}" if abs(value) < 1e7 else significant(value, 3)


def statistic(name: str, value: float) -> str:
    """One of `glance()`'s values."""
    if float(value).is_integer() and "r2" not in name:
        return f"{value:,.0f}"
    return fixed(value, 4) if "r2" in name else significant(value)


def on_decimal_point(texts: Iterable[str]) -> list[str]:
    """Numbers padded to one width, with their points aligned."""
    parts = [text.partition(".") for text in texts]
    left = max((len(whole) for whole, _, _ in parts), default=0)
    right = max((len(point + fraction) for _, point, fraction in parts), default=0)
    return [whole.rjust(left) + (point + fraction).ljust(right) for whole, point, fraction in parts]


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
