"""The limits on the size of values, for estimators that square them outside a workspace."""

from emfdsl.numerics.jit import ONES, Floats
from emfdsl.numerics.least_squares import measure


def refuse_extreme(*columns: Floats) -> None:
    """If their squares would overflow or vanish. A column's extremes or means can stand for it, and spare a pass."""
    measure(list(columns), ONES, centre=False)
