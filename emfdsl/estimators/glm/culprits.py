"""Naming what predicts an outcome perfectly, or otherwise leaves a likelihood no sensible maximum."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.sample import Sample
from emfdsl.errors import EstimationError, listed
from emfdsl.expressions.records import record_of
from emfdsl.language.nodes import Node, is_call, label
from emfdsl.numerics.jit import Array

_WIDEST_RATES = 15  # in logarithms: rates three million times apart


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
    """The separated rows, by cause. A reference level has no column, so it is named apart."""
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
    return EstimationError(cause, hint="Remove it, or check whether the outcome was made from it.")


def no_convergence(culprits: Sequence[Column], offset: Node | None) -> EstimationError:
    growing = f"the effect of {named(culprits)}" if culprits else "an absorbed effect"
    cause = f"The likelihood reached no maximum: {growing} keeps growing."
    hint = "It predicts the outcome all but perfectly. Remove it, or merge rare levels."
    if offset:
        hint += f" Or the offset `{offset}` is too large: it is added to the index as it is."
    return EstimationError(cause, hint=hint)


def refuse_unlogged_exposure(sample: Sample, outcome: Node, offset: Node) -> None:
    """An offset that implies means far further apart than any positive outcomes are is no logarithm."""
    if any(is_call(part, "I", "log1p") or record_of(part).log_base for part in offset.walk()):
        return
    ends: Array = sample.summed(partial(_ends, outcome, offset), lambda a, b: np.maximum(a, b))
    lowest, highest, least, most = -ends[0], ends[1], -ends[2], ends[3]
    if 0 <= lowest < highest and highest - lowest > math.log(most / least) + _WIDEST_RATES:
        cause = (
            f"The offset `{offset}` runs from {lowest:,.4g} to {highest:,.4g} where `{label(outcome)}` runs from "
            f"{least:,.4g} to {most:,.4g}. An offset is added to the logarithm of the mean, so this is far too wide."
        )
        hint = f"For an exposure write `offset(log({offset}))`. If it is meant as it is, write `offset(I({offset}))`."
        raise EstimationError(cause, offset.span, hint)


def _ends(outcome: Node, offset: Node, sample: Sample) -> Array:
    """Where the outcome is positive: the largest of minus the offset, the offset, minus the outcome and the outcome."""
    y, x = sample.numbers(outcome), sample.numbers(offset)
    return np.array([each.max(where=y > 0, initial=-np.inf) for each in (-x, x, -y, y)])


def separating_alone(columns: Sequence[Column], sample: Sample, y: Array) -> list[Column]:
    """Those with a threshold that parts the zeros from the other outcomes."""

    def separates(x: Array) -> bool:
        low, high = sorted([x[y == 0], x[y != 0]], key=np.mean)
        return bool(low.max() < high.min())

    return [column for column in columns if separates(fill([column], sample)[0])]
