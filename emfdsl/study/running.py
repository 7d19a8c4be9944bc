"""Running a study: read once, fit every model, and write what can be written."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence

from emfdsl.api.fitting import compiler_for
from emfdsl.api.verbs import apply_verb
from emfdsl.compiler.compile import columns_named
from emfdsl.compiler.derived import is_partitioned
from emfdsl.compiler.scope import Functions
from emfdsl.data.scheduler import active_client, connected
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, counted, listed
from emfdsl.language.nodes import Name
from emfdsl.report.saving import as_path
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.study.checking import report_models
from emfdsl.study.config import Model
from emfdsl.study.findings import Findings
from emfdsl.study.names import references
from emfdsl.study.outcome import StudyError, StudyResults
from emfdsl.study.outputs import Publisher
from emfdsl.study.plan import Job, Plan


def run(path: str | os.PathLike[str], *, functions: Functions | None = None) -> StudyResults:
    """Fit the models of a TOML or YAML config file and write its outputs.

    If some models fail, the others' outputs are written all the same, and the StudyError's `results` holds them.
    """
    functions = functions or {}
    if functions:
        compiler_for({}, functions)  # refuses what is not a table of functions
    plan = Plan(as_path(path), functions)
    if plan.config.document.problems:
        report_models(plan)
        plan.config.document.raise_problems()
    with connected(None if active_client() else plan.config.scheduler or None):
        return _carried_out(plan)


def _carried_out(plan: Plan) -> StudyResults:
    findings = Findings()
    try:
        for job in _with_progress(plan.jobs):
            if job is plan.jobs[0]:
                _load(plan)  # here, so that progress shows while the files are read
            _fit(job, findings)
    finally:
        for job in plan.jobs:
            if job.data:
                job.data.compiler.shared.clear()
    _test(plan, findings)
    publisher = Publisher(plan, findings)
    publisher.write()
    results = StudyResults(findings.results, findings.all_notes, findings.tests, publisher.shown(), publisher.written)
    if findings.failures:
        tally = f"{len(plan.jobs) - len(findings.missing)} of {counted(len(plan.jobs), 'model')} fitted."
        error = StudyError("\n\n".join([*dict.fromkeys(findings.failures), tally]))
        error.results = results
        raise error
    return results


def _load(plan: Plan) -> None:
    """Read the columns of all models and summaries in one pass over each file."""
    wanted: dict[Table, list[str]] = {}
    if plan.main:
        wanted[plan.main.table] = [node.name for node in references(plan.summarized) if isinstance(node, Name)]
    for job in plan.jobs:
        if job.data and job.request:
            wanted.setdefault(job.data.table, []).extend(columns_named(job.request.spec, job.data.table))
    for table, names in wanted.items():
        with contextlib.suppress(EmfError):  # the models that it concerns will meet it again
            table.load(names * (not is_partitioned(table)))


def _fit(job: Job, findings: Findings) -> None:
    model, faults = job.model, job.faults
    if job.request and job.data and not faults:
        try:
            fitted = job.request.fit(job.data.compiler)
        except EmfError as error:
            faults = [(model.spec, error)]
        else:
            _record(job, fitted, findings)
            return
    findings.missing[model.name] = faults[0][1].cause
    findings.failures += [entry.locating(error) for entry, error in faults]


def _record(job: Job, fitted: Result | Results, findings: Findings) -> None:
    model = job.model
    results = [result.noting(*job.notes) for result in _named(fitted, model.name)]
    findings.results += results
    findings.by_name[model.name] = results
    if isinstance(fitted, Results):
        findings.notes += [f"{model.name}: {note}" for note in fitted.notes]
    _follow(model, results[0] if isinstance(fitted, Result) else Results(results), findings)


def _follow(model: Model, fitted: Result | Results, findings: Findings) -> None:
    for step in model.then:
        name = step.name and f"{model.name}.{step.name}"
        try:
            output = apply_verb(fitted, step.line, model.spec.document.path.parent)
        except EmfError as error:
            findings.failures.append(step.entry.locating(error))
            findings.missing_steps += filter(None, [name])
        else:
            findings.add_step(model.name, step.line, name, output)


def _test(plan: Plan, findings: Findings) -> None:
    for name, (entry, comparison) in plan.config.tests.items():
        try:
            chosen = {model: findings.called(model) for model in comparison.models}
            if failed := [f"`{model}`" for model, results in chosen.items() if not results]:
                raise EmfError(f"The test `{name}` was not run, as {listed(failed)} failed.")
            findings.tests[name] = comparison.run([result for model in comparison.models for result in chosen[model]])
        except EmfError as error:
            findings.failures.append(entry.locating(error))


def _named(fitted: Result | Results, name: str) -> list[Result]:
    return [fitted.named(name)] if isinstance(fitted, Result) else [one.named(f"{name}: {one.name}") for one in fitted]


def _with_progress(jobs: Sequence[Job]) -> Iterator[Job]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield from jobs
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=len(jobs))
        for done, job in enumerate(jobs):
            progress.update(task, completed=done, description=job.model.name)
            yield job
