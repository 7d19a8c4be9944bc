"""A sample laid out as periods by entities, with each cohort's entities together."""

import functools

import numpy as np

from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import level_text
from emfdsl.errors import EstimationError
from emfdsl.estimators.did.treatment import Onsets, Treatment
from emfdsl.inference.sandwich import EntityUnits, RowUnits
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.time.columns import on_axis

FROM_THE_START = "their entity is treated from the start, with no earlier period to compare"
NO_CONTROL_LEFT = "no control is left"


class Grid:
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
