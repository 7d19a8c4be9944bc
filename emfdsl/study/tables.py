"""A study's tables: each file opened once, then put through its steps, joined, and given its panel and columns."""

from collections.abc import Collection, Container
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from emfdsl.api.verbs import table_of_model
from emfdsl.compiler.compile import Compiler
from emfdsl.compiler.derived import with_column
from emfdsl.data.join import Join, Side
from emfdsl.data.table import Table, as_table, data_named, name_and_options
from emfdsl.errors import DataError, EmfError, SpecError, nearest
from emfdsl.expressions.records import Functions
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Name, Node
from emfdsl.language.parser import parse_expression, refuse_crossings
from emfdsl.language.spec import expand
from emfdsl.language.steps import Append, Export, Panel, Step
from emfdsl.language.steps import Join as JoinStep
from emfdsl.report.saving import as_path, real_path
from emfdsl.steps.apply import Context, apply_step, mistakes, names_in, outline, short_name
from emfdsl.steps.columns import ModelNamed
from emfdsl.steps.names import references, unknown_names
from emfdsl.steps.script import not_a_file, with_options
from emfdsl.study.document import Entry
from emfdsl.study.study import DataFile, Model, NamedTable, Study

Fault = tuple[Entry, EmfError]


@dataclass(frozen=True, eq=False)
class Data:
    compiler: Compiler
    read: Table  # before any column is derived
    panel: Panel | None  # as the config file declares it

    @property
    def table(self) -> Table:
        return self.compiler.table


class Tables:
    def __init__(self, study: Study, functions: Functions) -> None:
        self._study, self._functions = study, functions
        self.made: dict[str, Table] = {}  # the named tables
        self.model_named: ModelNamed | None = None  # none while the study is only checked
        self.files: dict[tuple[Path, str], Table] = {}  # by their paths and read options
        self._failed: dict[str, list[Fault]] = {}  # why each named table cannot be had
        self._has_unknown = False  # whether the checks met a table whose columns only its rows can tell
        self._joined: dict[tuple[DataFile, ...], Table] = {}
        self._data: dict[tuple[Table, Panel | None], Data] = {}
        self._expressions: dict[str, tuple[Node, ...]] = {}
        self._lacking: dict[str, list[EmfError]] = {}  # for each derived column, why no table so far can have it
        for name, entry in study.columns.items():
            with entry.reporting():
                self._expressions[name] = expand([parse_expression(entry.value)], study.define)

    def data(self, files: tuple[DataFile, ...], panel: Entry | None, faults: list[Fault]) -> Data | None:
        """With no files, the study's own data. None, with the reasons added to `faults`, if it cannot be had."""
        study, sources = self._study, files or self._study.data
        if not sources or (read := self._join(sources, faults)) is None:
            return None
        keeps_its_own = self._declares_panel(sources[0]) and bool(read.declared_panel)  # a step may have ended it
        if study.panel and not files:
            panel = None if keeps_its_own else study.panel
        if panel:
            declared = Panel.given(panel.value) if panel.value else None
        else:
            declared = None if keeps_its_own else self._inherited_panel(read, self._expressions)
        if (read, declared) not in self._data:
            table = self._derived(_declaring(read, declared))
            self._data[read, declared] = Data(Compiler(table, self._functions, self._source), read, declared)
        data = self._data[read, declared]
        if panel and declared:
            faults += [(panel, error) for error in unknown_names(map(Name, declared.keys), Scope(data.table), [])]
        return data

    def beside(self, source: str, entry: Entry, faults: list[Fault]) -> Table | None:
        """One that a spec names."""
        side = self._side(DataFile(entry, source), faults)
        return side.table if side else None

    def _source(self, source: str) -> Table:
        faults: list[Fault] = []
        if (table := self.beside(source, Entry(self._study.document, source), faults)) is None:
            raise faults[0][1]
        return table

    def named(self, definition: NamedTable, faults: list[Fault]) -> Table | None:
        """While the study is only checked, no row is read, and None with no fault is a table of unknown columns."""
        name = definition.name
        if name not in self.made and name not in self._failed:
            own: list[Fault] = []
            if (table := self._built(definition, own)) is None:
                self._failed[name] = own
                self._has_unknown |= not own
            else:
                self.made[name] = table
        faults += self._failed.get(name, ())
        return self.made.get(name)

    def _built(self, definition: NamedTable, faults: list[Fault]) -> Table | None:
        source = definition.source
        side = self._open(source, faults) if source.name == definition.name else self._side(source, faults)
        table = side.table if side else None
        if table and not self._study.parent_of(definition):
            table = _declaring(table, self._inherited_panel(table))
        mentioned = names_in(definition.steps.values())
        for entry, step in definition.steps.items():
            if table is None or (table := self.after(entry, step, table, faults, mentioned)) is None:
                return None
        return table

    def after(
        self, entry: Entry, step: Step, table: Table, faults: list[Fault], mentioned: Collection[str] = ()
    ) -> Table | None:
        """As the step leaves it."""
        others: dict[str, Table] = {}
        if isinstance(step, Append | JoinStep):
            if (side := self._side(DataFile(entry, step.source), faults)) is None:
                return None
            others[step.source] = side.table
        study = self._study
        inputs = [study.document.path, *study.inputs] if isinstance(step, Export) else []
        frames = [self.made[name] for name, each in study.tables.items() if each.is_variable and name in self.made]
        folder = study.document.folder
        context = Context(self._functions, others.__getitem__, self.model_named, folder, inputs, frames, mentioned)
        try:
            refuse_crossings(entry.value, table.names)
            if not (errors := list(mistakes(step, table, context))):
                return apply_step(step, table, context) if self.model_named else outline(step, table, context)
        except EmfError as error:
            errors = [error]
        faults += [(study.line_behind(error) or entry, error) for error in errors]
        return None

    def report_columns(self) -> None:
        """A derived column is an error only if no table can have it."""
        if self._has_unknown:
            return
        for name, errors in self._lacking.items():
            for error in self.without_echoes(errors, before=name):
                self._study.columns[name].report(error)

    def without_echoes(self, errors: list[EmfError], before: str | None = None) -> list[EmfError]:
        """Leaves out each use of a derived column whose own error is reported."""
        earlier = takewhile(lambda name: name != before, self._study.columns)
        broken = {name for name in earlier if name not in self._expressions or self._lacking.get(name)}
        return [each for each in errors if not ((span := each.span) and span.text[span.start : span.end] in broken)]

    def _declares_panel(self, file: DataFile) -> bool:
        """Whether it is a named table with a `panel` step behind it."""
        table = self._study.tables.get(file.name)
        while table and not any(isinstance(step, Panel) for step in table.steps.values()):
            table = self._study.parent_of(table)
        return table is not None

    def _inherited_panel(self, table: Table, derived: Container[str] = ()) -> Panel | None:
        """The study's panel holds for other data only if that has its columns."""
        panel = Panel.given(self._study.panel.value if self._study.panel else ())
        return panel if panel.keys and all(key in table or key in derived for key in panel.keys) else None

    def _join(self, files: tuple[DataFile, ...], faults: list[Fault]) -> Table | None:
        if files in self._joined:
            return self._joined[files]
        sides = [side for file in files if (side := self._side(file, faults))]
        if len(sides) < len(files):
            return None
        left = sides[0]
        for file, right in zip(files[1:], sides[1:], strict=True):
            try:
                join = Join(left, right, dict(file.on), file.only_matched)
            except EmfError as error:
                faults.append((file.entry, error))
                return None
            joined = Table(join).with_panel(left.table.declared_panel, left.table.declared_step)
            left = Side(joined, left.file, left.prefix)
        self._joined[files] = left.table
        return left.table

    def _side(self, file: DataFile, faults: list[Fault]) -> Side | None:
        """A named table, or a model's, can stand wherever a file can."""
        if found := self._study.model_in(file.name):
            table = self._of_model(*found, file.entry, faults)
        elif (definition := self._study.table_in(file.name)) is None:
            return self._open(file, faults)
        elif definition.name == file.name:
            table = self.named(definition, faults)
        else:
            return self._reopen(definition, file, faults)
        return None if table is None else Side(table, file.name, file.prefix or file.name)

    def _reopen(self, definition: NamedTable, file: DataFile, faults: list[Fault]) -> Side | None:
        """A named table that is a file, with the read options that follow its name."""
        root = definition
        while not root.steps and (parent := self._study.parent_of(root)):
            root = parent
        if root.steps or root.is_variable:
            faults.append((file.entry, not_a_file(definition.name)))
            return None
        source = with_options(root.source.name, name_and_options(file.name, root.folder)[1], root.folder)
        return self._open(replace(file, name=source, prefix=file.prefix or definition.name), faults)

    def _of_model(self, model: Model, line: str, entry: Entry, faults: list[Fault]) -> Table | None:
        if self.model_named is None:
            self._has_unknown = True
            return None
        try:
            return table_of_model(self.model_named(model.name), line)
        except EmfError as error:
            faults.append((entry, error))
            return None

    def _open(self, file: DataFile, faults: list[Fault]) -> Side | None:
        if not file.name:  # reported when it was read
            return None
        folder = self._study.document.path.parent
        name, options = name_and_options(file.name, folder)
        path = real_path(folder / as_path(name))
        try:
            if (path, options) not in self.files:
                self.files[path, options] = as_table(data_named(file.name, folder))
        except EmfError as error:
            meant = nearest(name, self._study.tables.keys() - {name}) if name.isidentifier() else None
            misspelt = DataError(f"There is no table `{name}`.", hint=f"Did you mean `{meant}`?")
            faults.append((file.entry, misspelt if meant else error))
            return None
        return Side(self.files[path, options], Path(name).name, file.prefix or short_name(file.name, folder))

    def _derived(self, table: Table) -> Table:
        for name, nodes in self._expressions.items():
            errors = list(unknown_names(nodes, Scope(table), list(self._functions)))
            if errors:
                self._lacking.setdefault(name, errors)
            else:
                self._lacking[name] = []
                table = with_column(table, name, self._study.columns[name].value, self._study.define, self._functions)
        return table

    def ambiguities(self, nodes: list[Node], data: Data) -> list[EmfError]:
        """The names among these, or among the derived columns, that several joined files have."""
        errors: list[EmfError] = []
        derived = [node for each in self._expressions.values() for node in each]
        for node in references([*nodes, *derived]):
            if isinstance(data.read.source, Join) and isinstance(node, Name) and node.name not in self._expressions:
                try:
                    data.read.source.require_unambiguous(node.name)
                except EmfError as error:
                    errors.append(SpecError(error.cause, node.span, error.hint))
        return errors


def _declaring(table: Table, panel: Panel | None) -> Table:
    return table.with_panel(panel.keys, panel.step) if panel else table
