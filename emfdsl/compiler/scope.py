"""Evaluating expressions on a table. Every value covers all rows; the sample is chosen afterwards."""

import functools
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from emfdsl.compiler import operators
from emfdsl.compiler.functions import evaluate_call
from emfdsl.compiler.functions.registry import is_clock_call
from emfdsl.compiler.values import Value, as_labels, as_numbers
from emfdsl.data.clock import Calendar
from emfdsl.data.labels import Labels
from emfdsl.data.panel import Panel
from emfdsl.data.panel_inference import infer_panel, names_a_time, panel_of_index
from emfdsl.data.table import Table
from emfdsl.errors import DataError, SpecError, suggestion
from emfdsl.language.effects import Grouping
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
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats

Functions = Mapping[str, Callable[..., Any]]
_T = TypeVar("_T")
_STATA_PREFIXES = {"i": "C({})", "c": "{}", "l": "lag({})", "l2": "lag({}, 2)", "f": "lead({})", "d": "diff({})"}


@dataclass(eq=False)
class Scope:
    table: Table
    where: Node | None = None
    panel_keys: tuple[Node, ...] = ()
    functions: Functions = field(default_factory=dict)
    state: dict[Node, Any] = field(default_factory=dict)  # what transforms learnt from the estimation data
    parent: "Scope | None" = None  # the scope that this one departs from, by new rows or by suppositions
    supposed: Mapping[Node, Value] = field(default_factory=dict)
    # In a partition: the expressions that were computed beforehand, with their columns, and the whole data's clock.
    stored: Mapping[Node, Node] = field(default_factory=dict)
    calendar: Calendar | None = None

    def __post_init__(self) -> None:
        self._values: dict[Node, Value] = dict(self.supposed)
        self._codes: dict[Grouping, Codes] = {}
        self._notes: dict[Node, str] = {}
        self._panel: Panel | None = None
        self.panel_was_inferred = False

    def value(self, node: Node) -> Value:
        if (value := self._values.get(node)) is None:
            if self.parent and self.supposed and not self.is_supposed(node):
                return self.parent.value(node)
            with np.errstate(all="ignore"):  # the sample's ledger counts what is undefined
                value = self._values[node] = self._evaluate(self.stored.get(node, node) if self.stored else node)
        return value

    def numbers(self, node: Node) -> Floats:
        value = as_numbers(self.value(node), node)
        return np.full(len(self.table), value) if isinstance(value, float) else value

    def column_behind(self, node: Node) -> Name | None:
        """The column whose stored values the expression hands on."""
        while is_call(node, "I", "lag", "lead", "abs", "coalesce", "pmin", "pmax"):
            node = node.children[0]
        return node if isinstance(node, Name) and node.name in self.origin.table else None

    def labels(self, node: Node) -> Labels:
        if isinstance(node, Name) and not self.is_supposed(node):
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
        return Scope(table, None, self.panel_keys, self.functions, dict(self.state), self)

    def supposing(self, values: Mapping[Node, Value]) -> "Scope":
        """The same rows as if these variables had these values."""
        return Scope(self.table, None, self.panel_keys, self.functions, self.state, self, values) if values else self

    def is_opaque(self, node: Node) -> bool:
        """Whether it looks at other rows, or might, and so is a variable of its own."""
        return is_call(node, *self.functions, "rank") or is_clock_call(node)

    def depends(self, node: Node, variables: Container[Node]) -> bool:
        children = () if self.is_opaque(node) else node.children
        return node in variables or any(self.depends(child, variables) for child in children)

    def is_supposed(self, node: Node) -> bool:
        """Whether a supposition made in this scope bears on the expression."""
        return bool(self.supposed) and self.depends(node, self.supposed)

    @functools.cached_property
    def passes_where(self) -> Array | None:
        """None where there is no condition."""
        if self.where is None:
            return None
        unfiltered = self._unfiltered()
        passes = unfiltered._passes(self.where)
        self._notes |= unfiltered._notes
        if not self.panel_keys:
            self.panel_keys, self.panel_was_inferred = unfiltered.panel_keys, unfiltered.panel_was_inferred
        return passes

    def _passes(self, condition: Node) -> Array:
        return np.broadcast_to(operators.truth(self, condition) == 1, len(self.table))

    def _unfiltered(self) -> "Scope":
        return Scope(self.table, None, self.panel_keys, self.functions)

    @property
    def declared_panel_keys(self) -> tuple[Node, ...]:
        if self.panel_keys and not self.panel_was_inferred:
            return self.panel_keys
        return tuple(map(Name, self.table.declared_panel or panel_of_index(self.table)))

    def find_panel_keys(self, needed_by: str) -> tuple[Node, ...]:
        if not self.panel_keys:
            declared = self.declared_panel_keys
            self.panel_keys = declared or tuple(map(Name, infer_panel(self.table, needed_by)))
            self.panel_was_inferred = not declared
        return self.panel_keys

    def panel(self, needed_by: str) -> Panel:
        if self._panel is None:
            *entity, time = keys = self.find_panel_keys(needed_by)
            for part in (part for key in keys for part in key.walk() if is_clock_call(part)):
                raise SpecError(f"`{part}` needs the panel, and so cannot define it.", part.span, "Name columns.")
            entities, entity_name = (self.labels(entity[0]), label(entity[0])) if entity else (None, "")
            if names_a_time(entity_name) and not (names_a_time(label(time)) or self.labels(time).holds_dates):
                doubt = f"`{entity_name}` was declared as the entity and `{time}` as the time. Are they swapped?"
                self.note(time, doubt)
            self._panel = Panel(entities, self.labels(time), entity_name, label(time), self.calendar)
            if self.where is not None and not self._panel.identifies_rows:
                conditions = [*unchained(self.where, "and"), self.where]
                self._panel = self._panel.preferring(map(self._unfiltered()._passes, conditions))
        return self._panel

    def remembered(self, node: Node, learn: Callable[[], _T]) -> _T:
        """What `learn` gave on the estimation data, so that new data is transformed the same way."""
        if node not in self.state:
            self.state[node] = learn()
        return self.state[node]

    def note(self, node: Node, text: str) -> None:
        self._notes[node] = text

    def notes_on(self, nodes: Iterable[Node]) -> list[str]:
        """What was noticed while reading and evaluating these."""
        notes: list[str] = []
        for node in nodes:
            if isinstance(node, Name) and node.name in self.table:
                notes += self.table.column(node.name).notes
            if self._notes and node in self._notes:
                notes.append(self._notes[node])
        return list(dict.fromkeys(notes))

    def existing(self, node: Name) -> str:
        if node.name not in self.table:
            raise SpecError(f"There is no column `{node.name}`.", node.span, _column_mend(node, self.table.names))
        return node.name

    def _evaluate(self, node: Node) -> Value:
        match node:
            case Name():
                if fault := self.table.column(name := self.existing(node)).fault:
                    raise DataError(fault, node.span)
                return self.table.numbers(name) if self.table.is_numeric(name) else self.table.labels(name)
            case Number(number) | Boolean(number):
                return float(number)
            case String(text):
                return text
            case Call():
                return evaluate_call(self, node)
            case Prefixed():
                return operators.apply_prefix(self, node)
            case Operation():
                return operators.apply_operators(self, node)
            case Dot():
                raise SpecError("`.` stands for all other columns, among terms.", node.span, "Test with `missing(x)`.")
            case Fragment():
                raise SpecError(f"`{node}` is not defined.", node.span)
        raise SpecError(f"`{node}` cannot stand in an expression.", node.span)


def _column_mend(node: Name, names: list[str]) -> str:
    prefix, _, rest = node.name.partition(".")
    if rest in names and prefix.lower() in _STATA_PREFIXES:
        return f"Write `{_STATA_PREFIXES[prefix.lower()].format(rest)}`."
    if node.name.lower() in ("true", "false"):
        return f"Write `{node.name.lower()}`."
    if node.name in ("NA", "nan", "NaN", "None"):
        return "Test for a missing value with `missing(x)`."
    return suggestion(node.name, names, "columns")
