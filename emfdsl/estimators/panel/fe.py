"""The within estimator."""

from dataclasses import replace

from emfdsl.compiler.columns import INTERCEPT
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError
from emfdsl.estimators import ols
from emfdsl.estimators.equations import Written
from emfdsl.estimators.linear.regression import linear_fit, regress
from emfdsl.estimators.linear.workspace import workspace_on
from emfdsl.estimators.panel.entities import LevelsFit, entity_and_period, with_panel_fit
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.tests import Test
from emfdsl.language.options import Settings, choice, standard
from emfdsl.language.terms import Effect
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result


def fit(design: Design) -> Estimate:
    """Fixed effects: least squares within each entity, each period, or both. Further effects may follow a bar."""
    entity, time = entity_and_period(design)
    groupings = {"entity": [entity], "time": [time], "both": [entity, time]}[design.settings.own["effects"]]
    for grouping in groupings:
        if design.sample.codes(grouping).count == len(design.sample):
            one = "period" if grouping is entity else "entity"
            raise EstimationError(f"Each `{grouping}` has one {one}, so nothing varies within it.", hint="Fit `y ~ x`.")
    written = design.equation.effects
    added = [Effect(each) for each in groupings if not any(e.grouping == each and e.intercept for e in written)]
    effects = (*added, *written)
    absorbed = tuple(effect.grouping for effect in effects if effect.intercept)
    sample = design.shared.get(("within", design.sample, absorbed), lambda: design.sample.without_singletons(absorbed))
    estimate = ols.fit(replace(design, equations=(replace(design.equation, effects=effects),), sample=sample))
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


def _equation(written: Written, settings: Settings) -> str:
    effects = [f"α[{each}]" for each in ("entity", "time") if settings.own["effects"] in (each, "both")]
    return f"{written.outcome} = {written.index(*effects, 'ε', intercept='')}"


register(
    Estimator(
        name="fe",
        title="Fixed effects",
        usage="fe(y ~ x, effects=both), cluster(firm)",
        fit=fit,
        options=(
            choice("effects", ("entity", "time", "both"), "which effects are absorbed"),
            *standard("iid", "robust", "cluster", "wild", "nw", "dk", "weights"),
        ),
        parts=("effects", "instruments"),
        needs=Needs(panel=True, partitions="entity"),
        equation=_equation,
    )
)
