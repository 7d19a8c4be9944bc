"""The variables that a model's terms are made of, as margins vary them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from emfdsl.compiler.functions import FUNCTIONS
from emfdsl.compiler.sample import Sample
from emfdsl.compiler.scope import Scope
from emfdsl.compiler.values import Factor, Value
from emfdsl.data.labels import Labels, level_text
from emfdsl.language.arguments import bind
from emfdsl.language.nodes import Call, Keyword, Name, Node, Operation, Prefixed, is_call, label
from emfdsl.numerics.codes import Codes

_STEPS = ("sign", "floor", "ceiling", "round", "missing", "year", "quarter", "month", "day")
_ARITHMETIC = ("+", "-", "*", "/", "^")


@dataclass(frozen=True)
class Variable:
    node: Node
    levels: dict[str, int] = field(default_factory=dict)  # a factor's codes in the sample, by their printed names
    reference: str = ""

    @property
    def name(self) -> str:
        return label(self.node)

    def term(self, level: str) -> str:
        return f"{self.name}[{level}]"

    def at_level(self, scope: Scope, level: str) -> Value:
        """The factor as if every row had this level."""
        labels, rows = scope.labels(self.node), len(scope.table)
        sizes = rows * (np.arange(len(labels.levels)) == self.levels[level])
        return Labels(Codes(np.full(rows, self.levels[level], np.int32), sizes), labels.levels, labels.order)


def variables_of(factors: Iterable[Node], sample: Sample) -> list[Variable]:
    """In the order written. One that is categorical in any term is so in all."""
    found: dict[Node, Variable] = {}
    for node in dict.fromkeys(factors):
        if isinstance(sample.scope.value(node), Labels | Factor):
            variable = _categorical(node, sample)
            found[variable.node] = variable
        else:
            for each in [node] if is_step(node) else _smooth_inputs(sample.scope, node):
                found.setdefault(each, Variable(each))
    return list(found.values())


def is_step(node: Node) -> bool:
    """A condition or a rounding: it has no slope, and so is a variable of its own."""
    if is_call(node, "I"):
        return is_step(node.children[0])
    if isinstance(node, Operation | Prefixed):
        return node.operator == "not" if isinstance(node, Prefixed) else node.operators[0] not in _ARITHMETIC
    return is_call(node, *_STEPS) or (is_call(node, "ifelse") and not _names_in(node.children[1:]))


def arguments_of(node: Call) -> dict[str, Node]:
    function = FUNCTIONS[node.name]
    return bind(node, function.parameters, function.required, function.usage)


def _names_in(nodes: Iterable[Node]) -> bool:
    return any(isinstance(part, Name) for node in nodes for part in node.walk())


def _smooth_inputs(scope: Scope, node: Node) -> Iterator[Node]:
    if isinstance(node, Name) or scope.is_opaque(node):
        yield node
    elif not is_step(node) and not (isinstance(node, Keyword) and node.name == "by"):
        for child in node.children[is_call(node, "ifelse") :]:
            yield from _smooth_inputs(scope, child)


def _categorical(term: Node, sample: Sample) -> Variable:
    node, value = term, sample.scope.value(term)
    while isinstance(node, Call) and node.name in ("C", "factor", "i") and not sample.scope.is_opaque(node):
        node = arguments_of(node)["g"]
    labels = sample.scope.labels(term)
    present = np.flatnonzero(np.bincount(sample.take(labels.codes.values)))
    levels = {level_text(labels.levels[code]): int(code) for code in present}
    references = [each for each in value.references if each in levels] if isinstance(value, Factor) else []
    return Variable(node, levels, [*references, *levels][0])
