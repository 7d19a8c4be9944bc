"""Coefficients as odds ratios and rate ratios."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.numerics.jit import Array
from emfdsl.results.after.derived import derived
from emfdsl.results.charts import Chart, Series
from emfdsl.results.reference import Reference
from emfdsl.results.result import Result

if TYPE_CHECKING:
    from emfdsl.results.coefficients import Coefficients


@dataclass(frozen=True)
class _OnLogScale(Reference):
    """A ratio is tested against one, and its interval is that of its logarithm."""

    def statistics(self, result: "Coefficients") -> Array:
        ratios = result.estimation.coefficients
        return np.log(ratios) * ratios / result.covariance.errors

    def bounds(self, result: "Coefficients", level: float) -> tuple[Array, Array]:
        ratios = result.estimation.coefficients
        with np.errstate(over="ignore"):
            factor = np.exp(self.multiple(result, level) * result.covariance.errors / ratios)
        return ratios / factor, ratios * factor


def exponentiated(title: str, result: Result) -> Result:
    (index,) = result.estimation.indices
    names = result.estimation.names[index.places]
    ratios = np.exp(np.clip(result.estimation.coefficients[index.places], -300, 300))
    jacobian = ratios[:, None] * np.eye(len(result.estimation.names))[index.places]
    facts = {**result.estimation.facts, "Tests": "of a ratio of one"}
    plots = {"ratios": _chart}
    return derived(result, title, names, ratios, jacobian, reference=_OnLogScale(), facts=facts, plots=plots)


def _chart(result: Result) -> list[Chart]:
    tidy = result.tidy().drop("Intercept", errors="ignore") if len(result.coef()) > 1 else result.tidy()
    dots = Series("dots", list(tidy.index), tidy["estimate"], tidy["lower"], tidy["upper"])
    return [Chart(result.about.outcome, "", result.about.title, [dots], y_rules=[1], sideways=True)]


odds_ratios = functools.partial(exponentiated, "Odds ratios")
_rate_ratios = functools.partial(exponentiated, "Rate ratios")
METHODS = {"Logit": {"odds_ratios": odds_ratios}, "Poisson": {"odds_ratios": _rate_ratios, "rate_ratios": _rate_ratios}}
