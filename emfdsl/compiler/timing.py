"""When an outcome is earned, and what follows from that: errors for its overlap, and what may be known before it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.returns import names_a_rate
from emfdsl.compiler.sample import AnySample, in_memory
from emfdsl.data.table import Lineage
from emfdsl.errors import SpecError
from emfdsl.expressions.reach import Use, in_words, shifted, uses_of
from emfdsl.language.nodes import Node, call, is_call, label
from emfdsl.language.options import Settings, VcovSpec
from emfdsl.language.parser import parse_expression
from emfdsl.language.terms import read_crossed
from emfdsl.numerics.timeline import ENDLESS, Window


class Outcome(NamedTuple):
    node: Node
    column: str  # its own: the first that it is made of, a riskless rate aside
    periods: Window  # in which it is earned, counted from the row's own
    overlap: int  # the length of its window; 1 if it has none

    @classmethod
    def of(cls, node: Node, lineage: Lineage) -> "Outcome":
        """It is dated by what it reads last, so `ret / sd(ret, window=12)` is the return of one period."""
        values = [use for use in uses_of(node, lineage) if use.is_value] or [Use("")]
        values = [use for use in values if not names_a_rate(use.column)] or values
        latest = max(values, key=lambda use: use.last)
        periods = Window(latest.first, latest.last)
        if not latest.is_window and latest.last > 0:  # `lead(price, 12) / price` starts in the next period
            earliest = min(use.last for use in values if use.column == latest.column)
            periods = Window(max(earliest, 1), latest.last)
        return cls(node, values[0].column, periods, (periods.length or 1) if latest.is_window else 1)

    @property
    def wait(self) -> int:
        """The periods from one row to the first row that can know its outcome beforehand."""
        return self.periods.last - min(self.periods.first - 1, 0)

    def lag_needed(self, use: Use) -> int:
        """By how many periods the use looks ahead. A plain column is taken as known beforehand."""
        if use.column == self.column:
            return use.last - self.periods.first + 1
        return use.last - self.periods.first if use.is_window or use.last > 0 else 0


def overlap_of(outcomes: Iterable[Node], lineage: Lineage) -> int:
    return max((Outcome.of(node, lineage).overlap for node in outcomes), default=1)


def errors_under_overlap(settings: Settings, overlap: int, has_entities: bool) -> VcovSpec:
    """Those that were written stand, though bare `nw` and `dk` take enough lags."""
    errors = settings.errors
    if kinds := settings.overlap_errors:
        errors = VcovSpec("dk" if has_entities and "dk" in kinds else "nw")
    return replace(errors, fewest_lags=overlap) if errors.kind in ("nw", "dk") else errors


def refuse_look_ahead(
    outcome: Node, role: str, variables: Iterable[Node], sample: AnySample, lineage: Lineage, form: str = "{}"
) -> None:
    """The variables must be known before the outcome. `role` is what they are, and `form` how one is written."""
    timing = Outcome.of(outcome, lineage)
    for node in variables:
        uses = [use for use in uses_of(node, lineage) if not use.is_given]
        uses = [_through_group(use, sample) if use.by and use.column == timing.column else use for use in uses]
        if not uses or (lag := timing.lag_needed(worst := max(uses, key=timing.lag_needed))) <= 0:
            continue
        read = f"it reads `{worst.column}` {_when(Window(worst.first, worst.last))}"
        if worst.by and worst.is_window:
            read = f"it reads `{worst.column}` in a group that reaches {in_words(Window(worst.last, worst.last))}"
            hint = "Give the aggregate a window of earlier periods, such as `window=-inf:-1`."
        elif lag > ENDLESS // 2:
            hint = "End its window before the outcome's first period."
        else:
            bare = node.children[0] if is_call(node, "I") else node
            hint = f"Write `{form.format(shifted(bare, -lag))}`."
        cause = f"The {role} `{label(node)}` looks ahead: {read}, and `{outcome}` is earned {_when(timing.periods)}."
        raise SpecError(cause, node.span, f"{hint} If it was known beforehand, write `{form.format(call('I', node))}`.")


def _through_group(use: Use, sample: AnySample) -> Use:
    """With the periods by which a row's group outlasts the row, if the table still has the group's columns."""
    scope, keys = sample.scope, read_crossed(parse_expression(use.by))
    condition = parse_expression(use.where or "true")
    names = [name for node in (*keys.keys, condition) for name in node.names()]
    if scope.panel_keys[-1] in keys.keys or not all(name in scope.table for name in names):
        return use
    rows, groups, ticks = in_memory(sample).positions, scope.codes(keys).values, scope.panel("The model").entity_ticks
    contributes = np.broadcast_to(scope.truth(condition) == 1, len(ticks)) & (groups >= 0)
    lasts = np.full(groups.max() + 2, -ENDLESS)
    np.maximum.at(lasts, groups[contributes], ticks[contributes])
    return use._replace(last=use.last + int((lasts[groups[rows]] - ticks[rows]).max()))


def notes_on_survival(outcome: Node, where: Node | None, lineage: Lineage) -> list[str]:
    """It is no error, as a study may well be of the survivors."""
    first = Outcome.of(outcome, lineage).periods.first
    if where is None or all(use.last <= max(first, 0) or use.is_given for use in uses_of(where, lineage)):
        return []
    return [f"`where({where})` chooses rows by what came after them, which no investor could have done."]


def _when(window: Window) -> str:
    return "in the row's own period" if window == (0, 0) else in_words(window)
