"""Estimates whose errors come from what each entity adds to them."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from emfdsl.errors import EstimationError, listed
from emfdsl.estimators.did.grid import Grid
from emfdsl.inference.covariance import Covariance, Piecewise, covariance
from emfdsl.inference.sandwich import EntityUnits, RowUnits, Sandwich
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import serial_blas
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result

_ROUNDING = 1e-11  # times a coefficient's square, a variance beside which rounding error shows as such
_MOST_NAMED = 40


class Loadings:
    """A matrix that is nearly all zeros, as its entries in order of column. Entries in one place add up.

    Averages by cells would take gigabytes in full, and scipy.sparse is slow to import and to slice.
    """

    def __init__(self, height: int, rows: Array, columns: Array, values: Array) -> None:
        order = np.argsort(columns, kind="stable")
        self.height, self.rows, self.columns, self.values = height, rows[order], columns[order], values[order]

    @classmethod
    def of(cls, matrix: Matrix) -> "Loadings":
        rows, columns = np.nonzero(matrix)
        return cls(len(matrix), rows, columns, matrix[rows, columns])

    def __add__(self, other: "Loadings") -> "Loadings":
        return Loadings(
            max(self.height, other.height),
            np.append(self.rows, other.rows),
            np.append(self.columns, other.columns),
            np.append(self.values, other.values),
        )

    def above(self, other: "Loadings") -> "Loadings":
        return self + Loadings(self.height + other.height, self.height + other.rows, other.columns, other.values)

    def mean(self, chosen: Array) -> "Loadings":
        """Of the rows that are marked."""
        kept = chosen[self.rows]
        return Loadings(1, np.zeros(kept.sum(), int), self.columns[kept], self.values[kept] / chosen.sum())

    def within(self, columns: slice) -> "Loadings":
        kept = slice(*self.columns.searchsorted([columns.start, columns.stop]))
        return Loadings(self.height, self.rows[kept], self.columns[kept] - columns.start, self.values[kept])

    def block(self, columns: slice) -> tuple[Array, Matrix]:
        """The rows that have an entry in these columns, and that part of them in full."""
        part, width = self.within(columns), columns.stop - columns.start
        rows, places = np.unique(part.rows, return_inverse=True)
        matrix = np.bincount(places * width + part.columns, part.values, len(rows) * width)
        return rows, matrix.reshape(len(rows), width)


Combine = Callable[[Loadings], Estimate]  # linear combinations of the coefficients, as an estimate of their own


def from_influence(
    grid: Grid,
    names: Sequence[str],
    values: Array,
    influence: Matrix,
    treated: Array,
    uses_t: bool,
    slopes: int = 0,
) -> Estimate:
    """`influence` is coefficients by the grid's entities, of which `treated` marks those whose effects are estimated.

    The coefficients are effects, but for so many `slopes` at the end.
    """
    units, identity = EntityUnits(RowUnits(grid.sample), grid.entities), np.eye(len(names))
    # This shows up a variance that clusters cancel, or that groups of one entity cannot show.
    unclustered = np.diag(np.einsum("ki,ki->k", influence, influence) + _ROUNDING * values**2)
    sandwich = Sandwich.of_scores(identity, influence, unclustered, units, count=grid.shape[1], uses_t=uses_t)
    own = functools.partial(_clustered, sandwich, names, treated, len(names) - slopes)
    return Estimate(
        title="",
        names=list(names),
        coefficients=values,
        sandwich=sandwich,
        sample=grid.sample,
        tests_slopes=False,
        own_covariance=own,
    )


def _clustered(sandwich: Sandwich, names: Sequence[str], treated: Array, effects: int, errors: VcovSpec) -> Covariance:
    if errors.kind != "cluster" or errors.bootstrap:
        hint = "Use `cluster(...)`. The other errors belong to `method=twfe`."
        raise EstimationError("This method's errors cluster, by entity or by groups of them.", errors.span, hint)
    found = covariance(sandwich, errors, names)
    if not sandwich.uses_t:  # errors with z tests are asymptotic, and so lack the correction for the number of clusters
        found = found.times(1 - 1 / min(found.clusters.values()))
    for grouping in errors.clusters:
        if not np.ptp(sandwich.units.clusters(grouping).values[treated]):
            matrix = found.matrix.copy()
            matrix[:effects], matrix[:, :effects] = np.nan, np.nan
            note = (
                f"All the treated entities lie in one cluster of `{grouping}`, so a shock to it cannot be told from "
                "the effect, which has no standard error."
            )
            return replace(found, dense=matrix, factors=None, notes=(*found.notes, note))
    return found


def on_one_cluster(
    clusters_of: Callable[[Grouping], Array], treated: Array, are_alone: Callable[[Array], Array], result: Result
) -> list[str]:
    """Notes that name the effects whose treated units lie in one cluster, which `are_alone` tells from the units'."""
    notes = []
    for grouping in result.design.errors.clusters:
        clusters = clusters_of(grouping)
        if not np.ptp(clusters[treated]):  # then the errors are missing, with the reason
            return []
        if names := list(itertools.compress(result.estimation.names, are_alone(clusters))):
            notes.append(
                f"These rest on one cluster of `{grouping}`, so their errors leave out its own shocks "
                f"and are too small: {listed(names, _MOST_NAMED)}."
            )
    return notes


class PiecewiseCovariance(Piecewise):
    """Of so many coefficients that their influence functions are made a piece at a time, and never kept."""

    def __init__(self, combine: Combine, count: int, piece: int, chosen: VcovSpec) -> None:
        self._estimate, self._chosen = combine, chosen
        super().__init__(self._of_combinations, count, piece)

    def _of_combinations(self, jacobian: Matrix) -> Covariance:
        return self._estimate(Loadings.of(jacobian)).covariance(self._chosen)

    @serial_blas()
    def of(self, places: slice | Array) -> Covariance:
        places = np.arange(self._count)[places]
        chosen = Loadings(len(places), np.arange(len(places)), places, np.ones(len(places)))
        return self._estimate(chosen).covariance(self._chosen)
