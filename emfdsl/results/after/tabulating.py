"""A table of averages over the sample: a row for each equation, variable, scenario and group."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.design import Variable
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.inference.averages import EffectGradients, Gradients
from emfdsl.numerics.threads import serial_blas
from emfdsl.results.after.arguments import At, Names
from emfdsl.results.after.averages import Averager, Averages
from emfdsl.results.after.derived import derived, refuse_too_many
from emfdsl.results.after.rows import Row, charts_of
from emfdsl.results.after.scales import indices_of, link_for, refuse_joint
from emfdsl.results.after.scenarios import Scenario, Scenarios
from emfdsl.results.index import Index

if TYPE_CHECKING:
    from emfdsl.results.result import Result


class Asked(NamedTuple):
    """What every one of these verbs is given."""

    result: "Result"
    variables: Names
    at: At
    by: Names
    scale: str | None


# For a variable under one scenario: each term, with its averages by group.
Terms = Callable[[Scenarios, Averager, Scenario, Variable], dict[str, Averages]]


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


def equations(asked: Asked, verb: str) -> Iterator[tuple[Scenarios, Averager]]:
    for index in indices_of(asked.result, verb):
        scenarios = Scenarios(asked.result, index, asked.at, asked.by)
        if verb == "means":
            scenarios.refuse_unknown_settings()
        refuse_joint(index, scale := _scale(asked), f"`{verb}`")
        yield scenarios, Averager(asked.result, index, link_for(index, scale), scenarios.groups)


def _scale(asked: Asked) -> str:
    """By default, the first on which each row has a mean of its own."""
    return asked.scale or next(
        name for name, link in asked.result.estimation.indices[0].links.items() if not link.groups
    )


@serial_blas()
def rows_of(asked: Asked, verb: str, terms: Terms) -> tuple[list[Row], list[str]]:
    rows, notes = [], []
    for scenarios, averager in equations(asked, verb):
        for variable in scenarios.named(asked.variables) if asked.variables else scenarios.variables.values():
            if obstacle := scenarios.obstacle(variable):
                notes.append(f"The effect of `{variable.name}` is not known: {obstacle}.")
                continue
            for scenario in scenarios:
                with np.errstate(all="ignore"):
                    rows += by_group(scenarios, scenario, terms(scenarios, averager, scenario, variable))
                refuse_too_many(len(rows))
    if not rows or (notes and asked.variables):
        hint = "A factor has `margins`, and no elasticity." * (verb == "elasticities" and not notes)
        raise EmfError(" ".join(notes) or f"The model has no variable for `{verb}`.", hint=hint)
    return rows, notes


def by_group(scenarios: Scenarios, scenario: Scenario, terms: dict[str, Averages]) -> list[Row]:
    equation = scenarios.index.equation
    return [
        Row("::".join(filter(None, [equation, term])), scenario.conditions | group, averages, place)
        for term, averages in terms.items()
        for place, group in enumerate(scenarios.group_conditions)
    ]


def outcome_of(asked: Asked) -> str:
    is_choice = bool(asked.scale) or len(asked.result.estimation.indices[0].links) > 1
    return asked.result.about.outcome + f" ({_scale(asked)})" * is_choice


def tabulated(asked: Asked, title: str, rows: list[Row], notes: list[str], meaning: str, **fields: Any) -> "Result":
    table = np.array([row.averages.table[row.group] for row in rows])
    if undefined := [f"`{row.name}`" for row, values in zip(rows, table, strict=True) if not np.isfinite(values).all()]:
        raise EmfError(
            f"{listed(undefined)} cannot be averaged: undefined in some rows.", hint="Check the values in `at`."
        )
    plots = {"margins": functools.partial(charts_of, rows, meaning)} if rows[0].conditions else {}
    facts = {"Quantity": meaning, "At": asked.at if isinstance(asked.at, str) and "means" in asked.at else ""}
    names = [row.name for row in rows]
    notes = [*notes, *filter(None, [link_for(asked.result.estimation.indices[0], _scale(asked)).note])]
    coefficients, direct = np.split(table[:, 1:], 2, axis=1)
    gradients = Gradients(coefficients, direct, _in_effects(asked.result.estimation.indices[0], rows))
    return derived(asked.result, title, names, table[:, 0], gradients, notes=notes, facts=facts, plots=plots, **fields)


def _in_effects(index: Index, rows: list[Row]) -> EffectGradients | None:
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
