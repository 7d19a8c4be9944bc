"""Several regressions on the same observations, whose errors are correlated. `sur` and `var` are such systems."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.design import Design, Equation
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EmfError, EstimationError, counted
from emfdsl.estimators.linear.fitted import LinearFit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import workspace_on
from emfdsl.inference.factored import Factored
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import Sandwich, Units
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import combination, cross_products, product
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import LinearPredictor

_MOST_COEFFICIENTS = 10_000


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


def correlations_of(spread: Matrix) -> Matrix:
    deviations = np.sqrt(np.diag(spread))
    return spread / deviations / deviations[:, None]


def _inverse_of(spread: Matrix, rows: int) -> Matrix:
    deviations, correlations = np.sqrt(np.diag(spread)), correlations_of(spread)
    if np.linalg.eigvalsh(correlations)[0] < 1e-11:
        cause = f"The residuals of the {len(spread):,} equations are collinear, over {counted(rows, 'observation')}."
        hint = "A system needs more observations than equations. If the outcomes add up to a constant, leave one out."
        raise EstimationError(cause, hint=hint)
    return np.linalg.inv(correlations) / deviations / deviations[:, None]


def indices_of(alone: dict[str, Estimate], spread: Matrix, across: Grouping | None) -> Iterator[LinearPredictor]:
    first = 0
    for (name, estimate), variance in zip(alone.items(), np.diag(spread), strict=True):
        yield replace(estimate.indices[0], first=first, noise=variance, equation=name, across=across)
        first += len(estimate.names)


def coefficient_names(alone: dict[str, Estimate]) -> list[str]:
    names = [f"{equation}::{name}" for equation, each in alone.items() for name in each.names]
    if len(names) > _MOST_COEFFICIENTS:
        cause = f"The system has {len(names):,} coefficients; the limit is {_MOST_COEFFICIENTS:,}."
        raise EstimationError(cause, hint="Use fewer equations or terms, or fit each alone with `by(...)`.")
    return names
