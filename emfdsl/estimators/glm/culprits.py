"""Naming what predicts an outcome perfectly."""

from collections.abc import Sequence

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EstimationError, listed
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.jit import Array


def moving(columns: Sequence[Column], reach: Array) -> list[Column]:
    """Those that carry a divergence, given how far each one alone moves the index."""
    least = 1e-3 * reach.max(initial=1)
    return [column for column, size in zip(columns, reach, strict=True) if column != INTERCEPT and size > least]


def named(columns: Sequence[Column]) -> str:
    """Several levels of a factor go by its name."""
    by_term: dict[str, list[str]] = {}
    for column in columns:
        by_term.setdefault(":".join(label(part.node) for part in column.parts), []).append(column.name)
    terms = (f"`{names[0] if len(names) == 1 else term}`" for term, names in by_term.items())
    return listed(terms) or "the absorbed effects"


def loss(outcome: Node, culprits: Sequence[Column], sample: Sample, separated: Array) -> tuple[str, Array]:
    """The separated rows for the ledger. A reference level has no column, so it is named apart."""
    cause = f"`{label(outcome)}` is perfectly predicted by {named(culprits)}"
    factors = {x.parts[0].node: x for x in culprits if len(x.parts) == 1 and isinstance(x.parts[0].choice, str)}
    for node, column in factors.items():
        labels = sample.labels(sample.scope.labels(node))
        left = np.bincount(labels.codes.values[~separated], minlength=labels.codes.count)
        lost = [level for level, code in labels.code_of_text.items() if not left[code]]
        if lost and [x.parts[0].choice for x in culprits if x.parts[0].node == node] != lost[:1] * (len(lost) == 1):
            cause += f", where `{column.name.removesuffix(f'[{column.parts[0].choice}]')}` is {listed(lost)}"
    return cause, separated


def no_estimate(outcome: Node, culprits: Sequence[Column]) -> EstimationError:
    cause = f"`{label(outcome)}` is perfectly predicted by {named(culprits)} (separation), so no estimate exists."
    return EstimationError(cause, mend="Remove it, or check whether the outcome was made from it.")


def no_convergence(culprits: Sequence[Column]) -> EstimationError:
    growing = f"the effect of {named(culprits)}" if culprits else "an absorbed effect"
    cause = f"The likelihood reached no maximum: {growing} keeps growing."
    return EstimationError(cause, mend="It predicts the outcome all but perfectly. Remove it, or merge rare levels.")


def separating_alone(columns: Sequence[Column], sample: Sample, y: Array) -> list[Column]:
    """Those with a threshold that parts the zeros from the other outcomes."""

    def separates(x: Array) -> bool:
        low, high = sorted([x[y == 0], x[y != 0]], key=np.mean)
        return bool(low.max() < high.min())

    return [column for column in columns if separates(fill([column], sample)[0])]
