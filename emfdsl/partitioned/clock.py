"""The panel's clock, read from all the distinct times and from some entities' own."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.data.labels import encode
from emfdsl.errors import DataError
from emfdsl.language.nodes import label
from emfdsl.partitioned.blocks import Block
from emfdsl.partitioned.context import Context, hashed
from emfdsl.partitioned.limits import RowsNeededError
from emfdsl.partitioned.staging import Stage
from emfdsl.time.clock import Clock, read_clock
from emfdsl.time.columns import UnclearTimeError

_SAMPLED_ENTITIES = 256


class _Times(NamedTuple):
    levels: pd.Index
    rows: pd.DataFrame  # those of the entities whose hashes are smallest


def clock_of(stage: Stage) -> Clock:
    *entity, time = stage.context.panel
    if (found := stage.blocks.summed(functools.partial(_times, stage.context), _merged)) is None:
        raise DataError("The table has no rows.")
    levels, rows = found
    times = encode(pd.concat([levels.to_series(), rows["time"]], ignore_index=True))
    owners = encode(np.concatenate([np.full(len(levels), np.nan), pd.factorize(rows["hash"])[0]])).codes
    try:
        clock = read_clock(times.levels, label(time), times.codes, owners if entity else None, stage.context.step)
    except UnclearTimeError:
        raise RowsNeededError(f"A time, `{time}`, whose step is unknown") from None
    if clock.weeks_differ:
        raise RowsNeededError(f"A time, `{time}`, in which only some entities trade at weekends")
    return clock


def _times(context: Context, block: Block) -> _Times | None:
    if not len(block):
        return None
    *entities, time = map(context.scope(block).labels, context.panel)
    if time.ordered:
        raise RowsNeededError("A time that is an ordered category")
    rows, owners = np.empty(0, int), np.empty(0, np.uint64)
    for entity in entities:
        hashes = hashed(entity.levels)
        is_sampled = hashes <= np.sort(hashes)[:_SAMPLED_ENTITIES].max(initial=0)
        rows = np.flatnonzero(entity.by_row(is_sampled, False) & (time.codes.values >= 0))
        owners = hashes[entity.codes.values[rows]]
    sampled = pd.DataFrame({"hash": owners, "time": time.levels[time.codes.values[rows]]})
    return _Times(time.levels, sampled.drop_duplicates())


def _merged(first: _Times, second: _Times) -> _Times:
    rows = pd.concat([first.rows, second.rows]).drop_duplicates()
    is_sampled = rows["hash"].isin(np.unique(rows["hash"])[:_SAMPLED_ENTITIES])
    return _Times(first.levels.union(second.levels), rows[is_sampled])
