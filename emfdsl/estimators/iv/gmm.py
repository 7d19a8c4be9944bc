"""Two-step efficient GMM (Hansen, 1982) for a linear equation."""

from dataclasses import replace

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.estimators.iv.equations import structural_equation
from emfdsl.estimators.iv.fitting import first_steps, instrumented_estimate, without_leverage
from emfdsl.estimators.iv.model import Instrumented, robust_by_default
from emfdsl.estimators.iv.moments import with_chosen_lags
from emfdsl.estimators.iv.solvers import efficient_gmm, k_class
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.covariance import Covariance, describe
from emfdsl.language.options import Errors, Settings, standard
from emfdsl.language.spec import Spec
from emfdsl.results.estimate import Estimate


class _RobustEstimator(Estimator):
    def settings(self, spec: Spec) -> Settings:
        settings = super().settings(spec)
        return replace(settings, errors=robust_by_default(settings.errors))


class _RobustEstimate(Estimate):
    def covariance(self, errors: Errors) -> Covariance:
        return super().covariance(robust_by_default(errors))


def fit(design: Design) -> Estimate:
    """Two-step GMM, weighted to be efficient under the spec's errors, which are robust by default."""
    (stages, written), weighting = first_steps(design), design.settings.errors
    start = k_class(stages)
    if weighting.kind in ("nw", "dk") and weighting.lags is None:
        weighting = with_chosen_lags(weighting, structural_equation("", stages, start).covariance(weighting))
    model, solved = Instrumented(stages, start, design.settings.errors), efficient_gmm(stages, weighting)
    estimate = without_leverage(instrumented_estimate("Two-step GMM", model, solved, written))
    weights = "robust" if weighting.kind.startswith("hc") else describe(weighting)
    return _RobustEstimate(**vars(replace(estimate, facts=estimate.facts | {"Weight matrix": weights})))


register(
    _RobustEstimator(
        name="gmm",
        title="Two-step GMM",
        usage="gmm(y ~ x | d ~ z1 + z2), cluster(firm)",
        fit=fit,
        options=standard("robust", "cluster", "nw", "dk", "weights", "offset"),
        parts=("effects", "instruments"),
        needs=Needs(drops_singletons=True),
    )
)
