"""Projecting on the effects in the space of their levels, for columns that are split by cluster."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.numerics.absorb import Absorbed, Absorber
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.directions import orthogonal_directions
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import product

Sparse = Any

_TOLERANCE = 1e-10  # of a projection's error, relative to the column's length


class Projection:
    """With D the effects' columns, a'WD (D'WD)⁻ D'Wb needs of a and b only their sums over the levels."""

    def __init__(self, effects: Sequence[Absorbed], absorber: Absorber, weights: Floats) -> None:
        self._effects = [orthogonal_directions(*effect, weights) for effect in effects]
        main, *others = self._effects
        rest = [direction for effect in others for direction in effect]
        self._absorber, self._weights, self._directions = absorber, weights, [*main, *rest]
        self._main_inverse = np.concatenate([direction.inverse_squares() for direction in main])[:, None]
        self.levels = sum(direction.codes.count for direction in self._directions)
        overlaps = [self.sums(direction.loading, direction.codes)[: len(self._main_inverse)] for direction in rest]
        self._overlap = scipy.sparse.hstack(overlaps, format="csr") if rest else None

    @property
    def levels_by_effect(self) -> list[slice]:
        ends = np.cumsum([0, *(len(effect) * effect[0].codes.count for effect in self._effects)])
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    @functools.cached_property
    def design(self) -> Sparse:
        """D itself: rows by levels."""
        return self._side_by_side([(each.codes.values, each.loading) for each in self._directions])

    def design_of(self, loadings: Sequence[tuple[Array, Floats]]) -> Sparse:
        """The same for other rows, given their groups and what they multiply, for each intercept and slope."""
        written, made = iter(loadings), list[tuple[Array, Floats]]()
        for effect in self._effects:
            earlier: list[Floats] = []
            for direction, (codes, raw) in zip(effect, written, strict=False):
                if len(raw):
                    taken = sum(product(share[codes], x) for share, x in zip(direction.shares, earlier, strict=True))
                    raw = (raw - taken) * (direction.squares[codes] > 0)
                earlier.append(raw)
                made.append((codes, raw))
        return self._side_by_side(made)

    def _side_by_side(self, loadings: Sequence[tuple[Array, Floats]]) -> Sparse:
        tables = []
        for direction, (codes, loading) in zip(self._directions, loadings, strict=True):
            entries = (loading if len(loading) else np.ones(len(codes)), codes, np.arange(len(codes) + 1))
            tables.append(scipy.sparse.csr_array(entries, shape=(len(codes), direction.codes.count)))
        return scipy.sparse.hstack(tables, format="csr")

    def standardised(self, sums: Matrix) -> Matrix:
        """Sums over the levels, as they would be if each level's column had a sum of squares of one."""
        return sums * np.sqrt(np.concatenate([each.inverse_squares() for each in self._directions]))[:, None]

    def solved(self, sums: Matrix) -> Matrix:
        """The `coefficients` for sums of any size."""
        sizes = np.linalg.norm(self.standardised(sums), axis=0)
        sizes[sizes == 0] = 1
        return self.coefficients(sums / sizes, 1.0) * sizes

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
