"""The `xtlogit` estimator, with its conditional and population-averaged models."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.entities import entity_and_time
from emfdsl.estimators.glm.estimator import BINARY_METHODS, BINARY_PLOTS, binary_extras
from emfdsl.estimators.glm.families import LOGIT, Logit
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.estimators.xtlogit.histories import Histories, Probabilities, as_estimate
from emfdsl.estimators.xtlogit.random_intercept import fit_random_intercept
from emfdsl.inference.tests import information_criteria
from emfdsl.language.nodes import Node
from emfdsl.language.options import Settings, VcovSpec, choice, resampling_entities, standard
from emfdsl.language.spec import Spec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Floats, Matrix, MatrixOut, Rows
from emfdsl.numerics.newton import Derivatives, maximise_smooth
from emfdsl.numerics.panel_logit import add_conditional_terms, conditional_probabilities
from emfdsl.numerics.sums import cross_products, group_sums
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import Link

_MOST_ITERATIONS = 200
_ASSUMPTIONS = {
    "re": ", with u normal",
    "fe": ", with α conditioned out",
    "pa": ", with one correlation within entities",
}


def fit(design: Design) -> Estimate:
    """Logit for a panel: with random intercepts, conditional on fixed effects, or averaged over the population."""
    entity, model = entity_and_time(design)[0], design.settings.own["model"]
    if design.sample.codes(entity).sizes.max() < 2:
        raise EstimationError(f"Each `{entity}` has one period, so nothing varies within it.", hint="Use `logit(...)`.")
    estimate = _MODELS[model](design)
    if estimate.statistics["entities"] < 2:
        raise EstimationError(f"`xtlogit` needs several entities, and has one `{entity}`.", hint="Use `logit(...)`.")
    return estimate


def _equation(written: Written, settings: Settings) -> str:
    index = {
        "re": written.index("u[entity]"),
        "fe": written.index("α[entity]", intercept=""),
        "pa": written.index(),
    }[model := settings.own["model"]]
    return LOGIT.equation(written.outcome, index) + _ASSUMPTIONS[model]


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    return {"Standard errors": "clustered by entity"} if settings.errors.kind.startswith("hc") else {}


def _fit_conditional(design: Design) -> Estimate:
    """Chamberlain (1980): given an entity's number of successes, its effect drops out."""
    histories = Histories.of(design, within=True)
    x, rows = histories.x.values, len(histories.y)
    # Estimating the effects inflates the coefficients by about T/(T − 1).
    start = histories.start * (1 - histories.entities.count / rows)
    point, converged = maximise_smooth(functools.partial(_conditional_at, histories, x), start)
    if not converged:
        raise EstimationError("The conditional likelihood reached no maximum.", hint="Look for wild outliers.")
    null = _conditional_at(histories, x[:, :0].copy(), start[:0]).loglik
    statistics = information_criteria(point.loglik, len(start), rows)
    return as_estimate(
        "Conditional logit",
        design,
        Probabilities(histories, functools.partial(_given_totals, histories, point.parameters)),
        point,
        links={"one_success": _OneSuccess(histories.entity), "zero_effect": _WithoutIntercept()},
        statistics=statistics | {"null_loglik": null, "pseudo_r2": 1 - point.loglik / null},
        shown={"loglik": "Log-likelihood", "pseudo_r2": "Pseudo R² (McFadden)"},
    )


def _conditional_at(histories: Histories, x: Matrix, coefficients: Array) -> Derivatives:
    index = x @ coefficients + histories.offset

    def add_terms(block: slice, starts: Rows, scores: MatrixOut, information: MatrixOut) -> float:
        return add_conditional_terms(starts, histories.counts[block], x, histories.y, index, scores, information)

    return Derivatives(coefficients, *histories.summed(add_terms, len(coefficients)))


def _given_totals(histories: Histories, coefficients: Array) -> Floats:
    found = np.empty(len(histories.y))
    conditional_probabilities(histories.entities.starts(), histories.y, histories.index(coefficients), found)
    return found


class _WithoutIntercept(Logit):
    note = (
        "These set each entity's effect to zero, and there is no intercept, so they change with the regressors' "
        'origins. Those on scale="link", and odds ratios, do not.'
    )


@dataclass(frozen=True)
class _OneSuccess(Link):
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


def _fit_averaged(design: Design) -> Estimate:
    """Liang and Zeger's (1986) estimating equations, with exchangeable correlation."""
    histories = Histories.of(design, within=False)
    at = functools.partial(_equations_at, histories, np.ascontiguousarray(histories.x.values.T))
    point, converged = maximise_smooth(at, histories.start, _MOST_ITERATIONS)
    if not converged:
        raise EstimationError("The estimating equations reached no solution.", hint=_pooled_hint(histories))
    correlation = _correlation(histories, *_pearson(histories, histories.index(point.parameters)))
    estimate = as_estimate(
        "Population-averaged logit",
        design,
        Probabilities.through(LOGIT, histories, point.parameters),
        point,
        links={"averaged": LOGIT},
        statistics={"correlation": correlation},
        shown={"correlation": "Correlation within entities"},
    )
    return replace(estimate, methods=estimate.methods | BINARY_METHODS, plots=BINARY_PLOTS, extras=binary_extras)


def _equations_at(histories: Histories, columns: Array, coefficients: Array) -> Derivatives:
    """An entity's inverse correlation is (I − c·11′)/(1 − α), so it takes only sums over its rows.

    There is no likelihood. A constant stands for it, so that every step is taken whole.
    """
    entities, index = histories.entities, histories.index(coefficients)
    deviation, (pearson, totals) = np.sqrt(LOGIT.slope(index)), _pearson(histories, index)
    alpha, sums = _correlation(histories, pearson, totals), group_sums(columns, entities, deviation)
    shared = sums * alpha / (1 + (entities.sizes - 1) * alpha)
    counts = histories.counts
    scores = counts * (group_sums(columns, entities, deviation * pearson) - shared * totals)
    information = cross_products(columns, deviation * np.sqrt(counts)[entities.values]) - counts * shared @ sums.T
    return Derivatives(coefficients, 0.0, scores.T / (1 - alpha), information / (1 - alpha))


def _pearson(histories: Histories, index: Floats) -> tuple[Floats, Array]:
    """The standardised residuals, and each entity's total of them."""
    sign = LOGIT.bound(histories.y)
    residuals = sign * np.exp(np.minimum(-sign * index / 2, 150))
    return residuals, group_sums([residuals], histories.entities)[0]


def _correlation(histories: Histories, pearson: Floats, totals: Array) -> float:
    """The mean product of two residuals of one entity over the mean square, each less the coefficients' count."""
    sizes, count, counts = histories.entities.sizes, len(histories.columns), histories.counts
    squares = counts @ group_sums([pearson], histories.entities, pearson)[0]
    if (pairs := counts @ (sizes * (sizes - 1)) / 2) <= count:
        cause = f"{counted(round(pairs), 'pair')} of rows within a `{histories.entity}` cannot give their correlation."
        raise EstimationError(cause, hint=_pooled_hint(histories))
    alpha = float((counts @ totals**2 - squares) / 2 / (pairs - count) / squares * (len(pearson) - count))
    if not -1 / (sizes.max() - 1) < alpha < 1:
        cause = f"The correlation within entities comes to {alpha:.3g}, which {sizes.max():,} rows cannot share."
        raise EstimationError(cause, hint=_pooled_hint(histories))
    return alpha


def _pooled_hint(histories: Histories) -> str:
    return f"`logit(...), cluster({histories.entity})` estimates the same coefficients without the correlation."


_MODELS = {"re": fit_random_intercept, "fe": _fit_conditional, "pa": _fit_averaged}


register(
    Estimator(
        name="xtlogit",
        title="Panel logit",
        usage="xtlogit(y ~ x + C(year), model=fe), robust",
        fit=fit,
        options=(
            choice("model", tuple(_MODELS), "random-intercept, conditional or population-averaged"),
            *standard("iid", "robust", "cluster", "weights", "offset"),
            *resampling_entities(),
        ),
        needs=Needs(panel=True),
        plots=tuple(BINARY_PLOTS),
        equation=_equation,
        describe=_describe,
        weighted_errors=VcovSpec("hc1"),
    )
)
