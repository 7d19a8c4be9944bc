"""Evaluating expressions on a table. Every value covers all rows; the sample is chosen afterwards."""

import functools
import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from emfdsl.compiler import operators
from emfdsl.compiler.functions import evaluate_call
from emfdsl.compiler.functions.registry import is_clock_call
from emfdsl.compiler.values import Value, as_labels, as_numbers
from emfdsl.data.labels import Labels
from emfdsl.data.panel import Panel
from emfdsl.data.panel_inference import infer_panel, panel_of_index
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
from emfdsl.time.clock import Clock

Functions = Mapping[str, Callable[..., Any]]
_T = TypeVar("_T")
_STATA_PREFIXES = {"i": "C({})", "c": "{}", "l": "lag({})", "l2": "lag({}, 2)", "f": "lead({})", "d": "diff({})"}


@dataclass(frozen=True, eq=False)
class Scope:
    """What an expression means follows from these fields alone, and never from what was evaluated before it."""

    table: Table
    where: Node | None = None
    written_panel: tuple[Node, ...] = ()
    functions: Functions = field(default_factory=dict)
    state: dict[Node, Any] = field(default_factory=dict)  # what transforms learnt from the estimation data
    parent: "Scope | None" = None  # the scope that this one departs from, by new rows or by suppositions
    supposed: Mapping[Node, Value] = field(default_factory=dict)
    step: str = ""  # of the clock, where the user gave one
    # In a partition: the expressions that were computed beforehand, with their columns, and the whole data's clock.
    stored: Mapping[Node, Node] = field(default_factory=dict)
    clock: Clock | None = None

    _values: dict[Node, Value] = field(default_factory=dict, init=False)
    _codes: dict[Grouping, Codes] = field(default_factory=dict, init=False)
    _notes: dict[Node, str] = field(default_factory=dict, init=False)

    def value(self, node: Node) -> Value:
        if (value := self._values.get(node)) is None:
            if self.parent and self.supposed and not self.is_supposed(node):
                return self.parent.value(node)
            if node in self.supposed:
                return self.supposed[node]
            with np.errstate(all="ignore"):  # the sample counts the rows that are undefined
                value = self._evaluate(self.stored.get(node, node) if self.stored else node)
            value = self._values[node] = value if isinstance(node, Name) else _finite_or_missing(value)
        return value

    def numbers(self, node: Node) -> Floats:
        value = as_numbers(self.value(node), node)
        return np.full(len(self.table), value) if isinstance(value, float) else value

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
        return Scope(table, None, self.written_panel, self.functions, dict(self.state), self, step=self.step)

    def supposing(self, values: Mapping[Node, Value]) -> "Scope":
        """The same rows as if these variables had these values."""
        if not values:
            return self
        return Scope(self.table, None, self.written_panel, self.functions, self.state, self, values, self.step)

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
    def where_truth(self) -> Array | None:
        """For each row 1, 0 or missing; None where there is no condition."""
        if self.where is None:
            return None
        truth = self._unfiltered._truth(self.where)
        self._notes.update(self._unfiltered._notes)
        return truth

    @functools.cached_property
    def passes_where(self) -> Array | None:
        return None if self.where_truth is None else self.where_truth == 1

    def _truth(self, condition: Node) -> Array:
        return np.broadcast_to(operators.truth(self, condition), len(self.table))

    @functools.cached_property
    def _unfiltered(self) -> "Scope":
        return Scope(self.table, None, self.written_panel, self.functions, step=self.step)

    @property
    def declared_panel_keys(self) -> tuple[Node, ...]:
        """By the spec, or else by the table."""
        if self.parent:
            return self.parent.declared_panel_keys
        return self.written_panel or tuple(map(Name, self.table.declared_panel or panel_of_index(self.table)))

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
        panel = Panel(entities, self.labels(time), entity_name, label(time), self.step, self.clock)
        if self.where is None or panel.identifies_rows:
            return panel
        conditions = [*unchained(self.where, "and"), self.where]
        return panel.preferring(self._unfiltered._truth(each) == 1 for each in conditions)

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


def _finite_or_missing(value: Value) -> Value:
    """So that `x/0 > 2` is missing, and not true."""
    if isinstance(value, float):
        return value if math.isfinite(value) else math.nan
    if isinstance(value, np.ndarray) and (is_infinite := np.isinf(value)).any():
        return np.where(is_infinite, np.nan, value)
    return value


def _column_mend(node: Name, names: list[str]) -> str:
    prefix, _, rest = node.name.partition(".")
    if rest in names and prefix.lower() in _STATA_PREFIXES:
        return f"Write `{_STATA_PREFIXES[prefix.lower()].format(rest)}`."
    if node.name.lower() in ("true", "false"):
        return f"Write `{node.name.lower()}`."
    if node.name in ("nan", "NaN", "None"):
        return "A missing value is `NA`. Test for one with `missing(x)`."
    return suggestion(node.name, names, "columns")
