"""Opening stored results: `emf.load`, and what a pickle calls to become a result again."""

import functools
import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from emfdsl.data.excerpt import PICKLE_VERSION, Excerpt
from emfdsl.errors import DataError, EmfError
from emfdsl.expressions.records import Functions
from emfdsl.report.saving import as_path
from emfdsl.results.record import FORMAT, VERSION, Record, checksum, record_of
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.storage.migration import OldPickles, from_dict
from emfdsl.storage.stored import StoredResult, noting_changes, read_test, refit, refitted
from emfdsl.storage.unpickling import Inert, read_inert
from emfdsl.study import StudyResults
from emfdsl.version import __version__

_PICKLE = b"\x80"  # the first byte, from protocol 2 on
_OPENS = "`emf.load` opens what a result's `save` wrote, its `to_dict()` as JSON, or its pickle."


def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> Any:
    """The `Result` or `Results` in a file from `save`, in the JSON of `to_dict()`, or in a pickle.

    Nothing that a pickle names is run, so `functions` gives again any functions of your own that its spec calls.
    """
    file = as_path(path)
    try:
        content = file.read_bytes()
    except OSError as error:
        raise DataError(f"{file} cannot be opened: {error.strerror}.", hint="Check the path.") from None
    with _explaining_damage(file.name):
        if content.startswith(_PICKLE):
            return _Unpickled(file.name, functions or {}).top(read_inert(io.BytesIO(content)))
        return _from_json(json.loads(content), file.name)


@contextmanager
def _explaining_damage(name: str, passed: type[EmfError] = DataError) -> Iterator[None]:
    try:
        yield
    except passed:
        raise
    except Exception as error:  # a damaged file can hold anything anywhere
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{name} is damaged, or is not a stored result: {reason}.", hint=_OPENS) from error


def _from_json(document: Any, name: str) -> Result | Results:
    if not isinstance(document, dict):
        raise DataError(f"{name} holds no result.", hint=_OPENS)
    if document.get("format") == FORMAT:
        _require_known(name, document["version"], VERSION)
    else:
        document = from_dict(document)
    if "model" in document:
        return _checked(StoredResult.read(document["model"]))
    return _several(document | {"models": [_checked(StoredResult.read(each)) for each in document["models"]]})


def _require_known(name: str, version: int, latest: int) -> None:
    if version > latest:
        cause = f"{name} is in version {version} of the format, and this release reads up to version {latest}."
        raise DataError(cause, hint="Upgrade: pip install --upgrade emfdsl")


def _checked(result: Result) -> Result:
    """Any damage shows now, and not when the result is first printed."""
    record_of(result)
    result.summary()
    return result


def _several(content: Mapping[str, Any]) -> Results:
    results = Results(content["models"], content["notes"])
    if "tests" not in content:
        return results
    tests = {name: read_test(test) for name, test in content["tests"].items()}
    return StudyResults(results, results.notes, tests, [results, *tests.items()], [])


def restored(kind: str, version: int, release: str, content: Record) -> object:
    """From what `__reduce__` gave."""
    with _explaining_damage("This pickle"):
        _require_known("This pickle", version, PICKLE_VERSION)
        if kind == "table":
            return Excerpt(content)
        content, is_current = dict(content), release == __version__
        if is_current and content.pop("checksum") != checksum(content):
            raise ValueError("its checksum is wrong")
        if kind == "results":
            return _several(content)
        stored, recipe = StoredResult.read(content["model"], content.get("tables")), content["recipe"]
        if is_current:
            return stored if recipe is None else _fitted_when_needed(stored, content)
        _checked(stored)
        # Another release fits the model again at once, as its numbers may differ.
        return stored if recipe is None else refitted(stored, release, functools.partial(refit, recipe))


def _fitted_when_needed(stored: StoredResult, content: Record) -> Result:
    recipe = content["recipe"]

    @functools.cache
    def later() -> Result:
        with _explaining_damage("This result's pickle", EmfError):
            return noting_changes(stored, refit(recipe), "that has")

    return replace(stored, recipe=recipe, refit=later, plots=content["plots"], methods=content["methods"])


class _Unpickled(OldPickles):
    """Rebuilds results too, whether a pickle holds one, or lists and dictionaries of them."""

    def __init__(self, name: str, functions: Functions) -> None:
        super().__init__(functions)
        self._name, self._has_result = name, False

    def top(self, value: object) -> object:
        found = self.rebuilt(value)
        if not self._has_result:
            raise DataError(f"{self._name} is a pickle, but not of a result.", hint=_OPENS)
        return found

    def of_package(self, inert: Inert) -> object:
        self._has_result = True
        if inert.name == "_unpickle":
            kind, version, release, content = inert.arguments
            _require_known(self._name, version, PICKLE_VERSION)
            if recipe := content.get("recipe"):
                recipe["functions"] = dict.fromkeys(recipe["functions"])
                self.rebuilt(recipe)["functions"] = {name: self._functions.get(name) for name in recipe["functions"]}
            return restored(kind, version, release, self.rebuilt(content))
        if inert.name in ("Result", "PartitionedResult"):
            return self.result(inert)
        if inert.name in ("Results", "StudyResults"):
            return _several(self.results(inert))
        if inert.name in ("Test", "TabulatedTest"):
            return read_test(self.test(inert))
        return super().of_package(inert)
