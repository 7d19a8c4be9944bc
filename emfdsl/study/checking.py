"""Every error in a config file, found without fitting anything."""

import os
from pathlib import Path

from emfdsl.api.fitting import Request
from emfdsl.compiler.compile import Model
from emfdsl.compiler.scope import Functions, Scope
from emfdsl.language.nodes import Name, Node
from emfdsl.study.entries import Entry
from emfdsl.study.names import expressions_in, unknown_names
from emfdsl.study.plan import Job, Plan


def check(path: str | os.PathLike[str], *, functions: Functions | None = None) -> None:
    """Raise one EmfError that lists each of the config file's errors with its line."""
    plan = Plan(Path(path).expanduser(), functions or {})
    report_models(plan, functions or {})
    plan.config.document.raise_problems()


def report_models(plan: Plan, functions: Functions) -> None:
    for job in plan.jobs:
        for entry, error in job.faults:
            entry.report(error)
        if job.request:
            _report_names(plan, job, job.request, functions)


def _report_names(plan: Plan, job: Job, request: Request, functions: Functions) -> None:
    model, nodes = job.model, expressions_in(request)
    nodes += [key for key in request.settings.panel if key.span]
    scope = Scope(job.data.table, None, request.settings.panel, functions) if job.data else None
    errors = list(unknown_names(nodes, scope, list(functions)))
    errors += plan.tables.ambiguities(nodes, job.data) if job.data else []
    # An error lies where its text was written; one in a fragment lies with the model that uses it.
    places: list[Entry] = [item for each in (model.options, plan.config.options) if each for item in each.items()]
    places += plan.config.columns.values()
    for error in plan.tables.without_echoes(errors):
        next((each for each in places if error.span and each.value == error.span.text), model.spec).report(error)
    if model.panel:
        keys: list[Node] = [key for key in request.settings.panel if isinstance(key, Name) and not key.span]
        for error in unknown_names(keys, scope, []):
            model.panel.report(error)
    if scope and not errors:
        with model.spec.reporting():
            Model.all_in(request.spec, request.estimator.needs, scope)
