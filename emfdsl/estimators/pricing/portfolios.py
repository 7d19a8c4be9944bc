"""Assets sorted into portfolios in each period, and the portfolios' returns."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EstimationError, counted
from emfdsl.estimators.linear.periods import periods_in
from emfdsl.estimators.magnitudes import refuse_extreme
from emfdsl.estimators.pricing.factors import by_period
from emfdsl.language.nodes import Node, label
from emfdsl.language.options import Settings
from emfdsl.numerics.by_group import bins_of, group_quantiles
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Ints, Matrix

_NOWHERE = np.int32(-1)


class Totals(NamedTuple):
    """Periods by portfolios, or by factors."""

    times: Array
    counts: Matrix
    sums: Matrix
    masses: Matrix
    factors: Matrix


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
    def breaks(self) -> Node | None:
        """The condition as it was written."""
        option = self.settings.own["breaks"]
        return option and option.children[0]

    @property
    def shape(self) -> list[int]:
        return [len(each) + 1 for each in self.shares]

    def totals(self, sample: Sample) -> Totals:
        (periods, times), size = periods_in(sample), math.prod(self.shape)
        cells = self._cells(sample, periods) + 1

        def total(values: Array | None) -> Matrix:
            return np.bincount(cells, values, periods.count * size + 1)[1:].reshape(periods.count, size)

        counts, returns = total(None), sample.numbers(self.outcome)
        weights = None if self.settings.weights is None else sample.numbers(self.settings.weights)
        sums, masses = (total(returns), counts) if weights is None else (total(returns * weights), total(weights))
        hint = "`alpha` lists factors, such as the market's return."
        factors = by_period(sample, periods, self.settings.own["alpha"], hint)
        return Totals(times.to_numpy(), counts, sums, masses, factors.T)

    def unsorted(self, sample: Sample) -> Array:
        """Marks the rows for which nothing sets the breakpoints."""
        return self._cells(sample, periods_in(sample)[0]) < 0

    def _cells(self, sample: Sample, periods: Codes) -> Ints:
        """Each row's period and portfolio as one code; -1 where nothing sets its breakpoints."""
        scope, sets_breaks = sample.scope, None
        if self.breaks:
            sets_breaks = np.broadcast_to(scope.truth(self.breaks) == 1, len(scope.table))
        cells = formed = self._periods_of_candidates(sample, periods)
        cell_count = periods.count
        for signal, at in zip(self.signals, self.shares, strict=True):
            groups, count = (cells, cell_count) if self.settings.own["dependent"] else (formed, periods.count)
            values, setters = scope.numbers(signal), groups
            if sets_breaks is not None:
                setters = np.where(sets_breaks, groups, _NOWHERE)
            bins = bins_of(values, groups, group_quantiles(values, setters, count, at))
            cells = np.where((bins < 0) | (cells < 0), _NOWHERE, cells * np.int32(len(at) + 1) + bins)
            cell_count *= len(at) + 1
        return sample.take(cells)

    def _periods_of_candidates(self, sample: Sample, periods: Codes) -> Ints:
        """For each row of the table, its period if it could have been bought, and otherwise -1.

        The sample lacks the rows with no return or weight. Nobody knew those in advance, so they are sorted too.
        """
        if sample.rows is None:
            return periods.values
        scope, panel = sample.scope, sample.scope.panel("`sorts`")
        is_candidate = np.logical_and.reduce([np.isfinite(scope.numbers(signal)) for signal in self.signals])
        if scope.passes_where is not None:
            is_candidate &= scope.passes_where
        if self.settings.by:
            groups = scope.codes(self.settings.by).values
            is_candidate &= groups == groups[sample.rows[0]]
        if panel.entity:
            is_candidate &= panel.entity.codes.values >= 0
        in_table = panel.periods.codes
        renumbered = np.full(in_table.count + 1, _NOWHERE)
        renumbered[in_table.values[sample.rows[periods.representatives()]]] = np.arange(periods.count)
        formed = np.where(is_candidate, renumbered[in_table.values], _NOWHERE)
        if panel.entity and not panel.identifies_rows:
            panel.refuse_repeats(np.flatnonzero(formed >= 0))
        return formed


@dataclass(frozen=True)
class Portfolios:
    shape: list[int]  # the portfolios on each signal
    formed: Array  # by period: whether any portfolio has a member
    counts: Matrix  # those periods by portfolios
    returns: Matrix  # missing where the portfolio is empty

    @classmethod
    def of(cls, sorting: Sorting, totals: Totals) -> "Portfolios":
        formed = totals.counts.sum(axis=1) > 0
        if sorting.breaks and not formed.any():
            cause = f"`{sorting.breaks}` holds in no row of the sample, so nothing sets the breakpoints."
            raise DataError(cause, sorting.breaks.span, "Widen the condition, or leave `breaks` out.")
        counts = totals.counts[formed]
        _refuse_too_few(counts)
        returns = totals.sums[formed] / np.where(counts > 0, totals.masses[formed], np.nan)
        refuse_extreme(returns[counts > 0])
        return cls(sorting.shape, formed, counts, returns)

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


def _refuse_too_few(counts: Matrix) -> None:
    periods, portfolios = counts.shape
    if periods < 2:
        raise EstimationError(f"Sorts need two periods, and have {periods}.", hint="Use a longer sample.")
    if portfolios > (assets := int(counts.sum(axis=1).max())):
        cause = f"There are {portfolios:,} portfolios, and no period has more than {counted(assets, 'asset')}."
        raise EstimationError(cause, hint="Use fewer portfolios.")
    if np.count_nonzero(counts, axis=1).max() < 2:
        cause = "In every period all the assets fall in one portfolio, through tied signals."
        raise EstimationError(cause, hint="Sort on a signal that differs across assets.")
