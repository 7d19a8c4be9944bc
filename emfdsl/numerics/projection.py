"""Projecting on the effects in the space of their levels, for columns that are split by cluster."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.numerics.absorb import Absorbed, Absorber
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.directions import orthogonal_directions
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.numerics.sums import product

Sparse = Any

_TOLERANCE = 1e-10  # of a projection's error, relative to the column's length


class Projection:
    """With D the effects' columns, a'WD (D'WD)⁻ D'Wb needs of a and b only their sums over the levels."""

    def __init__(self, effects: Sequence[Absorbed], absorber: Absorber, weights: Floats) -> None:
        main, *others = (orthogonal_directions(*effect, weights) for effect in effects)
        rest = [direction for effect in others for direction in effect]
        self._absorber, self._weights, self._directions = absorber, weights, [*main, *rest]
        self._main_inverse = np.concatenate([direction.inverse_squares() for direction in main])[:, None]
        self.levels = sum(direction.codes.count for direction in self._directions)
        overlaps = [self.sums(direction.loading, direction.codes)[: len(self._main_inverse)] for direction in rest]
        self._overlap = scipy.sparse.hstack(overlaps, format="csr") if rest else None

    def sums(self, column: Floats, groups: Codes) -> Sparse:
        """Levels by groups: D'W times the column's part in each group."""
        tables = []
        for direction in self._directions:
            values = product(column, self._weights, direction.loading)
            cells = (values if len(values) else np.ones(len(groups.values)), (direction.codes.values, groups.values))
            tables.append(scipy.sparse.csr_array(cells, shape=(direction.codes.count, groups.count)))
        return scipy.sparse.vstack(tables, format="csr")

    def coefficients(self, sums: Matrix, squares: float) -> Matrix:
        """Levels by columns: (D'WD)⁻ times the sums of columns whose sum of squares is about `squares`."""
        of_main, of_rest = np.split(sums, [len(self._main_inverse)])
        main = self._main_inverse * of_main
        if self._overlap is None:
            return main
        right = np.ascontiguousarray((of_rest - self._overlap.T @ main).T)
        rest = self._absorber.solver.solve(right, np.full(len(right), _TOLERANCE**2 * squares)).T
        return np.concatenate([main - self._main_inverse * (self._overlap @ rest), rest])
