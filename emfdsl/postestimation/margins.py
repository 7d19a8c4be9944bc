"""Marginal effects, elasticities, adjusted means and standardized coefficients.

The first three are tables of averages over the sample, with a row for each equation, variable, scenario and group.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.columns import Column, fill
from emfdsl.compiler.design import Variable
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.inference.averages import EffectGradients, Gradients
from emfdsl.numerics.least_squares import measure
from emfdsl.numerics.threads import serial_blas
from emfdsl.postestimation.averages import Averager, Averages, ChoiceAverager
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.fit import AnyFit, Fit, derived, indices_of, refuse_too_many
from emfdsl.postestimation.index import LinearPredictor, link_for, logarithm_in, refuse_joint
from emfdsl.postestimation.scenarios import At, Conditions, Names, Scenario, Scenarios


class Asked(NamedTuple, Generic[AnyFit]):
    """What every one of these verbs is given."""

    result: AnyFit
    variables: Names
    at: At
    by: Names
    scale: str | None


class Row(NamedTuple):
    term: str
    conditions: Conditions
    averages: Averages
    group: int  # which of them

    @property
    def name(self) -> str:
        where = _text(self.conditions)
        return f"{self.term} ({where})" if self.term and where else self.term or where or "mean"


# For a variable under one scenario: each term, with its averages by group.
Terms = Callable[[Scenarios, Averager, Scenario, Variable], dict[str, Averages]]


def margins(asked: Asked[AnyFit]) -> AnyFit:
    rows, notes = rows_of(asked, "margins", _effects)
    title = "Marginal effects" if asked.at else "Average marginal effects"
    return tabulated(asked, title, rows, notes, f"Effect on {outcome_of(asked)}")


def elasticities(asked: Asked[AnyFit]) -> AnyFit:
    rows, notes = rows_of(asked, "elasticities", _elasticity)
    written = [each.outcome for each in asked.result.estimation.indices]
    outcomes = [found.children[0] if (found := logarithm_in(each)) else each for each in written]
    return tabulated(asked, "Elasticities", rows, notes, f"Elasticity of {listed(dict.fromkeys(outcomes))}")


def means(asked: Asked[AnyFit]) -> AnyFit:
    if asked.variables:
        rows, notes = rows_of(asked, "means", _means_by_level)
    else:
        rows, notes = [], []
        for scenarios, averager in equations(asked, "means"):
            for scenario in scenarios:
                rows += _by_group(scenarios, scenario, {"": averager.mean(scenarios.supposing(scenario))})
                refuse_too_many(len(rows))
    return tabulated(asked, "Adjusted means", rows, notes, f"Mean of {outcome_of(asked)}")


def standardized(result: AnyFit) -> AnyFit:
    """The standard deviations are the sample's, and are taken as known."""
    estimate, weights = result.estimation, result.design.settings.weights
    indices, factors = indices_of(result, "standardized"), np.zeros(len(estimate.names))
    for index in indices:
        sample = index.sample
        own = sample.weights(weights)
        outcome = [Column.of(index.outcome)] if index.is_linear else []
        spreads = measure(fill([*index.columns, *outcome], sample), own, centre=True).spread
        unit = (
            spreads[-1] if outcome else (own.sum() / sample.observations if weights else 1) * (sample.observations - 1)
        )
        is_slope = [bool(column.parts) for column in index.columns]
        factors[index.places] = np.where(is_slope, np.sqrt(spreads[: len(index.columns)] / unit), 0)
    if not len(places := np.flatnonzero(factors)):
        raise EmfError("The model has no slope to standardize.")
    of_what = "standard deviations of the outcome" if indices[0].is_linear else "the index"
    return derived(
        result,
        "Standardized coefficients",
        [estimate.names[place] for place in places],
        (factors * estimate.coefficients)[places],
        np.diag(factors)[places],
        facts={"Quantity": f"{of_what.capitalize()}, for one standard deviation of each column"},
    )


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


def by_level(
    scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable, is_compared: bool
) -> dict[str, Averages]:
    if not scenarios.is_discrete(variable):
        raise SpecError(
            f"`{variable.name}` is continuous, and has no levels.", hint=f'Use at="{variable.node}=[1, 2]".'
        )
    refuse_too_many((len(variable.levels) - 1) * scenarios.groups.count)
    return {
        level: averager.mean(scenarios.supposing(scenario, {variable.node: value}), is_compared)
        for level, value in scenarios.levels(variable)
    }


def equations(asked: Asked[AnyFit], verb: str) -> Iterator[tuple[Scenarios, Averager]]:
    for own in indices_of(asked.result, verb, asked.scale):
        index = replace(own, any_sample=own.population) if own.population else own
        scenarios = Scenarios(asked.result, index, asked.at, asked.by)
        if verb == "means":
            scenarios.refuse_unknown_settings()
        refuse_joint(index, scale := _scale(asked), f"`{verb}`")
        yield (
            scenarios,
            (ChoiceAverager if index.choice else Averager)(
                asked.result, index, link_for(index, scale), scenarios.groups
            ),
        )


def _scale(asked: Asked[AnyFit]) -> str:
    """By default, the first on which each row has a mean of its own."""
    return asked.scale or next(
        name for name, link in asked.result.estimation.indices[0].links.items() if not link.groups
    )


@serial_blas()
def rows_of(asked: Asked[AnyFit], verb: str, terms: Terms) -> tuple[list[Row], list[str]]:
    rows, notes = [], []
    for scenarios, averager in equations(asked, verb):
        for variable in scenarios.named(asked.variables) if asked.variables else scenarios.variables.values():
            if obstacle := scenarios.obstacle(variable):
                notes.append(f"The effect of `{variable.name}` is not known: {obstacle}.")
                continue
            for scenario in scenarios:
                with np.errstate(all="ignore"):
                    rows += _by_group(scenarios, scenario, terms(scenarios, averager, scenario, variable))
                refuse_too_many(len(rows))
    if not rows or (notes and asked.variables):
        hint = "A factor has `margins`, and no elasticity." if verb == "elasticities" and not notes else ""
        raise EmfError(" ".join(notes) or f"The model has no variable for `{verb}`.", hint=hint)
    return rows, notes


def _by_group(scenarios: Scenarios, scenario: Scenario, terms: dict[str, Averages]) -> list[Row]:
    equation = scenarios.index.equation
    return [
        Row("::".join(filter(None, [equation, term])), scenario.conditions | group, averages, place)
        for term, averages in terms.items()
        for place, group in enumerate(scenarios.group_conditions)
    ]


def outcome_of(asked: Asked[AnyFit]) -> str:
    outcome, has_scales = asked.result.overview.outcome, len(asked.result.estimation.indices[0].links) > 1
    return f"{outcome} ({_scale(asked)})" if asked.scale or has_scales else outcome


def tabulated(
    asked: Asked[AnyFit], title: str, rows: list[Row], notes: list[str], meaning: str, **fields: Any
) -> AnyFit:
    table = np.array([row.averages.table[row.group] for row in rows])
    if undefined := [f"`{row.name}`" for row, values in zip(rows, table, strict=True) if not np.isfinite(values).all()]:
        raise EmfError(
            f"{listed(undefined)} cannot be averaged: undefined in some rows.", hint="Check the values in `at`."
        )
    plots = {"margins": functools.partial(_charts_of, rows, meaning)} if rows[0].conditions else {}
    facts = {"Quantity": meaning, "At": asked.at if isinstance(asked.at, str) and "means" in asked.at else ""}
    names = [row.name for row in rows]
    notes = [*notes, *filter(None, [link_for(asked.result.estimation.indices[0], _scale(asked)).note])]
    coefficients, direct = np.split(table[:, 1:], 2, axis=1)
    gradients = Gradients(coefficients, direct, _in_effects(asked.result.estimation.indices[0], rows))
    return derived(asked.result, title, names, table[:, 0], gradients, notes=notes, facts=facts, plots=plots, **fields)


def _in_effects(index: LinearPredictor, rows: list[Row]) -> EffectGradients | None:
    """Comparisons share the gradients of the averages that they compare."""
    shared = {id(each): each for row in rows for _, each in row.averages.of_effects}
    if not (shared and index.absorbed):
        return None
    groups = len(rows[0].averages.table)
    first = {key: j * groups for j, key in enumerate(shared)}
    cells = [(x, j, first[id(each)] + row.group) for j, row in enumerate(rows) for x, each in row.averages.of_effects]
    multiples, *places = zip(*cells, strict=True)
    mix = scipy.sparse.csr_array((multiples, places), shape=(len(rows), len(shared) * groups))
    return index.absorbed.gradients(mix, scipy.sparse.vstack(list(shared.values()), format="csr"))


def _text(conditions: Conditions) -> str:
    return ", ".join(
        f"{name}={value if isinstance(value, str) else f'{value:.10g}'}" for name, value in conditions.items()
    )


def _charts_of(rows: list[Row], meaning: str, result: Fit) -> list[Chart]:
    """Along the condition that takes most values. Effects have a chart for each term; means share one."""
    across = max(rows[0].conditions, key=lambda name: len({row.conditions[name] for row in rows}))
    tidy, is_mean = result.tidy().filter(["estimate", "lower", "upper"]).to_numpy(), meaning.startswith("Mean")
    charts: dict[str, dict[str, list[int]]] = {}
    for place, row in enumerate(rows):
        others = row._replace(
            term=row.term if is_mean else "", conditions={k: v for k, v in row.conditions.items() if k != across}
        )
        line = others.name if others.term or others.conditions else ""
        charts.setdefault("" if is_mean else row.term, {}).setdefault(line, []).append(place)

    def series(colour: int, line: str, places: list[int]) -> Series:
        if not isinstance(rows[places[0]].conditions[across], str):
            places = sorted(places, key=lambda place: rows[place].conditions[across])
        x = [rows[place].conditions[across] for place in places]
        mark = "line" if len(x) > 2 and not isinstance(x[0], str) else "dots"
        return Series(mark, x, *tidy[places].T, label=line, colour=colour)

    rules = [] if is_mean else [0]
    return [
        Chart(term, across, meaning, [series(j, *each) for j, each in enumerate(lines.items())], rules)
        for term, lines in itertools.islice(charts.items(), 12)
    ]
