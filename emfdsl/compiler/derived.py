"""Columns made from others, in the spec's own expression language."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from emfdsl.compiler.returns import refuse_mixed_excess_returns
from emfdsl.compiler.sample import Sample
from emfdsl.data.labels import Labels
from emfdsl.data.source import Column
from emfdsl.data.table import Table
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.values import Factor
from emfdsl.language.fragments import Definitions, expand
from emfdsl.language.nodes import List, Name, Node
from emfdsl.language.parser import parse_expression
from emfdsl.language.spec import bars_as_or


class Definition(NamedTuple):
    name: str
    node: Node


def with_column(
    table: Table, name: str, expression: str, define: Definitions | None = None, functions: Functions | None = None
) -> Table:
    """A table with one column added or replaced. It is computed on all rows, when it is first read."""
    return defined(table, Definition(name, read_expression(expression, define)), functions)


def read_expression(text: str, define: Definitions | None) -> Node:
    items = expand([parse_expression(text)], define or {})
    return bars_as_or(items[0] if len(items) == 1 else List(items))


def defined(table: Table, definition: Definition, functions: Functions | None = None) -> Table:
    base, steps = (table.source.base, table.source.steps) if isinstance(table.source, _Derived) else (table, ())
    step = _Step(definition, table.declared_panel, table.declared_step, functions or {})
    return Table(_Derived(base, (*steps, step)), like=base).with_panel(step.panel, step.clock_step)


def definitions_of(table: Table) -> tuple[Any, list[Definition]]:
    """The source beneath the table's derived columns, and those in order."""
    if not isinstance(derived := table.source, _Derived):
        return derived, []
    return derived.base.source, [step.definition for step in derived.steps]


def is_partitioned(table: Table) -> bool:
    return getattr(definitions_of(table)[0], "is_partitioned", False)


@dataclass(eq=False)
class _Step:
    definition: Definition
    panel: tuple[str, ...]
    clock_step: str
    functions: Functions
    column: Column | None = None  # once it is computed, for every table that has this step


class _Derived:
    """The steps lie side by side, not each around the last, so that no number of them is too deep."""

    def __init__(self, base: Table, steps: tuple[_Step, ...]) -> None:
        self.base, self.steps = base, steps
        self.names = list(dict.fromkeys([*base.names, *(step.definition.name for step in steps)]))

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        wanted, due = dict.fromkeys(names), []
        for place, step in reversed(list(enumerate(self.steps))):
            if step.definition.name in wanted:
                del wanted[step.definition.name]
                if step.column is None:
                    wanted |= dict.fromkeys(step.definition.node.names())
                    due.append((place, step))
        self.base.load(wanted)
        for place, step in reversed(due):
            earlier = Table(_Derived(self.base, self.steps[:place]), like=self.base).with_panel(
                step.panel, step.clock_step
            )
            step.column = _computed(Scope(earlier, Plan(functions=step.functions)), *step.definition)
        latest = {step.definition.name: step.column for step in self.steps}
        return {name: latest.get(name) or self.base.column(name) for name in names}


def _computed(scope: Scope, name: str, node: Node) -> Column:
    if isinstance(node, Name):  # a copy keeps its labels, and every digit of an identifier
        return scope.table.column(scope.existing(node))
    is_text, notes = isinstance(scope.value(node), str | Labels | Factor), tuple(notes_on(scope, [node]))
    if is_text:
        labels = scope.labels(node)
        return Column(labels.series() if labels.holds_dates else labels.categorical(), notes)
    values = scope.numbers(node)
    refuse_mixed_excess_returns(Sample(scope), [node])
    if name not in node.names():
        return Column(pd.Series(values, copy=False), notes)
    # A column that is changed in part keeps its codes' names.
    return Column(pd.Series(values, copy=False), notes, scope.table.column(name).value_labels)
