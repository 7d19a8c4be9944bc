"""The estimator `did`: its options, and the choice among its methods."""

import math
from collections.abc import Callable

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import SpecError, listed
from emfdsl.estimators.did.cs import CallawaySantAnna
from emfdsl.estimators.did.dcdh import Switchers
from emfdsl.estimators.did.methods import fitted
from emfdsl.estimators.did.study import Study
from emfdsl.estimators.did.sunab import SunAbraham
from emfdsl.estimators.did.treatment import Treatment
from emfdsl.estimators.did.twfe import TwoWayFixedEffects
from emfdsl.estimators.registry import Estimator, register
from emfdsl.language.arguments import as_integer
from emfdsl.language.options import BY_ENTITY, OptionRule, Settings, choice, standard, whole_number
from emfdsl.language.spec import Option, Spec
from emfdsl.results.estimate import Estimate

_METHODS: dict[str, Callable[[Treatment], Study]] = {
    "cs": CallawaySantAnna,
    "dcdh": Switchers,
    "sunab": SunAbraham,
    "twfe": TwoWayFixedEffects,
}
_MODELS = {
    "cs": "each cohort's change since before treatment, less its controls'; averaged over time, then across cohorts",
    "dcdh": "the change of entities that switch, less that of those that stay as they were; averaged over switches",
    "sunab": "effects of entities, periods, and each cohort in each period; the last averaged over treated rows",
    "twfe": "least squares on the treatment, with effects of entities and periods",
}
_ONLY_FOR = {
    "control": ["cs"],
    "adjust": ["cs"],
    "base": ["cs"],
    "anticipation": ["cs", "sunab"],
    "window": ["cs", "sunab", "twfe"],
    "placebos": ["dcdh"],
    **{name: ["twfe"] for name in ("iid", "robust", "wild")},
}


def fit(design: Design) -> Estimate:
    """Difference in differences: the average effect of a treatment on the treated.

    The first term is the treatment: a 0/1 column, or `cohort(first_treated)`. The others are covariates.
    `aggregate` gives the effects by event time, cohort or period.
    """
    return fitted(_METHODS[design.settings.own["method"]](Treatment.of(design)))


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    method = settings.own["method"]
    for option in spec.options:
        if method not in (users := _ONLY_FOR.get(option.name, [method])):
            hint = f"Remove it. It belongs to {listed(f'`method={user}`' for user in users)}."
            raise SpecError(f"`method={method}` does not use `{option.name}`.", option.span, hint)
    if method != "twfe" and (effects := spec.formulas[0].effects):
        hint = "Entities and periods are allowed for already. Only `method=twfe` absorbs more."
        raise SpecError(f"`method={method}` does not take effects.", effects.span, hint)
    errors = {"Standard errors": "clustered by entity"} if settings.errors == BY_ENTITY else {}
    return {"Model": _MODELS[method], **errors}


def _read_window(option: Option, rule: OptionRule) -> tuple[int, int]:
    ends = [as_integer(node, "An end of the window") for node in rule.arguments(option)]
    if len(ends) != 2 or not ends[0] < 0 <= ends[1]:
        raise SpecError("A window runs from before treatment to after.", option.span, f"Write `{rule.usage}`.")
    return ends[0], ends[1]


register(
    Estimator(
        name="did",
        title="Difference in differences",
        usage="did(y ~ cohort(first_treated) + x), panel(firm, year)",
        fit=fit,
        options=(
            choice("method", list(_METHODS), "Callaway-Sant'Anna, switchers, Sun-Abraham or two-way fixed effects"),
            choice("control", ["never", "notyet"], "the controls: entities never treated, or not yet"),
            choice("adjust", ["dr", "reg", "ipw"], "for covariates: doubly robust, regression alone or weights alone"),
            choice("base", ["varying", "universal"], "placebos start one period back, or at the last untreated one"),
            whole_number("anticipation", 1, 0, "the periods by which effects may precede treatment", 0),
            OptionRule("window", "window=[-5, 5]", "the event study's span", _read_window, (-math.inf, math.inf)),
            whole_number("placebos", 3, 1, "the periods before a switch to test", 1),
            whole_number("reps", 9999, 99, "draws for the simultaneous bands", 9999, most=10**7),
            whole_number("seed", 1, 0, "the seed of those draws", 1),
            *standard("cluster", "iid", "robust", "wild", "weights", errors=BY_ENTITY),
        ),
        parts=("effects",),
        needs=Needs(panel=True),
        plots=("event", "group", "calendar"),
        describe=_describe,
    )
)
