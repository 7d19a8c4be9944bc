"""The workspace of a sample whose rows lie in blocks, for least squares and for its reweighted iterations."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from emfdsl.compiler.columns import Column, lay_out
from emfdsl.compiler.sample import Sample
from emfdsl.errors import RowsNeededError
from emfdsl.estimators.glm.solver import AnyVectors, Regression
from emfdsl.estimators.linear.fitted import net_outcome
from emfdsl.estimators.linear.workspace import (
    AnyEffects,
    AnyWorkspace,
    Prepared,
    Transform,
    rough_origins,
)
from emfdsl.language.nodes import Name, Node, Number
from emfdsl.language.terms import Effect
from emfdsl.numerics.jit import UNWEIGHTED, Array
from emfdsl.numerics.least_squares import solve
from emfdsl.partitioned.blocks import Block, Blocks
from emfdsl.partitioned.columns import Basis, Preparation
from emfdsl.partitioned.meat import PartitionedSumming
from emfdsl.partitioned.sample import PartitionedGroups, PartitionedSample, Selection

_serial_numbers = itertools.count()


class _Absorbed(NamedTuple):
    codes: PartitionedGroups
    has_intercept: bool
    parameters: int


class PartitionedEffects(AnyEffects):
    """The main effect's groups lie within blocks. The rest are solved for among their levels."""

    sample: PartitionedSample

    def __init__(self, effects: Sequence[Effect], sample: PartitionedSample) -> None:
        super().__init__(effects, sample)
        self.absorbed = tuple(
            _Absorbed(sample.codes(each.grouping), each.intercept, self._parameters(each)) for each in self.by_size
        )
        self.main = next((each for each in self.by_size if sample.survey.is_local(each.grouping)), None)
        others = [each for each in self.by_size if each is not self.main]
        if sloped := [each for each in others if each.slopes]:
            raise RowsNeededError(f"`{sloped[0]}` beside a larger effect")
        self.rest = {each.grouping: sample.all_levels(each.grouping) for each in others}


class PartitionedWorkspace(AnyWorkspace):
    """Its columns are condensed, with the weights already in them. All must be asked for in the first `prepare`."""

    sample: PartitionedSample
    effects: PartitionedEffects

    def __init__(
        self,
        sample: PartitionedSample,
        effects: Sequence[Effect],
        weights: Node | None,
        has_constant: bool,
        transform: Transform | None = None,
        origins: Mapping[Column, float] | None = None,
    ) -> None:
        """`origins` are those that must be as in another workspace."""
        self.sample, self.effects, self.has_constant = sample, PartitionedEffects(effects, sample), has_constant
        self.weights, self.absorber, self.is_transformed = UNWEIGHTED, None, transform is not None
        self._weights, self._transform, self._origins = weights, transform, dict(origins or {})
        self._basis: Basis | None = None

    @property
    def basis(self) -> Basis:
        assert self._basis
        return self._basis

    @property
    def rows(self) -> int:
        return len(self.sample)

    @property
    def log_weights(self) -> float:
        return self.basis.log_weights

    @property
    def mean_weight(self) -> float:
        return self.basis.total_weight / self.rows

    @property
    def summing(self) -> PartitionedSumming:
        return PartitionedSumming(self.sample, self.basis)

    def vectors(self, columns: Sequence[Column]) -> AnyVectors:
        return _PartitionedVectors(self, columns)

    def reweighted(self, sample: PartitionedSample, weights: Node, origins: Mapping[Column, float]) -> Self:
        """On the same rows with further columns, so the effects' levels need not be found again."""
        other = copy.copy(self)
        other.sample, other._weights, other._origins, other._basis = sample, weights, dict(origins), None
        return other

    def prepare(self, columns: Sequence[Column]) -> list[Prepared]:
        self._basis = self._basis or self._basis_with(columns)
        if not set(columns) <= self.basis.prepared.keys():
            raise RowsNeededError("A further regression")
        return [self.basis.prepared[column] for column in columns]

    def _basis_with(self, columns: Sequence[Column]) -> Basis:
        """The other models on this sample will want their columns too, so the first passes prepare them all."""
        effects, settings = self.effects, (self._weights, self.has_constant, self._transform)
        made = self.sample.shared.setdefault((tuple(effects.written), *settings), [])
        if found := [each for each in made if set(columns) <= each.prepared.keys()]:
            return found[0]
        wanted = list(dict.fromkeys([*columns, *([] if made else self._companions_columns())]))
        basis = Basis.of(self.sample, wanted, self._origins_of(wanted), (effects.main, effects.rest), *settings)
        made.append(basis)
        return basis

    def _companions_columns(self) -> Iterator[Column]:
        if len(self.sample.companions) > 1:
            for equation, offset in self.sample.companions:
                yield net_outcome(equation.outcome, offset)
                yield from lay_out(equation.terms, self.sample, self.effects.span_constant)[0]

    def _origins_of(self, columns: Sequence[Column]) -> Array:
        rough = [column for column in columns if column not in self._origins]
        centres = rough_origins(rough, self.sample) if self.has_constant else np.zeros(len(rough))
        origins = dict(zip(rough, centres, strict=True)) | self._origins
        return np.array([origins[column] for column in columns])


@dataclass(frozen=True)
class Vector:
    """An expression, and the kept columns that it needs beside the sample's own."""

    node: Node
    kept: Blocks | None = None

    @staticmethod
    def attached(sample: PartitionedSample, vectors: Sequence["Vector"]) -> PartitionedSample:
        extra = list({id(each.kept): each.kept for each in vectors if each.kept}.values())
        return replace(sample, blocks=sample.blocks.mapped(_side_by_side, *extra), companions=[])


class _PartitionedVectors:
    """The vectors of iteratively reweighted least squares. Each is a column that stays with the blocks."""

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

    def regress(self, target: Any, weights: Any) -> Regression:
        sample, column = Vector.attached(self._sample, [target, weights]), Column.of(target.node)
        base = self._workspace
        origins = {each: x.origin for each, x in zip(self._written, base.prepare(self._written), strict=True)}
        workspace = base.reweighted(sample, weights.node, {column: 0.0} | origins)
        y, *columns = (x.values for x in workspace.prepare([column, *self._written]))
        solution = solve(columns, y, UNWEIGHTED, np.zeros(len(columns)))
        fit = functools.partial(_fit, workspace.basis.preparation, target.node, solution.coefficients)
        return Regression(
            solution,
            None,
            lambda: self._kept(sample, fit, 1)[0],
            lambda: solution.residuals,
            workspace.summing,
        )

    def _kept(self, sample: PartitionedSample, function: Callable[[Sample], Any], count: int) -> tuple[Vector, ...]:
        names = [f"\0vector {next(_serial_numbers)}" for _ in range(count)]
        kept = sample.blocks.mapped(functools.partial(_new_columns, sample.selection, function, names)).kept()
        return tuple(Vector(Name(name), kept) for name in names)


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
