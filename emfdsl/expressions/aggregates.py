"""Aggregates: `sum`, `mean` and their kin, over all the rows, a group, a window, or for each group of `collapse`."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.columns import Labels, encode
from emfdsl.data.table import as_table
from emfdsl.errors import DataError, SpecError, counted
from emfdsl.expressions.groups import by_row_of, contributing, learn_reduction, reduction_of
from emfdsl.expressions.records import Arguments, Functions, Kernel, arguments_of, function, record_of
from emfdsl.expressions.scope import Invocation, Plan, Scope
from emfdsl.expressions.values import Factor, Value, as_numbers
from emfdsl.language.arguments import as_integer, constant, elements
from emfdsl.language.nodes import Call, Name, Node, Operation, Prefixed, is_call
from emfdsl.language.terms import read_crossed
from emfdsl.numerics.aggregates import COMPOUND, LEAST, PAIR, SPREAD, SUM, Reduction, State
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.quantiles import Quantile
from emfdsl.numerics.timeline import ENDLESS, Window
from emfdsl.time.columns import times_of

Reducer = Callable[[Invocation], Reduction | Quantile]

_WINDOWS = (
    "Write `window=12` for the 12 periods before, `window=-12:-2` for a range, or `window=-inf:0` for all so far."
)


def window_of(arguments: Arguments) -> Window:
    return read_window(arguments["window"])


def read_window(node: Node) -> Window:
    ends = node.operands if isinstance(node, Operation) and node.operators == (":",) else elements(node)
    if ends == (node,):
        if node != Name("inf") and not (isinstance(length := constant(node), float) and length >= 1):
            raise SpecError(f"`{node}` is not a window.", node.span, _WINDOWS)
        return Window(-_periods(node), -1)
    if len(ends) != 2:
        raise SpecError(f"A window has two ends, and `{node}` has {len(ends)}.", node.span, _WINDOWS)
    first, last = map(_periods, ends)
    if first > last or first == ENDLESS or last == -ENDLESS:
        raise SpecError(f"The window `{node}` holds no period: its earlier end comes first.", node.span, _WINDOWS)
    return Window(first, last)


def _periods(node: Node) -> int:
    match node:
        case Name("inf"):
            return ENDLESS
        case Prefixed((Name("inf"),), "negate"):
            return -ENDLESS
    return as_integer(node, "A window's end")


def window_length(call: Invocation) -> int | None:
    return window_of(call.arguments).length if "window" in call.arguments else None


def fewest_values(call: Invocation, default: int) -> int:
    """`min=`, or else the default. One that no window could meet is a mistake."""
    given, length = call.arguments.get("min"), window_length(call)
    fewest = default if given is None else as_integer(given, "`min`", 1)
    if length and fewest > length and "by" not in call.arguments:
        cause = f"`{call.node.name}` would need {fewest} values, and its window holds only {counted(length, 'period')}."
        raise SpecError(cause, call.node.span, "Lengthen `window` or lower `min`.")
    return fewest


def _whole_window(call: Invocation, least: int = 1) -> int:
    length = None if "where" in call.arguments else window_length(call)
    return fewest_values(call, max(least, length or 1))


def statistics_by_row(call: Invocation, unseen_offset: int = 0) -> list[Array]:
    """Those of each row's window or group."""
    if "window" not in call.arguments:
        found = by_row_of(call, unseen_offset)
        return found if "by" in call.arguments else [np.full(len(call.scope.table), each) for each in found]
    window, panel = window_of(call.arguments), call.panel
    if "by" in call.arguments:
        timeline = panel.timeline_within(call.scope.codes(read_crossed(call.arguments["by"])))
    else:
        timeline = panel.timeline
    return list(reduction_of(call).by_window(timeline, window))


def _statistic(call: Invocation) -> Floats:
    return statistics_by_row(call)[0]


def aggregate(head: str, summary: str, kernel: Kernel = _statistic, **traits: Any) -> Callable[[Reducer], Reducer]:
    """Register what a call computes from its rows. `head` is the usage, less the arguments that choose those rows."""
    required, has_weights, _ = head.removesuffix(")").partition(", weights")
    usage = f"{required}, by=group, window=-12:-1, where=condition, min=n{', weights=w' if has_weights else ''})"
    usual = {"sees": "group", "learns": "moments", "learn": learn_reduction, "reach": window_of, "varies": "opaquely"}
    usual |= {"words": ("window",), "positional": required.count(",") + 1}

    def register(reducer: Reducer) -> Reducer:
        function(usage, summary, reduction=reducer, **usual | traits)(kernel)
        return reducer

    return register


def _of_numbers(state: State, statistic: int, least: int, call: Invocation) -> Reduction:
    columns = tuple(call.numbers(name) for name in ("x", "y", "weights") if name in call.arguments)
    return Reduction(state, columns, (statistic,), _whole_window(call, least))


def _plain(head: str, summary: str, state: State, statistic: int, least: int = 1) -> None:
    aggregate(head, summary)(functools.partial(_of_numbers, state, statistic, least))


_plain("sum(x, weights)", "the sum of x, or of weights times x", SUM, 1)
_plain("sd(x)", "the standard deviation, over n - 1", SPREAD, 1, least=2)
_plain("var(x)", "the variance, over n - 1", SPREAD, 2, least=2)
_plain("cov(x, y)", "the covariance, in the rows that have both", PAIR, 0, least=2)
_plain("cor(x, y)", "the correlation, in the rows that have both", PAIR, 1, least=2)
_plain("compound(x)", "the product of 1 + x, less 1", COMPOUND, 0)


@aggregate("mean(x, weights)", "the mean of x, also in the rows where x is missing", varies="smoothly", positional=2)
def _mean(call: Invocation) -> Reduction:
    if "weights" in call.arguments:
        _refuse_negative_weights(call)
    return _of_numbers(SUM, 2, 1, call)


def _refuse_negative_weights(call: Invocation) -> None:
    """They would put a mean outside its values. In a sum they are short positions."""
    node, weights, passes = call.arguments["weights"], call.numbers("weights"), contributing(call)
    negative = np.flatnonzero(weights < 0 if passes is None else (weights < 0) & passes)
    if count := np.count_nonzero(np.isfinite(weights[negative]) & np.isfinite(call.numbers()[negative])):
        hint = f"Use `abs({node})` if the sign is only a flag, or leave those rows out with `where={node} > 0`."
        raise DataError(f"The weight `{node}` is negative in {count:,} of the rows.", node.span, hint)


@aggregate("count(x)", "the number of values of x")
def _count(call: Invocation) -> Reduction:
    return Reduction(SUM, (_numbers_or_codes(call),), fewest=fewest_values(call, 1), otherwise=0.0)


@aggregate("median(x)", "the median", learns="distribution")
@aggregate("quantile(x, p)", "the p quantile, of type 7", learns="distribution")
def _quantile(call: Invocation) -> Quantile:
    probability = constant(node := call.arguments["p"]) if "p" in call.arguments else 0.5
    if not isinstance(probability, float) or not 0 <= probability <= 1:
        raise SpecError(f"`p` must be a number from 0 to 1, not `{node}`.", node.span, "Write `quantile(x, 0.9)`.")
    return Quantile((call.numbers(),), probability, _whole_window(call))


# These choose one of the values, which may be dates or text. Those go through the kernels as their codes.


def _labels(scope: Scope, node: Node) -> Labels | None:
    return scope.labels(node) if isinstance(scope.value(node), str | Labels | Factor) else None


def _numbers_or_codes(call: Invocation) -> Floats:
    labels = _labels(call.scope, call.arguments["x"])
    return call.numbers() if labels is None else labels.by_row(np.arange(len(labels.levels), dtype=float))


def _decoded(codes: Floats, labels: Labels | None) -> Value:
    return codes if labels is None else Labels.from_keys(_whole(codes), labels.levels, labels.order)


def _whole(codes: Floats) -> Array:
    return np.nan_to_num(codes, nan=-1).astype(np.int32)


def _chosen(call: Invocation) -> Value:
    node = call.arguments["x"]
    own = _labels(call.scope, node)
    fitted = own if "window" in call.arguments else _labels(call.scope.origin, node)
    if own is None or fitted is None or own.levels.equals(fitted.levels):
        return _decoded(_statistic(call), fitted or own)
    (codes,) = statistics_by_row(call, unseen_offset=len(fitted.levels))
    return encode(pd.Series(fitted.levels.append(own.levels).array.take(_whole(codes), allow_fill=True)))


_choice = functools.partial(aggregate, kernel=_chosen, learns="distribution", returns="same")


@_choice("min(x)", "the least value or earliest date; `pmin` compares columns", reads_dates=True)
@_choice("max(x)", "the greatest value or latest date; `pmax` compares columns", reads_dates=True)
def _extreme(call: Invocation) -> Reduction:
    node = call.arguments["x"]
    order = values = _numbers_or_codes(call)
    if (labels := _labels(call.scope, node)) and not (labels.holds_dates or labels.ordered):
        times = None if labels.levels.dtype.kind in "biuf" else times_of(labels.levels, str(node))
        order = labels.by_row(times.starts.argsort().argsort()) if times else np.asarray(as_numbers(labels, node))
    return Reduction(LEAST, (values, order if call.node.name == "min" else -order), fewest=_whole_window(call))


@_choice("first(x)", "the earliest value, by the panel's time", needs_order=True)
@_choice("last(x)", "the latest value, by the panel's time", needs_order=True)
def _end(call: Invocation) -> Reduction:
    panel = call.panel
    if panel.passed_over is None:
        panel.refuse_repeats(None)
    order = panel.time.by_row(np.searchsorted(panel.period_ticks, panel.ticks).astype(float))
    if panel.entity:  # which settles ties within a period
        order += panel.entity.by_row(np.arange(panel.entity.codes.count) / panel.entity.codes.count)
    if panel.passed_over is not None:
        order[panel.passed_over] = np.nan
    columns = (_numbers_or_codes(call), order if call.node.name == "first" else -order)
    return Reduction(LEAST, columns, fewest=fewest_values(call, 1))


def by_group(scope: Scope, node: Node, groups: Codes) -> Value:
    """One value for each group, of an expression made of aggregates, constants and row functions of those."""
    found: dict[Node, Value] = {
        part: of_groups(scope, part, groups) for part in dict.fromkeys(aggregates_in(scope, node))
    }
    return from_aggregates(node, found, groups.count, scope.plan.functions)


def from_aggregates(node: Node, found: Mapping[Node, Value], count: int, functions: Functions) -> Value:
    scope = Scope(as_table(pd.DataFrame(index=pd.RangeIndex(count))), Plan(functions=functions), supposed=found)
    return scope.labels(node) if isinstance(scope.value(node), str | Labels | Factor) else scope.numbers(node)


def of_groups(scope: Scope, node: Call, groups: Codes) -> Value:
    call = Invocation(scope, node, arguments_of(node))
    with np.errstate(all="ignore"):
        (values,) = reduction_of(call).by_group(groups)
    values[np.isinf(values)] = np.nan
    return _decoded(values, _labels(scope, call.arguments["x"])) if record_of(node).returns == "same" else values


def aggregates_in(scope: Scope, node: Node) -> Iterator[Call]:
    record = record_of(node)
    is_aggregate = record.kernel in (_statistic, _chosen)
    if isinstance(node, Name) and (node.name != "NA" or "NA" in scope.table):
        hint = f"Write an aggregate, such as `mean({node})` or `last({node})`, or make it one of the keys."
        raise SpecError(
            f"`{scope.existing(node)}` has a value for each row, but one for each group is needed.", node.span, hint
        )
    if record.sees == "row" or is_call(node, *scope.plan.functions):
        for child in node.children:
            yield from aggregates_in(scope, child)
    elif isinstance(node, Call) and is_aggregate and not {"by", "window"} & set(arguments_of(node)):
        yield node
    else:
        hint = f"Put it inside an aggregate, as in `mean({node})`, or generate it after collapsing."
        raise SpecError(f"`{node}` has a value for each row, but one for each group is needed.", node.span, hint)
