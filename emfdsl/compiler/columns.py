"""Terms as columns of numbers.

`lay_out` settles a model's columns, from formulaic's `ModelSpec` of its factors' shapes. A `Column` holds no values:
`fill` writes those straight into an estimator's workspace, on the sample, on new rows or on a partition.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import AnySample, Sample, in_memory
from emfdsl.data.columns import Labels, level_text
from emfdsl.data.resources import shortage
from emfdsl.errors import DataError, SpecError, listed
from emfdsl.expressions.categorical import Choice, Contrast
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.values import Basis, Factor, as_numbers, refuse_continuous
from emfdsl.language import limits
from emfdsl.language.nodes import Node, label
from emfdsl.language.terms import Term, Terms
from emfdsl.numerics.jit import Array, MatrixOut
from emfdsl.numerics.sums import gather
from emfdsl.numerics.threads import parallel_map

if TYPE_CHECKING:  # formulaic is slow to import, and much can be done without it
    from emfdsl.compiler.model_spec import Recipe, Schema, Shape


_MOST_POLY_LEVELS = 26  # beyond degree 25, rounding spoils the polynomials


class TooManyColumnsError(DataError):
    """More than the limit, or than memory holds."""


class Part(NamedTuple):
    node: Node
    choice: Choice = None

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.choice, str | Contrast)


@dataclass(frozen=True)
class Column:
    """The product of its parts; with none, the intercept."""

    parts: tuple[Part, ...]
    name: str = field(compare=False)

    @classmethod
    def of(cls, node: Node) -> "Column":
        return cls((Part(node),), label(node))


INTERCEPT = Column((), "Intercept")


def lay_out(terms: Terms, sample: AnySample, constant_absorbed: bool = False) -> tuple[list[Column], list[str]]:
    """The terms' columns in written order, and notes on the terms that have none."""
    from emfdsl.compiler.model_spec import columns_of

    schema = schema_of(terms, sample, constant_absorbed)
    nodes = {shape.expression: node for shape, node in zip(schema.shapes, terms.factors(), strict=True)}
    recipes, counts = columns_of(schema)
    columns = [Column(parts_of(recipe, nodes), name) for name, recipe in recipes]
    _refuse_wider_than_long(columns, sample)
    empty = (":".join(map(label, term)) for term, count in zip(terms.terms, counts, strict=True) if not count)
    return columns, [f"`{term}` dropped: it has no level to compare in the sample." for term in empty]


def schema_of(terms: Terms, sample: AnySample, constant_absorbed: bool = False) -> "Schema":
    """The terms with their factors' kinds and levels, which is all that formulaic is told."""
    from emfdsl.compiler.model_spec import Schema

    shapes = {node: _shape(sample, node) for node in terms.factors()}
    _refuse_too_large(terms.terms, shapes, terms.intercept or constant_absorbed, sample)
    written = tuple(tuple(shapes[node].expression for node in term) for term in terms.terms)
    return Schema(tuple(shapes.values()), written, terms.intercept, constant_absorbed)


def parts_of(recipe: "Recipe", nodes: Mapping[str, Node]) -> tuple[Part, ...]:
    """A recipe holds texts, as it outlasts the spec whose nodes an error must point at."""
    return tuple(Part(nodes[expression], choice) for expression, choice in recipe)


def fill(columns: Sequence[Column], sample: Sample) -> MatrixOut:
    """A fresh matrix, columns first, of their values on the sample."""
    scope, matrix = sample.scope, np.empty((len(columns), len(sample)))
    parts = {part for column in columns for part in column.parts}
    factors = {node: scope.labels(node) for node in {part.node for part in parts if part.is_categorical}}
    codes = {node: sample.take(labels.codes.values) for node, labels in factors.items()}
    numbers = {part: _numbers(scope, part) for part in parts if part.node not in factors}

    @functools.cache
    def places(node: Node, levels: tuple[str, ...]) -> Array:
        """Of each row's level among these, or -1."""
        return np.append(pd.Index(levels).get_indexer(list(map(level_text, factors[node].levels))), -1)[codes[node]]

    def write(j: int) -> None:
        out = matrix[j]
        for position, part in enumerate(columns[j].parts):
            if isinstance(part.choice, str):
                values = codes[part.node] == factors[part.node].code_of_text.get(part.choice, -2)
            elif isinstance(part.choice, Contrast):
                values = np.append(part.choice.weights, 0.0)[places(part.node, part.choice.levels)]
            elif position == 0 and sample.rows is not None:
                gather(numbers[part], sample.rows, out)
                continue
            else:
                values = sample.take(numbers[part])
            np.multiply(out if position else 1.0, values, out=out)
        if not columns[j].parts:
            out[:] = 1.0

    parallel_map(write, range(len(columns)), matrix.size)
    return matrix


def _numbers(scope: Scope, part: Part) -> Array:
    value = scope.value(part.node)
    if isinstance(value, Basis) and isinstance(part.choice, int):
        return value.columns[part.choice]
    return scope.numbers(part.node)


def has_fitted_level(fitted: Sample, rows: Sample, node: Node) -> Array:
    """For each of the rows, whether the fitted sample has its level of the factor."""
    labels, known = rows.scope.labels(node), fitted.labels(fitted.scope.labels(node)).code_of_text
    return rows.take(labels.by_row(np.array([level_text(level) in known for level in labels.levels], bool), False))


def _shape(sample: AnySample, node: Node) -> "Shape":
    from emfdsl.compiler.model_spec import Shape

    expression, inputs = str(node), tuple(name for name in node.names() if name in sample.scope.table)
    if (factor := _as_factor(sample.scope, node)) is None:
        value = sample.scope.value(node)
        return Shape(expression, label(node), inputs, len(value.columns) if isinstance(value, Basis) else 0)
    labels = sample.skeleton.labels(factor.labels)
    refuse_continuous(labels, node, "Keep it numeric")
    _refuse_too_many(len(labels.levels), sample, (node,))
    levels = tuple(labels.code_of_text)
    if factor.references and not set(factor.references) & set(levels):
        cause = f"The reference level {listed(factor.references)} of `{factor.name}` is not in the sample."
        raise DataError(cause, node.span, "\n".join([*sample.notes(), f"The sample has {listed(levels)}."]))
    if factor.contrasts == "poly" and len(levels) > _MOST_POLY_LEVELS:
        cause = (
            f"`{factor.name}` has {len(levels):,} levels, and polynomial contrasts take at most {_MOST_POLY_LEVELS}."
        )
        raise DataError(cause, node.span, "Keep it numeric, as in `poly(x, 3)`, or choose other contrasts.")
    if factor.always_omits_references:
        return Shape(expression, factor.name, inputs, 0, levels, factor.references)
    return Shape(expression, factor.name, inputs, 0, levels, factor.references or levels[:1], factor.contrasts)


def _as_factor(scope: Scope, node: Node) -> Factor | None:
    value = scope.value(node)
    if not isinstance(value, Labels):
        return value if isinstance(value, Factor) else None
    if value.holds_dates:
        as_numbers(value, node)  # raises: a date could mean a trend or dummies
    _refuse_numbers_as_text(value, node)
    return Factor(value, label(node))


def _refuse_numbers_as_text(labels: Labels, node: Node) -> None:
    if labels.levels.dtype.kind in "biuf" or labels.ordered or len(labels.levels) < 10:
        return
    texts = pd.Series(labels.levels.astype(str))
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce")
    if numbers.notna().mean() > 0.7 and (numbers.hasnans or (numbers % 1 > 0).any()):
        strays = f", among them {listed(map(repr, texts[numbers.isna()]), 5)}" if numbers.hasnans else ""
        hint = f"Convert it with pd.to_numeric(..., errors='coerce'), or write `C({node})` if these are categories."
        raise DataError(f"`{node}` holds numbers stored as text{strays}.", node.span, hint)


def _refuse_too_large(
    terms: Sequence[Term], shapes: Mapping[Node, "Shape"], has_constant: bool, sample: AnySample
) -> None:
    """Before formulaic is asked. It lists each term's lower-order products, and merges the new ones in cubic time."""
    hint = "Cross fewer, or absorb their cells: `y ~ x | a^b^c`."
    sizes = {node: shape.reduced_size for node, shape in shapes.items()}
    seen: set[frozenset[Node]] = {frozenset()} if has_constant else set()
    listing = merging = 0
    columns = len(seen)
    for term in sorted(terms, key=len):
        crossed = [node for node in term if shapes[node].contrasts]
        limits.enforce(len(crossed), limits.CROSSED_FACTORS, "categorical variables in one term", term[0].span, hint)
        listing += 2 ** len(crossed)
        limits.enforce(listing, limits.PRODUCTS, "products of variables", term[0].span, hint)
        subsets = (subset for size in range(len(crossed) + 1) for subset in itertools.combinations(crossed, size))
        new = {frozenset(term).difference(subset) for subset in subsets} - seen
        seen |= new
        merging += len(new) ** 3
        if merging >= 2 * 8**limits.UNMARGINED_FACTORS:
            written = ":".join(map(str, term))
            cause = f"`{written}` crosses too many categorical variables without its lower-order terms."
            raise SpecError(cause, term[0].span, f"`{'*'.join(map(str, term))}` includes them. {hint}")
        columns += sum(math.prod(sizes[node] for node in product) for product in new)
        _refuse_too_many(columns, sample, term)


def _refuse_wider_than_long(columns: Sequence[Column], sample: AnySample) -> None:
    """The dummies of empty cells do not count, as they will be dropped."""
    if len(columns) <= max(len(sample), limits.WIDE_DESIGN):
        return
    sample = in_memory(sample)
    cells = [[part for part in column.parts if isinstance(part.choice, str)] for column in columns]
    factors = {node: sample.scope.labels(node) for node in {part.node for cell in cells for part in cell}}
    codes = {node: sample.take(labels.codes.values) for node, labels in factors.items()}

    def has_rows(cell: list[Part]) -> bool:
        rows = np.arange(len(sample))
        for node, level in cell:
            rows = rows[codes[node][rows] == factors[node].code_of_text[str(level)]]
        return len(rows) > 0

    if (count := sum(map(has_rows, cells))) > len(sample):
        raise DataError(
            f"The model is too large: {len(sample):,} rows cannot identify {count:,} columns.",
            columns[-1].parts[0].node.span if columns[-1].parts else None,
            "Use fewer terms, or absorb the categorical ones: `y ~ x | a^b^c`.",
        )


def _refuse_too_many(columns: int, sample: AnySample, term: Term) -> None:
    held = sample.rows_at_once
    reason = f"The limit is {limits.COLUMNS:,} columns." if columns > limits.COLUMNS else shortage(columns * held)
    if reason:
        subject = f"With `{':'.join(map(str, term))}` the model is too large"
        raise TooManyColumnsError(
            f"{subject}: {columns:,} columns of {len(sample):,} rows. {reason}",
            term[0].span,
            "If it is continuous, keep it numeric. If it has many groups, absorb it: `y ~ x | firm`.",
        )
