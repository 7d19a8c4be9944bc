"""Columns that are ready for least squares: centred, and with the fixed effects absorbed.

By the Frisch-Waugh-Lovell theorem, a regression on them has the slopes and residuals of one with a dummy for each
effect. Absorbing is the costly step, so models with the same rows, weights and effects share one workspace.
"""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, cast, runtime_checkable

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column, fill
from emfdsl.compiler.design import Design, Shared
from emfdsl.compiler.sample import AnySample, Sample, in_memory
from emfdsl.errors import EmfError, SpecError
from emfdsl.inference.counting import AnyAbsorbed, count_parameters
from emfdsl.inference.sandwich import AnySumming, Summing
from emfdsl.language.conventions import DEFAULTS, Conventions
from emfdsl.language.nodes import Node
from emfdsl.language.options import COLLINEAR, Settings
from emfdsl.language.terms import Effect
from emfdsl.numerics.absorb import Absorbed, Absorber
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix, MatrixOut
from emfdsl.numerics.least_squares import Solution, measure, solve

Transform = Callable[[Sample, MatrixOut], Matrix]


class AnyEffects:
    """A model's effects on its sample."""

    absorbed: tuple[AnyAbsorbed, ...]  # by size

    def __init__(self, effects: Sequence[Effect], sample: AnySample) -> None:
        self.written, self.sample = effects, sample
        self.by_size = sorted(effects, key=self._parameters, reverse=True)
        self.span_constant = any(effect.intercept for effect in effects)

    def _parameters(self, effect: Effect) -> int:
        return self.sample.codes(effect.grouping).count * (effect.intercept + len(effect.slopes))

    @property
    def as_written(self) -> tuple[AnyAbsorbed, ...]:
        return tuple(self.absorbed[self.by_size.index(effect)] for effect in self.written)

    def sizes(self) -> dict[str, int]:
        return {str(effect): self.sample.codes(effect.grouping).count for effect in self.written}

    def values(self, absorber: Absorber | None, total: Callable[[], Floats]) -> dict[str, pd.Series]:
        """A sum of effects, by effect and level."""
        if not self.written:
            raise EmfError("This model absorbs no effects.", hint="Effects follow a bar: `y ~ x | firm`.")
        sample = in_memory(self.sample)
        assert absorber
        by_effect = dict(zip(self.by_size, absorber.decompose(total()), strict=True))
        return named_effects({each: (by_effect[each], sample.levels(each.grouping)) for each in self.written})


class Effects(AnyEffects):
    """In memory, where the rows are put in the order that absorbing needs."""

    sample: Sample
    absorbed: tuple[Absorbed, ...]

    def __init__(self, effects: Sequence[Effect], sample: Sample) -> None:
        super().__init__(effects, sample)
        self.starts = np.empty(0, np.int64)
        if effects:
            self.sample, self.starts = sample.grouped(sample.codes(self.by_size[0].grouping))
        self.absorbed = tuple(
            Absorbed(self.sample.codes(each.grouping), loadings_of(each, self.sample)) for each in self.by_size
        )

    def absorber(self, weights: Floats) -> Absorber | None:
        return Absorber(self.absorbed, self.starts, weights) if self.absorbed else None


class Prepared(NamedTuple):
    """One column of a workspace."""

    values: Floats
    origin: float  # what was subtracted before the effects were absorbed
    variation: float  # its weighted sum of squares about that origin
    negligible: float  # a sum of squares below this is rounding error


class Rules(NamedTuple):
    """What the spec's options say of a regression, beside its weights."""

    conventions: Conventions = DEFAULTS
    collinearity: float = COLLINEAR
    is_adjustable: bool = False  # whether the estimator takes that option

    @classmethod
    def of(cls, settings: Settings) -> "Rules":
        return cls(
            settings.conventions.of_first_stages, settings.collinearity or COLLINEAR, bool(settings.collinearity)
        )


_USUAL = Rules()
_FINEST_WITH_EFFECTS = 1e-8  # several effects are absorbed to nine digits


class AnyWorkspace(abc.ABC):
    """Its columns have the cross-products of the sample's. Only in memory do they have a value for each row."""

    sample: AnySample
    effects: AnyEffects
    weights: Floats
    absorber: Absorber | None  # only in memory
    has_constant: bool  # then columns are centred, which keeps a distant origin from costing digits
    is_transformed: bool
    rules = _USUAL
    frequencies = UNWEIGHTED

    @property
    @abc.abstractmethod
    def rows(self) -> int:
        """Those that are fitted: after a transform, not always the sample's."""

    @property
    def observations(self) -> int:
        return self.sample.observations if len(self.frequencies) else self.rows

    @functools.cached_property
    def absorbed_parameters(self) -> int:
        return count_parameters(0, self.effects.as_written, (), self.rules.conventions.counting)

    @property
    @abc.abstractmethod
    def log_weights(self) -> float: ...

    @property
    @abc.abstractmethod
    def mean_weight(self) -> float:
        """Statistics are those of weights with a mean of one, so that their units do not matter."""

    @property
    @abc.abstractmethod
    def summing(self) -> AnySumming: ...

    @abc.abstractmethod
    def prepare(self, columns: Sequence[Column]) -> list[Prepared]:
        """Each column is computed, centred and absorbed once, however many models ask for it."""

    def df_resid(self, coefficients: int) -> int:
        """The degrees of freedom that so many coefficients and the effects leave."""
        return self.observations - coefficients - self.absorbed_parameters

    def solve(self, columns: Sequence[Column], y: Prepared) -> Solution:
        regressors = self.prepare(columns)
        negligible = np.array([x.negligible for x in regressors])
        return solve([x.values for x in regressors], y.values, self.weights, negligible)


class Workspace(AnyWorkspace):
    """In memory."""

    sample: Sample
    effects: Effects

    def __init__(
        self,
        sample: Sample,
        effects: Sequence[Effect],
        weights: Node | None,
        has_constant: bool,
        transform: Transform | None = None,
        less: Sample | None = None,
        rules: Rules = _USUAL,
    ) -> None:
        """Columns may lose their values on the rows `less` or, in place of effects, go through a linear `transform`."""
        if len(effects) > 1 and rules.collinearity < _FINEST_WITH_EFFECTS:
            cause = f"With several effects, a share under {_FINEST_WITH_EFFECTS:g} cannot be told from rounding error."
            raise SpecError(cause, hint="Raise `collinearity`, or write all but one effect as terms: `C(year)`.")
        self._transform, self._less, self.rules = transform, less, rules
        self.is_transformed = transform is not None or less is not None
        self.effects = Effects(effects, sample)
        self.sample = self.effects.sample
        if less is not None and self.sample is not sample:  # the effects have put the rows in another order
            self._less = less.selected(pd.Index(sample.positions).get_indexer(pd.Index(self.sample.positions)))
        self.weights, self.frequencies = self.sample.weights(weights), self.sample.weights(sample.frequencies)
        self._row_weights = self.weights  # a transform may leave other rows, with other weights
        self.absorber = self.effects.absorber(self.weights)
        self.has_constant = has_constant
        self._prepared: dict[Column, Prepared] = {}

    @classmethod
    def of(cls, design: Design, effects: tuple[Effect, ...], sample: Sample | None = None) -> "Workspace":
        """`workspace_of`, for an estimator that needs the rows in memory."""
        return cast(Workspace, workspace_of(design, effects, sample or design.sample))

    @property
    def rows(self) -> int:
        return len(self.prepare([INTERCEPT])[0].values) if self._transform else len(self.sample)

    @property
    def log_weights(self) -> float:
        copies = self.frequencies
        return float(copies @ np.log(self.weights / copies) if len(copies) else np.log(self.weights).sum())

    @property
    def mean_weight(self) -> float:
        return float(self.weights.sum()) / self.observations if len(self.weights) else 1.0

    @property
    def summing(self) -> Summing:
        return Summing()

    def prepare(self, columns: Sequence[Column]) -> list[Prepared]:
        if new := [column for column in dict.fromkeys(columns) if column not in self._prepared]:
            matrix = fill(new, self.sample)
            extent = measure(matrix, self._row_weights, centre=self.has_constant)
            origins: Array = extent.mean.copy() if self.has_constant else np.zeros(len(new))
            if INTERCEPT in new:
                matrix[new.index(INTERCEPT)], origins[new.index(INTERCEPT)] = 1.0, 0.0
            negligible = extent.negligible(self.rules.collinearity)
            if self._less is not None:
                matrix -= fill(new, self._less)
            if self.absorber:
                self.absorber.absorb(matrix, negligible)
            if self.is_transformed:
                matrix = self._transform(self.sample, matrix) if self._transform else matrix
                extent = measure(matrix, self.weights, centre=False)
            variation = extent.spread if self.has_constant else extent.size
            self._prepared |= zip(new, map(Prepared, matrix, origins, variation, negligible), strict=True)
        return [self._prepared[column] for column in columns]


@runtime_checkable
class _HasWorkspace(Protocol):
    """Rows that are not in memory bring their own kind."""

    def workspace(
        self, effects: tuple[Effect, ...], weights: Node | None, has_constant: bool, transform: Transform | None
    ) -> AnyWorkspace: ...


def workspace_of(design: Design, effects: tuple[Effect, ...], sample: AnySample | None = None) -> AnyWorkspace:
    """With the design's weights and intercept, shared with the spec's other models."""
    has_constant = design.equation.terms.intercept or any(effect.intercept for effect in effects)
    settings, sample = design.settings, sample or design.any_sample
    return workspace_on(sample, effects, settings.weights, has_constant, None, design.shared, Rules.of(settings))


def workspace_on(
    sample: AnySample,
    effects: tuple[Effect, ...],
    weights: Node | None,
    has_constant: bool,
    transform: Transform | None = None,
    shared: Shared | None = None,
    rules: Rules = _USUAL,
) -> AnyWorkspace:
    """The kind of workspace that suits the sample."""
    arguments = effects, weights, has_constant, transform
    if isinstance(sample, _HasWorkspace):
        return sample.workspace(*arguments)
    make = functools.partial(Workspace, in_memory(sample), *arguments, rules=rules)
    return (shared or Shared()).get(("workspace", sample, *arguments, rules), make)


def named_effects(by_effect: Mapping[Effect, tuple[list[Array], pd.Index]]) -> dict[str, pd.Series]:
    """From each effect's intercepts and slopes. Each intercept after the first effect's is zero at its first level."""
    intercepts = [values[0] for effect, (values, _) in by_effect.items() if effect.intercept]
    for later in intercepts[1:]:
        intercepts[0] += later[0]
        later -= later[0]
    named: dict[str, pd.Series] = {}
    for effect, (values, index) in by_effect.items():
        names = [f"{effect.grouping}[{x}]" for x in effect.slopes]
        if effect.intercept:
            names.insert(0, str(effect.grouping))
        named |= {name: pd.Series(each, index, name=name) for name, each in zip(names, values, strict=True)}
    return named


def rough_origins(columns: Sequence[Column], sample: AnySample) -> Array:
    """A value near each column's centre, which all parts of the sample can subtract alike. The intercept's is zero."""
    return np.where([column == INTERCEPT for column in columns], 0, np.median(fill(columns, sample.example), axis=1))


def loadings_of(effect: Effect, sample: Sample) -> list[Floats]:
    """What each of an effect's values multiplies: one for its intercept, and then its slopes' variables."""
    slopes = list(map(sample.numbers, effect.slopes))
    return [UNWEIGHTED, *slopes] if effect.intercept else slopes


def refuse_extreme(*columns: Floats) -> None:
    """Refuse values whose squares would overflow or vanish, as a workspace does. A column's extremes will do."""
    measure(list(columns), UNWEIGHTED, centre=False)
