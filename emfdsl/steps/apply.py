"""Applying a data step to a table."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from emfdsl.data.files import file_and_sheet
from emfdsl.data.panel import panel_of_index
from emfdsl.data.table import Table, as_table, name_and_options
from emfdsl.errors import SpecError
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Name
from emfdsl.language.steps import Filter, Generate, Join, Panel, Predict, Rename, Select, Step
from emfdsl.steps.columns import ModelNamed, generate, predict, rename, select
from emfdsl.steps.join import join
from emfdsl.steps.rows import filter_rows


@dataclass(frozen=True)
class Context:
    """What steps can name, beside their table's columns."""

    functions: Functions
    table_named: Callable[[str], Table] = as_table  # from a name or a file, with any read options
    model_named: ModelNamed | None = None  # with none, a prediction is all missing


def apply_step(step: Step, table: Table, context: Context) -> Table:
    functions = context.functions
    match step:
        case Panel():
            return table.with_panel([Scope(table).existing(Name(key)) for key in step.keys], step.step)
        case Generate():
            return generate(step, table, functions)
        case Predict():
            return predict(step, table, functions, context.model_named)
    if not table.declared_panel:  # the steps below leave the index behind
        table = table.with_panel(panel_of_index(table))
    match step:
        case Select():
            return select(step, table)
        case Rename():
            return rename(step, table)
        case Filter():
            return filter_rows(step, table, functions)
        case Join():
            other, name = context.table_named(step.source), short_name(step.source)
            return _with_counts_of(other, name, join(step, table, other, name, functions))
    raise SpecError(f"`{step}` cannot be applied.")


def short_name(source: str, folder: Path = Path()) -> str:
    """What a table is called in `factors.ret`: its own name, its sheet's, or its file's without the ending."""
    path, sheet = file_and_sheet(folder / name_and_options(source, folder)[0])
    return re.sub(r"\W+", "_", sheet) or path.name.partition(".")[0]


def _with_counts_of(other: Table, name: str, made: Table) -> Table:
    """The steps that made the other table go before the one that used it."""
    theirs = (replace(count, table=count.table or name) for count in other.counts)
    made.counts = (*made.counts[:-1], *(count for count in theirs if count not in made.counts), *made.counts[-1:])
    return made
