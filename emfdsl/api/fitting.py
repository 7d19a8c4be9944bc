"""From a spec and a table to results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import cast

from emfdsl.api.verbs import table_of_model
from emfdsl.compiler.compile import Compiler
from emfdsl.compiler.derived import definitions_of, is_partitioned
from emfdsl.compiler.design import Design
from emfdsl.compiler.returns import Library, refuse_mixed_excess_returns
from emfdsl.compiler.sample import Sample
from emfdsl.data.table import Table
from emfdsl.errors import DataError, EmfError, EstimationError, SpecError
from emfdsl.estimators import Estimator, estimator_for
from emfdsl.expressions.records import Functions
from emfdsl.language.multiples import lists_models
from emfdsl.language.nodes import Name, label
from emfdsl.language.options import Settings
from emfdsl.language.spec import Definitions, Spec, parse
from emfdsl.language.steps import Panel
from emfdsl.numerics.threads import parallel_map, serial_blas
from emfdsl.results.result import Result
from emfdsl.results.results import Fitted, Results
from emfdsl.steps.script import Catalogue, NamedTables

PanelKeys = str | Sequence[str] | None
_Skipped = tuple[str, EmfError]  # a group of `by`, and why it has no model


@dataclass(frozen=True)
class Request:
    """A spec that has passed every check that needs no data."""

    spec: Spec
    estimator: Estimator
    settings: Settings
    facts: dict[str, str]  # what the estimator says of the spec

    @classmethod
    def of(cls, spec: str | Spec, panel: PanelKeys | Panel = None, define: Definitions | None = None) -> "Request":
        parsed = parse(spec, define or {})
        estimator = estimator_for(parsed)
        if panel and estimator.needs.data and not any(option.name in ("panel", "time") for option in parsed.options):
            parsed = parsed.with_options([*parsed.options, Panel.given(panel).as_option()])
        settings = estimator.settings(parsed)
        return cls(parsed, estimator, settings, estimator.describe(parsed, settings) if estimator.describe else {})

    @serial_blas()
    def fit(self, compiler: Compiler) -> Result | Results:
        try:
            if is_partitioned(compiler.table) and self.estimator.needs.data:
                from emfdsl.partitioned import fitting  # which imports Dask

                return fitting.fit(self._fit, self.estimator, self.spec, compiler)
            return self._fit(compiler)
        except SpecError as error:
            raise _offering_backticks(error, compiler.table.names) from None

    def _fit(self, compiler: Compiler, result_of: Callable[[Design], Result] | None = None) -> Result | Results:
        def attempt(design: Design | _Skipped) -> Result | _Skipped:
            if not isinstance(design, Design):
                return design
            refuse_mixed_units(design, compiler.table)
            try:
                return (result_of or self._result_of)(design)
            except (DataError, EstimationError) as error:
                if self.settings.by is None:
                    raise
                return design.group, error  # one thin group does not cost the others their results

        designs = compiler.designs(self.spec, self.settings, self.estimator.needs)
        # The first model makes what the others share.
        found = [attempt(each) for each in islice(designs, 1 if self.estimator.spreads_groups else None)]
        found += parallel_map(attempt, designs, math.inf)
        results = [each for each in found if isinstance(each, Result)]
        skipped = [each for each in found if not isinstance(each, Result)]
        if not results:
            group, first = skipped[0]
            raise type(first)(
                f"No group of `{self.settings.by}` could be fitted. In {group}: {first.cause}", first.span, first.hint
            )
        if (
            len(results) == 1
            and not self.settings.by
            and not lists_models(self.spec, not self.estimator.needs.joint_outcomes)
        ):
            return results[0]
        notes = (f"No model for {self.settings.by} = {group}: {error.cause}" for group, error in skipped)
        return Results(_named(results), dict.fromkeys(notes))

    def _result_of(self, design: Design) -> Result:
        return Result.of(design, self.estimator.estimate(design), self.estimator.options)


def refuse_mixed_units(design: Design, table: Table) -> None:
    """Refuse a rate in percent that is taken from a return in decimals, in the spec or in a derived column."""
    nodes = [node for equation in design.equations for node in (equation.outcome, *equation.variables())]
    options = () if design.data else design.spec.options  # an event study's are of the events
    nodes += [node for option in options if option.name != "where" for node in option.children]
    used, replaced = {name for node in nodes for name in node.names()}, set[str]()
    definitions = definitions_of(table)[1]
    for name, node in reversed(definitions):
        is_used = name in used and name not in replaced
        replaced.add(name)
        if is_used and replaced.isdisjoint(node.names()):
            nodes.append(node)
            used.update(node.names())
    library = Library(definitions)
    refuse_mixed_excess_returns(Sample(design.data) if design.data else design.any_sample, nodes, library)
    if (
        options and design.settings.where and isinstance(design.any_sample, Sample)
    ):  # on all the rows that it chooses among
        refuse_mixed_excess_returns(Sample(design.scope), [design.settings.where], library)


def _offering_backticks(error: SpecError, columns: list[str]) -> SpecError:
    """If the fault lies within a column's name, such as Mkt-RF, then that column was meant."""
    for name in columns:
        if error.span and str(Name(name)) != name:
            text, start, end = error.span
            place = text.find(name, max(0, end - len(name)), start + len(name))
            if place >= 0 and text[place - 1 : place] != "`":
                return SpecError(
                    error.cause, error.span, f"A name with signs or spaces goes in backticks: {Name(name)}."
                )
    return error


def _named(results: list[Result]) -> list[Result]:
    """Each is named by what sets it apart: its group, and its outcome or else its whole formula."""
    formulas = list(dict.fromkeys(result.spec.formulas for result in results))
    outcomes_differ = len({each[0].outcome for each in formulas}) == len(formulas)
    named = []
    for result in results:
        model = label(result.spec.formulas[0].outcome) if outcomes_differ else ", ".join(map(str, result.spec.formulas))
        parts = [result.design.group, model if len(formulas) > 1 or not result.design.group else ""]
        named.append(result.named(": ".join(filter(None, parts))))
    return named


def compiler_for(
    data: object, functions: Functions | None, tables: NamedTables | None = None, define: Definitions | None = None
) -> Compiler:
    catalogue = Catalogue({} if tables is None else tables, define or {}, functions or {}, table_of_model)
    return Compiler(catalogue.table(data), dict(catalogue.functions), catalogue.table)


def fit(
    spec: str | Spec,
    data: object = None,
    *,
    tables: NamedTables | None = None,
    panel: PanelKeys = None,
    define: Definitions | None = None,
    functions: Functions | None = None,
) -> Fitted:
    """Fit the model that `spec` describes; where it describes several, return them all as `Results`.

    `data` is a pandas, Polars, Arrow or Dask table, the path of a file or of a Parquet folder, or the name of an
    example table or of one of `tables`, which are as in `prepare`. `panel` is (entity, time), or a lone series' time,
    and may end in "step=month". `define` gives the spec's `@fragments`, and `functions` the functions of your own that
    it calls. `power` with no formula needs no data.
    """
    request = Request.of(spec, panel, define)
    compiler = compiler_for(
        {} if data is None and not request.estimator.needs.data else data, functions, tables, define
    )
    try:
        return cast(Fitted, request.fit(compiler))
    finally:
        compiler.shared.clear()
