"""What the three panel logits share.

They start from each entity's rows, cleared of separation by an ordinary logit, and end in one kind of Estimate.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EmfError
from emfdsl.estimators.entities import entity_and_time, repeats_note, rows_per_entity, size_tally, take_out_means
from emfdsl.estimators.glm.estimator import odds_ratios
from emfdsl.estimators.glm.families import LOGIT, Outcome
from emfdsl.estimators.glm.separation import maximise
from emfdsl.estimators.linear.fitted import dropped_columns
from emfdsl.estimators.linear.regression import uncentring
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import EntityUnits, RowUnits, Sandwich
from emfdsl.language.terms import Effect, Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Matrix, MatrixOut, Rows
from emfdsl.numerics.least_squares import solve
from emfdsl.numerics.newton import Derivatives
from emfdsl.numerics.threads import parallel_map, row_blocks
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import LinearPredictor, Link


@dataclass(frozen=True)
class Orthonormal:
    """Columns made orthonormal under the rows' information, so that units, origins and outliers cost no digits."""

    values: Matrix  # rows first
    to_written: Matrix  # carries their coefficients to those of the columns as written

    @classmethod
    def of(cls, matrix: MatrixOut, weights: Floats, has_intercept: bool) -> "Orthonormal":
        """From independent columns, the intercept first."""
        count, rows = matrix.shape
        uncentre = np.eye(count)
        if has_intercept:
            means = matrix[1:] @ weights / weights.sum()
            matrix[1:] -= means[:, None]
            uncentre[0, 1:] = -means
        root = solve(matrix, np.zeros(rows), weights, np.zeros(count)).root
        return cls(matrix.T @ root, uncentre @ root)

    def from_written(self, coefficients: Array) -> Array:
        return np.linalg.solve(self.to_written, coefficients)


@dataclass(frozen=True)
class Histories:
    """The rows are in the order of the entities' codes."""

    sample: Sample
    entity: Grouping
    outcome: Outcome
    columns: list[Column]
    dropped: list[Column]
    notes: list[str]
    y: Floats
    offset: Floats
    x: Orthonormal
    weights: Floats  # each row's information in the ordinary logit
    counts: Floats  # each entity's weight, scaled so that the rows' mean is one
    ordinary: Array  # the ordinary logit's coefficients, as written
    ordinary_loglik: float

    @classmethod
    def of(cls, design: Design, within: bool) -> "Histories":
        """The conditional likelihood is separated just where a logit with entity effects is: that is `within`."""
        entity, offset = entity_and_time(design)[0], design.settings.offset
        outcome = Outcome.of(design.equation.outcome, design.sample, LOGIT)
        equation = replace(design.equation, effects=(Effect(entity),) if within else ())
        layout, maximum = maximise(replace(design, equations=(equation,)), outcome, LOGIT)
        sample, columns = layout.sample, layout.columns
        order = sample.codes(entity).order()
        sample, weights = sample.selected(order), maximum.information[order] / layout.workspace.mean_weight
        matrix, entities = fill(columns, sample), sample.codes(entity)
        if within:
            take_out_means(matrix, entities, weights)
        return cls(
            sample=sample,
            entity=entity,
            outcome=outcome,
            columns=columns,
            dropped=dropped_columns(layout.written, columns),
            notes=layout.notes,
            y=sample.numbers(outcome.numbers),
            offset=sample.numbers(offset) if offset else np.zeros(len(sample)),
            x=Orthonormal.of(matrix, weights, INTERCEPT in columns),
            weights=weights,
            counts=_entity_weights(design, sample, entity) / layout.workspace.mean_weight,
            ordinary=uncentring(layout.workspace, columns) @ maximum.point.coefficients,
            ordinary_loglik=maximum.point.loglik / layout.workspace.mean_weight,
        )

    @property
    def entities(self) -> Codes:
        return self.sample.codes(self.entity)

    @property
    def start(self) -> Array:
        return self.x.from_written(self.ordinary)

    def index(self, coefficients: Array) -> Floats:
        return self.x.values @ coefficients + self.offset

    def summed(
        self, add_terms: Callable[[slice, Rows, MatrixOut, MatrixOut], float], parameters: int
    ) -> tuple[float, Matrix, Matrix]:
        """A log-likelihood, each entity's scores and the information, from a kernel's work on blocks of entities."""
        starts, rows = self.entities.starts(), len(self.y)
        scores = np.zeros((self.entities.count, parameters))

        def of_block(block: slice) -> tuple[float, Matrix]:
            lower = np.zeros((parameters, parameters))
            return add_terms(block, starts[block.start : block.stop + 1], scores[block], lower), lower

        blocks = row_blocks(len(scores), max(1, (1 << 13) * len(scores) // rows))
        logliks, triangles = zip(*parallel_map(of_block, blocks, 30 * rows), strict=True)
        lower = np.sum(triangles, axis=0)
        return sum(logliks), scores * self.counts[:, None], lower + np.tril(lower, -1).T


def _entity_weights(design: Design, sample: Sample, entity: Grouping) -> Floats:
    entities, node = sample.codes(entity), design.settings.weights
    if node is None:
        return np.ones(entities.count)
    own = (weights := sample.numbers(node))[entities.representatives()]
    if not np.allclose(weights, own[entities.values], rtol=1e-12, atol=0):
        cause = f"`xtlogit` weights whole entities, and `{node}` changes within a `{entity}`."
        raise DataError(cause, node.span, f"Write `weights(mean({node}, by={entity}))`.")
    return own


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


def sandwich_of(histories: Histories, point: Derivatives) -> Sandwich:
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


def as_written(histories: Histories, point: Derivatives) -> Array:
    return _to_written(histories, point) @ point.parameters


def _to_written(histories: Histories, point: Derivatives) -> Matrix:
    """Parameters beyond the columns' are left as they are."""
    matrix, count = np.eye(len(point.parameters)), len(histories.x.to_written)
    matrix[:count, :count] = histories.x.to_written
    return matrix


def as_estimate(
    title: str,
    design: Design,
    rows: Probabilities,
    point: Derivatives,
    *,
    links: Mapping[str, Link],
    statistics: dict[str, float],
    shown: dict[str, str],
) -> Estimate:
    histories = rows.histories
    sample, outcome, columns = histories.sample, histories.outcome, histories.columns
    index = LinearPredictor(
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
        methods={"odds_ratios": odds_ratios},
        indices=(index,),
    )
