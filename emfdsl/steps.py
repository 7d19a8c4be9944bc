"""Applying a data step, which makes one table from another."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl.compiler.derived import Definition, defined, definitions_of, is_partitioned
from emfdsl.compiler.sample import in_memory
from emfdsl.data.table import Table
from emfdsl.errors import DataError, EmfError, SpecError
from emfdsl.expressions.records import Functions, arguments_of, is_group_call
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.nodes import Call, Keyword, Name, Node, Number, String, call, chain
from emfdsl.language.statements import Generate, Panel, Predict, Step
from emfdsl.numerics.jit import Floats, Rows
from emfdsl.results.result import Result
from emfdsl.results.results import Results

ModelNamed = Callable[[str], Result | Results]

_MISSING = chain("/", [Number(0.0), Number(0.0)])


def apply_step(step: Step, table: Table, functions: Functions, model_named: ModelNamed | None) -> Table:
    """With no models, as when a study is only checked, a prediction is all missing."""
    match step:
        case Panel():
            return table.with_panel([Scope(table).existing(Name(key)) for key in step.keys], step.step)
        case Generate():
            return _generate(step, table, functions)
        case Predict():
            return _predict(step, table, functions, model_named)


def rows_meeting(table: Table, condition: Node | None, functions: Functions) -> Rows:
    passes = Scope(table, Plan(condition, functions=functions)).passes_where
    rows = np.arange(len(table)) if passes is None else np.flatnonzero(passes)
    if not len(rows):
        raise DataError(f"No row meets `{condition}`." if condition else "The table has no rows.")
    return rows


def _generate(step: Generate, table: Table, functions: Functions) -> Table:
    if step.command == "replace":
        Scope(table).existing(Name(step.name))
    elif step.name in table:
        hint = f"Write `{replace(step, command='replace')}`."
        raise SpecError(f"There is already a column `{step.name}`.", hint=hint)
    if (test := step.condition) is None:
        return defined(table, Definition(step.name, step.value), functions)
    otherwise: Node = Name(step.name)
    if step.name not in table:
        is_numeric = defined(table, Definition(step.name, step.value), functions).is_numeric(step.name)
        otherwise = _MISSING if is_numeric else String("")
    met = call("ifelse", test, step.value.rewritten(lambda node: _learning_where(test, node)), otherwise)
    # A row whose condition is unknown does not meet it.
    return defined(table, Definition(step.name, call("ifelse", call("missing", test), otherwise, met)), functions)


def _learning_where(test: Node, node: Node) -> Node:
    """As under `where`, `rank` and its kin see only the rows that meet the condition."""
    if not (isinstance(node, Call) and is_group_call(node)):
        return node
    x = arguments_of(node)["x"]
    masked = call("ifelse", test, x, _MISSING)
    arguments = [masked if each is x else each for each in node.children]
    return node.with_children(Keyword((masked,), "x") if each == Keyword((x,), "x") else each for each in arguments)


def _predict(step: Predict, table: Table, functions: Functions, model_named: ModelNamed | None) -> Table:
    if step.name in table:
        raise SpecError(f"There is already a column `{step.name}`.", hint="Choose another name.")
    if is_partitioned(table):
        raise EmfError("A prediction cannot be kept beside partitions.", hint="Call `predict` from Python.")
    if model_named is None:
        return defined(table, Definition(step.name, _MISSING))
    if not isinstance(result := model_named(step.model), Result):
        raise EmfError("That spec gave several models, and a column holds one's values.", hint="Fit one by itself.")
    found = _residuals(result, table) if step.wants_residuals else _predictions(result, table, step.scale)
    rows, values = rows_meeting(table, step.condition, functions), np.full(len(found), np.nan)
    values[rows] = found[rows]
    return defined(table, Definition(step.name, call("predict")), {"predict": lambda: values})


def _predictions(result: Result, table: Table, scale: str | None) -> Floats:
    """From the columns as they now stand, which may be another table's."""
    found = result.predict(None if table is result.design.scope.table else table, scale=scale)
    if not isinstance(found, pd.Series):
        raise EmfError("This model predicts several outcomes for each row.", hint="Write `predict > FILE.csv`.")
    return found.to_numpy(float)


def _residuals(result: Result, table: Table) -> Floats:
    if definitions_of(table)[0] is not definitions_of(result.design.scope.table)[0]:
        raise EmfError("The model was fitted before this table was loaded.", hint="Fit it again for its residuals.")
    found, rows = result.resid(), np.sort(in_memory(result.estimation.sample).positions)
    if not (
        isinstance(found, pd.Series)
        and found.index.equals(table.index[rows])
        and found.index.names == table.index.names
    ):
        raise EmfError("This model has no single residual for each row.", hint="Write `resid > FILE.csv`.")
    values = np.full(len(table), np.nan)
    values[rows] = found
    return values
