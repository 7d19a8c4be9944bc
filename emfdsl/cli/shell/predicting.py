"""`predict NAME`, which keeps a model's predictions or residuals as a column."""

import os
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl import datasets
from emfdsl.cli.shell.data_commands import missing_rows, rows_meeting
from emfdsl.cli.shell.lines import Arguments, unquoted
from emfdsl.cli.shell.session import PREDICTED, Model, Session, Step
from emfdsl.compiler.derived import Definition, defined, definitions_of, is_partitioned
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, SpecError
from emfdsl.numerics.jit import Floats
from emfdsl.results.result import Result

_RESIDUALS = ("residuals", "residual", "resid", "res", "r")


def names_a_column(verb_line: str) -> bool:
    """`predict` may instead be given a table: a path, or an example's name."""
    found = re.match(r"predict\s+([^\W\d]\w*|`[^`]+`)(\s*,|\s+if\s|$)", verb_line)
    return bool(found and found[1] not in datasets.NAMES and not os.path.lexists(found[1]))


def keep_prediction(session: Session, model: Model, verb_line: str) -> str:
    arguments = Arguments.of(verb_line.removeprefix("predict"), ("where", "scale", *_RESIDUALS))
    name, *unknown = map(unquoted, arguments.operands)
    data, options = session.data, arguments.options
    wants_residuals = any(word in options for word in _RESIDUALS)
    if unknown or (wants_residuals and "scale" in options):
        mend = f"Write `predict {name}`, `predict {name}, residuals` or `predict {name}, scale(link)`."
        raise SpecError(f"`predict` cannot take `{unknown[0] if unknown else 'scale'}` here.", mend=mend)
    if name in data.table:
        raise SpecError(f"There is already a column `{name}`.", mend="Choose another name.")
    if is_partitioned(data.table):
        raise EmfError("A prediction cannot be kept beside partitions.", mend="Call `predict` from Python.")
    if not isinstance(result := model.fitted, Result):
        raise EmfError("That spec gave several models, and a column holds one's values.", mend="Fit one by itself.")
    found = (
        _residuals(result, data.table) if wants_residuals else _predictions(result, data.table, options.get("scale"))
    )
    rows, values = rows_meeting(session, options.get("where")), np.full(len(found), np.nan)
    values[rows] = found[rows]
    table = defined(data.table, Definition(name, PREDICTED), {PREDICTED.name: lambda: values})
    session.loaded = replace(data, table=table, steps=(*data.steps, Step(name, PREDICTED, ())))
    return missing_rows(table, name)


def _predictions(result: Result, table: Table, scale: str | None) -> Floats:
    """From the columns as they now stand, which may be another table's."""
    found = result.predict(None if table is result.design.scope.table else table, scale=scale and unquoted(scale))
    if not isinstance(found, pd.Series):
        raise EmfError("This model predicts several outcomes for each row.", mend="Write `predict > FILE.csv`.")
    return found.to_numpy(float)


def _residuals(result: Result, table: Table) -> Floats:
    if definitions_of(table)[0] is not definitions_of(result.design.scope.table)[0]:
        raise EmfError("The model was fitted before this table was loaded.", mend="Fit it again for its residuals.")
    found, rows = result.resid(), np.sort(result.estimation.sample.positions)
    if not (
        isinstance(found, pd.Series)
        and found.index.equals(table.index[rows])
        and found.index.names == table.index.names
    ):
        raise EmfError("This model has no single residual for each row.", mend="Write `resid > FILE.csv`.")
    values = np.full(len(table), np.nan)
    values[rows] = found
    return values
