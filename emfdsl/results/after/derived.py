"""Results whose coefficients are functions of another result's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from emfdsl.inference.averages import Gradients
from emfdsl.language import limits
from emfdsl.language.options import VcovSpec
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.results.estimate import Derivation, Estimate

if TYPE_CHECKING:
    from emfdsl.results.result import Result


def refuse_too_many(estimates: int) -> None:
    limits.enforce(estimates, limits.TERMS, "estimates", None, "Ask for fewer values, groups or comparisons at once.")


def derived(
    result: "Result", title: str, names: Sequence[str], values: Array, jacobian: Matrix | Gradients, **fields: Any
) -> "Result":
    """With delta-method errors, which `with_errors` can change. `fields` are further ones of its Estimate."""
    refuse_too_many(len(names))
    source = result.estimation
    if isinstance(jacobian, Gradients):
        derivation = Derivation(source, jacobian.coefficients, jacobian)
    else:
        derivation = Derivation(source, jacobian)
    estimate = Estimate(
        title=title,
        names=list(names),
        coefficients=values,
        sandwich=source.sandwich,
        sample=source.sample,
        effects=source.effects,
        error_prefix=source.error_prefix,
        observations=source.observations,
        tests_slopes=False,
        derivation=derivation,
    )
    estimate = replace(estimate, **fields)
    if estimate.has_errors:
        found = derivation.covariance(result.covariance, result.design.errors).naming(names)
    else:
        found = estimate.covariance(VcovSpec())
    return replace(result, estimation=estimate, covariance=found)
