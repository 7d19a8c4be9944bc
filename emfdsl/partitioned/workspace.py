"""The Workspace of a sample whose rows lie in blocks.

The values of absorbed effects, by level, which is all that predictions need of them."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column, lay_out
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import places_in
from emfdsl.estimators.linear.fitted import net_outcome
from emfdsl.estimators.linear.workspace import (
    Effects,
    Prepared,
    Transform,
    Workspace,
    loadings_of,
    named_effects,
    rough_origins,
    workspace_on,
)
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Effect
from emfdsl.numerics.absorb import Absorbed
from emfdsl.numerics.jit import ONES, Array, Floats, Matrix
from emfdsl.numerics.sums import product, subtract_by_group
from emfdsl.partitioned.columns import Basis, Preparation
from emfdsl.partitioned.coverage import RowsNeededError
from emfdsl.partitioned.meat import PartitionedSumming
from emfdsl.partitioned.sample import PartitionedSample, global_codes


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


ByLevel = dict[Effect, pd.DataFrame]  # a column for the intercept and for each slope


@dataclass(frozen=True)
class EffectValues:
    fitted: ByLevel
    slack: ByLevel  # a change that leaves the sample's rows as they are: a row that it moves is not determined

    @classmethod
    def of(cls, workspace: PartitionedWorkspace, columns: Sequence[Column], mix: Array) -> "EffectValues":
        """The effects' fit to this combination of the columns."""
        workspace.prepare(columns)
        basis, effects = workspace.basis, workspace.effects
        preparation = basis.preparation
        places = [preparation.columns.index(column) for column in columns]
        on_rest = np.array([mix @ preparation.on_rest[places], basis.slack])
        origins = preparation.origins[places]
        found: list[ByLevel] = [{}, {}]
        if effects.main:
            own = replace(preparation, columns=tuple(columns), origins=origins)
            parts = workspace.sample.summed(functools.partial(_of_main, own, mix, on_rest))
            for by_level, frames in zip(found, zip(*parts, strict=True), strict=True):
                by_level[effects.main] = pd.concat(frames).sort_index()
        ends = np.cumsum([len(levels) for levels in effects.rest.values()], dtype=int)
        for by_level, values in zip(found, on_rest, strict=True):
            rest = zip(
                (each for each in effects.by_size if each is not effects.main), np.split(values, ends), strict=False
            )
            by_level |= {effect: pd.DataFrame(each, effects.rest[effect.grouping]) for effect, each in rest}
        if with_intercept := [each for each in effects.written if each.intercept]:
            found[0][with_intercept[0]][0] += mix @ origins
        return cls({each: found[0][each] for each in effects.written}, found[1])

    def named(self) -> dict[str, pd.Series]:
        return named_effects(
            {each: (list(table.to_numpy(copy=True).T), table.index) for each, table in self.fitted.items()}
        )

    @property
    def variables(self) -> list[Node]:
        return [node for effect in self.fitted for node in (*effect.grouping.keys, *effect.slopes)]

    def values(self, rows: Sample) -> Floats:
        return np.where(np.abs(_on(rows, self.slack)) < 1e-4, _on(rows, self.fitted), np.nan)

    def fitted_columns(self, *_: object, **__: object) -> NoReturn:
        raise RowsNeededError("An interval with absorbed effects")

    variance = design = gradients = fitted_columns


def _on(rows: Sample, by_level: ByLevel) -> Floats:
    total = np.zeros(len(rows))
    for effect, table in by_level.items():
        codes = rows.codes(effect.grouping)
        places = np.append(places_in(table.index, rows.levels(effect.grouping)), -1)[codes.values]
        loadings = loadings_of(effect, rows)
        for values, loading in zip(table.to_numpy().T, loadings, strict=True):
            total += product(np.append(values, np.nan)[places], loading)
    return total


def _of_main(preparation: Preparation, mix: Array, on_rest: Matrix, sample: Sample) -> list[list[pd.DataFrame]]:
    """What the main effect takes of the combination, and of nothing, once the others have taken theirs."""
    assert preparation.main
    sample, weights, _, matrix = preparation.raw(sample)
    absorber, totals = Effects([preparation.main], sample).absorber(weights), np.zeros((2, len(sample)))
    assert absorber
    totals[0], start = mix @ (matrix - preparation.origins[:, None]), 0
    for grouping, levels in preparation.rest.items():
        codes = global_codes(sample, grouping, levels).values
        for total, amounts in zip(totals, on_rest[:, start : start + len(levels)], strict=True):
            subtract_by_group(codes, amounts.copy(), ONES, total)
        start += len(levels)
    index = sample.levels(preparation.main.grouping)
    return [[pd.DataFrame(np.array(absorber.decompose(total)[0]).T, index) for total in totals]]
