"""The variables, rows and groups that a summary, a correlation table or a chart of the data is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.api.fitting import PanelKeys, compiler_for
from emfdsl.compiler.compile import Compiler
from emfdsl.data.table import Table
from emfdsl.errors import DataError
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.arguments import elements
from emfdsl.language.multiples import alternatives, is_multiple
from emfdsl.language.nodes import PRECEDENCE, Name, Node, chain, is_call, unchained
from emfdsl.language.parser import parse_items, refuse_crossings_around
from emfdsl.language.spec import Definitions, bars_as_or, expand
from emfdsl.language.steps import Panel
from emfdsl.language.terms import Grouping, read_crossed
from emfdsl.numerics.jit import Rows
from emfdsl.report.names import Labeller
from emfdsl.report.tables import read_notes, read_texts
from emfdsl.steps.script import NamedTables

Texts = str | Sequence[str] | None


@dataclass(frozen=True)
class Variables:
    scope: Scope
    asked: list[Node]  # none if no column was named
    by: Grouping | None

    @classmethod
    def of(
        cls,
        data: object,
        columns: Texts,
        where: str | None,
        by: Texts,
        tables: NamedTables | None,
        panel: PanelKeys,
        define: Definitions | None,
        functions: Functions | None,
    ) -> "Variables":
        """Their columns are read in one pass."""
        table = compiler_for(data, functions, tables, define).table
        conditions, keys = read_expressions("where", where, table, define), read_expressions("by", by, table, define)
        condition = (
            chain("and", conditions, conditions[0].span) if len(conditions) > 1 else next(iter(conditions), None)
        )
        declared = Panel.given(panel or ())
        scope = Scope(table, Plan(condition, tuple(map(Name, declared.keys)), declared.step, functions or {}))
        asked = _listed(read_expressions("columns", columns, table, define), table.names)
        used = [name for node in (*asked, *conditions, *keys, *scope.plan.panel) for name in node.names()]
        table.load(table.names if columns is None else used)
        for key in scope.plan.panel:
            scope.labels(key)  # a misspelt key is an error even where no lag needs the panel
        if not len(table):
            raise DataError("The table has no rows.")
        if condition and not np.any(scope.passes_where):
            raise DataError(f"No row passes `{condition}`.", condition.span)
        return cls(scope, asked, read_crossed(*keys) if keys else None)

    @property
    def rows(self) -> Rows:
        passes = self.scope.passes_where
        return np.arange(len(self.scope.table)) if passes is None else np.flatnonzero(passes)

    def groups(self) -> list[tuple[str, Rows]]:
        passes = self.scope.passes_where
        groups = [(name, sample.positions) for name, sample in Compiler.groups(self.scope, self.by)]
        return [(name, rows if passes is None else rows[passes[rows]]) for name, rows in groups]

    def heading(self, group: str, labeller: Labeller) -> str:
        """A condition's two groups are headed by it and by its negation."""
        if self.by is None:
            return ""
        first, *others = self.by.keys
        condition = first.children[0] if is_call(first, "I") else first
        if not others and condition.precedence <= PRECEDENCE["=="]:
            text = labeller.whole(str(condition))
            return text if group == "1" else f"not ({text})"
        return labeller.group(f"{self.by} = {group}")

    def notes(self, nodes: Sequence[Node], own: Texts) -> list[str]:
        """How their columns were read, unless the author gives notes for print."""
        return notes_on(self.scope, nodes) if own is None else read_notes(own)

    def numeric(self) -> list[Node]:
        """Those asked for, or else each column of numbers that is no key."""
        table = self.scope.table
        keys = {*(self.by.keys if self.by else ()), *self.scope.declared_panel_keys}
        return self.asked or [Name(name) for name in table.names if table.is_numeric(name) and Name(name) not in keys]


def read_expressions(option: str, given: Texts, table: Table, define: Definitions | None) -> list[Node]:
    """A column's own name, such as Mkt-RF, needs no backticks here."""
    texts = [] if given is None else read_texts(option, given)
    items = [item for text in texts for item in ([Name(text)] if text in table else parse_items(text))]
    nodes = expand(items, define or {})
    refuse_crossings_around((part for node in nodes for part in node.walk()), table.names)
    return list(map(bars_as_or, nodes))


def _listed(nodes: Sequence[Node], columns: Sequence[str]) -> list[Node]:
    """As in a formula, `+` lists them, so that a model's `@controls` can be summarized."""
    terms = (term for node in nodes for each in elements(node) for term in unchained(each, "+"))
    return list(dict.fromkeys(each for term in terms for each in expanded(term, columns)))


def expanded(node: Node, columns: Sequence[str]) -> list[Node]:
    """Each expression that `cols("x*")` or `lag(x, 1:3)` stands for. One that is already single stays as written."""
    found = alternatives(node, columns)
    return found if len(found) > 1 or any(map(is_multiple, node.walk())) else [node]
