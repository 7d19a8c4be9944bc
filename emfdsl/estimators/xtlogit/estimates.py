"""From a solution to the Estimate that all three panel logits share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.errors import EmfError
from emfdsl.estimators.entities import repeats_note, rows_per_entity, size_tally
from emfdsl.estimators.glm import ratios
from emfdsl.estimators.xtlogit.histories import Histories
from emfdsl.estimators.xtlogit.newton import Point
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import EntityUnits, RowUnits, Sandwich
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.results.estimate import Estimate
from emfdsl.results.index import Index, Link


@dataclass(frozen=True)
class Probabilities:
    histories: Histories
    values: Callable[[], Floats]
    entity_effects: Array | None = None

    @classmethod
    def through(cls, link: Link, histories: Histories, slopes: Array, effects: Array | None = None) -> "Probabilities":
        return cls(histories, partial(_means, link, histories, slopes), effects)

    def fitted(self) -> pd.Series:
        return self.histories.sample.series(self.values(), "fitted")

    def residuals(self) -> pd.Series:
        return self.histories.sample.series(self.histories.y - self.values(), "resid")

    def effects(self) -> dict[str, pd.Series]:
        if self.entity_effects is None:
            raise EmfError("This model estimates no effects.", hint="`model=re` predicts them.")
        sample, entity = self.histories.sample, self.histories.entity
        return {str(entity): pd.Series(self.entity_effects, sample.levels(entity), name=str(entity), copy=True)}


def _means(link: Link, histories: Histories, slopes: Array) -> Floats:
    return link.mean(histories.index(slopes))


def sandwich_of(histories: Histories, point: Point) -> Sandwich:
    """Each entity has one score, so robust errors are clustered by entity."""
    to_written = _to_written(histories, point)
    bread = to_written @ np.linalg.inv(point.information)
    units = EntityUnits(RowUnits(histories.sample), histories.entities)
    scores = np.ascontiguousarray(point.scores.T)
    sandwich = Sandwich.of_scores(bread, scores, bread @ to_written.T, units, count=len(point.scores), uses_t=False)
    columns = list(histories.x.values.T)
    regressors = Regressors(
        columns, np.eye(len(columns)), to_written[:, : len(columns)], histories.weights, units=histories.entities
    )
    return replace(sandwich, regressors=(regressors,))


def as_written(histories: Histories, point: Point) -> Array:
    return _to_written(histories, point) @ point.parameters


def _to_written(histories: Histories, point: Point) -> Matrix:
    """Parameters beyond the columns' are left as they are."""
    matrix, count = np.eye(len(point.parameters)), len(histories.x.to_written)
    matrix[:count, :count] = histories.x.to_written
    return matrix


def as_estimate(
    title: str,
    design: Design,
    rows: Probabilities,
    point: Point,
    *,
    links: Mapping[str, Link],
    statistics: dict[str, float],
    shown: dict[str, str],
) -> Estimate:
    histories = rows.histories
    sample, outcome, columns = histories.sample, histories.outcome, histories.columns
    index = Index(
        sample, outcome.written, columns, dropped=histories.dropped, offset=design.settings.offset, links=links
    )
    return Estimate(
        title=title,
        names=[column.name for column in columns],
        coefficients=as_written(histories, point),
        sandwich=sandwich_of(histories, point),
        sample=sample,
        statistics={"entities": histories.entities.count, **statistics},
        shown={"entities": "Entities", **shown},
        notes=histories.notes + repeats_note(design, sample),
        rows=rows,
        facts={"Success": outcome.success, "Rows per entity": rows_per_entity(size_tally(histories.entities))},
        details=histories,
        methods={"odds_ratios": ratios.odds_ratios},
        indices=(index,),
    )
