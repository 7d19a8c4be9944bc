"""An analysis of variance's factors and covariates, and what the user should know of them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import Labels
from emfdsl.errors import EstimationError, SpecError, counted, listed
from emfdsl.expressions.records import record_of
from emfdsl.expressions.values import Factor
from emfdsl.language.nodes import Name, Node, label
from emfdsl.language.terms import Grouping, Term, Terms

_FEW_VALUES = 10


@dataclass(frozen=True)
class Layout:
    terms: Terms
    sample: Sample

    @property
    def factors(self) -> list[Node]:
        return [node for node in self.terms.factors() if isinstance(self.sample.scope.value(node), Labels | Factor)]

    def name(self, node: Node) -> str:
        """As its coefficients spell it: `g` for `C(g)`, unless `g` is a covariate too."""
        value = self.sample.scope.value(node)
        return value.name if isinstance(value, Factor) and Name(value.name) not in self.terms.factors() else label(node)

    def term_name(self, term: Term) -> str:
        return ":".join(map(self.name, term))

    def notes(self, kind: int) -> list[str]:
        notes = [f"{text}, which costs it degrees of freedom." for text in self._empty_cells()]
        covariates = [node for node in self.terms.factors() if node not in self.factors]
        for node in covariates:
            count = len(np.unique(self.sample.numbers(node))) if isinstance(node, Name) else 0
            if 2 < count <= min(_FEW_VALUES, len(self.sample) / 2):
                notes.append(
                    f"`{node}` is numeric, and so a covariate with one slope. "
                    f"To compare its {count} values as groups, write `C({node})`."
                )
        interacted = {node for term in self.terms.terms if len(term) > 1 for node in term}
        return notes + [
            f"Type 3 tests the terms that `{node}` is crossed with at {node} = 0. "
            f"For its mean write `center({node})`; for equally weighted groups, `C({node})`."
            for node in covariates
            if kind == 3 and node in interacted and not record_of(node).is_centred
        ]

    def require_type_3(self, dropped: list[str]) -> None:
        """Its hypotheses are about equally weighted cells, so every cell and coefficient must exist."""
        for node in self.factors:
            value = self.sample.scope.value(node)
            if isinstance(value, Factor) and value.always_omits_references:
                hint = f"Write `C({value.name})`."
                raise SpecError(f"Type 3 has no reference levels, and `{node}` insists on one.", node.span, hint)
        if dropped:
            fault = next(self._empty_cells(), f"{listed(dropped)} cannot be told from the other terms")
            raise EstimationError(
                f"Type 3 tests are not defined here: {fault}.", hint="Use `type=2`, or drop the term."
            )

    def _empty_cells(self) -> Iterator[str]:
        """Of fully crossed factors. Those nested in others lack most combinations by design."""
        written = set(self.terms.terms)
        for term in self.terms.terms:
            if len(term) > 1 and all(node in self.factors and (node,) in written for node in term):
                present = set(self.sample.level_names(Grouping(term)))
                levels = [self.sample.level_names(Grouping((node,))) for node in term]
                if empty := [f"({cell})" for cell in map(", ".join, itertools.product(*levels)) if cell not in present]:
                    yield f"`{self.term_name(term)}` has {counted(len(empty), 'empty cell')}, {listed(empty, 4)}"
