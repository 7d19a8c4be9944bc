"""Why rows cannot be used: each cause, with a mask over the table."""

import math

import numpy as np

from emfdsl.data.labels import Labels
from emfdsl.errors import DataError
from emfdsl.expressions.records import is_clock_call, is_group_call, uses_clock
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.values import Basis, Factor
from emfdsl.language.nodes import Name, Node, label
from emfdsl.numerics.jit import Array, Floats

Exclusion = tuple[str, Array]


def failing_where(scope: Scope) -> list[Exclusion]:
    if (truth := scope.where_truth) is None:
        return []
    return [(outside(scope.plan.where), truth == 0), (undecided(scope.plan.where), np.isnan(truth))]


def undecided(where: Node | None) -> str:
    return f"where({where}) cannot be judged, as a value in it is missing"


def outside(where: Node | None) -> str:
    return f"outside where({where})"


def missing_group(scope: Scope, node: Node) -> list[Exclusion]:
    codes = scope.labels(node).codes
    return [(f"`{label(node)}` is missing", codes.values < 0)] if codes.missing else []


def unusable_value(scope: Scope, node: Node) -> list[Exclusion]:
    value = scope.value(node)
    if isinstance(value, Labels | Factor):
        return missing_group(scope, node)
    with np.errstate(all="ignore"):
        columns = value.columns if isinstance(value, Basis) else [scope.numbers(node)]
        if math.isfinite(sum(float(column.sum()) for column in columns)):  # the quickest test that all is well
            return []
        values: Floats = sum(columns[1:], columns[0])
    missing = "is missing" if isinstance(node, Name) else "is missing or undefined"
    if uses_clock(node):
        missing += f" ({_why_no_neighbour(scope, node)})"
    masks = {missing: np.isnan(values), "is infinite": np.isinf(values)}
    return [(f"`{label(node)}` {cause}", mask) for cause, mask in masks.items() if mask.any()]


def unusable_weight(scope: Scope, node: Node) -> list[Exclusion]:
    weights = scope.numbers(node)
    negative = (weights < 0) & np.isfinite(weights)
    if count := np.count_nonzero(negative if scope.passes_where is None else negative & scope.passes_where):
        hint = f"Use `abs({node})` if the sign is only a flag, or leave those rows out with `where({node} > 0)`."
        raise DataError(f"The weight `{node}` is negative in {count:,} of the rows.", node.span, hint)
    zero = weights == 0
    return unusable_value(scope, node) + [(f"the weight `{label(node)}` is zero", zero)] * bool(zero.any())


def _why_no_neighbour(scope: Scope, node: Node) -> str:
    panel = scope.panel(str(node))
    reasons = [f"a step is one {panel.clock.step}, and a gap gives no value"]
    if (stride := panel.clock.stride) > 1:
        reasons.append(f"rows are {stride} steps apart, so write `lag(x, {stride})`")
    reached = [part for call in filter(is_clock_call, node.walk()) for part in call.walk() if is_group_call(part)]
    if scope.plan.where and reached:
        reasons.append(f"`{reached[0]}` may have none outside `where`, so put the lag inside it")
    return "; ".join(reasons)
