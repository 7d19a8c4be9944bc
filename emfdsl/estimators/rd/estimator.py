"""`rd` and `rk`, and what their summaries add: each side's rows, and a fuzzy design's two stages."""

from dataclasses import replace

import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.errors import EmfError, listed
from emfdsl.estimators.rd.checks import CHECKS, PLOTS
from emfdsl.estimators.rd.effect import NAMES, Model, model_of
from emfdsl.estimators.rd.options import OF_JUMPS, OF_KINKS, OF_SELECTION, SELECTORS, Plan
from emfdsl.estimators.rd.sides import describe_errors
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.sandwich import Sandwich
from emfdsl.language.nodes import Node, label, unchained
from emfdsl.language.options import Settings, read_options
from emfdsl.language.parser import parse_items
from emfdsl.language.spec import Spec, as_option
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.results.result import Result

_WEAK = 10  # the rule of thumb of Staiger and Stock (1997)
_FEW_CLUSTERS = 20


def _extras(result: Result) -> Extras:
    model, settings = model_of(result), result.design.settings
    plan, statistics, tables, notes = model.plan, {}, {"Each side of the cutoff": _sides(model)}, []
    if not plan.given and settings.errors != plan.errors:
        notes.append(
            f"The bandwidth is the one chosen for the errors that the model was fitted with "
            f"({describe_errors(plan.errors)}). For the one that suits these errors, put them in the spec."
        )
    if (fewest := min(result.covariance.clusters.values(), default=_FEW_CLUSTERS)) < _FEW_CLUSTERS:
        notes.append(f"Only {fewest} clusters lie near the cutoff. With so few, z tests reject too often.")
    if plan.treatment is not None:
        outcome, treatment = (model.fit.change_in(j).tidy(settings.errors, settings.level) for j in range(2))
        tables[f"First stage: {model.columns[1].name}"] = treatment
        tables[f"Reduced form: {model.columns[0].name}"] = outcome
        strength = float(treatment["statistic"]["robust"]) ** 2
        statistics = {"first_stage": float(treatment["estimate"]["conventional"]), "first_stage_f": strength}
        if strength < _WEAK:
            notes.append(
                f"The first stage is weak: the {plan.change} in `{model.columns[1].name}` has a robust F of "
                f"{strength:.2f}, under {_WEAK}. The ratio and its interval may mislead; rely on the reduced form."
            )
    lines = ["Report the conventional estimate, with the robust p-value and interval."]
    return Extras(statistics, tables, lines, notes)


def _sides(model: Model) -> pd.DataFrame:
    columns = {
        "Rows": [len(side) for side in model.sides],
        "Within bandwidth": model.fit.rows,
        "Bandwidth": model.fit.bandwidths.main,
        "Bias bandwidth": model.fit.bandwidths.bias,
    }
    return pd.DataFrame(columns, [side.name for side in model.sides])


def discontinuity(design: Design) -> Estimate:
    """Regression discontinuity: the jump in the outcome where the running variable reaches the cutoff.

    The first term is the running variable, and the others are covariates. `conventional` is the difference of two
    local polynomials; `robust` is corrected for their bias, and its test and interval are the ones to report.
    """
    return _estimate(design, "discontinuity")


def kink(design: Design) -> Estimate:
    """Regression kink: the change in the outcome's slope where the running variable reaches the cutoff.

    It is `rd` for slopes. `slope_change` divides it by the policy's own change of slope, and `fuzzy` by the
    treatment's.
    """
    return _estimate(design, "kink")


def _estimate(design: Design, kind: str) -> Estimate:
    model = Model.of(design)
    plan, fit, effect = model.plan, model.fit, model.fit.effect()
    statistics = _widths("bandwidth", fit.bandwidths.main) | _widths("bias_bandwidth", fit.bandwidths.bias)
    statistics |= {"rows_below": fit.rows[0], "rows_above": fit.rows[1], "cutoff": plan.cutoff, "p": plan.order}
    widths = {"bandwidth": "Bandwidth"}
    if "bandwidth" not in statistics:
        widths = {"bandwidth_below": "Bandwidth below", "bandwidth_above": "Bandwidth above"}
    return Estimate(
        title=f"{'Sharp' if plan.treatment is None else 'Fuzzy'} regression {kind}",
        names=NAMES,
        coefficients=effect.coefficients,
        sandwich=Sandwich.without_scores(design.sample),
        sample=design.sample,
        statistics=statistics,
        shown=widths | {"rows_below": "Effective N below", "rows_above": "Effective N above"},
        notes=model.notes,
        plots=dict(PLOTS),
        facts={
            "Cutoff": f"{label(design.equation.terms.terms[0][0])} = {plan.cutoff_text}",
            "Covariates": listed(model.covariates),
            **_facts(plan),
        },
        tests_slopes=False,
        details=model,
        extras=_extras,
        methods=CHECKS | ({"first_stage": first_stage, "reduced_form": reduced_form} if plan.treatment else {}),
        own_covariance=effect.covariance,  # the kind of errors decides the residuals, and each side has its correction
    )


def _widths(name: str, pair: tuple[float, float]) -> dict[str, float]:
    return {name: pair[0]} if pair[0] == pair[1] else {f"{name}_below": pair[0], f"{name}_above": pair[1]}


def _facts(plan: Plan) -> dict[str, str]:
    return {
        "Treatment": label(plan.treatment) if plan.treatment else "",
        "Divided by": f"{plan.divisor:g}, the policy's change of slope" if plan.divisor != 1 else "",
        "Local fit": plan.fit_text,
        "Bandwidth": "as given" if plan.given else SELECTORS[plan.selector],
    }


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    plan, (formula,) = Plan.of(spec, settings), spec.formulas
    running, *covariates = unchained(formula.terms, "+")
    model = f"the {plan.change} in {formula.outcome} at {running} = {plan.cutoff_text}"
    if covariates:
        model += f", given {listed(covariates)}"
    return {"Model": model, "Standard errors": describe_errors(settings.errors), **_facts(plan)}


def first_stage(result: Result, endogenous: str | None = None) -> Result:
    treatment = model_of(result).plan.treatment
    assert treatment is not None
    if endogenous not in (None, label(treatment)):
        raise EmfError(f"`{endogenous}` is not this design's treatment.", hint=f"That is `{label(treatment)}`.")
    return _sharp(result, treatment)


def reduced_form(result: Result) -> Result:
    return _sharp(result, result.design.equation.outcome)


def _sharp(result: Result, outcome: Node) -> Result:
    """The sharp design for this outcome, on the same rows and at the same bandwidths."""
    design, bandwidths = result.design, model_of(result).fit.bandwidths
    kept = [each for each in design.spec.options if each.name not in ("fuzzy", "bw", "bias_bw", *OF_SELECTION)]
    main, bias = (below if below == above else [below, above] for below, above in (bandwidths.main, bandwidths.bias))
    spec = replace(design.spec, formulas=(replace(design.spec.formulas[0], outcome=outcome),))
    spec = spec.with_options([*kept, *map(as_option, parse_items(f"bw={main}, bias_bw={bias}"))])
    settings = read_options(spec, result.rules)
    design = replace(design, spec=spec, settings=settings, equations=(replace(design.equation, outcome=outcome),))
    return Result.of(design, (kink if spec.estimator == "rk" else discontinuity)(design), result.rules)


for _name, _title, _fit, _options in [
    ("rd", "Regression discontinuity", discontinuity, OF_JUMPS),
    ("rk", "Regression kink", kink, OF_KINKS),
]:
    _usage = f"{_name}(y ~ running + covariates, cutoff=0)"
    register(Estimator(_name, _title, _usage, _fit, _options, plots=tuple(PLOTS), describe=_describe))
