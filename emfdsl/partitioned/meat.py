"""The sums of a sandwich's scores, over blocks."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.inference.identification import Regressors, blind_directions
from emfdsl.inference.summing import Summing, cell_meat, signed_subsets
from emfdsl.language.effects import Grouping
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import cross_products, group_sums, product
from emfdsl.partitioned.columns import Basis, Preparation
from emfdsl.partitioned.coverage import refuse_errors
from emfdsl.partitioned.identification import Glimpse, PartitionedRefits, Way
from emfdsl.partitioned.sample import PartitionedSample, global_codes


@dataclass(frozen=True)
class PartitionedSumming(Summing):
    sample: PartitionedSample
    basis: Basis
    # By way, what the pass that summed the scores saw of each half of the clusters. It spares the search any pass.
    glimpses: dict[Way, Glimpse] = field(default_factory=dict)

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
        levels = {way.grouping: way.levels for way in ways}
        meat, spanning = self._summed(columns, multiplier, levels, list(map(self._way, ways or [None])))
        return meat + sum(cells.sign * cross_products(cells.sums) for cells in spanning)

    def by_period(self, columns: Sequence[Floats], multiplier: Floats, periods: Codes) -> Matrix:
        """`periods` are the skeleton's, which has every time. Several times may fall in one period."""
        grouping, panel = Grouping(self.sample.survey.times), self.sample.scope.panel("`dk`")
        _, (cells,) = self._summed(columns, multiplier, {grouping: panel.time.levels}, [self._way(periods)])
        return group_sums(cells.sums, compacted(panel.periods_of(panel.time.levels[cells.keys]), periods.count)[0])

    def blind_directions(self, regressors: Regressors, clusters: Any) -> Matrix:
        way, mix = self._way(clusters), regressors.whitener.T @ self.basis.coordinates(regressors.columns)
        refits = PartitionedRefits(self.sample, self.basis.preparation, mix, way)
        return blind_directions([self.glimpses[way].of(mix)], refits, len(mix))

    def _way(self, clusters: Any) -> Way:
        """Plain codes are the skeleton's periods."""
        if not isinstance(clusters, Codes):
            return Way() if clusters is None else Way(clusters.grouping, clusters.levels)
        panel = self.sample.scope.panel("`dk`")
        return Way(Grouping(self.sample.survey.times), panel.time.levels, True, panel.periods_of(panel.time.levels))

    def _summed(
        self, columns: Sequence[Floats], multiplier: Floats, levels: dict[Grouping, pd.Index | None], ways: list[Way]
    ) -> tuple[Matrix, list["_Cells"]]:
        coordinates = self.basis.coordinates(list(np.atleast_2d(multiplier))), self.basis.coordinates(columns)
        of_block = functools.partial(_of_block, self.basis.preparation, coordinates, levels, ways)
        meat, spanning, glimpses = self.sample.summed(of_block, _merged)
        self.glimpses.update(zip(ways, glimpses, strict=True))
        return meat, spanning


class _Cells(NamedTuple):
    """The scores' sums in groups that may span blocks."""

    sign: int
    keys: Array
    sums: Matrix


_Sums = tuple[Matrix, list[_Cells], list[Glimpse]]


def _cells(sign: int, keys: Array, columns: Sequence[Floats] | Matrix, *scale: Floats) -> _Cells:
    codes, present = compacted(keys, int(keys.max()) + 1)
    return _Cells(sign, present, group_sums(columns, codes, *scale))


def _of_block(
    preparation: Preparation,
    coordinates: tuple[Matrix, Matrix],
    levels: dict[Grouping, pd.Index | None],
    ways: list[Way],
    sample: Sample,
) -> _Sums:
    """A grouping with no levels lies within blocks, and so does whatever it is crossed with."""
    sample, weights, _, matrix = part = preparation.prepared(sample)
    glimpses = [Glimpse.of_block(part, way) for way in ways]
    residuals, columns = (list(each @ matrix) for each in coordinates)
    multiplier = product(residuals[0], weights)
    if len(residuals) > 1:
        columns, multiplier = Summing().stacked(columns, residuals, weights)
    if not levels:
        return cross_products(columns, multiplier), [], glimpses
    meat, spanning = np.zeros((len(columns),) * 2), []
    for sign, together in signed_subsets(list(levels)):
        known = {each: found for each in together if (found := levels[each]) is not None}
        if len(known) < len(together):
            meat += sign * cell_meat(columns, multiplier, list(map(sample.codes, together)))
        else:
            codes = [global_codes(sample, *each).values for each in known.items()]
            keys = np.ravel_multi_index(codes, [len(each) for each in known.values()])
            spanning.append(_cells(sign, np.asarray(keys), columns, multiplier))
    return meat, spanning, glimpses


def _merged(first: _Sums, second: _Sums) -> _Sums:
    pairs = zip(first[1], second[1], strict=True)
    cells = [_cells(a.sign, np.append(a.keys, b.keys), np.hstack([a.sums, b.sums])) for a, b in pairs]
    return first[0] + second[0], cells, [a.merged(b) for a, b in zip(first[2], second[2], strict=True)]
