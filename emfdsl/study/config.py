"""What a config file says, once its keys and types are checked."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from emfdsl.api.comparisons import Comparison
from emfdsl.api.fitting import panel_names
from emfdsl.api.verbs import tables_in
from emfdsl.data.files import file_and_sheet
from emfdsl.language.fragments import expand
from emfdsl.language.parser import parse_items
from emfdsl.language.spec import Option, as_option
from emfdsl.report.saving import as_path
from emfdsl.study.config_outputs import Output, read_outputs
from emfdsl.study.entries import Document, Entry
from emfdsl.study.formats import read_document

_TOP_KEYS = (
    "title",
    "data",
    "scheduler",
    "panel",
    "options",
    "define",
    "columns",
    "labels",
    "models",
    "tests",
    "output",
)


@dataclass(frozen=True)
class DataFile:
    entry: Entry = field(compare=False)
    name: str
    on: tuple[tuple[str, str], ...] = ()  # pairs of keys; none for the main table
    only_matched: bool = False
    prefix: str = ""


@dataclass(frozen=True)
class Step:
    """A line of `then`."""

    entry: Entry
    line: str
    name: str
    tables: list[Path]  # those that it reads


@dataclass(frozen=True)
class Model:
    name: str
    spec: Entry
    data: tuple[DataFile, ...]
    panel: Entry | None
    options: Entry | None
    then: list[Step]


@dataclass(frozen=True)
class Config:
    document: Document
    title: str
    data: tuple[DataFile, ...]
    scheduler: str  # the address of a Dask cluster
    panel: Entry | None
    options: Entry | None
    define: dict[str, object]
    columns: dict[str, Entry]
    labels: dict[str, str]
    models: list[Model]
    tests: dict[str, tuple[Entry, Comparison]]
    outputs: list[Output]

    @property
    def inputs(self) -> list[Path]:
        """The data files that it names, be they there or not."""
        files = [file for data in (self.data, *(model.data for model in self.models)) for file in data]
        named = [as_path(file.name) for file in files if file.name]
        named += [table for model in self.models for step in model.then for table in step.tables]
        paths = (file_and_sheet(self.document.path.parent / each)[0] for each in named)
        return [path for path in dict.fromkeys(paths) if path.suffix or os.path.lexists(path)]  # not the examples

    def options_in(self, entry: Entry | None) -> list[Option]:
        items = entry.items() if entry else []
        nodes = [node for item in items if isinstance(item.value, str) for node in parse_items(item.value)]
        return list(map(as_option, expand(nodes, self.define)))


def read_config(path: Path) -> Config:
    """Problems are recorded in its `document`; only a file that cannot be parsed raises."""
    root = read_document(path)
    top = root.table(_TOP_KEYS, required=["models"])

    def section(key: str) -> dict[str, Entry]:
        return top[key].table() if key in top and top[key].value is not None else {}

    if "models" in top and top["models"].value in (None, {}):
        top["models"].refuse("There are no models.", 'Add one, such as first = "y ~ x".')
    return Config(
        root.document,
        title=top["title"].text() if "title" in top else "",
        data=_data(top.get("data")),
        scheduler=top["scheduler"].text() if "scheduler" in top else "",
        panel=_panel(top.get("panel")),
        options=_options(top.get("options")),
        define={name: entry.value for name, entry in section("define").items() if _is_fragment(entry)},
        columns={name: entry for name, entry in section("columns").items() if entry.text()},
        labels=top["labels"].labels() if section("labels") else {},
        models=[_model(name, entry) for name, entry in section("models").items()],
        tests=_tests(section("tests")),
        outputs=read_outputs(top["output"]) if "output" in top and top["output"].value is not None else [],
    )


def panel_keys(entry: Entry | None) -> tuple[str, ...]:
    return tuple(panel_names(entry.value)) if entry else ()


def _panel(entry: Entry | None) -> Entry | None:
    if entry is None or not entry.holds(str, list) or len(entry.texts()) < len(entry.items()):
        return None
    if len(keys := panel_keys(entry)) > 2 or len(set(keys)) < len(keys):
        entry.refuse("A panel is an entity and then a time.", 'Write ["firm", "year"], or "date" for a lone series.')
        return None
    return entry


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
            mend = f'Write {{file = "{item.value}", on = ["key"]}}.'
            item.refuse("A further file needs the keys to join it on.", mend)
            files.append(DataFile(item, ""))
        else:
            files.append(_data_file(item, joined=position > 0))
    return tuple(files)


def _data_file(entry: Entry, joined: bool) -> DataFile:
    given = (
        entry.table(("file", "on", "keep", "as"), ("file", "on")) if joined else entry.table(("file", "as"), ["file"])
    )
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
        given["file"].file() if "file" in given and (pairs or not joined) else "",
        tuple(pairs),
        only_matched="keep" in given and given["keep"].choice("all", "matched") == "matched",
        prefix=given["as"].text() if "as" in given else "",
    )


def _model(name: str, entry: Entry) -> Model:
    if not name.strip():
        entry.refuse("A model needs a name.")
    given = {"spec": entry}
    if isinstance(entry.value, dict):
        given = entry.table(("spec", "data", "panel", "options", "then"), ["spec"])
    spec = given["spec"] if "spec" in given and given["spec"].text() else Entry(entry.document, "", entry.keys)
    then = given.get("then")
    if then and isinstance(then.value, dict):
        steps = [_step(step, key) for key, step in then.table().items()]
    else:
        steps = [_step(step, "") for step in (then.items() if then else ())]
    data, panel, options = _data(given.get("data")), _panel(given.get("panel")), _options(given.get("options"))
    return Model(name, spec, data, panel, options, [step for step in steps if step.line])


def _step(entry: Entry, name: str) -> Step:
    tables = []
    if line := entry.text():
        with entry.reporting():
            tables = list(map(as_path, tables_in(line)))
    return Step(entry, line, name, tables)


def _tests(section: dict[str, Entry]) -> dict[str, tuple[Entry, Comparison]]:
    tests = {}
    for name, entry in section.items():
        if line := entry.text():
            with entry.reporting():
                tests[name] = entry, Comparison.of(line)
    return tests
