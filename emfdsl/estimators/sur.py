"""Seemingly unrelated regressions (Zellner, 1962): each equation by least squares, and then all by two-step GLS."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design, Equation, Shared
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EmfError, EstimationError, SpecError, counted
from emfdsl.estimators.linear.fitted import LinearFit, linear_fit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import workspace_on
from emfdsl.estimators.periods import PeriodUnits, present_periods
from emfdsl.estimators.registry import Estimator, Written, linear, register
from emfdsl.inference.factored import Factored
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import RowUnits, Sandwich, Units
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import label
from emfdsl.language.options import RESAMPLED, OptionRule, Settings, read_grouping, standard
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Floats, Matrix, Rows
from emfdsl.numerics.sums import combination, cross_products, product
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import LinearPredictor
from emfdsl.results.result import Result, own_table

_MOST_COEFFICIENTS = 10_000
_MOST_SHOWN = 12  # equations whose R² the summary prints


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


class Solved(NamedTuple):
    coefficients: Array
    sandwich: Sandwich
    errors: Matrix
    inflation: Array  # each equation's sum of squared errors, over that of least squares


class System:
    """The equations' least-squares fits, side by side. GLS corrects them, in each one's orthonormal basis."""

    def __init__(self, fits: list[LinearFit]) -> None:
        self.fits, self.rows = fits, len(fits[0].solution.residuals)
        self._scales = [np.sqrt(each.weights) for each in fits]
        self._owner = np.repeat(np.arange(len(fits)), [len(each.columns) for each in fits])
        bases = (column for each in fits for column in each.solution.basis)
        self._bases = [product(column, self._scales[j]) for column, j in zip(bases, self._owner, strict=True)]
        gram = cross_products([*self._bases, *self._weighted(each.solution.residuals for each in fits)])
        count = len(self._bases)
        self._xx, self._xe = gram[:count, :count], gram[:count, count:]
        self.spread = gram[count:, count:] / self.rows  # the covariance of the equations' errors

    def solve(self, units: Units) -> Solved:
        from scipy.linalg import block_diag

        precision, owner = _inverse_of(self.spread, self.rows), self._owner
        whitener = block_diag(*(each.solution.whitener for each in self.fits))
        root = block_diag(*(each.root for each in self.fits))
        inverse = np.linalg.inv(whitener.T @ (self._xx * precision[np.ix_(owner, owner)]) @ whitener)
        step = inverse @ whitener.T @ (self._xe * precision[owner]).sum(axis=1)
        errors = self._errors_after(whitener @ step)
        weighted = np.array(self._weighted(errors))
        sandwich = Sandwich(
            bread=root @ inverse @ whitener.T,
            columns=self._scores(precision @ weighted),
            multiplier=np.ones(self.rows),
            classical=Factored.of(inverse, root),
            units=units,
            parameters=max(len(each.columns) for each in self.fits),
            regressors=tuple(
                Regressors(each.solution.basis, each.solution.whitener, root[:, owner == j], each.weights)
                for j, each in enumerate(self.fits)
            ),
            uses_t=False,
        )
        coefficients = np.concatenate([each.coefficients for each in self.fits]) + root @ step
        inflation = np.einsum("ij,ij->i", weighted, weighted) / (self.rows * np.diag(self.spread))
        return Solved(coefficients, sandwich, errors, inflation)

    def _weighted(self, by_equation: Iterable[Floats]) -> list[Floats]:
        return [product(values, scale) for values, scale in zip(by_equation, self._scales, strict=True)]

    def _errors_after(self, step: Array) -> Matrix:
        solutions = enumerate(each.solution for each in self.fits)
        return np.array([s.residuals - combination(s.basis, step[self._owner == j], self.rows) for j, s in solutions])

    def _scores(self, multipliers: Matrix) -> list[Floats]:
        return [column * multipliers[j] for column, j in zip(self._bases, self._owner, strict=True)]


def _correlations_of(spread: Matrix) -> Matrix:
    deviations = np.sqrt(np.diag(spread))
    return spread / deviations / deviations[:, None]


def _inverse_of(spread: Matrix, rows: int) -> Matrix:
    deviations, correlations = np.sqrt(np.diag(spread)), _correlations_of(spread)
    if np.linalg.eigvalsh(correlations)[0] < 1e-11:
        cause = f"The residuals of the {len(spread):,} equations are collinear, over {counted(rows, 'observation')}."
        hint = "A system needs more observations than equations. If the outcomes add up to a constant, leave one out."
        raise EstimationError(cause, hint=hint)
    return np.linalg.inv(correlations) / deviations / deviations[:, None]


def fit(design: Design) -> Estimate:
    """Seemingly unrelated regressions by two-step GLS: several formulas, or one for each level of `across`."""
    across = design.settings.own["across"]
    sample, members, units = _by_level(design, across) if across else _by_formula(design)
    alone = {member.name: fit_alone(design, member) for member in members}
    names = _coefficient_names(alone)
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
        tables={"correlations": pd.DataFrame(_correlations_of(system.spread), list(alone), list(alone))},
        tests=_independence,
        indices=tuple(_indices(alone, system.spread, across)),
    )


def _in_periods(design: Design, members: list[Member], periods: Rows) -> dict[str, float]:
    """Under `across`, each equation's rows are the periods in order."""
    design = replace(design, shared=Shared())
    alone = {x.name: fit_alone(design, Member(x.name, x.equation, x.sample.selected(periods))) for x in members}
    solved = System([linear_fit(each) for each in alone.values()]).solve(RowUnits(design.sample))
    return dict(zip(_coefficient_names(alone), solved.coefficients, strict=True))


def _indices(alone: dict[str, Estimate], spread: Matrix, across: Grouping | None) -> Iterator[LinearPredictor]:
    first = 0
    for (name, estimate), variance in zip(alone.items(), np.diag(spread), strict=True):
        yield replace(estimate.indices[0], first=first, noise=variance, equation=name, across=across)
        first += len(estimate.names)


def _coefficient_names(alone: dict[str, Estimate]) -> list[str]:
    names = [f"{equation}::{name}" for equation, each in alone.items() for name in each.names]
    if len(names) > _MOST_COEFFICIENTS:
        cause = f"The system has {len(names):,} coefficients; the limit is {_MOST_COEFFICIENTS:,}."
        raise EstimationError(cause, hint="Use fewer equations or terms, or fit each alone with `by(...)`.")
    return names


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
own_table("correlations", "The correlations of a system's least-squares residuals.", "`sur(y1 ~ x, y2 ~ z)`")
