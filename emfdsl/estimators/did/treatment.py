"""The treatment among a formula's terms, when it begins for each entity, and the grid of periods by entities."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emfdsl.compiler.columns import Column, Part, lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import level_text
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError, EstimationError, SpecError, counted
from emfdsl.estimators.entities import entity_and_period
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.expressions.cohorts import first_ticks
from emfdsl.expressions.records import arguments_of
from emfdsl.inference.sandwich import EntityUnits, RowUnits
from emfdsl.language.nodes import Node, is_call, label
from emfdsl.language.terms import Grouping, Term
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.time.columns import on_axis

_HOW = "Write `did(y ~ treated)`, with 1 in each treated row, or `did(y ~ cohort(first_treated))`."
FROM_THE_START = "their entity is treated from the start, with no earlier period to compare"
NO_CONTROL_LEFT = "no control is left"


@dataclass(frozen=True)
class Onsets:
    """The tick at which each entity of the table is first treated: inf if never, -inf if at some unknown time past."""

    ticks: Array
    names: dict[float, str]  # for the cohorts that fall in no observed period
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Treatment:
    design: Design
    term: Term
    entity: Grouping
    time: Grouping
    panel: Panel

    @classmethod
    def of(cls, design: Design) -> "Treatment":
        return cls(design, cls.term_in(design), *entity_and_period(design), design.sample.panel("`did`")).checked()

    @staticmethod
    def term_in(design: Design) -> Term:
        """The term `cohort(...)` wherever it stands, or else the first."""
        terms = design.equation.terms.terms
        if not terms:
            raise SpecError("`did` needs a treatment.", design.spec.span, _HOW)
        term = next((term for term in terms if any(is_call(node, "cohort") for node in term)), terms[0])
        for other in terms:
            if other != term and (set(term) <= set(other) or any(is_call(node, "cohort") for node in other)):
                hint = "For a group and a period write `treated:post`. For effects by group, add `by(...)`."
                raise SpecError("`did` takes one treatment, which no other term may hold.", other[0].span, hint)
        return term

    @property
    def name(self) -> str:
        return ":".join(map(label, self.term))

    @property
    def column(self) -> Column:
        return Column(tuple(map(Part, self.term)), "ATT")

    @property
    def status(self) -> Floats:
        """For each row of the table."""
        return functools.reduce(np.multiply, map(self.design.scope.numbers, self.term))

    def covariates(self, sample: Sample) -> tuple[list[Column], list[str]]:
        """Their columns, without a constant, and notes on the terms that have none."""
        terms = self.design.equation.terms
        others = replace(terms, terms=tuple(term for term in terms.terms if term != self.term))
        return lay_out(others, sample, constant_absorbed=True)

    def onsets(self) -> Onsets:
        return self._stated(self._first) if self._first else self._observed()

    def switches_off(self) -> Array:
        """The entities of the table that the sample shows untreated after they were treated."""
        if self._first:
            return np.empty(0, int)
        sample = self.design.sample
        return np.flatnonzero(self._edge(sample, treated=True) < self._edge(sample, treated=False))

    @property
    def _first(self) -> Node | None:
        """The argument of `cohort`."""
        node, *others = self.term
        return arguments_of(node)["first"] if is_call(node, "cohort") and not others else None

    def checked(self) -> "Treatment":
        status, span = self.design.sample.take(self.status), self.term[0].span
        if not self._first and len(strays := status[(status != 0) & (status != 1)]):
            raise DataError(f"The treatment `{self.name}` must be 0 or 1, but holds {strays[0]:g}.", span, _HOW)
        if not status.any():
            raise EstimationError(f"No row of the sample is treated, by `{self.name}`.", span, _HOW)
        _refuse_outcome(self.design.equation.outcome, self.design.sample)
        if status.all():
            raise EstimationError(f"There is no control group: every row is treated, by `{self.name}`.", span, _HOW)
        return self

    def _stated(self, node: Node) -> Onsets:
        sample, entities = self.design.sample, self.design.scope.codes(self.entity)
        first, ticks = first_ticks(sample.scope, node)
        distinct, of_level = np.unique(np.append(ticks, np.inf), return_inverse=True)
        of_level = of_level.astype(np.min_scalar_type(len(distinct)))  # small integers are compared fastest
        who, stated = sample.take(entities.values).astype(np.intp), of_level.take(sample.take(first.codes.values))
        cohorts = np.full(entities.count, of_level[-1])
        cohorts[who] = stated
        if (differs := cohorts.take(who) != stated).any():
            cause = f"`{label(node)}` changes within {self._entity_text(who[differs.argmax()])}."
            raise DataError(cause, node.span, "Give each of an entity's rows the period when it is first treated.")
        return Onsets(distinct[cohorts], dict(zip(ticks, map(level_text, first.levels), strict=True)), [])

    def _observed(self) -> Onsets:
        """As with lags, rows outside the sample still tell when a treatment began."""
        if len(off := self.switches_off()):
            raise EstimationError(
                f"The treatment `{self.name}` switches off, for {counted(len(off), 'entity', 'entities')} such as "
                f"{self._entity_text(off[0])}. Cohorts and event times need one that stays on.",
                self.term[0].span,
                "Use `method=dcdh`.",
            )
        sample = self.design.sample
        known = Sample(sample.scope) if self.panel.identifies_rows else sample
        onsets = self._edge(known, treated=True, after=self._edge(sample, treated=False))
        before = self._edge(known, treated=False, before=onsets)
        onsets[np.isfinite(onsets) & np.isinf(before)] = -np.inf
        dated, ticks = np.isfinite(onsets), self.panel.period_ticks
        vague = np.count_nonzero(ticks.searchsorted(onsets[dated]) - ticks.searchsorted(before[dated]) > 1)
        note = (
            f"Treatment began during a gap in the rows of {counted(int(vague), 'entity', 'entities')}, and is dated "
            "by the first treated row. `cohort(...)` can give the true dates."
        )
        return Onsets(onsets, {}, [note] if vague else [])

    def _edge(self, sample: Sample, treated: bool, after: Array | None = None, before: Array | None = None) -> Array:
        """Each entity's first treated tick in the sample, or its last untreated one, within the given bounds."""
        entities = sample.scope.codes(self.entity)
        who, when = sample.take(entities.values), sample.take(self.panel.periods.by_row(self.panel.period_ticks))
        counts = (sample.take(self.status) == treated) & (who >= 0) & ~np.isnan(when)
        if after is not None:
            counts &= when > after[who]
        if before is not None:
            counts &= when < before[who]
        edge = np.full(entities.count, np.inf if treated else -np.inf)
        (np.minimum if treated else np.maximum).at(edge, who[counts], when[counts])
        return edge

    def _entity_text(self, code: int) -> str:
        assert self.panel.entity
        return f"{self.panel.entity_name} {level_text(self.panel.entity.levels[code])}"


def _refuse_outcome(outcome: Node, sample: Sample) -> None:
    values = sample.numbers(outcome)
    lowest, highest = values.min(), values.max()
    if lowest == highest:
        raise EstimationError(f"The outcome `{outcome}` does not vary, in {counted(len(values), 'row')}.", outcome.span)
    refuse_extreme(np.array([lowest, highest]))


class Grid:
    """A sample laid out as periods by entities."""

    def __init__(self, treatment: Treatment, sample: Sample, order: Array | None = None) -> None:
        """`order` lists the sample's entities as they are to stand."""
        self.treatment, self.sample = treatment, sample
        self.entities, panel = sample.codes(treatment.entity), treatment.panel
        if order is not None:
            places = np.empty(len(order), np.int32)
            places[order] = np.arange(len(order))
            self.entities = Codes(places.take(self.entities.values), self.entities.sizes[order])
        self.periods = sample.labels(panel.periods)
        self.ticks = panel.period_ticks[panel.periods.levels.get_indexer(self.periods.levels)]
        self.shape = (len(self.ticks), self.entities.count)
        self.is_balanced = len(sample) == self.shape[0] * self.shape[1]
        self._places = np.multiply(self.periods.codes.values, self.entities.count, dtype=np.int64)
        self._places += self.entities.values

    @property
    def has_one_row_each(self) -> bool:
        return len(self.sample) == self.shape[1]

    @property
    def effects(self) -> dict[str, int]:
        """Every method removes those of entities and periods, whether by absorbing them or by differences."""
        return {str(self.treatment.entity): self.shape[1], str(self.treatment.time): self.shape[0]}

    def spread(self, values: Array, absent: float = 0) -> Matrix:
        """Values for the sample's rows, as periods by entities."""
        matrix = np.empty(self.shape, values.dtype) if self.is_balanced else np.full(self.shape, absent, values.dtype)
        matrix.ravel()[self._places] = values
        return matrix

    @functools.cached_property
    def seen(self) -> Array:
        return np.ones(self.shape, bool) if self.is_balanced else self.spread(np.ones(len(self.sample), bool))

    @functools.cached_property
    def first_seen(self) -> Array:
        return np.zeros(self.shape[1], int) if self.is_balanced else self.seen.argmax(axis=0)

    def outcome(self) -> Matrix:
        return self.spread(self.sample.numbers(self.treatment.design.equation.outcome))

    def weights(self) -> Matrix:
        """Zero where there is no row."""
        weights = self.treatment.design.settings.weights
        return self.seen.astype(float) if weights is None else self.spread(self.sample.numbers(weights))

    def clusters(self, grouping: Grouping) -> Array:
        """Each entity's."""
        return EntityUnits(RowUnits(self.sample), self.entities).clusters(grouping).values

    def period_name(self, period: int) -> str:
        return level_text(self.periods.levels[period])

    def calendar(self, periods: Array) -> tuple[Array, list[str]]:
        """The places and names of effects by period."""
        return self.period_places(periods), [f"t[{self.period_name(period)}]" for period in periods]

    def period_places(self, periods: Array) -> Array:
        """Where these periods stand along a chart."""
        return np.asarray(on_axis(self.periods.levels, self.treatment.panel.clock.step)[periods])


class CohortGrid(Grid):
    """Cohorts are numbered in order of onset. The entities that stay untreated come last, as one more."""

    def __init__(self, treatment: Treatment, sample: Sample, onsets: Onsets, anticipation: int) -> None:
        table_codes = sample.scope.codes(treatment.entity).values
        rows = sample.codes(treatment.entity).representatives()
        own = onsets.ticks[table_codes[rows if sample.rows is None else sample.rows[rows]]]
        distinct = np.unique(own)
        ranks = distinct.searchsorted(own).astype(np.min_scalar_type(len(distinct)))  # small integers sort fastest
        order = np.argsort(ranks, kind="stable")
        super().__init__(treatment, sample, order)
        self.timing, self.anticipation = onsets, anticipation
        self.entity_onsets = np.where(own - anticipation > self.ticks[-1], np.inf, own)[order]
        self.onsets = distinct[distinct - anticipation <= self.ticks[-1]]
        self.starts = np.append(self.entity_onsets.searchsorted([*self.onsets, np.inf]), len(own))
        self.sizes = np.diff(self.starts)
        self.treated = int(self.sizes[:-1].sum())  # entities

    def members(self, cohort: int) -> slice:
        return slice(self.starts[cohort], self.starts[cohort + 1])

    def cluster_counts(self, groupings: Sequence[Grouping]) -> Array:
        """Each cohort's clusters, and last the controls', in whichever grouping has the fewest."""
        counts = self.sizes
        for clusters in map(self.clusters, groupings):
            counts = np.minimum(counts, [len(np.unique(each)) for each in np.split(clusters, self.starts[1:-1])])
        return counts

    def cohort_name(self, cohort: int) -> str:
        panel = self.treatment.panel
        (period,) = np.nonzero(panel.period_ticks == self.onsets[cohort])
        return level_text(panel.periods.levels[period[0]]) if len(period) else self.timing.names[self.onsets[cohort]]

    def shared_reference(self, bases: Array | None = None) -> int | None:
        """The event time of each cohort's base period, by default its last before treatment, if they all agree."""
        bases = self.ticks.searchsorted(self.onsets - self.anticipation) - 1 if bases is None else bases
        events = np.unique(self.ticks[bases] - self.onsets)
        return int(events[0]) if len(events) == 1 else None

    def without_entities(self, cause: str, lost: Array) -> "CohortGrid":
        if not lost.any():
            return self
        if lost[self.entity_onsets < np.inf].all():
            hint = "The treatment is 1 only once it has begun, as in `treated:post`; or write `cohort(first_treated)`."
            raise EstimationError(f"No entity is seen before `{self.treatment.name}` begins.", hint=hint)
        return self.without_rows(cause, lost[self.entities.values])

    def without_rows(self, cause: str, lost: Array) -> "CohortGrid":
        return CohortGrid(self.treatment, self.sample.without((cause, lost)), self.timing, self.anticipation)

    def with_controls(self) -> "CohortGrid":
        """If every entity is treated in the end, the last cohort is the control, until its own turn."""
        if self.sizes[-1]:
            return self
        if len(self.onsets) < 2:
            cause = f"There is no control group: every entity is first treated in {self.cohort_name(0)}."
            raise EstimationError(cause, hint="Add entities that are treated later, or never.")
        late = self.ticks >= self.onsets[-1] - self.anticipation
        cause = f"{NO_CONTROL_LEFT} once the last cohort, {self.cohort_name(len(self.onsets) - 1)}, is treated"
        return self.without_rows(cause, late[self.periods.codes.values])
