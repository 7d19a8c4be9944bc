"""Weighted polynomial regression in a basis that is orthonormal on the rows, and so stays exact at high orders."""

from dataclasses import dataclass

import numpy as np

from emfdsl.numerics.jit import Array, Floats, FloatsOut, Matrix, MatrixOut, at, kernel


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
