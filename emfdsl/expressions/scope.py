"""Evaluating expressions on a table. Every value covers all rows; the sample is chosen afterwards."""

import functools
import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.columns import Labels
from emfdsl.data.panel import Panel, infer_panel, panel_of_index
from emfdsl.data.table import Table
from emfdsl.errors import DataError, SpecError, suggestion
from emfdsl.expressions.records import (
    FUNCTIONS,
    OPERATORS,
    SEVERAL,
    Arguments,
    Functions,
    arguments_of,
    check_call,
    is_clock_call,
    record_of,
)
from emfdsl.expressions.users import call_users_function
from emfdsl.expressions.values import Value, as_labels, as_numbers
from emfdsl.language.nodes import (
    Boolean,
    Call,
    Dot,
    Fragment,
    Name,
    Node,
    Number,
    Operation,
    Prefixed,
    String,
    is_call,
    label,
    unchained,
)
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats
from emfdsl.numerics.threads import in_parts
from emfdsl.time.clock import Clock

_STATA_PREFIXES = {"i": "C({})", "c": "{}", "l": "lag({})", "l2": "lag({}, 2)", "f": "lead({})", "d": "diff({})"}


@dataclass(frozen=True, eq=False)
class Plan:
    """What is settled before any row is evaluated. With a table, it alone decides what an expression gives."""

    where: Node | None = None
    panel: tuple[Node, ...] = ()  # as the spec wrote it
    step: str = ""  # of the clock, likewise
    functions: Functions = field(default_factory=dict)
    # One partition cannot work these out for itself, so they are given from all the data.
    stored: Mapping[Node, Node] = field(default_factory=dict)  # expressions, and the columns that hold them
    learnt: Mapping[Node, Any] = field(default_factory=dict)
    clock: Clock | None = None
    unmatched: Mapping[tuple[Node, Node], str] | None = None  # the notes on texts that no row has


@dataclass(frozen=True, eq=False)
class Scope:
    """A plan applied to a table. It only remembers what it has computed, so no model depends on an earlier one."""

    table: Table
    plan: Plan = field(default_factory=Plan)
    parent: "Scope | None" = None  # the scope that this one departs from, by new rows or by suppositions
    supposed: Mapping[Node, Value] = field(default_factory=dict)

    _values: dict[Node, Value] = field(default_factory=dict, init=False)
    _codes: dict[Grouping, Codes] = field(default_factory=dict, init=False)
    _learnt: dict[Node, Any] = field(default_factory=dict, init=False)

    def value(self, node: Node) -> Value:
        if (value := self._values.get(node)) is None:
            if self.parent and self.supposed and not self.is_supposed(node):
                return self.parent.value(node)
            if node in self.supposed:
                return self.supposed[node]
            with np.errstate(all="ignore"):  # the sample counts the rows that are undefined
                value = self._evaluate(self.plan.stored.get(node, node) if self.plan.stored else node)
            value = self._values[node] = value if isinstance(node, Name) else _finite_or_missing(value)
        return value

    def numbers(self, node: Node) -> Floats:
        value = as_numbers(self.value(node), node)
        return np.full(len(self.table), value) if isinstance(value, float) else value

    def truth(self, node: Node) -> Array | float:
        """A condition's value: 1, 0 or missing."""
        value = as_numbers(self.value(node), node)
        if np.any((value != 0) & (value != 1) & ~np.isnan(value)):
            raise DataError(f"`{node}` is not true or false.", node.span, f"Write a comparison, such as `{node} != 0`.")
        return value

    def labels(self, node: Node) -> Labels:
        if isinstance(node, Name) and node.name != "NA" and not self.is_supposed(node):
            if self.parent and self.supposed:
                return self.parent.labels(node)
            return self.table.labels(self.existing(node))
        return as_labels(self.value(node), node, len(self.table))

    def codes(self, grouping: Grouping) -> Codes:
        if grouping not in self._codes:
            self._codes[grouping] = functools.reduce(Codes.crossed, (self.labels(key).codes for key in grouping.keys))
        return self._codes[grouping]

    def codes_of(self, other: "Scope", grouping: Grouping) -> Array:
        """The group here of each of the other's rows, or -1. Levels are matched as they are printed."""
        codes = self.codes(grouping)
        if other is self:
            return codes.values
        known, keys, rows = [], [], codes.representatives()
        for key in grouping.keys:
            own, theirs = self.labels(key), other.labels(key)
            known.append(own.codes.values[rows])
            keys.append(theirs.by_row(own.codes_of(theirs.levels), -1))
        if len(keys) == 1:
            return keys[0]
        return pd.MultiIndex.from_arrays(known).get_indexer(pd.MultiIndex.from_arrays(keys))

    @property
    def origin(self) -> "Scope":
        """The scope that a model was fitted in."""
        return self.parent.origin if self.parent else self

    def on(self, table: Table) -> "Scope":
        """For other rows, with transforms as they were learnt here."""
        return Scope(table, replace(self.plan, where=None), self)

    def supposing(self, values: Mapping[Node, Value]) -> "Scope":
        """The same rows as if these variables had these values."""
        return Scope(self.table, replace(self.plan, where=None), self, values) if values else self

    def is_opaque(self, node: Node) -> bool:
        """Whether it looks at other rows, or might, and so is a variable of its own."""
        return is_call(node, *self.plan.functions) or is_clock_call(node) or record_of(node).varies == "opaquely"

    def depends(self, node: Node, variables: Container[Node]) -> bool:
        children = () if self.is_opaque(node) else node.children
        return node in variables or any(self.depends(child, variables) for child in children)

    def is_supposed(self, node: Node) -> bool:
        """Whether a supposition made in this scope bears on the expression."""
        return bool(self.supposed) and self.depends(node, self.supposed)

    @functools.cached_property
    def where_truth(self) -> Array | None:
        """For each row 1, 0 or missing; None where there is no condition."""
        return None if self.plan.where is None else self._holds(self.plan.where)

    @functools.cached_property
    def passes_where(self) -> Array | None:
        return None if self.where_truth is None else self.where_truth == 1

    def _holds(self, condition: Node) -> Array:
        return np.broadcast_to(self._unfiltered.truth(condition), len(self.table))

    @functools.cached_property
    def _unfiltered(self) -> "Scope":
        return Scope(self.table, replace(self.plan, where=None))

    @property
    def declared_panel_keys(self) -> tuple[Node, ...]:
        """By the spec, or else by the table."""
        if self.parent:
            return self.parent.declared_panel_keys
        return self.plan.panel or tuple(map(Name, self.table.declared_panel or panel_of_index(self.table)))

    def find_panel_keys(self, needed_by: str) -> tuple[Node, ...]:
        """The declared ones, or else those that the fitted table proves."""
        return self.declared_panel_keys or tuple(map(Name, infer_panel(self.origin.table, needed_by)))

    @property
    def panel_keys(self) -> tuple[Node, ...]:
        return self.find_panel_keys("The model")

    def panel(self, needed_by: str) -> Panel:
        self.find_panel_keys(needed_by)
        return self._panel

    @functools.cached_property
    def _panel(self) -> Panel:
        *entity, time = keys = self.panel_keys
        for part in (part for key in keys for part in key.walk() if is_clock_call(part)):
            raise SpecError(f"`{part}` needs the panel, and so cannot define it.", part.span, "Name columns.")
        entities, entity_name = (self.labels(entity[0]), label(entity[0])) if entity else (None, "")
        step = self.plan.step if self.plan.panel else self.origin.table.declared_step
        fitted = self.parent._panel if self.parent else None
        panel = Panel(entities, self.labels(time), entity_name, label(time), step, self.plan.clock, fitted)
        if (where := self.plan.where) is None or panel.identifies_rows:
            return panel
        return panel.preferring(self._holds(each) == 1 for each in [*unchained(where, "and"), where])

    def learnt(self, node: Call) -> Any:
        """What the call takes from the fitted table, so that new rows are transformed in the same way."""
        if node in self.plan.learnt:
            return self.plan.learnt[node]
        origin, learn = self.origin, record_of(node).learn
        if node not in origin._learnt and learn:
            origin._learnt[node] = learn(Invocation(origin, node, arguments_of(node)))
        return origin._learnt[node]

    def existing(self, node: Name) -> str:
        if node.name not in self.table:
            hint = self.table.hint_on(node.name) or _column_hint(node, self.table.names)
            raise SpecError(f"There is no column `{node.name}`.", node.span, hint)
        return node.name

    def _evaluate(self, node: Node) -> Value:
        match node:
            case Name("NA") if "NA" not in self.table:
                return math.nan
            case Name():
                if fault := self.table.column(name := self.existing(node)).fault:
                    raise DataError(fault, node.span)
                return self.table.numbers(name) if self.table.is_numeric(name) else self.table.labels(name)
            case Number(number) | Boolean(number):
                return float(number)
            case String(text):
                return text
            case Call(name=name) if name in self.plan.functions:
                return call_users_function(self.plan.functions[name], node, self.value, self.table.index)
            case Call(name=name) if name in SEVERAL:
                raise SpecError(f"`{name}(...)` stands for several expressions, but one is needed here.", node.span)
            case Call(name=name):
                check_call(node, self.plan.functions)
                return FUNCTIONS[name].kernel(Invocation(self, node, arguments_of(node)))
            case Prefixed(operator=operator) | Operation(operators=(operator, *_)) if operator in OPERATORS:
                return OPERATORS[operator](self, node)
            case Dot():
                raise SpecError("`.` stands for all other columns, among terms.", node.span, "Test with `missing(x)`.")
            case Fragment():
                raise SpecError(f"`{node}` is not defined.", node.span)
        raise SpecError(f"`{node}` cannot stand in an expression.", node.span)


@dataclass(frozen=True)
class Invocation:
    """One call of a function, as its kernel sees it."""

    scope: Scope
    node: Call
    arguments: Arguments

    def numbers(self, name: str = "x") -> Floats:
        return self.scope.numbers(self.arguments[name])

    def informative(self, values: Floats) -> Array:
        """The rows that a transform learns from: those that pass `where` and have a value."""
        passes = self.scope.passes_where
        return np.isfinite(values) if passes is None else np.isfinite(values) & passes

    @property
    def learnt(self) -> Any:
        return self.scope.learnt(self.node)

    @property
    def panel(self) -> Panel:
        return self.scope.panel(f"`{self.node}`")


def _finite_or_missing(value: Value) -> Value:
    """So that `x/0 > 2` is missing, and not true."""
    if isinstance(value, float):
        return value if math.isfinite(value) else math.nan
    if isinstance(value, np.ndarray) and any(in_parts(lambda part: np.isinf(value[part]).any(), len(value))):
        return np.where(np.isinf(value), np.nan, value)
    return value


def _column_hint(node: Name, names: list[str]) -> str:
    prefix, _, rest = node.name.partition(".")
    if rest in names and prefix.lower() in _STATA_PREFIXES:
        return f"Write `{_STATA_PREFIXES[prefix.lower()].format(rest)}`."
    if node.name.lower() in ("true", "false"):
        return f"Write `{node.name.lower()}`."
    if node.name in ("nan", "NaN", "None"):
        return "A missing value is `NA`. Test for one with `missing(x)`."
    return suggestion(node.name, names, "columns")
