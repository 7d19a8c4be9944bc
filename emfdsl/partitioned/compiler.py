"""A spec and partitioned data to one Design for each model."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emfdsl.compiler import losses
from emfdsl.compiler.compile import Compiler, Model, Needs, without_singletons_in
from emfdsl.compiler.derived import Definition, defined, definitions_of
from emfdsl.compiler.design import Design, Shared
from emfdsl.compiler.functions import check_call
from emfdsl.compiler.losses import uses_clock
from emfdsl.compiler.sample import Sample
from emfdsl.compiler.scope import Functions, Scope
from emfdsl.compiler.values import Factor
from emfdsl.compiler.variables import arguments_of
from emfdsl.data.files.columnar import ParquetFile
from emfdsl.data.frames import ArrowSource
from emfdsl.data.labels import Labels
from emfdsl.data.source import Column
from emfdsl.data.table import Table
from emfdsl.errors import DataError
from emfdsl.language.effects import Grouping
from emfdsl.language.nodes import Call, Name, Node, Operation, is_call
from emfdsl.language.options import Settings
from emfdsl.language.spec import Spec
from emfdsl.partitioned.blocks import Block, Blocks
from emfdsl.partitioned.census import Census, Survey
from emfdsl.partitioned.context import Context, Key
from emfdsl.partitioned.limits import RowsNeededError
from emfdsl.partitioned.meat import refuse_uncovered
from emfdsl.partitioned.reading import Reading, read
from emfdsl.partitioned.sample import PartitionedSample, Selection
from emfdsl.partitioned.staging import Stage, across_rows, staged

_HEAD_ROWS = 1000
_MANY_LEVELS = 1000  # up to here an effect's levels are summed over blocks, and no rows need move
_MANY_CELLS = 1e6  # the same for the cells of multi-way clusters


@dataclass(frozen=True)
class Plan:
    """What is read and computed for a spec, so that it can be done again for predictions."""

    table: Table
    names: list[str]
    definitions: list[Definition]
    context: Context
    where: Node | None
    nodes: list[Node]

    def start(self, filters: bool = True) -> tuple[Stage, Reading]:
        """Row groups are skipped only where no lag, clock or earlier column could miss them."""
        is_safe = filters and not self.definitions and not any(map(uses_clock, self.nodes))
        is_safe &= not any(across_rows([self.where] if self.where else []))
        source, where = definitions_of(self.table)[0], self.where if is_safe else None
        as_stored = set(self.names) - {name for name, _ in self.definitions}

        def read_keys(column: Node) -> Blocks | None:
            is_cheap = isinstance(source, ParquetFile) and isinstance(column, Name) and column.name in as_stored
            return read(source, column.names(), where).blocks if is_cheap else None

        reading = read(source, self.names, where)
        return Stage(reading.blocks, self.context, read_keys=read_keys), reading


class PartitionedCompiler:
    def __init__(self, table: Table, functions: Functions) -> None:
        self.table, self._functions, self.shared = table, functions, Shared()
        self.plan: Plan | None = None

    def designs(self, spec: Spec, settings: Settings, needs: Needs) -> Iterator[Design]:
        _refuse_uncovered(spec, settings, needs)
        self.plan, models = self._planned(spec, settings, needs)
        plan = self.plan
        stage, reading = plan.start()
        stage = staged(stage, plan.definitions, plan.where, plan.nodes)
        stage = stage.partitioned_by(_key(stage, models, settings, needs))
        # A model of periods takes so few passes that reading the files again is quicker than keeping a copy.
        is_folder = isinstance(definitions_of(self.table)[0], ParquetFile)
        if stage.was_shuffled or needs.partitions != "period" or not is_folder:
            stage = replace(stage, blocks=stage.blocks.kept())
        samples = _samples(stage, reading, models, settings, needs)
        for model, sample in zip(models, samples, strict=True):
            sample.companions.append((model.equations[0], settings.offset))
        for model, sample in zip(models, samples, strict=True):
            absorbed = without_singletons_in(models if settings.common else [model], needs)
            kept = self.shared.get((sample, absorbed), functools.partial(sample.without_singletons, absorbed))
            yield Design(model.spec, settings, model.equations, kept, "", needs.panel, self.shared)

    def _planned(self, spec: Spec, settings: Settings, needs: Needs) -> tuple[Plan, list[Model]]:
        """The spec is tried on a few rows first, so that a mistake in it costs no pass over the data."""
        source, definitions = definitions_of(self.table)
        keys = settings.panel or tuple(map(Name, self.table.declared_panel))
        models = Model.all_in(spec, needs, Scope(self._head, None, keys, self._functions))
        nodes = [node for model in models for node in (*model.variables(settings), *model.group_keys(settings))]
        nodes += filter(None, [settings.weights])
        written = [*nodes, *filter(None, [settings.where])]
        definitions = _needed(definitions, [*written, *keys])
        written += [node for _, node in definitions]
        _refuse_unpartitioned(written, self._functions)
        keys = keys if needs.panel is not False or any(map(uses_clock, written)) or spec.estimator == "pooled" else ()
        if needs.panel and not keys:
            raise RowsNeededError(f"`{spec.estimator}` without a declared `panel(entity, time)`")
        names = [name for name in source.names if any(name in node.names() for node in (*written, *keys))]
        factors = tuple(part for node in written for part in node.walk() if is_call(part, "C", "factor", "i"))
        plan = Plan(self.table, names, definitions, Context(keys, factors=factors), settings.where, nodes)
        self._refuse_mistakes(plan, models, settings, needs)
        if keys and (needs.panel or any(map(uses_clock, written))):
            own = _needed(definitions, keys)
            names = [name for name in names if any(name in node.names() for node in (*keys, *(x for _, x in own)))]
            times = staged(Stage(read(source, names).blocks, plan.context), own, None, []).with_calendar()
            plan = replace(plan, context=times.context)
        return plan, models

    @functools.cached_property
    def _head(self) -> Table:
        source, definitions = definitions_of(self.table)
        return functools.reduce(defined, definitions, Table(_Head(source), self.table.declared_panel))

    def _refuse_mistakes(self, plan: Plan, models: list[Model], settings: Settings, needs: Needs) -> None:
        context = plan.context
        scope = Scope(self._head, plan.where, context.panel_keys, state=dict.fromkeys(context.factors, ()))
        self._head.load(plan.names)
        for key in context.panel_keys:
            scope.labels(key)
        with contextlib.suppress(DataError):  # which a few rows may cause, and all of them may not
            Compiler(self._head, {}).losses(scope, models, settings, needs)


class _Head:
    """A source's first rows."""

    def __init__(self, source: Any) -> None:
        self._source, self.names = source, source.names

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return ArrowSource(read(self._source, names).blocks.head(_HEAD_ROWS)).read(names)


def _refuse_uncovered(spec: Spec, settings: Settings, needs: Needs) -> None:
    if not needs.partitions:
        raise RowsNeededError(f"`{spec.estimator}`")
    if settings.by:
        raise RowsNeededError("`by`")
    if needs.partitions != "period":  # whose errors come from the periods' estimates
        refuse_uncovered(settings.errors)


def _refuse_unpartitioned(nodes: Sequence[Node], functions: Functions) -> None:
    """A transform of a whole column, or a function of the user's, which may be one."""
    for part in (part for node in nodes for part in node.walk() if isinstance(part, Call)):
        if part.name in functions:
            raise RowsNeededError(f"Your function `{part.name}`")
        check_call(part, list(functions))
        is_pooled = (
            part in across_rows([part]) and not uses_clock(Call((), part.name)) and "by" not in arguments_of(part)
        )
        if is_pooled or part.name == "bs" or (part.name == "poly" and "raw" not in arguments_of(part)):
            raise RowsNeededError(f"`{part}`, which learns from a whole column,")


def _needed(definitions: list[Definition], nodes: Sequence[Node]) -> list[Definition]:
    names, needed = {name for node in nodes for name in node.names()}, list[Definition]()
    for name, node in reversed(definitions):
        if name in names:
            names |= set(node.names())
            needed.insert(0, Definition(name, node))
    return needed


def _key(stage: Stage, models: list[Model], settings: Settings, needs: Needs) -> Key | None:
    """What the estimator needs together: its entities or periods, its largest effect, or a way of its clusters."""
    keys = stage.context.panel_keys
    if needs.partitions == "period":
        return Key(Grouping(keys[-1:]), is_period=True)
    if needs.partitions == "entity" or (models[0].spec.estimator == "pooled" and len(keys) == 2):
        return Key(Grouping(keys[:1]))
    by_model = [{effect.grouping for effect in model.equations[0].effects} for model in models]
    effects = [each for each in models[0].equations[0].effects if all(each.grouping in own for own in by_model)]
    if sloped := [each.grouping for each in effects if each.slopes]:
        return Key(sloped[0])
    clusters = list(settings.errors.clusters) if len(settings.errors.clusters) > 1 else []
    if not (groupings := list(dict.fromkeys([*(each.grouping for each in effects), *clusters]))):
        return None
    counts = dict(zip(groupings, stage.count_levels(groupings), strict=True))
    if large := [each.grouping for each in effects if counts[each.grouping] > _MANY_LEVELS]:
        return Key(max(large, key=counts.__getitem__))
    has_many_cells = np.prod([counts[each] for each in clusters]) > _MANY_CELLS
    return Key(max(clusters, key=counts.__getitem__)) if has_many_cells else None


def _usable(models: Sequence[Model], settings: Settings, needs: Needs, sample: Sample) -> Sample:
    return sample.less(*Compiler(sample.scope.table, {}).losses(sample.scope, models, settings, needs).items())


def _samples(
    stage: Stage, reading: Reading, models: list[Model], settings: Settings, needs: Needs
) -> list[PartitionedSample]:
    """One pass surveys every model's. Those that lose the same rows are one sample."""
    context, groups = stage.context, [models] if settings.common else [[model] for model in models]
    groupings = [effect.grouping for model in models for effect in model.equations[0].effects]
    groupings += [*settings.errors.clusters, *(Grouping((key,)) for key in context.panel_keys)]
    head = context.scope(stage.blocks.head(_HEAD_ROWS))
    shown = [node for model in models for node in _with_levels(head, model.variables(settings))]
    shown += context.panel_keys[-1:] * (needs.partitions == "period")
    survey = Survey(context, stage.key, tuple(dict.fromkeys(groupings)), tuple(dict.fromkeys(shown)))
    selections = [Selection(context, (functools.partial(_usable, each, settings, needs),)) for each in groups]
    rows, censuses = stage.blocks.summed(
        functools.partial(_censuses, survey, selections), functools.partial(_merged, survey)
    )
    excluded = reading.rows() - rows if settings.where else 0
    if not rows + excluded:
        raise DataError("The table has no rows.")
    earlier = ((losses.outside(settings.where), excluded),) if settings.where and excluded else ()
    by_ledger: dict[object, PartitionedSample] = {}
    for selection, census in zip(selections, censuses, strict=True):
        if (ledger := tuple(census.ledger.items())) not in by_ledger:
            by_ledger[ledger] = PartitionedSample.of(census, survey, earlier, blocks=stage.blocks, selection=selection)
    return [by_ledger[tuple(census.ledger.items())] for census in censuses] * (len(models) // len(censuses))


def _with_levels(head: Scope, nodes: Sequence[Node]) -> Iterator[Node]:
    """The factors among the terms, and the text that conditions compare."""
    for node in nodes if len(head.table) else ():
        compared = [each for part in node.walk() if isinstance(part, Operation) for each in part.operands]
        for each in (node, *(each for each in compared if isinstance(each, Name) and each.name in head.table)):
            if isinstance(head.value(each), Labels | Factor):
                yield each


def _censuses(survey: Survey, selections: list[Selection], block: Block) -> tuple[int, list[Census]]:
    scope, by_ledger, found = survey.context.scope(block), dict[object, Census](), []
    for selection in selections:
        sample = selection.sample(scope)
        if sample.ledger not in by_ledger:
            by_ledger[sample.ledger] = survey.of_block(sample, block)
        found.append(by_ledger[sample.ledger])
    return len(block), found


def _merged(
    survey: Survey, first: tuple[int, list[Census]], second: tuple[int, list[Census]]
) -> tuple[int, list[Census]]:
    return first[0] + second[0], list(map(survey.merged, first[1], second[1]))
