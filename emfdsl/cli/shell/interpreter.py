"""Deciding what a line is (a command, a verb, a spec, or a name for a model) and running it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from emfdsl.api.comparisons import Comparison, comparisons
from emfdsl.api.verbs import apply_verb, tables_in
from emfdsl.cli.shell import data_commands, helping, looking, model_commands, saving  # noqa: F401
from emfdsl.cli.shell.folding import changes_errors
from emfdsl.cli.shell.habits import refuse_stata, with_commas
from emfdsl.cli.shell.lines import cut, has_formula, is_unfinished, unquoted, without_comments
from emfdsl.cli.shell.predicting import keep_prediction, names_a_column
from emfdsl.cli.shell.registry import COMMANDS, Command, all_verbs, command_named
from emfdsl.cli.shell.session import Model, Session, Tested
from emfdsl.errors import SpecError, nearest
from emfdsl.estimators import ESTIMATORS
from emfdsl.report.saving import FIGURE_SUFFIXES
from emfdsl.report.tables import SUFFIXES
from emfdsl.results.result import Result
from emfdsl.results.results import Results

NAMING = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)\s*")
_FIRST_WORD = re.compile(r"\s*(\?|\w+(?![\w.]))\s*(.*)", re.DOTALL)
# Only a file's ending tells `> "my table.csv"` from the comparison in `if date > "2001-01-01"`.
_ENDING = f"(?i:{'|'.join(map(re.escape, SUFFIXES + FIGURE_SUFFIXES))})"
_TO_FILE = re.compile(rf"""(.*)\s>\s*("[^"]*{_ENDING}"|'[^']*{_ENDING}'|[^\s"']+{_ENDING})""", re.DOTALL)


def execute(session: Session, line: str) -> object:
    """Run one statement, and return what there is to show, if anything."""
    if not (line := without_comments(line)):
        return None
    if naming := NAMING.match(line):
        return _name_model(session, naming[1], line[naming.end() :])
    command, rest = command_of(line)
    if command and command.takes != "columns":
        return command.action(session, rest)
    text, file = _text_and_file(line)
    text = command_of(text)[1] if command else text
    value = command.action(session, text) if command else _evaluate(session, text)
    if isinstance(value, Model):  # what a verb derives, such as margins, does not displace its model unless named
        value = value.fitted if value.verbs and not changes_errors(value.verbs[-1]) else session.keep(value)
    elif isinstance(value, Tested):
        value = session.keep_test(value)
    return model_commands.write(session, value, file) if file else value


def _text_and_file(line: str) -> tuple[str, str]:
    found = _TO_FILE.fullmatch(line)
    return (found[1].strip(), unquoted(found[2])) if found else (line, "")


def command_of(line: str) -> tuple[Command | None, str]:
    """The command that starts the line, and the rest. In `sum ~ x` the first word is a column."""
    first = _FIRST_WORD.match(line)
    if not first or _starts_formula(first[2]) or (first[1] in ESTIMATORS and first[2].startswith("(")):
        return None, line
    return command_named(first[1]), first[2]


def needs_more(text: str) -> bool:
    """Whether the statement goes on in the next line. A blank line ends any statement."""
    if not text.rpartition("\n")[2].strip():
        return False
    text = without_comments(text)
    command, _ = command_of(text)
    return is_unfinished(text) and not (command and command.takes in ("data", "file", "text", "topics"))


def statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each statement, with the number of its first line."""
    pending: list[str] = []
    for number, line in enumerate(lines, 1):
        pending.append(line.rstrip("\r\n"))
        if not needs_more("\n".join(pending)):
            yield number - len(pending) + 1, "\n".join(pending)
            pending = []
    if pending:
        yield number - len(pending) + 1, "\n".join(pending)


def _starts_formula(after_first_word: str) -> bool:
    return has_formula(after_first_word) and bool(re.match(r"[-+*:^(]|~(?![/\\])|/\s", after_first_word))


def _name_model(session: Session, name: str, text: str) -> object:
    if not text:
        raise SpecError(f"Nothing follows `{name} =`.", mend=f"Write `{name} = y ~ x`.")
    try:
        model = session.models.get(text) or _evaluate(session, text)
    except _UnknownError:
        mend = f"For a column write `generate {name} = {text}`; for a model, `{name} = y ~ x`."
        raise SpecError(f"`{text}` is no model.", mend=mend) from None
    if isinstance(model, Tested):
        return session.keep_test(model, name)
    if not isinstance(model, Model):
        raise SpecError(
            f"`{text}` gives no model, and only models and tests between them have names.",
            mend="Write it without the name.",
        )
    if not model.is_named:  # `m1 = fit1` renames it
        session.models.pop(text, None)
    return session.keep(model, name)


class _UnknownError(SpecError):
    """The line is no command, verb or spec."""


def _evaluate(session: Session, text: str) -> object:
    """A new Model, a Tested, or whatever else a verb gives."""
    if text in session.models:
        return session.models[text].fitted
    word, dot, rest = re.split(r"(?!\w)(\.?)", text, maxsplit=1)
    is_spec = _starts_formula(rest.lstrip()) or (word in ESTIMATORS and rest.startswith("("))
    if dot and rest and not has_formula(cut(rest, r"\s(?=[\w`])")[0]):
        return _apply(session, word, rest)
    if not dot and not is_spec and word in all_verbs():
        return _apply(session, session.last_name, text)
    if not dot and not is_spec and word in comparisons():
        return _compare(session, Comparison.of(text))
    if not dot and not is_spec:
        refuse_stata(word, rest)
    if is_spec or has_formula(text) or text.startswith("@"):
        return session.fit(text)
    meant = nearest(word, [*COMMANDS, *all_verbs(), *comparisons(), *session.models])
    mend = f"Did you mean `{meant}`?" if meant else "A model reads like `y ~ x`, and `help` lists the commands."
    raise _UnknownError(f"`{word or text}` is no command.", mend=mend)


def _apply(session: Session, name: str, verb_line: str) -> object:
    model = session.model(name)
    if names_a_column(verb_line):
        return keep_prediction(session, model, verb_line)
    verb_line = with_commas(verb_line, (term for result in model.results for term in result.estimation.names))
    for table in tables_in(verb_line):
        session.protect(table)
    value = apply_verb(model.fitted, verb_line)
    if not isinstance(value, Result | Results):
        return value
    return replace(model, fitted=value, verbs=(*model.verbs, verb_line))


def _compare(session: Session, comparison: Comparison) -> Tested:
    results = [result for name in comparison.models for result in session.model(name).results]
    return Tested(comparison, {name: session.model(name) for name in comparison.models}, comparison.run(results))
