"""Results whose coefficients are functions of another result's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from emfdsl.language import limits
from emfdsl.language.options import Errors
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.results.estimate import Derivation, Estimate

if TYPE_CHECKING:
    from emfdsl.results.result import Result


def derived(
    result: "Result", title: str, names: Sequence[str], values: Array, jacobian: Matrix, **fields: Any
) -> "Result":
    """With delta-method errors, which `with_errors` can change. `fields` are further ones of its Estimate."""
    limits.enforce(len(names), limits.TERMS, "estimates", None, "Ask for fewer values, groups or comparisons at once.")
    source = result.estimation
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
        derivation=Derivation(source, jacobian),
    )
    estimate = replace(estimate, **fields)
    found = result.covariance.mapped(jacobian) if estimate.has_errors else estimate.covariance(Errors())
    return replace(result, estimation=estimate, covariance=found)
