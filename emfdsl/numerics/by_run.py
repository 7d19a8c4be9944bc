"""One regression for each run of rows, all at once."""

from dataclasses import dataclass

import numpy as np

from emfdsl.numerics.directions import project_out, run_blocks
from emfdsl.numerics.jit import ONES, Array, Floats, Matrix, MatrixOut, Rows
from emfdsl.numerics.least_squares import Extent, is_well_conditioned, solve
from emfdsl.numerics.sums import add_cross_products
from emfdsl.numerics.threads import BLOCK_ROWS, parallel_map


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
        for column, out in zip(columns, means, strict=True) if centre else ():
            project_out(starts[block], ONES, weights, column, out[own])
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
    moments = run_moments(columns, starts, ONES, centre=has_intercept)
    used = list(range(len(columns) - 1))
    return RunFits(
        moments, np.diff(starts), *solve_runs(columns, starts, ONES, moments.grams, moments.extent.negligible(), used)
    )
