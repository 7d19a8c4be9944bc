"""Steps written as one text, and the named tables that a call from Python gives them."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from emfdsl import datasets
from emfdsl.compiler.derived import is_partitioned
from emfdsl.data.files import file_and_sheet
from emfdsl.data.table import Table, as_table, name_and_options
from emfdsl.errors import DataError, EmfError, SpecError, nearest
from emfdsl.expressions.records import Functions
from emfdsl.language.parser import refuse_crossings
from emfdsl.language.spec import Definitions
from emfdsl.language.steps import Append, Export, Generate, Join, Panel, Predict, lines_of, parse_step, source_in
from emfdsl.report.saving import as_path
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.steps.apply import Context, apply_step, names_in

NamedTables = Mapping[str, object]


@dataclass
class Catalogue:
    """The caller's `tables`: each a frame, a file, a model, or steps that start with `use`, built once."""

    given: NamedTables
    define: Definitions
    functions: Functions
    table_of_model: Callable[[Result | Results, str], Table] | None = None  # for `ff.portfolios`
    _made: dict[str, Table] = field(default_factory=dict)
    _building: list[str] = field(default_factory=list)
    _sources: list[object] = field(default_factory=list)  # of all the steps met so far

    def __post_init__(self) -> None:
        if not (isinstance(self.given, Mapping) and all(isinstance(name, str) for name in self.given)):
            raise SpecError("`tables` maps names to tables.", hint='Write tables={"links": links}.')
        if not (isinstance(self.functions, Mapping) and all(map(callable, self.functions.values()))):
            raise SpecError("`functions` maps names to functions.", hint='Write functions={"name": function}.')

    def table(self, data: object) -> Table:
        """Text is a named table, or else a file or an example, with any read options."""
        if not isinstance(data, str):
            return as_table(data)
        if data not in self._made:
            name, options = (data, "") if data in self.given else name_and_options(data)
            model, _, verb = name.partition(".")
            is_example = self._building[-1:] == [name] and name in datasets.NAMES  # as in `stocks = "use stocks"`
            if name in self.given and not is_example:
                self._made[data] = self._named(name, options)
            elif verb and isinstance(fitted := self.given.get(model), Result | Results) and self.table_of_model:
                self._made[data] = self.table_of_model(fitted, verb)
            else:
                return self._unnamed(data, name)
        return self._made[data]

    def _unnamed(self, source: str, name: str) -> Table:
        try:
            return as_table(source)
        except DataError as error:
            if not (self.given and name.isidentifier()) or os.path.lexists(name):
                raise
            meant = nearest(name, self.given.keys() - {name})
            hint = f"Did you mean `{meant}`?" if meant else f"`tables` has {', '.join(self.given)}. {error.hint}"
            raise DataError(f"There is no table `{name}`.", hint=hint) from None

    def _named(self, name: str, options: str) -> Table:
        if name in self._building:
            circle = " → ".join([*self._building[self._building.index(name) :], name])
            raise SpecError(f"`{name}` is made from itself: {circle}.", hint="Start one of them from a file.")
        value = self.given[name]
        lines = [line for _, line in lines_of(value)] if isinstance(value, str) else []
        source = source_in(lines[0]) if lines else ""
        if options:
            if len(lines) > 1 or not isinstance(value, str | os.PathLike):
                raise not_a_file(name)
            return as_table(with_options(source or os.fspath(value), options))
        self._building.append(name)
        try:
            if source:
                return self.run(str(value), None, name=name)
            return as_table(value) if isinstance(value, str) and value == name else self.table(value)
        finally:
            self._building.pop()

    def run(self, text: str, data: object, panel: Panel | None = None, name: str = "") -> Table:
        """Every line is parsed before any is applied. `name` is the table's, for errors."""
        lines = list(lines_of(text))
        first = lines.pop(0) if lines and source_in(lines[0][1]) else None
        if first and data is not None:
            raise SpecError("The steps start with `use`, and `data` is given too.", hint="Remove one of them.")
        if not first and data is None:
            raise DataError("The steps have no table to start from.", hint="Give `data`, or begin with `use FILE`.")
        steps = []
        for number, line in lines:
            with _at_line(number, line, name):
                if isinstance(step := parse_step(line, self.define), Predict):
                    raise SpecError("No model is known here.", hint="Add `result.predict()` to the frame in Python.")
                steps.append(step)
        source = source_in(first[1]) if first else data
        self._sources += [source, *(step.source for step in steps if isinstance(step, Join | Append))]
        with _at_line(*first, name) if first else contextlib.nullcontext():
            table = self.table(source)
        context = Context(self.functions, self.table, mentioned=names_in(steps))
        if any(isinstance(step, Export) for step in steps):
            sources = [*self._sources, *self.given.values()]
            frames = [as_table(each) for each in sources if not isinstance(each, str | os.PathLike | Result | Results)]
            context = replace(context, inputs=_files_among(sources), frames=frames)
        if panel:
            table = apply_step(panel, table, context)
        for (number, line), step in zip(lines, steps, strict=True):
            with _at_line(number, line, name):
                refuse_crossings(line, table.names)
                table = apply_step(step, table, context)
                # These columns are made now, so that a mistake shows on its own line.
                if isinstance(step, Generate) and not is_partitioned(table):
                    table.load([step.name])
                elif isinstance(step, Append):
                    table.load(table.names)
        return table


def _files_among(sources: Iterable[object]) -> list[Path]:
    """Those that exist, whether or not they have been opened yet."""
    texts = (os.fspath(each) for each in sources if isinstance(each, str | os.PathLike))
    names = (name_and_options(source_in(text.strip().partition("\n")[0]) or text)[0] for text in texts)
    return [path for name in names if name and os.path.lexists(path := file_and_sheet(as_path(name))[0])]


def with_options(source: str, options: str, folder: Path = Path()) -> str:
    """A file, which may have read options already, with these too."""
    return f"{source} {options}" if name_and_options(source, folder)[1] else f"{source}, {options}"


def not_a_file(name: str) -> DataError:
    return DataError(f"`{name}` is not a file, and only a file takes read options.", hint="Put them where it is read.")


@contextlib.contextmanager
def _at_line(number: int, line: str, table: str) -> Iterator[None]:
    try:
        yield
    except EmfError as error:
        place = f"Line {number} of `{table}`" if table else f"Line {number}"
        error.cause = f"{place}, `{' '.join(line.split())}`:\n{error.cause}"
        raise
