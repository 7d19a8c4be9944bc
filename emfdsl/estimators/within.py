"""Least squares on a panel: within entities (fixed effects), in first differences, between entities, and pooled."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EmfError, EstimationError
from emfdsl.estimators import ols
from emfdsl.estimators.entities import (
    LevelsFit,
    entity_and_period,
    entity_and_time,
    entity_means,
    judged_in_levels,
    with_panel_fit,
)
from emfdsl.estimators.iv.stages import Roles, roles_in
from emfdsl.estimators.iv.two_stage import on_transformed
from emfdsl.estimators.linear.fitted import UnknownEffects, linear_fit
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import Rules, Workspace, workspace_on
from emfdsl.estimators.registry import ESTIMATORS, Estimator, Written, register
from emfdsl.inference.resampling import Refitting
from emfdsl.inference.sandwich import EntityUnits, RowUnits
from emfdsl.inference.tests import Test
from emfdsl.language.conventions import REGRESS, XTREG, XTREG_BETWEEN, Twins
from emfdsl.language.nodes import Node
from emfdsl.language.options import OF_REGRESSIONS, RESAMPLED, Settings, choice, in_stata, standard
from emfdsl.language.terms import Effect
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Rows
from emfdsl.numerics.timeline import Timeline
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result

_REMOVED = UnknownEffects("First differences remove the effects", "Use `fitted()` for the changes, or fit `fe(...)`.")


def fit_fixed_effects(design: Design) -> Estimate:
    """Fixed effects: least squares within each entity, each period, or both. Further effects may follow a bar."""
    entity, time = entity_and_period(design)
    groupings = {"entity": [entity], "time": [time], "both": [entity, time]}[design.settings.own["effects"]]
    for grouping in groupings:
        if design.any_sample.codes(grouping).count == len(design.any_sample):
            one = "period" if grouping is entity else "entity"
            raise EstimationError(f"Each `{grouping}` has one {one}, so nothing varies within it.", hint="Fit `y ~ x`.")
    written = design.equation.effects
    own = [next((e for e in written if e.grouping == each and e.intercept), Effect(each)) for each in groupings]
    effects = tuple(dict.fromkeys([*own, *written]))
    absorbed = tuple(each.grouping for each in effects if each.intercept and not design.settings.keeps_singletons)
    sample = design.shared.get(
        ("within", design.any_sample, absorbed), lambda: design.any_sample.without_singletons(absorbed)
    )
    estimate = ols.fit(replace(design, equations=(replace(design.equation, effects=effects),), any_sample=sample))
    if design.equation.instruments:
        estimate = replace(estimate, title="Fixed-effects 2SLS")
    else:
        estimate = replace(estimate, title="Fixed effects", tests=_effects_are_zero)
    return with_panel_fit(estimate, design, LevelsFit.of(estimate, estimate.sample))


def _effects_are_zero(result: Result) -> dict[str, Test]:
    within, fitted = result.estimation.statistics, linear_fit(result.estimation)
    workspace = workspace_on(result.estimation.sample, (), result.design.settings.weights, True)
    pooled = regress("", workspace, fitted.outcome, [INTERCEPT, *fitted.columns]).statistics
    if not (extra := int(pooled["df_resid"] - within["df_resid"])) or not within["sigma"]:
        return {}
    gain = pooled["sigma"] ** 2 * pooled["df_resid"] / within["sigma"] ** 2 - within["df_resid"]
    return {"effects_f": Test("All effects are zero (under iid errors)", gain / extra, extra, within["df_resid"])}


def _fixed_effects_equation(written: Written, settings: Settings) -> str:
    effects = [f"α[{each}]" for each in ("entity", "time") if settings.own["effects"] in (each, "both")]
    return f"{written.outcome} = {written.index(*effects, 'ε', intercept='')}"


@dataclass(frozen=True)
class DifferencesFit:
    sample: Sample
    changes: Floats
    errors: Floats

    def fitted(self) -> pd.Series:
        return self.sample.series(self.changes - self.errors, "fitted")

    def residuals(self) -> pd.Series:
        return self.sample.series(self.errors, "resid")

    def effects(self) -> dict[str, pd.Series]:
        raise EmfError("First differences remove the effects without estimating them.", hint="Use `fe(...)`.")


@dataclass(frozen=True)
class Changes:
    """The rows whose entity has a usable row one period earlier."""

    levels: Sample
    sample: Sample
    previous: Rows  # for each row in levels, that earlier one, or -1

    @classmethod
    def of(cls, design: Design) -> "Changes":
        levels, panel = design.sample, design.sample.panel(f"`{design.spec.estimator}`")
        previous = Timeline(levels.take(panel.entity_ticks), levels.codes(entity_and_time(design)[0])).earlier(1)
        stride = panel.clock.stride
        advice = f" (rows are {stride} apart: number the periods 1, 2, 3)" if stride > 1 else ""
        cause = f"the entity has no usable row one {panel.step} earlier{advice}"
        return cls(levels, levels.without((cause, previous < 0)), previous)

    @property
    def is_kept(self) -> Array:
        return self.previous >= 0

    def of_column(self, node: Node) -> Floats:
        values = self.levels.numbers(node)
        return np.compress(self.is_kept, values - values[self.previous])

    def workspace(self, design: Design, effects: tuple[Effect, ...] = (), drawn: Rows | None = None) -> Workspace:
        """Of every change, or of those that are drawn."""
        later, earlier, settings = self.sample, self.levels.selected(self.previous[self.is_kept]), design.settings
        if drawn is not None:
            later, earlier = later.selected(drawn), earlier.selected(drawn)
        return Workspace(later, effects, settings.weights, False, less=earlier, rules=Rules.of(settings))


def fit_differences(design: Design) -> Estimate:
    """Least squares, with no intercept, on each entity's changes from one period to the next; 2SLS with instruments."""
    equation, changes, entity = design.equation, Changes.of(design), entity_and_time(design)[0]
    roles = roles_in(equation, levels := changes.levels, constant_absorbed=True)
    estimate = on_transformed("First differences", design, changes.workspace(design), roles)
    in_levels = LevelsFit.of(estimate, levels)
    rows = DifferencesFit(changes.sample, changes.of_column(equation.outcome), linear_fit(estimate).solution.residuals)
    index = replace(estimate.indices[0], any_sample=levels, absorbed=_REMOVED)
    estimate = replace(estimate, rows=rows, indices=(index,))
    if equation.instruments:
        refit = partial(_on_drawn_changes, design, changes, roles)
        estimate = replace(estimate, refitting=Refitting(RowUnits(changes.sample), len(changes.sample), refit))
    estimate = judged_in_levels(
        estimate, entity, partial(in_levels.refitted, (Effect(entity),), design.settings.weights)
    )
    estimate = with_panel_fit(estimate, design, in_levels)
    return replace(estimate, shown={"r2": "Raw R² of changes", **estimate.shown})


def _on_drawn_changes(design: Design, changes: Changes, roles: Roles, drawn: Rows, copies: Rows) -> dict[str, float]:
    found = on_transformed("", design, changes.workspace(design, (), drawn), roles)
    return dict(zip(found.names, found.coefficients, strict=True))


def _differences_equation(written: Written, settings: Settings) -> str:
    return f"Δ{written.outcome} = {written.index('Δε', intercept='', term='β{j}·Δ{name}')}"


class _Means(Workspace):
    """A row for each entity."""

    def __init__(self, sample: Sample, entities: Codes, weighted_by: Node | None, has_constant: bool) -> None:
        weights = sample.weights(weighted_by)
        super().__init__(sample, (), weighted_by, has_constant, lambda _, x: entity_means(x, entities, weights))
        self.weights = entity_means([weights], entities)[0] if weighted_by else weights


def fit_between(design: Design) -> Estimate:
    """Least squares on the entities' means, with each entity counting equally, or by its mean weight."""
    equation, sample = design.equation, design.sample
    entities = sample.codes(entity := entity_and_time(design)[0])
    if entities.count < 2:
        raise EstimationError(f"`be` compares entities, and there is only one `{entity}`.", hint="Fit `y ~ x`.")
    columns, notes = lay_out(equation.terms, sample)
    workspace = _Means(sample, entities, design.settings.weights, equation.terms.intercept)
    estimate = regress("Between entities", workspace, equation.outcome, columns)
    in_levels = LevelsFit.of(estimate, sample)
    estimate = replace(
        estimate,
        sandwich=replace(estimate.sandwich, units=EntityUnits(RowUnits(sample), entities)),
        notes=notes + estimate.notes,
        rows=in_levels,
        observations=None if design.settings.conventions.between_counts_rows else entities.count,
    )
    return with_panel_fit(estimate, design, in_levels)


def _between_equation(written: Written, settings: Settings) -> str:
    return f"mean({written.outcome}) = {written.index('ε', term='β{j}·mean({name})')}, with a row for each entity"


def fit_pooled(design: Design) -> Estimate:
    """Least squares on all rows alike. Where a panel is declared, the three panel R² come with it."""
    estimate = ols.fit(design)
    estimate = replace(estimate, title="Pooled " + estimate.title[0].lower() + estimate.title[1:])
    if len(design.scope.declared_panel_keys) < 2 or design.equation.effects or design.settings.offset is not None:
        return estimate
    if estimate.sample.codes(entity_and_time(design)[0]).missing:
        return estimate
    return with_panel_fit(estimate, design, LevelsFit.of(estimate, estimate.sample))


register(
    Estimator(
        name="fe",
        title="Fixed effects",
        usage="fe(y ~ x, effects=both), cluster(firm)",
        fit=fit_fixed_effects,
        options=(
            choice("effects", ("entity", "time", "both"), "which effects are absorbed"),
            *standard("iid", "robust", "cluster", "wild", *OF_REGRESSIONS),
            in_stata(Twins(XTREG, XTREG)),
        ),
        parts=("effects", "instruments"),
        needs=Needs(panel=True, partitions="entity"),
        equation=_fixed_effects_equation,
    )
)


register(
    Estimator(
        name="fd",
        title="First differences",
        usage="fd(y ~ x), cluster(firm)",
        fit=fit_differences,
        options=(
            *standard("iid", "robust", "cluster", "wild", "nw", "dk", "conley", *RESAMPLED, "weights", "collinearity"),
            in_stata(Twins(REGRESS)),
        ),
        parts=("instruments",),
        needs=Needs(panel=True),
        equation=_differences_equation,
    )
)


register(
    Estimator(
        name="be",
        title="Between entities",
        usage="be(y ~ x)",
        fit=fit_between,
        options=(*standard("iid", "robust", "cluster", *RESAMPLED, "weights"), in_stata(Twins(XTREG_BETWEEN))),
        needs=Needs(panel=True),
        equation=_between_equation,
    )
)


register(replace(ESTIMATORS["ols"], name="pooled", title="Pooled least squares", usage="pooled(y ~ x)", fit=fit_pooled))
