"""Long or wide returns in one shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import encode
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError
from emfdsl.estimators.linear.periods import present_periods
from emfdsl.estimators.pricing.checks import FactorChecks, refuse_mixed_rate
from emfdsl.estimators.pricing.factors import by_period, refuse_collinear
from emfdsl.language.nodes import Node, chain, label
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import Array, Floats, Ints, Matrix, Rows
from emfdsl.numerics.timeline import Timeline


@dataclass(frozen=True)
class Assets:
    """One cell for each asset and period that has a return."""

    sample: Sample
    rows: Rows  # each cell's place in the sample
    assets: Codes
    names: pd.Index
    periods: Ints  # each cell's column of `factors`
    period_codes: Rows  # of those columns, in the panel
    panel: Panel
    returns: Floats  # in excess of `rf`
    factors: Matrix  # factors by periods
    is_wide: bool

    @classmethod
    def of(cls, design: Design, factors: list[Node]) -> "Assets":
        outcomes = design.equation.outcomes
        is_wide = len(outcomes) > 1
        panel = _clock_of_wide(design) if is_wide else _panel_of_long(design)
        sample = _placed(design.sample, panel)
        periods, period_codes = present_periods(sample, panel)
        series = by_period(sample, periods, factors, "A characteristic goes in `extra=[...]`, or in `fm(...)`.")
        refuse_collinear(series)
        returns = np.array([sample.numbers(outcome) for outcome in outcomes])
        columns, rows = np.nonzero(np.isfinite(returns))
        cells, cell_periods = returns[columns, rows], periods.values[rows]
        with np.errstate(invalid="ignore"):  # a wide row may have no return at all
            average = np.bincount(cell_periods, cells, periods.count) / np.bincount(cell_periods, None, periods.count)
        by_factor = dict(zip(factors, series, strict=True))
        FactorChecks(design, panel, period_codes, average, by_factor, _as_terms).refuse_slips()
        if (riskless := design.settings.own["rf"]) is not None:
            rates = sample.numbers(riskless)[rows]
            refuse_mixed_rate(design, panel, cells, rates)
            cells -= rates
        if is_wide:
            assets, present = compacted(columns, len(outcomes))
            names = pd.Index([label(outcomes[j]) for j in present], name="asset")
        else:
            entity = Grouping(design.scope.panel_keys[:1])
            assets, names = sample.codes(entity), sample.levels(entity)
        return cls(
            sample=sample,
            rows=rows,
            assets=assets,
            names=names,
            periods=cell_periods,
            period_codes=period_codes,
            panel=panel,
            returns=cells,
            factors=series,
            is_wide=is_wide,
        )

    def columns(self) -> Matrix:
        """The factors and then the return, for each cell."""
        return np.vstack([np.take(self.factors, self.periods, axis=1), self.returns])

    def timeline(self) -> Timeline:
        return Timeline(self.panel.period_ticks[self.period_codes[self.periods]], self.assets)

    def balanced(self, chosen: Array) -> tuple[Matrix, Matrix]:
        """The chosen assets' returns, and the factors, over the periods that all of those assets have."""
        cells, count = chosen[self.assets.values], int(chosen.sum())
        shared = np.bincount(self.periods[cells], minlength=len(self.period_codes)) == count
        cells &= shared[self.periods]
        rows, columns = np.cumsum(chosen) - 1, np.cumsum(shared) - 1
        returns = np.empty((count, int(shared.sum())))
        returns[rows[self.assets.values[cells]], columns[self.periods[cells]]] = self.returns[cells]
        return returns, self.factors[:, shared]


def _as_terms(factors: Sequence[Node]) -> str:
    return f"~ {chain('+', factors)}"


def _placed(sample: Sample, panel: Panel) -> Sample:
    """The rows that have an asset and a period."""
    keys = [panel.time, panel.entity] if panel.entity else [panel.time]
    sample = sample.without(*(("the asset or the time is missing", sample.take(key.codes.values) < 0) for key in keys))
    panel.refuse_repeats(sample.rows)
    return sample


def _panel_of_long(design: Design) -> Panel:
    panel = design.scope.panel("`capm` on one column of returns")
    if not panel.entity:
        hint = 'Name a column for each, `capm(cols("ret_*") ~ mkt)`, or add `panel(asset, time)`.'
        raise DataError("`capm` needs several assets.", hint=hint)
    return panel


def _clock_of_wide(design: Design) -> Panel:
    scope, settings = design.scope, design.settings
    if len(settings.panel) == 2:
        raise DataError(
            "With a column for each asset, a row is a period.", hint="Write `time(date)`, not `panel(...)`."
        )
    try:
        panel = scope.panel("`capm`")
    except DataError:
        if scope.declared_panel_keys or settings.own["window"] is not None or settings.errors.kind == "nw":
            raise
        return Panel(None, encode(np.arange(len(scope.table))), "", "row")  # the periods' order does not matter
    return Panel(None, panel.time, "", panel.time_name)
