"""Iteratively reweighted least squares, with absorbed effects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.estimators.glm.families import Family
from emfdsl.estimators.linear.workspace import Effects
from emfdsl.numerics.absorb import Absorber
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.least_squares import Solution, solve
from emfdsl.numerics.sums import combination, moments, product
from emfdsl.numerics.threads import parallel_map, row_blocks

_MOST_ITERATIONS, _MOST_HALVINGS = 100, 40
_TOLERANCE = 3e-8  # of a step in the index: its weighted root mean square
_LARGEST_RESIDUAL = 1e8  # a wild outlier is given more weight, so that its working residual costs no digits
_STILL = 1e-7  # a row that moves this little, beside the one that moves most, does not move


@dataclass(frozen=True)
class Point:
    """The likelihood at one index, and the regression that leads on from it."""

    index: Floats
    loglik: float
    weights: Floats
    residuals: Floats  # times the weights, they are the scores


@dataclass(frozen=True)
class Maximum:
    coefficients: Array
    point: Point
    information: Floats  # each row's expected curvature: the weights of the last regression
    solution: Solution
    absorber: Absorber | None


class Divergence(Exception):
    """The likelihood has no maximum in reach: it goes on rising in this direction of the coefficients."""

    def __init__(self, direction: Array, separated: Array | None) -> None:
        self.direction = direction
        self.separated = separated  # the rows that it fits ever better, if it is proved to leave the rest alone


def _is_at_rest(index: Floats, step: Floats) -> bool:
    """Separated rows weigh nothing, but go on moving. An outlier's index is known only to so many digits."""
    return bool(np.abs(step).max() < 1e-3 or (np.abs(step) < 1e-3 + 1e-6 * np.abs(index)).all())


class Problem:
    def __init__(
        self, family: Family, y: Floats, columns: Sequence[Floats], effects: Effects, weights: Floats, offset: Floats
    ) -> None:
        """The columns are independent, and may have lost any sum of effects."""
        self._family, self._y, self._effects, self._prior, self._offset = family, y, effects, weights, offset
        self._columns = [column.copy() for column in columns] if effects.absorbed else list(columns)

    def maximise(self, seeks_separation: bool = True) -> Maximum:
        start = self._at(self._family.index((self._y + self._y.mean()) / 2))
        target = start.index + start.residuals - self._offset
        solution, _, fit = self._regress(target, start.weights)
        coefficients, point = solution.coefficients, self._at(fit + self._offset)
        for iteration in range(_MOST_ITERATIONS):
            solution, absorber, step = self._regress(point.residuals, point.weights)
            size = point.weights.sum() + moments(point.residuals, point.weights)[1]
            if moments(step, point.weights)[1] <= _TOLERANCE**2 * size and _is_at_rest(point.index, step):
                return self._finished(coefficients + solution.coefficients, point, step, solution, absorber)
            if seeks_separation and iteration >= 5:
                self._refuse_separation(coefficients, point, solution.coefficients, step)
            share, point = self._advanced(point, step)
            coefficients = coefficients + share * solution.coefficients
        raise Divergence(solution.coefficients, None)

    def _at(self, index: Floats) -> Point:
        weights, residuals = np.empty((2, len(index)))

        def of_block(rows: slice) -> float:
            loglik, score, curvature = self._family.local(self._y[rows], index[rows])
            curvature = np.maximum(curvature, np.abs(score) / _LARGEST_RESIDUAL + 1e-200)
            np.divide(score, curvature, out=residuals[rows])
            weights[rows] = product(curvature, self._prior[rows])
            return moments(loglik, self._prior[rows])[0]

        return Point(
            index, sum(parallel_map(of_block, row_blocks(len(index), 1 << 14), 8 * len(index))), weights, residuals
        )

    def _regress(self, target: Floats, weights: Floats) -> tuple[Solution, Absorber | None, Floats]:
        """The solution, and its fitted values. The columns stay absorbed, which is a head start for the next."""
        absorber, within = self._effects.absorber(weights), target
        if absorber:
            within = target.copy()
            absorber.absorb([within, *self._columns], np.zeros(1 + len(self._columns)))
        solution = solve(self._columns, within, weights, np.zeros(len(self._columns)))
        if len(solution.kept) < len(self._columns):
            raise Divergence(np.isin(np.arange(len(self._columns)), solution.kept, invert=True) * 1.0, None)
        if absorber:
            return solution, absorber, target - solution.residuals
        return solution, None, combination(self._columns, solution.coefficients, len(target))

    def _advanced(self, point: Point, step: Floats) -> tuple[float, Point]:
        """Newton's step, halved until the likelihood does not fall."""
        share = 1.0
        for _ in range(_MOST_HALVINGS):
            tried = self._at(point.index + share * step)
            if tried.loglik >= point.loglik - 1e-11 * abs(point.loglik):
                return share, tried
            share /= 2
        return 0.0, point

    def _refuse_separation(self, coefficients: Array, point: Point, direction: Array, step: Floats) -> None:
        """A change of the index that helps some rows and harms none proves that no maximum exists."""
        bound = self._family.bound(self._y)
        if (bound * (point.index - self._offset) > 0).all():
            raise Divergence(coefficients, np.ones(len(bound), bool))
        gain, reach = bound * step, np.abs(step).max()
        if reach > 0.01 and (np.abs(step) - np.maximum(gain, 0)).max() <= _STILL * reach:
            raise Divergence(direction, gain > 1e4 * _STILL * reach)

    def _finished(
        self, coefficients: Array, point: Point, step: Floats, solution: Solution, absorber: Absorber | None
    ) -> Maximum:
        information, point = point.weights, self._at(point.index + step)
        if not self._family.is_canonical:
            information = product(self._family.information(point.index) + 1e-200, self._prior)
            solution, absorber, _ = self._regress(np.zeros(len(step)), information)
        return Maximum(coefficients, point, information, solution, absorber)
