"""The restricted wild cluster bootstrap, in the fast form of Roodman, MacKinnon, Nielsen and Webb (2019).

A draw multiplies each cluster's restricted residuals by a random number and fits again. The new fit's scores, summed
by cluster, are linear in those numbers, so the rows are summed once and no draw goes back to them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.compiler.sample import by_row
from emfdsl.inference.sandwich import LeastSquares, Sandwich
from emfdsl.language.options import Bootstrap, VcovSpec
from emfdsl.numerics.absorb import Projection
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import combination, group_sums, moments, product

_POINTS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1],
}
_FEW_CLUSTERS = 12  # up to here, two points give too few distinct draws (Webb, 2023)
_BLOCK_CELLS = 1 << 18  # of the arrays that a block of draws makes
_MOST_MATRIX_CELLS = 1 << 23
_TIE = 1e-9  # statistics this close, relatively, are equal
_REACHES = np.geomspace(0.5, 2**15, 33)  # in standard errors: where an interval's end is sought


@dataclass(frozen=True)
class Draws:
    """One multiplier for each cluster, made a block of draws at a time."""

    bootstrap: Bootstrap
    clusters: int

    @property
    def weights(self) -> str:
        return self.bootstrap.weights or ("webb" if self.clusters <= _FEW_CLUSTERS else "rademacher")

    @property
    def count(self) -> int:
        return min(self._possible, self.bootstrap.reps)

    @property
    def is_exhaustive(self) -> bool:
        return self._possible <= self.bootstrap.reps

    def blocks(self, size: int) -> Iterator[Matrix]:
        """Draws by clusters, at most `size` at a time. The draws do not depend on `size`."""
        generator, base = np.random.default_rng(self.bootstrap.seed), len(self._points)
        for first in range(0, self.count, size):
            numbers = np.arange(first, min(first + size, self.count))
            if self.is_exhaustive:
                choices = numbers[:, None] // base ** np.arange(self.clusters) % base
            else:
                choices = generator.integers(base, size=(len(numbers), self.clusters))
            yield self._points.take(choices)

    def __str__(self) -> str:
        draws = f"{self.count:,} draws of {self.weights.title()} weights"
        return f"all {draws}" if self.is_exhaustive else f"{draws}, seed {self.bootstrap.seed}"

    @property
    def _points(self) -> Array:
        return _POINTS[self.weights]

    @property
    def _possible(self) -> int:
        return len(self._points) ** min(self.clusters, 64)


@dataclass(frozen=True)
class PValueCurve:
    """One combination's p-value under every null. At t errors, a draw's t² is (a + bt)² / (c + 2dt + et²)."""

    terms: Matrix  # a to e, by draw; constant draws are left out
    draws: int
    error: float  # the clustered error, before its small-sample correction, which cancels

    def pvalue(self, gap: float) -> float:
        """Of the null that lies `gap` below the estimate."""
        t, (a, b, c, d, e) = gap / self.error, self.terms
        milder = (a + b * t) ** 2 < (1 - _TIE) * t * t * (c + t * (2 * d + t * e))
        return (self.draws - np.count_nonzero(milder)) / self.draws

    def reach(self, level: float, side: int) -> float:
        """How far above the estimate (side 1) or below it (-1) the last null that is not rejected lies."""

        def stands(distance: float) -> bool:
            return self.pvalue(-side * distance) >= (1 - level) * (1 - _TIE)

        outer = math.inf
        for inner in [*self.error * _REACHES[::-1], 0.0]:
            if stands(inner):
                break
            outer = inner
        while math.isfinite(outer) and outer - inner > 1e-9 * self.error:
            middle = (inner + outer) / 2
            inner, outer = (middle, outer) if stands(middle) else (inner, middle)
        return outer


class WildBootstrap:
    def __init__(self, sandwich: Sandwich, errors: VcovSpec) -> None:
        assert sandwich.least_squares and errors.wild
        self.fit: LeastSquares = sandwich.least_squares
        self.clusters = by_row(sandwich.units.clusters(errors.clusters[0]))
        self.draws = Draws(errors.wild, self.clusters.count)
        # Effects within the clusters explain nothing of a draw: it rescales residuals that they already could not.
        crosses = not all(effect.codes.is_nested_in(self.clusters) for effect in sandwich.absorbed)
        absorber = self.fit.absorber
        self.projection = Projection(absorber) if absorber and crosses else None

    def curve(self, combined: Array) -> PValueCurve | None:
        """For one linear combination of the coefficients; None if it has no clustered error."""
        (tested,), triangle = self._orthonormal(combined[None])
        residuals = self.fit.solution.residuals
        if not self._have_errors([tested]):
            return None
        error = float(np.linalg.norm(self.sums([tested], residuals)))
        # A null that lies t errors from the estimate adds t times this to the residuals.
        refits = [_Refits(self, [tested], errors) for errors in (residuals / error, tested)]
        pieces = []
        for draws in self.draws.blocks(refits[0].block):
            (shift, scores), (more_shift, more_scores) = (refit.of(draws) for refit in refits)
            pairs = [(scores, scores), (scores, more_scores), (more_scores, more_scores)]
            squares = [np.einsum("bqg,bqg->b", *pair) for pair in pairs]
            pieces.append(np.array([shift[:, 0], more_shift[:, 0], *squares])[:, ~_is_constant(draws)])
        return PValueCurve(np.concatenate(pieces, axis=1), self.draws.count, error * triangle[0, 0])

    def joint_pvalue(self, combined: Matrix, values: Array) -> float:
        """That some independent combinations, estimated at `values`, are all zero. By Wald's statistic."""
        tested, triangle = self._orthonormal(combined)
        if not self._have_errors(tested):
            return math.nan
        gaps, residuals = np.linalg.solve(triangle.T, values), self.fit.solution.residuals
        observed = _wald(gaps[None], self.sums(tested, residuals)[None])[0]
        refits = _Refits(self, tested, residuals + combination(tested, gaps, len(residuals)))
        extreme = 0
        for draws in self.draws.blocks(refits.block):
            extreme += int(((_wald(*refits.of(draws)) >= observed * (1 - _TIE)) | _is_constant(draws)).sum())
        return extreme / self.draws.count

    def sums(self, columns: Sequence[Floats], other: Floats) -> Matrix:
        """Columns by clusters: their weighted products with another column."""
        return group_sums(columns, self.clusters, product(self.fit.weights, other))

    def regressor_sums(self, column: Floats) -> Matrix:
        """The same for the regressors, made orthonormal."""
        return self.fit.solution.whitener.T @ self.sums(self.fit.solution.basis, column)

    def _have_errors(self, tested: list[Floats]) -> bool:
        """Scores can cancel within the clusters, as those of the clusters' own dummies do."""
        residuals = self.fit.solution.residuals
        uncancelled = max(np.linalg.norm(product(each, self.fit.weights, residuals)) for each in tested)
        scores = self.sums(tested, residuals)
        return bool(np.linalg.matrix_rank(scores, tol=1e-10 * uncancelled) == len(tested))

    def _orthonormal(self, combined: Matrix) -> tuple[list[Floats], Matrix]:
        """Orthonormal columns Z and a triangle R such that the combinations' estimates are R'Z'Wy."""
        solution = self.fit.solution
        directions, triangle = np.linalg.qr((combined @ self.fit.root).T)
        signs = np.copysign(1, np.diag(triangle))  # so that a column rises with its estimate
        shares, triangle = (solution.whitener @ (directions * signs)).T, signs[:, None] * triangle
        return [combination(solution.basis, share, len(solution.residuals)) for share in shares], triangle


class _Refits:
    """What the fit of each draw of some errors finds of the tested columns."""

    def __init__(self, bootstrap: WildBootstrap, tested: list[Floats], errors: Floats) -> None:
        clusters, projection = bootstrap.clusters, bootstrap.projection
        self._own = bootstrap.sums(tested, errors)
        self._errors_on_regressors = bootstrap.regressor_sums(errors)
        self._tested_on_regressors = np.concatenate([bootstrap.regressor_sums(each) for each in tested], axis=1)
        self._projection, self._squares = projection, moments(errors, bootstrap.fit.weights)[1]
        if projection:
            self._errors_on_effects = projection.sums(errors, clusters)
            self._tested_on_effects = [projection.sums(each, clusters).T for each in tested]
        self.block = max(8, _BLOCK_CELLS // max(self._own.size, projection.levels if projection else 0))
        self._matrix: Matrix | None = None
        factors_cost_more = projection is not None or clusters.count < 4 * len(self._errors_on_regressors)
        if factors_cost_more and clusters.count * self._own.size <= _MOST_MATRIX_CELLS:
            units = np.split(np.eye(clusters.count), range(self.block, clusters.count, self.block))
            self._matrix = np.concatenate([self._scores(each) for each in units]).reshape(clusters.count, -1)
            self.block = max(256, _BLOCK_CELLS // self._own.size)

    def of(self, draws: Matrix) -> tuple[Matrix, Array]:
        """The shifts of the estimates (draws by columns), and their scores (draws by columns by clusters)."""
        scores = self._scores(draws) if self._matrix is None else draws @ self._matrix
        return draws @ self._own.T, scores.reshape(len(draws), *self._own.shape)

    def _scores(self, draws: Matrix) -> Array:
        """Those of the drawn errors, less those of what the regressors and the effects explain of them."""
        scores = draws[:, None] * self._own
        scores -= (draws @ self._errors_on_regressors.T @ self._tested_on_regressors).reshape(scores.shape)
        if self._projection:
            effects = self._projection.coefficients(self._errors_on_effects @ draws.T, self._squares)
            for j, on_effects in enumerate(self._tested_on_effects):
                scores[:, j] -= (on_effects @ effects).T
        return scores


def _is_constant(draws: Matrix) -> Array:
    """Such a draw rescales the sample, so it ties with it under every null, whatever rounding says."""
    return (draws == draws[:, :1]).all(axis=1)


def _wald(shifts: Matrix, scores: Array) -> Array:
    spread = scores @ scores.transpose(0, 2, 1)
    diagonal = np.einsum("bii->bi", spread)
    diagonal += 1e-15 * diagonal + 1e-300  # a singular draw is then extreme, not an error
    return np.einsum("bi,bi->b", shifts, np.linalg.solve(spread, shifts[..., None])[..., 0])
