"""The probabilities that a panel logit predicts, without knowing any entity's effect."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.estimators.glm.families import Logit
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array
from emfdsl.numerics.panel_logit import average_logistic
from emfdsl.results.index import Link


class WithoutIntercept(Logit):
    note = (
        "These set each entity's effect to zero, and there is no intercept, so they change with the regressors' "
        'origins. Those on scale="link", and odds ratios, do not.'
    )


@dataclass(frozen=True)
class OneSuccess(Link):
    """The chance that a row is its entity's success, if there is just one among the rows that have an index."""

    entity: Grouping
    codes: Array | None = None

    @property
    def groups(self) -> tuple[Node, ...]:
        return self.entity.keys

    def on(self, rows: Sample) -> Link:
        return replace(self, codes=rows.codes(self.entity).values)

    def mean(self, index: Array) -> Array:
        assert self.codes is not None
        known = pd.Series(np.where(self.codes >= 0, index, np.nan))
        odds = (known - known.groupby(self.codes).transform("max")).transform(np.exp)
        return (odds / odds.groupby(self.codes).transform("sum")).to_numpy()


@dataclass(frozen=True)
class Averaged(Link):
    """The probability averaged over normal effects. Their standard deviation is the coefficient at `place`."""

    sigma: float
    place: int

    def mean(self, index: Array) -> Array:
        return self._integral(index, 0)

    def slope(self, index: Array) -> Array:
        return self._integral(index, 1)

    def curvature(self, index: Array) -> Array:
        return self._integral(index, 2)

    def neighbours(self) -> list[tuple[int, float, Link, Link]]:
        half = 1e-5 * max(1, self.sigma)
        return [(self.place, 2 * half, replace(self, sigma=self.sigma + half), replace(self, sigma=self.sigma - half))]

    def _integral(self, index: Array, order: int) -> Array:
        """By the trapezoid rule, which at this spacing has ten digits for any σ; Gauss-Hermite's fails as σ grows."""
        spacing = 0.7 / max(1.4, self.sigma)
        reach = math.ceil((8 + min(self.sigma, 4)) / spacing)
        z = spacing * np.arange(-reach, reach + 1)
        against, factors = (np.exp(np.clip(-values, -350, 350)) for values in (index, self.sigma * z))
        found = np.empty(len(index))
        average_logistic(against, factors, spacing * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi), order, found)
        return found
