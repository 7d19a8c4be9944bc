"""Adding scores up into the meat of a sandwich."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from emfdsl.inference.identification import Regressors, blind_in_memory
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.numerics.sums import cross_products, group_sums

_T = TypeVar("_T")


class Summing:
    """For scores that are at hand. Those of partitioned data are added up where they lie."""

    def check(self, errors: VcovSpec) -> None:
        """Raise if these errors cannot be made."""

    def count(self, multiplier: Floats) -> int:
        return len(multiplier)

    def stacked(
        self, columns: Sequence[Floats], residuals: Sequence[Floats], weights: Floats
    ) -> tuple[list[Floats], Floats]:
        """The columns and multiplier of the scores of several regressions on the same columns, one after another."""
        scores = [column * each for each in residuals for column in columns]
        return scores, weights if len(weights) else np.ones(len(residuals[0]))

    def meat(self, columns: Sequence[Floats], multiplier: Floats, ways: Sequence[Codes] = ()) -> Matrix:
        """Clustered in these ways; with none, each unit is on its own."""
        if not ways:
            return cross_products(columns, multiplier)
        terms = [sign * cell_meat(columns, multiplier, together) for sign, together in signed_subsets(ways)]
        return np.sum(terms, axis=0)

    def by_period(self, columns: Sequence[Floats], multiplier: Floats, periods: Codes) -> Matrix:
        return group_sums(columns, periods, multiplier)

    def by_unit(self, columns: Sequence[Floats], multiplier: Floats) -> Iterator[Floats]:
        return (column * multiplier for column in columns)

    def blind_directions(self, regressors: Regressors, clusters: Codes | None) -> Matrix:
        """Those whose errors the scores cannot show, once they have been summed in these clusters or periods."""
        return blind_in_memory(regressors, clusters)


def signed_subsets(ways: Sequence[_T]) -> Iterator[tuple[int, tuple[_T, ...]]]:
    """Cameron, Gelbach and Miller (2011): add the ways, subtract their pairs, add their triples."""
    for size in range(1, len(ways) + 1):
        for together in itertools.combinations(ways, size):
            yield (-1) ** (size + 1), together


def cell_meat(columns: Sequence[Floats], multiplier: Floats, together: Sequence[Codes]) -> Matrix:
    cells, *others = together
    for other in others:
        if cells.identifies_rows_with(other):
            return cross_products(columns, multiplier)
        cells = cells.crossed(other)
    return cross_products(group_sums(columns, cells, multiplier))
