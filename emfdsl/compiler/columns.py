"""Terms as columns of numbers.

formulaic decides how each categorical factor is coded, so that the terms are of full rank. A Column
is only the recipe; its values are written straight into an estimator's workspace, on any rows.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import Labels, level_text
from emfdsl.data.resources import shortage
from emfdsl.errors import DataError, SpecError, listed
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.values import Basis, Factor, as_numbers, refuse_continuous
from emfdsl.language import limits
from emfdsl.language.nodes import Node, label
from emfdsl.language.terms import Term, Terms
from emfdsl.numerics.jit import Array, MatrixOut
from emfdsl.numerics.sums import gather
from emfdsl.numerics.threads import parallel_map


class Part(NamedTuple):
    node: Node
    choice: str | int | None = None  # a factor's level as printed, or a column of a basis


@dataclass(frozen=True)
class Column:
    """The product of its parts; with none, the intercept."""

    parts: tuple[Part, ...]
    name: str = field(compare=False)

    @classmethod
    def of(cls, node: Node) -> "Column":
        return cls((Part(node),), label(node))


INTERCEPT = Column((), "Intercept")


def fill(columns: Sequence[Column], sample: Sample) -> MatrixOut:
    """A fresh matrix, columns first, of their values on the sample."""
    scope, matrix = sample.scope, np.empty((len(columns), len(sample)))
    parts = {part for column in columns for part in column.parts}
    factors = {node: scope.labels(node) for node in {part.node for part in parts if isinstance(part.choice, str)}}
    codes = {node: sample.take(labels.codes.values) for node, labels in factors.items()}
    numbers = {part: _numbers(scope, part) for part in parts if part.node not in factors}

    def write(j: int) -> None:
        out = matrix[j]
        for position, part in enumerate(columns[j].parts):
            if isinstance(part.choice, str):
                values = codes[part.node] == factors[part.node].code_of_text.get(part.choice, -2)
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
    return (
        value.columns[part.choice]
        if isinstance(value, Basis) and isinstance(part.choice, int)
        else scope.numbers(part.node)
    )


def lay_out(terms: Terms, sample: Sample, constant_absorbed: bool = False) -> tuple[list[Column], list[str]]:
    """The terms' columns in written order, and notes on the terms that have none."""
    factors = {node: factor for node in terms.factors() if (factor := _as_factor(sample.scope, node))}
    choices = {node: _choices(sample, node, factors.get(node)) for node in terms.factors()}
    contrasted = frozenset(node for node, factor in factors.items() if not factor.always_omits_references)
    _refuse_too_crossed(terms.terms, contrasted)
    codings = _codings(tuple(terms.terms), contrasted, terms.intercept or constant_absorbed)
    columns = [INTERCEPT] if terms.intercept and not constant_absorbed else []
    notes = []
    for term, coding in zip(terms.terms, codings, strict=True):
        before = len(columns)
        for reduced_by_factor in coding:
            options = [choices[node][reduced] for node, reduced in reduced_by_factor.items()]
            _refuse_too_many(len(columns) + math.prod(map(len, options)), sample, term)
            for reversed_choice in itertools.product(*reversed(options)):  # the first factor varies fastest, as in R
                parts, names = zip(*reversed(reversed_choice), strict=True) if options else ((), ("Intercept",))
                columns.append(Column(parts, ":".join(names)))
        if len(columns) == before:
            notes.append(f"`{':'.join(map(label, term))}` dropped: it has no level to compare in the sample.")
    columns = list(dict.fromkeys(columns))
    _refuse_wider_than_long(columns, sample)
    return columns, notes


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
        strays = f", among them {listed(map(repr, texts[numbers.isna()]), 5)}" * bool(numbers.hasnans)
        hint = f"Convert it with pd.to_numeric(..., errors='coerce'), or write `C({node})` if these are categories."
        raise DataError(f"`{node}` holds numbers stored as text{strays}.", node.span, hint)


_Choices = list[tuple[Part, str]]


def _choices(sample: Sample, node: Node, factor: Factor | None) -> tuple[_Choices, _Choices]:
    """A factor's columns with their names: all of them, and those left once the reference is omitted."""
    if factor is None:
        value = sample.scope.value(node)
        count = len(value.columns) if isinstance(value, Basis) else 0
        numeric = [(Part(node, j), f"{node}[{j + 1}]") for j in range(count)] or [(Part(node), label(node))]
        return numeric, numeric
    refuse_continuous(labels := sample.labels(factor.labels), node, "Keep it numeric")
    present = labels.levels
    _refuse_too_many(len(present), sample, (node,))
    levels = [level_text(level) for level in present]
    if factor.references and not set(factor.references) & set(levels):
        cause = f"The reference level {listed(factor.references)} of `{factor.name}` is not in the sample."
        raise DataError(cause, node.span, "\n".join([*sample.notes(), f"The sample has {listed(levels)}."]))
    omitted = factor.references if factor.references or factor.always_omits_references else levels[:1]
    full = [(Part(node, level), f"{factor.name}[{level}]") for level in levels]
    reduced = [choice for choice in full if choice[0].choice not in omitted]
    return reduced if factor.always_omits_references else full, reduced


@functools.lru_cache(maxsize=8)  # each group of `by` asks again
def _codings(terms: tuple[Term, ...], contrasted: frozenset[Node], has_constant: bool) -> list[list[dict[Node, bool]]]:
    """For each term, the products that make it up: their factors, and whether each omits its reference."""
    if not contrasted:
        return [[dict.fromkeys(term, False)] for term in terms]
    from formulaic import ModelSpec, SimpleFormula
    from formulaic.parser.types import Factor as Lookup
    from formulaic.parser.types import Term as Product

    # formulaic sees stand-in names and values, and only ever looks them up: it is given nothing to evaluate.
    alias = {node: f"f{j}" for j, node in enumerate(dict.fromkeys(itertools.chain(*terms)))}
    stand_ins = pd.DataFrame(
        {alias[node]: pd.Categorical([0, 1]) if node in contrasted else [0.0, 1.0] for node in alias}
    )
    products = [Product([Lookup(alias[node], eval_method="lookup") for node in term]) for term in terms]
    constant = [Product([Lookup("1", eval_method="literal")])] * has_constant
    formula = SimpleFormula(constant + products)
    structure = ModelSpec(formula, na_action="ignore", output="numpy").get_model_matrix(stand_ins).model_spec.structure
    scoped = {entry.term: entry.scoped_terms for entry in structure or ()}
    codings = []
    for term, product in zip(terms, products, strict=True):
        reduced = [{each.factor.expr: each.reduced for each in part.factors} for part in scoped[product]]
        codings.append([{node: part[alias[node]] for node in term if alias[node] in part} for part in reduced])
    return codings


def _refuse_too_crossed(terms: Sequence[Term], contrasted: frozenset[Node]) -> None:
    """formulaic lists each term's lower-order products, and merges those that no earlier term has in cubic time."""
    hint = "Cross fewer, or absorb their cells: `y ~ x | a^b^c`."
    seen: set[frozenset[Node]] = set()
    listing = merging = 0
    for term in sorted(terms, key=len) if contrasted else ():
        crossed = contrasted.intersection(term)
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


def _refuse_wider_than_long(columns: Sequence[Column], sample: Sample) -> None:
    """The dummies of empty cells do not count, as they will be dropped."""
    if len(columns) <= max(len(sample), limits.WIDE_DESIGN):
        return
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


def _refuse_too_many(columns: int, sample: Sample, term: Term) -> None:
    held = sample.rows_at_once
    reason = f"The limit is {limits.COLUMNS:,} columns." if columns > limits.COLUMNS else shortage(columns * held)
    if reason:
        subject = f"With `{':'.join(map(str, term))}` the model is too large"
        raise DataError(
            f"{subject}: {columns:,} columns of {len(sample):,} rows. {reason}",
            term[0].span,
            "If it is continuous, keep it numeric. If it has many groups, absorb it: `y ~ x | firm`.",
        )
