"""Two-step efficient GMM (Hansen, 1982) for a linear equation."""

from dataclasses import replace

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.estimators.iv.equations import structural_equation
from emfdsl.estimators.iv.fitting import first_steps, instrumented_estimate, without_leverage
from emfdsl.estimators.iv.model import Instrumented
from emfdsl.estimators.iv.solvers import efficient_gmm, k_class
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.covariance import describe
from emfdsl.language.options import VcovSpec, standard
from emfdsl.results.estimate import Estimate


def fit(design: Design) -> Estimate:
    """Two-step GMM, weighted to be efficient under the spec's errors, which are robust by default."""
    (stages, written), weighting = first_steps(design), design.settings.errors
    start = k_class(stages)
    if weighting.kind in ("nw", "dk") and weighting.lags is None:
        weighting = replace(weighting, lags=structural_equation("", stages, start).covariance(weighting).lags)
    model, solved = Instrumented(stages, start, design.settings.errors), efficient_gmm(stages, weighting)
    estimate = without_leverage(instrumented_estimate("Two-step GMM", model, solved, written))
    weights = "robust" if weighting.kind.startswith("hc") else describe(weighting)
    return replace(estimate, facts=estimate.facts | {"Weight matrix": weights})


register(
    Estimator(
        name="gmm",
        title="Two-step GMM",
        usage="gmm(y ~ x | d ~ z1 + z2), cluster(firm)",
        fit=fit,
        options=standard("robust", "cluster", "nw", "dk", "weights", "offset", errors=VcovSpec("hc1")),
        parts=("effects", "instruments"),
        needs=Needs(drops_singletons=True, partitions="rows"),
    )
)
