"""Differences among the adjusted means of a factor's levels."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from emfdsl.compiler.design import Variable
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.inference.tests import Test
from emfdsl.language import limits
from emfdsl.results.after.averages import Averager, Averages
from emfdsl.results.after.hypotheses import joint_test
from emfdsl.results.after.multiple import adjustment
from emfdsl.results.after.scenarios import Scenario, Scenarios
from emfdsl.results.after.tabulating import Asked, by_level, equations, outcome_of, rows_of, tabulated

if TYPE_CHECKING:
    from emfdsl.results.result import Result


def contrasts(asked: Asked, against: str, adjust: str) -> "Result":
    if against not in _CONTRASTS:
        raise SpecError(f"Levels cannot be set against {against!r}.", hint=f"Choose from {listed(_CONTRASTS)}.")
    if not asked.variables:
        raise SpecError("Name the factor whose levels are compared.", hint='Write contrasts("g") or pairwise("g").')
    rows, notes = rows_of(
        asked, "pairwise" if against == "each" else "contrasts", functools.partial(_contrasts, against)
    )
    title = "Pairwise comparisons" if against == "each" else "Contrasts"
    reference = adjustment(adjust, len(rows), _levels_in_pairs(asked, len(rows)) if against == "each" else None)
    notes += [reference.note] * bool(reference.note)
    return tabulated(
        asked, title, rows, notes, f"Difference in {outcome_of(asked)}", reference=reference, tests=_all_zero
    )


def _levels_in_pairs(asked: Asked, pairs: int) -> int | None:
    """The number of levels, if the comparisons are all the pairs of just one factor."""
    factor = next(each for scenarios, _ in equations(asked, "pairwise") for each in scenarios.named(asked.variables))
    count = len(factor.levels) or 2
    return count if pairs == count * (count - 1) // 2 else None


def _all_zero(result: "Result") -> dict[str, Test]:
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


_CONTRASTS: dict[str, Callable[[list[str], str], Any]] = {
    "reference": lambda names, reference: [(reference, name) for name in names if name != reference],
    "previous": lambda names, _: itertools.pairwise(names),
    "each": lambda names, _: itertools.combinations(names, 2),
    "mean": lambda names, _: (),
}
