"""The record of each command. Dispatch, help, completion and highlighting all derive from it."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import emfdsl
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


def comparisons() -> dict[str, Callable[..., object]]:
    """The public functions of results alone, such as `hausman`."""
    functions = {name: each for name in emfdsl.__all__ if inspect.isfunction(each := getattr(emfdsl, name))}
    return {name: function for name, function in functions.items() if _takes_results(function)}


def required(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [
        each
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _takes_results(function: Callable[..., object]) -> bool:
    kinds = [getattr(each.annotation, "__name__", str(each.annotation)) for each in required(function)]
    return bool(kinds) and all(re.fullmatch(r"([\w.]+\.)?Result", kind) for kind in kinds)


def first_line(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]
