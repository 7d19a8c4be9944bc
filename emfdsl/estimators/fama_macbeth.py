"""Fama-MacBeth regressions: one in each period's cross-section, and then the mean of their coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill, lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import AnySample, Sample, in_memory
from emfdsl.data.panel import Panel
from emfdsl.errors import EmfError, EstimationError, counted, listed
from emfdsl.estimators.linear.fitted import UnknownEffects, dropped_columns
from emfdsl.estimators.linear.regression import PERFECT
from emfdsl.estimators.linear.workspace import loadings_of
from emfdsl.estimators.periods import (
    PeriodUnits,
    average_r2,
    cross_sectional_panel,
    gathered_by_period,
    in_periods,
    mean_over_periods,
    means_at,
    over_time,
    periods_in,
)
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.language.nodes import Node
from emfdsl.language.options import RESAMPLED, Settings, standard
from emfdsl.language.terms import Effect
from emfdsl.numerics.absorb import Absorbed, Absorber
from emfdsl.numerics.by_group import run_moments, solve_runs
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Matrix, MatrixOut, Rows
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import LinearPredictor
from emfdsl.results.result import own_table


@dataclass(frozen=True)
class CrossSections:
    """The periods that identify their coefficients."""

    sample: AnySample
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
        sample = in_memory(self.sample)
        return sample.series(sample.numbers(self.outcome) - self.fitted_on(sample), "resid")

    def fitted(self) -> pd.Series:
        sample = in_memory(self.sample)
        return sample.series(self.fitted_on(sample), "fitted")

    def effects(self) -> dict[str, pd.Series]:
        raise EmfError("Any effects are absorbed anew in each period, so they have no single value.")

    def fitted_on(self, part: Sample) -> Floats:
        """For the sample, or for a part of it that has whole periods."""
        periods, times = periods_in(part)
        places = np.searchsorted(self.periods, self.sample.scope.panel("`fm`").periods_of(times))[periods.values]
        matrix = fill([Column.of(self.outcome), *self.columns], part)
        residuals = matrix[:1]
        for values, coefficients in zip(matrix[1:], self.coefficients.T, strict=True):
            residuals -= values * coefficients[places]
        if self.absorbed:
            _absorb_within(residuals, part, periods, self.absorbed, part.weights(self.weights), np.zeros(1))
        return part.numbers(self.outcome) - residuals[0]


def fit(design: Design) -> Estimate:
    """Fama-MacBeth: one regression in each period, then the mean of their coefficients.

    Errors come from how the coefficients vary over time. The default, `iid`, takes the periods as independent: these
    are the errors that a summary calls "Fama-MacBeth". Weights act, and effects are absorbed, within each period.
    """
    equation, sample = design.equation, design.any_sample
    panel = cross_sectional_panel(design)
    constant_absorbed = any(effect.intercept for effect in equation.effects)
    columns, notes = lay_out(equation.terms, sample, constant_absorbed)
    sections = _regress_by_period(design, panel, columns)
    if (count := len(sections.periods)) < 2:
        usable = counted(count, "usable one")
        cause = f"Fama-MacBeth needs at least two periods of `{panel.time_name}`, and has {usable}."
        raise EstimationError(cause, hint="\n".join(sections.sample.notes()) or "For one cross-section, fit `y ~ x`.")
    if sections.columns != [INTERCEPT] and np.isnan(sections.r2).all():
        cause = f"The outcome `{equation.outcome}` does not vary within any period."
        raise EstimationError(cause, equation.outcome.span, "Fit a series over time as `y ~ x, nw`.")
    notes += sections.notes
    if (sections.r2 > 1 - 1e-14).all() and (sections.sizes > len(columns)).all():
        notes.append(PERFECT)
    units = PeriodUnits(panel, sections.periods)
    mean, sandwich = mean_over_periods(sections.coefficients, units)
    names = [column.name for column in sections.columns]
    r2_label = "Average R²" if constant_absorbed or equation.terms.intercept else "Average raw R²"
    dropped = dropped_columns(columns, sections.columns)
    absorbed = UnknownEffects("Each period has its own effects", "Write them as terms.") if equation.effects else None
    return Estimate(
        title="Fama-MacBeth",
        names=names,
        coefficients=mean,
        sandwich=sandwich,
        refitting=units.refitting(partial(means_at, sections.coefficients, names)),
        sample=sections.sample,
        statistics={
            "r2": average_r2(sections.r2),
            "periods": len(sections.periods),
            "average_n": sections.sizes.mean(),
        },
        shown={"periods": "Periods (T)", "average_n": "Average N", "r2": r2_label},
        notes=notes,
        effects={str(effect): sections.sample.codes(effect.grouping).count for effect in equation.effects},
        rows=sections,
        tables={"periods": pd.DataFrame(sections.coefficients, units.index(), names)},
        plots={"periods": over_time},
        error_prefix="Fama-MacBeth",
        indices=(
            LinearPredictor(sections.sample, equation.outcome, sections.columns, dropped=dropped, absorbed=absorbed),
        ),
    )


def _regress_by_period(design: Design, panel: Panel, columns: Sequence[Column]) -> CrossSections:
    sample, weights = design.any_sample, design.settings.weights
    outcome, effects = design.equation.outcome, design.equation.effects
    regressors = [column for column in columns if column != INTERCEPT]
    has_constant = INTERCEPT in columns or any(effect.intercept for effect in effects)
    if INTERCEPT in columns and effects:
        hint = "Write `g[x]`, not `g[[x]]`."
        raise EstimationError("Within periods, varying slopes need their intercepts.", hint=hint)
    solve = partial(_solve, [*regressors, Column.of(outcome)], effects, weights, has_constant)
    periods, solved = gathered_by_period(sample, panel, solve)
    used, notes = _identified_somewhere(regressors, solved.slopes, INTERCEPT in columns)
    kept, slopes = [regressors[j] for j in used], solved.slopes[:, used]
    identified = ~np.isnan(slopes).any(axis=1)
    if not identified.all():
        sample = sample.excluding(_why_skipped(kept, slopes), partial(in_periods, solved.times[~identified]))
    if INTERCEPT in columns:
        kept = [INTERCEPT, *kept]
        slopes = np.column_stack([solved.means[:, -1] - (solved.means[:, used] * slopes).sum(axis=1), slopes])
    return CrossSections(
        sample=sample,
        periods=periods[identified],
        sizes=solved.sizes[identified],
        outcome=outcome,
        columns=kept,
        coefficients=slopes[identified],
        r2=solved.r2[identified],
        notes=notes,
        absorbed=effects,
        weights=weights,
    )


class _Solved(NamedTuple):
    """By period. A slope is missing where its column is collinear."""

    times: Array
    sizes: Rows
    slopes: Matrix
    means: Matrix  # the outcome's last
    r2: Array


def _solve(
    columns: Sequence[Column], effects: tuple[Effect, ...], weights: Node | None, has_constant: bool, sample: Sample
) -> _Solved:
    """The last column on the others."""
    periods, times = periods_in(sample)
    sample, starts = sample.selected(periods.order()), periods.starts()
    matrix, row_weights = fill(columns, sample), sample.weights(weights)
    raw = within = run_moments(matrix, starts, row_weights, centre=has_constant)
    negligible = raw.extent.negligible()
    if effects:
        in_order = Codes(np.repeat(np.arange(periods.count, dtype=np.int32), periods.sizes), periods.sizes)
        _absorb_within(matrix, sample, in_order, effects, row_weights, negligible.min(axis=0))
        within = run_moments(matrix, starts, row_weights, centre=False)
    slopes, squares = solve_runs(matrix, starts, row_weights, within.grams, negligible, list(range(len(columns) - 1)))
    total = raw.extent.spread[:, -1]
    r2 = 1 - squares / np.where(total > negligible[:, -1], total, np.nan)
    return _Solved(times.to_numpy(), periods.sizes, slopes, raw.extent.mean, r2)


def _identified_somewhere(regressors: list[Column], slopes: Matrix, has_intercept: bool) -> tuple[Rows, list[str]]:
    never, notes = np.isnan(slopes).all(axis=0), []
    if never.any():
        names = listed((f"`{regressors[j].name}`" for j in np.flatnonzero(never)), most=200)
        notes.append(f"{names} dropped: in every period, constant or collinear with the other terms.")
    if never.all() and (regressors or not has_intercept):
        hint = "A regressor must vary across entities within a period: a beta does, the market return does not."
        raise EstimationError("No regressor is left to estimate.", hint="\n".join([*notes, hint]))
    return np.flatnonzero(~never), notes


def _why_skipped(columns: list[Column], slopes: Matrix) -> str:
    unidentified = [columns[j] for j in np.flatnonzero(np.isnan(slopes).any(axis=0))]
    cause = f"in {counted(int(np.isnan(slopes).any(axis=1).sum()), 'period')} with too few rows or too little variation"
    cause += f" for {listed(f'`{column.name}`' for column in unidentified)}"
    has_factor = any(part.is_categorical for column in unidentified for part in column.parts)
    return f"{cause} (a factor absorbed as an effect, `y ~ x | g`, costs no periods)" if has_factor else cause


def _absorb_within(
    matrix: MatrixOut, sample: Sample, periods: Codes, effects: Sequence[Effect], weights: Floats, negligible: Array
) -> None:
    """Absorb each effect crossed with the period, which solves all the periods at once."""
    crossed = [Absorbed(periods.crossed(sample.codes(each.grouping)), loadings_of(each, sample)) for each in effects]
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


def _equation(written: Written, settings: Settings) -> str:
    index = written.index("ε", intercept="β0[t]", term="β{j}[t]·{name}")
    return f"{written.outcome} = {index}, in each period t"


register(
    Estimator(
        name="fm",
        title="Fama-MacBeth",
        usage="fm(ret ~ beta + log(size)), nw(6)",
        fit=fit,
        options=standard("iid", "nw", *RESAMPLED, "weights"),
        parts=("effects",),
        needs=Needs(panel=True, partitions="period"),
        plots=("periods",),
        equation=_equation,
    )
)
own_table("periods", "Each period's coefficients in a Fama-MacBeth regression.", "`fm(y ~ x)`")
