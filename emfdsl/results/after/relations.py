"""How a model's dropped columns follow from the others. The data say nothing of rows that break such a relation."""

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.sample import Sample
from emfdsl.numerics.jit import ONES, Array, Matrix
from emfdsl.numerics.least_squares import Solution, solve
from emfdsl.results.index import Index


class Relations:
    def __init__(self, index: Index) -> None:
        # A constant may have been conditioned away, and have taken a column with it.
        self._kept = [*index.columns, *[INTERCEPT] * (not index.absorbed and INTERCEPT not in index.columns)]
        self._index, count = index, len(self._kept)
        fitted = self._within(index.sample)
        self._reaches = np.abs(fitted[:count]).max(axis=1, initial=0)
        negligible = 1e-20 * np.einsum("ji,ji->j", fitted[:count], fitted[:count])
        self._relations: dict[int, tuple[Solution, float]] = {}
        for j, column in enumerate(index.dropped, count):
            relation = solve(fitted[:count], fitted[j], ONES, negligible)
            slack = 1e-5 * np.abs(fill([column], index.sample)).max()
            if np.abs(relation.residuals).max() <= slack:  # not so if it was dropped from transformed data
                self._relations[j] = relation, slack

    def hold_in(self, rows: Sample) -> Array:
        here, holds = self._within(rows), np.ones(len(rows), bool)
        for j, (relation, slack) in self._relations.items():
            holds &= np.abs(here[j] - relation.coefficients @ here[relation.kept]) <= slack + 1e-7 * np.abs(here[j])
        return holds

    def partners(self) -> dict[Column, Column]:
        """Each kept column whose coefficient also stands for that of a dropped one, and that one."""
        return {
            self._kept[k]: self._index.dropped[j - len(self._kept)]
            for j, (relation, slack) in self._relations.items()
            for k, coefficient in zip(relation.kept, relation.coefficients, strict=True)
            if abs(coefficient) * self._reaches[k] > slack
        }

    def _within(self, rows: Sample) -> Matrix:
        columns, absorbed = [*self._kept, *self._index.dropped], self._index.absorbed
        return fill(columns, rows) - (absorbed.fitted_columns(rows, columns) if absorbed else 0)
