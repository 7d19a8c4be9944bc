"""Running a config file: read once, fit every model, and write what can be written."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from emfdsl.api.fitting import compiler_for
from emfdsl.api.selection import read_expressions
from emfdsl.compiler.compile import columns_named
from emfdsl.compiler.derived import is_partitioned
from emfdsl.data.resources import active_client, connected
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, counted
from emfdsl.expressions.records import Functions
from emfdsl.inference.tests import Test
from emfdsl.progress import with_progress
from emfdsl.report.privacy import FolderRemover
from emfdsl.report.saving import as_path, write_atomically
from emfdsl.report.tables import PublicationTable, as_text, from_frame, is_figure
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.study.checking import report_parts, report_study
from emfdsl.study.config import read_config
from emfdsl.study.document import Entry
from emfdsl.study.runner import Jobs, Runner, each_of, is_of_verb, make_output, named, write_output
from emfdsl.study.study import DATA_OUTPUTS, EXPRESSIONS, Model, Output
from emfdsl.study.tables import Fault

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure

_WIDTH = 120


class StudyResults(Results):
    """A study's models. `tests` holds its tests by name, and `written` lists the files that it wrote."""

    def __init__(
        self,
        results: Iterable[Result],
        notes: Iterable[str],
        tests: Mapping[str, object],
        shown: Sequence[object],
        written: list[Path],
    ):
        super().__init__(results, notes)
        self.tests, self._shown, self.written = dict(tests), shown, written

    def printed(self) -> str:
        """What the command line shows: the tables, or else each model, the outputs of `then`, and the tests."""
        return "\n\n\n".join(map(_text, self._shown))


class StudyError(EmfError):
    """Part of a study failed. `results` holds the rest, whose outputs were written."""

    results: StudyResults


def run(path: str | os.PathLike[str], *, functions: Functions | None = None) -> StudyResults:
    """Fit the models of a TOML or YAML config file and write its outputs.

    If some models fail, the others' outputs are written all the same, and the StudyError's `results` holds them.
    """
    functions = functions or {}
    if functions:
        compiler_for({}, functions)  # refuses what is not a table of functions
    study = read_config(as_path(path))
    jobs = Jobs(study, functions)
    report_study(jobs)
    if study.document.problems:
        report_parts(jobs)
        study.document.raise_problems()
    opened, jobs = jobs.tables.files, Jobs(study, functions)  # the checks saw only the outlines of tables
    jobs.tables.files = opened
    with connected(None if active_client() else study.scheduler or None):
        return _Run(Runner(jobs)).carry_out()


class _Run:
    """What a study has given so far, and what has failed."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._study = runner, runner.study
        self._results: list[Result] = []
        self._extras: dict[str, list[tuple[str, object]]] = {}  # by result, each line of `then` and what it gave
        self._titled: list[object] = []  # those outputs of `then` that are shown as tables or figures of their own
        self._tests: dict[str, object] = {}
        self._tables: list[PublicationTable] = []
        self._figures: list[Figure] = []
        self._has_model_table = False
        self._notes: list[str] = []
        self._missing: list[str] = []  # a note on each model that failed
        self._failures: list[str] = []
        self._written: list[Path] = []

    def carry_out(self) -> StudyResults:
        models = list(self._study.models.values())
        with self._runner:
            for model in with_progress(models, lambda model: model.name):
                if model is models[0]:
                    self._load()  # here, so that progress shows while the files are read
                self._fit(model)
            self._export()
        for name, (entry, comparison) in self._study.tests.items():
            with self._surviving(entry):
                self._tests[name] = self._runner.test(name, comparison)
        # The report shows the rest, so it comes last.
        for output in sorted(self._study.outputs, key=lambda output: output.kind == "report"):
            if self._results or not models or output.kind in DATA_OUTPUTS:  # the last run's files beat empty ones
                with self._surviving(output.entry):
                    self._publish(output)
        results = StudyResults(self._results, self._notes + self._missing, self._tests, self._shown(), self._written)
        if self._failures:
            tally = f"{len(models) - len(self._missing)} of {counted(len(models), 'model')} fitted."
            error = StudyError("\n\n".join([*dict.fromkeys(self._failures), tally]))
            error.results = results
            raise error
        return results

    @contextlib.contextmanager
    def _surviving(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except EmfError as error:
            self._failures.append((self._study.line_behind(error) or entry).locating(error))

    def _export(self) -> None:
        """A table that exports is made though no model uses it."""
        for table in (each for each in self._study.tables.values() if each.exports):
            faults: list[Fault] = []
            if self._runner.jobs.tables.named(table, faults):
                self._written += table.exports.values()
            self._failures += [entry.locating(error) for entry, error in faults]

    def _load(self) -> None:
        """Read the columns of all models and summaries in one pass over each file."""
        wanted: dict[Table, list[str]] = {}
        for job in self._runner.jobs.all():
            if job.data and job.request:
                wanted.setdefault(job.data.table, []).extend(columns_named(job.request.spec, job.data.table))
        for output in (output for output in self._study.outputs if output.kind in DATA_OUTPUTS):
            with contextlib.suppress(EmfError):  # what it concerns will meet it again
                table = self._runner.table(output.data)
                for key in EXPRESSIONS:
                    for node in read_expressions(key, output.options.get(key), table, self._study.define):
                        wanted.setdefault(table, []).extend(node.names())
        for table, names in wanted.items():
            if not is_partitioned(table):
                with contextlib.suppress(EmfError):
                    table.load(names)

    def _fit(self, model: Model) -> None:
        try:
            fitted = self._runner.fitted(model)
        except EmfError as error:
            self._missing.append(f"Model {model.name} is missing: {error.cause}")
            self._failures += [entry.locating(fault) for entry, fault in self._runner.faults[model]]
            return
        results = each_of(named(fitted, model.name))
        self._results += results
        if isinstance(fitted, Results):
            self._notes += [f"{model.name}: {note}" for note in fitted.notes]
        headings = [result.name for result in each_of(self._runner.shown(model))]
        for verb in model.then:
            with self._surviving(verb.entry):
                output = self._runner.follow(model, verb)
                # A verb that Results lacks is applied to each model; any other output follows the last.
                parts = list(output.values()) if isinstance(output, dict) and list(output) == headings else [output]
                for result, part in zip(results[-len(parts) :], parts, strict=True):
                    self._extras.setdefault(result.name, []).append((verb.line, part))

    def _publish(self, output: Output) -> None:
        if output.kind in ("json", "report"):
            text = self._json() if output.kind == "json" else self._report()
            self._write(output, lambda path: write_atomically(path, text))
            return
        if output.kind == "figure" and not (output.files or any(each.kind == "report" for each in self._study.outputs)):
            return  # nothing would show it
        if (made := make_output(self._runner, output)) is None:
            return
        self._write(output, lambda path: write_output(made, path))
        if is_of_verb(self._runner, output):
            if "title" not in output.options:  # it is shown among the lines of `then`
                return
            self._titled.append(self._runner.verb_output(output.model_names[0]))
        made = from_frame(made) if isinstance(made, pd.DataFrame) else made
        if isinstance(made, PublicationTable):
            self._tables.append(made)
            self._has_model_table |= output.kind == "table"
        else:
            self._figures.append(made)

    def _write(self, output: Output, write: Callable[[Path], object]) -> None:
        for entry, path in output.files:
            with self._surviving(entry):
                write(path)
                self._written.append(path)

    def _shown(self) -> list[object]:
        shown: list[object] = list(self._tables)
        for result in self._results:
            if not self._has_model_table:
                shown.append(result)
            shown += [(f"{result.name}: {line}", output) for line, output in self._untitled(result.name)]
        return [*shown, *self._headed_tests(), *self._notes]

    def _untitled(self, name: str) -> list[tuple[str, object]]:
        lines = self._extras.get(name, ())
        return [(line, output) for line, output in lines if not any(output is each for each in self._titled)]

    def _headed_tests(self) -> list[tuple[str, object]]:
        return [(f"{name}: {self._study.tests[name][1]}", outcome) for name, outcome in self._tests.items()]

    def _paths(self) -> list[Path]:
        """Those whose folders would tell a reader about the author's machine."""
        written = [path for output in self._study.outputs for _, path in output.files]
        written += [path for table in self._study.tables.values() for path in table.exports.values()]
        return [self._study.document.path, *self._study.inputs, *written]

    def _json(self) -> str:
        everything = Results(self._results, self._notes + self._missing).to_dict()
        for model, result in zip(everything["models"], self._results, strict=True):
            if lines := self._extras.get(result.name):
                model["then"] = _plain(dict(lines))
        if self._tests:
            everything["tests"] = _plain(self._tests)
        return json.dumps(FolderRemover(self._paths()).from_json(everything), indent=2, ensure_ascii=False) + "\n"

    def _report(self) -> str:
        from emfdsl.report.page import Report

        document = self._study.document
        return Report(
            title=self._study.title or document.path.stem,
            results=self._results,
            tables=self._tables,
            figures=self._figures,
            tests=self._headed_tests(),
            extras={name: self._untitled(name) for name in self._extras},
            labels=self._study.labels,
            failures=self._failures,
            notes=self._notes,
            inputs=[path for path in self._study.inputs if path.exists()],
            paths=self._paths(),
            config_text=document.text,
        ).page()


def _text(output: object) -> str:
    """A pair is a heading and its output."""
    if isinstance(output, tuple) and len(output) == 2:
        return f"{output[0]}\n{_text(output[1])}"
    if is_figure(output):
        return "A figure, which the `report` shows. For a file of its own, add a `figure` to `[output]`."
    if isinstance(output, Results):
        return output.summary()
    return as_text(output, _WIDTH, "For all, name it in `then` and write it as a table.")


def _plain(value: object) -> object:
    """As JSON values, with every digit. What is undefined is None."""
    match value:
        case Result() | Results():
            return value.to_dict()
        case Test():
            keys = ("hypothesis", "statistic", "df", "df_denominator", "pvalue")
            return _plain({key: getattr(value, key) for key in keys})
        case pd.DataFrame():
            return _plain({"columns": list(value), "index": list(value.index), "data": value.to_dict("split")["data"]})
        case pd.Series():
            return _plain({"name": value.name, "index": list(value.index), "data": list(value)})
        case Mapping():
            return {str(key): _plain(each) for key, each in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
    return _scalar(value.item() if isinstance(value, np.number | np.bool_) else value)


def _scalar(value: Any) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int | str):
        return value
    if is_figure(value) or pd.isna(value) is True:
        return None
    return value.isoformat() if isinstance(value, date) else str(value)
