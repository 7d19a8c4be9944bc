"""Deciding what a statement is (a command, a verb, a test or a spec), and running it."""

import os
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from emfdsl import datasets
from emfdsl.api.verbs import Comparison, all_verbs, comparisons
from emfdsl.cli.shell import help  # noqa: F401 (it registers its commands)
from emfdsl.cli.shell.commands import COMMANDS, FILE_ENDINGS, Command, add_column, command_named, publish_models
from emfdsl.cli.shell.session import Session, unwritable
from emfdsl.cli.shell.stata import is_stata_model, refuse_stata, refuse_stata_idioms
from emfdsl.errors import EmfError, SpecError, nearest
from emfdsl.estimators import ESTIMATORS
from emfdsl.language.parser import tokens
from emfdsl.language.statements import (
    Clauses,
    Statement,
    has_formula,
    is_name,
    is_unfinished,
    redirection,
    split_statements,
    unbracketed,
    uncommented,
    words,
)
from emfdsl.language.steps import Predict, is_column_pattern
from emfdsl.report.tables import as_text, is_figure

_A_LINE_FAILED = 2


def execute(session: Session, line: str) -> object:
    """Run one statement, and return what there is to show, if anything."""
    if is_stata_model(line) and not _starts_spec(Statement.of(line)) and Statement.of(line).word not in session.models:
        refuse_stata(line, _entity(session))
    if not (line := uncommented(line, session.columns)):
        return None
    refuse_stata_idioms(line)
    statement = Statement.of(line)
    if statement.name and not statement.text:
        raise SpecError(f"Nothing follows `{statement.name} =`.", hint=f"Write `{statement.name} = y ~ x`.")
    if command := command_of(statement):
        return command.action(session, statement.rest.strip())
    line, file = redirection(line, FILE_ENDINGS)
    return _evaluate(session, Statement.of(line), file)


def _entity(session: Session) -> str:
    keys = session.table.declared_panel if session.columns else ()
    return keys[0] if len(keys) == 2 else "ENTITY"


def command_of(statement: Statement) -> Command | None:
    if statement.name or statement.model or _starts_spec(statement):
        return None
    return command_named(statement.word)


def is_spec(statement: Statement) -> bool:
    """Whether it is meant as one, be it well formed or not."""
    if _starts_spec(statement):
        return True
    is_other = statement.model or command_of(statement) or statement.word in all_verbs() | comparisons()
    return not is_other and (has_formula(statement.text) or statement.text.startswith("@"))


def _starts_spec(statement: Statement) -> bool:
    is_estimator = not statement.model and statement.word in ESTIMATORS and statement.rest.startswith("(")
    return is_estimator or statement.starts_formula


def needs_more(text: str) -> bool:
    """Whether the statement goes on in the next line."""
    command = command_of(Statement.of(uncommented(text)))
    is_plain_text = command and command.takes in ("data", "file", "text", "topics")
    return is_unfinished(text) and not (is_plain_text or is_column_pattern(text) or is_stata_model(text))


def statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each statement, with the number of its first line."""
    return split_statements(lines, needs_more)


def _evaluate(session: Session, statement: Statement, file: str | None) -> object:
    """A model, a verb or a test between models, which is given the statement's name if there is one."""
    name, word, text = statement.name, statement.word, statement.text
    if text in session.models:
        if name:
            session.rename(text, name)
        return _show(session, name or text, file)
    if statement.model:
        return _apply(session, statement.model, statement, file)
    if not _starts_spec(statement):
        if word in all_verbs():
            return _apply(session, session.last_name, statement, file)
        if word in comparisons():
            if file:
                raise unwritable()
            return session.test(Comparison.of(text), name)
        refuse_stata(text, _entity(session))
    if is_spec(statement):
        return _show(session, session.fit(text, name), file)
    if name:
        hint = f"For a column write `generate {name} = {text}`; for a model, `{name} = y ~ x`."
        raise SpecError(f"`{text}` is no model.", hint=hint)
    meant = nearest(word, [*COMMANDS, *all_verbs(), *comparisons(), *session.models])
    hint = f"Did you mean `{meant}`?" if meant else "A model reads like `y ~ x`, and `help` lists the commands."
    raise SpecError(f"`{word or text}` is no command.", hint=hint)


def _apply(session: Session, model: str, statement: Statement, file: str | None) -> object:
    """What a verb derives, such as margins, does not displace its model unless it is named."""
    name, line = statement.name, statement.action
    if _makes_a_column(statement):
        if name or file:
            raise SpecError(f"`{line}` makes a column, and no model or file.", hint=f"Write `{model}.{line}` alone.")
        step = Predict.of(session.model(model).name, statement.rest, session.study.define)
        return f"{step.name}: {add_column(session, step)}."
    results = session.results(model)
    if statement.word == "test" and statement.rest[:1].isspace():
        terms = (term for result in results for term in result.estimation.names)
        line = f"test {_with_commas(statement.rest.strip(), terms)}"
    if name or statement.word == "with_errors":
        return _show(session, session.derive(model, line, name), file)
    return session.follow(model, line, file)


def _makes_a_column(statement: Statement) -> bool:
    """Whether it is the step `predict NAME`. The verb `predict` takes a table: a path, or an example's name."""
    name = Clauses.of(statement.rest).operands if statement.word == "predict" else ""
    is_column = name.isidentifier() or (name.startswith("`") and is_name(name))
    return is_column and name not in datasets.NAMES and not os.path.lexists(name)


def _show(session: Session, model: str, file: str | None) -> object:
    return publish_models(session, "table", [model], {}, file) if file else session.fitted(model)


# Piped input, figures and errors


def run_lines(session: Session, lines: Iterable[str]) -> int:
    status = 0
    for number, statement in statements(lines):
        try:
            value = execute(session, statement)
            value = show_figure(value, may_open_window=False) if is_figure(value) else value
            text = None if value is None else as_text(value)
        except Exception as error:
            print(f"emfdsl: line {number}: {error_text(error)}", file=sys.stderr)
            status = _A_LINE_FAILED
            continue
        if text is not None:
            print(text, end="\n\n", flush=True)
        if session.has_ended:
            break
    return status


def show_figure(figure: Any, may_open_window: bool) -> str | None:
    """Open a window, or else save the figure and say where."""
    if may_open_window and _has_windows():
        figure.show()
        return None
    descriptor, path = tempfile.mkstemp(".png", "emfdsl-")
    os.close(descriptor)
    return f"Wrote {figure.save(path)}."


def _has_windows() -> bool:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    from matplotlib import pyplot

    return pyplot.get_backend().lower() not in ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")


def error_text(error: Exception) -> str:
    if isinstance(error, EmfError):
        return str(error)
    trace = "".join(traceback.format_exception(error, limit=-3))
    return f"That failed in a way that emfdsl did not foresee. Your data and models are kept.\n{trace}".rstrip()


def _with_commas(restrictions: str, coefficients: Iterable[str]) -> str:
    """Stata's `a b` and `(a = b) (c = 0)` as `a, b` and `a = b, c = 0`."""
    names = (name.replace("`", "") for name in coefficients)
    if any(name in restrictions and len(words(name)) > 1 for name in names):
        return restrictions
    items = words(restrictions)
    if len(items) > 1 and all(item != unbracketed(item) and "=" in item for item in items):
        return ", ".join(map(unbracketed, items))
    return ", ".join(items) if all(map(_is_term, items)) else restrictions


def _is_term(word: str) -> bool:
    """Whether no operator at either end joins it to the next."""
    found = tokens(word)
    return is_name(found[0].text) and (is_name(found[-1].text) or found[-1].kind == "CLOSE")
