"""A study: its tables, models, tests and outputs. A config file spells one, and the shell edits one."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from emfdsl.api.verbs import Comparison, all_verbs
from emfdsl.data.files import file_and_sheet
from emfdsl.data.table import name_and_options
from emfdsl.errors import EmfError
from emfdsl.estimators import estimator_for
from emfdsl.language.parser import parse_items
from emfdsl.language.spec import Option, as_option, expand, parse
from emfdsl.language.steps import Append, Export, Generate, Join, Predict, Step
from emfdsl.report.saving import as_path
from emfdsl.study.document import Document, Entry

MODEL_OUTPUTS = ("table", "figure", "sample")
DATA_FIGURES = ("histogram", "lines")
DATA_OUTPUTS = ("summary", "describe", "correlate", "compare_means", "tabulate", "head", *DATA_FIGURES)
EXPRESSIONS = ("columns", "where", "by", "cluster", "over")  # those outputs' keys that name columns


@dataclass(frozen=True)
class DataFile:
    """A file, an example table or a named table."""

    entry: Entry = field(compare=False)
    name: str
    on: tuple[tuple[str, str], ...] = ()  # pairs of keys; none for the main table
    only_matched: bool = False
    prefix: str = ""


@dataclass(eq=False)
class NamedTable:
    """A `use` line, and the steps that follow it."""

    name: str
    source: DataFile
    folder: Path  # where the source's path starts from
    steps: dict[Entry, Step] = field(default_factory=dict)  # by their lines
    is_variable: bool = False  # whether the source is a notebook's variable, which no config file can read

    @property
    def sources(self) -> list[str]:
        """What it starts from, and then what it joins and appends."""
        return [self.source.name, *(step.source for step in self.steps.values() if isinstance(step, Join | Append))]

    @property
    def exports(self) -> dict[Entry, Path]:
        steps = self.steps.items()
        return {entry: self.folder / as_path(step.file) for entry, step in steps if isinstance(step, Export)}


@dataclass(frozen=True, eq=False)
class Verb:
    """A method of a result, as a line of text."""

    entry: Entry
    line: str
    name: str
    reads: dict[str, Path]  # the files that the line names, by their spelling in it


@dataclass(eq=False)
class Model:
    name: str
    spec: Entry
    heading: str  # what tables and figures call it
    data: tuple[DataFile, ...] = ()
    panel: Entry | None = None
    options: Entry | None = None
    then: list[Verb] = field(default_factory=list)
    origin: tuple[str, Verb] | None = None  # in place of a spec: another model, and the verb that derives this one
    prefix: bool = True  # whether the results of a spec that holds several bear its heading even when they stand alone

    @property
    def verbs(self) -> list[Verb]:
        return [self.origin[1], *self.then] if self.origin else self.then


@dataclass(frozen=True, eq=False)
class Output:
    entry: Entry
    kind: str
    files: list[tuple[Entry, Path]]  # with none, it is only shown
    models: list[Entry]
    data: tuple[DataFile, ...]
    options: dict[str, Any]  # keywords of the call that makes it

    @property
    def model_names(self) -> list[str]:
        return [str(entry.value) for entry in self.models]


Part = NamedTable | Model | Output | Comparison


@dataclass
class Study:
    document: Document = field(default_factory=Document)
    title: str = ""
    data: tuple[DataFile, ...] = ()
    scheduler: str = ""  # the address of a Dask cluster
    panel: Entry | None = None
    options: Entry | None = None
    define: dict[str, object] = field(default_factory=dict)
    tables: dict[str, NamedTable] = field(default_factory=dict)
    columns: dict[str, Entry] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)
    tests: dict[str, tuple[Entry, Comparison]] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)

    @property
    def inputs(self) -> list[Path]:
        """The data files that it names, be they there or not."""
        users: list[Model | Output] = [*self.models.values(), *self.outputs]
        files = [*self.data, *(file for each in users for file in each.data)]
        sources = [(self.document.folder, file.name) for file in files if not self.part_in(file.name)]
        in_specs = (source for model in self.models.values() for source in self.tables_in_spec(model))
        sources += [(self.document.folder, source) for source in in_specs if not self.part_in(source)]
        for table in self.tables.values():
            if not table.is_variable and not (self.parent_of(table) or self.model_in(table.source.name)):
                sources.append((table.folder, table.source.name))
            sources += [(table.folder, source) for source in table.sources[1:] if not self.part_in(source)]
        named = [folder / as_path(name_and_options(name, folder)[0]) for folder, name in sources if name]
        named += [path for model in self.models.values() for verb in model.verbs for path in verb.reads.values()]
        paths = (file_and_sheet(each)[0] for each in named)
        return [path for path in dict.fromkeys(paths) if path.suffix or os.path.lexists(path)]  # not the examples

    @property
    def predictions(self) -> dict[Entry, Predict]:
        steps = (each for table in self.tables.values() for each in table.steps.items())
        return {entry: step for entry, step in steps if isinstance(step, Predict)}

    def line_behind(self, error: EmfError) -> Entry | None:
        """The step whose text holds the fault. A column is computed only when a model or an output needs it."""
        for entry, step in (each for table in self.tables.values() for each in table.steps.items()):
            nodes = (step.value, step.condition) if isinstance(step, Generate) else ()
            if error.span and any(node and node.span and node.span.text is error.span.text for node in nodes):
                return entry
        return None

    def options_in(self, entry: Entry | None) -> list[Option]:
        items = entry.items() if entry else []
        nodes = [node for item in items if isinstance(item.value, str) for node in parse_items(item.value)]
        return list(map(as_option, expand(nodes, self.define)))

    def tables_in_spec(self, model: Model) -> list[str]:
        """Those that its options name, such as an event study's events. A faulty spec is reported elsewhere."""
        if model.origin or not model.spec.value:
            return []
        try:
            spec = parse(model.spec.value, self.define)
            if (estimator := estimator_for(spec)).needs.observations is None:
                return []
            return estimator.needs.other_tables(
                estimator.settings(spec.with_options([*spec.options, *self.options_in(model.options)]))
            )
        except EmfError:
            return []

    def parent_of(self, table: NamedTable) -> NamedTable | None:
        """The named table that this one starts from. Its own name, as in `stocks = "use stocks"`, is the example's."""
        parent = self.table_in(table.source.name)
        return None if parent is table else parent

    def table_in(self, source: str) -> NamedTable | None:
        """The named table that a source names, with or without read options."""
        return self.tables.get(source) or self.tables.get(name_and_options(source, self.document.folder)[0])

    def model_in(self, source: str) -> tuple[Model, str] | None:
        """The model and the verb's line, if the source is such as `ff.portfolios`, or a named line of its `then`."""
        name, _, line = source.rpartition(".")
        if source in self.tables or name not in self.models:
            return None
        lines = {verb.name: verb.line for verb in self.models[name].then}
        return (self.models[name], lines.get(line, line)) if line in lines or line in all_verbs() else None

    def part_in(self, source: str) -> NamedTable | Model | None:
        """What a source is made from, unless it is a file or an example."""
        return found[0] if (found := self.model_in(source)) else self.table_in(source)

    def root_of(self, table: NamedTable) -> NamedTable:
        """The first in its chain of tables, whose source is a file or an example."""
        while parent := self.parent_of(table):
            table = parent
        return table

    def find(self, name: str) -> tuple[Model, Verb | None] | None:
        """What `m`, `m.tidy` (a named line of its `then`) or `m: GM` (one of its results) comes from."""
        while name:
            if name in self.models:
                return self.models[name], None
            for model in self.models.values():
                for verb in model.then:
                    if verb.name and name == f"{model.name}.{verb.name}":
                        return model, verb
            name = name.rpartition(": ")[0]
        return None

    def with_needs(self, parts: Iterable[Part]) -> list[Part]:
        """The parts and all that they rest on, each after what it needs. Raises graphlib's CycleError."""
        graph: dict[Part, list[Part]] = {}
        pending = list(parts)
        while pending:
            if (part := pending.pop()) not in graph:
                graph[part] = self.needs(part)
                pending += graph[part]
        return list(TopologicalSorter(graph).static_order())

    def needs(self, part: Part) -> list[Part]:
        """The tables and models that the part names."""
        sources: list[str] = []
        models: Iterable[str] = ()
        match part:
            case NamedTable():
                sources = part.sources[1:] if self.table_in(part.source.name) is part else part.sources
                models = [step.model for step in part.steps.values() if isinstance(step, Predict)]
            case Model(origin=(origin, _)):
                models = [origin]
            case Model():
                sources = [*(file.name for file in part.data or self.data), *self.tables_in_spec(part)]
            case Output():
                sources, models = [file.name for file in part.data], part.model_names
            case Comparison():
                models = part.models
        tables: list[Part] = [found for source in sources if (found := self.part_in(source))]
        return tables + [model[0] for name in models if (model := self.find(name))]
