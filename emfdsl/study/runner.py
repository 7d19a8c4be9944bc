"""Making a study's models and outputs as they are asked for, each once. `emfdsl run` and the shell both use this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from emfdsl.api.associations import compare_means, correlate
from emfdsl.api.charting import histogram, lines
from emfdsl.api.describing import Selection, describe, head, summarize, tabulate
from emfdsl.api.fitting import Request, compiler_for
from emfdsl.api.verbs import Comparison, apply_verb
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, listed
from emfdsl.estimators import Estimator, estimator_for
from emfdsl.expressions.records import Functions
from emfdsl.language.conventions import UnknownRuleError
from emfdsl.language.spec import Option, Spec, parse
from emfdsl.report.plots import plot
from emfdsl.report.regression import table
from emfdsl.report.selection import sample_table
from emfdsl.report.tables import PublicationTable, as_one_frame, from_frame, is_figure
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.study.document import Entry
from emfdsl.study.study import DATA_OUTPUTS, DataFile, Model, Output, Study, Verb
from emfdsl.study.tables import Data, Fault, Tables

Fitted = Result | Results


class Runner:
    """On leaving it as a context, the work that its models shared is let go."""

    def __init__(self, jobs: "Jobs") -> None:
        self.jobs, self.study = jobs, jobs.study
        self.done: dict[Model | Verb, Any] = {}
        self.faults: dict[Model | Verb, list[Fault]] = {}
        jobs.tables.model_named = self.needed

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        for job in self.jobs.made.values():
            if job.data:
                job.data.compiler.shared.clear()

    def table(self, files: tuple[DataFile, ...]) -> Table:
        faults: list[Fault] = []
        if (data := self.jobs.tables.data(files, None, faults)) is None:
            raise faults[0][1]
        return data.table

    def fitted(self, model: Model) -> Fitted:
        """As the estimator or verb gave it, before it is named."""
        return self._once(model, model.spec, lambda: self._derive(*model.origin) if model.origin else self._fit(model))

    def shown(self, model: Model) -> Fitted:
        """Under its heading."""
        return named(self.fitted(model), model.heading, model.prefix)

    def follow(self, model: Model, verb: Verb) -> object:
        """What a line of the model's `then` gives."""
        fitted = self.shown(model)
        return self._once(verb, verb.entry, lambda: apply_verb(fitted, verb.line, self.study.document.folder))

    def verb_output(self, name: str) -> object:
        """What the line of `then` that has this name gave. None if it failed, or the name is a model's."""
        model, verb = self.study.find(name) or (None, None)
        try:
            return self.follow(model, verb) if model and verb else None
        except EmfError:
            return None

    def results(self, name: str, is_alone: bool = False) -> list[Result]:
        """What a table, figure or test means by the name. Empty if it failed."""
        model, verb = self.study.find(name) or (self.study.models[name], None)
        try:
            fitted = self.fitted(model)
            found = models_in(self.follow(model, verb), fitted) if verb else fitted
        except EmfError:
            return []
        if found is None:
            raise EmfError(f"`{name}` is not a model, so it cannot stand beside models, in a figure or in a test.")
        suffix = f".{verb.name}" if verb else ""
        if name != model.name + suffix:  # one of several results
            return [Results(each_of(named(found, model.name + suffix)))[name]]
        return each_of(named(found, model.heading + suffix, model.prefix or not is_alone))

    def test(self, name: str, comparison: Comparison) -> object:
        chosen = {model: self.results(model) for model in comparison.models}
        if failed := [f"`{model}`" for model, results in chosen.items() if not results]:
            raise EmfError(f"The test `{name}` was not run, as {listed(failed)} failed.")
        return comparison.run([result for model in comparison.models for result in chosen[model]])

    def _once(self, part: Model | Verb, entry: Entry, compute: Callable[[], object]) -> Any:
        if part in self.faults:
            raise self.faults[part][0][1]
        if part not in self.done:
            try:
                self.done[part] = compute()
            except EmfError as error:
                self.faults.setdefault(part, [(self.study.line_behind(error) or entry, error)])
                raise
        return self.done[part]

    def _fit(self, model: Model) -> Fitted:
        job = self.jobs.of(model)
        if job.faults or not (job.request and job.data):
            self.faults[model] = job.faults
            raise job.faults[0][1]
        fitted = job.request.fit(job.data.compiler)
        if not job.notes:
            return fitted
        if isinstance(fitted, Result):
            return fitted.noting(*job.notes)
        return Results((result.noting(*job.notes) for result in fitted), fitted.notes)

    def _derive(self, name: str, verb: Verb) -> Fitted:
        source = self.needed(name)
        if (found := models_in(apply_verb(source, verb.line, self.study.document.folder), source)) is None:
            raise EmfError(f"`{verb.line}` gives no model.", hint="Only models and tests between them have names.")
        return found

    def needed(self, name: str) -> Fitted:
        """A model that a table or another model is made from."""
        if not (results := self.results(name)):
            raise EmfError(f"This needs the model `{name}`, which failed.")
        if name in self.study.models:
            return self.fitted(self.study.models[name])
        return results[0] if len(results) == 1 else Results(results)


def each_of(fitted: Fitted) -> list[Result]:
    return [fitted] if isinstance(fitted, Result) else list(fitted)


def named(fitted: Fitted, name: str, prefix: bool = True) -> Fitted:
    if isinstance(fitted, Result):
        return fitted.named(name)
    return Results((one.named(f"{name}: {one.name}") for one in fitted), fitted.notes) if prefix else fitted


def models_in(output: object, source: Fitted) -> Fitted | None:
    """What a verb gave, if that is models. One that acts on each of several results keeps their names."""
    if isinstance(source, Results) and isinstance(output, Results | dict) and len(output) == len(source):
        parts = list(output.values() if isinstance(output, dict) else output)
        if all(isinstance(part, Result) for part in parts):
            return Results((part.named(name) for part, name in zip(parts, source.names, strict=True)), source.notes)
    return output if isinstance(output, Result | Results) else None


if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure

# Models made ready to fit


@dataclass
class Job:
    model: Model
    data: Data | None = None
    spec: Spec | None = None  # as written, if it parses
    estimator: Estimator | None = None
    request: Request | None = None
    notes: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # these cost this model alone


class Jobs:
    """A study's models made ready to fit, when first asked for: each with its table, its defaults and its faults."""

    def __init__(self, study: Study, functions: Functions) -> None:
        self.study, self.functions, self.tables = study, functions, Tables(study, functions)
        self.made: dict[Model, Job] = {}
        self.defaults: list[Option] = []
        if study.options:
            with study.options.reporting():
                self.defaults = study.options_in(study.options)

    def of(self, model: Model) -> Job:
        if model not in self.made:
            self.made[model] = self._job(model)
        return self.made[model]

    def all(self) -> list[Job]:
        return [self.of(model) for model in self.study.models.values() if not model.origin]

    def _job(self, model: Model) -> Job:
        job = Job(model)
        job.data = self.tables.data(model.data, model.panel, job.faults)
        if model.spec.value:
            self._add_request(job)
        if job.spec and not job.spec.formulas:  # a calculation, which reads no table
            compiler = compiler_for({}, self.functions)
            job.data = Data(compiler, compiler.table, None)
        elif not (model.data or self.study.data):
            lack = EmfError("This model has no data.", hint='Add data = "file" at the top.')
            job.faults.insert(0, (model.spec, lack))
        return job

    def _add_request(self, job: Job) -> None:
        model = job.model
        blamed = model.spec
        try:
            job.spec = spec = parse(model.spec.value, self.study.define)
            job.estimator = estimator = estimator_for(spec)
            estimator.settings(spec)
            blamed = model.options or blamed
            spec = spec.with_options([*spec.options, *self.study.options_in(model.options)])
            estimator.settings(spec)
            blamed = self.study.options or blamed
            spec = self._with_defaults(spec, estimator, job.notes)
            inherited = job.data.panel if job.data else None
            panel = model.panel.value if model.panel else inherited
            job.request = Request.of(spec, panel if "panel" in settings_of(estimator) else None)
        except EmfError as error:
            job.faults.append((blamed, error))

    def _with_defaults(self, spec: Spec, estimator: Estimator, notes: list[str]) -> Spec:
        setting_of = settings_of(estimator)
        decided = {setting_of[option.name] for option in spec.options} - {"where"}
        added = []
        for option in self.defaults:
            if option.name not in setting_of:
                notes.append(f"The study's default `{option}` was skipped: `{estimator.name}` does not take it.")
            elif setting_of[option.name] not in decided:
                added.append(option)
        try:
            estimator.settings(spec.with_options([*spec.options, *added]))
        except UnknownRuleError as error:
            notes += [f"The study's default `{x}` was skipped. {error.cause}" for x in added if x.name == "conventions"]
            added = [option for option in added if option.name != "conventions"]
        return spec.with_options([*spec.options, *added])


def settings_of(estimator: Estimator) -> dict[str, str]:
    """What each of its options sets."""
    return {rule.name: rule.setting or rule.name for rule in estimator.options}


# Outputs

_EXHIBITS: dict[str, Any] = {"summary": summarize, "correlate": correlate, "compare_means": compare_means}
_EXHIBITS |= {"histogram": histogram, "lines": lines}
_BROWSERS: dict[str, Any] = {"tabulate": tabulate, "head": head}


def make_output(runner: Runner, output: Output) -> "PublicationTable | Figure | pd.DataFrame | None":
    """None if all of its models failed."""
    own = output.options.get("labels", {})
    labels = {name: text for name, text in (runner.study.labels | own).items() if own.get(name) != name}
    if output.kind in DATA_OUTPUTS:
        return _of_data(runner, output, labels)
    names = output.model_names or list(runner.study.models)
    if output.kind == "sample" and not output.models and (output.data or not names):
        return sample_table(runner.table(output.data), title=output.options.get("title"), labels=labels)
    if is_of_verb(runner, output):
        return _of_verb(runner.verb_output(names[0]), names[0], output, labels)
    chosen = [(name, runner.results(name, is_alone=len(names) == 1)) for name in names]
    if not (results := [result for _, each in chosen for result in each]):
        return None
    options: dict[str, Any] = output.options | {"labels": labels}
    if output.kind == "sample":
        return sample_table(*results, **options)
    return _table(chosen, options) if output.kind == "table" else plot(*results, **options)


def write_output(made: Any, path: Path) -> None:
    (from_frame(made) if isinstance(made, pd.DataFrame) else made).save(path)


def _of_data(runner: Runner, output: Output, labels: dict[str, str]) -> "PublicationTable | Figure | pd.DataFrame":
    data, define, functions = runner.table(output.data), runner.study.define, runner.jobs.functions
    options = dict(output.options)
    if output.kind in _EXHIBITS:
        options["labels"] = labels
        return _EXHIBITS[output.kind](data, **options, define=define, functions=functions)
    selection = Selection.of(data, options.pop("columns", None), options.pop("where", None), define, functions)
    if output.kind == "describe":
        return describe(selection, labels)
    return _BROWSERS[output.kind](selection, **options)


def is_of_verb(runner: Runner, output: Output) -> bool:
    """Whether its one name is a line of `then` that gave a table or a figure, and not models to make one of."""
    is_of_one = len(output.models) == 1 and output.kind != "sample"
    value = runner.verb_output(output.model_names[0]) if is_of_one else None
    return is_figure(value) if output.kind == "figure" else is_table(value)


def is_table(value: object) -> bool:
    return isinstance(value, PublicationTable) or as_one_frame(value) is not None


def _of_verb(value: Any, name: str, output: Output, labels: dict[str, str]) -> "PublicationTable | Figure":
    frame, taken = as_one_frame(value), ("title", "labels", "digits", "notes")
    if unused := [f"`{key}`" for key in output.options if key not in taken or frame is None]:
        what = f"a finished {output.kind}" if frame is None else f"a table of numbers, which takes only {listed(taken)}"
        raise EmfError(f"`{name}` is {what}.", hint=f"Remove {listed(unused)}.")
    if frame is None:
        return value
    # One with no title is for further use, and keeps its names.
    is_for_print = "title" in output.options or "labels" in output.options
    options: dict[str, Any] = output.options | {"labels": labels if is_for_print else {}}
    return from_frame(frame, **options)


def _table(chosen: list[tuple[str, list[Result]]], options: dict[str, Any]) -> PublicationTable:
    if missing := [name for name, results in chosen if not results]:
        options["notes"] = [*options.get("notes", ()), f"Missing, as the fit failed: {', '.join(missing)}."]
        if options.keys() & {"rows", "headings", "panels"}:
            raise EmfError(f"The table's layout needs {listed(f'`{name}`' for name in missing)}, which failed.")
        # Headings go by position, so those of the missing models must go too.
        places = [bool(results) for _, results in chosen for _ in range(len(results) or 1)]
        if len(headings := options.pop("names", ())) == len(places):
            options["names"] = [heading for heading, kept in zip(headings, places, strict=True) if kept]
    return table(*(result for _, results in chosen for result in results), **options)
