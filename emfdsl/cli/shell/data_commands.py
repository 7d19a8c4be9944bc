"""Commands that load the data, declare its panel, and add to it."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.cli.shell.lines import assignment, cut, unquoted, words
from emfdsl.cli.shell.registry import command
from emfdsl.cli.shell.session import Data, Session, Step
from emfdsl.compiler.derived import is_partitioned, read_expression, with_column
from emfdsl.compiler.functions.registry import is_learning_call
from emfdsl.compiler.losses import uses_clock
from emfdsl.compiler.scope import Scope
from emfdsl.compiler.variables import arguments_of
from emfdsl.data.table import Table, as_table
from emfdsl.errors import DataError, EmfError, SpecError, counted, suggestion
from emfdsl.language.nodes import Call, Keyword, Name, Node
from emfdsl.language.parser import parse_expression, parse_items
from emfdsl.numerics.jit import Rows


def expression(session: Session, text: str) -> Node:
    return read_expression(text, session.define)


def rows_meeting(session: Session, where: str | None) -> Rows:
    passes = Scope(session.data.table, None if where is None else expression(session, where)).passes_where
    rows = np.arange(len(session.data.table)) if passes is None else np.flatnonzero(passes)
    if not len(rows):
        raise DataError(f"No row meets `{where}`." if where else "The table has no rows.")
    return rows


@command("use FILE", "data", "u load")
def use(session: Session, text: str) -> str:
    """Load a file, or an example table such as grunfeld.

    The models so far are kept. In a notebook, a variable that holds a table can be named too.
    """
    name = unquoted(
        text.removesuffix("clear").rstrip().removesuffix(",") if text.endswith((" clear", ",clear")) else text
    )
    if not name:
        raise SpecError("`use` needs a file or an example table.", mend="Write `use crsp.parquet` or `use grunfeld`.")
    variable = session.variables.get(name)
    data = Data(as_table(variable), name, None) if hasattr(variable, "columns") else Data.named(name)
    if data.origin and not isinstance(data.origin, str):
        session.protect(data.origin)
    session.loaded = data
    declared = f"; the panel is {' by '.join(data.table.declared_panel)}" * bool(data.table.declared_panel)
    return f"{name}: {counted(len(data.table.names), 'column')}{declared}."


@command("panel ENTITY, TIME", "columns", "xtset tsset")
def panel(session: Session, text: str) -> str:
    """Declare the panel, or a lone series' time.

    It holds for every later model and column. Alone, it shows the panel in force.
    """
    text = re.sub(r",\s*(yearly|quarterly|monthly|weekly|daily)$", "", text) if len(words(text)) > 2 else text
    keys = [unquoted(word) for word in words(text[1:-1] if text.startswith("(") and text.endswith(")") else text)]
    table = session.data.table.with_panel(keys) if keys else session.data.table
    if len(keys) > 2 or len(set(keys)) < len(keys):
        raise SpecError("A panel is an entity and then a time.", mend="Write `panel firm, year`, or `tsset date`.")
    if keys and is_partitioned(table):  # its rows are not at hand to be counted
        session.loaded = replace(
            session.data, table=table.with_panel([Scope(table).existing(Name(key)) for key in keys])
        )
        return f"{' by '.join(keys)}."
    table.load(keys)
    scope = Scope(table)
    found = scope.panel("`panel`")
    sizes = [counted(found.entity.codes.count, "entity", "entities")] if found.entity else []
    sizes += [counted(found.periods.codes.count, "period"), counted(len(table), "row")]
    notes = scope.notes_on(scope.panel_keys)
    notes += ["It was inferred from the data."] * scope.panel_was_inferred
    notes += ["Some rows repeat a period, so lags cannot be taken."] * (not found.identifies_rows)
    session.loaded = replace(session.data, table=table)
    return "\n".join([f"{found}: {', '.join(sizes)}.", *notes])


@command("generate NAME = EXPRESSION [if CONDITION]", "columns", "g[enerate]")
def generate(session: Session, text: str) -> str:
    """Make a column: gen size = log(price * shares).

    The expression is in the spec's own language. Rows that fail the condition are missing.
    """
    name, value = assignment(text, "generate size = log(assets)")
    if name in session.data.table:
        raise SpecError(f"There is already a column `{name}`.", mend=f"Write `replace {Name(name)} = {value}`.")
    return missing_rows(_compute(session, name, value), name)


@command("replace NAME = EXPRESSION [if CONDITION]", "columns")
def replace_column(session: Session, text: str) -> str:
    """Change a column. The file, and the models so far, stay as they are."""
    name, value = assignment(text, "replace ret = winsor(ret)")
    before = session.data.table
    Scope(before).existing(Name(name))
    after = _compute(session, name, value)
    old, new = (_comparable(table, name) for table in (before, after))
    changed = int((~old.eq(new) & (old.notna() | new.notna())).sum())
    return f"{name}: {counted(changed, 'change')}; {_missing(after, name)}."


def _compute(session: Session, name: str, text: str) -> Table:
    value, condition = cut(text, r"\sif\s")
    node = expression(session, value)
    if condition is not None:
        test = expression(session, condition)
        with_column(session.data.table, name, condition, session.define).column(name)  # its errors show it as typed
        otherwise = str(Name(name)) if name in session.data.table else _nothing_like(session, node)
        node = node.rewritten(partial(_learning_where, test))
        # A row whose condition is unknown does not meet it.
        node = expression(session, f"ifelse(missing({test}), {otherwise}, ifelse({test}, {node}, {otherwise}))")
    data = session.data
    table = with_column(data.table, name, value if condition is None else str(node), session.define)
    table.column(name)  # now, so that a mistake shows on the line that made it
    keys = Scope(data.table).find_panel_keys(name) if uses_clock(node) else ()
    step = Step(name, node, tuple(unquoted(str(key)) for key in keys))
    session.loaded = replace(data, table=table, steps=(*data.steps, step))
    return table


def _learning_where(test: Node, node: Node) -> Node:
    """As under `where`, `rank` and its kin see only the rows that meet the condition."""
    if not (isinstance(node, Call) and is_learning_call(node)):
        return node
    x = arguments_of(node)["x"]
    masked = parse_expression(f"ifelse({test}, {x}, 0 / 0)")
    return node.with_children(
        masked if each is x else each.with_children([masked]) if each == Keyword((x,), "x") else each
        for each in node.children
    )


def _nothing_like(session: Session, node: Node) -> str:
    """A missing value of the expression's own kind."""
    return "0 / 0" if with_column(session.data.table, "value", str(node)).is_numeric("value") else '""'


def _comparable(table: Table, name: str) -> pd.Series:
    return pd.Series(table.numbers(name)) if table.is_numeric(name) else table.labels(name).series().astype(object)


def count_missing(table: Table, name: str) -> int:
    is_missing = ~np.isfinite(table.numbers(name)) if table.is_numeric(name) else table.labels(name).codes.values < 0
    return int(is_missing.sum())


def missing_rows(table: Table, name: str) -> str:
    return f"{name}: {_missing(table, name)}."


def _missing(table: Table, name: str) -> str:
    return f"{count_missing(table, name):,} of {counted(len(table), 'row')} missing"


@command("define NAME = TEXT", "spec", "def global local")
def define(session: Session, text: str) -> str | None:
    """Name a fragment, to be used as @NAME. Alone, list them."""
    if not text:
        return "\n".join(f"@{name} = {value}" for name, value in session.define.items()) or "Nothing is defined."
    name, value = assignment(text.removeprefix("@"), "define controls = size + bm")
    if not name.isidentifier():
        raise SpecError(f"`{name}` cannot name a fragment.", mend="Use letters, digits and underscores.")
    parse_items(value)
    session.define[name] = value
    return None


@command("label NAME TEXT", "text", "la[bel]")
def label(session: Session, text: str) -> str | None:
    """Say how tables and plots name a column or term. Alone, list the labels."""
    if not text:
        return "\n".join(f"{name}: {value}" for name, value in session.labels.items()) or "There are no labels."
    name, value = cut(text, r"\s*=\s*|\s+")
    if name in ("var", "variable") and name not in session.columns and value:
        name, value = cut(value, r"\s+")
    if not value:
        raise SpecError("`label` needs a name and then its text.", mend='Write `label bm "Book to market"`.')
    name = unquoted(name)
    terms = [str(term) for model in session.models.values() for each in model.results for term in each.coef().index]
    if name.isidentifier() and name not in (known := [*session.columns, *terms, "Intercept"]):
        raise EmfError(f"There is no column or term `{name}`.", mend=suggestion(name, known, "columns"))
    session.labels[name] = unquoted(value)
    return None
