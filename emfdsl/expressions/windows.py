"""Functions that look along an entity's own periods."""

import functools
from dataclasses import replace

import numpy as np

from emfdsl.data.columns import Labels
from emfdsl.errors import SpecError
from emfdsl.expressions.records import Arguments, function
from emfdsl.expressions.scope import Invocation
from emfdsl.expressions.times import Operand, time_difference
from emfdsl.expressions.values import Factor, Value, as_numbers
from emfdsl.language.arguments import as_integer
from emfdsl.language.multiples import periods
from emfdsl.language.nodes import Number
from emfdsl.numerics.jit import Floats, Rows


def _periods(arguments: Arguments) -> int:
    return as_integer(arguments["k"], "The number of periods") if "k" in arguments else 1


def _reach(direction: int, arguments: Arguments) -> tuple[int, int]:
    """In the formula of a regression function, `k` may still list several."""
    shifts = [direction * as_integer(each, "k") for each in periods(arguments.get("k", Number(1.0)))]
    return min(shifts, default=0), max(shifts, default=0)


_shift = functools.partial(function, sees="window", returns="same", keeps_units=True)


@_shift("lag(x, k=1)", "x, k periods earlier; `1:3` gives several", reach=functools.partial(_reach, -1))
def _lag(call: Invocation) -> Value:
    return _shifted(call, -_periods(call.arguments))


@_shift("lead(x, k=1)", "x, k periods later", reach=functools.partial(_reach, 1))
def _lead(call: Invocation) -> Value:
    return _shifted(call, _periods(call.arguments))


def _shifted(call: Invocation, shift: int) -> Value:
    value, sources = call.scope.value(call.arguments["x"]), call.panel.timeline.earlier(-shift)
    if isinstance(value, Factor):
        return replace(value, labels=value.labels.take(sources), name=str(call.node))
    return value.take(sources) if isinstance(value, Labels) else _taken(call.numbers(), sources)


@function(
    "diff(x, k=1)",
    "x less its value k periods earlier",
    sees="window",
    reach=lambda given: (min(-_periods(given), 0), max(-_periods(given), 0)),
    reads=lambda given: [(given["x"], (shift, shift)) for shift in (0, -_periods(given))],
    keeps_units=True,
)
def _diff(call: Invocation) -> Value:
    node = call.arguments["x"]
    earlier = _shifted(call, -_periods(call.arguments))
    in_time = time_difference(now := Operand.of(call.scope, node), now._replace(value=earlier))
    return call.numbers() - as_numbers(earlier, node) if in_time is None else in_time


@function("period(time)", "the panel's period, where entities date it differently", sees="clock", returns="periods")
def _period(call: Invocation) -> Value:
    panel, time = call.panel, call.scope.panel_keys[-1]
    if call.arguments["time"] != time:
        raise SpecError("`period` takes the panel's time.", call.node.span, f"Write `period({time})`.")
    return panel.calendar_periods


def _taken(values: Floats, sources: Rows) -> Floats:
    taken = values[sources]
    taken[sources < 0] = np.nan
    return taken
