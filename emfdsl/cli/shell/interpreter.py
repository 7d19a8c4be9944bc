"""Deciding what a line is (a command, a verb, a spec, or a name for a model) and running it."""

import re
from collections.abc import Iterable, Iterator

from emfdsl.api.comparisons import Comparison, comparisons
from emfdsl.api.verbs import verb_of
from emfdsl.cli.shell import data_commands, help, model_commands  # noqa: F401
from emfdsl.cli.shell.registry import COMMANDS, Command, all_verbs, command_named, text_and_file
from emfdsl.cli.shell.session import Session, unwritable
from emfdsl.cli.shell.stata import refuse_stata, with_commas
from emfdsl.errors import SpecError, nearest
from emfdsl.estimators import ESTIMATORS
from emfdsl.language.statements import has_formula, is_unfinished, model_and_verb, split_statements, uncommented
from emfdsl.study.steps import Predict, names_a_column

NAMING = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)\s*")
_FIRST_WORD = re.compile(r"\s*(\?|\w+(?![\w.]))\s*(.*)", re.DOTALL)


def execute(session: Session, line: str) -> object:
    """Run one statement, and return what there is to show, if anything."""
    if not (line := uncommented(line, session.columns)):
        return None
    if naming := NAMING.match(line):
        if not (text := line[naming.end() :]):
            raise SpecError(f"Nothing follows `{naming[1]} =`.", hint=f"Write `{naming[1]} = y ~ x`.")
        return _evaluate(session, *text_and_file(text), name=naming[1])
    command, rest = command_of(line)
    return command.action(session, rest) if command else _evaluate(session, *text_and_file(line), name="")


def command_of(line: str) -> tuple[Command | None, str]:
    """The command that starts the line, and the rest. In `sum ~ x` the first word is a column."""
    first = _FIRST_WORD.match(line)
    if not first or _starts_formula(first[2]) or (first[1] in ESTIMATORS and first[2].startswith("(")):
        return None, line
    return command_named(first[1]), first[2]


def needs_more(text: str) -> bool:
    """Whether the statement goes on in the next line."""
    command, _ = command_of(uncommented(text))
    return is_unfinished(text) and not (command and command.takes in ("data", "file", "text", "topics"))


def statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each statement, with the number of its first line."""
    return split_statements(lines, needs_more)


def _starts_formula(after_first_word: str) -> bool:
    return has_formula(after_first_word) and bool(re.match(r"[-+*:^(]|~(?![/\\])|/\s", after_first_word))


def _evaluate(session: Session, text: str, file: str | None, name: str) -> object:
    """A model, a verb or a test between models, which is given the `name` if there is one."""
    if text in session.models:
        if name:
            session.rename(text, name)
        return _show(session, name or text, file)
    if found := model_and_verb(text):
        return _apply(session, *found, file, name)
    word, dot, rest = re.split(r"(?!\w)(\.?)", text, maxsplit=1)
    is_spec = _starts_formula(rest.lstrip()) or (word in ESTIMATORS and rest.startswith("("))
    if not (dot or is_spec):
        if word in all_verbs():
            return _apply(session, session.last_name, text, file, name)
        if word in comparisons():
            if file:
                raise unwritable()
            return session.test(Comparison.of(text), name)
        refuse_stata(word, rest)
    if is_spec or has_formula(text) or text.startswith("@"):
        return _show(session, session.fit(text, name), file)
    if name:
        hint = f"For a column write `generate {name} = {text}`; for a model, `{name} = y ~ x`."
        raise SpecError(f"`{text}` is no model.", hint=hint)
    meant = nearest(word, [*COMMANDS, *all_verbs(), *comparisons(), *session.models])
    hint = f"Did you mean `{meant}`?" if meant else "A model reads like `y ~ x`, and `help` lists the commands."
    raise SpecError(f"`{word or text}` is no command.", hint=hint)


def _apply(session: Session, model: str, line: str, file: str | None, name: str) -> object:
    """What a verb derives, such as margins, does not displace its model unless it is named."""
    if names_a_column(line):
        if name or file:
            raise SpecError(f"`{line}` makes a column, and no model or file.", hint=f"Write `{model}.{line}` alone.")
        text = line.removeprefix("predict")
        step = Predict.of(session.entry(line), session.model(model).name, text, session.study.define)
        return f"{step.name}: {data_commands.add_column(session, step)}."
    line = with_commas(line, (term for result in session.results(model) for term in result.estimation.names))
    if name or verb_of(line)[0] == "with_errors":
        return _show(session, session.derive(model, line, name), file)
    return session.follow(model, line, file)


def _show(session: Session, model: str, file: str | None) -> object:
    return model_commands.publish_models(session, "table", [model], {}, file) if file else session.fitted(model)
