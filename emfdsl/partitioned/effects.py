"""The values of absorbed effects, by level, which is all that predictions need of them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import Column
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import places_in
from emfdsl.errors import RowsNeededError
from emfdsl.estimators.linear.workspace import (
    Effects,
    loadings_of,
    named_effects,
)
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Effect
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix
from emfdsl.numerics.sums import product, subtract_by_group
from emfdsl.partitioned.columns import Preparation, global_codes
from emfdsl.partitioned.workspace import PartitionedWorkspace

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
            subtract_by_group(codes, amounts.copy(), UNWEIGHTED, total)
        start += len(levels)
    index = sample.levels(preparation.main.grouping)
    return [[pd.DataFrame(np.array(absorber.decompose(total)[0]).T, index) for total in totals]]
