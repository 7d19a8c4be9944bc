"""Which indices a model has, and the scales on which they can be read."""

import math
from typing import TYPE_CHECKING

from emfdsl.errors import EmfError, SpecError, suggestion
from emfdsl.language.nodes import Call, Node, is_call
from emfdsl.results.index import Index, Link

if TYPE_CHECKING:
    from emfdsl.results.result import Result

LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}


def indices_of(result: "Result", verb: str) -> tuple[Index, ...]:
    if not result.estimation.indices:
        cause = f"This model ({result.estimation.title}) gives no outcome as a function of regressors, so no `{verb}`."
        raise EmfError(cause, mend="Its coefficients can still be used in `test` and `estimate`.")
    return result.estimation.indices


def logarithm_in(node: Node) -> Call | None:
    """The `log(y)` that the expression is, though it be lagged, differenced or winsorized."""
    while is_call(node, "I", "lag", "lead", "diff", "winsor"):
        node = node.children[0]
    return node if isinstance(node, Call) and node.name in LOG_BASES and len(node.children) == 1 else None


def log_base(node: Node) -> float | None:
    return LOG_BASES[found.name] if (found := logarithm_in(node)) else None


def link_for(index: Index, scale: str | None, *others: str) -> Link:
    scales = {"link": Link(), **index.links}
    if scale is not None and scale not in scales:
        raise SpecError(f"This model has no scale `{scale}`.", mend=suggestion(scale, [*scales, *others], "scales"))
    return scales[scale or next(iter(index.links))]


def refuse_joint(index: Index, scale: str | None, what: str) -> None:
    """Errors and averages take each row's mean to be a function of its own index."""
    if groups := link_for(index, scale).groups:
        own = [f'"{name}"' for name, link in {"link": Link(), **index.links}.items() if not link.groups]
        cause = f"On this scale a prediction depends on the other rows of its `{groups[0]}`, and has no {what}."
        raise EmfError(cause, mend=f"Ask for scale={' or '.join(own)}.")
