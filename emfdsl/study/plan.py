"""A config's models made ready to fit: each with its table, its defaults and whatever is wrong with it."""

from dataclasses import dataclass, field
from pathlib import Path

from emfdsl.api.describing import expanded
from emfdsl.api.fitting import Request, compiler_for
from emfdsl.compiler.scope import Functions, Scope
from emfdsl.data.table import Table
from emfdsl.errors import EmfError
from emfdsl.estimators import Estimator, estimator_for
from emfdsl.language.fragments import expand
from emfdsl.language.nodes import Name, Node
from emfdsl.language.options import read_options
from emfdsl.language.parser import parse_items
from emfdsl.language.spec import Option, Spec, parse
from emfdsl.study.config import Config, Model, panel_keys, read_config
from emfdsl.study.config_outputs import Output
from emfdsl.study.destinations import check_outputs
from emfdsl.study.names import unknown_names
from emfdsl.study.tables import Data, Fault, Tables


@dataclass
class Job:
    model: Model
    data: Data | None = None
    spec: Spec | None = None  # as written, if it parses
    request: Request | None = None
    notes: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # these cost this model alone


class Plan:
    """What must stop the whole study is recorded in the config's document."""

    def __init__(self, path: Path, functions: Functions) -> None:
        self.config: Config = read_config(path)
        config = self.config
        self.functions, self.tables = functions, Tables(config, functions)
        faults: list[Fault] = []
        self.main = self.tables.data(config.data, config.panel, faults) if config.data else None
        for entry, error in faults:
            entry.report(error)
        self.defaults: list[Option] = []
        if config.options:
            with config.options.reporting():
                self.defaults = config.options_in(config.options)
        self._estimators: list[Estimator] = []
        self.jobs = [self._job(model) for model in config.models]
        self._check_defaults()
        self.summarized: list[Node] = []  # the expressions of the summary tables
        for output in config.outputs:
            if output.kind == "summary" and self.main:
                self._add_summary(output, self.main.table)
        self.tables.report_columns()
        check_outputs(config)

    def _job(self, model: Model) -> Job:
        job = Job(model, self.main)
        if model.data:
            job.data = self.tables.data(model.data, model.panel, job.faults)
        elif model.panel and self.main and self.config.panel is None:
            job.data = self.tables.data(self.config.data, model.panel, job.faults)
        if model.spec.value:
            self._add_request(job)
        if job.spec and not job.spec.formulas:  # a calculation, which reads no table
            compiler = compiler_for({}, self.functions)
            job.data = Data(compiler, compiler.table, ())
        elif not (model.data or self.config.data):
            lack = EmfError("This model has no data.", mend='Add data = "file" at the top.')
            job.faults.insert(0, (model.spec, lack))
        return job

    def _add_request(self, job: Job) -> None:
        model = job.model
        blamed = model.spec
        try:
            job.spec = spec = parse(model.spec.value, self.config.define)
            self._estimators.append(estimator := estimator_for(spec))
            estimator.settings(spec)
            blamed = model.options or blamed
            spec = spec.with_options([*spec.options, *self.config.options_in(model.options)])
            estimator.settings(spec)
            blamed = self.config.options or blamed
            spec = self._with_defaults(spec, estimator, job.notes)
            panel = panel_keys(model.panel) if model.panel else job.data.panel if job.data else ()
            job.request = Request.of(spec, panel if "panel" in _settings(estimator) else None)
        except EmfError as error:
            job.faults.append((blamed, error))

    def _with_defaults(self, spec: Spec, estimator: Estimator, notes: list[str]) -> Spec:
        setting_of = _settings(estimator)
        decided = {setting_of[option.name] for option in spec.options} - {"where"}
        added = []
        for option in self.defaults:
            if option.name not in setting_of:
                notes.append(f"The study's default `{option}` was skipped: `{estimator.name}` does not take it.")
            elif setting_of[option.name] not in decided:
                added.append(option)
        return spec.with_options([*spec.options, *added])

    def _add_summary(self, output: Output, table: Table) -> None:
        given = output.entry.table() if output.options else {}
        for entry in (item for key in ("columns", "where", "by") if key in given for item in given[key].items()):
            if text := entry.text():
                with entry.reporting():
                    written = expand([Name(text)] if text in table else parse_items(text), self.config.define)
                    nodes = [each for node in written for each in expanded(node, table.names)]
                    self.summarized += nodes
                    errors = list(unknown_names(nodes, Scope(table), list(self.functions)))
                    for error in self.tables.without_echoes(errors):
                        entry.report(error)

    def _check_defaults(self) -> None:
        entry, estimators = self.config.options, self._estimators
        if entry is None or not estimators:
            return
        for option in self.defaults:
            takers = [estimator for estimator in estimators if option.name in _settings(estimator)]
            if takers or len(estimators) == len(self.jobs):  # a model that did not parse might have taken it
                judge = (takers or estimators)[0]
                with entry.reporting():
                    read_options([option], judge.options, judge.name)


def _settings(estimator: Estimator) -> dict[str, str]:
    """What each of its options sets."""
    return {rule.name: rule.setting or rule.name for rule in estimator.options}
