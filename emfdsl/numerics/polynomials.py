"""Weighted polynomial regression in a basis that is orthonormal on the rows, and so stays exact at high orders."""

from dataclasses import dataclass

import numpy as np

from emfdsl.numerics.jit import Array, Floats, Matrix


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
        spare = np.empty(len(positions))
        for k in range(1, order + 1):
            new = np.multiply(basis[k - 1], positions, out=basis[k])
            overlaps = basis[:k] @ np.multiply(new, weights, out=spare)
            new -= np.matmul(overlaps, basis[:k], out=spare)
            scale = (new @ np.multiply(new, weights, out=spare)) ** -0.5
            new *= scale
            powers[k] = (np.roll(powers[k - 1], 1) - overlaps @ powers[:k]) * scale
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
