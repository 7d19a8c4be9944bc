"""First differences."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EmfError
from emfdsl.estimators.equations import Written
from emfdsl.estimators.linear.indices import UnknownEffects
from emfdsl.estimators.linear.regression import linear_fit, regress
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.panel.entities import LevelsFit, entity_and_time, judged_in_levels, with_panel_fit
from emfdsl.estimators.registry import Estimator, register
from emfdsl.language.nodes import Node
from emfdsl.language.options import Settings, standard
from emfdsl.language.terms import Effect, Grouping
from emfdsl.numerics.jit import Floats
from emfdsl.numerics.timeline import Timeline
from emfdsl.results.estimate import Estimate

_REMOVED = UnknownEffects("First differences remove the effects", "Use `fitted()` for the changes, or fit `fe(...)`.")


@dataclass(frozen=True)
class _DifferencesFit:
    sample: Sample
    changes: Floats
    errors: Floats

    def fitted(self) -> pd.Series:
        return self.sample.series(self.changes - self.errors, "fitted")

    def residuals(self) -> pd.Series:
        return self.sample.series(self.errors, "resid")

    def effects(self) -> dict[str, pd.Series]:
        raise EmfError("First differences remove the effects without estimating them.", hint="Use `fe(...)`.")


def fit(design: Design) -> Estimate:
    """Least squares, with no intercept, on each entity's changes from one period to the next."""
    equation, levels, entity = design.equation, design.sample, entity_and_time(design)[0]
    entities, panel = levels.codes(entity), levels.panel("`fd`")
    previous = Timeline(levels.take(panel.entity_ticks), entities).earlier(1)
    advice = f" (rows are {panel.clock.stride} apart: number the periods 1, 2, 3)" * (panel.clock.stride > 1)
    sample = levels.without((f"the entity has no usable row one {panel.step} earlier{advice}", previous < 0))
    columns, notes = lay_out(equation.terms, levels, constant_absorbed=True)
    workspace = Workspace(
        sample, (), design.settings.weights, has_constant=False, less=levels.selected(previous[previous >= 0])
    )
    estimate = regress("First differences", workspace, equation.outcome, columns)
    in_levels, outcome = LevelsFit.of(estimate, levels), levels.numbers(equation.outcome)
    changes = np.compress(previous >= 0, outcome - outcome[previous])
    rows = _DifferencesFit(sample, changes, linear_fit(estimate).solution.residuals)
    index = replace(estimate.indices[0], sample=levels, absorbed=_REMOVED)
    estimate = replace(estimate, notes=notes + estimate.notes, rows=rows, indices=(index,))
    estimate = judged_in_levels(estimate, entity, partial(_within, in_levels, entity, design.settings.weights))
    estimate = with_panel_fit(estimate, design, in_levels)
    return replace(estimate, shown={"r2": "Raw R² of changes", **estimate.shown})


def _within(fitted: LevelsFit, entity: Grouping, weights: Node | None) -> Estimate:
    workspace = Workspace(fitted.sample, (Effect(entity),), weights, has_constant=True)
    return regress("", workspace, fitted.outcome, fitted.columns)


def _equation(written: Written, settings: Settings) -> str:
    return f"Δ{written.outcome} = {written.index('Δε', intercept='', term='β{j}·Δ{name}')}"


register(
    Estimator(
        name="fd",
        title="First differences",
        usage="fd(y ~ x), cluster(firm)",
        fit=fit,
        options=standard("iid", "robust", "cluster", "wild", "nw", "dk", "weights"),
        needs=Needs(panel=True),
        equation=_equation,
    )
)
