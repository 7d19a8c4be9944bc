"""The scores and bread that an estimator hands over, from which any covariance can be computed."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from emfdsl.compiler.sample import AnySample, Groups, by_row, in_memory
from emfdsl.data.columns import places_in
from emfdsl.data.panel import NoClockError
from emfdsl.errors import DataError, EstimationError
from emfdsl.inference.counting import AnyAbsorbed, count_parameters
from emfdsl.inference.factored import Factored
from emfdsl.inference.identification import Regressors, blind_in_memory
from emfdsl.language.conventions import DEFAULTS, Conventions
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.absorb import Absorber
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Matrix
from emfdsl.numerics.least_squares import Solution
from emfdsl.numerics.sums import cross_products, group_sums

_T = TypeVar("_T")
_Groups = TypeVar("_Groups", bound=Groups)


class AnySumming(Protocol):
    """How scores are added up, wherever they lie. Clusters are the `Groups` of the sandwich's own units."""

    def check(self, errors: VcovSpec) -> None:
        """Raise if these errors cannot be made."""

    def count(self, multiplier: Floats) -> int: ...

    def stacked(
        self, columns: Sequence[Floats], residuals: Sequence[Floats], weights: Floats
    ) -> tuple[list[Floats], Floats]:
        """The columns and multiplier of the scores of several regressions on the same columns, one after another."""

    def meat(self, columns: Sequence[Floats], multiplier: Floats, ways: Sequence[Any] = ()) -> Matrix:
        """Clustered in these ways; with none, each unit is on its own."""

    def by_period(self, columns: Sequence[Floats], multiplier: Floats, periods: Codes) -> Matrix: ...

    def blind_directions(self, regressors: Regressors, clusters: Any) -> Matrix:
        """Those whose errors the scores cannot show, once they have been summed in these clusters or periods."""


class Summing:
    """For scores in memory."""

    def check(self, errors: VcovSpec) -> None:
        """Any errors can be made."""

    def count(self, multiplier: Floats) -> int:
        return len(multiplier)

    def stacked(
        self, columns: Sequence[Floats], residuals: Sequence[Floats], weights: Floats
    ) -> tuple[list[Floats], Floats]:
        scores = [column * each for each in residuals for column in columns]
        return scores, weights if len(weights) else np.ones(len(residuals[0]))

    def meat(self, columns: Sequence[Floats], multiplier: Floats, ways: Sequence[Codes] = ()) -> Matrix:
        terms = [sign * self.cell_meat(columns, multiplier, together) for sign, together in signed_subsets(ways)]
        return np.sum(terms, axis=0)

    def cell_meat(self, columns: Sequence[Floats], multiplier: Floats, together: Sequence[Codes]) -> Matrix:
        """Of the scores summed within the cells of all these groupings."""
        cells = cells_of(together)
        if cells is None:
            return cross_products(columns, multiplier)
        return cross_products(group_sums(columns, cells, multiplier))

    def by_period(self, columns: Sequence[Floats], multiplier: Floats, periods: Codes) -> Matrix:
        return group_sums(columns, periods, multiplier)

    def by_unit(self, columns: Sequence[Floats], multiplier: Floats) -> Iterator[Floats]:
        return (column * multiplier for column in columns)

    def blind_directions(self, regressors: Regressors, clusters: Codes | None) -> Matrix:
        return blind_in_memory(regressors, clusters)


class Times(NamedTuple):
    periods: Codes
    ticks: Array  # of each period
    entities: Codes | None = None
    note: str = ""
    usual_lags: int | None = None  # where a field has its own rule for bare `nw`
    own_ticks: Array | None = None  # of each unit, where some entities skip periods that others have

    @property
    def is_lone_series(self) -> bool:
        return self.entities is None or self.entities.count == 1

    @property
    def unit_ticks(self) -> Array:
        return self.ticks[self.periods.values] if self.own_ticks is None else self.own_ticks


class Units(Protocol):
    """The things that have scores: as a rule the sample's rows."""

    def clusters(self, grouping: Grouping) -> Groups: ...

    def times(self, kind: str) -> Times: ...


@dataclass(frozen=True)
class RowUnits:
    sample: AnySample

    def clusters(self, grouping: Grouping) -> Groups:
        return _complete(self.sample.codes(grouping), str(grouping))

    def times(self, kind: str) -> Times:
        sample = in_memory(self.sample) if kind == "nw" else self.sample.skeleton
        try:
            panel = sample.panel("`nw`") if kind == "nw" else sample.scope.panel(f"`{kind}`")
        except NoClockError:
            if kind != "nw":
                raise
            places = np.argsort(np.argsort(sample.positions)).astype(np.int32)
            note = "No time was declared, so the rows are taken as one series, in their order."
            return Times(Codes(places, np.ones(len(places), np.int64)), np.arange(len(places)), note=note)
        periods = sample.labels(panel.periods)
        ticks = panel.period_ticks[places_in(panel.periods.levels, periods.levels)]
        entities = _complete(sample.labels(panel.entity).codes, panel.entity_name) if panel.entity else None
        own = sample.take(panel.entity_ticks) if panel.clock.weeks_differ else None
        return Times(_complete(periods.codes, panel.time_name), ticks - ticks[0], entities, own_ticks=own)


@dataclass(frozen=True)
class EntityUnits:
    """One score for each entity."""

    rows: RowUnits
    entities: Codes

    def clusters(self, grouping: Grouping) -> Codes:
        clusters = by_row(self.rows.clusters(grouping))
        if not self.entities.is_nested_in(clusters):
            hint = "Cluster by the entity, or by something that holds whole entities."
            raise EstimationError(f"`{grouping}` changes within an entity.", grouping.span, hint)
        return clusters.take(self.entities.representatives())

    def times(self, kind: str) -> Times:
        raise EstimationError(f"Entities have no order in time, which `{kind}` needs.", hint="Use `cluster(...)`.")


def _complete(codes: _Groups, name: str) -> _Groups:
    if codes.missing:
        hint = "Fit again with these errors in the spec, so that those rows leave the sample."
        raise DataError(f"`{name}` is missing in {codes.missing:,} of the rows that were fitted.", hint=hint)
    return codes


class LeastSquares(NamedTuple):
    """What it takes to fit the same regression to another outcome."""

    solution: Solution
    root: Matrix  # the inverse of X'WX, for the columns as written, is root @ root.T
    weights: Floats
    absorber: Absorber | None


@dataclass(frozen=True, kw_only=True)
class Sandwich:
    """A unit's score is its `columns` times its `multiplier`; `bread` carries scores to coefficients."""

    bread: Matrix
    columns: Sequence[Floats]
    multiplier: Floats
    classical: Matrix | Factored  # the covariance under iid errors, already corrected
    units: Units
    parameters: int  # those counted in the corrections, other than absorbed effects
    absorbed: tuple[AnyAbsorbed, ...] = ()  # as they are written
    conventions: Conventions = DEFAULTS
    frequencies: Floats = field(default_factory=lambda: UNWEIGHTED)  # the observations that each unit stands for
    regressors: tuple[Regressors, ...] = ()  # in which to seek what rests on a single cluster
    leverage: Callable[[], Floats] | None = None
    uses_t: bool = True
    adjust: Callable[[Matrix], Matrix] | None = None  # applied to whichever covariance is chosen
    least_squares: LeastSquares | None = None  # only where the coefficients are just that, for `wild` and downdating
    classical_df: float | None = None  # where it is not the units less the parameters, as Welch's is not
    summing: AnySumming = field(default_factory=Summing)
    is_calculated: bool = False  # the coefficients are no estimates, and have no errors

    @classmethod
    def of_scores(
        cls,
        bread: Matrix,
        scores: Matrix | list[Floats],
        classical: Matrix | Factored,
        units: Units,
        *,
        count: int,
        uses_t: bool,
    ) -> "Sandwich":
        """From the whole scores of `count` units. One parameter is counted, so the only correction is G/(G − 1)."""
        return cls(
            bread=bread,
            columns=list(scores),
            multiplier=np.ones(count),
            classical=classical,
            units=units,
            parameters=1,
            uses_t=uses_t,
        )

    @classmethod
    def without_scores(cls, sample: AnySample, classical: Matrix | None = None, parameters: int = 0) -> "Sandwich":
        """It gives iid errors alone or, without `classical`, none."""
        classical = np.empty((0, 0)) if classical is None else classical
        return cls(
            bread=np.eye(len(classical)),
            columns=[],
            multiplier=UNWEIGHTED,
            classical=classical,
            units=RowUnits(sample),
            parameters=parameters,
        )

    @classmethod
    def of_calculation(cls, sample: AnySample) -> "Sandwich":
        return replace(cls.without_scores(sample), is_calculated=True)

    @property
    def count(self) -> int:
        """The observations."""
        return round(self.frequencies.sum()) if len(self.frequencies) else self.summing.count(self.multiplier)

    def df_resid(self, clusters: Sequence[Groups] = ()) -> int:
        return self.count - count_parameters(self.parameters, self.absorbed, clusters, self.conventions.counting)


def signed_subsets(ways: Sequence[_T]) -> Iterator[tuple[int, tuple[_T, ...]]]:
    """Cameron, Gelbach and Miller (2011): add the ways, subtract their pairs, add their triples."""
    if not ways:
        yield 1, ()
    for size in range(1, len(ways) + 1):
        for together in itertools.combinations(ways, size):
            yield (-1) ** (size + 1), together


def cells_of(together: Sequence[Codes]) -> Codes | None:
    """The groupings crossed. None where each unit is a cell of its own, as it is with no grouping."""
    if not together:
        return None
    cells, *others = together
    for other in others:
        if cells.identifies_rows_with(other):
            return None
        cells = cells.crossed(other)
    return cells
