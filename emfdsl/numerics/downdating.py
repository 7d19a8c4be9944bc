"""Least squares with clusters left out or repeated, from each cluster's share of the cross-products.

The columns are the regressors and the residuals, with the effects absorbed. An effect that is nested in the clusters
comes and goes with them, and needs nothing more. Any other changes with the clusters, so the smaller effects are
written out as dummies, and the largest is taken out of those group by group.
"""

from collections.abc import Sequence

import numpy as np

from emfdsl.numerics.absorb import Absorber
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import (
    Array,
    CubeOut,
    Floats,
    FloatsOut,
    IntMatrix,
    Ints,
    Matrix,
    MatrixOut,
    Rows,
    at,
    inlined,
    kernel,
)
from emfdsl.numerics.threads import BLOCK_ROWS, parallel_map

NOTHING = 1e-9  # of a column's sum of squares: a sample that has less cannot identify it


class Shares:
    """What the cross-products lose with each cluster. The dummies come first, and only lower triangles are filled."""

    def __init__(self, columns: Sequence[Floats], weights: Floats, absorber: Absorber | None, clusters: Codes) -> None:
        self._columns, self._weights, self._clusters = columns, weights, clusters
        are_nested = [effect.codes.is_nested_in(clusters) for effect in absorber.effects] if absorber else []
        self._absorber = None if all(are_nested) else absorber
        self._directions = self._absorber.smaller_directions if self._absorber else []
        self.are_additive = all(are_nested[:1])  # so that a sample's cross-products are the sum of its clusters'
        self.dummies = sum(each.codes.count for each in self._directions)
        self.width = self.dummies + len(columns)
        main = self._absorber.effects[0] if self._absorber else None
        self.are_available = main is None or (main.has_intercept and len(main.loadings) == 1)
        self.cells = 0 if main is None else main.codes.count if self.are_additive else len(clusters.values)

    def prepared(self) -> "PreparedShares":
        rows, offsets = len(self._clusters.values), np.cumsum([0, *(each.codes.count for each in self._directions)])
        levels = [each.codes.values + np.int32(start) for each, start in zip(self._directions, offsets, strict=False)]
        loadings = [each.loading for each in self._directions]
        if any(map(len, loadings)):
            loadings = [each if len(each) else np.ones(rows) for each in loadings]
        starts = self._absorber.starts if self._absorber else np.empty(0, np.int64)
        arrays = (
            np.array(self._columns),
            self._weights,
            np.array(levels, np.int32).reshape(-1, rows),
            np.array(loadings).reshape(len(loadings), -1) if loadings else np.empty((0, 0)),
            np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts)),
            starts,
        )
        floors = NOTHING * np.concatenate([[], *(each.squares for each in self._directions)])
        return PreparedShares(arrays, self._clusters, self.width, floors)


class PreparedShares:
    def __init__(self, arrays: tuple[Array, ...], clusters: Codes, width: int, floors: Floats) -> None:
        self._arrays, self._width, self._floors = arrays, width, floors
        self._order, self._starts = clusters.order(), clusters.starts()

    def of(self, clusters: slice) -> Array:
        return self._lost_with(self._order, self._starts[clusters.start : clusters.stop + 1])

    def total(self) -> Matrix:
        """From blocks that hold whole groups of the largest effect."""
        rows, groups = np.arange(len(self._order)), self._arrays[-1]
        edges = np.append(rows[::BLOCK_ROWS], len(rows))
        edges = groups[np.searchsorted(groups, edges)] if len(groups) else edges
        blocks = [edges[j : j + 2] for j in range(len(edges) - 1)]
        return np.sum(parallel_map(lambda each: self._lost_with(rows, each)[0], blocks, 10 * len(rows)), axis=0)

    def _lost_with(self, order: Rows, starts: Rows) -> Array:
        found = np.zeros((len(starts) - 1, self._width, self._width))
        columns, weights, levels, loadings, group_of_row, groups = self._arrays
        scratch = np.empty((2, self._width))
        _add_shares(columns, weights, levels, loadings, group_of_row, groups, order, starts, scratch, found)
        return found

    def without_dummies(self, grams: Array) -> Array:
        """The columns' own cross-products, once the dummies are taken out. `grams` is overwritten."""
        _eliminate(grams, self._floors, np.empty(self._width))
        own = grams[:, len(self._floors) :, len(self._floors) :]
        return own + np.tril(own, -1).transpose(0, 2, 1)


@kernel
def _add_shares(
    columns: Matrix,
    weights: Floats,
    levels: IntMatrix,
    loadings: Matrix,
    group_of_row: Ints,
    groups: Rows,
    order: Rows,
    starts: Rows,
    scratch: MatrixOut,
    shares: CubeOut,
) -> None:
    # With s a group's sums and w its weight, the cross-products within it are its rows' less s s'/w. A cluster takes
    # its own rows' with it, and leaves the group's other rows with the sums that remain.
    inside, whole, dummies = scratch[0], scratch[1], shares.shape[1] - len(columns)
    for cluster in range(len(shares)):
        share, place = shares[cluster], starts[cluster]
        while place < starts[cluster + 1]:
            first, weight_inside = place, 0.0
            group = group_of_row[order[place]] if len(groups) else 0
            inside[:] = 0
            while place < starts[cluster + 1] and (not len(groups) or group_of_row[order[place]] == group):
                row = at(order[place])
                weight = weights[row] if len(weights) else 1.0
                for j in range(len(columns)):
                    value, line = weight * columns[j, row], at(dummies + j)
                    inside[line] += value
                    for i in range(j + 1):
                        share[line, at(dummies + i)] += value * columns[i, row]
                    for i in range(len(levels)):
                        share[line, at(levels[i, row])] += value * _loading(loadings, i, row)
                for j in range(len(levels)):
                    value, line = weight * _loading(loadings, j, row), at(levels[j, row])
                    inside[line] += value
                    for i in range(j + 1):
                        share[line, at(levels[i, row])] += value * _loading(loadings, i, row)
                weight_inside += weight
                place += 1
            if not len(groups):
                continue
            if place - first == groups[group + 1] - groups[group]:
                _add_outer(inside, -1 / weight_inside, share)
                continue
            whole[:], weight_whole = 0, 0.0  # the columns were absorbed, so their sums are zero
            for member in range(groups[group], groups[group + 1]):
                weight = weights[member] if len(weights) else 1.0
                for j in range(len(levels)):
                    whole[at(levels[j, member])] += weight * _loading(loadings, j, at(member))
                weight_whole += weight
            _add_outer(whole, -1 / weight_whole, share)
            for j in range(len(whole)):
                whole[j] -= inside[j]
            _add_outer(whole, 1 / (weight_whole - weight_inside), share)


@inlined
def _loading(loadings: Matrix, direction: int, row: np.uint64) -> float:
    return loadings[direction, row] if loadings.shape[1] else 1.0


@inlined
def _add_outer(vector: Floats, factor: float, lower: MatrixOut) -> None:
    for j in range(len(vector)):
        value = factor * vector[j]
        if value != 0:
            for i in range(at(j + 1)):
                lower[j, i] += value * vector[i]


@kernel
def _eliminate(grams: CubeOut, floors: Floats, pivots: FloatsOut) -> None:
    # Cholesky's steps for the first columns, row by row. One that the sample does not identify is passed over.
    for gram in grams:
        for j in range(len(gram)):
            for i in range(j + 1):
                left = gram[j, i]
                for earlier in range(at(min(i, len(floors)))):
                    left -= gram[j, earlier] * gram[i, earlier]
                if i >= len(floors):
                    gram[j, i] = left
                elif i < j:
                    gram[j, i] = left * pivots[i]
                else:
                    pivots[j] = left**-0.5 if left > floors[j] else 0.0
