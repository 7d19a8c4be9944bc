"""The search for what rests on a single cluster, over blocks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.inference.identification import Part, Regressors, first_rows, hashed, rescaled, unexplained_squares
from emfdsl.language.effects import Grouping
from emfdsl.numerics.jit import ONES, Array, Floats, Matrix, Rows
from emfdsl.numerics.least_squares import condensed
from emfdsl.numerics.schur import FormedSchur
from emfdsl.numerics.solvers import Solver
from emfdsl.numerics.sums import cross_products
from emfdsl.partitioned.columns import Part as Prepared
from emfdsl.partitioned.columns import Preparation
from emfdsl.partitioned.sample import PartitionedSample, global_codes


@dataclass(frozen=True)
class Way:
    """How any block tells its rows' clusters. With no grouping, each row is its own."""

    grouping: Grouping | None = None
    levels: pd.Index | None = field(default=None, compare=False)  # none where each cluster lies within a block
    is_by_period: bool = False  # which tells `dk` from clusters by the same time
    periods: Array | None = field(default=None, compare=False)  # of each level

    def keys(self, block: Prepared, rows: Rows | slice = slice(None)) -> Array:
        sample = block.sample
        if self.grouping and self.levels is not None:
            codes = global_codes(sample, self.grouping, self.levels).values[rows]
            return (codes if self.periods is None else self.periods[codes]).astype(np.int64)
        own = sample.codes(self.grouping).values if self.grouping else np.arange(len(sample))
        # Blocks number their own clusters alike, so each block's keys are shifted by something of its own.
        return hashed(own[rows] + hashed(block.matrix[:, :8].ravel()).sum() // 2)


class Glimpse(NamedTuple):
    """A few rows of every block without each half of the clusters, condensed.

    Each block fits the effects on its own, which can only leave less of a direction than one fit of them all would.
    """

    halves: list[Matrix]

    @classmethod
    def of_block(cls, block: Prepared, way: Way) -> "Glimpse":
        unit = np.eye(len(block.matrix))
        whole = Regressors(list(block.matrix), unit, unit, block.weights, block.absorber)
        few, rows = whole.thinned(4 * first_rows(block.matrix))
        keys = way.keys(block, rows)
        weights = [half.weights_without(keys, few.weights) for half in Part().halves()]
        return cls([condensed(few.left_over(np.array(few.columns), each), each) for each in weights])

    def merged(self, other: "Glimpse") -> "Glimpse":
        return Glimpse([condensed(np.hstack(pair), ONES) for pair in zip(self.halves, other.halves, strict=True)])

    def of(self, mix: Matrix) -> "Glimpse":
        """For combinations of the columns."""
        return Glimpse([mix @ each for each in self.halves])

    def gram_without(self, part: Part, directions: Matrix) -> Matrix:
        """Without the whole half that holds the part."""
        return cross_products(directions.T @ self.halves[part.remainder % 2])


class _Sums(NamedTuple):
    """Of columns less the effect that lies within blocks: cross-products, and the equations of the other effects."""

    gram: Matrix
    by_level: Matrix | None = None
    schur: FormedSchur | None = None

    def merged(self, other: "_Sums") -> "_Sums":
        return _Sums(*(None if a is None else a + b for a, b in zip(self, other, strict=True)))  # type: ignore


_Make = Callable[[Prepared], tuple[Matrix, Floats]]  # some columns of a block, and their weights


@dataclass(frozen=True)
class PartitionedRefits:
    sample: PartitionedSample
    preparation: Preparation
    mix: Matrix  # the directions by the prepared columns
    way: Way

    def gram_without(self, part: Part, directions: Matrix) -> Matrix:
        return self._absorbed(functools.partial(_without, self.way, part, directions.T @ self.mix))[0]

    def unexplained(self, part: Part, probes: Matrix) -> Array:
        make = functools.partial(_without, self.way, part, probes.T @ self.mix)
        on_rest = self._absorbed(make)[1] if self.preparation.rest else None
        gram = self._absorbed(functools.partial(_with_pieces, self.way, make, on_rest, self.mix))[0]
        return unexplained_squares(gram, probes.shape[1])

    def _absorbed(self, make: _Make) -> tuple[Matrix, Matrix | None]:
        """The cross-products that the effects leave, and the coefficients of those that span blocks. One pass."""
        gram, by_level, schur = self.sample.summed(functools.partial(_of_block, self.preparation, make), _Sums.merged)
        if schur is None or by_level is None:
            return gram, None
        on_rest = Solver(schur, schur.multiply, 1.0).solve(by_level, 1e-18 * (1 + np.diag(gram)))
        return gram - by_level @ on_rest.T, on_rest


def _of_block(preparation: Preparation, make: _Make, sample: Sample) -> _Sums:
    block = preparation.prepared(sample)
    columns, weights = make(block)
    if not block.absorber:
        return _Sums(cross_products(columns, np.sqrt(weights)))
    absorber = block.absorber.reweighted(weights)
    by_level = absorber.sweep(columns, None)[0]
    gram = cross_products(columns, np.sqrt(weights))
    return _Sums(gram, by_level, FormedSchur.of(absorber.schur())) if preparation.rest else _Sums(gram)


def _without(way: Way, part: Part, mix: Matrix, block: Prepared) -> tuple[Matrix, Floats]:
    return mix @ block.matrix, part.weights_without(way.keys(block), block.weights)


def _with_pieces(way: Way, make: _Make, on_rest: Matrix | None, mix: Matrix, block: Prepared) -> tuple[Matrix, Floats]:
    probes, weights = make(block)
    if block.absorber:
        block.absorber.reweighted(weights).sweep(probes, on_rest)
    return np.vstack([mix @ block.matrix, rescaled(probes, way.keys(block))]), block.weights
