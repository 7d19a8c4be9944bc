"""The steps that make, choose and name columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl.compiler.derived import Definition, defined, definitions_of, is_partitioned, tracing
from emfdsl.compiler.sample import in_memory
from emfdsl.data.gathered import Gathered, origins_of
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, SpecError, suggestion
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
    found = _of_its_rows(result, table, step) if step.verb else _predictions(result, table, step)
    rows, values = rows_meeting(table, step.condition, functions), np.full(len(found), np.nan)
    values[rows] = found[rows]
    return defined(table, Definition(step.name, call("predict")), {"predict": lambda: values})


def _predictions(result: Result, table: Table, step: Predict) -> Floats:
    """From the columns as they now stand, which may be another table's."""
    found = result.predict(None if table is result.design.scope.table else table, scale=step.scale)
    return _of_outcome(found, step).to_numpy(float)


def _of_outcome(found: pd.Series | pd.DataFrame, step: Predict) -> pd.Series:
    names = [] if isinstance(found, pd.Series) else list(found.columns)
    if step.outcome and step.outcome not in names:
        raise SpecError(f"The model has no outcome `{step.outcome}`.", hint=suggestion(step.outcome, names, "outcomes"))
    if names and not step.outcome:
        raise EmfError("This model has several outcomes for each row.", hint=f"Add `, outcome({Name(names[0])})`.")
    return found[step.outcome] if names else found


def _of_its_rows(result: Result, table: Table, step: Predict) -> Floats:
    if definitions_of(table)[0] is not definitions_of(result.design.scope.table)[0]:
        raise EmfError("The model was fitted on other rows than this table has.", hint="Fit it again on this table.")
    found, rows = (
        _of_outcome(getattr(result, step.verb)(), step),
        np.sort(in_memory(result.estimation.sample).positions),
    )
    if not (found.index.equals(table.index[rows]) and found.index.names == table.index.names):
        raise EmfError("This model has no single residual for each row.", hint="Write `resid > FILE.csv`.")
    values = np.full(len(table), np.nan)
    values[rows] = found
    return values
