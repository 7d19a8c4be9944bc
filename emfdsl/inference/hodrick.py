"""Hodrick's (1992) 1B errors, which sum the regressors back in time in place of the returns forward."""

import math

import numpy as np

from emfdsl.compiler.sample import in_memory
from emfdsl.errors import EstimationError
from emfdsl.expressions.aggregates import window_of
from emfdsl.expressions.reach import unshifted
from emfdsl.expressions.records import arguments_of
from emfdsl.inference.sandwich import RowUnits, Sandwich, Summing
from emfdsl.language.nodes import Node, Number, Operation, is_call
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.jit import Matrix
from emfdsl.numerics.sums import cross_products
from emfdsl.numerics.timeline import Window


def summed_returns(outcome: Node | None) -> tuple[Node, Window, float] | None:
    """The one-period return, its window and its weight there, if the outcome is a plain sum or mean of them."""
    if outcome is not None and (scaled := _scaled(outcome)):
        parts = summed_returns(scaled[0])
        return parts and (*parts[:2], parts[2] * scaled[1])
    if outcome is not None and is_call(outcome, "lead"):
        inner, lead = unshifted(outcome)
        return inner, Window(lead, lead), 1.0
    if outcome is None or not is_call(outcome, "sum", "mean"):
        return None
    arguments, is_sum = arguments_of(outcome), is_call(outcome, "sum")
    if "window" not in arguments or arguments.keys() - {"x", "window", "min" if is_sum else ""}:
        return None
    length = (window := window_of(arguments)).length
    return (arguments["x"], window, 1.0 if is_sum else 1 / length) if length else None


def _scaled(node: Node) -> tuple[Node, float] | None:
    """What a number multiplies, as in `100 * x / 12`, and that number."""
    if is_call(node, "I"):
        return node.children[0], 1.0
    if not (isinstance(node, Operation) and set(node.operators) <= {"*", "/"}):
        return None
    steps = [("*", node.operands[0]), *node.steps()]
    (sign, rest), *others = [step for step in steps if not isinstance(step[1], Number)] or [("", node)]
    factor = math.prod(
        x.value if each == "*" else 1 / x.value for each, x in steps if isinstance(x, Number) and x.value
    )
    return (rest, factor) if sign == "*" and not others else None


def hodrick_meat(sandwich: Sandwich, errors: VcovSpec) -> Matrix:
    if (parts := summed_returns(errors.outcome)) is None:
        raise EstimationError(
            f"`hodrick` needs each period's return, and `{errors.outcome}` is not written as a window's sum of them.",
            errors.span,
            "Write the outcome in the spec, like `sum(r, window=1:12)`, where `r` is the log return; or use `nw`.",
        )
    assert isinstance(sandwich.units, RowUnits)
    (node, window, share), sample = parts, sandwich.units.sample
    *entity, _ = sample.scope.panel_keys
    if entity and sample.codes(Grouping(tuple(entity))).count > 1:
        raise EstimationError("`hodrick` is for a lone series, and this is a panel.", errors.span, "Use `dk`.")
    sample = in_memory(sample)
    assert isinstance(sandwich.summing, Summing)
    panel, returns = sample.panel("`hodrick`"), sample.scope.numbers(node)
    has_return = np.isfinite(returns) & (panel.entity_ticks >= 0)
    if panel.entity:
        has_return &= panel.entity.codes.values == panel.entity.codes.values[sample.positions[0]]
    if panel.passed_over is not None:
        has_return &= ~panel.passed_over
    ticks, earned = sample.take(panel.entity_ticks), panel.entity_ticks[has_return]
    order = np.argsort(ticks)
    # The rows whose windows hold each return are a run in this order.
    first, end = (np.searchsorted(ticks[order], earned - edge) for edge in (window.last, window.first - 1))
    held, returns = first < end, returns[has_return]
    weights = sandwich.regressors[0].weights
    columns = sandwich.summing.by_unit(sandwich.columns, weights if len(weights) else np.ones(len(sample)))
    running = (np.append(0, np.cumsum(column[order])) for column in columns)
    summed = [each[end[held]] - each[first[held]] for each in running]
    return cross_products(summed, share * (returns[held] - returns[held].mean()))
