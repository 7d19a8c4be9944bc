"""Maximising a GLM's likelihood, with absorbed effects. Each Newton step is a weighted least squares.

It works on vectors, with one value for each row. Here they are arrays; partitioned data has its own.
"""

import contextlib
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from emfdsl.compiler.columns import Column
from emfdsl.compiler.sample import in_memory
from emfdsl.estimators.glm.families import Family
from emfdsl.estimators.linear.workspace import AnyWorkspace, Workspace
from emfdsl.inference.sandwich import AnySumming, Summing
from emfdsl.language.nodes import Node
from emfdsl.numerics import newton
from emfdsl.numerics.absorb import Absorber
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.least_squares import Solution, solve
from emfdsl.numerics.sums import combination, moments
from emfdsl.numerics.threads import parallel_map, row_blocks

Vector = Any
_MOST_ITERATIONS, _MOST_HALVINGS = 100, 40
_THINNED_ROWS, _ROUGH_ITERATIONS = 25_000, 8  # on which, and within which, a large sample's start is found
_SETTLING = 5  # iterations, after which a step may be a sign of separation
_TOLERANCE = 3e-8  # of a step in the index: its weighted root mean square
_LARGEST_RESIDUAL = 1e8  # a wild outlier is given more weight, so that its working residual costs no digits
_STILL = 1e-7  # a row that moves this little, beside the one that moves most, does not move


class Regression(NamedTuple):
    solution: Solution
    absorber: Absorber | None
    fit: Callable[[], Vector]
    scores: Callable[[], Floats]  # the sandwich's multiplier
    summing: AnySumming


class AnyVectors(Protocol):
    """The solver's vectors, which have a value for each row, wherever the rows lie."""

    def of(self, node: Node | None, default: float) -> Vector: ...

    def mapped(self, function: Callable[..., tuple[Array, ...]], count: int, *vectors: Vector) -> tuple[Vector, ...]:
        """The `count` vectors that a function of each row alone makes."""

    def gathered(self, function: Callable[..., Any], *vectors: Vector) -> list[Any]:
        """The function's summary of each block of rows."""

    def regress(self, target: Vector, weights: Vector) -> Regression: ...


class Vectors:
    """In memory, each is an array."""

    def __init__(self, workspace: Workspace, columns: Sequence[Column]) -> None:
        self._workspace, prepared = workspace, [x.values for x in workspace.prepare(columns)]
        self._columns = [each.copy() for each in prepared] if workspace.absorber else prepared
        self._rows, self._effects = workspace.rows, workspace.effects

    def thinned(self) -> tuple["Vectors", slice] | None:
        """On every so many rows, if they are very many and no effect needs them all."""
        if self._effects.written or self._rows < 8 * _THINNED_ROWS:
            return None
        few, rows = copy.copy(self), slice(0, None, self._rows // _THINNED_ROWS | 1)
        few._columns, few._rows = [each[rows].copy() for each in self._columns], len(range(self._rows)[rows])
        return few, rows

    def index(self, coefficients: Array) -> Floats:
        return combination(self._columns, coefficients, self._rows)

    def of(self, node: Node | None, default: float) -> Vector:
        return self._workspace.sample.numbers(node) if node else np.full(self._rows, default)

    def mapped(self, function: Callable[..., tuple[Array, ...]], count: int, *vectors: Vector) -> tuple[Vector, ...]:
        made = [np.empty(self._rows) for _ in range(count)]

        def of_block(rows: slice) -> None:
            for out, values in zip(made, function(*(each[rows] for each in vectors)), strict=True):
                out[rows] = values

        parallel_map(of_block, row_blocks(self._rows), 4 * count * self._rows)
        return tuple(made)

    def gathered(self, function: Callable[..., Any], *vectors: Vector) -> list[Any]:
        return parallel_map(
            lambda rows: function(*(each[rows] for each in vectors)), row_blocks(self._rows), self._rows
        )

    def regress(self, target: Vector, weights: Vector) -> Regression:
        """The columns stay absorbed, which is a head start for the next."""
        absorber, within = self._effects.absorber(weights), target
        if absorber:
            within = target.copy()
            absorber.absorb([within, *self._columns], np.zeros(1 + len(self._columns)))
        solution = solve(self._columns, within, weights, np.zeros(len(self._columns)))

        def fit() -> Floats:
            if absorber:
                return target - solution.residuals
            return self.index(solution.coefficients)

        return Regression(solution, absorber, fit, lambda: weights * solution.residuals, Summing())


@runtime_checkable
class _HasVectors(Protocol):
    def vectors(self, columns: Sequence[Column]) -> AnyVectors: ...


def _vectors_of(workspace: AnyWorkspace, columns: Sequence[Column]) -> AnyVectors:
    if isinstance(workspace, Workspace):
        return Vectors(workspace, columns)
    assert isinstance(workspace, _HasVectors)
    return workspace.vectors(columns)


@dataclass(frozen=True)
class Point:
    """The likelihood at one index, and the regression that leads on from it."""

    coefficients: Array
    index: Vector
    loglik: float
    weights: Vector
    residuals: Vector  # times the weights, they are the scores
    iteration: int


class _Step(NamedTuple):
    regression: Regression  # its coefficients are the step's direction
    change: Vector  # in the index
    has_converged: bool
    slack: float


@dataclass(frozen=True)
class Maximum:
    point: Point
    information: Vector  # each row's expected curvature: the weights of the last regression
    solution: Solution
    absorber: Absorber | None
    scores: Floats
    summing: AnySumming
    pearson: float  # the sum of squares of the standardised residuals


class Divergence(Exception):
    """The likelihood has no maximum in reach: it goes on rising in this direction of the coefficients."""

    def __init__(self, direction: Array, separated: Array | None) -> None:
        self.direction = direction
        self.separated = separated  # the rows that it fits ever better, if it is proved to leave the rest alone


class Rows(NamedTuple):
    """What the likelihood is of."""

    outcome: Node
    weights: Node | None
    offset: Node | None


class Problem:
    def __init__(
        self,
        family: Family,
        workspace: AnyWorkspace,
        columns: Sequence[Column],
        rows: Rows,
        seeks_separation: bool = True,
    ) -> None:
        """The columns are independent."""
        self._sample, self._seeks_separation = workspace.sample, seeks_separation
        self._family, self._vectors, self._count = family, _vectors_of(workspace, columns), len(columns)
        self._y, self._prior, self._offset = map(self._vectors.of, rows, (0.0, 1.0, 0.0))

    def maximise(self, observed_information: bool = False) -> Maximum:
        point, step = newton.maximise(self, self._start(), _MOST_ITERATIONS, _MOST_HALVINGS)
        if not step.has_converged:
            self._refuse_separation(point, step)
            raise Divergence(step.regression.solution.coefficients, None)
        return self._finished(point, step, observed_information)

    def step(self, point: Point) -> _Step:
        found = self._regress(point.residuals, point.weights)
        change = found.fit()
        step = _Step(found, change, self._has_converged(point, change), 1e-11 * abs(point.loglik))
        if not step.has_converged and point.iteration >= _SETTLING:
            self._refuse_separation(point, step)
        return step

    def moved(self, point: Point, step: _Step, share: float) -> Point:
        coefficients = point.coefficients + share * step.regression.solution.coefficients
        return self._at(coefficients, point.index, step.change, share, point.iteration + 1)

    def _start(self) -> Point:
        if isinstance(self._vectors, Vectors) and (thinned := self._vectors.thinned()):
            few, (vectors, rows) = copy.copy(self), thinned
            few._vectors, few._seeks_separation = vectors, False
            few._y, few._prior, few._offset = (each[rows].copy() for each in (self._y, self._prior, self._offset))
            with contextlib.suppress(Divergence), np.errstate(all="ignore"):
                point, step = newton.maximise(few, few._start(), _ROUGH_ITERATIONS)
                index = self._vectors.index(point.coefficients)
                # Where a row that was passed over lies far out, this start would be no help.
                if step.has_converged and np.abs(index).max() < 2 * np.abs(point.index - few._offset).max():
                    return self._at(point.coefficients, self._offset, index, 1.0, 0)
        total, rows = np.sum(self._vectors.gathered(_total, self._y), axis=0)
        first = partial(_first_regression, self._family, total / rows)
        found = self._regress(*self._vectors.mapped(first, 2, self._y, self._prior, self._offset))
        return self._at(found.solution.coefficients, self._offset, found.fit(), 1.0, 0)

    def _at(self, coefficients: Array, index: Vector, change: Vector, share: float, iteration: int) -> Point:
        moved = partial(_moved, self._family, share)
        index, logliks, weights, residuals = self._vectors.mapped(moved, 4, self._y, self._prior, index, change)
        return Point(coefficients, index, sum(self._vectors.gathered(np.sum, logliks)), weights, residuals, iteration)

    def _regress(self, target: Vector, weights: Vector) -> Regression:
        found = self._vectors.regress(target, weights)
        if len(found.solution.kept) < self._count:
            raise Divergence(np.isin(np.arange(self._count), found.solution.kept, invert=True).astype(float), None)
        return found

    def _has_converged(self, point: Point, change: Vector) -> bool:
        squares, size = np.sum(self._vectors.gathered(_sizes, change, point.weights, point.residuals), axis=0)
        return squares <= _TOLERANCE**2 * size and all(self._vectors.gathered(_is_at_rest, point.index, change))

    def _refuse_separation(self, point: Point, step: _Step) -> None:
        """A change of the index that helps some rows and harms none proves that no maximum exists."""
        if not self._seeks_separation:
            return
        signs = self._vectors.gathered(partial(_signs, self._family), self._y, point.index, self._offset, step.change)
        worst_miss, reach, harm = np.max(signs, axis=0)
        if worst_miss < 0 or (reach > 0.01 and harm <= _STILL * reach):
            sample = in_memory(self._sample, "Dropping the rows that a regressor predicts perfectly (separation)")
            if worst_miss < 0:
                raise Divergence(point.coefficients, np.ones(len(sample), bool))
            helped = self._family.bound(self._y) * step.change > 1e4 * _STILL * reach
            raise Divergence(step.regression.solution.coefficients, helped)

    def _finished(self, point: Point, step: _Step, observed_information: bool) -> Maximum:
        """The last step is taken too, as its regression has been paid for."""
        found, information, point = step.regression, point.weights, self.moved(point, step, 1.0)
        if not (self._family.is_canonical or observed_information):
            vectors = self._prior, point.index, point.weights, point.residuals
            target, information = self._vectors.mapped(partial(_expected, self._family), 2, *vectors)
            found = self._regress(target, information)
        pearson = sum(each[1] for each in self._vectors.gathered(moments, point.residuals, point.weights))
        return Maximum(
            point=point,
            information=information,
            solution=found.solution,
            absorber=found.absorber,
            scores=found.scores(),
            summing=found.summing,
            pearson=pearson,
        )


def _total(y: Floats) -> tuple[float, int]:
    return y.sum(), len(y)


def _working(family: Family, y: Floats, prior: Floats, index: Floats) -> tuple[Array, Array, Array]:
    """Each row's log-likelihood, weight and residual."""
    loglik, score, curvature = family.local(y, index)
    curvature = np.maximum(curvature, np.abs(score) / _LARGEST_RESIDUAL + 1e-200)
    return prior * loglik, prior * curvature, score / curvature


def _first_regression(family: Family, mean: float, y: Floats, prior: Floats, offset: Floats) -> tuple[Array, Array]:
    """The first regression's outcome and weights, from means halfway between each row's outcome and all rows'."""
    index = family.index((y + mean) / 2)
    _, weights, residuals = _working(family, y, prior, index)
    return index + residuals - offset, weights


def _moved(family: Family, share: float, y: Floats, prior: Floats, index: Floats, step: Floats) -> tuple[Array, ...]:
    index = index + share * step
    return index, *_working(family, y, prior, index)


def _expected(family: Family, prior: Floats, index: Floats, weights: Floats, residuals: Floats) -> tuple[Array, Array]:
    """The same scores, under the expected information."""
    scores = weights * residuals
    information = np.maximum(prior * family.information(index), np.abs(scores) / _LARGEST_RESIDUAL + 1e-200)
    return scores / information, information


def _sizes(step: Floats, weights: Floats, residuals: Floats) -> tuple[float, float]:
    return moments(step, weights)[1], weights.sum() + moments(residuals, weights)[1]


def _is_at_rest(index: Floats, step: Floats) -> bool:
    """Separated rows weigh nothing, but go on moving. An outlier's index is known only to so many digits."""
    return bool(np.abs(step).max() < 1e-3 or (np.abs(step) < 1e-3 + 1e-6 * np.abs(index)).all())


def _signs(family: Family, y: Floats, index: Floats, offset: Floats, step: Floats) -> tuple[float, float, float]:
    """How far the worst row is on the wrong side, how far any row moves, and how far any moves to no gain."""
    bound, size = family.bound(y), np.abs(step)
    return (bound * (offset - index)).max(), size.max(), (size - np.maximum(bound * step, 0)).max()
