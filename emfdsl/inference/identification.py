"""Which standard errors the data cannot identify.

A combination of the regressors that is zero outside one cluster, once the effects are taken out, fits that cluster's
error along it perfectly. The residuals then hold no trace of that error, and a sandwich leaves it out of the variance.
Such a direction is *blind*. It is one that the model could not estimate without that cluster. Under `dk` the clusters
are periods, and under `robust` and `nw` single rows.

The search leaves out half of the clusters and then the other half. As a rule a few rows of each half already estimate
everything, and that is the end of it. Directions that they do not are followed on more rows, and into smaller parts.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from emfdsl.errors import EstimationError
from emfdsl.inference.factored import Factored
from emfdsl.numerics.absorb import Absorber
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix, Rows
from emfdsl.numerics.sums import Columns, cross_products, moments, product, scaled_tiles

TRACE = 1e-6  # of a variance: less than this in blind directions is rounding error
MOST = 0.5  # of a variance that every direction touches a little: the share that must be unseen for it to be missing
_NOTHING = 1e-9  # of a direction's sum of squares: what other clusters hold of one that is blind
_FEWEST_ROWS, _GROWTH, _STRETCHES = 1024, 4, 16
_PROBES = 2
_MOST_PARTS = 2**40
_SIGNS = np.array([1.0, -1.0, -1.0, 1.0])  # of a double difference

Keys = Callable[[Rows], Array]  # for some rows, a whole number that those of one cluster share


class Clusters(NamedTuple):
    """A part of them: those whose key leaves this remainder."""

    modulus: int = 1
    remainder: int = 0

    def halves(self) -> tuple["Clusters", "Clusters"]:
        return Clusters(2 * self.modulus, self.remainder), Clusters(2 * self.modulus, self.remainder + self.modulus)

    def lacks(self, keys: Array) -> Array:
        return keys & (self.modulus - 1) != self.remainder

    def weights_without(self, keys: Array, weights: Floats) -> Floats:
        return product(weights, self.lacks(keys).astype(float))


@dataclass(frozen=True)
class Regressors:
    """A fit's columns, with the effects taken out."""

    columns: Columns
    whitener: Matrix  # the columns times this are directions with a sum of squares of about one
    root: Matrix  # how the coefficients move with each direction
    weights: Floats
    absorber: Absorber | None = None
    units: Codes | None = None  # each row's, where several rows make one score
    tolerated: float = TRACE  # the share of a coefficient's variance that may be unseen

    def stretches(self, count: int) -> Rows:
        """About so many rows, in stretches that keep some variation within the effects."""
        if count >= (total := len(self.columns[0])):
            return np.arange(total)
        firsts = np.arange(_STRETCHES) * total // _STRETCHES
        if self.absorber and len(starts := self.absorber.starts) > 4 * _STRETCHES:
            firsts = starts[np.searchsorted(starts, firsts, side="right") - 1]
        return np.unique(np.minimum(firsts[:, None] + np.arange(count // _STRETCHES), total - 1))

    def thinned(self, count: int) -> tuple["Regressors", Rows]:
        """On about so many rows; and which rows those are."""
        rows = self.stretches(count)
        weights = self.weights[rows] if len(self.weights) else UNWEIGHTED
        absorber = self.absorber and self.absorber.taken(rows)
        return replace(self, columns=[x[rows] for x in self.columns], weights=weights, absorber=absorber), rows

    def without(self, part: Clusters, keys: Array, directions: Matrix) -> tuple[Matrix, Floats]:
        """The directions' columns in a fit that leaves the part out, and the weights that do so."""
        mix, rows = (self.whitener @ directions).T, slice(0, len(self.columns[0]))
        columns = np.hstack([mix @ tile for tile in scaled_tiles(self.columns, UNWEIGHTED, rows)])
        weights = part.weights_without(keys, self.weights)
        return self.left_over(columns, weights), weights

    def left_over(self, columns: Matrix, weights: Floats) -> Matrix:
        """In place: the columns less their fit by the effects, under other weights."""
        if self.absorber:
            sizes = np.array([moments(each, self.weights)[1] for each in columns])
            # Half of the rows may barely connect the effects. The last digits are then out of reach, and not needed.
            with contextlib.suppress(EstimationError):
                self.absorber.reweighted(weights).absorb(columns, 1e-18 * sizes)
        return columns


@dataclass(frozen=True)
class BlindSpot:
    """Two covariances under iid errors: the whole, and its part that no residual shows."""

    whole: Factored
    unseen: Factored
    cluster: str  # what each unseen error belongs to, as in "one cluster of `state`"
    tolerated: float = TRACE

    def mapped(self, jacobian: Matrix) -> "BlindSpot":
        return replace(self, whole=self.whole.mapped(jacobian), unseen=self.unseen.mapped(jacobian))

    def hides(self, share: float | None = None) -> Array:
        """The variances of which more than this share is unseen, by default the one that is tolerated."""
        return self.unseen.diagonal() > (share or self.tolerated) * self.whole.diagonal()


class Screen(Protocol):
    def gram_without(self, part: Clusters, directions: Matrix) -> Matrix:
        """The directions' cross-products in a fit that leaves the part out. A blind one has none."""


class Refits(Screen, Protocol):
    """On all of the rows."""

    def gram_with_pieces(self, part: Clusters, probes: Matrix) -> Matrix:
        """Of all the directions and then of probes that are zero outside the part, with each cluster's piece of a
        probe `rescaled`. The model explains such a probe only if each piece is a direction of the model itself."""


def blind_directions(screens: Sequence[Screen], refits: Refits, count: int) -> Matrix:
    """An orthonormal basis of the blind ones among so many directions."""
    found = []
    pending = [(half, np.eye(count)) for half in Clusters().halves()]
    while pending:
        part, directions = pending.pop()
        for stage in (*screens, refits):
            if directions.size:
                sizes, vectors = np.linalg.eigh(stage.gram_without(part, directions))
                directions = directions @ vectors[:, sizes < _NOTHING]
        if not directions.size:
            continue
        probes = directions @ np.random.default_rng(part).normal(size=(directions.shape[1], _PROBES))
        if part.modulus >= _MOST_PARTS or _are_explained(refits.gram_with_pieces(part, probes), count):
            found.append(directions)
        else:
            pending += [(half, directions) for half in part.halves()]
    if not found:
        return np.empty((count, 0))
    vectors, sizes, _ = np.linalg.svd(np.hstack(found), full_matrices=False)
    return vectors[:, sizes > 1e-3]


def _are_explained(gram: Matrix, count: int) -> bool:
    """Whether the first so many columns leave nothing of the others."""
    explained = gram[count:, :count] @ np.linalg.solve(gram[:count, :count], gram[:count, count:])
    return bool(np.diag(gram[count:, count:] - explained).max() < 10 * _NOTHING)


def even_keys(values: Array) -> Array:
    """Keys that split rows evenly, whatever pattern they stand in."""
    return (pd.util.hash_array(values) >> np.uint64(1)).astype(np.int64)


def rescaled(columns: Matrix, keys: Array) -> Matrix:
    """In place: each column times a random number for each cluster."""
    for column in columns:
        keys = even_keys(keys + 1)
        column *= keys / 2.0**61
    return columns


def first_rows(columns: Columns) -> int:
    """How many rows the first screen has."""
    return max(_FEWEST_ROWS, 8 * len(columns))


def blind_in_memory(regressors: Regressors, clusters: Codes | None) -> Matrix:
    """With no clusters, each unit is its own."""

    def keys(rows: Rows) -> Array:
        units = rows if regressors.units is None else regressors.units.values[rows].astype(np.int64)
        return even_keys(units) if clusters is None else clusters.values[units].astype(np.int64)

    screens, count = list[Screen](), first_rows(regressors.columns)
    if regressors.absorber:
        rows = regressors.stretches(2 * count)
        screens.append(_DoubleDifferences(regressors, regressors.absorber, rows, keys(rows)))
    while 4 * count <= len(regressors.columns[0]):
        screens.append(_Rows(regressors, keys, count))
        count *= _GROWTH
    return blind_directions(screens, _Rows(regressors, keys, None), regressors.whitener.shape[1])


@dataclass(frozen=True)
class _DoubleDifferences:
    """A lower bound that needs no absorbing: what varies in differences that cancel the effects is not blind."""

    whole: Regressors
    absorber: Absorber
    rows: Rows
    keys: Array

    def gram_without(self, part: Clusters, directions: Matrix) -> Matrix:
        corners = self.absorber.rectangles(self.rows[part.lacks(self.keys)])
        differences = np.array([_SIGNS @ x[corners] for x in self.whole.columns])
        if len(self.whole.weights):
            differences *= np.sqrt(self.whole.weights[corners].min(axis=0))
        # A square is at most four times its rows' squares, and a row counts at most four times.
        bound = (self.whole.whitener @ directions).T @ differences / 4
        return bound @ bound.T


@dataclass(frozen=True)
class _Rows:
    """So many of the rows, or all. They are gathered only if the search reaches them."""

    whole: Regressors
    keys_of: Keys
    count: int | None

    @functools.cached_property
    def _gathered(self) -> tuple[Regressors, Array]:
        if self.count is None:
            return self.whole, self.keys_of(np.arange(len(self.whole.columns[0])))
        regressors, rows = self.whole.thinned(self.count)
        return regressors, self.keys_of(rows)

    def gram_without(self, part: Clusters, directions: Matrix) -> Matrix:
        regressors, keys = self._gathered
        columns, weights = regressors.without(part, keys, directions)
        return cross_products(columns, np.sqrt(weights))

    def gram_with_pieces(self, part: Clusters, probes: Matrix) -> Matrix:
        regressors, keys = self._gathered
        pieces = regressors.left_over(rescaled(regressors.without(part, keys, probes)[0], keys), regressors.weights)
        weighted = [product(each, regressors.weights) for each in pieces]
        cross = regressors.whitener.T @ np.array([[x @ each for each in weighted] for x in regressors.columns])
        own = cross_products(pieces, np.sqrt(regressors.weights))
        return np.block([[self._gram, cross], [cross.T, own]])

    @functools.cached_property
    def _gram(self) -> Matrix:
        regressors = self._gathered[0]
        gram = cross_products(regressors.columns, np.sqrt(regressors.weights))
        return regressors.whitener.T @ gram @ regressors.whitener
