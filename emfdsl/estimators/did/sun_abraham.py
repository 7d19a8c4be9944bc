"""Sun and Abraham (2021): a regression with an effect for each cohort in each period.

Entities are nested in cohorts, so the regression falls apart into a small two-way problem for each cohort, the
controls too. A cell is a cohort's path less the controls', from the reference period. No dummy is ever built."""

import math
from dataclasses import dataclass, replace

import numpy as np

from emfdsl.compiler.columns import Column, fill
from emfdsl.errors import EstimationError, listed
from emfdsl.estimators.did.aggregation import (
    Aggregation,
    Cells,
    Loadings,
    Method,
    from_influence,
    left_out_note,
    refuse_no_effects,
    with_cohort_facts,
)
from emfdsl.estimators.did.treatment import FROM_THE_START, NO_CONTROL_LEFT, CohortGrid, Treatment
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.least_squares import measure, solve
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import Result

_MOST_UNSEEN = 0.4  # of an effect's variance. Cohorts of one cluster leave all of it unseen, and those of two a half
_NO_PRETREND_TEST = (
    "There is no pre-trend test: the effects before treatment rest on cohorts or controls of one or two clusters, "
    "whose residuals cannot show their noise."
)


class _TwoWay:
    """One cohort's effects of entities and periods."""

    def __init__(self, weights: Matrix) -> None:
        self._weights, self._shares = weights, weights / weights.sum(axis=0)
        self.totals = weights.sum(axis=1)
        seen = self.totals > 0
        # The system that is kept is the smaller: of the periods, or of the entities.
        self._is_of_entities = weights.shape[1] < len(weights)
        # Periods can be compared only if a chain of entities joins them.
        if self._is_of_entities:
            self._per_total = np.divide(1, self.totals, out=np.zeros(len(weights)), where=seen)
            self._inverse, chains = _pinned_inverse((weights.T * self._per_total) @ weights, weights.sum(axis=0))
            self.chains = np.where(seen, chains[weights.argmax(axis=1)], -1 - np.arange(len(weights)))
        else:
            self._inverse, self.chains = _pinned_inverse(self._shares @ weights.T, self.totals)
        self.rank = len(weights) - len(np.unique(self.chains))

    def paths(self, sums: Matrix) -> Matrix:
        """The periods' effects, up to a constant in each chain, for each row of sums by period."""
        if not self._is_of_entities:
            return sums @ self._inverse
        of_entities = (sums * self._per_total) @ self._weights @ self._inverse
        return (sums + of_entities @ self._weights.T) * self._per_total

    def absorb(self, values: Matrix) -> Array:
        """Take both effects out of the values, and return the periods'."""
        values -= np.einsum("ti,ti->i", values, self._shares)
        path = self.paths(np.einsum("ti,ti->t", values, self._weights))
        values -= path[:, None] - path @ self._shares
        return path


def _pinned_inverse(links: Matrix, totals: Array) -> tuple[Matrix, Array]:
    """Of one effect's normal equations, with one level of each linked chain held at zero; and each level's chain."""
    from scipy.sparse.csgraph import connected_components

    chains = connected_components(links > 0, directed=False)[1]
    free = np.setdiff1d(np.arange(len(links)), np.unique(chains, return_index=True)[1])
    inverse = np.zeros_like(links)
    inverse[np.ix_(free, free)] = np.linalg.inv((np.diag(totals) - links)[np.ix_(free, free)])
    return inverse, chains


class _Regression:
    def __init__(self, grid: CohortGrid, columns: list[Column]) -> None:
        weights = grid.weights()
        self.ways = [_TwoWay(weights[:, grid.members(cohort)]) for cohort in range(len(grid.sizes))]
        written = fill([Column.of(grid.treatment.design.equation.outcome), *columns], grid.sample)
        values, flat_weights = np.array([grid.spread(each) for each in written]), weights.ravel()
        flat = values.reshape(len(values), -1)
        negligible = measure(flat, flat_weights, centre=False).negligible()
        paths = np.array([[way.absorb(each[:, grid.members(g)]) for g, way in enumerate(self.ways)] for each in values])
        solution = solve(flat[1:], flat[0], flat_weights, negligible[1:])
        self.kept, self.slopes = solution.kept, solution.coefficients
        rows, parameters = len(grid.sample), 1 + len(self.kept) + sum(way.rank for way in self.ways)
        if rows <= parameters - 1 + grid.shape[1]:
            hint = "There must be a cohort, or a control group, of more than one entity."
            raise EstimationError(f"{rows:,} rows cannot identify every cohort's effects and their errors.", hint=hint)
        self.covariate_paths = paths[1:][self.kept]
        self.paths = paths[0] - np.tensordot(self.slopes, self.covariate_paths, 1)  # cohorts by periods
        self.scores = weights * solution.residuals.reshape(grid.shape) * math.sqrt((rows - 1) / (rows - parameters))
        sums = [np.einsum("ti,ti->i", x.reshape(grid.shape), self.scores) for x in solution.basis]
        self.slope_influence = solution.bread @ np.reshape(sums, (-1, grid.shape[1]))


@dataclass(frozen=True, eq=False)
class _Interactions(Cells):
    regression: _Regression
    bases: Array  # each cohort's reference period

    uses_t = True

    @property
    def reference(self) -> int | None:
        return self.grid.shared_reference(self.bases)

    def overall(self, kind: str, parts: Loadings, later: Array) -> Loadings:
        return self.simple()

    def last_untestable(self, result: Result) -> float:
        """A cell fits its cohort's mean, so the residuals of a cohort of n clusters lack 1/n of its noise."""
        counts = self.grid.cluster_counts(result.design.settings.errors.clusters)
        before = self.events < -self.grid.anticipation
        events, places = np.unique(self.events[before], return_inverse=True)
        squares, own, controls = self.weights[before] ** 2, 1 / counts[self.cohorts[before]], 1 / counts[-1]
        variance = np.bincount(places, squares * (own + controls))
        unseen = np.bincount(places, squares * (own**2 + controls**2))
        return max(events[unseen > _MOST_UNSEEN * variance], default=-math.inf)

    def cluster_notes(self, loadings: Loadings, result: Result) -> Extras:
        found, before = super().cluster_notes(loadings, result), self.events[self.events < -self.grid.anticipation]
        if len(before) and before.max() == self.last_untestable(result):
            return replace(found, notes=[_NO_PRETREND_TEST, *found.notes])
        return found

    def influence(self, loadings: Loadings) -> Matrix:
        """The cells' weights are taken as given, as fixest takes them."""
        grid, regression = self.grid, self.regression
        influence = np.zeros((loadings.height, grid.shape[1]))
        on_controls = np.zeros((loadings.height, grid.shape[0]))
        on_slopes = np.zeros((loadings.height, len(regression.kept)))

        def add(cohort: int, rows: Array | slice, on_path: Matrix) -> None:
            members = grid.members(cohort)
            influence[rows, members] = regression.ways[cohort].paths(on_path) @ regression.scores[:, members]
            on_slopes[rows] += on_path @ regression.covariate_paths[:, cohort].T

        for cohort in np.unique(self.cohorts[loadings.within(slice(0, len(self.effects))).columns]):
            cells = self.of_cohort(cohort)
            rows, on_cells = loadings.block(cells)
            on_path = np.zeros((len(rows), grid.shape[0]))
            on_path[:, self.periods[cells]] = on_cells
            on_path[:, self.bases[cohort]] = -on_cells.sum(axis=1)
            on_controls[rows] -= on_path
            add(cohort, rows, on_path)
        add(len(grid.onsets), slice(None), on_controls)
        influence -= on_slopes @ regression.slope_influence
        return influence


class SunAbraham(Method):
    title = "Sun-Abraham"

    def __init__(self, treatment: Treatment) -> None:
        grid = _grid(treatment)
        self.treated = grid.treated
        self._columns, self._notes = treatment.covariates(grid.sample)
        self._cells = _interactions(grid, _Regression(grid, self._columns))
        refuse_no_effects(self._cells)

    def estimate(self) -> Estimate:
        cells, regression = self._cells, self._cells.regression
        grid, att = cells.grid, cells.estimate(cells.simple())
        names = [self._columns[j].name for j in regression.kept]
        values = np.append(att.coefficients, regression.slopes)
        influence = np.vstack([*att.sandwich.columns, regression.slope_influence])
        estimate = from_influence(grid, ["ATT", *names], values, influence, cells.treated, True, slopes=len(names))
        estimate = replace(estimate, extras=att.extras)
        dropped = [f"`{column.name}`" for column in self._columns if column.name not in names]
        notes = [f"{listed(dropped)} dropped: collinear with the effects or earlier terms."] if dropped else []
        return with_cohort_facts(estimate, cells, {}, self._notes + notes + _departures(cells))

    def aggregate(self, kind: str, result: Result) -> Aggregation:
        return self._cells.aggregate(kind, result.design.settings.own["window"])

    def last_untestable(self, result: Result) -> float:
        return self._cells.last_untestable(result)


def _departures(cells: _Interactions) -> list[str]:
    """Where fixest's regression is not identified, or takes treated rows for controls."""
    causes, ways = [cause for cause, _ in cells.grid.sample.dropped_rows], []
    if FROM_THE_START in causes:
        ways.append("keeps the entities with no untreated period, and takes their treated rows for controls")
    if any(cause.startswith(NO_CONTROL_LEFT) for cause in causes):
        ways.append("keeps the periods with no control, and compares them with treated rows")
    if not cells.grid.anticipation and cells.reference != -1:
        ways.append("has no reference for a cohort with no row at e[-1]; here it is the last period before")
    return [f"The estimate differs from that of fixest, which {way}." for way in ways]


def _grid(treatment: Treatment) -> CohortGrid:
    design, keys = treatment.design, (treatment.entity, treatment.time)
    sample, anticipation = design.sample.without_singletons(keys), design.settings.own["anticipation"]
    grid = _with_unseen_cohorts_as_controls(CohortGrid(treatment, sample, treatment.onsets(), anticipation))
    seen_before = grid.entity_onsets[grid.ticks[grid.first_seen] + anticipation < grid.entity_onsets]
    grid = grid.without_entities(FROM_THE_START, ~np.isin(grid.entity_onsets, seen_before)).with_controls()
    sample = grid.sample.without_singletons(keys)
    return grid if sample is grid.sample else CohortGrid(treatment, sample, grid.timing, anticipation).with_controls()


def _with_unseen_cohorts_as_controls(grid: CohortGrid) -> CohortGrid:
    """A cohort whose entities all leave before its treatment is never treated, as in fixest."""
    last_seen = grid.ticks[::-1][0 if grid.is_balanced else grid.seen[::-1].argmax(axis=0)]
    unseen = np.setdiff1d(grid.onsets, grid.entity_onsets[last_seen + grid.anticipation >= grid.entity_onsets])
    if len(unseen) in (0, len(grid.onsets)):
        return grid
    ticks = np.where(np.isin(grid.timing.ticks, unseen), np.inf, grid.timing.ticks)
    return CohortGrid(grid.treatment, grid.sample, replace(grid.timing, ticks=ticks), grid.anticipation)


def _interactions(grid: CohortGrid, regression: _Regression) -> _Interactions:
    *ways, controls = regression.ways
    totals = np.reshape([way.totals for way in ways], (-1, grid.shape[0]))
    chains = np.reshape([way.chains for way in ways], totals.shape)
    is_before = (totals > 0) & (grid.ticks < grid.onsets[:, None] - grid.anticipation)
    bases = np.where(is_before, np.arange(grid.shape[0]), -1).max(axis=1)
    cohorts, periods = np.nonzero((totals > 0) & (np.arange(grid.shape[0]) != bases[:, None]))
    base = bases[cohorts]
    known = (chains[cohorts, periods] == chains[cohorts, base]) & (controls.chains[periods] == controls.chains[base])
    known &= base >= 0
    cause = "their cohort or the controls cannot be followed from the reference period"
    notes = left_out_note(grid, cohorts[~known], periods[~known], cause)
    cohorts, periods, gaps = cohorts[known], periods[known], regression.paths[:-1] - regression.paths[-1]
    effects = gaps[cohorts, periods] - gaps[cohorts, base[known]]
    return _Interactions(grid, cohorts, periods, effects, totals[cohorts, periods], notes, regression, bases)
