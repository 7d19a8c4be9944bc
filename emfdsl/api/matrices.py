"""A model's design matrices, for other libraries to fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from emfdsl.api.fitting import PanelKeys, Request, compiler_for, refuse_mixed_units
from emfdsl.compiler.columns import Column, TooManyColumnsError, fill, has_fitted_level, parts_of, schema_of
from emfdsl.compiler.compile import Compiler
from emfdsl.compiler.derived import is_partitioned, new_rows
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import Labels
from emfdsl.data.excerpt import Excerpt
from emfdsl.data.table import as_table
from emfdsl.errors import DataError, SpecError, listed
from emfdsl.estimators.iv.stages import instrumented_terms
from emfdsl.expressions.records import Functions, is_factor_call, subject_of, uses_clock
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.values import Factor
from emfdsl.language.nodes import Call, Node, call
from emfdsl.language.spec import Definitions, Spec
from emfdsl.language.terms import Term, Terms
from emfdsl.steps.script import NamedTables

if TYPE_CHECKING:
    from formulaic import ModelMatrices, ModelMatrix

    from emfdsl.compiler.model_spec import Recipe

_REGRESSIONS = ("ols", "pooled", "liml", "gmm", "logit", "probit", "poisson")  # which fit their columns as written


def design(
    spec: str | Spec,
    data: object,
    *,
    tables: NamedTables | None = None,
    panel: PanelKeys = None,
    define: Definitions | None = None,
    functions: Functions | None = None,
) -> "ModelMatrices":
    """The outcome `.lhs` and the regressors `.rhs` of one model, on its sample, as formulaic's `ModelMatrices`.

    Absorbed effects are written out in `.rhs`, as dummies. A spec that has them also gives `.instruments`, `.weights`
    and `.offset`. Each matrix's `model_spec.get_model_matrix(new)` makes the same columns from other rows.
    """
    from formulaic import ModelMatrices

    model = _only_design(Request.of(spec, panel, define), compiler_for(data, functions, tables, define))
    equation, sample = model.equation, model.sample
    exogenous, effects = equation.terms.terms, _effects_as_terms(model)
    has_constant = equation.terms.intercept or any(effect.intercept for effect in equation.effects)
    endogenous, instruments = instrumented_terms(equation) if equation.instruments else ((), ())

    def regressors(added: tuple[Term, ...]) -> "ModelMatrix":
        distinct: dict[frozenset[Node], Term] = {}
        for term in (*exogenous, *added, *effects):
            distinct.setdefault(frozenset(term), term)
        return _matrix(Terms(tuple(distinct.values()), has_constant), sample)

    matrices = {"lhs": _one_column(equation.outcome, sample), "rhs": regressors(endogenous)}
    if equation.instruments:
        matrices["instruments"] = regressors(instruments)
    for name, node in (("weights", model.settings.weights), ("offset", model.settings.offset)):
        if node:
            matrices[name] = _one_column(node, sample)
    return ModelMatrices(**matrices)


def _only_design(request: Request, compiler: Compiler) -> Design:
    spec, estimator = request.spec, request.estimator
    if estimator.name not in _REGRESSIONS:
        cause = f"`{estimator.name}` does not fit its columns as they are written, so it has no one design matrix."
        raise SpecError(cause, spec.span, f"Give a bare formula, or a model of {listed(_REGRESSIONS)}.")
    if by := request.settings.by:
        hint = "Remove `by`, or choose one group with `where`."
        raise SpecError(f"With `by({by})` each group has a design of its own.", by.span, hint)
    if is_partitioned(compiler.table):
        raise DataError("A design matrix is held in memory, and this table is partitioned.", hint="Call `.compute()`.")
    designs = compiler.designs(spec, request.settings, estimator.needs)
    first = next(designs)
    if next(designs, None):
        raise SpecError("This spec describes several models.", spec.span, "Ask for the design of one at a time.")
    assert isinstance(first, Design)
    refuse_mixed_units(first, compiler.table)
    return first


def _effects_as_terms(model: Design) -> list[Term]:
    """A factor that is also among the terms keeps its coding there, or its dummies would come twice."""
    own, terms = model.equation.terms, list[Term]()
    factors = (node for node in own.factors() if isinstance(model.scope.value(node), Labels | Factor))
    written = {subject_of(node) if is_factor_call(node) else node: node for node in factors}
    for effect in model.equation.effects:
        cells = tuple(written.get(key) or call("C", key, span=key.span) for key in effect.grouping.keys)
        for slope in (each for each in effect.slopes if any(each in term and len(term) > 1 for term in own.terms)):
            cause = (
                f"`{slope}` has absorbed slopes and is interacted too, so the interactions would change their meaning."
            )
            raise SpecError(cause, slope.span, f"Write the slopes as a term: `{':'.join(map(str, (*cells, slope)))}`.")
        if effect.intercept:
            terms.append(cells)
        terms += [(*cells, slope) for slope in effect.slopes]
    return terms


def _one_column(node: Node, sample: Sample) -> "ModelMatrix":
    sample.scope.numbers(node)  # raises for text, which would become dummies
    return _matrix(Terms(((node,),), intercept=False), sample)


def _matrix(terms: Terms, sample: Sample) -> "ModelMatrix":
    from emfdsl.compiler.model_spec import writing_spec

    try:
        schema = schema_of(terms, sample)
    except TooManyColumnsError as error:
        hint = "A design matrix has a dummy for every level, even of an absorbed effect. Leave out the largest factor."
        raise DataError(error.cause, error.span, hint) from None
    return writing_spec(schema, _Writer(sample, terms.factors())).get_model_matrix(sample)


@dataclass(frozen=True, eq=False)
class _Writer:
    """Writes a ModelSpec's columns on the model's sample, or on new data as `predict` reads it."""

    fitted: Sample
    nodes: Sequence[Node]

    def __call__(self, recipes: Sequence["Recipe"], data: object) -> tuple[np.ndarray, pd.Index]:
        by_expression = {str(node): node for node in self.nodes}
        columns = [Column(parts_of(recipe, by_expression), "") for recipe in recipes]
        if data is self.fitted:
            return fill(columns, self.fitted).T, self.fitted.scope.table.index[self.fitted.positions]
        table = as_table(data)
        rows = new_rows(self.fitted.scope, table, list({part.node: None for each in columns for part in each.parts}))
        matrix = fill(columns, rows)
        for node in {part.node for column in columns for part in column.parts if part.is_categorical}:
            using = np.array([any(part.node == node for part in column.parts) for column in columns])
            matrix[np.ix_(using, ~has_fitted_level(self.fitted, rows, node))] = np.nan
        return matrix.T, table.index

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves out the columns and functions that the matrix does not use."""
        scope, nodes = self.fitted.scope, list(self.nodes)
        has_panel = any(map(uses_clock, nodes))
        nodes += scope.panel_keys if has_panel else ()
        nodes += [scope.plan.where] if scope.plan.where else ()
        used = {name for node in nodes for name in node.names()}
        called = {each.name for node in nodes for each in node.walk() if isinstance(each, Call)}
        functions = {name: function for name, function in scope.plan.functions.items() if name in called}
        kept = Scope(Excerpt.of(scope.table, used, used, has_panel), replace(scope.plan, functions=functions))
        return _Writer, (Sample(kept, self.fitted.rows), self.nodes)

    def __deepcopy__(self, memo: object) -> "_Writer":
        return self
