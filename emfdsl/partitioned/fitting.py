"""Fitting a spec on partitions where that is covered, and on the collected columns where it is not."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Compiler, Model, Needs, outside, undecided, without_singletons_in
from emfdsl.compiler.design import Design, Shared, by_period
from emfdsl.compiler.returns import Library, refuse_mixed_excess_returns
from emfdsl.compiler.sample import Sample
from emfdsl.compiler.timing import overlap_of
from emfdsl.data.table import Table
from emfdsl.errors import DataError, RowsNeededError
from emfdsl.estimators.registry import Estimator
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan
from emfdsl.language.nodes import Node
from emfdsl.language.options import Settings
from emfdsl.language.spec import Spec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array
from emfdsl.partitioned.blocks import Block
from emfdsl.partitioned.coverage import collecting, refuse_model
from emfdsl.partitioned.evaluation import hashed, scope_of
from emfdsl.partitioned.planning import Query, planned
from emfdsl.partitioned.result import PartitionedResult
from emfdsl.partitioned.sample import PartitionedSample, Selection, Survey
from emfdsl.partitioned.staging import Key, Stage, staged
from emfdsl.partitioned.workspace import PartitionedWorkspace
from emfdsl.results.result import Result

_MANY_LEVELS = 1000  # up to here an effect's levels are summed over blocks, and no rows need move
_MANY_CELLS = 1e6  # the same for the cells of multi-way clusters
_SKETCH = 1024  # a count of levels from this many hashes is good to 3%


def fit(fit_models: Callable[..., Any], estimator: Estimator, spec: Spec, compiler: Compiler) -> Any:
    """`fit_models` takes a compiler and, if not the usual one, the way from a design to its result."""
    partitioned = _PartitionedCompiler(compiler.table, compiler.functions)
    places = itertools.count()

    def result_of(design: Design) -> Result:
        estimate = estimator.fit(design)
        covariance = estimate.covariance(design.settings.errors)
        assert partitioned.query
        twin = functools.cache(functools.partial(_refit, estimator, compiler, spec, design.settings, next(places)))
        return PartitionedResult(
            design, estimate, covariance, estimator.options, query=partitioned.query, twin=twin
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
    return Result.of(design, estimator.estimate(design), estimator.options)


class _PartitionedCompiler:
    """From a spec to one Design for each model."""

    def __init__(self, table: Table, functions: Functions) -> None:
        self.table, self._functions, self.shared = table, functions, Shared()
        self.query: Query | None = None

    def designs(self, spec: Spec, settings: Settings, needs: Needs) -> Iterator[Design]:
        query, models = planned(self.table, self._functions, spec, settings, needs)
        self.query = query
        if query.plan.clock and query.plan.clock.joins_dates:
            settings = replace(settings, errors=by_period(settings.errors, query.plan.panel[-1]))
        stage, count_rows = query.start()
        stage = staged(stage, query.definitions, query.where, query.nodes)
        stage = stage.partitioned_by(_key_for(stage, models, settings, needs))
        # A model of periods takes so few passes that reading the files again is quicker than keeping a copy.
        if stage.was_shuffled or needs.partitions != "period" or not query.is_of_files:
            stage = replace(stage, blocks=stage.blocks.kept())
        samples = _samples(query, stage, count_rows, models, settings, needs)
        refuse_mixed_units(query, [query.where] if query.where else [])
        for model, sample in zip(models, samples, strict=True):
            sample.companions.append((model.equations[0], settings.offset))
        for model, sample in zip(models, samples, strict=True):
            absorbed = without_singletons_in(models if settings.common else [model], settings, needs)
            kept = self.shared.get((sample, absorbed), functools.partial(sample.without_singletons, absorbed))
            design = Design(model.spec, settings, model.equations, kept, "", needs.panel, self.shared)
            design = replace(design, lineage=self.table.lineage).allowing_for_overlap()
            refuse_model(spec, design.settings, needs)
            yield design


def _samples(
    query: Query, stage: Stage, count_rows: Callable[[], int], models: list[Model], settings: Settings, needs: Needs
) -> list[PartitionedSample]:
    """One pass surveys every model's. Those that lose the same rows are one sample."""
    plan, together = stage.plan, [models] if settings.common else [[model] for model in models]
    groupings = [effect.grouping for model in models for effect in model.equations[0].effects]
    groupings += [*settings.errors.clusters, *(Grouping((key,)) for key in plan.panel)]
    terms = [node for model in models for node in model.variables(settings)]
    overlaps = overlap_of((model.equations[0].outcome for model in models), query.table.lineage) > 1
    times = plan.panel[-1:] if needs.partitions == "period" or settings.errors.kind == "dk" or overlaps else ()
    survey = Survey(plan, stage.key, tuple(dict.fromkeys(groupings)), tuple(dict.fromkeys(terms)), times)
    selections = [Selection(plan, (functools.partial(_usable, each, settings, needs),)) for each in together]
    censuses = survey.take(stage.blocks, selections)
    rows = censuses[0].rows + sum(censuses[0].dropped_rows.values())
    excluded = count_rows() - rows if settings.where else 0
    if not rows + excluded:
        raise DataError("The table has no rows.")
    earlier = _dropped_by_condition(query, excluded)
    distinct: dict[object, PartitionedSample] = {}
    samples: list[PartitionedSample] = []
    for own_models, selection, census in zip(together, selections, censuses, strict=True):
        if (key := tuple(census.dropped_rows.items())) not in distinct:
            distinct[key] = PartitionedSample(
                stage.blocks, selection, survey, census, earlier, PartitionedWorkspace, query.table.counts
            )
        samples += [distinct[key] for _ in own_models]
    return samples


def _dropped_by_condition(query: Query, excluded: int) -> tuple[tuple[str, int], ...]:
    if not (query.where and excluded):
        return ()
    missing = query.count_undecided(query.where)
    counts = {outside(query.where): excluded - missing, undecided(query.where): missing}
    return tuple((cause, count) for cause, count in counts.items() if count)


def refuse_mixed_units(query: Query, nodes: Sequence[Node]) -> None:
    """In a condition or a step, on all the rows."""
    library = Library(query.definitions)
    if nodes := [node for node in nodes if len(node.names()) > 1 and any(map(library.is_rate, node.walk()))]:
        stage = query.only([*nodes, *query.plan.panel])
        selection, survey = Selection(stage.plan, ()), Survey(stage.plan, None, (), (), stage.plan.panel[-1:])
        (census,) = survey.take(stage.blocks, [selection])
        if census.rows:
            sample = PartitionedSample(stage.blocks, selection, survey, census, (), PartitionedWorkspace)
            refuse_mixed_excess_returns(sample, nodes, library)


def _usable(models: Sequence[Model], settings: Settings, needs: Needs, sample: Sample) -> Sample:
    return sample.dropping(*Compiler(sample.scope.table, {}).exclusions(sample.scope, models, settings, needs).items())


def _key_for(stage: Stage, models: list[Model], settings: Settings, needs: Needs) -> Key | None:
    """What the estimator needs together: its entities or periods, its largest effect, or a way of its clusters."""
    keys = stage.plan.panel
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
    sketches = stage.blocks.summed(functools.partial(_sketches, stage.plan, groupings), _merged_sketches)
    return [len(each) if len(each) < _SKETCH else _SKETCH * 2.0**64 / float(each[-1]) for each in sketches]


def _sketches(plan: Plan, groupings: Sequence[Grouping], block: Block) -> list[Array]:
    scope, sketches = scope_of(plan, block), []
    for grouping in groupings:
        rows = scope.codes(grouping).representatives() if len(block) else np.empty(0, int)
        hashes = np.zeros(len(rows), np.uint64)
        for labels in map(scope.labels, grouping.keys) if len(block) else ():
            hashes = pd.util.hash_array(hashes + hashed(labels.levels)[labels.codes.values[rows]])
        sketches.append(np.sort(hashes)[:_SKETCH])
    return sketches


def _merged_sketches(first: list[Array], second: list[Array]) -> list[Array]:
    return [np.union1d(a, b)[:_SKETCH] for a, b in zip(first, second, strict=True)]
