"""Tests between models as lines of text, for the shell and config files: `hausman fe re`.

Every public function that requires only results is one, so a new test needs nothing here.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

from emfdsl.errors import SpecError, counted, suggestion
from emfdsl.results.result import Result


def comparisons() -> dict[str, Callable[..., object]]:
    package = import_module("emfdsl")  # late, as it imports this module
    functions = {name: each for name in package.__all__ if inspect.isfunction(each := getattr(package, name))}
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


@dataclass(frozen=True)
class Comparison:
    test: str
    models: tuple[str, ...]

    @classmethod
    def of(cls, line: str) -> "Comparison":
        """From `hausman a b` or `hausman(a, b)`. A name with spaces is quoted."""
        words = re.findall(r"""["'`]([^"'`]*)["'`]|([^\s,()]+)""", line)
        test, *models = [quoted or bare for quoted, bare in words] or [line]
        if test not in (known := comparisons()):
            raise SpecError(f"There is no test `{test}` between models.", hint=suggestion(test, known, "tests"))
        _require_count(test, len(models))
        return cls(test, tuple(models))

    def run(self, results: Sequence[Result]) -> object:
        _require_count(self.test, len(results))  # a name may stand for several
        return comparisons()[self.test](*results)

    def __str__(self) -> str:
        return " ".join([self.test, *self.models])


def _require_count(test: str, count: int) -> None:
    wanted = [parameter.name.upper() for parameter in required(comparisons()[test])]
    if count != len(wanted):
        cause = f"`{test}` takes {counted(len(wanted), 'model')}, not {count}."
        raise SpecError(cause, hint=f"Write `{test} {' '.join(wanted)}`.")
