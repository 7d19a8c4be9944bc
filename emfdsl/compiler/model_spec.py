"""formulaic's `ModelSpec` of a model, which decides its columns, their names and their order.

formulaic is given each factor's shape, to look up by name. It sees no rows, and has nothing to evaluate. Where it
would multiply columns of numbers it multiplies recipes, so its matrix says how to make each column on any rows.
"""

# mypy: disable-error-code="misc, untyped-decorator"

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec, SimpleFormula
from formulaic.materializers import FormulaMaterializer, NAAction
from formulaic.parser.types import Factor, Term
from formulaic.transforms.contrasts import ContrastsRegistry, ContrastsState, TreatmentContrasts
from formulaic.utils.variables import Variable

from emfdsl.errors import DataError, counted
from emfdsl.expressions.categorical import Choice, Contrast


class Shape(NamedTuple):
    """All that decides the columns of one factor, which is any of the expressions that a term multiplies."""

    expression: str
    name: str  # in the names of its columns
    inputs: tuple[str, ...]  # the table's columns that it reads
    basis_size: int = 0
    levels: tuple[str, ...] = ()  # those in the sample, as printed
    references: tuple[str, ...] = ()
    contrasts: str = ""  # empty if its columns are the same in every term

    @property
    def reduced_size(self) -> int:
        """Its columns, without those of the references."""
        return len(set(self.levels).difference(self.references)) if self.levels else self.basis_size or 1


class Recipe(tuple[tuple[str, Choice], ...]):
    """A column, as the product of one column from each of some factors, which go by their expressions."""

    def __mul__(self, other: "Recipe") -> "Recipe":  # type: ignore[override]
        return Recipe(self + other)

    def __rmul__(self, scale: object) -> "Recipe":
        return self  # no term has a scale but 1


Writer = Callable[[Sequence[Recipe], Any], tuple[np.ndarray, pd.Index]]  # from data, the matrix and its rows' index


class Schema(NamedTuple):
    """All that decides a model's columns."""

    shapes: tuple[Shape, ...]
    terms: tuple[tuple[str, ...], ...]  # of the factors' expressions
    intercept: bool
    constant_absorbed: bool


def columns_of(schema: Schema) -> tuple[list[tuple[str, Recipe]], list[int]]:
    """Each column's name and recipe, and the count of columns in each term.

    The ModelSpec is made with blanks for the levels, so that the groups of `by` share one whatever theirs are called.
    """
    spec, recipes = _remembered(schema._replace(shapes=tuple(map(_with_blanks, itertools.count(), schema.shapes))))
    levels = [shape.levels for shape in schema.shapes]
    levels_of = {shape.expression: shape.levels for shape in schema.shapes}

    def filled_in(expression: str, choice: Choice) -> tuple[str, Choice]:
        if isinstance(choice, Contrast):
            return expression, Contrast(choice.name.format(levels), levels_of[expression], choice.weights)
        return expression, choice.format(levels) if isinstance(choice, str) else choice

    columns = [
        (name.format(levels), Recipe(itertools.starmap(filled_in, recipe)))
        for name, recipe in zip(spec.column_names, recipes, strict=True)
    ]
    return columns, [len(entry.columns) for entry in spec.structure or () if entry.term.degree]


def _with_blanks(number: int, shape: Shape) -> Shape:
    blanks = {level: f"{{0[{number}][{place}]}}" for place, level in enumerate(shape.levels)}
    references = tuple(blanks[level] for level in shape.references if level in blanks)
    return shape._replace(name=_escaped(shape.name), levels=tuple(blanks.values()), references=references)


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def writing_spec(schema: Schema, write: Writer) -> ModelSpec:
    """The ModelSpec that users are given, whose `get_model_matrix` has the columns written out on any data."""
    return _model_spec(schema)[0].update(materializer_params={"shapes": schema.shapes, "write": write})


def _model_spec(schema: Schema) -> tuple[ModelSpec, list[Recipe]]:
    """With the recipe of each of its columns."""
    shapes, terms, intercept, constant_absorbed = schema
    written = [Term(Factor(expression, eval_method="lookup") for expression in term) for term in terms]
    constant = [Term([Factor("1", eval_method="literal")])] if intercept or constant_absorbed else []
    # As in R, lower orders are coded first. The terms then return to the order in which they were written.
    by_degree = ModelSpec(SimpleFormula(constant + written, _ordering="degree"), na_action="ignore")
    recipes = Materializer(None, shapes=shapes).get_model_matrix(by_degree)
    coded = recipes.model_spec
    kept = written if constant_absorbed else constant + written
    spec = coded.subset(SimpleFormula(kept, _ordering="none"))
    return spec, [recipes[place] for term in kept for place in coded.term_indices[term]]


_remembered = functools.lru_cache(maxsize=256)(_model_spec)


class Materializer(FormulaMaterializer):
    """Makes a matrix of recipes from `shapes`. Given `write` too, it has them written out on its data."""

    REGISTER_NAME = "emfdsl"
    REGISTER_OUTPUTS = ("pandas", "numpy")

    @FormulaMaterializer.override
    def _init(self) -> None:
        self._shapes: dict[str, Shape] = {shape.expression: shape for shape in self.params["shapes"]}

    @FormulaMaterializer.override
    def _lookup(self, name: str) -> tuple[Any, set[Variable]]:
        shape = self._shapes[name]
        kind, encoder = "categorical" if shape.levels else "numerical", functools.partial(_encoded, shape)
        values = FactorValues(shape, kind=kind, spans_intercept=bool(shape.contrasts), encoder=encoder)
        return values, {Variable(column, roles=["value"], source="data") for column in shape.inputs}

    @FormulaMaterializer.override
    def _check_for_nulls(self, name: str, values: Any, na_action: NAAction, drop_rows: set[int]) -> None:
        """A shape has none. The rows are checked once they are written."""

    @FormulaMaterializer.override
    def _encode_constant(self, value: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any) -> Recipe:
        return Recipe()

    @FormulaMaterializer.override
    def _combine_columns(self, cols: Sequence[tuple[str, Any]], spec: ModelSpec, drop_rows: Sequence[int]) -> Any:
        recipes = [recipe for _, recipe in cols]
        if "write" not in self.params:
            return recipes
        matrix, index = self.params["write"](recipes, self.data)
        if spec.na_action != NAAction.IGNORE and (is_missing := np.isnan(matrix).any(axis=1)).any():
            if spec.na_action == NAAction.RAISE:
                raise DataError(
                    f"{counted(int(is_missing.sum()), 'row')} of the data lack a value that the model needs."
                )
            drop_rows = sorted({*drop_rows, *np.flatnonzero(is_missing).tolist()})
        if drop_rows:
            matrix, index = np.delete(matrix, drop_rows, axis=0), index.delete(drop_rows)
        return matrix if spec.output == "numpy" else pd.DataFrame(matrix, index, [name for name, _ in cols], copy=False)

    # formulaic asks for these only of a factor that brings no encoder.
    _encode_categorical = _encode_numerical = None


def _encoded(shape: Shape, values: Any, reduced_rank: bool, encoder_state: dict[str, Any], **_: Any) -> FactorValues:
    """The factor's columns, by the endings of their names."""
    choices: dict[str, Choice]
    if shape.contrasts:
        choices = _contrasted(shape, reduced_rank, encoder_state)
    elif shape.levels:
        choices = {f"[{level}]": level for level in shape.levels if level not in shape.references}
    elif shape.basis_size:
        choices = {f"[{place + 1}]": place for place in range(shape.basis_size)}
    else:
        choices = {"": None}
    recipes = {ending: Recipe([(shape.expression, choice)]) for ending, choice in choices.items()}
    return FactorValues(recipes, format=_escaped(shape.name) + "{field}")


def _contrasted(shape: Shape, reduced_rank: bool, encoder_state: dict[str, Any]) -> dict[str, Choice]:
    levels, is_treatment = list(shape.levels), shape.contrasts == "treatment"
    contrasts = TreatmentContrasts(*shape.references) if is_treatment else getattr(ContrastsRegistry, shape.contrasts)()
    encoder_state.update(categories=levels, contrasts=ContrastsState(contrasts, levels))
    fields = contrasts.get_coding_column_names(levels, reduced_rank)
    if is_treatment or not reduced_rank or not fields:
        return {f"[{level}]": level for level in fields}
    endings = [contrasts.get_factor_format(levels).format(name="", field=field) for field in fields]
    weights = contrasts.get_coding_matrix(levels).to_numpy().T
    return {ending: Contrast(ending, shape.levels, each) for ending, each in zip(endings, weights, strict=True)}
