"""Checks on a study's tests and outputs: their endings, their models, and that nothing is written over."""

import os
from pathlib import Path

from emfdsl.errors import listed, suggestion
from emfdsl.report.saving import FIGURE_SUFFIXES, input_at, same_file
from emfdsl.report.tables import SUFFIXES
from emfdsl.study.config import Config
from emfdsl.study.entries import Entry

_ENDINGS = {
    "table": SUFFIXES,
    "summary": SUFFIXES,
    "figure": FIGURE_SUFFIXES,
    "report": (".html", ".htm"),
    "json": (".json",),
}


def check_outputs(config: Config) -> None:
    names = [model.name for model in config.models]
    names += [f"{model.name}.{step.name}" for model in config.models for step in model.then if step.name]
    for model in config.models:
        if names.count(model.name) > 1:
            model.spec.refuse(f"`{model.name}` also names an output of `then`.", "Rename one of them.")
    for entry, comparison in config.tests.values():
        for name in comparison.models:
            _check_model(entry, name, names)
    inputs = [config.document.path, *config.inputs]
    written: list[Path] = []
    for output in config.outputs:
        if output.kind == "summary" and not config.data:
            output.entry.refuse("A summary needs the study's `data`.")
        for entry in output.models:
            _check_model(entry, str(entry.value), names)
        for entry, path in output.files:
            _check_file(entry, path, output.kind, inputs, written)
            written.append(path)


def _check_model(entry: Entry, wanted: str, names: list[str]) -> None:
    if not any(f"{wanted}: ".startswith(f"{name}: ") for name in names):
        entry.refuse(f"There is no model called `{wanted}`.", suggestion(wanted, names, "models"))


def _check_file(entry: Entry, path: Path, kind: str, inputs: list[Path], written: list[Path]) -> None:
    if source := input_at(path, inputs):
        entry.refuse(f"{entry.value} would be written over the input {source.name}.", "Choose another name.")
    elif any(same_file(path, each) for each in written):
        entry.refuse(f"{entry.value} is written twice.", "Give each output its own file.")
    elif path.suffix.lower() not in (endings := _ENDINGS[kind]):
        entry.refuse(f"A {kind} cannot be saved as {path.name}.", f"The endings are {listed(endings, most=20)}.")
    elif os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        entry.refuse(f"{entry.value} is a folder.", "Name a file.")
