"""Tables made from others: with columns defined in the expression language, and of new rows for a fitted model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Shared
from emfdsl.compiler.returns import Library, refuse_mixed_excess_returns
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import Column, Labels
from emfdsl.data.gathered import Origin, origins_of, table_of
from emfdsl.data.panel import Panel
from emfdsl.data.table import Conformed, Table, extends_order
from emfdsl.errors import DataError, listed
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.reach import uses_of
from emfdsl.expressions.records import Functions, reach_of, uses_clock
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.values import Factor
from emfdsl.language.nodes import Name, Node
from emfdsl.language.spec import Definitions, parse_expanded
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Rows

_T = TypeVar("_T")


class Definition(NamedTuple):
    name: str
    node: Node


def with_column(
    table: Table, name: str, expression: str, define: Definitions | None = None, functions: Functions | None = None
) -> Table:
    """A table with one column added or replaced. It is computed on all rows, when it is first read."""
    return defined(table, Definition(name, parse_expanded(expression, define)), functions)


def defined(table: Table, definition: Definition, functions: Functions | None = None) -> Table:
    earlier = table.source if isinstance(table.source, _Derived) else _Derived(table, (), Shared())
    step = _Step(definition, table.declared_panel, table.declared_step, functions or {})
    made = Table(_Derived(earlier.base, (*earlier.steps, step), earlier.shared), like=earlier.base).following(table)
    return tracing(made, table, definition)


def tracing(made: Table, earlier: Table, definition: Definition) -> Table:
    """The table, knowing what its new column was made from."""
    return made.with_lineage({**made.lineage, definition.name: uses_of(definition.node, earlier.lineage)})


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

    def __init__(self, base: Table, steps: tuple[_Step, ...], shared: Shared) -> None:
        self.base, self.steps, self.shared = base, steps, shared
        self.names = list(dict.fromkeys([*base.names, *(step.definition.name for step in steps)]))

    @property
    def row_count(self) -> int:
        return len(self.base)

    @property
    def origins(self) -> dict[str, Origin]:
        """Of the columns that are not still to be computed. They do not hold this table, whose workings can then go."""
        origins = origins_of(self.base)
        for step in self.steps:
            origins.pop(name := step.definition.name, None)
            if step.column:
                origins[name] = Origin(table_of({name: step.column}), name)
        return origins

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
            earlier = Table(_Derived(self.base, self.steps[:place], self.shared), like=self.base)
            scope = _StepScope(earlier.with_panel(step.panel, step.clock_step), Plan(functions=step.functions))
            step.column = _computed(scope, *step.definition)
        latest = {step.definition.name: step.column for step in self.steps}
        return {name: latest.get(name) or self.base.column(name) for name in names}


class _StepScope(Scope):
    """Steps that group by the same columns, or use the same panel, work those out once."""

    def codes(self, grouping: Grouping) -> Codes:
        return self._once("groups", grouping.keys, partial(super().codes, grouping))

    def panel(self, needed_by: str) -> Panel:
        keys = self.find_panel_keys(needed_by)
        return self._once(f"panel {self.table.declared_step}", keys, partial(super().panel, needed_by))

    def _once(self, kind: str, keys: tuple[Node, ...], make: Callable[[], _T]) -> _T:
        derived = self.table.source
        if not (isinstance(derived, _Derived) and all(isinstance(key, Name) for key in keys)):
            return make()
        definers = tuple(step for step in derived.steps if Name(step.definition.name) in keys)
        return derived.shared.get((kind, keys, definers), make)


def _computed(scope: Scope, name: str, node: Node) -> Column:
    if isinstance(node, Name) and node.name in scope.table:  # a copy keeps its labels, and an identifier's digits
        return scope.table.column(node.name)
    is_text, notes = isinstance(scope.value(node), str | Labels | Factor), tuple(notes_on(scope, [node]))
    if is_text:
        labels = scope.labels(node)
        return Column(labels.series() if labels.holds_dates else labels.categorical(), notes)
    values = scope.numbers(node)
    if len(node.names()) > 1:  # a return and a rate, at the least
        refuse_mixed_excess_returns(Sample(scope), [node], Library(definitions_of(scope.table)[1]))
    if name not in node.names():
        return Column(pd.Series(values, copy=False), notes)
    # A column that is changed in part keeps its codes' names.
    return Column(pd.Series(values, copy=False), notes, scope.table.column(name).value_labels)


def new_rows(fitted: Scope, table: Table, nodes: Sequence[Node]) -> Sample:
    """The table's rows, for evaluating `nodes`. Their lags reach back into the fitted table."""
    keys = fitted.panel_keys if any(map(uses_clock, nodes)) else ()
    needed = [name for name in dict.fromkeys(_of_own_period([*nodes, *keys])) if name in fitted.table]
    if absent := [f"`{name}`" for name in needed if name not in table]:
        raise DataError(f"The new data has no {listed(absent)}.", hint=f"It needs {listed(needed, most=30)}.")
    table = table.read_like(fitted.table)
    table.load(needed)
    table = Table(Conformed(table, fitted.table), like=table)
    scope = fitted.on(table)
    if not keys:
        return Sample(scope)
    grouping = Grouping(keys)
    cells, own = fitted.codes(grouping), fitted.codes_of(scope, grouping)
    passed_over, replaced = fitted.panel("A lag").passed_over, np.full(cells.count + 1, -1)
    earlier = np.flatnonzero((cells.values >= 0) & (True if passed_over is None else ~passed_over))
    replaced[cells.values[earlier]] = earlier
    replaced, history = replaced[own], earlier[~np.isin(cells.values[earlier], own)]
    return Sample(fitted.on(Table(_WithHistory(table, fitted.table, replaced, history))), np.arange(len(table)))


def _of_own_period(nodes: Iterable[Node]) -> Iterable[str]:
    for node in nodes:
        if isinstance(node, Name):
            yield node.name
        elif (reach := reach_of(node))[0] <= 0 <= reach[1]:
            yield from _of_own_period(node.children)


class _WithHistory:
    """The new rows, then the old ones that they do not replace. A column that they lack comes from the old."""

    def __init__(self, new: Table, old: Table, replaced: Rows, history: Rows) -> None:
        self._new, self._old, self._replaced, self._history = new, old, replaced, history
        self.names = old.names

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: Column(self._stacked(name)) for name in names}

    def _stacked(self, name: str) -> pd.Series:
        old = self._old.column(name).values.reset_index(drop=True)
        new = self._new.column(name).values if name in self._new else old.reindex(self._replaced)
        if extends_order(new, old):
            old = old.astype(new.dtype)
        return pd.concat([new, old.take(self._history)], ignore_index=True)
