"""Wald tests of restrictions, and estimates of functions of the coefficients."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from emfdsl.errors import EmfError, SpecError, counted
from emfdsl.inference.covariance import selection
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import Name, Node, Operation, chain
from emfdsl.language.parser import parse_expression, split_items
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.least_squares import independent_columns
from emfdsl.results.after.derived import derived
from emfdsl.results.after.expressions import CoefficientSpace

if TYPE_CHECKING:
    from emfdsl.results.result import Result

Text = str | Sequence[str]


def test(result: "Result", restrictions: Text) -> Test:
    space = CoefficientSpace(result.estimation.names, result.estimation.coefficients)
    items = _items(space, restrictions, 'test("x1 = x2, x3 = 0")')
    differences = [node for item in items for node in _differences(space, item)]
    hypothesis = ", ".join(item.replace("`", "") + " = 0" * (len(split_items(item, "=")) == 1) for item in items)
    return joint_test(result, hypothesis, *_evaluated(space, differences))


def joint_test(result: "Result", hypothesis: str, values: Array, jacobian: Matrix | None) -> Test:
    """That the values are all zero. A restriction that follows from earlier ones is passed over.

    With no `jacobian`, the values are the coefficients themselves.
    """
    scaled, errors = _free_of_units(result, jacobian), np.nan_to_num(result.covariance.errors, nan=1.0)
    kept = independent_columns(scaled.T, 1e-20 * np.square(scaled).sum(axis=1))
    if not kept:
        raise EmfError(f"Nothing in `{hypothesis}` is uncertain, so there is nothing to test.")
    implied = scaled @ np.linalg.lstsq(scaled[kept], values[kept], rcond=None)[0]
    reach = errors if jacobian is None else np.abs(jacobian) @ errors
    if (np.abs(implied - values) > 1e-6 * (np.abs(values) + reach))[np.setdiff1d(range(len(values)), kept)].any():
        raise EmfError(f"The restrictions `{hypothesis}` contradict each other.", hint="Remove one.")
    tested = selection(kept, len(values)) if jacobian is None else jacobian[kept]
    found = result.reference.test(result, hypothesis, values[kept], tested)
    if math.isnan(found.statistic):
        amount = counted(len(kept), "restriction") + " at once" * (len(kept) > 1)
        cause = f"The errors ({result.about.errors}) cannot test {amount}."
        hint = "Their covariance is singular, as with too few clusters, or an estimate that rests on a single one."
        raise EmfError(cause, hint=hint)
    return found


def _free_of_units(result: "Result", jacobian: Matrix | None) -> Matrix:
    """The restrictions on the coefficients and effects that were fitted, scaled so that their rank shows."""
    estimate, of_effects = result.estimation, []
    if not estimate.derivation:
        errors = np.nan_to_num(result.covariance.errors, nan=1.0)
        jacobian = np.eye(len(errors)) if jacobian is None else jacobian
        sizes = np.abs(jacobian).max(axis=0)
        return jacobian * (errors > 0) / np.where(sizes > 0, sizes, 1)
    while step := estimate.derivation:  # whose derivatives have rounding error, which must stay small
        if effects := step.gradients and step.gradients.effects:
            of_effects.append((effects if jacobian is None else effects.mapped(jacobian)).condensed())
        jacobian, estimate = step.jacobian if jacobian is None else jacobian @ step.jacobian, step.source
    errors = np.nan_to_num(estimate.covariance(result.design.errors).errors, nan=1.0)
    return np.hstack([jacobian * errors, *of_effects])


def estimate(result: "Result", expressions: Text) -> "Result":
    space = CoefficientSpace(result.estimation.names, result.estimation.coefficients)
    named: dict[str, Node] = {}
    for item in _items(space, expressions, 'estimate("x1 / x2")'):
        *name, text = split_items(item, "=")
        if name and (len(name) > 1 or not isinstance(parse_expression(name[0]), Name) or name[0] in result.coef()):
            raise SpecError(f"`{item}` is a restriction.", hint='Use `test`, or name an estimate: "ratio = x1 / x2".')
        key, node = [*name, text][0].replace("`", ""), parse_expression(text)
        if named.setdefault(key, node) != node:
            raise SpecError(f"Two estimates are called `{key}`.", hint="Give each its own name.")
    return derived(result, "Functions of the coefficients", list(named), *_evaluated(space, list(named.values())))


def _items(space: CoefficientSpace, text: Text, example: str) -> list[str]:
    pieces = [text] if isinstance(text, str) or not isinstance(text, Sequence) else text
    items = [item for piece in pieces if isinstance(piece, str) for item in split_items(space.quoted(piece))]
    is_text = all(isinstance(piece, str) for piece in pieces)
    if not (items and is_text) or any(item.endswith("=") or item.startswith("=") for item in items):
        raise SpecError(f"{text!r} is no complete expression in the coefficients.", hint=f"Write `{example}`.")
    return items


def _differences(space: CoefficientSpace, item: str) -> list[Node]:
    """`a = b = c` is two restrictions, and a lone expression is tested against zero."""
    sides = [parse_expression(side) for side in ([item] if _is_inequality(item) else split_items(item, "="))]
    if len(sides) == 1:
        return space.family(sides[0])
    families = [space.family(side) for side in sides]
    if min(map(len, families)) == 1:
        return [chain("-", pair) for both in itertools.pairwise(families) for pair in _paired(*both)]
    if len({tuple(map(_levels, family)) for family in families}) > 1:
        raise SpecError(f"The sides of `{item}` have different levels.", hint="To test that all are zero, add `= 0`.")
    return [chain("-", pair) for both in itertools.pairwise(families) for pair in zip(*both, strict=True)]


def _levels(coefficient: Node) -> str:
    return "".join(re.findall(r"\[[^]]*]", str(coefficient)))


def _paired(left: list[Node], right: list[Node]) -> list[tuple[Node, Node]]:
    """Enough pairs to make all equal."""
    return [(each, right[0]) for each in left] + [(left[0], each) for each in right[1:]]


def _is_inequality(item: str) -> bool:
    try:
        node = parse_expression(item)
    except SpecError:
        return False
    return isinstance(node, Operation) and node.operators[0] in ("<=", ">=", "!=")


def _evaluated(space: CoefficientSpace, nodes: list[Node]) -> tuple[Array, Matrix]:
    values, gradients = zip(*map(space.evaluate, nodes), strict=True)
    return np.array(values), np.array(gradients)
