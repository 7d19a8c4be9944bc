"""Order statistics within groups. Rows with a negative code take no part."""

import itertools
from collections.abc import Callable

import numpy as np

from emfdsl.numerics.codes import compacted
from emfdsl.numerics.directions import run_blocks
from emfdsl.numerics.jit import Array, Floats, Ints, IntsOut, Matrix, Rows, at, kernel
from emfdsl.numerics.threads import BLOCK_ROWS, parallel_map


def group_quantiles(values: Floats, codes: Ints, groups: int, probabilities: Array) -> Matrix:
    """Groups by probabilities: type-7 quantiles, NaN for a group with no rows."""
    rows, starts, present = _grouped(codes, groups)
    ordered = values[rows]
    _each_run(starts, lambda run: ordered[run].sort())
    position = (np.diff(starts)[:, None] - 1) * probabilities
    # A position that is whole but for rounding must give the observation itself, or ties fall the wrong way.
    below = np.floor(position + 1e-9).astype(np.int64)
    fraction = np.where(position - below < 1e-9, 0.0, position - below)
    low, high = ordered[starts[:-1, None] + below], ordered[starts[:-1, None] + below + (fraction > 0)]
    quantiles = np.full((groups, len(probabilities)), np.nan)
    quantiles[present] = low + fraction * (high - low)
    return quantiles


def group_ranks(values: Floats, codes: Ints, groups: int) -> Floats:
    """Ranks from 1 within each group; ties share their average rank."""
    rows, starts, _ = _grouped(codes, groups)
    grouped = values[rows]

    def sort(run: slice) -> None:
        order = grouped[run].argsort()
        rows[run], grouped[run] = rows[run][order], grouped[run][order]

    _each_run(starts, sort)
    opens_tie = np.ones(len(rows) + 1, bool)
    opens_tie[1:-1] = grouped[1:] != grouped[:-1]
    opens_tie[starts] = True
    edges = np.flatnonzero(opens_tie)
    ranks = np.full(len(values), np.nan)
    ranks[rows] = np.repeat((edges[:-1] + edges[1:] + 1) / 2, np.diff(edges)) - np.repeat(starts[:-1], np.diff(starts))
    return ranks


def bins_of(values: Floats, codes: Ints, breaks: Matrix) -> Ints:
    """How many of its group's breaks each value lies above, so ties go lower; -1 where the group has none."""
    bins = np.empty(len(values), np.int32)
    _count_breaks(values, codes, breaks, bins)
    return bins


@kernel
def _count_breaks(values: Floats, codes: Ints, breaks: Matrix, bins: IntsOut) -> None:
    for row in range(len(values)):
        group, count = at(codes[row]), 0
        if codes[row] < 0 or np.isnan(breaks[group, 0]):
            count = -1
        else:
            for place in range(breaks.shape[1]):
                count += values[row] > breaks[group, place]
        bins[row] = count


def _grouped(codes: Ints, groups: int) -> tuple[Rows, Rows, Rows]:
    """The rows that take part, by group; where each group starts; and which groups those are."""
    compact, present = compacted(codes, groups)
    return compact.order(), compact.starts(), present


def _each_run(starts: Rows, action: Callable[[slice], None]) -> None:
    def of_block(block: slice) -> None:
        for bounds in itertools.pairwise(starts[block].tolist()):
            action(slice(*bounds))

    parallel_map(of_block, run_blocks(starts, BLOCK_ROWS), 4 * starts[-1])
