"""The treatment among a formula's terms, and when it begins for each entity."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from emfdsl.compiler.columns import Column, Part, lay_out
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import level_text
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError, EstimationError, SpecError, counted
from emfdsl.estimators.magnitudes import refuse_extreme
from emfdsl.estimators.panel.entities import entity_and_period
from emfdsl.expressions.cohorts import first_ticks
from emfdsl.expressions.records import arguments_of
from emfdsl.language.nodes import Call, Node, is_call, label
from emfdsl.language.terms import Grouping, Term
from emfdsl.numerics.jit import Array, Floats

_HOW = "Write `did(y ~ treated)`, with 1 in each treated row, or `did(y ~ cohort(first_treated))`."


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
        """The term `cohort(...)` wherever it stands, or else the first."""
        terms = design.equation.terms.terms
        if not terms:
            raise SpecError("`did` needs a treatment.", design.spec.span, _HOW)
        term = next((term for term in terms if any(is_call(node, "cohort") for node in term)), terms[0])
        for other in terms:
            if other != term and (set(term) <= set(other) or any(is_call(node, "cohort") for node in other)):
                hint = "For a group and a period write `treated:post`. For effects by group, add `by(...)`."
                raise SpecError("`did` takes one treatment, which no other term may hold.", other[0].span, hint)
        treatment = cls(design, term, *entity_and_period(design), design.sample.panel("`did`"))
        treatment._refuse_unusable()
        return treatment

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
        return arguments_of(node)["first"] if isinstance(node, Call) and node.name == "cohort" and not others else None

    def _refuse_unusable(self) -> None:
        status, span = self.design.sample.take(self.status), self.term[0].span
        if not self._first and len(strays := status[(status != 0) & (status != 1)]):
            raise DataError(f"The treatment `{self.name}` must be 0 or 1, but holds {strays[0]:g}.", span, _HOW)
        if not status.any():
            raise EstimationError(f"No row of the sample is treated, by `{self.name}`.", span, _HOW)
        _refuse_outcome(self.design.equation.outcome, self.design.sample)
        if status.all():
            raise EstimationError(f"There is no control group: every row is treated, by `{self.name}`.", span, _HOW)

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
        return Onsets(onsets, {}, [note] * bool(vague))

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
