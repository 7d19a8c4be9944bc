"""The variables that a model's terms are made of, as margins vary them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from emfdsl.compiler.sample import Sample
from emfdsl.data.labels import Labels, level_text
from emfdsl.expressions.records import is_factor_call, subject_of
from emfdsl.expressions.scope import Scope
from emfdsl.expressions.slopes import is_step, smooth_inputs
from emfdsl.expressions.values import Factor, Value
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.codes import Codes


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
            for each in [node] if is_step(node) else smooth_inputs(sample.scope, node):
                found.setdefault(each, Variable(each))
    return list(found.values())


def _categorical(term: Node, sample: Sample) -> Variable:
    node, value = term, sample.scope.value(term)
    while is_factor_call(node) and not sample.scope.is_opaque(node):
        node = subject_of(node)
    labels = sample.scope.labels(term)
    present = np.flatnonzero(np.bincount(sample.take(labels.codes.values)))
    levels = {level_text(labels.levels[code]): int(code) for code in present}
    references = [each for each in value.references if each in levels] if isinstance(value, Factor) else []
    return Variable(node, levels, [*references, *levels][0])
