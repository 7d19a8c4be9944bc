"""The record of each command. Dispatch, help, completion and highlighting all derive from it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from emfdsl.api.verbs import verbs
from emfdsl.cli.shell.session import Session
from emfdsl.results.results import Results

Action = Callable[[Session, str], object]
Operands = Literal["columns", "data", "file", "models", "spec", "text", "topics"]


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
