"""The `xtlogit` estimator."""

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError
from emfdsl.estimators.entities import entity_and_time
from emfdsl.estimators.glm import binary
from emfdsl.estimators.glm.families import LOGIT
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.estimators.xtlogit import conditional, population, random_intercept
from emfdsl.language.options import Settings, choice, standard
from emfdsl.language.spec import Spec
from emfdsl.results.estimate import Estimate

_MODELS = {"re": random_intercept.fit, "fe": conditional.fit, "pa": population.fit}
_ASSUMPTIONS = {
    "re": ", with u normal",
    "fe": ", with α conditioned out",
    "pa": ", with one correlation within entities",
}


def fit(design: Design) -> Estimate:
    """Logit for a panel: with random intercepts, conditional on fixed effects, or averaged over the population."""
    entity, model = entity_and_time(design)[0], design.settings.own["model"]
    if design.sample.codes(entity).sizes.max() < 2:
        raise EstimationError(f"Each `{entity}` has one period, so nothing varies within it.", hint="Use `logit(...)`.")
    estimate = _MODELS[model](design)
    if estimate.statistics["entities"] < 2:
        raise EstimationError(f"`xtlogit` needs several entities, and has one `{entity}`.", hint="Use `logit(...)`.")
    return estimate


def _equation(written: Written, settings: Settings) -> str:
    index = {
        "re": written.index("u[entity]"),
        "fe": written.index("α[entity]", intercept=""),
        "pa": written.index(),
    }[model := settings.own["model"]]
    return LOGIT.equation(written.outcome, index) + _ASSUMPTIONS[model]


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    return {"Standard errors": "clustered by entity"} if settings.errors.kind.startswith("hc") else {}


register(
    Estimator(
        name="xtlogit",
        title="Panel logit",
        usage="xtlogit(y ~ x + C(year), model=fe), robust",
        fit=fit,
        options=(
            choice("model", tuple(_MODELS), "random-intercept, conditional or population-averaged"),
            *standard("iid", "robust", "cluster", "offset"),
        ),
        needs=Needs(panel=True),
        plots=tuple(binary.PLOTS),
        equation=_equation,
        describe=_describe,
    )
)
