"""Clean-up within the whole sample or within groups, such as each month's cross-section."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emfdsl.errors import SpecError
from emfdsl.expressions.records import function, record_of
from emfdsl.expressions.scope import Invocation
from emfdsl.expressions.values import Value
from emfdsl.language.arguments import as_flag, as_number
from emfdsl.language.nodes import Number
from emfdsl.language.terms import Grouping, read_crossed
from emfdsl.numerics.aggregates import SPREAD, Reduction
from emfdsl.numerics.by_group import group_quantiles, group_ranks
from emfdsl.numerics.codes import Codes, by_row
from emfdsl.numerics.jit import Array, Floats, Ints, Matrix

Statistics = Callable[[Floats, Ints, int], Matrix]  # values, codes and the number of groups: groups by statistics


def _learn_tails(call: Invocation) -> Matrix:
    if isinstance(by := call.arguments.get("by"), Number):
        raise SpecError("`winsor` takes one share, for both tails.", by.span, "Write `winsor(x, 0.01)`.")
    share = as_number(call.arguments["p"], "The share in each tail", 0, 0.5) if "p" in call.arguments else 0.01
    return _by_group(call, functools.partial(group_quantiles, probabilities=np.array([share, 1 - share])))


def _moments(call: Invocation) -> Reduction:
    return Reduction(SPREAD, (call.numbers(),), wanted=(0, 1))


def learn_reduction(call: Invocation) -> Matrix:
    """Statistics by groups, and last for the rows that have no group."""
    return np.pad(reduction_of(call).by_group(_groups(call)), [(0, 0), (0, 1)], constant_values=np.nan)


def contributing(call: Invocation) -> Array | None:
    """Marks the rows that meet the call's own `where=` and, unless it has a window, the model's. None is all."""
    passes = call.scope.passes_where if record_of(call.node).sees == "group" else None
    if "where" in call.arguments:
        meets = np.asarray(call.scope.truth(call.arguments["where"]) == 1)
        passes = meets if passes is None else passes & meets
    return passes


def reduction_of(call: Invocation) -> Any:
    """What the call computes, from the rows that contribute."""
    record = record_of(call.node)
    assert record.reduction
    reduction, passes = record.reduction(call), contributing(call)
    if passes is None:
        return reduction
    first, *others = reduction.columns
    return replace(reduction, columns=(np.where(passes, first, np.nan), *others))


_of_moments = functools.partial(function, sees="group", learns="moments", learn=learn_reduction, reduction=_moments)
_of_distribution = functools.partial(function, sees="group", learns="distribution")


@_of_distribution(
    "winsor(x, p=0.01, by=group)", "x, held between its p and 1 - p quantiles", learn=_learn_tails, keeps_units=True
)
def _winsor(call: Invocation) -> Value:
    (low, high), values = by_row_of(call), call.numbers()
    return np.where(np.isinf(values), np.nan, np.clip(values, low, high))


@_of_moments("center(x, by=group)", "x less its mean", is_centred=True)
def _center(call: Invocation) -> Value:
    mean, _ = by_row_of(call)
    return call.numbers() - mean


@_of_moments("scale(x, by=group)", "x less its mean, over its standard deviation", is_centred=True)
def _scale(call: Invocation) -> Value:
    mean, deviation = by_row_of(call)
    return (call.numbers() - mean) / deviation


@_of_distribution(
    "rank(x, by=group, pct=false)",
    "the rank from 1, ties averaged; with pct, over the number ranked",
    varies="opaquely",
    words=("pct",),
)
def _rank(call: Invocation) -> Value:
    groups, values = _groups(call), call.numbers()
    codes = _informative_codes(call, groups)
    ranks, counts = (
        group_ranks(values, codes, groups.count),
        np.bincount(codes + 1, minlength=groups.count + 1)[codes + 1],
    )
    if call.scope.parent:
        places, peers = _among_fitted(call, values)
        ranks, counts = np.where(peers > 0, places, ranks), np.where(peers > 0, peers, counts)
    return ranks / counts if "pct" in call.arguments and as_flag(call.arguments["pct"], "`pct`") else ranks


def _among_fitted(call: Invocation, values: Floats) -> tuple[Floats, Array]:
    """New values' ranks among the fitted table's in their group, and how many of those there are."""
    fitted, groups = _as_fitted(call)
    codes = _informative_codes(fitted, _groups(fitted))
    known = np.sort((codes + 1j * fitted.numbers())[codes >= 0])  # complex numbers sort by their real part first
    first, last = np.searchsorted(known.real, [groups, groups + 1])
    below, up_to = (np.searchsorted(known, groups + 1j * values, side) for side in ("left", "right"))
    return np.where(np.isfinite(values), (below + up_to + 1) / 2 - first, np.nan), last - first


def _as_fitted(call: Invocation) -> tuple[Invocation, Array]:
    """The same call on the fitted table, and the group there of each row here."""
    fitted = replace(call, scope=call.scope.origin)
    grouping = _grouping(call)
    return fitted, fitted.scope.codes_of(call.scope, grouping) if grouping else _groups(call).values


def _grouping(call: Invocation) -> Grouping | None:
    by = call.arguments.get("by")
    return read_crossed(by) if by else None


def _groups(call: Invocation) -> Codes:
    rows, grouping = len(call.scope.table), _grouping(call)
    return call.scope.codes(grouping) if grouping else Codes(np.zeros(rows, np.int32), np.array([rows]))


def _informative_codes(call: Invocation, groups: Codes) -> Ints:
    return np.where(call.informative(call.numbers()), groups.values, np.int32(-1))


def _by_group(call: Invocation, statistics: Statistics) -> Matrix:
    """Statistics by groups, and last for the rows that have no group."""
    groups = _groups(call)
    found = statistics(call.numbers(), _informative_codes(call, groups), groups.count)
    return np.pad(found.T, [(0, 0), (0, 1)], constant_values=np.nan)


def by_row_of(call: Invocation, unseen_offset: int = 0) -> list[Array]:
    """Each statistic of each row's group: the fitted table's, unless that has no such group.

    `unseen_offset` is added to those that come from new rows, to tell apart two tables' codes.
    """
    learnt = call.learnt
    if "by" not in call.arguments:
        return list(learnt[:, 0])
    codes, learn = _as_fitted(call)[1], record_of(call.node).learn
    found = [by_row(statistic, codes) for statistic in learnt]
    if call.scope.parent and learn and (unseen := np.isnan(found[0])).any():
        for values, own in zip(found, learn(call), strict=True):
            values[unseen] = own[_groups(call).values[unseen]] + unseen_offset
    return found
