"""The estimators with instruments: 2SLS, LIML with Fuller's (1977) modification, and Hansen's (1982) two-step GMM."""

from dataclasses import replace

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import SpecError, listed
from emfdsl.estimators.iv import postestimation
from emfdsl.estimators.iv.equations import (
    Structural,
    efficient_gmm,
    in_printed_order,
    k_class,
    liml_excess,
    structural_equation,
)
from emfdsl.estimators.iv.postestimation import Instrumented
from emfdsl.estimators.iv.stages import Roles, Stages, roles_in
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import AnyWorkspace, workspace_of
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.covariance import describe
from emfdsl.language.arguments import as_number
from emfdsl.language.conventions import IVREGRESS, Twins, UnknownRuleError
from emfdsl.language.options import OF_REGRESSIONS, OptionRule, VcovSpec, in_stata, standard
from emfdsl.language.spec import Option
from emfdsl.postestimation.estimate import Estimate


def two_stage_least_squares(design: Design) -> Estimate:
    """Two-stage least squares, with any number of absorbed effects."""
    stages, written = _first_steps(design)
    fit = k_class(stages)
    return _instrumented_estimate(design, "Two-stage least squares", Instrumented(stages, fit), fit, written)


def on_transformed(title: str, design: Design, workspace: AnyWorkspace, roles: Roles) -> Estimate:
    """Least squares, or with instruments 2SLS, on columns that are differenced or quasi-demeaned."""
    outcome = design.equation.outcome
    if design.equation.instruments is None:
        estimate = regress(title, workspace, outcome, roles.controls)
        return replace(estimate, notes=roles.notes + estimate.notes)
    fit = k_class(stages := Stages.of(workspace, outcome, None, roles))
    estimate = _instrumented_estimate(design, f"{title} 2SLS", Instrumented(stages, fit), fit, roles)
    # The others would give regressions whose rows and spec are those in levels.
    return replace(estimate, methods={"anderson_rubin": postestimation.anderson_rubin})


def fit_liml(design: Design) -> Estimate:
    """Limited-information maximum likelihood: less biased than 2SLS under many or weak instruments."""
    (stages, written), fuller = _first_steps(design), design.settings.own["fuller"]
    if fuller and design.settings.conventions.command:
        raise UnknownRuleError("Stata's `ivregress` has no Fuller estimator.", hint="Remove `conventions(stata)`.")
    excess = liml_excess(stages) - fuller / stages.df_resid
    solved, title = k_class(stages, excess), f"Fuller({fuller:g})" if fuller else "LIML"
    estimate = _without_leverage(_instrumented_estimate(design, title, Instrumented(stages, solved), solved, written))
    statistics = estimate.statistics | {"kappa": 1 + excess}
    return replace(estimate, statistics=statistics, shown=estimate.shown | {"kappa": "κ"})


def fit_gmm(design: Design) -> Estimate:
    """Two-step GMM, weighted to be efficient under the spec's errors, which are robust by default."""
    (stages, written), weighting = _first_steps(design), design.settings.errors.analytic
    start = k_class(stages)
    if weighting.kind in ("nw", "dk") and weighting.lags is None:
        weighting = replace(weighting, lags=structural_equation("", stages, start).covariance(weighting).lags)
    model, solved = Instrumented(stages, start, design.settings.errors.analytic), efficient_gmm(stages, weighting)
    estimate = _without_leverage(_instrumented_estimate(design, "Two-step GMM", model, solved, written))
    weights = "robust" if weighting.kind.startswith("hc") else describe(weighting)
    return replace(estimate, facts=estimate.facts | {"Weight matrix": weights})


def _first_steps(design: Design) -> tuple[Stages, Roles]:
    """The stages, and the columns as they were written."""
    equation, name = design.equation, design.spec.estimator
    if equation.instruments is None:
        raise SpecError(f"`{name}` needs instruments.", design.spec.span, f"Write `{name}(y ~ x | d ~ z1 + z2)`.")
    workspace = workspace_of(design, equation.effects)
    written = roles_in(equation, workspace.sample, workspace.effects.span_constant)
    return Stages.of(workspace, equation.outcome, design.settings.offset, written), written


def _instrumented_estimate(
    design: Design, title: str, model: Instrumented, fit: Structural, written: Roles
) -> Estimate:
    _, endogenous, instruments, notes = model.stages.roles
    columns = in_printed_order(written.controls, written.endogenous)
    estimate = structural_equation(title, model.stages, fit, columns, design.settings.conventions)
    strength = {"first_stage_f": "First-stage F"} if len(endogenous) == 1 else {"kleibergen_paap": "Kleibergen-Paap F"}
    return replace(
        estimate,
        shown={name: text for name, text in estimate.shown.items() if name != "adj_r2"} | strength,
        notes=notes + estimate.notes,
        facts={
            "Instrumented": listed(column.name for column in endogenous),
            "Instruments": listed(column.name for column in instruments),
        },
        details=model,
        tests=postestimation.tests,
        extras=postestimation.instrument_report,
        methods=postestimation.METHODS,
    )


def _without_leverage(estimate: Estimate) -> Estimate:
    """2SLS has the leverage of its second stage. The others have none that is agreed on."""
    return replace(estimate, sandwich=replace(estimate.sandwich, leverage=None))


def _read_fuller(option: Option, rule: OptionRule) -> float:
    if (value := as_number(rule.argument(option), "`fuller`")) < 0:
        raise SpecError("`fuller` cannot be negative.", option.span, "1 and 4 are usual.")
    return value


register(
    Estimator(
        name="liml",
        title="Limited-information maximum likelihood",
        usage="liml(y ~ x | d ~ z1 + z2, fuller=1)",
        fit=fit_liml,
        options=(
            OptionRule("fuller", "fuller=1", "Fuller's constant, which gives the estimate moments", _read_fuller, 0.0),
            *standard("iid", "robust", "cluster", *OF_REGRESSIONS, "offset"),
            in_stata(Twins(instruments=IVREGRESS)),
        ),
        parts=("effects", "instruments"),
        needs=Needs(drops_singletons=True, partitions="rows"),
    )
)


register(
    Estimator(
        name="gmm",
        title="Two-step GMM",
        usage="gmm(y ~ x | d ~ z1 + z2), cluster(firm)",
        fit=fit_gmm,
        options=(
            *standard("robust", "cluster", *OF_REGRESSIONS, "offset", errors=VcovSpec("hc1")),
            in_stata(Twins(instruments=IVREGRESS)),
        ),
        parts=("effects", "instruments"),
        needs=Needs(drops_singletons=True, partitions="rows"),
    )
)
