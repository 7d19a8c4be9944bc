"""Every error in a config file, found without fitting anything."""

import contextlib
import os
from graphlib import CycleError
from pathlib import Path

from emfdsl.api.selection import expanded, read_expressions
from emfdsl.compiler.compile import Model
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, listed, suggestion
from emfdsl.estimators import ESTIMATORS
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.language.nodes import Name, Node
from emfdsl.language.options import Settings, read_options
from emfdsl.language.spec import Option, Spec
from emfdsl.language.terms import Grouping
from emfdsl.report.saving import FIGURE_SUFFIXES, as_path, input_at, same_file
from emfdsl.report.tables import SUFFIXES
from emfdsl.steps.apply import with_no_rows
from emfdsl.steps.names import unknown_names
from emfdsl.study.config import read_config
from emfdsl.study.document import Entry
from emfdsl.study.runner import Job, Jobs, settings_of
from emfdsl.study.study import DATA_FIGURES, DATA_OUTPUTS, EXPRESSIONS, NamedTable, Output, Study
from emfdsl.study.tables import Fault

_ENDINGS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("figure", *DATA_FIGURES), FIGURE_SUFFIXES
)  # what is not here is a table
_ENDINGS |= {"report": (".html", ".htm"), "json": (".json",)}


def check(path: str | os.PathLike[str], *, functions: Functions | None = None) -> None:
    """Raise one EmfError that lists each of the config file's errors with its line."""
    jobs = Jobs(read_config(as_path(path)), functions or {})
    report_study(jobs)
    report_parts(jobs)
    jobs.study.document.raise_problems()


def report_study(jobs: Jobs) -> None:
    """Record what must stop the whole study."""
    study = jobs.study
    for table in _tables_in_order(study):  # so that a long chain of them is not made by recursion
        jobs.tables.named(table, [])
    faults: list[Fault] = []
    jobs.tables.data((), None, faults)
    _report(faults)
    _report_defaults(jobs)
    for output in study.outputs:
        jobs.tables.data(output.data, None, [])  # its table may be the only one that can have one of the `[columns]`
    jobs.tables.report_columns()
    _report_references(study)
    _report_files(study)


def report_parts(jobs: Jobs) -> None:
    """Record what would cost only one table, model or output."""
    for table in jobs.study.tables.values():
        faults: list[Fault] = []
        jobs.tables.named(table, faults)
        _report(faults)
    for job in jobs.all():
        _report(job.faults)
        if job.request:
            _report_names(jobs, job, job.request.spec, job.request.settings)
        elif job.spec:
            _report_names(jobs, job, job.spec, _sound_settings(jobs, job, job.spec))
    for output in jobs.study.outputs:
        faults = []
        if output.kind in DATA_OUTPUTS and (data := jobs.tables.data(output.data, None, faults)):
            _report_columns_of(jobs, output, data.table)
        _report(faults)
    _report_plot_kinds(jobs)


def _report(faults: list[Fault]) -> None:
    for entry, error in faults:
        entry.report(error)


def _tables_in_order(study: Study) -> list[NamedTable]:
    try:
        parts = study.with_needs([*study.tables.values(), *study.models.values()])
    except CycleError as error:
        first, *circle = error.args[1]
        entry = first.source.entry if isinstance(first, NamedTable) else first.spec
        cause = f"`{first.name}` is made from itself: {' → '.join(each.name for each in (first, *circle))}."
        hint = "Fit the model on a table without the step that uses it, and start the next table from that one."
        if all(isinstance(each, NamedTable) for each in circle):
            hint = "A table can use, join or append only tables that do not rest on it."
        raise EmfError(entry.locating(EmfError(cause, hint=hint))) from None
    return [part for part in parts if isinstance(part, NamedTable)]


def _report_defaults(jobs: Jobs) -> None:
    entry = jobs.study.options
    estimators = [job.estimator for job in jobs.all() if job.estimator]
    if entry is None or not estimators:
        return
    for option in jobs.defaults:
        takers = [estimator for estimator in estimators if option.name in settings_of(estimator)]
        if takers or len(estimators) == len(jobs.all()):  # a model that did not parse might have taken it
            judge = (takers or estimators)[0]
            with entry.reporting():
                read_options(Spec(judge.name, (), (option,)), judge.options)


def _report_references(study: Study) -> None:
    lines = [f"{model.name}.{verb.name}" for model in study.models.values() for verb in model.then if verb.name]
    for name in study.models.keys() & lines:
        study.models[name].spec.refuse(f"`{name}` also names an output of `then`.", "Rename one of them.")
    wanted = [(entry, name) for entry, comparison in study.tests.values() for name in comparison.models]
    wanted += [(entry, str(entry.value)) for output in study.outputs for entry in output.models]
    wanted += [(entry, step.model) for entry, step in study.predictions.items()]
    for entry, name in wanted:
        if not study.find(name):
            entry.refuse(f"There is no model called `{name}`.", suggestion(name, [*study.models, *lines], "models"))


def _report_files(study: Study) -> None:
    inputs = [study.document.path, *study.inputs]
    written: list[Path] = []
    for entry, path in (each for table in study.tables.values() for each in table.exports.items()):
        if any(same_file(path, each) for each in written):
            entry.refuse(f"{path.name} is written twice.", "Give each output its own file.")
        written.append(path)
    for output in study.outputs:
        is_of_data = output.kind in DATA_OUTPUTS or (output.kind == "sample" and not study.models)
        if is_of_data and not (output.data or study.data):
            output.entry.refuse(f"`{output.kind}` needs the study's `data`, or its own.")
        for entry, path in output.files:
            _check_file(entry, path, output.kind, inputs, written)
            written.append(path)


def _check_file(entry: Entry, path: Path, kind: str, inputs: list[Path], written: list[Path]) -> None:
    if source := input_at(path, inputs):
        entry.refuse(f"{entry.value} would be written over the input {source.name}.", "Choose another name.")
    elif any(same_file(path, each) for each in written):
        entry.refuse(f"{entry.value} is written twice.", "Give each output its own file.")
    elif path.suffix.lower() not in (endings := _ENDINGS.get(kind, SUFFIXES)):
        entry.refuse(f"A {kind} cannot be saved as {path.name}.", f"The endings are {listed(endings, most=20)}.")
    elif os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        entry.refuse(f"{entry.value} is a folder.", "Name a file.")


def _report_columns_of(jobs: Jobs, output: Output, table: Table) -> None:
    given = output.entry.table() if output.options else {}
    for entry in (item for key in EXPRESSIONS if key in given for item in given[key].items()):
        if text := entry.text():
            with entry.reporting():
                written = read_expressions(entry.name, text, table, jobs.study.define)
                nodes = [each for node in written for each in expanded(node, table.names)]
                for error in jobs.tables.without_echoes(list(unknown_names(nodes, Scope(table), list(jobs.functions)))):
                    entry.report(error)


def _sound_settings(jobs: Jobs, job: Job, spec: Spec) -> Settings:
    """What a faulty model's other options set, so that their columns are checked too. Reports each unknown option."""
    estimator = ESTIMATORS.get(spec.estimator or "ols")
    if estimator is None:
        return Settings()
    written = [(job.model.spec, option) for option in spec.options]
    if entry := job.model.options:
        with entry.reporting():
            written += [(entry, option) for option in jobs.study.options_in(entry)]
    known, settings = {rule.name for rule in estimator.options}, Settings()
    sound: list[Option] = []
    for entry, option in written:
        with contextlib.suppress(EmfError) if option.name in known else entry.reporting():
            settings = read_options(Spec(estimator.name, (), (*sound, option)), estimator.options)
            sound.append(option)
    return settings


def _report_plot_kinds(jobs: Jobs) -> None:
    estimators = {job.model.name: job.spec.estimator or "ols" for job in jobs.all() if job.spec}
    for output in jobs.study.outputs:
        if output.kind != "figure" or not (kind := output.options.get("kind")):
            continue
        for name in output.model_names or estimators:
            estimator = ESTIMATORS.get(estimators.get(name.partition(": ")[0], ""))
            if estimator and kind not in (kinds := estimator.plot_kinds):
                entry = output.entry.table()["kind"]
                entry.refuse(f"The model `{name}` has no plot `{kind}`.", suggestion(kind, kinds, "plots"))
                break


def _report_names(jobs: Jobs, job: Job, spec: Spec, settings: Settings) -> None:
    model, functions, nodes = job.model, jobs.functions, _expressions_in(spec, settings)
    nodes += [key for key in settings.panel if key.span]
    scope = Scope(job.data.table, Plan(panel=settings.panel, functions=functions)) if job.data else None
    if scope and job.estimator and (sources := job.estimator.needs.other_tables(settings)):
        scope = _with_columns_of(jobs, sources, model.spec, scope)
    errors = list(unknown_names(nodes, scope, list(functions)))
    errors += jobs.tables.ambiguities(nodes, job.data) if job.data else []
    # An error lies where its text was written; one in a fragment lies with the model that uses it.
    places: list[Entry] = [item for each in (model.options, jobs.study.options) if each for item in each.items()]
    places += jobs.study.columns.values()
    for error in jobs.tables.without_echoes(errors):
        next((each for each in places if error.span and each.value == error.span.text), model.spec).report(error)
    if model.panel:
        keys: list[Node] = [key for key in settings.panel if isinstance(key, Name) and not key.span]
        for error in unknown_names(keys, scope, []):
            model.panel.report(error)
    if scope and job.request and not errors:
        with model.spec.reporting():
            Model.all_in(spec, job.request.estimator.needs, scope)


def _with_columns_of(jobs: Jobs, sources: list[str], entry: Entry, scope: Scope) -> Scope | None:
    """None if only their rows can name those tables' columns."""
    faults: list[Fault] = []
    tables = [scope.table, *(jobs.tables.beside(source, entry, faults) for source in sources)]
    _report(faults)
    if not all(tables):
        return None
    return Scope(with_no_rows([name for table in tables if table for name in table.names]), scope.plan)


def _expressions_in(spec: Spec, settings: Settings) -> list[Node]:
    own = [value for each in settings.own.values() for value in (each if isinstance(each, tuple) else (each,))]
    values = [settings.weights, settings.offset, settings.where, settings.by, *settings.errors.clusters, *own]
    return [
        *(part for formula in spec.formulas for part in formula.parts().values()),
        *(value for value in values if isinstance(value, Node)),
        *(key for value in values if isinstance(value, Grouping) for key in value.keys),
    ]
