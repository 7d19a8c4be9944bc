"""`tobit`: a normal regression whose outcome is seen only between limits (Tobin, 1958)."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.design import Design
from emfdsl.errors import DataError, EstimationError, SpecError
from emfdsl.estimators.glm.families import PROBIT
from emfdsl.estimators.likelihood.core import (
    Basis,
    Index,
    Likelihood,
    Local,
    Stratum,
    by_stratum,
    options_of,
    totals_of,
)
from emfdsl.estimators.likelihood.rows import MeanFit
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.language.arguments import as_number
from emfdsl.language.options import OptionRule, Settings, VcovSpec
from emfdsl.language.spec import Option, Spec
from emfdsl.numerics.jit import Array, Floats
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import Link

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def fit(design: Design) -> Estimate:
    """Censored regression. Values at or beyond `lower` or `upper` are known only to lie there.

    The coefficients are those of the latent outcome. `predict` and `margins` are of the censored one.
    """
    outcome, (lower, upper) = design.equation.outcome, (design.settings.own[each] for each in ("lower", "upper"))
    y = design.sample.numbers(outcome)
    sample, strata = by_stratum(design.sample, (y <= lower) + 2 * (y >= upper), 3)
    refuse_extreme(y := np.clip(sample.numbers(outcome), lower, upper))
    if not (strata[0].stop and np.ptp(y[strata[0]])):
        hint = "Check `lower` and `upper`. For an outcome that takes two values, use `probit`."
        raise DataError(f"`{outcome}` has fewer than two values between the limits.", outcome.span, hint)
    basis = Basis.of(design, design.equation.terms, sample)
    origin, unit = y.mean() if design.equation.terms.intercept else 0.0, y.std()
    y, count = (y - origin) / unit, len(basis)
    # In Olsen's (1978) parameters, β/σ and 1/σ, the likelihood is concave.
    indices, (seen, below, above) = (Index(0, basis), Index(count)), strata
    forms = [
        Stratum(seen, indices, partial(_seen, y)),
        Stratum(below, indices, partial(_censored, 1.0, y)),
        Stratum(above, indices, partial(_censored, -1.0, y)),
    ]
    likelihood = Likelihood(forms, basis.weights, count + 1)
    start = basis.fit_to(y)
    if (spread := np.sqrt(np.mean((y - basis.index(start)) ** 2))) < 1e-7:
        raise EstimationError(f"The terms fit `{outcome}` perfectly, so σ is zero.", hint="Look for an identity.")
    maximum = likelihood.maximise(np.append(start, 1) / spread)
    scaled, precision = maximum.point.parameters[:-1], maximum.point.parameters[-1]
    sigma = unit / precision
    values = np.append(basis.to_written @ scaled * sigma, sigma)
    jacobian = np.column_stack([np.vstack([basis.to_written * sigma, np.zeros(count)]), -values / precision])
    values[0] += origin
    names = [*(column.name for column in basis.columns), "/sigma"]
    totals = totals_of(strata, basis.weights)
    maximum = maximum.shifted(-totals[0] * math.log(unit))
    estimate = maximum.estimate("Tobit", sample, dict(zip(names, values, strict=True)), jacobian, auxiliary=1)
    index = basis.predictor(outcome, links={"response": _CensoredMean(lower, upper, sigma, count)})
    censored = dict(zip(("below", "above"), totals_of(strata[1:], sample.weights(sample.frequencies)), strict=True))
    sides = [side for side, limit in (("below", lower), ("above", upper)) if math.isfinite(limit)]
    shown = {f"censored_{side}": f"Rows censored {side}" for side in sides}
    idle = [
        f"No row is censored {side}. If the limit was rounded, round it inward." for side in sides if not censored[side]
    ]
    return replace(
        estimate,
        statistics=estimate.statistics | {"sigma": sigma} | {f"censored_{side}": n for side, n in censored.items()},
        shown=shown | {"sigma": "σ"} | estimate.shown,
        notes=basis.notes + estimate.notes + idle,
        details=_Limits((lower, upper)),
        facts=_describe(design.spec, design.settings),
        rows=MeanFit(index, values),
        indices=() if maximum.flat.size else (index,),
    )


class _Limits(NamedTuple):
    """For `lrtest`: a likelihood under other limits is of other data."""

    likelihood_kind: tuple[float, float]

    def is_within(self, other: "_Limits") -> bool:
        return True


def _seen(y: Floats, rows: slice, index: Array, precision: float) -> Local:
    own = y[rows]
    residuals = precision * own - index
    return Local(
        np.log(precision) - LOG_ROOT_TWO_PI - residuals**2 / 2,
        (residuals, 1 / precision - residuals * own),
        {(0, 0): np.ones(len(own)), (1, 0): -own, (1, 1): own**2 + precision**-2},
    )


def _censored(side: float, y: Floats, rows: slice, index: Array, precision: float) -> Local:
    """A probit's success, for lying below the limit or, on the side -1, above it."""
    limit = y[rows.start]
    loglik, score, curvature = PROBIT.of_success(side * (precision * limit - index))
    information = {(0, 0): curvature, (1, 0): -limit * curvature, (1, 1): limit**2 * curvature}
    return Local(loglik, (-side * score, side * limit * score), information)


@dataclass(frozen=True)
class _CensoredMean(Link):
    lower: float
    upper: float
    sigma: float
    place: int  # of σ, among the coefficients

    def mean(self, index: Array) -> Array:
        return np.clip(index, self.lower, self.upper) + self._pull(index, self.lower) - self._pull(index, self.upper)

    def slope(self, index: Array) -> Array:
        return PROBIT.mean((index - self.lower) / self.sigma) - PROBIT.mean((index - self.upper) / self.sigma)

    def curvature(self, index: Array) -> Array:
        return (
            PROBIT.slope((index - self.lower) / self.sigma) - PROBIT.slope((index - self.upper) / self.sigma)
        ) / self.sigma

    def neighbours(self) -> list[tuple[int, float, Link, Link]]:
        half = 1e-5 * self.sigma
        return [(self.place, 2 * half, replace(self, sigma=self.sigma + half), replace(self, sigma=self.sigma - half))]

    def _pull(self, index: Array, limit: float) -> Array | float:
        """How far the mean beyond a limit's kink lies from the kink itself."""
        if math.isinf(limit):
            return 0.0
        distance = np.abs(index - limit) / self.sigma
        return self.sigma * (PROBIT.slope(distance) - distance * scipy.special.ndtr(-distance))


def _read_limit(option: Option, rule: OptionRule) -> float:
    return as_number(rule.argument(option), f"`{rule.name}`")


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    lower, upper = settings.own["lower"], settings.own["upper"]
    if not lower < upper:
        raise SpecError("`lower` must be less than `upper`.", spec.span, "Write `lower=0, upper=1`.")
    limits = [f"{side} at {limit:g}" for side, limit in (("below", lower), ("above", upper)) if math.isfinite(limit)]
    return {"Censored": " and ".join(limits) or "nowhere, as neither `lower` nor `upper` is written"}


def _equation(written: Written, settings: Settings) -> str:
    return f"{written.outcome}* = {written.index('ε')}, with ε normal; it is seen only between the limits"


register(
    Estimator(
        name="tobit",
        title="Tobit",
        usage="tobit(y ~ x, lower=0, upper=1)",
        fit=fit,
        options=(
            OptionRule("lower", "lower=0", "values at or below this are censored", _read_limit, -math.inf),
            OptionRule("upper", "upper=1", "values at or above this are censored", _read_limit, math.inf),
            *options_of("tobit"),
        ),
        equation=_equation,
        describe=_describe,
        weighted_errors=VcovSpec("hc1"),
    )
)
