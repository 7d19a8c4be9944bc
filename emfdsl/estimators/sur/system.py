"""Two-step GLS, from the equations' least-squares fits."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from emfdsl.errors import EstimationError, counted
from emfdsl.estimators.linear.regression import LinearFit
from emfdsl.inference.factored import Factored
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import Sandwich, Units
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import combination, cross_products, product


class Solved(NamedTuple):
    coefficients: Array
    sandwich: Sandwich
    errors: Matrix
    inflation: Array  # each equation's sum of squared errors, over that of least squares


class System:
    """The equations' least-squares fits, side by side. GLS corrects them, in each one's orthonormal basis."""

    def __init__(self, fits: list[LinearFit]) -> None:
        self.fits, self.rows = fits, len(fits[0].solution.residuals)
        self._scales = [np.sqrt(each.weights) for each in fits]
        self._owner = np.repeat(np.arange(len(fits)), [len(each.columns) for each in fits])
        bases = (column for each in fits for column in each.solution.basis)
        self._bases = [product(column, self._scales[j]) for column, j in zip(bases, self._owner, strict=True)]
        gram = cross_products([*self._bases, *self._weighted(each.solution.residuals for each in fits)])
        count = len(self._bases)
        self._xx, self._xe = gram[:count, :count], gram[:count, count:]
        self.spread = gram[count:, count:] / self.rows  # the covariance of the equations' errors

    def solve(self, units: Units) -> Solved:
        precision, owner = _inverse_of(self.spread, self.rows), self._owner
        whitener = _block_diagonal([each.solution.whitener for each in self.fits])
        root = _block_diagonal([each.root for each in self.fits])
        inverse = np.linalg.inv(whitener.T @ (self._xx * precision[np.ix_(owner, owner)]) @ whitener)
        step = inverse @ whitener.T @ (self._xe * precision[owner]).sum(axis=1)
        errors = self._errors_after(whitener @ step)
        weighted = np.array(self._weighted(errors))
        sandwich = Sandwich(
            bread=root @ inverse @ whitener.T,
            columns=self._scores(precision @ weighted),
            multiplier=np.ones(self.rows),
            classical=Factored.of(inverse, root),
            units=units,
            parameters=max(len(each.columns) for each in self.fits),
            regressors=tuple(
                Regressors(each.solution.basis, each.solution.whitener, root[:, owner == j], each.weights)
                for j, each in enumerate(self.fits)
            ),
            uses_t=False,
        )
        coefficients = np.concatenate([each.coefficients for each in self.fits]) + root @ step
        inflation = np.einsum("ij,ij->i", weighted, weighted) / (self.rows * np.diag(self.spread))
        return Solved(coefficients, sandwich, errors, inflation)

    def _weighted(self, by_equation: Iterable[Floats]) -> list[Floats]:
        return [product(values, scale) for values, scale in zip(by_equation, self._scales, strict=True)]

    def _errors_after(self, step: Array) -> Matrix:
        solutions = enumerate(each.solution for each in self.fits)
        return np.array([s.residuals - combination(s.basis, step[self._owner == j], self.rows) for j, s in solutions])

    def _scores(self, multipliers: Matrix) -> list[Floats]:
        return [column * multipliers[j] for column, j in zip(self._bases, self._owner, strict=True)]


def correlations_of(spread: Matrix) -> Matrix:
    deviations = np.sqrt(np.diag(spread))
    return spread / deviations / deviations[:, None]


def _inverse_of(spread: Matrix, rows: int) -> Matrix:
    deviations, correlations = np.sqrt(np.diag(spread)), correlations_of(spread)
    if np.linalg.eigvalsh(correlations)[0] < 1e-11:
        cause = f"The residuals of the {len(spread):,} equations are collinear, over {counted(rows, 'observation')}."
        hint = "A system needs more observations than equations. If the outcomes add up to a constant, leave one out."
        raise EstimationError(cause, hint=hint)
    return np.linalg.inv(correlations) / deviations / deviations[:, None]


def _block_diagonal(blocks: list[Array]) -> Matrix:
    from scipy.linalg import block_diag

    return block_diag(*blocks)
