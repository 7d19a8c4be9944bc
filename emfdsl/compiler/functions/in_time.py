"""Functions that look along an entity's own periods."""

import numpy as np

from emfdsl.compiler.functions.registry import Invocation, function
from emfdsl.compiler.times import Operand, time_difference
from emfdsl.compiler.values import Factor, Value
from emfdsl.data.labels import Labels
from emfdsl.errors import SpecError
from emfdsl.language.arguments import as_integer
from emfdsl.numerics.jit import Floats, Rows
from emfdsl.numerics.rolling import fewest_periods, rolling_regressions


@function("lag(x, k=1)", "x, k periods earlier; `1:3` gives several", uses_clock=True)
@function("lead(x, k=1)", "x, k periods later", uses_clock=True)
def _lag(call: Invocation) -> Value:
    value, sources = call.scope.value(call.arguments["x"]), _sources(call)
    if isinstance(value, Factor):
        return Factor(value.labels.take(sources), str(call.node), value.references, value.always_omits_references)
    return value.take(sources) if isinstance(value, Labels) else _taken(call.numbers(), sources)


@function("diff(x, k=1)", "x less its value k periods earlier", uses_clock=True)
def _diff(call: Invocation) -> Value:
    node = call.arguments["x"]
    in_time = time_difference(Operand(node, call.scope.value(node)), Operand(node, _lag(call)))
    return call.numbers() - _taken(call.numbers(), _sources(call)) if in_time is None else in_time


@function("rollbeta(y, x, window=60, min=24)", "the slope of y on x over the periods strictly before", uses_clock=True)
def _rollbeta(call: Invocation) -> Value:
    counts = {
        name: as_integer(call.arguments[name], f"`{name}`", 3) for name in ("window", "min") if name in call.arguments
    }
    window, timeline = counts.get("window", 60), call.scope.panel(f"`{call.node}`").timeline
    fewest = fewest_periods(window, counts.get("min"), slopes=1)
    return rolling_regressions(timeline, [call.numbers("x"), call.numbers("y")], window, fewest)[0]


@function("period(time)", "the panel's period, where entities date it differently", uses_clock=True)
def _period(call: Invocation) -> Value:
    panel, time = call.scope.panel(f"`{call.node}`"), call.scope.panel_keys[-1]
    if call.arguments["time"] != time:
        raise SpecError("`period` takes the panel's time.", call.node.span, f"Write `period({time})`.")
    return panel.calendar_periods


def _sources(call: Invocation) -> Rows:
    periods = as_integer(call.arguments["k"], "The number of periods") if "k" in call.arguments else 1
    timeline = call.scope.panel(f"`{call.node}`").timeline
    return timeline.earlier(-periods if call.node.name == "lead" else periods)


def _taken(values: Floats, sources: Rows) -> Floats:
    taken = values[sources]
    taken[sources < 0] = np.nan
    return taken
