"""Sorting rows into portfolios at quantiles of a signal, for `ntile` and for `sorts`."""

import numpy as np

from emfdsl.errors import SpecError
from emfdsl.expressions.records import function
from emfdsl.expressions.scope import Invocation, Scope
from emfdsl.expressions.values import Value
from emfdsl.language.arguments import as_integer, as_number, elements
from emfdsl.language.nodes import Node
from emfdsl.language.terms import read_crossed
from emfdsl.numerics.by_group import bins_of, group_quantiles
from emfdsl.numerics.jit import Array, Floats, Ints, Matrix


def even_shares(portfolios: int) -> Array:
    return np.arange(1, portfolios) / portfolios


def read_shares(written: Node) -> tuple[float, ...]:
    return tuple(sorted({as_number(node, "A breakpoint", 0, 1) for node in elements(written) or [written]}))


def breakpoints(scope: Scope, values: Floats, groups: Ints, count: int, shares: Array, breaks: Node | None) -> Matrix:
    """Groups by shares, from the rows that have a group and meet `breaks`. `bins_of` then sorts every row."""
    if breaks is not None:
        groups = np.where(scope.truth(breaks) == 1, groups, np.int32(-1))
    return group_quantiles(values, groups, count, shares)


def _shares(call: Invocation) -> Array:
    if "at" not in call.arguments:
        portfolios = call.arguments.get("n")
        return even_shares(as_integer(portfolios, "The number of portfolios", 2, 1000) if portfolios else 5)
    if "n" in call.arguments:
        raise SpecError("`n` and `at` both set the breakpoints.", call.node.span, "Keep one of them.")
    return np.array(read_shares(call.arguments["at"]))


def _groups(call: Invocation, known: Scope) -> tuple[Ints, int]:
    """Each row's group among those of the `known` table, or -1, and how many those are."""
    if "by" not in call.arguments:
        return np.zeros(len(call.scope.table), np.int32), 1
    grouping = read_crossed(call.arguments["by"])
    return known.codes_of(call.scope, grouping).astype(np.int32, copy=False), known.codes(grouping).count


def _learn_breakpoints(call: Invocation) -> Matrix:
    values, (groups, count) = call.numbers(), _groups(call, call.scope)
    setters = np.where(call.informative(values), groups, np.int32(-1))
    return breakpoints(call.scope, values, setters, count, _shares(call), call.arguments.get("breaks"))


@function(
    "ntile(x, n=5, by=group, breaks=condition, at=shares)",
    "the portfolio's number from 1, as in `sorts`; a tie with a breakpoint goes lower",
    sees="group",
    learns="distribution",
    learn=_learn_breakpoints,
    varies="opaquely",
)
def _ntile(call: Invocation) -> Value:
    scope, values = call.scope, call.numbers()
    bins = bins_of(values, _groups(call, scope.origin)[0], call.learnt)
    if scope.parent and (bins < 0).any():  # a group that the fitted table lacks sets its own breakpoints
        bins = np.where(bins < 0, bins_of(values, _groups(call, scope)[0], _learn_breakpoints(call)), bins)
    return np.where((bins >= 0) & np.isfinite(values), bins + 1.0, np.nan)
