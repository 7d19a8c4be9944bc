"""Residuals that need no model: each value against those of its nearest neighbours."""

import math

import numpy as np

from emfdsl.numerics.jit import Floats, FloatsOut, kernel

_TIE = 1 + 1.5e-8  # gaps this close are equal, so that rounding, and thus units and origin, picks no neighbour


def neighbour_residuals(positions: Floats, values: Floats, least: int) -> Floats:
    """Abadie and Imbens (2006): each square estimates its row's variance. The positions are sorted, and two or more.

    A row has at least `least` neighbours, and with each neighbour all that are as near.
    """
    residuals = np.empty(len(values))
    _fill(positions, values, min(least, len(values) - 1), residuals)
    return residuals


@kernel
def _fill(positions: Floats, values: Floats, least: int, residuals: FloatsOut) -> None:
    rows, start = len(positions), 0
    while start < rows:
        here, stop, total = positions[start], start, 0.0
        while stop < rows and positions[stop] == here:
            total += values[stop]
            stop += 1
        low, high = start, stop
        while high - low <= least:
            below = positions[low - 1] if low else -math.inf
            above = positions[high] if high < rows else math.inf
            if here - below <= (above - here) * _TIE:
                while low and positions[low - 1] == below:
                    low -= 1
                    total += values[low]
            if above - here <= (here - below) * _TIE:
                while high < rows and positions[high] == above:
                    total += values[high]
                    high += 1
        count = high - low
        scale = 1 / math.sqrt(count * (count - 1))
        for row in range(start, stop):
            residuals[row] = (count * values[row] - total) * scale
        start = stop
