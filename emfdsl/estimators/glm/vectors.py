"""The solver's vectors, with one value for each row. Here they are arrays; partitioned data has its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from emfdsl.compiler.columns import Column
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.inference.sandwich import Summing
from emfdsl.language.nodes import Node
from emfdsl.numerics.absorb import Absorber
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.least_squares import Solution, solve
from emfdsl.numerics.sums import combination
from emfdsl.numerics.threads import parallel_map, row_blocks

Vector = Any


class Regression(NamedTuple):
    solution: Solution
    absorber: Absorber | None
    fit: Callable[[], Vector]
    scores: Callable[[], Floats]  # the sandwich's multiplier
    summing: Summing


class Vectors:
    def __init__(self, workspace: Workspace, columns: Sequence[Column]) -> None:
        self._workspace, prepared = workspace, [x.values for x in workspace.prepare(columns)]
        self._columns = [each.copy() for each in prepared] if workspace.absorber else prepared
        self._blocks = row_blocks(workspace.rows)

    def of(self, node: Node | None, default: float) -> Vector:
        return self._workspace.sample.numbers(node) if node else np.full(self._workspace.rows, default)

    def mapped(self, function: Callable[..., tuple[Array, ...]], count: int, *vectors: Vector) -> tuple[Vector, ...]:
        """The `count` vectors that a function of each row alone makes."""
        made = [np.empty(self._workspace.rows) for _ in range(count)]

        def of_block(rows: slice) -> None:
            for out, values in zip(made, function(*(each[rows] for each in vectors)), strict=True):
                out[rows] = values

        parallel_map(of_block, self._blocks, 4 * count * self._workspace.rows)
        return tuple(made)

    def gathered(self, function: Callable[..., Any], *vectors: Vector) -> list[Any]:
        """The function's summary of each block of rows."""
        return parallel_map(
            lambda rows: function(*(each[rows] for each in vectors)), self._blocks, self._workspace.rows
        )

    def collected(self, function: Callable[..., Array], *vectors: Vector) -> Array:
        return function(*vectors)

    def regress(self, target: Vector, weights: Vector) -> Regression:
        """The columns stay absorbed, which is a head start for the next."""
        absorber, within = self._workspace.effects.absorber(weights), target
        if absorber:
            within = target.copy()
            absorber.absorb([within, *self._columns], np.zeros(1 + len(self._columns)))
        solution = solve(self._columns, within, weights, np.zeros(len(self._columns)))

        def fit() -> Floats:
            return (
                target - solution.residuals
                if absorber
                else combination(self._columns, solution.coefficients, len(target))
            )

        return Regression(solution, absorber, fit, lambda: weights * solution.residuals, Summing())


@functools.singledispatch
def vectors_of(workspace: Workspace, columns: Sequence[Column]) -> Vectors:
    return Vectors(workspace, columns)
