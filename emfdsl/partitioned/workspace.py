"""The Workspace of a sample whose rows lie in blocks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from emfdsl.compiler.columns import Column, lay_out
from emfdsl.estimators.linear.regression import net_outcome
from emfdsl.estimators.linear.workspace import Effects, Prepared, Transform, Workspace, rough_origins, workspace_on
from emfdsl.language.effects import Effect
from emfdsl.language.nodes import Node
from emfdsl.numerics.absorb import Absorbed
from emfdsl.numerics.jit import ONES, Array
from emfdsl.partitioned.columns import Basis
from emfdsl.partitioned.limits import RowsNeededError
from emfdsl.partitioned.meat import PartitionedSumming
from emfdsl.partitioned.sample import PartitionedSample


class PartitionedEffects(Effects):
    sample: PartitionedSample

    def __init__(self, effects: Sequence[Effect], sample: PartitionedSample) -> None:
        self.written, self.sample = effects, sample
        self.span_constant = any(effect.intercept for effect in effects)
        counted = {effect: _counted(sample, effect) for effect in effects}
        self.by_size = sorted(effects, key=lambda effect: -counted[effect].parameters)
        self.absorbed = tuple(counted[effect] for effect in self.by_size)
        self.main = next((each for each in self.by_size if sample.survey.is_local(each.grouping)), None)
        others = [each for each in self.by_size if each is not self.main]
        if sloped := [each for each in others if each.slopes]:
            raise RowsNeededError(f"`{sloped[0]}` beside a larger effect")
        self.rest = {each.grouping: sample.all_levels(each.grouping) for each in others}


def _counted(sample: PartitionedSample, effect: Effect) -> Absorbed:
    """Enough of an effect to count its parameters."""
    return Absorbed(sample.codes(effect.grouping), [ONES] * effect.intercept + [np.ones(1)] * len(effect.slopes))


class _Elsewhere:
    """Stands for the absorber, which is with the blocks."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else RowsNeededError("This")


class PartitionedWorkspace(Workspace):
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
        self.weights, self.is_transformed = ONES, transform is not None
        self.absorber = _Elsewhere() if effects else None  # type: ignore[assignment]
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
        origins = dict(zip(rough, rough_origins(rough, self.sample) * self.has_constant, strict=True)) | self._origins
        return np.array([origins[column] for column in columns])


@workspace_on.register
def _(sample: PartitionedSample, *arguments: Any, shared: object = None) -> Workspace:
    return PartitionedWorkspace(sample, *arguments)
