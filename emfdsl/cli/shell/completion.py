"""What may be typed at the cursor."""

import os
import re
from collections.abc import Iterable, Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from emfdsl import datasets
from emfdsl.api.comparisons import comparisons
from emfdsl.cli.shell.help import option_rules, topics
from emfdsl.cli.shell.interpreter import NAMING, command_of
from emfdsl.cli.shell.registry import COMMANDS, Command, all_verbs, first_line
from emfdsl.cli.shell.session import Session
from emfdsl.estimators import ESTIMATORS
from emfdsl.expressions.records import FUNCTIONS
from emfdsl.language.nodes import Name
from emfdsl.language.options import OptionRule
from emfdsl.language.statements import cut, has_formula, masked, open_brackets

Choices = dict[str, str]  # what is inserted, and what it is


class ShellCompleter(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        command, rest = command_of(text)
        if command and text.lstrip() != text.strip().split()[0]:
            path = (
                rest if command.takes in ("data", "file") else cut(rest, ">")[1] if command.takes == "models" else None
            )
            if path is not None:
                yield from _paths(path.lstrip("\"'"), complete_event)
                yield from _matching(dict.fromkeys(datasets.NAMES if command.takes == "data" else (), "example"), path)
                return
        start = text.rfind("`") if text.count("`") % 2 else re.search(r"@?[\w.]*$", text).start()  # type: ignore[union-attr]
        before, word = text[:start], text[start:]
        if not re.search("[\"']", re.sub(r"\"_*\"|'_*'", "", masked(before))):  # not within a string
            yield from _matching(self._choices(before, word), word)

    def _choices(self, before: str, word: str) -> Choices:
        naming = NAMING.match(before)
        before = before[naming.end() :] if naming else before
        if not before.strip():
            return self._openers(word, with_commands=not naming)
        command, rest = command_of(before + word)
        if command and command.takes != "spec":
            return self._operands(command, rest)
        if before.split()[0] in comparisons() and not has_formula(before):
            return self._models()
        if command and not before.split()[1:]:
            return _estimators() | self._expressions()
        if re.search(r"\bwith_errors[\s(]+$", before):
            return _options(rule for rule in option_rules().values() if rule.setting == "errors")
        called = re.search(r"(\w+)\(", rest if command else before)
        estimator = ESTIMATORS.get(called[1]) if called else None
        inside_estimator = bool(estimator) and len(open_brackets(before)) == 1 and cut(before + ")", ",")[1] is None
        if before.rstrip().endswith(",") and (inside_estimator or not open_brackets(before)):
            return _options((estimator or ESTIMATORS["ols"]).options)
        return self._expressions()

    def _openers(self, word: str, with_commands: bool) -> Choices:
        model, dot, _ = word.partition(".")
        if dot and model in self._session.models:
            return {f"{model}.{verb}": summary for verb, summary in all_verbs().items()}
        commands = {name: each.summary for name, each in COMMANDS.items()} if with_commands else {}
        verbs = all_verbs() | {name: first_line(each) for name, each in comparisons().items()}
        return self._columns() | self._models() | (verbs if self._session.models else {}) | commands | _estimators()

    def _operands(self, command: Command, rest: str) -> Choices:
        if command.takes == "topics":
            return dict.fromkeys(topics(), "")
        follows_comma = cut(rest, ",")[1] is not None and not open_brackets(rest)
        options = {f"{name}(": "option" for name in command.options} if follows_comma else {}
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
