"""The steps that make one table from another. Each is read from a line, prints as that line, and is applied."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl import datasets
from emfdsl.api.describing import rows_meeting
from emfdsl.compiler.derived import Definition, defined, definitions_of, is_partitioned, read_expression
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, SpecError, suggestion
from emfdsl.expressions.records import Functions, arguments_of, is_group_call
from emfdsl.expressions.scope import Scope
from emfdsl.language.arguments import as_choice
from emfdsl.language.nodes import Call, Keyword, Name, Node, Number, String, call, chain, joined
from emfdsl.language.options import STEPS
from emfdsl.language.parser import parse_expression, refuse_crossings
from emfdsl.language.spec import Definitions
from emfdsl.language.statements import Arguments, assignment, cut, uncommented, unquoted, words
from emfdsl.numerics.jit import Floats
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.study.document import Entry

ModelNamed = Callable[[str], Result | Results]

_MISSING = chain("/", [Number(0.0), Number(0.0)])
_RESIDUALS = ("residuals", "residual", "resid", "res", "r")


@dataclass(frozen=True, eq=False)
class Panel:
    entry: Entry
    keys: tuple[str, ...]
    step: str  # of the clock; by default it is read from the times

    @classmethod
    def of(cls, entry: Entry, text: str) -> "Panel":
        text = text[1:-1] if text.startswith("(") and text.endswith(")") else text
        if len(words(text)) > 2:  # Stata's `xtset firm date, monthly`
            text = re.sub(r",\s*(yearly|quarterly|monthly|weekly|daily)$", "", text)
        text, given = cut(text, r"[\s,]step\s*=")
        step = "" if given is None else as_choice(parse_expression(given), "The step", STEPS)
        keys = tuple(map(unquoted, words(text)))
        if len(keys) not in (1, 2) or len(set(keys)) < len(keys):
            raise SpecError("A panel is an entity and then a time.", hint="Write `panel firm, year`, or `panel date`.")
        return cls(entry, keys, step)

    def __str__(self) -> str:
        line = f"panel {joined(map(Name, self.keys))}"
        return f"{line}, step={self.step}" if self.step else line

    def apply(self, table: Table, functions: Functions, model_named: ModelNamed | None) -> Table:
        return table.with_panel([Scope(table).existing(Name(key)) for key in self.keys], self.step)


@dataclass(frozen=True, eq=False)
class Generate:
    """`generate` or `replace`."""

    entry: Entry
    command: str
    name: str
    value: Node
    condition: Node | None

    @classmethod
    def of(cls, entry: Entry, command: str, text: str, define: Definitions) -> "Generate":
        name, text = assignment(text, f"{command} size = log(assets)")
        value, condition = cut(text, r"\sif\s")
        test = None if condition is None else read_expression(condition, define)
        return cls(entry, command, name, read_expression(value, define), test)

    def __str__(self) -> str:
        return f"{self.command} {Name(self.name)} = {self.value}{_if(self.condition)}"

    def apply(self, table: Table, functions: Functions, model_named: ModelNamed | None) -> Table:
        refuse_crossings(self.entry.value, table.names)
        if self.command == "replace":
            Scope(table).existing(Name(self.name))
        elif self.name in table:
            hint = f"Write `replace {Name(self.name)} = {self.value}{_if(self.condition)}`."
            raise SpecError(f"There is already a column `{self.name}`.", hint=hint)
        if (test := self.condition) is None:
            return defined(table, Definition(self.name, self.value), functions)
        otherwise: Node = Name(self.name)
        if self.name not in table:
            is_numeric = defined(table, Definition(self.name, self.value), functions).is_numeric(self.name)
            otherwise = _MISSING if is_numeric else String("")
        met = call("ifelse", test, self.value.rewritten(lambda node: _learning_where(test, node)), otherwise)
        # A row whose condition is unknown does not meet it.
        return defined(table, Definition(self.name, call("ifelse", call("missing", test), otherwise, met)), functions)


def _learning_where(test: Node, node: Node) -> Node:
    """As under `where`, `rank` and its kin see only the rows that meet the condition."""
    if not (isinstance(node, Call) and is_group_call(node)):
        return node
    x = arguments_of(node)["x"]
    masked = call("ifelse", test, x, _MISSING)
    return node.with_children(
        masked if each is x else each.with_children([masked]) if each == Keyword((x,), "x") else each
        for each in node.children
    )


@dataclass(frozen=True, eq=False)
class Predict:
    """Keeps a model's predictions or residuals as a column."""

    entry: Entry
    model: str
    name: str
    condition: Node | None
    scale: str | None
    wants_residuals: bool

    @classmethod
    def of(cls, entry: Entry, model: str, text: str, define: Definitions) -> "Predict":
        arguments = Arguments.of(text, ("where", "scale", *_RESIDUALS))
        name, *unknown = map(unquoted, arguments.operands or [""])
        where, scale = arguments.options.get("where"), arguments.options.get("scale")
        wants_residuals = any(word in arguments.options for word in _RESIDUALS)
        if not name:
            raise SpecError("`predict` needs the new column's name.", hint=f"Write `{model}.predict yhat`.")
        if unknown or (wants_residuals and scale is not None):
            hint = f"Write `predict {name}`, `predict {name}, residuals` or `predict {name}, scale(link)`."
            raise SpecError(f"`predict` cannot take `{unknown[0] if unknown else 'scale'}` here.", hint=hint)
        condition = None if where is None else read_expression(where, define)
        return cls(entry, model, name, condition, scale and unquoted(scale), wants_residuals)

    def __str__(self) -> str:
        line = f"{self.model}.predict {Name(self.name)}{_if(self.condition)}"
        if self.wants_residuals:
            return f"{line}, residuals"
        return f"{line}, scale({self.scale})" if self.scale else line

    def apply(self, table: Table, functions: Functions, model_named: ModelNamed | None) -> Table:
        """With no models, as when a study is only checked, the column is all missing."""
        if self.name in table:
            raise SpecError(f"There is already a column `{self.name}`.", hint="Choose another name.")
        if is_partitioned(table):
            raise EmfError("A prediction cannot be kept beside partitions.", hint="Call `predict` from Python.")
        if model_named is None:
            return defined(table, Definition(self.name, _MISSING))
        if not isinstance(result := model_named(self.model), Result):
            raise EmfError("That spec gave several models, and a column holds one's values.", hint="Fit one by itself.")
        found = _residuals(result, table) if self.wants_residuals else _predictions(result, table, self.scale)
        rows, values = rows_meeting(table, self.condition, functions), np.full(len(found), np.nan)
        values[rows] = found[rows]
        return defined(table, Definition(self.name, call("predict")), {"predict": lambda: values})


def names_a_column(verb_line: str) -> bool:
    """Whether the line is the step `predict NAME`. The verb `predict` takes a table: a path, or an example's name."""
    found = re.match(r"predict\s+([^\W\d]\w*|`[^`]+`)(\s*,|\s+if\s|$)", verb_line)
    return bool(found and found[1] not in datasets.NAMES and not os.path.lexists(found[1]))


def _predictions(result: Result, table: Table, scale: str | None) -> Floats:
    """From the columns as they now stand, which may be another table's."""
    found = result.predict(None if table is result.design.scope.table else table, scale=scale)
    if not isinstance(found, pd.Series):
        raise EmfError("This model predicts several outcomes for each row.", hint="Write `predict > FILE.csv`.")
    return found.to_numpy(float)


def _residuals(result: Result, table: Table) -> Floats:
    if definitions_of(table)[0] is not definitions_of(result.design.scope.table)[0]:
        raise EmfError("The model was fitted before this table was loaded.", hint="Fit it again for its residuals.")
    found, rows = result.resid(), np.sort(result.estimation.sample.positions)
    if not (
        isinstance(found, pd.Series)
        and found.index.equals(table.index[rows])
        and found.index.names == table.index.names
    ):
        raise EmfError("This model has no single residual for each row.", hint="Write `resid > FILE.csv`.")
    values = np.full(len(table), np.nan)
    values[rows] = found
    return values


def _if(condition: Node | None) -> str:
    return "" if condition is None else f" if {condition}"


Step = Panel | Generate | Predict


def read_step(entry: Entry, define: Definitions) -> Step:
    """The step that a line of a named table spells."""
    line = uncommented(entry.value)
    command, text = cut(line, r"\s")
    if command in ("generate", "replace"):
        return Generate.of(entry, command, text or "", define)
    if command == "panel":
        return Panel.of(entry, text or "")
    model, text = cut(line, r"\.predict\b")
    if text is not None:
        return Predict.of(entry, unquoted(model), text, define)
    if command == "use":
        raise SpecError("Only a table's first line is `use`.", hint="Give the other table a name of its own.")
    hint = suggestion(command, ["generate", "replace", "panel", "MODEL.predict"], "steps")
    raise SpecError(f"There is no step `{command}`.", hint=hint)
