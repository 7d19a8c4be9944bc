"""Marginal effects, elasticities and adjusted means."""

from typing import TYPE_CHECKING

from emfdsl.compiler.design import Variable
from emfdsl.errors import SpecError, listed
from emfdsl.results.after.averages import Averager, Averages
from emfdsl.results.after.derived import refuse_too_many
from emfdsl.results.after.scales import logarithm_in
from emfdsl.results.after.scenarios import Scenario, Scenarios
from emfdsl.results.after.tabulating import Asked, by_group, by_level, equations, outcome_of, rows_of, tabulated

if TYPE_CHECKING:
    from emfdsl.results.result import Result


def margins(asked: Asked) -> "Result":
    rows, notes = rows_of(asked, "margins", _effects)
    title = "Marginal effects" if asked.at else "Average marginal effects"
    return tabulated(asked, title, rows, notes, f"Effect on {outcome_of(asked)}")


def elasticities(asked: Asked) -> "Result":
    rows, notes = rows_of(asked, "elasticities", _elasticity)
    written = [each.outcome for each in asked.result.estimation.indices]
    outcomes = [found.children[0] if (found := logarithm_in(each)) else each for each in written]
    return tabulated(asked, "Elasticities", rows, notes, f"Elasticity of {listed(dict.fromkeys(outcomes))}")


def means(asked: Asked) -> "Result":
    if asked.variables:
        rows, notes = rows_of(asked, "means", _means_by_level)
    else:
        rows, notes = [], []
        for scenarios, averager in equations(asked, "means"):
            for scenario in scenarios:
                rows += by_group(scenarios, scenario, {"": averager.mean(scenarios.supposing(scenario))})
                refuse_too_many(len(rows))
    return tabulated(asked, "Adjusted means", rows, notes, f"Mean of {outcome_of(asked)}")


def _effects(scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable) -> dict[str, Averages]:
    if not scenarios.is_discrete(variable):
        return {variable.name: _slope(scenarios, averager, scenario, variable)}
    found = by_level(scenarios, averager, scenario, variable, is_compared=True)
    reference = found.pop(variable.reference or "0")
    return {
        variable.term(level) if variable.levels else variable.name: each - reference for level, each in found.items()
    }


def _elasticity(
    scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable
) -> dict[str, Averages]:
    if variable.levels:
        return {}
    return {variable.name: _slope(scenarios, averager, scenario, variable, is_elasticity=True)}


def _slope(
    scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable, is_elasticity: bool = False
) -> Averages:
    if not scenarios.has_slope(variable):
        hint = f'Name the term itself, or compare values: means(at="{variable.node}=[1, 2]").'
        raise SpecError(f"`{variable.name}` enters only in steps, and so has no slope.", hint=hint)
    return averager.slope(scenarios.supposing(scenario), variable.node, is_elasticity)


def _means_by_level(
    scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable
) -> dict[str, Averages]:
    found = by_level(scenarios, averager, scenario, variable, is_compared=False)
    return {variable.term(level): each for level, each in found.items()}
