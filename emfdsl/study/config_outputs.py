"""What a config file's `[output]` asks for."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emfdsl.report.saving import as_path
from emfdsl.report.tables.options import BELOW, read_digits
from emfdsl.study.entries import Entry


@dataclass(frozen=True)
class Output:
    entry: Entry
    kind: str
    files: list[tuple[Entry, Path]]
    models: list[Entry]
    options: dict[str, Any]  # keywords of the call that makes it


def _digits(entry: Entry) -> object:
    if entry.holds(int):
        with entry.reporting():
            read_digits(entry.value)
    return entry.value


def _stars(entry: Entry) -> object:
    if entry.value in ("yes", "no", "on", "off"):
        return entry.value in ("yes", "on")
    return entry.holds(bool) and entry.value


def _below(entry: Entry) -> object:
    return entry.choice(*BELOW)


def _lines(entry: Entry) -> object:
    return [item.prose() for item in entry.items()]


_Readers = dict[str, Callable[[Entry], object]]
_HEADINGS: _Readers = {"title": Entry.prose, "labels": Entry.labels}
_NUMBERS: _Readers = {"statistics": Entry.texts, "digits": _digits}
_OPTIONS: dict[str, _Readers] = {
    "table": dict.fromkeys(("keep", "drop", "order"), Entry.texts)
    | {"names": _lines, "notes": _lines, "below": _below, "stars": _stars, **_NUMBERS, **_HEADINGS},
    "figure": {"kind": Entry.text, **_HEADINGS},
    "summary": {"columns": Entry.texts, "where": Entry.text, "by": Entry.texts, **_NUMBERS, **_HEADINGS},
    "report": {},
    "json": {},
}


def read_outputs(section: Entry) -> list[Output]:
    return [_output(kind, item) for kind, entry in section.table(_OPTIONS).items() for item in entry.items()]


def _output(kind: str, entry: Entry) -> Output:
    readers, given = _OPTIONS[kind], {"file": entry}
    if isinstance(entry.value, dict):
        given = entry.table(["file", *["models"] * (kind in ("table", "figure")), *readers], ["file"])
    files = []
    for item in given["file"].items() if "file" in given else ():
        if re.match("[A-Za-z]:/", name := item.file()) and not Path(name).is_absolute():
            item.refuse(f"{name} is on a Windows drive.", "Write a path relative to this file.")
        elif name:
            files.append((item, entry.document.path.parent / as_path(name)))
    models = given["models"].items() if "models" in given else []
    options = {key: read(given[key]) for key, read in readers.items() if key in given}
    return Output(entry, kind, files, [model for model in models if model.holds(str, int)], options)
