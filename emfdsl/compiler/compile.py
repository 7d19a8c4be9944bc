"""A Spec and a table to one Design for each model. This is where a spec first meets the table's columns.

For `y ~ lag(x) | firm, cluster(firm)`, `Compiler.designs` takes these steps:

1. The spec's `where`, `panel` and step are frozen in a `Plan`. With the table it makes a `Scope`, which evaluates.
2. `Model.all_in` does the formula's algebra: the outcome is `y`, the one term `lag(x, 1)`, and the effect `firm`.
3. `exclusions` has the scope evaluate each of these on all rows, and marks the rows that lack a value, by cause.
4. The `Sample` is the rest, less the firms that are left with one row. A `Design` holds it, with the model.

The estimator then asks columns.py for the terms' columns, which depend on the levels in the sample that it ends with.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emfdsl.compiler.design import Design, Equation, Shared
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import Labels, level_text
from emfdsl.data.panel import NoClockError
from emfdsl.data.table import Table, as_table
from emfdsl.errors import DataError, SpecError
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.records import Functions, is_clock_call, is_group_call, record_of, uses_clock
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.values import Basis, Factor, refuse_continuous
from emfdsl.language import limits
from emfdsl.language.multiples import single_models
from emfdsl.language.nodes import Dot, Keyword, Name, Node, label
from emfdsl.language.options import Settings
from emfdsl.language.parser import refuse_crossings_around
from emfdsl.language.spec import Formula, Spec
from emfdsl.language.terms import Grouping, Vocabulary
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.threads import parallel_map

Exclusion = tuple[str, Array]  # why rows cannot be used, and a mask of them over the table
_Check = tuple[Callable[[Scope, Node], list[Exclusion]], Node]


@dataclass(frozen=True)
class Needs:
    """What an estimator asks of the compiler."""

    data: bool = True
    partitions: str = ""  # if it runs on partitioned data, what each part must hold whole: "rows", "entity" or "period"
    panel: bool | None = False  # None: it uses one if there is one
    panel_option: str = ""  # an option of its own that calls for the panel
    drops_singletons: bool = False
    joint_outcomes: bool = False  # `c(y1, y2)` is one model, and each outcome may have gaps of its own
    optional_equations: int = 0  # so many of the first formulas need their values only in rows that it chooses itself
    other_tables: Callable[[Settings], list[str]] = lambda settings: []  # the names or files that its options give
    # Where an observation is not a row, as an event is not: their table, made from the data and those other tables,
    # and those of them that have no place in the data.
    # `where`, `by`, weights and clusters are then of that table, and the formula is of the data.
    observations: Callable[[Scope, Settings, Mapping[str, Table]], tuple[Table, list[Exclusion]]] | None = None
    unit: str = "row"  # what an observation is called


@dataclass(frozen=True)
class Model:
    """One of a spec's models, before its rows are chosen."""

    spec: Spec
    equations: tuple[Equation, ...]

    @classmethod
    def all_in(cls, spec: Spec, needs: Needs, scope: Scope | None) -> list["Model"]:
        columns = [name for name in scope.table.names if name not in scope.table.index_names] if scope else None
        refuse_crossings_around(spec.nodes(), scope.table.names if scope else ())
        models = single_models(spec, columns, not needs.joint_outcomes)
        return [
            cls(model, tuple(Equation.of(each, _vocabulary(model, each, columns, scope)) for each in model.formulas))
            for model in models
        ]

    def variables(self, settings: Settings, skipped: int = 0) -> list[Node]:
        """The expressions that must have a value, other than groups, weights and those of the `skipped` equations."""
        written = [node for equation in self.equations[skipped:] for node in equation.variables()]
        near = settings.errors.neighbours
        others = (settings.offset, *((near.lat, near.lon) if near else ()), *_own_values(settings))
        return written + [node for node in others if isinstance(node, Node)]

    def group_keys(self, settings: Settings) -> list[Node]:
        groupings = [effect.grouping for equation in self.equations for effect in equation.effects]
        groupings += [
            *settings.errors.clusters,
            *(each for each in _own_values(settings) if isinstance(each, Grouping)),
        ]
        return [key for grouping in groupings for key in grouping.keys]


class Compiler:
    """Compiles specs on one table. Their models share values, samples and the estimators' work."""

    def __init__(self, table: Table, functions: Functions, table_named: Callable[[str], Table] = as_table) -> None:
        self.table, self.functions, self.table_named = table, functions, table_named
        self.shared = Shared()

    def designs(self, spec: Spec, settings: Settings, needs: Needs) -> Iterator[Design | tuple[str, DataError]]:
        """A Design for each model; for a group of `by` that has no usable rows, its name and the reason."""
        if not needs.data:
            yield Design(spec, settings, (), Sample(Scope(as_table({}))), "", False, self.shared)
            return
        scope = data = self._scope(replace(settings, where=None) if needs.observations else settings)
        models = self._models(spec, settings, needs, data)
        others = {name: self.table_named(name) for name in needs.other_tables(settings)}
        unplaced: list[Exclusion] = []
        if needs.observations:
            observations, unplaced = needs.observations(data, settings, others)
            scope = Scope(observations, Plan(settings.where, functions=self.functions))
        sharing_rows = [models if settings.common else [model] for model in models]
        excluded = [dict(unplaced) | self.exclusions(scope, each, settings, needs) for each in sharing_rows]
        absorbed = [without_singletons_in(each, settings, needs) for each in sharing_rows]
        groups = self.groups(scope, settings.by)
        limits.enforce(len(groups) * len(models), 10 * limits.MODELS, "models", spec.span, "Group by a coarser column.")
        uses_panel = bool(settings.own.get(needs.panel_option)) or needs.panel
        for group, rows in groups:
            for model, masks, groupings in zip(models, excluded, absorbed, strict=True):
                key = ("sample", scope, settings.by, group, tuple(masks), groupings, settings.frequencies)
                try:
                    all_rows = replace(rows, unit=needs.unit, frequencies=settings.frequencies)
                    sample = self.shared.get(key, partial(_sample, all_rows, masks, groupings))
                except DataError as error:
                    if settings.by is None:
                        hint = "\n".join([error.hint, *notes_on(scope, spec.nodes())])
                        raise DataError(error.cause, hint=hint) from None
                    yield group, error
                else:
                    design = Design(model.spec, settings, model.equations, sample, group, uses_panel, self.shared)
                    if needs.observations:
                        yield replace(design, data=data, other_tables=others)
                    else:
                        yield replace(design, lineage=self.table.lineage).with_settled_errors()

    def _scope(self, settings: Settings) -> Scope:
        """Specs with the same plan share one, and so the values that it has computed."""
        plan = Plan(settings.where, settings.panel, settings.step, self.functions)
        return self.shared.get(("scope", plan.where, plan.panel, plan.step), lambda: Scope(self.table, plan))

    def _models(self, spec: Spec, settings: Settings, needs: Needs, scope: Scope) -> list[Model]:
        """The columns that they use are loaded together, as a file is quickest read."""
        self.table.load([*columns_named(spec, self.table), *_names(settings.panel)])
        models = Model.all_in(spec, needs, scope)
        equations = [equation for model in models for equation in model.equations]
        self.table.load(_names(node for each in equations for node in (each.outcome, *each.variables())))
        if not len(self.table):
            raise DataError("The table has no rows.")
        for column in (part for key in settings.panel for part in key.walk() if isinstance(part, Name)):
            scope.existing(column)  # even where the model turns out not to need the panel
        return models

    def exclusions(self, scope: Scope, models: Sequence[Model], settings: Settings, needs: Needs) -> dict[str, Array]:
        """The rows that these models cannot use, by cause."""
        variables = [node for model in models for node in model.variables(settings, needs.optional_equations)]
        keys = [key for model in models for key in model.group_keys(settings)]
        if needs.observations:
            variables = []
        else:
            keys += _needed_panel_keys(scope, models[0].spec, settings, needs)
        checks: list[_Check] = [*((unusable_value, node) for node in variables), *((missing_group, x) for x in keys)]
        if settings.analytic_weights:
            checks.append((unusable_weight, settings.analytic_weights))
        if settings.frequencies:
            _refuse_learning([*variables, *keys])
            checks.append((_unusable_frequency, settings.frequencies))
        masks = dict(_failing_where(scope))

        def run(check: _Check) -> list[Exclusion]:
            find, node = check
            return self.shared.get((find, node, scope), partial(find, scope, node))

        # Plain columns depend on nothing else, so they can be encoded and scanned side by side.
        distinct = dict.fromkeys(reversed(checks))
        plain = [(find, node) for find, node in distinct if isinstance(node, Name) and node.name in scope.table]
        parallel_map(run, plain, len(plain) * len(scope.table))
        for check in checks:
            masks |= run(check)
        return masks

    @staticmethod
    def groups(scope: Scope, by: Grouping | None) -> list[tuple[str, Sample]]:
        """Each group that has a row within `where`, by name, with all its rows."""
        if by is None:
            return [("", Sample(scope))]
        codes, passes = scope.codes(by), scope.passes_where
        keys = [scope.labels(key) for key in by.keys]
        for key, labels in zip(by.keys, keys, strict=True):
            in_use = labels if passes is None else labels.take(np.flatnonzero(passes))
            refuse_continuous(in_use, key, "Group by another column")
        groups = []
        for rows in np.split(codes.order(), codes.starts()[1:-1]) if codes.count else ():
            if passes is None or passes[rows].any():
                name = ", ".join(level_text(labels.levels[labels.codes.values[rows[0]]]) for labels in keys)
                groups.append((name, Sample(scope, rows)))
        if not groups:
            raise DataError(f"No group of `{by}` has any rows to fit.", by.span)
        return groups


def columns_named(spec: Spec, table: Table) -> list[str]:
    """The columns to read for the spec; `cols(...)` and an inferred panel may add more."""
    nodes = list(spec.nodes())
    if any(isinstance(node, Dot) for node in nodes):
        return table.names
    return [*(node.name for node in nodes if isinstance(node, Name)), *table.declared_panel]


def without_singletons_in(models: Sequence[Model], settings: Settings, needs: Needs) -> tuple[Grouping, ...]:
    """The groupings in which a row that is alone must be dropped."""
    effects = [effect for model in models for equation in model.equations for effect in equation.effects]
    drops = needs.drops_singletons and not settings.keeps_singletons
    return tuple(dict.fromkeys(effect.grouping for effect in effects if effect.intercept and drops))


def _own_values(settings: Settings) -> list[object]:
    return [value for each in settings.own.values() for value in (each if isinstance(each, tuple) else (each,))]


def _vocabulary(spec: Spec, formula: Formula, columns: list[str] | None, scope: Scope | None) -> Vocabulary:
    if scope is None:
        return Vocabulary()
    # `.` leaves out what has another role. A column that only selects rows may still be a regressor.
    roles = [part for name, part in formula.parts().items() if name != "terms"]
    roles += [argument for option in spec.options if option.name != "where" for argument in option.children]
    used = frozenset(_names([*roles, *scope.plan.panel])) | frozenset(scope.table.declared_panel)
    return Vocabulary(columns, used, lambda node: isinstance(scope.value(node), Labels | Factor))


def _names(nodes: Iterable[Node]) -> Iterator[str]:
    return (name for node in nodes for name in node.names())


def _sample(rows: Sample, masks: dict[str, Array], absorbed: tuple[Grouping, ...]) -> Sample:
    sample = rows.without(*((cause, rows.take(mask)) for cause, mask in masks.items())) if masks else rows
    return sample.without_singletons(absorbed)


def _needed_panel_keys(scope: Scope, spec: Spec, settings: Settings, needs: Needs) -> tuple[Node, ...]:
    if needs.panel:
        return scope.find_panel_keys(f"`{spec.estimator}`")
    if settings.errors.kind == "dk":
        return scope.find_panel_keys("`dk`")
    if settings.errors.kind == "nw":
        with contextlib.suppress(NoClockError):  # Newey-West can take a series that has no clock in row order
            return scope.find_panel_keys("`nw`")
    return ()


def _failing_where(scope: Scope) -> list[Exclusion]:
    if (truth := scope.where_truth) is None:
        return []
    return [(outside(scope.plan.where), truth == 0), (undecided(scope.plan.where), np.isnan(truth))]


def undecided(where: Node | None) -> str:
    return f"where({where}) cannot be judged, as a value in it is missing"


def outside(where: Node | None) -> str:
    return f"outside where({where})"


def missing_group(scope: Scope, node: Node) -> list[Exclusion]:
    codes = scope.labels(node).codes
    return [(f"`{label(node)}` is missing", codes.values < 0)] if codes.missing else []


def unusable_value(scope: Scope, node: Node) -> list[Exclusion]:
    value = scope.value(node)
    if isinstance(value, Labels | Factor):
        return missing_group(scope, node)
    with np.errstate(all="ignore"):
        columns = value.columns if isinstance(value, Basis) else [scope.numbers(node)]
        if math.isfinite(sum(float(column.sum()) for column in columns)):  # the quickest test that all is well
            return []
        values: Floats = sum(columns[1:], columns[0])
    missing = "is missing" if isinstance(node, Name) else "is missing or undefined"
    if uses_clock(node):
        missing += f" ({_why_no_neighbour(scope, node)})"
    masks = {missing: np.isnan(values), "is infinite": np.isinf(values)}
    return [(f"`{label(node)}` {cause}", mask) for cause, mask in masks.items() if mask.any()]


def unusable_weight(scope: Scope, node: Node, among: Array | None = None) -> list[Exclusion]:
    """A negative one is an error `among` the marked rows, which by default are those within `where`."""
    weights, among = scope.numbers(node), scope.passes_where if among is None else among
    negative = (weights < 0) & np.isfinite(weights)
    if count := np.count_nonzero(negative if among is None else negative & among):
        hint = f"Use `abs({node})` if the sign is only a flag, or leave those rows out with `where({node} > 0)`."
        raise DataError(f"The weight `{node}` is negative in {count:,} of the rows.", node.span, hint)
    exclusions = unusable_value(scope, node)
    if (zero := weights == 0).any():
        exclusions.append((f"the weight `{label(node)}` is zero", zero))
    return exclusions


def _unusable_frequency(scope: Scope, node: Node) -> list[Exclusion]:
    counts, among = scope.numbers(node), scope.passes_where
    is_odd = np.isfinite(counts) & ((counts != np.floor(counts)) | (counts < 0) | (counts > 2**40))
    if (odd := counts[is_odd if among is None else is_odd & among]).size:
        cause = f"Frequencies are whole numbers from zero up, and `{node}` has {odd[0]:g}."
        raise DataError(cause, node.span, f"If it says how much each row matters, write `weights({node})`.")
    return unusable_weight(scope, node)


def _refuse_learning(nodes: Iterable[Node]) -> None:
    for part in (
        part for node in nodes for part in node.walk() if is_group_call(part) or record_of(part).returns == "basis"
    ):
        if not any(isinstance(each, Keyword) and each.name == "weights" for each in part.children):
            cause = f"`{part}` learns from the rows, and would count each once, whatever its frequency."
            raise SpecError(cause, part.span, "If that is meant, `generate` it first.")


def _why_no_neighbour(scope: Scope, node: Node) -> str:
    panel = scope.panel(str(node))
    reasons = [f"a step is one {panel.clock.step}, and a gap gives no value"]
    if (stride := panel.clock.stride) > 1:
        reasons.append(f"rows are {stride} steps apart, so write `lag(x, {stride})`")
    reached = [part for call in filter(is_clock_call, node.walk()) for part in call.walk() if is_group_call(part)]
    if scope.plan.where and reached:
        reasons.append(f"`{reached[0]}` may have none outside `where`, so put the lag inside it")
    return "; ".join(reasons)
