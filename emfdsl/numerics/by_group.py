"""Within every group at once: projecting out intercepts and slopes, regressions, quantiles and ranks.

A run is a group whose rows are adjacent. In quantiles and ranks, rows with a negative code take no part.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.numerics.codes import Codes, at_rows, compacted
from emfdsl.numerics.jit import (
    UNWEIGHTED,
    Array,
    CubeOut,
    FloatColumns,
    Floats,
    FloatsOut,
    Ints,
    IntsOut,
    Matrix,
    MatrixOut,
    Rows,
    RowsOut,
    at,
    kernel,
    kernel_for,
    on_stack,
)
from emfdsl.numerics.least_squares import Extent, is_well_conditioned, solve
from emfdsl.numerics.sums import add_cross_products, group_sums, product, subtract_by_group
from emfdsl.numerics.threads import BLOCK_ROWS, in_parts, parallel_map, row_blocks


@dataclass(frozen=True)
class Direction:
    """One column for each group: the loading on the group's rows, and zero elsewhere."""

    codes: Codes
    loading: Floats
    squares: Array  # each column's weighted sum of squares; zero where a group cannot identify its slope
    shares: Sequence[Array] = ()  # how much of each earlier direction was taken out of the raw loading

    def inverse_squares(self) -> Array:
        return np.divide(1, self.squares, out=np.zeros(len(self.squares)), where=self.squares > 0)


def orthogonal_directions(codes: Codes, loadings: Sequence[Floats], weights: Floats) -> list[Direction]:
    """Gram-Schmidt within each group. An intercept's loading is ONES, and comes first."""
    directions: list[Direction] = []
    for raw in loadings:
        if not len(raw):
            squares = group_sums([weights], codes)[0] if len(weights) else codes.sizes.astype(float)
            directions.append(Direction(codes, UNWEIGHTED, squares))
            continue
        loading, shares = raw.copy(), [np.zeros(codes.count) for _ in directions]
        for _ in range(2):  # the second pass removes the first one's rounding error
            for earlier, share in zip(directions, shares, strict=True):
                amounts = group_sums([loading], codes, product(weights, earlier.loading))[0] * earlier.inverse_squares()
                subtract_by_group(codes.values, amounts, earlier.loading, loading)
                share += amounts
        squares, raw_squares = group_sums([loading * loading, raw * raw], codes, weights)
        identified = squares > 1e-24 * raw_squares
        directions.append(Direction(codes, loading * identified[codes.values], squares * identified, shares))
    return directions


def raw_coefficients(directions: Sequence[Direction], coefficients: Sequence[Array]) -> list[Array]:
    """Coefficients on one effect's orthogonal directions, as coefficients on its raw loadings."""
    raw = [values.copy() for values in coefficients]
    for later in reversed(range(len(directions))):
        for earlier, share in enumerate(directions[later].shares):
            raw[earlier] -= share * raw[later]
    return raw


@kernel
def project_out(starts: Rows, loading: Floats, weights: Floats, values: FloatsOut, slopes: FloatsOut) -> None:
    """Regress each run of rows on the loading and keep the residuals. `slopes`, unless empty, gets the slopes."""
    for run in range(len(starts) - 1):
        first, last = at(starts[run]), at(starts[run + 1])
        cross, squares = 0.0, 0.0
        for row in range(first, last):
            load = loading[row] if len(loading) else 1.0
            weighted = load * weights[row] if len(weights) else load
            cross += weighted * values[row]
            squares += weighted * load
        slope = cross / squares if squares > 0 else 0.0
        for row in range(first, last):
            values[row] -= slope * loading[row] if len(loading) else slope
        if len(slopes):
            slopes[run] = slope


def run_blocks(starts: Rows, rows_each: int) -> list[slice]:
    """Slices of `starts` that bound about `rows_each` rows in whole runs; neighbours share an end."""
    if starts[-1] < 2 * rows_each:
        return [slice(0, len(starts))]
    edges = np.unique(np.searchsorted(starts, np.linspace(0, starts[-1], starts[-1] // rows_each + 1))).tolist()
    return [slice(first, last + 1) for first, last in itertools.pairwise(edges)]


@dataclass(frozen=True)
class RunMoments:
    """Runs by columns."""

    extent: Extent
    grams: Array  # the cross-products of the columns as they now stand


def run_moments(columns: MatrixOut, starts: Rows, weights: Floats, centre: bool) -> RunMoments:
    """With `centre`, each run's means are taken out in place; without, they count as zero."""
    runs = len(starts) - 1
    means, grams = np.zeros((len(columns), runs)), np.zeros((runs, len(columns), len(columns)))

    def of_block(block: slice) -> None:
        own = slice(block.start, block.stop - 1)
        if centre:
            for column, out in zip(columns, means, strict=True):
                project_out(starts[block], UNWEIGHTED, weights, column, out[own])
        add_cross_products(starts[block], columns, weights, grams[own])

    parallel_map(of_block, run_blocks(starts, BLOCK_ROWS // 2), columns.size)
    total_weights = np.add.reduceat(weights, starts[:-1]) if len(weights) else np.diff(starts)
    spread = np.einsum("rii->ri", grams)
    return RunMoments(Extent(means.T, spread, spread + total_weights[:, None] * means.T**2), grams)


def span_moments(columns: FloatColumns, order: Ints, starts: Rows, ends: Rows, centre: bool) -> tuple[Rows, RunMoments]:
    """Of the complete rows in each span of `order`, and how many those are. Spans may overlap."""
    sizes, means = np.empty(len(starts), np.int64), np.zeros((len(starts), len(columns)))
    grams, add = np.empty((len(starts), len(columns), len(columns))), _span_kernel(len(columns))
    ascending, longest = np.argsort(starts), int((ends - starts).max(initial=0))

    def of_block(block: slice) -> None:
        room = np.empty((len(columns), longest + 1))
        add(columns, order, ascending[block], starts, ends, int(centre), room, sizes, means, grams)

    parallel_map(of_block, row_blocks(len(starts), 2000), len(starts) * longest * len(columns))
    spread = np.einsum("rii->ri", grams)
    return sizes, RunMoments(Extent(means, spread, spread + sizes[:, None] * means**2), grams)


@functools.cache
def _span_kernel(count: int) -> Callable[..., None]:
    @kernel_for("", count)
    def add_spans(
        columns: FloatColumns,
        order: Ints,
        spans: Rows,
        starts: Rows,
        ends: Rows,
        centre: int,
        room: MatrixOut,
        sizes: RowsOut,
        means: MatrixOut,
        grams: CubeOut,
    ) -> None:
        mean, gram = on_stack(count), on_stack(count * count)
        for span in spans:
            size = 0
            for place in range(at(starts[span]), at(ends[span])):
                row, total = at(order[place]) if len(order) else place, 0.0
                for j in range(count):
                    room[j, at(size)] = columns[j][row]
                    total += columns[j][row]
                size += math.isfinite(total)
            for j in range(count):
                mean[j] = 0
            for j in range(count * count):
                gram[j] = 0
            for place in range(at(size * centre)):
                for j in range(count):
                    mean[j] += room[j, place]
            for j in range(count):
                means[span, j] = mean[j] = mean[j] / max(size, 1)
            for place in range(at(size)):
                for j in range(count):
                    for k in range(j + 1):
                        gram[j * count + k] += (room[j, place] - mean[j]) * (room[k, place] - mean[k])
            for j in range(count):
                for k in range(j + 1):
                    grams[span, j, k] = grams[span, k, j] = gram[j * count + k]
            sizes[span] = size

    return add_spans


def solve_well_conditioned(grams: Array, right: Matrix, negligible: Array) -> Matrix:
    """Each run's normal equations. Its slopes are all missing where those would lose digits."""
    benign, slopes = (np.einsum("rii->ri", grams) > negligible).all(axis=1), np.full(right.shape, np.nan)
    benign[benign] = is_well_conditioned(grams[benign])
    scale = 1 / np.sqrt(np.einsum("rii->ri", grams[benign]))
    scaled = grams[benign] * scale[:, :, None] * scale[:, None, :]
    slopes[benign] = scale * np.linalg.solve(scaled, (scale * right[benign])[:, :, None])[:, :, 0]
    return slopes


def solve_runs(
    columns: Matrix, starts: Rows, weights: Floats, grams: Array, negligible: Array, used: list[int]
) -> tuple[Matrix, Array]:
    """Regress the last column on the `used` ones in each run.

    Returns the slopes (NaN for a column that is collinear in that run) and the residual sums of squares.
    """
    own, right, negligible = grams[:, used][:, :, used], grams[:, used, -1], negligible[:, used]
    slopes = solve_well_conditioned(own, right, negligible)
    residual_squares = np.maximum(0, grams[:, -1, -1] - (slopes * right).sum(axis=1))
    for run in np.flatnonzero(np.isnan(slopes).any(axis=1)):
        rows = slice(starts[run], starts[run + 1])
        solution = solve([columns[j, rows] for j in used], columns[-1, rows], weights[rows], negligible[run])
        slopes[run, solution.kept] = solution.coefficients
        residual_squares[run] = np.sum(solution.residuals**2 * (weights[rows] if len(weights) else 1))
    return slopes, residual_squares


@dataclass(frozen=True)
class RunFits:
    moments: RunMoments
    sizes: Rows
    slopes: Matrix
    residual_squares: Array

    @property
    def intercepts(self) -> Array:
        means = self.moments.extent.mean
        return means[:, -1] - (means[:, :-1] * self.slopes).sum(axis=1)

    def intercept_multipliers(self) -> Array:
        """Each intercept's variance, over that of the errors."""
        identified, multipliers = ~np.isnan(self.intercepts), np.full(len(self.sizes), np.nan)
        means, grams = self.moments.extent.mean[identified, :-1], self.moments.grams[identified, :-1, :-1]
        multipliers[identified] = (means * np.linalg.solve(grams, means[:, :, None])[:, :, 0]).sum(axis=1)
        return multipliers + 1 / self.sizes

    def r2(self) -> Array:
        extent = self.moments.extent
        return 1 - self.residual_squares / np.where(extent.spread > extent.negligible(), extent.spread, np.nan)[:, -1]


def regress_runs(columns: MatrixOut, starts: Rows, has_intercept: bool = True) -> RunFits:
    """In each run, the last column on all the others. The columns are overwritten."""
    moments = run_moments(columns, starts, UNWEIGHTED, centre=has_intercept)
    used = list(range(len(columns) - 1))
    return RunFits(
        moments,
        np.diff(starts),
        *solve_runs(columns, starts, UNWEIGHTED, moments.grams, moments.extent.negligible(), used),
    )


def group_quantiles(values: Floats, codes: Ints, groups: int, probabilities: Array) -> Matrix:
    """Groups by probabilities: type-7 quantiles, NaN for a group with no rows."""
    rows, starts, present = _grouped(codes, groups)
    ordered = at_rows(values, rows, np.nan)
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
    in_parts(lambda part: _count_breaks(values[part], codes[part], breaks, bins[part]), len(values))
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
