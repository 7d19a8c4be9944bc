"""Estimates whose errors come from what each entity adds to them, and cluster by entity unless told otherwise."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.estimators.did.grid import Grid
from emfdsl.estimators.panel.be import EntityUnits
from emfdsl.inference.covariance import Covariance
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.language.effects import Grouping
from emfdsl.language.options import Errors
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import serial_blas
from emfdsl.results.estimate import Estimate

BY_ENTITY = Errors("cluster")  # the default names no cluster, as the panel may be known only from the table


class ClusteredEstimate(Estimate):
    def covariance(self, errors: Errors) -> Covariance:
        if errors == BY_ENTITY:
            errors = Errors("cluster", (Grouping(self.sample.scope.panel_keys[:1]),))
        return super().covariance(errors)


class _InfluenceEstimate(ClusteredEstimate):
    def covariance(self, errors: Errors) -> Covariance:
        if errors.kind != "cluster" or errors.bootstrap:
            mend = "Use `cluster(...)`. The other errors belong to `method=twfe`."
            raise EstimationError("This method's errors cluster, by entity or by groups of them.", errors.span, mend)
        found = super().covariance(errors)
        if self.sandwich.uses_t:
            return found
        # Errors with z tests are asymptotic, and so lack the correction for the number of clusters.
        return replace(found, matrix=found.matrix * (1 - 1 / min(found.clusters.values())))


def from_influence(grid: Grid, names: Sequence[str], values: Array, influence: Matrix, uses_t: bool) -> Estimate:
    """`influence` is coefficients by the grid's entities."""
    units, identity = EntityUnits(RowUnits(grid.sample), grid.entities), np.eye(len(names))
    unclustered = np.diag(np.einsum("ki,ki->k", influence, influence))  # shows up a variance that clusters cancel
    sandwich = Sandwich(identity, list(influence), np.ones(grid.shape[1]), unclustered, units, 1, uses_t=uses_t)
    return _InfluenceEstimate("", list(names), values, sandwich, grid.sample, {}, {}, tests_slopes=False)


Combine = Callable[[Matrix], Estimate]  # linear combinations of the coefficients, as an estimate of their own


@dataclass(frozen=True)
class PiecewiseEstimate(Estimate):
    """So many coefficients that their influence functions are made a piece at a time, and never kept."""

    combine: Combine = field(kw_only=True)
    piece: int = field(kw_only=True)

    def covariance(self, errors: Errors) -> Covariance:
        return _PiecewiseCovariance(self, errors)


class _PiecewiseCovariance(Covariance):
    """The whole matrix is made only if it is asked for."""

    def __init__(self, estimate: PiecewiseEstimate, chosen: Errors) -> None:
        self._estimate, self._chosen = estimate, chosen
        places = np.arange(len(estimate.names))
        self._pieces = np.split(places, places[estimate.piece :: estimate.piece])
        first = self._among(places[:1])
        vars(self).update({name: value for name, value in vars(first).items() if name not in ("matrix", "classical")})

    @serial_blas()
    def mapped(self, jacobian: Matrix) -> Covariance:
        return self._estimate.combine(jacobian).covariance(self._chosen)

    @functools.cached_property
    def errors(self) -> Array:
        return np.concatenate([self._among(piece).errors for piece in self._pieces])

    @functools.cached_property
    def matrix(self) -> Matrix:
        matrix = np.empty((len(self._estimate.names),) * 2)
        for pair in itertools.combinations_with_replacement(self._pieces, 2):
            places = np.union1d(*pair)
            matrix[np.ix_(places, places)] = self._among(places).matrix
        return matrix

    def _among(self, places: Array) -> Covariance:
        return self.mapped(1.0 * (places[:, None] == np.arange(len(self._estimate.names))))
