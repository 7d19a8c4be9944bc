"""Residuals that need no model: each value against those of its nearest neighbours."""

import math

import numpy as np

from emfdsl.numerics.jit import Floats, FloatsOut, at, kernel

_NEIGHBOURS = 3
_TIE = 1 + 1.5e-8  # gaps this close are equal, so that rounding, and thus units and origin, picks no neighbour


def neighbour_residuals(positions: Floats, values: Floats) -> Floats:
    """Abadie and Imbens (2006): each square estimates its row's variance. The positions are sorted, and two or more.

    A row has at least three neighbours, and with each neighbour all that are as near.
    """
    residuals = np.full(len(values), np.nan)
    _fill_untied(positions, values, residuals)
    _fill_rest(positions, values, min(_NEIGHBOURS, len(values) - 1), residuals)
    return residuals


@kernel
def _fill_untied(positions: Floats, values: Floats, residuals: FloatsOut) -> None:
    # With no tie about, a row's k-th neighbour below vies with its (4 - k)-th above. That needs no search or branch.
    for row in range(_NEIGHBOURS + 1, len(positions) - _NEIGHBOURS - 1):
        here, total = positions[at(row)], 0.0
        is_tied = (positions[at(row - 1)] == here) | (positions[at(row + 1)] == here)
        for k in range(1, _NEIGHBOURS + 1):
            low, high = row - k, row + _NEIGHBOURS + 1 - k
            below, above = positions[at(low)], positions[at(high)]
            is_tied |= (positions[at(low - 1)] == below) | (positions[at(high + 1)] == above)
            is_tied |= (here - below <= (above - here) * _TIE) & (above - here <= (here - below) * _TIE)
            lower, upper = values[at(low)], values[at(high)]
            total += lower if here - below < above - here else upper
        residual = (_NEIGHBOURS * values[at(row)] - total) * (_NEIGHBOURS * (_NEIGHBOURS + 1)) ** -0.5
        residuals[at(row)] = math.nan if is_tied else residual


@kernel
def _fill_rest(positions: Floats, values: Floats, least: int, residuals: FloatsOut) -> None:
    rows, start = len(positions), 0
    while start < rows:
        if not math.isnan(residuals[start]):
            start += 1
            continue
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
