"""A model's columns over all the blocks: absorbed, and then condensed to a few rows with the same cross-products.

Least squares sees only cross-products, so the estimators run on those few rows as they would on all.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, fill
from emfdsl.compiler.sample import AnySample, Sample
from emfdsl.data.columns import places_in
from emfdsl.estimators.linear.workspace import Effects, Prepared, Transform
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Effect, Grouping
from emfdsl.numerics.absorb import Absorbed, Absorber, settle
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix, MatrixOut
from emfdsl.numerics.least_squares import Extent, condensed, measure
from emfdsl.numerics.schur import FormedSchur, Solver
from emfdsl.numerics.sums import Columns


class PreparedBlock(NamedTuple):
    """One block's prepared columns."""

    sample: Sample
    weights: Floats
    absorber: Absorber | None
    matrix: MatrixOut


@dataclass(frozen=True)
class Preparation:
    """How any block prepares its columns."""

    columns: tuple[Column, ...]
    main: Effect | None  # the effect whose groups lie within blocks
    rest: Mapping[Grouping, pd.Index]  # the others, and their levels
    weights: Node | None
    transform: Transform | None
    origins: Array
    on_rest: Matrix  # columns by those levels: the coefficients that are taken out

    def raw(self, sample: Sample) -> PreparedBlock:
        effects = Effects([self.main] if self.main else [], sample)
        sample, absorbed, starts = effects.sample, list(effects.absorbed), effects.starts
        weights = sample.weights(self.weights)
        if self.rest and not self.main:  # an effect that takes out nothing stands first
            absorbed, starts = [_nothing(len(sample))], np.array([0, len(sample)])
        absorbed += [Absorbed(global_codes(sample, *each), [UNWEIGHTED]) for each in self.rest.items()]
        return PreparedBlock(
            sample, weights, Absorber(absorbed, starts, weights) if absorbed else None, fill(self.columns, sample)
        )

    def finished(self, part: PreparedBlock) -> tuple[PreparedBlock, Matrix, Array]:
        """In place. Also the sums over the other effects' levels, and of squares, that are left."""
        matrix, sums, squares = part.matrix, self.on_rest, np.zeros(len(self.columns))
        matrix -= self.origins[:, None]
        if part.absorber:
            sums, squares = part.absorber.sweep(matrix, self.on_rest if self.on_rest.any() else None)
        return part._replace(matrix=self.transform(part.sample, matrix)) if self.transform else part, sums, squares

    def prepared(self, sample: Sample) -> PreparedBlock:
        return self.finished(self.raw(sample))[0]


def global_codes(sample: Sample, grouping: Grouping, levels: pd.Index) -> Codes:
    """A block's groups, numbered as all the blocks number them. Some then have no rows."""
    values = places_in(levels, sample.levels(grouping)).astype(np.int32)[sample.codes(grouping).values]
    return Codes(values, np.bincount(values, minlength=len(levels)))


def _nothing(rows: int) -> Absorbed:
    return Absorbed(Codes(np.zeros(rows, np.int32), np.array([rows])), [np.zeros(rows)])


@dataclass(frozen=True)
class _Measures:
    """Of the columns as they were, which the first pass takes."""

    weight: float
    log_weights: float
    extent: Extent
    schur: FormedSchur | None

    def __add__(self, other: "_Measures") -> "_Measures":
        extent = self.extent.merged(self.weight, other.extent, other.weight)
        schur = self.schur + other.schur if self.schur and other.schur else None
        return _Measures(self.weight + other.weight, self.log_weights + other.log_weights, extent, schur)


class _Summary(NamedTuple):
    measures: _Measures | None
    sums: Matrix
    squares: Array
    condensed: Matrix | None


def _summarised(preparation: Preparation, is_first: bool, sample: Sample) -> _Summary:
    part, measures = preparation.raw(sample), None
    weights, must_solve = part.weights, is_first and bool(preparation.rest)
    if is_first:
        schur = FormedSchur.of(part.absorber.schur()) if part.absorber and must_solve else None
        total = float(weights.sum()) if len(weights) else len(sample)
        measures = _Measures(total, float(np.log(weights).sum()), measure(part.matrix, weights, centre=False), schur)
    part, sums, squares = preparation.finished(part)
    return _Summary(measures, sums, squares, None if must_solve else condensed(part.matrix, weights))


def _merged(first: _Summary, second: _Summary) -> _Summary:
    measures = first.measures + second.measures if first.measures and second.measures else None
    parts = [each.condensed for each in (first, second) if each.condensed is not None]
    both = condensed(np.hstack(parts), UNWEIGHTED) if parts else None
    return _Summary(measures, first.sums + second.sums, first.squares + second.squares, both)


@dataclass(frozen=True)
class Basis:
    preparation: Preparation
    prepared: Mapping[Column, Prepared]
    total_weight: float
    log_weights: float
    slack: Array  # a change of the other effects that the main one can undo, if the sample leaves any undetermined

    @classmethod
    def of(
        cls,
        sample: AnySample,
        columns: Sequence[Column],
        origins: Array,
        effects: tuple[Effect | None, Mapping[Grouping, pd.Index]],
        weights: Node | None,
        has_constant: bool,
        transform: Transform | None,
    ) -> "Basis":
        on_rest = np.zeros((len(columns), sum(map(len, effects[1].values()))))
        preparation = Preparation(tuple(columns), *effects, weights, transform, origins, on_rest)
        passes = [sample.summed(functools.partial(_summarised, preparation, True), _merged)]
        measures, slack = passes[0].measures, np.empty(0)
        assert measures
        negligible = measures.extent.negligible()
        if schur := measures.schur:

            def sweep(active: Array, step: Matrix) -> tuple[Matrix, Array]:
                on_rest[active] += step
                passes.append(sample.summed(functools.partial(_summarised, preparation, False), _merged))
                return passes[-1].sums[active], passes[-1].squares[active]

            solver = Solver(schur, schur.multiply, 1.0)
            settle(solver, sweep, passes[0].sums, passes[0].squares, negligible)
            if passes[-1].condensed is None:  # there was nothing to take out
                sweep(np.empty(0, int), on_rest[:0])
            probe = np.random.default_rng(0).normal(size=(1, on_rest.shape[1]))
            image = schur.multiply(probe)
            slack = (probe - solver.solve(image, 1e-18 * np.abs((probe * image).sum(axis=1))))[0]
        variation = measures.extent.spread if has_constant else measures.extent.size
        values = np.ascontiguousarray(passes[-1].condensed)
        if transform:  # only to judge what varies, for which the origin matters little
            variation = np.square(values).sum(axis=1)
        prepared = dict(zip(columns, map(Prepared, values, origins, variation, negligible), strict=True))
        return cls(preparation, prepared, measures.weight, measures.log_weights, slack)

    def coordinates(self, vectors: Columns) -> Matrix:
        """Condensed vectors as combinations of the columns, which is how a block can make its own part of them."""
        values = np.array([each.values for each in self.prepared.values()])
        lengths = np.linalg.norm(values, axis=1)
        lengths[lengths == 0] = 1
        return np.linalg.lstsq(values.T / lengths, np.reshape(vectors, (-1, len(values))).T, rcond=1e-14)[0].T / lengths
