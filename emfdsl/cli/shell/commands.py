"""The shell's commands. Dispatch, help, completion and highlighting all derive from the record of each."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd

from emfdsl.api.describing import count_missing
from emfdsl.api.explaining import explain
from emfdsl.api.verbs import all_verbs
from emfdsl.cli.shell.session import Session, unique
from emfdsl.compiler.derived import is_partitioned
from emfdsl.data.table import Table, as_table
from emfdsl.errors import EmfError, SpecError, counted, listed, suggestion
from emfdsl.expressions.comparisons import notes_on
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Name, call, joined
from emfdsl.language.parser import parse_items
from emfdsl.language.spec import expand
from emfdsl.language.statements import Arguments, assignment, phrases, redirection, sides, unbracketed, unquoted, words
from emfdsl.language.steps import JOIN_OPTIONS, Export, Filter, Generate, Panel, Predict
from emfdsl.report.saving import FIGURE_SUFFIXES, input_at, write_atomically
from emfdsl.report.tables import SUFFIXES
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.steps.apply import Context, apply_step
from emfdsl.study.config import as_toml
from emfdsl.study.study import EXPRESSIONS, Model, NamedTable, Part, Study

Action = Callable[[Session, str], object]
Operands = Literal["columns", "data", "file", "join", "models", "spec", "text", "topics"]

_LISTS = ("names", "keep", "drop", "order", "statistics")
_BY_NAME = {"rows": "Controls = No Yes", "tests": '"Equal slopes" = x1 = x2', "headings": "Small = 2, Large = 2"}
_BY_NAME["panels"] = '"Panel A" = 2, "Panel B" = 2'
FILE_ENDINGS = (*SUFFIXES, *FIGURE_SUFFIXES)


@dataclass(frozen=True)
class Command:
    name: str
    usage: str
    action: Action  # its docstring is the command's help
    takes: Operands
    aliases: tuple[str, ...]
    options: tuple[str, ...]

    @property
    def summary(self) -> str:
        return first_line(self.action)


COMMANDS: dict[str, Command] = {}


def command(
    usage: str, takes: Operands, aliases: str = "", options: tuple[str, ...] = ()
) -> Callable[[Action], Action]:
    """Register a command by its usage. An alias such as `su[mmarize]` stands for every cut from `su` on."""

    def register(action: Action) -> Action:
        name = usage.split()[0]
        COMMANDS[name] = Command(name, usage, action, takes, tuple(aliases.split()), options)
        return action

    return register


def command_named(word: str) -> Command | None:
    for each in COMMANDS.values():
        for alias in (each.name, *each.aliases):
            shortest, _, rest = alias.rstrip("]").partition("[")
            if word.startswith(shortest) and (shortest + rest).startswith(word):
                return each
    return None


def verbs_of(fitted: Result | Results) -> dict[str, str]:
    """Those that apply to it."""
    own = {*dir(fitted), *dir(fitted[0])} if isinstance(fitted, Results) else set(dir(fitted))
    return {verb: summary for verb, summary in all_verbs().items() if verb in own}


def first_line(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def _option_values(options: dict[str, str]) -> dict[str, Any]:
    """Options as the keyword arguments of the function that takes them."""
    return {name: _option_value(name, text) for name, text in options.items()}


def _by_name(option: str, text: str) -> dict[str, object]:
    pairs = (assignment(each, f"{option}({_BY_NAME[option]})") for each in phrases(text))
    return {unquoted(key): unquoted(value) if option == "tests" else _option_value("", value) for key, value in pairs}


def _option_value(name: str, text: str) -> object:
    if name in ("title", "notes"):
        return unquoted(text)
    inner = unbracketed(text, "[")
    items = phrases(inner) if name == "names" and "," in inner else words(inner)
    if name in _LISTS:
        return list(map(unquoted, items))
    values = list(map(_scalar, items)) or [True]
    return values if len(values) > 1 else values[0]


def _scalar(word: str) -> object:
    try:
        return int(word) if word.isdecimal() else float(word)
    except ValueError:
        return {"true": True, "false": False}.get(word.lower(), unquoted(word))


# Loading the data, changing it and showing it

_SUMMARY_OPTIONS = ("where", "by", "statistics", "digits", "title", "notes", "detail")
_DETAIL = "n mean sd skewness kurtosis min p1 p5 p25 median p75 p95 p99 max"


@command("use FILE", "data", "u load")
def use(session: Session, text: str) -> str:
    """Load a file, an example such as grunfeld, or a named table.

    Read options follow a comma: `use h15.csv, header(6)`. `use ff.portfolios` takes a model's table. The models so far
    are kept. In a notebook, a variable that holds a table can be named too.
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
    step = Panel.of(text)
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
    step = Generate.of("generate", text, session.study.define)
    return f"{step.name}: {add_column(session, step)}."


@command("replace NAME = EXPRESSION [if CONDITION]", "columns")
def replace_column(session: Session, text: str) -> str:
    """Change a column. The file, and the models so far, stay as they are."""
    step, before = Generate.of("replace", text, session.study.define), session.table
    missing = add_column(session, step)
    if is_partitioned(before):  # the two columns need not have their rows in one order
        return f"{step.name}: {missing}."
    old, new = (_comparable(table, step.name) for table in (before, session.table))
    changed = int((~old.eq(new) & (old.notna() | new.notna())).sum())
    return f"{step.name}: {counted(changed, 'change')}; {missing}."


def add_column(session: Session, step: Generate | Predict) -> str:
    """Compute it at once, so that a mistake shows on the line that made it, and say how many rows lack it."""
    table = session.after(step)
    if is_partitioned(table):
        count = apply_step(Filter("keep", call("missing", Name(step.name))), table, Context({}, as_table)).counts[-1]
        missing, rows = count.after, count.before
    else:
        missing, rows = count_missing(table, step.name), len(table)
    session.add_step(step, table)
    return f"{missing:,} of {counted(rows, 'row')} missing"


def _comparable(table: Table, name: str) -> pd.Series:
    return pd.Series(table.numbers(name)) if table.is_numeric(name) else table.labels(name).series().astype(object)


@command("keep if CONDITION | COLUMNS", "columns")
def keep(session: Session, text: str) -> str:
    """Keep the rows that meet a condition, or only some columns.

    A row whose condition is missing is lost. Columns may be patterns, such as `ret*`.
    """
    return _take_step(session, "keep", text)


@command("drop if CONDITION | COLUMNS", "columns")
def drop(session: Session, text: str) -> str:
    """Drop the rows that meet a condition, or some columns.

    A row whose condition is missing stays. Columns may be patterns, such as `ret*`.
    """
    return _take_step(session, "drop", text)


@command("rename OLD NEW", "columns")
def rename(session: Session, text: str) -> str:
    """Give a column another name."""
    return _take_step(session, "rename", text)


@command("distinct [KEYS] [, prefer(EXPRESSIONS)]", "columns", options=("prefer",))
def distinct(session: Session, text: str) -> str:
    """Drop identical rows, or leave one row for each key.

    Among a key's rows, `prefer` takes the one with the greatest value. If several remain, that is an error.
    """
    return _take_step(session, "distinct", text)


@command("join TABLE, on(CONDITIONS) [OPTIONS]", "join", options=JOIN_OPTIONS)
def join(session: Session, text: str) -> str:
    """Add another table's columns: join links, on(permno).

    `on` lists names that both tables have, `left == right`, or `low <= left <= high`. `asof(known <= date) within(12)`
    takes the nearest row. Where several rows match, `prefer(x)` takes that with the greatest x and `many` keeps all.
    `keep(matched)` drops the rows with no match. TABLE is a file or a named table.
    """
    return _take_step(session, "join", text)


@command("append TABLE", "data")
def append(session: Session, text: str) -> str:
    """Stack another table's rows below, matching columns by name."""
    return _take_step(session, "append", text)


@command("collapse NAME = AGGREGATE, ... [, by(KEYS)]", "columns", options=("by",))
def collapse(session: Session, text: str) -> str:
    """Make one row for each group: collapse v = sd(ret), by(firm).

    A key may be named too: `by(permno, month = yearmonth(date))`. Only the keys and the values remain.
    """
    return _take_step(session, "collapse", text)


@command("reshape long|wide COLUMNS, names(NAME) values(NAME)|by(KEYS)", "columns", options=("names", "values", "by"))
def reshape(session: Session, text: str) -> str:
    """Turn columns into rows, or rows into columns.

    `reshape long S1 S2, names(portfolio) values(ret)` is undone by `reshape wide ret, names(portfolio) by(month)`.
    """
    return _take_step(session, "reshape", text)


@command("export FILE", "file")
def export(session: Session, text: str) -> str:
    """Write the data as .csv, .parquet, .dta or .xlsx."""
    return _take_step(session, "export", text)


def _take_step(session: Session, word: str, text: str) -> str:
    step, before = session.read_step(word, text), session.table
    session.add_step(step, table := session.after(step))
    if isinstance(step, Export):
        return f"Wrote {step.file}."
    if table.counts == before.counts:
        return f"{counted(len(table.names), 'column')}."
    return f"That {table.counts[-1].outcome}."


@command("name NAME", "text")
def name_table(session: Session, text: str) -> str | None:
    """Name the data as it stands, for `use`, `join` and `append`.

    Later steps leave the named table as it is. Alone, it lists the names.
    """
    if not text:
        return "\n".join(session.named) or "No table has a name."
    if not text.isidentifier():
        raise SpecError(f"`{text}` cannot name a table.", hint="Use letters, digits and underscores.")
    session.name_table(text)
    return None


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
    name, value = _name_and_text(text)
    if name in ("var", "variable") and name not in session.columns and value:
        name, value = _name_and_text(value)
    if not value:
        raise SpecError("`label` needs a name and then its text.", hint='Write `label bm "Book to market"`.')
    name = unquoted(name)
    terms = [str(term) for each in session.results() for term in each.coef().index]
    if name.isidentifier() and name not in (known := [*session.columns, *terms, "Intercept"]):
        raise EmfError(f"There is no column or term `{name}`.", hint=suggestion(name, known, "columns"))
    session.label(name, unquoted(value).strip())
    return None


def _name_and_text(line: str) -> tuple[str, str]:
    """With a space or `=` between them."""
    first = next(iter(words(line)), line)
    name, _ = sides(first) or (first, "")
    return name, line.removeprefix(name).strip().removeprefix("=").strip()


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


_CORRELATE_OPTIONS = ("where", "by", "method", "stars", "digits", "title", "notes")
_MEANS_OPTIONS = ("where", "by", "cluster", "stars", "digits", "title", "notes")
_HISTOGRAM_OPTIONS = ("where", "by", "bins", "title")
_LINES_OPTIONS = ("where", "by", "over", "cumulate", "title")


@command("correlate [EXPRESSIONS] [if CONDITION] [, OPTIONS]", "columns", "cor[relate]", _CORRELATE_OPTIONS)
def correlate(session: Session, text: str) -> object:
    """Correlations, on the rows that have every value.

    `, method(spearman)` or `method(both)` uses ranks, and `by(month)` averages each month's correlations.
    """
    return _publish(session, "correlate", *_read(text, _CORRELATE_OPTIONS))


@command("compare_means [EXPRESSIONS] [if CONDITION], by(GROUP)", "columns", options=_MEANS_OPTIONS)
def compare_means(session: Session, text: str) -> object:
    """Two groups' means, with a test of each difference."""
    return _publish(session, "compare_means", *_read(text, _MEANS_OPTIONS))


@command("histogram EXPRESSIONS [if CONDITION] [, OPTIONS] [> FILE]", "columns", "hist[ogram]", _HISTOGRAM_OPTIONS)
def histogram(session: Session, text: str) -> object:
    """Draw histograms: hist ret, by(nyse) bins(40) > h.pdf."""
    return _publish(session, "histogram", *_read(text, _HISTOGRAM_OPTIONS))


@command("lines EXPRESSIONS [if CONDITION] [, OPTIONS] [> FILE]", "columns", "line tsline", _LINES_OPTIONS)
def lines(session: Session, text: str) -> object:
    """Draw means over time: lines smb hml, cumulate(compound)."""
    return _publish(session, "lines", *_read(text, _LINES_OPTIONS))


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
    text, file = redirection(text, FILE_ENDINGS)
    return Arguments.of(text, options), file


def _publish(session: Session, kind: str, arguments: Arguments, file: str | None) -> object:
    options = dict(arguments.options)
    keys: dict[str, Any] = {"data": session.data.name}
    if arguments.operands:
        keys["columns"] = [_written_out(session, operand) for operand in arguments.operands]
    keys |= {key: _written_out(session, options.pop(key)) for key in EXPRESSIONS if key in options}
    return session.publish(kind, keys | _option_values(options), file)


def _written_out(session: Session, text: str) -> str:
    """Without fragments, which may later be defined anew."""
    if "@" not in text or text in session.table:
        return text
    return joined(expand(parse_items(text), session.study.define))


# Listing, tabulating, plotting and explaining models, and saving the study

_TABLE_OPTIONS: tuple[str, ...] = (
    "names",
    "keep",
    "drop",
    "order",
    "below",
    "stars",
    "digits",
    "statistics",
    "title",
    "notes",
)
_TABLE_OPTIONS += ("percent", "kind", *_BY_NAME)


@command("models", "text")
def models(session: Session, text: str) -> pd.DataFrame | str:
    """List the models. Those you did not name are fit1, fit2 and so on."""
    rows = {}
    for name, model in session.models.items():
        fitted = session.fitted(name)
        verbs: list[str] = []
        while model.origin:
            verbs.insert(0, model.origin[1].line)
            model = session.study.models[model.origin[0]]
        rows[name] = [
            " then ".join([" ".join(model.spec.value.split()), *verbs]),
            fitted.nobs if isinstance(fitted, Result) else f"{len(fitted):,} models",
            session.study.root_of(session.study.tables[model.data[0].name]).source.name if model.data else "",
        ]
    return pd.DataFrame(list(rows.values()), list(rows), ["spec", "N", "data"]) if rows else "There are no models yet."


@command("forget MODELS", "models")
def forget(session: Session, text: str) -> None:
    """Remove models, so that `table` and `save` leave them out."""
    for name in {name: session.model(name) for name in words(text) or [session.last_name]}:
        session.forget(name)


@command("table [MODELS] [, OPTIONS] [> FILE]", "models", "esttab", _TABLE_OPTIONS)
def tabulate_models(session: Session, text: str) -> object:
    """Set models side by side: table m1 m2, below(t) > t.tex.

    Without names it takes the models that you named, or else all. The file's ending chooses the format.
    `rows(Controls = No Yes)` and `tests("Equal slopes" = x1 = x2)` add rows. `headings(Small = 2, Large = 2)` and
    `panels(A = 2, B = 2)` count models. `kind(grid)` lays out sorted portfolios.
    """
    text, file = redirection(text)
    arguments = Arguments.of(text, _TABLE_OPTIONS)
    named = [name for name in session.models if name not in session.unnamed]
    names = arguments.operands or named or [*session.models, session.last_name]
    by_name = {
        option: _by_name(option, arguments.options.pop(option)) for option in _BY_NAME if option in arguments.options
    }
    return publish_models(session, "table", names, _option_values(arguments.options) | by_name, file)


@command("sample [MODELS] [> FILE]", "models", options=("title",))
def sample(session: Session, text: str) -> object:
    """Count the rows through each step: sample m1 > sample.tex.

    With models it goes on to the rows that each dropped; without, it is of the data as it stands.
    """
    text, file = redirection(text)
    arguments = Arguments.of(text, ["title"])
    options = _option_values(arguments.options)
    if arguments.operands:
        return publish_models(session, "sample", arguments.operands, options, file)
    return session.publish("sample", {"data": session.data.name, **options}, file)


@command("plot [MODELS] [KIND] [> FILE]", "models", "coefplot", ("title",))
def plot_models(session: Session, text: str) -> object:
    """Plot the last model, or those named: plot m1 m2 > f.pdf.

    `plot_kinds` lists a model's plots. Without a file the figure opens in a window, if there is a display.
    """
    text, file = redirection(text)
    arguments = Arguments.of(text, ["title", "kind"])
    names, options = list(arguments.operands), _option_values(arguments.options)
    if names and names[-1] not in session.models and session.models:
        kinds = {kind: None for result in session.results() for kind in result.plot_kinds}
        if names[-1] not in kinds:
            hint = suggestion(names[-1], [*session.models, *kinds], "choices")
            raise EmfError(f"There is no model or plot `{names[-1]}`.", hint=hint)
        options["kind"] = names.pop()
    return publish_models(session, "figure", names or [session.last_name], options, file)


def publish_models(
    session: Session, kind: str, names: list[str], options: dict[str, object], file: str | None
) -> object:
    models = [session.model(name).name for name in dict.fromkeys(names)]
    return session.publish(kind, {"models": models, **options}, file)


@command("explain SPEC", "spec")
def explain_spec(session: Session, text: str) -> str:
    """Say what a spec means, without fitting it."""
    if not text:
        raise SpecError("`explain` needs a spec.", hint="Write `explain y ~ x | firm`.")
    return explain(text, session.table if session.current else None, define=session.study.define)


@command("save FILE.toml [MODELS] [, replace]", "file", options=("replace",))
def save(session: Session, text: str) -> str:
    """Write a config file that reproduces the models.

    It holds their data, panel, columns, fragments and labels, their tests, and the tables, summaries and figures that
    you made. A file is overwritten only with `, replace`.
    """
    operands, *options = phrases(text) or [""]
    file, *names = map(unquoted, words(operands) or [""])
    flags = Arguments.of(", ".join(["", *options]), ["replace"])
    if not file.lower().endswith(".toml"):
        raise SpecError("`save` writes a .toml file.", hint="Write `save study.toml`; quote a name that has spaces.")
    path, chosen = session.writable(file), names + flags.operands
    if os.path.lexists(path) and "replace" not in flags.options:
        raise EmfError(f"{file} already exists.", hint=f"To overwrite it, write `save {operands}, replace`.")
    study, remarks = _to_save(session, chosen)
    if not (study.models or study.outputs or any(table.steps for table in study.tables.values())):
        raise EmfError("There is nothing to save yet.", hint="Type a spec first, such as `y ~ x`.")
    saved_as = {model.name: name for name, model in session.models.items() if model.name in study.models}
    held = f", with {listed(saved_as.values())}" if saved_as else ""
    for model in study.models.values():
        if model.name not in saved_as:
            name = saved_as[model.name] = unique(f"{model.heading}_old", [*saved_as.values()])
            remarks.append(f"{name} is an earlier {model.heading}, on which a model, column, test or output rests.")
    write_atomically(path, as_toml(study, saved_as, path.parent))
    return "\n".join([f"Wrote {file}{held}.", *remarks])


def _to_save(session: Session, names: list[str]) -> tuple[Study, list[str]]:
    """The study of these models, or else of all, with what they rest on; and why any file or test is left out."""
    study, remarks = session.study, []

    def reads_variable(part: Part) -> bool:
        return any(isinstance(each, NamedTable) and each.is_variable for each in study.with_needs([part]))

    def obstacle(part: Part) -> str:
        others = [each.heading for each in study.needs(part) if isinstance(each, Model) and each.heading not in names]
        if names and others:
            return f"it needs {listed(dict.fromkeys(others))}"
        return "it was made from a notebook's variable" if reads_variable(part) else ""

    wanted: list[Part] = [session.model(name) for name in names or session.models]
    if not names and session.current and not reads_variable(session.current):
        wanted.append(session.current)
    if not names:
        wanted += [table for table in study.tables.values() if table.exports and not reads_variable(table)]
    optional: list[tuple[str, Part]] = [(name, comparison) for name, (_, comparison) in study.tests.items()]
    optional += [(output.files[0][0].value if output.files else "", output) for output in study.outputs]
    for name, part in optional:
        if not (reason := obstacle(part)):
            wanted.append(part)
        elif name:
            remarks.append(f"{name} is left out, as {reason}.")
    parts = set(study.with_needs(wanted))
    saved = replace(
        study,
        tables={name: table for name, table in study.tables.items() if table in parts},
        models={name: model for name, model in study.models.items() if model in parts},
        tests={name: test for name, test in study.tests.items() if test[1] in parts},
        outputs=[output for output in study.outputs if output in parts],
    )
    inputs = saved.inputs
    for output in [each for each in saved.outputs if each.files and input_at(each.files[0][1], inputs)]:
        saved.outputs.remove(output)
        remarks.append(f"{output.files[0][0].value} is not written again, as the study reads it as data.")
    written = [path for output in saved.outputs for _, path in output.files]
    for table in reversed(list(saved.tables.values())):
        steps = dict(table.steps)
        for entry, path in reversed(table.exports.items()):  # the last to write a file stands
            if input_at(path, inputs):
                remarks.append(f"{path.name} is not written again, as the study reads it as data.")
            if input_at(path, [*inputs, *written]):
                del steps[entry]
            written.append(path)
        saved.tables[table.name] = replace(table, steps=steps)
    return saved, remarks
