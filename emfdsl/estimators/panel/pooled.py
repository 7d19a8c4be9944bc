"""Pooled least squares."""

from dataclasses import replace

from emfdsl.compiler.design import Design
from emfdsl.estimators import ols
from emfdsl.estimators.panel.entities import LevelsFit, entity_and_time, with_panel_fit
from emfdsl.estimators.registry import ESTIMATORS, register
from emfdsl.results.estimate import Estimate


def fit(design: Design) -> Estimate:
    """Least squares on all rows alike. Where a panel is declared, the three panel R² come with it."""
    estimate = ols.fit(design)
    estimate = replace(estimate, title="Pooled " + estimate.title[0].lower() + estimate.title[1:])
    if len(design.scope.declared_panel_keys) < 2 or design.equation.effects or design.settings.offset is not None:
        return estimate
    if estimate.sample.codes(entity_and_time(design)[0]).missing:
        return estimate
    return with_panel_fit(estimate, design, LevelsFit.of(estimate, estimate.sample))


register(replace(ESTIMATORS["ols"], name="pooled", title="Pooled least squares", usage="pooled(y ~ x)", fit=fit))
