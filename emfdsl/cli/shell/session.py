"""The study that the shell's statements edit, and the names by which its user knows the parts."""

import itertools
import re
from collections.abc import Container
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from emfdsl.api.fitting import Request
from emfdsl.api.verbs import Comparison, all_verbs, verb_of
from emfdsl.data.table import Table, as_table, name_and_options
from emfdsl.errors import DataError, EmfError, SpecError, suggestion
from emfdsl.language.spec import parse
from emfdsl.language.steps import READERS, Append, Join, Step
from emfdsl.report.saving import input_at, real_path, same_file
from emfdsl.report.tables import is_figure
from emfdsl.results.result import Result
from emfdsl.study.config import read_output, read_verb
from emfdsl.study.document import Entry
from emfdsl.study.runner import (
    Fitted,
    Jobs,
    Runner,
    each_of,
    is_of_verb,
    is_table,
    make_output,
    models_in,
    named,
    write_output,
)
from emfdsl.study.study import DataFile, Model, NamedTable, Output, Part, Study
from emfdsl.study.tables import Fault


@dataclass
class Session:
    """Nothing leaves the study when its name is taken or forgotten, as a column, test or file may rest on it."""

    study: Study = field(default_factory=Study)
    models: dict[str, Model] = field(default_factory=dict)  # by the user's names, the latest last
    unnamed: set[str] = field(default_factory=set)  # those that the shell called fit1, fit2, ...
    current: NamedTable | None = None  # the data as it now stands
    variables: dict[str, object] = field(default_factory=dict)  # a notebook's, for `use`
    has_ended: bool = False
    _table: Table | None = None  # what `current` gives
    named: dict[str, Table] = field(default_factory=dict)  # the tables that the user has named
    _fitted: dict[Model, Fitted] = field(default_factory=dict)
    _labelled: list[Output] = field(default_factory=list)  # the files that show the labels of their day

    def entry(self, value: object) -> Entry:
        return Entry(self.study.document, value)

    def runner(self) -> Runner:
        """One that knows what has been computed so far."""
        runner = Runner(Jobs(self.study, {}))
        runner.done.update(self._fitted.items())
        runner.jobs.tables.made.update(self.named)
        if self.current and self._table:
            runner.jobs.tables.made[self.current.name] = self._table
        return runner

    # The data

    @property
    def data(self) -> NamedTable:
        if self.current is None:
            raise _no_data()
        return self.current

    @property
    def table(self) -> Table:
        if self._table is None:
            raise _no_data()
        return self._table

    @property
    def columns(self) -> list[str]:
        return self._table.names if self._table else []

    def use(self, source: str) -> None:
        variable = self.variables.get(source)
        is_variable = hasattr(variable, "columns") and source not in self.named
        definition = self._new_table(self._in_study(source), source)
        definition.is_variable = is_variable
        self._table = as_table(variable) if is_variable else self.runner().table((definition.source,))
        self.current = self.study.tables[definition.name] = definition

    def _in_study(self, source: str) -> str:
        """A source as the study knows it. The names that the shell gave to tables hide no file."""
        model, _, verb = source.rpartition(".")
        if model in self.models and verb in all_verbs():
            return f"{self.models[model].name}.{verb}"
        return f"./{source}" if source in self.study.tables and source not in self.named else source

    def name_table(self, name: str) -> None:
        if name in self.study.tables or any(name in table.sources for table in self.study.tables.values()):
            raise EmfError(f"A table or a file in use is already called `{name}`.", hint="Choose another name.")
        source = DataFile(self.entry(self.data.name), self.data.name)
        self.study.tables[name], self.named[name] = NamedTable(name, source, self.study.document.folder), self.table

    def read_step(self, command: str, text: str) -> Step:
        step = READERS[command](text, self.study.define)
        if not isinstance(step, Join | Append):
            return step
        self._take_variable(step.source)
        return replace(step, source=self._in_study(step.source))

    def _take_variable(self, name: str) -> None:
        """A notebook's table becomes a named one when a step or a spec first names it."""
        if hasattr(self.variables.get(name), "columns") and name not in self.study.tables:
            source, folder = DataFile(self.entry(name), name), self.study.document.folder
            self.named[name] = as_table(self.variables[name])
            self.study.tables[name] = NamedTable(name, source, folder, is_variable=True)

    def after(self, step: Step) -> Table:
        """The data as the step would leave it."""
        faults: list[Fault] = []
        if (table := self.runner().jobs.tables.after(self.entry(str(step)), step, self.table, faults)) is None:
            raise faults[0][1]
        return table

    def add_step(self, step: Step, table: Table) -> None:
        """A table that a model, an output or another table has used stays as it is, and the step starts another."""
        study = self.study
        users: list[Part] = [*study.models.values(), *study.outputs, *study.tables.values()]
        if any(self.data in study.needs(each) for each in users):
            self.current = self._new_table(self.data.name, study.root_of(self.data).source.name)
            study.tables[self.current.name] = self.current
        self.data.steps[self.entry(str(step))] = step
        self._table = table

    def _new_table(self, source: str, file: str) -> NamedTable:
        """Named after the file: crsp_1, crsp_2, ..."""
        stem = re.sub(r"\W+", "_", Path(name_and_options(file)[0]).name.partition(".")[0]) or "data"
        taken = {source, *self.study.tables, *(table.source.name for table in self.study.tables.values())}
        return NamedTable(numbered(f"{stem}_", taken), DataFile(self.entry(source), source), self.study.document.folder)

    # Fragments and labels

    def define(self, name: str, text: str) -> None:
        """The specs that it would change get the old fragment written out."""
        before, after = self.study.define, self.study.define | {name: text}
        for model in self.study.models.values():
            if name in before and "@" in model.spec.value and not model.origin:
                spec = parse(model.spec.value, before)
                try:
                    is_same = parse(model.spec.value, after) == spec
                except SpecError:
                    is_same = False
                if not is_same:
                    model.spec = self.entry(str(spec))
        self.study.define = after

    def label(self, name: str, text: str) -> None:
        """The files that are already written keep the old label."""
        if (old := self.study.labels.get(name, name)) != text:
            for output in self._labelled:
                output.options.setdefault("labels", {}).setdefault(name, old)
        self.study.labels[name] = text

    # Models

    @property
    def last_name(self) -> str:
        if not self.models:
            raise EmfError("No model has been fitted yet.", hint="Type a spec first, such as `y ~ x`.")
        return next(reversed(self.models))

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise EmfError(f"There is no model `{name}`.", hint=suggestion(name, self.models, "models"))
        return self.models[name]

    def fitted(self, name: str) -> Fitted:
        return named(self._fitted[self.model(name)], name, prefix=False)

    def results(self, *names: str) -> list[Result]:
        """Of these models, or else of all."""
        return [result for name in names or self.models for result in each_of(self.fitted(name))]

    def fit(self, spec: str, name: str = "") -> str:
        """Add a model, and return its name. One without a name is given the next of fit1, fit2, ..."""
        model = self._new_model(spec, name)
        if Request.of(spec, define=self.study.define).spec.formulas:  # a calculation reads no table
            model.data = (DataFile(model.spec, self.data.name),)
        for source in self.study.tables_in_spec(model):
            self._take_variable(source)
        return self._compute(model, is_named=bool(name))

    def derive(self, origin: str, line: str, name: str = "") -> str:
        """Add the model that a verb makes of another."""
        model = self._new_model(f"{origin}.{line}", name)
        model.origin = self.model(origin).name, read_verb(model.spec, line)
        return self._compute(model, is_named=bool(name))

    def rename(self, old: str, name: str) -> None:
        """A model that the user had named keeps that name too, and so does one that a file shows."""
        model, fitted = self.model(old), self._fitted[self.model(old)]
        is_written = any(model in self.study.needs(output) for output in self.study.outputs if output.files)
        if old in self.unnamed and not is_written:
            model.heading = name
        elif old != name:
            model = replace(model, name=unique(name, self.study.models), heading=name, then=[])
        if old in self.unnamed:
            self._hide(old)
        self._keep(model, fitted, is_named=True)

    def forget(self, name: str) -> None:
        """Its tests go with it, and so does what was only shown of it."""
        model, study = self.model(name), self.study
        study.tests = {key: test for key, test in study.tests.items() if model not in study.needs(test[1])}
        study.outputs = [output for output in study.outputs if output.files or model not in study.needs(output)]
        self._hide(name)

    def _new_model(self, spec: str, name: str) -> Model:
        name = name or numbered("fit", self.models)
        return Model(unique(name, self.study.models), self.entry(spec), heading=name)

    def _compute(self, model: Model, is_named: bool) -> str:
        with self.runner() as runner:
            fitted = runner.fitted(model)
        model.prefix = isinstance(fitted, Result)
        self._keep(model, fitted, is_named)
        return model.heading

    def _keep(self, model: Model, fitted: Fitted, is_named: bool) -> None:
        self._hide(model.heading)
        self.study.models[model.name] = self.models[model.heading] = model
        self._fitted[model] = fitted
        if not is_named:
            self.unnamed.add(model.heading)

    def _hide(self, name: str) -> None:
        if model := self.models.pop(name, None):
            del self._fitted[model]
        self.unnamed.discard(name)

    # Verbs, tests and outputs

    def follow(self, name: str, line: str, file: str | None) -> object:
        """Apply a verb to the model, and add it to the model's `then`."""
        model, runner = self.model(name), self.runner()
        taken = [verb.name for verb in model.then]
        new = read_verb(self.entry(line), line, unique(verb_of(line)[0], taken))
        verb = next((verb for verb in model.then if verb.line == line), new)
        value = runner.follow(model, verb)
        if verb is new:
            model.then.append(verb)
        if file is None:
            return value
        keys: dict[str, object] = {"models": f"{model.name}.{verb.name}"}
        if isinstance(value, Result):
            keys["names"] = name
        elif not (is_figure(value) or is_table(value) or models_in(value, self._fitted[model])):
            raise unwritable()
        return self.publish("figure" if is_figure(value) else "table", keys, file, runner)

    def test(self, comparison: Comparison, name: str = "") -> object:
        """One without a name is called after its line: hausman_fe_re."""
        unnamed = str(comparison).replace(" ", "_")
        comparison = replace(comparison, models=tuple(self.model(each).name for each in comparison.models))
        outcome = self.runner().test(name or unnamed, comparison)
        self.study.tests.pop(unnamed, None)
        self.study.tests[name or unnamed] = self.entry(str(comparison)), comparison
        return outcome

    def publish(self, kind: str, keys: dict[str, Any], file: str | None, runner: Runner | None = None) -> object:
        """Make the output that a config file would with these keys, and write it or else return it."""
        output, runner = read_output(kind, self.entry({"file": [], **keys})), runner or self.runner()
        if file is not None:
            output.files.append((self.entry(file), self.writable(file)))
        made = make_output(runner, output)
        for _, path in output.files:
            write_output(made, path)
            if kind not in ("tabulate", "head") and not is_of_verb(runner, output):
                self._labelled.append(output)
        if output.files or kind not in ("describe", "head"):  # on the screen, those are only a look at the data
            kept = [each for each in self.study.outputs if not _supersedes(output, each)]
            self.study.outputs = kept if any(_supersedes(each, output) for each in kept) else [*kept, output]
        return made if file is None else f"Wrote {file}."

    def writable(self, file: str) -> Path:
        if not file:
            raise EmfError("The file's name is missing.")
        if source := input_at(path := real_path(file), self.study.inputs):
            cause = f"{source.name} holds data that you loaded, so it is not overwritten."
            raise EmfError(cause, hint=f"Choose another name than {file}.")
        return path


def _supersedes(output: Output, other: Output) -> bool:
    """Whether it is written to the other's file, or has all that the other, which is only shown, has."""
    if other.files:
        return any(same_file(path, other.files[0][1]) for _, path in output.files)
    first, second = ((each.kind, each.model_names, each.data, each.options) for each in (output, other))
    return first == second


def numbered(stem: str, taken: Container[str], start: int = 1) -> str:
    return next(name for number in itertools.count(start) if (name := f"{stem}{number}") not in taken)


def unique(name: str, taken: Container[str]) -> str:
    return numbered(f"{name}_", taken, 2) if name in taken else name


def unwritable() -> EmfError:
    hint = "Write models with `table > FILE`. A test is kept in the study that `save` writes."
    return EmfError("Only a table or a figure can be written to a file.", hint=hint)


def _no_data() -> DataError:
    return DataError("No data is loaded.", hint="Write `use FILE`, or try an example: `use grunfeld`.")
