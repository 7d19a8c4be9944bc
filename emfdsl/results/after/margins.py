"""Marginal effects, elasticities, adjusted means and contrasts: all averages over the sample."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from emfdsl.compiler.variables import Variable
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.inference.tests import Test
from emfdsl.language import limits
from emfdsl.numerics.threads import serial_blas
from emfdsl.results.after.averages import Averager, Averages
from emfdsl.results.after.derived import derived
from emfdsl.results.after.hypotheses import joint_test
from emfdsl.results.after.multiple import adjustment
from emfdsl.results.after.prediction import indices_of, link_for, log_base
from emfdsl.results.after.rows import Row, charts_of
from emfdsl.results.after.scenarios import At, Names, Scenario, Scenarios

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


def margins(asked: Asked) -> "Result":
    rows, notes = _rows(asked, "margins", _effects)
    title = "Marginal effects" if asked.at else "Average marginal effects"
    return _result(asked, title, rows, notes, f"Effect on {_outcome(asked)}")


def elasticities(asked: Asked) -> "Result":
    rows, notes = _rows(asked, "elasticities", _elasticity)
    outcomes = [
        each.outcome.children[0] if log_base(each.outcome) else each.outcome for each in asked.result.estimation.indices
    ]
    return _result(asked, "Elasticities", rows, notes, f"Elasticity of {listed(dict.fromkeys(outcomes))}")


def means(asked: Asked) -> "Result":
    if asked.variables:
        rows, notes = _rows(asked, "means", _means_by_level)
    else:
        rows, notes = [], []
        for scenarios, averager in _equations(asked, "means"):
            for scenario in scenarios:
                rows += _by_group(scenarios, scenario, {"": averager.mean(scenarios.supposing(scenario))})
    if any(index.absorbed for index in asked.result.estimation.indices):
        notes.append("The errors are those of differences from the sample's mean outcome, which the effects fix.")
    return _result(asked, "Adjusted means", rows, notes, f"Mean of {_outcome(asked)}")


def contrasts(asked: Asked, against: str, adjust: str) -> "Result":
    if against not in _CONTRASTS:
        raise SpecError(f"Levels cannot be set against {against!r}.", mend=f"Choose from {listed(_CONTRASTS)}.")
    if not asked.variables:
        raise SpecError("Name the factor whose levels are compared.", mend='Write contrasts("g") or pairwise("g").')
    rows, notes = _rows(asked, "contrasts", functools.partial(_contrasts, against))
    title = "Pairwise comparisons" if against == "each" else "Contrasts"
    reference = adjustment(adjust, len(rows), _levels_in_pairs(asked, len(rows)) if against == "each" else None)
    notes += [reference.note] * bool(reference.note)
    return _result(asked, title, rows, notes, f"Difference in {_outcome(asked)}", reference=reference, tests=_all_zero)


def _levels_in_pairs(asked: Asked, pairs: int) -> int | None:
    """The number of levels, if the comparisons are all the pairs of just one factor."""
    scenarios, _ = next(_equations(asked, "pairwise"))
    count = len(scenarios.named(asked.variables)[0].levels) or 2
    return count if pairs == count * (count - 1) // 2 else None


def _all_zero(result: "Result") -> dict[str, Test]:
    estimate = result.estimation
    assert estimate.derivation
    source = replace(result, estimation=estimate.derivation.source)
    source = replace(source, covariance=source.estimation.covariance(result.design.settings.errors))
    try:
        return {"joint": joint_test(source, "All are zero", estimate.coefficients, estimate.derivation.jacobian)}
    except EmfError:  # too few clusters for so many levels
        return {}


def _effects(scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable) -> dict[str, Averages]:
    if not scenarios.is_discrete(variable):
        return {variable.name: averager.slope(scenarios.supposing(scenario), variable.node)}
    found = _by_level(scenarios, averager, scenario, variable, is_compared=True)
    reference = found.pop(variable.reference or "0")
    return {
        variable.term(level) if variable.levels else variable.name: each - reference for level, each in found.items()
    }


def _elasticity(
    scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable
) -> dict[str, Averages]:
    if variable.levels:
        return {}
    return {variable.name: averager.slope(scenarios.supposing(scenario), variable.node, is_elasticity=True)}


def _means_by_level(
    scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable
) -> dict[str, Averages]:
    found = _by_level(scenarios, averager, scenario, variable, is_compared=False)
    return {variable.term(level): each for level, each in found.items()}


def _contrasts(
    against: str, scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable
) -> dict[str, Averages]:
    found = _by_level(scenarios, averager, scenario, variable, is_compared=True)
    named = {variable.term(level): each for level, each in found.items()}
    if against == "mean":
        mean = np.mean(list(named.values()), axis=0)
        return {f"{name} - mean": each - mean for name, each in named.items()}
    pairs = list(_CONTRASTS[against](list(named), variable.term(variable.reference or "0")))
    limits.enforce(len(pairs), 10 * limits.MODELS, "comparisons", None, "Compare with the reference level instead.")
    return {f"{later} - {earlier}": named[later] - named[earlier] for earlier, later in pairs}


_CONTRASTS: dict[str, Callable[[list[str], str], Any]] = {
    "reference": lambda names, reference: [(reference, name) for name in names if name != reference],
    "previous": lambda names, _: itertools.pairwise(names),
    "each": lambda names, _: itertools.combinations(names, 2),
    "mean": lambda names, _: (),
}


def _by_level(
    scenarios: Scenarios, averager: Averager, scenario: Scenario, variable: Variable, is_compared: bool
) -> dict[str, Averages]:
    if not scenarios.is_discrete(variable):
        raise SpecError(
            f"`{variable.name}` is continuous, and has no levels.", mend=f'Use at="{variable.node}=[1, 2]".'
        )
    return {
        level: averager.mean(scenarios.supposing(scenario, {variable.node: value}), is_compared)
        for level, value in scenarios.levels(variable)
    }


def _equations(asked: Asked, verb: str) -> Iterator[tuple[Scenarios, Averager]]:
    for index in indices_of(asked.result, verb):
        scenarios = Scenarios(asked.result, index, asked.at, asked.by)
        yield scenarios, Averager(asked.result, index, link_for(index, asked.scale), scenarios.groups)


@serial_blas()
def _rows(asked: Asked, verb: str, terms: Terms) -> tuple[list[Row], list[str]]:
    rows, notes = [], []
    for scenarios, averager in _equations(asked, verb):
        for variable in scenarios.named(asked.variables) or scenarios.variables.values():
            if obstacle := scenarios.obstacle(variable):
                notes.append(f"The effect of `{variable.name}` is not known: {obstacle}.")
                continue
            for scenario in scenarios:
                with np.errstate(all="ignore"):
                    rows += _by_group(scenarios, scenario, terms(scenarios, averager, scenario, variable))
    if not rows or (notes and asked.variables):
        mend = "A factor has `margins`, and no elasticity." * (verb == "elasticities" and not notes)
        raise EmfError(" ".join(notes) or f"The model has no variable for `{verb}`.", mend=mend)
    return rows, notes


def _by_group(scenarios: Scenarios, scenario: Scenario, terms: dict[str, Averages]) -> list[Row]:
    equation = scenarios.index.equation
    return [
        Row("::".join(filter(None, [equation, term])), scenario.conditions | group, average)
        for term, averages in terms.items()
        for group, average in zip(scenarios.group_conditions, averages, strict=True)
    ]


def _outcome(asked: Asked) -> str:
    return asked.result.about.outcome + f" ({asked.scale})" * bool(asked.scale)


def _result(asked: Asked, title: str, rows: list[Row], notes: list[str], meaning: str, **fields: Any) -> "Result":
    table = np.array([row.average for row in rows])
    if undefined := [f"`{row.name}`" for row, values in zip(rows, table, strict=True) if not np.isfinite(values).all()]:
        raise EmfError(
            f"{listed(undefined)} cannot be averaged: undefined in some rows.", mend="Check the values in `at`."
        )
    plots = {"margins": functools.partial(charts_of, rows, meaning)} if rows[0].conditions else {}
    facts = {"Quantity": meaning, "At": asked.at if isinstance(asked.at, str) and "means" in asked.at else ""}
    names = [row.name for row in rows]
    return derived(
        asked.result, title, names, table[:, 0], table[:, 1:], notes=notes, facts=facts, plots=plots, **fields
    )
