"""A system's equations, each with its rows and its own least-squares fit."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.design import Design, Equation
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EmfError, EstimationError, SpecError, counted
from emfdsl.estimators.linear.period_means import PeriodUnits
from emfdsl.estimators.linear.periods import present_periods
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import workspace_on
from emfdsl.inference.sandwich import RowUnits, Units
from emfdsl.language.nodes import label
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Matrix
from emfdsl.results.estimate import Estimate


@dataclass(frozen=True)
class Member:
    """One equation. Every member's sample has the same observations, in the same order."""

    name: str
    equation: Equation
    sample: Sample


@dataclass(frozen=True)
class SystemFit:
    members: list[Member]
    errors: Matrix
    is_stacked: bool  # each equation has rows of its own

    def fitted(self) -> pd.Series | pd.DataFrame:
        outcomes = np.array([member.sample.numbers(member.equation.outcome) for member in self.members])
        return self._indexed(outcomes - self.errors, "fitted")

    def residuals(self) -> pd.Series | pd.DataFrame:
        return self._indexed(self.errors, "resid")

    def effects(self) -> dict[str, pd.Series]:
        raise EmfError("This model absorbs no effects.")

    def _indexed(self, values: Matrix, name: str) -> pd.Series | pd.DataFrame:
        if self.is_stacked:
            rows = np.concatenate([member.sample.positions for member in self.members])
            return Sample(self.members[0].sample.scope, rows).series(values.ravel(), name)
        return pd.concat([m.sample.series(each, m.name) for m, each in zip(self.members, values, strict=True)], axis=1)


def _distinct(names: list[str]) -> list[str]:
    """A name that comes again is numbered: y, y_2, y_3."""
    given: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        given.append(next(n for n in numbered if n not in names and n not in given) if name in given else name)
    return given


def by_formula(design: Design) -> tuple[Sample, list[Member], Units]:
    if len(design.equations) < 2:
        hint = "Write `sur(y1 ~ x, y2 ~ z)`, or `sur(y ~ x, across=firm)`."
        raise SpecError("A system needs at least two equations.", design.spec.span, hint)
    names = _distinct([label(equation.outcome) for equation in design.equations])
    members = [Member(name, equation, design.sample) for name, equation in zip(names, design.equations, strict=True)]
    return design.sample, members, RowUnits(design.sample)


def by_level(design: Design, across: Grouping) -> tuple[Sample, list[Member], Units]:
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


def fit_alone(design: Design, member: Member) -> Estimate:
    terms = member.equation.terms
    workspace = workspace_on(member.sample, (), design.settings.weights, terms.intercept, shared=design.shared)
    columns, notes = lay_out(terms, member.sample)
    try:
        estimate = regress("", workspace, member.equation.outcome, columns)
    except EstimationError as error:
        raise EstimationError(f"In the equation for {member.name}: {error.cause}", error.span, error.hint) from None
    if estimate.statistics["r2"] == 1:  # GLS would take its rounding errors for news about the other equations
        raise EstimationError(f"The equation for {member.name} fits perfectly.", hint="Leave identities out.")
    estimate.notes.extend(notes)
    return estimate
