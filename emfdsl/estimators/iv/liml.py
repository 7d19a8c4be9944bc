"""Limited-information maximum likelihood, and Fuller's (1977) modification."""

from dataclasses import replace

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import SpecError
from emfdsl.estimators.iv.fitting import first_steps, instrumented_estimate, without_leverage
from emfdsl.estimators.iv.model import Instrumented
from emfdsl.estimators.iv.solvers import k_class, liml_excess
from emfdsl.estimators.registry import Estimator, register
from emfdsl.language.arguments import as_number
from emfdsl.language.options import OptionRule, standard
from emfdsl.language.spec import Option
from emfdsl.results.estimate import Estimate


def fit(design: Design) -> Estimate:
    """Limited-information maximum likelihood: less biased than 2SLS under many or weak instruments."""
    (stages, written), fuller = first_steps(design), design.settings.own["fuller"]
    excess = liml_excess(stages) - fuller / stages.df_resid
    solved, title = k_class(stages, excess), f"Fuller({fuller:g})" if fuller else "LIML"
    estimate = without_leverage(instrumented_estimate(title, Instrumented(stages, solved), solved, written))
    return replace(
        estimate, statistics=estimate.statistics | {"kappa": 1 + excess}, shown=estimate.shown | {"kappa": "κ"}
    )


def _read_fuller(option: Option, rule: OptionRule) -> float:
    if (value := as_number(rule.argument(option), "`fuller`")) < 0:
        raise SpecError("`fuller` cannot be negative.", option.span, "1 and 4 are usual.")
    return value


register(
    Estimator(
        name="liml",
        title="Limited-information maximum likelihood",
        usage="liml(y ~ x | d ~ z1 + z2, fuller=1)",
        fit=fit,
        options=(
            OptionRule("fuller", "fuller=1", "Fuller's constant, which gives the estimate moments", _read_fuller, 0.0),
            *standard("iid", "robust", "cluster", "nw", "dk", "weights", "offset"),
        ),
        parts=("effects", "instruments"),
        needs=Needs(drops_singletons=True, partitions="rows"),
    )
)
