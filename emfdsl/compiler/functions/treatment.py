"""When a treatment begins."""

from typing import TYPE_CHECKING

import numpy as np

from emfdsl.compiler.functions.registry import Invocation, function
from emfdsl.compiler.values import Value
from emfdsl.data.labels import Labels, level_text
from emfdsl.data.placing import place
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.jit import Array

if TYPE_CHECKING:
    from emfdsl.compiler.scope import Scope


@function("cohort(first)", "1 from the period `first` on, else 0; a `first` of 0 or missing is never", uses_clock=True)
def _cohort(call: Invocation) -> Value:
    first, ticks = first_ticks(call.scope, call.arguments["first"])
    panel = call.scope.panel(f"`{call.node}`")
    is_on = panel.period_ticks >= np.append(ticks, np.inf)[:, None]
    status = np.column_stack([is_on, np.full(len(is_on), np.nan)])  # by cohort and period, the missing ones last
    return status[first.codes.values, panel.periods.codes.values]


def first_ticks(scope: "Scope", node: Node) -> tuple[Labels, Array]:
    """A column of first treated periods, and the tick of each of its levels: infinite for never."""
    first, panel = scope.labels(node), scope.panel(f"`cohort({node})`")
    is_dated = np.array([level_text(level) != "0" for level in first.levels], bool)
    ticks = np.full(len(is_dated), np.inf)
    ticks[is_dated] = place(first.levels[is_dated], panel, label(node))
    if not is_dated.all() and "0" in panel.time.code_of_text:
        scope.note(node, f"A `{label(node)}` of 0 means never treated, although 0 is also a `{panel.time_name}`.")
    if panel.joins_dates and panel.step in ("year", "quarter") and first.holds_dates:
        doubt = f"Entities date a {panel.step} differently, so `{label(node)}` may treat one that ended before it."
        scope.note(node, f"{doubt} To go by each row's date, write `I({panel.time_name} >= {node})`.")
    return first, ticks
