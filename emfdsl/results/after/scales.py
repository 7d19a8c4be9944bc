"""Which indices a model has, and the scales on which they can be read."""

from typing import TYPE_CHECKING

from emfdsl.errors import EmfError, SpecError, suggestion
from emfdsl.expressions.records import record_of, subject_of
from emfdsl.language.nodes import Node
from emfdsl.results.index import Index, Link

if TYPE_CHECKING:
    from emfdsl.results.result import Result


def indices_of(result: "Result", verb: str) -> tuple[Index, ...]:
    if not result.estimation.indices:
        cause = f"This model ({result.estimation.title}) gives no outcome as a function of regressors, so no `{verb}`."
        raise EmfError(cause, hint="Its coefficients can still be used in `test` and `estimate`.")
    return result.estimation.indices


def logarithm_in(node: Node) -> Node | None:
    """The `log(y)` that the expression is, though it be lagged, differenced or winsorized."""
    while record_of(node).keeps_units:
        node = subject_of(node)
    return node if record_of(node).log_base and len(node.children) == 1 else None


def log_base(node: Node) -> float | None:
    return record_of(found).log_base if (found := logarithm_in(node)) else None


def link_for(index: Index, scale: str | None, *others: str) -> Link:
    scales = {"link": Link(), **index.links}
    if scale is not None and scale not in scales:
        raise SpecError(f"This model has no scale `{scale}`.", hint=suggestion(scale, [*scales, *others], "scales"))
    return scales[scale or next(iter(index.links))]


def refuse_joint(index: Index, scale: str | None, what: str) -> None:
    """Errors and averages take each row's mean to be a function of its own index."""
    if groups := link_for(index, scale).groups:
        own = [f'"{name}"' for name, link in {"link": Link(), **index.links}.items() if not link.groups]
        cause = f"On this scale a prediction depends on the other rows of its `{groups[0]}`, and has no {what}."
        raise EmfError(cause, hint=f"Ask for scale={' or '.join(own)}.")
