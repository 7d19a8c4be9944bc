"""A covariance kept as a product, B M B'.

The coefficients of `year`, `year^2` and `year^3` are so nearly collinear that the variance of a prediction, taken from
their finished covariance, is all rounding error. M is well conditioned, and carrying B along costs half the digits.
"""

import math
from dataclasses import dataclass

import numpy as np

from emfdsl.numerics.jit import Array, Matrix

_CANCELLED = 1e-13  # what is this small beside its terms is rounding error


@dataclass(frozen=True)
class Factored:
    outer: Matrix
    inner: Matrix  # with ones on its diagonal, so that the columns of `outer` are in like units

    @classmethod
    def of(cls, inner: "Matrix | Factored", outer: Matrix | None = None) -> "Factored":
        if isinstance(inner, Factored):
            return inner
        inner = np.where(np.isnan(inner), 0.0, inner)
        scale = np.sqrt(np.abs(np.diag(inner)))
        scale[scale == 0] = 1
        return cls(np.diag(scale) if outer is None else outer * scale, inner / scale / scale[:, None])

    @classmethod
    def of_root(cls, root: Matrix) -> "Factored":
        return cls(root, np.eye(root.shape[1]))

    def matrix(self) -> Matrix:
        product = self.outer @ self.inner @ self.outer.T
        return (product + product.T) / 2

    def diagonal(self) -> Array:
        return np.einsum("ij,ij->i", self.outer @ self.inner, self.outer)

    def times(self, factor: float) -> "Factored":
        return Factored(math.sqrt(factor) * self.outer, self.inner)

    def beside(self, other: "Factored") -> "Factored":
        """With that of other, independent values."""
        from scipy.linalg import block_diag

        return Factored(block_diag(self.outer, other.outer), block_diag(self.inner, other.inner))

    def mapped(self, jacobian: Matrix) -> "Factored":
        return Factored(jacobian @ self.outer, self.inner)

    def variances(self, gradients: Matrix) -> Array:
        """Of the combination that each column gives; missing where its terms cancel to rounding error."""
        carried = self.outer.T @ gradients
        variances = np.einsum("ji,ji->i", self.inner @ carried, carried)
        variances[variances < _CANCELLED * np.einsum("ji,ji->i", carried, carried)] = np.nan
        return variances

    def whitened(self, values: Array, yardstick: "Factored") -> tuple[Array, Matrix] | None:
        """Combinations of the values that are independent by the yardstick, and their covariance; None if singular."""
        from scipy.linalg import solve_triangular

        triangle = np.asarray(np.linalg.qr(yardstick.outer.T, mode="r"))
        if len(triangle) < len(values) or (np.diag(triangle) ** 2 <= _CANCELLED**2 * (triangle**2).sum(axis=0)).any():
            return None
        carried = solve_triangular(triangle, np.column_stack([values, self.outer]), trans="T", check_finite=False)
        matrix = Factored(carried[:, 1:], self.inner).matrix()
        sizes = np.linalg.eigvalsh(matrix)
        return (carried[:, 0], matrix) if len(sizes) and sizes[0] > _CANCELLED * sizes[-1] else None


def formed(covariance: Matrix | Factored) -> Matrix:
    return covariance.matrix() if isinstance(covariance, Factored) else covariance
