"""Forming portfolios on signals, and holding them: their returns in each period."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emfdsl.compiler.compile import unusable_value, unusable_weight
from emfdsl.compiler.sample import Sample
from emfdsl.data.resources import shortage
from emfdsl.errors import DataError, EstimationError, counted
from emfdsl.estimators.factors import (
    by_period,
)
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.periods import periods_in
from emfdsl.expressions.ntile import breakpoints
from emfdsl.expressions.scope import Scope
from emfdsl.language.nodes import Node, label
from emfdsl.language.options import Settings
from emfdsl.numerics.by_group import bins_of
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.holding import are_held, held_sums
from emfdsl.numerics.jit import UNWEIGHTED, Array, Floats, Ints, Matrix, Rows

_NOWHERE = np.int32(-1)


class Totals(NamedTuple):
    """Periods by portfolios, or by factors."""

    times: Array
    counts: Matrix  # of members with a return; where cohorts overlap, in the average one
    returns: Matrix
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
        """Of portfolios that are held for one period, so that any part with whole periods can be done alone."""
        return self.form(sample).totals(sample, 1)

    def unsorted(self, sample: Sample) -> Array:
        """Marks the rows that are in no portfolio."""
        return sample.take(self.form(sample).cells) < 0

    def form(self, sample: Sample) -> "Cohorts":
        scope = sample.scope
        periods, cohorts = self._cohorts(sample)
        cells, count = cohorts, len(periods)
        for signal, at in zip(self.signals, self.shares, strict=True):
            groups, size = (cells, count) if self.settings.own["dependent"] else (cohorts, len(periods))
            values = scope.numbers(signal)
            bins = bins_of(values, groups, breakpoints(scope, values, groups, size, at, self.breaks))
            cells = np.where((bins < 0) | (cells < 0), _NOWHERE, cells * np.int32(len(at) + 1) + bins)
            count *= len(at) + 1
        return Cohorts(self, scope, periods, cells)

    def _cohorts(self, sample: Sample) -> tuple[Rows, Ints]:
        """The periods of forming; and for each row of the table its place among them, or -1 if it cannot be bought.

        The sample lacks the rows with no return or weight. Nobody knew those in advance, so they are sorted too.
        """
        scope, panel = sample.scope, sample.scope.panel("`sorts`")
        periods = panel.periods.codes
        is_candidate = functools.reduce(operator.and_, (np.isfinite(scope.numbers(each)) for each in self.signals))
        if scope.passes_where is not None:
            is_candidate &= scope.passes_where
        if self.settings.by:
            groups = scope.codes(self.settings.by).values
            is_candidate &= groups == groups[sample.positions[0]]
        if panel.entity and panel.entity.codes.missing:
            is_candidate &= panel.entity.codes.values >= 0
        if form := self.settings.own["form"]:
            is_candidate &= _forming(scope, form, periods, is_candidate)
        cohorts, formed = compacted(np.where(is_candidate, periods.values, _NOWHERE), periods.count, overwrite=True)
        if panel.entity and not panel.identifies_rows:
            panel.refuse_repeats(np.flatnonzero(cohorts.values >= 0))
        return formed, cohorts.values


def _forming(scope: Scope, form: Node, periods: Codes, is_candidate: Array) -> Array:
    truth = np.broadcast_to(scope.truth(form), len(is_candidate))
    holds, fails = (
        np.bincount(periods.values[is_candidate & (truth == each)] + 1, None, periods.count + 1) for each in (1, 0)
    )
    if (holds * fails)[1:].any():
        cause = f"`form={form}` holds for some assets of a period and not for others."
        raise DataError(cause, form.span, "`form` chooses periods, as `month(date) == 7` does. `where` chooses assets.")
    return truth == 1


@dataclass(frozen=True, eq=False)
class Cohorts:
    """The portfolios as they were formed."""

    sorting: Sorting
    scope: Scope
    periods: Rows  # the codes of those in which they were
    cells: Ints  # for each row of the table, its cohort and portfolio as one code; or -1

    @property
    def _size(self) -> int:
        return math.prod(self.sorting.shape)

    @functools.cached_property
    def _cells_in_order(self) -> Ints:
        return self.scope.panel("`hold`").shared_timeline.ordered(self.cells)

    def held_rows(self, hold: int) -> Sample:
        """Those that count in a later period too, whatever `where` and their signals say by then."""
        scope, settings = self.scope, self.sorting.settings
        timeline = scope.panel("`hold`").shared_timeline
        is_held = timeline.restored(are_held(timeline.keys, self._cells_in_order, timeline.within_reach(hold)), False)
        exclusions = [(f"not sorted in that period or in the {hold - 1:,} before", ~is_held)]
        exclusions += [
            each for node in (self.sorting.outcome, *settings.own["alpha"]) for each in unusable_value(scope, node)
        ]
        exclusions += unusable_weight(scope, settings.weights, is_held) if settings.weights else []
        return Sample(scope).without(*exclusions)

    def totals(self, sample: Sample, hold: int) -> Totals:
        """Only the sample's rows count."""
        settings, panel = self.sorting.settings, self.scope.panel("`sorts`")
        earned = np.full(len(self.cells), np.nan)
        earned[sample.positions] = sample.numbers(self.sorting.outcome)
        sums, counts, masses = self._sums(earned, Sample(self.scope).weights(settings.weights), hold)
        periods, times = periods_in(sample)
        ticks = panel.period_ticks[panel.periods_of(times)]
        # Each cohort at each age is in one of the sample's periods, unless it has no member with a return.
        cohort, age, portfolio = np.nonzero(counts)
        cells = np.searchsorted(ticks, panel.period_ticks[self.periods][cohort] + age) * self._size + portfolio

        def total(values: Array | None) -> Matrix:
            return np.bincount(cells, values, len(ticks) * self._size).reshape(-1, self._size)

        alive, has_return = total(None), counts > 0
        returns = total(sums[has_return] / masses[has_return]) / np.where(alive > 0, alive, np.nan)
        factors = by_period(
            sample, periods, settings.own["alpha"], "`alpha` lists factors, such as the market's return."
        )
        return Totals(times.to_numpy(), total(counts[has_return]) / np.maximum(alive, 1), returns, factors.T)

    def means(self, values: Floats) -> tuple[Matrix, Matrix]:
        """Cohorts by portfolios: how many members had a value when they were sorted, and its mean."""
        sums, counts, _ = self._sums(values, UNWEIGHTED, 1)
        return counts[:, 0], sums[:, 0] / np.where(counts > 0, counts, np.nan)[:, 0]

    def _sums(self, values: Floats, weights: Floats, hold: int) -> Array:
        """The members' weighted values, count and weights: each cohorts by ages by portfolios."""
        keys, cells = np.empty(0, np.int64), self.cells
        if hold > 1:
            timeline = self.scope.panel("`hold`").shared_timeline
            keys, cells, hold = timeline.keys, self._cells_in_order, timeline.within_reach(hold)
            values, weights = timeline.ordered(values), timeline.ordered(weights) if len(weights) else weights
        if cause := shortage(len(self.periods) * self._size * hold * 3):
            raise EstimationError(f"So many cohorts cannot be held so long. {cause}", hint="Form them less often.")
        sums = held_sums(keys, cells, values, weights, len(self.periods) * self._size, hold)
        return sums.reshape(len(self.periods), self._size, hold, 3).transpose(3, 0, 2, 1)


@dataclass(frozen=True)
class Portfolios:
    shape: list[int]  # the portfolios on each signal
    formed: Array  # by period: whether any portfolio has a member
    counts: Matrix  # those periods by portfolios
    returns: Matrix  # missing where the portfolio is empty

    @classmethod
    def of(cls, sorting: Sorting, totals: Totals) -> "Portfolios":
        formed = totals.counts.sum(axis=1) > 0
        if not formed.any():
            refuse_unformed(sorting)
        counts = totals.counts[formed]
        _refuse_too_few(counts)
        returns = totals.returns[formed]
        refuse_extreme(returns[counts > 0])
        return cls(sorting.shape, formed, counts, returns)

    def with_spreads(self, signals: Sequence[str]) -> dict[str, Array]:
        """Each portfolio's returns; then high less low on each signal and, in a double sort, their average."""
        series = dict(zip(portfolio_names(self.shape), self.returns.T, strict=True))
        grid = np.array(list(series)).reshape(self.shape)
        for axis, signal in enumerate(signals):
            pairs = zip(np.ravel(grid.take(-1, axis)), np.ravel(grid.take(0, axis)), strict=True)
            spreads = {f"{high}-{low}": series[high] - series[low] for high, low in pairs}
            series |= spreads
            if len(signals) > 1:
                series[f"{signal}[P{self.shape[axis]}-P1]"] = np.mean(list(spreads.values()), axis=0)
        return series


def refuse_unformed(sorting: Sorting) -> None:
    conditions = {"form": sorting.settings.own["form"], "breaks": sorting.breaks}
    written = {name: node for name, node in conditions.items() if node}
    cause = " and ".join(f"`{name}={node}`" for name, node in written.items())
    cause += f" {'holds' if len(written) == 1 else 'hold together'} in no row of the sample, so no portfolio is formed."
    span = next((node.span for node in written.values()), None)
    raise DataError(cause, span, f"Widen the condition, or leave `{'` or `'.join(written)}` out.")


def portfolio_names(shape: list[int]) -> list[str]:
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
