"""Abnormal returns: each event's model of normal returns, and what that leaves unexplained around the event."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from emfdsl.numerics.by_group import solve_well_conditioned, span_moments
from emfdsl.numerics.codes import at_rows
from emfdsl.numerics.jit import Array, Floats, IntMatrix, Ints, Matrix, Rows
from emfdsl.numerics.threads import row_blocks
from emfdsl.numerics.timeline import Timeline, Window

_BLOCK_CELLS = 1 << 17  # events times periods, so that a block stays in the cache


@dataclass(frozen=True)
class Models:
    """Least squares over each event's estimation window. Events come first in every array."""

    sizes: Rows
    slopes: Matrix  # missing where they are not identified
    intercepts: Array
    means: Matrix  # of the factors; zero with no intercept
    grams: Array  # of the factors about those means
    residual_squares: Array

    def take(self, events: Array | slice) -> "Models":
        return Models(*(getattr(self, each.name)[events] for each in fields(self)))


@dataclass(frozen=True)
class Returns:
    """The panel's returns and factors, by row."""

    timeline: Timeline
    outcome: Floats
    factors: Sequence[Floats]
    has_intercept: bool

    @property
    def parameters(self) -> int:
        return len(self.factors) + self.has_intercept

    def fit(self, entities: Ints, ticks: Rows, window: Window) -> Models:
        starts, ends = self.timeline.spans(entities, ticks, window)
        sizes, moments = span_moments(
            (*self.factors, self.outcome), self.timeline.order, starts, ends, self.has_intercept
        )
        grams, right, means = moments.grams[:, :-1, :-1], moments.grams[:, :-1, -1], moments.extent.mean
        slopes = solve_well_conditioned(grams, right, moments.extent.negligible()[:, :-1])
        intercepts = (means[:, -1] if self.has_intercept else 0) - (means[:, :-1] * slopes).sum(axis=1)
        residual_squares = np.maximum(0, moments.grams[:, -1, -1] - (slopes * right).sum(axis=1))
        return Models(sizes, slopes, intercepts, means[:, :-1], grams, residual_squares)

    def abnormal(self, rows: IntMatrix, models: Models) -> Matrix:
        """Missing where a value is lacking."""
        found = values_at(self.outcome, rows) - models.intercepts[:, None]
        for factor, slopes in zip(self.factors, models.slopes.T, strict=True):
            found -= values_at(factor, rows) * slopes[:, None]
        return np.where(np.isinf(found), np.nan, found)

    def prediction_variances(self, rows: IntMatrix, models: Models) -> Array:
        """Of the sum of the abnormal returns in these rows: s²(L + x'(X'X)⁻¹x), for the regressors' sum x."""
        length, gaps = rows.shape[1], -rows.shape[1] * models.means
        for place, factor in enumerate(self.factors):
            gaps[:, place] += values_at(factor, rows).sum(axis=1)
        multiples = length + (gaps * np.linalg.solve(models.grams, gaps[:, :, None])[:, :, 0]).sum(axis=1)
        multiples += length**2 / models.sizes if self.has_intercept else 0
        return multiples * models.residual_squares / (models.sizes - self.parameters)


def blocks_of(events: int, window: Window) -> list[slice]:
    return row_blocks(events, max(1, _BLOCK_CELLS // (window.length or 1)))


def values_at(values: Floats, rows: IntMatrix) -> Matrix:
    return at_rows(values, rows.ravel(), np.nan).reshape(rows.shape)


@dataclass(frozen=True)
class Study:
    """Events, each with its model."""

    returns: Returns
    entities: Ints
    ticks: Rows
    estimation: Window
    windows: Sequence[Window]
    models: Models

    def rows(self, window: Window, events: Array | slice = slice(None)) -> IntMatrix:
        return self.returns.timeline.around(self.entities[events], self.ticks[events], window)

    def abnormal(self, window: Window, events: Array | slice = slice(None)) -> Matrix:
        return self.returns.abnormal(self.rows(window, events), self.models.take(events))
