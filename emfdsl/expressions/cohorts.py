"""When a treatment begins."""

import numpy as np

from emfdsl.data.columns import Labels, level_text
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError
from emfdsl.expressions.records import function
from emfdsl.expressions.scope import Invocation, Scope
from emfdsl.expressions.values import Value
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.jit import Array
from emfdsl.time.columns import times_of
from emfdsl.time.values import is_longer, period_numbers


@function(
    "cohort(first)",
    "1 from the period `first` on, else 0; a missing `first` is never, and so is 0 unless it is a period",
    sees="clock",
)
def _cohort(call: Invocation) -> Value:
    first, ticks = first_ticks(call.scope, call.arguments["first"])
    panel = call.panel
    is_on = panel.period_ticks >= np.append(ticks, np.inf)[:, None]
    status = np.column_stack([is_on, np.full(len(is_on), np.nan)])  # by cohort and period, the missing ones last
    return status[first.codes.values, panel.periods.codes.values]


def first_ticks(scope: Scope, node: Node) -> tuple[Labels, Array]:
    """A column of first treated periods, and the tick of each of its levels: infinite for never."""
    first, panel = scope.labels(node), scope.panel(f"`cohort({node})`")
    is_dated = np.array([level_text(level) != "0" for level in first.levels], bool)
    if not is_dated.all() and _is_zero_a_cohort(scope.origin, node):
        is_dated[:] = True
    ticks = np.full(len(is_dated), np.inf)
    ticks[is_dated] = panel.ticks_holding(first.levels[is_dated], label(node))
    if panel.joins_dates and panel.step in ("year", "quarter"):
        _refuse_early_treatment(panel, first, is_dated, ticks, node)
    return first, ticks


def _is_zero_a_cohort(scope: Scope, node: Node) -> bool:
    """Where 0 is also a period, the entities that are never treated show whether it stands for them."""
    first, panel = scope.labels(node), scope.panel(f"`cohort({node})`")
    times = panel.clock.levels
    if times.dtype.kind not in "iuf" or first.levels.dtype.kind not in "iuf" or not times.min() <= 0 <= times.max():
        return False
    if first.codes.missing or first.levels.max() > times.max() > 0 > times.min():
        return True
    if times.min() == 0:  # an entity treated from the start would have nothing to be compared with
        return False
    raise DataError(
        f"A `{label(node)}` of 0 could mean never, or the period 0: `{panel.time_name}` runs from "
        f"{level_text(times.min())} to {level_text(times.max())}.",
        node.span,
        f"For never, write `cohort(ifelse({node} == 0, NA, {node}))`. For 0, `I({panel.time_name} >= {node})`.",
    )


def _refuse_early_treatment(panel: Panel, first: Labels, is_dated: Array, ticks: Array, node: Node) -> None:
    """Where fiscal years differ, the calendar year of a reform holds some that had ended before it."""
    own = times_of(panel.time.levels, panel.time_name, panel.step)
    theirs = times_of(first.levels[is_dated], label(node))
    if own is None or theirs is None or is_longer(theirs.unit, "month") or own.begin_months:
        return
    months = np.full(len(ticks), np.nan)
    months[is_dated] = period_numbers(theirs.days, "month")
    is_early = panel.time.by_row(period_numbers(own.last_days, "month")) < first.by_row(months)
    is_early &= panel.time.by_row(panel.ticks) == first.by_row(ticks)
    if is_early.any():
        when, reform = (level_text(each.levels[each.codes.values[is_early.argmax()]]) for each in (panel.time, first))
        period = "yearquarter" if panel.step == "quarter" else "year"
        raise DataError(
            f"Entities date a {panel.step} differently, so the one that ended on {when} would count as treated by "
            f"the `{label(node)}` of {reform}.",
            node.span,
            f"To go by each row's date, write `coalesce({panel.time_name} >= {node}, 0)`. To go by the calendar, "
            f"write `cohort({period}({node}))`.",
        )
