"""Commands that show the data."""

import numpy as np
import pandas as pd

from emfdsl.api.describing import expanded, summarize
from emfdsl.cli.shell.data_commands import count_missing, expression, rows_meeting
from emfdsl.cli.shell.lines import Arguments
from emfdsl.cli.shell.model_commands import option_values
from emfdsl.cli.shell.registry import command
from emfdsl.cli.shell.session import Session
from emfdsl.compiler.derived import with_column
from emfdsl.compiler.scope import Scope
from emfdsl.data.labels import Labels, level_text
from emfdsl.data.table import Table
from emfdsl.errors import DataError, SpecError, counted
from emfdsl.language.nodes import Name, Node, label
from emfdsl.numerics.jit import Rows

_SUMMARY_OPTIONS = ("where", "by", "statistics", "digits", "title", "detail")
_DETAIL = "n mean sd skewness kurtosis min p1 p5 p25 median p75 p95 p99 max"
_MOST_CELLS = 10_000


@command("describe [COLUMNS]", "columns", "d[escribe]")
def describe(session: Session, text: str) -> pd.DataFrame:
    """List the columns: their kind, missing values and range."""
    scope = Scope(session.data.table)
    table, names = scope.table, [scope.existing(Name(label(node))) for node in _nodes(session, Arguments.of(text, ()))]
    rows = [[*_kind_and_range(table, name), count_missing(table, name), session.labels.get(name, "")] for name in names]
    frame = pd.DataFrame(rows, names, ["kind", "from", "to", "missing", "label"])
    notes = [*scope.notes_on(map(Name, names)), *filter(None, (table.column(name).fault for name in names))]
    size = f"{session.data.name}: {counted(len(table), 'row')}, {counted(len(table.names), 'column')}."
    frame = frame if frame["label"].any() else frame.drop(columns="label")
    frame.attrs["caption"] = "\n".join([size, *notes])
    return frame


def _kind_and_range(table: Table, name: str) -> tuple[str, object, object]:
    if table.is_numeric(name):
        values = table.numbers(name)[np.isfinite(table.numbers(name))]
        return ("number", values.min(), values.max()) if len(values) else ("number", "", "")
    labels = table.labels(name)
    first, last = map(level_text, labels.levels[[0, -1]]) if len(labels.levels) else ("", "")
    return f"{'date' if labels.holds_dates else 'text'}, {counted(len(labels.levels), 'value')}", first, last


@command("summarize [EXPRESSIONS] [if CONDITION] [, by(GROUP)]", "columns", "su[mmarize] summarise", _SUMMARY_OPTIONS)
def summarize_columns(session: Session, text: str) -> object:
    """Summary statistics: sum ret log(size) if year > 2000.

    `, detail` adds skewness, kurtosis and the tails' percentiles; `, statistics(mean p99)` chooses.
    """
    arguments = Arguments.of(text, _SUMMARY_OPTIONS)
    options = dict(arguments.options)
    where, by = options.pop("where", None), options.pop("by", None)
    if options.pop("detail", None) is not None:
        options.setdefault("statistics", _DETAIL)
    return summarize(
        session.data.table,
        [str(node) for node in _nodes(session, arguments)] if arguments.operands else None,
        where=where,
        by=by,
        labels=session.labels,
        define=session.define,
        **option_values(options),
    )


@command("correlate [EXPRESSIONS] [if CONDITION]", "columns", "cor[relate]", ("where",))
def correlate(session: Session, text: str) -> pd.DataFrame:
    """Pearson correlations, on the rows that have every value."""
    arguments, scope = Arguments.of(text, ["where"]), Scope(session.data.table)
    nodes = [node for node in _nodes(session, arguments) if arguments.operands or scope.table.is_numeric(label(node))]
    rows = rows_meeting(session, arguments.options.get("where"))
    values = pd.DataFrame({label(node): scope.numbers(node)[rows] for node in nodes})
    if len(values.columns) < 2:
        raise SpecError("`correlate` takes two or more numeric columns.", mend="Write `correlate ret log(size)`.")
    complete = values[np.isfinite(values).all(axis=1)]
    if len(complete) < 2:
        raise DataError("Fewer than two rows have every value.", mend="Name fewer columns; `describe` counts the gaps.")
    frame = complete.corr()
    frame.attrs["caption"] = f"On {len(complete):,} of {counted(len(rows), 'row')}."
    return frame


@command("head [ROWS] [EXPRESSIONS] [if CONDITION]", "columns", "l[ist]", ("where",))
def head(session: Session, text: str) -> pd.DataFrame:
    """Show the first rows, ten unless a number is given."""
    arguments = Arguments.of(text, ["where"])
    count = next((int(word) for word in arguments.operands if word.isdecimal()), 10)
    nodes = _nodes(session, Arguments([word for word in arguments.operands if not word.isdecimal()], {}))
    rows = rows_meeting(session, arguments.options.get("where"))
    columns = {label(node): _values(session, node).iloc[rows[:count]].array for node in nodes}
    frame = pd.DataFrame(columns, rows[:count] + 1)
    frame.attrs["caption"] = f"{len(frame):,} of {counted(len(rows), 'row')}."
    return frame


@command("tabulate ROWS [COLUMNS] [if CONDITION]", "columns", "ta tab tabu[late]", ("where",))
def tabulate(session: Session, text: str) -> pd.DataFrame:
    """Count the rows in each group, one way or two."""
    arguments = Arguments.of(text, ["where"])
    if not arguments.operands or len(nodes := _nodes(session, arguments)) > 2:
        raise SpecError("`tabulate` takes one or two columns.", mend="Write `tabulate industry year`.")
    rows, scope = rows_meeting(session, arguments.options.get("where")), Scope(session.data.table)
    groups = [_groups(scope.labels(node), rows, label(node)) for node in nodes]
    if (cells := np.prod([len(names) for names, _ in groups])) > _MOST_CELLS:
        raise DataError(f"That table would have {cells:,} cells.", mend="Group the values first, or use `summarize`.")
    (names, codes), *across = groups
    if not across:
        counts = np.bincount(codes)
        frame = pd.DataFrame({"count": counts, "percent": (100 * counts / len(rows)).round(2)}, names)
        total = pd.DataFrame({"count": len(rows), "percent": 100.0}, ["Total"])
    else:
        columns, others = across[0]
        counts = np.bincount(codes * len(columns) + others, minlength=cells).reshape(len(names), -1)
        frame = pd.DataFrame(np.c_[counts, counts.sum(axis=1)], names, pd.Index([*columns, "Total"], name=columns.name))
        total = frame.sum().to_frame("Total").T
    return pd.concat([frame, total]).rename_axis(names.name)


def _groups(labels: Labels, rows: Rows, name: str) -> tuple[pd.Index, Rows]:
    """The groups among these rows, missing values last, and each row's place among them."""
    codes = labels.codes.values[rows]
    present, places = np.unique(np.where(codes < 0, len(labels.levels), codes), return_inverse=True)
    names = [
        level_text(labels.levels[code]) if code < len(labels.levels) else "(missing)"
        for code in present[: _MOST_CELLS + 1]
    ]
    if len(present) > _MOST_CELLS:
        raise DataError(f"`{name}` has {len(present):,} values.", mend="Group them first, or use `summarize`.")
    return pd.Index(names, name=name), places


def _nodes(session: Session, arguments: Arguments) -> list[Node]:
    """What the operands list, or else every column. They are read in one pass."""
    table = session.data.table
    written = [Name(word) if word in table else expression(session, word) for word in arguments.operands]
    nodes = [node for each in written for node in expanded(each, table.names)] or list(map(Name, table.names))
    table.load(part.name for node in nodes for part in node.walk() if isinstance(part, Name))
    return nodes


def _values(session: Session, node: Node) -> pd.Series:
    return with_column(session.data.table, "value", str(node)).column("value").values
