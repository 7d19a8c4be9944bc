"""Following portfolios' members from the period in which they were sorted. Rows are in a timeline's order."""

import math

import numpy as np

from emfdsl.numerics.jit import Array, CubeOut, FlagsOut, Floats, Ints, Rows, at, kernel
from emfdsl.numerics.threads import parallel_map, row_blocks

_MOST_PARTS = 4  # each has sums of its own


def are_held(keys: Rows, cells: Ints, hold: int) -> Array:
    """Marks the rows of an entity that was sorted, and so has a cell, within the last `hold` periods."""
    marks = np.empty(len(keys), bool)
    _mark_held(keys, cells, hold, marks)
    return marks


def held_sums(keys: Rows, cells: Ints, values: Floats, weights: Floats, count: int, hold: int) -> Array:
    """Cells by ages: the weighted sum of the values that members have, their number, and their weights.

    Held for one period, they need no keys and no order.
    """

    def of_part(part: slice) -> Array:
        sums = np.zeros((count, hold, 3 if len(weights) else 2))
        _add_held(keys, cells, values, weights, part.start, part.stop, sums)
        return sums

    parts = row_blocks(len(cells), max(len(cells) // _MOST_PARTS, 4 * count * hold, 100_000))
    return np.sum(parallel_map(of_part, parts, len(cells) * hold), axis=0)[:, :, [0, 1, -1]]


@kernel
def _mark_held(keys: Rows, cells: Ints, hold: int, marks: FlagsOut) -> None:
    end = -1
    for row in range(len(keys)):
        end = keys[row] + hold if cells[row] >= 0 else end
        marks[row] = keys[row] < end


@kernel
def _add_held(keys: Rows, cells: Ints, values: Floats, weights: Floats, first: int, end: int, sums: CubeOut) -> None:
    """`sums` has a third column only where there are weights."""
    hold = sums.shape[1]
    for formed in range(at(first), at(end)):
        if cells[formed] < 0:
            continue
        cell, start = at(cells[formed]), keys[formed] if hold > 1 else 0
        for row in range(formed, min(formed + at(hold), at(len(cells)))):
            age = at(keys[row] - start) if hold > 1 else at(0)
            if age >= at(hold):
                break
            if math.isfinite(values[row]):
                sums[cell, age, 0] += values[row] * weights[row] if len(weights) else values[row]
                sums[cell, age, 1] += 1
                if len(weights):
                    sums[cell, age, 2] += weights[row]
