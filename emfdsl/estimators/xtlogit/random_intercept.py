"""The logit with a normal intercept for each entity, and what Hausman's test needs to compare it with the conditional.

The intercepts are integrated out by adaptive Gauss-Hermite quadrature, with as many points as it turns out to need.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.columns import INTERCEPT, fill
from emfdsl.compiler.design import Design
from emfdsl.errors import EmfError, EstimationError, SpecError
from emfdsl.estimators.entities import are_constant, entity_means
from emfdsl.estimators.glm.estimator import BINARY_METHODS, BINARY_PLOTS, binary_extras
from emfdsl.estimators.glm.families import LOGIT
from emfdsl.estimators.likelihood_ratio import refuse_other_data
from emfdsl.estimators.xtlogit.histories import (
    Histories,
    Orthonormal,
    Probabilities,
    as_estimate,
    as_written,
    sandwich_of,
)
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import TabulatedTest, Test, information_criteria
from emfdsl.numerics.jit import UNWEIGHTED, Array, MatrixOut, Rows
from emfdsl.numerics.least_squares import measure, solve
from emfdsl.numerics.newton import Derivatives, maximise_smooth
from emfdsl.numerics.panel_logit import add_integrated_terms, average_logistic, find_modes
from emfdsl.numerics.sums import group_sums
from emfdsl.postestimation.estimate import Coefficients, Estimate, Extras, TestDistribution
from emfdsl.postestimation.index import Link
from emfdsl.results.result import Result

_POINTS = (8, 16, 32, 64, 128, 256, 512, 1024)
_AGREEMENT = 3e-3  # between two rules: in the log-likelihood, and in standard errors of the parameters
_LEAST_SIGMA, _LARGEST_SIGMA = 1e-4, 50
SIGMA = "sigma_u"
_LOGISTIC_VARIANCE = math.pi**2 / 3
_AT_BOUNDARY = "The likelihood is highest where the entity effects do not vary, so σ is zero: this is the pooled logit."


def fit_random_intercept(design: Design) -> Estimate:
    histories = Histories.of(design, within=False)
    _refuse_unfit(histories)
    point, sigma, effects, points = _maximise(histories, np.append(histories.start, 1.0))
    count = len(histories.columns)
    averaged = _Averaged(sigma, count) if sigma else LOGIT
    estimate = as_estimate(
        "Random-intercept logit",
        design,
        Probabilities.through(averaged, histories, point.parameters[:count], effects),
        point,
        links={"averaged": averaged, "zero_effect": LOGIT},
        statistics=information_criteria(point.loglik, count + 1, len(histories.y)) | {SIGMA: sigma, "rho": _rho(sigma)},
        shown={"loglik": "Log-likelihood", "rho": "ρ"},
    )
    methods = estimate.methods | BINARY_METHODS
    estimate = replace(estimate, tests=_tests, tests_slopes=False, methods=methods, plots=BINARY_PLOTS)
    if not sigma:
        return replace(estimate, notes=[*estimate.notes, _AT_BOUNDARY], extras=binary_extras)
    facts = estimate.facts | {"Quadrature": f"adaptive Gauss-Hermite, {points} points"}
    return replace(estimate, names=[*estimate.names, SIGMA], facts=facts, extras=_extras, reference=_WithSigma())


def _refuse_unfit(histories: Histories) -> None:
    if any(column.name == SIGMA for column in histories.columns):
        raise SpecError(f"`{SIGMA}` is the name of the effects' standard deviation.", hint=f"Write `I({SIGMA})`.")
    if (group_sums([histories.y], histories.entities)[0] % histories.entities.sizes == 0).all():
        cause = f"`{histories.outcome.written}` varies within no `{histories.entity}`, so the effects are infinite."
        raise EstimationError(cause, hint=f"Use `logit(...), cluster({histories.entity})`.")


class _Integrated(NamedTuple):
    point: Derivatives  # σ is its last parameter, or is zero and left out
    sigma: float
    effects: Array  # each entity's most likely one
    points: int


class _Quadrature:
    """The likelihood under one rule. It is even and smooth in σ, so that zero is an ordinary place to arrive at."""

    def __init__(self, histories: Histories, points: int) -> None:
        nodes, weights = scipy.special.roots_hermitenorm(points)
        nodes, weights = nodes[weights > 1e-100], weights[weights > 1e-100]
        self._histories = histories
        self._rule = np.array([nodes, np.log(weights / math.sqrt(2 * math.pi)) + nodes**2 / 2])
        self.peaks = np.zeros((histories.entities.count, 2))

    def at(self, parameters: Array) -> Derivatives:
        histories, sigma = self._histories, abs(float(parameters[-1]))
        x, y, index = histories.x.values, histories.y, histories.index(parameters[:-1])

        def add_terms(block: slice, starts: Rows, scores: MatrixOut, information: MatrixOut) -> float:
            find_modes(starts, y, index, sigma, peaks := self.peaks[block])
            return add_integrated_terms(
                starts, histories.counts[block], x, y, index, sigma, peaks, self._rule, scores, information
            )

        return Derivatives(np.append(parameters[:-1], sigma), *histories.summed(add_terms, len(parameters)))


def _maximise(histories: Histories, start: Array) -> _Integrated:
    """The points are doubled until that changes nothing."""
    coarse = None
    for points in _POINTS:
        likelihood = _Quadrature(histories, points)
        point, converged = maximise_smooth(likelihood.at, start)
        sigma = float(point.parameters[-1])
        if converged and sigma < _LEAST_SIGMA:
            return _pooled(histories, point)
        if converged and coarse and _agree(coarse, point):
            return _Integrated(point, sigma, sigma * likelihood.peaks[:, 0], points)
        coarse = point if converged else None
        start = point.parameters if sigma < _LARGEST_SIGMA else start
    cause = f"The likelihood reached no maximum: the effects of `{histories.entity}` keep growing."
    raise EstimationError(cause, hint="With the regressors, they predict the outcome all but perfectly. Use model=pa.")


def _agree(coarse: Derivatives, fine: Derivatives) -> bool:
    move = fine.parameters - coarse.parameters
    return max(abs(fine.loglik - coarse.loglik), math.sqrt(move @ fine.information @ move)) < _AGREEMENT


def _pooled(histories: Histories, near: Derivatives) -> _Integrated:
    """At σ = 0 its score vanishes for every entity, so it has no error and leaves the others' alone."""
    point = Derivatives(near.parameters[:-1], near.loglik, near.scores[:, :-1], near.information[:-1, :-1])
    return _Integrated(point, 0.0, np.zeros(histories.entities.count), 0)


@dataclass(frozen=True)
class _Averaged(Link):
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


@dataclass(frozen=True)
class _WithSigma(TestDistribution):
    """Zero is the edge of σ's range: it has no z test, and its interval is that of its logarithm."""

    def statistics(self, result: Coefficients) -> Array:
        return np.append(super().statistics(result)[:-1], np.nan)

    def bounds(self, result: Coefficients, level: float) -> tuple[Array, Array]:
        (lower, upper), sigma = super().bounds(result, level), result.estimation.coefficients[-1]
        factor = math.exp(min(upper[-1] / sigma - 1, 300))
        lower[-1], upper[-1] = sigma / factor, sigma * factor
        return lower, upper


def _rho(sigma: float) -> float:
    return sigma**2 / (sigma**2 + _LOGISTIC_VARIANCE)


def _extras(result: Result) -> Extras:
    sigma, error, lower, upper = result.coefficients().loc[SIGMA, ["estimate", "se", "lower", "upper"]]
    rho = _rho(sigma)
    row = {"estimate": rho, "se": 2 * rho * (1 - rho) * error / sigma, "lower": _rho(lower), "upper": _rho(upper)}
    found = binary_extras(result)
    table = {"The effects' share of the latent variance": pd.DataFrame(row, ["rho"])}
    return replace(found, statistics={"sigma_u_se": error, "rho_se": row["se"], **found.statistics}, tables=table)


def _tests(result: Result) -> dict[str, Test]:
    estimate, histories = result.estimation, result.estimation.details
    gain = estimate.statistics["loglik"] - histories.ordinary_loglik
    ratio = max(0.0, 2 * gain) if SIGMA in estimate.names else 0.0
    # Under the hypothesis σ is on its boundary, and half of all samples give zero (Self and Liang, 1987).
    pvalue = float(scipy.special.chdtrc(1, ratio)) / 2 if ratio else 1.0
    hypothesis = "ρ is zero (likelihood ratio against the pooled logit)"
    tests: dict[str, Test] = {"lr_rho": TabulatedTest(hypothesis, ratio, 1, name="χ̄²(01)", probability=pvalue)}
    if not (slopes := [j for j, column in enumerate(histories.columns) if column.parts]):
        return tests
    return {"chi2": result.reference.test_of_slopes(result, slopes)} | tests


def refuse_other_logit(fixed: Result, random: Result) -> None:
    mixed = random.estimation.details
    hint = "Fit one formula both ways. Only regressors that are constant over time may be left out of `model=fe`."
    parts = [
        (x.estimation.details.outcome, x.design.settings.offset, x.estimation.details.entity) for x in (fixed, random)
    ]
    if parts[0] != parts[1]:
        raise EmfError("The two models differ in their outcome, offset or entity.", hint=hint)
    refuse_other_data(fixed.design, random.design, (fixed.design.sample, random.design.sample))
    terms = [set(each.design.equation.terms.terms) for each in (fixed, random)]
    left_out = [x for x in mixed.columns if {part.node for part in x.parts} in map(set, terms[1] - terms[0])]
    if not terms[0] <= terms[1] or not are_constant(left_out, mixed.sample, mixed.entity):
        raise EmfError("The two models differ in their regressors.", hint=hint)


def slopes_correspond(fixed: Result, random: Result) -> bool:
    """Whether a name means one slope in both. It does not where the conditional logit lost a varying column."""
    within, mixed = fixed.estimation.details, random.estimation.details
    others = [column for column in mixed.columns if column not in within.columns]
    is_subset = bool(within.columns) and set(within.columns) <= set(mixed.columns)
    return is_subset and are_constant(others, mixed.sample, mixed.entity)


def with_means(random: Result) -> tuple[Array, Sandwich, Array]:
    """The fit with each regressor's entity mean added: its coefficients, their sandwich, and which are those means."""
    histories: Histories = random.estimation.details
    entities, count = histories.entities, len(histories.columns)
    matrix = fill(histories.columns, histories.sample)
    negligible = measure(matrix, UNWEIGHTED, centre=False).negligible()
    matrix = np.vstack([matrix, entity_means(matrix, entities)[:, entities.values]])
    kept = solve(
        matrix, histories.y, UNWEIGHTED, np.append(np.zeros(count), negligible + 1e-20 * len(histories.y))
    ).kept
    x = Orthonormal.of(matrix[kept], histories.weights, INTERCEPT in histories.columns)
    start = x.from_written(np.append(random.estimation.coefficients[:count], np.zeros(len(kept) - count)))
    histories = replace(histories, x=x)
    try:
        point = _maximise(histories, np.append(start, max(0.5, random.estimation.statistics["sigma_u"]))).point
    except EstimationError:
        cause = "With the regressors' entity means the outcome is perfectly predicted, so they cannot be tested."
        raise EstimationError(cause, hint="The test needs more entities, or fewer regressors.") from None
    places = np.arange(len(point.parameters))
    return as_written(histories, point), sandwich_of(histories, point), (count <= places) & (places < len(kept))
