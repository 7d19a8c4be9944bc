"""The equations of a dynamic panel, and GMM on them (Arellano and Bond, 1991; Windmeijer, 2005).

Each period's equation has instruments of its own, so the instruments are never one matrix: each equation keeps only the
columns that are not zero in it.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Matrix, Rows
from emfdsl.numerics.sums import group_sums

_SINGULAR = 1e-11  # of the largest eigenvalue, once each instrument has unit size


class Equation(NamedTuple):
    """One period's, in changes or in levels. Entities come last in each array, and one that lacks it has zeros."""

    period: int
    is_change: bool
    is_seen: Array
    y: Array
    x: Matrix
    regressors: Rows  # the places of those in `x` among all, since most periods' dummies are zero
    z: Matrix
    places: Rows  # of its instruments among all

    def residuals(self, coefficients: Array) -> Array:
        return self.y - coefficients[self.regressors] @ self.x

    def shocks(self) -> dict[int, float]:
        """Its error, as a sum of the periods' own."""
        return {self.period: 1, self.period - 1: -1} if self.is_change else {self.period: 1}

    def of(self, entities: Rows) -> "Equation":
        return self._replace(
            is_seen=self.is_seen[entities], y=self.y[entities], x=self.x[:, entities], z=self.z[:, entities]
        )


class Instruments:
    """Numbers the instruments by their keys. One that is zero for every entity is none."""

    def __init__(self) -> None:
        self.places: dict[Hashable, int] = {}

    def among(self, columns: Mapping[Hashable, Array], is_seen: Array) -> tuple[Matrix, Rows]:
        values = {
            key: np.nan_to_num(np.where(is_seen, column, 0), posinf=0, neginf=0) for key, column in columns.items()
        }
        values = {key: column for key, column in values.items() if column.any()}
        places = [self.places.setdefault(key, len(self.places)) for key in values]
        return np.reshape(list(values.values()), (-1, len(is_seen))), np.array(places, np.int64)


class Step(NamedTuple):
    weights: Matrix
    rank: int
    inverse: Matrix  # of X'Z W Z'X
    bread: Matrix  # carries the moments to the coefficients
    coefficients: Array
    moments: Matrix  # instruments by clusters


@dataclass(frozen=True)
class Gmm:
    equations: Sequence[Equation]
    instruments: int
    clusters: Codes | None  # of the entities
    steps: int

    @functools.cached_property
    def first(self) -> Step:
        """Efficient if the errors in levels are independent and alike."""
        spread = np.zeros((self.instruments,) * 2)
        for one, other in itertools.combinations_with_replacement(self.equations, 2):
            if shared := sum(sign * other.shocks().get(period, 0) for period, sign in one.shocks().items()):
                part = shared * one.z @ other.z.T
                spread[np.ix_(one.places, other.places)] += part
                spread[np.ix_(other.places, one.places)] += 0 if one is other else part.T
        return self._step(spread)

    @functools.cached_property
    def second(self) -> Step:
        return self._step(self.first.moments @ self.first.moments.T)

    @property
    def last(self) -> Step:
        return self.second if self.steps == 2 else self.first

    @functools.cached_property
    def influence(self) -> Matrix:
        """Coefficients by clusters."""
        return self.last.bread @ self.last.moments

    @functools.cached_property
    def covariance(self) -> Matrix:
        robust = (own := self.first.bread @ self.first.moments) @ own.T
        if self.steps == 1:
            return robust
        # The second step's weights move with the first step's estimate.
        first, second = self.first.moments, self.second
        pull = second.weights @ second.moments.sum(axis=1)
        of_clusters, slopes = pull @ first, np.zeros((self.instruments, len(robust)))
        of_entities = of_clusters if self.clusters is None else of_clusters[self.clusters.values]
        pulled = np.zeros((len(robust), len(of_entities)))
        for each in self.equations:
            pulled[each.regressors] += each.x * (pull[each.places] @ each.z)
            slopes[np.ix_(each.places, each.regressors)] += each.z @ (each.x * of_entities).T
        shift = second.bread @ (slopes + first @ self._by_cluster(pulled).T)
        return second.inverse + shift @ second.inverse + second.inverse @ shift.T + shift @ robust @ shift.T

    def hansen(self) -> float:
        total = self.second.moments.sum(axis=1)
        return float(total @ self.second.weights @ total)

    def autocorrelation(self, order: int) -> float:
        """The z statistic of the residuals' changes, against those so many periods before."""
        changes = {each.period: (each, self.residuals(each)) for each in self.equations if each.is_change}
        pairs = [
            (each, own, changes[period - order][1])
            for period, (each, own) in changes.items()
            if period - order in changes
        ]
        if not pairs:
            return math.nan
        (products,) = self._by_cluster(np.array([sum(own * earlier for _, own, earlier in pairs)]))
        slopes = np.zeros(len(self.covariance))
        for each, _, earlier in pairs:
            slopes[each.regressors] += each.x @ earlier
        variance = products @ products - 2 * slopes @ self.influence @ products + slopes @ self.covariance @ slopes
        return products.sum() / math.sqrt(variance) if variance > 0 else math.nan

    def residuals(self, equation: Equation) -> Array:
        return equation.residuals(self.last.coefficients)

    @functools.cached_property
    def _cross(self) -> Matrix:
        """Instruments by the regressors and then the outcome."""
        found = np.zeros((self.instruments, max(each.regressors.max() for each in self.equations) + 2))
        for each in self.equations:
            found[np.ix_(each.places, each.regressors)] += each.z @ each.x.T
            found[each.places, -1] += each.z @ each.y
        return found

    def _step(self, spread: Matrix) -> Step:
        scale = np.sqrt(np.diag(spread)) + 1e-300
        sizes, directions = np.linalg.eigh(spread / scale / scale[:, None])
        kept = sizes > _SINGULAR * sizes[-1]
        root = directions[:, kept] / np.sqrt(sizes[kept]) / scale[:, None]
        x = root.T @ self._cross[:, :-1]
        lengths = np.linalg.norm(x, axis=0) + 1e-300
        left, singular, right = np.linalg.svd(x / lengths, full_matrices=False)
        if len(singular) < x.shape[1] or singular[-1] < 1e-8:
            hint = "Add lags to `gmm`, or remove a term. With few entities, write `steps=1`."
            raise EstimationError("The instruments do not identify the coefficients.", hint=hint)
        inverse_root = right.T / singular / lengths[:, None]
        bread = inverse_root @ left.T @ root.T
        coefficients = bread @ self._cross[:, -1]
        moments = np.zeros((self.instruments, len(self.equations[0].y)))
        for each in self.equations:
            moments[each.places] += each.z * each.residuals(coefficients)
        return Step(
            root @ root.T,
            int(kept.sum()),
            inverse_root @ inverse_root.T,
            bread,
            coefficients,
            self._by_cluster(moments),
        )

    def _by_cluster(self, values: Matrix) -> Matrix:
        return values if self.clusters is None else group_sums(values, self.clusters)
