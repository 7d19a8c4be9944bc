"""Printing a study, such as the shell builds, as a config file."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import ParseError

from emfdsl import datasets
from emfdsl.api.loading import name_and_options
from emfdsl.errors import EmfError
from emfdsl.report.saving import as_path
from emfdsl.study.steps import Predict, Step
from emfdsl.study.study import DataFile, Model, NamedTable, Output, Study, Verb


def as_toml(study: Study, names: Mapping[str, str], folder: Path) -> str:
    """The text of a config file in `folder`. `names` says what to call each model there."""
    return tomlkit.dumps(_Writer(study, names, folder).config())


class _Writer:
    def __init__(self, study: Study, names: Mapping[str, str], folder: Path) -> None:
        self._study, self._names, self._folder = study, names, folder
        users: list[Model | Output] = [*study.models.values(), *study.outputs]
        uses = Counter(self._data(each.data) for each in users if each.data)
        self._main = uses.most_common(1)[0][0] if uses else ""
        self._called = {name for output in study.outputs for name in output.model_names}

    def config(self) -> dict[str, Any]:
        study = self._study
        models: dict[str, Any] = {self._names[name]: self._model(model) for name, model in study.models.items()}
        if all(len(keys) == 1 for keys in models.values()):  # mixed, TOML would move the plain ones to the front
            models = {name: keys["spec"] for name, keys in models.items()}
        outputs: dict[str, list[object]] = {}
        for output in study.outputs:
            outputs.setdefault(output.kind, []).append(self._output(output))
        config = {
            "data": self._main,
            "define": study.define,
            "tables": {name: self._table(table) for name, table in study.tables.items() if table.steps},
            "labels": study.labels,
            "models": models,
            "tests": {
                name: str(replace(comparison, models=tuple(map(self._name, comparison.models))))
                for name, (_, comparison) in study.tests.items()
            },
            "output": outputs,
        }
        return {key: value for key, value in config.items() if value}

    def _name(self, name: str) -> str:
        """Of a model, or of a line of its `then`."""
        model, dot, verb = name.partition(".")
        return self._names[model] + dot + verb

    def _data(self, files: tuple[DataFile, ...]) -> str:
        """A table with no steps needs no name."""
        table = self._study.tables[files[0].name]
        return table.name if table.steps else self._source(table)

    def _source(self, table: NamedTable) -> str:
        if self._study.parent_of(table):
            return self._data((table.source,))
        if table.is_variable:
            hint = "Write the table to a file, `use` that file, and fit the models again."
            raise EmfError("A config file cannot read a notebook's variable.", hint=hint)
        name, options = name_and_options(table.source.name, table.folder)
        file = self._input(name, table.folder / as_path(name))
        return f"{file}, {options}" if options else file

    def _input(self, name: str, path: Path) -> str:
        if name in datasets.NAMES and not path.is_file():
            if (self._folder / name).is_file():
                cause = f"The file {self._folder / name} would hide the example of that name."
                raise EmfError(cause, hint="Save elsewhere.")
            return name
        file = self._relative(path)
        return f"./{file}" if file in datasets.NAMES or file in self._study.tables else file

    def _relative(self, path: Path) -> str:
        path = path.parent.resolve() / path.name
        try:
            file = Path(os.path.relpath(path, self._folder)).as_posix()
        except ValueError:  # on another Windows drive
            return path.as_posix()
        return f"./{file}" if file.startswith("~") else file

    def _table(self, table: NamedTable) -> object:
        source = self._source(table)
        lines = [f'use "{source}"' if " #" in source else f"use {source}", *map(self._step, table.steps)]
        text = "\n".join(["", *lines, ""])
        try:
            return tomlkit.parse(f"steps = '''{text}'''\n")["steps"]  # which prints as it is laid out here
        except ParseError:
            return text

    def _step(self, step: Step) -> str:
        return str(replace(step, model=self._name(step.model)) if isinstance(step, Predict) else step)

    def _model(self, model: Model) -> dict[str, object]:
        keys: dict[str, object] = {"spec": re.sub(r"\s*\n\s*", " ", model.spec.value)}
        if model.origin:
            keys["spec"] = f"{self._name(model.origin[0])}.{self._line(model.origin[1])}"
        if model.data and self._data(model.data) != self._main:
            keys["data"] = self._data(model.data)
        if model.heading != self._names[model.name]:
            keys["as"] = model.heading
        if not model.prefix:
            keys["prefix"] = False
        lines = {verb.name: self._line(verb) for verb in model.then}
        if lines:
            is_called = any(f"{model.name}.{name}" in self._called for name in lines)
            keys["then"] = _inline(lines) if is_called else list(lines.values())
        return keys

    def _line(self, verb: Verb) -> str:
        """With its paths starting from the config file's folder."""
        line = verb.line
        for text, path in verb.reads.items():
            if (file := self._input(text, path)) != text:
                before, _, after = line.rpartition(text)
                line = f"{before}{file}{after}" if before.endswith(("'", '"')) else f'{before}"{file}"{after}'
        return line

    def _output(self, output: Output) -> dict[str, object]:
        files = [self._relative(path) for _, path in output.files]
        keys: dict[str, object] = {"file": files[0] if len(files) == 1 else files}
        if output.models:
            keys["models"] = list(map(self._name, output.model_names))
        if output.data and self._data(output.data) != self._main:
            keys["data"] = self._data(output.data)
        return keys | {key: _inline(each) if isinstance(each, dict) else each for key, each in output.options.items()}


def _inline(values: Mapping[str, object]) -> object:
    table = tomlkit.inline_table()
    table.update(values)
    return table
