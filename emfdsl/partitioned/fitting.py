"""Fitting a spec on partitions where that is covered, and on the collected columns where it is not.

A spec and partitioned data to one Design for each model.

Choosing what the rows are partitioned by."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Compiler, Model, Needs, outside, undecided, without_singletons_in
from emfdsl.compiler.design import Design, Shared, by_period
from emfdsl.compiler.sample import Sample
from emfdsl.data.table import Table
from emfdsl.errors import DataError
from emfdsl.estimators.registry import Estimator
from emfdsl.expressions.records import Functions
from emfdsl.language.options import Settings
from emfdsl.language.spec import Spec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array
from emfdsl.partitioned.blocks import Block
from emfdsl.partitioned.coverage import RowsNeededError, collecting
from emfdsl.partitioned.planning import Plan, planned
from emfdsl.partitioned.reading import Reading
from emfdsl.partitioned.result import PartitionedResult
from emfdsl.partitioned.sample import Census, PartitionedSample, Selection, Survey
from emfdsl.partitioned.staging import Context, Key, Stage, hashed, staged
from emfdsl.results.result import Result

_MANY_LEVELS = 1000  # up to here an effect's levels are summed over blocks, and no rows need move
_MANY_CELLS = 1e6  # the same for the cells of multi-way clusters
_SKETCH = 1024  # a count of levels from this many hashes is good to 3%


def key_for(stage: Stage, models: list[Model], settings: Settings, needs: Needs) -> Key | None:
    """What the estimator needs together: its entities or periods, its largest effect, or a way of its clusters."""
    keys = stage.context.panel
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
    counts = dict(zip(groupings, _count_levels(stage, groupings), strict=True))
    if large := [each.grouping for each in effects if counts[each.grouping] > _MANY_LEVELS]:
        return Key(max(large, key=counts.__getitem__))
    has_many_cells = np.prod([counts[each] for each in clusters]) > _MANY_CELLS
    return Key(max(clusters, key=counts.__getitem__)) if has_many_cells else None


def _count_levels(stage: Stage, groupings: Sequence[Grouping]) -> list[float]:
    """Roughly, from the smallest of their hashes."""
    sketches = stage.blocks.summed(functools.partial(_sketches, stage.context, groupings), _merged_sketches)
    return [len(each) if len(each) < _SKETCH else _SKETCH * 2.0**64 / float(each[-1]) for each in sketches]


def _sketches(context: Context, groupings: Sequence[Grouping], block: Block) -> list[Array]:
    scope, sketches = context.scope(block), []
    for grouping in groupings:
        rows = scope.codes(grouping).representatives() if len(block) else np.empty(0, int)
        hashes = np.zeros(len(rows), np.uint64)
        for labels in map(scope.labels, grouping.keys) if len(block) else ():
            hashes = pd.util.hash_array(hashes + hashed(labels.levels)[labels.codes.values[rows]])
        sketches.append(np.sort(hashes)[:_SKETCH])
    return sketches


def _merged_sketches(first: list[Array], second: list[Array]) -> list[Array]:
    return [np.union1d(a, b)[:_SKETCH] for a, b in zip(first, second, strict=True)]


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
    unjudged = plan.undecided_rows(settings.where) if settings.where and excluded else 0
    counts = {outside(settings.where): excluded - unjudged, undecided(settings.where): unjudged}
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


def fit(fit_models: Callable[..., Any], estimator: Estimator, spec: Spec, compiler: Compiler) -> Any:
    """`fit_models` takes a compiler and, if not the usual one, the way from a design to its result."""
    partitioned = PartitionedCompiler(compiler.table, compiler.functions)
    places = itertools.count()

    def result_of(design: Design) -> Result:
        estimate = estimator.fit(design)
        covariance = estimate.covariance(design.settings.errors)
        assert partitioned.plan
        twin = functools.cache(functools.partial(_refit, estimator, compiler, spec, design.settings, next(places)))
        return PartitionedResult(
            design, estimate, covariance, estimator.options, plan=partitioned.plan, twin=twin
        ).settled()

    try:
        return fit_models(partitioned, result_of)
    except RowsNeededError as error:
        obstacle = error.what
    finally:
        partitioned.shared.clear()
    with collecting(obstacle):
        return fit_models(compiler)


def _refit(estimator: Estimator, compiler: Compiler, spec: Spec, settings: Settings, place: int) -> Result:
    """One of the spec's models. The others have a say in its rows, if they are in `common`."""
    designs = Compiler(compiler.table, compiler.functions).designs(spec, settings, estimator.needs)
    design = next(itertools.islice(designs, place, None))
    assert isinstance(design, Design)
    return Result.of(design, estimator.fit(design), estimator.options)
