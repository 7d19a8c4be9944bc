"""Iteratively reweighted least squares on blocks: each of its vectors is a column that stays with them."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from emfdsl.compiler.columns import Column
from emfdsl.compiler.sample import Sample
from emfdsl.estimators.glm.solver import Regression, Vectors, vectors_of
from emfdsl.language.nodes import Name, Node, Number
from emfdsl.numerics.jit import ONES, Array
from emfdsl.numerics.least_squares import solve
from emfdsl.partitioned.blocks import Block, Blocks
from emfdsl.partitioned.columns import Preparation
from emfdsl.partitioned.coverage import RowsNeededError
from emfdsl.partitioned.sample import PartitionedSample, Selection
from emfdsl.partitioned.workspace import PartitionedWorkspace

_serial_numbers = itertools.count()


@dataclass(frozen=True)
class Vector:
    """An expression, and the kept columns that it needs beside the sample's own."""

    node: Node
    kept: Blocks | None = None

    @staticmethod
    def attached(sample: PartitionedSample, vectors: Sequence["Vector"]) -> PartitionedSample:
        extra = list({id(each.kept): each.kept for each in vectors if each.kept}.values())
        return replace(sample, blocks=sample.blocks.mapped(_side_by_side, *extra), companions=[])


class PartitionedVectors(Vectors):
    def __init__(self, workspace: PartitionedWorkspace, columns: Sequence[Column]) -> None:
        self._workspace, self._sample, self._written = workspace, workspace.sample, list(columns)

    def of(self, node: Node | None, default: float) -> Any:
        return Vector(node or Number(default))

    def mapped(self, function: Callable[..., tuple[Array, ...]], count: int, *vectors: Any) -> tuple[Any, ...]:
        on_sample = functools.partial(_on_vectors, function, [each.node for each in vectors])
        return self._kept(Vector.attached(self._sample, vectors), on_sample, count)

    def gathered(self, function: Callable[..., Any], *vectors: Any) -> list[Any]:
        on_sample = functools.partial(_on_vectors, function, [each.node for each in vectors])
        return Vector.attached(self._sample, vectors).summed(lambda sample: [on_sample(sample)[1]])

    def collected(self, function: Callable[..., Array], *vectors: Any) -> Array:
        raise RowsNeededError("Dropping the rows that a regressor predicts perfectly (separation)")

    def regress(self, target: Any, weights: Any) -> Regression:
        sample, column = Vector.attached(self._sample, [target, weights]), Column.of(target.node)
        base = self._workspace
        origins = {each: x.origin for each, x in zip(self._written, base.prepare(self._written), strict=True)}
        workspace = PartitionedWorkspace(
            sample, base.effects.written, weights.node, base.has_constant, origins={column: 0.0} | origins
        )
        y, *columns = (x.values for x in workspace.prepare([column, *self._written]))
        solution = solve(columns, y, ONES, np.zeros(len(columns)))
        fit = functools.partial(_fit, workspace.basis.preparation, target.node, solution.coefficients)
        return Regression(
            solution,
            workspace.absorber,
            lambda: self._kept(sample, fit, 1)[0],
            lambda: solution.residuals,
            workspace.summing,
        )

    def _kept(self, sample: PartitionedSample, function: Callable[[Sample], Any], count: int) -> tuple[Vector, ...]:
        names = [f"\0vector {next(_serial_numbers)}" for _ in range(count)]
        kept = sample.blocks.mapped(functools.partial(_new_columns, sample.selection, function, names)).kept()
        return tuple(Vector(Name(name), kept) for name in names)


@vectors_of.register
def _(workspace: PartitionedWorkspace, columns: Sequence[Column]) -> Vectors:
    return PartitionedVectors(workspace, columns)


def _side_by_side(block: Block, *others: Block) -> Block:
    tables = (block, *others)
    return pa.table(
        [column for each in tables for column in each.columns], [name for each in tables for name in each.column_names]
    )


def _on_vectors(function: Callable[..., Any], nodes: list[Node], sample: Sample) -> tuple[Sample, Any]:
    return sample, function(*map(sample.numbers, nodes))


def _fit(preparation: Preparation, target: Node, coefficients: Array, sample: Sample) -> tuple[Sample, tuple[Array]]:
    part = preparation.prepared(sample)
    return part.sample, (part.sample.numbers(target) - part.matrix[0] + coefficients @ part.matrix[1:],)


def _new_columns(selection: Selection, function: Callable[[Sample], Any], names: list[str], block: Block) -> Block:
    columns = np.full((len(names), len(block)), np.nan)
    if found := selection.apply(function, block):
        sample, values = found
        columns[:, sample.positions] = values
    return pa.table(list(columns), names)
