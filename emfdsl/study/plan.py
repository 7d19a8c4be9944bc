"""A study's models made ready to fit: each with its table, its defaults and whatever is wrong with it."""

from dataclasses import dataclass, field

from emfdsl.api.fitting import Request, compiler_for
from emfdsl.data.join import Side
from emfdsl.data.table import Table
from emfdsl.errors import EmfError
from emfdsl.estimators import Estimator, estimator_for
from emfdsl.expressions.records import Functions
from emfdsl.language.spec import Option, Spec, parse
from emfdsl.study.entries import Entry
from emfdsl.study.steps import ModelNamed, Panel
from emfdsl.study.study import DataFile, Model, NamedTable, Study, panel_keys
from emfdsl.study.tables import Data, Fault, Tables


class NamedTables(Tables):
    """Lets a study's named tables stand wherever a file can."""

    def __init__(self, study: Study, functions: Functions) -> None:
        super().__init__(study, functions)
        self._study = study
        self.made: dict[str, Table] = {}
        self.model_named: ModelNamed | None = None  # none while the study is only checked

    def named(self, definition: NamedTable, faults: list[Fault]) -> Table | None:
        if definition.name in self.made:
            return self.made[definition.name]
        if parent := self._study.parent_of(definition):
            table = self.named(parent, faults)
        else:
            table = self._source(definition.source, faults)
        if table is None:
            return None
        for step in definition.steps:
            try:
                table = step.apply(table, self._functions, self.model_named)
            except EmfError as error:
                faults.append((step.entry, error))
                return None
        self.made[definition.name] = table
        return table

    def _source(self, file: DataFile, faults: list[Fault]) -> Table | None:
        if (side := super()._open(file, faults)) is None:
            return None
        keys = panel_keys(self._study.panel)
        return side.table.with_panel(keys) if keys and all(key in side.table for key in keys) else side.table

    def _open(self, file: DataFile, faults: list[Fault]) -> Side | None:
        if file.name not in self._study.tables:
            return super()._open(file, faults)
        table = self.named(self._study.tables[file.name], faults)
        return None if table is None else Side(table, file.name, file.prefix or file.name)

    def declares_panel(self, file: DataFile) -> bool:
        """Whether it is a named table with a `panel` step behind it."""
        table = self._study.tables.get(file.name)
        while table and not any(isinstance(step, Panel) for step in table.steps):
            table = self._study.parent_of(table)
        return table is not None


@dataclass
class Job:
    model: Model
    data: Data | None = None
    spec: Spec | None = None  # as written, if it parses
    estimator: Estimator | None = None
    request: Request | None = None
    notes: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # these cost this model alone


class Plan:
    """Each table and job is made when it is first asked for."""

    def __init__(self, study: Study, functions: Functions) -> None:
        self.study, self.functions, self.tables = study, functions, NamedTables(study, functions)
        self.jobs: dict[Model, Job] = {}
        self.defaults: list[Option] = []
        if study.options:
            with study.options.reporting():
                self.defaults = study.options_in(study.options)

    def data(self, files: tuple[DataFile, ...], panel: Entry | None, faults: list[Fault]) -> Data | None:
        """With no files, the study's own data. None, with the reasons added to `faults`, if it cannot be had."""
        study = self.study
        if not (files or study.data):
            return None
        # No keys leave the table's own panel in force, where None would give it the study's.
        own = (
            Entry(study.document, []) if study.panel and self.tables.declares_panel((files or study.data)[0]) else None
        )
        if files:
            return self.tables.data(files, panel or own, faults)
        return self.tables.data(study.data, own or study.panel or panel, faults)

    def job(self, model: Model) -> Job:
        if model not in self.jobs:
            self.jobs[model] = self._job(model)
        return self.jobs[model]

    def all_jobs(self) -> list[Job]:
        return [self.job(model) for model in self.study.models.values() if not model.origin]

    def _job(self, model: Model) -> Job:
        job = Job(model)
        job.data = self.data(model.data, model.panel, job.faults)
        if model.spec.value:
            self._add_request(job)
        if job.spec and not job.spec.formulas:  # a calculation, which reads no table
            compiler = compiler_for({}, self.functions)
            job.data = Data(compiler, compiler.table, ())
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
            panel = panel_keys(model.panel) if model.panel else job.data.panel if job.data else ()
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
        return spec.with_options([*spec.options, *added])


def settings_of(estimator: Estimator) -> dict[str, str]:
    """What each of its options sets."""
    return {rule.name: rule.setting or rule.name for rule in estimator.options}
