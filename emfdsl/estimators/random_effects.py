"""Random effects: Swamy and Arora (1972), and Baltagi and Chang (1994) for unbalanced panels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample, in_memory
from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.entities import (
    LevelsFit,
    entity_and_time,
    entity_means,
    entity_totals,
    judged_in_levels,
    take_out_means,
    with_panel_fit,
)
from emfdsl.estimators.iv.stages import Roles, roles_in
from emfdsl.estimators.iv.two_stage import on_transformed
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
from emfdsl.language.conventions import XTREG_RANDOM, Twins
from emfdsl.language.nodes import Node
from emfdsl.language.options import Settings, in_stata, resampling_entities, standard
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import UNWEIGHTED, Array, Matrix, MatrixOut
from emfdsl.numerics.least_squares import Extent, Solution, condensed, solve
from emfdsl.numerics.sums import group_sums, moments
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result


@dataclass(frozen=True)
class Components:
    """The two variances, the within regression behind the first, and the transform that they imply."""

    entity: Grouping
    weights: Node | None  # an error's variance is `within` over its row's
    tally: Counter[float]  # of the entities' total weights
    within: float
    between: float
    within_df: int
    within_slopes: dict[str, float]

    def theta(self, sizes: Array) -> Array:
        return 1 - np.sqrt(self.within / (sizes * self.between + self.within))

    def quasi_demeaned(self, sample: Sample, matrix: MatrixOut) -> Matrix:
        entities, weights = sample.codes(self.entity), sample.weights(self.weights)
        take_out_means(matrix, entities, weights, self.theta(entity_totals(entities, weights)))
        return matrix

    def predicted(self, fit: LevelsFit) -> pd.Series:
        """The best linear predictor of each effect."""
        return pd.concat(fit.summed(self._shrunk_means)).sort_index().rename(str(self.entity))

    def _shrunk_means(self, fit: LevelsFit) -> list[pd.Series]:
        entities, weights = fit.sample.codes(self.entity), fit.sample.weights(self.weights)
        share = 1 - (1 - self.theta(entity_totals(entities, weights))) ** 2
        return [pd.Series(share * entity_means([fit.errors()], entities, weights)[0], fit.sample.levels(self.entity))]

    def statistics(self, mean_weight: float) -> dict[str, float]:
        theta, within = self.theta(np.array(list(self.tally))), self.within / mean_weight
        return {
            "sigma_u": math.sqrt(self.between),
            "sigma_e": math.sqrt(within),
            "rho": self.between / (self.between + within),
            "theta": np.average(theta, weights=list(self.tally.values())),
            "theta_min": theta.min(),
            "theta_max": theta.max(),
        }


def fit(design: Design) -> Estimate:
    """Random entity effects, by feasible GLS. Regressors may be constant over time. With instruments it is G2SLS."""
    equation, sample, entity = design.equation, design.any_sample, entity_and_time(design)[0]
    roles, weights, notes = roles_in(equation, sample, constant_absorbed=False), design.settings.weights, []
    sample = in_memory(sample, "`re` with weights") if weights else sample
    components = _variance_components(design, entity, roles)
    if not components.between:
        notes.append("The estimated variance of the entity effects was negative and is set to zero: this is pooled.")
    workspace = workspace_on(sample, (), weights, equation.terms.intercept, components.quasi_demeaned)
    estimate = on_transformed("Random effects", design, workspace, roles)
    in_levels = replace(LevelsFit.of(estimate, sample), entity_effects=components.predicted)
    theta = "Mean θ" if len(components.tally) > 1 and components.between else "θ"
    estimate = replace(
        estimate,
        sandwich=replace(estimate.sandwich, uses_t=False, least_squares=None),  # as θ is estimated too
        statistics=components.statistics(workspace.mean_weight) | {"r2": _r2(workspace, estimate)},
        shown={"sigma_u": "σ of effects", "sigma_e": "σ of errors", "rho": "ρ", "theta": theta}
        | {name: text for name, text in estimate.shown.items() if name in ("first_stage_f", "kleibergen_paap")},
        notes=notes + estimate.notes,
        rows=in_levels,
        tests=estimate.tests or (None if weights else _effects_do_not_vary),
        details=estimate.details or components,
        indices=(replace(estimate.indices[0], noise=None if weights else components.between + components.within),),
    )
    return with_panel_fit(
        judged_in_levels(estimate, entity, partial(in_levels.refitted, (), weights)), design, in_levels
    )


def _r2(workspace: AnyWorkspace, estimate: Estimate) -> float:
    """Against the constant alone, which quasi-demeaning leaves uneven in an unbalanced panel."""
    if not workspace.has_constant:
        return estimate.statistics["r2"]
    fitted = linear_fit(estimate)
    null = linear_fit(regress("", workspace, fitted.outcome, [INTERCEPT]))
    squares, total = (moments(each.solution.residuals, workspace.weights)[1] for each in (fitted, null))
    return 1 - squares / total


class _Split(NamedTuple):
    """Columns, condensed: within entities, and their means weighted by each entity's size, its square, and one."""

    within: Matrix
    between: Matrix
    between_twice: Matrix
    between_equally: Matrix
    squares: Array
    tally: Counter[float]

    @classmethod
    def of(
        cls, entity: Grouping, weighted_by: Node | None, columns: Sequence[Column], origins: Array, sample: Sample
    ) -> "_Split":
        matrix, entities, weights = fill(columns, sample), sample.codes(entity), sample.weights(weighted_by)
        refuse_extreme(*matrix)
        matrix -= origins[:, None]
        means, sizes = take_out_means(matrix, entities, weights), entity_totals(entities, weights)
        between, twice, equally = (condensed(means, each) for each in (sizes, sizes**2, UNWEIGHTED))
        tally = Counter(dict(zip(*(each.tolist() for each in np.unique(sizes, return_counts=True)), strict=True)))
        return cls(
            condensed(matrix, weights), between, twice, equally, np.square(means + origins[:, None]) @ sizes, tally
        )

    def merged(self, other: "_Split") -> "_Split":
        within, between, twice, equally = (
            condensed(np.hstack(pair), UNWEIGHTED) for pair in zip(self[:4], other[:4], strict=True)
        )
        return _Split(within, between, twice, equally, self.squares + other.squares, self.tally + other.tally)


def _solved(condensed_columns: Matrix, roles: Roles, negligible: Array) -> Solution:
    """The outcome comes first, then the regressors, then any excluded instruments."""
    y, count, controls = condensed_columns[0], 1 + len(roles.controls) + len(roles.endogenous), len(roles.controls)
    x = condensed_columns[1:count].copy()
    exogenous = [*range(1, 1 + controls), *range(count, len(condensed_columns))]
    for endogenous in x[controls:]:
        endogenous -= solve(condensed_columns[exogenous], endogenous, UNWEIGHTED, negligible[exogenous]).residuals
    found = solve(x, y, UNWEIGHTED, negligible[1:count])
    return replace(found, residuals=y - found.coefficients @ condensed_columns[1:count][found.kept])


def _variance_components(design: Design, entity: Grouping, roles: Roles) -> Components:
    columns = [*roles.controls, *roles.endogenous, *roles.instruments]
    sample, weights, written = (
        design.any_sample,
        design.settings.weights,
        [Column.of(design.equation.outcome), *columns],
    )
    origins = rough_origins(written, sample) if INTERCEPT in columns else np.zeros(len(written))
    split = sample.summed(partial(_Split.of, entity, weights, written, origins), _Split.merged)
    spread = np.square(split.within).sum(axis=1) + np.square(split.between).sum(axis=1)
    negligible, count = Extent(origins, spread, split.squares + spread).negligible(), split.tally.total()
    is_harmonic = design.settings.conventions.has_harmonic_components
    within, between = (
        _solved(each, roles, negligible)
        for each in (split.within, split.between_equally if is_harmonic else split.between)
    )
    within_df, between_df = len(sample) - count - len(within.kept), count - len(between.kept)
    if within_df < 1 or (within_squares := within.residuals @ within.residuals) <= negligible[0]:
        raise EstimationError("Random effects need several periods, in which the outcome varies.", hint="Fit `y ~ x`.")
    if between_df < 1:
        cause = f"{counted(count, 'entity', 'entities')} cannot give the variance of the entity effects"
        raise EstimationError(
            f"{cause} beside {counted(len(between.kept), 'coefficient')}.", hint="Use `fe(...)`, or fewer terms."
        )
    variance, between_squares = within_squares / within_df, between.residuals @ between.residuals
    sizes, entities = np.array(list(split.tally.items())).T
    if is_harmonic:
        of_effects = between_squares / between_df - variance * np.average(1 / sizes, weights=entities)
    else:
        root = solve(split.between[1:][between.kept], split.between[0], UNWEIGHTED, np.zeros(len(between.kept))).root
        leverage = np.square(root.T @ split.between_twice[1:][between.kept]).sum()
        of_effects = (between_squares - between_df * variance) / (sizes @ entities - leverage)
    slopes = {columns[j].name: slope for j, slope in zip(within.kept, within.coefficients, strict=True)}
    return Components(entity, weights, split.tally, variance, max(0.0, of_effects), within_df, slopes)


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
        options=(
            *standard("iid", "robust", "cluster", "nw", "dk", "conley", "weights"),
            *resampling_entities(),
            in_stata(Twins(XTREG_RANDOM)),
        ),
        parts=("instruments",),
        needs=Needs(panel=True, partitions="entity"),
        equation=_equation,
    )
)
