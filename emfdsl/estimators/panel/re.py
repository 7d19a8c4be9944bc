"""Random effects: Swamy and Arora (1972), and Baltagi and Chang (1994) for unbalanced panels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.linear.regression import linear_fit, regress
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.panel.entities import LevelsFit, entity_and_time, entity_means, with_panel_fit
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.tests import Test
from emfdsl.language.options import standard
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import ONES, Array, Floats, Matrix, MatrixOut
from emfdsl.numerics.least_squares import solve
from emfdsl.numerics.sums import group_sums, subtract_by_group
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result


@dataclass(frozen=True)
class Components:
    """The two variances, the within regression behind the first, and the transform that they imply."""

    entities: Codes
    within: float
    between: float
    within_df: int
    within_slopes: dict[str, float]

    @property
    def theta(self) -> Array:
        return 1 - np.sqrt(self.within / (self.entities.sizes * self.between + self.within))

    def quasi_demeaned(self, matrix: MatrixOut) -> Matrix:
        return less_means(matrix, self.entities, self.theta)

    def predicted(self, residuals: Floats) -> Array:
        """The best linear predictor of each effect, from the quasi-demeaned residuals."""
        # Their mean is (1 - θ) of the plain residuals' mean, which the predictor shrinks by 1 - (1 - θ)².
        left = 1 - self.theta
        return entity_means([residuals], self.entities)[0] * (1 / left - left)

    def statistics(self) -> dict[str, float]:
        return {
            "sigma_u": math.sqrt(self.between),
            "sigma_e": math.sqrt(self.within),
            "rho": self.between / (self.between + self.within),
            "theta": self.theta.mean(),
            "theta_min": self.theta.min(),
            "theta_max": self.theta.max(),
        }


def less_means(matrix: MatrixOut, entities: Codes, share: Array | float = 1.0) -> Matrix:
    """Take a share of each entity's means out of the columns, in place."""
    for column, means in zip(matrix, entity_means(matrix, entities), strict=True):
        subtract_by_group(entities.values, share * means, ONES, column)
    return matrix


def fit(design: Design) -> Estimate:
    """Random entity effects, by feasible GLS. Regressors may be constant over time. Tests use z."""
    equation, sample, entity = design.equation, design.sample, entity_and_time(design)[0]
    columns, notes = lay_out(equation.terms, sample)
    components = _variance_components(design, sample.codes(entity), columns)
    if not components.between:
        notes.append("The estimated variance of the entity effects was negative and is set to zero: this is pooled.")
    workspace = Workspace(sample, (), None, equation.terms.intercept, components.quasi_demeaned)
    estimate = regress("Random effects", workspace, equation.outcome, columns)
    fitted = linear_fit(estimate)
    effects = pd.Series(components.predicted(fitted.solution.residuals), sample.levels(entity), name=str(entity))
    in_levels = LevelsFit(sample, equation.outcome, fitted.columns, fitted.coefficients, effects)
    theta = "Mean θ" if np.ptp(components.theta) else "θ"
    estimate = replace(
        estimate,
        sandwich=replace(estimate.sandwich, uses_t=False),
        statistics=components.statistics() | {"r2": estimate.statistics["r2"]},
        shown={"sigma_u": "σ of effects", "sigma_e": "σ of errors", "rho": "ρ", "theta": theta},
        notes=notes + estimate.notes,
        rows=in_levels,
        tests=_effects_do_not_vary,
        details=components,
        indices=(replace(estimate.indices[0], noise=components.between + components.within),),
    )
    return with_panel_fit(estimate, design, in_levels)


def _variance_components(design: Design, entities: Codes, columns: Sequence[Column]) -> Components:
    workspace = Workspace(design.sample, (), None, has_constant=INTERCEPT in columns)
    prepared = workspace.prepare([Column.of(design.equation.outcome), *columns])
    matrix, negligible = [each.values for each in prepared], np.array([each.negligible for each in prepared])
    means, sizes = entity_means(matrix, entities), entities.sizes.astype(float)
    for column, of_entities in zip(matrix, means, strict=True):
        subtract_by_group(entities.values, of_entities, ONES, column)
    within, between = (
        solve(matrix[1:], matrix[0], ONES, negligible[1:]),
        solve(means[1:], means[0], sizes, negligible[1:]),
    )
    within_df, between_df = len(design.sample) - entities.count - len(within.kept), entities.count - len(between.kept)
    if within_df < 1 or (within_squares := within.residuals @ within.residuals) <= negligible[0]:
        raise EstimationError("Random effects need several periods, in which the outcome varies.", mend="Fit `y ~ x`.")
    if between_df < 1:
        cause = f"{counted(entities.count, 'entity', 'entities')} cannot give the variance of the entity effects"
        raise EstimationError(
            f"{cause} beside {counted(len(between.kept), 'coefficient')}.", mend="Use `fe(...)`, or fewer terms."
        )
    variance = within_squares / within_df
    excess = sizes @ between.residuals**2 - between_df * variance
    of_effects = max(0.0, excess / (sizes.sum() - sizes**2 @ between.leverage()))
    slopes = {columns[j].name: slope for j, slope in zip(within.kept, within.coefficients, strict=True)}
    return Components(entities, variance, of_effects, within_df, slopes)


def _effects_do_not_vary(result: Result) -> dict[str, Test]:
    """Breusch and Pagan (1980), in Baltagi and Li's (1990) form for unbalanced panels."""
    fitted, entities = result.estimation.rows, result.estimation.details.entities
    assert isinstance(fitted, LevelsFit)
    workspace = Workspace(fitted.sample, (), None, has_constant=INTERCEPT in fitted.columns)
    residuals = linear_fit(regress("", workspace, fitted.outcome, fitted.columns)).solution.residuals
    excess = np.square(group_sums([residuals], entities)).sum() / (residuals @ residuals) - 1
    statistic = (len(residuals) * excess) ** 2 / (2 * (entities.sizes @ entities.sizes - len(residuals)))
    return {"breusch_pagan": Test("No entity effects (Breusch-Pagan)", float(statistic), 1)}


register(
    Estimator(
        name="re",
        title="Random effects",
        usage="re(y ~ x), cluster(firm)",
        fit=fit,
        options=standard("iid", "robust", "cluster", "nw", "dk"),
        needs=Needs(panel=True),
    )
)
