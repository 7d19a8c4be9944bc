"""Seemingly unrelated regressions (Zellner, 1962): each equation by least squares, and then all by two-step GLS."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design, Shared
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EstimationError, SpecError, counted
from emfdsl.estimators.linear.fitted import linear_fit
from emfdsl.estimators.periods import PeriodUnits, present_periods
from emfdsl.estimators.registry import Estimator, Written, linear, register
from emfdsl.estimators.systems import (
    Member,
    System,
    SystemFit,
    coefficient_names,
    correlations_of,
    fit_alone,
    indices_of,
)
from emfdsl.inference.sandwich import RowUnits, Units
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import label
from emfdsl.language.options import RESAMPLED, OptionRule, Settings, read_grouping, standard
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Rows
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result, own_table

_MOST_SHOWN = 12  # equations whose R² the summary prints


def _distinct(names: list[str]) -> list[str]:
    """A name that comes again is numbered: y, y_2, y_3."""
    given: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        given.append(next(n for n in numbered if n not in names and n not in given) if name in given else name)
    return given


def _by_formula(design: Design) -> tuple[Sample, list[Member], Units]:
    if len(design.equations) < 2:
        hint = "Write `sur(y1 ~ x, y2 ~ z)`, or `sur(y ~ x, across=firm)`."
        raise SpecError("A system needs at least two equations.", design.spec.span, hint)
    names = _distinct([label(equation.outcome) for equation in design.equations])
    members = [Member(name, equation, design.sample) for name, equation in zip(names, design.equations, strict=True)]
    return design.sample, members, RowUnits(design.sample)


def _by_level(design: Design, across: Grouping) -> tuple[Sample, list[Member], Units]:
    if len(design.equations) > 1:
        raise SpecError("With `across`, `sur` takes one formula.", across.span, "Remove the others, or `across`.")
    panel = design.scope.panel("`sur(..., across=)`")
    is_undated = design.sample.take(panel.periods.codes.values) < 0
    sample = design.sample.without((f"`{panel.time_name}` is missing", is_undated))
    groups, periods = sample.codes(across), present_periods(sample, panel)[0]
    if groups.count < 2 or not groups.identifies_rows_with(periods):
        cause = f"`{across}` must have several levels, each with one row for each `{panel.time_name}`."
        raise DataError(cause, across.span, "Name the panel's entity, and drop or combine repeated rows.")
    sample = sample.without((f"in a period that some `{across}` lacks", (periods.sizes < groups.count)[periods.values]))
    periods, period_codes = present_periods(sample, panel)
    if groups.count > periods.count:  # before each is fitted, and their errors' singular covariance is formed
        cause = f"`{across}` gives {groups.count:,} equations, with {counted(periods.count, 'observation')} each."
        hint = "A system needs more observations than equations. To fit each alone, use `by(...)`."
        raise EstimationError(cause, across.span, hint)
    order = sample.codes(across).crossed(periods).order().reshape(groups.count, periods.count)
    names = _distinct(sample.level_names(across))
    members = [Member(name, design.equation, sample.selected(rows)) for name, rows in zip(names, order, strict=True)]
    return sample, members, PeriodUnits(panel, period_codes)


def fit(design: Design) -> Estimate:
    """Seemingly unrelated regressions by two-step GLS: several formulas, or one for each level of `across`."""
    across = design.settings.own["across"]
    sample, members, units = _by_level(design, across) if across else _by_formula(design)
    alone = {member.name: fit_alone(design, member) for member in members}
    names = coefficient_names(alone)
    system = System([linear_fit(each) for each in alone.values()])
    solved = system.solve(units)
    unexplained = solved.inflation * [1 - each.statistics["r2"] for each in alone.values()]
    r2 = {f"r2::{name}": 1 - share for name, share in zip(alone, unexplained, strict=True)}
    return Estimate(
        title="Seemingly unrelated regressions",
        names=names,
        coefficients=solved.coefficients,
        sandwich=solved.sandwich,
        refitting=units.refitting(partial(_in_periods, design, members)) if isinstance(units, PeriodUnits) else None,
        sample=sample,
        statistics={"equations": len(alone), "rows_each": system.rows, **r2},
        shown={"equations": "Equations"} | {f"r2::{name}": f"R² of {name}" for name in list(alone)[:_MOST_SHOWN]},
        notes=[f"In {name}: {note}" for name, each in alone.items() for note in each.notes],
        rows=SystemFit(members, solved.errors, bool(across)),
        tables={"correlations": pd.DataFrame(correlations_of(system.spread), list(alone), list(alone))},
        tests=_independence,
        indices=tuple(indices_of(alone, system.spread, across)),
    )


def _in_periods(design: Design, members: list[Member], periods: Rows) -> dict[str, float]:
    """Under `across`, each equation's rows are the periods in order."""
    design = replace(design, shared=Shared())
    alone = {x.name: fit_alone(design, Member(x.name, x.equation, x.sample.selected(periods))) for x in members}
    solved = System([linear_fit(each) for each in alone.values()]).solve(RowUnits(design.sample))
    return dict(zip(coefficient_names(alone), solved.coefficients, strict=True))


def _independence(result: Result) -> dict[str, Test]:
    correlations = result.correlations().to_numpy()
    pairs = correlations[np.triu_indices(len(correlations), 1)]
    statistic = result.estimation.statistics["rows_each"] * float(pairs @ pairs)
    return {"breusch_pagan": Test("The equations' errors are uncorrelated (Breusch-Pagan)", statistic, len(pairs))}


def _equation(written: Written, settings: Settings) -> str:
    equation, across = linear(written, settings), settings.own["across"]
    return f"{equation}, with its own coefficients for each {across}" if across else equation


register(
    Estimator(
        name="sur",
        title="Seemingly unrelated regressions",
        usage="sur(y1 ~ x, y2 ~ x + z)",
        fit=fit,
        options=(
            OptionRule("across", "across=firm", "one equation for each level", read_grouping),
            *standard("iid", "robust", "cluster", "nw", *RESAMPLED, "weights"),
        ),
        needs=Needs(panel_option="across"),
        formulas=range(1, 1001),
        equation=_equation,
    )
)
own_table("correlations", "The correlations of a system's least-squares residuals.", "`sur(y1 ~ x, y2 ~ z)` and `var`")
