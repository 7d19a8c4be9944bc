"""`negbin`: counts whose variance is μ + αμ² (NB2). It starts from `poisson`'s fit, with the same effects."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError
from emfdsl.estimators.glm.estimator import estimate_of
from emfdsl.estimators.glm.families import POISSON, Outcome
from emfdsl.estimators.glm.separation import Layout, maximise
from emfdsl.estimators.glm.solver import Maximum, Point, Regression, Vectors
from emfdsl.estimators.likelihood.core import options_of
from emfdsl.estimators.linear.regression import uncentring
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.inference.factored import Factored
from emfdsl.inference.tests import TabulatedTest, Test, information_criteria
from emfdsl.language.conventions import DEFAULTS
from emfdsl.language.options import Settings, VcovSpec
from emfdsl.numerics import newton
from emfdsl.numerics.jit import Array, Floats
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result

_LEAST_EXCESS = 1e-6  # of the variance over the mean, as a share of it
_AT_BOUNDARY = "The counts are not overdispersed, so α is zero: this is the Poisson fit."


@dataclass(frozen=True)
class _Point:
    coefficients: Array
    index: Floats
    alpha: float
    loglik: float
    score: Floats  # each row's in the index, with its weight, as are the next three
    curvature: Floats
    alpha_score: Floats  # in log α
    cross: Floats
    alpha_information: float


class _Step(NamedTuple):
    regression: Regression  # of the scores
    of_alpha: Regression  # of the cross-derivatives: how the best index falls as log α rises
    alpha_information: float  # once the index has followed
    change: float  # in log α
    has_converged: bool
    slack: float


@dataclass(frozen=True)
class _Likelihood:
    """Newton's step for the index is a weighted regression, and α's follows from a second one."""

    vectors: Vectors
    y: Floats
    weights: Floats
    codes: Array  # the gamma functions need only the outcome's distinct values
    counts: Floats

    def at(self, coefficients: Array, index: Floats, alpha: float) -> _Point:
        y, weights, size, special = self.y, self.weights, 1 / alpha, scipy.special
        excess = alpha * POISSON.mean(index)
        log_spread, share = np.log1p(excess), excess / (1 + excess)
        score, distinct = y - (y + size) * share, self.counts + size
        curvature = (y + size) * share / (1 + excess)
        totals = np.bincount(self.codes, weights)
        gammas = special.gammaln(distinct) - special.gammaln(size) + self.counts * math.log(alpha)
        loglik = totals @ gammas + weights @ (y * index - (y + size) * log_spread)
        of_size = size * (log_spread - (special.digamma(distinct) - special.digamma(size))[self.codes])
        bend = size**2 * totals @ (special.polygamma(1, size) - special.polygamma(1, distinct))
        information = bend + weights @ (of_size + curvature - 2 * size * share)
        cross = curvature - size * share
        score, curvature, alpha_score, cross = (weights * x for x in (score, curvature, of_size + score, cross))
        return _Point(coefficients, index, alpha, loglik, score, curvature, alpha_score, cross, information)

    def step(self, point: _Point) -> _Step:
        weights = point.curvature + 1e-200
        found, of_alpha = (self.vectors.regress(each / weights, weights) for each in (point.score, point.cross))
        moves, follows = found.fit(), of_alpha.fit()
        information = point.alpha_information - follows @ point.cross
        gradient = point.alpha_score.sum() - follows @ point.score
        change = float(np.clip(gradient / abs(information), -2, 2))
        length = (moves @ point.score + gradient * change) / self.weights.mean()  # squared, in standard errors
        return _Step(
            found, of_alpha, information, change, information > 0 and length < 1e-10, 1e-11 * abs(point.loglik)
        )

    def moved(self, point: _Point, step: _Step, share: float) -> _Point:
        direction = step.regression.solution.coefficients - step.change * step.of_alpha.solution.coefficients
        index = point.index + share * (step.regression.fit() - step.change * step.of_alpha.fit())
        return self.at(point.coefficients + share * direction, index, point.alpha * math.exp(share * step.change))


def fit(design: Design) -> Estimate:
    """Negative binomial regression of overdispersed counts, with any number of absorbed effects."""
    outcome = Outcome.of(design.equation.outcome, design.sample, POISSON)
    layout, poisson = maximise(design, outcome, POISSON)
    assert isinstance(layout.workspace, Workspace)
    y, mean, unit = layout.y, POISSON.mean(poisson.point.index), layout.workspace.mean_weight
    vectors = Vectors(layout.workspace, layout.columns)
    likelihood = _Likelihood(vectors, y, weights := vectors.of(layout.rows.weights, 1.0), *pd.factorize(y))
    alpha = weights @ ((y - mean) ** 2 - y) / (weights @ mean**2)  # it has the sign of α's score at zero
    if alpha * np.average(mean, weights=weights) < _LEAST_EXCESS:
        estimate = estimate_of(design, POISSON, outcome, layout, poisson)
        return _finished(replace(estimate, notes=[*estimate.notes, _AT_BOUNDARY]), layout, 0.0, 0.0)
    point, step = newton.maximise(likelihood, likelihood.at(poisson.point.coefficients, poisson.point.index, alpha))
    if not step.has_converged:
        raise EstimationError("The likelihood reached no maximum.", hint="Look for wild outliers, or use `poisson`.")
    found, residuals = step.regression, point.score / (point.curvature + 1e-200)
    scores = np.where(point.score == 0, 1e-150, point.score)  # α's score is given as a multiple of it
    at_maximum = Point(point.coefficients, point.index, point.loglik, point.curvature, residuals, 0)
    maximum = Maximum(at_maximum, point.curvature, found.solution, found.absorber, scores, found.summing, math.inf)
    estimate = _with_alpha(estimate_of(design, POISSON, outcome, layout, maximum), layout, point, step)
    return _finished(estimate, layout, point.alpha, 2 * (point.loglik - poisson.point.loglik) / unit)


def _with_alpha(estimate: Estimate, layout: Layout, point: _Point, step: _Step) -> Estimate:
    """The coefficients move with α's error too, as far as the best index follows it."""
    sandwich, (regressors,) = estimate.sandwich, estimate.sandwich.regressors
    along = np.append(-uncentring(layout.workspace, layout.columns) @ step.of_alpha.solution.coefficients, point.alpha)
    root = np.pad(regressors.root, [(0, 1), (0, 0)])
    whole_root = np.column_stack([root, along / math.sqrt(step.alpha_information)])
    sandwich = replace(
        sandwich,
        bread=np.column_stack([np.pad(sandwich.bread, [(0, 1), (0, 0)]), along / step.alpha_information]),
        columns=[*sandwich.columns, point.alpha_score / sandwich.multiplier - step.of_alpha.fit()],
        classical=Factored.of_root(math.sqrt(layout.workspace.mean_weight) * whole_root),
        regressors=(replace(regressors, root=root),),
    )
    coefficients = np.append(estimate.coefficients, point.alpha)
    return replace(
        estimate, names=[*estimate.names, "/alpha"], coefficients=coefficients, sandwich=sandwich, auxiliary=1
    )


def _finished(estimate: Estimate, layout: Layout, alpha: float, ratio: float) -> Estimate:
    count = layout.workspace.observations
    parameters = count - layout.workspace.df_resid(len(layout.columns)) + 1
    statistics = information_criteria(estimate.statistics["loglik"], parameters, count) | {"alpha": alpha}
    # Under the hypothesis α is on its boundary, and half of all samples give zero.
    pvalue = float(scipy.special.chdtrc(1, ratio)) / 2 if ratio > 0 else 1.0
    test = TabulatedTest("α is zero (likelihood ratio against Poisson)", ratio, 1, name="χ̄²(01)", probability=pvalue)

    def tests(result: Result) -> dict[str, Test]:
        return {"lr_alpha": test} if result.design.errors.kind == "iid" else {}

    return replace(
        estimate,
        title="Negative binomial",
        sandwich=replace(estimate.sandwich, conventions=replace(DEFAULTS, correction="groups"), leverage=None),
        statistics=statistics,
        shown={"alpha": "α", "loglik": "Log-likelihood"},
        extras=None,
        tests=tests,
    )


def _equation(written: Written, settings: Settings) -> str:
    return f"{POISSON.equation(written.outcome, written.index())}, with variance μ + αμ²"


register(
    Estimator(
        name="negbin",
        title="Negative binomial",
        usage="negbin(y ~ x1 + x2 | firm), cluster(firm)",
        fit=fit,
        options=options_of("nbreg", "offset", "singletons"),
        parts=("effects",),
        equation=_equation,
        weighted_errors=VcovSpec("hc1"),
    )
)
