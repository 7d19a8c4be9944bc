"""Wald tests of restrictions on the coefficients, and estimates of functions of them, such as `union[yes] / age`."""

import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from emfdsl.data.table import as_table
from emfdsl.errors import EmfError, SpecError, counted, suggestion
from emfdsl.expressions.records import is_factor_call, record_of
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.slopes import slope
from emfdsl.inference.covariance import selection
from emfdsl.inference.tests import TabulatedTest, Test, degrees_text
from emfdsl.language.multiples import alternatives
from emfdsl.language.nodes import Name, Node, Number, Operation, Prefixed, call, chain, unchained
from emfdsl.language.parser import Restriction, parse_expression, parse_hypotheses, refuse_crossings
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.least_squares import independent_columns
from emfdsl.postestimation.fit import AnyFit, Fit, derived

Text = str | Sequence[str]
_ALTERNATIVES = {">": ("<=", ">"), "<=": ("<=", ">"), "<": (">=", "<"), ">=": (">=", "<")}  # each after its null


def test(result: Fit, restrictions: Text) -> Test:
    space = _CoefficientSpace(result.estimation.names, result.estimation.coefficients)
    items = _items(space, restrictions, 'test("x1 = x2, x3 = 0")')
    if any(_is_inequality(side) for item in items for side in item.sides):
        return _one_sided(result, space, items)
    differences = [node for item in items for node in _differences(space, item)]
    written = (item.text if len(item.sides) > 1 else f"{item.text} = 0" for item in items)
    hypothesis = ", ".join(written).replace("`", "")
    return joint_test(result, hypothesis, *_evaluated(space, differences))


def _is_inequality(node: Node) -> bool:
    return isinstance(node, Operation) and node.operators[0] in _ALTERNATIVES


def _one_sided(result: Fit, space: "_CoefficientSpace", items: list[Restriction]) -> Test:
    """A null hypothesis holds the equality, so `x > 0` can only be the alternative, and `x <= 0` the null."""
    (text, (node, *others)), *more = items
    if more or others or not isinstance(node, Operation) or len(node.operands) > 2:
        raise SpecError("A one-sided test is of one inequality alone.", hint='Write test("x > 0").')
    left, right = (str(each).replace("`", "") for each in node.operands)
    null, alternative = _ALTERNATIVES[node.operators[0]]
    (value,), jacobian = _evaluated(space, [chain("-", node.operands)])
    both = joint_test(result, text, np.array([value]), jacobian)
    reference = "z" if math.isinf(both.df_denominator) else f"t({degrees_text(both.df_denominator)})"
    return TabulatedTest(
        f"{left} {null} {right}, against {left} {alternative} {right}",
        math.copysign(math.sqrt(both.statistic), value),
        1,
        both.df_denominator,
        name="wild bootstrap t" if result.covariance.draws else reference,
        probability=both.pvalue / 2 if (value > 0) == (alternative == ">") else 1 - both.pvalue / 2,
        draws=result.covariance.draws,
    )


def joint_test(result: Fit, hypothesis: str, values: Array, jacobian: Matrix | None) -> Test:
    """That the values are all zero. A restriction that follows from earlier ones is passed over.

    With no `jacobian`, the values are the coefficients themselves.
    """
    scaled, errors = _free_of_units(result, jacobian), np.nan_to_num(result.covariance.se, nan=1.0)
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
        involved = np.compress(tested.any(axis=0) & result.covariance.is_undefined, result.estimation.names)
        if len(involved):
            raise EmfError(f"`{involved[0]}` has no standard error, and so is in no test.", hint="The notes say why.")
        amount = counted(len(kept), "restriction") + (" at once" if len(kept) > 1 else "")
        cause = f"The errors ({result.overview.errors}) cannot test {amount}."
        hint = "Their covariance is singular, as with too few clusters, or an estimate that rests on a single one."
        raise EmfError(cause, hint=hint)
    return found


def _free_of_units(result: Fit, jacobian: Matrix | None) -> Matrix:
    """The restrictions on the coefficients and effects that were fitted, scaled so that their rank shows."""
    estimate, of_effects = result.estimation, []
    if not estimate.derivation:
        errors = np.nan_to_num(result.covariance.se, nan=1.0)
        jacobian = np.eye(len(errors)) if jacobian is None else jacobian
        sizes = np.abs(jacobian).max(axis=0)
        return jacobian * (errors > 0) / np.where(sizes > 0, sizes, 1)
    while step := estimate.derivation:  # whose derivatives have rounding error, which must stay small
        if effects := step.gradients and step.gradients.effects:
            of_effects.append((effects if jacobian is None else effects.mapped(jacobian)).condensed())
        jacobian, estimate = step.jacobian if jacobian is None else jacobian @ step.jacobian, step.source
    errors = np.nan_to_num(estimate.covariance(result.design.errors.analytic).se, nan=1.0)
    return np.hstack([jacobian * errors, *of_effects])


def estimate(result: AnyFit, expressions: Text) -> AnyFit:
    space = _CoefficientSpace(result.estimation.names, result.estimation.coefficients)
    named: dict[str, Node] = {}
    for item in _items(space, expressions, 'estimate("x1 / x2")'):
        *names, node = item.sides
        if names and (len(names) > 1 or not isinstance(names[0], Name) or names[0].name in result.coef()):
            hint = 'Use `test`, or name an estimate: "ratio = x1 / x2".'
            raise SpecError(f"`{item.text}` is a restriction.", hint=hint)
        key = (str(names[0]) if names else item.text).replace("`", "")
        if named.setdefault(key, node) != node:
            raise SpecError(f"Two estimates are called `{key}`.", hint="Give each its own name.")
    return derived(result, "Functions of the coefficients", list(named), *_evaluated(space, list(named.values())))


def _items(space: "_CoefficientSpace", text: Text, example: str) -> list[Restriction]:
    pieces = [text] if isinstance(text, str) or not isinstance(text, Sequence) else text
    is_complete = all(isinstance(piece, str) and piece.strip() == piece.strip().strip("=") for piece in pieces)
    if is_complete and (items := [item for piece in pieces for item in parse_hypotheses(space.quoted(piece))]):
        return items
    raise SpecError(f"{text!r} is no complete expression in the coefficients.", hint=f"Write `{example}`.")


def _differences(space: "_CoefficientSpace", restriction: Restriction) -> list[Node]:
    """`a = b = c` is two restrictions, and a lone expression is tested against zero."""
    item, sides = restriction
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


def _evaluated(space: "_CoefficientSpace", nodes: list[Node]) -> tuple[Array, Matrix]:
    values, gradients = zip(*map(space.evaluate, nodes), strict=True)
    return np.array(values), np.array(gradients)


class _CoefficientSpace:
    """Reads expressions by the coefficients' printed names, and gives their values and gradients."""

    def __init__(self, names: Sequence[str], values: Array) -> None:
        names = [name[1:] if name.startswith("/") and name[1:] not in names else name for name in names]  # `/sigma`
        self._names, self._values = names, values
        self._places = {name.replace("`", ""): place for place, name in enumerate(names)}
        self._interactions = {frozenset(name.split(":")): name for name in self._places if ":" in name}

    def quoted(self, text: str) -> str:
        """The text, with backticks around each name that the grammar would not read as one, such as `y::x`."""
        refuse_crossings(text, {*self._places, *map(_stem, self._places)})
        known = dict.fromkeys([*self._names, *(_stem(name) for name in self._names if "::" in name)])
        awkward = [name for name in known if name in text and not self._reads_as_written(name)]
        if not awkward:
            return text
        names = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True)))
        pattern = rf"(?<![\w.`])({names})(?![\w.`])|`[^`]*`"
        return re.sub(pattern, lambda found: f"`{found[1].replace('`', '')}`" if found[1] else found[0], text)

    def family(self, node: Node) -> list[Node]:
        """A term's name stands for all its coefficients, in every equation, as `lag(x, 1:3)` does for three."""
        if _text(node) in self._places:
            return [node]
        if len(spelt := alternatives(node, ())) > 1:
            return [member for each in spelt for member in self.family(each)]
        text = _text(node.rewritten(lambda part: part.children[0] if is_factor_call(part) else part))
        members = [name for name in self._places if _factors(_stem(name)) == _factors(text)]
        members = members or [name for name in self._places if ("", _factors(_stem(name))[1]) == _factors(text)]
        return [Name(name, span=node.span) for name in members] or [node]

    def evaluate(self, node: Node) -> tuple[float, Array]:
        resolved = self._resolved(node)
        used = {part.name: self._places[part.name] for part in resolved.walk() if isinstance(part, Name)}
        if not used:
            raise SpecError(f"`{node}` names no coefficient.", node.span, suggestion("", self._names, "coefficients"))
        scope = Scope(as_table({name: [self._values[place]] for name, place in used.items()}))
        value, gradient = float(scope.numbers(resolved)[0]), np.zeros(len(self._names))
        for name, place in used.items():
            gradient[place] = np.ravel(slope(scope, resolved, Name(name)))[0]
        if not np.isfinite([value, *gradient]).all():
            raise EmfError(f"`{node}` is undefined at the estimates.", node.span, "Look at their signs.")
        return value, gradient

    def _reads_as_written(self, name: str) -> bool:
        try:
            node = parse_expression(name)
        except SpecError:
            return False
        is_difference = isinstance(node, Operation) and all(_text(each) in self._places for each in node.operands)
        return is_difference or (str(node) == name and not isinstance(node, Number))

    def _resolved(self, node: Node) -> Node:
        if _text(node) not in self._places and len(spelt := alternatives(node, ())) == 1:
            (node,) = spelt  # as terms are named: `lag(x)` is `lag(x, 1)`
        text = self._interactions.get(frozenset(map(_text, unchained(node, ":"))), _text(node))
        if text in self._places and not isinstance(node, Number):
            return Name(text, span=node.span)
        is_arithmetic = isinstance(node, Operation) and node.operators[0] in ("+", "-", "*", "/", "^")
        if isinstance(node, Operation) and node.operators == ("^",) and _text(call("I", node)) in self._places:
            hint = f"Write `I({node})` for that term's coefficient, or a product for the power of a coefficient."
            raise SpecError(f"`{node}` could mean two things.", node.span, hint)
        is_negation = isinstance(node, Prefixed) and node.operator == "negate"
        if is_arithmetic or _is_smooth(node) or isinstance(node, Number) or is_negation:
            return node.with_children(map(self._resolved, node.children))
        hint = suggestion(text, self._names, "coefficients")
        if isinstance(node, Operation) and node.operators[0] in ("<", "<=", ">", ">=", "!="):
            hint = 'Write an equality, or one inequality alone: test("x > 0").'
        raise SpecError(f"The model has no coefficient `{text}`.", node.span, hint)


def _is_smooth(node: Node) -> bool:
    return record_of(node).derivative is not None and record_of(node).returns == "numbers"


def _stem(name: str) -> str:
    """A coefficient's name without its levels."""
    return re.sub(r"\[[^]]*]", "", name)


def _factors(term: str) -> tuple[str, list[str]]:
    equation, _, term = term.rpartition("::")
    return equation, sorted(term.split(":"))


def _text(node: Node) -> str:
    return str(node).replace("`", "")
