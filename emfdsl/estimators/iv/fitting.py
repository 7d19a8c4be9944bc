"""What 2SLS, LIML and GMM share, from a Design to an Estimate."""

from collections.abc import Callable
from dataclasses import replace

from emfdsl.compiler.design import Design
from emfdsl.errors import SpecError, listed
from emfdsl.estimators.iv import findings, methods
from emfdsl.estimators.iv.equations import in_printed_order, structural_equation
from emfdsl.estimators.iv.model import Instrumented
from emfdsl.estimators.iv.roles import Roles, assign_roles
from emfdsl.estimators.iv.solvers import Structural, k_class
from emfdsl.estimators.iv.stages import Stages
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.results.estimate import Estimate

_METHODS: tuple[Callable[..., object], ...] = (
    methods.first_stage,
    methods.reduced_form,
    methods.anderson_rubin,
    methods.iv_checks,
)


def two_stage_least_squares(design: Design) -> Estimate:
    """Two-stage least squares, with any number of absorbed effects."""
    stages, written = first_steps(design)
    fit = k_class(stages)
    return instrumented_estimate("Two-stage least squares", Instrumented(stages, fit), fit, written)


def first_steps(design: Design) -> tuple[Stages, Roles]:
    """The stages, and the columns as they were written."""
    equation, name = design.equation, design.spec.estimator
    if equation.instruments is None:
        raise SpecError(f"`{name}` needs instruments.", design.spec.span, f"Write `{name}(y ~ x | d ~ z1 + z2)`.")
    workspace = Workspace.of(design, equation.effects)
    written = assign_roles(equation, workspace.sample)
    return Stages.of(workspace, equation.outcome, design.settings.offset, written), written


def instrumented_estimate(title: str, model: Instrumented, fit: Structural, written: Roles) -> Estimate:
    _, endogenous, instruments, notes = model.stages.roles
    estimate = structural_equation(title, model.stages, fit, in_printed_order(written.controls, written.endogenous))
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
        tests=findings.tests,
        findings=findings.findings,
        methods={method.__name__: method for method in _METHODS},
    )


def without_leverage(estimate: Estimate) -> Estimate:
    """2SLS has the leverage of its second stage. The others have none that is agreed on."""
    return replace(estimate, sandwich=replace(estimate.sandwich, leverage=None))
