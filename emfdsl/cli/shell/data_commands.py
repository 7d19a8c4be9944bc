"""Commands that load the data, change it and show it."""

from typing import Any

import pandas as pd

from emfdsl.api.browsing import count_missing
from emfdsl.cli.shell.registry import command, option_values, text_and_file
from emfdsl.cli.shell.session import Session
from emfdsl.compiler.derived import is_partitioned
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, SpecError, counted, suggestion
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.scope import Scope
from emfdsl.language.fragments import expand
from emfdsl.language.nodes import joined
from emfdsl.language.parser import parse_items
from emfdsl.language.statements import Arguments, assignment, cut, unquoted
from emfdsl.study.steps import Generate, Panel, Predict

_SUMMARY_OPTIONS = ("where", "by", "statistics", "digits", "title", "detail")
_DETAIL = "n mean sd skewness kurtosis min p1 p5 p25 median p75 p95 p99 max"


@command("use FILE", "data", "u load")
def use(session: Session, text: str) -> str:
    """Load a file, or an example table such as grunfeld.

    The models so far are kept. In a notebook, a variable that holds a table can be named too.
    """
    name = unquoted(
        text.removesuffix("clear").rstrip().removesuffix(",") if text.endswith((" clear", ",clear")) else text
    )
    if not name:
        raise SpecError("`use` needs a file or an example table.", hint="Write `use crsp.parquet` or `use grunfeld`.")
    session.use(name)
    table = session.table
    declared = f"; the panel is {' by '.join(table.declared_panel)}" if table.declared_panel else ""
    return f"{name}: {counted(len(table.names), 'column')}{declared}."


@command("panel ENTITY, TIME", "columns", "xtset tsset")
def panel(session: Session, text: str) -> str:
    """Declare the panel, or a lone series' time.

    It holds for every later model and column. `, step=month` sets the clock. Alone, it shows the panel in force.
    """
    if not text:
        return _panel_text(session.table)
    step = Panel.of(session.entry(text), text)
    table = session.after(step)
    shown = f"{' by '.join(step.keys)}." if is_partitioned(table) else _panel_text(table)  # partitions go uncounted
    session.add_step(step, table)
    return shown


def _panel_text(table: Table) -> str:
    table.load(table.declared_panel)
    scope = Scope(table)
    found = scope.panel("`panel`")
    sizes = [counted(found.entity.codes.count, "entity", "entities")] if found.entity else []
    sizes += [counted(found.periods.codes.count, "period"), counted(len(table), "row")]
    notes = notes_on(scope, scope.panel_keys)
    if not scope.declared_panel_keys:
        notes.append("It was inferred from the data.")
    if not found.identifies_rows:
        notes.append("Some rows repeat a period, so lags cannot be taken.")
    return "\n".join([f"{found}: {', '.join(sizes)}.", *notes])


@command("generate NAME = EXPRESSION [if CONDITION]", "columns", "g[enerate]")
def generate(session: Session, text: str) -> str:
    """Make a column: gen size = log(price * shares).

    The expression is in the spec's own language. Rows that fail the condition are missing.
    """
    step = Generate.of(session.entry(text), "generate", text, session.study.define)
    return f"{step.name}: {add_column(session, step)}."


@command("replace NAME = EXPRESSION [if CONDITION]", "columns")
def replace_column(session: Session, text: str) -> str:
    """Change a column. The file, and the models so far, stay as they are."""
    step, before = Generate.of(session.entry(text), "replace", text, session.study.define), session.table
    missing = add_column(session, step)
    old, new = (_comparable(table, step.name) for table in (before, session.table))
    changed = int((~old.eq(new) & (old.notna() | new.notna())).sum())
    return f"{step.name}: {counted(changed, 'change')}; {missing}."


def add_column(session: Session, step: Generate | Predict) -> str:
    """Compute it at once, so that a mistake shows on the line that made it, and say how many rows lack it."""
    table = session.after(step)
    missing = count_missing(table, step.name)
    session.add_step(step, table)
    return f"{missing:,} of {counted(len(table), 'row')} missing"


def _comparable(table: Table, name: str) -> pd.Series:
    return pd.Series(table.numbers(name)) if table.is_numeric(name) else table.labels(name).series().astype(object)


@command("define NAME = TEXT", "spec", "def global local")
def define(session: Session, text: str) -> str | None:
    """Name a fragment, to be used as @NAME. Alone, list them."""
    if not text:
        return "\n".join(f"@{name} = {value}" for name, value in session.study.define.items()) or "Nothing is defined."
    name, value = assignment(text.removeprefix("@"), "define controls = size + bm")
    if not name.isidentifier():
        raise SpecError(f"`{name}` cannot name a fragment.", hint="Use letters, digits and underscores.")
    parse_items(value)
    session.define(name, value)
    return None


@command("label NAME TEXT", "text", "la[bel]")
def label(session: Session, text: str) -> str | None:
    """Say how tables and plots name a column or term. Alone, list the labels."""
    if not text:
        return "\n".join(f"{name}: {value}" for name, value in session.study.labels.items()) or "There are no labels."
    name, value = cut(text, r"\s*=\s*|\s+")
    if name in ("var", "variable") and name not in session.columns and value:
        name, value = cut(value, r"\s+")
    if not value:
        raise SpecError("`label` needs a name and then its text.", hint='Write `label bm "Book to market"`.')
    name = unquoted(name)
    terms = [str(term) for each in session.results() for term in each.coef().index]
    if name.isidentifier() and name not in (known := [*session.columns, *terms, "Intercept"]):
        raise EmfError(f"There is no column or term `{name}`.", hint=suggestion(name, known, "columns"))
    session.label(name, unquoted(value).strip())
    return None


@command("describe [COLUMNS]", "columns", "d[escribe]")
def describe(session: Session, text: str) -> object:
    """List the columns: their kind, missing values and range."""
    shown = _publish(session, "describe", *_read(text, ()))
    if isinstance(shown, pd.DataFrame):
        shown.attrs["caption"] = f"{session.study.root_of(session.data).source.name}: {shown.attrs['caption']}"
    return shown


@command("summarize [EXPRESSIONS] [if CONDITION] [, by(GROUP)]", "columns", "su[mmarize] summarise", _SUMMARY_OPTIONS)
def summarize_columns(session: Session, text: str) -> object:
    """Summary statistics: sum ret log(size) if year > 2000.

    `, detail` adds skewness, kurtosis and the tails' percentiles; `, statistics(mean p99)` chooses.
    """
    arguments, file = _read(text, _SUMMARY_OPTIONS)
    if arguments.options.pop("detail", None) is not None:
        arguments.options.setdefault("statistics", _DETAIL)
    return _publish(session, "summary", arguments, file)


@command("correlate [EXPRESSIONS] [if CONDITION]", "columns", "cor[relate]", ("where",))
def correlate(session: Session, text: str) -> object:
    """Pearson correlations, on the rows that have every value."""
    return _publish(session, "correlate", *_read(text, ("where",)))


@command("head [ROWS] [EXPRESSIONS] [if CONDITION]", "columns", "l[ist]", ("where",))
def head(session: Session, text: str) -> object:
    """Show the first rows, ten unless a number is given."""
    arguments, file = _read(text, ("where",))
    for count in [word for word in arguments.operands if word.isdecimal()]:
        arguments.options.setdefault("rows", count)
        arguments.operands.remove(count)
    return _publish(session, "head", arguments, file)


@command("tabulate ROWS [COLUMNS] [if CONDITION]", "columns", "ta tab tabu[late]", ("where",))
def tabulate(session: Session, text: str) -> object:
    """Count the rows in each group, one way or two."""
    return _publish(session, "tabulate", *_read(text, ("where",)))


def _read(text: str, options: tuple[str, ...]) -> tuple[Arguments, str | None]:
    text, file = text_and_file(text)
    return Arguments.of(text, options), file


def _publish(session: Session, kind: str, arguments: Arguments, file: str | None) -> object:
    options = dict(arguments.options)
    keys: dict[str, Any] = {"data": session.data.name}
    if arguments.operands:
        keys["columns"] = [_written_out(session, operand) for operand in arguments.operands]
    keys |= {key: _written_out(session, options.pop(key)) for key in ("where", "by") if key in options}
    return session.publish(kind, keys | option_values(options), file)


def _written_out(session: Session, text: str) -> str:
    """Without fragments, which may later be defined anew."""
    if "@" not in text or text in session.table:
        return text
    return joined(expand(parse_items(text), session.study.define))
