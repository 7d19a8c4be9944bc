"""The shell on a terminal: the prompt, its keys and history, and the colouring and completion of what is typed."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.styles import Style
from prompt_toolkit.validation import ValidationError, Validator
from rich.console import Console
from rich.text import Text

from emfdsl import datasets
from emfdsl.api.verbs import all_verbs, comparisons
from emfdsl.cli.shell.commands import COMMANDS, Command, first_line, verbs_of
from emfdsl.cli.shell.help import option_rules, topics
from emfdsl.cli.shell.interpreter import command_of, error_text, execute, is_spec, needs_more, show_figure, statements
from emfdsl.cli.shell.session import Session
from emfdsl.errors import SpecError
from emfdsl.estimators import ESTIMATORS
from emfdsl.expressions.records import FUNCTIONS
from emfdsl.language.nodes import Name
from emfdsl.language.options import OptionRule
from emfdsl.language.parser import Token, open_brackets, parse_items, tokens
from emfdsl.language.statements import Statement, has_comma, has_formula, redirection, uncommented
from emfdsl.report.tables import as_text, is_figure
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.version import __version__


class Terminal:
    def __init__(self, session: Session) -> None:
        self._session, self._console = session, Console(highlight=False, soft_wrap=True)
        self._prompt: PromptSession[str] = PromptSession(
            [("class:prompt", "emf> ")],
            multiline=True,
            prompt_continuation=[("class:prompt", "...  ")],
            key_bindings=_keys(),
            history=_open_history(),
            auto_suggest=AutoSuggestFromHistory(),
            completer=ShellCompleter(session),
            complete_while_typing=False,
            lexer=ShellLexer(session),
            validator=SyntaxValidator(),
            validate_while_typing=False,
            style=Style.from_dict(_STYLES),
        )

    def run(self, greeting: list[str]) -> None:
        hint = " Type a spec such as y ~ x, or help. Tab completes; Ctrl-D leaves."
        self._console.print(Text.assemble((f"emfdsl {__version__}", "bold"), (hint, "dim")))
        self._console.print(Text("\n".join(greeting or ["No data yet: type use FILE, or try use grunfeld."]) + "\n"))
        threading.Timer(0.2, _warm_up).start()
        while not self._session.has_ended:
            try:
                self._run_block(self._prompt.prompt())
            except KeyboardInterrupt:
                continue
            except EOFError:
                break

    def _run_block(self, text: str) -> None:
        """A pasted block may hold several statements; the first failure stops it."""
        try:
            for _, statement in statements(text.splitlines()):
                self._show(execute(self._session, statement))
                if self._session.has_ended:
                    break
        except KeyboardInterrupt:
            self._console.print("\nStopped.\n", style="yellow")
        except Exception as error:
            message = Text(error_text(error) + "\n")
            message.highlight_regex(r"\A.*", "red")
            message.highlight_regex(r"(?m)^ *\^+$", "bold red")
            self._console.print(message)

    def _show(self, value: object) -> None:
        value = show_figure(value, may_open_window=True) if is_figure(value) else value
        if value is None:
            return
        text = Text(as_text(value, self._console.width, "End the line with `> FILE.csv` for all.") + "\n")
        text.highlight_regex(r"[─━═]{3,}", "dim")
        if isinstance(value, Result | Results):
            text.highlight_regex(r"\A.*", "bold")
        self._console.print(text)


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def _enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif needs_more(buffer.text):
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    return keys


def _open_history() -> History:
    """Kept in the user's state folder, for their eyes only; in memory if that cannot be written."""
    try:
        state = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME")
        path = (Path(state) if state else Path.home() / ".local" / "state") / "emfdsl" / "history"
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return FileHistory(path)


def _warm_up() -> None:
    """Load numba while the user types the first line."""
    with contextlib.suppress(ImportError):  # the first fit will report it
        import numba  # noqa: F401


# Highlighting

# The terminal's own palette, which suits a light background as well as a dark one.
_STYLES = {
    "prompt": "ansiblue bold",
    "command": "bold",
    "estimator": "ansimagenta bold",
    "function": "ansiblue",
    "option": "ansimagenta",
    "column": "ansicyan",
    "model": "ansigreen bold",
    "fragment": "ansigreen",
    "literal": "ansiyellow",
    "structure": "bold",
    "comment": "ansibrightblack italic",
}


class ShellLexer(Lexer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        def styled(number: int) -> StyleAndTextTuples:
            line, end = document.lines[number], 0
            pieces: StyleAndTextTuples = []
            for token in tokens(line):
                is_command = not (number or pieces) and command_of(Statement.of(document.text))
                kind = "command" if is_command else self._kind(token, line[token.end :])
                pieces += [("", line[end : token.start]), (f"class:{kind}" if kind else "", token.text)]
                end = token.end
            return [*pieces, ("", line[end:])]

        return styled

    def _kind(self, token: Token, after: str) -> str:
        word = token.text
        is_called = after.startswith("(")
        kinds = {
            "comment": token.kind == "COMMENT",
            "literal": token.kind == "STRING" or word[0].isdigit(),
            "fragment": word.startswith("@"),
            "structure": word in ("~", "|"),
            "estimator": is_called and word in ESTIMATORS,
            "function": is_called and word in FUNCTIONS,
            "column": not is_called and word.strip("`") in self._session.columns,
            "option": word in option_rules(),
            "model": word.partition(".")[0] in self._session.models,
        }
        return next((kind for kind, holds in kinds.items() if holds), "command" if word in all_verbs() else "")


class SyntaxValidator(Validator):
    """Keeps a malformed spec in the editor, with the cursor on the fault."""

    def validate(self, document: Document) -> None:
        text = document.text
        if len(list(statements(text.splitlines()))) > 1:  # a pasted block reports its errors as it runs
            return
        if not is_spec(Statement.of(uncommented(text))):
            return
        spec = Statement.of(text).text
        try:
            parse_items(spec)
        except SpecError as error:
            position = len(text) - len(spec) + error.span.start if error.span else len(text)
            raise ValidationError(position, f"{error.cause} {error.hint}") from None


# Completion

Choices = dict[str, str]  # what is inserted, and what it is


class ShellCompleter(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        statement = Statement.of(text)
        if (command := command_of(statement)) and statement.rest:
            path = redirection(statement.rest)[1] if command.takes == "models" else None
            if command.takes in ("data", "file") or (command.takes == "join" and not has_comma(statement.rest)):
                path = statement.rest.lstrip()
            if path is not None:
                yield from _paths(path.lstrip("\"'"), complete_event)
                if command.takes in ("data", "join"):
                    tables = dict.fromkeys(datasets.NAMES, "example") | dict.fromkeys(self._session.named, "table")
                    yield from _matching(tables, path)
                return
        if (start := _start_of_word(text)) is not None:
            yield from _matching(self._choices(text[:start], text[start:]), text[start:])

    def _choices(self, before: str, word: str) -> Choices:
        typed, whole = Statement.of(before), Statement.of(before + word)
        if not (before := typed.text.strip()):
            return self._openers(word, with_commands=not typed.name)
        command, rest = command_of(whole), whole.rest
        if command and command.takes != "spec":
            return self._operands(command, rest)
        if typed.word in comparisons() and not has_formula(before):
            return self._models()
        if command and not typed.rest.strip():
            return _estimators() | self._expressions()
        if typed.word == "with_errors" and not typed.rest.strip("( "):
            return _options(rule for rule in option_rules().values() if rule.setting == "errors")
        spec = Statement.of(typed.rest) if command else typed
        estimator = ESTIMATORS.get(spec.word) if spec.rest.startswith("(") else None
        opened = open_brackets(spec.rest)
        if before.endswith(",") and (not opened or (estimator and opened == [0])):
            return _options((estimator or ESTIMATORS["ols"]).options)
        return self._expressions()

    def _openers(self, word: str, with_commands: bool) -> Choices:
        model, dot, _ = word.partition(".")
        if dot and model in self._session.models:
            return {f"{model}.{verb}": summary for verb, summary in verbs_of(self._session.fitted(model)).items()}
        commands = {name: each.summary for name, each in COMMANDS.items()} if with_commands else {}
        verbs: Choices = {}
        if self._session.models:
            tests = {name: first_line(each) for name, each in comparisons().items()}
            verbs = verbs_of(self._session.fitted(self._session.last_name)) | tests
        return self._columns() | self._models() | verbs | commands | _estimators()

    def _operands(self, command: Command, rest: str) -> Choices:
        if command.takes == "topics":
            return dict.fromkeys(topics(), "")
        follows_comma = has_comma(rest) and not open_brackets(rest)
        options = {f"{name}(": "option" for name in command.options} if follows_comma else {}
        if command.takes == "join":
            return {name.replace("many(", "many"): kind for name, kind in options.items()} or self._expressions()
        if command.name == "reshape" and " " not in rest.lstrip():
            return {"long": "columns to rows", "wide": "rows to columns"}
        if command.takes != "models" or open_brackets(rest):
            return options | (self._expressions() if command.takes == "columns" else self._columns())
        results = self._session.results()
        kinds = {kind: "plot" for result in results for kind in result.plot_kinds} if command.name == "plot" else {}
        return options or self._models() | kinds

    def _models(self) -> Choices:
        return {name: " ".join(model.spec.value.split()) for name, model in self._session.models.items()}

    def _columns(self) -> Choices:
        return {str(Name(name)): self._session.study.labels.get(name, "column") for name in self._session.columns}

    def _expressions(self) -> Choices:
        fragments = {f"@{name}": str(value) for name, value in self._session.study.define.items()}
        return self._columns() | fragments | {f"{name}(": each.summary for name, each in FUNCTIONS.items()}


def _start_of_word(text: str) -> int | None:
    """Of the name that the text ends in, which may be in backticks that are still open. None within a string."""
    start = len(text)
    for token in tokens(text):
        if token.text in ('"', "'"):
            return None
        if token.text == "`":
            return token.start
        if token.end == len(text) and (token.kind == "WORD" or token.text == "@"):
            start = token.start
    return start


def _estimators() -> Choices:
    return {f"{name}(": each.title for name, each in ESTIMATORS.items()}


def _options(rules: Iterable[OptionRule]) -> Choices:
    """An option is followed by what its usage shows, unless it can stand alone."""
    alone = ("robust", "nw", "dk")
    return {
        rule.name + ("" if rule.name in alone else rule.usage.removeprefix(rule.name)[:1]): rule.summary
        for rule in rules
    }


def _matching(choices: Choices, word: str) -> Iterator[Completion]:
    typed = word.lstrip("`").lower()
    for text, meaning in choices.items():
        if text.lstrip("`").lower().startswith(typed):
            yield Completion(text, -len(word), display_meta=meaning)


def _paths(typed: str, event: CompleteEvent) -> Iterator[Completion]:
    for found in PathCompleter(expanduser=True).get_completions(Document(typed), event):
        if not found.display_text.startswith(".") or typed.rpartition(os.sep)[2]:
            yield Completion(found.text + (os.sep if found.display_text.endswith("/") else ""), display=found.display)
