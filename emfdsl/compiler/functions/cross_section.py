"""Clean-up within the whole sample or within groups, such as each month's cross-section."""

import functools
from collections.abc import Callable

import numpy as np

from emfdsl.compiler.functions.registry import Invocation, function
from emfdsl.compiler.values import Value
from emfdsl.errors import SpecError
from emfdsl.language.arguments import as_flag, as_number
from emfdsl.language.effects import Grouping, read_groupings
from emfdsl.language.nodes import Number
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Ints, Matrix
from emfdsl.numerics.ranks import group_quantiles, group_ranks

Statistics = Callable[[Floats, Ints, int], Matrix]  # values, codes and the number of groups: groups by statistics


@function("winsor(x, p=0.01, by=group)", "x, held between its p and 1 - p quantiles")
def _winsor(call: Invocation) -> Value:
    if isinstance(by := call.arguments.get("by"), Number):
        raise SpecError("`winsor` takes one share, for both tails.", by.span, "Write `winsor(x, 0.01)`.")
    share = as_number(call.arguments["p"], "The share in each tail", 0, 0.5) if "p" in call.arguments else 0.01
    low, high = _by_row(call, functools.partial(group_quantiles, probabilities=np.array([share, 1 - share])))
    values = call.numbers()
    return np.where(np.isinf(values), values, np.clip(values, low, high))


@function("center(x, by=group)", "x less its mean")
def _center(call: Invocation) -> Value:
    mean, _ = _by_row(call, _moments)
    return call.numbers() - mean


@function("scale(x, by=group)", "x less its mean, over its standard deviation")
def _scale(call: Invocation) -> Value:
    mean, deviation = _by_row(call, _moments)
    return (call.numbers() - mean) / deviation


@function("rank(x, by=group, pct=false)", "the rank from 1, ties averaged; with pct, over the number ranked")
def _rank(call: Invocation) -> Value:
    groups = _groups(call)
    codes = _informative_codes(call, groups)
    ranks = group_ranks(call.numbers(), codes, groups.count)
    if "pct" in call.arguments and as_flag(call.arguments["pct"], "`pct`"):
        ranks /= np.bincount(codes + 1, minlength=groups.count + 1)[codes + 1]
    return ranks


def _groups(call: Invocation) -> Codes:
    if "by" not in call.arguments:
        rows = len(call.scope.table)
        return Codes(np.zeros(rows, np.int32), np.array([rows]))
    return call.scope.codes(Grouping(tuple(key for each in read_groupings(call.arguments["by"]) for key in each.keys)))


def _informative_codes(call: Invocation, groups: Codes) -> Ints:
    return np.where(call.informative(call.numbers()), groups.values, np.int32(-1))


def _by_row(call: Invocation, statistics: Statistics) -> list[Array]:
    """Each statistic of each row's group."""
    groups = _groups(call)

    def learn() -> Matrix:
        return statistics(call.numbers(), _informative_codes(call, groups), groups.count)

    if "by" not in call.arguments:
        return list(call.scope.remembered(call.node, learn)[0])
    return [np.append(statistic, np.nan)[groups.values] for statistic in learn().T]


def _moments(values: Floats, codes: Ints, groups: int) -> Matrix:
    values, codes = values[codes >= 0], codes[codes >= 0]
    counts = np.bincount(codes, minlength=groups)
    mean = np.bincount(codes, values, groups) / counts
    mean += np.bincount(codes, values - mean[codes], groups) / counts  # so that a constant has no spread at all
    return np.column_stack([mean, np.sqrt(np.bincount(codes, (values - mean[codes]) ** 2, groups) / (counts - 1))])
