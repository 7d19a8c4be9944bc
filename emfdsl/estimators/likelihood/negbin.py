"""`negbin`: counts whose variance is μ + αμ² (NB2). It starts from `poisson`'s fit, with the same effects."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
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
from emfdsl.numerics.sums import moments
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


class _Step(NamedTuple):
    direction: Array  # of the coefficients
    moves: Floats  # of the index
    change: float  # in log α
    has_converged: bool
    slack: float


class _Newton(NamedTuple):
    """The step for the index is a weighted regression, and α's follows from a second one."""

    weights: Floats
    of_scores: Regression
    of_cross: Regression  # of the cross-derivatives: how the best index falls as log α rises
    alpha_score: float  # once the index has followed, as is the next
    alpha_information: float


class _Likelihood:
    """The gamma functions need only the outcome's distinct values."""

    def __init__(self, layout: Layout) -> None:
        assert isinstance(layout.workspace, Workspace)
        self.vectors = Vectors(layout.workspace, layout.columns)
        self.y, self.weights = layout.y, self.vectors.of(layout.rows.weights, 1.0)
        self._counts = pd.unique(self.y)
        self._totals = np.bincount(pd.Index(self._counts).get_indexer(self.y), self.weights)

    def at(self, coefficients: Array, index: Floats, alpha: float) -> _Point:
        def of_block(y: Floats, weights: Floats, index: Floats) -> float:
            return weights @ (y * index - (y + 1 / alpha) * np.log1p(alpha * POISSON.mean(index)))

        gammas = _rise(scipy.special.gammaln, 1 / alpha, self._counts) + self._counts * math.log(alpha)
        loglik = self._totals @ gammas + sum(self.vectors.gathered(of_block, self.y, self.weights, index))
        return _Point(coefficients, index, alpha, loglik)

    def newton(self, point: _Point) -> _Newton:
        size, rows = 1 / point.alpha, (self.y, self.weights, point.index)
        weights, residuals, cross = self.vectors.mapped(partial(_working, size), 3, *rows)
        of_scores, of_cross = (self.vectors.regress(each, weights) for each in (residuals, cross))
        score, information = np.sum(self.vectors.gathered(partial(_of_alpha, size), *rows, of_cross.fit()), axis=0)
        of_gammas = -size * self._totals @ _rise(scipy.special.digamma, size, self._counts)
        bend = -(size**2) * self._totals @ _rise(partial(scipy.special.polygamma, 1), size, self._counts)
        return _Newton(weights, of_scores, of_cross, score + of_gammas, information + of_gammas + bend)

    def step(self, point: _Point) -> _Step:
        weights, of_scores, of_cross, score, information = self.newton(point)
        change, moves = float(np.clip(score / abs(information), -2, 2)), of_scores.fit()
        length = (moments(moves, weights)[1] + score * change) / self.weights.mean()  # squared, in standard errors
        moves -= change * of_cross.fit()
        direction = of_scores.solution.coefficients - change * of_cross.solution.coefficients
        return _Step(direction, moves, change, information > 0 and length < 1e-10, 1e-11 * abs(point.loglik))

    def moved(self, point: _Point, step: _Step, share: float) -> _Point:
        alpha = point.alpha * math.exp(share * step.change)
        return self.at(point.coefficients + share * step.direction, point.index + share * step.moves, alpha)

    def alpha_scores(self, point: _Point) -> Floats:
        return self.vectors.mapped(partial(_alpha_scores, 1 / point.alpha), 1, self.y, self.weights, point.index)[0]


def _rise(function: Callable[[Array | float], Array], size: float, counts: Floats) -> Array:
    return function(counts + size) - function(size)


def _local(size: float, y: Floats, index: Floats) -> tuple[Array, Array, Array, Array]:
    """The share of the variance that is excess, the score and curvature in the index, and log(1 + αμ). Size is 1/α."""
    excess = POISSON.mean(index) / size
    share = excess / (1 + excess)
    return share, y - (y + size) * share, (y + size) * share / (1 + excess) + 1e-200, np.log1p(excess)


def _working(size: float, y: Floats, weights: Floats, index: Floats) -> tuple[Array, Array, Array]:
    share, score, curvature, _ = _local(size, y, index)
    return weights * curvature, score / curvature, 1 - size * share / curvature


def _alpha_scores(size: float, y: Floats, weights: Floats, index: Floats) -> tuple[Array]:
    _, score, _, log_spread = _local(size, y, index)
    return (weights * (score + size * (log_spread - _rise(scipy.special.digamma, size, y))),)


def _of_alpha(size: float, y: Floats, weights: Floats, index: Floats, follows: Floats) -> tuple[float, float]:
    """The score and information in log α, less the gamma functions' parts."""
    share, score, curvature, log_spread = _local(size, y, index)
    cross = curvature - size * share
    information = size * (log_spread - share) + (1 - follows) * cross
    return weights @ (size * log_spread + (1 - follows) * score), weights @ information


def fit(design: Design) -> Estimate:
    """Negative binomial regression of overdispersed counts, with any number of absorbed effects."""
    outcome = Outcome.of(design.equation.outcome, design.sample, POISSON)
    layout, poisson = maximise(design, outcome, POISSON)
    if not (alpha := _moment_estimate(layout, POISSON.mean(poisson.point.index))):
        estimate = estimate_of(design, POISSON, outcome, layout, poisson)
        return _finished(replace(estimate, notes=[*estimate.notes, _AT_BOUNDARY]), layout, 0.0, 0.0)
    start, restricted = (poisson.point.coefficients, poisson.point.index, alpha), poisson.point.loglik
    del poisson  # whose vectors take as much room as the columns
    likelihood = _Likelihood(layout)
    point, step = newton.maximise(likelihood, likelihood.at(*start))
    if not step.has_converged:
        raise EstimationError("The likelihood reached no maximum.", hint="Look for wild outliers, or use `poisson`.")
    del start, step
    last = likelihood.newton(point)
    found, weights = last.of_scores, last.weights
    scores = found.scores()
    scores[scores == 0] = 1e-150  # α's score is given as a multiple of it
    at_maximum = Point(point.coefficients, point.index, point.loglik, weights, found.solution.residuals, 0)
    maximum = Maximum(at_maximum, weights, found.solution, found.absorber, scores, found.summing, math.inf)
    estimate = estimate_of(design, POISSON, outcome, layout, maximum)
    estimate = _with_alpha(estimate, layout, point.alpha, likelihood.alpha_scores(point), last)
    return _finished(estimate, layout, point.alpha, 2 * (point.loglik - restricted) / layout.workspace.mean_weight)


def _moment_estimate(layout: Layout, mean: Floats) -> float:
    """Of α, from Poisson's means. It has the sign of α's score at zero, so where that is not positive, α is zero."""
    weights, y = layout.sample.weights(layout.rows.weights), layout.y
    (total, squares), excess = moments(mean, weights), moments(y - mean, weights)[1] - moments(y, weights)[0]
    return excess / squares if excess > _LEAST_EXCESS * total else 0.0


def _with_alpha(estimate: Estimate, layout: Layout, alpha: float, scores: Floats, last: _Newton) -> Estimate:
    """The coefficients move with α's error too, as far as the best index follows it."""
    sandwich, (regressors,) = estimate.sandwich, estimate.sandwich.regressors
    along = np.append(-uncentring(layout.workspace, layout.columns) @ last.of_cross.solution.coefficients, alpha)
    root = np.pad(regressors.root, [(0, 1), (0, 0)])
    whole_root = np.column_stack([root, along / math.sqrt(last.alpha_information)])
    sandwich = replace(
        sandwich,
        bread=np.column_stack([np.pad(sandwich.bread, [(0, 1), (0, 0)]), along / last.alpha_information]),
        columns=[*sandwich.columns, scores / sandwich.multiplier - last.of_cross.fit()],
        classical=Factored.of_root(math.sqrt(layout.workspace.mean_weight) * whole_root),
        regressors=(replace(regressors, root=root),),
    )
    coefficients = np.append(estimate.coefficients, alpha)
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
