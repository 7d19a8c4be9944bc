"""Choosing what the rows are partitioned by."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Model, Needs
from emfdsl.language.effects import Grouping
from emfdsl.language.options import Settings
from emfdsl.numerics.jit import Array
from emfdsl.partitioned.blocks import Block
from emfdsl.partitioned.context import Context, Key, hashed
from emfdsl.partitioned.staging import Stage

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
