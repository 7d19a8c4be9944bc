"""The record of each command, from which dispatch, help, completion and highlighting derive, and its arguments."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from emfdsl.api.verbs import verbs
from emfdsl.cli.shell.session import Session
from emfdsl.language.parser import split_items
from emfdsl.language.statements import unquoted, words
from emfdsl.report.saving import FIGURE_SUFFIXES
from emfdsl.report.tables import SUFFIXES
from emfdsl.results.results import Results

Action = Callable[[Session, str], object]
Operands = Literal["columns", "data", "file", "models", "spec", "text", "topics"]

_LISTS = ("names", "keep", "drop", "order", "statistics")
# Only a file's ending tells `> "my table.csv"` from the comparison in `if date > "2001-01-01"`.
_ENDING = f"(?i:{'|'.join(map(re.escape, SUFFIXES + FIGURE_SUFFIXES))})"
_TO_FILE = re.compile(rf"""(?:(.*)\s)?>\s*("[^"]*{_ENDING}"|'[^']*{_ENDING}'|[^\s"']+{_ENDING})""", re.DOTALL)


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


def all_verbs() -> dict[str, str]:
    return verbs(Results) | verbs()


def first_line(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def text_and_file(line: str) -> tuple[str, str | None]:
    """The line less any `> FILE` at its end, and that file."""
    found = _TO_FILE.fullmatch(line)
    return ((found[1] or "").strip(), unquoted(found[2])) if found else (line, None)


def option_values(options: dict[str, str]) -> dict[str, Any]:
    """Options as the keyword arguments of the function that takes them."""
    return {name: _option_value(name, text) for name, text in options.items()}


def _option_value(name: str, text: str) -> object:
    if name in ("title", "notes"):
        return unquoted(text)
    inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    items = split_items(inner) if name == "names" and "," in inner else words(inner)
    if name in _LISTS:
        return list(map(unquoted, items))
    values = list(map(_scalar, items)) or [True]
    return values if len(values) > 1 else values[0]


def _scalar(word: str) -> object:
    try:
        return int(word) if word.isdecimal() else float(word)
    except ValueError:
        return {"true": True, "false": False}.get(word.lower(), unquoted(word))
