"""The steps that make, choose and name columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl.compiler.derived import Definition, defined, definitions_of, is_partitioned, tracing
from emfdsl.compiler.sample import in_memory
from emfdsl.data.gathered import Gathered, origins_of
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, SpecError
from emfdsl.expressions.records import Functions, learning_where
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Name, Node, Number, call, chain
from emfdsl.language.steps import Generate, Predict, Rename, Select
from emfdsl.numerics.jit import Floats
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.steps.names import columns_in
from emfdsl.steps.rows import rows_meeting

ModelNamed = Callable[[str], Result | Results]

_MISSING = chain("/", [Number(0.0), Number(0.0)])


def generate(step: Generate, table: Table, functions: Functions) -> Table:
    return defined(table, Definition(step.name, expression_of(step, table)), functions)


def expression_of(step: Generate, table: Table) -> Node:
    """The whole column's, with its condition."""
    if step.command == "replace":
        Scope(table).existing(Name(step.name))
    elif step.name in table:
        hint = f"Write `{replace(step, command='replace')}`."
        raise SpecError(f"There is already a column `{step.name}`.", hint=hint)
    if (test := step.condition) is None:
        return step.value
    otherwise = Name(step.name) if step.name in table else _MISSING
    met = call("ifelse", test, step.value.rewritten(lambda node: learning_where(test, node)), otherwise)
    # A row whose condition is unknown does not meet it.
    return call("ifelse", call("missing", test), otherwise, met)


def select(step: Select, table: Table) -> Table:
    named = columns_in(step.columns, table)
    kept = named if step.command == "keep" else [name for name in table.names if name not in named]
    if not kept:
        raise SpecError("This would leave no column.", hint="Keep at least one.")
    origins = origins_of(table)
    return Table(Gathered({name: origins[name] for name in kept})).following(table)


def rename(step: Rename, table: Table) -> Table:
    Scope(table).existing(Name(step.old))
    if step.new in table and step.new != step.old:
        raise SpecError(f"There is already a column `{step.new}`.", hint="Drop it first, or choose another name.")

    def renamed(name: str) -> str:
        return step.new if name == step.old else name

    made = Table(Gathered({renamed(name): origin for name, origin in origins_of(table).items()})).following(table)
    made = made.with_panel(list(map(renamed, table.declared_panel)), table.declared_step)
    return tracing(made, table, Definition(step.new, Name(step.old)))


def predict(step: Predict, table: Table, functions: Functions, model_named: ModelNamed | None) -> Table:
    if step.name in table:
        raise SpecError(f"There is already a column `{step.name}`.", hint="Choose another name.")
    if is_partitioned(table):
        raise EmfError("A prediction cannot be kept beside partitions.", hint="Call `predict` from Python.")
    if model_named is None:
        return defined(table, Definition(step.name, _MISSING))
    if not isinstance(result := model_named(step.model), Result):
        raise EmfError("That spec gave several models, and a column holds one's values.", hint="Fit one by itself.")
    found = _of_its_rows(result, table, step.verb) if step.verb else _predictions(result, table, step.scale)
    rows, values = rows_meeting(table, step.condition, functions), np.full(len(found), np.nan)
    values[rows] = found[rows]
    return defined(table, Definition(step.name, call("predict")), {"predict": lambda: values})


def _predictions(result: Result, table: Table, scale: str | None) -> Floats:
    """From the columns as they now stand, which may be another table's."""
    found = result.predict(None if table is result.design.scope.table else table, scale=scale)
    if not isinstance(found, pd.Series):
        raise EmfError("This model predicts several outcomes for each row.", hint="Write `predict > FILE.csv`.")
    return found.to_numpy(float)


def _of_its_rows(result: Result, table: Table, verb: str) -> Floats:
    if definitions_of(table)[0] is not definitions_of(result.design.scope.table)[0]:
        raise EmfError("The model was fitted on other rows than this table has.", hint="Fit it again on this table.")
    found, rows = getattr(result, verb)(), np.sort(in_memory(result.estimation.sample).positions)
    if not (
        isinstance(found, pd.Series)
        and found.index.equals(table.index[rows])
        and found.index.names == table.index.names
    ):
        raise EmfError("This model has no single residual for each row.", hint="Write `resid > FILE.csv`.")
    values = np.full(len(table), np.nan)
    values[rows] = found
    return values
