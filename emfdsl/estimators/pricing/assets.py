"""Long or wide returns in one shape, and each asset's own regression."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.labels import encode
from emfdsl.data.panel import Panel
from emfdsl.errors import DataError, counted
from emfdsl.estimators.pricing.factors import FactorModel, by_period, refuse_collinear
from emfdsl.inference.tests import Test, wald
from emfdsl.language.effects import Grouping
from emfdsl.language.nodes import Node, label
from emfdsl.numerics.by_run import regress_runs
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import Floats, Ints, Matrix, Rows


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
    notes: list[str]

    @classmethod
    def of(cls, design: Design, factors: list[Node]) -> "Assets":
        outcomes, sample = design.equation.outcomes, design.sample
        is_wide = len(outcomes) > 1
        panel, notes = _clock_of_wide(design) if is_wide else _panel_of_long(design), []
        keys = [panel.time, *([] if is_wide or not panel.entity else [panel.entity])]
        sample = sample.without(
            *(("the asset or the time is missing", sample.take(key.codes.values) < 0) for key in keys)
        )
        panel.refuse_repeats(sample.rows)
        periods, period_codes = compacted(sample.take(panel.periods.codes.values), panel.periods.codes.count)
        returns = np.array([sample.numbers(outcome) for outcome in outcomes])
        if (riskless := design.settings.own["rf"]) is not None:
            returns -= sample.numbers(riskless)
        columns, rows = np.nonzero(np.isfinite(returns))
        if is_wide:
            assets, present = compacted(columns, len(outcomes))
            names = pd.Index([label(outcomes[j]) for j in present], name="asset")
            if absent := returns.size - len(rows):
                notes.append(f"{counted(absent, 'asset-period')} dropped: the return is missing.")
        else:
            entity = Grouping(design.scope.panel_keys[:1])
            assets, names = sample.codes(entity), sample.levels(entity)
        series = by_period(sample, periods, factors, "A characteristic goes in `extra=[...]`, or in `fm(...)`.")
        refuse_collinear(series)
        return cls(
            sample,
            rows,
            assets,
            names,
            periods.values[rows],
            period_codes,
            panel,
            returns[columns, rows],
            series,
            notes,
        )

    def columns(self) -> Matrix:
        """The factors and then the return, for each cell."""
        return np.vstack([np.take(self.factors, self.periods, axis=1), self.returns])

    def first_pass(self, factor_names: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each asset's betas, and its alpha with the other statistics; NaN where it has too few periods."""
        sizes = self.assets.sizes
        fits = regress_runs(np.take(self.columns(), self.assets.order(), axis=1), self.assets.starts())
        df = np.where(sizes > len(factor_names) + 1, sizes - len(factor_names) - 1, np.nan)
        usable = np.where(np.isnan(fits.intercepts + df), np.nan, 1.0)
        variance = fits.residual_squares / df * usable
        with np.errstate(all="ignore"):  # an asset may be a factor itself
            error = np.sqrt(variance * fits.intercept_multipliers())
            statistics = {
                "alpha": fits.intercepts * usable,
                "se": error,
                "statistic": fits.intercepts / error,
                "r2": (1 - fits.residual_squares / fits.moments.extent.spread[:, -1]) * usable,
                "idio": variance,
                "mean": fits.moments.extent.mean[:, -1],
                "periods": sizes,
            }
        return pd.DataFrame(fits.slopes * usable[:, None], self.names, factor_names), pd.DataFrame(
            statistics, self.names
        )

    def grs(self) -> tuple[Test | None, list[str]]:
        """Gibbons, Ross and Shanken (1989), over the periods that every asset has."""
        count, factors = self.assets.count, len(self.factors)
        shared = np.bincount(self.periods, minlength=len(self.period_codes)) == count
        periods = int(shared.sum())
        if periods <= count + factors:
            lack = f"{count:,} assets need over {count + factors:,} periods in common, and have {periods:,}"
            return None, [f"There is no GRS test: {lack}. Test portfolios instead."]
        returns, cells = np.empty((count, periods)), shared[self.periods]
        returns[self.assets.values[cells], (np.cumsum(shared) - 1)[self.periods[cells]]] = self.returns[cells]
        model = FactorModel.of(returns, self.factors[:, shared])
        df = periods - count - factors
        spread = model.residuals @ model.residuals.T / df * (model.alpha_weights @ model.alpha_weights)
        test = wald("All alphas are zero (GRS)", model.alphas, spread, df)
        is_a_factor = (model.residuals.std(axis=1) <= 1e-8 * returns.std(axis=1)).any()
        if is_a_factor or np.isnan(test.statistic):
            return None, ["There is no GRS test: an asset is a combination of the factors and the other assets."]
        return test, [f"The GRS test uses the {periods:,} periods that all assets have."] * (not shared.all())


def _panel_of_long(design: Design) -> Panel:
    panel = design.scope.panel("`capm` on one column of returns")
    if not panel.entity:
        mend = 'Name a column for each, `capm(cols("ret_*") ~ mkt)`, or add `panel(asset, time)`.'
        raise DataError("`capm` needs several assets.", mend=mend)
    return panel


def _clock_of_wide(design: Design) -> Panel:
    scope, settings = design.scope, design.settings
    if len(settings.panel) == 2:
        raise DataError(
            "With a column for each asset, a row is a period.", mend="Write `time(date)`, not `panel(...)`."
        )
    uses_order = settings.own["window"] is not None or settings.errors.kind == "nw"
    with contextlib.suppress(*[DataError] * (not uses_order and not scope.declared_panel_keys)):
        panel = scope.panel("`capm`")
        return Panel(None, panel.time, "", panel.time_name)
    return Panel(None, encode(np.arange(len(scope.table))), "", "row")
