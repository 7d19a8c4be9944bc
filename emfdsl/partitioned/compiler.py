"""A spec and partitioned data to one Design for each model."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from emfdsl.compiler import exclusions
from emfdsl.compiler.compile import Compiler, Model, Needs, without_singletons_in
from emfdsl.compiler.design import Design, Shared, by_period
from emfdsl.compiler.sample import Sample
from emfdsl.data.table import Table
from emfdsl.errors import DataError
from emfdsl.expressions.records import Functions
from emfdsl.language.effects import Grouping
from emfdsl.language.options import Settings
from emfdsl.language.spec import Spec
from emfdsl.partitioned.blocks import Block
from emfdsl.partitioned.census import Census, Survey
from emfdsl.partitioned.keys import key_for
from emfdsl.partitioned.planning import Plan, planned
from emfdsl.partitioned.reading import Reading
from emfdsl.partitioned.sample import PartitionedSample, Selection
from emfdsl.partitioned.staging import Stage, staged


class PartitionedCompiler:
    def __init__(self, table: Table, functions: Functions) -> None:
        self.table, self._functions, self.shared = table, functions, Shared()
        self.plan: Plan | None = None

    def designs(self, spec: Spec, settings: Settings, needs: Needs) -> Iterator[Design]:
        plan, models = planned(self.table, self._functions, spec, settings, needs)
        self.plan = plan
        if plan.context.clock and plan.context.clock.joins_dates:
            settings = replace(settings, errors=by_period(settings.errors, plan.context.panel[-1]))
        stage, reading = plan.start()
        stage = staged(stage, plan.definitions, plan.where, plan.nodes)
        stage = stage.partitioned_by(key_for(stage, models, settings, needs))
        # A model of periods takes so few passes that reading the files again is quicker than keeping a copy.
        if stage.was_shuffled or needs.partitions != "period" or not plan.is_of_files:
            stage = replace(stage, blocks=stage.blocks.kept())
        samples = _samples(plan, stage, reading, models, settings, needs)
        for model, sample in zip(models, samples, strict=True):
            sample.companions.append((model.equations[0], settings.offset))
        for model, sample in zip(models, samples, strict=True):
            absorbed = without_singletons_in(models if settings.common else [model], needs)
            kept = self.shared.get((sample, absorbed), functools.partial(sample.without_singletons, absorbed))
            yield Design(model.spec, settings, model.equations, kept, "", needs.panel, self.shared)


def _usable(models: Sequence[Model], settings: Settings, needs: Needs, sample: Sample) -> Sample:
    return sample.less(*Compiler(sample.scope.table, {}).exclusions(sample.scope, models, settings, needs).items())


def _samples(
    plan: Plan, stage: Stage, reading: Reading, models: list[Model], settings: Settings, needs: Needs
) -> list[PartitionedSample]:
    """One pass surveys every model's. Those that lose the same rows are one sample."""
    context, groups = stage.context, [models] if settings.common else [[model] for model in models]
    groupings = [effect.grouping for model in models for effect in model.equations[0].effects]
    groupings += [*settings.errors.clusters, *(Grouping((key,)) for key in context.panel)]
    terms = [node for model in models for node in model.variables(settings)]
    times = context.panel[-1:] * (needs.partitions == "period" or settings.errors.kind == "dk")
    survey = Survey(context, stage.key, tuple(dict.fromkeys(groupings)), tuple(dict.fromkeys(terms)), times)
    selections = [Selection(context, (functools.partial(_usable, each, settings, needs),)) for each in groups]
    rows, censuses = stage.blocks.summed(
        functools.partial(_censuses, survey, selections), functools.partial(_merged, survey)
    )
    excluded = reading.rows() - rows if settings.where else 0
    if not rows + excluded:
        raise DataError("The table has no rows.")
    undecided = plan.undecided_rows(settings.where) if settings.where and excluded else 0
    counts = {exclusions.outside(settings.where): excluded - undecided, exclusions.undecided(settings.where): undecided}
    earlier = tuple((cause, count) for cause, count in counts.items() if count)
    by_dropped_rows: dict[object, PartitionedSample] = {}
    for selection, census in zip(selections, censuses, strict=True):
        if (dropped_rows := tuple(census.dropped_rows.items())) not in by_dropped_rows:
            by_dropped_rows[dropped_rows] = PartitionedSample.of(
                census, survey, earlier, blocks=stage.blocks, selection=selection
            )
    return [by_dropped_rows[tuple(census.dropped_rows.items())] for census in censuses] * (len(models) // len(censuses))


def _censuses(survey: Survey, selections: list[Selection], block: Block) -> tuple[int, list[Census]]:
    scope, by_dropped_rows, found = survey.context.scope(block), dict[object, Census](), []
    for selection in selections:
        sample = selection.sample(scope)
        if sample.dropped_rows not in by_dropped_rows:
            by_dropped_rows[sample.dropped_rows] = survey.of_block(sample, block)
        found.append(by_dropped_rows[sample.dropped_rows])
    return len(block), found


def _merged(
    survey: Survey, first: tuple[int, list[Census]], second: tuple[int, list[Census]]
) -> tuple[int, list[Census]]:
    return first[0] + second[0], list(map(survey.merged, first[1], second[1]))
