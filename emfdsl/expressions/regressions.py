"""Least squares as a function: an aggregate whose state is the cross-products of a formula's columns."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from emfdsl.data.columns import Labels
from emfdsl.errors import SpecError, listed
from emfdsl.expressions.aggregates import aggregate, fewest_values, statistics_by_row, window_length, window_of
from emfdsl.expressions.records import Arguments, function
from emfdsl.expressions.scope import Invocation
from emfdsl.expressions.values import Basis, Factor, Value
from emfdsl.language.arguments import as_integer, as_name
from emfdsl.language.multiples import is_formula
from emfdsl.language.nodes import Dot, Name, Node, is_call
from emfdsl.language.terms import Term, Terms, Vocabulary, expand_terms
from emfdsl.numerics.aggregates import REGRESSION, THROUGH_ORIGIN, Reduction
from emfdsl.numerics.jit import Floats
from emfdsl.numerics.timeline import Window, fewest_periods


def _formula(call: Invocation) -> tuple[Node, Terms]:
    node = call.arguments["formula"]
    if not is_formula(node):
        hint = "It reads `y ~ x1 + x2`, with no effects or instruments. For a regression in each group, add `by=`."
        raise SpecError(f"`{call.node.name}` takes a least-squares formula, and `{node}` is not one.", node.span, hint)
    for part in (part for part in node.walk() if isinstance(part, Dot) or is_call(part, "cols")):
        raise SpecError(f"`{part}` cannot stand in the formula of `{call.node.name}`.", part.span, "Name the columns.")
    terms = _terms(node.children[1])
    if not (terms.terms or terms.intercept):
        raise SpecError(f"`{node}` has nothing to estimate.", node.span, "Add a regressor.")
    return node.children[0], terms


def _terms(node: Node) -> Terms:
    return expand_terms(node, Vocabulary(is_categorical=lambda _: False))


def _column(call: Invocation, term: Term) -> Floats:
    for factor in term:
        if isinstance(call.scope.value(factor), Labels | Factor | Basis):
            cause = f"`{call.node.name}` takes regressors that are one column of numbers each, and `{factor}` is not."
            raise SpecError(cause, factor.span, 'Write each dummy or power as a term, as in `I(g == "a") + I(x^2)`.')
    return functools.reduce(np.multiply, map(call.scope.numbers, term))


def _regression(call: Invocation, wanted: Sequence[int]) -> Reduction:
    """`wanted` counts through the slopes, the intercept, sigma and R-squared."""
    outcome, terms = _formula(call)
    columns = (*(_column(call, term) for term in terms.terms), call.scope.numbers(outcome))
    usual = max(len(terms.terms) + terms.intercept + 1, math.ceil(2 * (window_length(call) or 0) / 5))
    return Reduction(
        REGRESSION if terms.intercept else THROUGH_ORIGIN, columns, tuple(wanted), fewest_values(call, usual)
    )


@aggregate(
    "coef(formula, term)", "a least-squares coefficient: that of a term, or `Intercept`", words=("term", "window")
)
def _coef(call: Invocation) -> Reduction:
    terms, node = _formula(call)[1], as_name(call.arguments["term"])
    places = {frozenset(term): place for place, term in enumerate(terms.terms)}
    names = [":".join(map(str, term)) for term in terms.terms]
    if terms.intercept:
        places.setdefault(frozenset([Name("Intercept")]), len(terms.terms))
        names.append("Intercept")
    asked = [frozenset(term) for term in _terms(node).terms]
    if len(asked) != 1 or asked[0] not in places:
        cause = f"`{node}` is not one term of `{call.arguments['formula']}`."
        raise SpecError(cause, node.span, f"Choose from {listed(names, most=20)}.")
    return _regression(call, [places[asked[0]]])


@aggregate("sigma(formula)", "the standard deviation of a regression's errors, over n - K")
def _sigma(call: Invocation) -> Reduction:
    return _regression(call, [len(_formula(call)[1].terms) + 1])


@aggregate("r2(formula)", "a regression's R-squared")
def _r2(call: Invocation) -> Reduction:
    return _regression(call, [len(_formula(call)[1].terms) + 2])


def _fitted(call: Invocation) -> Floats:
    terms, coefficients = _formula(call)[1], statistics_by_row(call)
    fitted = coefficients.pop() if terms.intercept else np.zeros(len(call.scope.table))
    for term, slope in zip(terms.terms, coefficients, strict=True):
        fitted += slope * _column(call, term)
    return fitted


def _residuals(call: Invocation) -> Value:
    return call.scope.numbers(_formula(call)[0]) - _fitted(call)


def _window_and_row(arguments: Arguments) -> Window:
    first, last = window_of(arguments)
    return Window(min(first, 0), max(last, 0))


def _reads(has_outcome: bool, arguments: Arguments) -> list[tuple[Node, tuple[int, int]]]:
    formula = arguments["formula"]
    in_own_row = formula.children[0 if has_outcome else 1 :]
    return [*((node, (0, 0)) for node in in_own_row), (formula, window_of(arguments))]


@aggregate(
    "fitted(formula)",
    "the row's regressors times the coefficients of its group or window",
    _fitted,
    reads=functools.partial(_reads, False),
)
@aggregate(
    "resid(formula)",
    "the row's outcome less its fitted value",
    _residuals,
    reach=_window_and_row,
    reads=functools.partial(_reads, True),
)
def _coefficients(call: Invocation) -> Reduction:
    terms = _formula(call)[1]
    return _regression(call, range(len(terms.terms) + terms.intercept))


def _periods_before(arguments: Arguments) -> Window:
    return Window(-as_integer(arguments["window"], "`window`", 3) if "window" in arguments else -60, -1)


@function(
    "rollbeta(y, x, window=60, min=24)",
    "the slope of y on x over the periods strictly before",
    sees="window",
    reach=_periods_before,
)
def _rollbeta(call: Invocation) -> Value:
    window = _periods_before(call.arguments)
    wanted = as_integer(call.arguments["min"], "`min`", 3) if "min" in call.arguments else None
    fewest = fewest_periods(-window.first, wanted, slopes=1)
    regression = Reduction(REGRESSION, (call.numbers("x"), call.numbers("y")), fewest=fewest)
    return regression.by_window(call.panel.timeline, window)[0]
