"""Effects for each cohort in each period, and their averages."""

import abc
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emfdsl.errors import EstimationError, counted, listed
from emfdsl.estimators.did.grid import CohortGrid
from emfdsl.estimators.did.influence import Loadings, PiecewiseCovariance, from_influence, on_one_cluster
from emfdsl.estimators.did.study import FEW_CLUSTERS, Aggregation, event_names
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.results.estimate import Estimate, Findings
from emfdsl.results.result import Result

KINDS = ("event", "group", "calendar", "simple", "cells")
_PIECE_VALUES, _PIECE_CELLS = 1 << 21, 128
_MOST_NAMED = 12  # cohorts along a chart; more stand on an axis of time


@dataclass(frozen=True, eq=False)
class Cells(abc.ABC):
    """In order of cohort.

    An average's loadings are its derivatives by each cell's effect, and then by the log of each cohort's size.
    """

    grid: CohortGrid
    cohorts: Array
    periods: Array
    effects: Array
    weights: Array  # in averages
    notes: list[str]

    uses_t = False

    @abc.abstractmethod
    def influence(self, loadings: Loadings) -> Matrix:
        """What each entity adds to the error of each average."""

    @abc.abstractmethod
    def overall(self, kind: str, parts: Loadings, later: Array) -> Loadings:
        """The loadings of `ATT` in an aggregation, given its parts, of which `later` marks those after treatment."""

    @property
    def reference(self) -> int | None:
        """The event time that all others are measured from, if they share one."""
        return None

    @functools.cached_property
    def events(self) -> Array:
        return (self.grid.ticks[self.periods] - self.grid.onsets[self.cohorts]).astype(int)

    @functools.cached_property
    def treated(self) -> Array:
        """Marks the entities whose effects are estimated."""
        has_effects = np.bincount(self.cohorts, self.events >= 0, len(self.grid.sizes)) > 0
        return np.repeat(has_effects, self.grid.sizes)

    def of_cohort(self, cohort: int) -> slice:
        return slice(*self.cohorts.searchsorted([cohort, cohort + 1]))

    def averages(
        self, chosen: Array, keys: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Loadings]:
        """The distinct keys of the chosen cells, and for each the average of those that have it."""
        cells, count = np.flatnonzero(chosen), len(self.effects)
        distinct, rows = np.unique(np.zeros(len(cells)) if keys is None else keys[cells], return_inverse=True)
        shares = (self.weights if weights is None else weights)[cells]
        shares = shares / np.bincount(rows, shares)[rows]
        excess = self.effects[cells] - np.bincount(rows, shares * self.effects[cells])[rows]
        on_cells = Loadings(len(distinct), rows, cells, shares)
        return distinct, on_cells + Loadings(len(distinct), rows, count + self.cohorts[cells], shares * excess)

    def simple(self) -> Loadings:
        return self.averages(self.events >= 0)[1]

    def estimate(self, loadings: Loadings, names: Sequence[str] = ("ATT",)) -> Estimate:
        values = self._values(loadings)
        estimate = from_influence(self.grid, names, values, self.influence(loadings), self.treated, self.uses_t)
        return replace(estimate, findings=functools.partial(self.findings, loadings))

    def findings(self, loadings: Loadings, result: Result) -> Findings:
        """Of a result whose first coefficients have these loadings."""
        on_cells = loadings.within(slice(0, len(self.effects)))
        alone = on_one_cluster(self.grid.clusters, self.treated, functools.partial(self._are_alone, on_cells), result)
        return Findings(notes=[*alone, *_thin_cohorts(self.grid, result)])

    def _are_alone(self, on_cells: Loadings, clusters: Array) -> Array:
        """Whether the treated entities that each average sees all lie in one cluster."""
        grid, ends = self.grid, []
        seen = grid.seen[:1] if grid.is_balanced else grid.seen
        for extreme, absent in ((np.minimum, clusters.max()), (np.maximum, clusters.min())):
            by_cell = extreme.reduceat(np.where(seen, clusters, absent), grid.starts[:-1], axis=1)
            ends.append(np.full(on_cells.height, absent))
            extreme.at(ends[-1], on_cells.rows, by_cell[self.periods % len(seen), self.cohorts][on_cells.columns])
        return ends[0] == ends[1]

    def _values(self, loadings: Loadings) -> Array:
        on_cells = loadings.within(slice(0, len(self.effects)))
        return np.bincount(on_cells.rows, on_cells.values * self.effects[on_cells.columns], loadings.height)

    def aggregate(self, kind: str, window: tuple[float, float]) -> Aggregation:
        grid, after = self.grid, self.events >= 0
        if kind == "simple":
            return Aggregation(self.estimate(self.simple()))
        if kind == "cells":
            return self._each()
        if kind == "event":
            within = (self.events >= window[0]) & (self.events <= window[1])
            if not (within & after).any():
                raise EstimationError("No period after treatment lies in the window.", hint="Widen `window`.")
            places, parts = self.averages(within, self.events)
            names, later = event_names(places), places >= 0
        elif kind == "group":
            cohorts, parts = self.averages(after, self.cohorts)
            places = np.array([grid.cohort_name(cohort) for cohort in cohorts])
            names, later = [f"g[{name}]" for name in places], np.ones(len(places), bool)
            if len(cohorts) > _MOST_NAMED:
                places = grid.period_places(grid.ticks.searchsorted(grid.onsets[cohorts]))
        else:
            periods, parts = self.averages(after, self.periods)
            places = grid.period_places(periods)
            names, later = [f"t[{grid.period_name(period)}]" for period in periods], np.ones(len(places), bool)
        estimate = self.estimate(self.overall(kind, parts, later).above(parts), ["ATT", *names])
        return Aggregation(estimate, places, self.reference if kind == "event" else None)

    def _each(self) -> Aggregation:
        names, cells = cell_names(self.grid, self.cohorts, self.periods), np.arange(len(self.effects))
        each = Loadings(len(cells), cells, cells, np.ones(len(cells)))
        overall = self.overall("cells", each, self.events >= 0)
        alone, (periods, entities) = self.estimate(overall), self.grid.shape
        piece = max(min(periods, _PIECE_CELLS), min(_PIECE_VALUES // entities, _PIECE_CELLS))
        values = np.append(alone.coefficients, self.effects)
        own = functools.partial(PiecewiseCovariance, functools.partial(self._combined, overall), len(values), piece)
        findings = functools.partial(self.findings, overall.above(each))
        estimate = replace(alone, names=["ATT", *names], coefficients=values, own_covariance=own, findings=findings)
        return Aggregation(estimate, np.array(names))

    def _combined(self, overall: Loadings, jacobian: Loadings) -> Estimate:
        """Combinations of `ATT` and the cells."""
        loadings = jacobian.within(slice(1, 1 + len(self.effects)))
        on_overall = jacobian.within(slice(0, 1))
        for row, factor in zip(on_overall.rows, on_overall.values, strict=True):
            loadings += Loadings(jacobian.height, overall.rows + row, overall.columns, factor * overall.values)
        return self.estimate(loadings, [""] * loadings.height)


def cell_names(grid: CohortGrid, cohorts: Array, periods: Array) -> list[str]:
    cohort_name, period_name = functools.cache(grid.cohort_name), functools.cache(grid.period_name)
    return [f"ATT({cohort_name(g)}, {period_name(t)})" for g, t in zip(cohorts, periods, strict=True)]


def left_out(grid: CohortGrid, cohorts: Array, periods: Array, cause: str) -> list[str]:
    """A note on cells that have no estimate."""
    names = cell_names(grid, cohorts, periods)
    return [f"{counted(len(names), 'cell')} left out, as {cause}: {listed(names, 3)}."] * bool(names)


def refuse_no_effects(cells: Cells) -> None:
    if not (cells.events >= 0).any():
        cause = "No effect can be estimated: no cohort is seen both before and after treatment, beside a control."
        raise EstimationError(cause, hint="\n".join([*cells.grid.sample.notes(), *cells.notes]))


def described(estimate: Estimate, cells: Cells, facts: dict[str, str], notes: list[str]) -> Estimate:
    """With what is said of any design of cohorts."""
    grid = cells.grid
    counts = {"entities": grid.shape[1], "treated_entities": grid.treated, "cohorts": len(grid.onsets)}
    labels = {"entities": "Entities", "treated_entities": "Treated entities", "cohorts": "Cohorts"}
    return replace(
        estimate,
        statistics={**counts},
        effects=grid.effects,
        shown=labels,
        facts=facts | {"Anticipation": counted(grid.anticipation, grid.treatment.panel.step) * bool(grid.anticipation)},
        notes=[*notes, *grid.timing.notes, *cells.notes],
    )


def _thin_cohorts(grid: CohortGrid, result: Result) -> list[str]:
    """A shock to a whole cohort passes for its effect, unless other clusters of that cohort show the noise."""
    sizes, cohorts = grid.sizes, range(len(grid.sizes))
    for grouping in result.design.settings.errors.clusters:
        clusters = grid.clusters(grouping)
        sizes = np.minimum(sizes, [len(np.unique(clusters[grid.members(cohort)])) for cohort in cohorts])
    names = [*map(grid.cohort_name, cohorts[:-1]), "the controls"]
    thin = [name for name, size in zip(names, sizes, strict=True) if size < FEW_CLUSTERS]
    note = f"Errors are too small where a cohort has few clusters. These have under {FEW_CLUSTERS}: {listed(thin)}."
    if sizes[-1] == 1:
        note += " Every effect rests on the controls' one cluster."
    return [note] if thin else []
