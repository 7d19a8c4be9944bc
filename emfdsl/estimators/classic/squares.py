"""Each term's sum of squares, as a linear hypothesis about a regression's coefficients."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, Part, fill, lay_out
from emfdsl.compiler.sample import Sample
from emfdsl.language import limits
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Grouping, Term, Terms
from emfdsl.numerics.jit import ONES, Array, Matrix
from emfdsl.numerics.least_squares import independent_columns, measure


def columns_by_term(terms: Sequence[Term], sample: Sample) -> dict[Term, list[Column]]:
    """Main effects first, as in R. A term's columns are those that it adds to the terms before it."""
    hint = "Cross fewer factors; `(a + b + c)^2` stops at pairs."
    limits.enforce(len(terms), limits.ANOVA_TERMS, "terms to test", terms[-1][0].span, hint)
    ordered, seen, found = tuple(sorted(terms, key=len)), {INTERCEPT}, {}
    for count, term in enumerate(ordered, 1):
        columns, _ = lay_out(Terms(ordered[:count], intercept=True), sample)
        found[term] = [column for column in columns if column not in seen]
        seen.update(columns)
    return found


def hypotheses(by_term: dict[Term, list[Column]], slopes: list[Column], sample: Sample, kind: int) -> list[Matrix]:
    """For each term, a matrix with a row for each degree of freedom.

    Its product with the coefficients of `slopes` is the fit's coordinates in an orthonormal basis of what the term adds
    to those it is adjusted for. Their squares add up to the term's sum of squares.
    """
    columns = list(itertools.chain(*by_term.values()))
    matrix = fill(columns, sample)
    if kind == 3:
        matrix = np.concatenate([matrix, *(_sum_coded(own, sample) for own in by_term.values())])
    negligible = measure(matrix, ONES, centre=True).negligible()  # centring takes out the intercept
    triangle = np.asarray(np.linalg.qr(matrix.T, mode="r"))  # the same lengths and angles, in few rows
    numbers = itertools.count(len(matrix) - len(columns))
    places = {term: [next(numbers) for _ in own] for term, own in by_term.items()}
    fitted = triangle[:, [columns.index(column) for column in slopes]]
    found = []
    for term, own in places.items():
        before = [place for other in _adjusted_for(term, list(by_term), kind) for place in places[other]]
        found.append(_added_directions(triangle, before, own, negligible).T @ fitted)
    return found


def _adjusted_for(term: Term, terms: list[Term], kind: int) -> list[Term]:
    if kind == 1:
        return terms[: terms.index(term)]
    return [other for other in terms if other != term and (kind == 3 or not set(term) < set(other))]


def _added_directions(triangle: Matrix, before: list[int], own: list[int], negligible: Array) -> Matrix:
    both = np.array(before + own, int)
    kept = np.array(independent_columns(triangle[:, both], negligible[both]), int)
    return np.linalg.qr(triangle[:, both[kept]])[0][:, kept >= len(before)]


def _sum_coded(columns: list[Column], sample: Sample) -> Matrix:
    """One term's columns, with each factor that omits a level coded to sum to zero over its levels."""
    levels: dict[tuple[tuple[Node, ...], Node], set[object]] = defaultdict(set)
    for column in columns:
        for part in column.parts:
            levels[_nodes(column), part.node].add(part.choice)

    def coded(column: Column, part: Part) -> Array:
        values = fill([Column((part,), "")], sample)[0]
        count = sample.codes(Grouping((part.node,))).count if isinstance(part.choice, str) else 0
        return values - 1 / count if len(levels[_nodes(column), part.node]) < count else values

    products = [np.prod([coded(column, part) for part in column.parts], axis=0) for column in columns]
    return np.reshape(products, (len(columns), len(sample)))


def _nodes(column: Column) -> tuple[Node, ...]:
    return tuple(part.node for part in column.parts)
