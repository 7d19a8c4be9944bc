"""Abnormal returns: each event's model of normal returns, and what that leaves unexplained around the event."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from emfdsl.numerics.by_group import regress_runs
from emfdsl.numerics.codes import at_rows
from emfdsl.numerics.jit import Array, Floats, IntMatrix, Ints, Matrix, Rows
from emfdsl.numerics.threads import parallel_map, row_blocks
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

    @functools.cached_property
    def _all(self) -> Floats:
        """Finite where the row has every value."""
        return sum(self.factors, self.outcome)

    def rows(self, entities: Ints, ticks: Rows, window: Window) -> IntMatrix:
        """Events by periods; -1 where a value is lacking."""
        return self.timeline.around(entities, ticks, window, self._all)

    def fit(self, entities: Ints, ticks: Rows, window: Window, fewest: int) -> Models:
        count, factors = len(ticks), len(self.factors)
        shapes = [(factors,), (), (factors,), (factors, factors), ()]
        models = Models(np.zeros(count, np.int64), *(np.full((count, *shape), np.nan) for shape in shapes))
        self._all  # noqa: B018 (made once, before the threads want it)

        def of_block(block: slice) -> None:
            rows = self.rows(entities[block], ticks[block], window)
            is_used = rows >= 0
            sizes = models.sizes[block] = np.count_nonzero(is_used, axis=1)
            is_used[sizes < fewest] = False
            if not len(rows := rows[is_used]):
                return
            columns = np.empty((factors + 1, len(rows)))
            for values, out in zip((*self.factors, self.outcome), columns, strict=True):
                at_rows(values, rows, np.nan, out)
            fits = regress_runs(columns, np.append(0, np.cumsum(sizes[sizes >= fewest])), self.has_intercept)
            own = block.start + np.flatnonzero(sizes >= fewest)
            models.slopes[own], models.intercepts[own] = fits.slopes, fits.intercepts
            models.means[own], models.grams[own] = fits.moments.extent.mean[:, :-1], fits.moments.grams[:, :-1, :-1]
            models.residual_squares[own] = fits.residual_squares

        parallel_map(of_block, blocks_of(count, window), 8 * count * (window.length or 0))
        return models

    def abnormal(self, rows: IntMatrix, models: Models) -> Matrix:
        """Missing where the row is."""
        found = values_at(self.outcome, rows) - models.intercepts[:, None]
        for factor, slopes in zip(self.factors, models.slopes.T, strict=True):
            found -= values_at(factor, rows) * slopes[:, None]
        return found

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
    """The events that have all that they need."""

    returns: Returns
    entities: Ints
    ticks: Rows
    estimation: Window
    windows: Sequence[Window]
    models: Models

    def rows(self, window: Window, events: Array | slice = slice(None)) -> IntMatrix:
        return self.returns.rows(self.entities[events], self.ticks[events], window)

    def abnormal(self, window: Window, events: Array | slice = slice(None)) -> Matrix:
        return self.returns.abnormal(self.rows(window, events), self.models.take(events))
