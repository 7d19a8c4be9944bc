"""One regression in each period's cross-section."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.sample import Sample
from emfdsl.data.panel import Panel
from emfdsl.errors import EmfError, EstimationError, counted, listed
from emfdsl.language.effects import Effect
from emfdsl.language.nodes import Node
from emfdsl.numerics.absorb import Absorbed, Absorber
from emfdsl.numerics.by_run import run_moments, solve_runs
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import ONES, Array, Floats, Matrix, MatrixOut, Rows


@dataclass(frozen=True)
class CrossSections:
    """The periods that identify their coefficients."""

    sample: Sample  # their rows, by period
    periods: Rows  # their codes in the panel
    sizes: Rows
    outcome: Node
    columns: list[Column]
    coefficients: Matrix  # periods by columns
    r2: Array
    notes: list[str]
    absorbed: tuple[Effect, ...]
    weights: Node | None

    def residuals(self) -> pd.Series:
        return self.sample.series(self._residuals(), "resid")

    def fitted(self) -> pd.Series:
        return self.sample.series(self.sample.numbers(self.outcome) - self._residuals(), "fitted")

    def effects(self) -> dict[str, pd.Series]:
        raise EmfError("Any effects are absorbed anew in each period, so they have no single value.")

    def _residuals(self) -> Floats:
        matrix = fill([Column.of(self.outcome), *self.columns], self.sample)
        residuals = matrix[:1]
        for values, coefficients in zip(matrix[1:], self.coefficients.T, strict=True):
            residuals -= values * np.repeat(coefficients, self.sizes)
        if self.absorbed:
            periods = Codes(np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes), self.sizes)
            _absorb_within(
                residuals, self.sample, periods, self.absorbed, _weights(self.sample, self.weights), np.zeros(1)
            )
        return residuals[0]


def _weights(sample: Sample, node: Node | None) -> Floats:
    return ONES if node is None else sample.numbers(node)


def regress_by_period(
    sample: Sample,
    panel: Panel,
    outcome: Node,
    columns: Sequence[Column],
    effects: tuple[Effect, ...] = (),
    weights: Node | None = None,
) -> CrossSections:
    periods, period_codes = compacted(sample.take(panel.periods.codes.values), panel.periods.codes.count)
    sample, starts = sample.selected(periods.order()), periods.starts()
    regressors = [column for column in columns if column != INTERCEPT]
    has_constant = INTERCEPT in columns or any(effect.intercept for effect in effects)
    if INTERCEPT in columns and effects:
        raise EstimationError(
            "Within periods, varying slopes need their intercepts.", mend="Write `g[x]`, not `g[[x]]`."
        )
    matrix, row_weights = fill([*regressors, Column.of(outcome)], sample), _weights(sample, weights)
    raw = within = run_moments(matrix, starts, row_weights, centre=has_constant)
    negligible = raw.extent.negligible()
    if effects:
        in_order = Codes(np.repeat(np.arange(periods.count, dtype=np.int32), periods.sizes), periods.sizes)
        _absorb_within(matrix, sample, in_order, effects, row_weights, negligible.min(axis=0))
        within = run_moments(matrix, starts, row_weights, centre=False)

    used = list(range(len(regressors)))
    slopes, squares = solve_runs(matrix, starts, row_weights, within.grams, negligible, used)
    notes = []
    if (never := np.isnan(slopes).all(axis=0)).any():
        names = listed((f"`{regressors[j].name}`" for j in np.flatnonzero(never)), most=200)
        notes.append(f"{names} dropped: in every period, constant or collinear with the other terms.")
        used, slopes = np.flatnonzero(~never).tolist(), slopes[:, ~never]
    kept = [regressors[j] for j in used]
    if not kept and (regressors or INTERCEPT not in columns):
        mend = "A regressor must vary across entities within a period: a beta does, the market return does not."
        raise EstimationError("No regressor is left to estimate.", mend="\n".join([*notes, mend]))

    identified = ~np.isnan(slopes).any(axis=1)
    if not identified.all():
        unidentified = np.flatnonzero(np.isnan(slopes).any(axis=0))
        culprits = listed(f"`{kept[j].name}`" for j in unidentified)
        cause = (
            f"in {counted(int((~identified).sum()), 'period')} with too few rows or too little variation for {culprits}"
        )
        if any(isinstance(part.choice, str) for j in unidentified for part in kept[j].parts):
            cause += " (a factor absorbed as an effect, `y ~ x | g`, costs no periods)"
        sample = sample.without((cause, np.repeat(~identified, periods.sizes)))
    if INTERCEPT in columns:
        means = raw.extent.mean
        kept, slopes = (
            [INTERCEPT, *kept],
            np.column_stack([means[:, -1] - (means[:, used] * slopes).sum(axis=1), slopes]),
        )
    total = raw.extent.spread[:, -1]
    r2 = 1 - squares / np.where(total > negligible[:, -1], total, np.nan)
    return CrossSections(
        sample,
        period_codes[identified],
        periods.sizes[identified],
        outcome,
        kept,
        slopes[identified],
        r2[identified],
        notes,
        effects,
        weights,
    )


def _absorb_within(
    matrix: MatrixOut, sample: Sample, periods: Codes, effects: Sequence[Effect], weights: Floats, negligible: Array
) -> None:
    """Absorb each effect crossed with the period, which solves all the periods at once."""
    crossed = [
        Absorbed(
            periods.crossed(sample.codes(effect.grouping)),
            [ONES] * effect.intercept + list(map(sample.numbers, effect.slopes)),
        )
        for effect in effects
    ]
    crossed.sort(key=lambda effect: -effect.parameters)
    order, starts = crossed[0].codes.order(), crossed[0].codes.starts()

    def ordered(values: Floats) -> Floats:
        return values[order] if len(values) else values

    absorbed = [
        Absorbed(replace(codes, values=codes.values[order]), list(map(ordered, loadings)))
        for codes, loadings in crossed
    ]
    grouped = np.take(matrix, order, axis=1)
    Absorber(absorbed, starts, ordered(weights)).absorb(grouped, negligible)
    matrix[:, order] = grouped
