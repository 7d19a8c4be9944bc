"""Applying a data step to a table, or only to its columns' names, to find mistakes without reading a row."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from emfdsl.compiler.derived import is_partitioned
from emfdsl.data.columns import Column
from emfdsl.data.files import file_and_sheet
from emfdsl.data.files.untyped import UntypedFile
from emfdsl.data.gathered import Gathered, origins_of
from emfdsl.data.panel import panel_of_index
from emfdsl.data.table import Table, name_and_options
from emfdsl.errors import EmfError, RowsNeededError
from emfdsl.expressions.aggregates import aggregates_in
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.nodes import Name, Node
from emfdsl.language.steps import (
    Append,
    Collapse,
    Distinct,
    Export,
    Filter,
    Generate,
    Join,
    Long,
    Panel,
    Predict,
    Rename,
    Select,
    Step,
    Wide,
)
from emfdsl.report.saving import as_path
from emfdsl.steps.columns import ModelNamed, generate, predict, rename, select
from emfdsl.steps.export import check_export, export
from emfdsl.steps.join import join, joined_names
from emfdsl.steps.names import columns_in, unknown_names, without_patterns
from emfdsl.steps.rows import distinct, filter_rows
from emfdsl.steps.shapes import append, collapse, long_names, reshape_long, reshape_wide


@dataclass(frozen=True)
class Context:
    """What steps can name, beside their table's columns."""

    functions: Functions
    table_named: Callable[[str], Table]  # from a name or a file, with any read options
    model_named: ModelNamed | None = None  # with none, a prediction is all missing
    folder: Path = Path()  # where paths start from
    inputs: Sequence[Path] = ()  # the files that no export may replace
    frames: Sequence[Table] = ()  # the tables given in memory, whose files no export may replace either
    mentioned: Collection[str] = ()  # in any of the table's steps, so that one pass or shuffle serves them all


def apply_step(step: Step, table: Table, context: Context) -> Table:
    _read_ahead(table, context.mentioned)
    match step:
        case Panel() | Predict():
            return _in_memory(step, table, context, None)
        case Export():
            export(table, context.folder / as_path(step.file), context.inputs, context.frames)
            return table
    other = None
    if isinstance(step, Join | Append):
        other = context.table_named(step.source), short_name(step.source, context.folder)
        step = replace(step, source=Path(name_and_options(step.source, context.folder)[0]).name)  # notes show no folder
    made = (_on_partitions if is_partitioned(table) else _in_memory)(step, table, context, other)
    if isinstance(step, Collapse):  # whose rows are other periods
        made = made.with_lineage({})
    return _with_counts_of(*other, made) if other else made


def _read_ahead(table: Table, names: Collection[str]) -> None:
    """Splitting a text file costs much the same for one column as for many."""
    if isinstance(table.source, UntypedFile):
        with contextlib.suppress(EmfError):  # the step that needs the column will meet it again
            table.load(name for name in table.names if name in names)


def _on_partitions(step: Step, table: Table, context: Context, other: tuple[Table, str] | None) -> Table:
    """A step that cannot run there collects the columns that are used."""
    from emfdsl.partitioned.coverage import collecting  # which imports Dask
    from emfdsl.steps import partitions

    try:
        return partitions.apply_step(step, _with_panel_of_index(table), context.functions, context.mentioned, other)
    except RowsNeededError as error:
        obstacle = error.what
    with collecting(obstacle):
        made = _in_memory(step, Table(Gathered(origins_of(table))).following(table), context, other)
        made.load([step.name] if isinstance(step, Generate) else ())
    return made


def _in_memory(step: Step, table: Table, context: Context, other: tuple[Table, str] | None) -> Table:
    functions = context.functions
    match step:
        case Panel():
            return table.with_panel([Scope(table).existing(Name(key)) for key in step.keys], step.step)
        case Generate():
            return generate(step, table, functions)
        case Predict():
            return predict(step, table, functions, context.model_named)
    table = _with_panel_of_index(table)  # the steps below leave the index behind
    match step:
        case Select():
            return select(step, table)
        case Rename():
            return rename(step, table)
        case Filter():
            return filter_rows(step, table, functions)
        case Distinct():
            return distinct(step, table, functions)
        case Collapse():
            return collapse(step, table, functions)
        case Long():
            return reshape_long(step, table)
        case Wide():
            return reshape_wide(step, table)
    assert other and isinstance(step, Join | Append)
    return join(step, table, *other, functions) if isinstance(step, Join) else append(step, table, *other)


def _with_panel_of_index(table: Table) -> Table:
    return table if table.declared_panel else table.with_panel(panel_of_index(table))


def names_in(steps: Iterable[Step]) -> frozenset[str]:
    """Those that the steps' expressions mention."""
    return frozenset(name for step in steps for node in _expressions(step) for name in node.names())


def _expressions(step: Step) -> list[Node]:
    nodes: Sequence[Node | None] = ()
    match step:
        case Generate():
            nodes = [step.value, step.condition]
        case Filter() | Predict():
            nodes = [step.condition]
        case Distinct():
            nodes = [*step.keys, *step.prefer]
        case Collapse():
            nodes = [item.value for item in (*step.values, *step.by)]
        case Join():
            nodes = [*step.on, step.asof, *step.prefer]
    return list(filter(None, nodes))


def mistakes(step: Step, table: Table, context: Context) -> Iterator[EmfError]:
    """The unknown columns and functions in the step's expressions."""
    nodes = without_patterns(_expressions(step), table) if isinstance(step, Distinct) else _expressions(step)
    if isinstance(step, Join):
        table = with_no_rows(_either_tables_names(step, table, context))
    return unknown_names(nodes, Scope(table), list(context.functions))


def outline(step: Step, table: Table, context: Context) -> Table | None:
    """A table with the columns that the step would leave, whose rows mean nothing. None if only rows can name them."""
    match step:
        case Panel() | Generate() | Predict() | Select() | Rename():
            return _in_memory(step, table, replace(context, model_named=None), None)
        case Filter() | Distinct():
            return table
        case Export():
            check_export(context.folder / as_path(step.file), context.inputs)
            return table
        case Wide():
            columns_in([*step.values, Name(step.names), *step.by], table)
            return None
        case Long():
            return with_no_rows(long_names(step, table))
        case Collapse():
            for item in step.values:
                list(aggregates_in(Scope(table, Plan(functions=context.functions)), item.value))
            names = [item.name for item in (*step.by, *step.values)]
        case Append():
            names = [*table.names, *context.table_named(step.source).names]
        case Join():
            other, name = context.table_named(step.source), short_name(step.source, context.folder)
            names = joined_names(step, table, other, name)
    return with_no_rows(names).following(table)


def _either_tables_names(step: Join, table: Table, context: Context) -> list[str]:
    others, name = context.table_named(step.source).names, short_name(step.source, context.folder)
    return [*table.names, *others, *(f"{name}.{column}" for column in others)]


class _Outline:
    """Columns with no rows."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(dict.fromkeys(names))

    def read(self, names: Sequence[str]) -> dict[str, Column]:
        return {name: Column(pd.Series(dtype=float)) for name in names}


def with_no_rows(names: Sequence[str]) -> Table:
    return Table(_Outline(names))


def short_name(source: str, folder: Path = Path()) -> str:
    """What a table is called in `factors.ret`: its own name, its sheet's, or its file's without the ending."""
    path, sheet = file_and_sheet(folder / name_and_options(source, folder)[0])
    return re.sub(r"\W+", "_", sheet) or path.name.partition(".")[0]


def _with_counts_of(other: Table, name: str, made: Table) -> Table:
    """The steps that made the other table go before the one that used it."""
    theirs = (replace(count, table=count.table or name) for count in other.counts)
    made.counts = (*made.counts[:-1], *(count for count in theirs if count not in made.counts), *made.counts[-1:])
    return made
