"""Within every group at once: projecting out intercepts and slopes, regressions, quantiles and ranks.

A run is a group whose rows are adjacent. In quantiles and ranks, rows with a negative code take no part.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, FloatsOut, Ints, IntsOut, Matrix, MatrixOut, Rows, at, kernel
from emfdsl.numerics.least_squares import Extent, is_well_conditioned, solve
from emfdsl.numerics.sums import add_cross_products, group_sums, product, subtract_by_group
from emfdsl.numerics.threads import BLOCK_ROWS, parallel_map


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


def solve_runs(
    columns: Matrix, starts: Rows, weights: Floats, grams: Array, negligible: Array, used: list[int]
) -> tuple[Matrix, Array]:
    """Regress the last column on the `used` ones in each run.

    Returns the slopes (NaN for a column that is collinear in that run) and the residual sums of squares.
    """
    own, right, negligible = grams[:, used][:, :, used], grams[:, used, -1], negligible[:, used]
    benign = (np.einsum("rii->ri", own) > negligible).all(axis=1)
    benign[benign] = is_well_conditioned(own[benign])
    slopes, residual_squares = np.full(right.shape, np.nan), np.empty(len(grams))
    scale = 1 / np.sqrt(np.einsum("rii->ri", own[benign]))
    scaled = own[benign] * scale[:, :, None] * scale[:, None, :]
    slopes[benign] = scale * np.linalg.solve(scaled, (scale * right[benign])[:, :, None])[:, :, 0]
    residual_squares[benign] = np.maximum(0, grams[benign, -1, -1] - (slopes * right)[benign].sum(axis=1))
    for run in np.flatnonzero(~benign):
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
