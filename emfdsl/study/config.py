"""A config file read as a study, with its keys and types checked; and a study printed as a config file."""

import os
import re
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from emfdsl import datasets
from emfdsl.api.associations import METHODS
from emfdsl.api.charting import CUMULATIONS
from emfdsl.api.verbs import Comparison, tables_in
from emfdsl.data.files.options import USAGE, ReadOptions
from emfdsl.data.table import name_and_options
from emfdsl.errors import EmfError
from emfdsl.language.arguments import constant
from emfdsl.language.nodes import String
from emfdsl.language.spec import Definitions, parse
from emfdsl.language.statements import Statement
from emfdsl.language.steps import (
    Append,
    Export,
    Join,
    Panel,
    Predict,
    Step,
    lines_of,
    parse_step,
    quoted_if_needed,
    source_in,
)
from emfdsl.report.regression import KINDS
from emfdsl.report.saving import as_path
from emfdsl.report.tables import BELOW, read_digits
from emfdsl.study.document import Entry, read_document
from emfdsl.study.study import DATA_OUTPUTS, MODEL_OUTPUTS, DataFile, Model, NamedTable, Output, Study, Verb

_TOP_KEYS = (
    "title",
    "data",
    "scheduler",
    "panel",
    "options",
    "define",
    "tables",
    "columns",
    "labels",
    "models",
    "tests",
    "output",
)


def read_config(path: Path) -> Study:
    """Problems are recorded in its `document`; only a file that cannot be parsed raises."""
    root = read_document(path)
    top = root.table(_TOP_KEYS)

    def section(key: str) -> dict[str, Entry]:
        return top[key].table() if key in top and top[key].value is not None else {}

    define = {name: entry.value for name, entry in section("define").items() if _is_fragment(entry)}
    tables, models = section("tables"), section("models")
    outputs = _outputs(top["output"]) if section("output") else []
    if not (models or tables or any(output.kind in DATA_OUTPUTS for output in outputs)):
        top.get("models", root).refuse("There are no models.", 'Add one under [models], such as first = "y ~ x".')
    return Study(
        root.document,
        title=top["title"].text() if "title" in top else "",
        data=_data(top.get("data")),
        scheduler=top["scheduler"].text() if "scheduler" in top else "",
        panel=_panel(top.get("panel")),
        options=_options(top.get("options")),
        define=define,
        tables={name: _table(name, entry, define) for name, entry in tables.items()},
        columns={name: entry for name, entry in section("columns").items() if entry.text()},
        labels=top["labels"].labels() if section("labels") else {},
        models={name: _model(name, entry, models) for name, entry in models.items()},
        tests=_tests(section("tests")),
        outputs=outputs,
    )


def _panel(entry: Entry | None) -> Entry | None:
    if entry is None or not entry.holds(str, list) or len(entry.texts()) < len(entry.items()):
        return None
    with entry.reporting():
        if Panel.given(entry.value).has_sound_keys or not entry.value:
            return entry
        entry.refuse("A panel is an entity and then a time.", 'Write ["firm", "year"], or "date" for a lone series.')
    return None


def _options(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.texts() else None


def _is_fragment(entry: Entry) -> bool:
    return not (entry.value is None or isinstance(entry.value, dict)) or entry.holds(str, float, list)


def _data(entry: Entry | None) -> tuple[DataFile, ...]:
    files = []
    for position, item in enumerate(entry.items() if entry else ()):
        if not position and not isinstance(item.value, dict):
            files.append(DataFile(item, item.file()))
        elif isinstance(item.value, str):
            hint = f'Write {{file = "{item.value}", on = ["key"]}}.'
            item.refuse("A further file needs the keys to join it on.", hint)
            files.append(DataFile(item, ""))
        else:
            files.append(_data_file(item, joined=position > 0))
    return tuple(files)


def _data_file(entry: Entry, joined: bool) -> DataFile:
    if joined:
        given = entry.table(("file", "on", "keep", "as", *USAGE), ("file", "on"))
    else:
        given = entry.table(("file", "as", *USAGE), ["file"])
    pairs: list[tuple[str, str]] = []
    for key in given["on"].items() if "on" in given else ():
        if isinstance(key.value, dict):
            pairs += [(left, right.text()) for left, right in key.table().items()]
        elif name := key.text():
            pairs.append((name, name))
    if "on" in given and given["on"].value in ([], {}):
        given["on"].refuse("`on` names no keys.")
    return DataFile(
        entry,
        _with_read_options(given) if "file" in given and (pairs or not joined) else "",
        tuple(pairs),
        only_matched="keep" in given and given["keep"].choice("all", "matched") == "matched",
        prefix=given["as"].text() if "as" in given else "",
    )


def _with_read_options(given: dict[str, Entry]) -> str:
    """The file's name, followed by the read options that other keys give; empty if one of them is wrong."""
    text, keys = given["file"].file(), [key for key in USAGE if key in given]
    if not text or not keys:
        return text
    name, written = name_and_options(text, given["file"].document.folder)
    entry = given["file"]
    try:
        options = ReadOptions.parse(written)
        for key in keys:
            entry = given[key]
            options = options.with_key(key, entry.value)
    except EmfError as error:
        entry.report(error)
        return ""
    return f"{name}, {options}"


def _table(name: str, entry: Entry, define: Definitions) -> NamedTable:
    text = entry.text()
    lines = [Entry(entry.document, line, entry.keys, (text, number)) for number, line in lines_of(text)]
    table = NamedTable(name, DataFile(entry, ""), entry.document.folder)
    if lines and (source := source_in(lines[0].value)):
        table.source = DataFile(lines.pop(0), Entry(entry.document, source, entry.keys).file())
    elif text:
        entry.refuse(f"The table `{name}` does not say what it starts from.", "Make its first line `use FILE`.")
    for line in lines:
        with line.reporting():
            table.steps[line] = parse_step(line.value, define)
    return table


def _model(name: str, entry: Entry, names: Container[str]) -> Model:
    if not name.strip():
        entry.refuse("A model needs a name.")
    given = {"spec": entry}
    if isinstance(entry.value, dict):
        given = entry.table(("spec", "data", "panel", "options", "then", "as", "prefix"), ["spec"])
    spec = given["spec"] if "spec" in given and given["spec"].text() else Entry(entry.document, "", entry.keys)
    model = Model(
        name,
        spec,
        heading=given["as"].text() if "as" in given else name,
        data=_data(given.get("data")),
        panel=_panel(given.get("panel")),
        options=_options(given.get("options")),
        then=_then(given["then"]) if "then" in given else [],
        prefix="prefix" not in given or _flag(given["prefix"]),
    )
    if "." in spec.value and (derived := Statement.of(spec.value.strip())).model and derived.model in names:
        model.origin = derived.model, read_verb(spec, derived.action)
        for key in (key for key in ("data", "panel", "options") if key in given):
            given[key].refuse(f"`{name}` is made from `{derived.model}`, so it takes no `{key}`.", "Give it a spec.")
    return model


def _then(entry: Entry) -> list[Verb]:
    lines = entry.table().items() if isinstance(entry.value, dict) else [("", item) for item in entry.items()]
    return [read_verb(item, line, name) for name, item in lines if (line := item.text())]


def read_verb(entry: Entry, line: str, name: str = "") -> Verb:
    verb = Verb(entry, line, name, {})
    with entry.reporting():
        for text in tables_in(line):
            file = name_and_options(text, entry.document.folder)[0]
            verb.reads[file] = entry.document.folder / as_path(file)
    return verb


def _tests(section: dict[str, Entry]) -> dict[str, tuple[Entry, Comparison]]:
    tests = {}
    for name, entry in section.items():
        if line := entry.text():
            with entry.reporting():
                tests[name] = entry, Comparison.of(line)
    return tests


def _digits(entry: Entry) -> object:
    if entry.holds(int):
        with entry.reporting():
            read_digits(entry.value)
    return entry.value


def _flag(entry: Entry) -> bool:
    if entry.value in ("yes", "no", "on", "off"):
        return entry.value in ("yes", "on")
    return entry.holds(bool) and entry.value


def _count(entry: Entry) -> object:
    if entry.holds(int) and entry.value < 0:
        entry.refuse(f"`{entry.name}` cannot be negative.")
    return entry.value


def _below(entry: Entry) -> object:
    return entry.choice(*BELOW)


def _lines(entry: Entry) -> object:
    return [item.prose() for item in entry.items()]


def _rows(entry: Entry) -> object:
    return {
        name: row.value
        for name, row in entry.table().items()
        if all(x.holds(str, int, float, bool) for x in row.items())
    }


def _spans(entry: Entry) -> object:
    if not isinstance(entry.value, dict):
        return _lines(entry)
    return {heading: size.value for heading, size in entry.table().items() if size.holds(int)}


_Readers = dict[str, Callable[[Entry], object]]
_HEADINGS: _Readers = {"title": Entry.prose, "labels": Entry.labels}
_NUMBERS: _Readers = {"statistics": Entry.texts, "digits": _digits}
_SELECTION: _Readers = {"columns": Entry.texts, "where": Entry.text}
_OF_DATA: _Readers = {**_SELECTION, "by": Entry.texts, **_HEADINGS}
_DATA_TABLE: _Readers = {**_OF_DATA, "digits": _digits, "notes": _lines}
_REQUIRED = {"compare_means": ["by"], "histogram": ["columns"], "lines": ["columns"]}
_OPTIONS: dict[str, _Readers] = {
    "table": dict.fromkeys(("keep", "drop", "order"), Entry.texts)
    | {"names": _lines, "notes": _lines, "below": _below, "stars": _flag, **_NUMBERS, **_HEADINGS}
    | {"percent": _flag, "rows": _rows, "tests": Entry.labels, "headings": _spans, "panels": _spans}
    | {"kind": lambda entry: entry.choice(*KINDS)},
    "figure": {"kind": Entry.text, **_HEADINGS},
    "sample": _HEADINGS,
    "summary": {**_DATA_TABLE, **_NUMBERS},
    "describe": {"columns": Entry.texts, "labels": Entry.labels},
    "correlate": {**_DATA_TABLE, "method": lambda entry: entry.choice(*METHODS), "stars": _flag},
    "compare_means": {**_DATA_TABLE, "cluster": Entry.texts, "stars": _flag},
    "histogram": {**_OF_DATA, "bins": _count},
    "lines": {**_OF_DATA, "over": Entry.text, "cumulate": lambda entry: entry.choice(*CUMULATIONS)},
    "tabulate": _SELECTION,
    "head": {**_SELECTION, "rows": _count},
    "report": {},
    "json": {},
}


def _outputs(section: Entry) -> list[Output]:
    return [read_output(kind, item) for kind, entry in section.table(_OPTIONS).items() for item in entry.items()]


def read_output(kind: str, entry: Entry) -> Output:
    readers, given = _OPTIONS[kind], {"file": entry}
    if isinstance(entry.value, dict):
        subject = ["models"] if kind in MODEL_OUTPUTS else ["data"] if kind in DATA_OUTPUTS else []
        if kind == "sample":
            subject.append("data")
        given = entry.table(["file", *subject, *readers], ["file", *_REQUIRED.get(kind, ())])
    elif kind in _REQUIRED:
        entry.refuse(f"`{kind}` needs `{_REQUIRED[kind][0]}`.", f"Write it as a table: [output.{kind}].")
    files = []
    for item in given["file"].items() if "file" in given else ():
        if re.match("[A-Za-z]:/", name := item.file()) and not Path(name).is_absolute():
            item.refuse(f"{name} is on a Windows drive.", "Write a path relative to this file.")
        elif name:
            files.append((item, entry.document.path.parent / as_path(name)))
    models = [item for item in given["models"].items() if item.holds(str, int)] if "models" in given else []
    options = {key: read(given[key]) for key, read in readers.items() if key in given}
    return Output(entry, kind, files, models, _data(given.get("data")), options)


# Printing


def as_toml(study: Study, names: Mapping[str, str], folder: Path) -> str:
    """The text of a config file in `folder`. `names` says what to call each model there."""
    import tomlkit  # which is slow to import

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
            "tables": {name: self._table(table) for name, table in study.tables.items() if self._needs_name(table)},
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
        table = self._study.tables[files[0].name]
        return table.name if self._needs_name(table) else self._source(table)

    def _needs_name(self, table: NamedTable) -> bool:
        """One with no steps does only if a step names it."""
        sources = (source for each in self._study.tables.values() for source in each.sources)
        named = [source for each in self._study.tables.values() for source in each.sources[1:]]
        named += [source for source in sources if source not in self._study.tables]  # with read options
        named += [source for model in self._study.models.values() for source in self._study.tables_in_spec(model)]
        return bool(table.steps) or any(self._study.table_in(source) is table for source in named)

    def _source(self, table: NamedTable) -> str:
        if self._study.parent_of(table) and table.source.name in self._study.tables:
            return self._data((table.source,))
        if table.is_variable:
            hint = "Write the table to a file, `use` that file, and fit the models again."
            raise EmfError("A config file cannot read a notebook's variable.", hint=hint)
        return self._written(table.source.name, table.folder)

    def _written(self, source: str, folder: Path) -> str:
        """A source as the config file names it."""
        if self._study.part_in(source):
            return self._name(source) if self._study.model_in(source) else source
        name, options = name_and_options(source, folder)
        file = self._input(name, folder / as_path(name))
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
        import tomlkit.exceptions

        source = self._source(table)
        lines = [f"use {quoted_if_needed(source)}", *(self._step(step, table.folder) for step in table.steps.values())]
        text = "\n".join(["", *lines, ""])
        try:
            return tomlkit.parse(f"steps = '''{text}'''\n")["steps"]  # which prints as it is laid out here
        except tomlkit.exceptions.ParseError:
            return text

    def _step(self, step: Step, folder: Path) -> str:
        match step:
            case Predict():
                step = replace(step, model=self._name(step.model))
            case Join() | Append():
                step = replace(step, source=self._written(step.source, folder))
            case Export():
                step = Export(self._relative(folder / as_path(step.file)))
        return str(step)

    def _model(self, model: Model) -> dict[str, object]:
        keys: dict[str, object] = {"spec": re.sub(r"\s*\n\s*", " ", model.spec.value)}
        for source in self._study.tables_in_spec(model):
            if (written := self._written(source, self._study.document.folder)) != source:
                keys["spec"] = _with_source(model.spec.value, self._study.define, source, written)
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


def _with_source(text: str, define: Definitions, old: str, new: str) -> str:
    """The spec, with an option's table under another name."""
    spec = parse(text, define)
    return str(
        spec.with_options(
            x.with_children([String(new)]) if [old] == list(map(constant, x.children)) else x for x in spec.options
        )
    )


def _inline(values: Mapping[str, object]) -> object:
    import tomlkit

    table = tomlkit.inline_table()
    table.update(values)
    return table
