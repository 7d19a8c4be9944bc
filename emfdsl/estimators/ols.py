"""Ordinary and weighted least squares. A workspace prepares the columns, and `regress` fits them."""

from dataclasses import replace

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.estimators.iv.two_stage import two_stage_least_squares
from emfdsl.estimators.linear.forecasts import hodrick_beside, out_of_sample
from emfdsl.estimators.linear.regression import regress
from emfdsl.estimators.linear.workspace import workspace_of
from emfdsl.estimators.registry import Estimator, register
from emfdsl.language.conventions import IVREGHDFE, IVREGRESS, REGHDFE, REGRESS, Twins
from emfdsl.language.options import OF_REGRESSIONS, in_stata, standard
from emfdsl.postestimation.estimate import Estimate


def fit(design: Design) -> Estimate:
    """Least squares, with any number of absorbed effects; 2SLS with instruments. A bare formula means this."""
    equation, settings = design.equation, design.settings
    if equation.instruments:
        return two_stage_least_squares(design)
    workspace = workspace_of(design, equation.effects)
    columns, notes = lay_out(equation.terms, workspace.sample, workspace.effects.span_constant)
    title = "Least squares" if settings.analytic_weights is None else "Weighted least squares"
    estimate = regress(title, workspace, equation.outcome, columns, settings.offset)
    methods = estimate.methods | {"out_of_sample": out_of_sample}
    return replace(estimate, notes=notes + estimate.notes, methods=methods, extras=hodrick_beside)


register(
    Estimator(
        name="ols",
        title="Least squares",
        usage="y ~ x1 + x2 | firm + year, cluster(firm)",
        fit=fit,
        options=(
            *standard("iid", "robust", "cluster", "wild", "hodrick", *OF_REGRESSIONS, "offset"),
            in_stata(Twins(REGRESS, REGHDFE, IVREGRESS, IVREGHDFE)),
        ),
        parts=("effects", "instruments"),
        needs=Needs(drops_singletons=True, partitions="rows"),
    )
)
