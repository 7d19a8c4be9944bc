"""Borusyak, Jaravel and Spiess (2024): fit the untreated rows, and impute what the treated would have been."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from emfdsl.compiler.columns import Column
from emfdsl.compiler.sample import in_memory
from emfdsl.errors import listed
from emfdsl.estimators.did.aggregation import (
    Aggregation,
    Cells,
    Loadings,
    Method,
    event_names,
    from_influence,
    refuse_no_effects,
    with_cohort_facts,
)
from emfdsl.estimators.did.treatment import FROM_THE_START, CohortGrid, Treatment
from emfdsl.estimators.linear.regression import collinearity_notes
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.language.terms import Effect
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import combination
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result

_SINGULAR = 1e-11
_USUAL_LEADS = 3


class _Untreated:
    """Weighted least squares with two-way effects. The coefficients are the periods', and then the slopes."""

    def __init__(self, y: Matrix, covariates: Array, weights: Matrix) -> None:
        """Each is periods by entities, and the weights are zero outside the untreated rows."""
        totals, periods = weights.sum(axis=0), len(y)
        self.shares = weights / totals  # of each row in its entity's means
        self.x = covariates - np.einsum("kti,ti->ki", covariates, self.shares)[:, None]
        y = y - np.einsum("ti,ti->i", y, self.shares)
        weighted = self.x * weights
        by_period = weighted.sum(axis=2)
        gram = np.block(
            [
                [np.diag(weights.sum(axis=1)) - self.shares @ weights.T, by_period.T],
                [by_period, np.einsum("kti,lti->kl", weighted, self.x, optimize=True)],
            ]
        )
        scale = np.sqrt(weights.sum() * np.append(np.full(periods, 1 / periods), np.ones(len(covariates))))
        sizes, directions = np.linalg.eigh(gram / scale / scale[:, None])
        is_known, directions = sizes > _SINGULAR, directions / scale[:, None]
        self.inverse = directions[:, is_known] / sizes[is_known] @ directions[:, is_known].T
        self.unknown = directions[:, ~is_known] * scale.max()
        self.coefficients = self.inverse @ np.append(
            np.einsum("ti,ti->t", weights, y), np.einsum("kti,ti->k", weighted, y)
        )
        self.residuals = np.subtract(y, self.fit_of(self.coefficients), out=y)  # on the treated rows, their effects
        self.scores = np.empty((len(self.coefficients), y.shape[1]))
        errors = np.multiply(weights, self.residuals, out=self.scores[:periods])
        self.scores[periods:] = np.einsum("kti,ti->ki", self.x, errors)

    def fit_of(self, coefficients: Array) -> Matrix:
        """Less each entity's mean."""
        of_periods, slopes = np.split(coefficients, [len(self.shares)])
        fit = of_periods[:, None] - of_periods @ self.shares
        return fit + np.tensordot(slopes, self.x, 1) if len(slopes) else fit

    def can_impute(self) -> Array:
        """Where a mix of what the untreated rows cannot tell changes nothing."""
        return np.abs(self.fit_of(self.unknown @ np.random.default_rng(0).uniform(1, 2, self.unknown.shape[1]))) < 1e-6

    def are_known(self) -> Array:
        """Of the slopes."""
        return np.abs(self.unknown[len(self.shares) :]).max(axis=1, initial=0) < 1e-6


class Imputation(Method):
    title = "Imputation (Borusyak, Jaravel and Spiess)"

    def __init__(self, treatment: Treatment) -> None:
        self._options = treatment.design.settings.own
        grid = CohortGrid(treatment, treatment.design.sample, treatment.onsets(), self._options["anticipation"])
        self._lay_out(
            grid.without_entities(FROM_THE_START, grid.ticks[grid.first_seen] + grid.anticipation >= grid.entity_onsets)
        )
        if (is_lost := self._is_treated & self._grid.seen & ~self._fit.can_impute()).any():
            cause = "they are treated, and no untreated row shows their period's effect or their covariates'"
            self._lay_out(
                self._grid.without_rows(cause, is_lost[self._grid.periods.codes.values, self._grid.entities.values])
            )
        self.treated = self._grid.treated
        self._cells = _Imputed.of(self._grid, self._fit, self._weights * self._is_treated)
        refuse_no_effects(self._cells)

    def _lay_out(self, grid: CohortGrid) -> None:
        self._grid, self._y, self._weights = grid, grid.outcome(), grid.weights()
        self._columns, self._notes = grid.treatment.covariates(grid.sample)
        self._covariates = np.reshape([grid.spread(each) for each in self._orthonormal()], (-1, *grid.shape))
        self._is_treated = grid.ticks[:, None] + grid.anticipation >= grid.entity_onsets
        self._fit = _Untreated(self._y, self._covariates, self._weights * ~self._is_treated)

    def _orthonormal(self) -> list[Floats]:
        """What the covariates add to the effects, so that neither their units nor their origins matter."""
        if not self._columns:
            return []
        sample, treatment = self._grid.sample, self._grid.treatment
        effects, design = (Effect(treatment.entity), Effect(treatment.time)), treatment.design
        workspace = Workspace(sample, effects, design.settings.weights, True)
        y, *_ = workspace.prepare([Column.of(design.equation.outcome), *self._columns])
        found, scale = workspace.solve(self._columns, y), np.sqrt(workspace.mean_weight * len(sample))
        self._notes += collinearity_notes(self._columns, found.kept, workspace)
        places = np.empty(len(sample.scope.table), np.int64)  # as the workspace may have put the rows in another order
        places[in_memory(workspace.sample).positions] = np.arange(len(sample))
        return [combination(found.basis, scale * each, len(sample))[sample.take(places)] for each in found.whitener.T]

    def estimate(self) -> Estimate:
        facts = {"Covariates": listed(column.name for column in self._columns)}
        return with_cohort_facts(self._cells.estimate(self._cells.simple()), self._cells, facts, self._notes)

    def aggregate(self, kind: str, result: Result) -> Aggregation:
        found = self._cells.aggregate(kind, self._options["window"])
        if kind != "event" or not len((leads := self._leads)[0]):
            return found
        own, (events, values, influence) = found.estimate, leads
        names = ["ATT", *event_names(events), *own.names[1:]]
        values = np.insert(own.coefficients, 1, values)
        influence = np.insert(np.array(own.sandwich.columns), 1, influence, axis=0)
        estimate = from_influence(self._grid, names, values, influence, self._cells.treated, uses_t=False)
        note = "The effects before treatment are from a regression on the untreated rows, against all earlier periods."
        return Aggregation(replace(estimate, notes=[note]), np.append(events, found.places))

    @functools.cached_property
    def _leads(self) -> tuple[Array, Array, Matrix]:
        """Some periods before treatment, with their effects and influence. At least one earlier period is the base."""
        grid, weights, earliest = self._grid, self._weights * ~self._is_treated, self._options["window"][0]
        times = grid.ticks[:, None] - grid.entity_onsets
        events = np.unique(times[(weights > 0) & np.isfinite(times)])[1:].astype(int)
        events = events[events >= earliest] if np.isfinite(earliest) else events[-_USUAL_LEADS:]
        while len(events):
            fit = _Untreated(self._y, np.concatenate([self._covariates, times == events[:, None, None]]), weights)
            if fit.are_known()[-len(events) :].all():
                return events, fit.coefficients[-len(events) :], fit.inverse[-len(events) :] @ fit.scores
            events = events[1:]
        return events, np.empty(0), np.empty((0, grid.shape[1]))


@dataclass(frozen=True, eq=False)
class _Imputed(Cells):
    fit: _Untreated
    surprises: Matrix  # each treated row's weight times its effect less its cell's, which stands for its error
    gradients: Matrix  # cells by coefficients: how each cell's imputed mean moves with them

    @classmethod
    def of(cls, grid: CohortGrid, fit: _Untreated, weights: Matrix) -> "_Imputed":
        """`weights` are zero outside the treated rows."""
        cohorts, periods = np.nonzero(np.add.reduceat(weights, grid.starts[:-1], axis=1).T[: len(grid.onsets)])
        effects, masses = np.empty((2, len(cohorts)))
        gradients = np.empty((len(cohorts), len(fit.coefficients)))
        surprises = np.zeros(grid.shape)
        for cohort in np.unique(cohorts):
            members, cells = grid.members(cohort), cohorts == cohort
            own = periods[cells]
            cell, gains = weights[own, members], fit.residuals[own, members]
            masses[cells] = cell.sum(axis=1)
            shares = cell / masses[cells, None]
            effects[cells] = np.einsum("ti,ti->t", shares, gains)
            surprises[own, members] = shares * (gains - np.average(gains, 1, cell**2, keepdims=True))
            of_periods = np.eye(grid.shape[0])[own] - shares @ fit.shares[:, members].T
            gradients[cells] = np.hstack([of_periods, np.einsum("kti,ti->tk", fit.x[:, own, members], shares)])
        return cls(grid, cohorts, periods, effects, masses, [], fit, surprises, gradients)

    def overall(self, kind: str, parts: Loadings, later: Array) -> Loadings:
        return self.simple()

    def influence(self, loadings: Loadings) -> Matrix:
        """The weights of the cells are taken as given."""
        influence = np.zeros((loadings.height, self.grid.shape[1]))
        rows, on_cells = loadings.block(slice(0, len(self.effects)))
        influence[rows] = -(on_cells @ self.gradients @ self.fit.inverse) @ self.fit.scores
        for cohort in range(len(self.grid.onsets)):
            cells, members = self.of_cohort(cohort), self.grid.members(cohort)
            influence[rows, members] += on_cells[:, cells] @ self.surprises[self.periods[cells], members]
        return influence
