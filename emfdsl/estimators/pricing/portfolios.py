"""Assets sorted into portfolios in each period, and the portfolios' returns."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.operators import truth
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EstimationError, listed
from emfdsl.estimators.linear.periods import periods_in
from emfdsl.estimators.magnitudes import refuse_extreme
from emfdsl.estimators.pricing.factors import by_period
from emfdsl.language.nodes import Node, label
from emfdsl.language.options import Settings
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Ints, Matrix
from emfdsl.numerics.ranks import bins_of, group_quantiles

_NOWHERE = np.int32(-1)


class Totals(NamedTuple):
    """Periods by portfolios, or by factors."""

    times: Array
    counts: Matrix
    sums: Matrix
    masses: Matrix
    factors: Matrix
    has_breaks: Array


@dataclass(frozen=True)
class Sorting:
    outcome: Node
    signals: Sequence[Node]
    shares: list[Array]
    settings: Settings

    @property
    def names(self) -> list[str]:
        return list(map(label, self.signals))

    @property
    def shape(self) -> list[int]:
        return [len(each) + 1 for each in self.shares]

    def totals(self, sample: Sample) -> Totals:
        (periods, times), size, own = periods_in(sample), math.prod(self.shape), self.settings.own
        sets_breaks = None
        if own["breaks"]:
            sets_breaks = sample.take(np.broadcast_to(truth(sample.scope, own["breaks"]), len(sample.scope.table))) == 1
        cells = self._cells(sample, periods, sets_breaks) + 1

        def total(values: Array | None) -> Matrix:
            return np.bincount(cells, values, periods.count * size + 1)[1:].reshape(periods.count, size)

        counts, returns = total(None), sample.numbers(self.outcome)
        weights = None if self.settings.weights is None else sample.numbers(self.settings.weights)
        sums, masses = (total(returns), counts) if weights is None else (total(returns * weights), total(weights))
        factors = by_period(sample, periods, own["alpha"], "`alpha` lists factors, such as the market's return.")
        has_breaks = np.full(periods.count, sets_breaks is None or sets_breaks.any())
        return Totals(times.to_numpy(), counts, sums, masses, factors.T, has_breaks)

    def _cells(self, sample: Sample, periods: Codes, sets_breaks: Array | None) -> Ints:
        """Each row's period and portfolio as one code; -1 where nothing sets its breakpoints."""
        cells, cell_count = periods.values, periods.count
        for signal, at in zip(self.signals, self.shares, strict=True):
            groups, count = (cells, cell_count) if self.settings.own["dependent"] else (periods.values, periods.count)
            values, setters = sample.numbers(signal), groups
            if sets_breaks is not None:
                setters = np.where(sets_breaks, groups, _NOWHERE)
            bins = bins_of(values, groups, group_quantiles(values, setters, count, at))
            cells = np.where((bins < 0) | (cells < 0), _NOWHERE, cells * np.int32(len(at) + 1) + bins)
            cell_count *= len(at) + 1
        return cells


@dataclass(frozen=True)
class Portfolios:
    shape: list[int]  # the portfolios on each signal
    complete: Array  # by period: whether no portfolio is empty
    counts: Matrix  # complete periods by portfolios
    returns: Matrix
    ever_empty: str

    @classmethod
    def of(cls, sorting: Sorting, totals: Totals) -> "Portfolios":
        if not totals.has_breaks.any():
            condition = sorting.settings.own["breaks"]
            cause = f"`{condition}` holds in no row of the sample, so nothing sets the breakpoints."
            raise DataError(cause, condition.span, "Widen the condition, or leave `breaks` out.")
        counts, complete = totals.counts, totals.counts.min(axis=1) > 0
        ever_empty = listed(itertools.compress(_names(sorting.shape), counts.min(axis=0) == 0))
        _refuse_too_few(complete, ever_empty)
        returns = totals.sums[complete] / totals.masses[complete]
        refuse_extreme(returns.ravel())
        return cls(sorting.shape, complete, counts[complete], returns, ever_empty)

    def with_spreads(self, signals: Sequence[str]) -> dict[str, Array]:
        """Each portfolio's returns; then high less low on each signal and, in a double sort, their average."""
        series = dict(zip(_names(self.shape), self.returns.T, strict=True))
        grid = np.array(list(series)).reshape(self.shape)
        for axis, signal in enumerate(signals):
            pairs = zip(np.ravel(grid.take(-1, axis)), np.ravel(grid.take(0, axis)), strict=True)
            spreads = {f"{high}-{low}": series[high] - series[low] for high, low in pairs}
            series |= spreads
            if len(signals) > 1:
                series[f"{signal}[P{self.shape[axis]}-P1]"] = np.mean(list(spreads.values()), axis=0)
        return series


def _names(shape: list[int]) -> list[str]:
    return ["P" + ".".join(map(str, place)) for place in itertools.product(*(range(1, count + 1) for count in shape))]


def _refuse_too_few(complete: Array, ever_empty: str) -> None:
    if complete.sum() < 2:
        cause = (
            f"Sorts need two periods in which no portfolio is empty, and have {complete.sum()} of {len(complete):,}."
        )
        fewer = f"{ever_empty} can be empty, through tied signals or too few assets. Use fewer portfolios."
        raise EstimationError(cause, mend=fewer if ever_empty else "Use a longer sample.")
