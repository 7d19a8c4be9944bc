"""Every error in a config file, found without fitting anything."""

import contextlib
import os

from emfdsl.compiler.compile import Model
from emfdsl.compiler.scope import Functions, Scope
from emfdsl.errors import EmfError, suggestion
from emfdsl.estimators import ESTIMATORS
from emfdsl.language.nodes import Name, Node
from emfdsl.language.options import Settings, read_options
from emfdsl.language.spec import Option, Spec
from emfdsl.report.saving import as_path
from emfdsl.study.entries import Entry
from emfdsl.study.names import expressions_in, unknown_names
from emfdsl.study.plan import Job, Plan


def check(path: str | os.PathLike[str], *, functions: Functions | None = None) -> None:
    """Raise one EmfError that lists each of the config file's errors with its line."""
    plan = Plan(as_path(path), functions or {})
    report_models(plan)
    plan.config.document.raise_problems()


def report_models(plan: Plan) -> None:
    for job in plan.jobs:
        for entry, error in job.faults:
            entry.report(error)
        if job.request:
            _report_names(plan, job, job.request.spec, job.request.settings)
        elif job.spec:
            _report_names(plan, job, job.spec, _sound_settings(plan, job, job.spec))
    _report_plot_kinds(plan)


def _sound_settings(plan: Plan, job: Job, spec: Spec) -> Settings:
    """What a faulty model's other options set, so that their columns are checked too. Reports each unknown option."""
    estimator = ESTIMATORS.get(spec.estimator or "ols")
    if estimator is None:
        return Settings()
    written = [(job.model.spec, option) for option in spec.options]
    if entry := job.model.options:
        with entry.reporting():
            written += [(entry, option) for option in plan.config.options_in(entry)]
    known, settings = {rule.name for rule in estimator.options}, Settings()
    sound: list[Option] = []
    for entry, option in written:
        with contextlib.suppress(EmfError) if option.name in known else entry.reporting():
            settings = read_options([*sound, option], estimator.options, estimator.name)
            sound.append(option)
    return settings


def _report_plot_kinds(plan: Plan) -> None:
    estimators = {job.model.name: job.spec.estimator or "ols" for job in plan.jobs if job.spec}
    for output in plan.config.outputs:
        if not (kind := output.options.get("kind")):
            continue
        for name in [str(entry.value) for entry in output.models] or estimators:
            estimator = ESTIMATORS.get(estimators.get(name.partition(": ")[0], ""))
            if estimator and kind not in (kinds := estimator.plot_kinds):
                entry = output.entry.table()["kind"]
                entry.refuse(f"The model `{name}` has no plot `{kind}`.", suggestion(kind, kinds, "plots"))
                break


def _report_names(plan: Plan, job: Job, spec: Spec, settings: Settings) -> None:
    model, functions, nodes = job.model, plan.functions, expressions_in(spec, settings)
    nodes += [key for key in settings.panel if key.span]
    scope = Scope(job.data.table, None, settings.panel, functions) if job.data else None
    errors = list(unknown_names(nodes, scope, list(functions)))
    errors += plan.tables.ambiguities(nodes, job.data) if job.data else []
    # An error lies where its text was written; one in a fragment lies with the model that uses it.
    places: list[Entry] = [item for each in (model.options, plan.config.options) if each for item in each.items()]
    places += plan.config.columns.values()
    for error in plan.tables.without_echoes(errors):
        next((each for each in places if error.span and each.value == error.span.text), model.spec).report(error)
    if model.panel:
        keys: list[Node] = [key for key in settings.panel if isinstance(key, Name) and not key.span]
        for error in unknown_names(keys, scope, []):
            model.panel.report(error)
    if scope and job.request and not errors:
        with model.spec.reporting():
            Model.all_in(spec, job.request.estimator.needs, scope)
