"""Estimates whose errors come from what each entity adds to them."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import fields

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.estimators.did.grid import Grid
from emfdsl.inference.covariance import Covariance, covariance
from emfdsl.inference.sandwich import EntityUnits, RowUnits, Sandwich
from emfdsl.language.options import Errors
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import serial_blas
from emfdsl.results.estimate import Estimate

_ROUNDING = 1e-11  # times a coefficient's square, a variance beside which rounding error shows as such

Combine = Callable[[Matrix], Estimate]  # linear combinations of the coefficients, as an estimate of their own


def from_influence(grid: Grid, names: Sequence[str], values: Array, influence: Matrix, uses_t: bool) -> Estimate:
    """`influence` is coefficients by the grid's entities."""
    units, identity = EntityUnits(RowUnits(grid.sample), grid.entities), np.eye(len(names))
    # This shows up a variance that clusters cancel, or that groups of one entity cannot show.
    unclustered = np.diag(np.einsum("ki,ki->k", influence, influence) + _ROUNDING * values**2)
    sandwich = Sandwich.of_scores(identity, influence, unclustered, units, count=grid.shape[1], uses_t=uses_t)
    own = functools.partial(_clustered, sandwich, names)
    return Estimate(
        title="",
        names=list(names),
        coefficients=values,
        sandwich=sandwich,
        sample=grid.sample,
        tests_slopes=False,
        own_covariance=own,
    )


def _clustered(sandwich: Sandwich, names: Sequence[str], errors: Errors) -> Covariance:
    if errors.kind != "cluster" or errors.bootstrap:
        mend = "Use `cluster(...)`. The other errors belong to `method=twfe`."
        raise EstimationError("This method's errors cluster, by entity or by groups of them.", errors.span, mend)
    found = covariance(sandwich, errors, names)
    if sandwich.uses_t:
        return found
    # Errors with z tests are asymptotic, and so lack the correction for the number of clusters.
    return found.times(1 - 1 / min(found.clusters.values()))


class PiecewiseCovariance(Covariance):
    """Of so many coefficients that their influence functions are made a piece at a time, and never kept.

    The whole matrix is made only if it is asked for.
    """

    def __init__(self, combine: Combine, count: int, piece: int, chosen: Errors) -> None:
        self._combine, self._count, self._chosen = combine, count, chosen
        places = np.arange(count)
        self._pieces = np.split(places, places[piece::piece])
        first = self._among(places[:1])
        shared = {each.name for each in fields(first)} - {"matrix", "classical", "factors"}
        vars(self).update({name: getattr(first, name) for name in shared})

    @serial_blas()
    def mapped(self, jacobian: Matrix) -> Covariance:
        return self._combine(jacobian).covariance(self._chosen)

    @functools.cached_property
    def errors(self) -> Array:
        return np.concatenate([self._among(piece).errors for piece in self._pieces])

    @functools.cached_property
    def matrix(self) -> Matrix:
        matrix = np.empty((self._count, self._count))
        for pair in itertools.combinations_with_replacement(self._pieces, 2):
            places = np.union1d(*pair)
            matrix[np.ix_(places, places)] = self._among(places).matrix
        return matrix

    def _among(self, places: Array) -> Covariance:
        return self.mapped(1.0 * (places[:, None] == np.arange(self._count)))
