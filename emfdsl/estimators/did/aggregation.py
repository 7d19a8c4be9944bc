"""What the methods of `did` share: effects for each cohort in each period, their averages and the pre-trend test.

The errors come from influence functions: what each entity adds to the error of an average.
"""

import abc
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from emfdsl.compiler.sample import Sample, by_row
from emfdsl.errors import EstimationError, counted, listed
from emfdsl.estimators.did.treatment import CohortGrid, Grid
from emfdsl.inference.covariance import Covariance, Piecewise, covariance
from emfdsl.inference.sandwich import EntityUnits, RowUnits, Sandwich
from emfdsl.inference.tests import Test
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import serial_blas
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import Result

_FEW_CLUSTERS = 5
_ROUNDING = 1e-11  # times a coefficient's square, a variance beside which rounding error shows as such
_MOST_NAMED = 40
KINDS = ("event", "group", "calendar", "simple", "cells")
_PIECE_VALUES, _PIECE_CELLS = 1 << 21, 128
_MOST_NAMED_COHORTS = 12  # cohorts along a chart; more stand on an axis of time


@dataclass(frozen=True)
class Aggregation:
    """`ATT`, and then a coefficient for each place."""

    estimate: Estimate
    places: Array = field(default_factory=lambda: np.empty(0))  # event times, periods or names
    reference: int | None = None  # an event time whose effect is zero by construction


class Method(abc.ABC):
    """What every method of difference in differences provides."""

    title: str
    kinds: tuple[str, ...] = KINDS  # of aggregation
    treated: int  # the entities whose effects are estimated

    @abc.abstractmethod
    def estimate(self) -> Estimate:
        """The result of the fit: `ATT`, with any slopes."""

    @abc.abstractmethod
    def aggregate(self, kind: str, result: Result) -> Aggregation: ...

    @property
    def plot_kinds(self) -> list[str]:
        return [kind for kind in self.kinds if kind not in ("simple", "cells")]

    def pretrend(self, result: Result) -> Test | None:
        """That the effects before treatment are zero; if they are too many to test, those nearest to it."""
        event = self.aggregate("event", result)
        is_before = event.places < -result.design.settings.own["anticipation"]
        tested = np.flatnonzero(is_before & (event.places > self.last_untestable(result)))[
            -self.most_restrictions(result) :
        ]
        if not len(tested):
            return None
        first, last = (event.estimate.names[1 + place] for place in tested[[0, -1]])
        span = first if first == last else f"{first} to {last}"
        return test_zero(f"No pre-trend, in {span}", result, event.estimate, 1 + tested)

    def last_untestable(self, result: Result) -> float:
        """The latest event time before treatment whose errors cannot bear a test."""
        return -math.inf

    def most_restrictions(self, result: Result) -> int:
        """A Wald test rejects far too often once its restrictions outnumber the root of its observations."""
        return max(1, math.isqrt(min([self.treated, *result.covariance.clusters.values()])))


def test_zero(hypothesis: str, result: Result, estimate: Estimate, places: Array) -> Test:
    """That these of the estimate's coefficients are zero, under the result's errors."""
    tested = Result.of(result.design, estimate, result.rules)
    if result.design.errors.resampling and not tested.overview.errors.startswith(result.design.errors.name):
        hypothesis += " (under clustered errors)"
    chosen = 1.0 * (places[:, None] == np.arange(len(estimate.names)))
    return tested.reference.test(tested, hypothesis, estimate.coefficients[places], chosen)


def few_clusters(sample: Sample, treated: Array, controls: Array, result: Result) -> list[str]:
    """A shock to the treated rows or their controls passes for the effect, unless enough clusters show the noise."""
    ways, notes = [sample.codes(way).values for way in result.design.errors.clusters], []
    for group, rows in (("treated", treated), ("controls", controls)):
        fewest = min((np.count_nonzero(np.bincount(way[rows])) for way in ways), default=_FEW_CLUSTERS)
        if fewest < _FEW_CLUSTERS:
            notes.append(f"Errors are unreliable where the {group} have few clusters. They have {fewest}.")
    return notes


def event_names(events: Array) -> list[str]:
    return [f"e[{event}]" for event in events]


class Loadings:
    """A matrix that is nearly all zeros, as its entries in order of column. Entries in one place add up.

    Averages by cells would take gigabytes in full, and scipy.sparse is slow to import and to slice.
    """

    def __init__(self, height: int, rows: Array, columns: Array, values: Array) -> None:
        order = np.argsort(columns, kind="stable")
        self.height, self.rows, self.columns, self.values = height, rows[order], columns[order], values[order]

    @classmethod
    def of(cls, matrix: Matrix) -> "Loadings":
        rows, columns = np.nonzero(matrix)
        return cls(len(matrix), rows, columns, matrix[rows, columns])

    def __add__(self, other: "Loadings") -> "Loadings":
        return Loadings(
            max(self.height, other.height),
            np.append(self.rows, other.rows),
            np.append(self.columns, other.columns),
            np.append(self.values, other.values),
        )

    def above(self, other: "Loadings") -> "Loadings":
        return self + Loadings(self.height + other.height, self.height + other.rows, other.columns, other.values)

    def mean(self, chosen: Array) -> "Loadings":
        """Of the rows that are marked."""
        kept = chosen[self.rows]
        return Loadings(1, np.zeros(kept.sum(), int), self.columns[kept], self.values[kept] / chosen.sum())

    def within(self, columns: slice) -> "Loadings":
        kept = slice(*self.columns.searchsorted([columns.start, columns.stop]))
        return Loadings(self.height, self.rows[kept], self.columns[kept] - columns.start, self.values[kept])

    def block(self, columns: slice) -> tuple[Array, Matrix]:
        """The rows that have an entry in these columns, and that part of them in full."""
        part, width = self.within(columns), columns.stop - columns.start
        rows, places = np.unique(part.rows, return_inverse=True)
        matrix = np.bincount(places * width + part.columns, part.values, len(rows) * width)
        return rows, matrix.reshape(len(rows), width)


def from_influence(
    grid: Grid, names: Sequence[str], values: Array, influence: Matrix, treated: Array, uses_t: bool, slopes: int = 0
) -> Estimate:
    """`influence` is coefficients by the grid's entities, of which `treated` marks those whose effects are estimated.

    The coefficients are effects, but for so many `slopes` at the end.
    """
    units, identity = EntityUnits(RowUnits(grid.sample), grid.entities), np.eye(len(names))
    # This shows up a variance that clusters cancel, or that groups of one entity cannot show.
    unclustered = np.diag(np.einsum("ki,ki->k", influence, influence) + _ROUNDING * values**2)
    sandwich = Sandwich.of_scores(identity, influence, unclustered, units, count=grid.shape[1], uses_t=uses_t)
    own = functools.partial(_clustered, grid, sandwich, names, treated, len(names) - slopes)
    return Estimate(
        title="",
        names=list(names),
        coefficients=values,
        sandwich=sandwich,
        sample=grid.sample,
        tests_slopes=False,
        own_covariance=own,
    )


def _clustered(
    grid: Grid, sandwich: Sandwich, names: Sequence[str], treated: Array, effects: int, errors: VcovSpec
) -> Covariance:
    is_each_row = errors.kind == "hc1" and grid.has_one_row_each
    if grid.has_one_row_each and isinstance(grid, CohortGrid):
        for grouping in errors.clusters:
            _refuse_whole_cells(grid, grouping)
    if (errors.kind != "cluster" and not is_each_row) or errors.wild:
        hint = "Use `cluster(...)`. The other errors belong to `method=twfe`."
        raise EstimationError("This method's errors cluster, by entity or by groups of them.", errors.span, hint)
    found = covariance(sandwich, errors, names)
    if not sandwich.uses_t:  # errors with z tests are asymptotic, and so lack the correction for the number of clusters
        found = found.times(1 - 1 / min(found.clusters.values(), default=sandwich.count))
    for grouping in errors.clusters:
        if not np.ptp(by_row(sandwich.units.clusters(grouping)).values[treated]):
            matrix = found.matrix.copy()
            matrix[:effects], matrix[:, :effects] = np.nan, np.nan
            note = (
                f"All the treated entities lie in one cluster of `{grouping}`, so a shock to it cannot be told from "
                "the effect, which has no standard error."
            )
            return replace(found, dense=matrix, factors=None, notes=(*found.notes, note))
    return found


def _refuse_whole_cells(grid: CohortGrid, grouping: Grouping) -> None:
    """In repeated cross-sections, a cell's residuals sum to zero."""
    cohorts = Codes(np.repeat(np.arange(len(grid.sizes), dtype=np.int32), grid.sizes), grid.sizes)
    if cohorts.take(grid.entities.values).crossed(grid.periods.codes).is_nested_in(grid.sample.codes(grouping)):
        cause = f"Each cohort's rows in a period lie in one cluster of `{grouping}`, whose shock passes for an effect."
        raise EstimationError(cause, grouping.span, "Cluster by groups of which each cohort has many, such as states.")


def on_one_cluster(
    clusters_of: Callable[[Grouping], Array], treated: Array, are_alone: Callable[[Array], Array], result: Result
) -> list[str]:
    """Notes that name the effects whose treated units lie in one cluster, which `are_alone` tells from the units'."""
    notes = []
    for grouping in result.design.errors.clusters:
        clusters = clusters_of(grouping)
        if not np.ptp(clusters[treated]):  # then the errors are missing, with the reason
            return []
        if names := list(itertools.compress(result.estimation.names, are_alone(clusters))):
            notes.append(
                f"These rest on one cluster of `{grouping}`, so their errors leave out its own shocks "
                f"and are too small: {listed(names, _MOST_NAMED)}."
            )
    return notes


class _PiecewiseCovariance(Piecewise):
    """Of so many coefficients that their influence functions are made a piece at a time, and never kept."""

    def __init__(self, combine: Callable[[Loadings], Estimate], count: int, piece: int, chosen: VcovSpec) -> None:
        """`combine` gives linear combinations of the coefficients, as an estimate of their own."""
        self._estimate, self._chosen = combine, chosen
        super().__init__(self._of_combinations, count, piece)

    def _of_combinations(self, jacobian: Matrix) -> Covariance:
        return self._estimate(Loadings.of(jacobian)).covariance(self._chosen)

    @serial_blas()
    def of(self, places: slice | Array) -> Covariance:
        places = np.arange(self._count)[places]
        chosen = Loadings(len(places), np.arange(len(places)), places, np.ones(len(places)))
        return self._estimate(chosen).covariance(self._chosen)


@dataclass(frozen=True, eq=False)
class Cells(abc.ABC):
    """The effects of each cohort in each period, in order of cohort.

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
        return replace(estimate, extras=functools.partial(self.cluster_notes, loadings))

    def cluster_notes(self, loadings: Loadings, result: Result) -> Extras:
        """Of a result whose first coefficients have these loadings."""
        on_cells = loadings.within(slice(0, len(self.effects)))
        alone = on_one_cluster(self.grid.clusters, self.treated, functools.partial(self._are_alone, on_cells), result)
        return Extras(notes=[*alone, *_thin_cohorts(self.grid, result)])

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
            if len(cohorts) > _MOST_NAMED_COHORTS:
                places = grid.period_places(grid.ticks.searchsorted(grid.onsets[cohorts]))
        else:
            periods, parts = self.averages(after, self.periods)
            (places, names), later = grid.calendar(periods), np.ones(len(periods), bool)
        estimate = self.estimate(self.overall(kind, parts, later).above(parts), ["ATT", *names])
        return Aggregation(estimate, places, self.reference if kind == "event" else None)

    def _each(self) -> Aggregation:
        names, cells = _cell_names(self.grid, self.cohorts, self.periods), np.arange(len(self.effects))
        each = Loadings(len(cells), cells, cells, np.ones(len(cells)))
        overall = self.overall("cells", each, self.events >= 0)
        alone, (periods, entities) = self.estimate(overall), self.grid.shape
        piece = max(min(periods, _PIECE_CELLS), min(_PIECE_VALUES // entities, _PIECE_CELLS))
        values = np.append(alone.coefficients, self.effects)
        own = functools.partial(_PiecewiseCovariance, functools.partial(self._combined, overall), len(values), piece)
        notes = functools.partial(self.cluster_notes, overall.above(each))
        estimate = replace(alone, names=["ATT", *names], coefficients=values, own_covariance=own, extras=notes)
        return Aggregation(estimate, np.array(names))

    def _combined(self, overall: Loadings, jacobian: Loadings) -> Estimate:
        """Combinations of `ATT` and the cells."""
        loadings = jacobian.within(slice(1, 1 + len(self.effects)))
        on_overall = jacobian.within(slice(0, 1))
        for row, factor in zip(on_overall.rows, on_overall.values, strict=True):
            loadings += Loadings(jacobian.height, overall.rows + row, overall.columns, factor * overall.values)
        return self.estimate(loadings, [""] * loadings.height)


def _cell_names(grid: CohortGrid, cohorts: Array, periods: Array) -> list[str]:
    cohort_name, period_name = functools.cache(grid.cohort_name), functools.cache(grid.period_name)
    return [f"ATT({cohort_name(g)}, {period_name(t)})" for g, t in zip(cohorts, periods, strict=True)]


def left_out_note(grid: CohortGrid, cohorts: Array, periods: Array, cause: str) -> list[str]:
    """A note on cells that have no estimate."""
    names = _cell_names(grid, cohorts, periods)
    return [f"{counted(len(names), 'cell')} left out, as {cause}: {listed(names, 3)}."] if names else []


def refuse_no_effects(cells: Cells) -> None:
    if not (cells.events >= 0).any():
        cause = "No effect can be estimated: no cohort is seen both before and after treatment, beside a control."
        raise EstimationError(cause, hint="\n".join([*cells.grid.sample.notes(), *cells.notes]))


def with_cohort_facts(estimate: Estimate, cells: Cells, facts: dict[str, str], notes: list[str]) -> Estimate:
    """With what is said of any design of cohorts."""
    grid = cells.grid
    anticipation = counted(grid.anticipation, grid.treatment.panel.step) if grid.anticipation else ""
    if grid.shape[1] > (once := int(np.count_nonzero(grid.entities.sizes == 1))) > grid.shape[1] / 2:
        hint = "If the data are repeated cross-sections, declare only their `time(...)`."
        notes = [*notes, f"{once:,} of the {grid.shape[1]:,} entities are seen once, and so show no change. {hint}"]
    return replace(
        estimate,
        statistics={"entities": grid.shape[1], "treated_entities": grid.treated, "cohorts": len(grid.onsets)},
        effects=grid.effects,
        shown={"entities": "Entities", "treated_entities": "Treated entities", "cohorts": "Cohorts"},
        facts=facts | {"Anticipation": anticipation},
        notes=[*notes, *grid.timing.notes, *cells.notes],
    )


def _thin_cohorts(grid: CohortGrid, result: Result) -> list[str]:
    """A shock to a whole cohort passes for its effect, unless other clusters of that cohort show the noise."""
    sizes = grid.cluster_counts(result.design.settings.errors.clusters)
    names = [*map(grid.cohort_name, range(len(grid.onsets))), "the controls"]
    thin = [name for name, size in zip(names, sizes, strict=True) if size < _FEW_CLUSTERS]
    note = f"Errors are too small where a cohort has few clusters. These have under {_FEW_CLUSTERS}: {listed(thin)}."
    if sizes[-1] == 1:
        note += " Every effect rests on the controls' one cluster."
    return [note] if thin else []
