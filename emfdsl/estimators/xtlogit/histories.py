"""What the three panel logits start from: each entity's rows, cleared of separation by an ordinary logit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.estimators.entities import entity_and_time, take_out_means
from emfdsl.estimators.glm.families import LOGIT
from emfdsl.estimators.glm.outcomes import Outcome
from emfdsl.estimators.glm.separation import maximise
from emfdsl.estimators.linear.fitted import dropped_columns
from emfdsl.estimators.linear.regression import uncentring
from emfdsl.language.terms import Effect, Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Matrix, MatrixOut, Rows
from emfdsl.numerics.least_squares import solve
from emfdsl.numerics.threads import parallel_map, row_blocks


@dataclass(frozen=True)
class Regressors:
    """Columns made orthonormal under the rows' information, so that units, origins and outliers cost no digits."""

    values: Matrix  # rows first
    to_written: Matrix  # carries their coefficients to those of the columns as written

    @classmethod
    def of(cls, matrix: MatrixOut, weights: Floats, has_intercept: bool) -> "Regressors":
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
    x: Regressors
    weights: Floats  # each row's information in the ordinary logit
    ordinary: Array  # the ordinary logit's coefficients, as written
    ordinary_loglik: float

    @classmethod
    def of(cls, design: Design, within: bool) -> "Histories":
        """The conditional likelihood is separated just where a logit with entity effects is: that is `within`."""
        entity, offset = entity_and_time(design)[0], design.settings.offset
        outcome = Outcome.of(design.equation.outcome, design.sample, LOGIT)
        equation = replace(design.equation, effects=(Effect(entity),) * within)
        layout, maximum = maximise(replace(design, equations=(equation,)), outcome, LOGIT)
        sample, columns = layout.workspace.sample, layout.columns
        order = sample.codes(entity).order()
        sample, weights = sample.selected(order), maximum.information[order]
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
            x=Regressors.of(matrix, weights, INTERCEPT in columns),
            weights=weights,
            ordinary=uncentring(layout.workspace, columns) @ maximum.coefficients,
            ordinary_loglik=maximum.point.loglik,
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
        return sum(logliks), scores, lower + np.tril(lower, -1).T
