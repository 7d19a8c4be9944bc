"""The Design: everything that an estimator needs to fit one model."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from emfdsl.compiler.losses import uses_clock
from emfdsl.compiler.sample import Sample
from emfdsl.compiler.scope import Scope
from emfdsl.errors import EmfError, SpecError
from emfdsl.language.effects import Effect, Grouping, read_effects
from emfdsl.language.nodes import Call, Keyword, Name, Node, is_call, unchained
from emfdsl.language.options import BY_ENTITY, Errors, Settings
from emfdsl.language.spec import Formula, Spec
from emfdsl.language.terms import Terms, Vocabulary, expand_terms

_T = TypeVar("_T")


@dataclass(frozen=True)
class Equation:
    """A formula with its algebra done."""

    outcome: Node
    terms: Terms
    effects: tuple[Effect, ...]
    endogenous: Terms | None
    instruments: Terms | None

    @classmethod
    def of(cls, formula: Formula, vocabulary: Vocabulary) -> "Equation":
        terms = expand_terms(formula.terms, vocabulary)
        endogenous, instruments = (
            expand_terms(part, vocabulary) if part else None for part in (formula.endogenous, formula.instruments)
        )
        for term in terms.terms:
            if term == (formula.outcome,):
                raise SpecError(f"The outcome `{formula.outcome}` is also a regressor.", term[0].span, "Remove it.")
        return cls(formula.outcome, terms, read_effects(formula.effects), endogenous, instruments)

    @property
    def outcomes(self) -> tuple[Node, ...]:
        """Several only for an estimator that takes `c(y1, y2)` as one model."""
        return self.outcome.children if is_call(self.outcome, "c") else (self.outcome,)

    def variables(self) -> list[Node]:
        """Every expression that must have a value, other than the effects' groups."""
        parts = filter(None, (self.terms, self.endogenous, self.instruments))
        slopes = [slope for effect in self.effects for slope in effect.slopes]
        return [
            *self.outcomes[: len(self.outcomes) == 1],
            *(node for part in parts for node in part.factors()),
            *slopes,
        ]


class Shared:
    """Work that the models of one call have in common. It is let go when the call ends."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def clear(self) -> None:
        self._made.clear()


@dataclass(frozen=True, eq=False)
class Design:
    spec: Spec  # of this one model
    settings: Settings
    equations: tuple[Equation, ...]
    sample: Sample
    group: str  # the model's level of `by`
    needs_panel: bool | None
    shared: Shared

    @property
    def equation(self) -> Equation:
        return self.equations[0]

    @property
    def scope(self) -> Scope:
        return self.sample.scope

    @property
    def errors(self) -> Errors:
        """Those of the settings, with the entity named where they cluster by it."""
        errors = self.settings.errors
        return Errors("cluster", (Grouping(self.scope.panel_keys[:1]),)) if errors == BY_ENTITY else errors

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Every expression in the spec, with the columns that `.` and `cols` stand for."""
        implied = [node for equation in self.equations for node in equation.variables() if isinstance(node, Name)]
        return [*self.spec.nodes(), *implied]

    def notes_on_groups(self) -> list[str]:
        """A grouping by the panel's dates splits any period that holds several."""
        keys = self.scope.panel_keys or self.scope.declared_panel_keys
        groupings = [effect.grouping for each in self.equations for effect in each.effects]
        groupings += [*self.settings.errors.clusters, *filter(None, [self.settings.by])]
        grouped = [key for grouping in groupings for key in grouping.keys]
        crossed = [node.value for node in self.nodes if isinstance(node, Keyword) and node.name == "by"]
        grouped += [key for node in crossed for key in unchained(node, "^")]
        grouped += [node.children[0] for node in self.nodes if is_call(node, "C", "factor", "i") and node.children]
        with contextlib.suppress(EmfError):  # the model has done without the clock
            if len(keys) == 2 and keys[1] in grouped and (panel := self.scope.panel("the model")).joins_dates:
                split = f"`{keys[1]}` has several values in one {panel.step}, and each is a group of its own."
                return [f"{split} To group by {panel.step}, write `period({keys[1]})`."]
        return []

    def panel_text(self) -> str:
        """The panel and its step, if the model uses them."""
        in_time = (self.settings.errors.kind in ("nw", "dk") or self.needs_panel is None) and self.scope.panel_keys
        if self.needs_panel or in_time or any(uses_clock(node) for node in self.nodes if isinstance(node, Call)):
            return str(self.scope.panel("the model"))
        return ""
