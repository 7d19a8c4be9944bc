"""What the diagnostics share: the regression under test, and auxiliary regressions beside it."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.errors import EstimationError, counted
from emfdsl.inference.covariance import covariance
from emfdsl.inference.sandwich import Sandwich, count_parameters
from emfdsl.inference.tests import Test
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import ONES, Floats, Matrix
from emfdsl.numerics.least_squares import Solution, measure, solve
from emfdsl.numerics.sums import Columns, moments, product
from emfdsl.results.result import Result

if TYPE_CHECKING:
    from emfdsl.estimators.linear.regression import LinearFit


@dataclass(frozen=True)
class Fitted:
    fit: "LinearFit"
    result: Result

    @property
    def errors(self) -> VcovSpec:
        return replace(self.result.design.errors, bootstrap=None)

    @property
    def sandwich(self) -> Sandwich:
        return self.result.estimation.sandwich

    @property
    def iid_caveat(self) -> str:
        return "; under iid errors" * (self.errors.kind != "iid")

    @functools.cached_property
    def residuals(self) -> Floats:
        """Times the root of their weights, which should leave them one variance, and with a mean square of one."""
        if self.result.estimation.statistics["r2"] == 1:
            raise EstimationError("The fit is perfect, so its residuals are rounding error.")
        weighted = product(self.fit.solution.residuals, np.sqrt(self.fit.weights))
        return weighted / math.sqrt(moments(weighted, ONES)[1] / len(weighted))

    @property
    def unweighted_residuals(self) -> Floats:
        """On the same scale."""
        return product(self.residuals, 1 / np.sqrt(self.fit.weights))

    def extended(self, name: str, added: Matrix) -> "Auxiliary":
        """The residuals' regression on the model's own columns and effects, and some more."""
        fit = self.fit
        negligible = measure(added, fit.weights, centre=False).negligible()
        if fit.absorber:
            fit.absorber.absorb(added, negligible)
        base, outcome = fit.solution.basis, self.unweighted_residuals
        solution = solve([*base, *added], outcome, fit.weights, np.concatenate([np.zeros(len(base)), negligible]))
        return Auxiliary(name, solution, len(base), outcome, fit.weights, self.sandwich)


@dataclass(frozen=True)
class Auxiliary:
    """A regression whose outcome is orthogonal to its first columns, and whose other columns are tested."""

    name: str
    solution: Solution
    first: int
    outcome: Floats
    weights: Floats
    like: Sandwich  # whose units and effects it has

    def __post_init__(self) -> None:
        if not self.tested:
            raise EstimationError(f"{self.name} has nothing to test: its terms add nothing to this model.")
        if self._free < 1:
            cause = f"{self.name} needs {counted(self.tested, 'more term')}, too many for {len(self.outcome):,} rows."
            raise EstimationError(cause)

    @classmethod
    def on_constant(cls, name: str, outcome: Floats, columns: Columns, like: Sandwich) -> "Auxiliary":
        """The columns are centred in place."""
        negligible = np.concatenate([[0], measure(columns, ONES, centre=True).negligible()])
        centred = outcome - outcome.mean()
        solution = solve([np.ones(len(outcome)), *columns], centred, ONES, negligible)
        return cls(name, solution, 1, centred, ONES, replace(like, absorbed=()))

    @property
    def tested(self) -> int:
        return len(self.solution.kept) - self.first

    @property
    def explained(self) -> float:
        return moments(self.outcome - self.solution.residuals, self.weights)[1]

    def n_r_squared(self, hypothesis: str) -> Test:
        statistic = len(self.outcome) * self.explained / moments(self.outcome, self.weights)[1]
        return Test(f"{hypothesis} ({self.name})", statistic, self.tested)

    def score_test(self, hypothesis: str, choices: Sequence[VcovSpec]) -> Test:
        """The robust counterpart of nR², whose variance comes from the residuals under the null.

        The most cautious of the choices of errors counts. A multi-way covariance can be nearly singular,
        so each of its ways is a choice too.
        """
        alone = [replace(each, clusters=(way,)) for each in choices for way in each.clusters]
        alone += [each for each in choices if not each.clusters]
        tests = [self._test(hypothesis, each, self.outcome) for each in alone]
        with contextlib.suppress(EstimationError):
            tests += [self._test(hypothesis, each, self.outcome) for each in choices if each not in alone]
        test = min(tests, key=lambda test: test.statistic)
        return Test(test.hypothesis, test.statistic * test.df, test.df)

    def wald_test(self, hypothesis: str, errors: VcovSpec) -> Test:
        return self._test(hypothesis, errors, self.solution.residuals)

    @property
    def _free(self) -> int:
        return len(self.outcome) - count_parameters(len(self.solution.kept), self.like.absorbed)

    def _test(self, hypothesis: str, errors: VcovSpec, residuals: Floats) -> Test:
        solution, tested = self.solution, slice(self.first, None)
        sandwich = Sandwich(
            bread=solution.bread,
            columns=solution.basis,
            multiplier=product(self.weights, residuals),
            classical=moments(residuals, self.weights)[1] / self._free * (solution.root @ solution.root.T),
            units=self.like.units,
            parameters=len(solution.kept),
            absorbed=self.like.absorbed,
            leverage=self._leverage,
        )
        found = covariance(sandwich, errors, [""] * len(solution.kept))
        title = f"{hypothesis} ({self.name}{f'; errors {found.description}' * (errors.kind != 'iid')})"
        test = found.of(tested).test(title, solution.coefficients[tested])
        if math.isnan(test.statistic):
            cause = f"{self.name} cannot test {counted(test.df, 'term')} with errors {found.description}."
            raise EstimationError(cause, hint="It needs more clusters or periods than terms.")
        return test

    def _leverage(self) -> Floats:
        added = product(self.weights, self.solution.leverage())
        model = self.like.least_squares
        if self.like.absorbed and model and model.absorber:
            return added + product(self.weights, model.absorber.leverage())
        return added
