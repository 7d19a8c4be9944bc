"""Random effects: Swamy and Arora (1972), and Baltagi and Chang (1994) for unbalanced panels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill, lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import AnySample, Sample
from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.entities import (
    LevelsFit,
    entity_and_time,
    entity_means,
    judged_in_levels,
    size_tally,
    take_out_means,
    with_panel_fit,
)
from emfdsl.estimators.linear.fitted import linear_fit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import (
    AnyWorkspace,
    refuse_extreme,
    rough_origins,
    workspace_on,
)
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import Node
from emfdsl.language.options import Settings, standard
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import UNWEIGHTED, Array, Matrix, MatrixOut
from emfdsl.numerics.least_squares import Extent, condensed, solve
from emfdsl.numerics.sums import group_sums
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result


@dataclass(frozen=True)
class Components:
    """The two variances, the within regression behind the first, and the transform that they imply."""

    entity: Grouping
    tally: Counter[int]
    within: float
    between: float
    within_df: int
    within_slopes: dict[str, float]

    def theta(self, sizes: Array) -> Array:
        return 1 - np.sqrt(self.within / (sizes * self.between + self.within))

    def quasi_demeaned(self, sample: Sample, matrix: MatrixOut) -> Matrix:
        entities = sample.codes(self.entity)
        take_out_means(matrix, entities, share=self.theta(entities.sizes))
        return matrix

    def predicted(self, fit: LevelsFit) -> pd.Series:
        """The best linear predictor of each effect."""
        return pd.concat(fit.summed(self._shrunk_means)).sort_index().rename(str(self.entity))

    def _shrunk_means(self, fit: LevelsFit) -> list[pd.Series]:
        entities = fit.sample.codes(self.entity)
        share = 1 - (1 - self.theta(entities.sizes)) ** 2
        return [pd.Series(share * entity_means([fit.errors()], entities)[0], fit.sample.levels(self.entity))]

    def statistics(self) -> dict[str, float]:
        theta = self.theta(np.array(list(self.tally)))
        return {
            "sigma_u": math.sqrt(self.between),
            "sigma_e": math.sqrt(self.within),
            "rho": self.between / (self.between + self.within),
            "theta": np.average(theta, weights=list(self.tally.values())),
            "theta_min": theta.min(),
            "theta_max": theta.max(),
        }


def fit(design: Design) -> Estimate:
    """Random entity effects, by feasible GLS. Regressors may be constant over time. Tests use z."""
    equation, sample, entity = design.equation, design.any_sample, entity_and_time(design)[0]
    columns, notes = lay_out(equation.terms, sample)
    components = _variance_components(sample, entity, equation.outcome, columns)
    if not components.between:
        notes.append("The estimated variance of the entity effects was negative and is set to zero: this is pooled.")
    workspace = workspace_on(sample, (), None, equation.terms.intercept, components.quasi_demeaned)
    estimate = regress("Random effects", workspace, equation.outcome, columns)
    in_levels = replace(LevelsFit.of(estimate, sample), entity_effects=components.predicted)
    theta = "Mean θ" if len(components.tally) > 1 and components.between else "θ"
    estimate = replace(
        estimate,
        sandwich=replace(estimate.sandwich, uses_t=False),
        statistics=components.statistics() | {"r2": _r2(workspace, estimate)},
        shown={"sigma_u": "σ of effects", "sigma_e": "σ of errors", "rho": "ρ", "theta": theta},
        notes=notes + estimate.notes,
        rows=in_levels,
        tests=_effects_do_not_vary,
        details=components,
        indices=(replace(estimate.indices[0], noise=components.between + components.within),),
    )
    return with_panel_fit(judged_in_levels(estimate, entity, in_levels.refitted), design, in_levels)


def _r2(workspace: AnyWorkspace, estimate: Estimate) -> float:
    """Against the constant alone, which quasi-demeaning leaves uneven in an unbalanced panel."""
    if not workspace.has_constant:
        return estimate.statistics["r2"]
    fitted = linear_fit(estimate)
    null = linear_fit(regress("", workspace, fitted.outcome, [INTERCEPT]))
    return 1 - np.square(fitted.solution.residuals).sum() / np.square(null.solution.residuals).sum()


class _Split(NamedTuple):
    """Columns, condensed: within entities, and their means weighted by the entities' sizes and by the squares."""

    within: Matrix
    between: Matrix
    between_twice: Matrix
    squares: Array
    tally: Counter[int]

    @classmethod
    def of(cls, entity: Grouping, columns: Sequence[Column], origins: Array, sample: Sample) -> "_Split":
        matrix, entities = fill(columns, sample), sample.codes(entity)
        refuse_extreme(*matrix)
        matrix -= origins[:, None]
        means, sizes = take_out_means(matrix, entities), entities.sizes.astype(float)
        parts = condensed(matrix, UNWEIGHTED), condensed(means, sizes), condensed(means, sizes**2)
        return cls(*parts, np.square(means + origins[:, None]) @ sizes, size_tally(entities))

    def merged(self, other: "_Split") -> "_Split":
        within, between, twice = (
            condensed(np.hstack(pair), UNWEIGHTED) for pair in zip(self[:3], other[:3], strict=True)
        )
        return _Split(within, between, twice, self.squares + other.squares, self.tally + other.tally)


def _variance_components(sample: AnySample, entity: Grouping, outcome: Node, columns: Sequence[Column]) -> Components:
    written = [Column.of(outcome), *columns]
    origins = rough_origins(written, sample) if INTERCEPT in columns else np.zeros(len(written))
    split = sample.summed(partial(_Split.of, entity, written, origins), _Split.merged)
    spread = np.square(split.within).sum(axis=1) + np.square(split.between).sum(axis=1)
    negligible, count = Extent(origins, spread, split.squares + spread).negligible(), split.tally.total()
    within, between = (solve(each[1:], each[0], UNWEIGHTED, negligible[1:]) for each in (split.within, split.between))
    within_df, between_df = len(sample) - count - len(within.kept), count - len(between.kept)
    if within_df < 1 or (within_squares := within.residuals @ within.residuals) <= negligible[0]:
        raise EstimationError("Random effects need several periods, in which the outcome varies.", hint="Fit `y ~ x`.")
    if between_df < 1:
        cause = f"{counted(count, 'entity', 'entities')} cannot give the variance of the entity effects"
        raise EstimationError(
            f"{cause} beside {counted(len(between.kept), 'coefficient')}.", hint="Use `fe(...)`, or fewer terms."
        )
    variance = within_squares / within_df
    excess = between.residuals @ between.residuals - between_df * variance
    leverage = np.square(between.root.T @ split.between_twice[1:][between.kept]).sum()
    of_effects = max(0.0, excess / (len(sample) - leverage))
    slopes = {columns[j].name: slope for j, slope in zip(within.kept, within.coefficients, strict=True)}
    return Components(entity, split.tally, variance, of_effects, within_df, slopes)


def _effects_do_not_vary(result: Result) -> dict[str, Test]:
    """Breusch and Pagan (1980), in Baltagi and Li's (1990) form for unbalanced panels."""
    fitted, components = result.estimation.rows, result.estimation.details
    assert isinstance(fitted, LevelsFit)
    pooled = linear_fit(fitted.refitted())
    fit = replace(fitted, columns=pooled.columns, coefficients=pooled.coefficients)
    squares, rows = pooled.solution.residuals @ pooled.solution.residuals, len(fitted.any_sample)
    excess = fit.summed(partial(_squared_sums, components.entity)) / squares - 1
    pairs = sum(count * size * (size - 1) for size, count in components.tally.items())
    return {"breusch_pagan": Test("No entity effects (Breusch-Pagan)", float((rows * excess) ** 2 / (2 * pairs)), 1)}


def _squared_sums(entity: Grouping, fit: LevelsFit) -> float:
    return float(np.square(group_sums([fit.errors()], fit.sample.codes(entity))).sum())


def _equation(written: Written, settings: Settings) -> str:
    return f"{written.outcome} = {written.index('u[entity]', 'ε')}, with u unrelated to the regressors"


register(
    Estimator(
        name="re",
        title="Random effects",
        usage="re(y ~ x), cluster(firm)",
        fit=fit,
        options=standard("iid", "robust", "cluster", "nw", "dk"),
        needs=Needs(panel=True, partitions="entity"),
        equation=_equation,
    )
)
