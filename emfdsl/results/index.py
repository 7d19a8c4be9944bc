"""How a model predicts: a linear index of its columns, and a link from the index to the outcome's mean."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol

import numpy as np

from emfdsl.compiler.columns import Column
from emfdsl.compiler.sample import Sample
from emfdsl.inference.averages import EffectGradients
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Grouping
from emfdsl.numerics.absorb import Sparse
from emfdsl.numerics.jit import Array, Floats, Matrix


class Link:
    """The identity. A subclass gives another mean as a function of the index, with its first two derivatives."""

    note = ""  # what a reader of averages on this scale must know

    @property
    def groups(self) -> tuple[Node, ...]:
        """The keys of the groups within which a row's mean depends on others'. Such a link has no derivatives."""
        return ()

    def mean(self, index: Array) -> Array:
        return index

    def slope(self, index: Array) -> Array:
        return np.ones_like(index)

    def curvature(self, index: Array) -> Array:
        return np.zeros_like(index)

    def on(self, rows: Sample) -> "Link":
        """The link for these rows, where a row's mean depends on others'."""
        return self

    def neighbours(self) -> list[tuple[int, float, "Link", "Link"]]:
        """For each coefficient that shapes the link: its place, a small step, and the links at that step's two ends."""
        return []


class AbsorbedPart(Protocol):
    """What absorbed effects add to an index. Where they cannot tell, they raise an EmfError that says why."""

    @property
    def variables(self) -> Sequence[Node]:
        """The expressions that they depend on."""

    def values(self, rows: Sample) -> Floats:
        """On any rows; missing where the sample does not determine it."""

    def fitted_columns(self, rows: Sample, columns: Sequence[Column] = ()) -> Matrix:
        """Their fit to each column, by default the index's: how far they fall as its coefficient rises."""

    def variance(self, rows: Sample) -> Floats | None:
        """Of `values`, given the coefficients, under iid errors; none if only `gradients` can tell."""

    def design(self, rows: Sample) -> Sparse:
        """Rows by levels: how each row's index moves with each effect. The sample must determine their `values`."""

    def gradients(self, mix: Sparse, shared: Sparse) -> EffectGradients:
        """What the errors need of quantities that move with the levels by `mix @ shared`."""


@dataclass(frozen=True)
class Index:
    sample: Sample  # the rows that it was fitted on
    outcome: Node
    columns: Sequence[Column]
    _: KW_ONLY
    dropped: Sequence[Column] = ()
    first: int = 0  # the place of its first column among the coefficients
    offset: Node | None = None
    absorbed: AbsorbedPart | None = None
    links: Mapping[str, Link] = field(default_factory=lambda: {"response": Link()})  # by scale, the default first
    noise: float | None = None  # the variance of one outcome about its mean, at a weight of one
    equation: str = ""  # its name in a system
    across: Grouping | None = None  # where each equation has the rows of one group

    @property
    def places(self) -> slice:
        return slice(self.first, self.first + len(self.columns))

    @property
    def is_linear(self) -> bool:
        return all(type(link) is Link for link in self.links.values())

    @property
    def written(self) -> list[Column]:
        return [*self.columns, *self.dropped]

    @property
    def factors(self) -> list[Node]:
        """The expressions that its columns are products of."""
        return list(dict.fromkeys(part.node for column in self.written for part in column.parts))

    @property
    def inputs(self) -> list[Node]:
        """Every expression that a prediction needs."""
        groups = [*(self.absorbed.variables if self.absorbed else ()), *(self.across.keys if self.across else ())]
        return [*self.factors, *([self.offset] if self.offset else []), *groups]
