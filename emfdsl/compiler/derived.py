"""Columns made from others, in the spec's own expression language."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from emfdsl.compiler.scope import Functions, Scope
from emfdsl.compiler.values import Factor
from emfdsl.data.labels import Labels
from emfdsl.data.source import Column
from emfdsl.data.table import Table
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
    return Table(_Derived(table, *definition, functions or {}), table.declared_panel, like=table)


def definitions_of(table: Table) -> tuple[Any, list[Definition]]:
    """The source beneath the table's derived columns, and those in order."""
    if not isinstance(derived := table.source, _Derived):
        return derived, []
    source, earlier = definitions_of(derived._table)
    return source, [*earlier, Definition(derived._name, derived._node)]


def is_partitioned(table: Table) -> bool:
    return getattr(definitions_of(table)[0], "is_partitioned", False)


class _Derived:
    def __init__(self, table: Table, name: str, node: Node, functions: Functions) -> None:
        self._table, self._name, self._node, self._functions = table, name, node, functions
        self.names = list(dict.fromkeys([*table.names, name]))

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        inputs = self._node.names() * (self._name in names)
        self._table.load([*(name for name in names if name != self._name), *inputs])
        return {name: self._computed() if name == self._name else self._table.column(name) for name in names}

    def _computed(self) -> Column:
        scope, node = Scope(self._table, functions=self._functions), self._node
        if isinstance(node, Name):  # a copy keeps its labels, and every digit of an identifier
            return self._table.column(scope.existing(node))
        if isinstance(scope.value(node), str | Labels | Factor):
            labels = scope.labels(node)
            categories = pd.Categorical.from_codes(labels.codes.values, labels.levels, labels.ordered)
            values = labels.series() if labels.holds_dates else pd.Series(categories)
        else:
            values = pd.Series(scope.numbers(node), copy=False)
        return Column(values, tuple(scope.notes_on(node.walk())))
