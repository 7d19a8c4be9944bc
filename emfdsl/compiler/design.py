"""The Design: everything that an estimator needs to fit one model, and the variables that its terms are made of."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from emfdsl.compiler.sample import AnySample, Sample, in_memory
from emfdsl.compiler.timing import errors_under_overlap, overlap_of
from emfdsl.data.columns import Labels, level_text
from emfdsl.data.panel import Panel, looks_like_time, names_a_time
from emfdsl.data.table import Lineage, Table
from emfdsl.errors import DataError, EmfError, SpecError
from emfdsl.expressions.records import is_clock_call, is_factor_call, subject_of
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.slopes import is_step, smooth_inputs
from emfdsl.expressions.values import Factor, Value
from emfdsl.language.nodes import Keyword, Name, Node, call, is_call, label, unchained
from emfdsl.language.options import Settings, VcovSpec
from emfdsl.language.spec import Formula, Spec
from emfdsl.language.terms import Effect, Grouping, Terms, Vocabulary, expand_terms, read_effects
from emfdsl.numerics.codes import Codes
from emfdsl.time.columns import times_of

_T = TypeVar("_T")


@dataclass(frozen=True)
class Equation:
    """A formula with its algebra done."""

    outcome: Node
    terms: Terms
    effects: tuple[Effect, ...]
    endogenous: Terms | None
    instruments: Terms | None

    @classmethod
    def of(cls, formula: Formula, vocabulary: Vocabulary) -> "Equation":
        terms = expand_terms(formula.terms, vocabulary)
        endogenous, instruments = (
            expand_terms(part, vocabulary) if part else None for part in (formula.endogenous, formula.instruments)
        )
        for term in terms.terms:
            if term == (formula.outcome,):
                raise SpecError(f"The outcome `{formula.outcome}` is also a regressor.", term[0].span, "Remove it.")
        return cls(formula.outcome, terms, read_effects(formula.effects), endogenous, instruments)

    @property
    def outcomes(self) -> tuple[Node, ...]:
        """Several only for an estimator that takes `c(y1, y2)` as one model."""
        return self.outcome.children if is_call(self.outcome, "c") else (self.outcome,)

    def variables(self) -> list[Node]:
        """Every expression that must have a value, other than the effects' groups."""
        parts = filter(None, (self.terms, self.endogenous, self.instruments))
        slopes = [slope for effect in self.effects for slope in effect.slopes]
        outcomes = self.outcomes if len(self.outcomes) == 1 else ()  # each of several may have gaps of its own
        return [*outcomes, *(node for part in parts for node in part.factors()), *slopes]


class Shared:
    """Work that the models of one call have in common. It is let go when the call ends."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def clear(self) -> None:
        self._made.clear()


@dataclass(frozen=True, eq=False)
class Design:
    """One model on its rows. It holds no matrix: its columns are `lay_out(design.equation.terms, design.sample)`."""

    spec: Spec  # of this one model
    settings: Settings
    equations: tuple[Equation, ...]
    any_sample: AnySample
    group: str  # the model's level of `by`
    needs_panel: bool | None
    shared: Shared
    lineage: Lineage = field(default_factory=dict)  # of the table's derived columns
    # Where the sample is of other things than the table's rows, such as events.
    data: Scope | None = None
    other_tables: Mapping[str, Table] = field(default_factory=dict)

    @property
    def equation(self) -> Equation:
        return self.equations[0]

    @property
    def sample(self) -> Sample:
        """The rows, in memory. An estimator that runs on partitions takes `any_sample`."""
        return in_memory(self.any_sample)

    @property
    def scope(self) -> Scope:
        return self.data or self.any_sample.scope

    @property
    def errors(self) -> VcovSpec:
        """The settings' choice of covariance. Clusters that are not named are the panel's entities."""
        errors = self.settings.errors
        if errors.kind == "cluster" and not errors.clusters:
            *entity, _ = self.scope.panel_keys  # with none, each row is one
            return replace(errors, clusters=(Grouping(tuple(entity)),)) if entity else replace(errors, kind="hc1")
        return errors

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Every expression in the spec, with the columns that `.` and `cols` stand for."""
        implied = [node for equation in self.equations for node in equation.variables() if isinstance(node, Name)]
        return [*self.spec.nodes(), *implied]

    @functools.cached_property
    def panel(self) -> Panel | None:
        """The panel, if the model uses one."""
        clusters = (key for grouping in self.settings.errors.clusters for key in grouping.keys)
        if self.needs_panel or any(map(is_clock_call, [*self.nodes, *clusters])):
            return self.scope.panel("The model")
        if self.needs_panel is None or self.settings.errors.kind in ("nw", "dk", "hodrick"):
            with contextlib.suppress(DataError):  # these can do without
                return self.scope.panel("The model")
        return None

    @functools.cached_property
    def overlap(self) -> int:
        return overlap_of((outcome for each in self.equations for outcome in each.outcomes), self.lineage)

    def with_settled_errors(self) -> "Design":
        """With what only the outcome and the panel can say of them."""
        return self if self.data else self.clustered_by_period().allowing_for_overlap()

    def allowing_for_overlap(self) -> "Design":
        settings, errors = self.settings, self.settings.errors
        if errors.kind == "hodrick":
            errors = replace(errors, outcome=self.equation.outcome)
        elif self.overlap > 1:
            with contextlib.suppress(DataError):  # a derived outcome may have left its panel behind
                panel = self.scope.panel("The model")
                if len(self.any_sample.skeleton.labels(panel.periods).levels) > 1:
                    errors = errors_under_overlap(settings, self.overlap, panel.entity is not None)
            settings.conventions.refuse_unknown(errors.name, 0, self.equation.outcome.span)
        return self if errors is settings.errors else replace(self, settings=replace(settings, errors=errors))

    def clustered_by_period(self) -> "Design":
        """Clusters by the panel's time hold whole periods, however each entity dates them."""
        errors, scope = self.settings.errors, self.scope
        keys = [key for grouping in errors.clusters for key in grouping.keys]
        if not keys or not (scope.declared_panel_keys or self.panel or any(_ends_months(scope, key) for key in keys)):
            return self
        with contextlib.suppress(DataError):  # with no clock, dates are groups like any other
            if (time := scope.panel_keys[-1]) in keys and scope.panel("`cluster`").joins_dates:
                return replace(self, settings=replace(self.settings, errors=by_period(errors, time)))
        return self

    def notes_on_overlap(self) -> list[str]:
        """For an estimator that has no errors to allow for it."""
        if self.settings.overlap_errors != () or self.data or self.overlap == 1 or self.errors.kind == "cluster":
            return []
        return [
            f"The outcome is a window of {self.overlap:,} periods. Where the rows' windows overlap, these errors are "
            "too small: keep rows that far apart with `where`, or fit a regression, whose errors allow for it."
        ]

    def notes_on_panel(self) -> list[str]:
        panel, keys, notes = self.panel, self.scope.declared_panel_keys, []
        if panel and not keys:
            notes.append(f"The panel was inferred from the data: {panel}.")
            keys = self.scope.panel_keys
        if panel and names_a_time(panel.entity_name) and not (names_a_time(panel.time_name) or panel.time.holds_dates):
            notes.append(f"`{keys[0]}` was declared as the entity and `{keys[1]}` as the time. Are they swapped?")
        with contextlib.suppress(EmfError):  # the model has done without the clock
            if len(keys) == 2 and keys[1] in self._grouped() and (panel := self.scope.panel("The model")).joins_dates:
                split = f"`{keys[1]}` has several values in one {panel.step}, and each is a group of its own."
                notes.append(f"{split} To group by {panel.step}, write `period({keys[1]})`.")
        return notes

    def _grouped(self) -> list[Node]:
        """What effects, dummies and `by` make groups of."""
        groupings = [effect.grouping for each in self.equations for effect in each.effects]
        grouped = [key for grouping in filter(None, [*groupings, self.settings.by]) for key in grouping.keys]
        crossed = [node.value for node in self.nodes if isinstance(node, Keyword) and node.name == "by"]
        grouped += [key for node in crossed for key in unchained(node, "^")]
        return grouped + [node.children[0] for node in self.nodes if is_factor_call(node)]


def by_period(errors: VcovSpec, time: Node) -> VcovSpec:
    period = call("period", time, span=time.span)
    ways = (Grouping(tuple(period if key == time else key for key in way.keys)) for way in errors.clusters)
    return replace(errors, clusters=tuple(dict.fromkeys(ways)))


def _ends_months(scope: Scope, key: Node) -> bool:
    """Whether it is worth seeking a panel that nobody declared: the dates end months, and differ within some."""
    if not (isinstance(key, Name) and key.name in scope.table and looks_like_time(scope.table, key.name)):
        return False
    with contextlib.suppress(DataError):
        times = times_of(scope.labels(key).levels, key.name)
        return bool(times and times.end_months and not times.in_periods("month").is_unique)
    return False


@dataclass(frozen=True)
class Variable:
    """What margins vary."""

    node: Node
    levels: dict[str, int] = field(default_factory=dict)  # a factor's codes in the sample, by their printed names
    reference: str = ""

    @property
    def name(self) -> str:
        return label(self.node)

    def term(self, level: str) -> str:
        return f"{self.name}[{level}]"

    def at_level(self, scope: Scope, level: str) -> Value:
        """The factor as if every row had this level."""
        labels, rows = scope.labels(self.node), len(scope.table)
        sizes = rows * (np.arange(len(labels.levels)) == self.levels[level])
        return Labels(Codes(np.full(rows, self.levels[level], np.int32), sizes), labels.levels, labels.order)


def variables_of(factors: Iterable[Node], sample: AnySample) -> list[Variable]:
    """In the order written. One that is categorical in any term is so in all."""
    found: dict[Node, Variable] = {}
    for node in dict.fromkeys(factors):
        if isinstance(sample.scope.value(node), Labels | Factor):
            variable = _categorical(node, in_memory(sample))
            found[variable.node] = variable
        else:
            for each in [node] if is_step(node) else smooth_inputs(sample.scope, node):
                found.setdefault(each, Variable(each))
    return list(found.values())


def _categorical(term: Node, sample: Sample) -> Variable:
    node, value = term, sample.scope.value(term)
    while is_factor_call(node) and not sample.scope.is_opaque(node):
        node = subject_of(node)
    labels = sample.scope.labels(term)
    present = np.flatnonzero(np.bincount(sample.take(labels.codes.values)))
    levels = {level_text(labels.levels[code]): int(code) for code in present}
    references = [each for each in value.references if each in levels] if isinstance(value, Factor) else []
    return Variable(node, levels, [*references, *levels][0])
