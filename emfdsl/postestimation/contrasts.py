"""Differences among the adjusted means of a factor's levels, with p-values that hold for all of them at once."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from emfdsl.compiler.design import Variable
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.inference.tests import Test, critical_value, range_quantile, range_tail
from emfdsl.language import limits
from emfdsl.numerics.jit import Array
from emfdsl.postestimation.averages import Averager, Averages
from emfdsl.postestimation.estimate import Coefficients, TestDistribution
from emfdsl.postestimation.fit import AnyFit, Fit
from emfdsl.postestimation.hypotheses import joint_test
from emfdsl.postestimation.margins import Asked, by_level, equations, outcome_of, rows_of, tabulated
from emfdsl.postestimation.scenarios import Scenario, Scenarios

_METHODS = {"tukey": "Tukey's method", "bonferroni": "Bonferroni's bound", "sidak": "Šidák's bound", "none": ""}
_CONTRASTS: dict[str, Callable[[list[str], str], Any]] = {
    "reference": lambda names, reference: [(reference, name) for name in names if name != reference],
    "previous": lambda names, _: itertools.pairwise(names),
    "each": lambda names, _: itertools.combinations(names, 2),
    "mean": lambda names, _: (),
}


def contrasts(asked: Asked[AnyFit], against: str, adjust: str) -> AnyFit:
    if against not in _CONTRASTS:
        raise SpecError(f"Levels cannot be set against {against!r}.", hint=f"Choose from {listed(_CONTRASTS)}.")
    if not asked.variables:
        raise SpecError("Name the factor whose levels are compared.", hint='Write contrasts("g") or pairwise("g").')
    rows, notes = rows_of(
        asked, "pairwise" if against == "each" else "contrasts", functools.partial(_contrasts, against)
    )
    title = "Pairwise comparisons" if against == "each" else "Contrasts"
    reference = _adjustment(adjust, len(rows), _levels_in_pairs(asked, len(rows)) if against == "each" else None)
    if reference.method != "none" and len(rows) > 1:
        method = _METHODS[reference.method]
        notes.append(f"P-values and intervals hold for all {len(rows):,} comparisons at once, by {method}.")
    return tabulated(
        asked, title, rows, notes, f"Difference in {outcome_of(asked)}", reference=reference, tests=_all_zero
    )


def _levels_in_pairs(asked: Asked[AnyFit], pairs: int) -> int | None:
    """The number of levels, if the comparisons are all the pairs of just one factor."""
    factor = next(each for scenarios, _ in equations(asked, "pairwise") for each in scenarios.named(asked.variables))
    count = len(factor.levels) or 2
    return count if pairs == count * (count - 1) // 2 else None


def _all_zero(result: Fit) -> dict[str, Test]:
    try:
        return {"joint": joint_test(result, "All are zero", result.estimation.coefficients, None)}
    except EmfError:  # too few clusters for so many levels
        return {}


def _contrasts(
    against: str, scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable
) -> dict[str, Averages]:
    found = by_level(scenarios, averager, scenario, variable, is_compared=True)
    named = {variable.term(level): each for level, each in found.items()}
    if against == "mean":
        mean = functools.reduce(operator.add, named.values()) * (1 / len(named))
        return {f"{name} - mean": each - mean for name, each in named.items()}
    pairs = _CONTRASTS[against](list(named), variable.term(variable.reference or "0"))
    pairs = list(itertools.islice(pairs, limits.TERMS + 1))
    hint = "Compare with the reference level instead."
    limits.enforce(len(pairs) * scenarios.groups.count, limits.TERMS, "comparisons", None, hint)
    return {f"{later} - {earlier}": named[later] - named[earlier] for earlier, later in pairs}


def _adjustment(method: str, comparisons: int, levels: int | None) -> "_Adjusted":
    """`levels` is given where the comparisons are all the pairs among that many."""
    if method not in _METHODS:
        raise SpecError(f"There is no adjustment {method!r}.", hint=f"Choose from {listed(_METHODS)}.")
    if method == "tukey" and levels is None:
        method = "sidak"  # which needs no structure among the comparisons
    return _Adjusted(method, comparisons, levels or 0)


@dataclass(frozen=True)
class _Adjusted(TestDistribution):
    method: str
    comparisons: int
    levels: int

    def pvalues(self, result: Coefficients) -> Array:
        if self.method == "tukey":
            return range_tail(math.sqrt(2) * np.abs(self.statistics(result)), self.levels, result.covariance.df)
        alone = super().pvalues(result)
        if self.method == "sidak":
            return -np.expm1(self.comparisons * np.log1p(-np.minimum(alone, 1 - 1e-16)))
        return alone if self.method == "none" else np.minimum(1, self.comparisons * alone)

    def multiple(self, result: Coefficients, level: float) -> float:
        if self.method == "tukey":
            return range_quantile(level, self.levels, result.covariance.df) / math.sqrt(2)
        each = {"sidak": level ** (1 / self.comparisons), "bonferroni": 1 - (1 - level) / self.comparisons}
        return critical_value(each.get(self.method, level), result.covariance.df)
