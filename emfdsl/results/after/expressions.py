"""Expressions in a model's coefficients, such as `union[yes] / education`."""

import re
from collections.abc import Sequence

import numpy as np

from emfdsl.data.table import as_table
from emfdsl.errors import EmfError, SpecError, suggestion
from emfdsl.expressions.records import is_factor_call, record_of
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.slopes import slope
from emfdsl.language.multiples import alternatives
from emfdsl.language.nodes import Name, Node, Number, Operation, Prefixed, call, unchained
from emfdsl.language.parser import parse_expression, refuse_crossings
from emfdsl.numerics.jit import Array


class CoefficientSpace:
    """Reads expressions by the coefficients' printed names, and gives their values and gradients."""

    def __init__(self, names: Sequence[str], values: Array) -> None:
        self._names, self._values = list(names), values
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
        """A factor's or a basis's name stands for all its coefficients, as `lag(x, 1:3)` does; all else for itself."""
        if _text(node) in self._places:
            return [node]
        if len(spelt := alternatives(node, ())) > 1:
            return [member for each in spelt for member in self.family(each)]
        text = _text(node.rewritten(lambda part: part.children[0] if is_factor_call(part) else part))
        members = [name for name in self._places if _factors(_stem(name)) == _factors(text)]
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
            hint = "A restriction is an equality. For a one-sided test, use `estimate` and halve its p-value."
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
