"""A sandwich over blocks: the sums of its scores, and the search for what rests on a single cluster."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.inference.identification import (
    Clusters,
    Regressors,
    blind_directions,
    even_keys,
    first_rows,
    rescaled,
)
from emfdsl.inference.sandwich import Summing, signed_subsets
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix, Rows
from emfdsl.numerics.least_squares import condensed
from emfdsl.numerics.schur import FormedSchur, Solver
from emfdsl.numerics.sums import cross_products, group_sums, product
from emfdsl.partitioned.columns import Basis, Preparation, PreparedBlock, global_codes
from emfdsl.partitioned.coverage import refuse_errors
from emfdsl.partitioned.sample import PartitionedSample


@dataclass(frozen=True)
class _Way:
    """How any block tells its rows' clusters. With no grouping, each row is its own."""

    grouping: Grouping | None = None
    levels: pd.Index | None = field(default=None, compare=False)  # none where each cluster lies within a block
    is_by_period: bool = False  # which tells `dk` from clusters by the same time
    periods: Array | None = field(default=None, compare=False)  # of each level

    def keys(self, block: PreparedBlock, rows: Rows | slice = slice(None)) -> Array:
        sample = block.sample
        if self.grouping and self.levels is not None:
            codes = global_codes(sample, self.grouping, self.levels).values[rows]
            return (codes if self.periods is None else self.periods[codes]).astype(np.int64)
        own = sample.codes(self.grouping).values if self.grouping else np.arange(len(sample))
        # Blocks number their own clusters alike, so each block's keys are shifted by something of its own.
        return even_keys(own[rows] + even_keys(block.matrix[:, :8].ravel()).sum() // 2)


class _Halves(NamedTuple):
    """A few rows of every block without each half of the clusters, condensed.

    Each block fits the effects on its own, which can only leave less of a direction than one fit of them all would.
    """

    halves: list[Matrix]

    @classmethod
    def of_block(cls, block: PreparedBlock, way: _Way) -> "_Halves":
        unit = np.eye(len(block.matrix))
        whole = Regressors(list(block.matrix), unit, unit, block.weights, block.absorber)
        few, rows = whole.thinned(4 * first_rows(block.matrix))
        keys = way.keys(block, rows)
        return cls([condensed(*few.without(half, keys, unit)) for half in Clusters().halves()])

    def merged(self, other: "_Halves") -> "_Halves":
        return _Halves([condensed(np.hstack(pair), UNWEIGHTED) for pair in zip(self.halves, other.halves, strict=True)])

    def of(self, mix: Matrix) -> "_Halves":
        """For combinations of the columns."""
        return _Halves([mix @ each for each in self.halves])

    def gram_without(self, part: Clusters, directions: Matrix) -> Matrix:
        """Without the whole half that holds the part."""
        return cross_products(directions.T @ self.halves[part.remainder % 2])


class _Cells(NamedTuple):
    """The scores' sums in groups that may span blocks."""

    sign: int
    keys: Array
    sums: Matrix


_Sums = tuple[Matrix, list[_Cells], list[_Halves]]


@dataclass(frozen=True)
class PartitionedSumming:
    """An `AnySumming`, whose columns and multiplier are condensed."""

    sample: PartitionedSample
    basis: Basis
    # By way, what the pass that summed the scores saw of each half of the clusters. It spares the search any pass.
    screens: dict[_Way, _Halves] = field(default_factory=dict)

    def check(self, errors: VcovSpec) -> None:
        refuse_errors(errors, knows_times=bool(self.sample.survey.times))

    def count(self, multiplier: Floats) -> int:
        return len(self.sample)

    def stacked(
        self, columns: Sequence[Floats], residuals: Sequence[Floats], weights: Floats
    ) -> tuple[list[Floats], Floats]:
        """Only a block can multiply them, so the multiplier has a row for each regression."""
        return list(columns), np.array(residuals)

    def meat(self, columns: Sequence[Floats], multiplier: Floats, ways: Sequence[Any] = ()) -> Matrix:
        meat, spanning = self._summed(columns, multiplier, list(map(self._way, ways or [None])))
        return meat + sum(cells.sign * cross_products(cells.sums) for cells in spanning)

    def by_period(self, columns: Sequence[Floats], multiplier: Floats, periods: Codes) -> Matrix:
        """`periods` are the skeleton's, which has every time. Several times may fall in one period."""
        way = self._way(periods)
        _, (cells,) = self._summed(columns, multiplier, [way])
        assert way.periods is not None
        return group_sums(cells.sums, compacted(way.periods[cells.keys], periods.count)[0])

    def blind_directions(self, regressors: Regressors, clusters: Any) -> Matrix:
        way, mix = self._way(clusters), regressors.whitener.T @ self.basis.coordinates(regressors.columns)
        refits = _Refits(self.sample, self.basis.preparation, mix, way)
        return blind_directions([self.screens[way].of(mix)], refits, len(mix))

    def _way(self, clusters: Any) -> _Way:
        """Plain codes are the skeleton's periods."""
        if not isinstance(clusters, Codes):
            return _Way() if clusters is None else _Way(clusters.grouping, clusters.levels)
        panel = self.sample.scope.panel("`dk`")
        return _Way(Grouping(self.sample.survey.times), panel.time.levels, True, panel.periods_of(panel.time.levels))

    def _summed(self, columns: Sequence[Floats], multiplier: Floats, ways: list[_Way]) -> tuple[Matrix, list[_Cells]]:
        coordinates = self.basis.coordinates(list(np.atleast_2d(multiplier))), self.basis.coordinates(columns)
        of_block = functools.partial(_of_block, self.basis.preparation, coordinates, ways)
        meat, spanning, screens = self.sample.summed(of_block, _merged)
        self.screens.update(zip(ways, screens, strict=True))
        return meat, spanning


def _cells(sign: int, keys: Array, columns: Sequence[Floats] | Matrix, *scale: Floats) -> _Cells:
    codes, present = compacted(keys, int(keys.max()) + 1)
    return _Cells(sign, present, group_sums(columns, codes, *scale))


def _of_block(preparation: Preparation, coordinates: tuple[Matrix, Matrix], ways: list[_Way], sample: Sample) -> _Sums:
    """A grouping with no levels lies within blocks, and so does whatever it is crossed with."""
    sample, weights, _, matrix = part = preparation.prepared(sample)
    screens = [_Halves.of_block(part, way) for way in ways]
    residuals, columns = (list(each @ matrix) for each in coordinates)
    if len(residuals) > 1:
        columns, multiplier = Summing().stacked(columns, residuals, weights)
    else:
        multiplier = product(residuals[0], weights)
    levels = {way.grouping: way.levels for way in ways if way.grouping}
    meat, spanning = np.zeros((len(columns),) * 2), []
    for sign, together in signed_subsets(list(levels)):
        known = {each: found for each in together if (found := levels[each]) is not None}
        if not together or len(known) < len(together):
            meat += sign * Summing().cell_meat(columns, multiplier, list(map(sample.codes, together)))
        else:
            codes = [global_codes(sample, *each).values for each in known.items()]
            keys = np.ravel_multi_index(codes, [len(each) for each in known.values()])
            spanning.append(_cells(sign, np.asarray(keys), columns, multiplier))
    return meat, spanning, screens


def _merged(first: _Sums, second: _Sums) -> _Sums:
    pairs = zip(first[1], second[1], strict=True)
    cells = [_cells(a.sign, np.append(a.keys, b.keys), np.hstack([a.sums, b.sums])) for a, b in pairs]
    return first[0] + second[0], cells, [a.merged(b) for a, b in zip(first[2], second[2], strict=True)]


class _Equations(NamedTuple):
    """Of columns less the effect that lies within blocks: cross-products, and the equations of the other effects."""

    gram: Matrix
    by_level: Matrix
    schur: FormedSchur | None

    def merged(self, other: "_Equations") -> "_Equations":
        schur = self.schur + other.schur if self.schur and other.schur else None
        return _Equations(self.gram + other.gram, self.by_level + other.by_level, schur)


_Make = Callable[[PreparedBlock], tuple[Matrix, Floats]]  # some columns of a block, and their weights


@dataclass(frozen=True)
class _Refits:
    sample: PartitionedSample
    preparation: Preparation
    mix: Matrix  # the directions by the prepared columns
    way: _Way

    def gram_without(self, part: Clusters, directions: Matrix) -> Matrix:
        return self._absorbed(functools.partial(_without, self.way, part, directions.T @ self.mix))[0]

    def gram_with_pieces(self, part: Clusters, probes: Matrix) -> Matrix:
        make = functools.partial(_without, self.way, part, probes.T @ self.mix)
        on_rest = self._absorbed(make)[1] if self.preparation.rest else None
        return self._absorbed(functools.partial(_with_pieces, self.way, make, on_rest, self.mix))[0]

    def _absorbed(self, make: _Make) -> tuple[Matrix, Matrix | None]:
        """The cross-products that the effects leave, and the coefficients of those that span blocks. One pass."""
        gram, by_level, schur = self.sample.summed(
            functools.partial(_equations_of_block, self.preparation, make), _Equations.merged
        )
        if schur is None:
            return gram, None
        on_rest = Solver(schur, schur.multiply, 1.0).solve(by_level, 1e-18 * (1 + np.diag(gram)))
        return gram - by_level @ on_rest.T, on_rest


def _equations_of_block(preparation: Preparation, make: _Make, sample: Sample) -> _Equations:
    block = preparation.prepared(sample)
    columns, weights = make(block)
    by_level, schur = np.empty((len(columns), 0)), None
    if block.absorber:
        absorber = block.absorber.reweighted(weights)
        by_level = absorber.sweep(columns, None)[0]
        schur = FormedSchur.of(absorber.schur()) if preparation.rest else None
    return _Equations(cross_products(columns, np.sqrt(weights)), by_level, schur)


def _without(way: _Way, part: Clusters, mix: Matrix, block: PreparedBlock) -> tuple[Matrix, Floats]:
    return mix @ block.matrix, part.weights_without(way.keys(block), block.weights)


def _with_pieces(
    way: _Way, make: _Make, on_rest: Matrix | None, mix: Matrix, block: PreparedBlock
) -> tuple[Matrix, Floats]:
    probes, weights = make(block)
    if block.absorber:
        block.absorber.reweighted(weights).sweep(probes, on_rest)
    return np.vstack([mix @ block.matrix, rescaled(probes, way.keys(block))]), block.weights
