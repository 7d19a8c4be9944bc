"""Weighted least squares that stays exact on ill-conditioned columns or high powers, and finds the collinear ones."""

from dataclasses import dataclass

import numpy as np

from emfdsl.errors import EstimationError
from emfdsl.numerics.jit import Array, Floats, FloatsOut, Matrix, MatrixOut, at, kernel
from emfdsl.numerics.sums import Columns, coarse_blocks, combination, cross_products, moments, scaled_tiles
from emfdsl.numerics.threads import parallel_map, row_blocks

# The normal equations lose the square of the condition number; above this eigenvalue ten digits remain.
_WELL_CONDITIONED = 1e-5
_SUSPECT = 1e-9  # of a column's sum of squares: if earlier columns leave less, they may leave nothing


@dataclass(frozen=True)
class Extent:
    """Where a column lay and how much it varied, before anything was taken out of it."""

    mean: Array
    spread: Array  # the weighted sum of squares about the mean
    size: Array  # the same about zero

    def negligible(self, share: float = 1e-7) -> Array:
        """The sum of squares below which what is left of each column is under this share of it, or rounding error."""
        return np.maximum(share**2 * self.spread, 1e-26 * self.size)

    def merged(self, weight: float, other: "Extent", other_weight: float) -> "Extent":
        """With that of other rows, given the total weights of both."""
        gap, share = other.mean - self.mean, other_weight / (weight + other_weight)
        return Extent(
            self.mean + share * gap, self.spread + other.spread + weight * share * gap**2, self.size + other.size
        )


def measure(columns: Columns, weights: Floats, centre: bool) -> Extent:
    """The columns' extent. With `centre`, their means are taken out in place."""
    rows = len(columns[0])
    total_weight = float(weights.sum()) if len(weights) else rows

    def measured(column: Floats) -> tuple[float, float, float]:
        total, size = moments(column, weights)
        mean = total / total_weight
        with np.errstate(all="ignore"):
            remainder, squares = moments(np.subtract(column, mean, out=column if centre else None), weights)
        return mean, max(0.0, squares - remainder * remainder / total_weight), size

    extent = Extent(*np.array(parallel_map(measured, columns, rows * len(columns))).T)
    # Covariances multiply two sums of squares, which must stay within the range of a float.
    for column, size in zip(columns, extent.size, strict=True):
        if not size < 1e140 or (size < 1e-140 and (column[weights > 0] if len(weights) else column).any()):
            cause = f"Some values or weights are too {'small' if size < 1 else 'large'} to compute with."
            raise EstimationError(cause, hint="Rescale them, or look for a coding error.")
    return extent


@dataclass(frozen=True)
class Solution:
    kept: list[int]  # the columns that are no combination of earlier ones
    coefficients: Array
    residuals: Floats
    root: Matrix  # the inverse of X'WX is root @ root.T
    basis: list[Floats]  # well-conditioned columns that span the kept ones; as a rule, just those
    whitener: Matrix  # the basis times this is orthonormal

    @property
    def bread(self) -> Matrix:
        """Carries a sum of scores, taken in the basis, to the change in the coefficients."""
        return self.root @ self.whitener.T

    def leverage(self) -> Floats:
        """Each row's x'(X'WX)⁻¹x."""
        leverage = np.zeros(len(self.residuals))
        for block in row_blocks(len(leverage), 8192) if self.basis else ():
            whitened = self.whitener.T @ np.array([column[block] for column in self.basis])
            leverage[block] = np.einsum("ji,ji->i", whitened, whitened)
        return leverage


def is_well_conditioned(gram: Array) -> Array:
    """For X'X or a stack of them, none with a zero column."""
    scale = 1 / np.sqrt(np.einsum("...ii->...i", gram))
    eigenvalues = np.linalg.eigvalsh(gram * scale[..., :, None] * scale[..., None, :])
    return eigenvalues.min(axis=-1, initial=1.0) > _WELL_CONDITIONED


def solve(regressors: Columns, outcome: Floats, weights: Floats, negligible: Array) -> Solution:
    """Of collinear regressors the later is dropped: one that adds less than its `negligible` sum of squares."""
    scale = np.sqrt(weights)
    gram = cross_products([*regressors, outcome], scale)
    kept = [j for j, threshold in enumerate(negligible) if gram[j, j] > threshold]
    benign = bool(is_well_conditioned(gram[kept][:, kept]))
    if not benign and (basis := _spanning(regressors, scale, gram, kept, negligible)):
        kept, benign = basis, True
    if benign:
        root = _inverse(np.linalg.cholesky(gram[kept][:, kept]).T)
        coefficients = root @ (root.T @ gram[kept, -1])
    else:
        triangle = _triangular_factor([*(regressors[j] for j in kept), outcome], scale)
        independent = independent_columns(triangle[:, :-1], negligible[kept])
        kept = [kept[j] for j in independent]
        triangle = _triangle(triangle[:, [*independent, -1]])[: len(kept)]
        root = _inverse(triangle[:, :-1])
        coefficients = root @ triangle[:, -1]
        benign = bool(is_well_conditioned(gram[kept][:, kept]))
    columns, rows = [regressors[j] for j in kept], len(outcome)
    residuals = combination([outcome, *columns], np.concatenate([[1.0], -coefficients]), rows)
    if benign:
        return Solution(kept, coefficients, residuals, root, columns, root)
    # Sandwiches square the condition number too, so scores are taken in an orthonormal basis.
    return Solution(kept, coefficients, residuals, root, list(root.T @ np.array(columns)), np.eye(len(kept)))


def _spanning(columns: Columns, scale: Floats, gram: Matrix, among: list[int], negligible: Array) -> list[int] | None:
    """Well-conditioned columns such that each of the others is a combination of the earlier ones, if there are such.

    That is the usual kind of collinearity. The cross-products can only suspect it, so the rows must confirm it.
    """
    lengths = np.sqrt(np.diag(gram)[among])
    eigenvalues, vectors = np.linalg.eigh(gram[among][:, among] / lengths / lengths[:, None])
    condensed_columns = (vectors * np.sqrt(np.maximum(eigenvalues, 0))).T
    basis = [among[j] for j in independent_columns(condensed_columns, np.full(len(among), _SUSPECT))]
    if not is_well_conditioned(own := gram[basis][:, basis]):
        return None
    suspects, root = sorted(set(among) - set(basis)), _inverse(np.linalg.cholesky(own).T)
    shares = root @ (root.T @ gram[basis][:, suspects] * np.less.outer(basis, suspects))
    mixtures, ordered = np.hstack([-shares.T, np.eye(len(suspects))]), [columns[j] for j in basis + suspects]

    def left_over(block: slice) -> Array:
        return np.sum([np.square(mixtures @ tile).sum(axis=1) for tile in scaled_tiles(ordered, scale, block)], axis=0)

    squares = np.sum(parallel_map(left_over, coarse_blocks(ordered), len(ordered) * len(ordered[0])), axis=0)
    return basis if (squares <= negligible[suspects]).all() else None


def condensed(columns: Columns, weights: Floats) -> Matrix:
    """As many rows as there are columns, with the same weighted cross-products. Those of blocks can be stacked."""
    scale, found = np.sqrt(weights), np.zeros((len(columns),) * 2)
    gram = cross_products(columns, scale)
    present = np.flatnonzero(np.diag(gram))
    if is_well_conditioned(own := gram[np.ix_(present, present)]):
        lower = np.linalg.cholesky(own)
    else:
        lower = _triangular_factor([columns[j] for j in present.tolist()], scale).T
    found[present, : lower.shape[1]] = lower
    return found


def _inverse(triangle: Matrix) -> Matrix:
    return np.linalg.inv(triangle)  # an upper triangle needs no pivoting, so this is back substitution


def _triangle(matrix: Matrix) -> Matrix:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _triangular_factor(columns: Columns, scale: Floats) -> Matrix:
    """R of the QR decomposition, merged from the R of each block of rows."""

    def merged(triangle: Matrix, more_rows: Matrix) -> Matrix:
        return _triangle(np.concatenate([triangle, more_rows]))

    def of_block(block: slice) -> Matrix:
        triangle = no_rows
        for tile in scaled_tiles(columns, scale, block):
            triangle = merged(triangle, tile.T)
        return triangle

    no_rows, rows = np.empty((0, len(columns))), len(columns[0])
    return merged(no_rows, np.concatenate(parallel_map(of_block, coarse_blocks(columns), rows * len(columns))))


def independent_columns(matrix: Matrix, negligible: Array) -> list[int]:
    """Gram-Schmidt from left to right, passing over each column that adds nothing."""
    directions = np.empty(matrix.shape[::-1])
    independent: list[int] = []
    for j, column in enumerate(matrix.T):
        earlier = directions[: len(independent)]
        for _ in range(2):  # the second pass removes the first one's rounding error
            column = column - (earlier @ column) @ earlier
        if (squares := column @ column) > negligible[j]:
            directions[len(independent)] = column / np.sqrt(squares)
            independent.append(j)
    return independent


@dataclass(frozen=True)
class Polynomials:
    positions: Floats
    weights: Floats  # a row of weight zero has no say in the fit, but has a residual
    basis: Matrix  # orders by rows
    powers: Matrix  # orders by powers: each basis polynomial's coefficients

    @classmethod
    def on(cls, positions: Floats, weights: Floats, order: int) -> "Polynomials":
        """By Arnoldi's iteration. More than `order` distinct positions must have weight."""
        basis, powers = np.empty((order + 1, len(positions))), np.zeros((order + 1, order + 1))
        basis[0] = powers[0, 0] = weights.sum() ** -0.5
        overlaps = np.array([(weights @ positions) * powers[0, 0] ** 2])
        for k in range(1, order + 1):
            sums = np.zeros(k + 2)
            _extend(positions, weights, overlaps, basis, sums)
            scale = sums[-1] ** -0.5
            basis[k] *= scale
            powers[k] = (np.roll(powers[k - 1], 1) - overlaps @ powers[:k]) * scale
            overlaps = np.append(sums[:k], sums[k] * scale) * scale
        return cls(positions, weights, basis, powers)

    @property
    def order(self) -> int:
        return len(self.basis) - 1

    def smoother(self, power: int) -> Floats:
        """The weights on the rows' values that give the fit's coefficient on this power."""
        return (self.powers[:, power] @ self.basis) * self.weights

    def leading_bias(self, smoother: Floats) -> float:
        """What a smoother makes of the first power that the fit leaves out."""
        terms = smoother * self.positions
        for _ in range(self.order):
            terms *= self.positions
        return float(terms.sum())

    def coefficients(self, values: Floats) -> Array:
        return (self.basis @ (values * self.weights)) @ self.powers

    def residuals(self, values: Array) -> Array:
        """Of one column, or of several."""
        return values - ((values * self.weights) @ self.basis.T) @ self.basis

    def leverage(self) -> Floats:
        return np.einsum("ki,ki->i", self.basis, self.basis) * self.weights


@kernel
def _extend(positions: Floats, weights: Floats, overlaps: Floats, basis: MatrixOut, sums: FloatsOut) -> None:
    """Write the next polynomial, unscaled. In the same pass, sum the next step's overlaps, and last its own square."""
    k = len(overlaps)
    for tile in range(0, len(positions), 512):  # so that the basis stays in cache
        first, last = at(tile), at(min(tile + 512, len(positions)))
        for row in range(first, last):
            basis[k, row] = basis[k - 1, row] * positions[row]
        for j in range(k):
            overlap = overlaps[j]
            for row in range(first, last):
                basis[k, row] -= overlap * basis[j, row]
        for j in range(k + 1):
            total = 0.0
            for row in range(first, last):
                total += basis[k, row] * basis[j, row] * weights[row] * positions[row]
            sums[j] += total
        total = 0.0
        for row in range(first, last):
            total += basis[k, row] * basis[k, row] * weights[row]
        sums[k + 1] += total
