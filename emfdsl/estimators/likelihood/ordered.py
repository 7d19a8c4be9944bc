"""`ologit` and `oprobit`: P(y ≤ j) = F(cut j − xβ), for an outcome whose levels have an order (McCullagh, 1980)."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emfdsl.compiler.design import Design
from emfdsl.data.columns import Labels
from emfdsl.errors import DataError, listed
from emfdsl.estimators.glm.estimator import odds_ratios
from emfdsl.estimators.glm.families import LOGIT, PROBIT, Family
from emfdsl.estimators.likelihood.core import (
    Basis,
    Index,
    Likelihood,
    Local,
    Stratum,
    against_shares,
    options_of,
    totals_of,
)
from emfdsl.estimators.likelihood.rows import Levels, LevelsFit, probability_charts
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.expressions.values import Factor
from emfdsl.inference.tests import Test
from emfdsl.language.options import Settings, VcovSpec
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import Link
from emfdsl.results.result import Result

_MOST_LEVELS = 500


def fit_logit(design: Design) -> Estimate:
    """Ordered logit, or proportional odds. The outcome is numbers, or categories with a declared order."""
    return _fit(design, LOGIT)


def fit_probit(design: Design) -> Estimate:
    """Ordered probit. The outcome is numbers, or categories with a declared order."""
    return _fit(design, PROBIT)


def _fit(design: Design, family: Family) -> Estimate:
    levels = Levels.of(design, _MOST_LEVELS)
    _refuse_unordered(design, levels.names)
    basis = Basis.of(design, design.equation.terms, levels.sample, has_cuts=True)
    count, totals = len(basis), totals_of(levels.strata, basis.weights)
    index, (lowest, *middle, highest) = Index(0, basis), levels.strata
    cuts = [Index(count + place) for place in range(len(totals) - 1)]
    strata = [
        Stratum(lowest, (index, cuts[0]), partial(_outermost, family, 1.0)),
        *(Stratum(rows, (index, *cuts[j : j + 2]), partial(_between, family)) for j, rows in enumerate(middle)),
        Stratum(highest, (index, cuts[-1]), partial(_outermost, family, -1.0)),
    ]
    start = np.append(np.zeros(count), family.index(np.cumsum(totals)[:-1] / totals.sum()))
    maximum = Likelihood(strata, basis.weights, len(start)).maximise(start)
    jacobian = np.eye(len(start))
    jacobian[:count, :count], jacobian[count:, :count] = basis.to_written[1:], -basis.to_written[0]
    values = jacobian @ maximum.point.parameters
    names = [*(column.name for column in basis.columns), *(f"cut{place + 1}" for place in range(len(cuts)))]
    estimate = maximum.estimate(f"Ordered {family.title.lower()}", levels.sample, _named(names, values), jacobian)
    edges = [-np.inf, *values[count:], np.inf]
    links = [_Level(family, edges[j], edges[j + 1], count + j - 1) for j in range(len(totals))]
    indices = (
        basis.predictor(design.equation.outcome, links={"response": link}, equation=name)
        for name, link in zip(levels.names, links, strict=True)
    )
    return replace(
        against_shares(estimate, totals),
        notes=levels.notes(design) + basis.notes + estimate.notes,
        facts={"Order": " < ".join(levels.names if len(totals) <= 12 else [*levels.names[:3], "…", levels.names[-1]])},
        rows=LevelsFit(
            levels,
            partial(
                _probabilities,
                links,
                basis,
                maximum.point.parameters[:count],
                values[count] - maximum.point.parameters[count],
            ),
        ),
        indices=() if maximum.flat.size else tuple(indices),
        plots={} if maximum.flat.size else {"probability": probability_charts},
        methods={"odds_ratios": odds_ratios} if family is LOGIT and count and not maximum.flat.size else {},
        tests=partial(_slopes_are_zero, names[:count]),
        tests_slopes=False,
    )


def _named(names: list[str], values: Array) -> dict[str, float]:
    if len(set(names)) < len(names):
        raise DataError("A column has the name of a cut point, such as `cut1`.", hint="Write it inside `I()`.")
    return dict(zip(names, values, strict=True))


def _refuse_unordered(design: Design, names: list[str]) -> None:
    outcome = design.equation.outcome
    if isinstance(design.scope.value(outcome), Labels | Factor):
        labels = design.scope.labels(outcome)
        if not labels.ordered and labels.levels.dtype.kind in "OU":
            steps = f'ifelse({outcome} == "{names[0]}", 1, ifelse({outcome} == "{names[1]}", 2, …))'
            hint = f"Make it an ordered categorical, or number its levels from the lowest: `{steps}`."
            raise DataError(
                f"`{outcome}` is text, whose levels ({listed(names, 6)}) have no order.", outcome.span, hint
            )


def _outermost(family: Family, side: float, rows: slice, index: Array, cut: float) -> Local:
    """A binary model's success, for lying below the first cut or, on the side -1, above the last."""
    loglik, score, curvature = family.of_success(side * (cut - index))
    return Local(loglik, (-side * score, side * score), {(0, 0): curvature, (1, 0): -curvature, (1, 1): curvature})


def _between(family: Family, rows: slice, index: Array, lower: float, upper: float) -> Local:
    probability = _Level(family, lower, upper, 0).mean(index)
    (below, below_change), (above, above_change) = (family.density_and_change(cut - index) for cut in (lower, upper))
    below, above = below / probability, above / probability
    of_lower, of_upper, of_both = (
        below**2 + below_change / probability,
        above**2 - above_change / probability,
        below * above,
    )
    information = {
        (0, 0): of_lower + of_upper - 2 * of_both,
        (1, 0): of_both - of_lower,
        (2, 0): of_both - of_upper,
        (1, 1): of_lower,
        (2, 1): -of_both,
        (2, 2): of_upper,
    }
    return Local(np.log(probability), (below - above, -below, above), information)


@dataclass(frozen=True)
class _Level(Link):
    """The probability of lying between two cuts. `place` is the lower one's among the coefficients."""

    family: Family
    lower: float
    upper: float
    place: int
    is_monotone = False

    def mean(self, index: Array) -> Array:
        side = np.where(index > self.lower, 1.0, -1.0)  # in the tail where the two terms are small
        return side * (self.family.mean(side * (self.upper - index)) - self.family.mean(side * (self.lower - index)))

    def slope(self, index: Array) -> Array:
        return self.family.slope(self.lower - index) - self.family.slope(self.upper - index)

    def curvature(self, index: Array) -> Array:
        ends = ((-1, self.lower), (1, self.upper))
        return sum((sign * self.family.curvature(cut - index) for sign, cut in ends if np.isfinite(cut)), 0 * index)

    def neighbours(self) -> list[tuple[int, float, Link, Link]]:
        half = 1e-5
        found: list[tuple[int, float, Link, Link]] = [
            (self.place, 2 * half, replace(self, lower=self.lower + half), replace(self, lower=self.lower - half)),
            (self.place + 1, 2 * half, replace(self, upper=self.upper + half), replace(self, upper=self.upper - half)),
        ]
        return list(itertools.compress(found, np.isfinite([self.lower, self.upper])))


def _probabilities(links: list[_Level], basis: Basis, parameters: Array, origin: float) -> Matrix:
    index = basis.index(parameters) + origin
    return np.array([link.mean(index) for link in links])


def _slopes_are_zero(slopes: list[str], result: Result) -> dict[str, Test]:
    places = [j for j, name in enumerate(result.estimation.names) if name in slopes]
    return {"chi2": result.reference.test_of_slopes(result, places)} if places else {}


def _equation(family: Family, written: Written, settings: Settings) -> str:
    return f"P({written.outcome} ≤ j) = {family.mean_name}(cut[j] − ({written.index(intercept='')}))"


for _name, _family, _fit_one in [("ologit", LOGIT, fit_logit), ("oprobit", PROBIT, fit_probit)]:
    register(
        Estimator(
            name=_name,
            title=f"Ordered {_family.title.lower()}",
            usage=f"{_name}(rating ~ x1 + x2), cluster(firm)",
            fit=_fit_one,
            options=options_of(_name),
            plots=("probability",),
            equation=partial(_equation, _family),
            weighted_errors=VcovSpec("hc1"),
        )
    )
