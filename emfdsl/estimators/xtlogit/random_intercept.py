"""The logit with a normal intercept for each entity."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError
from emfdsl.estimators.glm import binary
from emfdsl.estimators.glm.families import LOGIT
from emfdsl.estimators.xtlogit.estimates import Probabilities, as_estimate
from emfdsl.estimators.xtlogit.histories import Histories
from emfdsl.estimators.xtlogit.links import Averaged
from emfdsl.estimators.xtlogit.quadrature import maximise
from emfdsl.inference.tests import TabulatedTest, Test, information_criteria
from emfdsl.numerics.jit import Array
from emfdsl.numerics.sums import group_sums
from emfdsl.results.coefficients import Coefficients
from emfdsl.results.estimate import Estimate, Findings
from emfdsl.results.reference import Reference
from emfdsl.results.result import Result

SIGMA = "sigma_u"
_LOGISTIC_VARIANCE = math.pi**2 / 3
_AT_BOUNDARY = "The likelihood is highest where the entity effects do not vary, so σ is zero: this is the pooled logit."


@dataclass(frozen=True)
class _WithSigma(Reference):
    """Zero is the edge of σ's range: it has no z test, and its interval is that of its logarithm."""

    def statistics(self, result: Coefficients) -> Array:
        return np.append(super().statistics(result)[:-1], np.nan)

    def bounds(self, result: Coefficients, level: float) -> tuple[Array, Array]:
        (lower, upper), sigma = super().bounds(result, level), result.estimation.coefficients[-1]
        factor = math.exp(min(upper[-1] / sigma - 1, 300))
        lower[-1], upper[-1] = sigma / factor, sigma * factor
        return lower, upper


def fit(design: Design) -> Estimate:
    histories = Histories.of(design, within=False)
    _refuse_unfit(histories)
    point, sigma, effects, points = maximise(histories, np.append(histories.start, 1.0))
    count = len(histories.columns)
    averaged = Averaged(sigma, count) if sigma else LOGIT
    estimate = as_estimate(
        "Random-intercept logit",
        design,
        Probabilities.through(averaged, histories, point.parameters[:count], effects),
        point,
        links={"averaged": averaged, "zero_effect": LOGIT},
        statistics=information_criteria(point.loglik, count + 1, len(histories.y)) | {SIGMA: sigma, "rho": _rho(sigma)},
        shown={"loglik": "Log-likelihood", "rho": "ρ"},
    )
    methods = estimate.methods | binary.METHODS
    estimate = replace(estimate, tests=_tests, tests_slopes=False, methods=methods, plots=binary.PLOTS)
    if not sigma:
        return replace(estimate, notes=[*estimate.notes, _AT_BOUNDARY], findings=binary.findings)
    facts = estimate.facts | {"Quadrature": f"adaptive Gauss-Hermite, {points} points"}
    return replace(estimate, names=[*estimate.names, SIGMA], facts=facts, findings=_findings, reference=_WithSigma())


def _refuse_unfit(histories: Histories) -> None:
    if any(column.name == SIGMA for column in histories.columns):
        raise SpecError(f"`{SIGMA}` is the name of the effects' standard deviation.", hint=f"Write `I({SIGMA})`.")
    if (group_sums([histories.y], histories.entities)[0] % histories.entities.sizes == 0).all():
        cause = f"`{histories.outcome.written}` varies within no `{histories.entity}`, so the effects are infinite."
        raise EstimationError(cause, hint=f"Use `logit(...), cluster({histories.entity})`.")


def _rho(sigma: float) -> float:
    return sigma**2 / (sigma**2 + _LOGISTIC_VARIANCE)


def _findings(result: Result) -> Findings:
    sigma, error, lower, upper = result.coefficients().loc[SIGMA, ["estimate", "se", "lower", "upper"]]
    rho = _rho(sigma)
    row = {"estimate": rho, "se": 2 * rho * (1 - rho) * error / sigma, "lower": _rho(lower), "upper": _rho(upper)}
    found = binary.findings(result)
    table = {"The effects' share of the latent variance": pd.DataFrame(row, ["rho"])}
    return replace(found, statistics={"sigma_u_se": error, "rho_se": row["se"], **found.statistics}, tables=table)


def _tests(result: Result) -> dict[str, Test]:
    estimate, histories = result.estimation, result.estimation.details
    ratio = max(0.0, 2 * (estimate.statistics["loglik"] - histories.ordinary_loglik)) * (SIGMA in estimate.names)
    # Under the hypothesis σ is on its boundary, and half of all samples give zero (Self and Liang, 1987).
    pvalue = float(scipy.special.chdtrc(1, ratio)) / 2 if ratio else 1.0
    hypothesis = "ρ is zero (likelihood ratio against the pooled logit)"
    tests: dict[str, Test] = {"lr_rho": TabulatedTest(hypothesis, ratio, 1, name="χ̄²(01)", probability=pvalue)}
    if not (slopes := [j for j, column in enumerate(histories.columns) if column.parts]):
        return tests
    return {"chi2": result.reference.test_of_slopes(result, slopes)} | tests
