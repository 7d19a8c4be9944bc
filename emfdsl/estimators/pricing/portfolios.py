"""Assets sorted into portfolios in each period, and the portfolios' returns."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emfdsl.compiler.design import Design
from emfdsl.compiler.operators import truth
from emfdsl.errors import DataError, EstimationError, listed
from emfdsl.language.nodes import Node
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Ints, Matrix
from emfdsl.numerics.ranks import bins_of, group_quantiles

_NOWHERE = np.int32(-1)


@dataclass(frozen=True)
class Portfolios:
    shape: list[int]  # the portfolios on each signal
    complete: Array  # by period: whether no portfolio is empty
    counts: Matrix  # complete periods by portfolios
    returns: Matrix
    ever_empty: str

    @classmethod
    def of(cls, design: Design, signals: Sequence[Node], shares: list[Array], periods: Codes) -> "Portfolios":
        shape, sample = [len(each) + 1 for each in shares], design.sample
        cells, size = _cells(design, signals, shares, periods) + 1, math.prod(shape)

        def totals(values: Array | None) -> Matrix:
            return np.bincount(cells, values, periods.count * size + 1)[1:].reshape(periods.count, size)

        counts, returns = totals(None), sample.numbers(design.equation.outcome)
        complete = counts.min(axis=1) > 0
        ever_empty = listed(itertools.compress(_names(shape), counts.min(axis=0) == 0))
        _refuse_too_few(complete, ever_empty)
        weights = None if design.settings.weights is None else sample.numbers(design.settings.weights)
        sums, masses = (totals(returns), counts) if weights is None else (totals(returns * weights), totals(weights))
        return cls(shape, complete, counts[complete], sums[complete] / masses[complete], ever_empty)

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


def _cells(design: Design, signals: Sequence[Node], shares: list[Array], periods: Codes) -> Ints:
    """Each row's period and portfolio as one code; -1 where nothing sets its breakpoints."""
    sets_breaks, cells, cell_count = _sets_breaks(design), periods.values, periods.count
    for signal, at in zip(signals, shares, strict=True):
        groups, count = (cells, cell_count) if design.settings.own["dependent"] else (periods.values, periods.count)
        values, setters = design.sample.numbers(signal), groups
        if sets_breaks is not None:
            setters = np.where(sets_breaks, groups, _NOWHERE)
        bins = bins_of(values, groups, group_quantiles(values, setters, count, at))
        cells = np.where((bins < 0) | (cells < 0), _NOWHERE, cells * np.int32(len(at) + 1) + bins)
        cell_count *= len(at) + 1
    return cells


def _sets_breaks(design: Design) -> Array | None:
    if (condition := design.settings.own["breaks"]) is None:
        return None
    holds = design.sample.take(np.broadcast_to(truth(design.scope, condition), len(design.scope.table))) == 1
    if not holds.any():
        cause = f"`{condition}` holds in no row of the sample, so nothing sets the breakpoints."
        raise DataError(cause, condition.span, "Widen the condition, or leave `breaks` out.")
    return holds


def _refuse_too_few(complete: Array, ever_empty: str) -> None:
    if complete.sum() < 2:
        cause = (
            f"Sorts need two periods in which no portfolio is empty, and have {complete.sum()} of {len(complete):,}."
        )
        fewer = f"{ever_empty} can be empty, through tied signals or too few assets. Use fewer portfolios."
        raise EstimationError(cause, mend=fewer if ever_empty else "Use a longer sample.")
