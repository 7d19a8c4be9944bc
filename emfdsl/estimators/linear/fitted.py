"""What a linear fit says of rows: fitted values, residuals, leverage and the absorbed effects, on new rows too."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, fill
from emfdsl.compiler.sample import Sample, in_memory
from emfdsl.errors import EmfError, RowsNeededError
from emfdsl.estimators.linear.workspace import AnyEffects, loadings_of
from emfdsl.inference.averages import EffectGradients
from emfdsl.language.nodes import Node, chain
from emfdsl.numerics.absorb import Absorber, Projection, Sparse
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix
from emfdsl.numerics.least_squares import Solution, measure
from emfdsl.numerics.sums import product
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import LinearPredictor


@dataclass(frozen=True)
class LinearFit:
    outcome: Node
    offset: Node | None
    columns: list[Column]
    coefficients: Array
    root: Matrix  # the inverse of X'WX, for the columns as written, is root @ root.T
    solution: Solution
    absorbed: AnyEffects
    absorber: Absorber | None
    weights: Floats

    @property
    def sample(self) -> Sample:
        return in_memory(self.absorbed.sample)

    def fitted(self) -> pd.Series:
        return self.sample.series(self.sample.numbers(self.outcome) - self.solution.residuals, "fitted")

    def residuals(self) -> pd.Series:
        return self.sample.series(self.solution.residuals, "resid")

    def effects(self) -> dict[str, pd.Series]:
        return self.absorbed.values(self.absorber, self.effects_total)

    def effects_total(self) -> Floats:
        matrix = fill([net_outcome(self.outcome, self.offset), *self.columns], self.sample)
        return matrix[0] - self.coefficients @ matrix[1:] - self.solution.residuals


def leverage(solution: Solution, weights: Floats, absorber: Absorber | None) -> Floats:
    """The diagonal of the hat matrix, with the effects' part in it."""
    return product(weights, solution.leverage() + (absorber.leverage() if absorber else 0))


def linear_fit(estimate: Estimate) -> LinearFit:
    assert isinstance(estimate.rows, LinearFit)
    return estimate.rows


def net_outcome(outcome: Node, offset: Node | None) -> Column:
    return Column.of(outcome if offset is None else chain("-", [outcome, offset]))


def linear_index(fit: LinearFit, written: Sequence[Column], variance: float, is_transformed: bool) -> LinearPredictor:
    """`written` has the dropped columns too. `variance` is that of the errors, at a weight of one."""
    absorbed = None
    if fit.absorbed.written:
        absorbed = FittedEffects(fit.absorbed, fit.absorber, fit.columns, fit.effects_total, variance)
    noise = None if is_transformed else variance
    sample, dropped = fit.absorbed.sample, dropped_columns(written, fit.columns)
    return LinearPredictor(
        sample, fit.outcome, fit.columns, dropped=dropped, offset=fit.offset, absorbed=absorbed, noise=noise
    )


def dropped_columns(written: Sequence[Column], kept: Sequence[Column]) -> list[Column]:
    present = set(kept)
    return [column for column in written if column not in present]


@dataclass(frozen=True)
class FittedEffects:
    """What a fit with absorbed effects needs in order to predict."""

    effects: AnyEffects
    absorber: Absorber | None  # only in memory
    columns: Sequence[Column]
    total: Callable[[], Floats]  # their sum, on the sample
    dispersion: float  # the variance of iid errors, at a weight of one

    @property
    def variables(self) -> list[Node]:
        return [node for effect in self.effects.written for node in (*effect.grouping.keys, *effect.slopes)]

    def values(self, rows: Sample) -> Floats:
        if rows is self._sample:
            return self.total()
        here = self._loadings(rows)
        return np.where(self._is_determined(here), self._carried(self.total(), here), np.nan)

    def fitted_columns(self, rows: Sample, columns: Sequence[Column] = ()) -> Matrix:
        fitted = fill(columns or self.columns, self._sample)
        if len(fitted):
            residuals = fitted.copy()
            self._absorber.absorb(residuals, measure(residuals, UNWEIGHTED, centre=False).negligible())
            fitted -= residuals
        if rows is self._sample:
            return fitted
        here = self._loadings(rows)
        return np.array([self._carried(column, here) for column in fitted]).reshape(-1, len(rows))

    def variance(self, rows: Sample) -> Floats | None:
        if self.effects.by_size[0].slopes:
            return None
        here = self._loadings(rows)
        variance = np.append(self._absorber.main_variances(), np.nan)[here[0][0]]
        for direction in self._absorber.orthonormal_rest():
            variance += self._carried(direction, here) ** 2
        return self.dispersion * variance

    def design(self, rows: Sample) -> Sparse:
        if rows is self._sample:
            return self._projection.design
        return self._projection.design_of(self._loadings(rows))

    def gradients(self, mix: Sparse, shared: Sparse) -> EffectGradients:
        return EffectGradients(self._projection, self.dispersion, mix, shared)

    @property
    def _sample(self) -> Sample:
        return in_memory(self.effects.sample)

    @property
    def _absorber(self) -> Absorber:
        if self.absorber is None:
            raise RowsNeededError("This")
        return self.absorber

    @functools.cached_property
    def _projection(self) -> Projection:
        return Projection(self._absorber)

    def _loadings(self, rows: Sample) -> list[tuple[Array, Floats]]:
        """For each intercept and slope: the rows' groups in the sample (-1 if unseen), and what it multiplies."""
        loadings = []
        for effect in self.effects.by_size:
            codes = self._sample.codes_of(rows, effect.grouping)
            loadings += [(codes, each) for each in loadings_of(effect, rows)]
        return loadings

    def _carried(self, total: Floats, loadings: list[tuple[Array, Floats]]) -> Floats:
        """A sum of effects on the sample, as it would be on other rows."""
        return _sum([each for effect in self._absorber.decompose(total) for each in effect], loadings)

    def _is_determined(self, loadings: list[tuple[Array, Floats]]) -> Array | bool:
        """Not so where a row joins groups that the sample never connects. Random effects carry over only if it is."""
        if len(loadings) == 1:
            return True
        own, random = self._loadings(self._sample), np.random.default_rng(0)
        probe = [random.normal(size=codes.max() + 1) / (np.abs(by).max(initial=0) or 1) for codes, by in own]
        return np.abs(self._carried(_sum(probe, own), loadings) - _sum(probe, loadings)) < 1e-4


def _sum(coefficients: list[Array], loadings: list[tuple[Array, Floats]]) -> Floats:
    pairs = zip(coefficients, loadings, strict=True)
    return np.sum([product(np.append(by_group, np.nan)[codes], by) for by_group, (codes, by) in pairs], axis=0)


@dataclass(frozen=True)
class UnknownEffects:
    """Effects that were removed without being estimated: slopes are known, and levels are not."""

    reason: str
    hint: str
    variables: Sequence[Node] = ()

    def values(self, *_: object, **__: object) -> NoReturn:
        raise EmfError(f"{self.reason}, so the outcome's level cannot be predicted.", hint=self.hint)

    fitted_columns = variance = design = gradients = values
