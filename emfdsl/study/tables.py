"""A study's tables: each file opened once, then joined, declared a panel and given its derived columns.

Every unknown column and function in an expression, found without reading any rows."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from emfdsl.compiler.compile import Compiler
from emfdsl.compiler.derived import with_column
from emfdsl.data.files import file_and_sheet
from emfdsl.data.join import Join, Side
from emfdsl.data.table import Table, as_table, data_named, name_and_options
from emfdsl.errors import EmfError, SpecError, nearest
from emfdsl.expressions.records import FUNCTIONS, Functions, check_call, record_of
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Call, Keyword, Name, Node, Operation
from emfdsl.language.options import Settings
from emfdsl.language.parser import parse_expression, refuse_crossings_around
from emfdsl.language.spec import Spec, expand
from emfdsl.language.terms import Grouping
from emfdsl.report.saving import as_path, real_path
from emfdsl.study.document import Entry
from emfdsl.study.study import DataFile, Study, panel_keys


def expressions_in(spec: Spec, settings: Settings) -> list[Node]:
    own = [value for each in settings.own.values() for value in (each if isinstance(each, tuple) else (each,))]
    values = [settings.weights, settings.offset, settings.where, settings.by, *settings.errors.clusters, *own]
    return [
        *(part for formula in spec.formulas for part in formula.parts().values()),
        *(value for value in values if isinstance(value, Node)),
        *(key for value in values if isinstance(value, Grouping) for key in value.keys),
    ]


def references(nodes: Iterable[Node]) -> Iterator[Name | Call]:
    """The columns and the calls."""
    for node in nodes:
        if isinstance(node, Name | Call):
            yield node
        if isinstance(node, Operation) and node.operators[-1] in ("in", "not in"):
            yield from references(node.operands[:-1])
        else:
            words = record_of(node).words
            children = node.children[:1] if "ref" in record_of(node).parameters[1:2] else node.children
            yield from references(each for each in children if not (isinstance(each, Keyword) and each.name in words))


def unknown_names(nodes: Iterable[Node], scope: Scope | None, functions: list[str]) -> Iterator[EmfError]:
    """Without a scope, only the functions can be checked."""
    nodes = list(nodes)
    try:
        refuse_crossings_around(references(nodes), scope.table.names if scope else ())
    except EmfError as error:
        yield error
    levels = _possible_levels(nodes, scope.table.names if scope else [])
    for node in dict.fromkeys(references(nodes)):
        try:
            if isinstance(node, Call):
                check_call(node, functions)
                if node.name not in functions and (known := FUNCTIONS.get(node.name)):
                    known.bind(node)
            elif scope and node not in levels:
                scope.existing(node)
        except EmfError as error:
            yield error


def _possible_levels(nodes: list[Node], columns: list[str]) -> set[Node]:
    """In `industry == banks` only the rows can tell a level from a mistake, unless it misspells a column."""
    tests = (part for node in nodes for part in node.walk() if isinstance(part, Operation))
    words = (test.operands[1] for test in tests if test.operators in (("==",), ("!=",)))
    return {word for word in words if isinstance(word, Name) and not nearest(word.name, columns)}


Fault = tuple[Entry, EmfError]


@dataclass(frozen=True, eq=False)
class Data:
    compiler: Compiler
    read: Table  # before any column is derived
    panel: tuple[str, ...]

    @property
    def table(self) -> Table:
        return self.compiler.table


class Tables:
    def __init__(self, config: Study, functions: Functions) -> None:
        self._config, self._functions = config, functions
        self._files: dict[tuple[Path, str], Table] = {}
        self._joined: dict[tuple[DataFile, ...], Table] = {}
        self._data: dict[tuple[Table, tuple[str, ...]], Data] = {}
        self._expressions: dict[str, tuple[Node, ...]] = {}
        self._lacking: dict[str, list[EmfError]] = {}  # for each derived column, why no table so far can have it
        for name, entry in config.columns.items():
            with entry.reporting():
                self._expressions[name] = expand([parse_expression(entry.value)], config.define)

    def data(self, files: tuple[DataFile, ...], panel: Entry | None, faults: list[Fault]) -> Data | None:
        """None, with the reasons added to `faults`, if it cannot be had."""
        if (read := self._join(files, faults)) is None:
            return None
        keys = panel_keys(panel)
        if panel is None:  # the study's panel holds for other data only if that has its columns
            keys = panel_keys(self._config.panel)
            keys = keys if all(key in read or key in self._expressions for key in keys) else ()
        if (read, keys) not in self._data:
            table = self._derived(read.with_panel(keys) if keys else read)
            self._data[read, keys] = Data(Compiler(table, self._functions), read, keys)
        data = self._data[read, keys]
        if panel:
            faults += [(panel, error) for error in unknown_names(map(Name, keys), Scope(data.table), [])]
        return data

    def report_columns(self) -> None:
        """A derived column is an error only if no table can have it."""
        for name, errors in self._lacking.items():
            for error in self.without_echoes(errors, before=name):
                self._config.columns[name].report(error)

    def without_echoes(self, errors: list[EmfError], before: str | None = None) -> list[EmfError]:
        """Leaves out each use of a derived column whose own error is reported."""
        earlier = takewhile(lambda name: name != before, self._config.columns)
        broken = {name for name in earlier if name not in self._expressions or self._lacking.get(name)}
        return [each for each in errors if not ((span := each.span) and span.text[span.start : span.end] in broken)]

    def _join(self, files: tuple[DataFile, ...], faults: list[Fault]) -> Table | None:
        if files in self._joined:
            return self._joined[files]
        sides = [side for file in files if (side := self._open(file, faults))]
        if len(sides) < len(files):
            return None
        left = sides[0]
        for file, right in zip(files[1:], sides[1:], strict=True):
            try:
                join = Join(left, right, dict(file.on), file.only_matched)
            except EmfError as error:
                faults.append((file.entry, error))
                return None
            left = Side(Table(join, left.table.declared_panel), left.file, left.prefix)
        self._joined[files] = left.table
        return left.table

    def _open(self, file: DataFile, faults: list[Fault]) -> Side | None:
        if not file.name:  # reported when it was read
            return None
        folder = self._config.document.path.parent
        name, options = name_and_options(file.name, folder)
        path = real_path(folder / as_path(name))
        try:
            if (path, options) not in self._files:
                self._files[path, options] = as_table(data_named(file.name, folder))
        except EmfError as error:
            faults.append((file.entry, error))
            return None
        name = Path(name).name
        stem = re.sub(r"\W+", "_", file_and_sheet(path)[1]) or name.partition(".")[0]
        return Side(self._files[path, options], name, file.prefix or stem)

    def _derived(self, table: Table) -> Table:
        for name, nodes in self._expressions.items():
            errors = list(unknown_names(nodes, Scope(table), list(self._functions)))
            if errors:
                self._lacking.setdefault(name, errors)
            else:
                self._lacking[name] = []
                table = with_column(table, name, self._config.columns[name].value, self._config.define, self._functions)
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
