"""Work that is done period by period, on a sample or on parts of it that have whole periods."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.data.panel import Panel
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import Array, Rows

_ByPeriod = TypeVar("_ByPeriod", bound=Any)


def present_periods(sample: Sample, panel: Panel) -> tuple[Codes, Rows]:
    """The rows' periods, numbered among those that the sample has; and those periods' codes in the panel."""
    return compacted(sample.take(panel.periods.codes.values), panel.periods.codes.count)


def periods_in(sample: Sample) -> tuple[Codes, pd.Index]:
    """The rows' periods, and a time in each, by which any part of the sample knows it."""
    panel = sample.scope.panel("A model of periods")
    periods = present_periods(sample, panel)[0]
    rows = periods.representatives()
    return periods, panel.time.levels[panel.time.codes.values[rows if sample.rows is None else sample.rows[rows]]]


def in_periods(times: Array, sample: Sample) -> Array:
    """Marks the rows of the periods that `periods_in` gave these times."""
    periods, own = periods_in(sample)
    return own.isin(times)[periods.values]


def gathered_by_period(sample: Sample, panel: Panel, summary: Callable[[Sample], _ByPeriod]) -> tuple[Rows, _ByPeriod]:
    """The periods' codes in the panel, and the summary in that order: a named tuple of arrays, `times` first."""
    parts = sample.summed(lambda part: [summary(part)])
    columns = [np.concatenate(each) for each in zip(*parts, strict=True)]
    codes = panel.periods_of(pd.Index(columns[0])).astype(np.int64)
    order = np.argsort(codes)
    return codes[order], type(parts[0])(*(each[order] for each in columns))
