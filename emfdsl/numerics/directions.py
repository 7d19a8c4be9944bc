"""An effect as directions to project out: for each group an intercept and slopes, made orthogonal."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import ONES, Array, Floats, FloatsOut, Rows, at, kernel
from emfdsl.numerics.sums import group_sums, product, subtract_by_group


@dataclass(frozen=True)
class Direction:
    """One column for each group: the loading on the group's rows, and zero elsewhere."""

    codes: Codes
    loading: Floats
    squares: Array  # each column's weighted sum of squares; zero where a group cannot identify its slope
    shares: Sequence[Array] = ()  # how much of each earlier direction was taken out of the raw loading

    def inverse_squares(self) -> Array:
        return np.divide(1, self.squares, out=np.zeros(len(self.squares)), where=self.squares > 0)


def orthogonal_directions(codes: Codes, loadings: Sequence[Floats], weights: Floats) -> list[Direction]:
    """Gram-Schmidt within each group. An intercept's loading is ONES, and comes first."""
    directions: list[Direction] = []
    for raw in loadings:
        if not len(raw):
            squares = group_sums([weights], codes)[0] if len(weights) else codes.sizes.astype(float)
            directions.append(Direction(codes, ONES, squares))
            continue
        loading, shares = raw.copy(), [np.zeros(codes.count) for _ in directions]
        for _ in range(2):  # the second pass removes the first one's rounding error
            for earlier, share in zip(directions, shares, strict=True):
                amounts = group_sums([loading], codes, product(weights, earlier.loading))[0] * earlier.inverse_squares()
                subtract_by_group(codes.values, amounts, earlier.loading, loading)
                share += amounts
        squares, raw_squares = group_sums([loading * loading, raw * raw], codes, weights)
        identified = squares > 1e-24 * raw_squares
        directions.append(Direction(codes, loading * identified[codes.values], squares * identified, shares))
    return directions


def raw_coefficients(directions: Sequence[Direction], coefficients: Sequence[Array]) -> list[Array]:
    """Coefficients on one effect's orthogonal directions, as coefficients on its raw loadings."""
    raw = [values.copy() for values in coefficients]
    for later in reversed(range(len(directions))):
        for earlier, share in enumerate(directions[later].shares):
            raw[earlier] -= share * raw[later]
    return raw


@kernel
def project_out(starts: Rows, loading: Floats, weights: Floats, values: FloatsOut, slopes: FloatsOut) -> None:
    """Regress each run of rows on the loading and keep the residuals. `slopes`, unless empty, gets the slopes."""
    for run in range(len(starts) - 1):
        first, last = at(starts[run]), at(starts[run + 1])
        cross, squares = 0.0, 0.0
        for row in range(first, last):
            load = loading[row] if len(loading) else 1.0
            weighted = load * weights[row] if len(weights) else load
            cross += weighted * values[row]
            squares += weighted * load
        slope = cross / squares if squares > 0 else 0.0
        for row in range(first, last):
            values[row] -= slope * loading[row] if len(loading) else slope
        if len(slopes):
            slopes[run] = slope


def run_blocks(starts: Rows, rows_each: int) -> list[slice]:
    """Slices of `starts` that bound about `rows_each` rows in whole runs; neighbours share an end."""
    if starts[-1] < 2 * rows_each:
        return [slice(0, len(starts))]
    edges = np.unique(np.searchsorted(starts, np.linspace(0, starts[-1], starts[-1] // rows_each + 1))).tolist()
    return [slice(first, last + 1) for first, last in itertools.pairwise(edges)]
