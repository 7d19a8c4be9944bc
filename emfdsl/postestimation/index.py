"""How a model predicts: a linear index of its columns, and a link from the index to the outcome's mean."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.sample import AnySample, Sample, in_memory
from emfdsl.errors import EmfError, SpecError, suggestion
from emfdsl.expressions.records import record_of, subject_of
from emfdsl.inference.averages import EffectGradients
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Grouping
from emfdsl.numerics.absorb import Sparse
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix
from emfdsl.numerics.least_squares import Solution, solve


class Link:
    """The identity. A subclass gives another mean as a function of the index, with its first two derivatives."""

    note = ""  # what a reader of averages on this scale must know
    is_monotone = True  # so that an interval for the index gives one for the mean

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


class Choice(NamedTuple):
    """One of several levels whose probabilities are a softmax of their indices, all on the same columns."""

    level: int
    firsts: Sequence[int | None]  # each level's first coefficient; none for the base, whose index is zero


@dataclass(frozen=True)
class LinearPredictor:
    any_sample: AnySample  # the rows that it was fitted on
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
    choice: Choice | None = None
    population: Sample | None = None  # the rows that margins average over, where they are more than it was fitted on
    quantity: str = "Mean"  # what it gives of the outcome

    @property
    def sample(self) -> Sample:
        return in_memory(self.any_sample)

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


def logarithm_in(node: Node) -> Node | None:
    """The `log(y)` that the expression is, though it be lagged, differenced or winsorized."""
    while record_of(node).keeps_units:
        node = subject_of(node)
    return node if record_of(node).log_base and len(node.children) == 1 else None


def log_base(node: Node) -> float | None:
    return record_of(found).log_base if (found := logarithm_in(node)) else None


def link_for(index: LinearPredictor, scale: str | None, *others: str) -> Link:
    scales = {"link": Link(), **index.links}
    if scale is not None and scale not in scales:
        raise SpecError(f"This model has no scale `{scale}`.", hint=suggestion(scale, [*scales, *others], "scales"))
    return scales[scale or next(iter(index.links))]


def refuse_joint(index: LinearPredictor, scale: str | None, what: str) -> None:
    """Errors and averages take each row's mean to be a function of its own index."""
    if groups := link_for(index, scale).groups:
        own = [f'"{name}"' for name, link in {"link": Link(), **index.links}.items() if not link.groups]
        cause = f"On this scale a prediction depends on the other rows of its `{groups[0]}`, and has no {what}."
        raise EmfError(cause, hint=f"Ask for scale={' or '.join(own)}.")


class Relations:
    """How the dropped columns follow from the others. The data say nothing of rows that break such a relation."""

    def __init__(self, index: LinearPredictor) -> None:
        self._kept = list(index.columns)
        if not index.absorbed and INTERCEPT not in index.columns:
            self._kept.append(INTERCEPT)  # it may have been conditioned away, and have taken a column with it
        self._index, count = index, len(self._kept)
        fitted = self._within(index.sample)
        self._reaches = np.abs(fitted[:count]).max(axis=1, initial=0)
        negligible = 1e-20 * np.einsum("ji,ji->j", fitted[:count], fitted[:count])
        self._relations: dict[int, tuple[Solution, float]] = {}
        for j, column in enumerate(index.dropped, count):
            relation = solve(fitted[:count], fitted[j], UNWEIGHTED, negligible)
            slack = 1e-5 * np.abs(fill([column], index.sample)).max()
            if np.abs(relation.residuals).max() <= slack:  # not so if it was dropped from transformed data
                self._relations[j] = relation, slack

    def hold_in(self, rows: Sample) -> Array:
        here, holds = self._within(rows), np.ones(len(rows), bool)
        for j, (relation, slack) in self._relations.items():
            holds &= np.abs(here[j] - relation.coefficients @ here[relation.kept]) <= slack + 1e-7 * np.abs(here[j])
        return holds

    def partners(self) -> dict[Column, Column]:
        """Each kept column whose coefficient also stands for that of a dropped one, and that one."""
        return {
            self._kept[k]: self._index.dropped[j - len(self._kept)]
            for j, (relation, slack) in self._relations.items()
            for k, coefficient in zip(relation.kept, relation.coefficients, strict=True)
            if abs(coefficient) * self._reaches[k] > slack
        }

    def _within(self, rows: Sample) -> Matrix:
        columns, absorbed = [*self._kept, *self._index.dropped], self._index.absorbed
        return fill(columns, rows) - (absorbed.fitted_columns(rows, columns) if absorbed else 0)
