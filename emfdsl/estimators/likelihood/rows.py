"""What these models say of rows, and the outcomes that have levels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import fill
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import level_text
from emfdsl.errors import DataError, EmfError, counted, listed
from emfdsl.estimators.likelihood.core import by_stratum
from emfdsl.language.nodes import Name
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.index import LinearPredictor
from emfdsl.postestimation.scenarios import Scenarios
from emfdsl.results.result import Result

_MOST_CHARTS, _MOST_LINES = 6, 12


def _no_effects(self: object) -> NoReturn:
    raise EmfError("This model absorbs no effects.")


@dataclass(frozen=True)
class MeanFit:
    index: LinearPredictor
    coefficients: Array

    def fitted(self) -> pd.Series:
        sample = self.index.sample
        values = self.coefficients[self.index.places] @ fill(self.index.columns, sample)
        return sample.series(self.index.links["response"].mean(values), "fitted")

    def residuals(self) -> pd.Series:
        sample = self.index.sample
        return sample.series(sample.numbers(self.index.outcome), "resid") - self.fitted().to_numpy()

    effects = _no_effects


class Levels(NamedTuple):
    """An outcome's levels in the sample, whose rows are in their order."""

    sample: Sample
    names: list[str]
    strata: list[slice]
    labels: dict[str, str]  # a Stata column's, by their codes

    @classmethod
    def of(cls, design: Design, most: int) -> "Levels":
        outcome, grouping = design.equation.outcome, Grouping((design.equation.outcome,))
        codes = design.sample.codes(grouping)
        if not 2 <= codes.count <= most:
            cause = f"`{outcome}` has {counted(codes.count, 'level')} in the sample, and this model takes 2 to {most}."
            raise DataError(cause, outcome.span, "Merge some, as by `ntile`." if codes.count > 1 else "")
        sample, strata = by_stratum(design.sample, codes.values, codes.count)
        own = design.scope.table.column(outcome.name).value_labels if isinstance(outcome, Name) else {}
        labels = {level_text(code): text for code, text in own.items()} if len(set(own.values())) == len(own) else {}
        return cls(sample, [labels.get(name, name) for name in design.sample.level_names(grouping)], strata, labels)

    def notes(self, design: Design) -> list[str]:
        labels = design.scope.labels(design.equation.outcome)
        known = labels.levels if labels.order is None else labels.order
        absent = [name for name in map(level_text, known) if self.labels.get(name, name) not in self.names]
        return [f"No row of the sample has the level {listed(absent, 6)}, which is left out."] if absent else []


@dataclass(frozen=True)
class LevelsFit:
    """A column for each level: its probability, and whether the row has it less that."""

    levels: Levels
    probabilities: Callable[[], Matrix]

    def fitted(self) -> pd.DataFrame:
        return self._table(self.probabilities())

    def residuals(self) -> pd.DataFrame:
        values = -self.probabilities()
        for own, rows in zip(values, self.levels.strata, strict=True):
            own[rows] += 1
        return self._table(values)

    effects = _no_effects

    def _table(self, values: Matrix) -> pd.DataFrame:
        sample, names = self.levels.sample, self.levels.names
        return pd.concat([sample.series(each, name) for each, name in zip(values, names, strict=True)], axis=1)


def probability_charts(result: Result) -> list[Chart]:
    """Each level's average probability along each variable, with the others as they are."""
    indices = result.estimation.indices
    scenarios, charts = Scenarios(result, indices[0], None, None), []
    known = [each for each in scenarios.variables.values() if not scenarios.obstacle(each)]
    for variable in sorted(known, key=scenarios.is_discrete)[:_MOST_CHARTS]:
        mark, x, tidy = scenarios.means_along(variable, result.means, points=12)
        parts = np.clip(tidy[["estimate", "lower", "upper"]].to_numpy(), 0, 1).reshape(len(indices), len(x), 3)
        series = [
            Series(mark, x, *part.T, label=index.equation, colour=place)
            for place, (index, part) in enumerate(zip(indices[:_MOST_LINES], parts, strict=False))
        ]
        charts.append(Chart("", variable.name, f"Probability of each {result.overview.outcome}", series))
    if not charts:
        raise EmfError("The model has no variable to plot the probabilities along.")
    return charts
