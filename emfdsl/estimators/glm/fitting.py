"""Logit, probit and Poisson regressions."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.estimators.glm import binary, ratios
from emfdsl.estimators.glm.families import LOGIT, POISSON, PROBIT, Family
from emfdsl.estimators.glm.outcomes import Outcome
from emfdsl.estimators.glm.separation import Layout, maximise
from emfdsl.estimators.glm.solver import Maximum, Problem, Rows
from emfdsl.estimators.linear.fitted import FittedEffects, dropped_columns
from emfdsl.estimators.linear.regression import PERFECT, uncentring
from emfdsl.estimators.linear.workspace import Effects, workspace_on
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.inference.factored import Factored
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import RowUnits, Sandwich, count_parameters
from emfdsl.inference.tests import information_criteria
from emfdsl.language.nodes import Node
from emfdsl.language.options import Settings, VcovSpec, standard
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import moments
from emfdsl.results.estimate import Estimate, Findings
from emfdsl.results.index import Index
from emfdsl.results.result import Result

_SHORT_GROUP = 30  # rows; the bias from estimating a group's effect is of the order of one over its rows


def fit_logit(design: Design) -> Estimate:
    """Logistic regression of a binary outcome, with any number of absorbed effects. Coefficients are log-odds."""
    return _fit(design, LOGIT)


def fit_probit(design: Design) -> Estimate:
    """Probit regression of a binary outcome, with any number of absorbed effects."""
    return _fit(design, PROBIT)


def fit_poisson(design: Design) -> Estimate:
    """Poisson regression of counts, or of any outcome that is not negative, with any number of absorbed effects."""
    return _fit(design, POISSON)


@dataclass(frozen=True)
class GlmFit:
    family: Family
    rows: Rows
    columns: list[Column]
    coefficients: Array
    absorbed: Effects
    maximum: Maximum
    mean_weight: float  # the likelihood is that of weights with a mean of one

    @property
    def outcome(self) -> Node:
        return self.rows.outcome

    def mean(self) -> Floats:
        return self.family.mean(self.maximum.point.index)

    def fitted(self) -> pd.Series:
        return self.absorbed.sample.series(self.mean(), "fitted")

    def residuals(self) -> pd.Series:
        return self.absorbed.sample.series(self.absorbed.sample.numbers(self.outcome) - self.mean(), "resid")

    def effects(self) -> dict[str, pd.Series]:
        return self.absorbed.values(self.maximum.absorber, self.effects_total)

    def effects_total(self) -> Floats:
        sample, offset = self.absorbed.sample, self.rows.offset
        return (
            self.maximum.point.index
            - (sample.numbers(offset) if offset else 0)
            - self.coefficients @ fill(self.columns, sample)
        )

    def fitted_effects(self) -> FittedEffects | None:
        if not (absorber := self.maximum.absorber):
            return None
        return FittedEffects(self.absorbed, absorber, self.columns, self.effects_total, self.mean_weight)

    def leverage(self) -> Floats:
        absorber = self.maximum.absorber
        return self.maximum.information * (self.maximum.solution.leverage() + (absorber.leverage() if absorber else 0))


def _fit(design: Design, family: Family) -> Estimate:
    outcome = Outcome.of(design.equation.outcome, design.sample, family)
    layout, maximum = maximise(design, outcome, family)
    sample, effects, columns = layout.workspace.sample, layout.workspace.effects, layout.columns
    to_written = uncentring(layout.workspace, columns)
    coefficients = to_written @ maximum.coefficients
    fit = GlmFit(family, layout.rows, columns, coefficients, effects, maximum, layout.workspace.mean_weight)
    is_perfect = bool(maximum.pearson <= 1e-22 * abs(maximum.point.loglik))
    index = Index(
        sample,
        outcome.written,
        columns,
        dropped=dropped_columns(layout.written, columns),
        offset=design.settings.offset,
        absorbed=fit.fitted_effects(),
        links={"response": family},
    )
    return Estimate(
        title=family.title,
        names=[column.name for column in columns],
        coefficients=fit.coefficients,
        sandwich=_sandwich(fit, to_written),
        sample=sample,
        statistics=_statistics(family, layout, maximum),
        shown={"loglik": "Log-likelihood", "pseudo_r2": "Pseudo R² (McFadden)"},
        notes=layout.notes + _bias_notes(effects) * family.is_binary + [PERFECT] * is_perfect,
        effects=effects.sizes(),
        rows=fit,
        plots=binary.PLOTS if family.is_binary else {},
        facts={"Success": outcome.success},
        findings=binary.findings if family.is_binary else _dispersion,
        methods={**ratios.METHODS.get(family.title, {}), **(binary.METHODS if family.is_binary else {})},
        indices=(index,),
    )


def _sandwich(fit: GlmFit, to_written: Matrix) -> Sandwich:
    maximum, solution, absorbed = fit.maximum, fit.maximum.solution, fit.absorbed.absorbed
    root = to_written @ solution.root
    return Sandwich(
        bread=to_written @ solution.bread,
        columns=solution.basis,
        multiplier=maximum.scores,
        summing=maximum.summing,
        classical=Factored.of_root(math.sqrt(fit.mean_weight) * root),
        units=RowUnits(fit.absorbed.sample),
        parameters=len(root),
        absorbed=absorbed,
        regressors=(Regressors(solution.basis, solution.whitener, root, maximum.information, maximum.absorber),),
        leverage=fit.leverage,
        uses_t=False,
    )


def _statistics(family: Family, layout: Layout, maximum: Maximum) -> dict[str, float]:
    sample, rows = layout.workspace.sample, layout.rows
    parameters = count_parameters(len(layout.columns), layout.workspace.effects.absorbed)
    weight, total, constant = sample.summed(partial(_totals, family, rows))
    if rows.offset:
        null = Problem(family, workspace_on(sample, (), rows.weights, True), [INTERCEPT], rows).maximise().point.loglik
    else:  # with one index for all rows, the likelihood is linear in the outcome
        at_zero, at_one = family.local(np.array([0.0, 1.0]), family.index(np.full(2, total / weight))).loglik
        null = weight * at_zero + total * (at_one - at_zero)
    unit = layout.workspace.mean_weight
    loglik, null = (maximum.point.loglik + constant) / unit, (null + constant) / unit
    return {
        **information_criteria(loglik, parameters, len(sample)),
        "null_loglik": null,
        "pseudo_r2": 1 - loglik / null,
        "df_resid": len(sample) - parameters,
        **({} if family.is_binary else {"dispersion": maximum.pearson / unit / (len(sample) - parameters)}),
    }


def _totals(family: Family, rows: Rows, sample: Sample) -> Array:
    """Of the weights, the outcomes, and the likelihood's constant."""
    y, weights = sample.numbers(rows.outcome), sample.weights(rows.weights)
    return np.array([weights.sum() if len(weights) else len(y), moments(y, weights)[0], family.constant(y, weights)])


def _bias_notes(effects: Effects) -> list[str]:
    if not effects.absorbed:
        return []
    effect, size = effects.by_size[0], len(effects.sample) / effects.absorbed[0].codes.count
    note = (
        f"With {size:.3g} rows for each `{effect.grouping}`, estimating its effects biases the coefficients away from "
        "zero. The conditional logit, `xtlogit(..., model=fe)`, has no such bias."
    )
    return [note] * (size < _SHORT_GROUP)


def _dispersion(result: Result) -> Findings:
    dispersion = result.estimation.statistics["dispersion"]
    note = (
        f"The outcome's variance is {dispersion:.3g} times its mean, where iid errors assume that they are equal. "
        "Use `robust` or `cluster(...)`."
    )
    is_off = result.design.settings.errors.kind == "iid" and abs(math.log(dispersion or 1e-300)) > math.log(1.5)
    return Findings(notes=[note] * is_off)


def _equation(family: Family, written: Written, settings: Settings) -> str:
    return family.equation(written.outcome, written.index())


for _name, _family, _fit_one in [
    ("logit", LOGIT, fit_logit),
    ("probit", PROBIT, fit_probit),
    ("poisson", POISSON, fit_poisson),
]:
    register(
        Estimator(
            name=_name,
            title=_family.title,
            usage=f"{_name}(y ~ x1 + x2 | year), cluster(firm)",
            fit=_fit_one,
            options=standard("iid", "robust", "cluster", "nw", "dk", "weights", "offset"),
            parts=("effects",),
            needs=Needs(partitions="rows"),
            plots=tuple(binary.PLOTS) if _family.is_binary else (),
            equation=partial(_equation, _family),
            weighted_errors=VcovSpec("hc1"),
        )
    )
