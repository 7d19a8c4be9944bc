"""Columns with the effects taken out, shared by all the models that have the same rows, weights and effects."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EmfError
from emfdsl.language.effects import Effect
from emfdsl.language.nodes import Node
from emfdsl.numerics.absorb import Absorbed, Absorber
from emfdsl.numerics.jit import ONES, Array, Floats, Matrix, MatrixOut
from emfdsl.numerics.least_squares import measure


class Prepared(NamedTuple):
    values: Floats
    origin: float  # what was subtracted before the effects were absorbed
    variation: float  # its weighted sum of squares about that origin
    negligible: float


class Effects:
    """A model's effects on its sample, whose rows are put in the order that absorbing needs."""

    def __init__(self, effects: Sequence[Effect], sample: Sample) -> None:
        self.written = effects
        self.by_size = sorted(effects, key=lambda effect: -_on(sample, effect).parameters)
        self.sample, self._starts = sample, np.empty(0, np.int64)
        if effects:
            self.sample, self._starts = sample.grouped(sample.codes(self.by_size[0].grouping))
        self.absorbed = tuple(_on(self.sample, effect) for effect in self.by_size)
        self.span_constant = any(effect.intercept for effect in effects)

    def absorber(self, weights: Floats) -> Absorber | None:
        return Absorber(self.absorbed, self._starts, weights) if self.absorbed else None

    def sizes(self) -> dict[str, int]:
        return {str(effect): self.sample.codes(effect.grouping).count for effect in self.written}

    def values(self, absorber: Absorber | None, total: Callable[[], Floats]) -> dict[str, pd.Series]:
        """A sum of effects, by effect and level. Each intercept after the first effect's is zero at its first level."""
        if not absorber:
            raise EmfError("This model absorbs no effects.", mend="Effects follow a bar: `y ~ x | firm`.")
        by_effect = dict(zip(self.by_size, absorber.decompose(total()), strict=True))
        intercepts = [by_effect[effect][0] for effect in self.written if effect.intercept]
        for later in intercepts[1:]:
            intercepts[0] += later[0]
            later -= later[0]
        values: dict[str, pd.Series] = {}
        for effect in self.written:
            names = [str(effect.grouping)] * effect.intercept + [f"{effect.grouping}[{x}]" for x in effect.slopes]
            index = self.sample.levels(effect.grouping)
            values |= {
                name: pd.Series(each, index, name=name) for name, each in zip(names, by_effect[effect], strict=True)
            }
        return values


def _on(sample: Sample, effect: Effect) -> Absorbed:
    return Absorbed(sample.codes(effect.grouping), [ONES] * effect.intercept + list(map(sample.numbers, effect.slopes)))


class Workspace:
    def __init__(
        self,
        sample: Sample,
        effects: Sequence[Effect],
        weights: Node | None,
        has_constant: bool,
        transform: Callable[[MatrixOut], Matrix] | None = None,
        less: Sample | None = None,
    ) -> None:
        """In place of effects, columns may go through a linear `transform`, or lose their values on the rows `less`."""
        self._transform, self._less = transform, less
        self.is_transformed = transform is not None or less is not None
        self.effects = Effects(effects, sample)
        self.sample = self.effects.sample
        self.weights = ONES if weights is None else self.sample.numbers(weights)
        self.absorber = self.effects.absorber(self.weights)
        self.has_constant = has_constant  # then columns are centred, which keeps a distant origin from costing digits
        self._prepared: dict[Column, Prepared] = {}

    @classmethod
    def of(cls, design: Design, effects: tuple[Effect, ...], sample: Sample | None = None) -> "Workspace":
        has_constant = design.equation.terms.intercept or any(effect.intercept for effect in effects)
        arguments = (sample or design.sample, effects, design.settings.weights, has_constant)
        return design.shared.get(("workspace", *arguments), lambda: cls(*arguments))

    @property
    def rows(self) -> int:
        """The observations that are fitted: after a transform, not always the sample's rows."""
        return len(self.prepare([INTERCEPT])[0].values) if self._transform else len(self.sample)

    def prepare(self, columns: Sequence[Column]) -> list[Prepared]:
        if new := [column for column in dict.fromkeys(columns) if column not in self._prepared]:
            matrix = fill(new, self.sample)
            extent = measure(matrix, self.weights, centre=self.has_constant)
            origins: Array = extent.mean * self.has_constant
            if INTERCEPT in new:
                matrix[new.index(INTERCEPT)], origins[new.index(INTERCEPT)] = 1.0, 0.0
            negligible = extent.negligible()
            if self.absorber:
                self.absorber.absorb(matrix, negligible)
            if self._less is not None:
                matrix -= fill(new, self._less)
            if self.is_transformed:
                matrix = self._transform(matrix) if self._transform else matrix
                extent = measure(matrix, self.weights, centre=False)
            variation = extent.spread if self.has_constant else extent.size
            self._prepared |= zip(new, map(Prepared, matrix, origins, variation, negligible), strict=True)
        return [self._prepared[column] for column in columns]
