"""Portfolio sorts: assets sorted into portfolios in each period, and the means or alphas of their returns."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EstimationError, SpecError, counted, listed
from emfdsl.estimators.factors import (
    FactorChecks,
    FactorModel,
    are_collinear,
    by_period,
    plain_terms,
    refuse_collinear,
    refuse_grown_weights,
)
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.periods import PeriodUnits, cross_sectional_panel, gathered_by_period, periods_in
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.expressions.ntile import breakpoints, even_shares, read_shares
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test, critical_value, two_sided_pvalues
from emfdsl.language.arguments import as_integer
from emfdsl.language.nodes import Boolean, List, Node, call, is_call, label
from emfdsl.language.options import OptionRule, Settings, flag, read_expression, read_expressions, standard
from emfdsl.language.spec import Option
from emfdsl.numerics.by_group import bins_of
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Ints, Matrix
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Coefficients, Estimate, TestDistribution
from emfdsl.results.result import Result, own_table

_NOWHERE = np.int32(-1)


def fit(design: Design) -> Estimate:
    """Mean returns of portfolios formed each period on one signal or two, and of the long-short portfolio.

    The signal and weights must be known before the return, so lag them: `sorts(ret ~ lag(bm)), weights(lag(size))`.
    """
    factors, sample, panel = design.settings.own["alpha"], design.any_sample, cross_sectional_panel(design)
    signals = plain_terms(design.equation.terms, "signal")
    sorting = Sorting(design.equation.outcome, signals, _breakpoint_shares(design, len(signals)), design.settings)
    period_codes, totals = gathered_by_period(sample, panel, sorting.totals)
    portfolios = Portfolios.of(sorting, totals)
    units, counts = PeriodUnits(panel, period_codes[portfolios.formed]), portfolios.counts
    factor_values = totals.factors[portfolios.formed].T
    if factors:
        refuse_collinear(factor_values)
    average, by_factor = np.nanmean(portfolios.returns, axis=1), dict(zip(factors, factor_values, strict=True))
    FactorChecks(design, panel, units.periods, average, by_factor, _as_option).refuse_mismatches()
    refuse_grown_weights(design, panel)
    if counts.sum() < len(sample):
        sample = sample.excluding(f"no row where {sorting.breaks} sets their breakpoints", sorting.unsorted)
    series = pd.DataFrame(portfolios.with_spreads(sorting.names), units.index())
    fits = SeriesFits.of(series, factor_values)
    betas = {"betas": pd.DataFrame(fits.betas, fits.names, list(map(label, factors)))} if factors else {}
    sizes, measure = counts[counts > 0], "Alpha" if factors else "Mean return"
    return Estimate(
        title="Portfolio alphas" if factors else "Portfolio means",
        names=fits.names,
        coefficients=fits.alphas,
        sandwich=fits.sandwich(units),
        sample=sample,
        statistics={"periods": len(series), "average_size": sizes.mean(), "smallest_size": sizes.min()},
        shown={"periods": "Periods (T)", "average_size": "Average portfolio size", "smallest_size": "Smallest size"},
        notes=_notes_on_gaps(series, fits.names),
        reference=fits.reference,
        tables={"portfolios": series, **betas},
        plots={"sorts": partial(_sorted_portfolios, sorting.names, sorting.shape, measure)},
        error_prefix="from the portfolios' time series",
        facts=_facts(sorting),
        tests_slopes=False,
    )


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
        scope = sample.scope
        cells = formed = self._periods_of_candidates(sample, periods)
        cell_count = periods.count
        for signal, at in zip(self.signals, self.shares, strict=True):
            groups, count = (cells, cell_count) if self.settings.own["dependent"] else (formed, periods.count)
            values = scope.numbers(signal)
            bins = bins_of(values, groups, breakpoints(scope, values, groups, count, at, self.breaks))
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


@dataclass(frozen=True)
class SeriesFits:
    """The alphas of return series, each from its own periods if it has enough. With no factors, an alpha is a mean."""

    names: list[str]
    alphas: Array
    betas: Matrix  # series by factors
    is_seen: Matrix  # series by periods, as are the next two, which are zero in the gaps
    residuals: Matrix
    weights: Matrix  # an alpha is its series times these

    @classmethod
    def of(cls, series: pd.DataFrame, factors: Matrix) -> "SeriesFits":
        returns = series.to_numpy().T
        is_seen, alike = ~np.isnan(returns), defaultdict(list)
        for row, seen in enumerate(is_seen):
            alike[seen.tobytes()].append(row)
        alphas, betas = np.full(len(returns), np.nan), np.empty((len(returns), len(factors)))
        residuals, weights = np.zeros((2, *returns.shape))
        for rows in alike.values():
            (periods,) = np.nonzero(is_seen[rows[0]])
            if len(periods) < len(factors) + 2 or (len(factors) and are_collinear(factors[:, periods])):
                continue
            cells = np.ix_(np.array(rows), periods)
            model = FactorModel.of(returns[cells], factors[:, periods])
            alphas[rows], betas[rows] = model.alphas, model.betas
            residuals[cells], weights[cells] = model.residuals, model.alpha_weights
        if not (kept := ~np.isnan(alphas)).any():
            cause = "No portfolio has a return in enough periods for an estimate."
            raise EstimationError(cause, hint="Use a longer sample, or fewer portfolios.")
        return cls(list(series.columns[kept]), alphas[kept], betas[kept], is_seen[kept], residuals[kept], weights[kept])

    def sandwich(self, units: PeriodUnits) -> Sandwich:
        """Each variance is that of the series' own regression. A covariance comes from the periods that both have."""
        seen, parameters = self.is_seen.astype(float), self.betas.shape[1] + 1
        own, periods = seen.sum(axis=1), seen.shape[1]
        corrections = np.sqrt(own / (own - parameters))
        moments = self.residuals @ self.residuals.T / np.maximum(seen @ seen.T, 1)
        return Sandwich(
            bread=np.diag(corrections / np.sqrt(periods / (periods - parameters))),  # in place of the shared correction
            columns=list(self.residuals * self.weights),
            multiplier=np.ones(periods),
            classical=moments * (self.weights @ self.weights.T) * np.outer(corrections, corrections),
            units=units,
            parameters=parameters,
        )

    @property
    def reference(self) -> TestDistribution:
        gaps = np.count_nonzero(~self.is_seen, axis=1)
        return _WithGaps(gaps) if gaps.any() else TestDistribution()


@dataclass(frozen=True, eq=False)
class _WithGaps(TestDistribution):
    """A series loses a degree of freedom with each period that it lacks."""

    gaps: Array

    def pvalues(self, result: Coefficients) -> Array:
        return np.vectorize(two_sided_pvalues)(self.statistics(result), result.covariance.df - self.gaps)

    def bounds(self, result: Coefficients, level: float) -> tuple[Array, Array]:
        reach = np.vectorize(critical_value)(level, result.covariance.df - self.gaps) * result.covariance.se
        return result.estimation.coefficients - reach, result.estimation.coefficients + reach

    def test(self, result: Coefficients, hypothesis: str, values: Array, jacobian: Matrix) -> Test:
        test = super().test(result, hypothesis, values, jacobian)
        return replace(test, df_denominator=test.df_denominator - self.gaps[jacobian.any(axis=0)].max(initial=0))


def _as_option(factors: Sequence[Node]) -> str:
    return f"alpha={List(tuple(factors))}"


def _notes_on_gaps(series: pd.DataFrame, estimated: list[str]) -> list[str]:
    periods, notes = series.count(), []
    if shorter := [f"{name} ({count:,})" for name, count in periods[estimated].items() if count < len(series)]:
        notes.append(
            f"An empty portfolio has no return, so these rest on fewer than the {len(series):,} periods, "
            f"with fewer degrees of freedom: {listed(shorter)}."
        )
    if lacking := [f"{name} ({count:,})" for name, count in periods.drop(estimated).items()]:
        notes.append(f"These have a return in too few periods for an estimate: {listed(lacking)}.")
    return notes


def _breakpoint_shares(design: Design, signals: int) -> list[Array]:
    own, span = design.settings.own, design.spec.span
    if signals not in (1, 2) or not design.equation.terms.intercept:
        raise SpecError("`sorts` takes one signal or two.", span, "Write `sorts(ret ~ size + bm, n=[2, 3])`.")
    if own["dependent"] and signals == 1:
        raise SpecError("`dependent` needs two signals.", span, "Write `sorts(ret ~ size + bm, dependent=true)`.")
    if own["n"] and own["at"]:
        raise SpecError("`n` and `at` both set the breakpoints.", span, "Keep one of them.")
    shares = [np.array(each) for each in own["at"]] or [even_shares(n) for n in own["n"] or (5,)]
    if len(shares) > signals:
        cause = f"Breakpoints are given for {len(shares)} signals, and the formula has {signals}."
        raise SpecError(cause, span, "Write `sorts(ret ~ bm, n=5)` or `sorts(ret ~ size + bm, n=[2, 3])`.")
    return shares * (signals // len(shares))


def _facts(sorting: Sorting) -> dict[str, str]:
    own, weights = sorting.settings.own, sorting.settings.weights
    cuts = [
        f"{signal} at {listed(f'{100 * share:g}%' for share in at)}" if own["at"] else f"{signal} into {len(at) + 1}"
        for signal, at in zip(sorting.names, sorting.shares, strict=True)
    ]
    return {
        "Sorted on": (", then within each on " if own["dependent"] else " and, independently, ").join(cuts),
        "Breakpoints": f"from rows where {sorting.breaks}" if sorting.breaks else "",
        "Weights": label(weights) if weights else "equal",
        "Factors": listed(map(label, own["alpha"])),
    }


def _sorted_portfolios(signals: Sequence[str], shape: Sequence[int], measure: str, result: Result) -> list[Chart]:
    """The means or alphas along the last signal, and the running sum of its long-short return."""
    series, width = result.portfolios(), shape[-1]
    tidy, spread = result.tidy().reindex(series.columns), series.iloc[:, -1].dropna()
    names = [f"P{place + 1}" for place in range(width)]
    legends = [f"{signals[0]}: P{place + 1}" for place in range(shape[0])] if len(shape) > 1 else [""]
    dots = []
    for row, legend in enumerate(legends):
        part = tidy.iloc[row * width : (row + 1) * width]
        dots.append(Series("dots", names, part["estimate"], part["lower"], part["upper"], label=legend, colour=row))
    running = [Series("line", spread.index, spread.cumsum())]
    return [
        Chart(result.overview.title, signals[-1], measure, dots, y_rules=[0]),
        Chart(f"Long-short, P{width}-P1", "", "Cumulative sum of returns", running, y_rules=[0]),
    ]


def _read_breaks(option: Option, rule: OptionRule) -> Node:
    """A row that lacks the condition's value sets no breakpoint, but stays in the sample."""
    return call("coalesce", read_expression(option, rule), Boolean(False))


def _read_counts(option: Option, rule: OptionRule) -> tuple[int, ...]:
    return tuple(as_integer(node, "The number of portfolios", 2, 100) for node in rule.arguments(option))


def _read_shares(option: Option, rule: OptionRule) -> tuple[tuple[float, ...], ...]:
    """One list for all the signals, or a list of lists with one for each."""
    written = rule.argument(option)
    is_nested = _is_list(written) and any(map(_is_list, written.children))
    return tuple(map(read_shares, written.children if is_nested else [written]))


def _is_list(node: Node) -> bool:
    return isinstance(node, List) or is_call(node, "c")


def _equation(written: Written, settings: Settings) -> str:
    measure = f"alpha on {listed(settings.own['alpha'])}" if settings.own["alpha"] else "mean"
    return f"{written.outcome} in portfolios sorted each period on {listed(written.regressors)}: each one's {measure}"


register(
    Estimator(
        name="sorts",
        title="Portfolio sorts",
        usage="sorts(ret ~ lag(bm), n=5), weights(lag(size)), nw(6)",
        fit=fit,
        options=(
            OptionRule("n", "n=5", "portfolios for each signal, five by default; `[2, 3]` for two", _read_counts, ()),
            OptionRule(
                "at", "at=[0.3, 0.7]", "breakpoints as shares, in place of n; a list for each signal", _read_shares, ()
            ),
            OptionRule("breaks", "breaks=nyse", "the rows that set the breakpoints", _read_breaks),
            flag("dependent", False, "sort on the second signal within the portfolios of the first"),
            OptionRule(
                "alpha", "alpha=[mkt, smb]", "report alphas on these factors in place of means", read_expressions, ()
            ),
            *standard("iid", "nw", "weights"),
        ),
        needs=Needs(panel=True, partitions="period"),
        plots=("sorts",),
        equation=_equation,
    )
)
own_table("portfolios", "Each sorted portfolio's return in each period.", "`sorts(ret ~ signal)`")
