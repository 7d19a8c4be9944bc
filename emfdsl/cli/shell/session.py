"""What the shell remembers: the data as it now stands, and each model with what it was fitted on."""

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path

from emfdsl.api.comparisons import Comparison
from emfdsl.api.fitting import Request, fit
from emfdsl.api.loading import data_named
from emfdsl.data.files import file_and_sheet
from emfdsl.data.table import Table, as_table
from emfdsl.errors import DataError, EmfError, suggestion
from emfdsl.language.nodes import Node, call
from emfdsl.report.saving import as_path, input_at, real_path
from emfdsl.results.result import Result
from emfdsl.results.results import Results

Fitted = Result | Results
PREDICTED = call("predict")  # the expression of a column that `predict` made, which no config file can compute


@dataclass(frozen=True)
class Step:
    """One `generate`, `replace` or `predict`."""

    name: str
    expression: Node  # with its fragments expanded
    panel: tuple[str, ...]  # the panel that it was computed on, if it needed one


@dataclass(frozen=True)
class Data:
    table: Table
    name: str
    origin: Path | str | None  # a file, an example's name, "" for no data, or None for a notebook's variable
    steps: tuple[Step, ...] = ()

    @classmethod
    def named(cls, name: str) -> "Data":
        found = data_named(name)
        return cls(as_table(found), name, found.absolute() if isinstance(found, Path) else name)


@dataclass(frozen=True, eq=False)
class Model:
    fitted: Fitted
    spec: str  # as typed
    data: Data
    define: dict[str, str]
    verbs: tuple[str, ...] = ()  # what was done to it after the fit
    is_named: bool = False  # by the user

    @property
    def results(self) -> list[Result]:
        return [self.fitted] if isinstance(self.fitted, Result) else list(self.fitted)


def results_of(chosen: dict[str, Model]) -> list[Result]:
    """Where one spec gave several results, their names gain the model's, to tell them from the others'."""
    return [
        result if len(chosen) == 1 or result is model.fitted else result.named(f"{name}: {result.name}")
        for name, model in chosen.items()
        for result in model.results
    ]


@dataclass(frozen=True)
class Output:
    """A table or figure that was written to a file."""

    kind: str
    models: dict[str, Model]
    options: dict[str, object]


@dataclass(frozen=True)
class Tested:
    """A test between models, and what it gave."""

    comparison: Comparison
    models: dict[str, Model]
    outcome: object


@dataclass
class Session:
    loaded: Data | None = None
    define: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)  # the latest last
    outputs: dict[Path, Output] = field(default_factory=dict)
    tests: dict[str, Tested] = field(default_factory=dict)
    inputs: set[Path] = field(default_factory=set)
    variables: dict[str, object] = field(default_factory=dict)  # a notebook's, for `use`
    has_ended: bool = False

    @property
    def data(self) -> Data:
        if self.loaded is None:
            raise DataError("No data is loaded.", mend="Write `use FILE`, or try an example: `use grunfeld`.")
        return self.loaded

    @property
    def columns(self) -> list[str]:
        return self.loaded.table.names if self.loaded else []

    def fit(self, spec: str) -> Model:
        needs_data = Request.of(spec, define=self.define).estimator.needs.data
        data = self.data if needs_data else Data(as_table({}), "", "")
        return Model(fit(spec, data.table, define=self.define), spec, data, dict(self.define))

    def keep(self, model: Model, name: str = "") -> Fitted:
        """Make it the last model. One without a name is given the next of fit1, fit2, ..."""
        is_named = bool(name)
        name = name or next(free for number in itertools.count(1) if (free := f"fit{number}") not in self.models)
        fitted = model.fitted.named(name) if isinstance(model.fitted, Result) else model.fitted
        self.models.pop(name, None)
        self.models[name] = replace(model, fitted=fitted, is_named=is_named)
        return fitted

    def keep_test(self, tested: Tested, name: str = "") -> object:
        """One without a name is called after its line: hausman_fe_re."""
        unnamed = str(tested.comparison).replace(" ", "_")
        self.tests.pop(unnamed, None)
        self.tests[name or unnamed] = tested
        return tested.outcome

    @property
    def last_name(self) -> str:
        if not self.models:
            raise EmfError("No model has been fitted yet.", mend="Type a spec first, such as `y ~ x`.")
        return next(reversed(self.models))

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise EmfError(f"There is no model `{name}`.", mend=suggestion(name, self.models, "models"))
        return self.models[name]

    def protect(self, data: Path | str) -> None:
        """Never write over this file."""
        self.inputs.add(real_path(file_and_sheet(as_path(data))[0]))

    def writable(self, file: str) -> Path:
        if not file:
            raise EmfError("The file's name is missing.")
        if source := input_at(path := real_path(file), self.inputs):
            cause = f"{source.name} holds data that you loaded, so it is not overwritten."
            raise EmfError(cause, mend=f"Choose another name than {file}.")
        return path
